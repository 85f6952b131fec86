"""The value of an expression in a world, and what operators and interventions make of such values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from butfor.errors import ButforError, listing
from butfor.structure import Check, Labels, Variable, find_state, is_number, state_position
from butfor.terms import ops
from butfor.terms.arrays import lookup, reduce_all
from butfor.terms.layout import Join, broadcast, broadcast_shape, fits, positions, reshape, take
from butfor.terms.term import BOOL, FLOAT, INT, TRUE, Term, constant

_NOT_TYPED = object()


@dataclass(frozen=True, eq=False)
class Value:
    term: Term
    exists: Term = TRUE
    labels: Labels | None = None  # what the term's numbers stand for
    variable: Variable | None = None  # whose value, or part of whose value, this is
    closed: bool = False  # whether it can only be one of that variable's states
    typed: Any = _NOT_TYPED  # the constant as the user wrote it

    @property
    def is_typed(self) -> bool:
        return self.typed is not _NOT_TYPED


def literal(value: Any) -> Value:
    items = value.ravel().tolist() if isinstance(value, np.ndarray) and value.dtype.kind in "OU" else None
    if items is not None and all(item is None or is_number(item) for item in items):
        value, items = np.array([np.nan if item is None else item for item in items]).reshape(value.shape), None
    if items is not None:
        if not all(map(_hashable, items)):
            raise ButforError("This list is not an array: its rows differ in length.", "Give rows of one length.")
        labels = tuple(dict.fromkeys(items))
        return Value(
            constant(np.reshape([labels.index(item) for item in items], value.shape)), TRUE, labels, typed=value
        )
    if is_number(value) or isinstance(value, np.ndarray):
        return Value(constant(float(value) if np.asarray(value).dtype == object else value), typed=value)
    if not _hashable(value) or callable(value):
        raise ButforError(f"{value!r} is not a number, an array or a label.", "For a function, use bf.mechanism.")
    return Value(constant(0), TRUE, (value,), typed=value)


def _hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def number(value: Value, text: object) -> Term:
    if value.labels and all(isinstance(label, int | float) for label in value.labels):  # members of an IntEnum
        return lookup([+label for label in value.labels], value.term)  # type: ignore[operator]
    if value.labels:
        if isinstance(value.typed, tuple) and all(map(is_number, value.typed)):
            return constant(value.typed)
        remedy = "Text in a value's place is a label: for a variable use bf.variable(name)."
        raise ButforError(
            f"`{text}` needs a number, and gets labels ({listing(value.labels, 4)}).",
            remedy if value.is_typed else "Compare with `==`, ask for a `table`, or score the labels with `.apply`.",
        )
    return ops.number(value.term)


def event(value: Value, text: object) -> Term:
    """A value as a Boolean. A variable that is 0 or 1 is an event too."""
    states = value.variable.domain.states if value.variable and value.closed else None
    if not value.labels and (value.term.dtype == BOOL or (states and set(states) <= {0, 1})):
        return ops.truth(value.term)
    if not value.labels and is_indicator(value.term):
        return ops.truth(value.term)
    raise ButforError(f"`{text}` is not an event.", "Compare it with something, and bracket each side of `&` and `|`.")


def is_indicator(term: Term) -> bool:
    """Whether a term is plainly 0 or 1."""
    if term.value is not None:
        return bool(np.isin(term.value, (0, 1)).all())
    if term.op is ops.where or term.op in (ops.to_int, ops.to_float, ops.mul):
        return all(map(is_indicator, term.args[term.op is ops.where :]))
    return term.dtype == BOOL or getattr(term.op, "name", "") == "Bernoulli"


def recode(value: Value, labels: Labels) -> Term:
    """The value's positions in other labels, with -1 where it has none."""
    assert value.labels
    if value.labels == labels:
        return value.term
    return lookup([-1 if (at := find_state(labels, label)) is None else at for label in value.labels], value.term)


