"""Finds the units for which 64-bit integer arithmetic overflows.

Interval arithmetic clears nearly every operation beforehand. The rest are done once more, in floats.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from butfor.core import families
from butfor.core.terms import ops
from butfor.core.terms.arrays import Contract, Lookup, Reduce, RunningSum, reduce_all
from butfor.core.terms.bundles import Bundle, BundleSlice
from butfor.core.terms.layout import Concatenate, Movement
from butfor.core.terms.noise_terms import Chance, Draw
from butfor.core.terms.opaque import JaxOp, floor_divide, remainder
from butfor.core.terms.term import BOOL, FALSE, FLOAT, INT, Op, Term, constant, walk

Range: TypeAlias = tuple[int, int]
LARGEST = 2**63 - 1024  # the last float that fits
LARGEST_COUNT = 2**53  # counts are drawn as floats, which skip whole numbers from here on
_ENDLESS = 2**1024  # beyond every float
_ANY, _ANY_COUNT = (-_ENDLESS, _ENDLESS), (-LARGEST_COUNT, LARGEST_COUNT)

_EXTREME_AT_CORNERS: dict[Op, Callable[..., int]] = {
    ops.add: operator.add, ops.sub: operator.sub, ops.mul: operator.mul, ops.neg: operator.neg,
    ops.minimum: min, ops.maximum: max,
    **dict.fromkeys((ops.to_int, ops.to_float, ops.floor, ops.ceil, ops.round_), int),
}  # fmt: skip
_DIVISIONS, _REMAINDERS = (ops.truncating_div, floor_divide), (ops.rem, remainder)
# For each distribution of counts, a number that its draws do not pass, from its arguments.
_REACH: dict[object, Callable[..., Term]] = {
    families.POISSON: lambda rate: ops.mul(rate, 1.001),
    families.GEOMETRIC: lambda chance: ops.div(40.0, chance),
    families.NEGATIVE_BINOMIAL: lambda shape, rate: ops.div(ops.add(ops.mul(shape, 2.0), 60.0), rate),
    families.BINOMIAL: lambda total, chance: total,
    families.WHOLE_UNIFORM: lambda count: count,
}
_SUMMING = ("cumsum", "scatter-add", "scatter-sub", "reduce_window_sum")
_MULTIPLYING = ("cumprod", "scatter-mul")


class Ranges(dict[Term, Range]):
    """Whole numbers between which each term lies, as long as nothing under it has wrapped round."""

    def __missing__(self, root: Term) -> Range:
        for term in walk([root], lambda term: term in self or not _is_followed(term)):
            low, high = self.unwrapped(term.op, term.args)
            limit = LARGEST if term.dtype == INT else _ENDLESS
            self[term] = min(max(low, -limit), limit), max(min(high, limit), -limit)
        if root in self:
            return self[root]
        if root.value is not None and root.dtype in (INT, FLOAT) and root.size and np.isfinite(root.value).all():
            return self.setdefault(root, (math.floor(root.value.min().item()), math.ceil(root.value.max().item())))
        return (0, 1) if root.dtype == BOOL else _ANY_COUNT if root.dtype == INT else _ANY

    def size(self, term: Term) -> int:
        return max(map(abs, self[term]))

    def unwrapped(self, op: Op, args: Sequence[Term]) -> Range:
        """The range of an operation's result, if it had as many bits as it needs."""
        if op in _EXTREME_AT_CORNERS:
            corners = [_EXTREME_AT_CORNERS[op](*corner) for corner in itertools.product(*[self[arg] for arg in args])]
            return min(corners), max(corners)
        if op is ops.where or isinstance(op, Concatenate):
            return spanning(self[arg] for arg in args[op is ops.where :])
        if isinstance(op, Movement | Lookup) or (isinstance(op, Reduce) and op.name in ("min", "max")):
            return self[args[0]]
        if isinstance(op, Chance):
            return self._of_draw(op, args[1:])
        largest = self._largest(op, args)
        return -largest, largest

    def _of_draw(self, op: Chance, arguments: Sequence[Term]) -> Range:
        if count := op.state_count(*arguments):
            return 0, count - 1
        reach = self[_reach(op, arguments)][1]
        if reach > LARGEST:
            return 0, LARGEST_COUNT  # a check holds it to that
        return 0, reach if getattr(op, "total_at", None) is not None else max(reach, LARGEST_COUNT)

    def _largest(self, op: Op, args: Sequence[Term]) -> int:
        if isinstance(op, BundleSlice):
            return getattr(args[0].op, "largest", LARGEST)
        sizes = [self.size(arg) for arg in args]
        if op is ops.abs_ or op in _DIVISIONS or op in _REMAINDERS:
            return sizes[op in _REMAINDERS]
        if isinstance(op, ops.Bitwise):
            return 1 << max(sizes).bit_length()
        if isinstance(op, ops.IntegerPower):
            return sizes[0] ** min(op.exponent, 64)
        if isinstance(op, Reduce):
            count = math.prod(args[0].shape[axis] for axis in op.axes)
            return {"sum": sizes[0] * count, "prod": sizes[0] ** min(count, 64)}.get(op.name, count)
        if isinstance(op, RunningSum):
            return sizes[0] * args[0].shape[op.axis]
        if isinstance(op, Contract):
            return sizes[0] * sizes[1] * min(args[0].size, args[1].size)
        name = op.name if isinstance(op, JaxOp) else None
        if name in _SUMMING:
            return sum(size * arg.size for size, arg in zip(sizes, args, strict=True))
        if name in _MULTIPLYING:
            return max(sizes) ** min(sum(arg.size for arg in args), 64)
        if name == "shift_left":
            return sizes[0] << min(sizes[1], 64)
        if name == "conv_general_dilated":
            return sizes[0] * sizes[1] * args[1].size
        # What is left moves whole numbers about, or gives positions.
        return max([2**31 - 1, *(size for size, arg in zip(sizes, args, strict=True) if arg.dtype == INT)])


