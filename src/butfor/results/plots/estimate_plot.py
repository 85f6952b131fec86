"""Pictures of estimates."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from butfor.results.display import measured, provenance
from butfor.results.labels import element_name
from butfor.results.plots.joint import draw_heat
from butfor.results.plots.path_plots import is_path, plot_mean_path
from butfor.results.plots.picture import COLOURS, MOST_TICKS, Picture, error_caption, literal, remark, tidy
from butfor.results.plots.reference_lines import References
from butfor.results.plots.scale import Scale, scale_of_labels

if TYPE_CHECKING:
    from butfor.results.estimate import Estimate


def plot_estimate(estimate: Estimate, references: References) -> Picture:
    shape, how = estimate.shape, provenance(estimate.method, estimate.samples)
    values, errors = np.ravel(estimate.value), 2 * np.ravel(estimate.stderr)
    if is_path(estimate):
        return plot_mean_path(estimate, values - errors, values + errors, error_caption(how, errors), references)
    bars = errors if np.any(errors > 0) else None
    picture = Picture.sized(6.4, 3.8 if shape else 1.7)
    axes, title = picture.add_subplot(), literal(estimate.name, 44)
    if not shape:
        title = (f"{title} = " if title else "") + measured(estimate.value, estimate.stderr)
        tidy(axes).errorbar(values, [0], xerr=bars, fmt="o", color=COLOURS[0], capsize=4)
        axes.spines["left"].set_visible(False)
        axes.set_yticks([])
        axes.margins(x=0.5)
    elif values.size <= MOST_TICKS:
        tidy(axes).errorbar(range(values.size), values, yerr=bars, fmt="o", color=COLOURS[0], capsize=3)
        Scale.named("element", [element_name("", index) for index in np.ndindex(shape)]).mark(axes.xaxis)
    elif len(shape) == 2:
        rows, columns = (scale_of_labels(f"axis {axis}", range(shape[axis]))[0] for axis in (0, 1))
        draw_heat(axes, columns, rows, estimate.value.T, "value")
        references.mark(picture.axes[-1].yaxis, labelled=False)  # on the colour bar
        axes.invert_yaxis()
        bars = None
    else:
        tidy(axes).plot(values, color=COLOURS[0])
        axes.fill_between(range(values.size), values - errors, values + errors, color=COLOURS[0], alpha=0.25, lw=0)
        axes.set_xlabel("element")
    if len(picture.axes) == 1:
        references.mark(axes.yaxis if shape else axes.xaxis)
    picture.suptitle(title)
    remark(axes, how if bars is None else error_caption(how, bars))
    return picture
