"""For whom a table can show an effect: not where the treatment is all but determined by its causes."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from butfor.analysis.checks.arms import Treatment
from butfor.analysis.checks.findings import percent
from butfor.analysis.checks.overlap import MOST_SCORED, MOST_UNMATCHED, RARE, Propensities, overlap
from butfor.analysis.checks.population import LEAST_MATCHING, Population, read
from butfor.analysis.checks.thresholds import Threshold, threshold
from butfor.analysis.checks.training_data import complete
from butfor.core.data.columns import Rows, subsample
from butfor.core.scm import referenced
from butfor.core.terms.term import Term
from butfor.modeling.worlds.expressions import Expr, Symbol, named
from butfor.utils.errors import ButforError, listing

_DETERMINED = 0.8  # share of the units with no counterpart in some arm, beyond which the table says next to nothing
_MOST_EXCEPTIONS = 0.02  # to a threshold, as a share of the smaller arm
_FEWEST_OVERLAPPING = 10  # rows of each arm


class Positivity:
    """The arms of a treatment, compared on the columns that an effect on some outcomes is adjusted for."""

    def __init__(self, treatment: Treatment, outcomes: Collection[str], ignored: Collection[str] = ()) -> None:
        """`ignored` columns are not as in the rows, as they are set too."""
        self.treatment, self.data, self.outcomes = treatment, treatment.data, outcomes
        self.adjustment = treatment.adjustment(outcomes)
        given = treatment.causes() if self.adjustment is None else self.adjustment
        self.given = [name for name in given if name not in ignored]
        self.told = complete(self.data.rows, [name for name in outcomes if name in self.data.observed])

    @cached_property
    def _chances(self) -> Propensities:
        return Propensities(self.treatment, self.given)

    def refusal(self, codes: Sequence[float], rules: Sequence[Term], population: Population) -> str | None:
        """Why the table cannot show what follows from giving these levels, or those of these rules, if it cannot."""
        treatment, usable = self.treatment, self._chances.usable
        arms = {code: treatment.arm(code) for code in (treatment.taken.tolist() if rules else codes)}
        if self.adjustment is None or not self.given or not all((usable & arm).any() for arm in arms.values()):
            return None
        sets = [arm & self.told for arm in arms.values()]
        sets += [treatment.seen & self.told & ~sets[0]] * (len(sets) == 1)
        rows, scored = self.data.rows, subsample(usable, MOST_SCORED)
        lacking = np.array([self._lacking_in_training(arm, scored) for arm in sets])
        members = (population.eligible & population.treated)[scored]
        # Each unit's own effect is answered, however wide its interval, unless the whole table is determined.
        if (population.units or members.sum() < LEAST_MATCHING) and lacking.any(axis=0).mean() <= _DETERMINED:
            return None
        if population.units and population.units.columns.keys() >= set(self.given):
            rows, scored = population.units, subsample(complete(population.units, self.given), MOST_SCORED)
            lacking = np.array([self._lacking(arm, rows, scored) for arm in sets])
        else:
            scored, lacking = scored[members], lacking[:, members]
        if not len(scored) or lacking.any(axis=0).mean() <= _DETERMINED:
            return None
        given = [read(rule, rows)[0][scored] for rule in rules if rows.columns.keys() >= set(referenced([rule]))]
        needed = [
            lacks & ((code in codes) | np.any([values == code for values in given], axis=0))
            for code, lacks in zip(arms, lacking, strict=False)
        ]
        if (share := np.any(needed, axis=0).mean()) <= MOST_UNMATCHED:
            return None
        absent = " or with ".join(treatment.text(code) for code, one in zip(arms, needed, strict=True) if one.any())
        rule = threshold(self.data, self.given, sets[1], sets[0], _MOST_EXCEPTIONS)
        cause = f"a threshold on {rule.column!r}, at {rule.cutoff:.6g}" if rule else listing(self.given, 6)
        return (
            f"{treatment.name!r} is all but determined by {cause}: {percent(share)} of {population.text} have no "
            f"counterpart with {absent}"
        )

    def _lacking(self, arm: np.ndarray, rows: Rows, positions: np.ndarray) -> np.ndarray:
        return self._chances(arm, rows, positions) < RARE * arm[self._chances.usable].mean()

    def _lacking_in_training(self, arm: np.ndarray, scored: np.ndarray) -> np.ndarray:
        key = "lacking", self.treatment.name, *self.given, np.packbits(arm).tobytes()
        return self.data.remembered(key, lambda: self._lacking(arm, self.data.rows, scored))

    def cutoff(self, codes: Sequence[float], eligible: np.ndarray) -> Threshold | None:
        """The threshold on a cause at which the treatment goes straight from the lesser of two levels to the other."""
        before, after = (self.treatment.arm(code) & eligible for code in sorted(codes))
        columns = list(dict.fromkeys([*self.given, *self.treatment.causes()]))
        if not (rule := threshold(self.data, columns, after, before, _MOST_EXCEPTIONS)):
            return None
        distances = np.where(complete(self.data.rows, [rule.column]), rule.distances(self.data.rows), np.nan)
        between = (distances < 0) & (distances > distances[before & (distances < 0)].max())
        return None if (between & eligible & self.treatment.seen & ~after).any() else rule

    def overlapping(self, codes: Sequence[float], eligible: np.ndarray) -> np.ndarray | None:
        """The rows with overlap: those whose average effect can be told most precisely (Crump et al., 2009).

        They are found among all rows, so that a subgroup's are a part of the whole's. None if too few are `eligible`.
        """
        usable, arms = np.flatnonzero(self._chances.usable), [self.treatment.arm(code) & self.told for code in codes]
        if not len(usable) or not all(arm[usable].any() for arm in arms):
            return None
        chances = np.array([self._chances(arm, self.data.rows, usable) for arm in arms])
        costs = (1 / np.maximum(chances, 1e-13)).sum(axis=0)
        ordered = np.sort(costs)
        dearest = ordered[np.argmin(np.cumsum(ordered) / np.arange(1, len(ordered) + 1) ** 2)]
        is_matched = np.all([one >= RARE * arm[usable].mean() for one, arm in zip(chances, arms, strict=True)], axis=0)
        kept = np.zeros(self.data.rows.count, bool)
        kept[usable] = (costs <= dearest * (1 + 1e-9)) & is_matched
        return kept if min((kept & arm & eligible).sum() for arm in arms) >= _FEWEST_OVERLAPPING else None

    def offers(self, codes: Sequence[float], population: Population, outcome: Expr, has_cutoff: bool) -> list[str]:
        """The effects that the rows do support, as calls."""
        treatment, eligible = self.treatment, population.eligible
        treated = Population("the treated", eligible, treatment.arm(codes[1]))
        found = overlap(treatment, codes, self.given, [treated], self.outcomes)
        supported = {
            "treated": ("on the treated", treatment.is_level(codes[1]) and found and not found.poor),
            "overlap": ("among the rows with overlap", self.overlapping(codes, eligible) is not None),
            "cutoff": ("at the cutoff", has_cutoff),
        }
        values: list[Any] = [treatment.value(code) for code in codes]
        contrast = "" if values == [0, 1] and len(treatment.taken) == 2 else f", {tuple(values)!r}"
        call = f"effect({_as_code(Symbol(treatment.name))}, {_as_code(outcome)}{contrast}"
        return [f'{words}, `{call}, among="{name}")`' for name, (words, holds) in supported.items() if holds]


def _as_code(expr: Expr) -> str:
    def quoted(name: str) -> str:
        return f'"{name}"' if repr(name) == f"'{name}'" and '"' not in name else repr(name)

    if isinstance(expr, Symbol):
        return quoted(str(expr))
    names = "|".join(map(re.escape, sorted(named([expr]), key=len, reverse=True)))
    pattern = rf"""'[^']*'|"[^"]*"|(?<![\w.])({names})(?![\w(])"""
    return re.sub(pattern, lambda found: f"bf.variable({quoted(found[1])})" if found[1] else found[0], str(expr))


def require_seen_together(treatment: Treatment, codes: Sequence[float], outcome: str) -> None:
    told = treatment.seen & complete(treatment.data.rows, [outcome])
    if not told.any():
        raise ButforError(
            f"No row has both {treatment.name!r} and {outcome!r}, so the table cannot show how one affects the other.",
            "If a unit's values are spread over several rows, join them first, as frame.groupby(id).first() does.",
        )
    for code in filter(treatment.is_level, codes):
        if treatment.arm(code).any() and not (treatment.arm(code) & told).any():
            raise ButforError(
                f"No row with {treatment.text(code)} has a value of {outcome!r}, so the table cannot show its effect.",
                "Add those rows' outcomes, or compare other values of the treatment.",
            )
