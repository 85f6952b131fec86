"""An answer under each draw of the parameters. Rows by draws may not fit in memory, so a statistic is sent to them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from butfor.utils.errors import ButforError, listing

USUAL_LEVEL = 0.95
_USUAL_LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)  # the intervals in a large answer's pickle
_MOST_KEPT = 1000  # numbers whose draws a pickle holds

Statistic = Callable[[np.ndarray], np.ndarray]  # it changes only the first axis, along which the draws lie
# A statistic of every number, with the rows as its second axis: all of them, or those at some rising positions.
Spread = Callable[[Statistic, np.ndarray | None], np.ndarray]


def every_draw(draws: np.ndarray) -> np.ndarray:
    return draws


@dataclass(frozen=True)
class Summarised:
    """The ends of the central interval, and the standard deviation."""

    level: float

    def __call__(self, draws: np.ndarray) -> np.ndarray:
        ordered = np.sort(np.moveaxis(draws, 0, -1), axis=-1)
        places = (len(draws) - 1) * np.array([1 - self.level, 1 + self.level]) / 2
        below, above = (ordered[..., rounded(places).astype(int)] for rounded in (np.floor, np.ceil))
        with np.errstate(invalid="ignore"):  # a log probability may be infinite
            ends = np.where(np.isinf(below), below, below + places % 1 * (above - below))
            ends[np.isnan(ordered[..., -1])] = np.nan
            return np.stack([ends[..., 0], ends[..., 1], (draws - draws[0]).std(axis=0)])


def of_draws(draws: Callable[[], np.ndarray]) -> Spread:
    return lambda statistic, rows: statistic(draws() if rows is None else draws()[:, rows])


class Precomputed:
    """A function of no arguments, called now: it pickles as its result, or as its refusal."""

    def __init__(self, compute: Callable[[], Any]) -> None:
        try:
            self._outcome = compute()
        except ButforError as refusal:
            self._outcome = refusal

    def __call__(self) -> Any:
        if isinstance(self._outcome, ButforError):
            raise self._outcome
        return self._outcome


class KeptSpread:
    """What a pickle holds: a small answer's draws, or a large one's usual intervals."""

    def __init__(self, spread: Spread, shape: tuple[int, ...]) -> None:
        usual = [Summarised(level) for level in _USUAL_LEVELS]
        statistics: list[Any] = [every_draw] if np.prod(shape) <= _MOST_KEPT else usual
        self._found = {one: Precomputed(lambda: spread(one, None).reshape(-1, *shape)) for one in statistics}  # noqa: B023

    def __call__(self, statistic: Statistic, rows: np.ndarray | None) -> np.ndarray:
        if every_draw in self._found:
            return of_draws(self._found[every_draw])(statistic, rows)
        if statistic not in self._found:
            remedy = f"Ask for an interval at one of the levels {listing(_USUAL_LEVELS)}, or ask the model again."
            raise ButforError("A large answer's pickle does not hold its draws.", remedy)
        return of_draws(self._found[statistic])(every_draw, rows)