def as_state(typed: Value, name: str, states: Labels, labelled: bool, strict: bool = True) -> Term:
    """A constant as states of a variable. NaN and None, which mark gaps in an array, come out as NaN or -1."""
    raw = typed.typed
    is_array = isinstance(raw, np.ndarray) or (
        isinstance(raw, tuple) and find_state(states, raw) is None and not labelled
    )
    items = np.asarray(raw, object).ravel().tolist() if is_array else [raw]

    def convert(item: Any) -> Any:
        if is_array and (item is None or item != item) and None not in states:
            return -1 if labelled else np.nan
        position = state_position(name, states, item) if strict else find_state(states, item)
        return item if position is None else position if labelled else states[position]

    converted = {item: convert(item) for item in dict.fromkeys(items)}
    return constant(np.reshape([converted[item] for item in items], np.shape(raw) if is_array else ()))


def equal(left: Value, right: Value, text: object, states_of: Callable[[str], Labels | None]) -> Term:
    if left.is_typed:
        left, right = right, left
    name = repr(left.variable.name) if left.variable else f"`{text}`"
    if left.labels and right.is_typed and not left.is_typed:
        labels = left.variable.domain.labels if left.variable else None
        return _where_given(ops.eq, left.term, as_state(right, name, labels or left.labels, labelled=True), gap=-1)
    if left.labels and right.labels:
        return ops.eq(left.term, recode(right, left.labels))
    if right.is_typed and left.variable and left.closed and left.variable.domain.states:
        return _where_given(ops.eq, left.term, as_state(right, name, left.variable.domain.states, labelled=False))
    a, b = number(left, text), number(right, text)
    if right.is_typed and left.variable and left.variable.role == "define" and a.dtype == FLOAT and not b.shape:
        b = as_state(right, name, states, False, strict=False) if (states := states_of(left.variable.name)) else b
    if right.is_typed and not b.shape and b.value != b.value:
        raise ButforError(f"`{text}` compares with NaN.", "Leave unknown values out; for absence use `~x.exists`.")
    if (
        b.value is not None
        and a.dtype == INT
        and bool((b.value == np.round(b.value)).all())
        and np.abs(b.value).max() < 2**62
    ):
        b = ops.to_int(b)
    return _where_given(ops.equal, a, b) if right.is_typed else ops.equal(a, b)


def _where_given(compare: Callable[[Term, Term], Term], term: Term, known: Term, gap: float = np.nan) -> Term:
    """Compare with an array that may have gaps."""
    gaps = (known.fixed == gap) | (known.fixed != known.fixed)
    if not gaps.any():
        return compare(term, known)
    shape = broadcast_shape([term, known])
    kept = ~np.broadcast_to(gaps, shape)
    values = np.broadcast_to(known.fixed, shape)[kept]
    if term.dtype != FLOAT and (values == np.round(values)).all():
        values = values.astype(INT)
    return compare(take(broadcast(term, shape), positions(shape)[kept]), constant(values)) if kept.any() else TRUE


def _snapped(value: Value, other: Value, text: object) -> Term:
    """A bound that is meant as a point of the other side's grid is that point."""
    states = other.variable.domain.states if other.variable and other.term.dtype == FLOAT else None
    if value.is_typed and states and not value.labels and not other.labels:
        return as_state(value, "", states, labelled=False, strict=False)
    return number(value, text)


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


