"""The stopping rule: how small a Monte Carlo error must be, and what is said when it cannot be."""

from __future__ import annotations

from typing import Any

import numpy as np

from butfor.utils.errors import ButforError

_USUAL_ERROR = 0.009  # of a standard deviation: a little under 1%, as that is an estimate too
STOPPED_SHORT = "Sampling stopped at its default limit, short of its usual precision; `samples=` asks for more."


def shortfalls(error: np.ndarray, deviation: Any, atol: float | None = None) -> np.ndarray:
    """By what factor each number's samples must grow, if errors fall as their root. At most 1 where there are enough.

    Without `atol`, the error is judged against the quantity's standard `deviation`. A constant has enough.
    """
    allowed = np.broadcast_to(atol or _USUAL_ERROR * deviation, np.shape(error))
    return np.divide(error, allowed, out=np.zeros(np.shape(error)), where=allowed > 0) ** 2


def out_of_reach(atol: float, is_fitted: bool = False, reached: float | None = None) -> ButforError:
    stays = "" if reached is None else f": it stays at {reached:.2g}"
    remedy = "Ask for a larger `atol`" + ", or fit with more draws" * is_fitted
    return ButforError(f"A standard error of {atol:g} is out of reach{stays}.", f"{remedy}.")
