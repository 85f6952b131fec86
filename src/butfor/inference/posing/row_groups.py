"""Posing a question once for all the rows that can share a problem."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from butfor.core.data.columns import Rows
from butfor.core.scm import SCM, Check
from butfor.core.terms import ops
from butfor.core.terms.input_leaves import Cell, Parameter, is_known, reads_masks, varying
from butfor.core.terms.noise_terms import with_plain_draws
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import BOOL, CHANCE, ROW, Term, constant, leaves, substitute, walk
from butfor.inference.abduction.conditioning import settled
from butfor.inference.passes.sums_of_products import collected
from butfor.inference.posing.cache import Template, kept, spelling
from butfor.inference.posing.gaps import patterns, require_finished
from butfor.inference.posing.parameters import Learned
from butfor.inference.posing.pose import MissingCovariateError, pose
from butfor.inference.posing.story import Done, Scene, Story, Units
from butfor.inference.problem import ImpossibleEvidenceError, Problem, UndecidedError
from butfor.utils.errors import ButforError

_MOST_BRANCHES = 3  # on the cells, each of which may double the number of problems
Outputs = Callable[[Scene], tuple[Sequence[Term], Sequence[Check]]]  # a question's outputs, and its own checks


class Asked:
    """A question put to a scene, with the problems that it has come to under some facts about the cells."""

    def __init__(self, structure: SCM, story: Story, asking: Outputs) -> None:
        self.scene = scene = Scene(structure, story)
        self.outputs, self.checks = asking(scene)
        require_finished(scene, self.outputs)
        if isinstance(structure, Learned):
            scene.events = [*structure.evidence(scene, list(self.outputs)), *scene.events]
        self._posed: dict[tuple[tuple[Term, Term], ...], Problem | Term | None] = {}

    def posed(self, facts: Mapping[Term, Term], example: Example) -> Problem | Term | None:
        """A term stands for the problem if its form turns on that. None if the evidence is impossible."""
        if (key := tuple(facts.items())) in self._posed:
            return self._posed[key]
        found: Problem | Term | None = None
        try:
            found = pose(self.under(facts, example), self.outputs, self.checks, lenient=True)
            found = found.transformed(with_plain_draws) if self.scene.has_masks else found
            if len(facts) < _MOST_BRANCHES:
                _ask_of_branches(found)
        except ImpossibleEvidenceError:
            found = None
        except UndecidedError as undecided:
            found = undecided.term
        if not example.was_read:
            self._posed[key] = found
        return found

    def under(self, facts: Mapping[Term, Term], example: Example) -> Scene:
        scene = copy.copy(self.scene)  # or the cache would hold the rows
        scene.facts, scene.example = facts, example
        return scene


@dataclass(frozen=True, eq=False)
class Group:
    """Rows that share a problem, whose `Cell` and `Parameter` leaves stand for their values.

    `problem` is None if the evidence is impossible for them all. Constant factors are left out of its weights.
    """

    positions: np.ndarray | slice
    asked: Asked
    problem: Problem | None
    is_collected: bool = False  # whether like parts of its outputs have been gathered


def groups(
    structure: SCM, story: Story, asking: Outputs, key: Hashable, draw: Mapping[Term, np.ndarray]
) -> Iterator[Group]:
    """A problem for each of the `patterns` of a story's `Units`, or more if its form turns on the cells.

    `key` tells the question from all others, or is None if it is not to be cached. `draw` is a typical one.
    """
    ((at, rows),) = [(at, part.rows) for at, part in enumerate(story) if isinstance(part, Units)]
    # Numbers that are set after all the evidence cannot change how that is solved.
    start = 1 + max(at for at, part in enumerate(story) if not isinstance(part, Done))
    for positions, seen in patterns(structure, story[:at], rows, is_counterfactual=start < len(story)):
        told = (*story[:at], seen, *story[at + 1 :])
        ask = functools.partial(Asked, structure, told, asking)
        if key is None:
            yield from _by_branch(ask(), rows, positions, draw)
            continue
        template = Template(structure, told, start, Parameter)
        spelt = key, spelling(template.story)
        pose_formula = functools.partial(_formula, template, asking, Example(rows, positions, draw))
        if (formula := template.for_any_numbers("rows", spelt, pose_formula)) and (
            own := _filled(formula[1], template)
        ):
            yield Group(positions, formula[0], own, is_collected=True)
        else:
            asked = kept(structure, "rows", (spelt, *template.numbers.values()), ask)
            yield from _by_branch(asked, rows, positions, draw)


def _formula(template: Template, asking: Outputs, example: Example) -> tuple[Asked, Problem] | None:
    """The problem for any numbers, if its outputs have no noise. Otherwise some numbers might make it simpler."""
    asked = Asked(template.structure, template.story, asking)
    problem = asked.posed({}, example)
    if not isinstance(problem, Problem) or example.was_read or varying(problem.outputs) & CHANCE:
        return None
    return asked, replace(problem, outputs=tuple(collected(problem.outputs)))


def _filled(problem: Problem, template: Template) -> Problem | None:
    try:
        return settled(problem.transformed(lambda terms: substitute(terms, template.numbers)))
    except ButforError:
        return None


def _by_branch(asked: Asked, rows: Rows, some: np.ndarray | slice, draw: Mapping[Term, np.ndarray]) -> Iterator[Group]:
    waiting: list[tuple[np.ndarray | slice, dict[Term, Term]]] = [(some, {})]
    while waiting:
        positions, facts = waiting.pop()
        example = Example(rows, positions, draw)
        try:
            found = asked.posed(facts, example)
        except ButforError as error:
            if isinstance(positions, slice) or isinstance(error, MissingCovariateError):
                raise
            if not asked.checks or _may_be_possible(asked.under(facts, example)):
                raise rows.blamed(error, positions) from None
            found = None
        if isinstance(found, Term):
            waiting += [(part, {**facts, found: value}) for part, value in _split(rows, positions, found)]
        else:
            yield Group(positions, asked, found)


def _may_be_possible(scene: Scene) -> bool:
    """The question's own checks count for nothing in rows that the evidence rules out."""
    try:
        pose(scene, (), lenient=True)
    except (ButforError, UndecidedError) as error:
        return not isinstance(error, ImpossibleEvidenceError)
    return True


