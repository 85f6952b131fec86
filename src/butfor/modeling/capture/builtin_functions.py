"""Python's built-in and `math` functions on random values."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import jax.scipy.special as special
import numpy as np

from butfor.core.terms.term import FLOAT, INT
from butfor.modeling.capture import ragged, side_effects
from butfor.modeling.capture.arithmetic import binary, counted, unary
from butfor.modeling.capture.branches import negation, truth
from butfor.modeling.capture.comparisons import compare, some
from butfor.modeling.capture.function_source import rewritten_method
from butfor.modeling.capture.lookups import MISSING, subscript
from butfor.modeling.capture.random_text import formatted
from butfor.modeling.capture.random_values import OneOf, distribute, index_of, is_random
from butfor.modeling.capture.ranges import is_mixed, possible, with_possible
from butfor.modeling.capture.sequences import Item, Ragged, items
from butfor.modeling.capture.trace import Tracer, active, refusal


def _rounding(function: Callable[[Any], Any]) -> Callable[..., Any]:
    def rounded(value: Any) -> Any:
        exact = value.astype(FLOAT)  # even a whole number, since an intervention may make it a fraction
        whole = function(exact)
        result = whole.astype(INT)
        problem = "The value {} cannot be made a whole number."
        if value.dtype == FLOAT:
            active().fail_if(
                jnp.any(~(jnp.abs(whole) < 2.0**63)), problem, "Bound it first.", shown=exact, anchor=result
            )
        known = possible(value)
        return with_possible(result.reshape(()) if result.size == 1 else result, known and frozenset(map(int, known)))

    return rounded


def _round(value: Any, digits: int | None = None) -> Any:
    if digits is None:
        return _rounding(jnp.round)(value)
    number = counted(value)
    return jnp.round(number.astype(FLOAT), digits).astype(number.dtype)


def _of_type(question: Callable[[Any], Any], value: Any) -> Any:
    """The answer to a question about the Python type of a traced value."""
    if value.shape:
        return question(np.zeros(value.shape, value.dtype))
    examples = [False, 0, 0.0] if is_mixed(value) else [np.zeros((), value.dtype).item()]
    if len(answers := set(map(question, examples))) > 1:
        raise refusal("The type of this number differs between units.", "Test its value, or convert it with float().")
    return answers.pop()


def _isinstance(value: Any, kinds: Any) -> bool:
    if isinstance(value, kinds) or not isinstance(value, Tracer):
        return isinstance(value, kinds)
    return _of_type(lambda example: isinstance(example, kinds), value)


def _real(name: str, function: Callable[..., Any], partial: bool = False) -> Callable[..., Any]:
    def apply(*values: Any) -> Any:
        floats = [counted(value).astype(FLOAT) for value in values]
        result = function(*floats)
        if partial:
            problem = f"math.{name} has no finite value at {{}}, which some units reach."
            remedy = "Test the argument with `if`, or exclude such cases with `given`."
            active().fail_if(~jnp.all(jnp.isfinite(result)), problem, remedy, shown=floats[0], anchor=result)
        return result

    return apply


def _isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    return jnp.abs(a - b) <= jnp.maximum(rel_tol * jnp.maximum(jnp.abs(a), jnp.abs(b)), abs_tol)


_TOTAL = "sin cos tan tanh atan atan2 asinh fabs copysign degrees radians isnan isinf isfinite cbrt"
_PARTIAL = "exp exp2 expm1 log2 log10 log1p sqrt pow asin acos acosh atanh sinh cosh fmod"
# Called when an argument is traced.
ON_NUMBERS: dict[Any, Callable[..., Any]] = {
    **{getattr(math, name): _real(name, getattr(jnp, name)) for name in _TOTAL.split()},
    **{getattr(math, name): _real(name, getattr(jnp, name), partial=True) for name in _PARTIAL.split()},
    **{getattr(math, name): _rounding(getattr(jnp, name)) for name in ("floor", "ceil", "trunc")},
    math.log: _real("log", lambda x, *base: jnp.log(x) / jnp.log(*base) if base else jnp.log(x), partial=True),
    math.hypot: _real("hypot", lambda *sides: functools.reduce(jnp.hypot, sides[1:], abs(sides[0]))),
    math.erf: _real("erf", special.erf),
    math.erfc: _real("erfc", special.erfc),
    math.gamma: _real("gamma", special.gamma, partial=True),
    math.lgamma: _real("lgamma", special.gammaln, partial=True),
    math.isclose: _isclose,
    int: _rounding(lambda value: value),
    float: lambda value: value.astype(FLOAT),
    round: _round,
    abs: lambda value: unary("abs", value),
    pow: lambda base, exponent: binary("pow", base, exponent),
    divmod: lambda a, b: (binary("floordiv", a, b), binary("mod", a, b)),
    isinstance: _isinstance,
    range: ragged.random_range,
    type: lambda value: _of_type(type, value),
}


def _sum(iterable: Any, start: Any = 0) -> Any:
    if isinstance(iterable, Tracer):
        return binary("add", start, jnp.sum(counted(iterable), axis=0))
    return ragged.fold(iterable, functools.partial(binary, "add"), start)


def _any(iterable: Any, wanted: bool = True) -> Any:
    """Whether some item's truth is `wanted`."""
    if isinstance(iterable, Tracer) and iterable.ndim == 1:
        return jnp.any((iterable != 0) == wanted)
    return some(items(iterable), truth if wanted else negation)


