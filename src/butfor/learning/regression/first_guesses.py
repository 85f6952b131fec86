"""A quick imputation by chained equations (van Buuren, 2007), from which the searches and the sampler start.

Flexible mechanisms bend to fit a poor start, and the sampler then leaves it only slowly. So each column is regressed on
curves of the others, and takes its residual from a row with a like prediction (Schenker and Taylor, 1996).
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from butfor.core.data.columns import Column, subsample
from butfor.core.scm import Domain
from butfor.learning.regression.splines import curve_through

_PASSES = 4  # as each column's guesses improve the others'
_MOST_ROWS, _MOST_PREDICTORS = 5000, 12  # that are plenty for a start
_KNOTS = (0.05, 0.35, 0.65, 0.95)  # quantiles
_DONORS = 10  # on each side, among the rows ranked by their predictions
_POWERS = (1.0, 0.5, 0.0)  # of Box and Cox (1964)


def guessed(columns: Mapping[str, Column], domains: Mapping[str, Domain]) -> dict[str, np.ndarray]:
    """The columns with every missing value filled in, always by one that the variable can take."""
    random, found = np.random.default_rng(0), {name: column.values for name, column in columns.items()}
    missing = {name: empty for name, column in columns.items() if (empty := column.empty) is not None and empty.any()}
    if not missing:
        return found
    for name, empty in missing.items():
        found[name] = np.where(empty, random.choice(found[name][~empty], len(empty)), found[name])
    some = subsample(np.ones(len(found[name]), bool), _MOST_ROWS)
    ordered = [name for name in found if domains[name].ordered or len(domains[name].states or ()) == 2]
    ordered = [name for name in ordered if np.ptp(found[name][some].astype(float))]
    spreads = {name: float(found[name][some].std()) for name in ordered}
    for _ in range(_PASSES if len(missing) > 1 else 1):
        lines = np.array([(found[name][some] - found[name][some].mean()) / spreads[name] for name in ordered])
        for name in (name for name in ordered if name in missing):
            closeness = np.round(np.abs(lines @ lines[ordered.index(name)]) / len(some), 9)
            others = [ordered[at] for at in np.argsort(-closeness, kind="stable") if ordered[at] != name]
            seen, gaps = subsample(~missing[name], _MOST_ROWS), np.flatnonzero(missing[name])
            rows = np.concatenate([seen, gaps])
            features = [_curves(found[one][rows] / spreads[one], len(seen)) for one in others[:_MOST_PREDICTORS]]
            design = np.concatenate([np.ones((1, len(rows))), *features]).T
            found[name][gaps] = _drawn(design, found[name][seen], domains[name], random)
    return found


def _curves(values: np.ndarray, seen: int) -> np.ndarray:
    """A natural spline. The gaps may lie beyond the first rows, which are seen, so its outer slopes rest on many."""
    centre = values[:seen].mean()
    return curve_through(np.quantile(values[:seen], _KNOTS, method="nearest") - centre, centre, 1.0).columns(values)


def _drawn(design: np.ndarray, seen: np.ndarray, domain: Domain, random: np.random.Generator) -> np.ndarray:
    """Values for the rows of the design that come after those which are seen."""
    known, values = design[: len(seen)], seen.astype(float)
    ridge = np.diag(np.minimum(np.arange(design.shape[1]), 1.0))
    projection = np.linalg.solve(known.T @ known + ridge, known.T)

    def misfit(power: float) -> float:
        own = _transformed(values, power)
        return (
            np.log(np.std(own - known @ (projection @ own)) / (power or 1) + 1e-300)
            + (1 - power) * np.log(values).mean()
        )

    power = min(_POWERS, key=misfit) if values.min() > 0 and not domain.states else 1.0
    own = _transformed(values, power)
    fitted, predicted = np.split(design @ (projection @ own), [len(seen)])
    order, reach = np.argsort(fitted, kind="stable"), min(_DONORS, (len(seen) + 1) // 2)
    nearest = np.clip(np.searchsorted(fitted[order], predicted), reach, len(seen) - reach)
    donors = order.take(nearest + random.integers(-reach, reach, len(predicted)), mode="clip")
    if domain.states:
        return seen[donors]
    moved = np.clip(own[donors] + predicted - fitted[donors], own.min() - np.ptp(own), own.max() + np.ptp(own))
    moved = moved if power == 1 else np.maximum(moved, 0) ** 2 if power else np.exp(moved)
    # An amount or a count is not moved onto zero, past it or off it.
    stays = (values.min() >= 0) & ((moved <= 0) | (values[donors] == 0))
    return np.where(stays, seen[donors], np.rint(moved) if seen.dtype.kind == "i" else moved)


def _transformed(values: np.ndarray, power: float) -> np.ndarray:
    return values if power == 1 else np.sqrt(values) if power else np.log(values)
