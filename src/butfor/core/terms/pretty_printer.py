"""Terms as Python-like text, for people to read."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import Contract, Lookup, RunningSum
from butfor.core.terms.layout import Concatenate, Movement, Take
from butfor.core.terms.opaque import External, floor_divide, remainder
from butfor.core.terms.term import BOOL, Leaf, Op, Term, walk

Shown: TypeAlias = tuple[str, int]  # some text, and how tightly it binds

_LONGEST = 400  # characters; a shared term is written out at each use, so the text could grow exponentially
_DEEPEST = 20  # nested choices that are spelt out, which bounds the recursion
_IF, _OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(10)
_INFIX: dict[Op, Shown] = {
    ops.or_: ("or", _OR),
    ops.and_: ("and", _AND),
    ops.eq: ("==", _COMPARISON),
    ops.close: ("==", _COMPARISON),
    ops.ne: ("!=", _COMPARISON),
    ops.lt: ("<", _COMPARISON),
    ops.le: ("<=", _COMPARISON),
    ops.add: ("+", _SUM),
    ops.sub: ("-", _SUM),
    ops.mul: ("*", _PRODUCT),
    ops.scale: ("*", _PRODUCT),
    ops.div: ("/", _PRODUCT),
    floor_divide: ("//", _PRODUCT),
    remainder: ("%", _PRODUCT),
    ops.power: ("**", _POWER),
}
_BITWISE: dict[Op, str] = {ops.or_: "|", ops.and_: "&", ops.xor: "^"}
_MIRRORED = {"<": ">", "<=": ">="}
_NAMES = {"rint": "round", "maximum": "max", "minimum": "min"}


def number_text(value: np.ndarray) -> str:
    if value.size > 12:
        return f"<{' x '.join(map(str, value.shape))} numbers>"
    if value.ndim:
        return f"[{', '.join(number_text(row) for row in value)}]"
    return f"{value.item():.6g}" if value.dtype.kind == "f" else str(value.item())


def text(root: Term, labels: Sequence[object] | None = None, depth: int = 0) -> str:
    """`labels` says what the term's numbers stand for."""
    if labels and not root.shape and depth < _DEEPEST:
        if root.value is not None:
            return repr(labels[int(root.value)])
        if root.op is ops.where:
            test, first, second = root.args
            words = f"{text(first, labels, depth + 1)} if {text(test)} else {text(second, labels, depth + 1)}"
            return f"({words})" if depth else words
    if labels and not getattr(root.op, "labels", None):
        return f"{list(labels)}[{text(root)}]"
    writer = _Writer()
    for term in walk([root]):
        writer.add(term)
    return writer.test(root)