def _ask_of_branches(problem: Problem) -> None:
    """Noise in a branch that a row does not take would tie its answer to evidence that has no bearing on it."""
    if varying(problem.outputs) & CHANCE:
        for term in walk(problem.parted()[0].terms, is_known):
            if term.op is ops.where and term.args[0].varies == ROW and not term.args[0].shape:
                if not reads_masks(term.args[:1]):
                    raise UndecidedError(term.args[0])


def cells_of(terms: Sequence[Term], rows: Rows, positions: np.ndarray | slice) -> dict[Term, np.ndarray]:
    """The values of every `Cell` under the terms, in these rows."""
    return {cell: rows.held(cell)[positions] for cell in leaves(terms, Cell)}


def _split(rows: Rows, positions: np.ndarray | slice, term: Term) -> list[tuple[np.ndarray | slice, Term]]:
    (values,) = evaluate([term], cells_of([term], rows, positions))
    distinct, codes = np.unique(values, return_inverse=True)
    if len(distinct) == 1:
        return [(positions, constant(distinct[0]))]
    ranked = np.arange(rows.count)[positions][np.argsort(codes, kind="stable")]
    return list(zip(np.split(ranked, np.cumsum(np.bincount(codes))[:-1]), map(constant, distinct), strict=True))


class Example(Mapping[Term, Term]):
    """One row and one draw as constants, made only if a problem needs them."""

    def __init__(self, rows: Rows, positions: np.ndarray | slice, draw: Mapping[Term, np.ndarray]) -> None:
        self.rows, self.position, self.draw = rows, 0 if isinstance(positions, slice) else positions[0], draw
        self.was_read = False

    def __getitem__(self, leaf: Term) -> Term:
        self.was_read = True
        is_cell = isinstance(leaf.op, Cell)
        return constant(self.rows.held(leaf)[self.position] if is_cell else self.draw[leaf])

    def __iter__(self) -> Iterator[Term]:
        for name, column in self.rows.columns.items():
            yield Cell(name, column.values.shape[1:], column.values.dtype)()
            yield Cell(name, column.values.shape[1:], BOOL, is_mask=True)()
        yield from self.draw

    def __len__(self) -> int:
        return 2 * len(self.rows.columns) + len(self.draw)
