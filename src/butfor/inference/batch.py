"""The rows and the draws of the parameters that a problem is answered for. A single question has one of each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from butfor.core.data.columns import Rows, kinds_of_row
from butfor.core.data.path_draws import PathDraws
from butfor.core.terms.input_leaves import Cell, Known, Parameter, varying
from butfor.core.terms.term import DRAW, ROW, Term, constant, leaves, substitute
from butfor.inference.abduction.conditioning import settled
from butfor.inference.problem import Problem
from butfor.utils.errors import ButforError

Selection = np.ndarray | slice
_EXAMPLE_ROWS, _EXAMPLE_DRAWS = 1024, 64  # to search so many costs a fraction of a first round of samples


@dataclass(frozen=True, eq=False)
class Batch:
    """Some rows of a frame, and `depth` draws of the parameters. Methods count rows from the first of these."""

    frame: Rows
    positions: Selection  # in the frame; a slice is all of it
    draws: Mapping[Term, np.ndarray]
    depth: int
    derived: Mapping[Term, np.ndarray] = field(default_factory=dict)  # cells that an engine has added to some rows
    slots: np.ndarray | None = None  # where each row of the frame is among those
    paths: tuple[PathDraws, ...] = ()  # that the fit drew together with just these draws

    @property
    def count(self) -> int:
        return self.frame.count if isinstance(self.positions, slice) else len(self.positions)

    @property
    def first(self) -> int:
        """The first row's place in the frame, which sets the noise of these rows apart from that of others."""
        return self.frame.origin + (0 if isinstance(self.positions, slice) else int(self.positions[0]))

    def places(self, rows: Selection) -> Selection:
        """Where some of these rows are in the frame."""
        return rows if isinstance(self.positions, slice) else self.positions[rows]

    def cells(self, leaf: Term, rows: Selection = slice(None)) -> np.ndarray:
        if self.slots is not None and leaf in self.derived:
            return self.derived[leaf][self.slots[self.places(rows)]]
        return self.frame.held(leaf)[self.places(rows)]

    def with_cells(self, cells: Mapping[Term, np.ndarray]) -> Batch:
        slots = np.zeros(self.frame.count, np.intp)
        slots[self.positions] = np.arange(self.count)
        return replace(self, derived={leaf: self.cells(leaf) for leaf in self.derived} | dict(cells), slots=slots)

    def where(self, mask: np.ndarray) -> Batch:
        return self if mask.all() else self.of_rows(np.flatnonzero(mask))

    def among(self, positions: np.ndarray | None) -> Batch:
        """Those of these rows that have one of some rising positions in the frame. None is all."""
        if positions is None:
            return self
        own = positions if isinstance(self.positions, slice) else np.intersect1d(self.positions, positions)
        return replace(self, positions=own)

    def places_among(self, positions: np.ndarray | None, rows: Selection) -> Selection:
        """Where some of the rows that `among` kept are in those positions."""
        return self.places(rows) if positions is None else np.searchsorted(positions, np.asarray(self.places(rows)))

    def of_rows(self, rows: np.ndarray) -> Batch:
        return replace(self, positions=self.places(rows))

    def only(self, rows: np.ndarray) -> Batch:
        """These rows as a frame of their own, which is all that a worker need be sent."""
        return Batch(self.frame.take(np.asarray(self.places(rows))), slice(None), self.draws, self.depth)

    def of_draws(self, chosen: np.ndarray) -> Batch:
        draws = {leaf: array[chosen] for leaf, array in self.draws.items()}
        return replace(self, draws=draws, depth=len(chosen), paths=())

    def thinned(self, depth: int) -> Batch:
        """At most so many draws, spread evenly along the chains."""
        return self if depth >= self.depth else self.of_draws(np.arange(depth) * self.depth // depth)

    def repeated(self, depth: int) -> Batch:
        """So many copies of the first draw, which will differ only in their noise."""
        draws = {leaf: np.broadcast_to(array[:1], (depth, *array.shape[1:])) for leaf, array in self.draws.items()}
        return replace(self, draws=draws, depth=depth, paths=())

    def is_single(self, problem: Problem) -> bool:
        """Whether the problem is about one unit, and reads nothing of the batch."""
        return self.count == 1 and not self.frame.columns and not varying(problem.terms) & (ROW | DRAW)

    def blamed(self, error: ButforError, rows: np.ndarray) -> ButforError:
        return self.frame.blamed(error, np.asarray(self.places(rows))) if self.frame.columns else error

    def given(self, problem: Problem, row: int, draw: int) -> Problem:
        """The ordinary problem of one row under one draw."""
        values = {
            leaf: constant(
                self.cells(leaf, slice(row, row + 1))[0] if type(leaf.op) is Cell else self.draws[leaf][draw]
            )
            for leaf in leaves(problem.terms, Known)
        }
        return settled(problem.transformed(lambda terms: substitute(terms, values)))

    def examples(self, terms: Sequence[Term]) -> dict[Term, np.ndarray]:
        """The terms' cells and parameters in some rows and draws: each column's extremes, and then any, at random."""
        if not varying(terms) & (ROW | DRAW):
            return {}
        cells, random = {leaf: self.cells(leaf) for leaf in leaves(terms, Cell)}, np.random.default_rng(0)
        columns = [own.reshape(self.count, -1) for leaf, own in cells.items() if leaf not in self.derived]
        extremes = [find(own, axis=0) for own in columns for find in (np.argmin, np.argmax)]
        others = random.choice(self.count, min(self.count, _EXAMPLE_ROWS), replace=False) if cells else [0]
        rows = np.concatenate([*extremes, others])
        rows = np.resize(rows, max(len(rows), min(self.depth, _EXAMPLE_DRAWS)))
        draws = np.resize(random.permutation(self.depth), len(rows))
        parameters = {leaf: self.draws[leaf][draws] for leaf in leaves(terms, Parameter)}
        return {leaf: own[rows] for leaf, own in cells.items()} | parameters

    def distinct(self, terms: list[Term]) -> tuple[np.ndarray, np.ndarray]:
        """One row of each kind, by the cells that the terms read, and the kind of every row."""
        return kinds_of_row(self.count, map(self.cells, leaves(terms, Cell)))


SINGLE = Batch(Rows({}, 1), slice(None), {}, 1)
