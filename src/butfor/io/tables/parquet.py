"""Parquet files, whose columns already have types."""

from __future__ import annotations

import re
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from butfor.io.tables import table_limits
from butfor.io.tables.file_layout import FileLayout
from butfor.io.tables.grid import require_distinct
from butfor.utils.errors import ButforError

MAGIC = b"PAR1"
_UNNAMED_INDEX = re.compile(r"__(index_level_\d+|null_dask_index)__")  # as pandas and Dask save one


def read_parquet(name: str, data: bytes, layout: FileLayout) -> pd.DataFrame:
    layout.refuse("a Parquet file", "sheet", "header", "first_row", "delimiter", "decimal", "encoding", "codes")
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        table_limits.require_fit(name, file.metadata.num_rows, file.metadata.num_columns)
        require_distinct(file.schema_arrow.names, None)
        titles = [title for title in file.schema_arrow.names if not _UNNAMED_INDEX.fullmatch(title)]
        table, layout = file.read(), layout.for_columns(name, titles)
        columns = {title: _series(table[title], title in layout.labels) for title in titles}
    except (pa.ArrowException, OSError, ValueError) as error:
        raise ButforError(f"{name!r} is not a Parquet file that can be read: {error}", "Get a new copy.") from None
    return pd.DataFrame({title: mask_missing(series, layout.missing_marks(title)) for title, series in columns.items()})


def _series(column: pa.ChunkedArray, as_labels: bool) -> pd.Series:
    if as_labels and not pa.types.is_dictionary(column.type):
        column = column.cast(pa.large_string())
    if column.null_count and pa.types.is_boolean(column.type):
        return column.to_pandas(types_mapper=lambda _: pd.BooleanDtype())
    if column.null_count and pa.types.is_integer(column.type):  # floats would round long identifiers
        nullable = pd.UInt64Dtype() if column.type == pa.uint64() else pd.Int64Dtype()
        return column.to_pandas(types_mapper=lambda _: nullable)
    if pa.types.is_decimal(column.type) and column.type.precision <= 15:
        column = column.cast(pa.string()).cast(pa.float64())
    return column.to_pandas()


def mask_missing(series: pd.Series, marks: list[str]) -> pd.Series:
    """A typed column, emptied where it has one of the marks."""
    if not marks or series.dtype.kind in "mM":
        return series
    missing: Any = marks
    if series.dtype.kind in "iuf":
        missing = pd.to_numeric(pd.Series(marks, dtype=object), errors="coerce").dropna()
    return series.mask(series.isin(missing))