def _best(name: str) -> Callable[..., Any]:
    def best(*values: Any, key: Any = None, default: Any = MISSING) -> Any:
        if len(values) == 1 and isinstance(values[0], Tracer) and values[0].ndim == 1 and key is None:
            return getattr(jnp, name)(values[0])
        return ragged.best(name, values[0] if len(values) == 1 else values, key, default)

    return best


def _len(value: Any) -> Any:
    if isinstance(value, Ragged):
        return ragged.fold(value, lambda count, _: binary("add", count, 1), 0)
    if isinstance(value, OneOf) and not index_of(value).shape:
        return distribute(_len, value)
    method = rewritten_method(value, "__len__")
    return method() if method else len(value)


def _list(iterable: Any = ()) -> Any:
    return ragged.collected(items(iterable))


def _filter(test: Any, iterable: Any) -> Any:
    def passing(value: Any) -> Any:
        return ragged.filtered(test(value) if test else value, lambda: [Item(value)])

    return ragged.lazily(ragged.flattened(items(iterable), passing))


def _accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    return side_effects.made(itertools.accumulate(iterable, func or functools.partial(binary, "add"), initial=initial))


def _str(value: Any = "", *encoding: Any, **options: Any) -> Any:
    return str(value, *encoding, **options) if encoding or options else formatted(value, "s")


def _sorted(iterable: Any, *, key: Any = None, reverse: bool = False) -> Any:
    values = list(iterable)
    scores = [key(value) for value in values] if key else values
    if not is_random(scores):
        return side_effects.made(
            [values[i] for i in sorted(range(len(values)), key=scores.__getitem__, reverse=reverse)]
        )
    order = jnp.argsort(jnp.stack([counted(score) for score in scores]), descending=reverse, stable=True)
    return side_effects.made([subscript(values, order[position]) for position in range(len(values))])


# Called always, as they may meet random values inside what they are given.
ON_ANYTHING: dict[Any, Callable[..., Any]] = {
    bool: lambda value=False: truth(value),
    sum: _sum,
    math.prod: lambda iterable, *, start=1: ragged.fold(iterable, functools.partial(binary, "mul"), start),
    math.fsum: lambda iterable: _sum(values) if is_random(values := list(iterable)) else math.fsum(values),
    any: _any,
    all: lambda iterable: negation(_any(iterable, wanted=False)),
    min: _best("min"),
    max: _best("max"),
    len: _len,
    list: _list,
    filter: _filter,
    enumerate: ragged.numbered,
    itertools.accumulate: _accumulate,
    str: _str,
    repr: lambda value: formatted(value, "r"),
    format: lambda value, spec="": formatted(value, "", spec),
    sorted: _sorted,
    operator.getitem: subscript,
    operator.not_: negation,
    **{
        getattr(operator, name): functools.partial(binary, name)
        for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and_", "or_", "xor")
    },
    **{getattr(operator, name): functools.partial(compare, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}
