"""Terms, operations and constants."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np

from butfor.utils.backend import NUMPY, Array, Backend

Shape: TypeAlias = tuple[int, ...]
BOOL, INT, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)
ROW, DRAW, CHANCE = 1, 2, 4  # what a term can vary with: a row's cells, a draw of the parameters, and anything else
_WIDEST = {"i": INT, "f": FLOAT}


class Op:
    """An operation on the values of one unit. Equal operations must compare equal."""

    calls_python = False  # whether it runs on NumPy only
    may_be_nan = False  # whether finite arguments can give NaN or infinity
    is_placeholder = False  # whether a world will put another term, perhaps of another type, in its place
    linear_in: tuple[int, ...] = ()  # the arguments that it is linear in, all together, if its kind does not tell
    effort = 0  # for one unit, in short formulas, if that is enough to count
    tables: tuple[int, ...] = ()  # the arguments of which a unit reads one line, named by the argument before
    varies = 0  # what it varies with, whatever its arguments are

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        raise NotImplementedError

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        """Compute a batch. Every array has one leading batch axis, of length 1 where all units agree."""
        raise NotImplementedError

    def simplify(self, *args: Term) -> Term | None:
        return None

    def __getstate__(self) -> dict[str, Any]:
        """What has been cached is left behind."""
        kind = type(self)
        return {k: v for k, v in vars(self).items() if not isinstance(getattr(kind, k, None), cached_property)}

    def __call__(self, *operands: Any) -> Term:
        return self.apply(tuple([operand if type(operand) is Term else constant(operand) for operand in operands]))

    def apply(self, args: tuple[Term, ...]) -> Term:
        for arg in args:
            if arg.value is None:
                return self.simplify(*args) or _intern(self, args)
        return self.carry_out(args) if args else _intern(self, args)

    def carry_out(self, constants: tuple[Term, ...]) -> Term:
        with np.errstate(all="ignore"):
            result = self.evaluate(NUMPY, *[arg.fixed[None] for arg in constants])
        return constant(np.asarray(result, self.infer(*constants)[1])[0])


class Term:
    """An immutable computation for one unit. `value` is set for constants only. Build one by calling an `Op`."""

    __slots__ = ("__weakref__", "args", "dtype", "has_placeholder", "op", "shape", "value", "varies")

    def __init__(self, op: Op, args: tuple[Term, ...]) -> None:
        self.op = op
        self.args = args
        self.shape, self.dtype = op.infer(*args)
        self.value: np.ndarray | None = op.array if type(op) is Constant else None
        self.has_placeholder: bool = op.is_placeholder
        self.varies: int = op.varies  # a sum of `ROW`, `DRAW` and `CHANCE`
        for arg in args:
            self.has_placeholder |= arg.has_placeholder
            self.varies |= arg.varies

    @property
    def fixed(self) -> np.ndarray:
        assert self.value is not None
        return self.value

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        size = 1
        for length in self.shape:
            size *= length
        return size

    def always(self, value: object) -> bool:
        if self.value is None:
            return False
        return bool((self.value == value).all() if self.shape else self.value.item() == value)

    def with_args(self, args: tuple[Term, ...]) -> Term:
        return self if args == self.args else self.op.apply(args)

    def __reduce__(self) -> tuple[Any, ...]:
        written = vars(_PICKLING).setdefault("written", _Written())
        return _unpickled, (written, _Below(self, written), self.op, self.args)

    def __deepcopy__(self, memo: Any) -> Term:
        return self


_PICKLING = threading.local()


class _Written(set[int]):
    """The terms that a pickler has met. Each pickler reduces this set once, before its first term."""

    def __reduce__(self) -> tuple[Any, ...]:
        self.clear()
        return tuple, ()


@dataclass(frozen=True)
class _Below:
    """Pickles what lies under a term from the bottom up, so that a long chain needs no deep recursion."""

    term: Term
    written: _Written

    def __reduce__(self) -> tuple[Any, ...]:
        self.written.add(id(self.term))
        return len, (walk(self.term.args, lambda term: id(term) in self.written),)


def _unpickled(written: Any, below: Any, op: Op, args: tuple[Term, ...]) -> Term:
    return _intern(op, args)


@dataclass(frozen=True)
class Constant(Op):
    data: bytes
    shape: Shape
    dtype: np.dtype

    @cached_property
    def array(self) -> np.ndarray:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return self.shape, self.dtype


@dataclass(frozen=True)
class Leaf(Op):
    """A value that comes from outside the term."""

    name: str
    shape: Shape
    dtype: np.dtype
    varies = CHANCE

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return self.shape, self.dtype


_TERMS: weakref.WeakValueDictionary[tuple[Op, tuple[Term, ...]], Term] = weakref.WeakValueDictionary()
_TERMS_LOCK = threading.RLock()


def _intern(op: Op, args: tuple[Term, ...]) -> Term:
    with _TERMS_LOCK:
        term = _TERMS.get((op, args))
        if term is None:
            term = _TERMS[op, args] = Term(op, args)
        return term


def widest(dtype: Any) -> np.dtype:
    dtype = np.dtype(dtype)
    return _WIDEST.get(dtype.kind, dtype)


def widen(array: np.ndarray) -> np.ndarray:
    """The array in 64 bits. JAX rounds a typed 0.1 to 32 bits by default; its shortest decimal is what was meant."""
    if array.dtype == np.float32 and array.size <= 100_000:
        return array.astype(str).astype(FLOAT)
    if array.dtype.kind == "u" and array.max(initial=0) < 2**63:  # or a difference would wrap round
        return array.astype(INT)
    return array.astype(widest(array.dtype), copy=False)


def constant(value: Any) -> Term:
    array = np.asarray(value)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{value!r} is not a number or an array of numbers")
    if array.dtype is not FLOAT and array.dtype is not BOOL:
        array = widen(array)
    if not array.shape:
        return _number(array.tobytes(), array.dtype)
    return _intern(Constant(array.tobytes(), array.shape, array.dtype), ())


@lru_cache(maxsize=1024)
def _number(data: bytes, dtype: np.dtype) -> Term:
    return _intern(Constant(data, (), dtype), ())


TRUE, FALSE = constant(True), constant(False)


def walk(roots: Iterable[Term], stop: Callable[[Term], bool] | None = None) -> list[Term]:
    """Every term under the roots, each once and after its arguments. Terms that `stop` accepts are left out."""
    order: list[Term] = []
    seen: set[Term] = set()
    path: list[Term] = []
    waiting = [iter(list(roots))]
    while waiting:
        for term in waiting[-1]:
            if term not in seen:
                seen.add(term)
                if stop is not None and stop(term):
                    continue
                if term.args:
                    path.append(term)
                    waiting.append(iter(term.args))
                    break
                order.append(term)
        else:
            waiting.pop()
            if path:
                order.append(path.pop())
    return order


def substitute(roots: Iterable[Term], replacements: Mapping[Term, Term]) -> list[Term]:
    """The roots with all replacements made at once."""
    return rebuild(roots, dict(replacements))


def rebuild(roots: Iterable[Term], done: dict[Term, Term]) -> list[Term]:
    """`substitute`, which also records in `done` what each term became, so that later calls share the work."""
    roots = list(roots)
    for term in walk(roots, done.__contains__):
        done[term] = term.with_args(tuple([done[arg] for arg in term.args])) if term.args else term
    return [done[root] for root in roots]


def leaves(roots: Iterable[Term], kind: type[Op]) -> list[Term]:
    return [term for term in walk(roots) if isinstance(term.op, kind)]


def leaf_names(roots: Iterable[Term], kind: type[Leaf]) -> list[str]:
    return [term.op.name for term in walk(roots) if isinstance(term.op, kind)]


def resting_on(roots: Iterable[Term], is_source: Callable[[Term], bool]) -> set[Term]:
    """The terms under the roots that are a source or have one under them."""
    found: set[Term] = set()
    for term in walk(roots):
        if is_source(term) or not found.isdisjoint(term.args):
            found.add(term)
    return found
