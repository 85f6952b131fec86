"""Fitting a mixture to each row's posterior, by population Monte Carlo (Cappé and others, 2008)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.layout import Concatenate
from butfor.core.terms.term import FALSE, Term, substitute
from butfor.inference.abduction.weights import NEVER, Likelihood
from butfor.inference.adaptation.charts import Charts
from butfor.inference.adaptation.mixture import AdaptedMixture, normalised
from butfor.inference.adaptation.modes import NARROWEST
from butfor.inference.adaptation.starts import FIRST, SECOND
from butfor.inference.batch import Batch
from butfor.inference.execution.grid import Grid
from butfor.inference.execution.sobol import power_of_two
from butfor.inference.execution.tiles import Points, Tile
from butfor.inference.proposals.weighing import EFFECTIVE, LOG_TOTAL, Weighing

_MOST_PILOTS, _DRAWS, _POINTS, _POINTS_EACH = 8, 8, 2048, 32  # points in all, or for each component if that is more
_GOOD, _BETTER = 0.5, 1.15  # an efficiency that needs no further pilot run; and a gain that is worth one
_SLIGHT, _SPARED = 1e-9, 1.2  # what dropping components may leave uncovered, and multiply the variance by
_WIDEST = 4.0  # standard deviations of the prior
_UNCOVERED = 0.01  # a share of the proposal's density


class Pilot(NamedTuple):
    """What a pilot run shows of each row."""

    efficiency: np.ndarray  # effective samples per sample
    prior_efficiency: np.ndarray  # the same, that samples from the prior would have in the long run
    missed: np.ndarray  # the most of the posterior that either search alone would not have covered


class Fitted(NamedTuple):
    mixture: AdaptedMixture
    pilot: Pilot
    weights: np.ndarray  # of the last pilot run's samples, for each row
    watched: np.ndarray  # some numbers at those

    @property
    def least_log_evidence(self) -> np.ndarray:
        """Some errors below the pilot run's estimate."""
        errors = np.sqrt((self.weights**2).sum(axis=1))
        return self.mixture.log_evidence + np.log(np.maximum(1 - 3 * errors, 0.01))


