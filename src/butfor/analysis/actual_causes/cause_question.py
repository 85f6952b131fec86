"""Sets up a search for actual causes, and combines its results over the cases."""

from __future__ import annotations

import functools
import itertools
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

import numpy as np

from butfor.analysis.actual_causes.candidates import Lineup, line_up
from butfor.analysis.actual_causes.cases import Cases, distinct_rows, list_cases
from butfor.analysis.actual_causes.causes import ActualCauses, Cause, Responsibility
from butfor.analysis.actual_causes.search import Found, Search
from butfor.analysis.actual_causes.switchboard import Switchboard, observe, wire
from butfor.analysis.actual_causes.trials import Trials
from butfor.core.terms import ops
from butfor.core.terms.tabulation import merge_close
from butfor.inference.options import Options
from butfor.inference.posing.pose import coupling_notes
from butfor.inference.posing.query import Query
from butfor.inference.posing.story import Scene
from butfor.inference.problem import Problem
from butfor.inference.queries.row_by_row import each_row
from butfor.inference.queries.step_control import reading, resolved
from butfor.modeling.worlds.expressions import Expr
from butfor.results import Estimate
from butfor.results.display import measured, provenance
from butfor.results.per_row import EachRow
from butfor.utils.errors import ButforError, counted


def actual_causes(
    query: Query,
    outcome: Expr,
    suspects: Any,
    witnesses: Any,
    alternatives: Any,
    budget: int,
    options: Options,
) -> ActualCauses | EachRow[ActualCauses]:
    query = resolved(query, reading([outcome]))
    scene = query.sketch()
    scene.value(outcome)  # a cycle is refused here
    lineup = line_up(scene, outcome, suspects, witnesses, alternatives)
    if query.units:
        ask = functools.partial(_of_one_unit, outcome=outcome, lineup=lineup, budget=budget, options=options)
        return each_row(query, ask, f"The actual causes of {outcome}", options)
    found = _of_one_unit(query, outcome, lineup, budget, options)
    if not found.probability:
        raise ButforError(
            f"`{outcome}` did not happen{' in any sampled case' * (not found.exact)}, so it has no causes.",
            "Ask about what did happen, or add the outcome to the evidence with `given`.",
        )
    return found


def _of_one_unit(query: Query, outcome: Expr, lineup: Lineup, budget: int, options: Options) -> ActualCauses:
    scene, switched = query.sketch(), [one for one in lineup.candidates if one.is_switched]
    board = wire(scene, outcome, switched)
    cases = list_cases(query, lambda plain: observe(plain, outcome, switched), board, options)
    trials = Trials(board, cases)
    search = Search(trials, lineup, budget).run()
    chance = _estimate(cases, f"prob({outcome})", *_moments(cases, trials.happened))
    shares = _responsibility(trials, search.found) | dict.fromkeys(lineup.cleared, (0.0, None))
    estimates = {name: _estimate(cases, f"responsibility({name})", *share) for name, share in shares.items()}
    how = provenance(cases.method, cases.samples) + ("" if search.complete else ", incomplete")
    causes = _Causes(trials, search.found)
    notes = tuple(_notes(scene, board, search, chance))
    responsibility = Responsibility(estimates, str(outcome), how)
    return ActualCauses(
        str(outcome), chance, responsibility, search.complete, search.worlds, notes, len(causes), causes
    )


def _moments(cases: Cases, values: np.ndarray) -> tuple[float, float]:
    """The mean, and the variance that one sample stands for. Under a posterior that includes the chains' own."""
    mean = float(values[0] + cases.weights @ (values * 1.0 - values[0]))
    if cases.batches is not None:
        return mean, float(cases.samples * np.var(cases.batches @ values, ddof=1) / len(cases.batches))
    return mean, float(cases.weights @ (values - mean) ** 2)


def _estimate(cases: Cases, name: str, mean: float, variance: float | None) -> Estimate:
    """A variance of None marks what is certain without sampling."""
    if not cases.samples or variance is None:
        return Estimate(mean, 0.0, method="exact", name=name, notes=cases.notes)
    error = np.hypot(np.sqrt(variance / cases.samples), 1 / cases.samples)
    return Estimate(mean, error, method=cases.method, name=name, samples=cases.samples, notes=cases.notes)


def _responsibility(trials: Trials, found: list[Found]) -> dict[str, tuple[float, float | None]]:
    shares = np.zeros(trials.counts.shape)
    for part in found:
        where = part.case[:, None], part.members
        shares[where] = np.maximum(shares[where], 1 / (part.members.shape[1] + part.held.shape[1]))
    suspects = [(slot.name, share) for slot, share in zip(trials.slots, shares.T, strict=True) if len(slot.options)]
    return {name: _moments(trials.cases, share) for name, share in suspects}


