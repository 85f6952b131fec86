"""What a user can say about how a table was saved."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from butfor.errors import ButforError


@dataclass(frozen=True)
class Layout:
    """The options of `read_table`."""

    sheet: str | int | None = None
    header: int | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    labels: Collection[str] = ()
    missing: Collection[str] = ()

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ButforError(f"{self.decimal!r} is not a decimal mark.", 'Give "." or ",".')
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise ButforError(f"{self.delimiter!r} cannot be a delimiter.", 'Give one character, such as ";".')
        if self.header is not None and (type(self.header) is not int or self.header < 1):
            raise ButforError(f"The header cannot be on line {self.header!r}.", "Count the lines from 1.")

    def refuse(self, kind: str, *names: str) -> None:
        """Refuse the options that mean nothing for this kind of file."""
        for name in names:
            if getattr(self, name) is not None:
                raise ButforError(f"The option `{name}` has no meaning for {kind}.", "Leave it out.")


def option(name: str, value: object) -> str:
    """An option as it is written in both interfaces."""
    return f"{name}={value!r} (--{name} {value!r} on the command line)"
