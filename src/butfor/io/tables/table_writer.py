"""Saving a table as CSV that a spreadsheet can safely open, or as Parquet."""

from __future__ import annotations

import csv
import io
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from butfor.utils.errors import ButforError
from butfor.utils.files import format_suffix, replacing

_BATCH_ROWS = 10_000  # held as Python strings at once
# A spreadsheet set to semicolons or tabs may begin a cell after one of those, or after a line break, quotes or not.
_FORMULA = r"""((?:^|[;\t\r\n])[\s\pZ\pC"]*)([-=+@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}])"""
_NUMBER = r"^[-+]?(\d+([.,]\d+)*|\.\d+)([eE][-+]?\d+)?$"


def require_format(path: Path) -> None:
    if format_suffix(path) != ".csv" and path.suffix.lower() != ".parquet":
        problem = f"The suffix of {str(path)!r} names no format that can be saved."
        raise ButforError(problem, "End it with .csv, .csv.gz or .parquet.")


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """In CSV, text that could be taken for a formula gets an apostrophe before it. Parquet keeps text as it is."""
    require_format(path)
    with replacing(path) as file:
        if format_suffix(path) == ".parquet":
            pq.write_table(pa.Table.from_pandas(frame, preserve_index=False), file)
            return
        file.write("\ufeff".encode())  # without it, Excel takes UTF-8 for the local code page
        file.write(_lines([_defused(pa.array(list(frame.columns), pa.string()))]))
        for start in range(0, len(frame), _BATCH_ROWS):
            batch = frame.iloc[start : start + _BATCH_ROWS]
            file.write(_lines(zip(*(_cells(batch[name]) for name in batch.columns), strict=True)))


def _lines(rows: Any) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


def _cells(series: pd.Series) -> list[str | None]:
    if series.dtype.kind in "iuf":
        return list(pa.array(series, from_pandas=True).cast(pa.string()).to_pylist())
    texts = [None if is_missing else str(cell) for cell, is_missing in zip(series, series.isna(), strict=True)]
    return _defused(pa.array(texts, pa.string()))


def _defused(texts: pa.Array) -> list[str | None]:
    quoted = pc.replace_substring_regex(texts, _FORMULA, r"\1'\2")
    return list(pc.if_else(pc.match_substring_regex(texts, _NUMBER), texts, quoted).to_pylist())
