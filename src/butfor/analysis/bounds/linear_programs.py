"""Bounds on a counterfactual mean, by linear programming over response functions (Balke and Pearl, 1994).

A coupling is a distribution over response functions, which give a variable's state at each setting of its parents. The
mean is linear in one variable's coupling. With several, each coupling is allowed to depend on what earlier variables
did, and is chosen from the last variable back to the first. That can only widen the range; and if one choice is best
whatever came earlier, it has not.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from scipy.sparse.csgraph import connected_components

from butfor.analysis.bounds.cells import Cells, VariableCopies
from butfor.analysis.bounds.response_functions import UnboundedError
from butfor.core.terms.tabulation import TooLargeError

_MOST_FUNCTIONS = 20_000  # of linked settings; past it, the settings of each row are coupled by themselves
_MOST_COLUMNS = 1_000_000  # unknowns in all, which bounds the solver's time and memory
_ROUNDING = 1e-10  # the tightest tolerance that HiGHS accepts


@dataclass(frozen=True)
class _Group:
    """Settings that are coupled together, and the rows that need them."""

    rows: np.ndarray
    histories: np.ndarray  # the distinct pasts of those rows
    slot: np.ndarray  # each row's place in a table by past and pattern of responses
    fits: np.ndarray  # by pattern and response function, scaled by the most mass that the function can have
    margins: sparse.csr_array  # times the scaled masses, gives 1 for each setting and state

    def objectives(self, amounts: np.ndarray) -> np.ndarray:
        shape = len(self.histories), len(self.fits)
        return np.bincount(self.slot, amounts[self.rows], math.prod(shape)).reshape(shape) @ self.fits


class _Level:
    """One variable's linear programs, one for each past and group of settings."""

    def __init__(self, stage: VariableCopies, past: np.ndarray) -> None:
        self.count = int(past.max()) + 1
        self.is_whole = True  # whether all linked settings are coupled together
        self.groups: list[_Group] = []
        columns = 0
        for rows in self._linked(stage):
            self.groups.append(group := _group(stage[rows], past[rows], rows))
            if (columns := columns + len(group.histories) * group.fits.shape[1]) > _MOST_COLUMNS:
                raise TooLargeError(columns)

    def _linked(self, stage: VariableCopies) -> Iterator[np.ndarray]:
        settings, size = stage.settings, len(stage.probabilities)
        ends = settings[:, :-1].ravel(), settings[:, 1:].ravel()
        _, component = connected_components(sparse.coo_array((np.ones(len(ends[0])), ends), (size, size)), False)
        functions = np.bincount(component, np.log((stage.probabilities > 0).sum(axis=1)))
        is_large = functions[component[settings[:, 0]]] > math.log(_MOST_FUNCTIONS)
        self.is_whole = not is_large.any()
        keys = np.where(is_large[:, None], np.sort(settings, axis=1), -1 - component[settings])
        group = _numbered(keys)[1]
        order = np.argsort(group, kind="stable")
        return iter(np.split(order, np.flatnonzero(np.diff(group[order])) + 1))

    def best(self, totals: np.ndarray, bar: float) -> tuple[np.ndarray, bool]:
        """Each past's sum and mass, where sum - bar * mass is greatest; and whether one coupling gives all of them."""
        sums, masses = ([group.objectives(amounts) for group in self.groups] for amounts in totals)
        gains = [own - bar * mass for own, mass in zip(sums, masses, strict=True)]
        chosen = self._solve(gains)
        result = np.zeros((2, self.count))
        for group, own, mass, choice in zip(self.groups, sums, masses, chosen, strict=True):
            result[:, group.histories] += (own * choice).sum(axis=1), (mass * choice).sum(axis=1)
        if self.count == 1 or not self.is_whole:
            return result, self.is_whole
        gains = list(map(_normalised, gains))
        common = self._solve([gain.sum(axis=0, keepdims=True) for gain in gains])
        lost = max((gain * (own - one)).sum() for gain, own, one in zip(gains, chosen, common, strict=True))
        return result, bool(lost < 10 * _ROUNDING)

    def _solve(self, gains: list[np.ndarray]) -> list[np.ndarray]:
        """The best scaled masses for each row of each group's gains, all in one program."""
        distinct = [np.unique(_normalised(gain), axis=0, return_inverse=True) for gain in gains]
        blocks = [
            sparse.kron(sparse.eye_array(len(rows)), group.margins)
            for group, (rows, _) in zip(self.groups, distinct, strict=True)
        ]
        margins = sparse.block_diag(blocks, format="csc")
        costs = -np.concatenate([rows.ravel() for rows, _ in distinct])
        solution = linprog(
            costs, A_eq=margins, b_eq=np.ones(margins.shape[0]), options={"dual_feasibility_tolerance": _ROUNDING}
        )
        if not solution.success:
            raise UnboundedError(f"the linear program failed ({solution.message})", "Round chances near 0 to 0.")
        masses = np.where(solution.x > _ROUNDING, solution.x, 0.0)
        parts = np.split(masses, np.cumsum([rows.size for rows, _ in distinct])[:-1])
        return [part.reshape(rows.shape)[back] for part, (rows, back) in zip(parts, distinct, strict=True)]


