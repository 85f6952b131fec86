"""Events in time. The same three serve inside a model and as interventions."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from typing import Any, Literal

from butfor.errors import ButforError
from butfor.worlds.interventions import Timed, detached

_DIRECTIONS = {"up": 1, "down": -1, "both": 0, None: None}


def at(time: Any, values: Mapping[Any, Any]) -> Timed:
    """Set states at one time. A value may be a function of `(t, state)`, or an expression of the states."""
    return Timed("at", detached((time,)), _settings(values))


def between(start: Any, stop: Any, values: Mapping[Any, Any]) -> Timed:
    """Clamp states from `start` until just before `stop`.

    A state that moves then moves on from the clamped value. Any other goes back to what it would have been.
    """
    return Timed("between", detached((start, stop)), _settings(values))


def when(
    condition: Any,
    values: Mapping[Any, Any],
    *,
    direction: Literal["up", "down", "both"] | None = None,
    repeat: int | float | bool = 1,
) -> Timed:
    """Set states when a function of `(t, state)`, or an expression of the states, crosses zero or becomes true.

    A number counts in both directions unless `direction` names one. It fires at most `repeat` times; `True` or
    `math.inf` sets no limit.
    """
    if not isinstance(direction, str | None) or direction not in _DIRECTIONS:
        raise ButforError(f"direction={direction!r} is not known.", 'Use "up", "down" or "both".')
    count = math.inf if repeat is True else 1 if repeat is False else repeat
    if not isinstance(count, numbers.Real) or not (count == math.inf or (count >= 1 and count % 1 == 0)):
        raise ButforError(f"repeat={repeat!r} is not a number of times.", "Give a whole number from 1, or True.")
    return Timed("when", (condition,), _settings(values), _DIRECTIONS[direction], count)


def _settings(values: Any) -> tuple[tuple[Any, Any], ...]:
    if not isinstance(values, Mapping) or not values:
        raise ButforError("An event needs the states that it sets.", 'Give a dict, such as {"sir.I": 0}.')
    return detached(tuple(values.items()))
