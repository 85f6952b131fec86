"""Reading the cells of pandas, Polars and Arrow frames and of mappings, whatever they will come to mean."""

from __future__ import annotations

import datetime
import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from butfor.results import Draws
from butfor.utils.dates import dated
from butfor.utils.errors import ButforError
from butfor.utils.name_matching import respelled

_ACCEPTED = "Give a pandas, Polars or Arrow frame, a mapping of names to arrays, or the path of a file."


@dataclass(frozen=True)
class Coded:
    """Cells as positions among their distinct values, with -1 where a cell is empty."""

    codes: np.ndarray
    items: list[Any]
    ordered: bool | None = None  # whether the items are listed from lowest to highest, if the column's type says

    @property
    def has_times(self) -> bool:
        """Whether any cell is a date, a time of day, a duration or a pandas period."""
        kinds = datetime.date, datetime.time, datetime.timedelta
        return any(issubclass(kind, kinds) or kind.__name__ == "Period" for kind in set(map(type, self.items)))


Cells = np.ndarray | Coded  # numbers, with NaN where a cell is empty, or anything else


@dataclass(frozen=True)
class WrongShape:
    row: int
    shape: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Frame:
    names: list[str]
    count: int
    index: Any
    series: Callable[[int], Any]  # a column by its place, so that unused ones cost nothing

    def spelt_as(self, names: Iterable[str], reserved: Collection[str] = ()) -> Frame:
        """The frame with the columns that stand for these names called exactly so."""
        return replace(self, names=respelled(self.names, names, reserved))


def open_frame(data: Any, needed: Mapping[str, Any] | None = None) -> Frame:
    """A frame, or the table in a file. `needed` says what is known of the columns of a file that will be used."""
    if isinstance(data, Frame):
        return data
    if isinstance(data, str | os.PathLike):
        from butfor.io.tables.table_reader import read

        data = read(data, needed=needed)
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.Series):  # one row, as `frame.iloc[0]` gives it
        data = data.to_frame().T.infer_objects()
    if pandas and isinstance(data, pandas.DataFrame):
        names = [str(name) for name in data.columns]
        return Frame(names, len(data), data.index, lambda place: data[data.columns[place]])
    if isinstance(data, Mapping | Draws):
        return _open_mapping(dict(data.items()))
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        return _open_mapping({name: [row.get(name) for row in data] for name in {k: 0 for row in data for k in row}})
    import narwhals

    frame = narwhals.from_native(data, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, narwhals.DataFrame):
        raise ButforError(f"A {type(data).__name__} is not a frame of rows.", _ACCEPTED)
    names = frame.columns
    return Frame(names, len(frame), None, lambda place: frame.get_column(names[place]))


def _open_mapping(data: Mapping[Any, Any]) -> Frame:
    lengths = {str(name): len(column) for name, column in data.items() if _is_sequence(column)}
    count = next(iter(lengths.values()), 1 if data else 0)
    if other := next((name for name, length in lengths.items() if length != count), None):
        raise ButforError(
            f"The column {next(iter(lengths))!r} has {count:,} rows, and {other!r} has {lengths[other]:,}.",
            "Give columns of one length, with None or NaN in the empty cells.",
        )
    columns = list(data.values())
    indexes = [column.index for column in columns if hasattr(column, "iloc")]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise ButforError("These pandas columns have different indexes.", "Align them with pandas.DataFrame(columns).")

    def series(place: int) -> Any:
        return columns[place] if _is_sequence(columns[place]) else [columns[place]] * count

    return Frame([str(name) for name in data], count, indexes[0] if indexes else None, series)


def _is_sequence(column: Any) -> bool:
    return hasattr(column, "__len__") and not isinstance(column, str) and getattr(column, "ndim", 1) > 0