class _Writer:
    def __init__(self) -> None:
        self._shown: dict[Term, Shown] = {}

    def add(self, term: Term) -> None:
        """Write a term whose arguments have been written."""
        words, strength = self._atom(term) or self._choice(term) or self._operator(term) or self._array(term)
        self._shown[term] = (words, strength) if len(words) <= _LONGEST else (f"({words[: _LONGEST - 10]} ...)", _ATOM)

    def part(self, term: Term, at_least: int = _IF) -> str:
        words, strength = self._shown[term]
        return words if strength >= at_least else f"({words})"

    def _parts(self, terms: Iterable[Term]) -> str:
        return ", ".join(map(self.part, terms))

    def _atom(self, term: Term) -> Shown | None:
        if term.value is not None:
            words = number_text(term.value)
            return words, _SIGN if words.startswith("-") else _ATOM
        return (term.op.name, _ATOM) if isinstance(term.op, Leaf) else None

    def _choice(self, term: Term) -> Shown | None:
        """A conditional expression, or the `min`, `max` or look-up that was traced as one."""
        if term.op is not ops.where:
            return None
        test, first, second = term.args
        compared = tuple(map(_uncast, test.args)) if test.op is ops.lt else ()
        sides = _uncast(first), _uncast(second)
        if compared in (sides, sides[::-1]):
            return f"{'min' if compared == sides else 'max'}({self._parts(sides[::-1])})", _ATOM
        if listed := _as_list_item(term):
            return f"[{self._parts(listed[0])}][{self.part(listed[1])}]", _ATOM
        return f"{self.part(first, _OR)} if {self.test(test, _OR)} else {self.part(second)}", _IF

    def test(self, term: Term, at_least: int = _IF) -> str:
        """A term of which only the truth matters."""
        return self.part(term.args[0] if _is_truth(term) else term, at_least)

    def _operator(self, term: Term) -> Shown | None:
        op, args = term.op, term.args
        if op in _BITWISE and (term.dtype != BOOL or term.shape or op is ops.xor):
            return f"({self.part(args[0], _SUM)} {_BITWISE[op]} {self.part(args[1], _SUM)})", _ATOM
        if op is ops.not_:
            if term.dtype == BOOL and not term.shape:
                return f"not {self.test(args[0], _NOT)}", _NOT
            return f"~{self.part(args[0], _SIGN)}", _SIGN
        if op is ops.neg:
            return f"-{self.part(args[0], _SIGN)}", _SIGN
        if isinstance(op, ops.IntegerPower):
            return f"{self.part(args[0], _ATOM)} ** {op.exponent}", _POWER
        if op not in _INFIX:
            return None
        (symbol, strength), (left, right) = _INFIX[op], args
        if strength in (_OR, _AND):
            return f"{self.test(left, strength)} {symbol} {self.test(right, strength)}", strength
        labels = getattr(left.op, "labels", None)
        if labels and symbol in ("==", "!=") and right.value is not None and not right.shape:
            return f"{self.part(left)} {symbol} {labels[int(right.value)]!r}", strength
        if symbol in _MIRRORED and left.value is not None:
            symbol, left, right = _MIRRORED[symbol], right, left
        at_left = strength + (strength in (_COMPARISON, _POWER))
        return f"{self.part(left, at_left)} {symbol} {self.part(right, strength + 1)}", strength

    def _array(self, term: Term) -> Shown:
        op, args = term.op, term.args
        if isinstance(op, Take) and not term.shape:
            index = np.unravel_index(int(op.index.fixed), args[0].shape)
            return f"{self.part(args[0], _ATOM)}[{', '.join(map(str, index))}]", _ATOM
        if isinstance(op, Take) and term.size != args[0].size:
            return f"{self.part(args[0], _ATOM)}.flat[{number_text(op.index.fixed)}]", _ATOM
        if isinstance(op, Movement) or _uncast(term) is not term:
            return self._shown[args[0]]
        if isinstance(op, Lookup):
            return f"{self.part(args[0], _ATOM)}[{self._parts(_as_written(index) for index in args[1:])}]", _ATOM
        if isinstance(op, Contract):
            return f"{self.part(args[0], _PRODUCT)} @ {self.part(args[1], _SIGN)}", _PRODUCT
        if isinstance(op, Concatenate):
            return f"[{self._parts(args)}]", _ATOM
        if op is ops.to_int and args[0].op in (ops.floor, ops.ceil, ops.round_):
            return self._shown[args[0]]
        name = "cumsum" if isinstance(op, RunningSum) else getattr(op, "name", "f")
        return f"{_NAMES.get(name, name)}({self._parts(args[1:] if isinstance(op, External) else args)})", _ATOM


def _uncast(term: Term) -> Term:
    """The term without the conversions that Python makes by itself."""
    while term.op is ops.to_float or (term.op is ops.to_int and term.args[0].dtype == BOOL):
        term = term.args[0]
    return term


def _is_truth(term: Term) -> bool:
    return term.op is ops.ne and term.args[1].always(0) and not getattr(term.args[0].op, "labels", None)


def _as_written(index: Term) -> Term:
    """An index, without the step that counts a negative one from the end."""
    if index.op is ops.to_int and index.args[0].op is ops.where:
        index = index.args[0]
    if index.op is ops.where:
        test, wrapped, plain = index.args
        if test.op is ops.lt and test.args[0] is plain and wrapped.op is ops.add and wrapped.args[0] is plain:
            return plain
    return index


def _as_list_item(term: Term) -> tuple[list[Term], Term] | None:
    """The items and the index, if the term is `[a, b, c][k]` spelled out as a test for each position."""
    tested: list[tuple[Term, Term]] = []
    items: list[Term] = []
    while term.op is ops.where and term.args[0].op is ops.eq and len(items) < _DEEPEST:
        index, position = term.args[0].args
        if tested and index is not tested[0][0]:
            break
        tested.append((index, position))
        items.append(term.args[1])
        term = term.args[2]
    counts_down = all(position.always(len(items) - at) for at, (_, position) in enumerate(tested))
    if not tested or not counts_down or _as_written(tested[0][0]) is tested[0][0]:
        return None
    return [term, *items[::-1]], _as_written(tested[0][0])
