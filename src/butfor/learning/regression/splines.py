"""Natural cubic splines (Green and Silverman, 1994): the line and the curves that a regression reads of a number."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_MOST_ROWS = 20_000  # which are plenty to place knots and to decorrelate the curves


class Located(NamedTuple):
    """Standardised values, the piece that each lies in, and how far along it."""

    line: np.ndarray
    piece: np.ndarray
    offset: np.ndarray

    def on(self, cubics: np.ndarray) -> np.ndarray:
        """Piecewise polynomials, with their powers first and their pieces last."""
        found = np.take(cubics[0], self.piece, axis=-1)
        for power in cubics[1:]:
            found *= self.offset
            found += np.take(power, self.piece, axis=-1)
        return found


@dataclass(frozen=True, eq=False)
class Curve:
    """A line and some natural cubic splines, which go on straight beyond the outer knots."""

    centre: float
    spread: float
    knots: np.ndarray
    cubics: np.ndarray  # of shape (powers, columns, pieces), with the outer pieces

    def located(self, values: np.ndarray) -> Located:
        line = (values - self.centre) / self.spread
        piece = np.less.outer(self.knots, line).sum(axis=0, dtype=np.uint8).astype(np.intp)  # quicker than a search
        return Located(line, piece, line - np.append(self.knots[0], self.knots).take(piece))

    def columns(self, values: np.ndarray) -> np.ndarray:
        if not len(self.knots):
            return ((values - self.centre) / self.spread)[None]
        found = self.located(values)
        return np.concatenate([found.line[None], found.on(self.cubics)])

    def mixed(self, at: Located, weights: np.ndarray) -> np.ndarray:
        """Sums of the columns, with a row of weights for each place along the values' first axis: one cubic each."""
        cubics = weights[:, 1:] @ self.cubics
        cubics[2] += weights[:, :1]
        cubics[3] += weights[:, :1] * np.append(self.knots[0], self.knots)
        starts = cubics.shape[2] * np.arange(len(weights)).reshape(-1, *[1] * (at.line.ndim - 1))
        return at._replace(piece=at.piece + starts).on(cubics.reshape(len(cubics), -1))


def curve(values: np.ndarray, most: int) -> Curve:
    """The splines are uncorrelated with the line and with one another, of unit size, and smoothest first."""
    values = np.sort(values.astype(float))
    centre, spread = values.mean(), (values[-1] - values[0]) / 2
    steps = np.flatnonzero(np.diff(values))
    spread = values.std() if len(steps) > 1 else spread or 1.0
    line = (values[:: len(values) // _MOST_ROWS + 1] - centre) / spread
    knots = np.unique(line)
    if len(knots) > most + 2:
        knots = np.unique(np.quantile(line, np.linspace(0, 1, most + 2), method="nearest"))
    if len(knots) < (most + 2) / 2 < len(np.unique(line)):  # most rows share one value
        knots = np.quantile(np.unique(line), np.linspace(0, 1, most + 2), method="nearest")
    if not len(knots := _spaced(knots)):
        return Curve(centre, spread, knots, np.zeros(0))
    cubics = _cardinal(knots)
    columns = Curve(0.0, 1.0, knots, cubics).columns(line)[1:]
    # Polynomials in the knots' ranks order the curves by how often they bend, however skewed the values are.
    heights = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(knots)), len(knots) - 1)
    is_even = np.abs(np.corrcoef(knots, heights[:, 1])[0, 1]) > 0.9
    heights = np.column_stack([heights[:, 0], knots, heights[:, 2:] if is_even else heights[:, 1:-1]])
    triangle = np.linalg.qr(columns.T @ heights, mode="r") / np.sqrt(len(line))
    sound = np.cumprod(np.abs(np.diag(triangle)) > 1e-7).sum()
    mixing = heights[:, :sound] @ np.linalg.inv(triangle[:sound, :sound]) * np.sign(np.diag(triangle))[:sound]
    return Curve(centre, spread, knots, np.einsum("kc,pks->pcs", mixing[:, 2:], cubics))


def curve_through(knots: np.ndarray, centre: float, spread: float) -> Curve:
    """With a constant, its columns span the natural splines on these sorted, standardised knots."""
    knots = _spaced(knots)
    return Curve(centre, spread, knots, _cardinal(knots)[:, 1:-1] if len(knots) else np.zeros(0))


def _spaced(knots: np.ndarray) -> np.ndarray:
    """Without those that differ only by rounding. There are none if too few are left for a bend."""
    knots = knots[np.diff(knots, prepend=-np.inf) > 1e-6]
    return knots if len(knots) >= 3 else knots[:0]


def _cardinal(knots: np.ndarray) -> np.ndarray:
    """The pieces of the natural splines that are 1 at one knot and 0 at the others, highest power first.

    SciPy's `CubicSpline` gives the inner pieces too, but importing it takes longer than a small fit.
    """
    widths, heights = np.diff(knots), np.eye(len(knots))
    chords, bends = np.diff(heights) / widths, np.zeros_like(heights)
    system = np.diag(2 * (widths[:-1] + widths[1:])) + np.diag(widths[1:-1], 1) + np.diag(widths[1:-1], -1)
    bends[:, 1:-1] = np.linalg.solve(system, 6 * np.diff(chords).T).T
    slopes = chords - widths * (2 * bends[:, :-1] + bends[:, 1:]) / 6
    cubics = np.zeros((4, len(knots), len(knots) + 1))
    cubics[:, :, 1:-1] = np.diff(bends) / (6 * widths), bends[:, :-1] / 2, slopes, heights[:, :-1]
    cubics[2:, :, 0] = slopes[:, 0], heights[:, 0]
    cubics[2:, :, -1] = chords[:, -1] + widths[-1] * bends[:, -2] / 6, heights[:, -1]
    return cubics