class _Causes:
    """What was found, with a cause that has the same values in several cases counted once."""

    def __init__(self, trials: Trials, found: list[Found]) -> None:
        self.trials, self.found = trials, found
        self._actuals: dict[tuple[int, int], tuple[str, Any]] = {}
        self._options: dict[tuple[int, int], tuple[str, Any]] = {}
        lengths = [len(part.case) for part in found]
        case = np.concatenate([np.zeros(0, int), *(part.case for part in found)])
        size = np.repeat([part.members.shape[-1] for part in found], lengths)
        held = np.repeat([part.held.shape[-1] for part in found], lengths)
        self.starts = [0, *itertools.accumulate(lengths)]
        self.varies = [self._varies(at) for at in range(len(trials.slots))]
        identity = self._identities() if len(trials.happened) > 1 and found else np.arange(len(case))
        by_case = np.argsort(case, kind="stable")  # the likeliest case comes first
        first = by_case[np.unique(identity[by_case], return_index=True)[1]]
        everywhere = np.bincount(identity) == len(trials.happened)
        chances = np.where(everywhere, 1.0, np.bincount(identity, trials.cases.weights[case]))
        order = np.lexsort((first, held[first], size[first], -chances.round(12)))
        self.rows, self.chances = first[order], chances[order]
        self._case, self._identity = case, identity

    def _varies(self, at: int) -> bool:
        """Whether a slot is continuous and its value is left open by the evidence."""
        slot = self.trials.slots[at]
        return not self.trials.board.candidates[slot.candidate].is_finite and bool(
            (slot.actual != slot.actual[0]).any()
        )

    def _identities(self) -> np.ndarray:
        states = np.zeros(self.trials.counts.shape, np.int64)
        for at, slot in enumerate(self.trials.slots):
            if len(slot.options) and not self.varies[at]:
                states[:, at] = merge_close(slot.actual)[1]
        states = states * len(self.varies) + np.arange(len(self.varies))
        keys = np.full((self.starts[-1], max(part.members.shape[1] for part in self.found)), -1)
        for start, part in zip(self.starts, self.found, strict=False):
            keys[start : start + len(part.case), : part.members.shape[1]] = states[part.case[:, None], part.members]
        return distinct_rows(keys)[1]

    def __len__(self) -> int:
        return len(self.rows)

    def __call__(self, at: int) -> Cause:
        number = bisect_right(self.starts, row := self.rows.item(at)) - 1
        part, row = self.found[number], row - self.starts[number]
        case, members, chance = part.case.item(row), part.members[row].tolist(), self.chances.item(at)
        cause, witness = (
            dict(self._actual(slot, case) for slot in slots) for slots in (members, part.held[row].tolist())
        )
        alternative = dict(map(self._option, members, part.options[row].tolist()))
        probability = _estimate(self.trials.cases, "probability", chance, self._variance(at))
        return Cause(cause, witness, alternative, probability)

    def _variance(self, at: int) -> float:
        cases, chance = self.trials.cases, self.chances.item(at)
        if cases.batches is None:
            return max(chance * (1 - chance), 0.0)
        own = self._case[self._identity == self._identity[self.rows[at]]]
        return _moments(cases, np.bincount(own, minlength=len(cases.weights)))[1]

    def _actual(self, slot: int, case: int) -> tuple[str, Any]:
        if (slot, case) not in self._actuals:
            own = self.trials.slots[slot]
            value = np.nan if self.varies[slot] else self.trials.shown(slot, own.actual[case])
            self._actuals[slot, case] = own.name, value
        return self._actuals[slot, case]

    def _option(self, slot: int, option: int) -> tuple[str, Any]:
        if (slot, option) not in self._options:
            own = self.trials.slots[slot]
            self._options[slot, option] = own.name, self.trials.shown(slot, own.options[option])
        return self._options[slot, option]


def _notes(scene: Scene, board: Switchboard, search: Search, chance: Estimate) -> Iterator[str]:
    trials = search.trials
    if not search.complete:
        sure = f"Every cause of up to {counted(search.size, 'variable')} is listed. " * (search.size > 0)
        yield (
            f"The search stopped at its budget of {search.budget:,} worlds, so causes may be missing, and "
            f"probabilities and responsibility are lower bounds. {sure}Raise `budget`, or narrow `suspects`."
        )
    if not trials.happened.all():
        yield (
            f"The outcome itself has probability {measured(chance.value, chance.stderr)}, and no cause where it "
            "fails. If it was seen, add it with `given`."
        )
    if len(trials.happened) > 1:
        together = ops.and_(board.happens, board.happened)
        yield from coupling_notes(scene, Problem((together,), tuple(event.term for event in scene.events)))
    yield from trials.cases.notes
