"""Numbers that stand for a missing value, such as 99 on a scale of 1 to 5."""

from __future__ import annotations

import re

import numpy as np

from butfor.utils.errors import ButforError, counted

_CODE = re.compile(r"9+[6-9]|9{2,}\.9+|[789]|7{2,}|8{2,}|-([1-9]|9+[6-9]|9{2,}\.9+|7{2,}|8{2,}|666+)")
_FEWEST_ROWS = 10  # of other values; fewer show no range for a code to lie outside of
_TAIL_ROWS, _TAIL_WIDTHS = 10, 3  # a code lies this many times as far out as the last rows are spread
_HEAP = 3  # rows; a far value that comes so often is more likely a code than an outlier


def is_code(number: float) -> bool:
    """Whether it is of the sort that codebooks choose."""
    return bool(_CODE.fullmatch(f"{number:.10g}"))


def sentinels(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Which of a column's sorted, distinct numbers are codes that lie apart from the rest."""
    found = np.zeros(len(values), bool)
    if len(values) < 3 or not (is_code(values[0]) or is_code(values[-1])):
        return found
    values = values.astype(float)
    low = _at_the_end(-values[::-1], counts[::-1], -1)
    high = _at_the_end(values[low:], counts[low:], 1)
    found[:low] = found[len(values) - high :] = True
    return found


def _at_the_end(values: np.ndarray, counts: np.ndarray, sign: int) -> int:
    """How many of the largest values are codes. The values have been multiplied by the sign."""
    most = 0
    while most < len(values) - 2 and values[-most - 1] > 0 and is_code(sign * values[-most - 1]):
        most += 1
    for size in range(most, 0, -1):
        codes, rest, rows = values[-size:], values[:-size], counts[:-size]
        if rows.sum() < _FEWEST_ROWS:
            continue
        gap, steps = codes[0] - rest[-1], np.diff(rest)
        if sign < 0 and rest[-1] <= 0 and gap > steps.min() and (counts[-size:].sum() >= _HEAP or codes[0] > 9):
            return size  # nothing else is negative
        if codes[0] <= 9 and not ((steps == 1).all() and codes[-1] >= 9):
            continue  # a single digit is a code only beside a scale
        # A long tail thins out before its last value, and a scale stops short.
        tail = rest[::-1][np.searchsorted(rows[::-1].cumsum(), min(_TAIL_ROWS, rows.sum() // 5))]
        widths = _TAIL_WIDTHS - 1 if counts[-size:].sum() >= _HEAP else _TAIL_WIDTHS
        if gap >= widths * (rest[-1] - tail + steps.min()) and 2 * gap >= rest[-1] - rest[0]:
            return size
    return 0


def doubt(name: str, values: np.ndarray, counts: np.ndarray) -> ButforError | None:
    """What to say of a column that has such codes."""
    if not (found := sentinels(values, counts)).any():
        return None
    codes, rest = [f"{code:.10g}" for code in values[found]], values[~found]
    flags = " ".join(f"--missing {f'{name}={code}'!r}" for code in codes)
    return ButforError(
        f"The column {name!r} has {' and '.join(codes)} in {counted(int(counts[found].sum()), 'row')}, apart from its "
        f"other values, which run from {rest[0]:g} to {rest[-1]:g}. That looks like a code for a missing value.",
        f"If so, empty those cells, or read the file with bf.read_table(path, missing={{{name!r}: "
        f"[{', '.join(codes)}]}}) ({flags} on the command line).",
    )


def doubt_among(name: str, numbers: np.ndarray) -> ButforError | None:
    """The same from its cells, which are sorted only if there is a code at one end."""
    numbers = numbers[np.isfinite(numbers)]
    if not numbers.size or not (is_code(numbers.min()) or is_code(numbers.max())):
        return None
    return doubt(name, *np.unique(numbers, return_counts=True))
