"""Distributions of counts. A quantile that rounding leaves in doubt is decided by `noise_at`, so the two agree."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from butfor.core.families.densities import is_positive, log_beta_density, log_gamma_density, restricted
from butfor.core.families.family import Family
from butfor.core.families.hosted import TABLE_REACH, HostedFamily, Table, locate, repeated
from butfor.core.families.incomplete import Pair, beta_tails, gamma_tails
from butfor.core.families.normal import log_tails, noise_from_log_tails
from butfor.utils.backend import NUMPY, Array, Backend

_LONGEST_TABLE = 32768  # counts, each of which costs an exact CDF
_CELLS = 8192  # 64 KB; the finer the grid, the fewer lookups need a search
_MOST_ADDED, _STRIDE, _FEWEST_ADDED = 96, 8, 64  # counts, counts at a time, and elements
_DOUBT = 1e-9  # a chance far above the rounding in a sum of so many


@dataclass(frozen=True)
class CountFamily(HostedFamily):
    discrete = True
    support = (0.0, math.inf)

    def tabulate(self, *arguments: float) -> Table | None:
        first, last = self.exact_quantile(np.array([-TABLE_REACH, TABLE_REACH]), *repeated(arguments, 2))
        if not (last - first < _LONGEST_TABLE and last < 2**53):
            return None
        counts = np.arange(first - 1, last + 1)
        edges = self.exact_noise(counts, *repeated(arguments, counts.size))
        answers = np.concatenate([[np.nan], counts[1:], [np.nan]])
        # Most cells of a fine grid hold one count, and reading it is far quicker than a binary search.
        grid = np.linspace(-TABLE_REACH, TABLE_REACH, _CELLS + 1)
        at_start, at_end = answers[edges.searchsorted(grid[:-1] - 1e-12)], answers[edges.searchsorted(grid[1:] + 1e-12)]
        by_cell = np.pad(np.where(at_start == at_end, at_start, np.nan), 1, constant_values=np.nan)

        def look_up(z: Array) -> Array:
            k = by_cell.take(locate(z, _CELLS)[0])
            split = np.flatnonzero(np.isnan(k))
            k[split] = answers[edges.searchsorted(z[split])]
            return k

        return look_up


@dataclass(frozen=True)
class SearchedFamily(CountFamily):
    """Counts whose CDF is cheap at any one point."""

    @abstractmethod
    def top(self, *arguments: Array) -> Array:
        """The greatest possible count."""

    @abstractmethod
    def tails(self, k: Array, *arguments: Array) -> Pair:
        """The logs of P(X <= k) and P(X > k), for counts below the top."""

    @abstractmethod
    def cumulants(self, *arguments: Array) -> tuple[Array, Array, Array]:
        """The mean, the variance, and the third cumulant divided by the variance."""

    def exact_noise(self, x: Array, *arguments: Array) -> Array:
        z = np.where(x < 0, -np.inf, np.inf)
        inside = np.flatnonzero((x >= 0) & (x < self.top(*arguments)))
        tails = self.tails(np.floor(x[inside]), *(argument[inside] for argument in arguments))
        z[inside] = noise_from_log_tails(NUMPY, *tails)
        return z

    @abstractmethod
    def growth(self, *arguments: Array) -> tuple[Array, Array, Array]:
        """log P(X = 0), and the a and b for which P(X = k) / P(X = k - 1) is a + b / k."""

    def exact_quantile(self, z: Array, *arguments: Array) -> Array:
        counts = self._by_adding(z, *arguments)
        rest = np.flatnonzero(np.isnan(counts))
        if rest.size:
            counts[rest] = self._by_search(z[rest], *(argument[rest] for argument in arguments))
        return counts

    def _by_adding(self, z: Array, *arguments: Array) -> Array:
        """Small counts, by adding up their chances from 0. It is NaN wherever rounding might tell."""
        counts, (mean, variance, _) = np.full(z.size, np.nan), self.cumulants(*arguments)
        active = np.flatnonzero(mean + np.sqrt(variance) * z < _MOST_ADDED)
        if active.size < _FEWEST_ADDED:
            return counts
        log_mass, a, b = np.broadcast_arrays(*self.growth(*(argument[active] for argument in arguments)))
        mass, left = np.exp(log_mass), NUMPY.special.ndtr(z[active])
        is_sound = (mass > 1e-200) & (left > _DOUBT) & (left < 1 - _DOUBT) & np.isfinite(a + b)
        left = np.where(is_sound, left, np.nan)
        for start in range(0, 2 * _MOST_ADDED, _STRIDE):
            found, nearest = np.zeros(active.size, np.uint8), np.ones(active.size)
            for count in range(start + 1, start + _STRIDE + 1):
                left -= mass
                found += left > 0
                np.minimum(nearest, np.abs(left), out=nearest)
                mass *= np.maximum(a + b * (1 / count), 0.0)  # past the top it is 0 but for rounding
            is_clear = nearest > _DOUBT
            counts[active] = np.where(is_clear & (found < _STRIDE), found + float(start), np.nan)
            going = np.flatnonzero(is_clear & (found == _STRIDE))
            active, left, mass, a, b = (array[going] for array in (active, left, mass, a, b))
            if active.size < _FEWEST_ADDED:
                break
        return counts

    def _by_search(self, z: Array, *arguments: Array) -> Array:
        """Gallop from the Cornish-Fisher guess until the answer is bracketed in (low, high], then bisect."""
        mean, variance, skew = self.cumulants(*arguments)
        near = np.clip(z, -40, 40)
        guess = np.round(mean + np.sqrt(variance) * near + skew * (np.minimum(near * near, 16) - 1) / 6)
        z = np.maximum(z, np.finfo(float).min)  # so that an impossible count is never the answer
        low, high = np.full(z.size, -1.0), self.top(*arguments).copy()
        active = np.flatnonzero((z < np.inf) & (high > 0))
        probe, stride = np.fmax(np.fmin(guess, np.minimum(high - 1, 1e300)), 0)[active], 1.0
        while active.size:
            tails = self.tails(probe, *(argument[active] for argument in arguments))
            reached = noise_from_log_tails(NUMPY, *tails) >= z[active]
            low[active] = below = np.where(reached, low[active], probe)
            high[active] = above = np.where(reached, probe, high[active])
            middle, step = np.floor(below / 2 + above / 2), stride * np.maximum(np.spacing(probe), 1)
            probe = np.where(reached, np.maximum(probe - step, middle), np.minimum(probe + step, middle))
            unsettled = (below < probe) & (probe < above)
            active, probe, stride = active[unsettled], probe[unsettled], 2 * stride
        return high


@dataclass(frozen=True)
class Poisson(SearchedFamily):
    """Takes the rate."""

    name = "Poisson"

    def valid(self, *arguments: Array) -> Array:
        (rate,) = arguments
        return (rate >= 0) & (rate < math.inf)

    def top(self, *arguments: Array) -> Array:
        return np.where(arguments[0] > 0, np.inf, 0.0)

    def tails(self, k: Array, *arguments: Array) -> Pair:
        return gamma_tails(np.log(arguments[0]), k + 1)[::-1]

    def cumulants(self, *arguments: Array) -> tuple[Array, Array, Array]:
        (rate,) = arguments
        return rate, rate, 1.0

    def growth(self, *arguments: Array) -> tuple[Array, Array, Array]:
        (rate,) = arguments
        return -rate, 0.0, rate

    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        (rate,) = arguments
        return restricted(backend, log_gamma_density(backend, rate, x + 1), not_a_count(x), self.valid(rate))


@dataclass(frozen=True)
class Binomial(SearchedFamily):
    """Takes the total and the probability."""

    name = "Binomial"

    def valid(self, *arguments: Array) -> Array:
        total, p = arguments
        return (total >= 0) & (total % 1 == 0) & (p >= 0) & (p <= 1)

    def top(self, *arguments: Array) -> Array:
        total, p = arguments
        return np.where(p > 0, total, 0.0)

    def tails(self, k: Array, *arguments: Array) -> Pair:
        total, p = arguments
        return beta_tails(NUMPY.special.logit(p), k + 1, total - k)[::-1]

    def cumulants(self, *arguments: Array) -> tuple[Array, Array, Array]:
        total, p = arguments
        return total * p, total * p * (1 - p), 1 - 2 * p

    def growth(self, *arguments: Array) -> tuple[Array, Array, Array]:
        total, p = arguments
        odds = p / (1 - p)
        return total * np.log1p(-p), -odds, (total + 1) * odds

    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        total, p = arguments
        log_mass = log_beta_density(backend, p, 1 - p, x + 1, total - x + 1) - backend.xp.log1p(total)
        return restricted(backend, log_mass, not_a_count(x) | (x > total), self.valid(total, p))


@dataclass(frozen=True)
class NegativeBinomial(SearchedFamily):
    """Takes the concentration and the rate of the gamma distribution that mixes a Poisson's rate."""

    name = "NegativeBinomial"

    def valid(self, *arguments: Array) -> Array:
        concentration, rate = arguments
        return is_positive(concentration) & (rate > 0)

    def top(self, *arguments: Array) -> Array:
        return np.where(arguments[1] < np.inf, np.inf, 0.0)

    def tails(self, k: Array, *arguments: Array) -> Pair:
        concentration, rate = arguments
        return beta_tails(np.log(rate), concentration, k + 1)

    def cumulants(self, *arguments: Array) -> tuple[Array, Array, Array]:
        concentration, rate = arguments
        return concentration / rate, concentration / rate * (1 + 1 / rate), 1 + 2 / rate

    def growth(self, *arguments: Array) -> tuple[Array, Array, Array]:
        concentration, rate = arguments
        return -concentration * np.log1p(1 / rate), 1 / (1 + rate), (concentration - 1) / (1 + rate)

    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        concentration, rate = arguments
        p = 1 / (1 + 1 / rate)
        log_mass = log_beta_density(backend, p, 1 / (1 + rate), concentration, x + 1)
        log_mass += backend.xp.log(p / (concentration + x))
        return restricted(backend, log_mass, not_a_count(x), self.valid(concentration, rate))


