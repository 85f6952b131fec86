"""Infers the type of a column of text (numbers, truth values or labels), and finds its missing values."""

from __future__ import annotations

import functools
import unicodedata
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from butfor.io.tables.file_layout import MISSING_AMONG_NUMBERS, MISSING_MARKS, TAGGED_MISSING, FileLayout, option
from butfor.io.tables.grid import TextGrid
from butfor.utils.errors import ButforError, listing
from butfor.utils.name_matching import tidy

_GROUPING = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_SIGN = "[-+\N{MINUS SIGN}]?"
_OTHER_MARK = {".": ",", ",": "."}
_PATTERNS = {
    mark: rf"^{_SIGN}((\d+[{mark}]?\d*|[{mark}]\d+)([eE][-+]?\d+)?|(?i:inf(inity)?)"
    rf"|[1-9]\d{{0,2}}([{other}{_GROUPING}]\d{{3}})+([{mark}]\d*)?)$"
    for mark, other in _OTHER_MARK.items()
}
_WITH_UNIT = rf"^\(?{_SIGN}\p{{Sc}}?\pZ?{_SIGN}\d[\d.,\pZ]*(%|\p{{Sc}})?\)?$"
_IN_ACCOUNTS = r"^(\(\d[\d.,]*\)|\d[\d.,]*-)$"
_UNTIDY = r"[\pM\p{Cc}\p{Cf}\x{1100}-\x{11FF}]|[^\PZ ]|  "
_MOST_NUMBERS_AS_LABELS = 10  # distinct numbers among words that may still be a scale's labels


def _matching(texts: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(texts, pattern))


def _among(texts: pa.Array, options: Collection[str]) -> np.ndarray:
    return np.asarray(pc.is_in(texts, pa.array(list(options), texts.type)))


def _without_zeros(texts: pa.Array) -> pa.Array:
    """Three zeros after a mark may be thousands, and stay."""
    return pc.replace_substring_regex(texts, r"^(-?\d+)[.,](00?|0{4,})$", r"\1")


class _Column:
    """A column by its distinct texts, in order of first appearance."""

    def __init__(self, name: str, cells: pa.Array, missing: Collection[str]) -> None:
        coded = pc.dictionary_encode(cells)
        self.name, self.texts, self.codes = name, coded.dictionary, np.asarray(coded.indices)
        self.lowered = pc.utf8_lower(self.texts)
        self.blank = _among(self.texts, ["", *missing])
        if missing:  # 99 is also written 99.0
            self.blank |= _among(_without_zeros(self.texts), _without_zeros(pa.array(list(missing))).to_pylist())
        self.full = ~self.blank & ~_among(self.lowered, MISSING_AMONG_NUMBERS)
        if not (self.full | self.blank).all() and _matching(self.texts, r"^\.[A-Za-z]")[self.full].any():
            # Beside .py, .c is a label.
            self.full |= ~self.blank & _among(self.lowered, TAGGED_MISSING)
        by_point = _matching(self.texts, _PATTERNS["."]) & self.full
        self.reads = {".": by_point, ",": _matching(self.texts, _PATTERNS[","]) & self.full}
        self.numeric = self.reads["."] | self.reads[","]
        self.is_numeric = bool((self.numeric == self.full).all())

    @functools.cached_property
    def marks(self) -> set[str]:
        """The decimal marks that some cell cannot be read without."""
        return {mark for mark, other in _OTHER_MARK.items() if (self.reads[mark] & ~self.reads[other]).any()}

    def rows(self, chosen: np.ndarray) -> int:
        return int(chosen[self.codes].sum())

    def labels(self, missing: np.ndarray, texts: pa.Array | None = None) -> pd.Series:
        texts = pc.if_else(missing, pa.scalar(None, self.texts.type), self.texts if texts is None else texts)
        return texts.take(self.codes).to_pandas()

    def unified(self) -> pa.Array:
        """The texts with their accents composed, and with one spelling for those that look the same."""
        is_plain = not _matching(self.texts, "[^ -~]|  ").any()  # far quicker to compile
        if is_plain or not (untidy := _matching(self.texts, _UNTIDY)).any():
            return self.texts
        tidied = {text: tidy(text) for text in self.texts.filter(untidy).to_pylist()}
        spellings = Counter(tidied.values())
        spellings.update(self.texts.filter(~untidy & _among(self.texts, spellings)).to_pylist())
        chosen = [new if spellings[new] > 1 else unicodedata.normalize("NFC", old) for old, new in tidied.items()]
        return pc.replace_with_mask(self.texts, pa.array(untidy), pa.array(chosen, self.texts.type))


