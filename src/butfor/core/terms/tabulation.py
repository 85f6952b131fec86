"""Terms as tables over finite variables."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.term import BOOL, FLOAT, Term, walk
from butfor.utils.backend import NUMPY

Scope: TypeAlias = tuple[int, ...]  # finite variables, in increasing order
_COMPRESS_ABOVE = 128  # cells
_QUICK_CELLS = 1_000_000  # 8 MB for a table whose caller can do without it


class TooLargeError(Exception):
    def __init__(self, cells: int) -> None:
        super().__init__(cells)
        self.cells = cells


@dataclass(frozen=True, eq=False)
class Tabulated:
    """A value for each state of some variables: `values[index[states]]`. Work is done once per row of `values`."""

    scope: Scope
    index: np.ndarray
    values: np.ndarray

    def spread(self, scope: Scope) -> np.ndarray:
        return spread(self.index, self.scope, scope)


def spread(array: np.ndarray, own: Scope, scope: Scope) -> np.ndarray:
    """An array over some variables, shaped to broadcast over more."""
    lengths = iter(array.shape)
    return array.reshape([next(lengths) if variable in own else 1 for variable in scope])


def fixed(value: np.ndarray) -> Tabulated:
    return Tabulated((), np.zeros((), np.intp), value[None])


class Tabulation:
    def __init__(self, most_cells: int = _QUICK_CELLS) -> None:
        self.most_cells = most_cells
        self.sizes: list[int] = []
        self.tables: dict[Term, Tabulated] = {}
        self.links: dict[int, Tabulated] = {}  # variables that stand for a table's row: a function of its scope
        self._link_of: dict[int, int] = {}
        self._distinct: dict[Tabulated, Tabulated] = {}

    def variable(self, values: np.ndarray) -> Tabulated:
        """A new variable, which takes each of the values."""
        if len(values) == 1:
            return fixed(values[0, ...])
        self.sizes.append(len(values))
        return Tabulated((len(self.sizes) - 1,), np.arange(len(values)), values)

    def distinct(self, table: Tabulated) -> Tabulated:
        """The table with one row for each of its values, if those are numbers."""
        if table.values.ndim > 1 or len(table.values) == 1:
            return table
        if table not in self._distinct:
            values, row = np.unique(table.values, return_inverse=True)
            found = table if len(values) == len(table.values) else Tabulated(table.scope, row[table.index], values)
            self._distinct[table] = self._distinct[found] = found if len(values) > 1 else fixed(values[0, ...])
        return self._distinct[table]

    def compressed(self, table: Tabulated) -> Tabulated:
        """The table over one variable of its own. A sum of n bits then costs n small tables, not one of 2^n cells."""
        if is_identity(table) or not table.scope:
            return table
        if id(table.index) not in self._link_of:
            (link,) = self.variable(table.values).scope
            self._link_of[id(table.index)], self.links[link] = link, table
        return Tabulated((self._link_of[id(table.index)],), np.arange(len(table.values)), table.values)

    def cells(self, scope: Sequence[int]) -> int:
        return math.prod([self.sizes[variable] for variable in scope])

    def joined(self, tables: Sequence[Tabulated], width: int = 1) -> tuple[Scope, np.ndarray, list[np.ndarray]]:
        """One index for several tables, and a batch of each one's values to go with it."""
        if not _share_an_index(tables):
            tables = [self.distinct(table) for table in tables]
        random = [table for table in tables if table.scope]
        if _share_an_index(random):
            first = (random or tables)[0]
            self._require_room(len(first.values) * width)
            return first.scope, first.index, [table.values for table in tables]
        if (cells := self.cells(_union(random))) > _COMPRESS_ABOVE:
            bulky = {id(t.index): len(t.values) for t in random if t.index.size > 2 * len(t.values)}
            rest = _union([table for table in random if id(table.index) not in bulky])
            if self.cells(rest) * math.prod(bulky.values()) < cells:
                tables = [self.compressed(table) if id(table.index) in bulky else table for table in tables]
                random = [table for table in tables if table.scope]
        scope = _union(random)
        shape = [self.sizes[variable] for variable in scope]
        cells, counts = math.prod(shape), [len(table.values) for table in random]
        self._require_room(max(cells, min(cells, math.prod(counts)) * width))
        if math.prod(counts) >= cells:
            index = np.arange(cells).reshape(shape)
            rows = [np.broadcast_to(table.spread(scope), shape).ravel() for table in random]
        else:
            codes = np.ravel_multi_index(np.broadcast_arrays(*[table.spread(scope) for table in random]), counts)
            used = np.bincount(codes.ravel()) > 0
            index, rows = (np.cumsum(used) - 1)[codes], list(np.unravel_index(np.nonzero(used)[0], counts))
        return scope, index, [table.values[rows.pop(0)] if table.scope else table.values for table in tables]

    def can_add(self, term: Term) -> bool:
        return term.value is not None or (bool(term.args) and all(arg in self.tables for arg in term.args))

    def add(self, term: Term) -> None:
        """Tabulate a term whose arguments have been."""
        if term.value is not None:
            self.tables[term] = fixed(term.value)
            return
        width = max(part.size for part in (term, *term.args) if part.value is None)
        scope, index, batches = self.joined([self.tables[arg] for arg in term.args], width)
        with np.errstate(all="ignore"):
            values = np.asarray(term.op.evaluate(NUMPY, *batches), term.dtype)
        if len(values) == 1 or (not term.shape and values[0] == values[-1] and (values == values[0]).all()):
            self.tables[term] = fixed(values[0, ...])
            return
        table = Tabulated(scope, index, values)
        # Functions of one table keep its rows, so that they can be put together again row by row.
        is_derived = any(self.tables[arg].index is index for arg in term.args)
        self.tables[term] = table if is_derived else self.distinct(table)

    def _require_room(self, cells: int) -> None:
        if cells > self.most_cells:
            raise TooLargeError(cells)


