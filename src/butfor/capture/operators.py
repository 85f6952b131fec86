"""Arithmetic and comparisons on random values, with Python's meaning."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from butfor.capture import effects
from butfor.capture.paths import both, conditional, either, negation
from butfor.capture.trace import Tracer, active, refusal
from butfor.capture.values import (
    OneOf,
    as_array,
    distribute,
    enumerated,
    is_numeric,
    is_random,
    possible,
    with_possible,
)
from butfor.terms.term import BOOL, FLOAT, INT

_BITWISE = ("and_", "or_", "xor")
_DIVISIONS = ("truediv", "floordiv", "mod")
_MOST_PAIRS = 5000


def counted(value: Any) -> Any:
    """The operand of arithmetic: Booleans count as 0 and 1, where JAX would take their "or"."""
    array = as_array(value)
    return with_possible(array.astype(INT), possible(value)) if array.dtype == BOOL else array


def binary(name: str, left: Any, right: Any) -> Any:
    function = getattr(operator, name)
    if isinstance(left, OneOf) or isinstance(right, OneOf):
        return distribute(lambda a, b: binary(name, a, b), left, right)
    if not isinstance(left, Tracer) and not isinstance(right, Tracer):
        if isinstance(left, str) and name == "mod" and is_random(right):
            raise refusal("A random value is formatted with `%`.", "Use an f-string.")
        result = _call_operator(name, left, right)
        return effects.made(result) if isinstance(result, effects.CONTAINERS) else result
    if not (is_numeric(left) and is_numeric(right)):
        if any(isinstance(side, list | tuple) for side in (left, right)) and np.ndim(_traced(left, right)):
            return binary(name, *(jnp.asarray(side) for side in (left, right)))
        if isinstance(left, str | list | tuple) or isinstance(right, str | list | tuple):
            if isinstance(listed := enumerated(_traced(left, right)), OneOf):
                return binary(name, *(listed if isinstance(side, Tracer) else side for side in (left, right)))
        return _call_operator(name, left, right)
    a, b = (as_array(left), as_array(right)) if name in _BITWISE else (counted(left), counted(right))
    if name == "pow":
        result = _power(a, b)
    else:
        result = function(a, b) if isinstance(a, Tracer) else getattr(b, f"__r{name.strip('_')}__")(a)
    if name in _DIVISIONS and not result.shape and (isinstance(b, Tracer) or b == 0):
        remedy = "Test the divisor with `if`, or exclude such cases with `given`."
        active().fail_if(b == 0, "The model divides by zero for some units.", remedy, anchor=result)
    return result if result.dtype == FLOAT else _follow(result, function, left, right)


def _traced(left: Any, right: Any) -> Any:
    return left if isinstance(left, Tracer) else right


def _call_operator(name: str, left: Any, right: Any) -> Any:
    """Apply an operator, through the rewritten method if the user's own class defines it."""
    from butfor.capture.source import rewritten_method

    method = rewritten_method(left, f"__{name.strip('_')}__")
    result = method(right) if method else NotImplemented
    return getattr(operator, name)(left, right) if result is NotImplemented else result


def _power(base: Any, exponent: Any) -> Any:
    if not isinstance(exponent, Tracer) and not exponent.shape and exponent == int(exponent) and abs(exponent) < 100:
        return (base if exponent.dtype == INT and exponent >= 0 else base.astype(FLOAT)) ** int(exponent)
    result = jnp.power(base.astype(FLOAT), exponent.astype(FLOAT))  # a whole number to a negative power is a fraction
    if not result.shape:
        problem = "A power has no real value for some units: its base is {}."
        active().fail_if(~jnp.isfinite(result), problem, "Test the base with `if`.", shown=base, anchor=result)
    return result


def _follow(result: Any, function: Callable[..., Any], *operands: Any) -> Any:
    """Note the result's possible values, which bound the loops that depend on it."""
    known = [possible(operand) for operand in operands]
    if None in known or np.prod([len(values or ()) for values in known]) > _MOST_PAIRS:
        return result
    try:
        return with_possible(result, frozenset(itertools.starmap(function, itertools.product(*known))))  # type: ignore[arg-type]
    except (ArithmeticError, ValueError):
        return result


def in_place(name: str, left: Any, right: Any) -> Any:
    method = f"__i{name.strip('_')}__"
    if isinstance(left, OneOf) and any(hasattr(option, method) for option in left._butfor_options):
        if not all(is_numeric(option) for option in left._butfor_options):
            effects.refuse_change("A random container is changed")
    elif hasattr(type(left), method) and not isinstance(left, Tracer) and not (is_numeric(left) and is_random(right)):
        return getattr(operator, method)(effects.changing(left), right)
    return binary(name, left, right)


