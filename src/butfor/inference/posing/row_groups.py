"""Posing a question once for all the rows that can share a problem."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from butfor.core.data.columns import Rows
from butfor.core.scm import SCM, Check
from butfor.core.terms import ops
from butfor.core.terms.input_leaves import Cell, is_known, varying
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import CHANCE, ROW, Term, constant, leaves, walk
from butfor.inference.posing.parameters import Learned
from butfor.inference.posing.pose import MissingCovariateError, pose
from butfor.inference.posing.story import Scene, Seen, Story, Units
from butfor.inference.problem import ImpossibleEvidenceError, Problem, UndecidedError
from butfor.utils.errors import ButforError

_MOST_BRANCHES = 3
Outputs = Callable[[Scene], tuple[Sequence[Term], Sequence[Check]]]  # a question's outputs, and its own checks


@dataclass(frozen=True, eq=False)
class Group:
    """Rows that share a problem, whose `Cell` and `Parameter` leaves stand for their values.

    `problem` is None if the evidence is impossible for them all. Constant factors are left out of its weights.
    """

    positions: np.ndarray | slice
    scene: Scene
    problem: Problem | None


def groups(
    structure: SCM,
    story: Story,
    asking: Outputs,
    draw: Mapping[Term, np.ndarray] | None = None,
    lenient: bool = False,
) -> Iterator[Group]:
    """A problem for each pattern of missing values in a story's `Units`, or more if its form turns on the cells.

    Pass `learned(structure, names)` for parameters to be leaves too, and a typical `draw` of them if there is one.
    `lenient` is as for `pose`.
    """
    (rows,) = [part.rows for part in story if isinstance(part, Units)]
    for pattern in rows.patterns():
        told = tuple(Seen(pattern.seen) if isinstance(part, Units) else part for part in story)
        scene = Scene(structure, told)
        outputs, checks = asked(scene, asking)
        waiting: list[tuple[np.ndarray | slice, dict[Term, Term]]] = [(pattern.positions, {})]
        while waiting:
            positions, scene.facts = waiting.pop()
            scene.example = Example(rows, 0 if isinstance(positions, slice) else positions[0], draw or {})
            try:
                problem = pose(scene, outputs, checks, lenient)
                if len(scene.facts) < _MOST_BRANCHES:
                    _ask_of_branches(problem)
            except ImpossibleEvidenceError:
                problem = None
            except UndecidedError as undecided:
                parts = _split(rows, positions, undecided.term)
                waiting += [(part, {**scene.facts, undecided.term: value}) for part, value in parts]
                continue
            except ButforError as error:
                if isinstance(positions, slice) or isinstance(error, MissingCovariateError):
                    raise
                if not checks or _may_be_possible(scene):
                    raise rows.blamed(error, positions) from None
                problem = None
            yield Group(positions, scene, problem)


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
                raise UndecidedError(term.args[0])


def asked(scene: Scene, asking: Outputs) -> tuple[Sequence[Term], Sequence[Check]]:
    outputs, checks = asking(scene)
    if isinstance(scene.structure, Learned):
        scene.events = [*scene.structure.evidence(scene, list(outputs)), *scene.events]
    return outputs, checks


def cells_of(terms: Sequence[Term], rows: Rows, positions: np.ndarray | slice) -> dict[Term, np.ndarray]:
    """The values of every `Cell` under the terms, in these rows."""
    return {cell: rows.columns[cell.op.name].values[positions] for cell in leaves(terms, Cell)}  # type: ignore[attr-defined]


def _split(rows: Rows, positions: np.ndarray | slice, term: Term) -> list[tuple[np.ndarray | slice, Term]]:
    (values,) = evaluate([term], cells_of([term], rows, positions))
    distinct, codes = np.unique(values, return_inverse=True)
    if len(distinct) == 1:
        return [(positions, constant(distinct[0]))]
    ranked = np.arange(rows.count)[positions][np.argsort(codes, kind="stable")]
    return list(zip(np.split(ranked, np.cumsum(np.bincount(codes))[:-1]), map(constant, distinct), strict=True))


class Example(Mapping[Term, Term]):
    """One row and one draw as constants, made only if a problem needs them."""

    def __init__(self, rows: Rows, position: int, draw: Mapping[Term, np.ndarray]) -> None:
        self.rows, self.position, self.draw = rows, position, draw

    def __getitem__(self, leaf: Term) -> Term:
        is_cell = isinstance(leaf.op, Cell)
        return constant(self.rows.columns[leaf.op.name].values[self.position] if is_cell else self.draw[leaf])  # type: ignore[attr-defined]

    def __iter__(self) -> Iterator[Term]:
        for name, column in self.rows.columns.items():
            yield Cell(name, column.values.shape[1:], column.values.dtype)()
        yield from self.draw

    def __len__(self) -> int:
        return len(self.rows.columns) + len(self.draw)