def _normalised(gains: np.ndarray) -> np.ndarray:
    largest = np.abs(gains).max(axis=1, keepdims=True)
    return gains / np.where(largest > 0, largest, 1.0)


def _numbered(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each kind of row, and each row's kind."""
    return np.unique(keys, axis=0, return_index=True, return_inverse=True)[1:]


def _group(stage: VariableCopies, past: np.ndarray, rows: np.ndarray) -> _Group:
    settings, local = np.unique(stage.settings, return_inverse=True)
    probabilities = stage.probabilities[settings]
    supports = [np.flatnonzero(row) for row in probabilities]
    first, pattern = _numbered(np.column_stack([local, stage.states]))
    if (cells := math.prod(map(len, supports)) * len(first)) > 20 * _MOST_COLUMNS:
        raise TooLargeError(cells)
    functions = np.zeros((0, 1), np.intp)  # by setting and function: the state
    for support in supports:
        functions = np.vstack([functions.repeat(len(support), axis=1), np.tile(support, functions.shape[1])])
    # Masses are measured against the most that they can be, so that rare states keep their digits.
    chances = np.take_along_axis(probabilities, functions, axis=1)
    most = chances.min(axis=0)
    margin = (np.cumsum(probabilities > 0).reshape(probabilities.shape) - 1)[
        np.arange(len(probabilities))[:, None], functions
    ]
    columns = np.broadcast_to(np.arange(len(most)), margin.shape)
    margins = sparse.csr_array(((most / chances).ravel(), (margin.ravel(), columns.ravel())))
    fits = (functions[local[first]] == stage.states[first][:, :, None]).all(axis=1) * most
    histories, history = np.unique(past, return_inverse=True)
    return _Group(rows, histories, history * len(first) + pattern, fits, margins)


class Programs:
    def __init__(self, cells: Cells) -> None:
        self.cells, self.levels = cells, []
        past = np.zeros(len(cells.weights), np.intp)
        for stage in cells.stages:
            first, longer = _numbered(np.column_stack([past, stage.settings, stage.states]))
            self.levels.append(_Level(stage[first], past[first]))
            past = longer
        self.history = past

    def greatest(self, values: np.ndarray) -> tuple[float, bool]:
        """The greatest mean of the values, and whether a coupling attains it.

        The evidence's own probability may vary with the coupling, so the mean is a ratio: Dinkelbach's method raises
        a bar until no coupling clears it.
        """
        weights, least, most = self.cells.weights, float(values.min()), float(values.max())
        if least == most:
            return most, True
        start = np.stack([np.bincount(self.history, part) for part in (weights * values, weights)])
        bar, is_sharp = 2 * least - most, True
        while True:
            totals, is_attained = start, True
            for level in reversed(self.levels):
                totals, is_common = level.best(totals, bar)
                is_attained &= is_common
            total, mass = totals[:, 0]
            if not mass or total / mass <= bar + 1e-14 * abs(bar):
                return min(max(bar, least), most), is_sharp or (bool(mass) and is_attained)
            bar, is_sharp = float(total / mass), is_attained
