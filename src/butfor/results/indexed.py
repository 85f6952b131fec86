"""Estimates that have named axes, such as one for the rows of a frame, and a posterior behind them."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from butfor.results.display import GAP, MOST_ROWS, Sheet, abridged, measured, provenance
from butfor.results.estimate import Estimate, require_level
from butfor.results.labels import as_array, distinct, element_name, plain, position, speller
from butfor.utils.errors import ButforError, counted, listing

if TYPE_CHECKING:
    from os import PathLike

    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

Quantiles = Callable[[Sequence[float]], np.ndarray]  # of shape (levels, *shape)
USUAL_LEVEL = 0.95
# The intervals that a pickle holds: for each of its numbers, so a large answer's has fewer.
_FINE_LEVELS = (*(np.arange(1, 200) / 200), 0.998, 0.999, 0.9999)
_USUAL_LEVELS, _MOST_FINELY_KEPT = (0.5, 0.8, 0.9, 0.95, 0.99), 5000  # numbers, at some 400 quantiles each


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

    __slots__ = ("_average", "_quantiles", "actual", "axes")

    def __init__(
        self,
        value: Any,
        stderr: Any,
        axes: Sequence[Dimension] = (),
        *,
        quantiles: Quantiles | None = None,
        average: Callable[[], Indexed] | None = None,
        actual: np.ndarray | None = None,
        times: np.ndarray | None = None,
        **described: Any,
    ) -> None:
        super().__init__(value, stderr, **described)
        self.axes, self.actual, self.times = tuple(axes), actual, times
        self._quantiles, self._average = quantiles, average

    @property
    def has_rows(self) -> bool:
        return bool(self.axes) and self.axes[0].is_rows

    @property
    def has_posterior(self) -> bool:
        return self._quantiles is not None

    def interval(self, level: float = USUAL_LEVEL) -> tuple[Any, Any]:
        if self._quantiles is None:
            return super().interval(level)
        require_level(level)
        low, high = self._quantiles(((1 - level) / 2, (1 + level) / 2)).reshape(2, *self.shape)
        return (low, high) if self.shape else (float(low), float(high))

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
        whole, average = self._quantiles, self._average if isinstance(index[0], slice) else None
        return Indexed(
            self.value[index],
            self.stderr[index],
            kept,
            quantiles=whole and (lambda levels: whole(levels).reshape(-1, *self.shape)[:, *index]),
            average=average and (lambda: average()[keys[1:]] if keys[1:] else average()),
            actual=None if self.actual is None else self.actual[index],
            name=f"{self.name}[{', '.join(picked)}]" if picked else self.name,
            **self._how(),
        )

    __iter__ = None  # or Python would try the labels 0, 1, 2, ...

    def _how(self) -> dict[str, Any]:
        return {"method": self.method, "samples": self.samples, "notes": self.notes, "times": self.times}

    def __reduce__(self) -> Any:
        """A copy has its intervals and its average worked out, and none of the model or its training rows."""
        kept: dict[str, Any] = {"actual": self.actual, "name": self.name, **self._how()}
        if self._quantiles:
            levels = _FINE_LEVELS if np.size(self.value) <= _MOST_FINELY_KEPT else _USUAL_LEVELS
            kept["quantiles"] = _KeptQuantiles.of(self._quantiles, levels)
        if self._average:
            kept["average"] = Precomputed(self._average)
        return functools.partial(Indexed, **kept), (self.value, self.stderr, self.axes)

    def every_axis(self) -> list[Dimension]:
        own = self.shape[len(self.axes) :]
        return [*self.axes, *(Dimension(f"dim_{number}", tuple(range(length))) for number, length in enumerate(own))]

    def to_dict(self) -> dict[str, Any]:
        axes = [{"name": axis.name, "labels": plain(list(axis.labels))} for axis in self.axes]
        return {**super().to_dict(), "axes": axes}

    def to_pandas(self, interval: float | None = None) -> pd.DataFrame:
        """`value` and `stderr` by label, with the frame's own index for rows; and `low` and `high` for a level."""
        import pandas as pd

        columns = {"value": self.value, "stderr": self.stderr}
        if interval is not None:
            columns["low"], columns["high"] = self.interval(interval)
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
        how, bounds = provenance(self.method, self.samples), self._bounds_to_show()
        if not self.shape:
            spread = f", 95% interval {bounds[0]}" if bounds else ""
            return Sheet(f"{self.name} = {measured(self.value, self.stderr)}{spread}", how, notes=self.notes)
        is_array = len(self.shape) > len(self.axes)
        stubs = [axis.name for axis in self.axes] + ["element"] * is_array
        grid = [[*stubs, "value", *["95% interval"] * bool(bounds)]]
        texts = [axis.speller() for axis in self.axes]
        for at in abridged(self.value.size, MOST_ROWS):
            if at is None:
                grid.append([GAP] * len(grid[0]))
                continue
            index = [int(part) for part in np.unravel_index(at, self.shape)]
            labels = [text(place) for text, place in zip(texts, index, strict=False)]
            labels += [element_name("", index[len(self.axes) :])] * is_array
            grid.append([*labels, measured(self.value.item(at), self.stderr.item(at)), *bounds[at : at + 1]])
        title = f"{self.name}, {counted(self.shape[0], 'row')}" if self.has_rows else self.name
        return Sheet(title, how, grid, len(stubs), self.notes)

    def _bounds_to_show(self) -> list[str]:
        """The intervals of a small answer, where they are quick: its Monte Carlo error could be taken for them."""
        is_quick = self.method == "posterior" or (self.method in ("sample", "smc") and not self.has_rows)
        if not self.has_posterior or not is_quick or np.size(self.value) > MOST_ROWS:
            return []
        try:
            lows, highs = map(np.ravel, self.interval())
        except ButforError:
            return []
        return [span(low, high) for low, high in zip(lows, highs, strict=True)]


def span(low: float, high: float) -> str:
    """Both ends, to the third digit of their distance."""
    ends = [measured(end, (high - low) / 10).replace(" ± ", "±") for end in (low, high)]
    return " to ".join(
        f"{end:.4g}" if "e" in text else text.partition("±")[0] for end, text in zip((low, high), ends, strict=True)
    )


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


class _KeptQuantiles(NamedTuple):
    chances: np.ndarray
    values: Precomputed

    @staticmethod
    def of(quantiles: Quantiles, levels: Sequence[float]) -> _KeptQuantiles:
        if isinstance(quantiles, _KeptQuantiles):
            return quantiles
        chances = np.sort([(1 + sign * level) / 2 for level in levels for sign in (-1, 1)])
        return _KeptQuantiles(chances, Precomputed(lambda: quantiles(chances.tolist())))

    def __call__(self, chances: Sequence[float]) -> np.ndarray:
        values = self.values()
        places = np.interp(chances, self.chances, np.arange(len(values)), left=np.nan, right=np.nan).round(6)
        if np.isnan(places).any() or (len(values) == 2 * len(_USUAL_LEVELS) and (places % 1).any()):
            remedy = f"Ask for one of {listing(_USUAL_LEVELS)}, or ask the model again."
            raise ButforError("A pickled answer does not hold its interval at this level.", remedy)
        below, above = np.floor(places).astype(int), np.ceil(places).astype(int)
        return values[below] + (places % 1).reshape(-1, *[1] * (values.ndim - 1)) * (values[above] - values[below])
