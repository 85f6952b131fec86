"""Placebo treatments: the real one, shuffled among rows that were about as likely to get it.

They are confounded as the real one is, and have no effect. Each is added to the outcome's fitted mean as one more term,
so an effect that they have on average is confounding that the model has left in its residuals.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from butfor.analysis.checks.conventional import LEAST_SPARE, CompleteCases
from butfor.analysis.checks.population import read, term_of
from butfor.analysis.checks.posterior_predictive import Replicator
from butfor.analysis.checks.sandwich import margin
from butfor.analysis.checks.training_data import complete
from butfor.core.data.columns import Column, Rows, subsample
from butfor.core.scm import referenced
from butfor.learning.regression.groups import is_function
from butfor.learning.regression.least_squares import LeastSquares
from butfor.modeling.worlds.expressions import Expr

_SHUFFLES, _REPLICATES = 200, 32
_LEAST_ROWS, _MOST_ROWS, _STRATUM = 20, 4000, 10
_CONFIDENCE = 0.995  # that the placebos' mean is not zero, at which the check may fail


class Placebo(NamedTuple):
    """The mean of their effects, and the range that holds the same share of them as an interval does."""

    value: float
    low: float
    high: float
    rows: int
    shuffles: int
    by_group: bool
    passed: bool


def placebo(cases: CompleteCases, outcome: Expr, harmless: float, level: float, seed: int) -> Placebo | None:
    """A mean effect up to `harmless` passes. None if the outcome's mean in a row is not known, or the rows are few."""
    random = np.random.default_rng(seed)
    if (found := _residuals(cases, outcome, random)) is None:
        return None
    rows, left = found
    (curves, factors), doses, lines = cases.curves, cases.doses[rows], LeastSquares(cases.lines[0][rows])
    if len(rows) - lines.rank <= LEAST_SPARE or not np.ptp(doses):
        return None
    expected = doses - LeastSquares(curves[rows], [factor[rows] for factor in factors]).residuals(doses)
    groups = None if cases.groups is None else cases.groups[rows]
    by_group = groups is not None and is_function(doses, groups)
    units = np.unique(groups, return_inverse=True)[1] if groups is not None and by_group else np.arange(len(rows))
    own, scores = (np.bincount(units, values) / np.bincount(units) for values in (doses, expected))
    order = np.lexsort((random.random(len(own)), (scores / doses.std()).round(9)))
    strata = np.arange(len(own)) * max(len(own) // _STRATUM if cases.given else 1, 1) // len(own)
    places = np.argsort(order)[units]
    shuffled = own[order][np.argsort(strata + random.random((_SHUFFLES, len(own))), axis=1)][:, places]
    placebos = lines.residuals(shuffled.T)
    spreads = np.einsum("rs,rs->s", placebos, placebos)
    is_kept = spreads > 1e-9 * len(rows) * doses.var()
    if not is_kept.any():
        return None
    contrasts, left = placebos[:, is_kept] / spreads[is_kept] * cases.step, lines.residuals(left)
    effects, usual = left @ contrasts, contrasts.mean(axis=1)
    chance = margin(usual * left, usual, lines.leverage, groups, _CONFIDENCE)
    low, high = np.quantile(effects, [(1 - level) / 2, (1 + level) / 2]).tolist()
    passed = bool(abs(effects.mean()) <= max(chance, harmless))
    return Placebo(float(effects.mean()), low, high, len(rows), len(effects), by_group, passed)


def _residuals(
    cases: CompleteCases, outcome: Expr, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray] | None:
    """Some of the cases, and their outcomes less the model's mean, given the causes of the outcome's last column."""
    data, term = cases.data, term_of(cases.data, outcome)
    if term is None:
        return None
    *earlier, name = data.graph.in_order(referenced([term]))
    if (replicator := Replicator.of(data, name)) is None:
        return None
    rows = subsample(cases.compared & complete(data.rows, replicator.inputs)[cases.positions], _MOST_ROWS)
    if len(rows) < _LEAST_ROWS:
        return None
    positions, columns = cases.positions[rows], data.rows.columns
    replicates = replicator.replicates(data.rows, positions, _REPLICATES, random).ravel()
    cells = {other: Column(np.tile(columns[other].values[positions], _REPLICATES)) for other in earlier}
    cells[name] = Column(replicates.astype(columns[name].values.dtype))
    means = read(term, Rows(cells, len(replicates)))[0].reshape(_REPLICATES, -1).mean(axis=0)
    return (rows, cases.outcome[rows] - means) if np.isfinite(means).all() else None