def cells(series: Any) -> Cells:
    """A column with one value in each cell."""
    if hasattr(series, "iloc"):
        if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
            return np.asarray(series.to_numpy())
        if series.dtype.kind in "iuf":  # nullable
            return np.asarray(series.to_numpy(float, na_value=np.nan))
        if series.dtype == "category":
            return Coded(series.array.codes, series.array.categories.tolist(), series.array.ordered)
        return _factorised(series.to_numpy() if series.dtype == object else series.array)
    if isinstance(series, np.ma.MaskedArray):
        return cells(np.ma.array(_objects(series.data), mask=series.mask).tolist())
    if isinstance(series, np.ndarray):
        return series if series.dtype.kind in "biuf" else _factorised(_objects(series))
    if isinstance(series, list | tuple | range):
        is_plain = set(map(type, series)) <= {int, float, bool}
        return cells(np.array(series) if is_plain else np.fromiter(series, object, len(series)))
    import narwhals

    series = narwhals.from_native(series, series_only=True, pass_through=True)
    if not isinstance(series, narwhals.Series):
        return cells(np.asarray(series))
    if series.dtype in (narwhals.String, narwhals.Categorical, narwhals.Enum):
        ordered = _order(series)
        series = series.cast(narwhals.String)
        items = ordered or series.drop_nulls().unique(maintain_order=True).to_list()
        if not items:
            return np.full(len(series), np.nan)
        codes = series.replace_strict(items, list(range(len(items))), return_dtype=narwhals.Int32)
        return Coded(codes.fill_null(-1).to_numpy(), items, bool(ordered) or None)
    return cells(series.to_numpy())


def _order(series: Any) -> list[str]:
    """The labels of a Polars enum or an ordered Arrow dictionary, lowest first. Other columns have none."""
    import narwhals

    if series.dtype == narwhals.Enum:
        return list(series.dtype.categories)
    if series.implementation.is_pyarrow() and narwhals.is_ordered_categorical(series):
        return list(series.to_native().combine_chunks().dictionary.cast("string").to_pylist())
    return []


def _factorised(array: Any) -> Coded:
    import pandas

    if array.ndim > 1:
        raise TypeError("each cell is an array")
    codes, distinct = pandas.factorize(array)
    items = distinct.tolist()
    if {np.datetime64, np.timedelta64} & set(map(type, items)):
        items = dated(np.fromiter(items, object, len(items))).tolist()
    return Coded(codes, items)


def _objects(array: Any) -> np.ndarray:
    return np.asarray(dated(np.asarray(array)) if isinstance(array, np.ndarray | np.generic) else array, object)


def element_cells(series: Any, shape: tuple[int, ...], may_be_short: Callable[[], bool]) -> Cells | WrongShape:
    """A column whose cells are arrays, element after element. One that is short has its end empty, if it may be."""
    if getattr(series, "shape", ())[1:] == shape:
        return cells(np.asanyarray(series).reshape(-1))
    lists = next((getattr(series, name)() for name in ("to_pylist", "to_list") if hasattr(series, name)), series)
    arrays = {}
    for position, cell in enumerate(lists):
        if _is_sequence(cell):
            arrays[position] = array = _elements(cell)
            is_short = array.shape[1:] == shape[1:] and len(array) < shape[0]
            if array.shape != shape and not ((is_short or not array.size) and may_be_short()):
                return WrongShape(position, array.shape)
        elif found.items if isinstance(found := cells([cell]), Coded) else not np.isnan(found[0]):
            return WrongShape(position, ())
    are_floats = all(array.dtype == float for array in arrays.values())
    stacked = np.full((len(lists), *shape), np.nan if are_floats else None)
    for position, array in arrays.items():
        stacked[position, : len(array)] = array.reshape(-1, *shape[1:])
    return cells(stacked.reshape(-1) if are_floats else stacked.reshape(-1).tolist())


def _elements(cell: Any) -> np.ndarray:
    if isinstance(cell, np.ma.MaskedArray):
        return _objects(cell.tolist())
    return cell if isinstance(cell, np.ndarray) and cell.dtype == float else _objects(cell)
