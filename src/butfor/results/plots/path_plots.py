"""Pictures of paths: a median with bands, and a colour for each scenario."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from butfor.results.labels import element_name
from butfor.results.plots.picture import (
    COLOURS,
    FAINT,
    MOST_PANELS,
    MOST_TICKS,
    Picture,
    literal,
    panel_grid,
    remark,
    tidy,
)
from butfor.results.plots.reference_lines import References

if TYPE_CHECKING:
    from butfor.results.draws import Draws
    from butfor.results.estimate import Estimate

Bands = Sequence[tuple[float, float, float]]  # two quantiles, and the opacity between them
BANDS = ((0.05, 0.95, 0.14), (0.25, 0.75, 0.24))
_MOST_PLACES = 2000


def plot_paths(draws: Draws, columns: Sequence[str], references: References) -> Picture:
    """One panel for each element of each variable. The columns that show it in several worlds are its scenarios."""
    panels: dict[tuple[str, tuple[int, ...]], list[str]] = {}
    for column in columns:
        for element in np.ndindex(draws[column].shape[2:]):
            panels.setdefault((draws.timelines[column].variable, element), []).append(column)
    shown = list(panels.items())[:MOST_PANELS]
    rows, across = panel_grid(len(shown), 3 if len(shown) > 4 else 2)
    picture = Picture.sized(*((4.2 * across, 2.8 * rows + 0.5) if len(shown) > 1 else (7.0, 4.2)))
    cut = f" (the first {MOST_PANELS} paths; name others to see them)" if len(panels) > len(shown) else ""
    picture.suptitle(f"{len(draws):,} draws{cut}")
    picture.supxlabel("medians, with the middle 50% and 90% of draws at each time", fontsize=8, color=FAINT)
    for position, ((variable, element), scenarios) in enumerate(shown):
        axes = tidy(picture.add_subplot(rows, across, position + 1))
        lines = []
        for number, column in enumerate(scenarios):
            times, values = (
                draws.timelines[column].times,
                np.moveaxis(draws[column], (0, 1), (-2, -1))[element].astype(float),
            )
            colour, style = COLOURS[number % len(COLOURS)], ("-", "--", ":")[number // len(COLOURS) % 3]
            lines.append(draw_bands(axes, times, values, colour, style))
            names = [element_name(column, (at, *element)) for at in range(len(times) if references.own else 1)]
            references.mark_elements(axes.yaxis, names, times, shared=number == 0)
        axes.set_xlabel("time")
        axes.set_ylabel(literal(variable + (str(list(element)) if element else ""), 40))
        axes.margins(x=0)
        if scenarios != [variable]:
            axes.legend(lines, [literal(column, 40) for column in scenarios], frameon=False, fontsize=9)
    return picture


def plot_mean_path(estimate: Estimate, low: Any, high: Any, caption: str, references: References) -> Picture:
    """A line for each element, between the ends of its interval."""
    assert estimate.times is not None
    picture, times = Picture.sized(7.0, 4.2), estimate.times
    picture.suptitle(literal(estimate.name, 60))
    axes = tidy(picture.add_subplot())
    curves = [np.reshape(array, (len(times), -1)).T for array in (estimate.value, low, high)]
    for colour, element, value, *ends in zip(COLOURS, np.ndindex(estimate.shape[1:]), *curves, strict=False):
        marker, label = "o" if len(times) <= MOST_TICKS else "", element_name("", element)
        axes.plot(times, value, color=colour, lw=_width(times), marker=marker, ms=3.5, clip_on=False, label=label)
        fill(axes, times, *ends, color=colour, alpha=0.22)
    if len(curves[0]) > 1:
        axes.legend(frameon=False, fontsize=9)
    axes.set_xlabel("time")
    axes.margins(x=0)
    references.mark(axes.yaxis)
    remark(axes, caption)
    return picture


def is_path(estimate: Estimate) -> bool:
    """Whether it runs along time alone, with few enough elements at each time to tell apart."""
    is_timed = estimate.times is not None and not getattr(estimate, "axes", ())
    return is_timed and math.prod(estimate.shape[1:]) <= len(COLOURS)


def draw_bands(
    axes: Axes, places: np.ndarray, values: np.ndarray, colour: str, style: str = "-", bands: Bands = BANDS
) -> Line2D:
    """The median and bands of `values`, which have the shape (draws, places)."""
    levels = [0.5, *(level for band in bands for level in band[:2])]
    found = dict(zip(levels, quantiles(values, *levels), strict=True))
    for low, high, opacity in bands:
        label = f"middle {high - low:.0%} of drawn"
        fill(axes, places, found[low], found[high], color=colour, alpha=opacity, label=label)
    return axes.plot(places, found[0.5], style, color=colour, linewidth=_width(places), label="median")[0]


def fill(axes: Axes, places: np.ndarray, low: np.ndarray, high: np.ndarray, **style: Any) -> None:
    """A band. One with more places than a picture has pixels is drawn by its envelope."""
    if len(places) > 2 * _MOST_PLACES:
        starts = np.linspace(0, len(places) - 1, _MOST_PLACES).astype(int)
        places, low, high = places[starts], np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)
    axes.fill_between(places, low, high, lw=0, **style)


def _width(places: np.ndarray) -> float:
    """Of a line, which must not cover its band where it is dense."""
    return 1.6 if len(places) <= _MOST_PLACES // 4 else 0.6


def quantiles(values: np.ndarray, *levels: float) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # at a time when no draw has a value
        return (np.nanquantile if np.isnan(values).any() else np.quantile)(values, levels, axis=0)  # which is faster
