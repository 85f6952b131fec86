"""Estimates that have named axes, such as one for the rows of a frame, and a posterior behind them."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from butfor.results.display import GAP, MOST_ROWS, Sheet, abridged, measured, provenance, to_spread
from butfor.results.estimate import Estimate, how_answered, require_level
from butfor.results.labels import as_array, distinct, element_name, plain, position, speller
from butfor.results.spread import (
    USUAL_LEVEL,
    KeptSpread,
    Precomputed,
    Spread,
    Statistic,
    Summarised,
    every_draw,
    of_draws,
)
from butfor.utils.errors import ButforError, counted

if TYPE_CHECKING:
    from os import PathLike

    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

_MOST_DRAWN = 100_000  # numbers whose draws are handed over at once: 1.6 GB for 2,000 draws


class Dimension(NamedTuple):
    """For rows, the labels are the caller's pandas index, or a range."""

    name: str
    labels: Any
    is_rows: bool = False

    @staticmethod
    def of_rows(index: Any, count: int) -> Dimension:
        labels = range(count) if index is None else np.asarray(index) if isinstance(index, list) else index
        return Dimension(str(getattr(index, "name", None) or "row"), labels, is_rows=True)

    def find(self, key: Any) -> int:
        if not self.is_rows:
            return position(key, self.labels, self.name)
        try:
            found = self.to_pandas().get_loc(key) if isinstance(key, Hashable) else None
        except (KeyError, TypeError, ValueError):
            found = None
        if not isinstance(found, numbers.Integral):
            raise ButforError(f"{key!r} does not name one row.", "Give a label of the frame's index, or use an array.")
        return int(found)

    def speller(self) -> Callable[[int], str]:
        """Spells a label by its position. There may be millions of rows, so theirs are read one at a time."""
        return (lambda at: speller([self.labels[at]])(0)) if self.is_rows else speller(self.labels)

    def to_pandas(self) -> pd.Index:
        import pandas as pd

        if isinstance(self.labels, pd.Index):
            return self.labels
        return pd.Index(self.labels if self.is_rows else as_array(self.labels), name=self.name)

    def coordinate(self) -> np.ndarray:
        return np.asarray(self.to_pandas().to_flat_index())


def product_index(axes: Sequence[Dimension]) -> pd.Index:
    """Every combination of the axes' labels. The levels of a caller's MultiIndex stay levels."""
    import pandas as pd

    indexes = [axis.to_pandas() for axis in axes]
    if len(indexes) == 1:
        return indexes[0]
    places = np.indices([len(index) for index in indexes]).reshape(len(indexes), -1)
    taken = [index.take(place) for index, place in zip(indexes, places, strict=True)]
    levels = [index.get_level_values(level) for index in taken for level in range(index.nlevels)]
    return pd.MultiIndex.from_arrays(levels)


