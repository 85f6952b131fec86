"""The modes of each row's posterior, each with Laplace's approximation around it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from butfor.inference.adaptation.landscape import MANY_DIMENSIONS, Landscape, Walkers
from butfor.inference.adaptation.newton import WIDEST, Surface, climbed
from butfor.inference.adaptation.starts import BOTH, starts

_NEGLIGIBLE = 25.0  # a log mass so far below the greatest
_APART = 2.0  # widths, or units of log density, between two peaks that count as two
_GAP = 0.5  # in log density, that a valley is below the lower of two peaks
_DROPPED = 0.05  # what the directions that are left at the prior's width may add to the variance of the log weights
_STRETCHES = 4.0 ** np.arange(-3, 6)  # of a width, at which the density is tried
NARROWEST = 1e-14  # below which a float cannot move


class Modes(NamedTuple):
    """The first axes are the rows and their modes, greatest first. Rows with fewer have a mass of 0 for the rest."""

    centres: np.ndarray
    axes: np.ndarray  # orthonormal columns
    widths: np.ndarray  # along each
    log_masses: np.ndarray
    searches: np.ndarray  # that reached each
    charts: np.ndarray  # that each is described in
    scales: np.ndarray | None = None  # of each element, if there are fewer axes than elements

    @staticmethod
    def of_the_prior(rows: int) -> Modes:
        """Of no elements."""
        one = np.ones((rows, 1), int)
        return Modes(
            np.zeros((rows, 1, 0)), np.zeros((rows, 1, 0, 0)), np.zeros((rows, 1, 0)), 0.0 * one, BOTH * one, 0 * one
        )

    @property
    def are_several(self) -> np.ndarray:
        """For each row, whether some chart has two. One mode can be described in each."""
        charts = np.sort(np.where(self.searches > 0, self.charts, np.nan), axis=1)
        return (np.diff(charts, axis=1) == 0).any(axis=1)

    def blunted(self) -> Modes:
        """As wide as the prior, except along the way out to each. A wall makes a mode look narrow every way."""
        lengths = np.linalg.norm(self.centres, axis=2, keepdims=True)
        axes = np.where(lengths > 0, self.centres / np.maximum(lengths, 1e-300), self.axes[..., 0])[..., None]
        widths, masses = 1 / np.sqrt(1 + lengths), np.where(self.searches > 0, 0.0, -np.inf)
        if (size := self.centres.shape[2]) <= MANY_DIMENSIONS:  # as other modes have
            axes = np.linalg.qr(axes, mode="complete").Q
            widths = np.pad(widths, ((0, 0), (0, 0), (0, size - 1)), constant_values=1)
        return Modes(self.centres.copy(), axes, widths, masses, self.searches, self.charts)

    def widened(self, more: int) -> Modes:
        """With so many further elements, which follow the prior."""
        size, last = self.centres.shape[2], ((0, 0), (0, 0), (0, more))
        axes = np.pad(self.axes, (*last, (0, more))) + np.diag(np.arange(size + more) >= size)
        return self._replace(
            centres=np.pad(self.centres, last), axes=axes, widths=np.pad(self.widths, last, constant_values=1)
        )


def find_modes(land: Landscape, count: int, most: int, random: np.random.Generator) -> Modes:
    """From about `count` starts of each kind, keeping the `most` greatest."""
    points, searches, walkers = starts(land, count, random)
    shape, points = points.shape[:2], points.reshape(-1, land.dimensions)
    used, posterior = np.flatnonzero(searches), Surface(land, land.likelihood)
    walkers, free, points = walkers[used], walkers[used].released(), points[used]
    if (is_impossible := posterior.heights(free, points[:, None])[:, 0] == -np.inf).any():
        approach = Surface(land, land.nearness, prior=0.0)
        points[is_impossible] = climbed(approach, free[is_impossible], points[is_impossible], random)[0]
    if (is_held := walkers.states.sum(axis=1) > 0).any():
        points[is_held] = climbed(posterior, walkers[is_held], points[is_held], random)[0]
    points, heights, roots = climbed(posterior, free, points, random)

    def by_row(values: np.ndarray, blank: float) -> np.ndarray:
        whole = np.full((searches.size, *values.shape[1:]), blank, values.dtype)
        whole[used] = values
        return whole.reshape(*shape, *values.shape[1:])

    log_masses = by_row(heights + np.linalg.slogdet(roots)[1], -np.inf)
    if land.dimensions > MANY_DIMENSIONS:  # the errors of so many widths can swamp a mass, so a height counts too
        with np.errstate(invalid="ignore"):
            log_masses = np.fmax(*(own - own.max(axis=1)[:, None] for own in (log_masses, by_row(heights, -np.inf))))
        log_masses[np.isnan(log_masses)] = -np.inf
    places = by_row(np.arange(len(used)), 0)
    ends = _Ends(points[places], heights[places], np.linalg.inv(roots + NARROWEST * np.eye(land.dimensions))[places])
    kept, reached = _distinct(posterior, free[places.ravel()], ends, log_masses, searches, most)
    chosen = np.take_along_axis(places, kept, axis=1).ravel()
    axes, widths = _calibrated(posterior, free[chosen], points[chosen], heights[chosen], roots[chosen])
    log_masses = np.where(reached > 0, (heights[chosen] + np.log(widths).sum(axis=1)).reshape(kept.shape), -np.inf)
    centres, charts = points[chosen].reshape(*kept.shape, -1), free.charts[chosen].reshape(kept.shape)
    scales, axes, widths = None, axes.reshape(*centres.shape, -1), widths.reshape(centres.shape)
    if land.dimensions > MANY_DIMENSIONS:
        scales, axes, widths = _of_low_rank(axes, widths)
    return Modes(centres, axes, widths, log_masses, reached, charts, scales)


class _Ends(NamedTuple):
    """Where the starts of each row have climbed to."""

    points: np.ndarray
    heights: np.ndarray
    inverses: np.ndarray  # of the roots


def _distinct(
    posterior: Surface, walkers: Walkers, ends: _Ends, log_masses: np.ndarray, searches: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, one start that ended at each peak, and the searches of all that did."""
    (points, heights, inverses), charts = ends, walkers.charts.reshape(searches.shape)
    rows, kept, reached = np.arange(len(points)), list[np.ndarray](), list[np.ndarray]()
    is_left = log_masses > log_masses.max(axis=1, keepdims=True) - _NEGLIGIBLE
    while not kept or (is_left.any() and len(kept) < most):
        best = np.where(is_left, log_masses, -np.inf).argmax(axis=1)
        offsets = points - points[rows, best, None]
        with np.errstate(all="ignore"):
            theirs = np.linalg.norm(inverses @ offsets[..., None], axis=(2, 3))
            ours = np.linalg.norm(offsets @ inverses[rows, best].swapaxes(1, 2), axis=2)
            is_level = np.abs(heights - heights[rows, best, None]) < _APART
        is_same = is_left & is_level & (np.maximum(ours, theirs) < _APART)
        if points.shape[2] > MANY_DIMENSIONS:  # ends with no valley between them count as one
            between = points[:, :, None] - offsets[:, :, None] * np.linspace(0, 1, 6)[1:-1, None]
            lowest = posterior.heights(walkers, between.reshape(-1, *between.shape[2:])).min(axis=1)
            is_same |= is_left & (lowest.reshape(heights.shape) > np.minimum(heights, heights[rows, best, None]) - _GAP)
        is_same &= charts == charts[rows, best, None]
        is_same[rows, best] = is_left[rows, best]
        kept.append(best)
        reached.append(np.bitwise_or.reduce(searches * is_same, axis=1))
        is_left &= ~is_same
    return np.stack(kept, axis=1), np.stack(reached, axis=1)


