"""Means that are formulas of the cells and the parameters, averaged over the draws of those."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from butfor.core.terms.input_leaves import DRAW, Dependencies
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import Term, leaves
from butfor.inference.passes.count_counterfactuals import MeanOverCounts
from butfor.inference.passes.sums_of_products import Sum, collected, separated
from butfor.inference.problem import Problem
from butfor.inference.rows import single_row
from butfor.inference.rows.grid import Grid, joined
from butfor.inference.rows.inputs import Inputs
from butfor.inference.rows.parts import Effort, Part, Recorder, batch_means
from butfor.inference.rows.tiles import Tile

MOST_BY_DEFAULT = 1 << 28  # rows times draws, beyond which the draws are thinned
_FEWEST_DRAWS = 256
_COST_OF_COUNTS = 32  # of a sum over counts, in plain formulas
_MOST_COEFFICIENTS, _BLOCK = 30_000_000, 1 << 21


def affordable_depth(effort: Effort, cost: int = 1) -> int:
    if samples := effort.options.precision.samples:
        return min(effort.depth, max(samples, effort.batches))
    return min(effort.depth, max(MOST_BY_DEFAULT // (cost * effort.rows), _FEWEST_DRAWS))


def means(problem: Problem, formulas: Sequence[Term], inputs: Inputs, effort: Effort) -> Part:
    if inputs.depth == 1 or not Dependencies().of(formulas) & DRAW:
        return _fixed(problem, formulas, inputs, effort)
    sums = [found for found in separated(formulas) if found is not None]
    if len(sums) == len(formulas) and (part := _linear_part(formulas, sums, inputs, effort)):
        return part
    grid = Grid(formulas)

    def by_draw(inputs: Inputs, summed: bool = False) -> Iterator[tuple[slice, np.ndarray]]:
        return ((rows, values) for rows, (values,) in grid.sweep(inputs, _as_numbers))

    cost = _COST_OF_COUNTS if leaves(formulas, MeanOverCounts) else grid.cost
    used = inputs.thinned(affordable_depth(effort, cost))
    recorder = Recorder(inputs, sum(term.size for term in formulas), effort.batches)
    for rows, values in by_draw(used):
        recorder.add(rows, values)
        if not recorder.kept[rows].all():
            single_row.excuse(problem, used, rows, ~np.isfinite(values).all(axis=2), effort.options)
    is_short = used.depth < inputs.depth and not effort.options.precision.samples
    return replace(recorder.part(by_draw, used.depth, "posterior", used.depth), is_short=is_short)


def _linear_part(formulas: Sequence[Term], sums: list[Sum], inputs: Inputs, effort: Effort) -> Part | None:
    """Outputs with factors of their own, as subgroups have, are taken in halves until their coefficients fit."""
    if (linear := _Linear(sums)).size * len(sums) * inputs.depth <= _MOST_COEFFICIENTS:
        return linear.part(inputs, effort)
    if not (half := len(sums) // 2):
        return None
    first = _linear_part(formulas[:half], sums[:half], inputs, effort)
    second = first and _linear_part(formulas[half:], sums[half:], inputs, effort)
    if not first or not second or not first.by_draw or not second.by_draw:
        return None
    halves = first.by_draw, second.by_draw

    def by_draw(inputs: Inputs, summed: bool) -> Iterator[tuple[slice, np.ndarray]]:
        if summed:
            return iter([(slice(0, 1), np.concatenate([next(own(inputs, True))[1] for own in halves], axis=-1))])
        return ((rows, values) for rows, (values,) in Grid(formulas).sweep(inputs, _as_numbers))

    value, stderr, deviations = (
        np.concatenate([getattr(first, name), getattr(second, name)], axis=-1)
        for name in ("value", "stderr", "deviations")
    )
    return replace(first, value=value, stderr=stderr, deviations=deviations, by_draw=by_draw)


def _as_numbers(results: list[np.ndarray], tile: Tile) -> list[np.ndarray]:
    return [joined(results, axes=2)]


def _fixed(problem: Problem, formulas: Sequence[Term], inputs: Inputs, effort: Effort) -> Part:
    value, kept = np.empty((inputs.count, sum(term.size for term in formulas))), np.ones(inputs.count, bool)
    for rows, (values,) in Grid(collected(formulas)).sweep(inputs.thinned(1), _as_numbers):
        value[rows] = values[0]
        if not np.isfinite(values).all():
            kept[rows] = np.isfinite(values[0]).all(axis=1)
            single_row.excuse(problem, inputs, rows, ~kept[None, rows], effort.options)
    return Part(inputs.where(kept), value if kept.all() else value[kept])


class _Linear:
    """Outputs that are a row's factors times a draw's coefficients, so that rows and draws need never meet."""

    def __init__(self, sums: list[Sum]) -> None:
        self.sums = sums
        factors = list(dict.fromkeys(factor for found in sums for factor in found))
        ends = np.cumsum([factor.size for factor in factors], dtype=int)
        self.places = {factor: slice(end - factor.size, end) for factor, end in zip(factors, ends, strict=True)}
        self.size = sum(factor.size for factor in factors)
        self.grid = Grid(factors)

    def coefficients(self, inputs: Inputs) -> np.ndarray:
        """Of shape (draws, outputs, factors)."""
        result = np.zeros((inputs.depth, len(self.sums), self.size))
        arrays = iter(evaluate([term for found in self.sums for term in found.values()], inputs.draws))
        for number, found in enumerate(self.sums):
            for factor in found:
                result[:, number, self.places[factor]] = next(arrays).reshape(inputs.depth, -1)
        return result

    def factors(self, inputs: Inputs, width: int) -> Iterator[tuple[slice, np.ndarray]]:
        """Blocks of shape (factors, rows), short enough for `width` numbers to be made of each row."""

        def stacked(results: list[np.ndarray], tile: Tile) -> list[np.ndarray]:
            return [np.concatenate([result.reshape(result.shape[1], -1).T for result in results])]

        step = max(_BLOCK // width, 1)
        for rows, (block,) in self.grid.sweep(inputs.repeated(1), stacked):
            for start in range(0, block.shape[1], step):
                part = block[:, start : start + step]
                yield slice(rows.start + start, rows.start + start + part.shape[1]), part

    def part(self, inputs: Inputs, effort: Effort) -> Part | None:
        """None if a factor is not a number: the formula as it was written says whether that matters."""
        if not self.size:
            return Part(inputs, np.zeros((inputs.count, len(self.sums))))
        coefficients, batches = self.coefficients(inputs), effort.batches
        if not np.isfinite(coefficients).all():
            return None
        offsets = coefficients - coefficients[0]
        mean, spread = coefficients[0] + offsets.mean(axis=0), batch_means(offsets, batches) - offsets.mean(axis=0)
        roots = np.linalg.qr(spread.swapaxes(0, 1), mode="r") / np.sqrt(batches * (batches - 1))
        value, stderr = np.empty((2, inputs.count, len(self.sums)))
        total = np.zeros(self.size)
        for rows, block in self.factors(inputs, 8 * roots.shape[0] * roots.shape[1]):
            if not np.isfinite(total := total + block.sum(axis=1)).all():
                return None
            errors = roots @ block
            value[rows], stderr[rows] = (mean @ block).T, np.sqrt(np.einsum("obr,obr->ro", errors, errors))

        def by_draw(inputs: Inputs, summed: bool) -> Iterator[tuple[slice, np.ndarray]]:
            own = self.coefficients(inputs)
            if summed:
                return iter([(slice(0, 1), (own @ total)[:, None])])
            flat, outputs = own.swapaxes(0, 1).reshape(-1, self.size).T, len(self.sums)
            return (
                (rows, (block.T @ flat).reshape(-1, outputs, inputs.depth).transpose(2, 0, 1))
                for rows, block in self.factors(inputs, inputs.depth * outputs)
            )

        return Part(inputs, value, stderr, spread @ total, by_draw, inputs.depth, "posterior", inputs.depth)
