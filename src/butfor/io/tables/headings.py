"""Finds extra header rows under a table's header: a survey's questions, units, or the names repeated."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator

from butfor.io.tables.file_layout import MISSING_AMONG_NUMBERS, FileLayout, option
from butfor.io.tables.records import NumberedRow, Records
from butfor.utils.errors import ButforError
from butfor.utils.name_matching import folded

_MOST_ROWS = 3  # under the header that may be more of it, such as units or a survey's questions
_FEWEST_LABELS = 10  # cells; fewer say too little about what a column holds
_ROWS_PER_RARE_LABEL = 50  # so a new label has a chance of at most 2%
_FIGURES = re.compile(r"[-+\N{MINUS SIGN}<>=≤≥(.,$€£ ]*\d[\d.,:/ TZeE+%)-]*|[-+]?inf(inity)?", re.IGNORECASE)
_BRACKETED = re.compile(r"\(.*\)|\[.*\]")
_WHOLE_ANSWER = ("Response", "Open-Ended Response")


def joined(head: list[NumberedRow]) -> NumberedRow | None:
    """SurveyMonkey's two rows as one header. A question stands once, above the first of its options."""
    first, second = ([cell.strip() for cell in row.cells] for row in head[:2])
    keys = [re.sub("[ _]", "", cell.lower()) for cell in first[:2]]
    is_signed = keys[1:] == ["collectorid"] or any(cell in _WHOLE_ANSWER for cell in second)
    if keys[0] != "respondentid" or second[0] or not is_signed:
        return None
    names, question = [], ""
    for top, under in itertools.zip_longest(first, second, fillvalue=""):
        question = top or question
        names.append(f"{question}: {under}" if under and under not in _WHOLE_ANSWER else top)
    return NumberedRow(head[0].line, names)


def subheadings(
    records: Records, header: NumberedRow, body: list[NumberedRow], layout: FileLayout, states: Collection[Hashable]
) -> list[NumberedRow]:
    """The first rows of the body that are surely not data. One that only seems not to be is refused.

    `states` are the labels that a model expects.
    """
    if layout.first_row:
        return []
    body = list(itertools.takewhile(lambda row: not _repeats(row, header), body))
    for count, row in enumerate(body[:_MOST_ROWS], 1):
        if any(cell.startswith('{"ImportId"') for cell in row.cells):  # the last line of Qualtrics's header
            return body[:count]
    marks = (mark if isinstance(mark, str) else mark[1] for mark in layout.missing)
    missing, labelled = {"", *MISSING_AMONG_NUMBERS, *map(str.lower, marks)}, set(map(folded, layout.labels))
    as_text = {place for place, name in enumerate(header.cells) if folded(name) in labelled}
    for count, row in enumerate(body[:_MOST_ROWS]):
        texts = {place: text for place, cell in enumerate(row.cells) if (text := cell.strip()).lower() not in missing}
        if any(_FIGURES.fullmatch(text) or text in states for text in texts.values()):
            return body[:count]
        below = {
            place: [cell for cell in _column(body[count + 1 :], place) if cell.lower() not in missing]
            for place in texts
        }
        if any(text in below[place] for place, text in texts.items()):
            return body[:count]
        numeric = {place for place in texts.keys() - as_text if _are_figures(below[place])}
        words = [text for place, text in texts.items() if place in numeric]
        others = [text for place, text in texts.items() if place not in numeric]
        surprises = sum(_are_few_labels(cells[_MOST_ROWS - 1 :]) for cells in below.values())
        lacks_key = not row.cells[0].strip() and all(later.cells[0].strip() for later in body[count + 1 :])
        if not words and surprises + lacks_key < 2:
            return body[:count]
        # A row of units holds nothing that could be lost.
        if not all(map(_BRACKETED.fullmatch, others if len(words) > 1 else texts.values())):
            raise _doubt(records, row, body[count + 1], (words or others)[0], bool(words))
    return body[:_MOST_ROWS]


def without_repeats(
    rows: Iterable[NumberedRow], top: list[NumberedRow], body: list[NumberedRow], left: list[NumberedRow]
) -> Iterator[NumberedRow]:
    """The rows but for copies of the `top` ones, which files that were joined have. Those go to `left`."""
    header = top[0]
    place = max(at for at, cell in enumerate(header.cells) if cell.strip())
    name, due = header.cells[place].strip().lower(), list[NumberedRow]()
    if _may_be_data(header, body):
        yield from rows
        return
    for row in rows:
        if due and _repeats(row, due.pop(0)):
            left.append(row)
        elif len(row.cells) > place and row.cells[place].strip().lower() == name and _repeats(row, header):
            left.append(row)
            due = top[1:]
        else:
            yield row


def _may_be_data(header: NumberedRow, body: list[NumberedRow]) -> bool:
    """Under `treated,died` a row can say `treated,died`, if other rows use those labels too."""
    names = {place: cell.strip() for place, cell in enumerate(header.cells) if cell.strip()}
    others = [row for row in body if not _repeats(row, header)]
    if any(_are_figures(_column(others, at)) and not _FIGURES.fullmatch(name) for at, name in names.items()):
        return False
    return len(names) < 2 or any(
        _FIGURES.fullmatch(name) or name.lower() in map(str.lower, _column(others, at)) for at, name in names.items()
    )


def _repeats(row: NumberedRow, original: NumberedRow) -> bool:
    pairs = itertools.zip_longest(row.cells, original.cells, fillvalue="")
    return all(folded(one).strip('"') == folded(other).strip('"') for one, other in pairs)


def _column(rows: list[NumberedRow], place: int) -> list[str]:
    return [cell for row in rows if place < len(row.cells) and (cell := row.cells[place].strip())]


def _are_figures(cells: list[str]) -> bool:
    """Whether most are numbers, dates or times."""
    return 2 * sum(bool(_FIGURES.fullmatch(cell)) for cell in cells) > len(cells)


def _are_few_labels(cells: list[str]) -> bool:
    """Whether a new label would be a surprise, by the Good-Turing estimate of its chance."""
    singles = sum(count == 1 for count in Counter(cells).values())
    return len(cells) >= _FEWEST_LABELS and _ROWS_PER_RARE_LABEL * singles <= len(cells)


def _doubt(
    records: Records, row: NumberedRow, following: NumberedRow, text: str, is_among_numbers: bool
) -> ButforError:
    where = "among numbers" if is_among_numbers else "a label that its column has nowhere else"
    return ButforError(
        f"Line {row.line} looks like a second row of the header, such as units or questions: it has {text[:60]!r}, "
        f"{where}, and no cell like those below it.",
        f"To leave it out, give {option('first_row', following.line)}. If it is data, give first_row={row.line}. "
        f"If it holds the columns' names, give header={row.line}.",
        records.place(row),
    )
