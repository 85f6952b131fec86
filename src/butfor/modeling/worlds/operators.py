"""The meaning of Python's operators on the values of expressions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from butfor.core.scm import SCM, Check
from butfor.core.terms import ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.layout import Concatenate, broadcast, broadcast_shape, positions, reshape, take
from butfor.core.terms.noise_terms import Chance, Noise
from butfor.core.terms.overflow import LARGEST_COUNT, Ranges, overflows
from butfor.core.terms.term import BOOL, FLOAT, INT, TRUE, Term, constant
from butfor.core.time_axes import FILL, LONGER, times_of
from butfor.modeling.worlds.expressions import Actual, Do, Operation, named, parts
from butfor.modeling.worlds.values import Value, as_state, event, number, recode, whole
from butfor.utils.errors import ButforError

_WITH_ITSELF = {"eq": True, "le": True, "ge": True, "ne": False, "lt": False, "gt": False, "sub": 0}
_CONTRASTS = ("sub", "truediv")
_CONTRAST_ROUNDING = 1e-9  # more than a number's own, as a difference has lost the digits that its sides shared


def operate(
    name: str, operands: Sequence[Value], text: object, checks: list[Check], structure: SCM, ranges: Ranges
) -> Value:
    """The result of an operator. What must hold for it to have one is added to `checks`."""
    sides = sorted(operands, key=lambda operand: operand.is_typed)
    if name in ("eq", "ne") and (start := _beginning(sides[0], sides[1], text, structure)):
        found = operate(name, start, text, checks, structure, ranges)
        sources = np.minimum(positions(sides[0].term.shape), found.term.size)  # the rest are as missing values are
        return replace(found, term=take(Concatenate()(found.term, TRUE), sources))
    try:
        shape = np.broadcast_shapes(*{operand.term.shape for operand in operands})
    except ValueError:
        shapes = " and ".join(str(operand.term.shape) for operand in operands)
        raise ButforError(f"`{text}` combines arrays of shapes {shapes}.", "Make the shapes agree.") from None
    if name == "where":
        return _where(operands, text)
    if name in ("and", "or", "xor", "invert"):
        return _logic(name, operands, text)
    if name in _WITH_ITSELF and _are_one_variable(*operands):
        term = broadcast(constant(_WITH_ITSELF[name]), shape)
    elif name in _ARITHMETIC:
        term = _arithmetic(name, [number(operand, text) for operand in operands], text, checks, ranges)
    elif name in ("eq", "ne"):
        term = _compare(*_comparable(operands[0], operands[1], text, structure), negated=name == "ne")
    elif name == "all":
        term = reduce_all("all", event(operands[0], text))
    elif name == "array":
        rows = [broadcast(number(operand, text), shape) for operand in operands]
        term = reshape(Concatenate()(*rows), (len(rows), *shape))
    else:
        low, high = operands if name in ("lt", "le") else operands[::-1]
        low_term, high_term = _placed(low, high, text, structure), _placed(high, low, text, structure)
        term = _below(low_term, high_term, name in ("lt", "gt"), text)
    return Value(term, ops.all_of(operand.exists for operand in operands))


def _beginning(path: Value, series: Value, text: object, structure: SCM) -> tuple[Value, Value] | None:
    """A series that is shorter than an array over time, and as much of that array as it covers."""
    variable, shape, given = path.variable, path.term.shape, series.term.shape
    is_cut = series.is_typed and len(given) == len(shape) and given[1:] == shape[1:] and given != shape
    if not (is_cut and variable and shape == variable.domain.shape) or times_of(structure, variable.name) is None:
        return None
    if given[0] > shape[0]:
        problem = f"`{text}` has {given[0]:,} values, and {variable.name!r} has only {shape[0]:,}."
        raise ButforError(problem, LONGER)
    if variable.role == "covariate":
        raise ButforError(f"The covariate {variable.name!r} has {shape[0]:,} values, and is given {given[0]:,}.", FILL)
    return replace(path, term=take(path.term, positions(shape)[: given[0]])), series


def _are_one_variable(left: Value, right: Value) -> bool:
    """Whether two worlds give a numeric variable the same equation. Unlike an expression, it is never NaN."""
    return left.term is right.term and left.variable is not None and not (left.labels or right.labels)


def _arithmetic(name: str, numbers: list[Term], text: object, checks: list[Check], ranges: Ranges) -> Term:
    result = _ARITHMETIC[name](*numbers)
    if name in ("truediv", "floordiv", "mod"):
        by_zero = reduce_all("any", ops.eq(numbers[1], 0))
        checks.append(Check(by_zero, f"`{text}` divides by zero for some units.", "Exclude them with `given`."))
    elif result.dtype == INT:
        op, args = (
            (ops.IntegerPower(int(numbers[1].fixed)), numbers[:1]) if name == "pow" else (_ARITHMETIC[name], numbers)
        )
        failed = reduce_all("any", overflows(op, args, ranges))  # type: ignore[arg-type]
        checks.append(Check(failed, f"`{text}` is too large for a whole number.", "Write one side as a float."))
    elif name == "pow":
        base, exponent = numbers
        if whole(exponent).dtype == FLOAT:
            is_complex = reduce_all("any", ops.and_(ops.lt(base, 0), ops.ne(ops.floor(exponent), exponent)))
            checks.append(
                Check(is_complex, f"`{text}` has no real value for some units.", "Exclude them with `given`.")
            )
    return result


def _power(base: Term, exponent: Term) -> Term:
    whole = exponent.value is not None and not exponent.shape and exponent.dtype == INT and exponent.value >= 0
    return ops.IntegerPower(int(exponent.fixed))(base) if whole else ops.power(base, exponent)


def _remainder(a: Term, b: Term) -> Term:
    rest = ops.rem(a, b)
    return ops.where(ops.lt(ops.mul(rest, ops.sign(b)), 0), ops.add(rest, b), rest)


def _floor_divide(a: Term, b: Term) -> Term:
    exact = ops.sub(a, _remainder(a, b))
    return ops.round_(ops.div(exact, b)) if exact.dtype == FLOAT else ops.truncating_div(exact, b)


_ARITHMETIC: dict[str, Callable[..., Term]] = {
    "add": ops.add, "sub": ops.sub, "mul": ops.mul, "truediv": ops.div, "floordiv": _floor_divide, "mod": _remainder,
    "pow": _power, "neg": ops.neg, "abs": ops.abs_,
}  # fmt: skip


def _comparable(left: Value, right: Value, text: object, structure: SCM) -> tuple[Term, Term, np.ndarray]:
    """Two values in one encoding, and the missing values that a typed array leaves in the second."""
    if left.is_typed:
        left, right = right, left
    if not right.is_typed or left.is_typed:
        if left.labels and right.labels:
            return left.term, recode(right, left.labels), np.array(False)
        return number(left, text), number(right, text), np.array(False)
    variable = left.variable
    name = repr(variable.name) if variable else f"`{text}`"
    if left.labels:
        labels = variable.own_domain.labels if variable and variable.has_missing else None  # so that None is not seen
        known = as_state(right, name, labels or left.labels, labelled=True)
        return left.term, known, known.fixed == -1
    if variable and left.closed and variable.domain.states:
        term, known = left.term, as_state(right, name, variable.domain.states, labelled=False)
    else:
        term, known = number(left, text), _snapped(right, left, text, structure)
        if variable and variable.role != "define" and term.dtype == INT and (abs(known.fixed) > LARGEST_COUNT).any():
            raise ButforError(
                f"`{text}` gives the count {name} a value beyond 2**53.", "Give it a continuous distribution."
            )
    if not known.shape and np.isnan(known.fixed):
        raise ButforError(f"`{text}` compares with NaN.", "Leave unknown values out; for absence use `~x.exists`.")
    return term, known, np.isnan(known.fixed)


def _compare(term: Term, other: Term, missing: np.ndarray, negated: bool) -> Term:
    """Equality or its negation, element by element. Either holds at a missing value."""
    if not missing.any():
        same = ops.equal(term, whole(other) if term.dtype != FLOAT and other.dtype == FLOAT else other)
        return ops.not_(same) if negated else same
    shape = broadcast_shape([term, other])
    kept = np.flatnonzero(~np.broadcast_to(missing, shape))
    if not kept.size:
        return broadcast(TRUE, shape)
    path = term.args[0] if term.op is ops.to_int else term  # so that a path of Booleans is plainly seen step by step
    sides = [take(broadcast(side, shape), kept) for side in (path, other)]
    compared = _compare(ops.cast(sides[0], term.dtype), sides[1], np.array(False), negated)
    sources = np.full(shape, kept.size)
    sources.flat[kept] = np.arange(kept.size)
    return take(Concatenate()(compared, TRUE), sources)


def _placed(value: Value, other: Value, text: object, structure: SCM) -> Term:
    """One side of an inequality. Labels that have an order are compared by their places in it."""
    for variable in (side.variable for side in (value, other) if side.labels and side.variable):
        labels = variable.domain.labels or ()
        are_numbers = all(isinstance(label, int | float) for label in labels)  # members of an IntEnum
        if variable.domain.ordered and not variable.has_missing and not are_numbers:
            if value.is_typed:
                return as_state(value, repr(variable.name), labels, labelled=True)
            if value.labels == labels and (other.is_typed or other.labels == labels):
                return value.term
        elif isinstance(value.typed, str) or isinstance(other.typed, str):
            remedy = 'Use `==` or `.isin`, or give them one: `kinds=` for a column, or noise="ordered" in a model.'
            raise ButforError(f"`{text}` compares the labels of {variable.name!r}, which have no order.", remedy)
    return _snapped(value, other, text, structure, by_name=False)


def _snapped(value: Value, other: Value, text: object, structure: SCM, by_name: bool = True) -> Term:
    """A constant that is meant as a point of the other side's grid is that point."""
    if value.is_typed and not value.labels and other.variable and not other.labels and other.term.dtype == FLOAT:
        if states := structure.states(other.variable.name):
            return as_state(value, other.variable.name, states, labelled=False, strict=False, by_name=by_name)
    return number(value, text)


