"""The bytes of a network file, and places in them."""

from __future__ import annotations

import gzip
import io
import zlib
from functools import cached_property
from pathlib import Path

from butfor.errors import ButforError, Place
from butfor.networks import limits

_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 2**20
_SHOWN_BYTES = 400


class Source:
    """A file's contents, decompressed."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        try:
            with path.open("rb") as file:
                self.data = self._read(gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file)
        except FileNotFoundError:
            remedy = "Check the spelling; a relative path starts from the current folder."
            raise ButforError(f"There is no file {self.name!r}.", remedy) from None
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ButforError(f"{self.name!r} is a damaged gzip file: {error}.", "Get a new copy of it.") from None
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise ButforError(f"Cannot read {self.name!r}: {reason}.", "Give the path of a readable file.") from None
        if not self.data or self.data.isspace():
            raise ButforError(f"{self.name!r} is empty.", "Save or download the network again.")

    def _read(self, stream: io.BufferedIOBase) -> bytes:
        contents = io.BytesIO()
        while chunk := stream.read(_CHUNK_BYTES):
            contents.write(chunk)
            if contents.tell() > limits.MAX_FILE_BYTES:
                raise ButforError(
                    f"{self.name!r} holds more than the limit of {limits.MAX_FILE_BYTES:,} bytes, uncompressed.",
                    "Check that it is a network file, or save a smaller part of the network.",
                )
        return contents.getvalue()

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
