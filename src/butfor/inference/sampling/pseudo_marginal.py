"""The posterior of a few standard normal numbers whose likelihood a particle filter estimates without bias.

A proposal is adapted by population Monte Carlo with tempered weights. Its candidates do not depend on a chain's state,
so they are filtered together, and particle marginal Metropolis-Hastings (Andrieu and others, 2010) runs among them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import gammaln, logsumexp, softmax

from butfor.inference.sampling.reservoir import systematic
from butfor.inference.state_space.particle_smoother import DeclinedError

LogLikelihood = Callable[[np.ndarray, int], np.ndarray]  # of each row of noise, with so many particles
MOST_DIMENSIONS = 16
_FEWEST_PARTICLES, _MOST_PARTICLES = 32, 1 << 14
_POPULATION, _FOR_A_DIMENSION, _REPEATED = 256, 64, 32  # candidates in a round, and those that are filtered twice more
_EFFECTIVE = 0.2  # the share of them that tempering keeps
_MOST_VARIANCE = 1.0  # of the log likelihood's estimate, near which the sampler is quickest (Doucet and others, 2015)
_MOST_ROUNDS = 40
_DEGREES, _SHARES = 4, (0.05, 0.35, 0.6)  # of Student's t; and of the prior, that, and the kernels


class _Proposal:
    """Student's t keeps the weights bounded, and normal kernels on the points follow a posterior that curves."""

    def __init__(self, points: np.ndarray, weights: np.ndarray, random: np.random.Generator) -> None:
        self.centre, size = weights @ points, points.shape[1]
        covariance = (points - self.centre).T * weights @ (points - self.centre)
        self.root = np.linalg.cholesky(covariance + 1e-3 * np.diag(np.diag(covariance)) + 1e-24 * np.eye(size))
        self.width = max(float(weights @ weights), 1 / _POPULATION) ** (1 / (size + 4))  # Scott's rule
        self.kernels = self._white(points[systematic(weights[None], _POPULATION, random)])
        self.kernels *= np.sqrt(1 - self.width**2 / 2)

    def _white(self, points: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.root, (points - self.centre).T).T

    def drawn(self, count: int, random: np.random.Generator) -> np.ndarray:
        noise, kind = random.standard_normal((count, len(self.centre))), random.choice(3, (count, 1), p=_SHARES)
        heavy = noise / np.sqrt(random.chisquare(_DEGREES, (count, 1)) / _DEGREES)
        white = np.where(kind == 1, heavy, random.choice(self.kernels, count) + self.width * noise)
        return np.where(kind == 0, noise, self.centre + white @ self.root.T)

    def log_ratio(self, points: np.ndarray) -> np.ndarray:
        """Of the prior's density to its own."""
        white, size = self._white(points), points.shape[1]
        heavy = gammaln((_DEGREES + size) / 2) - gammaln(_DEGREES / 2) - size / 2 * np.log(_DEGREES / 2)
        heavy -= (_DEGREES + size) / 2 * np.log1p(np.square(white).sum(axis=1) / _DEGREES)
        near = logsumexp(-cdist(white, self.kernels, "sqeuclidean") / (2 * self.width**2), axis=1)
        near -= np.log(len(self.kernels)) + size * np.log(self.width)
        shift = np.square(points).sum(axis=1) / 2 - np.log(np.diag(self.root)).sum()
        return -logsumexp([0 * shift, heavy + shift, near + shift], axis=0, b=np.array(_SHARES)[:, None])


class Walk(NamedTuple):
    """Each has the axes (iterations, chains)."""

    points: np.ndarray
    logs: np.ndarray  # of the importance weights
    is_accepted: np.ndarray


class PseudoMarginal:
    """`most` particles are all that can be afforded."""

    def __init__(self, likelihood: LogLikelihood, size: int, random: np.random.Generator, most: int) -> None:
        self.likelihood, self.random, self.particles = likelihood, random, _FEWEST_PARTICLES
        self.most, count = min(most, _MOST_PARTICLES), max(_POPULATION, _FOR_A_DIMENSION * size)
        points, ratios, powers = random.standard_normal((count, size)), np.zeros(count), [0.0]
        for _ in range(_MOST_ROUNDS):
            logs = self._logs(points) + ratios
            if np.isfinite(logs).sum() < 2 * size + 2:
                self.refine(4)
                continue
            power, weights = _tempered(logs)
            self.adapt(points, weights)
            first, second = np.split(
                self._logs(np.tile(points[systematic(weights[None], _REPEATED, random)], (2, 1))), 2
            )
            # By the median, as the candidates that are worst have the noisiest likelihoods.
            variance = np.median(np.nan_to_num(np.square(first - second), nan=np.inf)) / 0.91
            if power**2 * variance > _MOST_VARIANCE / 2 and variance > _MOST_VARIANCE:
                self.refine(2)
                powers = [0.0]
            elif min(power, powers[-1]) == 1 or (len(powers) > 6 and max(powers[-4:]) <= max(powers[:-4])):
                break
            powers.append(power)
            ratios = self.proposal.log_ratio(points := self.proposal.drawn(count, random))
        if not hasattr(self, "proposal"):
            raise DeclinedError

    def adapt(self, points: np.ndarray, weights: np.ndarray) -> None:
        self.proposal = _Proposal(points, weights, self.random)

    def refine(self, factor: int) -> None:
        self.particles *= factor
        if self.particles > self.most:
            raise DeclinedError

    def _logs(self, points: np.ndarray) -> np.ndarray:
        return np.nan_to_num(self.likelihood(points, self.particles), nan=-np.inf, neginf=-np.inf)

    def candidates(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """With the logs of their weights, whose mean is the marginal likelihood."""
        points = self.proposal.drawn(count, self.random)
        return points, self._logs(points) + self.proposal.log_ratio(points)

    def walk(self, chains: int, iterations: int, last: Walk | None = None) -> Walk:
        """Chains that go on from the `last`. The likelihood gets the candidates of all chains in turn."""
        points, logs = (a.reshape(iterations, chains, *a.shape[1:]) for a in self.candidates(iterations * chains))
        slack, is_accepted = self.random.exponential(size=logs.shape), np.zeros(logs.shape, bool)
        point, log = (last.points[-1], last.logs[-1]) if last else (points[0], np.full(chains, -np.inf))
        for at in range(iterations):
            is_accepted[at] = logs[at] + slack[at] > log
            points[at] = point = np.where(is_accepted[at, :, None], points[at], point)
            logs[at] = log = np.where(is_accepted[at], logs[at], log)
        return Walk(points, logs, is_accepted)


def _tempered(logs: np.ndarray) -> tuple[float, np.ndarray]:
    """The highest power of the weights, up to 1, that leaves enough of them effective, and those weights."""
    power, least = 1.0, min(_EFFECTIVE * len(logs), np.isfinite(logs).sum() / 2)
    while 1 / np.square(weights := softmax(power * logs)).sum() < least:
        power *= 0.85
    return power, weights