def _is_followed(term: Term) -> bool:
    if term.dtype == FLOAT and term.args:
        return (
            term.op in _EXTREME_AT_CORNERS
            or term.op is ops.where
            or isinstance(term.op, Movement | Concatenate | Lookup)
        )
    return term.dtype == INT and bool(term.args)


def spanning(ranges: Iterable[Range]) -> Range:
    lows, highs = zip(*ranges, strict=True)
    return min(lows), max(highs)


def _reach(op: Chance, arguments: Sequence[Term]) -> Term:
    return _REACH[op.family](*arguments) if isinstance(op, Draw) and op.family in _REACH else constant(LARGEST_COUNT)


def overflows(op: Op, args: Sequence[Term], ranges: Ranges) -> Term:
    """Where one operation that gives whole numbers goes wrong, although its arguments are right."""
    if isinstance(op, Chance):
        reach = _reach(op, args[1:])
        return ops.lt(LARGEST_COUNT, reach) if ranges[reach][1] > LARGEST else FALSE
    if op is ops.to_int and (whole := _rounded_whole(args[0])) and ranges.size(whole) > LARGEST_COUNT:
        return ops.and_(ops.lt(LARGEST_COUNT, ops.abs_(whole)), ops.ne(op(*args), whole))
    narrow = [np.iinfo(dtype).max for dtype in getattr(op, "operands", ())[:1] if dtype.kind == "i"]
    limit = min([LARGEST, *narrow])
    if max(map(abs, ranges.unwrapped(op, args))) <= limit or (size := _in_floats(op, args)) is None:
        return FALSE
    return ops.not_(ops.lt(ops.abs_(size), 2.0**63 if limit == LARGEST else limit + 1.0))


def _rounded_whole(term: Term) -> Term | None:
    """The whole number that a float has been made from, if nothing but rounding has been done to it."""
    while term.op in (ops.floor, ops.ceil, ops.round_):
        term = term.args[0]
    return term.args[0] if term.op is ops.to_float and term.args[0].dtype == INT else None


def _in_floats(op: Op, args: Sequence[Term]) -> Term | None:
    """The result, or for JAX's own operations a bound on it. None if it is no larger than its arguments."""
    floats = [ops.to_float(arg) for arg in args]
    if op is ops.to_int:
        return floats[0]
    if op in (ops.add, ops.sub, ops.mul) or isinstance(op, ops.IntegerPower | RunningSum | Contract | Reduce):
        return op(*floats)
    if not isinstance(op, JaxOp):
        return None
    sizes = [ops.abs_(arg) for arg in floats]
    if op.name in _SUMMING:
        return reduce_all("sum", Concatenate()(*sizes))
    if op.name in _MULTIPLYING:
        return reduce_all("prod", ops.maximum(Concatenate()(*sizes[::2]), 1.0))
    if op.name == "shift_left":
        return ops.where(ops.eq(args[0], 0), 0.0, ops.mul(sizes[0], ops.power(2.0, floats[1])))
    if op.name == "conv_general_dilated":
        return ops.mul(reduce_all("max", sizes[0]), reduce_all("sum", sizes[1]))
    return sizes[0] if args[0].dtype == INT else None  # it must fit the type that JAX has given it


def wrapping(roots: Sequence[Term], ranges: Ranges) -> tuple[Term, list[Term]]:
    """Whether an overflow reaches the roots, and the terms at which one may arise. A branch not taken is harmless."""
    spoilt: dict[Term, Term] = {}
    suspects = []
    for term in walk(roots):
        own = FALSE
        if term.dtype == INT and term.args:
            own = overflows(term.op, term.args, ranges)
        elif isinstance(term.op, Bundle):
            own = _beyond_assumed(term.op, term.args, ranges)
        if own is not FALSE:
            suspects.append(term)
        elif spoilt.keys().isdisjoint(term.args):
            continue
        flags = [spoilt.get(arg, FALSE) for arg in term.args]
        if term.op is ops.where:
            flags = [flags[0], ops.where(term.args[0], flags[1], flags[2])]
        elif term.dtype == BOOL and term.op in (ops.and_, ops.or_):
            leaves_open = [arg if term.op is ops.and_ else ops.not_(arg) for arg in term.args]
            flags = [ops.and_(flags[0], ops.or_(flags[1], leaves_open[1])), ops.and_(flags[1], leaves_open[0])]
        combine = ops.any_of if isinstance(term.op, ops.Pointwise) else _anywhere
        spoilt[term] = combine([flag for flag in (own, *flags) if flag is not FALSE])
    return _anywhere([spoilt[root] for root in roots if root in spoilt]), suspects


def _beyond_assumed(op: Bundle, args: Sequence[Term], ranges: Ranges) -> Term:
    beyond = [(arg, size) for arg, size in zip(args, op.assumed, strict=False) if ranges.size(arg) > size]
    return _anywhere([ops.lt(float(size), ops.abs_(arg)) for arg, size in beyond])


def _anywhere(flags: Sequence[Term]) -> Term:
    return ops.any_of(map(functools.partial(reduce_all, "any"), flags))
