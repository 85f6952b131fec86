"""The one place that reads a user's table."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from butfor.io.tables import parquet, records, sentinels, statistical, table_limits
from butfor.io.tables.cells import Interpreter
from butfor.io.tables.file_layout import FileLayout, Needed, expectations, require_columns
from butfor.io.tables.grid import find_table
from butfor.utils.errors import ButforError
from butfor.utils.files import FileName, as_path, contents, format_suffix
from butfor.utils.name_matching import respelled

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_table(
    path: FileName,
    *,
    columns: str | Iterable[str] | None = None,
    sheet: str | int | None = None,
    header: int | None = None,
    first_row: int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    labels: str | Iterable[str] = (),
    codes: str | Iterable[str] = (),
    missing: Any = (),
) -> pd.DataFrame:
    """Read a CSV, Excel, Parquet, Stata, SPSS or SAS file. What could be read in two ways is refused.

    Parameters
    ----------
    path : str or path
        One local file, which may be gzipped.
    columns : str or list of str, optional
        Keep only these.
    sheet : str or int, optional
        A workbook's sheet: a name, or a number from 1.
    header, first_row : int, optional
        The line of the names, and that of the first row of data, from 1.
    delimiter : str, optional
        The character between cells. By default it is worked out from the file.
    decimal : {".", ","}, optional
        The decimal mark of the columns that could be read with either.
    encoding : str, optional
        Such as "cp1252". It is never guessed: text is UTF-8 by default.
    labels : str or list of str
        Columns to keep as the text that they hold.
    codes : str or list of str
        Columns to keep as numbers in spite of their value labels.
    missing : list or mapping
        More texts that mark a missing value, or a mapping of columns to such lists.

    Returns
    -------
    pandas.DataFrame
        Its `attrs["notes"]` says what was left out or had to be judged.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("ward.csv").write_text("age;weight\\n41;70,5\\n58;-999\\n")
    >>> bf.read_table("ward.csv", missing=[-999])["weight"].tolist()
    [70.5, nan]
    """
    marks: Any = _texts(missing)
    if isinstance(missing, Mapping):
        marks = [(str(name), text) for name, own in missing.items() for text in _texts(own)]
    layout = FileLayout(sheet, header, first_row, delimiter, decimal, encoding, _texts(labels), _texts(codes), marks)
    if columns is None:
        return read(path, layout)
    frame = read(path, layout, dict.fromkeys(names := _texts(columns)))
    frame.columns = respelled(list(frame.columns), names)
    require_columns(str(path), names, list(frame.columns))
    return frame[list(dict.fromkeys(names))]


def read(path: FileName, layout: FileLayout | None = None, needed: Needed | None = None) -> pd.DataFrame:
    """Every column of a table. One that is not `needed` stays text where it would have been refused."""
    file, layout = as_path(path), layout or FileLayout()
    name, suffix, data = str(file), format_suffix(file), contents(file, table_limits.MAX_FILE_BYTES, "table")
    if suffix == ".parquet" or (data.startswith(parquet.MAGIC) and data.endswith(parquet.MAGIC)):
        frame, notes = parquet.read_parquet(name, data, layout), list[str]()
    elif suffix in statistical.FORMATS:
        frame, notes = statistical.read_statistical(file, data, layout, needed)
    elif suffix in _WORKBOOKS:
        frame, notes = _typed(records.from_workbook(name, data, layout, needed or ()), layout, needed)
    else:
        frame, notes = _typed(records.from_text(name, data, layout), layout, needed)
    frame.attrs["notes"] = [*notes, *_sentinels(frame, expectations(list(frame.columns), needed))]
    return frame


def _typed(rows: records.Records, layout: FileLayout, needed: Needed | None) -> tuple[pd.DataFrame, list[str]]:
    grid = find_table(
        rows, layout, {state for own in (needed or {}).values() for state in own or () if isinstance(state, str)}
    )
    layout, expected = layout.for_columns(rows.name, grid.names), expectations(grid.names, needed)
    interpreter, columns, notes = Interpreter(grid, layout), {}, list(grid.notes)
    for name in grid.names:
        states = expected.get(name) or ()
        if name in layout.labels:
            columns[name] = interpreter.as_written(name)
        elif states and all(isinstance(state, str) for state in states):
            columns[name] = interpreter.as_states(name, [str(state) for state in states])
        elif name in expected:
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


def _sentinels(frame: pd.DataFrame, names: Iterable[str]) -> Iterator[str]:
    for name in names:
        if (series := frame[name]).dtype.kind in "iuf":
            if doubt := sentinels.doubt_among(name, series.to_numpy(float, na_value=np.nan)):
                yield f"{doubt.problem} It was kept as a number."


def _texts(items: Any) -> tuple[str, ...]:
    return tuple(map(str, items if isinstance(items, Iterable) and not isinstance(items, str) else [items]))
