"""Pictures of answers about rows, doses and subgroups."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from butfor.results.display import provenance
from butfor.results.labels import is_number, spell_all
from butfor.results.plots.estimate_plot import plot_estimate
from butfor.results.plots.path_plots import is_path, plot_mean_path
from butfor.results.plots.picture import COLOURS, FAINT, INK, MOST_TICKS, Picture, label_ticks, literal, remark, tidy
from butfor.results.plots.reference_lines import References
from butfor.utils.errors import ButforError

if TYPE_CHECKING:
    from butfor.results.indexed import Indexed

_MOST_DOTS = 20_000  # more would only cover each other, and take longer to draw
_SHORTEST_CURVE = 4  # points; fewer show no shape


def plot_indexed(estimate: Indexed, references: References) -> Picture:
    size, axes = np.size(estimate.value), estimate.every_axis()
    if estimate.has_rows and len(axes) > 1:
        return estimate.average().plot(reference=references.shared)  # type: ignore[return-value]
    if is_path(estimate):
        return plot_mean_path(estimate, *_band(estimate), references)
    if estimate.has_rows and size > MOST_TICKS:
        return _many_rows(estimate, references)
    along = axes[-1].labels if axes and not estimate.has_rows else ()
    if len(along) >= _SHORTEST_CURVE and all(map(is_number, along)) and size <= len(COLOURS) * len(along):
        return _curves(estimate, references)
    return _lines(estimate, references) if size <= 2 * MOST_TICKS else plot_estimate(estimate, references)


def _band(estimate: Indexed) -> tuple[np.ndarray, np.ndarray, str]:
    """The ends of each value's interval, and a caption that says what they are."""
    how = provenance(estimate.method, estimate.samples)
    if estimate.has_posterior and not estimate.exact:
        return *map(np.ravel, estimate.interval()), f"{how}; 95% posterior interval"  # type: ignore[return-value]
    value, error = np.ravel(estimate.value), 2 * np.ravel(estimate.stderr)
    return value - error, value + error, f"{how}; ±2 s.e." if error.any() else how


def _names(axes: Sequence[Any]) -> list[str]:
    cells = itertools.product(*[[f"{axis.name}={text}" for text in spell_all(axis.labels)] for axis in axes])
    return [", ".join(cell).removeprefix("part=").replace(", part=", ", ") for cell in cells]


def _panel(estimate: Indexed, height: float = 4.0) -> tuple[Picture, Axes]:
    picture = Picture.sized(6.4, height)
    picture.suptitle(literal(estimate.name, 60))
    return picture, tidy(picture.add_subplot())


def _curves(estimate: Indexed, references: References) -> Picture:
    picture, panel = _panel(estimate)
    *others, along = estimate.every_axis()
    low, high, caption = _band(estimate)
    order = np.argsort(along.labels)
    points = np.asarray(along.labels, float)[order]
    curves = [np.reshape(array, (-1, len(points)))[:, order] for array in (estimate.value, low, high)]
    lines = []
    for colour, value, below, above in zip(COLOURS, *curves, strict=False):
        lines += panel.plot(points, value, color=colour, marker="o" if len(points) <= 12 else None, markersize=3.5)
        panel.fill_between(points, below, above, color=colour, alpha=0.22, lw=0)
    if others:
        panel.legend(lines, [literal(name, 36) for name in _names(others)], frameon=False, fontsize=9)
    panel.set_xlabel(literal(along.name, 40))
    references.mark(panel.yaxis)
    remark(panel, caption)
    return picture


def _lines(estimate: Indexed, references: References) -> Picture:
    values = np.ravel(estimate.value)
    picture, panel = _panel(estimate, 1.7 + 0.27 * len(values))
    low, high, caption = _band(estimate)
    places = np.arange(len(values))
    panel.hlines(places, low, high, color=COLOURS[0], lw=2)
    panel.plot(values, places, "o", color=COLOURS[0], label="counterfactual")
    if estimate.actual is not None:
        actual = np.ravel(estimate.actual)
        panel.hlines(places, actual, values, color=FAINT, lw=0.8, ls=":", zorder=0)
        panel.plot(actual, places, "o", color=INK, fillstyle="none", label="actual")
        picture.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    elif np.nanmin(low, initial=np.inf) < 0 < np.nanmax(high, initial=-np.inf):
        panel.axvline(0, color=FAINT, lw=0.8, zorder=0)
    label_ticks(panel.yaxis, _names(estimate.every_axis()), room=200)
    panel.set_ylim(len(values) - 0.4, -0.6)
    panel.margins(x=0.1)
    references.mark(panel.xaxis)
    remark(panel, caption)
    return picture


def _many_rows(estimate: Indexed, references: References) -> Picture:
    picture, panel = _panel(estimate, 4.6)
    answered = np.isfinite(estimate.value)
    if not answered.any():
        raise ButforError("No row has an answer to plot.", "Check the evidence against the model.")
    caption = f"{answered.sum():,} rows; {provenance(estimate.method, estimate.samples)}"
    seen = np.flatnonzero(answered & np.isfinite(estimate.actual)) if estimate.actual is not None else np.zeros(0, int)
    if estimate.actual is not None and len(np.unique(estimate.actual[seen])) > 2:
        shown = seen[:: -(-len(seen) // _MOST_DOTS)]
        actual, alpha = estimate.actual[shown], float(np.clip(20 / np.sqrt(len(shown)), 0.1, 0.8))
        panel.scatter(actual, estimate.value[shown], s=12, color=COLOURS[0], alpha=alpha, lw=0, rasterized=True)
        panel.axline((actual.mean(), actual.mean()), slope=1, color=FAINT, lw=0.9, ls="--", label="no change")
        panel.set(xlabel="actual", ylabel="counterfactual")
        panel.legend(frameon=False, fontsize=9, loc="upper left")
        caption = caption if len(shown) == answered.sum() else f"{len(shown):,} of {caption}"
        references.mark(panel.yaxis)
    else:
        values = estimate.value[answered]
        is_constant = np.ptp(values) <= 1e-9 * np.abs(values).max()
        panel.hist(values, np.linspace(-0.5, 0.5, 42) + values[0] if is_constant else 40, color=COLOURS[0])
        panel.set(xlabel="each row's answer", ylabel="rows")
        references.mark(panel.xaxis)
    remark(panel, caption)
    return picture