def _below(low: Term, high: Term, strictly: bool, expr: object) -> Term:
    """Floats that are equal up to rounding are equal here too, so that `<`, `==` and `>` share out every unit.

    Continuous ones tie where a unit is the same in two worlds, and its value has been worked out again from its noise.
    """
    sides = next((own.args for own, other in ((low, high), (high, low)) if own.op is ops.sub and other.always(0)), None)
    across_worlds = _reads_another_world(expr)
    may_tie = across_worlds and all(side.value is None for side in sides or (low, high))
    is_rounded = any(side.dtype == FLOAT and side.value is None for side in (low, high))
    if across_worlds and not may_tie and FLOAT in (low.dtype, high.dtype) and _has_contrast(expr):
        # A number is moved by the allowance, which keeps the inequality in the form that closed forms look for.
        share = -_CONTRAST_ROUNDING if strictly else _CONTRAST_ROUNDING
        low, high = (low, _widened(high, share)) if high.value is not None else (_widened(low, -share), high)
        may_tie = is_rounded = any(side.value is not None and not side.value.all() for side in (low, high))
    if not is_rounded or not (may_tie or _are_discrete([low, high])):
        return ops.lt(low, high) if strictly else ops.le(low, high)
    same = ops.close(*sides) if may_tie and sides else ops.close(low, high)
    return ops.and_(ops.lt(low, high), ops.not_(same)) if strictly else ops.or_(ops.lt(low, high), same)


