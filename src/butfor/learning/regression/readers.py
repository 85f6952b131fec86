"""The columns that a basis reads of one input, and how a stored fit holds them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from butfor.learning.regression.splines import Curve

_MARGIN = 0.5  # of an index past its largest value, within which its exponential is trusted


@dataclass(frozen=True, eq=False)
class Levels:
    """One column for each state, less its share, so that no label is the baseline."""

    states: np.ndarray
    shares: np.ndarray

    def columns(self, values: np.ndarray) -> np.ndarray:
        return 2.0 * (np.equal.outer(self.states, values).T - self.shares).T


@dataclass(frozen=True, eq=False)
class Steps:
    """An indicator for each interval between cuts."""

    cuts: np.ndarray
    levels: Levels

    def columns(self, values: np.ndarray) -> np.ndarray:
        return self.levels.columns(np.searchsorted(self.cuts, values))

    def mixed(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Sums of the columns, with a row of weights for each place along the first of the values' three axes."""
        heights = weights @ self.levels.columns(self.levels.states)
        return heights[np.arange(len(weights))[:, None, None], np.searchsorted(self.cuts, values)]


@dataclass(frozen=True, eq=False)
class Pieces:
    """A column for each of some named functions of a number, each with its knot."""

    centre: float
    spread: float
    forms: Sequence[str]
    knots: Sequence[float]

    def columns(self, values: np.ndarray) -> np.ndarray:
        line = (values - self.centre) / self.spread
        return np.array([FORMS[form](line, knot) for form, knot in zip(self.forms, self.knots, strict=True)], float)


def _power(line: np.ndarray, reach: float, power: int) -> np.ndarray:
    held = np.clip(line, -reach, reach)
    return held ** (power - 1) * (held + power * (line - held))


def _exponential(line: np.ndarray, top: float) -> np.ndarray:
    """Soon after the rows end it all but stops, or one far row would swamp an average."""
    return np.exp(np.minimum(line, top + _MARGIN)) * (1 + np.log1p(np.maximum(line - top - _MARGIN, 0)) / 2)


# Their names belong to the file format. Those that bend upwards go on straight past the knot, which is where the rows
# end. An indicator's two values are 2 apart, as a standardised binary input's are.
FORMS: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "line": lambda line, _: line,
    "square": lambda line, reach: _power(line, reach, 2),
    "cube": lambda line, reach: _power(line, reach, 3),
    "above": lambda line, knot: 2.0 * (line > knot),
    "below": lambda line, knot: 2.0 * (line <= knot),
    "logarithm": lambda line, zero: np.log(np.maximum(line - zero, 0) + 1e-4),
    "rise": lambda line, knot: np.maximum(line - knot, 0),
    "fall": lambda line, knot: np.maximum(knot - line, 0),
    "is": lambda line, state: 2.0 * (line == state),
    "is not": lambda line, state: 2.0 * (line != state),
    "exponential": _exponential,
    "slope of exponential": lambda line, top: np.exp(np.minimum(line, top + _MARGIN)),
    "logistic": lambda line, _: 1 + np.tanh(line / 2),
    "slope of logistic": lambda line, _: (1 - np.tanh(line / 2) ** 2) / 2,
    "softly above": lambda line, knot: (1 + np.tanh((line - knot) / 2)) / 2,
    "softly below": lambda line, knot: (1 - np.tanh((line - knot) / 2)) / 2,
    "far above": lambda line, knot: -np.expm1(np.minimum(knot - line, 0)),
    "far below": lambda line, knot: -np.expm1(np.minimum(line - knot, 0)),
}


Reader = Levels | Curve | Steps | Pieces


def reader_data(reader: Reader) -> dict[str, Any]:
    if isinstance(reader, Pieces):
        pieces = {"forms": list(reader.forms), "knots": [float(knot) for knot in reader.knots]}
        return {"type": "pieces", "centre": float(reader.centre), "spread": float(reader.spread), **pieces}
    if isinstance(reader, Curve):
        pieces = {"knots": reader.knots.tolist(), "cubics": reader.cubics.tolist()}
        return {"type": "spline", "centre": float(reader.centre), "spread": float(reader.spread), **pieces}
    if isinstance(reader, Steps):
        return {"type": "steps", "cuts": reader.cuts.tolist(), "shares": reader.levels.shares.tolist()}
    return {"type": "levels", "states": reader.states.tolist(), "shares": reader.shares.tolist()}


def stored_reader(data: dict[str, Any]) -> Reader:
    if data["type"] == "pieces":
        return Pieces(data["centre"], data["spread"], data["forms"], data["knots"])
    if data["type"] == "spline":
        return Curve(data["centre"], data["spread"], np.array(data["knots"]), np.array(data["cubics"]))
    shares = np.array(data["shares"])
    if data["type"] == "steps":
        return Steps(np.array(data["cuts"]), Levels(np.arange(len(shares)), shares))
    return Levels(np.array(data["states"]), shares)
