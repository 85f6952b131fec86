"""Self-normalised importance sampling for many units, with weights normalised within each row and posterior draw."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from butfor.core.terms.input_leaves import Dependencies
from butfor.core.terms.term import BOOL, Term
from butfor.inference.batch import Batch, Selection
from butfor.inference.execution.grid import Grid, joined
from butfor.inference.execution.sobol import power_of_two
from butfor.inference.execution.tiles import Condensing, Points
from butfor.inference.parts import Effort, Part, Recorder, batch_means, standard_error
from butfor.inference.passes.conditional_means import sampled_features
from butfor.inference.passes.rare_events import reaching_tails
from butfor.inference.planning import one_by_one
from butfor.inference.problem import Problem
from butfor.inference.sampling.adaptive_proposal import AdaptiveProposal
from butfor.inference.sampling.proposal import Proposal, propose
from butfor.inference.sampling.stopping import shortfalls
from butfor.inference.sampling.streams import Stream

_FIRST_ROUND, MOST_BY_DEFAULT = 1 << 20, 1 << 26  # samples, in all rows together
_FEWEST, _MOST_FOR_A_ROW = 256, 1 << 21
USUAL_SAMPLES = 1 << 14  # for each row: they give an error below 1% of a standard deviation
LEAST_EFFECTIVE = 100  # samples for each row and draw
_WEIGHTED_POINTS = (256, 2048, 16384)  # in each of two replicates
_MOST_POINTS = 1 << 15
_POINTS_FOR_SPREAD, _DRAWS_FOR_SPREAD = 4096, 1000
_FEWER_POINTS, _DRAWS_FOR_A_TRIAL, _SPREAD_ERROR = (256, 1024, 4096), 16, 0.06
_FEWER_FOR_A_ROW = (128, 256, 1024)
_COSTLY, _MOST_COSTLY = 40, 1 << 17  # features in one sample, and such samples of a row


class Sampler:
    """A proposal's outputs and weights on a grid."""

    def __init__(self, proposal: Proposal, is_costly: bool) -> None:
        self.proposal, self.is_costly, weight = proposal, is_costly, proposal.weight
        self.is_weighted = not all(map(Dependencies().is_known, (weight.log, weight.order)))
        self.grid = Grid(
            [*proposal.outputs, proposal.failed, *((weight.log, weight.order) if self.is_weighted else ())]
        )
        self.means = _Means(len(proposal.outputs), weight.order.value is None)

    @staticmethod
    def of(problem: Problem, boost: bool) -> Sampler:
        relevant = problem.parted()[0]
        # Costly samples are drawn no more often than the usual error needs, and weights would take many more of them.
        is_costly = sampled_features(relevant.terms) > _COSTLY
        return Sampler(propose(relevant, boost and not is_costly), is_costly)

    def adapted(self, batch: Batch, seed: int) -> tuple[Sampler, Batch] | None:
        adaptive = AdaptiveProposal.of(self.proposal)
        return (Sampler(adaptive.proposal, self.is_costly), adaptive.taken(batch, seed)) if adaptive else None


@dataclass(frozen=True)
class _Means(Condensing):
    outputs: int
    has_orders: bool

    def weigh(self, results: list[np.ndarray]) -> tuple[np.ndarray | None, np.ndarray]:
        """The weight of each point, with a largest of 1, and for each row and draw whether something is amiss."""
        failed, *weight = results[self.outputs :]
        xp = failed.__array_namespace__()
        if not weight:
            return None, xp.asarray(failed.any(axis=2))
        logs, orders = weight
        wrong = ((failed & (logs != -np.inf)) | ~(logs < np.inf)).any(axis=2)
        if self.has_orders:  # a point mass outranks a density
            lowest = orders.min(axis=2, keepdims=True, where=logs > -np.inf, initial=np.inf)
            logs = xp.where(orders == lowest, logs, -np.inf)
        return xp.exp(logs - logs.max(axis=2, keepdims=True)), wrong

    def condense(self, results: list[np.ndarray]) -> list[np.ndarray]:
        """For each draw and row: means, variances, the effective sample size, and whether something is amiss."""
        values, (weights, wrong) = joined(results[: self.outputs], axes=3), self.weigh(results)
        xp = values.__array_namespace__()
        if weights is None:
            means = xp.einsum("drpk->drk", values) / values.shape[2]
            offsets = values - means[:, :, None]
            variances = xp.einsum("drpk,drpk->drk", offsets, offsets) / values.shape[2]
            return [means, variances, xp.full(wrong.shape, np.inf), wrong | ~xp.isfinite(means).all(axis=2)]
        if xp is not np or not np.isfinite(values).all():
            wrong |= ((weights > 0) & ~xp.isfinite(values).all(axis=3)).any(axis=2)
            values = xp.where(weights[..., None] > 0, values, 0.0)
        halves = weights.reshape(*weights.shape[:2], 2, 1, -1)
        sums, totals = (halves @ values.reshape(*halves.shape[:3], -1, values.shape[3]))[..., 0, :], halves.sum(axis=4)
        # The jackknife: a ratio's bias, unlike its noise, would not average out over rows and draws.
        means = 2 * sums.sum(axis=2) / totals.sum(axis=2) - (sums / totals).mean(axis=2)
        squares = weights[:, :, None] @ (values - means[:, :, None]) ** 2
        return [means, squares[:, :, 0] / totals.sum(axis=2), effective(weights), wrong]


