"""How the pieces of an expression are written in messages and in the names of answers."""

from __future__ import annotations

from typing import Any

_LONGEST_TEXT = 200  # an expression holds its operands' text, which could double with each reuse
ATOM = 9  # binds more tightly than any operator
# The symbol of each operator, and how tightly it binds.
SYMBOLS = {
    "eq": ("==", 1), "ne": ("!=", 1), "lt": ("<", 1), "le": ("<=", 1), "gt": (">", 1), "ge": (">=", 1),
    "or": ("|", 2), "xor": ("^", 3), "and": ("&", 4), "add": ("+", 5), "sub": ("-", 5), "mul": ("*", 6),
    "truediv": ("/", 6), "floordiv": ("//", 6), "mod": ("%", 6), "neg": ("-", 7), "invert": ("~", 7), "pow": ("**", 8),
}  # fmt: skip


def shortened(text: str) -> str:
    return text if len(text) < _LONGEST_TEXT else f"{text[:120]} ... {text[-60:]}"


def function_name(function: Any) -> str:
    return getattr(function, "__name__", "f").replace("<lambda>", "f")


def distribution_text(distribution: Any) -> str:
    return type(distribution).__name__.removesuffix("Probs").removesuffix("Logits") + "(...)"


def key_text(key: Any) -> str:
    if isinstance(key, slice):
        return ":".join("" if part is None else str(part) for part in (key.start, key.stop, *filter(None, [key.step])))
    return str(key)
