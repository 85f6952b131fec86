"""The value of an expression in a world, and how it reads as a number, an event or a state."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from butfor.core.scm import Labels, Variable, find_state, is_number, state_position
from butfor.core.terms import ops
from butfor.core.terms.arrays import Lookup, lookup, reduce_all
from butfor.core.terms.layout import Concatenate, Movement, positions, take
from butfor.core.terms.noise_terms import state_count
from butfor.core.terms.term import BOOL, FALSE, TRUE, Term, constant
from butfor.utils.errors import ButforError, listing

_NOT_TYPED = object()
_KEEP_INDICATORS = (ops.to_int, ops.to_float, ops.mul, ops.minimum, ops.maximum)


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
        found = np.reshape([labels.index(item) for item in items], value.shape)
        return Value(constant(found), TRUE, labels, typed=value)
    if is_number(value) or isinstance(value, np.ndarray):
        is_huge = np.asarray(value).dtype.kind in "Ou" and np.any(np.abs(value) >= 2**63)
        plain = np.asarray(value, float) if is_huge or np.asarray(value).dtype == object else value
        return Value(constant(plain), typed=value)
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


def is_indicator(root: Term) -> bool:
    """Whether a term is plainly 0 or 1."""
    waiting, seen = [root], set()
    while waiting:
        term = waiting.pop()
        if term in seen or term.dtype == BOOL:
            continue
        seen.add(term)
        op = term.op
        if term.value is not None:
            if not np.isin(term.value, (0, 1)).all():
                return False
        elif op is ops.where:
            waiting += term.args[1:]
        elif isinstance(op, Lookup):
            waiting.append(term.args[0])
        elif op in _KEEP_INDICATORS or isinstance(op, Movement | Concatenate):
            waiting += term.args
        elif state_count(term) not in (1, 2):
            return False
    return True


def whole(term: Term) -> Term:
    """A constant as integers, if that loses nothing."""
    value = term.value
    is_whole = value is not None and bool(((value == np.round(value)) & (np.abs(value) < 2**62)).all())
    return ops.to_int(term) if is_whole else term


def recode(value: Value, labels: Labels) -> Term:
    """The value's positions in other labels, with -1 where it has none."""
    assert value.labels
    if value.labels == labels:
        return value.term
    return lookup([-1 if (at := find_state(labels, label)) is None else at for label in value.labels], value.term)


def as_state(
    typed: Value, name: str, states: Labels, labelled: bool, strict: bool = True, by_name: bool = True
) -> Term:
    """A constant as states of a variable. NaN and None, which mark missing values, come out as NaN or -1."""
    raw = typed.typed
    if getattr(raw, "dtype", None) == np.float32:
        raw = typed.term.fixed[()]
    is_array = isinstance(raw, np.ndarray) or (isinstance(raw, tuple) and not any(isinstance(s, tuple) for s in states))
    items = np.asarray(raw, object).ravel().tolist() if is_array else [raw]

    def convert(item: Any) -> Any:
        if is_array and (item is None or item != item) and None not in states:
            return -1 if labelled else np.nan
        position = state_position(name, states, item) if strict else find_state(states, item, by_name)
        if position is None:
            return item
        return position if labelled else states[position]

    converted = {item: convert(item) for item in dict.fromkeys(items)}
    return constant(np.reshape([converted[item] for item in items], np.shape(raw) if is_array else ()))


def part_of(value: Value, key: Any, text: object) -> Value:
    term, exists, path = take(value.term, indexed(positions(value.term.shape), key, text)), value.exists, value.variable
    moment = path.process.variables[path.name] if path and path.process else None
    if moment and term.ndim <= len(moment.domain.shape):  # one step, which may not have reached it
        exists = ops.and_(exists, ops.not_(is_absent(term, moment)))
    return replace(value, term=term, exists=exists, typed=_NOT_TYPED)


def absent(moment: Variable) -> Term:
    """What a path holds at the steps that do not reach its declaration."""
    return constant(len(moment.domain.labels) if moment.domain.labels else np.nan)


def is_absent(term: Term, moment: Variable) -> Term:
    """Whether one step of a path holds that."""
    if moment.reached is TRUE:
        return FALSE
    return reduce_all("any", ops.eq(term, absent(moment)) if moment.domain.labels else ops.is_nan(ops.to_float(term)))


def indexed(array: np.ndarray, key: Any, text: object) -> np.ndarray:
    try:
        return np.asarray(array[key])
    except IndexError as error:
        raise ButforError(f"`{text}` does not fit a shape of {array.shape}: {error}.", "Correct the index.") from None