def _widened(end: Term, share: float) -> Term:
    return end if end.value is None or not end.value.any() else constant(end.value * (1 + share * np.sign(end.value)))


def _has_contrast(comparison: object) -> bool:
    """Whether a side takes the difference or the ratio of two quantities, one of which is in another world."""
    found = [part for part in parts([comparison]) if isinstance(part, Operation) and part.name in _CONTRASTS]
    return any(_reads_another_world(part) and all(any(named([side])) for side in part.operands) for part in found)


def _reads_another_world(expr: object) -> bool:
    return any(isinstance(part, Do | Actual) for part in parts([expr]))


def _are_discrete(terms: list[Term]) -> bool:
    """Whether terms jump among values, and do not move with continuous noise."""
    waiting, seen = list(terms), set()
    while waiting:
        term = waiting.pop()
        if term not in seen and term.dtype == FLOAT and term.value is None:
            if isinstance(term.op, Chance | Noise):
                return False
            seen.add(term)
            waiting += term.args
    return True


def _logic(name: str, operands: Sequence[Value], text: object) -> Value:
    events = [event(operand, text) for operand in operands]
    exists = ops.all_of(operand.exists for operand in operands)
    if name in ("invert", "xor"):
        return Value(ops.not_(*events) if name == "invert" else ops.xor(*events), exists)
    # One side can settle the matter where the other is absent.
    for operand, one in zip(operands, events, strict=True):
        settles = reduce_all("all", one if name == "or" else ops.not_(one))
        exists = ops.or_(exists, ops.and_(operand.exists, settles))
    return Value((ops.or_ if name == "or" else ops.and_)(*events), exists)


def _where(operands: Sequence[Value], text: object) -> Value:
    test, first, second = event(operands[0], text), operands[1], operands[2]
    used = reduce_all("any", test), reduce_all("any", ops.not_(test))
    needed = [ops.or_(ops.not_(use), side.exists) for use, side in zip(used, (first, second), strict=True)]
    exists = ops.all_of([operands[0].exists, *needed])
    if first.labels and second.labels:
        labels = tuple(dict.fromkeys(first.labels + second.labels))
        return Value(ops.where(test, recode(first, labels), recode(second, labels)), exists, labels)
    if first.term.dtype == second.term.dtype == BOOL:
        return Value(ops.where(test, first.term, second.term), exists)
    return Value(ops.where(test, number(first, text), number(second, text)), exists)