def effective(weights: np.ndarray) -> np.ndarray:
    xp = weights.__array_namespace__()
    return xp.nan_to_num(weights.sum(axis=2) ** 2 / xp.einsum("drp,drp->dr", weights, weights))


def means(problem: Problem, outputs: Sequence[Term], batch: Batch, effort: Effort) -> Iterator[Part]:
    """`outputs` have the same means as the problem's own.

    Each row is sampled until its error is small. One whose weights collapse gets an adapted proposal, then more points
    for each draw, and in the end an engine of its own.
    """
    events = np.concatenate([np.full(term.size, term.dtype == BOOL) for term in problem.outputs])
    quantities = [output for output, own in zip(outputs, problem.outputs, strict=True) if own.dtype != BOOL]
    problem = replace(problem, outputs=tuple(outputs))
    relevant = problem.parted()[0]
    reaching = reaching_tails(relevant, quantities, "The mean", batch.examples(quantities))
    sampler, asked = Sampler.of(reaching, boost=True), effort.options.precision.samples
    most = asked or min(
        max(MOST_BY_DEFAULT // effort.rows, _FEWEST), _MOST_COSTLY if sampler.is_costly else _MOST_FOR_A_ROW
    )
    if reaching is not relevant:  # the samples now vary far less than the quantity, and would be refined without need
        most = asked or min(most, USUAL_SAMPLES)
    enough = USUAL_SAMPLES * (1 if sampler.is_costly else 4)
    first = asked or min(max(_FIRST_ROUND // effort.rows, 2048), enough, most)
    from_prior, waiting = sampler, [(sampler, batch, 0, first)]
    while waiting:
        sampler, batch, stage, wanted = waiting.pop()
        if stage == len(_WEIGHTED_POINTS):
            yield one_by_one.sampled_means(problem, batch, effort)
            continue
        run = _Round(sampler, batch, effort, stage, wanted)
        is_last = 1.5 * run.samples >= most or (run.has_every_draw and run.samples >= enough)
        part, collapsed, rough = run.part(problem, events, keep_rough=is_last)
        yield replace(part, is_short=is_last and not asked and run.samples < USUAL_SAMPLES and bool(rough.any()))
        can_adapt = sampler is from_prior and collapsed.any()
        if can_adapt and (adapted := from_prior.adapted(batch.where(collapsed > 0), effort.options.precision.seed)):
            waiting.append((*adapted, 0, wanted))
        else:
            for following in np.unique(collapsed[collapsed > 0]):
                waiting.append((sampler, batch.where(collapsed == following), int(following), wanted))
        if rough.any() and not is_last:
            more = min(4 * run.samples, most, max(enough, run.for_every_draw))
            waiting.append((sampler, batch.where(rough), stage, more))


class _Round:
    """About `wanted` samples for each row, shared out between draws of the parameters and points of noise."""

    def __init__(self, sampler: Sampler, batch: Batch, effort: Effort, stage: int, wanted: int) -> None:
        self.sampler, self.batch, self.effort, self.stage = sampler, batch, effort, stage
        self.has_parameters = bool(sampler.grid.parameters) and batch.depth > 1
        self.least, replicates = (_WEIGHTED_POINTS[stage], 2) if sampler.is_weighted else (8, 1)
        depth = min(max(math.ceil(wanted / (self.least * replicates)), effort.groups), batch.depth)
        self.used = batch.thinned(depth) if self.has_parameters else batch.of_draws(np.zeros(effort.groups, int))
        self.has_every_draw = self.has_parameters and depth == batch.depth
        self.for_every_draw = batch.depth * self.least * replicates if self.has_parameters else _MOST_FOR_A_ROW
        count = power_of_two(max(2 * math.ceil(wanted / (self.used.depth * replicates)) - 1, self.least))
        seed = (effort.options.precision.seed, Stream.ROW_MEANS, stage, wanted, batch.first)
        self.points = Points(seed, min(count, _MOST_POINTS), replicates * max(count // _MOST_POINTS, 1))
        self.samples = self.used.depth * self.points.count * self.points.replicates

    def part(self, problem: Problem, events: np.ndarray, keep_rough: bool) -> tuple[Part, np.ndarray, np.ndarray]:
        """Also the next stage for each row whose weights collapsed, and which rows have too large an error."""
        recorder = Recorder(self.batch, len(events), self.effort.groups)
        collapsed, rough = np.zeros(self.batch.count, int), np.zeros(self.batch.count, bool)
        for rows, (values, variances, worth, wrong) in self.sampler.grid.sweep(
            self.used, self.sampler.means, self.points
        ):
            one_by_one.excuse(problem, self.used, rows, wrong, self.effort.options)
            worst, is_wrong = worth.min(axis=0), wrong.any(axis=0)
            is_hopeless = np.maximum(worst, 1) * _WEIGHTED_POINTS[-1] / self.points.count < LEAST_EFFECTIVE / 2
            following = np.where(is_hopeless, len(_WEIGHTED_POINTS), self.stage + 1)
            collapsed[rows] = np.where((worst < LEAST_EFFECTIVE) & ~is_wrong, following, 0)
            values[:, (worst < LEAST_EFFECTIVE) | is_wrong] = np.nan
            mean, groups = values.mean(axis=0), batch_means(values, self.effort.groups)
            variance = np.where(events, mean * (1 - mean), variances.mean(axis=0) + values.var(axis=0))
            deviation = np.sqrt(np.maximum(variance, 0)) + 1e-10 * np.abs(mean)  # so that rounding is no error
            rough[rows] = (shortfalls(standard_error(groups - groups.mean(axis=0)), deviation) > 1).any(axis=1)
            values[:, rough[rows] & (not keep_rough)] = np.nan
            recorder.add(rows, values)
        by_draw = functools.partial(_by_draw, self.sampler, replace(self.points, count=self.least))
        samples = self.samples if self.sampler.grid.sources else self.used.depth
        depth = min(self.batch.depth, _DRAWS_FOR_SPREAD // (1 + self.sampler.is_costly))
        return recorder.part(by_draw if self.has_parameters else None, depth, "sample", samples), collapsed, rough


def _by_draw(sampler: Sampler, least: Points, batch: Batch, summed: bool) -> Iterator[tuple[Selection, np.ndarray]]:
    """All draws have the same noise here, so that its error does not pass for the spread of the parameters."""
    in_all = 4 * _POINTS_FOR_SPREAD // ((4 if sampler.is_weighted else 16) if sampler.is_costly else 1)
    count = power_of_two(max(in_all // batch.count, 1)) if summed else _POINTS_FOR_SPREAD
    count = max(count // 2, least.count) if sampler.is_weighted else count
    points = Points((*least.seed, Stream.ROW_INTERVALS), count, 2 if sampler.is_weighted else 1, common=True)
    counts = np.broadcast_to(_fewest_points(sampler, points, batch, summed), batch.count).copy()
    for own in sorted({*counts.tolist(), count}):
        if not len(chosen := np.flatnonzero(counts == own)):
            continue
        some = batch.where(counts == own)
        for rows, (values, _, worth, wrong) in sampler.grid.sweep(some, sampler.means, replace(points, count=own)):
            unsound = (wrong | (worth < LEAST_EFFECTIVE / 4)).any(axis=0)
            if unsound.any() and own == count:
                raise one_by_one.no_spread(batch, chosen[rows][unsound])
            counts[chosen[rows][unsound]] = count
            yield chosen[rows][~unsound], values[:, ~unsound]


def _fewest_points(sampler: Sampler, points: Points, batch: Batch, summed: bool) -> np.ndarray:
    """For each row or for their sum. Fewer will do if, on a few draws, they move it just as all the points do."""
    few, fewest = batch.thinned(_DRAWS_FOR_A_TRIAL), np.full(1 if summed else batch.count, points.count)

    def moves(count: int) -> tuple[np.ndarray, np.ndarray]:
        blocks = [found for _, found in sampler.grid.sweep(few, sampler.means, replace(points, count=count))]
        values, _, worth, _ = (np.concatenate(parts, axis=1) for parts in zip(*blocks, strict=True))
        values = values.sum(axis=1, keepdims=True) if summed else values
        return values - values.mean(axis=0), worth.min(axis=None if summed else 0) >= LEAST_EFFECTIVE

    counts = [count for count in (_FEWER_POINTS if summed else _FEWER_FOR_A_ROW) if count < points.count]
    if not counts or batch.depth < 8 * _DRAWS_FOR_A_TRIAL:
        return fewest
    wanted, _ = moves(points.count)
    for count in counts:
        found, is_sound = moves(count)
        # Error that is independent of the moves adds to their spread only by its square.
        spread = wanted.std(axis=0)
        errors = np.maximum(np.abs(found.std(axis=0) - spread), (found - wanted).std(axis=0) / 4)
        fewest[is_sound & (errors <= _SPREAD_ERROR * spread + 1e-14).all(axis=1) & (fewest > count)] = count
        if (fewest < points.count).all():
            break
    return fewest
