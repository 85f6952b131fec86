"""The chance of a single problem's evidence: the mean weight of samples from a proposal that covers its posterior."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from butfor.core.terms.term import TRUE
from butfor.inference.execution.grid import Digested
from butfor.inference.parts import Effort, standard_error
from butfor.inference.problem import Problem
from butfor.inference.proposals.sampler import Sampler
from butfor.inference.sampling.accumulators import Layout, Moments
from butfor.inference.sampling.importance_sampling import sampled
from butfor.inference.sampling.stopping import shortfalls


class MarginalLikelihood(NamedTuple):
    log: float
    error: float  # of the log, and so relative
    method: str
    samples: int
    is_short: bool


class _MeanWeight(Moments):
    """An `atol` is for the log, or else for the weight times exp(`log_unit`)."""

    def __init__(self, log_unit: float | None, layout: Layout) -> None:
        super().__init__(np.ones(1, bool), 0, layout)
        self.log_unit, self.counts = log_unit, np.zeros(layout.groups)

    def add(self, tiles: Iterable[Digested], rows: np.ndarray, groups: np.ndarray, points: int) -> None:
        self.counts += points * np.bincount(groups, minlength=len(self.counts))
        super().add(tiles, rows, groups, points)

    @property
    def relative_error(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            deviations = self.weights / self.weights.sum() - (self.counts / self.counts.sum())[:, None]
            return np.hypot(standard_error(deviations * len(self.counts)), 2 / self.effective)

    def shortfalls(self, atol: float | None) -> np.ndarray:
        if not atol or self.log_unit is None:
            return shortfalls(self.relative_error, 1.0, atol)
        return shortfalls(self.relative_error * np.exp(self.log_evidence(self.counts.sum()) + self.log_unit), 1.0, atol)


def marginal_likelihood(problem: Problem, effort: Effort, log_unit: float | None) -> MarginalLikelihood:
    """By default to 1% of itself. `log_unit` is None if `atol` is for its log."""
    sampler = Sampler.of(replace(problem, outputs=(TRUE,)), boost=False)
    run = sampled(sampler, effort, functools.partial(_MeanWeight, log_unit))
    log = (
        run.totals.log_evidence(run.samples).item()
        if run.sampler.is_weighted
        else float(sampler.plain.weight.log.fixed)
    )
    return MarginalLikelihood(log, run.totals.relative_error.item(), run.method, int(run.samples[0]), run.is_short)
