"""Rows that come in groups, and the cluster-robust covariance of a regression on them.

It is the jackknife that leaves out one group at a time, known as CR3 (Bell and McCaffrey, 2002). The draws have a
Student t distribution, on the effective number of groups (Carter, Schnepel and Steigerwald, 2017).
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from butfor.learning.regression.design_matrix import Design
from butfor.learning.regression.features import Feature
from butfor.learning.regression.glm import Regression
from butfor.learning.regression.horseshoe import Gibbs, cholesky
from butfor.learning.regression.kinds import TrainingSample
from butfor.learning.regression.least_squares import summing
from butfor.learning.regression.responses import ResponseModel

_MOST_REFITTED = 100  # groups; each costs a solve, and beyond these they have little leverage
_GROUPS_PER_TERM, _SILENT = 15, 1e-9
_LEAST_FREEDOM = 2.0  # with less, the mean of the draws would not settle


@dataclass(frozen=True, eq=False)
class Groups:
    """The column `name` puts each row in the group that `codes` numbers."""

    name: str
    codes: np.ndarray
    freedom: float

    @property
    def count(self) -> int:
        return int(self.codes.max()) + 1

    def to_data(self) -> dict[str, Any]:
        return {"name": self.name, "codes": self.codes.tolist(), "freedom": self.freedom}

    @classmethod
    def from_data(cls, data: dict[str, Any] | None) -> Groups | None:
        return cls(data["name"], np.array(data["codes"], int), float(data["freedom"])) if data else None

    def settle(self, sample: TrainingSample, name: str) -> bool:
        """Whether each has one value of this column."""
        return is_function(sample.observed(name), self.codes[sample.seen(name)])

    def one_of_each(self, mask: np.ndarray) -> np.ndarray:
        """The first row of each group, among those that the mask picks."""
        rows = np.flatnonzero(mask)
        return np.sort(rows[np.unique(self.codes[rows], return_index=True)[1]])

    def restrained(
        self, features: Sequence[Feature], plain: Sequence[Feature], whole: Collection[int]
    ) -> list[Feature]:
        """Of the terms that read only inputs of `whole` groups, keep the `plain` lines and what the groups can support.

        A prior or a search takes the rows as its evidence, and would give a few groups a term each.
        """
        found, lines = list(features), {feature for feature in plain if not feature.family}
        between = [at for at, feature in enumerate(found) if feature not in lines and feature.inputs <= {*whole}]
        between.sort(key=lambda at: (bool(found[at].family), len(found[at].inputs), -min(found[at].weight, 1)))
        for at in between[self.count // _GROUPS_PER_TERM :]:
            found[at] = found[at]._replace(weight=_SILENT)
        return found


class ClusterRobust:
    """Gives the draws of a response's regressions their covariance, from the rows that `used` picks."""

    def __init__(
        self,
        groups: Groups,
        response: ResponseModel,
        design: Design,
        outcome: np.ndarray,
        used: np.ndarray,
        random: np.random.Generator,
    ) -> None:
        self.freedom, self.regressions, codes = groups.freedom, response.regressions, groups.codes[used]
        self.random = random
        self.noises = {
            key: _noise(self.regressions[key], design.take(rows), own, codes[rows])
            for key, rows, own in response.targets(outcome)
            if rows.any() and np.ptp(codes[rows])
        }

    def sample(self, key: str, chains: Gibbs, count: int) -> tuple[np.ndarray, np.ndarray]:
        """One regression's coefficients and dispersions. Student's t allows for the doubt about the covariance."""
        regression = self.regressions[key]
        noise = self.noises.get(key, regression.likelihood.noise)
        draws, dispersions = chains.sample(replace(regression.likelihood, noise=noise), count)
        scales = np.sqrt(self.freedom / self.random.chisquare(self.freedom, (*draws.shape[:-1], 1)))
        # A lone chain follows imputations, and draws too few at a time to show their mean.
        centre = draws.mean(axis=(0, 1)) if len(draws) > 1 else regression.mode.mean
        return centre + scales * (draws - centre), dispersions


def is_function(values: np.ndarray, codes: np.ndarray) -> bool:
    """Whether rows with the same code have the same value."""
    example = np.zeros(codes.max(initial=0) + 1, values.dtype)
    example[codes] = values
    return bool((example[codes] == values).all())


def freedom_of(codes: np.ndarray, contrast: np.ndarray) -> float:
    """The degrees of freedom of an estimate that weighs the rows by `contrast`."""
    variances = np.bincount(codes, contrast**2)
    return max(float(variances.sum() ** 2 / (variances @ variances)) - 1, _LEAST_FREEDOM)


def _noise(regression: Regression, design: Design, outcome: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The `noise` of its likelihood, from each group's score under the fit to the others."""
    (_, codes, sizes), mode, labels = (
        np.unique(codes, return_inverse=True, return_counts=True),
        regression.mode,
        regression.labels,
    )
    (fitted, leverage), unit, width = regression.assessed(design), regression.unit, len(mode.mean)
    slope = {"identity": np.ones_like(fitted), "log": fitted / unit, "logit": fitted * (1 - fitted)}[regression.link]
    adding, loads = summing(codes, (outcome - fitted) / unit), np.bincount(codes, leverage)
    heavy = np.argsort(-loads, kind="stable")[:_MOST_REFITTED]
    own, grams = np.zeros((len(sizes), width)), np.zeros((len(heavy), width, width))
    mixed = ((rows, block @ regression.mixing) for rows, block in design.blocks())
    for rows, block in labels._within(design, np.eye(width)) if labels else mixed:
        own += adding[:, rows] @ block
        for group, gram in zip(heavy, grams, strict=True):
            members = codes[rows] == group
            gram += (block[members].T * slope[rows][members]) @ block[members]
    scores, root = own / (1 - loads / sizes)[:, None], mode.root / np.sqrt(mode.dispersion)
    for group, gram in zip(heavy, grams, strict=True):
        pull = gram @ root
        scores[group] = own[group] + pull @ np.linalg.solve(1.0001 * np.eye(width) - root.T @ pull, own[group] @ root)
    scores /= np.sqrt(1 - _taken_by_labels(design, codes))[:, None]
    meat = scores.T @ scores * (1 - 1 / len(scores)) / mode.dispersion
    meat += labels.meat(design, np.zeros(design.count)) if labels else 0
    return cholesky(meat, np.full(width, 1e-12))


def _taken_by_labels(design: Design, codes: np.ndarray) -> np.ndarray:
    """The share of each group's mean that absorbed labels take. More than half is counted in their own variance."""
    shares = np.zeros(codes.max() + 1)
    for places in (grouping.places for grouping in design.groupings):
        _, cells, counts = np.unique(places * len(shares) + codes, return_inverse=True, return_counts=True)
        shares = np.maximum(
            shares, np.bincount(codes, counts[cells] / np.bincount(places)[places]) / np.bincount(codes)
        )
    return np.minimum(shares, 0.5)
