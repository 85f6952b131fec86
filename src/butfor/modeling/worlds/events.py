"""Events in time. The same three serve inside a model and as interventions."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from typing import Any, Literal

from butfor.modeling.worlds.interventions import Timed, detached
from butfor.utils.errors import ButforError

_DIRECTIONS = {"up": 1, "down": -1, "both": 0, None: None}


def at(time: Any, values: Mapping[Any, Any]) -> Timed:
    """The event that sets states of `bf.ode` or `bf.steps` at one time.

    Parameters
    ----------
    time : number
        It may be random.
    values : mapping
        By state: a value, a function of `(t, state)`, or an expression in which a path means its present value.

    Returns
    -------
    event
        For `events=`, with the states' brief names, or for `do`, with their full ones.

    Examples
    --------
    >>> clock = bf.model(lambda: bf.steps("clock", lambda t, state: {"n": state["n"] + 1}, initial={"n": 0}, length=4))
    >>> clock.do(bf.at(2, {"clock.n": 10})).mean("clock.n").value.tolist()
    [0.0, 1.0, 10.0, 11.0, 12.0]
    """
    return Timed("at", detached((time,)), _settings(values))


def between(start: Any, stop: Any, values: Mapping[Any, Any]) -> Timed:
    """The event that clamps states for a while.

    Afterwards, a state that moves continues from the clamped value. Any other goes back to what it would have been.

    Parameters
    ----------
    start, stop : number
        The clamp holds from `start` until just before `stop`. They may be random.
    values : mapping
        As for `bf.at`.

    Returns
    -------
    event
        As for `bf.at`.

    Examples
    --------
    >>> clock = bf.model(lambda: bf.steps("clock", lambda t, state: {"n": state["n"] + 1}, initial={"n": 0}, length=4))
    >>> clock.do(bf.between(1, 3, {"clock.n": 10})).mean("clock.n").value.tolist()
    [0.0, 10.0, 10.0, 11.0, 12.0]
    """
    return Timed("between", detached((start, stop)), _settings(values))


def when(
    condition: Any,
    values: Mapping[Any, Any],
    *,
    direction: Literal["up", "down", "both"] | None = None,
    repeat: int | float | bool = 1,
) -> Timed:
    """The event that sets states when a condition crosses zero or becomes true.

    Parameters
    ----------
    condition : callable or Expr
        A function of `(t, state)`, or an expression of the states. One that holds from the start has not fired.
    values : mapping
        As for `bf.at`.
    direction : {"up", "down", "both"}, optional
        Which crossings count. For a number, both do by default.
    repeat : int or bool
        The most times that it fires. `True` or `math.inf` sets no limit.

    Returns
    -------
    event
        As for `bf.at`.

    Examples
    --------
    >>> clock = bf.model(lambda: bf.steps("clock", lambda t, state: {"n": state["n"] + 1}, initial={"n": 0}, length=4))
    >>> clock.do(bf.when(bf.variable("clock.n") > 2, {"clock.n": 0})).mean("clock.n").value.tolist()
    [0.0, 1.0, 2.0, 0.0, 1.0]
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
