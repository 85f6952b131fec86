"""Tables and draws that have a leading axis for the rows of a frame."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from butfor.results.display import GAP, MOST_COLUMNS, MOST_ROWS, Printable, Sheet, abridged, measured, provenance
from butfor.results.draws import Draws
from butfor.results.indexed import Dimension, Indexed, product_index
from butfor.results.labels import distinct, spell_all
from butfor.results.scalar import Scalar
from butfor.results.spread import Precomputed
from butfor.results.table import Table
from butfor.utils.errors import ButforError, counted

if TYPE_CHECKING:
    from os import PathLike

    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure


class RowTable(Printable):
    """A table for each row. `values` and `stderr` have the rows first, and then the axes in `names`.

    `table["yes"]` is that cell's probability in every row, and `table.row(label)` is one row's own table.
    """

    __slots__ = ("_average", "_cells", "_marginal", "by")

    def __init__(
        self, cells: Indexed, by: int, average: Callable[[], Table], marginal: Callable[[tuple[int, ...]], RowTable]
    ) -> None:
        self._cells, self.by, self._average, self._marginal = cells, by, average, marginal

    def __reduce__(self) -> Any:
        return RowTable, (self._cells, self.by, Precomputed(self._average), _no_marginal)

    values = property(lambda self: self._cells.value)
    stderr = property(lambda self: self._cells.stderr)
    names = property(lambda self: tuple(axis.name for axis in self._cells.axes[1:]))
    labels = property(lambda self: tuple(axis.labels for axis in self._cells.axes[1:]))
    name = property(lambda self: self._cells.name)
    method = property(lambda self: self._cells.method)
    exact = property(lambda self: self._cells.exact)
    samples = property(lambda self: self._cells.samples)
    notes = property(lambda self: self._cells.notes)

    def __getitem__(self, key: Any) -> Indexed:
        is_one = not isinstance(key, tuple) or (len(self.names) == 1 and key in self.labels[0])
        return self._cells[:, *((key,) if is_one else key)]

    __iter__ = None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype, copy=copy)

    def row(self, label: Any) -> Table:
        """The table of the row with this label in the frame's index."""
        return self._table(self._cells.axes[0].find(label))

    def _table(self, at: int) -> Table:
        how = {"method": self.method, "samples": self.samples, "notes": self.notes}
        return Table(self.names, self.labels, self.values[at], self.stderr[at], by=self.by, **how)

    def average(self) -> Table:
        """The mean of the rows' tables."""
        return self._average()

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Where the posterior puts each probability."""
        return self._cells.interval(level)

    def marginal(self, *axes: object) -> RowTable:
        """Keep the rows, these axes and the conditions, and sum over the others."""
        kept = self._table(0).marginal(*axes)
        return self._marginal(tuple(self.names.index(name) for name in kept.names[: kept.outcomes]))

    def to_dict(self) -> dict[str, Any]:
        return {**self._cells.to_dict(), "kind": "row table", "by": self.by}

    def to_pandas(self) -> pd.DataFrame:
        """The probabilities, with the frame's own index and a column for each cell."""
        import pandas as pd

        rows, *others = self._cells.axes
        return pd.DataFrame(self.values.reshape(len(self.values), -1), rows.to_pandas(), product_index(others))

    def to_xarray(self) -> xr.DataArray:
        return self._cells.to_xarray()

    def plot(self, *, reference: Any = None, path: str | PathLike[str] | None = None) -> Figure:
        """Draw the mean of the rows' tables."""
        return self.average().plot(reference=reference, path=path)

    def _sheet(self) -> Sheet:
        rows, count = self._cells.axes[0], len(self.values)
        values, errors = self.values.reshape(count, -1), self.stderr.reshape(count, -1)
        cells, columns = list(itertools.product(*map(spell_all, self.labels))), abridged(values.shape[1], MOST_COLUMNS)
        grid = [[rows.name, *(GAP if at is None else ", ".join(cells[at]) for at in columns)]]
        for row in abridged(count, MOST_ROWS):
            texts = [GAP if None in (row, at) else measured(values[row, at], errors[row, at]) for at in columns]
            grid.append([GAP if row is None else rows.speller()(row), *texts])
        title = f"{self.name}, {counted(count, 'row')}"
        return Sheet(title, provenance(self.method, self.samples), grid, notes=self.notes)


def _no_marginal(kept: tuple[int, ...]) -> RowTable:
    raise ButforError("A pickled table of rows cannot give a marginal's errors.", "Take it before pickling.")


