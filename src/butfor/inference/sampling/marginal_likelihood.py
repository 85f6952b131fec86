"""The evidence's probability or density: the mean weight of samples from a proposal that covers its posterior."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from butfor.inference.batch import Batch
from butfor.inference.execution.grid import Digested
from butfor.inference.parts import Effort, Part, standard_error
from butfor.inference.proposals.sampler import Sampler
from butfor.inference.sampling import importance_sampling
from butfor.inference.sampling.accumulators import Layout, Moments
from butfor.inference.sampling.runs import Judge, Run
from butfor.inference.sampling.stopping import shortfalls


class _MeanWeight(Moments):
    """Over the draws of the parameters too. An `atol` is for the log, or else for the weight times exp(`log_unit`)."""

    def __init__(self, log_unit: float | None, layout: Layout) -> None:
        super().__init__(np.ones(1, bool), 0, layout._replace(pooled=True))
        self.log_unit, self.counts = log_unit, np.zeros(self.weights.shape)

    def add(self, tiles: Iterable[Digested], rows: np.ndarray, groups: np.ndarray, points: int) -> None:
        self.counts[:, rows] += points * np.bincount(groups, minlength=len(self.counts))[:, None]
        super().add(tiles, rows, groups, points)

    @property
    def relative_error(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            deviations = self.weights / self.weights.sum(axis=0) - self.counts / self.counts.sum(axis=0)
            return np.hypot(standard_error(deviations * len(self.counts)), 2 / self.effective)

    def shortfalls(self, atol: float | None) -> np.ndarray:
        if not atol or self.log_unit is None:
            return shortfalls(self.relative_error, 1.0, atol)
        scale = np.exp(self.log_evidence(self.counts.sum(axis=0)) + self.log_unit)
        return shortfalls(self.relative_error * scale, 1.0, atol)


def of_one(sampler: Sampler, effort: Effort, log_unit: float | None) -> Part:
    """Its log, by default to 1% of itself. `log_unit` is None if `atol` is for the log."""
    return _part(importance_sampling.sampled(sampler, effort, functools.partial(_MeanWeight, log_unit)))


def of_rows(
    prior: Sampler, batch: Batch, effort: Effort, judge: Judge, log_unit: float | None
) -> Iterator[Part | Batch]:
    """The same for a batch: parts, and the rows that it hands back."""

    def start(sampler: Sampler, batch: Batch, **how: Any) -> Run[_MeanWeight]:
        (run := Run(sampler, batch, effort, functools.partial(_MeanWeight, log_unit), judge, **how)).fill()
        return run

    for found in importance_sampling.attempts(prior, batch, start):
        if isinstance(found, Run | Batch):
            yield _part(found) if isinstance(found, Run) else found


def _part(run: Run[_MeanWeight]) -> Part:
    value, stderr = (own[run.kept, None] for own in (run.totals.log_evidence(run.samples), run.totals.relative_error))
    samples = int(run.samples[run.kept].min(initial=run.samples.max()))
    return Part(run.batch.where(run.kept), value, stderr, method=run.method, samples=samples, is_short=run.is_short)
