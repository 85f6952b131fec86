"""Calling NumPyro's constructors with what users type, and explaining what they reject."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from butfor.utils.errors import ButforError
from butfor.utils.user_code import user_place

_REJECTION = re.compile(r"(\w+?)(?:Probs|Logits)? distribution got invalid (\w+) parameter")
_REQUIREMENTS = {
    ("scale", "rate", "df", "alpha", "concentration", "concentration0", "concentration1"): "positive",
    ("probs",): "between 0 and 1, and sum to 1 over categories (bf.Choice takes any weights)",
    ("total_count",): "a whole number, 0 or more",
    ("covariance_matrix", "precision_matrix"): "symmetric and positive definite",
    ("scale_tril",): "lower triangular with a positive diagonal, or come from a positive definite covariance",
    ("cutpoints",): "increasing",
    ("loc", "predictor", "logits"): "a finite number",
}


class InvalidDistributionError(ButforError):
    """NumPyro's rejection of a constant argument."""

    def __init__(self, problem: str, remedy: str, place: Any = None, argument: str = "") -> None:
        super().__init__(problem, remedy, place)
        self.argument = argument


class Constructor:
    """A NumPyro distribution under butfor's name. It builds NumPyro's own object, and stands in for its class."""

    def __init__(self, distribution: Any) -> None:
        self.__wrapped__, self.__doc__ = distribution, distribution.__doc__
        self.__signature__ = inspect.signature(distribution)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return build(self.__wrapped__, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self.__wrapped__)

    def __mro_entries__(self, bases: object) -> tuple[Any, ...]:
        return (self.__wrapped__,)

    def __reduce__(self) -> tuple[Any, ...]:
        return Constructor, (self.__wrapped__,)

    def __repr__(self) -> str:
        return f"bf.{self.__name__}"


def is_constructor(function: Any) -> bool:
    """Whether this is one of NumPyro's distribution classes, or a function that picks one, such as Bernoulli."""
    if not (getattr(function, "__module__", None) or "").startswith("numpyro.distributions."):
        return False
    if isinstance(function, type):
        return hasattr(function, "arg_constraints")
    return inspect.isfunction(function) and "validate_args" in inspect.signature(function).parameters


def refuse_expressions(arguments: list[Any]) -> None:
    for argument in arguments:
        if getattr(type(argument), "_butfor_symbolic", False) and hasattr(argument, "text"):
            raise ButforError(
                f"`{argument}` is not a number until a model is asked about it, so a distribution cannot take it.",
                "For a distribution that depends on variables, write bf.mechanism(lambda x: bf.Normal(x, 1), x).",
                user_place(sys._getframe(1)),
            )


def build(constructor: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    from butfor.utils.backend.devices import on_host

    refuse_expressions([*args, *kwargs.values()])
    if any(map(_may_need_converting, (*args, *kwargs.values()))):
        names = list(inspect.signature(constructor).parameters)
        args = (*map(_as_numbers, names, args), *args[len(names) :])
        kwargs = {name: _as_numbers(name, value) for name, value in kwargs.items()}
    try:
        with on_host():
            return constructor(*args, **kwargs)
    except ValueError as error:
        if not (rejection := _REJECTION.match(str(error))):
            raise
    argument = rejection[2]
    if argument == "logits" and "validate_args" not in kwargs:  # they may be infinite; NaN is refused when drawn
        return build(constructor, args, kwargs | {"validate_args": False})
    requirement = next(
        (text for names, text in _REQUIREMENTS.items() if argument in names), "in the distribution's range"
    )
    problem = f"{rejection[1]} gets an invalid `{argument}`."
    raise InvalidDistributionError(problem, f"It must be {requirement}.", user_place(sys._getframe(1)), argument)


def build_unchecked(constructor: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`validate_args=False` would not reach the distributions that a constructor builds for itself."""
    from numpyro import validation_enabled

    with validation_enabled(False):
        return build(constructor, args, kwargs)


def _may_need_converting(value: Any) -> bool:
    return isinstance(value, list | tuple | range | Fraction | np.ndarray) or hasattr(type(value), "to_numpy")


def _as_numbers(name: str, value: Any) -> Any:
    """A sequence, a column or a fraction as the array that NumPyro needs. It is a copy, as the original may change."""
    if "shape" in name or not _may_need_converting(value):
        return value
    try:
        array = np.array(value)
        array = array.astype(float) if array.dtype == object else array
    except (TypeError, ValueError):  # such as the components of a mixture
        return value
    if array.dtype.kind in "Mm":
        raise ButforError(f"`{name}` is given dates or durations.", "Turn them into numbers, such as days.")
    return array
