"""Converts NumPy's dates and durations to Python's, for use as labels. NumPy would turn nanoseconds into integers."""

from __future__ import annotations

import numpy as np


def dated(array: np.ndarray) -> np.ndarray:
    """The array, with Python's objects in place of any dates and durations."""
    if array.dtype.kind == "M" and np.datetime_data(array.dtype)[0] in ("Y", "M", "W", "D"):
        return array.astype(object)
    if array.dtype.kind in "Mm":
        return array.astype(f"{array.dtype.kind}8[us]").astype(object)
    if array.dtype == object and (places := [at for at, item in enumerate(array.flat) if _is_timed(item)]):
        array = array.copy()
        array.flat[places] = [dated(np.asarray(array.flat[at])).item() for at in places]
    return array


def _is_timed(item: object) -> bool:
    return isinstance(item, np.datetime64 | np.timedelta64)
