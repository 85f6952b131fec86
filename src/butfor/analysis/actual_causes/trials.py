"""Evaluates a switchboard for a batch of cases and settings of its switches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from butfor.analysis.actual_causes.candidates import Candidate
from butfor.analysis.actual_causes.cases import Cases
from butfor.analysis.actual_causes.switchboard import FIRST_OPTION, FREE, HELD, Switchboard
from butfor.core.terms import ops
from butfor.core.terms.program import evaluate, lay_out
from butfor.core.terms.term import FALSE, Term, walk
from butfor.results.labels import spell
from butfor.utils.backend import NUMPY
from butfor.utils.errors import ButforError

_CELLS_PER_BATCH, _LONGEST_BATCH = 1 << 21, 1 << 14  # 16 MB; a longer batch tries more that proves needless


@dataclass(frozen=True)
class SwitchedElement:
    """What has one switch: a variable, or an element of a finite array."""

    name: str
    candidate: int
    actual: np.ndarray  # its value in each case
    options: np.ndarray


def _turns(candidates: list[Candidate]) -> np.ndarray:
    """Each slot's place in causal order. The paths of one process take turns, step by step."""
    starts: dict[object, int] = {}
    places = [starts.setdefault(one.variable.process or one, at) for at, one in enumerate(candidates)]
    keys = [(place, moment) for place, one in zip(places, candidates, strict=True) for moment in one.moments]
    return np.argsort(sorted(range(len(keys)), key=keys.__getitem__))


class Trials:
    def __init__(self, board: Switchboard, cases: Cases) -> None:
        self.board, self.cases = board, cases
        count = len(board.candidates)
        happened, *rest = cases.terms
        facts, (happens, *rest) = rest[: 2 * count], rest[2 * count :]
        moved, self._checks = rest[:count], rest[count:]
        self.happened, *known = evaluate([happened, *facts], cases.columns)
        self.slots = [slot for at in range(count) for slot in self._slots(at, known[2 * at])]
        self.turns = _turns(board.candidates)
        ends = np.cumsum([0, *(switch.size for switch in board.switches)])
        self._spans = [slice(ends[at], ends[at + 1]) for at in range(count)]
        self._watched = [span for span, term in zip(self._spans, moved, strict=True) if term is not FALSE]
        outputs = [happens, ops.any_of(self._checks[::2]), *(term for term in moved if term is not FALSE)]
        used = set(walk(outputs, lambda term: term.value is not None))
        self._columns = {term: column for term, column in cases.columns.items() if term in used}
        self._program, self._constants = lay_out(outputs, [*board.switches, *self._columns])
        width = len(self.slots) + 4 * max((term.size for term in used), default=1)
        self.batch = max(min(_CELLS_PER_BATCH // width, _LONGEST_BATCH), 1)
        self.counts, self._own = self._alternatives([known[2 * slot.candidate + 1] for slot in self.slots])

    def _slots(self, at: int, actual: np.ndarray) -> list[SwitchedElement]:
        one = self.board.candidates[at]
        parts = actual.reshape(len(actual), -1).T if one.shape else [actual]
        options = [one.options if one.options is not None and flag else np.zeros(0) for flag in one.suspected.flat]
        return [
            SwitchedElement(name, at, part, own)
            for name, part, own in zip(one.element_names, parts, options, strict=False)
        ]

    def _alternatives(self, exists: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """By case and slot: how many options differ from the actual value, and which one does not."""
        counts = np.zeros((len(self.happened), len(self.slots)), np.int32)
        own = counts.copy()
        for at, slot in enumerate(self.slots):
            if size := len(slot.options):
                same = ops.close.evaluate(NUMPY, slot.actual[:, None] * 1.0, slot.options[None] * 1.0)
                own[:, at] = np.where(same.any(axis=1), same.argmax(axis=1), size)
                labels = self.board.candidates[slot.candidate].variable.own_domain.labels
                is_reached = slot.actual < len(labels) if labels else ~np.isnan(slot.actual)  # at its step
                counts[:, at] = (size - same.any(axis=1)) * (exists[at] & is_reached)
        return counts, own

    def options(self, case: np.ndarray, members: np.ndarray, code: np.ndarray) -> np.ndarray:
        """The option that each member takes in the combination of alternatives that `code` numbers."""
        if self.counts.max(initial=0) <= 1:
            return (self._own[case[:, None], members] == 0).astype(np.int32)
        chosen = np.empty(members.shape, np.int32)
        for at, slot in enumerate(members.T):
            code, digit = np.divmod(code, self.counts[case, slot])
            chosen[:, at] = digit + (digit >= self._own[case, slot])
        return chosen

    def run(
        self, case: np.ndarray, members: np.ndarray, code: np.ndarray, held: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each setting, whether the outcome fails, and by slot whether a free witness has left its actual value."""
        rows = np.arange(len(case))[:, None]
        setting = np.full((len(self.slots), len(case)), FREE, np.int64)
        setting[members, rows] = FIRST_OPTION + self.options(case, members, code)
        setting[held, rows] = HELD
        happens, invalid, *watched = self._program.run(
            NUMPY, [*self._positions(setting), *(column[case] for column in self._columns.values())], self._constants
        )
        if invalid.any():
            raise self._error(case[invalid.argmax()], setting[:, invalid.argmax()])
        moved = np.zeros(setting.shape if watched else (0, len(case)), bool)
        for span, differs in zip(self._watched, watched, strict=True):
            moved[span] = differs.reshape(len(differs), -1).T & (setting[span] == FREE)
        return np.broadcast_to(~happens, len(case)), moved

    def _positions(self, setting: np.ndarray) -> list[np.ndarray]:
        parts = zip(self._spans, self.board.switches, strict=True)
        return [setting[span].T.reshape(-1, *switch.shape) for span, switch in parts]

    def shown(self, slot: int, number: np.ndarray) -> Any:
        """A value as the user knows it."""
        labels = self.board.actual[self.slots[slot].candidate].labels
        if np.ndim(number):
            return np.fromiter(labels, object)[number] if labels else np.array(number)
        return labels[int(number)] if labels else number.item()

    def _error(self, case: int, setting: np.ndarray) -> ButforError:
        inputs: dict[Term, np.ndarray] = dict(zip(self.board.switches, self._positions(setting[:, None]), strict=True))
        results = evaluate(self._checks, inputs | {term: rows[[case]] for term, rows in self.cases.columns.items()})
        at = next(at for at, failed in enumerate(results[::2]) if failed[0])
        error = self.board.checks[at].error(results[2 * at + 1][0])
        changes = [
            f"{slot.name} held" if position == HELD else self._change(number, position)
            for number, (slot, position) in enumerate(zip(self.slots, setting, strict=True))
            if position != FREE
        ]
        remedy = "Make the model valid there, or narrow `suspects`, `witnesses` or `alternatives`."
        return ButforError(
            f"{error.problem} The search for causes meets this with {', '.join(changes)}.", remedy, error.place
        )

    def _change(self, slot: int, position: int) -> str:
        return f"{self.slots[slot].name}={spell(self.shown(slot, self.slots[slot].options[position - FIRST_OPTION]))}"
