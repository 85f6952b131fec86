"""Arithmetic on random values, with Python's meaning."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from butfor.core.terms.overflow import LARGEST_COUNT
from butfor.core.terms.term import BOOL, FLOAT, INT
from butfor.modeling.capture import side_effects
from butfor.modeling.capture.function_source import rewritten_method
from butfor.modeling.capture.random_values import (
    OneOf,
    as_array,
    distribute,
    enumerated,
    is_huge,
    is_numeric,
    is_random,
    options_of,
)
from butfor.modeling.capture.ranges import as_mixed, is_mixed, possible, with_possible
from butfor.modeling.capture.trace import Tracer, active, refusal

_BITWISE = ("and_", "or_", "xor")
_SHIFTS = ("lshift", "rshift")
_DIVISIONS = ("truediv", "floordiv", "mod")
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
# These trace in a third of the time that the operators take.
_ON_FLOATS = {"add": jax.lax.add, "sub": jax.lax.sub, "mul": jax.lax.mul, "truediv": jax.lax.div}
_MOST_PAIRS = 5000  # of the operands' values, each of which is tried in Python while the model is read
_BITS = 63  # a larger power of 2 fits no integer, and Python would work out all of its digits


def counted(value: Any) -> Any:
    """The operand of arithmetic: Booleans count as 0 and 1, where JAX would take their "or"."""
    array = as_array(value)
    return with_possible(array.astype(INT), possible(value)) if array.dtype == BOOL else array


def symbolic(name: str, left: Any, right: Any) -> Any:
    """The operation as part of a nested question, if either side is an expression of one; otherwise None."""
    if hasattr(type(left), "_butfor_symbolic"):
        return getattr(operator, name)(left, right)
    if hasattr(type(right), "_butfor_symbolic"):
        return getattr(right, f"__{_MIRRORED.get(name) or 'r' + name.strip('_')}__")(left)
    return None


def binary(name: str, left: Any, right: Any) -> Any:
    if (expression := symbolic(name, left, right)) is not None:
        return expression
    if isinstance(left, OneOf) or isinstance(right, OneOf):
        return distribute(lambda a, b: binary(name, a, b), left, right)
    if not isinstance(left, Tracer) and not isinstance(right, Tracer):
        if isinstance(left, str) and name == "mod" and is_random(right):
            raise refusal("A random value is formatted with `%`.", "Use an f-string.")
        result = call_operator(name, left, right)
        return side_effects.made(result) if isinstance(result, side_effects.CONTAINERS) else result
    if is_numeric(left) and is_numeric(right):
        return _arithmetic(name, left, right)
    traced, other = (left, right) if isinstance(left, Tracer) else (right, left)
    if isinstance(other, list | tuple) and traced.ndim:
        return binary(name, jnp.asarray(left), jnp.asarray(right))
    if isinstance(other, str | list | tuple) and isinstance(listed := enumerated(traced), OneOf):
        return binary(name, listed, right) if traced is left else binary(name, left, listed)
    return call_operator(name, left, right)


def _arithmetic(name: str, left: Any, right: Any) -> Any:
    convert = as_array if name in _BITWISE else counted
    a, b = convert(left), convert(right)
    if name in (*_BITWISE, *_SHIFTS, "mod"):
        _require_all_digits(left)
    if name in _BITWISE + _SHIFTS:
        _require_all_digits(right)
        a, b = _as_whole(a), _as_whole(b)
    if name == "pow":
        result = _power(a, b)
    elif name in _ON_FLOATS and not a.shape and not b.shape and np.result_type(a.dtype, b.dtype) == FLOAT:
        result = _ON_FLOATS[name](*[side if side.dtype == FLOAT else side.astype(FLOAT) for side in (a, b)])
    elif isinstance(a, Tracer):
        result = getattr(operator, name)(a, b)
    else:
        result = getattr(b, f"__r{name.strip('_')}__")(a)
    if name in _DIVISIONS and not result.shape and (isinstance(b, Tracer) or b == 0):
        remedy = "Test the divisor with `if`, or exclude such cases with `given`."
        active().fail_if(b == 0, "The model divides by zero for some units.", remedy, anchor=result)
    if name in _SHIFTS and isinstance(b, Tracer):
        active().fail_if(jnp.any(b < 0), "A shift count is negative for some units.", "Test it first.", anchor=result)
    known = None
    if name not in ("pow", "lshift") or max(possible(right) or [0]) <= _BITS:
        known = outcomes(getattr(operator, name), left, right)
    is_float_power = name == "pow" and result.dtype == FLOAT and FLOAT not in (a.dtype, b.dtype)
    is_float_whole = is_float_power or (INT in (a.dtype, b.dtype) and (is_huge(left) or is_huge(right)))
    return with_possible(as_mixed(result, is_float_whole or is_mixed(left) or is_mixed(right)), known)


def _require_all_digits(value: Any) -> None:
    """A power of whole numbers is traced as a float, which is near enough for all but its last digits."""
    if is_mixed(value) and value.dtype == FLOAT:
        problem, remedy = "The last digits of {} are needed, and are lost beyond 2**53.", "Reduce it as it grows."
        active().fail_if(jnp.any(jnp.abs(value) > LARGEST_COUNT), problem, remedy, shown=value, anchor=value)


def _as_whole(array: Any) -> Any:
    """`2 ** k` is traced as a float, in case `k` is made negative. For the bitwise operators it must be whole."""
    if not is_mixed(array) or array.dtype != FLOAT:
        return array
    whole = array.astype(INT)
    problem = "A bitwise operator gets the fraction {}."
    active().fail_if(jnp.any(whole != array), problem, "Give it whole numbers.", shown=array, anchor=whole)
    return whole


def call_operator(name: str, left: Any, right: Any) -> Any:
    """Apply an operator, through the rewritten method if the user's own class defines it."""
    method = rewritten_method(left, f"__{name.strip('_')}__")
    result = method(right) if method else NotImplemented
    if result is NotImplemented and (method or isinstance(left, Tracer | int | float)):
        reflected = rewritten_method(right, f"__{_MIRRORED.get(name, 'r' + name.strip('_'))}__")
        result = reflected(left) if reflected else NotImplemented
    return getattr(operator, name)(left, right) if result is NotImplemented else result


