"""Coefficients under a grouped horseshoe prior (Carvalho, Polson and Scott, 2010), given a quadratic likelihood.

A shrunk coefficient is normal, with a scale that is its weight times two half-Cauchy numbers: its group's and its
family's. Every coefficient also has a wide normal prior, which bounds those that the data do not identify.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from butfor.learning.regression.features import Feature

_TYPICAL = 0.1  # the size of a shrunk term, where the outcome's is 1
_INTERCEPT_WIDTH = 10.0  # nearly flat, as the outcome is standardised
_DRAWS_PER_SWEEP, _FEATURES_PER_DRAW = (4, 10), 25
_WIDEST = 3.0  # the most by which a shrunk term's weight widens its normal prior too
_NARROWEST = 1e-5  # of a half-Cauchy number, so that the precisions stay finite


@dataclass(frozen=True, eq=False)
class Quadratic:
    """A log likelihood near `point`, times the dispersion.

    With a `misfit`, the weighted sum of squared residuals of `count` rows there, the dispersion is unknown.
    `noise` is a factor of the gradient's true covariance over the dispersion, where that is not the precision.
    """

    point: np.ndarray
    gradient: np.ndarray
    precision: np.ndarray
    misfit: float | None = None
    count: int = 0
    noise: np.ndarray | None = None

    def misfit_at(self, coefficients: np.ndarray) -> np.ndarray:
        step = coefficients - self.point
        return np.maximum(self.misfit + ((step @ self.precision - 2 * self.gradient) * step).sum(axis=-1), 0)


class Prior:
    """Features come with those that are not shrunk first, and the rest by family and group."""

    def __init__(self, features: Sequence[Feature], width: float) -> None:
        self.free = sum(not feature.family for feature in features)
        shrunk = features[self.free :]
        self.slab = np.array([width if feature.inputs else _INTERCEPT_WIDTH for feature in features]) ** -2.0
        self.slab /= np.square([np.clip(one.weight, 1, _WIDEST) if one.family else one.weight for one in features])
        self.weights = _TYPICAL * np.array([feature.weight for feature in shrunk])
        self.starts, self.groups = _runs([(feature.family, feature.group) for feature in shrunk])
        self.family_starts, self.families = _runs([shrunk[start].family for start in self.starts])

    def precisions(self, scales: np.ndarray) -> np.ndarray:
        """Of the coefficients, given each group's whole scale."""
        found = np.broadcast_to(self.slab, (*scales.shape[:-1], len(self.slab))).copy()
        found[..., self.free :] += (self.weights * scales[..., self.groups]) ** -2.0
        return found

    def by_group(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts, axis=-1)

    def pseudo_misfit(self, count: int) -> float:
        """The dispersion's prior, as one more squared residual. It matters only where the rest can all be fitted."""
        return 1 / (max(count, 1) * max(count - self.free, 1)) + 1e-10 * count


def _runs(keys: Sequence[object]) -> tuple[np.ndarray, np.ndarray]:
    """Where each run of equal keys starts, and which run each key is in."""
    is_first = np.array([at == 0 or key != keys[at - 1] for at, key in enumerate(keys)], bool)
    return np.flatnonzero(is_first), np.cumsum(is_first, dtype=int) - 1


