"""Finding the table among a file's rows: its header, and its cells as columns of text."""

from __future__ import annotations

import itertools
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from butfor.io.tables import headings, table_limits
from butfor.io.tables.file_layout import FileLayout, option
from butfor.io.tables.records import NumberedRow, Records
from butfor.utils.errors import ButforError, Place, listing

_HEAD_ROWS = 200  # held to find the header: room for titles, and for enough data to tell what the columns hold
_MOST_FOOTNOTES = 20  # lines; a longer run of lone texts is taken for data
_BATCH_CELLS = 200_000  # held as Python strings at once, before Arrow packs them
_NUMERIC = re.compile(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")
_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum|average|mean):?", re.IGNORECASE)
_INVISIBLE = "\ufeff\u200b"


@dataclass(frozen=True)
class TextGrid:
    file: str
    delimiter: str | None
    names: list[str]
    columns: list[pa.Array]
    lines: np.ndarray
    notes: list[str]

    def place(self, row: int) -> Place:
        return Place(self.file, int(self.lines[row]), text="")


def find_table(records: Records, layout: FileLayout, states: Collection[Hashable]) -> TextGrid:
    """Blank rows are dropped, and titles, headings and footnotes are noted. Any other row is data, or is refused."""
    rows = (row for row in records.rows if row.line >= (layout.header or 1) and any(map(str.strip, row.cells)))
    head = list(itertools.islice(rows, _HEAD_ROWS))
    if len(head) < 2:
        raise ButforError(f"{records.name!r} has no rows under a header.", "Give a line of names, then the rows.")
    if joined := headings.joined(head):
        header, top, body = joined, head[:2], head[2:]
        notes = [f"The names of the columns were joined from lines {head[0].line} and {head[1].line}."]
    else:
        at = 0 if layout.header else _header_position(records, head)
        header, body, notes = head[at], head[at + 1 :], [_left_out(row, "a title") for row in head[:at]]
        if _is_rule(body[0]) and any(_is_number(head[-1], place) for place in _filled(head[-1])):
            notes.append(_left_out(body.pop(0), "a rule under the header"))
        top = [header, *headings.subheadings(records, header, body, layout, states)]
        notes += [_left_out(row, "more of the header") for row in top[1:]]
        body = body[len(top) - 1 :]
    rest = itertools.dropwhile(lambda row: row.line < (layout.first_row or 0), itertools.chain(body, rows))
    repeats: list[NumberedRow] = []
    kept_rows = headings.without_repeats(_without_footnotes(records, rest, header, notes), top, body, repeats)
    columns, lines = _transposed(records, header, kept_rows)
    if repeats:
        notes.append(f"The header comes again, and was left out, at line {listing(row.line for row in repeats)}.")
    names = [unicodedata.normalize("NFC", cell.strip().strip(_INVISIBLE).strip()) for cell in header.cells]
    kept = [place for place, name in enumerate(names) if name or pc.any(pc.not_equal(columns[place], "")).as_py()]
    names = [names[place] or f"column {place + 1}" for place in kept]
    require_distinct(names, records.place(header))
    return TextGrid(records.name, records.delimiter, names, [columns[place] for place in kept], lines, notes)


def require_distinct(names: list[str], place: Place | None) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ButforError(f"There are several columns called {repeated[0]!r}.", "Rename or drop all but one.", place)


def _filled(row: NumberedRow) -> list[int]:
    return [place for place, cell in enumerate(row.cells) if cell.strip()]


def _is_number(row: NumberedRow, place: int) -> bool:
    return place < len(row.cells) and bool(_NUMERIC.fullmatch(row.cells[place].strip()))


def _is_rule(row: NumberedRow) -> bool:
    return not any(cell.strip().strip("-=") for cell in row.cells)