class RowDraws(Draws):
    """Draws for each row: `draws["y"]` has shape (rows, draws, ...). All rows have the same parameters in a draw.

    `actual` holds the frame's own columns, for the variables that were drawn. After `simulate`, `withheld` names
    those that the draws were not told of. Otherwise it is None.
    """

    __slots__ = ("_shared", "actual", "rows", "withheld")

    def __init__(
        self,
        columns: Mapping[str, np.ndarray],
        rows: Dimension,
        actual: Callable[[str], np.ndarray | None],
        withheld: tuple[str, ...] | None = None,
        **how: Any,
    ) -> None:
        super().__init__(columns, **how)
        self.rows, self.actual, self.withheld = rows, actual, withheld
        self._shared: pd.DataFrame | None = None

    def _how(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("method", "unaligned", "notes", "labels", "timelines")}

    def __reduce__(self) -> Any:
        """A copy has the columns that were drawn, and none of the model."""
        actual = {name: self.actual(name) for name in self._columns}
        return functools.partial(RowDraws, **self._how()), (self._columns, self.rows, actual.get, self.withheld)

    def _plain(self, change: Callable[[np.ndarray], np.ndarray]) -> Draws:
        return Draws({name: change(column) for name, column in self.items()}, **self._how())

    @property
    def count(self) -> int:
        """How many draws each row has."""
        return next(iter(self._columns.values())).shape[1]

    def row(self, label: Any) -> Draws:
        """The draws of the row with this label in the frame's index."""
        at = self.rows.find(label)
        return self._plain(lambda column: column[at])

    def pooled(self) -> Draws:
        """The draws of all rows, one row after another."""
        return self._plain(lambda column: column.reshape(-1, *column.shape[2:]))

    def __getitem__(self, variable: object) -> np.ndarray:
        found = self._columns.get(str(variable))
        if found is None:
            found = self.pooled()[variable]
            return found.reshape(len(self), self.count, *found.shape[1:])
        return found

    def scalars(self, *variables: object) -> Iterator[Scalar]:
        return self.pooled().scalars(*variables)

    def to_pandas(self) -> pd.DataFrame:
        """One line for each row and draw, under the frame's own index. With one draw, that index alone."""
        import pandas as pd

        draws = [Dimension(distinct(["draw"], reserved=[self.rows.name])[0], tuple(range(self.count)))] * (
            self.count > 1
        )
        if int(pd.__version__.partition(".")[0]) < 3:
            return self.pooled().to_pandas().set_axis(product_index([self.rows, *draws]))
        if self._shared is None:  # while this one lives, pandas copies the draws before a write, and not until then
            self._shared = self.pooled()._frame(copy=False)
        return self._shared.set_axis(product_index([self.rows, *draws]))

    def to_xarray(self) -> xr.Dataset:
        """One data variable per variable, along the rows and `draw`."""
        (rows,) = distinct([self.rows.name], reserved=[*self._columns, "draw"])
        arrays = dict(zip(distinct(self._columns, reserved=["draw"]), self._columns.values(), strict=True))
        dataset = self._dataset(arrays, {rows: len(self), "draw": self.count})
        return dataset.assign_coords({rows: self.rows.coordinate()})

    def to_arviz(self) -> xr.DataTree:
        """As for one unit, with the rows as each variable's first dimension after `chain` and `draw`."""
        return self._plain(lambda column: column.swapaxes(0, 1)).to_arviz()

    def plot(  # type: ignore[override]
        self,
        *variables: object,
        statistic: Any = None,
        along: object = None,
        reference: Any = None,
        path: str | PathLike[str] | None = None,
    ) -> Figure:
        """Draw each data set's histogram or series beside the frame's own: after `simulate`, a predictive check.

        `statistic` is "mean", "sd", "median", "min", "max", a function of one data set's values, or a list of those.
        `along` names a covariate, for the mean at each of its values.
        """
        from butfor.results.plots.predictive_plots import plot_data_sets

        if len(variables) == 2 and all(option is None for option in (self.withheld, statistic, along)):
            if all(self[name].ndim == 2 for name in variables):
                return self.pooled().plot(*variables, reference=reference, path=path)
        return (
            plot_data_sets(self, variables, statistic, along, self._references(reference))
            .noting(self.notes)
            .saved(path)
        )

    def _sheet(self) -> Sheet:
        rows = f"each of {len(self):,} rows" if len(self) > 1 else "1 row"
        return self.pooled()._sheet()._replace(title=f"{counted(self.count, 'draw')} for {rows}")
