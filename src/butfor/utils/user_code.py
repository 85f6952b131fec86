"""Tells the user's code from that of libraries. Only the user's is rewritten, and errors point to it."""

from __future__ import annotations

import os
import sys
import sysconfig
from types import FrameType, TracebackType

from butfor.utils.errors import Place

_LIBRARIES = frozenset(
    {"butfor", "jax", "jaxlib", "numpy", "numpyro", "scipy", "pandas", "polars", "sklearn", "xarray", "narwhals"}
    | {"equinox", "diffrax", "optimistix", "lineax", "blackjax", "flax", "jaxtyping", "matplotlib", "networkx"}
    | {"PIL"}
)
_STANDARD_FOLDER = sysconfig.get_path("stdlib")


def is_library(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    if package in sys.stdlib_module_names:  # a user's own `statistics.py` has such a name too
        file = getattr(sys.modules.get(package), "__file__", None)
        return file is None or file.startswith(_STANDARD_FOLDER)
    return package in _LIBRARIES


def is_library_file(file: str, package: str | None = None) -> bool:
    """Whether a file lies in the given library, or in any."""
    homes = [getattr(sys.modules.get(name), "__path__", ()) for name in ([package] if package else _LIBRARIES)]
    return any(file.startswith(folder + os.sep) for home in homes for folder in home)


def user_place(frame: FrameType | None) -> Place | None:
    """The innermost line of the user's code among the callers."""
    while frame and is_library(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return Place(frame.f_code.co_filename, frame.f_lineno) if frame else None


def raised_at(traceback: TracebackType | None) -> Place | None:
    """The innermost line of the user's code in a traceback."""
    place = None
    while traceback:
        if not is_library(traceback.tb_frame.f_globals.get("__name__")):
            place = Place(traceback.tb_frame.f_code.co_filename, traceback.tb_lineno)
        traceback = traceback.tb_next
    return place