def cholesky(matrix: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """The lower factor of their sum, which overwrites the matrix. Rounding must not make that indefinite."""
    own = np.einsum("ii->i", matrix)
    own += diagonal + 1e-11 * own
    factor, failed = lapack.dpotrf(matrix.T, lower=1, overwrite_a=1)
    if failed:
        raise np.linalg.LinAlgError("a precision is not positive definite")
    return factor


class NormalPosterior:
    """The normal posterior under scales that are tuned to the data. It says where to expand a likelihood."""

    def __init__(self, prior: Prior) -> None:
        self.prior, self.dispersion = prior, 1.0
        self.scales = np.ones(len(prior.starts))
        self.mean = np.zeros(len(prior.slab))
        self.root = np.zeros((len(prior.slab), 0))  # of the covariance
        self.freedom = 0.0  # the effective number of coefficients

    def tune(self, likelihood: Quadratic, rounds: int) -> None:
        """The evidence update of MacKay (1992), with each group's scale drawn towards its family's."""
        prior = self.prior
        for _ in range(rounds):
            precisions = prior.precisions(self.scales)
            factor = cholesky(likelihood.precision / self.dispersion, precisions)
            self.root = lapack.dtrtri(factor, lower=1)[0].T
            pull = likelihood.gradient / self.dispersion - precisions * likelihood.point
            self.mean = likelihood.point + self.root @ (pull @ self.root)
            decided = np.maximum(1 - precisions * np.square(self.root).sum(axis=1), 0)
            self.freedom = decided.sum()
            if len(self.scales):
                squares = prior.by_group(np.square(self.mean[prior.free :] / prior.weights))
                freedom = prior.by_group(decided[prior.free :])
                logs = np.log((squares + 0.05 * self.scales**2 + 1e-8) / (freedom + 0.1))
                common = np.add.reduceat(logs, prior.family_starts) / (np.bincount(prior.families) + 1)
                self.scales = np.sqrt((squares + 0.5 * np.exp(common)[prior.families]) / (freedom + 0.5))
            if likelihood.misfit is not None:
                misfit = likelihood.misfit_at(self.mean) + prior.pseudo_misfit(likelihood.count)
                self.dispersion = float(misfit / max(likelihood.count - self.freedom, 1))


class Gibbs:
    """Draws all coefficients at once, and then the scales, both centred and non-centred (Yu and Meng, 2011)."""

    def __init__(self, mode: NormalPosterior, chains: int, random: np.random.Generator) -> None:
        self.prior, self.random = mode.prior, random
        self.own = mode.scales * np.exp(random.normal(size=(chains, len(mode.scales))))
        self.shared = np.ones((chains, len(self.prior.family_starts)))
        self.dispersion = np.full(chains, mode.dispersion)
        # Each chain's shrunk coefficients by group: one chain below another, and along a diagonal.
        shrunk, groups = len(self.prior.groups), self.own.size
        ends = np.append((shrunk * np.arange(chains)[:, None] + self.prior.starts).ravel(), chains * shrunk)
        places, ones = np.arange(chains * shrunk), np.ones(chains * shrunk)
        self._stacked = sparse.csr_array((ones, places % max(shrunk, 1), ends), (groups, shrunk))
        self._apart = sparse.csr_array((ones, places, ends), (groups, chains * shrunk))

    def sample(self, likelihood: Quadratic, count: int) -> tuple[np.ndarray, np.ndarray]:
        """So many draws of each chain. The more a sweep's factorisation costs, the more of them share it."""
        share = int(np.clip(len(likelihood.point) // _FEATURES_PER_DRAW, *_DRAWS_PER_SWEEP))
        found = [self.sweep(likelihood, min(share, count - start)) for start in range(0, count, share)]
        coefficients, dispersions = (np.concatenate(parts, axis=1) for parts in zip(*found, strict=True))
        return coefficients, dispersions

    def sweep(self, likelihood: Quadratic, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For each chain, so many draws of the coefficients and of the dispersion. Then the scales move on.

        The chain follows the working likelihood. The returned draws have the same means, and the sandwich covariance.
        """
        prior, random, weights = self.prior, self.random, 1 / self.dispersion[:, None]
        precisions = prior.precisions(self.own * self.shared[:, prior.families])
        pulls = (weights * likelihood.gradient - precisions * likelihood.point)[:, None]
        normals = random.normal(size=(len(pulls), count + 1, pulls.shape[2]))
        pulls = pulls.repeat(count + 1, axis=1)
        if likelihood.noise is not None:
            of_rows = np.sqrt(weights)[:, None] * (normals[:, 1:] @ likelihood.noise.T)
            pulls[:, 1:] += of_rows + np.sqrt(precisions)[:, None] * random.normal(size=of_rows.shape)
            normals[:, 1:] = 0
        draws = likelihood.point + _normal(weights[:, None] * likelihood.precision, precisions, pulls, normals)
        state, dispersions = draws[:, 0], np.ones((len(draws), count))
        if likelihood.misfit is not None:
            misfits = likelihood.misfit_at(state) + prior.pseudo_misfit(likelihood.count)
            dispersions = misfits[:, None] / random.chisquare(likelihood.count + 1, dispersions.shape)
            self.dispersion = dispersions[:, -1]
        if self.own.size:
            self._with_coefficients_held(state)
            self._with_coefficients_moving(likelihood, state)
        return draws[:, 1:], dispersions

    def _with_coefficients_held(self, coefficients: np.ndarray) -> None:
        prior = self.prior
        squares, sizes = (
            prior.by_group(np.square(coefficients[:, prior.free :] / prior.weights)),
            np.bincount(prior.groups),
        )
        self.own = self._scales(self.own, squares / self.shared[:, prior.families] ** 2, sizes)
        totals = np.add.reduceat(squares / self.own**2, prior.family_starts, axis=1)
        self.shared = self._scales(self.shared, totals, np.add.reduceat(sizes, prior.family_starts))
        # Only the product of the two is seen, so they also slide against each other.
        factor = np.exp(0.7 * self.random.normal(size=self.shared.shape))
        own, shared = self.own / factor[:, prior.families], self.shared * factor
        gain = np.add.reduceat(_log_prior(own) - _log_prior(self.own), prior.family_starts, axis=1)
        is_taken = gain + _log_prior(shared) - _log_prior(self.shared) > -self.random.exponential(size=gain.shape)
        self.own = np.where(is_taken[:, prior.families], own, self.own)
        self.shared = np.where(is_taken, shared, self.shared)

    def _scales(self, scales: np.ndarray, squares: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """A half-Cauchy number's square is inverse gamma, at a rate that is gamma (Makalic and Schmidt, 2016)."""
        rates = self.random.exponential(size=scales.shape) / (1 + scales**-2.0)
        return np.sqrt((rates + squares / 2) / self.random.gamma((sizes + 1) / 2, size=scales.shape))

    def _with_coefficients_moving(self, likelihood: Quadratic, coefficients: np.ndarray) -> None:
        """Stretching each group by a factor is a regression too, whose features are the groups' contributions."""
        prior, free, weights = self.prior, self.prior.free, 1 / self.dispersion[:, None]
        shrunk, without = coefficients[:, free:], coefficients.copy()
        without[:, free:] = 0
        slopes = likelihood.gradient - (without - likelihood.point) @ likelihood.precision
        pulls = prior.by_group(weights * slopes[:, free:] * shrunk)
        self._stacked.data = self._apart.data = (np.sqrt(weights) * shrunk).ravel()
        chains, groups = self.own.shape
        halves = (self._stacked @ likelihood.precision[free:, free:]).reshape(chains, groups, -1)
        matrices = (self._apart @ halves.swapaxes(1, 2).reshape(-1, groups)).reshape(chains, groups, groups)
        np.einsum("cii->ci", matrices)[:] += prior.by_group(prior.slab[free:] * shrunk**2)
        factors = self._factors(self.own, matrices.copy(), pulls)
        self.own = np.maximum(np.abs(self.own * factors), _NARROWEST)
        members = factors[:, None] * np.equal.outer(np.arange(len(prior.family_starts)), prior.families)
        factors = self._factors(
            self.shared, members @ matrices @ members.swapaxes(1, 2), (members @ pulls[..., None])[..., 0]
        )
        self.shared = np.maximum(np.abs(self.shared * factors), _NARROWEST)

    def _factors(self, scales: np.ndarray, matrices: np.ndarray, pulls: np.ndarray) -> np.ndarray:
        """A Cauchy number is normal, with a precision that is gamma."""
        precisions = 2 * self.random.exponential(size=scales.shape) / (1 + scales**2)
        normals = self.random.normal(size=pulls.shape)
        return _normal(matrices, precisions * scales**2, pulls[:, None], normals[:, None])[:, 0]


def _normal(matrices: np.ndarray, diagonals: np.ndarray, pulls: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """For each chain, draws from normals that are given by their precision, and by that times their means."""
    draws = np.empty(normals.shape)
    for chain, matrix in enumerate(matrices):
        factor = cholesky(matrix, diagonals[chain])
        whitened = lapack.dtrtrs(factor, pulls[chain].T, lower=1)[0] + normals[chain].T
        draws[chain] = lapack.dtrtrs(factor, whitened, lower=1, trans=1)[0].T
    return draws


def _log_prior(scales: np.ndarray) -> np.ndarray:
    """The density of a half-Cauchy number's logarithm."""
    return -np.log(scales + 1 / scales)
