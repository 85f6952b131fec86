"""What a network file's path says."""

from __future__ import annotations

import os
from pathlib import Path

from butfor.errors import ButforError

XMLBIF_SUFFIXES = (".xmlbif", ".bifxml", ".xml")


def as_path(path: str | os.PathLike[str]) -> Path:
    try:
        return Path(os.path.expanduser(os.fsdecode(path)))
    except (TypeError, ValueError):
        remedy = "Give the file's name, such as 'asia.bif'."
        raise ButforError(f"This {type(path).__name__} is not a path.", remedy) from None


def format_suffix(path: Path) -> str:
    """The suffix in lower case, looking past a final .gz."""
    return os.path.splitext(path.name.lower().removesuffix(".gz"))[1]
