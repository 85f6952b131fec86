"""A new unit, whose covariates are those of a training row. Evidence makes some rows likelier than others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from butfor.core.data.columns import Rows
from butfor.core.families import WHOLE_UNIFORM
from butfor.core.terms import ops
from butfor.core.terms.arrays import lookup, reduce_all
from butfor.core.terms.input_leaves import Cell
from butfor.core.terms.noise_terms import Draw, noise
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import ROW, Term, leaves, substitute
from butfor.inference.batch import Batch
from butfor.inference.execution.grid import Grid, joined
from butfor.inference.execution.tiles import Tile
from butfor.inference.posing.row_groups import cells_of
from butfor.inference.problem import ImpossibleEvidenceError, Problem
from butfor.utils.errors import ButforError, listing

FEW_ROWS = 30  # too few to stand for a population without a note


class NoSuchRowError(ImpossibleEvidenceError):
    def __init__(self, names: list[str]) -> None:
        ButforError.__init__(
            self,
            f"No training row agrees with the evidence on {listing(names)}, so the other covariates cannot be drawn.",
            f"Give them too, observe an interval, or set it for everyone with do({names[0]}=...).",
        )


def on_covariates(problem: Problem) -> list[Term]:
    return [term for term in problem.conditions if term.varies == ROW]


def agreeing(conditions: Sequence[Term], rows: Rows) -> np.ndarray:
    holds = ops.all_of(reduce_all("all", term) for term in conditions)
    return evaluate([holds], cells_of([holds], rows, slice(None)))[0]


def matching(problem: Problem, batch: Batch) -> tuple[Problem, Batch, tuple[str, ...]]:
    """The rows that meet the conditions on covariates alone, and the problem without those."""
    if not (met := on_covariates(problem)):
        return problem, batch, ()
    mask = agreeing(met, batch.frame)
    if not (count := int(mask.sum())):
        raise NoSuchRowError([cell.op.name for cell in leaves(met, Cell)])  # type: ignore[attr-defined]
    note = f"The other covariates come from training rows that agree with the evidence, which number only {count}."
    rest = replace(problem, conditions=tuple(term for term in problem.conditions if term not in met))
    return rest, batch.where(mask), (note,) * (count < min(FEW_ROWS, batch.count))


def any_row(count: int) -> Term:
    return Draw(WHOLE_UNIFORM, total_at=0)(noise("the training row", (), -2), count - 1)


def as_one_unit(problem: Problem, batch: Batch) -> tuple[Problem, Batch]:
    """The choice of a row as one more draw."""
    row = any_row(batch.count)
    cells = {cell: lookup(batch.cells(cell), row) for cell in leaves(problem.terms, Cell)}
    return problem.transformed(lambda terms: substitute(terms, cells)), replace(
        batch, frame=Rows({}, 1), positions=slice(None)
    )


def weighted_means(grid: Grid, batch: Batch) -> np.ndarray:
    """For each draw of the parameters, the means over the rows of a grid's terms, whose first is their log weight."""

    def digest(results: list[np.ndarray], tile: Tile) -> list[np.ndarray]:
        logs = results[0][..., 0]
        top = np.maximum(logs.max(axis=1), np.finfo(float).min)
        weights = np.exp(logs - top[:, None])
        values = np.where(weights[..., None] == 0, 0.0, joined(results[1:], axes=2))
        return [top, np.concatenate([weights.sum(axis=1)[:, None], np.einsum("dr,drk->dk", weights, values)], axis=1)]

    scale, sums = np.full(batch.depth, np.finfo(float).min), np.zeros((batch.depth, 1))
    with np.errstate(all="ignore"):
        for _, (top, more) in grid.sweep(batch, digest):
            new = np.maximum(scale, top)
            scale, sums = new, sums * np.exp(scale - new)[:, None] + more * np.exp(top - new)[:, None]
        if (sums[:, 0] == 0).any():
            raise ImpossibleEvidenceError
        return sums[:, 1:] / sums[:, :1]
