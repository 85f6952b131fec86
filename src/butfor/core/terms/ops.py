"""Operations that act on each element alone, with NumPy's broadcasting and Python's arithmetic on Booleans."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from butfor.core.terms.layout import align, broadcast, broadcast_shape
from butfor.core.terms.pickling import by_name
from butfor.core.terms.term import BOOL, FALSE, FLOAT, INT, TRUE, Op, Shape, Term, constant
from butfor.utils.backend import Array, Backend
from butfor.utils.errors import ButforError

# Sums of grid points differ from the number that a user types by rounding alone.
RELATIVE_ROUNDING, ROUNDING_AT_ZERO = 1e-12, 1e-14

_common_type = cache(np.result_type)
_on_numbers = lru_cache(maxsize=4096)(Op.carry_out)  # posing works out the same few again and again


class Pointwise(Op):
    """An operation whose every element depends on the same element of its arguments."""


@dataclass(frozen=True, eq=False)
class Elementwise(Pointwise):
    name: str
    function: Callable[..., Array]  # of a backend and the arrays
    dtype: np.dtype | None = None  # None: that of the arguments
    may_be_nan: bool = False
    rule: Callable[..., Term | None] | None = None

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return broadcast_shape(args), self.dtype or _common_type(*[arg.dtype for arg in args])

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        if self.dtype is FLOAT:
            arrays = tuple([array if array.dtype == FLOAT else array.astype(FLOAT) for array in arrays])
        for array in arrays:
            if array.ndim != arrays[0].ndim:
                return self.function(backend, *align(*arrays))
        return self.function(backend, *arrays)

    def carry_out(self, constants: tuple[Term, ...]) -> Term:
        return super().carry_out(constants) if broadcast_shape(constants) else _on_numbers(self, constants)

    def simplify(self, *args: Term) -> Term | None:
        simpler = self.rule(*args) if self.rule else None
        return simpler if simpler is not None and (simpler.shape, simpler.dtype) == self.infer(*args) else None

    def __reduce__(self) -> tuple[Any, ...]:
        return by_name(self)


class Bitwise(Elementwise):
    def apply(self, args: tuple[Term, ...]) -> Term:
        if FLOAT in [arg.dtype for arg in args]:
            raise ButforError(
                "An intervention gives a fraction to a whole number that meets `&`, `|`, `^` or `~`.",
                "Give a whole number, or convert it with `int` in the model.",
            )
        return super().apply(args)


@dataclass(frozen=True)
class IntegerPower(Pointwise):
    exponent: int

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return args[0].shape, args[0].dtype

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        return arrays[0] ** self.exponent


def _array_op(name: str, dtype: np.dtype | None = None, nan: bool = False, rule: Any = None) -> Elementwise:
    return Elementwise(name, lambda backend, *arrays: getattr(backend.xp, name)(*arrays), dtype, nan, rule)


def _bitwise_op(name: str, rule: Any = None) -> Elementwise:
    return Bitwise(name, _array_op(name).function, rule=rule)


def _special_op(name: str, nan: bool = False) -> Elementwise:
    return Elementwise(name, lambda backend, *arrays: getattr(backend.special, name)(*arrays), FLOAT, nan)


def _opposite(a: Term, b: Term) -> bool:
    return (a.op is not_ and a.args[0] is b) or (b.op is not_ and b.args[0] is a)


def _simplify_junction(a: Term, b: Term, absorbing: bool) -> Term | None:
    if a.dtype != BOOL:
        return None
    if a is b or b.always(not absorbing):
        return a
    if a.always(not absorbing):
        return b
    if a.always(absorbing) or b.always(absorbing) or _opposite(a, b):
        return constant(np.full(broadcast_shape((a, b)), absorbing))
    return None


def _simplify_or(a: Term, b: Term) -> Term | None:
    if a.op is and_ and b.op is and_ and a.args[0] is b.args[0] and _opposite(a.args[1], b.args[1]):
        return a.args[0]
    return _simplify_junction(a, b, absorbing=True)


def _simplify_where(test: Term, a: Term, b: Term) -> Term | None:
    if test.op is not_:
        return where(test.args[0], b, a)
    if a is b or test.always(True) or test.always(False):
        chosen = b if test.always(False) else a
        return broadcast(cast(chosen, np.result_type(a.dtype, b.dtype)), broadcast_shape((test, a, b)))
    if a.dtype == b.dtype == BOOL:
        if b.always(False) or a.always(True):
            return and_(test, a) if b.always(False) else or_(test, b)
        if a.always(False) or b.always(True):
            return and_(not_(test), b) if a.always(False) else or_(not_(test), a)
    return None


def _simplify_comparison(name: str) -> Callable[[Term, Term], Term | None]:
    def rule(a: Term, b: Term) -> Term | None:
        if a is b and (a.dtype != FLOAT or a.op is to_float):
            return constant(np.full(a.shape, getattr(np, name)(0, 0)))
        # A Boolean that picked one of two numbers, compared with a constant, is that Boolean again.
        if b.value is not None and (a.dtype == BOOL or (a.op is to_int and a.args[0].dtype == BOOL)):
            test = a if a.dtype == BOOL else a.args[0]
            return where(test, getattr(np, name)(1, b.value), getattr(np, name)(0, b.value))
        if b.value is not None and a.op is where and all(side.value is not None for side in a.args[1:]):
            return where(a.args[0], *[getattr(np, name)(side.value, b.value) for side in a.args[1:]])
        return None

    return rule


def _simplify_rounding(a: Term) -> Term | None:
    # An intervention may yet give a fraction to a variable that holds whole numbers.
    is_whole = a.op is to_float and (a.args[0].dtype == BOOL or not a.has_placeholder)
    return a if is_whole else None


def _close(backend: Backend, a: Array, b: Array) -> Array:
    xp = backend.xp
    size, gap = xp.minimum(xp.abs(a), xp.abs(b)), xp.abs(a - b)
    # Whole numbers, such as times in microseconds, differ for as long as floats have room between them.
    is_close = (a == b) | ((gap <= RELATIVE_ROUNDING * size) & ((gap < 0.5) | (size > 2.0**51)))
    is_residue = (size == 0) & (gap > 0) & (gap <= ROUNDING_AT_ZERO)
    if not backend.compiled and not is_residue.any():
        return is_close
    # What cancellation leaves has digits without end. A short decimal, such as 1.6e-19, is meant.
    tiny = xp.where(is_residue, xp.maximum(gap, 1e-290), 1.0)
    digits = tiny * 10.0 ** (9 - xp.floor(xp.log10(tiny)))
    return is_close | (is_residue & (xp.abs(digits - xp.round(digits)) > 2e-15 * digits))


def _truncating_divide(backend: Backend, a: Array, b: Array) -> Array:
    xp = backend.xp
    return xp.sign(a) * xp.sign(b) * (xp.abs(a) // xp.abs(b))


def _add_logs(backend: Backend, a: Array, b: Array) -> Array:
    return backend.xp.where((a == -np.inf) | (b == -np.inf), -np.inf, a + b)


add, sub, mul, neg = (_array_op(name) for name in ("add", "subtract", "multiply", "negative"))
scale = Elementwise("scale", mul.function, FLOAT)  # a product whose first factor is known to be positive
div = _array_op("divide", FLOAT, nan=True)
truncating_div = Elementwise("truncating_divide", _truncating_divide)
rem = _array_op("fmod", nan=True)
power = _array_op("power", FLOAT, nan=True)
positive_power = Elementwise("positive_power", power.function, FLOAT, True)  # of a base known to be positive
abs_, sign, maximum, minimum = (_array_op(name) for name in ("abs", "sign", "maximum", "minimum"))
floor, ceil, round_ = (_array_op(name, FLOAT, rule=_simplify_rounding) for name in ("floor", "ceil", "rint"))
exp, expm1, log, log1p, sqrt = (_array_op(name, FLOAT, nan=True) for name in ("exp", "expm1", "log", "log1p", "sqrt"))
tan, sinh, cosh = (_array_op(name, FLOAT, nan=True) for name in ("tan", "sinh", "cosh"))
asin, acos, acosh, atanh = (_array_op(name, FLOAT, nan=True) for name in ("asin", "acos", "acosh", "atanh"))
sin, cos, tanh = (_array_op(name, FLOAT) for name in ("sin", "cos", "tanh"))
atan, asinh, cbrt = (_array_op(name, FLOAT) for name in ("atan", "asinh", "cbrt"))
atan2, logaddexp = _array_op("atan2", FLOAT), _array_op("logaddexp", FLOAT)
logistic, erf, erfc = (_special_op(name) for name in ("expit", "erf", "erfc"))
logit, erfinv, lgamma, digamma = (_special_op(name, nan=True) for name in ("logit", "erfinv", "gammaln", "digamma"))
softplus = Elementwise("softplus", lambda backend, a: backend.xp.logaddexp(a, 0.0), FLOAT)
confine = _array_op("clip", FLOAT)  # a diffusion, between boundaries that it passes only by a step's error
add_logs = Elementwise("add_logs", _add_logs, FLOAT)  # a product of weights, in which zero wins over NaN

eq, ne, lt, le = (
    _array_op(name, BOOL, rule=_simplify_comparison(name)) for name in ("equal", "not_equal", "less", "less_equal")
)
close = Elementwise("close", _close, BOOL)
is_finite, is_nan = _array_op("isfinite", BOOL), _array_op("isnan", BOOL)
and_: Elementwise = _bitwise_op("bitwise_and", rule=lambda a, b: _simplify_junction(a, b, absorbing=False))
or_ = _bitwise_op("bitwise_or", rule=_simplify_or)
xor = _bitwise_op("bitwise_xor")
not_: Elementwise = _bitwise_op("invert", rule=lambda a: a.args[0] if a.op is not_ else None)
where: Elementwise = _array_op("where", rule=_simplify_where)

to_float: Elementwise = Elementwise("float", lambda backend, a: a, FLOAT, rule=lambda a: a)
to_int: Elementwise = Elementwise("int", lambda backend, a: a.astype(INT), INT, rule=lambda a: a)


def number(term: Term) -> Term:
    return to_int(term) if term.dtype == BOOL else term


def truth(term: Term) -> Term:
    return term if term.dtype == BOOL else ne(term, 0)


def cast(term: Term, dtype: np.dtype) -> Term:
    if term.dtype == dtype:
        return term
    return truth(term) if dtype == BOOL else to_int(term) if dtype == INT else to_float(term)


def equal(a: Term, b: Term) -> Term:
    """Equality, up to rounding if either side is a float."""
    return close(a, b) if FLOAT in (a.dtype, b.dtype) else eq(a, b)


def fold(op: Op, terms: Iterable[Term], empty: Term) -> Term:
    """Combine terms from left to right."""
    result: Term | None = None
    for term in terms:
        result = term if result is None else op(result, term)
    return result or empty


def all_of(terms: Iterable[Term]) -> Term:
    return fold(and_, terms, TRUE)


def any_of(terms: Iterable[Term]) -> Term:
    return fold(or_, terms, FALSE)


def position_among(value: Term, numbers: Iterable[Any]) -> tuple[Term, Term]:
    """Where a value stands among some numbers, and whether it is none of them."""
    matches = [equal(value, constant(one)) for one in numbers]
    return fold(add, [mul(at, number(match)) for at, match in enumerate(matches)], constant(0)), not_(any_of(matches))
