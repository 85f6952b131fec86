"""The numbered rows of a text file or a sheet, as their readers give them."""

from __future__ import annotations

import csv
import datetime
import io
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from butfor.io.tables import table_limits
from butfor.io.tables.file_layout import FileLayout, option
from butfor.utils.errors import ButforError, Place, listing, suggest
from butfor.utils.files import format_suffix
from butfor.utils.name_matching import folded

_DELIMITERS = [",", ";", "\t", "|"]
_SAMPLE_CHARACTERS = 20_000  # from which the format is guessed, so that trying each delimiter is cheap
_SAMPLE_LINES = 12  # at the least, so that a wide table shows more than its header
_HEADER_ROWS = 100  # of each sheet that are searched for the names, which leaves room for titles


class NumberedRow(NamedTuple):
    line: int
    cells: list[str]


class Records(NamedTuple):
    name: str
    rows: Iterator[NumberedRow]
    delimiter: str | None = None

    def place(self, row: NumberedRow) -> Place:
        text = (self.delimiter or ", ").join(row.cells[:80])[:200]
        return Place(self.name, row.line, text="".join(c if c.isprintable() else " " for c in text))


def from_text(name: str, data: bytes, layout: FileLayout) -> Records:
    layout.refuse("a text file", "sheet", "codes")
    sample = _sample(_lines(name, data, layout), layout.header or 1)
    if "\0" in sample:
        raise _not_decoded(name, layout, sample.count("\n", 0, sample.index("\0")) + 1)
    delimiter = layout.delimiter or _delimiter(name, sample)
    return Records(name, _parsed(name, _lines(name, data, layout), delimiter), delimiter)


def _lines(name: str, data: bytes, layout: FileLayout) -> Iterator[str]:
    try:
        lines = io.TextIOWrapper(io.BytesIO(data), layout.encoding or "utf-8", newline="")
    except LookupError:
        raise ButforError(f"There is no text encoding {layout.encoding!r}.", "Try cp1252 or utf-16.") from None
    try:
        yield lines.readline().removeprefix("\ufeff")
        yield from lines
    except UnicodeError:
        before = data.decode(lines.encoding, "replace").partition("\ufffd")[0]
        raise _not_decoded(name, layout, before.count("\n") + 1) from None


def _not_decoded(name: str, layout: FileLayout, line: int) -> ButforError:
    return ButforError(
        f"The file is not {layout.encoding or 'UTF-8'} text.",
        f"Save it as CSV in UTF-8, or name its encoding: {option('encoding', 'cp1252')} for Western Windows, or "
        "'utf-16' for Excel's Unicode text. Excel, Parquet, Stata, SPSS and SAS files need their usual suffixes.",
        Place(name, line, text=""),
    )


def _sample(lines: Iterator[str], first: int) -> str:
    taken, size = list[str](), 0
    for number, line in enumerate(lines, 1):
        if number >= first and line.strip():
            taken.append(line[:_SAMPLE_CHARACTERS].rstrip("\r\n"))
            size += len(taken[-1])
        if size > _SAMPLE_CHARACTERS and len(taken) >= _SAMPLE_LINES:
            break
    return "\n".join(taken) + "\n"


def _delimiter(name: str, sample: str) -> str:
    present = [mark for mark in _DELIMITERS if mark in sample]
    if len(present) < 2:  # there is nothing to choose between, and the detector is slow to import
        return present[0] if present else ","
    from clevercsv import Detector

    dialect = Detector().detect(sample, delimiters=present)
    if dialect is None or not dialect.delimiter:
        raise ButforError(
            f"It is not clear which of {listing(present)} separates the columns of {name!r}.",
            f"Say which, as in {option('delimiter', present[-1])}.",
        )
    return str(dialect.delimiter)


def _parsed(name: str, lines: Iterator[str], delimiter: str) -> Iterator[NumberedRow]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield NumberedRow(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise ButforError(
            f"A quotation mark is out of place, or a cell is too long ({error}).",
            "Close the quotes right before the next delimiter, and double any quotation mark inside them.",
            Place(name, line, text=""),
        ) from None


def from_workbook(name: str, data: bytes, layout: FileLayout, needed: Collection[str]) -> Records:
    """The sheet that is named, or else the only one that has cells, or the only one that has the needed columns."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

    layout.refuse("a workbook", "delimiter", "encoding", "codes")
    try:
        _require_small(name, data)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        titles = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        tells_merges = format_suffix(Path(name)) != ".ods"
        wanted = _wanted(name, titles, layout.sheet)
        sheets = [book.get_sheet_by_name(title, load_merged_cells=tells_merges) for title in wanted]
    except (CalamineError, zipfile.BadZipFile, OSError) as error:
        remedy = "Save it again as .xlsx, with no password. If it is really text, end its name with .csv."
        raise ButforError(f"{name!r} is not a workbook that can be read: {error}.", remedy) from None
    filled = [sheet for sheet in sheets if sheet.height]
    if not filled:
        raise ButforError(f"There are no cells in {name!r}, sheet {listing(s.name for s in sheets)}.", "Fill one in.")
    if len(filled) > 1 and len(suited := [sheet for sheet in filled if _holds(sheet, needed)]) == 1:
        filled = suited
    if len(filled) > 1:
        raise ButforError(
            f"{name!r} has several sheets: {listing(sheet.name for sheet in filled)}.",
            f"Choose one, as in {option('sheet', filled[0].name)}.",
        )
    sheet = filled[0]
    table_limits.require_fit(name, sheet.height, sheet.width)
    rows = enumerate(_unmerged(sheet), (sheet.start or (0, 0))[0] + 1)
    mark = layout.decimal or "."
    records = (NumberedRow(line, [_text(cell, mark) for cell in cells]) for line, cells in rows)
    return Records(f"{name}, sheet {sheet.name}", records)


def _holds(sheet: Any, names: Collection[str]) -> bool:
    wanted = set(map(folded, names))
    return any({folded(str(cell)) for cell in row} >= wanted for row in sheet.to_python(nrows=_HEADER_ROWS))


def _unmerged(sheet: Any) -> list[list[Any]]:
    """The sheet's rows. A cell that is merged down a column stands in each of its rows."""
    rows, (top, left) = sheet.to_python(skip_empty_area=True), sheet.start
    for (first, column), (last, right) in sheet.merged_cell_ranges or ():
        if column == right and first >= top and 0 <= column - left < sheet.width:
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    return rows


def _require_small(name: str, data: bytes) -> None:
    if zipfile.is_zipfile(io.BytesIO(data)):
        if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()) > table_limits.MAX_FILE_BYTES:
            problem = f"{name!r} holds more than the limit of {table_limits.MAX_FILE_BYTES:,} bytes, uncompressed."
            raise ButforError(problem, "Save the sheet that you need by itself.")


def _wanted(name: str, titles: list[str], sheet: str | int | None) -> list[str]:
    if sheet is None:
        return titles
    by_name = {str(number): title for number, title in enumerate(titles, 1)} | {title: title for title in titles}
    if str(sheet) not in by_name:
        raise ButforError(f"{name!r} has no sheet {sheet!r}.", suggest(sheet, titles, "sheets"))
    return [by_name[str(sheet)]]


def _text(cell: Any, mark: str) -> str:
    """A cell as a CSV file would hold it. The text of a float reads back as the same float."""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", mark)
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    return str(cell)
