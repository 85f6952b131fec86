"""The functions by which users name variables, and give them new mechanisms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from butfor.errors import ButforError
from butfor.worlds.expressions import Expr, Mechanism, Symbol, as_quantity, read_intervention
from butfor.worlds.interventions import Intervention, Selection
from butfor.worlds.spelling import function_name


class Selector(Selection):
    """Variables chosen by name and by law, which can be set together."""

    def to(self, value: Any) -> Intervention:
        """The intervention that sets each of them."""
        return read_intervention(self, value)


def variable(name: str) -> Expr:
    """A symbol for the variable of this name."""
    if not isinstance(name, str):
        raise ButforError(f"{name!r} is not a variable's name.", "Give it as text.")
    return Symbol(name)


def variables(names: str) -> Any:
    """Symbols for several variables, whose names are separated by spaces or commas."""
    symbols = tuple(map(variable, names.replace(",", " ").split() if isinstance(names, str) else names))
    return symbols[0] if len(symbols) == 1 else symbols


def mechanism(function: Callable[..., Any], *inputs: Any) -> Expr:
    """A new law, or a new value, computed from the listed variables. The unit keeps its noise."""
    operands = tuple(map(as_quantity, inputs))
    return Mechanism(f"mechanism({', '.join([function_name(function), *map(str, operands)])})", function, operands)


def select(pattern: str = "*", *, law: Any = None) -> Selector:
    """The variables whose names fit a pattern with `*` and `?`, and whose law is of the given kind."""
    if not isinstance(pattern, str):
        raise ButforError(f"{pattern!r} is not a pattern of names.", 'Write select("arm.*") or select(law=bf.Normal).')
    return Selector(pattern, law)
