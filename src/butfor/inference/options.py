"""What a caller may say about how a question is answered."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
from typing import Any

from butfor.utils.errors import ButforError


@dataclass(frozen=True)
class Precision:
    seed: int = 0
    samples: int | None = None
    atol: float | None = None


@dataclass(frozen=True)
class Options:
    method: str
    precision: Precision

    @staticmethod
    def read(seed: Any, method: Any, samples: Any, atol: Any) -> Options:
        if method not in ("auto", "exact", "sample"):
            raise ButforError(f"method={method!r} is not known.", 'Use "auto", "exact" or "sample".')
        if samples is not None and atol is not None:
            raise ButforError("Both `samples` and `atol` are given.", "Give one: a number of samples, or an error.")
        if atol is not None and not (isinstance(atol, numbers.Real) and 0 < float(atol) < math.inf):
            raise ButforError(f"atol={atol!r} is not a positive number.", "Give the standard error that you want.")
        count = None if samples is None else whole_number("samples", samples, 2)
        error = None if atol is None else float(atol)
        return Options(method, Precision(whole_number("seed", seed, 0), count, error))


def whole_number(name: str, value: Any, least: int) -> int:
    if type(value) is int and value >= least:
        return value
    if not isinstance(value, numbers.Real) or not least <= float(value) < math.inf or value != int(float(value)):
        if not (isinstance(value, int) and value >= least):
            raise ButforError(f"{name}={value!r} is not a whole number of at least {least}.", "Give one.")
    return int(value)
