"""The one place that reads a user's table."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any

import pandas as pd

from butfor.basics.files import FileName, as_path, contents, format_suffix
from butfor.basics.spelling import respelled
from butfor.datafiles import limits, parquet, records
from butfor.datafiles.cells import Interpreter
from butfor.datafiles.grid import find_table
from butfor.datafiles.layout import Layout
from butfor.errors import ButforError, suggest

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

Needed = Mapping[str, Collection[Hashable] | None]  # the columns that matter, each with its labels if they are known


def read_table(
    path: FileName,
    *,
    columns: str | Iterable[str] | None = None,
    sheet: str | int | None = None,
    header: int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    labels: str | Iterable[str] = (),
    missing: Any = (),
) -> pd.DataFrame:
    """A CSV, Excel or Parquet file as a pandas frame. What could be read in two ways is refused, with its line.

    `columns` keeps only those columns, and `labels` names columns to keep as the text that they hold. `missing` lists
    more texts that mark a gap. `sheet` is a name, or a number from 1, and `header` is the line of the names.
    `frame.attrs["notes"]` says what was left out or had to be judged.
    """
    layout = Layout(sheet, header, delimiter, decimal, encoding, _texts(labels), _texts(missing))
    if columns is None:
        return read(path, layout)
    frame = read(path, layout, dict.fromkeys(names := _texts(columns)))
    frame.columns = respelled(list(frame.columns), names)
    _require_columns(str(path), names, list(frame.columns))
    return frame[list(dict.fromkeys(names))]


def read(path: FileName, layout: Layout | None = None, needed: Needed | None = None) -> pd.DataFrame:
    """Every column of a table. One that is not `needed` stays text where it would have been refused."""
    file, layout = as_path(path), layout or Layout()
    name, suffix, data = str(file), format_suffix(file), contents(file, limits.MAX_FILE_BYTES, "table")
    if suffix == ".parquet" or (data.startswith(parquet.MAGIC) and data.endswith(parquet.MAGIC)):
        frame, notes = parquet.read_parquet(name, data, layout), list[str]()
    elif suffix in _WORKBOOKS:
        frame, notes = _typed(records.from_workbook(name, data, layout, needed or ()), layout, needed)
    else:
        frame, notes = _typed(records.from_text(name, data, layout), layout, needed)
    _require_columns(name, layout.labels, list(frame.columns))
    frame.attrs["notes"] = notes
    return frame


def _typed(rows: records.Records, layout: Layout, needed: Needed | None) -> tuple[pd.DataFrame, list[str]]:
    grid = find_table(rows, layout.header)
    interpreter, columns, notes = Interpreter(grid, layout), {}, list(grid.notes)
    for name, meant in zip(grid.names, respelled(grid.names, needed or ()), strict=True):
        states = (needed or {}).get(meant) or ()
        if name in layout.labels:
            columns[name] = interpreter.as_written(name)
        elif states and all(isinstance(state, str) for state in states):
            columns[name] = interpreter.as_states(name, [str(state) for state in states])
        elif needed is None or meant in needed or meant.partition("[")[0] in needed:
            columns[name] = interpreter.inferred(name, notes)
        else:
            columns[name] = _bystander(interpreter, name)
    return pd.DataFrame(columns), notes


def _bystander(interpreter: Interpreter, name: str) -> Any:
    """A column that is only passed on: numbers if that takes no judgement, and otherwise its own text."""
    judgements: list[str] = []
    try:
        column = interpreter.inferred(name, judgements)
    except ButforError:
        return interpreter.as_written(name)
    return interpreter.as_written(name) if judgements else column


def _texts(items: Any) -> tuple[str, ...]:
    return tuple(map(str, items if isinstance(items, Iterable) and not isinstance(items, str) else [items]))


def _require_columns(file: str, wanted: Iterable[str], present: list[str]) -> None:
    for name in wanted:
        if name not in present:
            raise ButforError(f"{file!r} has no column {name!r}.", suggest(name, present, "columns"))