def _header_position(records: Records, head: list[NumberedRow]) -> int:
    """The first row that spans the table. A row of data is never taken for it, nor passed over as a title."""
    spans = [_filled(row) for row in head]
    lower = spans[len(spans) // 2 :]
    width, reach = statistics.median_high(map(len, lower)), statistics.median_high(span[-1] for span in lower)
    at = next(at for at, span in enumerate(spans) if 2 * len(span) > width and span[-1] >= reach)
    header, below = head[at], head[at + 1 :]
    numeric = [place for place in spans[at] if 2 * sum(_is_number(row, place) for row in below) > len(below)]
    names_numbers = 2 * sum(not _is_number(header, place) for place in numeric) >= max(len(numeric), 1)
    rivals = [row for row, span in zip(head[:at], spans, strict=False) if len(span) > 1 and 2 * len(span) >= width]
    if rivals and (not names_numbers or not below):
        raise _ragged(records, rivals[-1], header)
    if not below or (numeric and not names_numbers):
        raise ButforError(
            "The first full line looks like a row of data, not the names of the columns.",
            f"Add a line of names above it. If it is the header, give {option('header', header.line)}.",
            records.place(header),
        )
    return at


def _without_footnotes(
    records: Records, rows: Iterable[NumberedRow], header: NumberedRow, notes: list[str]
) -> Iterator[NumberedRow]:
    """A footnote is a lone text at the end, which is set off by a blank row or lacks the table's delimiters."""
    held, last, is_wide = list[NumberedRow](), header, len(_filled(header)) > 1
    for row in rows:
        is_apart = held or len(row.cells) == 1 or row.line > last.line + 1
        if is_wide and is_apart and len(held) < _MOST_FOOTNOTES and _is_lone_text(row):
            held.append(row)
            continue
        yield from held
        yield row
        held, last = [], row
    if _TOTAL.fullmatch(word := last.cells[_filled(last)[0]].strip()) and last is not header:
        if any(_is_number(last, place) for place in _filled(last)):
            problem = f"The last row is marked {word!r}, so it seems to sum up the others."
            raise ButforError(problem, "Delete it, or move it up if it is an ordinary row.", records.place(last))
    notes += [_left_out(row, "a footnote") for row in held]


def _is_lone_text(row: NumberedRow) -> bool:
    filled = _filled(row)
    return len(filled) == 1 and not _is_number(row, filled[0])


def _transposed(
    records: Records, header: NumberedRow, rows: Iterator[NumberedRow]
) -> tuple[list[pa.Array], np.ndarray]:
    width, named = len(header.cells), _filled(header)[-1] + 1
    batches, lines = list[pa.Array](), list[int]()
    while batch := list(itertools.islice(rows, _BATCH_CELLS // width + 1)):
        cells: list[str] = []
        for row in batch:
            if len(row.cells) == width:
                cells += row.cells
            elif len(row.cells) >= named and _filled(row)[-1] < named:  # only delimiters at the end differ
                cells += row.cells[:named] + [""] * (width - named)
            else:
                raise _ragged(records, header, row)
            lines.append(row.line)
        table_limits.require_fit(records.name, len(lines), width)
        batches.append(pc.utf8_trim_whitespace(pa.array(cells, pa.large_string())))
    if not lines:
        raise ButforError(f"{records.name!r} has no rows under its header.", "Give at least one.")
    whole = pa.concat_arrays(batches)
    batches.clear()
    return [whole.take(np.arange(place, len(whole), width)) for place in range(width)], np.array(lines)


def _ragged(records: Records, header: NumberedRow, row: NumberedRow) -> ButforError:
    counts = [len(one.cells) if records.delimiter else _filled(one)[-1] + 1 for one in (row, header)]
    if counts[0] == counts[1]:
        counts = [len(_filled(one)) for one in (row, header)]
    remedy = f"If the names are on another line, give it, as in {option('header', row.line)}."
    if records.delimiter:
        remedy = f"Give each row a cell for each name, and quote cells that hold {records.delimiter!r}. {remedy}"
    problem = f"Line {row.line} has {counts[0]} cells, and the header on line {header.line} has {counts[1]}."
    return ButforError(problem, remedy, records.place(row))


def _left_out(row: NumberedRow, role: str) -> str:
    text = " ".join(cell.strip() for cell in row.cells if cell.strip())
    return f"Line {row.line} was left out as {role}: {text[:80]!r}."
