"""An effect by weighting the rows, so that the treatment no longer goes with the columns that are adjusted for.

Two arms get inverse probability weights, normalised in each (Hájek), with a variance that allows for the fit of the
propensity score (Lunceford and Davidian, 2004). With many labels, some of which lack an arm, they get overlap weights
(Li, Morgan and Zaslavsky, 2018). A dose gets entropy balancing (Tübbicke, 2022).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from butfor.analysis.checks.conventional import LEAST_SPARE, CompleteCases, Conventional, estimated
from butfor.analysis.checks.sandwich import margin
from butfor.learning.regression.least_squares import LeastSquares

_MOST_STEPS, _SETTLED = 25, 1e-4  # of a logistic regression, and the change in a probability at which it ends
_FARTHEST = 15.0  # log odds, which separable rows would take to infinity


class Weighted(NamedTuple):
    estimate: Conventional | None
    weights: np.ndarray  # of each complete case


def weighted(cases: CompleteCases, on_treated: bool, level: float) -> Weighted | None:
    """None if the rows are too few for so many columns, or no weights would balance a dose."""
    matrix, factors = cases.curves
    if not cases.given or cases.rarer <= matrix.shape[1] + LEAST_SPARE:
        return None
    if cases.is_dose:
        weights = None if factors else _entropy_balanced(matrix, cases.doses)
        return None if weights is None else Weighted(cases.slope("entropy balancing", level, weights), weights)
    if not factors:
        rows = cases.compared if on_treated else np.ones(len(matrix), bool)
        return _by_propensity(cases, rows, "odds weights" if on_treated else "inverse probability weights", level)
    rows = cases.compared
    for factor in factors:
        rows = rows & np.isin(factor, np.intersect1d(*(factor[rows & arm] for arm in cases.arms)))
    is_enough = min((rows & arm).sum() for arm in cases.arms) > matrix.shape[1] + LEAST_SPARE
    return _by_propensity(cases, rows, "overlap weights", level) if is_enough else None


def _by_propensity(cases: CompleteCases, rows: np.ndarray, method: str, level: float) -> Weighted:
    matrix, factors = cases.curves[0][rows], [factor[rows] for factor in cases.curves[1]]
    (control, treated), outcome = (arm[rows] for arm in cases.arms), cases.outcome[rows]
    second = _logistic(matrix, factors, treated)
    first = (1 - second[0], second[1]) if (control | treated).all() else _logistic(matrix, factors, control)
    tilt = {"odds weights": second[0], "overlap weights": first[0] * second[0]}.get(method, 1.0)
    value, (contrast, influences, leverage) = 0.0, np.zeros((3, len(outcome)))
    for sign, arm, (chance, regression) in ((-1, control, first), (1, treated, second)):
        shares = arm * tilt / chance
        shares /= shares.sum()
        own = shares * (outcome - shares @ outcome)
        # The slope of a weight's logarithm in the arm's log odds says how an error in those moves the mean.
        tilted = {"odds weights": (sign > 0) - chance, "overlap weights": 1 - 2 * chance}.get(method, 0.0)
        pull = own * (tilted - 1 + chance) / regression.weights
        influences += sign * (own + (arm - chance) * (pull - regression.residuals(pull)))
        value, contrast = value + sign * shares @ outcome, contrast + sign * shares
        leverage = np.where(arm, 1 - (1 - shares) ** 2 * (1 - regression.leverage), leverage)
    half = margin(influences, contrast, leverage, None if cases.groups is None else cases.groups[rows], level)
    weights = np.zeros(len(rows))
    weights[rows] = np.abs(contrast)
    return Weighted(estimated(method, value, half, len(outcome)), weights)


def _logistic(matrix: np.ndarray, factors: list[np.ndarray], hits: np.ndarray) -> tuple[np.ndarray, LeastSquares]:
    """Each row's probability by maximum likelihood, and the last of the weighted regressions that found it."""
    odds = np.full(len(hits), special.logit(hits.mean()))
    chances = special.expit(odds)
    for _ in range(_MOST_STEPS):
        regression = LeastSquares(matrix, factors, chances * (1 - chances))
        working = (hits - chances) / regression.weights
        step = working - regression.residuals(working)
        odds = np.clip(odds + step * 3 / max(np.quantile(np.abs(step), 0.95), 3), -_FARTHEST, _FARTHEST)
        before, chances = chances, special.expit(odds)
        if np.abs(chances - before).max() < _SETTLED:
            break
    return chances, regression


def _entropy_balanced(matrix: np.ndarray, doses: np.ndarray) -> np.ndarray | None:
    """The most even weights that keep the columns' means and the dose's variance, and leave the two uncorrelated."""
    columns = LeastSquares(matrix).space * np.sqrt(len(doses))
    dose = (doses - doses.mean())[:, None] / doses.std()
    moments = np.hstack([columns, dose, dose**2 - 1, dose * columns])

    def dual(multipliers: np.ndarray) -> tuple[float, np.ndarray]:
        logs = moments @ multipliers
        return float(special.logsumexp(logs)), special.softmax(logs) @ moments

    found = optimize.minimize(dual, np.zeros(moments.shape[1]), jac=True, method="L-BFGS-B", options={"maxiter": 200})
    return np.maximum(special.softmax(moments @ found.x), 1e-15) if np.abs(found.jac).max() < 1e-3 else None
