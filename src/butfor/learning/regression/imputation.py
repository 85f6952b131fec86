"""Data augmentation (Tanner and Wong, 1987): missing values and parameters are drawn in turn, given each other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from butfor.learning.regression.equations import Values, in_sequence
from butfor.learning.regression.kinds import TrainingSample
from butfor.learning.regression.learner_interface import CHAINS, DRAWS, WARM_UP, Learner
from butfor.learning.regression.mixing_gate import converged
from butfor.utils.backend import NUMPY
from butfor.utils.progress import Progress

_CANDIDATES = 6  # the fewest for a missing value; each costs a density of every child
_ROUNDS = (100, 40, 20, 8)  # that the draws are shared among
_ROUNDS_BY_SHARE = ((0.3, 100), (0.08, 40), (0.0, 20))  # by the largest share of a column that is missing
_AFFORDABLE = 4e8  # features of rows, in all rounds together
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
    # The distributions' forms are chosen again at each stage, as the chain forgets its crude start.
    stages = (2, 4, rounds // 5, max(rounds // 10, 2)) if rounds > 20 or share > 0.3 else (3, 2)

    def run(effort: int) -> dict[str, Values]:
        kept, count = list[dict[str, Values]](), CHAINS * DRAWS // (rounds * effort)
        with Progress("Fitting", sum(stages) + rounds * effort) as bar:
            for length in stages if effort == 1 else stages[-1:]:
                for learner in learners:
                    learner.learn(chain.columns, used[learner.name], chains=1)
                for _ in range(length):
                    chain.advance(WARM_UP // 5)
                    bar.advance()
            for _ in range(rounds * effort):
                kept.append(chain.advance(count))
                bar.advance()
        joined = {learner.name: in_sequence([one[learner.name] for one in kept]) for learner in learners}
        return {
            name: {key: array.reshape(CHAINS, DRAWS, *array.shape[2:]) for key, array in values.items()}
            for name, values in joined.items()
        }

    return converged(learners, run)


class _Imputation:
    def __init__(self, sample: TrainingSample, learners: Sequence[Learner], used: Mapping[str, np.ndarray]) -> None:
        self.learners, self.used, self.kinds = learners, used, sample.kinds
        self.columns = sample.filled(*sample.kinds)
        self.missing = {
            learner: np.flatnonzero(used[learner.name] & ~sample.seen(learner.name)) for learner in learners
        }
        self.missing = {learner: rows for learner, rows in self.missing.items() if len(rows)}

    def advance(self, count: int) -> dict[str, Values]:
        """Draw the parameters, and impute under their last draw."""
        draws = {learner.name: learner.sample(count) for learner in self.learners}
        latest = {name: {key: array[0, -1] for key, array in values.items()} for name, values in draws.items()}
        for learner, rows in self.missing.items():
            self._fill(learner, rows, latest)
        for learner in self.learners:
            learner.refresh(self.columns, self.used[learner.name])
        return draws

    def _fill(self, learner: Learner, rows: np.ndarray, latest: Mapping[str, Values]) -> None:
        """Choose among the old value and new draws from the variable's distribution, by its children's likelihood."""
        children = [child for child in self.learners if learner.name in child.reads]
        names = {name for one in (learner, *children) for name in (one.name, *one.reads)}
        count = max(_CANDIDATES, min(2000 // len(rows), 40))
        columns = {name: np.tile(self.columns[name][rows], count) for name in names}
        candidates = learner.equation().simulated(columns, latest[learner.name], learner.random)
        for effect in (one for child in children for one in child.equation().label_effects if one.by == learner.name):
            candidates = effect.place.values[effect.place.nearest(NUMPY, candidates)]  # a code is one of those seen
        candidates = candidates.astype(columns[learner.name].dtype)
        candidates[: len(rows)] = self.columns[learner.name][rows]
        scores = learner.random.gumbel(size=len(candidates))
        if self.kinds[learner.name].name == "positive":  # added noise can take it below zero
            scores[candidates < 0] = -np.inf
            candidates = np.abs(candidates)
        columns[learner.name] = candidates
        for child in children:
            density = child.equation().log_density(columns, latest[child.name])
            density = np.nan_to_num(density, nan=-1e100, neginf=-1e100)
            scores += np.where(np.tile(self.used[child.name][rows], count), density, 0.0)
        chosen = scores.reshape(count, -1).argmax(axis=0)
        self.columns[learner.name] = self.columns[learner.name].copy()  # a learner may hold the old one
        self.columns[learner.name][rows] = candidates.reshape(count, -1)[chosen, np.arange(len(rows))]
