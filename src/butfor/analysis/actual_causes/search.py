"""The search for minimal causes under the modified Halpern-Pearl definition (Halpern, 2015).

Sets are tried smallest first, in all cases at once. A set is tried only if each of its subsets was tried and is no
cause, and each member has a path to the outcome that the others leave open. A witness is tried only where it has left
its actual value.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from butfor.analysis.actual_causes.candidates import Lineup
from butfor.analysis.actual_causes.trials import Trials
from butfor.utils.errors import ButforError
from butfor.utils.progress import Progress
from butfor.utils.workers import in_parallel

INDEX = np.int32
_MOST_WAITING = 1_000_000  # attempts that may be held however small the budget is, as each takes only a few integers


@dataclass(frozen=True)
class Found:
    """Causes of one size with witnesses of one size: a row for each, in each case."""

    case: np.ndarray
    members: np.ndarray
    options: np.ndarray
    held: np.ndarray


@dataclass(frozen=True)
class Sets:
    """Sets of slots of one size, each in its case, in dictionary order."""

    case: np.ndarray
    members: np.ndarray
    without: np.ndarray  # for each member, the row that the set of the others has among the sets one smaller

    def __len__(self) -> int:
        return len(self.case)

    def __getitem__(self, rows: np.ndarray | slice) -> Sets:
        return Sets(self.case[rows], self.members[rows], self.without[rows])

    @staticmethod
    def joined(parts: list[Sets]) -> Sets:
        return Sets(
            *(np.concatenate(arrays) for arrays in zip(*((s.case, s.members, s.without) for s in parts), strict=True))
        )


class Attempts(NamedTuple):
    row: np.ndarray  # of the set that is changed
    code: np.ndarray  # which combination of its alternatives
    held: np.ndarray

    def at(self, rows: np.ndarray | slice) -> Attempts:
        return Attempts(self.row[rows], self.code[rows], self.held[rows])


class Search:
    def __init__(self, trials: Trials, lineup: Lineup, budget: int) -> None:
        self.trials, self.lineup, self.budget = trials, lineup, budget
        self.found: list[Found] = []
        self.worlds = 0  # tried so far
        self.size = 0  # up to which every cause has been found
        self.complete = True
        self._slot_of = {slot.name: at for at, slot in enumerate(trials.slots)}
        names = {one.name for one in lineup.candidates}
        self._can_block = any(one.options is not None and names.intersection(one.parents) for one in lineup.candidates)
        self._can_block &= not any(one.variable.process and one.is_switched for one in lineup.candidates)

    def run(self) -> Search:
        with Progress("Searching for causes") as self._bar:
            self._by_size()
        return self

    def _by_size(self) -> None:
        case, slot = (array.astype(INDEX) for array in np.nonzero(self.trials.counts * self.trials.happened[:, None]))
        singles = [Sets(case, slot[:, None], case[:, None])] if len(case) else []
        smaller: Sets | None = None
        while True:
            remaining = []
            for sets in singles if smaller is None else self._larger(smaller):
                remaining.append(sets[~self._try(sets)])
                if not self.complete:
                    return
            if not remaining:
                return
            self.size += 1
            smaller = Sets.joined(remaining)

    def _larger(self, sets: Sets) -> Iterator[Sets]:
        """The sets with one more member, all of whose subsets are among these."""
        width, prefix, last = len(self.trials.slots), sets.without[:, -1].astype(np.int64), sets.members[:, -1]
        keys = prefix * width + last
        partners = np.searchsorted(prefix, prefix, side="right") - np.arange(len(sets)) - 1

        def grown(run: tuple[np.ndarray, np.ndarray]) -> Sets:
            first, offset = run
            second = first + 1 + offset
            without = np.empty((len(first), sets.members.shape[1] + 1), INDEX)
            without[:, -2], without[:, -1] = second, first
            for at in range(without.shape[1] - 2):
                wanted = sets.without[without[:, -1], at].astype(np.int64) * width + last[without[:, -2]]
                without[:, at] = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
                if not (is_open := keys[without[:, at]] == wanted).all():
                    without = without[is_open]
            first, second = without[:, -1], without[:, -2]
            larger = Sets(sets.case[first], np.column_stack([sets.members[first], last[second]]), without)
            return larger[self._all_reach(larger.members)] if self._can_block else larger

        return filter(len, in_parallel(grown, _runs(partners, 4 * self.trials.batch)))

    def _all_reach(self, members: np.ndarray) -> np.ndarray:
        """Whether every member has a path to the outcome that passes through no other."""
        is_member = np.zeros((len(self.trials.slots), len(members)), bool)
        is_member[members, np.arange(len(members))[:, None]] = True
        result = np.ones(len(members), bool)
        reaches: dict[str, np.ndarray] = dict.fromkeys(self.lineup.named, result.copy())
        for one in reversed(self.lineup.candidates):
            passes = reaches[one.name]
            if slots := [self._slot_of[name] for name in one.element_names if one.is_switched]:
                result &= passes | ~is_member[slots].any(axis=0)
                passes = passes & ~is_member[slots].all(axis=0)
            for parent in one.parents:
                reaches[parent] = reaches[parent] | passes if parent in reaches else passes
        return result

    def _try(self, sets: Sets) -> np.ndarray:
        """Which sets undo the outcome. Witnesses grow one at a time, so the first that works is among the smallest."""
        trials, is_cause = self.trials, np.zeros(len(sets), bool)
        combinations = trials.counts[sets.case[:, None], sets.members].prod(axis=1, dtype=float)
        counts = np.minimum(combinations, min(self.budget, 2**40) + 1).astype(np.int64)
        batches: Iterator[Attempts] = (
            Attempts(row, code, np.zeros((len(row), 0), INDEX)) for row, code in _runs(counts, trials.batch)
        )
        while further := self._attempt(sets, batches, is_cause):
            whole = Attempts(*map(np.concatenate, zip(*further, strict=True)))
            batches = map(whole.at, [slice(at, at + trials.batch) for at in range(0, len(whole.row), trials.batch)])
        return is_cause

    def _attempt(self, sets: Sets, batches: Iterator[Attempts], is_cause: np.ndarray) -> list[Attempts]:
        """Mark the sets that these attempts show to be causes, and return the attempts with one more witness."""
        further, waiting, turns = [], 0, self.trials.turns

        def run(batch: Attempts) -> tuple[np.ndarray, np.ndarray]:
            return self.trials.run(sets.case[batch.row], sets.members[batch.row], batch.code, batch.held)

        def run_ahead(batch: Attempts) -> tuple[Attempts, tuple[np.ndarray, np.ndarray] | None]:
            try:
                return batch, run(batch) if len(batch.row) else None
            except ButforError:  # perhaps in an attempt that an earlier batch makes needless
                return batch, None

        # Batches run ahead on other cores. What they need not have tried is dropped, so it changes nothing.
        for batch, ahead in in_parallel(run_ahead, (batch.at(~is_cause[batch.row]) for batch in batches)):
            wanted = self._affordable(~is_cause[batch.row])
            row, code, held = batch.at(wanted)
            if len(row):
                kept = slice(None) if len(row) == len(batch.row) else wanted
                fails, moved = (ahead[0][kept], ahead[1][:, kept]) if ahead else run(batch.at(wanted))
                self._record(sets, row[fails], code[fails], held[fails])
                is_cause[row[fails]] = True
                # Holding a witness leaves earlier ones alone, so each set of them is reached once, in causal order.
                moved &= ~is_cause[row] & (turns[: len(moved), None] > turns[held].max(axis=1, initial=-1))
                at, slot = np.nonzero(moved.T)
                if len(at):
                    further.append(Attempts(row[at], code[at], np.column_stack([held[at], slot.astype(INDEX)])))
                waiting += len(at)
            self.complete &= waiting <= max(self.budget, _MOST_WAITING)  # the budget bounds memory too
            if not self.complete:
                return []
        return further

    def _affordable(self, wanted: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(wanted)
        if len(rows) > self.budget - self.worlds:
            rows, self.complete = rows[: self.budget - self.worlds], False
        self.worlds += len(rows)
        self._bar.advance(len(rows))
        return rows

    def _record(self, sets: Sets, row: np.ndarray, code: np.ndarray, held: np.ndarray) -> None:
        if len(row):
            row, first = np.unique(row, return_index=True)
            case, members = sets.case[row], sets.members[row]
            self.found.append(Found(case, members, self.trials.options(case, members, code[first]), held[first]))


def _runs(lengths: np.ndarray, batch: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """All pairs (i, j) with j below `lengths[i]`, in order and in batches."""
    ends = np.cumsum(lengths)
    for start in range(0, int(ends[-1]) if len(ends) else 0, batch):
        position = np.arange(start, min(start + batch, ends[-1]))
        run = np.searchsorted(ends, position, side="right")
        yield run, position - ends[run] + lengths[run]
