"""The cache of posed questions, keyed on how they are written. It serves nested questions, repeats and rows."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

import numpy as np

from butfor.core.scm import SCM
from butfor.core.terms.tabulation import TooLargeError
from butfor.core.terms.term import FLOAT, TRUE, Leaf, Term, constant
from butfor.inference.exact.network import NotFiniteError
from butfor.inference.posing.story import Done, Given, Seen, Story
from butfor.modeling.worlds.expressions import (
    Actual,
    Computed,
    Do,
    Exists,
    Expr,
    Index,
    LikelihoodEvidence,
    Literal,
    Operation,
    Symbol,
)
from butfor.modeling.worlds.interventions import Intervention
from butfor.modeling.worlds.values import Value, literal
from butfor.utils.errors import ButforError

Kept = TypeVar("Kept")
# For each model. A recursion asks many nested questions, which are small. A question of rows holds all its worlds.
_MOST_KEPT = {"nested": 1024, "repeats": 64, "rows": 64, "gaps": 64, "steps": 16}
_WRITTEN: dict[type, list[str]] = {
    kind: [field.name for field in fields(kind) if field.name != "text"]
    for kind in (Literal, Operation, LikelihoodEvidence, Index, Do, Actual, Exists, Intervention, Done, Seen)
}
_PLAIN = {str, int, bool, bytes, type(None)}
_LOCK = threading.Lock()


def kept(structure: SCM, shelf: str, key: Hashable, pose: Callable[[], Kept]) -> Kept:
    """What `pose` gives, which is called only if the key is not among those most recently used."""
    known = structure.cache.setdefault(shelf, {})
    with _LOCK:
        if key in known:
            known[key] = found = known.pop(key)
            return found
    found = pose()
    with _LOCK:
        known[key] = found
        if len(known) > _MOST_KEPT[shelf]:
            del known[next(iter(known))]
    return found


@dataclass(frozen=True, eq=False, repr=False)
class _Blank(Computed):
    """A leaf in the place of a number."""


class Template:
    """A story with the numbers that it gives to continuous variables taken out, from the part at `start` onwards."""

    def __init__(self, structure: SCM, story: Story, start: int, leaf: type[Leaf]) -> None:
        self.structure, self._leaf = structure, leaf
        self.numbers: dict[Term, Term] = {}  # for each leaf
        parts = [
            Done(tuple(map(self._blanked, part.step))) if isinstance(part, Done) else part for part in story[start:]
        ]
        self.story: Story = (*story[:start], *parts)

    def _blanked(self, setting: Intervention) -> Intervention:
        name, value = setting.target, setting.value
        if setting.keys or setting.timing or not isinstance(name, str) or not isinstance(value, Literal):
            return setting
        if (number := continuous_value(self.structure, name, value.value)) is None:
            return setting
        leaf = self._leaf(f"<number {len(self.numbers)}>", number.shape, FLOAT)()
        self.numbers[leaf] = number
        return replace(setting, value=_Blank(name, Value(leaf)), text=name)

    def for_any_numbers(self, shelf: str, key: Hashable, pose: Callable[[], Kept | None]) -> Kept | None:
        """What `pose` makes of this story, once the question has come with two sets of numbers.

        None asks the caller to pose it in full, which also raises the proper error for whatever failed here.
        """

        def attempt() -> Kept | None:
            try:
                return pose()
            except (ButforError, NotFiniteError, TooLargeError):
                return None

        numbers = tuple(self.numbers.values())
        if not numbers:
            return None
        first, found = kept(self.structure, shelf, key, lambda: (numbers, list[Kept | None]()))
        if numbers != first and not found:
            found.append(attempt())
        return None if numbers == first else found[0]


def continuous_value(structure: SCM, name: str, value: Any) -> Term | None:
    """The value as floats, if the variable can take any such value with no change to the form of a question."""
    variable = structure[name]
    domain = variable.domain
    if domain.dtype != FLOAT or domain.states or variable.process or variable.reached is not TRUE:
        return None
    found = literal(value)
    if found.labels or found.term.shape != domain.shape or not np.isfinite(found.term.fixed).all():
        return None
    return found.term if found.term.dtype == FLOAT else constant(found.term.fixed.astype(FLOAT))


def spelling(*roots: Any) -> tuple[Any, ...]:
    """Equal for stories and expressions that are written alike. Functions and distributions count by identity."""
    spelt: list[Any] = []
    places: dict[int, int] = {}  # of the parts that have been met, as an expression may use one many times
    waiting = list(roots)
    while waiting:
        kind = type(item := waiting.pop())
        if kind in _PLAIN:
            spelt += kind, item
        elif kind is Symbol:
            spelt += kind, item.text
        elif kind in _WRITTEN:
            spelt += kind, places.get(id(item))
            if id(item) not in places:
                places[id(item)] = len(places)
                waiting += [getattr(item, name) for name in _WRITTEN[kind]]
        elif (contents := _unpacked(item)) is not None:
            spelt += kind, len(contents)
            waiting += contents
        elif isinstance(item, Expr):  # whose `==` makes an event, so it must never be compared with another
            spelt += id(item), item
        else:
            spelt += kind, item.hex() if isinstance(item, float) else item if isinstance(item, Hashable) else object()
    return tuple(spelt)


def _unpacked(item: Any) -> tuple[Any, ...] | list[Any] | None:
    if isinstance(item, tuple | list):
        return item
    if isinstance(item, dict):
        return [*item, *item.values()]
    if isinstance(item, np.ndarray):
        return item.dtype.str, item.shape, item.tolist() if item.dtype.hasobject else item.tobytes()
    if isinstance(item, Given):
        return item.written, item.observed
    if isinstance(item, slice):
        return item.start, item.stop, item.step
    return (item.value.term,) if isinstance(item, _Blank) else None