def _power(base: Any, exponent: Any) -> Any:
    if not isinstance(exponent, Tracer) and not exponent.shape and exponent == int(exponent) and abs(exponent) < 100:
        is_whole = exponent.dtype == INT and exponent >= 0
        return jax.lax.integer_pow(base if is_whole else base.astype(FLOAT), int(exponent))
    result = jnp.power(base.astype(FLOAT), exponent.astype(FLOAT))  # a whole number to a negative power is a fraction
    if not result.shape:
        problem = "A power has no real value for some units: its base is {}."
        active().fail_if(~jnp.isfinite(result), problem, "Test the base with `if`.", shown=base, anchor=result)
    return result


def outcomes(function: Callable[..., Any], *operands: Any) -> frozenset[int] | None:
    """The result's possible values, if they are whole and few. They bound the loops that depend on it."""
    known = [values for operand in operands if (values := possible(operand))]
    if len(known) < len(operands) or math.prod(map(len, known)) > _MOST_PAIRS:
        return None
    results = set()
    for combination in itertools.product(*known):
        try:
            results.add(function(*combination))
        except (ArithmeticError, ValueError):
            continue  # a check refuses the units that get here
    return None if any(isinstance(result, float) for result in results) else frozenset(results)


def in_place(name: str, left: Any, right: Any) -> Any:
    method = f"__i{name.strip('_')}__"
    if isinstance(left, OneOf):
        if any(hasattr(option, method) and not is_numeric(option) for option in options_of(left)):
            side_effects.refuse_change("A random container is changed")
    elif isinstance(left, np.ndarray) and is_random(right):
        side_effects.refuse_if_aliased(left)
    elif own := rewritten_method(left, method):
        return own(right)
    elif hasattr(type(left), method) and not isinstance(left, Tracer):
        return getattr(operator, method)(side_effects.changing(left), right)
    return binary(name, left, right)


def unary(name: str, value: Any) -> Any:
    function = getattr(operator, name)
    if isinstance(value, OneOf):
        return distribute(lambda option: unary(name, option), value)
    if not isinstance(value, Tracer):
        method = rewritten_method(value, f"__{name}__")
        return method() if method else function(value)
    if name == "invert" and value.dtype == BOOL:
        return ~value
    result = function(_as_whole(value) if name == "invert" else counted(value))
    return with_possible(as_mixed(result, is_mixed(value)), outcomes(function, value))
