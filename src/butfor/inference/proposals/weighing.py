"""What a tile of weighted samples comes to, for each of its draws and rows. It runs on NumPy, or compiled.

Every digest here starts with whether something is amiss, and with `Weighing`'s totals.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from butfor.inference.execution.grid import joined
from butfor.inference.execution.tiles import Condensing
from butfor.utils.backend import Array

ORDER, LOG_TOTAL, EFFECTIVE = range(3)  # along the last axis of the totals


class Weights(NamedTuple):
    """Samples with no weights have None for those, and no totals."""

    wrong: Array
    totals: Array
    shares: Array | None = None  # of the largest weight
    logs: Array | None = None


@dataclass(frozen=True)
class Weighing:
    """Reads a proposal's results: its outputs, whether a check fails, and then any log weight and its order."""

    outputs: int
    has_orders: bool

    def __call__(self, results: list[Array]) -> Weights:
        failed, *weight = results[self.outputs :]
        xp = failed.__array_namespace__()
        if not weight:
            return Weights(xp.asarray(failed.any(axis=2)), xp.zeros((*failed.shape[:2], 0)))
        logs, orders = weight
        wrong, order = ((failed & (logs != -np.inf)) | ~(logs < np.inf)).any(axis=2), orders[..., 0]
        if self.has_orders:  # a point mass outranks a density
            order = orders.min(axis=2, where=logs > -np.inf, initial=np.inf)
            logs = xp.where(orders == order[..., None], logs, -np.inf)
        top = logs.max(axis=2)
        shares = xp.exp(logs - xp.where(top > -np.inf, top, 0.0)[..., None])
        total, squares = shares.sum(axis=2), _sums(shares, shares[..., None])[..., 0]
        totals = [xp.where(top > -np.inf, order, np.inf), top + xp.log(total), total**2 / xp.maximum(squares, 1.0)]
        return Weights(wrong, xp.stack(totals, axis=-1), shares, logs)


@dataclass(frozen=True)
class Means(Condensing):
    """Each output's mean and variance. With `halves`, the points are two replicates, which correct the mean's bias."""

    weighing: Weighing
    halves: bool = False

    def condense(self, results: list[Array]) -> list[Array]:
        values, (wrong, totals, shares, _) = joined(results[: self.weighing.outputs], axes=3), self.weighing(results)
        xp = values.__array_namespace__()
        # Sums are of the differences from one sample, so that no digits cancel and a constant has no error.
        if shares is None:
            offsets = values - (centre := values[:, :, :1])
            total: Any = values.shape[2]
            sums = np.einsum("drpk->drk", offsets) if xp is np else offsets.sum(axis=2)
            squares = np.einsum("drpk,drpk->drk", offsets, offsets) if xp is np else (offsets**2).sum(axis=2)
        else:
            centre = xp.take_along_axis(values, shares.argmax(axis=2)[..., None, None], axis=2)
            offsets = values - centre
            if xp is not np or not np.isfinite(offsets).all():
                offsets = xp.where(shares[..., None] > 0, offsets, 0.0)
            parted = shares.reshape(*shares.shape[:2], 1 + self.halves, -1)
            weights, parts = parted.sum(axis=3)[..., None], _sums(parted, offsets.reshape(*parted.shape, -1))
            total, sums = xp.maximum(weights.sum(axis=2), 1.0), parts.sum(axis=2)
            # The share comes first, as a sample far out with hardly any weight may have no finite square.
            squares = (
                np.einsum("drp,drpk,drpk->drk", shares, offsets, offsets)
                if xp is np
                else (shares[..., None] * offsets * offsets).sum(axis=2)
            )
            centre = xp.where(shares.any(axis=2)[..., None, None], centre, 0.0)
        offset = sums / total
        means, variances = centre[:, :, 0] + offset, squares / total - offset**2
        if shares is not None and self.halves:
            means += ratio_bias(
                weights / total[:, :, None], (parts - weights * offset[:, :, None]) / total[:, :, None], 2
            )
        return [wrong | ~xp.isfinite(variances).all(axis=2), totals, means, variances]


def ratio_bias(shares: Array, residuals: Array, axis: int) -> Array:
    """What a weighted mean lacks (Tin, 1965). Unlike its noise, that would not average out over rows and draws.

    Along `axis` lie independent parts, with their shares of the weight, and the weighted sums of their residuals.
    """
    count = shares.shape[axis]
    return (shares * residuals).sum(axis=axis) * count / (count - 1)


def _sums(weights: Array, values: Array) -> Array:
    """Over the points. NumPy is quickest with no array between, and XLA with one that it can fuse."""
    if isinstance(weights, np.ndarray):
        return (weights[..., None, :] @ values)[..., 0, :]
    return (weights[..., None] * values).sum(axis=-2)