def fitted(
    mixture: AdaptedMixture,
    weight: Likelihood,
    batch: Batch,
    seed: tuple[int, ...],
    watched: Sequence[Term],
    reshapes: bool,
) -> Fitted:
    """Each row has pilot runs for as long as they improve its proposal, whose arrays are changed in place.

    Unless it `reshapes` the modes, only their masses change.
    """
    terms, weight = mixture.weighed(weight)
    refit = _Refit(mixture, reshapes)
    points = Charts(mixture.sources, mixture.absorptions).coordinates(
        1 + mixture.modes.charts.max() * refit.is_reshaped
    )
    points, numbers = substitute([points, Concatenate()(0.0, *map(ops.to_float, watched))], terms.values)
    grid = Grid(
        [points, terms.logs, numbers, FALSE, ops.where(ops.lt(weight.log, np.inf), weight.log, NEVER), weight.order]
    )
    draws = min(batch.depth, _DRAWS) if grid.parameters else 1
    count = power_of_two(max(_POINTS, 2 * _POINTS_EACH * mixture.masses.shape[1]) // draws)
    weighing, found = Weighing(3, weight.order.value is None), np.zeros((3, batch.count))
    weights, values = np.zeros((batch.count, draws * count)), np.zeros((batch.count, draws * count, numbers.size - 1))

    def digest(results: list[np.ndarray], tile: Tile) -> list[np.ndarray]:
        _, totals, shares, _ = weighing(results)
        return [totals, normalised(np.asarray(shares)) / draws, *results[:3]]

    rows = np.arange(batch.count)
    for pilot in range(_MOST_PILOTS):
        before, some = found[0, rows], mixture.given_to(batch).thinned(draws).of_rows(rows)
        for block, (totals, *arrays) in grid.sweep(some, digest, Points((*seed, pilot), count)):
            own, (shares, *arrays, seen) = rows[block], (np.concatenate(list(array), axis=1) for array in arrays)
            with np.errstate(all="ignore"):
                found[:, own], weights[own], values[own] = (
                    refit.step(own, totals, shares, *arrays),
                    shares,
                    seen[..., 1:],
                )
        is_gaining = found[0, rows] > _BETTER * before
        is_poor = (found[0, rows] < _GOOD / 10) & refit.is_reshaped & (pilot < _MOST_PILOTS // 2)
        if not len(rows := rows[(found[0, rows] < _GOOD) & (is_gaining | is_poor)]):
            break
    return Fitted(mixture.only(refit.is_needed), Pilot(*found), weights, values)


class _Refit:
    def __init__(self, mixture: AdaptedMixture, is_reshaped: bool) -> None:
        self.mixture, self.is_needed, self.is_reshaped = mixture, np.ones(mixture.masses.shape, bool), is_reshaped

    def step(
        self, rows: np.ndarray, totals: np.ndarray, weights: np.ndarray, points: np.ndarray, logs: np.ndarray
    ) -> Pilot:
        """Of expectation-maximisation. The totals are by draw and row, and the rest by row and sample."""
        modes, masses, count = self.mixture.modes, self.mixture.masses, self.mixture.count
        length = weights.shape[1] // len(totals)
        efficiency = totals[..., EFFECTIVE].mean(axis=0) / length
        self.mixture.log_evidence[rows] = totals[..., LOG_TOTAL].mean(axis=0) - np.log(length)
        points, logs = np.where(weights[..., None, None] > 0, points, 0.0), np.where(weights[..., None] > 0, logs, 0.0)
        top = logs.max(axis=2, keepdims=True)
        prior, normal, student, absorbed = np.split(np.exp(logs - top), 1 + count * np.arange(3), axis=2)
        parts = np.concatenate([prior, normal + student, absorbed], axis=2)
        # The likelihood over its mean is the weight, times the mixture's density over the prior's.
        log_ratios = np.log(weights * length * len(totals)) + top[..., 0] + np.log(parts.sum(axis=2))
        prior_efficiency = 1 / (weights * np.exp(np.minimum(log_ratios, 700))).sum(axis=1)
        parts, missed = normalised(parts), np.zeros(len(rows))
        for search in (FIRST, SECOND):
            others = parts[..., 1 : 1 + count] @ ((modes.searches[rows] & search) == 0)[..., None]
            missed = np.maximum(missed, (weights * (others[..., 0] > 1 - _UNCOVERED)).sum(axis=1))
        self.is_needed[rows] = _needed(parts, weights, self.mixture.shares[rows], masses[rows])
        # A slight mode's tails must not claim a great one's samples, so the masses share those out.
        claims = normalised(parts * (masses / np.maximum(self.mixture.shares, 1e-300))[rows, None]) * weights[..., None]
        trust = (efficiency * length / (efficiency * length + 8))[:, None]
        masses[rows] = normalised(claims.sum(axis=1) * trust + masses[rows] * (1 - trust))
        if self.is_reshaped:
            own = (claims * (parts > _UNCOVERED))[..., 1 : 1 + count]  # or a mode with few samples drifts to another
            self._reshape(rows, points, own.swapaxes(1, 2))
        return Pilot(efficiency, prior_efficiency, missed)

    def _reshape(self, rows: np.ndarray, points: np.ndarray, claims: np.ndarray) -> None:
        """Match each mode's moments. Its heaviest samples count alike, so that no single one decides."""
        modes = self.mixture.modes
        size, points = modes.widths.shape[2], points[np.arange(len(rows))[:, None], :, modes.charts[rows]]
        heavy = 4 * (size + 2)
        claims = np.minimum(claims, np.partition(claims, -heavy, axis=2)[..., -heavy, None] + 1e-290)
        claims = normalised(claims)
        effective = claims.sum(axis=2) / np.maximum((claims**2).sum(axis=2), 1e-300)
        trust = (effective / (effective + 4 + size + size**2 / 2))[..., None]
        # In the mode's own coordinates, where rounding spares its narrowest width.
        axes, widths = modes.axes[rows], modes.widths[rows]
        scales = np.ones((*widths.shape[:2], 1)) if modes.scales is None else modes.scales[rows]
        offsets = (points - modes.centres[rows][:, :, None]) / scales[:, :, None]
        standard, growth = offsets @ axes, np.ones(trust.shape)
        if modes.scales is not None:  # all the other directions grow alike
            across = ((offsets**2).sum(axis=3) - (standard**2).sum(axis=3)) / (points.shape[3] - size)
            growth = np.sqrt(1 + trust * ((claims * across).sum(axis=2, keepdims=True) - 1))
            modes.scales[rows] *= growth
        standard /= widths[:, :, None]
        shift = trust * (claims[:, :, None] @ standard)[:, :, 0]
        standard -= shift[:, :, None]
        spread = (claims[..., None] * standard).swapaxes(2, 3) @ standard
        spread = np.nan_to_num(trust[..., None] * spread + (1 - trust[..., None]) * np.eye(size))
        sizes, turns = np.linalg.eigh(spread)
        roots = axes * widths[:, :, None]
        modes.centres[rows] += scales * (roots @ np.nan_to_num(shift)[..., None])[..., 0]
        roots = roots @ turns * np.sqrt(np.clip(sizes, 1e-4, 1e4))[:, :, None]
        modes.axes[rows], widths, _ = np.linalg.svd(roots, full_matrices=False)
        modes.widths[rows] = np.clip(widths / growth, NARROWEST, _WIDEST)


def _needed(parts: np.ndarray, weights: np.ndarray, shares: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """Which components the others cannot stand in for, trying the slightest first.

    `parts` are what each has of the mixture's density at each sample.
    """
    rows, is_needed = np.arange(len(parts)), np.ones(shares.shape, bool)
    density, total = np.ones(weights.shape), np.ones(len(parts))
    least = (squares := weights**2).sum(axis=1)
    is_telling = least < 1 / (2 * _POINTS_EACH)  # a pilot run with so few effective samples may have met no need of one
    for place in 1 + np.argsort(masses[:, 1:], axis=1).T:
        thinner, less = np.maximum(density - parts[rows, :, place], 1e-300), total - shares[rows, place]
        variance = less * (squares / thinner).sum(axis=1)
        is_spare = (
            is_telling & (variance < _SPARED * least) & ((weights * (thinner < _UNCOVERED)).sum(axis=1) < _SLIGHT)
        )
        density[is_spare], total[is_spare], is_needed[rows, place] = thinner[is_spare], less[is_spare], ~is_spare
        least = np.where(is_spare, np.minimum(least, variance), least)
    return is_needed