def _calibrated(
    posterior: Surface, walkers: Walkers, points: np.ndarray, heights: np.ndarray, roots: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The roots' axes, and how wide the density is along each. At a kink or a wall its curvature does not say."""
    axes, widths, _ = np.linalg.svd(roots)
    widths = np.clip(widths, NARROWEST, WIDEST)
    across, reach = (axes * widths[:, None]).swapaxes(1, 2), np.zeros((2, *widths.shape))
    for side, sign in enumerate((1, -1)):
        is_within = np.ones(widths.shape, bool)
        for stretch in _STRETCHES:
            is_within &= posterior.heights(walkers, points[:, None] + sign * stretch * across) > heights[:, None] - 1.5
            reach[side][is_within] = stretch
            if not is_within.any():
                break
    furthest = np.maximum(reach.max(axis=0), _STRETCHES[0])  # which is 1 for a normal peak
    return axes, np.clip(widths * furthest, NARROWEST, WIDEST)


def _of_low_rank(axes: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
    """Nearly the same ellipsoids as scales for each element, and the few axes that differ from those.

    The scales are 1, which suits a few readings of many causes, or the elements' own widths, which suits many of each.
    """

    def cut(scales: np.ndarray, axes: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        order = np.argsort(np.abs(np.log(widths)), axis=-1)
        losses = np.cumsum(2 * np.log(np.take_along_axis(widths, order, axis=-1)) ** 2, axis=-1)
        kept = order[..., -max((losses > _DROPPED).sum(axis=-1).max(), 1) :]
        return scales, np.take_along_axis(axes, kept[:, :, None], axis=-1), np.take_along_axis(widths, kept, axis=-1)

    plain = cut(np.ones(widths.shape), axes, widths)
    if plain[2].shape[-1] <= MANY_DIMENSIONS:
        return None, *plain[1:]
    scales = 1 / np.linalg.norm(axes / widths[:, :, None], axis=-1)
    turned, stretches, _ = np.linalg.svd(axes * widths[:, :, None] / scales[..., None])
    scaled = cut(scales, turned, stretches)
    return scaled if 2 * scaled[2].shape[-1] < plain[2].shape[-1] else (None, *plain[1:])
