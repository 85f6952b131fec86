"""Adaptive Gauss-Legendre quadrature of many integrands at once, in the log of the distance from their marks.

A mark is a place where an integrand changes quickly, with the width of the change: 0 for a step or a kink. A spike that
has a mark cannot be missed, however narrow it is.
"""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre

CUTS = np.array([0, 2, 5, 10, 20, 1000])  # of the first panels, in asinh(distance / width)
ROUNDS = 16
MOST_PANELS = 100  # to halve in one round, besides ten for each row; more are rough only by rounding


@dataclass(frozen=True)
class Resolution:
    nodes: int
    tolerance: float  # for a panel's last Legendre coefficients; where it is smooth, the error is about their square
    score: float  # a distribution is followed to this normal score,
    reach: float  # but no further than this


COARSE = Resolution(9, 1e-4, 11.0, 1e14)
FINE = Resolution(13, 2e-6, 12.5, 1e18)


@functools.cache
def rule(count):
    """Nodes on (0, 1), and columns that give the integral and the last two Legendre coefficients."""
    nodes, weights = legendre.leggauss(count)
    orders = np.array([0, count - 2, count - 1])
    return (nodes + 1) / 2, legendre.legvander(nodes, count - 1)[:, orders] * weights[:, None] * (orders + 0.5)


def panels(centres, widths, low, high):
    """Cut each row's range at its marks. A panel is the points origin + unit * sinh(u), for u from start to stop."""
    low, high = (np.broadcast_to(np.reshape(end, (-1, 1)), (len(centres), 1)) for end in (low, high))
    high = np.maximum(low, high)
    is_known = np.isfinite(centres)
    inside = np.clip(np.where(is_known, centres, low), low, high)
    widths = np.where(is_known & (widths > 0), widths + np.abs(inside - centres), np.inf)
    widths = np.fmin(np.hstack([widths, high - low, high - low]), high - low)
    centres = np.hstack([inside, low, high])
    widths = (widths[:, None, :] + np.abs(centres[:, :, None] - centres[:, None, :])).min(axis=2)
    widths = np.maximum(widths, 1e-15 * np.abs(centres) + 1e-300)
    order = centres.argsort(axis=1)
    centres, widths = np.take_along_axis(centres, order, 1), np.take_along_axis(widths, order, 1)

    gaps = np.diff(centres)
    first = (gaps + np.diff(widths)) / 2  # as far as the left mark's spacing is the finer
    first = np.where(first > 0.8 * gaps, gaps, np.where(first < 0.2 * gaps, 0, first))
    origins, units = np.hstack([centres[:, :-1], centres[:, 1:]]), np.hstack([widths[:, :-1], -widths[:, 1:]])
    lengths = np.arcsinh(np.hstack([first, gaps - first]) / np.abs(units))
    halves = np.minimum(CUTS, lengths[..., None] / 2)  # panels are short at both ends of a piece
    cuts = np.concatenate([halves[..., :-1], lengths[..., None] - halves[..., ::-1]], axis=-1)
    cuts = np.where((lengths[..., None] < CUTS[1]) & (cuts > 0), lengths[..., None], cuts)
    row, piece, cut = np.nonzero(np.diff(cuts) > 0)
    return row, origins[row, piece], units[row, piece], cuts[row, piece, cut], cuts[row, piece, cut + 1]


def points(origin, unit, start, stop, nodes):
    """Where a panel's nodes lie, and how fast they move."""
    length = (stop - start)[:, None]
    offset = np.sinh(start[:, None] + length * nodes)
    return origin[:, None] + unit[:, None] * offset, np.abs(unit[:, None]) * length * np.sqrt(1 + offset * offset)


def integrate(function, centres, widths, low, high, resolution, shares=None, watched=None):
    """The integrals of `function(row, x, dx)`, which gives several integrands times dx, as (integrands, rows).

    Panels are halved until the first `watched` integrands are resolved. If the rows are to be added up in the
    proportions `shares`, those that hardly count are left rough.
    """
    nodes, columns = rule(resolution.nodes)
    row, origin, unit, start, stop = panels(centres, widths, low, high)
    count, total, size = len(centres), 0.0, 0.0

    def by_row(values, chosen):
        return np.array([np.bincount(row[chosen], one[chosen], count) for one in values])

    for rounds_left in reversed(range(ROUNDS)):
        found = function(row, *points(origin, unit, start, stop, nodes)) @ columns
        values, errors = found[..., 0], np.abs(found[:watched, :, 1]) + np.abs(found[:watched, :, 2])
        scale = size + by_row(np.abs(values[:watched]), slice(None))
        if shares is not None:
            scale = np.fmax(scale, 0.02 * (scale @ shares)[:, None] / shares)
        is_rough = (errors > resolution.tolerance * scale[:, row] + 1e-290).any(axis=0)
        is_rough &= rounds_left > 0 and is_rough.sum() < MOST_PANELS + 10 * count
        total, size = total + by_row(values, ~is_rough), size + by_row(np.abs(values[:watched]), ~is_rough)
        if not is_rough.any():
            break
        row, origin, unit = (np.tile(one[is_rough], 2) for one in (row, origin, unit))
        start, stop = start[is_rough], stop[is_rough]
        start, stop = np.concatenate([start, (start + stop) / 2]), np.concatenate([(start + stop) / 2, stop])
    return total
