"""Structural violations of positivity: rules by which some rows never get a treatment, or always do.

A regression smooths them over, and so finds overlap where there is none. They are looked for as boxes in the causes, as
in bump hunting (Friedman and Fisher, 1999), and as a threshold on the propensity score itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from butfor.analysis.checks.arms import Treatment
from butfor.analysis.checks.propensity import Propensity
from butfor.analysis.checks.regressors import Regressors
from butfor.analysis.checks.thresholds import best_cut, threshold
from butfor.core.data.columns import Rows, subsample

_NEXT_TO_NONE = 1e-13  # a chance that can still be divided by
_MOST_SEARCHED, _BINS = 5000, 32  # rows, and of each column
_BEAM, _MOST_SIDES, _MOST_BOXES = 3, 4, 4
_MOST_STRAYS = 0.02  # in a box, as a share of the rows that would be expected there
_MOST_MISRANKED, _FEWEST_RANKED = 0.04, 25  # as a share of the smaller arm, and its rows


class Side(NamedTuple):
    column: int
    edge: float
    is_above: bool


Box = tuple[Side, ...]


class WithZeros:
    """The probability that a row is in `arm`: 0 or 1 where a rule says so, and a regression elsewhere."""

    def __init__(self, treatment: Treatment, causes: Sequence[str], usable: np.ndarray, arm: np.ndarray) -> None:
        if (groups := treatment.data.groups) and treatment.data.is_of_groups(treatment.name):
            # Where whole clusters are treated, they are the sample, and only what they share can decide it.
            firsts = [*groups.one_of_each(usable), (usable & arm).argmax(), (usable & ~arm).argmax()]
            usable, causes = np.isin(np.arange(len(usable)), firsts), [*filter(treatment.data.is_of_groups, causes)]
        rows, searched = treatment.data.rows, subsample(usable, _MOST_SEARCHED)
        self.rule = threshold(treatment.data, causes, usable & arm, usable & ~arm)
        self.boxes: list[tuple[Box, float]] = []
        self.cut: float | None = None
        if self.rule:
            return
        self.smooth = Propensity(treatment, causes, usable, arm)
        chances, hits = self.smooth(rows, searched), arm[searched]
        cut, wrong = best_cut(chances[hits], chances[~hits])
        if (fewer := min(hits.sum(), (~hits).sum())) >= _FEWEST_RANKED and wrong <= _MOST_MISRANKED * fewer:
            self.cut = cut
            return
        self.regressors = Regressors(treatment.data, causes, searched, 1)
        if not len(columns := self._columns(rows, searched)):
            return
        search = _Search(columns)
        self.boxes = [(box, 0.0) for box in search.empty_boxes(hits, chances)]
        self.boxes += [(box, 1.0) for box in search.empty_boxes(~hits, 1 - chances)]
        if self.boxes:
            rest, columns = usable.copy(), self._columns(rows, np.flatnonzero(usable))
            rest[usable] = ~np.any([_inside(box, columns) for box, _ in self.boxes], axis=0)
            if (rest & arm).any() and (rest & ~arm).any():
                self.smooth = Propensity(treatment, causes, rest, arm)

    def _columns(self, rows: Rows, positions: np.ndarray) -> np.ndarray:
        """Numbers as they are, and an indicator for each label."""
        parts: list[Any] = []
        for _, basis, values in self.regressors.elements(rows, positions):
            indicators = basis(values) if basis.has_levels and len(basis.levels) > 1 else None
            parts += [values] if indicators is None else [*indicators.T, ~indicators.any(axis=1)]
        return np.array(parts, float)

    def __call__(self, rows: Rows, positions: np.ndarray) -> np.ndarray:
        if self.rule:
            chances = self.rule.distances(rows)[positions] >= 0
        else:
            chances = self.smooth(rows, positions) if self.cut is None else self.smooth(rows, positions) >= self.cut
        columns = self._columns(rows, positions) if self.boxes else np.zeros(0)
        for box, chance in self.boxes:
            chances[_inside(box, columns)] = chance
        return np.clip(chances.astype(float), _NEXT_TO_NONE, 1 - _NEXT_TO_NONE)


def _inside(box: Box, columns: np.ndarray) -> np.ndarray:
    inside = np.ones(columns.shape[1], bool)
    for side in box:
        inside &= (columns[side.column] > side.edge) == side.is_above
    return inside


class _Search:
    """A beam search, which adds one side to a box at a time and then moves the others."""

    def __init__(self, columns: np.ndarray) -> None:
        self.columns = columns
        self.edges = np.sort(columns)[:, np.arange(1, _BINS + 1) * columns.shape[1] // _BINS - 1]
        bins = [np.searchsorted(edges, column) for edges, column in zip(self.edges, columns, strict=True)]
        self.cells = np.transpose(bins) + _BINS * np.arange(len(columns))

    def empty_boxes(self, hits: np.ndarray, chances: np.ndarray) -> list[Box]:
        """Those with next to no hits, where the chances lead one to expect more than any search would miss by luck."""
        found: list[Box] = []
        left, luck = np.ones(len(hits), bool), np.log(self.edges.size)
        while len(found) < _MOST_BOXES and chances[left].sum() > luck:
            best: tuple[float, Box] = 0.0, ()
            beam: list[Box] = [()]
            for _ in range(_MOST_SIDES):
                grown = [(*box, side) for box in beam for side in self._sides(box, left, hits)]
                scored = {tuple(sorted(self._moved(box, left, hits))): 0.0 for box in grown}
                for box in scored:
                    inside = left & _inside(box, self.columns)
                    count, expected = hits[inside].sum(), chances[inside].sum()
                    scored[box] = float(_deficit(count, inside.sum() * hits[left].mean()))
                    if count <= _MOST_STRAYS * expected:
                        best = max(best, (float(_deficit(count, expected)) - (len(box) + 0.5) * luck, box))
                beam = sorted(scored, key=scored.__getitem__)[-_BEAM:]
            if not best[1]:
                break
            found.append(self._widened(best[1], hits))
            left &= ~_inside(found[-1], self.columns)
        return found

    def _widened(self, box: Box, hits: np.ndarray) -> Box:
        """With each side moved from the edge of its bin to the nearest hit."""
        for side in box:
            values = self.columns[side.column, hits & _inside(box[1:], self.columns) & ~_inside((side,), self.columns)]
            if len(values):
                side = side._replace(edge=values.max() if side.is_above else np.nextafter(values.min(), -np.inf))
            box = (*box[1:], side)
        return box

    def _moved(self, box: Box, left: np.ndarray, hits: np.ndarray) -> Box:
        for side in box[:-1]:
            box = (*box[1:], *self._sides(box[1:], left, hits, side.column)[:1])
        return box

    def _sides(self, box: Box, left: np.ndarray, hits: np.ndarray, column: int | None = None) -> list[Side]:
        """The best to add to a box: on each of a few columns, or on one."""
        inside, first = left & _inside(box, self.columns), column or 0
        cells = self.cells if column is None else self.cells[:, column, None] - _BINS * column

        def counts(rows: np.ndarray) -> np.ndarray:
            below = np.bincount(cells[rows].ravel(), minlength=cells.shape[1] * _BINS).reshape(-1, _BINS).cumsum(axis=1)
            return np.hstack([below, below[:, -1:] - below])

        scores = _deficit(counts(inside & hits), counts(inside) * hits[left].mean())
        places = [(at, scores[at].argmax()) for at in np.argsort(-scores.max(axis=1))[:_BEAM]]
        return [Side(first + int(at), self.edges[first + at, own % _BINS], bool(own >= _BINS)) for at, own in places]


def _deficit(count: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The log likelihood ratio for a Poisson count that falls short."""
    return np.where(count < expected, special.kl_div(count, expected), 0.0)
