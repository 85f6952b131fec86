"""Lines at values that the user wants to compare with: a threshold, or the truth behind simulated data."""

from __future__ import annotations

import itertools
import math
import numbers
import reprlib
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axis import Axis

from butfor.results.labels import spell_all
from butfor.results.plots.picture import COLOURS, literal
from butfor.results.plots.scale import Scale
from butfor.utils.errors import ButforError, counted

COLOUR = COLOURS[3]
_MOST_MARKS, _MOST_DOTS = 40, 2000  # that leave a picture legible; more are made smaller, and go behind it


class References:
    """What `reference=` holds for each scalar. `elements` gives the scalars that a name in a mapping stands for.

    The values for one of the `paths` are a series, which may have gaps and may stop early.
    """

    def __init__(
        self, reference: Any, elements: Callable[[str], Sequence[str]] | None = None, paths: Container[str] = ()
    ) -> None:
        self.own: dict[str, list[Any]] = {}
        self.shared = [] if reference is None or isinstance(reference, Mapping) else _listed(reference)
        for name, given in reference.items() if isinstance(reference, Mapping) else ():
            if elements is None:
                raise ButforError("This picture shows one quantity, so `reference` takes no names.", "Give its values.")
            scalars, values = elements(str(name)), _listed(given)
            if str(name) in paths and len(values) > 1:
                values = [value if value == value else None for value in values]
                values += [None] * (len(scalars) - len(values))
            if len(scalars) > 1 and len(values) not in (1, len(scalars)):
                raise ButforError(
                    f"`reference` has {counted(len(values), 'value')} for {str(name)!r}.",
                    f"Give one, or one for each of its {len(scalars):,} elements.",
                )
            for at, scalar in enumerate(scalars):
                self.own.setdefault(scalar, []).extend(values if len(scalars) == 1 else [values[at % len(values)]])

    def mark(self, axis: Axis, name: str = "", scale: Scale | None = None, labelled: bool = True) -> None:
        """Draw a line across the axis at each of this scalar's values."""
        axes: Any = axis.axes
        is_across = axis is axes.xaxis
        for value in self.shared + self.own.get(name, []):
            is_label = scale and scale.texts is not None and not isinstance(value, float)
            place = scale.place(value if is_label else _number(value)) if scale else _number(value)
            if place <= 0 and axis.get_scale() == "log":
                raise ButforError(
                    f"{name!r} has a logarithmic axis, with no place for {value}.", "Leave it out of `log`."
                )
            (axes.axvline if is_across else axes.axhline)(
                place, color=COLOUR, lw=1.2, ls="--", gapcolor="white", zorder=3
            )
            low, high = axis.get_view_interval()
            if low < high and not low < place < high and axis.get_scale() == "linear":  # the limits were fixed
                margin = 0.04 * (max(high, place) - min(low, place))
                (axes.set_xlim if is_across else axes.set_ylim)(min(low, place - margin), max(high, place + margin))
            if labelled:
                text = f"{value:.6g}" if isinstance(value, float) else spell_all([value])[0]
                axes.annotate(
                    literal(text, 20),
                    (place, 1) if is_across else (1, place),
                    xycoords=("data", "axes fraction") if is_across else ("axes fraction", "data"),
                    xytext=(3, -2) if is_across else (-2, 3),
                    textcoords="offset points",
                    ha="left" if is_across else "right",
                    va="top" if is_across else "bottom",
                    color=COLOUR,
                    fontsize=8,
                    bbox={"facecolor": "white", "linewidth": 0, "pad": 1},
                )

    def mark_elements(self, axis: Axis, names: Iterable[str], places: np.ndarray, shared: bool = True) -> None:
        """For an array whose elements lie at `places` along the other axis: a curve over time, or a mark for each."""
        axes: Any = axis.axes
        each = (self.shared * shared + self.own.get(name, []) for name in names)
        for values in itertools.zip_longest(*each, fillvalue=None):
            points = np.array([math.nan if value is None else _number(value) for value in values])
            if (points == points[0]).all():
                References(values[0]).mark(axis)
                continue
            style = "--" if axis is axes.yaxis and not np.isnan(points).any() else "x"
            look: dict[str, Any] = {"color": COLOUR, "zorder": 4}
            if (count := np.isfinite(points).sum()) > _MOST_MARKS and (style == "x" or count > _MOST_DOTS):
                style, look = (
                    ".",
                    look | {"zorder": 0, "markersize": 3 if count <= _MOST_DOTS else 0.3, "rasterized": True},
                )
            axes.plot(*((points, places) if axis is axes.xaxis else (places, points)), style, **look)


def _listed(given: Any) -> list[Any]:
    if hasattr(given, "__array__"):
        return np.ravel(given).tolist()
    is_list = isinstance(given, list | tuple | range | set)
    return [value for part in given for value in _listed(part)] if is_list else [given]


def _number(value: Any) -> float:
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ButforError(
            f"A reference line cannot be drawn at {reprlib.repr(value)} on an axis of numbers.", "Give a finite number."
        )
    return float(value)
