"""The bytes of a network file, and places in them."""

from __future__ import annotations

import io
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Literal

from butfor.io.networks import network_limits
from butfor.utils.errors import ButforError, Place
from butfor.utils.files import contents

XMLBIF_SUFFIXES = (".xmlbif", ".bifxml", ".xml")
_SHOWN_BYTES = 400  # of the line at fault, which may be the whole file
Counted = Literal["lines", "parts", "names", "numbers"]


class NetworkSource:
    """A file's contents, decompressed."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self.data = contents(path, network_limits.MAX_FILE_BYTES, "network")
        self._spent: Counter[Counted] = Counter()
        self._limits: dict[Counted, tuple[int, str]] = {
            "lines": (network_limits.MAX_LINES, "lines"),
            "parts": (network_limits.MAX_PARTS, "rows, words or tags"),
            "names": (network_limits.MAX_NAME_CHARACTERS, "characters in lists of names"),
            "numbers": (network_limits.MAX_PROBABILITIES, "numbers"),
        }
        self.require_room("lines", max(self.data.count(b"\n"), self.data.count(b"\r")))

    def require_room(self, kind: Counted, count: int) -> None:
        limit, what = self._limits[kind]
        if self._spent[kind] + count > limit:
            remedy = "Check that it is a network file, or save a smaller part of the network."
            raise ButforError(f"{self.name!r} has more than the limit of {limit:,} {what}.", remedy)

    def spend(self, kind: Counted, count: int) -> None:
        """Count what is made of the text, which can take a hundred times as much memory."""
        self.require_room(kind, count)
        self._spent[kind] += count

    def names(self, text: str) -> str:
        """The text of a list of names, counted."""
        self.spend("names", len(text))
        return text

    def text(self) -> str:
        """The contents as UTF-8, without a byte-order mark, and with every line ending in a line feed."""
        try:
            return io.TextIOWrapper(io.BytesIO(self.data), encoding="utf-8-sig").read()
        except UnicodeDecodeError as error:
            place = self.place(len(error.object[: error.start + 1].splitlines()))
            raise ButforError("The file is not UTF-8 text.", "Save it with the encoding UTF-8.", place) from None

    def place(self, line: int | None, column: int | None = None) -> Place:
        line = line or 1
        shown = self._lines[line - 1][:_SHOWN_BYTES] if line <= len(self._lines) else b""
        text = shown.decode("utf-8-sig", errors="replace")
        return Place(self.name, line, column, "".join(c if c.isprintable() else " " for c in text))

    @cached_property
    def _lines(self) -> list[bytes]:
        return self.data.splitlines()