class Interpreter:
    """Reads the columns of one grid. Where a column leaves its decimal mark in doubt, the others can settle it."""

    def __init__(self, grid: TextGrid, layout: FileLayout) -> None:
        self.grid, self.layout = grid, layout
        pairs = zip(grid.names, grid.columns, strict=True)
        self.columns = {name: _Column(name, cells, layout.missing_marks(name)) for name, cells in pairs}
        numeric = [column for column in self.columns.values() if column.is_numeric and column.name not in layout.labels]
        self.marks = {mark for column in numeric for mark in column.marks}

    def as_written(self, name: str) -> pd.Series:
        return self.columns[name].labels(self.columns[name].blank)

    def as_states(self, name: str, states: Collection[str]) -> pd.Series:
        column = self.columns[name]
        return column.labels(~column.full & ~_among(column.texts, states))

    def inferred(self, name: str, notes: list[str]) -> Any:
        column = self.columns[name]
        if column.is_numeric and not _has_codes(column):
            if column.full.any() or not _among(column.lowered, ["none", "nil", "-"]).any():
                return self._numbers(column, notes)
        elif column.is_numeric:
            return column.labels(~column.full)
        elif (_among(column.lowered, ["true", "false"]) == column.full).all():
            truths, missing = _among(column.lowered, ["true"])[column.codes], ~column.full[column.codes]
            return pd.arrays.BooleanArray(truths, missing) if missing.any() else truths
        self._refuse_near_numbers(column)
        return self._labels(column, notes)

    def _numbers(self, column: _Column, notes: list[str]) -> np.ndarray:
        mark = self._mark(column, notes)
        texts = pc.if_else(column.full, column.texts, pa.scalar(None, column.texts.type))
        if mark == "," or _matching(column.texts, r"[^-.\deE]")[column.full].any():
            texts = pc.replace_substring_regex(texts, f"^[+]|[{_OTHER_MARK[mark]}{_GROUPING}]", "")
            texts = pc.replace_substring(pc.replace_substring(texts, mark, "."), "\N{MINUS SIGN}", "-")
        is_whole = column.full.all() and pc.all(pc.utf8_is_digit(pc.utf8_ltrim(texts, "-"))).as_py()
        numbers = texts.cast(pa.float64()).to_numpy(zero_copy_only=False)
        return (numbers.astype(np.int64) if is_whole and np.abs(numbers).max() < 2**53 else numbers)[column.codes]

    def _mark(self, column: _Column, notes: list[str]) -> str:
        stated = self.layout.decimal
        if len(column.marks) > 1:
            mark = stated or max(",.", key=lambda m: column.rows(column.reads[m]))
            wrong, problem = column.full & ~column.reads[mark], f"though its decimal mark elsewhere is {mark!r}"
            raise self._refusal(column, wrong, problem, "Use one decimal mark throughout the column.")
        if column.marks:
            (mark,) = column.marks
            if mark != (usual := stated or ("." if "." in self.marks else ",")):
                notes.append(
                    f"In {column.name!r}, {mark!r} was read as the decimal mark, though elsewhere {usual!r} is."
                )
            return mark
        if stated:
            return stated
        if (commas := _matching(column.texts, ",") & column.full).any():
            doubtful, is_settled = commas, len(self.marks) == 1
        elif (doubtful := _matching(column.texts, r"\.") & column.full).any():
            # Points group thousands only where commas are decimal, and such files have semicolons.
            if self.marks == {"."} or (not self.marks and self.grid.delimiter != ";"):
                return "."
            is_settled = self.marks == {","} and self.grid.delimiter == ";"
        else:
            return "."
        if not is_settled:
            remedy = f"Name the decimal mark: {option('decimal', ',')} or '.'."
            raise self._refusal(column, doubtful, "whose mark may be decimal or may group thousands", remedy)
        (mark,) = self.marks
        if _OTHER_MARK[mark] in (text := column.texts[doubtful.argmax()].as_py()):
            notes.append(f"In {column.name!r}, {text!r} was read as thousands, since {mark!r} is decimal elsewhere.")
        return mark

    def _refuse_near_numbers(self, column: _Column) -> None:
        """A column of numbers must not turn into labels for the sake of a few cells, or of a unit."""
        words = column.full & ~column.numeric
        if not words.any():
            return
        if column.numeric.any() and _matching(column.texts, _IN_ACCOUNTS)[words].all():
            raise self._refusal(column, words, "which may be a negative number", "Write it with a minus sign in front.")
        if column.numeric.any() and not _has_codes(column):
            are_many = column.numeric.sum() > max(_MOST_NUMBERS_AS_LABELS, words.sum())
            if are_many or column.rows(column.numeric) >= column.rows(words):
                remedy = (
                    f"If it marks a missing value, give {option('missing', column.texts[words.argmax()].as_py()[:40])}."
                )
                raise self._refusal(column, words, "among numbers", f"Correct the cell. {remedy}")
        with_unit = words & _matching(column.texts, _WITH_UNIT) & _matching(column.texts, r"[%\p{Sc}]")
        if 2 * column.rows(with_unit) > column.rows(column.full):
            raise self._refusal(column, with_unit, "a number with a unit", "Save the column as plain numbers.")

    def _labels(self, column: _Column, notes: list[str]) -> pd.Series:
        missing = _among(column.lowered, MISSING_MARKS) & ~column.blank & ~column.full
        # Among NO and ZA, or K and Ca, these two letters may be Namibia or sodium.
        if (doubtful := missing & _among(column.lowered, ["na"])).any() and column.full.any():
            text = column.texts[doubtful.argmax()].as_py()
            alike = {"NA": "^[A-Z]{2}$", "Na": "^[A-Z][a-z]?$"}.get(text, "^[a-z]{2}$")
            if _matching(column.texts, alike)[column.full].all():
                remedy = f"If it marks a missing value, give {option('missing', text)}."
                raise self._refusal(column, doubtful, "which may be a missing value or a code like the others", remedy)
        for chosen, reading in ((missing, "a missing value"), (~column.full & ~column.blank & ~missing, "a label")):
            if chosen.any():
                texts = listing(column.texts.filter(chosen).to_pylist())
                notes.append(f"In {column.name!r}, {texts} was read as {reading} (count: {column.rows(chosen):,}).")
        unified = column.unified()
        if (changed := np.asarray(pc.not_equal(unified, column.texts))).any():
            text = column.texts[changed.argmax()].as_py()[:60]
            notes.append(f"In {column.name!r}, spaces or accents were put in one form, as in {text!a}.")
        return column.labels(column.blank | missing, unified)

    def _refusal(self, column: _Column, wrong: np.ndarray, why: str, remedy: str) -> ButforError:
        rows = np.flatnonzero(wrong[column.codes])
        text = column.texts[column.codes[rows[0]]].as_py()
        others = f" {len(rows) - 1:,} later rows are like it." if len(rows) > 2 else ""
        return ButforError(
            f"The column {column.name!r} has {text[:60]!r}, {why}.{others}",
            f"{remedy} If the column holds labels, give {option('labels', column.name)}.",
            self.grid.place(int(rows[0])),
        )


def _has_codes(column: _Column) -> bool:
    """Whether it holds whole numbers that a number would not keep: 007, or more digits than a float has."""
    if column.marks:
        return False
    long = column.texts.filter(_matching(column.texts, r"^-?\d{16,40}$") & column.full).to_pylist()
    return bool((_matching(column.texts, r"^0\d+$") & column.full).any()) or any(abs(int(n)) >= 2**53 for n in long)
