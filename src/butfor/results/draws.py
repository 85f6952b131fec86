"""Equally weighted draws of several variables."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, KeysView, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from butfor.results.display import GAP, MOST_ROWS, Printable, Sheet, abridged, provenance
from butfor.results.labels import distinct, element_name, plain, read_element, spell
from butfor.results.scalar import QUANTILES, Scalar
from butfor.utils.errors import ButforError, suggest

if TYPE_CHECKING:
    from os import PathLike

    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

    from butfor.results.plots.reference_lines import References


class Timeline(NamedTuple):
    """What makes a column a path."""

    variable: str
    times: np.ndarray


class Draws(Printable):
    """Equally weighted draws. `draws["y"]` is an array with a leading draw axis, and NaN where `y` is absent.

    `len(draws)` is the number of draws, and iteration gives the names.

    Attributes
    ----------
    unaligned : tuple of str
        The variables that were reached only in a counterfactual branch, and so were drawn afresh.
    method, notes
        As for `Estimate`.

    Examples
    --------
    >>> @bf.model
    ... def line():
    ...     x = bf.sample("x", bf.Normal(0, 1))
    ...     bf.sample("y", bf.Normal(2 * x, 1))
    >>> draws = line.draw(100)
    >>> len(draws), list(draws), draws["y"].shape
    (100, ['x', 'y'], (100,))
    """

    __slots__ = ("_columns", "labels", "method", "notes", "timelines", "unaligned")

    def __init__(
        self,
        columns: Mapping[str, np.ndarray],
        *,
        method: str,
        unaligned: Iterable[str] = (),
        notes: Iterable[str] = (),
        labels: Mapping[str, Sequence[Any]] | None = None,
        timelines: Mapping[str, Timeline] | None = None,
    ) -> None:
        self._columns = dict(columns)
        self.method = method
        self.unaligned = tuple(unaligned)
        self.notes = tuple(notes)
        self.labels = dict(labels or {})
        self.timelines = dict(timelines or {})

    def __getitem__(self, variable: object) -> np.ndarray:
        name, index = self._locate(str(variable))
        return _element(self._columns[name], index)

    def _locate(self, text: str) -> tuple[str, tuple[int, ...]]:
        """The column and the index within it that `x` or `x[2]` stands for."""
        if text in self._columns:
            return text, ()
        element = read_element(text)
        if not element or element[0] not in self._columns:
            raise ButforError(f"{text!r} was not drawn.", suggest(text, self._columns, "drawn variables"))
        index, shape = element[1], self._columns[element[0]].shape[1:]
        if len(index) > len(shape) or not all(-size <= at < size for at, size in zip(index, shape, strict=False)):
            raise ButforError(f"{text} is out of range.", f"Give an index within the shape {shape}.")
        return element

    def __len__(self) -> int:
        return len(next(iter(self._columns.values()), ()))

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __contains__(self, variable: object) -> bool:
        return str(variable) in self._columns

    def keys(self) -> KeysView[str]:
        return self._columns.keys()

    def items(self) -> Iterable[tuple[str, np.ndarray]]:
        return self._columns.items()

    def scalars(self, *variables: object) -> Iterator[Scalar]:
        """The scalar columns of these variables (all by default): an array `x` gives `x[0]`, `x[1]`, ..."""
        for variable in variables or self._columns:
            name, index = self._locate(str(variable))
            column = self._columns[name]
            for rest in np.ndindex(column.shape[1 + len(index) :]):
                yield Scalar(
                    element_name(name, index + rest), _element(column, index + rest), self.labels.get(name, ())
                )

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` accepts, with None for NaN."""
        return {
            "kind": "draws",
            "columns": {name: plain(column) for name, column in self.items()},
            "method": self.method,
            "unaligned": list(self.unaligned),
            "notes": list(self.notes),
        }

    def to_pandas(self) -> pd.DataFrame:
        """One row per draw and one column per scalar. Text labels become categoricals, in their own order."""
        return self._frame(copy=True)

    def _frame(self, copy: bool) -> pd.DataFrame:
        import pandas as pd

        scalars = list(self.scalars())
        columns = {}
        for name, scalar in zip(distinct(scalar.name for scalar in scalars), scalars, strict=True):
            columns[name] = scalar.values
            if scalar.labelled and scalar.labels and all(type(label) is str for label in scalar.labels):
                columns[name] = pd.Categorical.from_codes(*scalar.encoded())
        return pd.DataFrame(columns, index=pd.RangeIndex(len(self), name="draw"), copy=copy)

    def to_xarray(self) -> xr.Dataset:
        """One data variable per variable, along `draw`. A variable named `draw` becomes `draw_2`."""
        names = distinct(self._columns, reserved=["draw"])
        return self._dataset(dict(zip(names, self._columns.values(), strict=True)), {"draw": len(self)})

    def to_arviz(self) -> xr.DataTree:
        """A tree whose `posterior` group holds the draws as one chain.

        ArviZ needs numbers, so Booleans become 0 and 1, and labels become positions in the variable's `labels`
        attribute. In names `/` becomes `_`, and `chain` and `draw` become `chain_2` and `draw_2`.
        """
        import xarray as xr

        in_order = sorted(self._columns, key=lambda name: "/" in name)  # names that need no change keep priority
        safe = distinct((name.replace("/", "_") for name in in_order), reserved=["chain", "draw"])
        renamed = dict(zip(in_order, safe, strict=True))
        arrays, legends = {}, {}
        for name, column in self.items():
            scalar = Scalar(name, column.ravel(), self.labels.get(name, ()))
            if scalar.labelled:
                codes, labels = scalar.encoded()
                column = (np.where(codes < 0, np.nan, codes) if (codes < 0).any() else codes).reshape(column.shape)
                legends[renamed[name]] = [spell(label) for label in labels]
            arrays[renamed[name]] = (column.astype(int) if column.dtype == bool else column)[None]
        posterior = self._dataset(arrays, {"chain": 1, "draw": len(self)})
        for name, legend in legends.items():
            posterior[name].attrs["labels"] = legend
        return xr.DataTree.from_dict({"posterior": posterior})

    def _dataset(self, arrays: Mapping[str, np.ndarray], leading: Mapping[str, int]) -> xr.Dataset:
        import xarray as xr

        sizes, variables = dict(leading), {}
        for name, array in arrays.items():
            shape = array.shape[len(leading) :]
            dims = distinct((f"{name}_dim_{axis}" for axis in range(len(shape))), reserved=arrays) if shape else []
            sizes.update(zip(dims, shape, strict=True))
            variables[name] = ([*leading, *dims], array)
        return xr.Dataset(variables, {dim: np.arange(size) for dim, size in sizes.items()}, {"method": self.method})

    def plot(
        self, *variables: object, actual: Any = None, reference: Any = None, path: str | PathLike[str] | None = None
    ) -> Figure:
        """Draw a histogram or bars per variable, or for two named scalars a heat map with its marginals.

        Paths are drawn over time, with bands. If no variable is named and there are paths, those are drawn.
        `reference` gives values to mark with lines, in every panel or in a mapping by variable.
        `actual` is a series, or the name of another drawn path. One counterfactual path is then drawn against it,
        with their difference and the running total of that.
        """
        from butfor.results.plots.draw_plots import plot_draws
        from butfor.results.plots.path_plots import plot_paths

        names = list(map(str, variables)) or list(self.timelines)
        if actual is not None:
            from butfor.results.plots.impact_plot import plot_impact

            return plot_impact(self, names, actual, self._references(reference, names)).noting(self.notes).saved(path)
        if names and all(name in self.timelines for name in names):
            return plot_paths(self, names, self._references(reference, names)).noting(self.notes).saved(path)
        return plot_draws(self, variables, self._references(reference)).noting(self.notes).saved(path)

    def _references(self, reference: Any, paths: Sequence[str] = ()) -> References:
        from butfor.results.plots.reference_lines import References

        return References(reference, lambda name: [scalar.name for scalar in self.scalars(name)], paths)

    def _sheet(self) -> Sheet:
        count = sum(int(np.prod(column.shape[1:])) for column in self._columns.values())
        shown = abridged(count, MOST_ROWS)
        scalars = list(itertools.compress(self.scalars(), (at in shown for at in range(count))))
        summaries = [{"variable": scalar.name, **scalar.summary()} for scalar in scalars]
        order = ["variable", "mean", "sd", *(f"{level:.0%}" for level in QUANTILES), "absent", "most common"]
        headings = [heading for heading in order if any(heading in summary for summary in summaries)]
        grid = [[summary.get(heading, "") for heading in headings] for summary in summaries]
        if None in shown:
            grid.insert(shown.index(None), [GAP] * len(headings))
        notes = self.notes
        if self.unaligned:
            notes += (f"Drawn afresh, as only a counterfactual branch reaches them: {', '.join(self.unaligned)}.",)
        return Sheet(f"{len(self):,} draws", provenance(self.method), [headings, *grid] if grid else [], notes=notes)


def _element(column: np.ndarray, index: tuple[Any, ...]) -> np.ndarray:
    return column[:, *index]