def operate(
    name: str, operands: Sequence[Value], text: object, checks: list[Check], states_of: Callable[[str], Labels | None]
) -> Value:
    exists = ops.all_of(operand.exists for operand in operands)
    try:
        np.broadcast_shapes(*{operand.term.shape for operand in operands})
    except ValueError:
        shapes = " and ".join(str(operand.term.shape) for operand in operands)
        raise ButforError(f"`{text}` combines arrays of shapes {shapes}.", "Make the shapes agree.") from None
    if name in _ARITHMETIC:
        numbers = [number(operand, text) for operand in operands]
        if name in ("truediv", "floordiv", "mod"):
            by_zero = reduce_all("any", ops.eq(numbers[1], 0))
            checks.append(Check(by_zero, f"`{text}` divides by zero for some units.", "Exclude them with `given`."))
        return Value(_ARITHMETIC[name](*numbers), exists)
    if name in ("eq", "ne"):
        same = equal(operands[0], operands[1], text, states_of)
        return Value(same if name == "eq" else ops.not_(same), exists)
    if name in ("lt", "le", "gt", "ge"):
        low, high = operands if name[0] == "l" else operands[::-1]
        return Value(
            (ops.lt if name[1] == "t" else ops.le)(_snapped(low, high, text), _snapped(high, low, text)), exists
        )
    if name == "array":
        parts = [broadcast(number(operand, text), broadcast_shape(o.term for o in operands)) for operand in operands]
        return Value(reshape(Join()(*parts), (len(parts), *parts[0].shape)), exists)
    if name == "where":
        return _where(operands, text)
    events = [event(operand, text) for operand in operands]
    if name in ("invert", "xor"):
        return Value(ops.not_(*events) if name == "invert" else ops.xor(*events), exists)
    # One side can settle the matter where the other is absent.
    settles = [reduce_all("all", one if name == "or" else ops.not_(one)) for one in events]
    known = ops.any_of([exists, *(ops.and_(o.exists, s) for o, s in zip(operands, settles, strict=True))])
    return Value((ops.or_ if name == "or" else ops.and_)(*events), known)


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


def part_of(value: Value, key: Any, text: object) -> Value:
    return replace(value, term=take(value.term, indexed(positions(value.term.shape), key, text)), typed=_NOT_TYPED)


def indexed(array: np.ndarray, key: Any, text: object) -> np.ndarray:
    try:
        return np.asarray(array[key])
    except IndexError as error:
        raise ButforError(f"`{text}` does not fit a shape of {array.shape}: {error}.", "Correct the index.") from None


def fitted(value: Value, target: Variable, shape: tuple[int, ...], text: object, checks: list[Check]) -> Term:
    """An intervention's value, as a term that the target's children can read."""
    domain, name = target.domain, repr(target.name)
    closed = domain.labelled or domain.dtype == BOOL or target.role != "define"
    if value.is_typed and domain.states and (closed or not value.labels):
        term = as_state(value, name, domain.states, domain.labelled, strict=closed)
    elif domain.labels and not value.labels:
        raise ButforError(f"`{text}` gives a number to {name}.", f"Its states are {listing(domain.labels)}.")
    else:
        term = recode(value, domain.labels) if domain.labels else number(value, text)
    if domain.labels and value.labels != domain.labels:
        problem = f"`{text}` gives {name} a label that it does not have."
        checks.append(Check(reduce_all("any", ops.lt(term, 0)), problem, f"Its states are {listing(domain.labels)}."))
    elif term.dtype == FLOAT and (term.value is not None or value.variable is None):
        failed = ops.and_(value.exists, reduce_all("any", ops.is_nan(term)))
        checks.append(Check(failed, f"`{text}` gives {name} the value NaN.", "Give a number."))
    if term.value is not None and term.dtype == FLOAT and domain.dtype == INT:
        if (term.value == np.round(term.value)).all() and np.abs(term.value).max() < 2**62:
            term = ops.to_int(term)
        elif target.role != "define":
            raise ButforError(f"`{text}` gives a fraction to {name}, which is a count.", "Give a whole number.")
    if domain.dtype == BOOL and not is_indicator(term):
        failed = reduce_all("any", ops.and_(ops.ne(term, 0), ops.ne(term, 1)))
        checks.append(
            Check(failed, f"`{text}` gives {name}, which is true or false, {{}}.", "Give 0 or 1.", None, term)
        )
    if not fits(term.shape, shape):
        raise ButforError(f"`{text}` gives shape {term.shape} to a target of shape {shape}.", "Make the shapes agree.")
    return broadcast(ops.cast(term, BOOL if domain.dtype == BOOL else np.result_type(term.dtype, domain.dtype)), shape)