def _share_an_index(tables: Sequence[Tabulated]) -> bool:
    return len({id(table.index) for table in tables if table.scope}) <= 1


def _union(tables: Sequence[Tabulated]) -> Scope:
    return tuple(sorted({variable for table in tables for variable in table.scope}))


def is_identity(table: Tabulated) -> bool:
    """Whether the table's rows are the states of one variable."""
    return table.index.shape == table.values.shape[:1] and bool((table.index == np.arange(table.index.size)).all())


def merge_close(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, sorted, with floats that differ by rounding alone as one; and where each value went."""
    distinct, position = np.unique(values, return_inverse=True)
    if values.dtype != FLOAT or len(distinct) < 2:
        return distinct, position
    with np.errstate(all="ignore"):
        starts = np.concatenate([[True], ~ops.close.evaluate(NUMPY, distinct[1:], distinct[:-1])])
    group = np.cumsum(starts) - 1
    # Each group goes by its plainest member: 0.3, not 0.30000000000000004.
    plainest = np.lexsort((np.char.str_len(distinct.astype(str)), group))[np.nonzero(starts)[0]]
    return distinct[plainest], group[position]


def possible_values(root: Term, reached: Term, finite: Mapping[Term, np.ndarray]) -> np.ndarray | None:
    """The values of a term as its finite inputs vary, or None if they are not few. Other tests can go either way."""
    tabulation = Tabulation()
    tables = tabulation.tables
    try:
        for term in walk([root, reached]):
            if term in finite:
                tables[term] = tabulation.variable(finite[term])
            elif tabulation.can_add(term):
                tabulation.add(term)
            elif term.dtype == BOOL and not term.shape:
                tables[term] = tabulation.variable(np.array([False, True]))
        if root not in tables:
            return None
        values, kept = np.broadcast_arrays(*(b.T for b in tabulation.joined([tables[root], tables[reached]])[2]))
    except TooLargeError:
        return None
    return np.unique(values[kept & np.isfinite(values)])
