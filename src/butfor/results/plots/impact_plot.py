"""What happened against what would have: the two paths, their difference, and its running total."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from butfor.results.indexed import span
from butfor.results.labels import element_name
from butfor.results.plots.path_plots import draw_bands, quantiles
from butfor.results.plots.picture import COLOURS, FAINT, INK, Picture, literal, remark, tidy
from butfor.results.plots.reference_lines import References
from butfor.utils.errors import ButforError, listing

if TYPE_CHECKING:
    from butfor.results.draws import Draws

_BANDS = ((0.025, 0.975, 0.14), (0.25, 0.75, 0.24))
_SAME = 1e-9  # of a path's size: a reading that is worked out again from its noise differs by less


def plot_impact(draws: Draws, names: Sequence[str], actual: Any, references: References) -> Picture:
    is_drawn = isinstance(actual, str) or hasattr(actual, "_butfor_symbolic")
    names = [name for name in names if not is_drawn or name != str(actual)]
    if len(names) != 1 or draws[names[0]].ndim != 2 or names[0] not in draws.timelines:
        raise ButforError(
            "`actual` is compared with one path, which has a number at each time.",
            f"Name it, as in plot(name, actual=...). The drawn paths are: {listing(draws.timelines) or 'none'}.",
        )
    (name,) = names
    times, other = draws.timelines[name].times, draws[name].astype(float)
    seen = _series(draws[actual] if is_drawn else [actual], name, len(times))
    difference = seen - other
    differs = (np.abs(difference) > _SAME * np.nanmax(np.abs(other))).any(axis=0)
    end = np.flatnonzero(~np.isnan(seen).all(axis=0))[-1] + 1
    total = np.nancumsum(difference[:, :end], axis=1)

    picture = Picture.sized(7.0, 7.2)
    panels = picture.subplots(3, sharex=True)
    lines = [draw_bands(panels[0], times, other, COLOURS[0], "--", _BANDS)]
    lines.append(draw_bands(panels[0], times, seen, INK, bands=_BANDS if is_drawn else ()))
    above = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": 2, "borderaxespad": 0}
    panels[0].legend(lines[::-1], ["actual", "counterfactual"], frameon=False, fontsize=9, **above)
    references.mark_elements(panels[0].yaxis, (element_name(name, (at,)) for at in range(len(times))), times)
    for axes, values in zip(panels[1:], [difference, total], strict=True):
        axes.axhline(0, color=FAINT, lw=0.8, zorder=0)
        draw_bands(axes, times[: values.shape[1]], values, COLOURS[0], bands=_BANDS)
    labels = literal(draws.timelines[name].variable, 28), "difference", "running total"
    for axes, label in zip(panels, labels, strict=True):
        tidy(axes).set_ylabel(label)
        axes.margins(x=0)
        if (first := differs.argmax()) > 0:  # the last time at which they agree
            axes.axvline(times[first - 1], color=FAINT, lw=0.8, ls=":")
    low, middle, high = quantiles(total[:, -1], 0.025, 0.5, 0.975)
    remark(panels[2], f"total {middle:.4g}, 95% interval {span(low, high)}")
    panels[2].set_xlabel("time")
    picture.suptitle("Actual against counterfactual")
    caption = f"medians, with the middle 50% and 95% of {len(draws):,} draws at each time"
    picture.supxlabel(
        caption + "; gaps add nothing to the total" * bool(np.isnan(seen[:, :end]).any()), fontsize=8, color=FAINT
    )
    return picture


def _series(given: Any, name: str, length: int) -> np.ndarray:
    """Of shape (draws or 1, length), with NaN in gaps and after its end."""
    try:
        values: np.ndarray = np.ma.array(given, float).filled(np.nan)
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.ndim != 2 or values.shape[1] > length or np.isinf(values).any() or np.isnan(values).all():
        raise ButforError(
            f"`actual` is not a series that {name!r} can be compared with.",
            f"Give at most {length:,} numbers, with NaN in any gaps, or the name of a path that was drawn with it.",
        )
    return np.pad(values, ((0, 0), (0, length - values.shape[1])), constant_values=np.nan)
