"""Means that are formulas of the cells and the parameters, averaged over the draws of those."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.input_leaves import varying
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import DRAW, Term, leaves
from butfor.inference.batch import Batch
from butfor.inference.execution.grid import Grid, joined
from butfor.inference.execution.tiles import Tile
from butfor.inference.parts import Effort, Part, Recorder, batch_means, divisor_of
from butfor.inference.passes.count_counterfactuals import MeanOverCounts
from butfor.inference.passes.sums_of_products import OneHot, Sum, collected, separated
from butfor.inference.planning import one_by_one
from butfor.inference.problem import Problem

MOST_BY_DEFAULT = 1 << 28  # rows times draws, beyond which the draws are thinned
_FEWEST_DRAWS = 256  # with fewer, the ends of a 95% interval would rest on a handful
_COST_OF_COUNTS = 32  # of a sum over counts, in plain formulas
_MOST_COEFFICIENTS, _BLOCK = 30_000_000, 1 << 21  # numbers held at once: 240 MB, and 16 MB


def affordable_depth(effort: Effort, cost: int = 1) -> int:
    if samples := effort.options.precision.samples:
        return min(effort.depth, max(samples, effort.groups))
    return min(effort.depth, max(MOST_BY_DEFAULT // (cost * effort.rows), _FEWEST_DRAWS))


def means(problem: Problem, formulas: Sequence[Term], batch: Batch, effort: Effort) -> Part:
    if batch.depth == 1 or not varying(formulas) & DRAW:
        return _fixed(problem, formulas, batch, effort)
    sums = [found for found in separated(formulas) if found is not None]
    if len(sums) == len(formulas) and (part := _linear_part(formulas, sums, batch, effort)):
        return part
    grid = Grid(formulas)

    def by_draw(batch: Batch, summed: bool = False) -> Iterator[tuple[slice, np.ndarray]]:
        return ((rows, values) for rows, (values,) in grid.sweep(batch, _as_numbers))

    cost = _COST_OF_COUNTS if leaves(formulas, MeanOverCounts) else grid.cost
    used = batch.thinned(affordable_depth(effort, cost))
    recorder = Recorder(batch, sum(term.size for term in formulas), effort.groups)
    for rows, values in by_draw(used):
        recorder.add(rows, values)
        if not recorder.kept[rows].all():
            one_by_one.excuse(problem, used, rows, ~np.isfinite(values).all(axis=2), effort.options)
    is_short = used.depth < batch.depth and not effort.options.precision.samples
    return replace(recorder.part(by_draw, used.depth, "posterior", used.depth), is_short=is_short)


def _linear_part(formulas: Sequence[Term], sums: list[Sum], batch: Batch, effort: Effort) -> Part | None:
    """Outputs with factors of their own, as subgroups have, are taken in halves until their coefficients fit."""
    linear = _Linear(sums)
    # One output's coefficients for groups take no more room than the draws that they come from.
    if (linear.size * len(sums) if len(sums) > 1 else linear.dense) * batch.depth <= _MOST_COEFFICIENTS:
        return linear.part(batch, effort)
    if not (half := len(sums) // 2):
        return None
    first = _linear_part(formulas[:half], sums[:half], batch, effort)
    second = first and _linear_part(formulas[half:], sums[half:], batch, effort)
    if not first or not second or not first.by_draw or not second.by_draw:
        return None
    halves = first.by_draw, second.by_draw

    def by_draw(batch: Batch, summed: bool) -> Iterator[tuple[slice, np.ndarray]]:
        if summed:
            return iter([(slice(0, 1), np.concatenate([next(own(batch, True))[1] for own in halves], axis=-1))])
        return ((rows, values) for rows, (values,) in Grid(formulas).sweep(batch, _as_numbers))

    value, stderr, deviations = (
        np.concatenate([getattr(first, name), getattr(second, name)], axis=-1)
        for name in ("value", "stderr", "deviations")
    )
    return replace(first, value=value, stderr=stderr, deviations=deviations, by_draw=by_draw)


def _as_numbers(results: list[np.ndarray], tile: Tile) -> list[np.ndarray]:
    return [joined(results, axes=2)]


def _fixed(problem: Problem, formulas: Sequence[Term], batch: Batch, effort: Effort) -> Part:
    value, kept = np.empty((batch.count, sum(term.size for term in formulas))), np.ones(batch.count, bool)
    for rows, (values,) in Grid(collected(formulas)).sweep(batch.thinned(1), _as_numbers):
        value[rows] = values[0]
        if not np.isfinite(values).all():
            kept[rows] = np.isfinite(values[0]).all(axis=1)
            one_by_one.excuse(problem, batch, rows, ~kept[None, rows], effort.options)
    return Part(batch.where(kept), value if kept.all() else value[kept])


class _Factors(NamedTuple):
    """A matrix of factors by rows. Under its `dense` part, each row has a few `weights`, at `places`."""

    dense: np.ndarray
    places: np.ndarray
    weights: np.ndarray

    def total(self, size: int) -> np.ndarray:
        found = np.bincount(self.places.ravel(), self.weights.ravel(), size).astype(float)
        found[: len(self.dense)] = self.dense.sum(axis=1)
        return found

    def under(self, coefficients: np.ndarray) -> np.ndarray:
        flat = coefficients.reshape(-1, coefficients.shape[-1])
        found = flat[:, : len(self.dense)] @ self.dense
        for places, weights in zip(self.places, self.weights, strict=True):
            found += flat.take(places, axis=1) * weights
        return found.reshape(*coefficients.shape[:-1], -1)


class _Linear:
    """Outputs that are a row's factors times a draw's coefficients, so that rows and draws need never meet."""

    def __init__(self, sums: list[Sum]) -> None:
        self.sums = sums
        factors = list(dict.fromkeys(factor for found in sums for factor in found))
        self.picks = [factor for factor in factors if isinstance(factor.op, OneHot)]
        dense = [factor for factor in factors if factor not in self.picks]
        factors = [*dense, *self.picks]
        ends = np.cumsum([factor.size for factor in factors], dtype=int)
        self.places = {factor: slice(end - factor.size, end) for factor, end in zip(factors, ends, strict=True)}
        self.size, self.dense = (sum(factor.size for factor in some) for some in (factors, dense))
        self.grid = Grid([*dense, *(ops.to_float(arg) for pick in self.picks for arg in pick.args)])

    def coefficients(self, batch: Batch) -> np.ndarray:
        """Of shape (draws, outputs, factors)."""
        result = np.zeros((batch.depth, len(self.sums), self.size))
        arrays = iter(evaluate([term for found in self.sums for term in found.values()], batch.draws))
        for number, found in enumerate(self.sums):
            for factor in found:
                result[:, number, self.places[factor]] = next(arrays).reshape(batch.depth, -1)
        return result

    def factors(self, batch: Batch, width: int) -> Iterator[tuple[slice, _Factors]]:
        """Blocks of rows, short enough for `width` numbers to be made of each row."""

        def stacked(results: list[np.ndarray], tile: Tile) -> list[np.ndarray]:
            return [np.concatenate([result.reshape(result.shape[1], -1).T for result in results])]

        step = max(_BLOCK // width, 1)
        starts = np.array([self.places[pick].start for pick in self.picks], int)[:, None]
        lengths = np.array([pick.size for pick in self.picks], int)[:, None]
        for rows, (block,) in self.grid.sweep(batch.repeated(1), stacked):
            for start in range(0, block.shape[1], step):
                part = block[:, start : start + step]
                places = starts + np.clip(part[self.dense :: 2].astype(int), 0, lengths - 1)
                factors = _Factors(part[: self.dense], places, part[self.dense + 1 :: 2])
                yield slice(rows.start + start, rows.start + start + part.shape[1]), factors

    def part(self, batch: Batch, effort: Effort) -> Part | None:
        """None if a factor is not a number: the formula as it was written says whether that matters."""
        if not self.size:
            return Part(batch, np.zeros((batch.count, len(self.sums))))
        coefficients, groups = self.coefficients(batch), effort.groups
        if not np.isfinite(coefficients).all():
            return None
        offsets = coefficients - coefficients[0]
        mean, spread = coefficients[0] + offsets.mean(axis=0), batch_means(offsets, groups) - offsets.mean(axis=0)
        roots = np.linalg.qr(spread.swapaxes(0, 1), mode="r") / np.sqrt(groups * divisor_of(groups))
        value, stderr = np.empty((2, batch.count, len(self.sums)))
        total = np.zeros(self.size)
        for rows, block in self.factors(batch, 8 * roots.shape[0] * roots.shape[1]):
            if not np.isfinite(total := total + block.total(self.size)).all():
                return None
            errors = block.under(roots)
            value[rows], stderr[rows] = block.under(mean).T, np.sqrt(np.einsum("obr,obr->ro", errors, errors))

        def by_draw(batch: Batch, summed: bool) -> Iterator[tuple[slice, np.ndarray]]:
            own = self.coefficients(batch)
            if summed:
                return iter([(slice(0, 1), (own @ total)[:, None])])
            flat, outputs = own.reshape(-1, self.size), len(self.sums)
            return (
                (rows, block.under(flat).reshape(batch.depth, outputs, -1).swapaxes(1, 2))
                for rows, block in self.factors(batch, batch.depth * outputs)
            )

        return Part(batch, value, stderr, spread @ total, by_draw, batch.depth, "posterior", batch.depth)
