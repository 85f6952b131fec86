"""Text made from random values."""

from __future__ import annotations

from typing import Any, NoReturn

from butfor.modeling.capture.arithmetic import binary
from butfor.modeling.capture.random_values import OneOf, distribute, enumerated, index_of, is_random
from butfor.modeling.capture.ranges import is_mixed
from butfor.modeling.capture.trace import refusal

_CONVERSIONS = {"s": str, "r": repr, "a": ascii}


class RandomText:
    """Text made from a random number. It can be printed or put in an exception, and nothing else."""

    def __repr__(self) -> str:
        return "<text made from a random number>"

    def _refuse(self, *others: object) -> NoReturn:
        raise refusal("Text made from a random number is used as a value.", "Compute with the number itself.")

    def __add__(self, other: object) -> RandomText:
        return self

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(str, name):
            raise AttributeError(name)
        self._refuse()

    __radd__ = __add__
    __eq__ = __ne__ = __hash__ = __len__ = __iter__ = __getitem__ = __contains__ = __float__ = _refuse


def text(*parts: Any) -> Any:
    """An f-string, whose parts are text or `(value, conversion, format)`."""
    result: Any = ""
    for part in parts:
        piece = part if isinstance(part, str) else formatted(*part)
        if isinstance(piece, RandomText):
            return piece
        result = binary("add", result, piece)
    return result


def formatted(value: Any, conversion: str = "", spec: Any = "") -> Any:
    if is_mixed(value) or (isinstance(value, OneOf) and index_of(value).shape):
        return RandomText()
    return distribute(_format_one, enumerated(value), conversion, spec)


def _format_one(value: Any, conversion: str, spec: str) -> Any:
    parts = list(value.values()) if isinstance(value, dict) else value
    if is_random(parts) or isinstance(value, RandomText):
        return RandomText()
    result = format(_CONVERSIONS[conversion](value) if conversion else value, spec)
    # Any other object that holds a random value shows it as JAX or butfor would.
    shows_random = not isinstance(value, str) and any(mark in result for mark in ("Tracer", "<random: one of"))
    return RandomText() if shows_random else result