class Indexed(Estimate):
    """An estimate whose first axes have labels: rows, subgroups, doses, or the parts of an effect.

    `estimate[label]` picks along them. `actual` is what the rows' own column holds, if one variable was asked about.
    """

    __slots__ = ("_average", "_origin", "_spread", "_summaries", "actual", "axes")

    def __init__(
        self,
        value: Any,
        stderr: Any,
        axes: Sequence[Dimension] = (),
        *,
        spread: Spread | None = None,
        average: Callable[[], Indexed] | None = None,
        actual: np.ndarray | None = None,
        times: np.ndarray | None = None,
        **described: Any,
    ) -> None:
        super().__init__(value, stderr, **described)
        self.axes, self.actual, self.times = tuple(axes), actual, times
        self._spread, self._average = spread, average
        self._origin = object()  # shared by the parts of one answer, whose draws are paired
        self._summaries: dict[float, np.ndarray] = {}

    @property
    def has_rows(self) -> bool:
        return bool(self.axes) and self.axes[0].is_rows

    @property
    def has_posterior(self) -> bool:
        return self._spread is not None

    def interval(self, level: float = USUAL_LEVEL) -> tuple[Any, Any]:
        if not self._spread:
            return super().interval(level)
        low, high, _ = self._summary(level)
        return low, high

    @property
    def sd(self) -> Any:
        return self._summary(USUAL_LEVEL)[2] if self._spread else super().sd

    @property
    def draws(self) -> np.ndarray:
        if not self._spread:
            return super().draws
        if np.size(self.value) > _MOST_DRAWN:
            problem = f"{self.name} has {np.size(self.value):,} numbers, which is too many to hold under every draw."
            raise ButforError(problem, "Pick a row, take the `average()`, or use `.sd` and `.interval()`.")
        return np.array(self._over_draws(every_draw))

    def _over_draws(self, statistic: Statistic, rows: np.ndarray | None = None) -> np.ndarray:
        assert self._spread
        return self._spread(statistic, rows).reshape(
            -1, *(self.shape if rows is None else (len(rows), *self.shape[1:]))
        )

    def _summary(self, level: float) -> list[Any]:
        """Low, high and sd."""
        require_level(level)
        if (level := float(level)) not in self._summaries:
            self._summaries[level] = self._over_draws(Summarised(level))
        return list(self._summaries[level].copy()) if self.shape else self._summaries[level].tolist()

    def _columns(self, level: float | None = None) -> dict[str, Any]:
        """By name, with the 95% interval where there is one. A `level` insists on one, and False leaves it out."""
        spread = {}
        if level is not False and (self._spread or level is not None):
            try:
                low, high = self.interval(level := USUAL_LEVEL if (is_usual := level is None) else level)
                spread = {"low": low, "high": high, "sd": self._summary(level)[2]}
            except ButforError:
                if not is_usual:
                    raise
        return {"value": self.value, **spread, "stderr": self.stderr}

    def _paired(self, other: Any, operation: Callable[[Any, Any], Any], sign: str) -> Indexed | None:
        is_kin = isinstance(other, Indexed) and other._origin is self._origin and other.shape == self.shape
        if not is_kin or not self._spread or [axis.name for axis in self.axes] != [axis.name for axis in other.axes]:
            return None
        value = operation(self.value, other.value)
        moved = operation(self.value + self.stderr, other.value), operation(self.value, other.value + other.stderr)
        found = Indexed(
            value,
            abs(moved[0] - value) + abs(moved[1] - value),  # the most that it can be, however the errors are related
            self.axes,
            spread=of_draws(lambda: operation(self.draws, other.draws)),
            name=f"({self.name} {sign} {other.name})",
            **self._how(),
        )
        found._origin = self._origin
        return found

    def average(self) -> Estimate:
        found = self._average() if self._average else super().average()
        found.times = self.times
        return found

    def __getitem__(self, key: Any) -> Indexed:
        """The estimate at these labels. A `:` keeps an axis."""
        keys = key if isinstance(key, tuple) else (key,)
        if len(keys) > len(self.axes) or any(isinstance(part, slice) and part != slice(None) for part in keys):
            names = ", ".join(axis.name for axis in self.axes) or "none"
            raise ButforError(
                f"{self.name} cannot be indexed so.", f"Give labels of its axes ({names}), or use .value."
            )
        pairs = list(zip(self.axes, keys, strict=False))
        index = tuple(part if isinstance(part, slice) else axis.find(part) for axis, part in pairs)
        places = zip(self.axes, index, strict=False)
        picked = [f"{axis.name}={axis.speller()(at)}" for axis, at in places if not isinstance(at, slice)]
        kept = [axis for axis, part in pairs if isinstance(part, slice)] + list(self.axes[len(keys) :])
        average = self._average if isinstance(index[0], slice) else None

        def spread(statistic: Statistic, rows: np.ndarray | None) -> np.ndarray:
            if self.has_rows and self.shape[0] > MOST_ROWS and not isinstance(index[0], slice):
                return self._over_draws(statistic, np.array(index[:1]))[:, 0, *index[1:]]
            return self._over_draws(statistic, rows)[:, *index]

        found = Indexed(
            self.value[index],
            self.stderr[index],
            kept,
            spread=spread if self._spread else None,
            average=average and (lambda: average()[keys[1:]] if keys[1:] else average()),
            actual=None if self.actual is None else self.actual[index],
            name=f"{self.name}[{', '.join(picked)}]" if picked else self.name,
            **self._how(),
        )
        found._origin = self._origin
        return found

    __iter__ = None  # or Python would try the labels 0, 1, 2, ...

    def _how(self) -> dict[str, Any]:
        return {"method": self.method, "samples": self.samples, "notes": self.notes, "times": self.times}

    def __reduce__(self) -> Any:
        """A copy has its intervals and its average worked out, and none of the model or its training rows."""
        kept: dict[str, Any] = {"actual": self.actual, "name": self.name, **self._how()}
        if spread := self._spread:
            kept["spread"] = spread if isinstance(spread, KeptSpread) else KeptSpread(spread, self.shape)
        if self._average:
            kept["average"] = Precomputed(self._average)
        return functools.partial(Indexed, **kept), (self.value, self.stderr, self.axes)

    def every_axis(self) -> list[Dimension]:
        own = self.shape[len(self.axes) :]
        return [*self.axes, *(Dimension(f"dim_{number}", tuple(range(length))) for number, length in enumerate(own))]

    def to_dict(self) -> dict[str, Any]:
        axes = [{"name": axis.name, "labels": plain(list(axis.labels))} for axis in self.axes]
        return {"kind": "estimate", "name": self.name, **plain(self._columns()), **how_answered(self), "axes": axes}

    def to_pandas(self, interval: float | None = None) -> pd.DataFrame:
        """By label or by the frame's own index: `value`, a fitted model's `low`, `high` and `sd`, and `stderr`.

        `interval` is the level, 0.95 by default. False leaves the interval out, which is quicker for many rows.
        """
        import pandas as pd

        columns = self._columns(interval)
        index = product_index(self.every_axis()) if self.shape else pd.Index([self.name])
        return pd.DataFrame({name: np.ravel(column) for name, column in columns.items()}, index=index)

    def to_xarray(self) -> xr.DataArray:
        array, axes = super().to_xarray(), self.every_axis()
        names = distinct((axis.name for axis in axes), reserved=["stderr"])
        coordinates = {name: axis.coordinate() for name, axis in zip(names, axes, strict=True)}
        return array.rename(dict(zip(array.dims, names, strict=True))).assign_coords(coordinates)

    def plot(self, *, reference: Any = None, path: str | PathLike[str] | None = None) -> Figure:
        """Draw each row against what it really had, a curve over doses, or a line for each label, with intervals."""
        from butfor.results.plots.indexed_plots import plot_indexed
        from butfor.results.plots.reference_lines import References

        return plot_indexed(self, References(reference)).noting(self.notes).saved(path)

    def _sheet(self) -> Sheet:
        how, shown = provenance(self.method, self.samples), abridged(np.size(self.value), MOST_ROWS)
        headers, cells = self._cells([at for at in shown if at is not None])
        if not self.shape:
            value, *others = cells[0]
            if not others:
                return Sheet(f"{self.name} = {value}", how, notes=self.notes)
            how += f"; Monte Carlo error {self.stderr:.2g}" * bool(self.stderr)
            interval = f", 95% interval {others[0]}" * ("95% interval" in headers)
            return Sheet(f"{self.name} = {value}{interval}", how, notes=self.notes)
        is_array = len(self.shape) > len(self.axes)
        stubs = [axis.name for axis in self.axes] + ["element"] * is_array
        grid, texts = [[*stubs, *headers]], [axis.speller() for axis in self.axes]
        for at in shown:
            if at is None:
                grid.append([GAP] * len(grid[0]))
                continue
            index = [int(part) for part in np.unravel_index(at, self.shape)]
            labels = [text(place) for text, place in zip(texts, index, strict=False)]
            grid.append([*labels, *[element_name("", index[len(self.axes) :])] * is_array, *cells[at]])
        title = f"{self.name}, {counted(self.shape[0], 'row')}" if self.has_rows else self.name
        return Sheet(title, how, grid, len(stubs), self.notes)

    def _cells(self, places: list[int]) -> tuple[list[str], dict[int, list[str]]]:
        """Headers, and the texts of some numbers. A Monte Carlo error is never left to pass for the statistical one."""
        values, errors = np.ravel(self.value), np.ravel(self.stderr)
        bare = ["value"], {at: [measured(values[at], errors[at])] for at in places}
        if not self._spread:
            return bare
        try:
            if self.has_rows and self.shape[0] > MOST_ROWS and USUAL_LEVEL not in self._summaries:
                width = math.prod(self.shape[1:])
                rows, ranks = np.unique(np.array(places) // width, return_inverse=True)
                found = self._over_draws(Summarised(USUAL_LEVEL), rows).reshape(3, -1, width)
                ends = found[:2, ranks, np.array(places) % width]
            else:
                ends = np.reshape(self.interval(), (2, -1))[:, places]
        except ButforError:
            return ["value", "Monte Carlo error"], {at: [f"{values[at]:.4g}", f"{errors[at]:.2g}"] for at in places}
        if self.exact and not (ends[1] > ends[0]).any():
            return bare
        headers = ["value", "95% interval", "Monte Carlo error"][: 2 + (errors[places] > 0).any()]
        return headers, {
            at: [to_spread(values[at], high - low), span(low, high), f"{errors[at]:.2g}"][: len(headers)]
            for at, (low, high) in zip(places, ends.T.tolist(), strict=True)
        }


def span(low: float, high: float) -> str:
    """Both ends, to the third digit of their distance."""
    ends = [measured(end, (high - low) / 10).replace(" ± ", "±") for end in (low, high)]
    return " to ".join(
        f"{end:.4g}" if "e" in text else text.partition("±")[0] for end, text in zip((low, high), ends, strict=True)
    )
