"""A proposal that covers each row's modes, fitted by population Monte Carlo (Cappé, Douc, Guillin, Marin and Robert)."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import lookup, reduce_all
from butfor.core.terms.input_leaves import Cell
from butfor.core.terms.layout import Concatenate, take
from butfor.core.terms.term import FALSE, FLOAT, Term, constant, substitute
from butfor.inference.abduction.weights import NEVER, Likelihood
from butfor.inference.batch import Batch
from butfor.inference.execution.grid import Grid
from butfor.inference.execution.sobol import power_of_two
from butfor.inference.execution.tiles import Points, Tile
from butfor.inference.passes.defensive_mixture import Components, Mixture, defensive_mixture, ellipsoids
from butfor.inference.sampling.adaptive.absorption import Absorption
from butfor.inference.sampling.adaptive.charts import Charts
from butfor.inference.sampling.adaptive.landscape import MANY_DIMENSIONS
from butfor.inference.sampling.adaptive.modes import NARROWEST, Modes
from butfor.inference.sampling.adaptive.starts import FIRST, SECOND
from butfor.inference.sampling.proposal import Proposal
from butfor.inference.sampling.weighing import EFFECTIVE, LOG_TOTAL, Weighing

_FROM_THE_PRIOR, _SPREAD_EVENLY = 0.1, 0.2  # of the samples; the rest go by the components' masses
_IN_THE_TAILS = 0.25  # of a mode's samples, which come from its Student t
_MOST_PILOTS, _DRAWS, _POINTS, _POINTS_EACH = 8, 8, 2048, 32  # points in all, or for each component if that is more
_GOOD, _BETTER = 0.5, 1.15  # an efficiency that needs no further pilot run; and a gain that is worth one
_DROPPED = 0.05  # what the directions that are left at the prior's width may add to the variance of the log weights
_SLIGHT, _SPARED = 1e-9, 1.2  # what dropping components may leave uncovered, and multiply the variance by
_WIDEST = 4.0  # standard deviations of the prior
_UNCOVERED = 0.01  # a share of the proposal's density
_UNSEEN = 10.0  # a log weight so far below the mean, whose sample stands for too few units for the prior's to meet one


class Pilot(NamedTuple):
    """What a pilot run shows of each row."""

    efficiency: np.ndarray  # effective samples per sample
    prior_efficiency: np.ndarray  # the same, that samples from the prior would have in the long run
    missed: np.ndarray  # the most of the posterior that either search alone would not have covered


class MixtureFit:
    """Its components are the prior, each mode's normal distribution, each one's Student t, and the absorptions."""

    def __init__(self, sources: Sequence[Term], modes: Modes, absorptions: Sequence[Absorption]) -> None:
        self.sources, self.absorptions, self.searches = sources, list(absorptions), modes.searches
        self.centres, self.axes, self.widths, self.charts = modes.centres, modes.axes, modes.widths, modes.charts
        rows, self.count, size = self.centres.shape
        # In many dimensions a pilot run says less of a mode's shape than its curvature does.
        self.scales, self._is_reshaped = None, size <= MANY_DIMENSIONS
        if not self._is_reshaped:
            self.scales, self.axes, self.widths = _of_low_rank(self.axes, self.widths)
        top = modes.log_masses.max(axis=1, keepdims=True)
        masses = np.exp(modes.log_masses - np.where(top > -np.inf, top, 0.0))
        absorbed = np.full((rows, len(absorptions)), 1 / max(len(absorptions), 1))
        self.masses = _normalised(np.hstack([np.full((rows, 1), 1e-3), _normalised(masses), absorbed]))
        self.log_evidence, self._is_needed = np.full(rows, -np.inf), np.ones(self.masses.shape, bool)

    def refine(self, proposal: Proposal, batch: Batch, seed: tuple[int, ...]) -> Pilot:
        mixture, weight = self._mixture(proposal.weight)
        charts = 1 + self.charts.max() * self._is_reshaped
        (whole,) = substitute([Charts(self.sources, self.absorptions).coordinates(charts)], mixture.values)
        logs = ops.where(ops.lt(weight.log, np.inf), weight.log, NEVER)
        grid = Grid([whole, mixture.logs, FALSE, logs, weight.order])
        draws = min(batch.depth, _DRAWS) if grid.parameters else 1
        count = power_of_two(max(_POINTS, 2 * _POINTS_EACH * self.masses.shape[1]) // draws)
        weighing, found = Weighing(2, weight.order.value is None), np.zeros((3, batch.count))

        def digest(results: list[np.ndarray], tile: Tile) -> list[np.ndarray]:
            _, totals, shares, _ = weighing(results)
            return [*results[:2], totals, shares]

        rows = np.arange(batch.count)
        for pilot in range(_MOST_PILOTS):
            before, some = found[0, rows], self.given_to(batch).thinned(draws).of_rows(rows)
            for block, arrays in grid.sweep(some, digest, Points((*seed, pilot), count)):
                with np.errstate(all="ignore"):
                    found[:, rows[block]] = self._update(rows[block], *arrays)
            is_gaining = found[0, rows] > _BETTER * before
            is_poor = (found[0, rows] < _GOOD / 10) & self._is_reshaped & (pilot < _MOST_PILOTS // 2)
            if not len(rows := rows[(found[0, rows] < _GOOD) & (is_gaining | is_poor)]):
                break
        self._drop_needless()
        return Pilot(*found)

    def _drop_needless(self) -> None:
        is_real, is_used = np.split(self._is_needed[:, 1:], [self.count], axis=1)
        is_real, is_used = is_real & (self.searches > 0), is_used.any(axis=0)
        is_used |= np.isin(1 + np.arange(len(is_used)), self.charts[is_real])
        kept = (
            np.arange(len(is_real))[:, None],
            np.argsort(~is_real, axis=1, kind="stable")[:, : max(is_real.sum(axis=1).max(), 1)],
        )
        prior, modes, absorbed = np.split(self.masses, [1, 1 + self.count], axis=1)
        self.masses = _normalised(np.hstack([prior, (modes * is_real)[kept], absorbed[:, is_used]]))
        self.absorptions = list(itertools.compress(self.absorptions, is_used))
        self.centres, self.axes, self.widths = self.centres[kept], self.axes[kept], self.widths[kept]
        self.charts = np.append(0, np.cumsum(is_used))[self.charts * is_real][kept]
        self.scales = None if self.scales is None else self.scales[kept]
        self.searches, self.count = (self.searches * is_real)[kept], kept[1].shape[1]

    def applied(self, proposal: Proposal, is_single: bool) -> Proposal:
        """The same problem, sampled from the mixture. Unless it `is_single`, it reads cells that `given_to` adds."""
        mixture, weight = self._mixture(proposal.weight, is_single)
        outputs = tuple(substitute(proposal.outputs, mixture.values))
        checks = tuple(check.over(*substitute(check.terms, mixture.values)) for check in proposal.checks)
        # A distribution that is invalid only far out, such as a normal age below zero, is no more a fault than before.
        faults = [ops.not_(reduce_all("all", ops.is_finite(term))) for term in outputs if term.dtype == FLOAT]
        is_faulty = ops.any_of([*faults, *(check.failed for check in checks)])
        is_unseen = ops.lt(weight.log, ops.sub(self._terms(is_single)["log_evidence"], _UNSEEN))
        is_void = ops.and_(mixture.is_moved, ops.and_(is_faulty, is_unseen))
        return Proposal(outputs, weight._replace(log=ops.where(is_void, NEVER, weight.log)), checks, self.count)

    def given_to(self, batch: Batch) -> Batch:
        return batch.with_cells(dict(zip(self._terms(False).values(), self._arrays().values(), strict=True)))

    def _arrays(self) -> dict[str, np.ndarray]:
        found = {"shares": self._split(self._shares()), "log_evidence": self.log_evidence}
        found |= {"centres": self.centres, "axes": self.axes, "widths": self.widths}
        absorbed = np.tile(1 + np.arange(len(self.absorptions)), (len(self.charts), 1))
        found["charts"] = np.hstack([0 * self.charts[:, :1], self.charts, self.charts, absorbed])
        return found if self.scales is None else found | {"scales": self.scales}

    def _terms(self, is_single: bool) -> dict[str, Term]:
        return {
            name: constant(array[0]) if is_single else Cell(f"proposal's {name}", array.shape[1:], array.dtype)()
            for name, array in self._arrays().items()
        }

    def _shares(self) -> np.ndarray:
        """Even a slight mode gets some samples, as the quantity may be vast there."""
        is_real = np.hstack([self.searches > 0, np.ones((len(self.masses), len(self.absorptions)), bool)])
        shares = (1 - _FROM_THE_PRIOR - _SPREAD_EVENLY) * self.masses
        shares[:, 0] += _FROM_THE_PRIOR
        shares[:, 1:] += _SPREAD_EVENLY * _normalised(is_real.astype(float))
        return _normalised(shares)

    def _split(self, shares: np.ndarray) -> np.ndarray:
        prior, modes, absorbed = np.split(shares, [1, 1 + self.count], axis=1)
        return np.hstack([prior, (1 - _IN_THE_TAILS) * modes, _IN_THE_TAILS * modes, absorbed])

    def _mixture(self, weight: Likelihood, is_single: bool = False) -> tuple[Mixture, Likelihood]:
        given, charts = self._terms(is_single), Charts(self.sources, self.absorptions)
        points, in_charts = Concatenate()(*self.sources), Concatenate()(*charts.log_ratios)
        if self.charts.any():
            points = lookup(charts.coordinates(1 + self.charts.max()), take(given["charts"], 1 + np.arange(self.count)))
        around = ellipsoids(self.sources, points, given["centres"], given.get("scales"), given["axes"], given["widths"])
        ratios = Concatenate()(around.log_ratios, np.zeros(len(self.absorptions)))
        if self.absorptions:
            ratios = ops.add_logs(ratios, lookup(in_charts, take(given["charts"], np.arange(1, 1 + ratios.size))))
        first, rest = (take(ratios, own) for own in np.split(np.arange(ratios.size), [2 * self.count]))
        kinds = [around._replace(log_ratios=first), *[Components(rest, lambda _: {})] * bool(self.absorptions)]
        mixture = defensive_mixture(
            "which explanation", kinds, given["shares"], lambda chosen: charts.values(lookup(given["charts"], chosen))
        )
        weight = Likelihood(*substitute(weight, mixture.values))
        log = ops.sub(weight.log, mixture.log_ratio)
        is_void = ops.not_(substitute([charts.is_solved(lookup(given["charts"], mixture.chosen))], mixture.first)[0])
        is_void = ops.or_(is_void, ops.and_(mixture.is_moved, ops.not_(ops.lt(log, np.inf))))
        return mixture, weight._replace(log=ops.where(is_void, NEVER, log))

    def _update(
        self, rows: np.ndarray, points: np.ndarray, logs: np.ndarray, totals: np.ndarray, weights: np.ndarray
    ) -> Pilot:
        """One step of expectation-maximisation, from arrays with the axes (draws, rows, points, ...)."""
        efficiency = totals[..., EFFECTIVE].mean(axis=0) / weights.shape[2]
        self.log_evidence[rows] = totals[..., LOG_TOTAL].mean(axis=0) - np.log(weights.shape[2])
        length, weights = weights.shape[2], _normalised(weights) / len(weights)
        points, logs, weights = (np.concatenate(list(array), axis=1) for array in (points, logs, weights))
        points, logs = np.where(weights[..., None, None] > 0, points, 0.0), np.where(weights[..., None] > 0, logs, 0.0)
        top = logs.max(axis=2, keepdims=True)
        prior, normal, student, absorbed = np.split(np.exp(logs - top), 1 + self.count * np.arange(3), axis=2)
        parts = np.concatenate([prior, normal + student, absorbed], axis=2)
        # The likelihood over its mean is the weight, times the mixture's density over the prior's.
        log_ratios = np.log(weights * length * len(totals)) + top[..., 0] + np.log(parts.sum(axis=2))
        prior_efficiency = 1 / (weights * np.exp(np.minimum(log_ratios, 700))).sum(axis=1)
        parts, missed = _normalised(parts), np.zeros(len(rows))
        for search in (FIRST, SECOND):
            others = parts[..., 1 : 1 + self.count] @ ((self.searches[rows] & search) == 0)[..., None]
            missed = np.maximum(missed, (weights * (others[..., 0] > 1 - _UNCOVERED)).sum(axis=1))
        self._is_needed[rows] = _needed(parts, weights, self._shares()[rows], self.masses[rows])
        # A slight mode's tails must not claim a great one's samples, so the masses share those out.
        claims = (
            _normalised(parts * (self.masses / np.maximum(self._shares(), 1e-300))[rows, None]) * weights[..., None]
        )
        trust = (efficiency * length / (efficiency * length + 8))[:, None]
        self.masses[rows] = _normalised(claims.sum(axis=1) * trust + self.masses[rows] * (1 - trust))
        if self._is_reshaped:
            self._reshape(rows, points, claims[..., 1 : 1 + self.count].swapaxes(1, 2))
        return Pilot(efficiency, prior_efficiency, missed)

    def _reshape(self, rows: np.ndarray, points: np.ndarray, claims: np.ndarray) -> None:
        """Match each mode's moments. Its heaviest samples count alike, so that no single one decides."""
        size, points = points.shape[3], points[np.arange(len(rows))[:, None], :, self.charts[rows]]
        heavy = 4 * (size + 2)
        claims = _normalised(np.minimum(claims, np.partition(claims, -heavy, axis=2)[..., -heavy, None] + 1e-300))
        effective = claims.sum(axis=2) / np.maximum((claims**2).sum(axis=2), 1e-300)
        trust = (effective / (effective + 4 + size + size**2 / 2))[..., None]
        # In the mode's own coordinates, where rounding spares its narrowest width.
        axes, widths = self.axes[rows], self.widths[rows]
        standard = (points - self.centres[rows][:, :, None]) @ axes / widths[:, :, None]
        shift = trust * (claims[:, :, None] @ standard)[:, :, 0]
        standard -= shift[:, :, None]
        spread = (claims[..., None] * standard).swapaxes(2, 3) @ standard
        spread = np.nan_to_num(trust[..., None] * spread + (1 - trust[..., None]) * np.eye(size))
        sizes, turns = np.linalg.eigh(spread)
        roots = axes * widths[:, :, None]
        self.centres[rows] += (roots @ np.nan_to_num(shift)[..., None])[..., 0]
        self.axes[rows], widths, _ = np.linalg.svd(roots @ turns * np.sqrt(np.clip(sizes, 1e-4, 1e4))[:, :, None])
        self.widths[rows] = np.clip(widths, NARROWEST, _WIDEST)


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


