"""The beta-binomial family, whose CDF is a sum over all the counts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from butfor.core.families.counts import CountFamily, not_a_count
from butfor.core.families.densities import is_positive, log_beta_density, restricted
from butfor.core.families.normal import noise_from_log_tails
from butfor.utils.backend import NUMPY, Array, Backend

LARGEST_TOTAL = 1_000_000  # the CDF is a sum over every count, held in arrays of 8 MB at this total
_BLOCK = 65536  # counts that are summed at once


@dataclass(frozen=True)
class BetaBinomial(CountFamily):
    """Takes `a`, `b` and the total, which may be at most a million: each distinct triple costs time in proportion."""

    name = "BetaBinomial"

    def valid(self, *arguments: Array) -> Array:
        a, b, total = arguments
        return is_positive(a) & is_positive(b) & (total >= 0) & (total <= LARGEST_TOTAL) & (total % 1 == 0)

    def exact_noise(self, x: Array, *arguments: Array) -> Array:
        z = np.empty(x.size)
        for members, row, edges in _edges_by_block(*arguments):
            z[members] = edges[row, np.clip(x[members], 0, edges.shape[1] - 1).astype(np.intp)]
        return np.where(x < 0, -np.inf, z)

    def exact_quantile(self, z: Array, *arguments: Array) -> Array:
        k = np.empty(z.size)
        for members, row, edges in _edges_by_block(*arguments):
            total, count = edges.shape[1] - 1, np.zeros(members.size, np.intp)
            for bit in reversed(range(total.bit_length())):
                count += (edges[row, np.minimum(count + 2**bit - 1, total)] < z[members]) * 2**bit
            k[members] = count
        return k

    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        a, b, total = arguments
        # By Bayes' rule the mass is likelihood * prior / posterior at any p, and the posterior mean is a safe one.
        p, q = (a + x) / (a + b + total), (b + (total - x)) / (a + b + total)
        log_mass = log_beta_density(backend, p, q, x + 1, total - x + 1) - backend.xp.log1p(total)
        log_mass += log_beta_density(backend, p, q, a, b) - log_beta_density(backend, p, q, a + x, b + (total - x))
        return restricted(backend, log_mass, not_a_count(x) | (x > total), self.valid(a, b, total))


def _edges_by_block(a: Array, b: Array, totals: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Yield some elements' indices, each one's row in a table, and the table: the noise at every count."""
    for total in np.unique(totals):
        members = np.flatnonzero(totals == total)
        members = members[np.lexsort((a[members], b[members]))]
        is_new = (np.diff(a[members], prepend=0) != 0) | (np.diff(b[members], prepend=0) != 0)
        row, examples = np.cumsum(is_new) - 1, members[is_new]
        rows = max(1, _BLOCK // int(total + 1))
        for first in range(0, examples.size, rows):
            block, chosen = slice(*row.searchsorted([first, first + rows])), examples[first : first + rows, None]
            yield members[block], row[block] - first, _edges(a[chosen], b[chosen], total)


def _edges(a: Array, b: Array, total: float) -> Array:
    k = np.arange(total)
    log_ratios = np.log((total - k) / (k + 1) * (a + k) / (b + (total - k - 1)))
    log_weights = np.cumsum(np.pad(log_ratios, ((0, 0), (1, 0))), axis=1)
    lower = np.logaddexp.accumulate(log_weights, axis=1)
    upper = np.logaddexp.accumulate(log_weights[:, :0:-1], axis=1)[:, ::-1]
    upper = np.pad(upper, ((0, 0), (0, 1)), constant_values=-np.inf)
    return noise_from_log_tails(NUMPY, lower - lower[:, -1:], upper - lower[:, -1:])