def unary(name: str, value: Any) -> Any:
    function = getattr(operator, name)
    if isinstance(value, OneOf):
        return distribute(lambda option: unary(name, option), value)
    if not isinstance(value, Tracer):
        return function(value)
    if name == "invert" and value.dtype == BOOL:
        return ~value
    return _follow(function(counted(value)), function, value)


def compare(name: str, left: Any, right: Any) -> Any:
    if name in ("not_in", "is_not"):
        return negation(compare({"not_in": "in", "is_not": "is_"}[name], left, right))
    if name == "in":
        return _contains(right, left)
    function = getattr(operator, name)
    if isinstance(left, OneOf) or isinstance(right, OneOf):
        for label, other in ((left, right), (right, left)):
            if isinstance(label, OneOf) and name in ("eq", "ne"):
                label._note_unknown(other)
        return distribute(lambda a, b: compare(name, a, b), left, right)
    if not is_random(left) and not is_random(right):
        return function(left, right) if name == "is_" else _call_operator(name, left, right)
    if name == "is_":
        booleans = all(is_numeric(side) and as_array(side).dtype == BOOL for side in (left, right))
        return left == right if booleans else left is right
    if isinstance(left, tuple | list) and isinstance(right, tuple | list):
        return _compare_sequences(name, left, right)
    if isinstance(left, Tracer) or isinstance(right, Tracer):
        return _compare_numbers(name, left, right)
    return function(left, right)


def _compare_numbers(name: str, left: Any, right: Any) -> Any:
    other = right if isinstance(left, Tracer) else left
    if isinstance(other, str):
        raise refusal(f"A random number is compared with the label {other!r}.", "Draw labels with bf.Choice.")
    if isinstance(other, list | tuple) and np.ndim(_traced(left, right)):
        left, right = jnp.asarray(left), jnp.asarray(right)
    elif not is_numeric(other) and not isinstance(other, int | float):
        return name == "ne" if name in ("eq", "ne") else getattr(operator, name)(left, right)
    functions = {"eq": jnp.equal, "ne": jnp.not_equal, "lt": jnp.less, "le": jnp.less_equal}
    functions |= {"gt": jnp.greater, "ge": jnp.greater_equal}
    return _follow(functions[name](counted(left), counted(right)), getattr(operator, name), left, right)


def _compare_sequences(name: str, left: Any, right: Any) -> Any:
    if isinstance(left, list) != isinstance(right, list):
        return getattr(operator, name)(type(left)(), type(right)())
    if name in ("eq", "ne"):
        same = len(left) == len(right) and every(equals(a, b) for a, b in zip(left, right, strict=True))
        return same if name == "eq" else negation(same)
    if not left or not right:
        return getattr(operator, name)(len(left), len(right))
    return conditional(
        equals(left[0], right[0]),
        lambda: _compare_sequences(name, left[1:], right[1:]),
        lambda: compare(name, left[0], right[0]),
    )


def equals(left: Any, right: Any) -> Any:
    """`left == right` as a container sees it: a label that cannot occur is just unequal."""

    def one(a: Any, b: Any) -> Any:
        return False if isinstance(a, str) != isinstance(b, str) else compare("eq", a, b)

    return distribute(one, left, right)


def every(tests: Iterable[Any]) -> Any:
    result: Any = True
    for test in tests:
        result = both(result, lambda test=test: test)  # type: ignore[misc]
    return result


def _contains(container: Any, item: Any) -> Any:
    if isinstance(container, OneOf) and container._butfor_index.shape:
        return jnp.any(container == item)
    if isinstance(container, OneOf) or isinstance(item, OneOf):
        return distribute(_contains, container, item)
    if not is_random(item) and not is_random(container):
        return item in container
    if is_numeric(container):
        return jnp.any(container == item)
    if isinstance(container, range) and isinstance(item, Tracer):
        steps = (item - container.start) / container.step
        return (steps >= 0) & (steps < len(container)) & (steps == jnp.floor(steps))
    members = sorted(container, key=repr) if isinstance(container, set | frozenset) else container
    if isinstance(container, str) or not isinstance(members, Iterable | Mapping):
        return item in container
    result: Any = False
    for member in members:
        result = either(result, lambda member=member: equals(item, member))  # type: ignore[misc]
    return result


def chain(left: Any, name: str, right: Any, *rest: tuple[str, Callable[[], Any]]) -> Any:
    """`left < right < ...`, with each operand computed once and only if it is reached."""
    result = compare(name, left, right)
    return both(result, lambda: chain(right, rest[0][0], rest[0][1](), *rest[1:])) if rest else result
