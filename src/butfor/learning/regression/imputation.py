"""Data augmentation (Tanner and Wong, 1987): missing values and parameters are drawn in turn, given each other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from butfor.core.families import NORMAL
from butfor.learning.regression.conditionals import Additive
from butfor.learning.regression.equations import FittedEquation, Values, in_sequence
from butfor.learning.regression.kinds import TrainingSample
from butfor.learning.regression.learner_interface import CHAINS, DRAWS, WARM_UP, Learner
from butfor.learning.regression.mixing_gate import converged
from butfor.utils.backend import NUMPY
from butfor.utils.progress import Progress

_CANDIDATES = 6  # the fewest for a missing value; each costs a density of every child
_ROUNDS = (100, 40, 20, 8)  # that the draws are shared among
_ROUNDS_BY_SHARE = ((0.3, 100), (0.08, 40), (0.0, 20))  # by the largest share of a column that is missing
_AFFORDABLE = 2e8  # features of rows, in all rounds together, unless the chain then fails to mix
_COST_OF_A_ROUND = 300_000  # for one regression, however few its rows


def rows_in_use(sample: TrainingSample, inputs: Mapping[str, Sequence[str]]) -> dict[str, np.ndarray]:
    """For each variable, the rows that have it or one of its effects. In the rest it integrates out by itself."""
    used = {name: sample.seen(name) for name in inputs}
    for name in reversed(list(inputs)):
        for parent in inputs[name]:
            used[parent] = used[parent] | used[name]
    return used


def imputed(sample: TrainingSample, used: Mapping[str, np.ndarray]) -> set[str]:
    """The variables that are missing in rows which need them."""
    return {name for name, rows in used.items() if (rows & ~sample.seen(name)).any()}


def sample_together(
    sample: TrainingSample, learners: Sequence[Learner], used: Mapping[str, np.ndarray]
) -> dict[str, Values]:
    """The draws of mechanisms, causes first, that read or give a missing value. They are one chain, cut in parts."""
    chain = _Imputation(sample, learners, used)
    cost = sum(len(learner.basis.features) * used[learner.name].sum() + _COST_OF_A_ROUND for learner in learners)
    share = max(len(rows) / used[learner.name].sum() for learner, rows in chain.missing.items())
    # The more is missing, the more slowly the chain mixes.
    wanted = next(count for least, count in _ROUNDS_BY_SHARE if share >= least)
    rounds = next((count for count in _ROUNDS if count <= wanted and count * cost <= _AFFORDABLE), _ROUNDS[-1])
    chain.is_slow = rounds > 20 or share > 0.3
    # The distributions' forms are chosen again at each stage. Until the last, imputation takes no notice of them,
    # or the start's errors would pass for unequal variances and odd shapes, and would then be drawn again for ever.
    stages = (6, max(rounds // 5, 4), max(rounds // 10, 2)) if chain.is_slow else (3, 2)

    def run(effort: int) -> dict[str, Values]:
        kept, count = list[dict[str, Values]](), CHAINS * DRAWS // (rounds * effort)
        with Progress("Fitting", sum(stages) * (effort == 1) + rounds * effort) as bar:
            for stage, length in enumerate(stages if effort == 1 else ()):
                for learner in learners:
                    learner.learn(chain.columns, used[learner.name], chains=1)
                for _ in range(length):
                    chain.advance(WARM_UP // 5, is_plain=stage < len(stages) - 1)
                    bar.advance()
            for _ in range(rounds * effort):
                kept.append(chain.advance(count))
                bar.advance()
        joined = {learner.name: in_sequence([one[learner.name] for one in kept]) for learner in learners}
        return {
            name: {key: array.reshape(CHAINS, DRAWS, *array.shape[2:]) for key, array in values.items()}
            for name, values in joined.items()
        }

    return converged(learners, run, [learner.name for learner in chain.missing])


class _Imputation:
    def __init__(self, sample: TrainingSample, learners: Sequence[Learner], used: Mapping[str, np.ndarray]) -> None:
        self.learners, self.used, self.kinds = learners, used, sample.kinds
        self.columns, self.is_slow = sample.filled(*sample.kinds), False
        self.spreads = {learner.name: sample.observed(learner.name).std() for learner in learners}
        self.missing = {
            learner: np.flatnonzero(used[learner.name] & ~sample.seen(learner.name)) for learner in learners
        }
        self.missing = {learner: rows for learner, rows in self.missing.items() if len(rows)}

    def advance(self, count: int, is_plain: bool = False) -> dict[str, Values]:
        """Draw the parameters, and impute under their last draw: if it `is_plain`, as if added noise were normal."""
        draws = {learner.name: learner.sample(count) for learner in self.learners}
        latest = {name: {key: array[0, -1] for key, array in values.items()} for name, values in draws.items()}
        equations = [learner.equation() for learner in self.learners]
        for learner, rows in self.missing.items():
            children = [_plain(one) if is_plain else one for one in equations if learner.name in one.inputs]
            self._fill(learner, rows, children, latest)
        for learner in self.learners:
            learner.refresh(self.columns, self.used[learner.name])
        return draws

    def _fill(
        self, learner: Learner, rows: np.ndarray, children: Sequence[FittedEquation], latest: Mapping[str, Values]
    ) -> None:
        """Choose among the old value and new draws from the variable's distribution, by its children's likelihood."""
        name, own, random = learner.name, learner.equation(), learner.random
        names = {other for one in (own, *children) for other in (one.name, *one.inputs)}
        count, kind = max(_CANDIDATES, min(2000 // len(rows), 40)), self.kinds[name].name
        columns = {other: self.columns[other][rows] for other in names}

        def chosen(
            old: np.ndarray, candidates: np.ndarray, judges: Sequence[FittedEquation], logs: Any = 0.0
        ) -> np.ndarray:
            candidates = candidates.astype(old.dtype)
            candidates[0], scores = old, random.gumbel(size=candidates.shape) + logs
            if kind == "positive":  # added noise can take it below zero
                scores[candidates < 0], candidates = -np.inf, np.abs(candidates)
            for judge in judges:
                density = judge.log_density(columns | {name: candidates}, latest[judge.name], count)
                scores += np.where(self.used[judge.name][rows], np.nan_to_num(density, nan=-1e100, neginf=-1e100), 0.0)
            return candidates[scores.argmax(axis=0), np.arange(len(rows))]

        candidates = own.simulated(columns, latest[name] | own.conditional.as_scored(), count, random)
        codes = [effect.place for child in children for effect in child.label_effects if effect.by == name]
        for place in codes[:1]:  # a code is one of those that are seen
            candidates = place.values[place.nearest(NUMPY, candidates)]
        values = chosen(self.columns[name][rows], candidates, children)
        if self.is_slow and kind in ("continuous", "positive") and not codes:
            # Few draws reach a tail, so values also take local steps, about a random centre (Tjelmeland, 2004).
            normals = random.normal(size=(count, len(rows))) + random.normal(size=len(rows))
            steps = 10 ** random.uniform(-1.5, 0, len(rows)) * normals * (np.arange(count) > 0)[:, None]
            if kind == "positive":  # in the logarithm, whose density has a Jacobian
                values = chosen(values, values * np.exp(steps), [own, *children], steps)
            else:
                values = chosen(values, values + self.spreads[name] * steps, [own, *children])
        self.columns[name] = self.columns[name].copy()  # a learner may hold the old one
        self.columns[name][rows] = values


def _plain(equation: FittedEquation) -> FittedEquation:
    own = equation.conditional
    return replace(equation, conditional=Additive(own.mean, NORMAL)) if isinstance(own, Additive) else equation