@dataclass(frozen=True)
class Geometric(Family):
    """Takes the probability of a success, and counts the failures before the first."""

    name = "Geometric"
    discrete = True
    support = (0.0, math.inf)

    def quantile(self, backend: Backend, z: Array, *arguments: Array) -> Array:
        xp, (p,) = backend.xp, arguments
        # The closed form could round to the wrong side of a step, so it only picks the nearest step.
        step = xp.maximum(xp.round(log_tails(backend, z)[1] / xp.log1p(-p)) - 1, 0.0)
        k = xp.where((p == 1) & (z == xp.inf), 0.0, step + (z > self.noise_at(backend, step, p)))
        return xp.where((p > 0) & (p <= 1), k, xp.nan)

    def noise_at(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        xp, (p,) = backend.xp, arguments
        log_upper = xp.where(x < 0, 0.0, (xp.floor(x) + 1) * xp.log1p(-p))
        z = noise_from_log_tails(backend, xp.log(-xp.expm1(log_upper)), log_upper)
        return xp.where((p > 0) & (p <= 1), z, xp.nan)

    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        (p,) = arguments
        log_mass = backend.xp.log(p) + backend.special.xlog1py(x, -p)
        return restricted(backend, log_mass, not_a_count(x), (p > 0) & (p <= 1))


def not_a_count(x: Array) -> Array:
    return (x < 0) | (x % 1 > 0) | (x == math.inf)
