"""Terms as Python-like text, for people to read."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from butfor.terms import ops
from butfor.terms.arrays import Contract, Lookup, Reduce, RunningSum
from butfor.terms.layout import Join, Movement, Take
from butfor.terms.opaque import External
from butfor.terms.term import Leaf, Term, walk

_LONGEST = 400
_ATOM = 10
_INFIX = {
    ops.or_: ("or", 1), ops.and_: ("and", 2), ops.eq: ("==", 4), ops.close: ("==", 4), ops.ne: ("!=", 4),
    ops.lt: ("<", 4), ops.le: ("<=", 4), ops.add: ("+", 5), ops.sub: ("-", 5), ops.mul: ("*", 6),
    ops.scale: ("*", 6), ops.div: ("/", 6), ops.power: ("**", 8),
}  # fmt: skip
_MIRRORED = {"<": ">", "<=": ">="}


def number_text(value: np.ndarray) -> str:
    if value.size > 12:
        return f"<{' x '.join(map(str, value.shape))} numbers>"
    if value.ndim:
        return f"[{', '.join(number_text(row) for row in value)}]"
    return f"{value.item():.6g}" if value.dtype.kind == "f" else str(value.item())


def text(root: Term, labels: Sequence[object] | None = None, depth: int = 0) -> str:
    """`labels` says what the term's numbers stand for."""
    if labels and not root.shape and depth < 20:
        if root.value is not None:
            return repr(labels[int(root.value)])
        if root.op is ops.where:
            test, first, second = root.args
            return f"({text(first, labels, depth + 1)} if {text(test)} else {text(second, labels, depth + 1)})"
    if labels and not isinstance(root.op, Leaf):
        return f"{list(labels)}[{text(root)}]"
    shown: dict[Term, tuple[str, int]] = {}
    for term in walk([root]):
        words, strength = _show(term, shown)
        shown[term] = (words, strength) if len(words) <= _LONGEST else (f"({words[: _LONGEST - 10]} ...)", _ATOM)
    return shown[root][0]


def _show(term: Term, shown: dict[Term, tuple[str, int]]) -> tuple[str, int]:
    op, args = term.op, term.args

    def part(arg: Term, at_least: int = 0) -> str:
        words, strength = shown[arg]
        return words if strength >= at_least else f"({words})"

    if term.value is not None:
        return number_text(term.value), _ATOM
    if isinstance(op, Leaf):
        return op.name, _ATOM
    labels = getattr(args[0].op, "labels", None)
    if op is ops.eq and labels and args[1].value is not None and not args[1].shape:
        return f"{part(args[0])} == {labels[int(args[1].value)]!r}", 4
    if op is ops.ne and args[1].always(0):
        return shown[args[0]]
    if isinstance(op, ops.Elementwise) and op in _INFIX:
        (symbol, strength), (left, right) = _INFIX[op], args
        if symbol in _MIRRORED and left.value is not None:
            symbol, left, right = _MIRRORED[symbol], right, left
        return f"{part(left, strength + (strength in (4, 8)))} {symbol} {part(right, strength + 1)}", strength
    if isinstance(op, ops.IntegerPower):
        return f"{part(args[0], 9)} ** {op.exponent}", 8
    if op is ops.where:
        return f"{part(args[1], 1)} if {part(args[0], 1)} else {part(args[2])}", 0
    if op is ops.not_ or op is ops.neg:
        return (f"not {part(args[0], 3)}", 3) if op is ops.not_ else (f"-{part(args[0], 7)}", 7)
    if isinstance(op, Take) and not term.shape:
        index = np.unravel_index(int(op.index.fixed), args[0].shape)
        return f"{part(args[0], _ATOM)}[{', '.join(map(str, index))}]", _ATOM
    if isinstance(op, Take) and term.size != args[0].size:
        return f"{part(args[0], _ATOM)}.flat[{number_text(op.index.fixed)}]", _ATOM
    if op is ops.to_float or isinstance(op, Movement) or (op is ops.to_int and args[0].dtype.kind == "b"):
        return shown[args[0]]
    if isinstance(op, Lookup):
        return f"{part(args[0], _ATOM)}[{', '.join(map(part, args[1:]))}]", _ATOM
    if isinstance(op, Contract):
        return f"{part(args[0], 6)} @ {part(args[1], 7)}", 6
    if isinstance(op, Join):
        return f"[{', '.join(map(part, args))}]", _ATOM
    if isinstance(op, External):
        args = args[1:]
    name = "cumsum" if isinstance(op, RunningSum) else op.name if isinstance(op, Reduce) else getattr(op, "name", "f")
    return f"{name}({', '.join(map(part, args))})", _ATOM
