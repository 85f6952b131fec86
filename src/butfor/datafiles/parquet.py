"""Parquet files, whose columns already have types."""

from __future__ import annotations

from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from butfor.datafiles import limits
from butfor.datafiles.grid import require_distinct
from butfor.datafiles.layout import Layout
from butfor.errors import ButforError

MAGIC = b"PAR1"


def read_parquet(name: str, data: bytes, layout: Layout) -> pd.DataFrame:
    layout.refuse("a Parquet file", "sheet", "header", "delimiter", "decimal", "encoding")
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        limits.require_fit(name, file.metadata.num_rows, file.metadata.num_columns)
        require_distinct(file.schema_arrow.names, None)
        table = file.read()
        columns = {title: _series(table[title], title in layout.labels) for title in table.column_names}
    except (pa.ArrowException, OSError, ValueError) as error:
        raise ButforError(f"{name!r} is not a Parquet file that can be read: {error}", "Get a new copy.") from None
    return pd.DataFrame({title: _without(series, layout) for title, series in columns.items()})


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


def _without(series: pd.Series, layout: Layout) -> pd.Series:
    gaps: Any = list(layout.missing)
    if series.dtype.kind in "iuf":
        gaps = pd.to_numeric(pd.Series(gaps, dtype=object), errors="coerce").dropna()
    return series.mask(series.isin(gaps)) if len(gaps) else series
