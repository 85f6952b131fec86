"""A cache for an exact question that is repeated with other numbers, as in a sweep or a search.

It is posed once, as a nested question is, with those numbers as its inputs. If it fails for some numbers, it is posed
in full, which raises the proper error.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from butfor.core.scm import SCM
from butfor.core.terms.program import Program, lay_out
from butfor.core.terms.tabulation import TooLargeError
from butfor.core.terms.term import FLOAT, TRUE, Term, constant
from butfor.inference.exact.network import NotFiniteError
from butfor.inference.nested.differentiable_elimination import FAILS, IMPOSSIBLE
from butfor.inference.nested.nested_tables import Tabled, tabulate
from butfor.inference.nested.symbolic_factors import ContinuousInput
from butfor.inference.posing.story import Done, Given, Scene, Story
from butfor.modeling.worlds.expressions import Computed, Expr, Literal, Operation, Symbol, parts
from butfor.modeling.worlds.interventions import Intervention
from butfor.modeling.worlds.values import Value, literal
from butfor.results import Estimate, Table
from butfor.utils.backend import NUMPY
from butfor.utils.errors import ButforError

_MOST_CELLS = 1 << 17  # in any table: past it, what the exact engine prunes is worth more than the posing
_MOST_KEPT = 64  # for each model


class _NotKeptError(Exception):
    pass


class _Question:
    """A question about one world, with the numbers that it gives to continuous variables taken out."""

    def __init__(self, structure: SCM, story: Story, kind: str, exprs: Sequence[Expr], by: int) -> None:
        self.structure, self.kind, self.exprs, self.by = structure, kind, exprs, by
        self.numbers: dict[str, Term] = {}
        self.settings: list[Intervention] = []
        self.seen: list[Given] = []
        self._targets: set[str] = set()
        for part in story:
            if isinstance(part, Done) and not self.seen:
                for intervention in part.step:
                    self._set(intervention)
            elif isinstance(part, Given):
                self._see(part)
            else:
                raise _NotKeptError
        if not self.numbers:
            raise _NotKeptError

    def _set(self, intervention: Intervention) -> None:
        name, value = intervention.target, intervention.value
        if intervention.keys or intervention.timing or not isinstance(name, str) or name in self._targets:
            raise _NotKeptError
        self._targets.add(name)
        if not (isinstance(value, Literal) and self._takes_out(name, value.value)):
            self.settings.append(intervention)

    def _see(self, part: Given) -> None:
        observed = {}
        for name, value in part.observed.items():
            is_supplied = self.structure[name].role == "covariate" and name not in self._targets
            self._targets.add(name)
            if not (is_supplied and self._takes_out(name, value)):
                observed[name] = value
        if part.written or observed:
            self.seen.append(Given(part.written, observed))

    def _takes_out(self, name: str, value: Any) -> bool:
        variable = self.structure[name]
        domain = variable.domain
        if domain.dtype != FLOAT or domain.states or variable.process or variable.reached is not TRUE:
            return False
        found = literal(value)
        if found.labels or found.term.shape != domain.shape or not np.isfinite(found.term.fixed).all():
            return False
        self.numbers[name] = found.term
        return True

    @property
    def key(self) -> Hashable:
        settings = tuple((one.target, _spelling([one.value])) for one in self.settings)
        seen = tuple(
            (_spelling(part.written), *part.observed, *map(_exactly, part.observed.values())) for part in self.seen
        )
        return self.kind, self.by, _spelling(self.exprs), tuple(self.numbers), settings, seen

    def tabled(self) -> Tabled:
        inputs = {name: ContinuousInput(name, number.shape, FLOAT)() for name, number in self.numbers.items()}
        filled = [Intervention(name, (), Computed(name, Value(leaf)), name) for name, leaf in inputs.items()]
        scene = Scene(self.structure, (Done((*filled, *self.settings)), *self.seen))
        scene.example = {inputs[name]: constant(number.fixed.astype(FLOAT)) for name, number in self.numbers.items()}
        return tabulate(scene, [], self.exprs, self.kind, self.by, list(inputs.values()), _MOST_CELLS)


def _spelling(roots: Sequence[Any]) -> Hashable:
    """Equal for expressions that are written alike."""
    places = {part: place for place, part in enumerate(parts(roots))}
    if not all(isinstance(root, Expr) for root in roots):
        raise _NotKeptError
    spelt: list[Hashable] = [tuple([places[root] for root in roots])]
    for part in places:
        if isinstance(part, Operation):
            spelt.append((part.name, getattr(part, "weights", None), *[places[operand] for operand in part.operands]))
        elif isinstance(part, Literal | Symbol):
            spelt.append(_exactly(part.value) if isinstance(part, Literal) else part.text)
        else:
            raise _NotKeptError
    return tuple(spelt)


def _exactly(value: Any) -> Any:
    found = literal(value)
    return type(value), found.term, found.labels


@dataclass(frozen=True)
class _Kept:
    first: tuple[Term, ...]  # the numbers that it was first asked with, which are always posed in full
    table: Tabled | None = None
    is_tried: bool = False

    @cached_property
    def program(self) -> tuple[Program, list[np.ndarray]]:
        assert self.table
        return lay_out([self.table.term], self.table.inputs)


_KEPT: weakref.WeakKeyDictionary[SCM, dict[Hashable, _Kept]] = weakref.WeakKeyDictionary()


def attempt(structure: SCM, story: Story, kind: str, exprs: Sequence[Expr], by: Sequence[Expr] = ()) -> Any:
    """The "mean", "prob" or "table", or None if the question has to be posed in full."""
    try:
        question = _Question(structure, story, kind, [*exprs, *by], len(by))
        key, numbers = question.key, tuple(question.numbers.values())
    except (_NotKeptError, ButforError):
        return None
    known = _KEPT.setdefault(structure, {})
    if len(known) >= _MOST_KEPT and key not in known:
        known.clear()
    kept = known.setdefault(key, _Kept(numbers))
    if numbers == kept.first:
        return None
    if not kept.is_tried:
        try:
            kept = known[key] = _Kept(kept.first, question.tabled(), is_tried=True)
        except (ButforError, NotFiniteError, TooLargeError):
            kept = known[key] = replace(kept, is_tried=True)
    if kept.table is None or kept.table.term.value is not None:
        return None
    program, constants = kept.program
    (cells,) = program.run(NUMPY, [number.fixed.astype(FLOAT)[None] for number in numbers], constants)
    return _answer(question, kept.table, cells[0, ..., 0], cells[0, ..., 1])


def _answer(question: _Question, table: Tabled, values: np.ndarray, status: np.ndarray) -> Estimate | Table | None:
    if status.any():
        if (status == FAILS).any() or (status == IMPOSSIBLE).all():
            return None
        values = np.where(status == IMPOSSIBLE, np.nan, values)
    if question.kind != "table":
        value, error = (values.copy(), np.zeros(values.shape)) if values.shape else (float(values), 0.0)
        return Estimate(value, error, method="exact", name=f"{question.kind}({question.exprs[0]})")
    labels = [axis.shown for axis in (*table.outcomes, *table.conditions)]
    values = values.transpose([*range(question.by, values.ndim), *range(question.by)])
    return Table(map(str, question.exprs), labels, values, 0.0, by=question.by, method="exact")
