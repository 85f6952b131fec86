"""Quick fits of a few columns by iteratively reweighted least squares, for a search to compare."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from butfor.learning.regression.features import Link

# Of a coefficient's prior, so that large ones that cancel are not preferred, and separable rows leave them finite.
_WIDTHS = {"identity": 0.5, "log": 0.5, "logit": 1.5}
_LEAST_WEIGHT = 0.03  # as a share of the mean
_MOST_STEPS = 6
_REACH = 15.0  # of a predictor under a link


@dataclass(frozen=True, eq=False)
class Target:
    """What a regression predicts, standardised as its fit will have it."""

    outcome: np.ndarray
    link: Link
    centre: float
    unit: float

    @staticmethod
    def of(outcome: np.ndarray, link: Link) -> Target:
        centre = outcome.mean() if link == "identity" else 0.0
        unit = {"identity": outcome.std(), "log": outcome.mean(), "logit": 1.0}[link] or 1.0
        return Target((outcome - centre) / unit, link, centre, unit)

    @property
    def count(self) -> int:
        return len(self.outcome)

    def freedom(self, columns: int) -> float | None:
        """The rows that are left to tell the dispersion, if that is unknown."""
        return None if self.link == "logit" else max(self.count - columns, 1)

    def linearised(self, predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights and the residuals of a Newton step."""
        if self.link == "identity":
            return np.ones(self.count), self.outcome - predictor
        mean = (special.expit if self.link == "logit" else np.exp)(np.clip(predictor, -_REACH, _REACH))
        weights = mean * (1 - mean) if self.link == "logit" else mean
        # Rows that a term separates would weigh nothing, and it would seem needless (Hauck and Donner, 1977).
        weights = np.maximum(weights, _LEAST_WEIGHT * weights.mean())
        return weights, (self.outcome - mean) / weights

    def misfits(self, predictor: np.ndarray) -> np.ndarray:
        """Each row's deviance, times the dispersion."""
        if self.link == "identity":
            return np.square(self.outcome - predictor)
        if self.link == "logit":
            return 2 * (np.logaddexp(0, predictor) - self.outcome * predictor)
        return 2 * special.kl_div(self.outcome, np.exp(np.clip(predictor, -_REACH, _REACH)))

    def misfit(self, predictor: np.ndarray) -> float:
        return float(self.misfits(predictor).sum())

    def deviance(self, predictor: np.ndarray, penalty: float) -> float:
        """Up to a constant, with any dispersion at its best."""
        misfit = self.misfit(predictor) + penalty
        return misfit if self.link == "logit" else self.count * float(np.log(misfit + 1e-9 * self.count))


class WorkingFit:
    """Of `columns`, which run down the first axis. Under a link, it starts from another fit's `predictor`."""

    def __init__(self, target: Target, columns: np.ndarray, predictor: np.ndarray | None = None) -> None:
        self.target, self.columns = target, columns
        self.predictor, misfit = np.zeros(target.count) if predictor is None else predictor, np.inf
        noise = 1.0 if target.link == "logit" else target.misfit(self.predictor) / target.count + 1e-9
        self.ridge = noise / _WIDTHS[target.link] ** 2
        for _ in range(1 if target.link == "identity" else _MOST_STEPS):
            self.weights, residuals = target.linearised(self.predictor)
            self._scaled = columns if target.link == "identity" else columns * np.sqrt(self.weights)
            self._gram = self._scaled @ self._scaled.T
            factor = linalg.cho_factor(self._ridged(self._gram), check_finite=False)
            self.coefficients = linalg.cho_solve(factor, columns @ (self.weights * (self.predictor + residuals)))
            start, before, self.predictor = self.predictor, misfit, self.coefficients @ columns
            misfit, bound = target.misfit(self.predictor), target.misfit(start)
            if misfit > 1.2 * bound and target.link != "identity":
                self.predictor, misfit = start + (self.predictor - start) / 4, np.inf
            elif min(before, bound) - misfit < 2:
                break
        self.residuals = self._working(self.predictor) - self.predictor
        penalty = self.ridge * self.coefficients @ self.coefficients
        self.deviance, freedom = target.deviance(self.predictor, penalty), target.freedom(len(columns))
        self.dispersion = 1.0 if freedom is None else (self.weights @ self.residuals**2) / freedom + 1e-9

    def assessed(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows' fitted means, in the outcome's own units, and their leverages."""
        target, root = self.target, np.linalg.inv(np.linalg.cholesky(self._ridged(self._gram)))
        means = target.outcome - self.weights * self.residuals
        return target.centre + target.unit * means, np.minimum(np.square(root @ self._scaled).sum(axis=0), 0.95)

    def squared_scores(self, columns: np.ndarray, last: int) -> np.ndarray:
        """The chi-squared statistic of each of this fit's `last` columns, and then of adding each of some others."""
        inverse, new = np.linalg.inv(self._ridged(self._gram)), columns * np.sqrt(self.weights)
        across, sizes = new @ self._scaled.T, np.einsum("ij,ij->i", new, new)
        left = np.maximum(sizes - np.einsum("ij,ij->i", across @ inverse, across), 0) + 1e-6 * sizes + self.ridge
        own = (self.coefficients**2 / inverse.diagonal())[len(inverse) - last :]
        return np.append(own, np.square(columns @ (self.weights * self.residuals)) / left) / self.dispersion

    def _working(self, predictor: np.ndarray) -> np.ndarray:
        weights, residuals = self.target.linearised(predictor)
        return predictor + residuals * weights / self.weights

    def _ridged(self, gram: np.ndarray) -> np.ndarray:
        return gram + np.diag(1e-9 * gram.diagonal() + self.ridge)

    def partial_gram(self, columns: np.ndarray, chosen: int) -> tuple[np.ndarray, np.ndarray]:
        """Of some columns and the outcome, given this fit's own but for its last `chosen`, which are the first here.

        Also by how much each column's coefficient varies more than equal variances imply (MacKinnon and White, 1985).
        """
        roots, own = np.sqrt(self.weights), len(self.columns)
        new = np.concatenate([columns[chosen:], [self.predictor + self.residuals]]) * roots
        across = self._scaled @ new.T
        gram = np.block([[self._gram, across], [across.T, new @ new.T]])
        gram[:-1, :-1] = self._ridged(gram[:-1, :-1])
        base = own - chosen
        partial = gram[base:, base:] - gram[base:, :base] @ np.linalg.solve(gram[:base, :base], gram[:base, base:])
        sizes = np.append(np.sqrt(gram.diagonal()[base:-1]), 1.0)
        partial /= np.outer(sizes, sizes)
        if self.target.link == "logit":
            return partial, np.ones(len(columns))
        inverse = np.linalg.inv(gram[:own, :own])
        apart = np.concatenate([inverse[base:], -(across.T @ inverse)[:-1]]) @ self._scaled
        apart[chosen:] += new[:-1]
        apart = apart.astype(np.float32)
        apart /= np.sqrt(np.einsum("ij,ij->i", apart, apart))[:, None] + 1e-20
        residuals = (self.residuals * roots).astype(np.float32)
        left = residuals - (apart @ residuals)[:, None] * apart
        typical = np.einsum("ij,ij->i", left, left) / self.target.count + 1e-9
        left *= apart
        left /= 1.001 - np.square(apart)
        return partial, np.maximum(np.einsum("ij,ij->i", left, left) / typical, 1.0)
