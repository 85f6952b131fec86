"""Reading a user's file within a limit, and writing one whole or not at all."""

from __future__ import annotations

import contextlib
import gzip
import io
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from butfor.utils.errors import ButforError

FileName = str | os.PathLike[str]

_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 2**20  # read at a time, so that a file that unpacks past its limit is stopped early
_ELSEWHERE = "Choose a file in a folder that exists, is writable and has room."


def as_path(path: FileName) -> Path:
    try:
        return Path(os.path.expanduser(os.fsdecode(path)))
    except (TypeError, ValueError):
        raise ButforError(f"This {type(path).__name__} is not a path.", "Give the file's name.") from None


def format_suffix(path: Path) -> str:
    """The suffix in lower case, looking past a final .gz."""
    return os.path.splitext(path.name.lower().removesuffix(".gz"))[1]


def contents(path: Path, limit: int, kind: str) -> bytes:
    """The bytes of a file that holds a `kind` of thing, such as a network, decompressed if they are gzipped."""
    name, data = str(path), io.BytesIO()
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
            while chunk := stream.read(_CHUNK_BYTES):
                data.write(chunk)
                if data.tell() > limit:
                    raise ButforError(
                        f"{name!r} holds more than the limit of {limit:,} bytes, uncompressed.",
                        f"Check that it is a {kind} file, or save a smaller part of the {kind}.",
                    )
    except FileNotFoundError:
        remedy = "Check the spelling; a relative path starts from the current folder."
        raise ButforError(f"There is no file {name!r}.", remedy) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ButforError(f"{name!r} is a damaged gzip file: {error}.", "Get a new copy of it.") from None
    except (OSError, ValueError) as error:
        raise ButforError(f"Cannot read {name!r}: {_reason(error)}.", "Give the path of a readable file.") from None
    found = data.getvalue()
    if not found or found.isspace():
        raise ButforError(f"{name!r} is empty.", f"Save or download the {kind} again.")
    return found


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[io.BufferedIOBase]:
    """A file that takes the place of `path` once it is whole, gzipped if the name ends in .gz."""
    with _beside(path) as (target, temporary):
        with temporary.open("xb") as file:
            if target.is_file():
                shutil.copymode(target, temporary)
            if path.name.lower().endswith(".gz"):
                with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as compressed:
                    yield compressed
            else:
                yield file
        temporary.replace(target)


def require_writable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any long work, an output that could not be written or that would replace an input."""
    with _beside(path) as (target, temporary):
        for source in inputs:
            # Unlike Path.exists, this has an answer for text that no file could be named, such as a long graph.
            if target.exists() and os.path.exists(source) and target.samefile(source):
                raise ButforError(f"Writing {str(path)!r} would overwrite an input.", "Choose another name.")
        temporary.touch(exist_ok=False)


@contextlib.contextmanager
def _beside(path: Path) -> Iterator[tuple[Path, Path]]:
    """The file that `path` leads to, and a name in its folder that is gone afterwards."""
    try:
        target = Path(os.path.realpath(path))
        if target.exists() and not target.is_file():
            raise OSError("it is a folder" if target.is_dir() else "it is not an ordinary file")
        temporary = target.parent / f".butfor-{os.urandom(8).hex()}.tmp"
        try:
            yield target, temporary
        finally:
            with contextlib.suppress(OSError):
                temporary.unlink()
    except (OSError, ValueError) as error:
        raise ButforError(f"Cannot write {str(path)!r}: {_reason(error)}.", _ELSEWHERE) from None


def _reason(error: Exception) -> object:
    return getattr(error, "strerror", None) or error
