"""The options that describe how a table was saved, and the usual marks of a missing value."""

from __future__ import annotations

import string
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace

from butfor.utils.errors import ButforError, suggest
from butfor.utils.name_matching import respelled

TAGGED_MISSING = tuple(f".{tag}" for tag in f"{string.ascii_lowercase}_")  # of Stata and SAS
MISSING_MARKS = ("na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "null", "\\n", ".", "?", *TAGGED_MISSING)
MISSING_AMONG_NUMBERS = (*MISSING_MARKS, "none", "nil", "missing", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "..")

# The columns that matter, each with its labels: none if it is to hold numbers, and None if that is not known.
Needed = Mapping[str, Collection[Hashable] | None]


@dataclass(frozen=True)
class FileLayout:
    """The options of `read_table`. A mark in `missing` is for every column, or is paired with the name of one."""

    sheet: str | int | None = None
    header: int | None = None
    first_row: int | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    labels: Collection[str] = ()
    codes: Collection[str] = ()
    missing: Collection[str | tuple[str, str]] = ()

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ButforError(f"{self.decimal!r} is not a decimal mark.", 'Give "." or ",".')
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise ButforError(f"{self.delimiter!r} cannot be a delimiter.", 'Give one character, such as ";".')
        if self.header is not None and (type(self.header) is not int or self.header < 1):
            raise ButforError(f"The header cannot be on line {self.header!r}.", "Count the lines from 1.")
        if self.first_row is not None and (type(self.first_row) is not int or self.first_row <= (self.header or 1)):
            raise ButforError(f"The first row cannot be on line {self.first_row!r}.", "Give a line below the header.")

    def refuse(self, kind: str, *names: str) -> None:
        """Refuse the options that mean nothing for this kind of file."""
        for name in names:
            if getattr(self, name) not in (None, ()):
                raise ButforError(f"The option `{name}` has no meaning for {kind}.", "Leave it out.")

    def missing_marks(self, column: str) -> list[str]:
        """The texts that were given as marking a missing value in this column."""
        pairs = [(column, mark) if isinstance(mark, str) else mark for mark in self.missing]
        return [text for name, text in pairs if name == column]

    def for_columns(self, file: str, columns: list[str]) -> FileLayout:
        """The options, with every column named as the file names it."""

        def title(name: str) -> str:
            require_columns(file, spelt := respelled([name], columns, plural="options"), columns)
            return spelt[0]

        missing = [mark if isinstance(mark, str) else (title(mark[0]), mark[1]) for mark in self.missing]
        return replace(self, labels=(*map(title, self.labels),), codes=(*map(title, self.codes),), missing=missing)


def expectations(columns: list[str], needed: Needed | None) -> Needed:
    """What is needed, by the file's own names. With nothing said, every column is."""
    if needed is None:
        return dict.fromkeys(columns)
    meant = zip(columns, respelled(columns, needed), strict=True)
    stems = ((column, name if name in needed else name.partition("[")[0]) for column, name in meant)
    return {column: needed[name] for column, name in stems if name in needed}


def require_columns(file: str, wanted: Iterable[str], present: list[str]) -> None:
    for name in wanted:
        if name not in present:
            raise ButforError(f"{file!r} has no column {name!r}.", suggest(name, present, "columns"))


def option(name: str, value: object) -> str:
    """An option as it is written in both interfaces."""
    return f"{name}={value!r} (--{name.replace('_', '-')} {value!r} on the command line)"