def _normalised(weights: np.ndarray) -> np.ndarray:
    return weights / np.maximum(weights.sum(axis=-1, keepdims=True), 1e-300)


def _of_low_rank(axes: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
    """Nearly the same ellipsoids as scales for each element, and the few axes that differ from those.

    The scales are 1, which suits a few readings of many causes, or the elements' own widths, which suits many of each.
    """

    def cut(scales: np.ndarray, axes: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        order = np.argsort(np.abs(np.log(widths)), axis=-1)
        losses = np.cumsum(2 * np.log(np.take_along_axis(widths, order, axis=-1)) ** 2, axis=-1)
        kept = order[..., -max((losses > _DROPPED).sum(axis=-1).max(), 1) :]
        return scales, np.take_along_axis(axes, kept[:, :, None], axis=-1), np.take_along_axis(widths, kept, axis=-1)

    plain = cut(np.ones(widths.shape), axes, widths)
    if plain[2].shape[-1] <= MANY_DIMENSIONS:
        return None, *plain[1:]
    scales = 1 / np.linalg.norm(axes / widths[:, :, None], axis=-1)
    turned, stretches, _ = np.linalg.svd(axes * widths[:, :, None] / scales[..., None])
    scaled = cut(scales, turned, stretches)
    return scaled if 2 * scaled[2].shape[-1] < plain[2].shape[-1] else (None, *plain[1:])
