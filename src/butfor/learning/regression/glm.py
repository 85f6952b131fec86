"""A generalised linear model (Nelder and Wedderburn, 1972), from its rows to a quadratic likelihood.

The estimating equation is the link's canonical one, so the residuals of each arm sum to zero under any distribution.
For a probability, that is the Bernoulli score. For an amount it is a quasi-likelihood (Wedderburn, 1974), and the draws
get the sandwich covariance (White, 1980).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit

from butfor.learning.regression.design_matrix import Design
from butfor.learning.regression.features import Basis, Feature, Link
from butfor.learning.regression.horseshoe import NormalPosterior, Prior, Quadratic, cholesky
from butfor.learning.regression.mixed_model import MixedModel

WIDTHS = {"identity": 5.0, "log": 1.5, "logit": 1.5}  # of a standardised coefficient's prior
_MOST_STEPS = 30  # Newton's method needs far fewer, unless the rows are separable
_LONGEST_STEP = 2.5  # in the predictor; the quadratic expansion fails further out
_SETTLED = 0.01  # a squared step for each coefficient, in posterior variances
_MANY_ROWS = 100  # for each effective coefficient, with which their uncertainty no longer moves a mean
_FEW_ROWS = 20_000  # up to which that uncertainty is cheap enough to be always allowed for
_LEAST_SLOPE = 1e-3  # so that a mean near zero does not dominate the dispersion
_MOST_DIRECTIONS = 8  # of confounding; each costs a regression and an unshrunk coefficient
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(9)


class Regression:
    """Its coefficients are the basis's, and one more for each direction in which `treatments` are confounded."""

    def __init__(self, design: Design, outcome: np.ndarray, link: Link, treatments: Sequence[int]) -> None:
        self.basis, self.link = design.basis, link
        features = list(self.basis.features)
        has_intercept = not features[0].inputs
        self.centre = outcome.mean() if link == "identity" and has_intercept and len(outcome) else 0.0
        self.unit = 1.0
        if link != "logit":
            size = np.sqrt(np.mean((outcome - self.centre) ** 2)) if link == "identity" else outcome.mean()
            self.unit = (size or 1.0) if has_intercept or link == "identity" else 1.0
        directions = _confounded(self.basis, design.gram(), design.count, treatments) if treatments else []
        free = sum(not feature.family for feature in features)
        identity = np.eye(len(features))
        self.mixing = np.column_stack([identity[:, :free], *directions, identity[:, free:]])
        features[free:free] = [Feature("", frozenset([0]))] * len(directions)
        self.labels = MixedModel(design, features, self.mixing, treatments) if design.groupings else None
        if self.labels:
            features, self.mixing = self.labels.features, self.labels.mixing
        self.mode = NormalPosterior(Prior(features, WIDTHS[link]))
        self.likelihood: Quadratic
        self._noise: np.ndarray | None = None

    def release(self) -> None:
        """Forget the rows."""
        if self.labels:
            self.labels.release()

    def predictor(self, design: Design) -> np.ndarray:
        """Of each row, at the posterior's centre and in the regression's own units."""
        found = design.times(self.mixing @ self.mode.mean)
        return found + self.labels.times(design, self.labels.mode) if self.labels else found

    def learn(self, design: Design, outcome: np.ndarray, steps: int = 0) -> None:
        """Take Newton steps to the posterior's centre, and expand the likelihood there.

        So many `steps` are enough, if given, provided that the expansion holds as far as the last one goes.
        """
        outcome, mode, labels = (outcome - self.centre) / self.unit, self.mode, self.labels
        if labels:
            labels.follow(design)
        predictor, spread = self.predictor(design), np.zeros(design.count)
        for step in range(_MOST_STEPS):
            if self.link != "identity" and mode.root.size:
                spread = (spread + self._spread(design)) / 2 if step else self._spread(design)
            if labels and mode.root.size:
                labels.tune(mode)
            start = mode.mean
            self.likelihood = self._expanded(design, outcome, predictor, spread)
            mode.tune(self.likelihood, 1 if steps else 8 if self.link == "identity" and not labels else 2)
            if (self.link == "identity" and not labels) or not design.count:
                return
            shifts = labels.given(mode.mean) - labels.mode if labels else np.zeros(0)
            moves = design.times(self.mixing @ (mode.mean - start)) + (labels.times(design, shifts) if labels else 0)
            far = 0 if self.link == "identity" else np.quantile(np.abs(moves), 1 if self.link == "log" else 0.9)
            share = _LONGEST_STEP / max(far, _LONGEST_STEP)
            is_near = self.link == "identity" or (np.abs(moves) < _LONGEST_STEP + np.sqrt(spread) / 2).all()
            if not is_near and self.link == "logit" and not labels:
                share = self._uphill(outcome, predictor, moves, spread, start, share)
            mode.mean, predictor = start + share * (mode.mean - start), predictor + share * moves
            change = mode.mean - start
            is_settled = change @ self.likelihood.precision @ change < _SETTLED * mode.dispersion * mode.freedom
            if labels:
                labels.mode = labels.mode + share * shifts
                is_settled &= labels.is_settled and labels.size_of(shifts) < _SETTLED * mode.dispersion
            if (step > 1 and is_settled) or (0 < steps <= step + 1 and is_near):
                return

    def _uphill(
        self,
        hits: np.ndarray,
        predictor: np.ndarray,
        moves: np.ndarray,
        spread: np.ndarray,
        start: np.ndarray,
        share: float,
    ) -> float:
        """A share of a step that raises the posterior. Rows far out have no curvature, and a whole one can diverge."""
        precisions, step = self.mode.prior.precisions(self.mode.scales), self.mode.mean - start
        offsets = np.sqrt(spread) * _NODES[:, None] if spread.any() else np.zeros((1, 1))
        weights = _NODE_WEIGHTS / _NODE_WEIGHTS.sum() if spread.any() else np.ones(1)

        def loss(share: float) -> float:
            logits = predictor + share * moves
            misfit = np.sum(weights @ np.logaddexp(0, logits + offsets)) - hits @ logits
            return misfit + precisions @ (start + share * step) ** 2 / 2

        before = loss(0.0)
        while share > 1e-3 and loss(share) > before + 0.1:
            share /= 2
        return share

    def _spread(self, design: Design) -> np.ndarray:
        """The posterior variance of each row's predictor, unless there are so many rows that it is negligible."""
        matters = design.count <= max(_MANY_ROWS * self.mode.freedom, _FEW_ROWS)
        if self.labels:
            return self.labels.spread(design, self.mode, with_coefficients=matters)
        return design.squares(self.mixing @ self.mode.root) if matters else np.zeros(design.count)

    def _expanded(self, design: Design, outcome: np.ndarray, predictor: np.ndarray, spread: np.ndarray) -> Quadratic:
        """The slope and the curvature are averaged over the predictor's uncertainty, so that the means stay true."""
        mean, slope = _moments(self.link, predictor, spread)
        residuals = outcome - mean
        # The effects of labels are subtracted from the precision, which must then be exact.
        precision = design.gram(None if self.link == "identity" else slope, may_be_rough=not self.labels)
        misfit = None if self.link == "logit" else float(np.sum(residuals**2 / np.maximum(slope, _LEAST_SLOPE)))
        precision = self.mixing.T @ precision @ self.mixing
        found = Quadratic(self.mode.mean, design.sums(residuals) @ self.mixing, precision, misfit, design.count)
        if self.labels:
            return self.labels.absorbed(design, found, residuals, None if self.link == "identity" else slope)
        return found

    def assessed(self, design: Design) -> tuple[np.ndarray, np.ndarray]:
        """The rows' fitted means and leverages."""
        spread = self._spread(design)
        mean, slope = _moments(self.link, self.predictor(design), spread)
        return self.centre + self.unit * mean, np.minimum(spread * slope / self.mode.dispersion, 0.95)

    def measure_noise(self, design: Design, outcome: np.ndarray) -> None:
        """Give the draws the sandwich covariance, which holds whatever the residuals' variances and tails are.

        The residual of a row with high leverage says little of its noise, so it borrows the typical variance. With
        many rows, a new imputation hardly changes that covariance, and the first one stands.
        """
        if self._noise is None or self.labels or not design.is_costly:
            meat = self._meat(design, outcome)
            self._noise = cholesky(meat, np.full(len(meat), 1e-12))
        self.likelihood = replace(self.likelihood, noise=self._noise)

    def _meat(self, design: Design, outcome: np.ndarray) -> np.ndarray:
        fitted, leverage = self.assessed(design)
        typical = self.mode.dispersion * (fitted / self.unit if self.link == "log" else 1.0)
        borrowed = np.minimum(leverage, self.mode.freedom / max(design.count, 1)) if self.labels else leverage
        # To first order the jackknife's (HC3), as the choice of terms has flattered the residuals too.
        squares = ((outcome - fitted) / self.unit) ** 2 * (1 + borrowed) / (1 - leverage) + borrowed * typical
        if self.labels:
            return self.labels.meat(design, squares / self.mode.dispersion)
        return self.mixing.T @ design.gram(squares / self.mode.dispersion) @ self.mixing

    def coefficients(self, draws: np.ndarray) -> np.ndarray:
        """Of the basis's own features, for the link of the outcome in its own units."""
        found = unstandardised(self.basis, draws @ self.mixing.T)
        if self.link == "identity":
            found *= self.unit
        found[..., 0] += np.log(self.unit) if self.link == "log" else self.centre
        return found

    def label_effects(
        self, key: str, draws: np.ndarray, dispersions: np.ndarray, random: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Draws of the absorbed effects that go with these, in the same units as `coefficients`, by their own keys."""
        if not self.labels:
            return {}
        found = self.labels.drawn(draws.reshape(dispersions.size, -1), dispersions.ravel(), random)
        for array in found if self.link == "identity" else ():
            array *= self.unit
        pairs = zip(self.labels.effects, found, strict=True)
        return {effect.key(key): array.reshape(*dispersions.shape, -1) for effect, array in pairs}


def unstandardised(basis: Basis, coefficients: np.ndarray) -> np.ndarray:
    if basis.whitening is None:
        return coefficients
    found = coefficients @ basis.whitening.T
    found[..., 0] -= found @ basis.centre
    return found


def _moments(link: Link, predictor: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and its slope, averaged over a normal predictor with this variance."""
    if link == "identity":
        return predictor, np.ones_like(predictor)
    if link == "log":
        mean = np.exp(np.clip(predictor + np.minimum(spread, 4) / 2, -25, 25))
        return mean, mean
    nodes, weights = (_NODES, _NODE_WEIGHTS / _NODE_WEIGHTS.sum()) if spread.any() else (np.zeros(1), np.ones(1))
    probabilities = expit(predictor + np.sqrt(spread) * nodes[:, None])
    return weights @ probabilities, weights @ (probabilities * (1 - probabilities))


def _confounded(basis: Basis, gram: np.ndarray, count: int, treatments: Sequence[int]) -> list[np.ndarray]:
    """The mixes of shrunk features that predict a treatment. Shrinking those would move their part into its effect."""
    features, found = basis.features, list[np.ndarray]()
    for treatment in treatments if count > 2 else ():
        others = [at for at, feature in enumerate(features) if treatment not in feature.inputs]
        is_shrunk = np.array([bool(features[at].family) for at in others])
        own = [at for at, feature in enumerate(features) if feature.inputs == {treatment} and not feature.family]
        for at in own[: _MOST_DIRECTIONS - len(found)] if is_shrunk.any() else ():
            mode = NormalPosterior(Prior([features[other] for other in others], WIDTHS["identity"]))
            mode.tune(Quadratic(mode.mean, gram[others, at], gram[np.ix_(others, others)], gram[at, at], count), 5)
            direction = np.zeros(len(features))
            direction[others] = mode.mean * is_shrunk
            if (size := np.sqrt(max(direction @ gram @ direction, 0) / count)) > 1e-6:
                found.append(direction / size)
    return found
