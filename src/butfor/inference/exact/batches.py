"""Variable elimination for many rows of evidence at once.

A message rests on only some of the columns, so it is worked out once for each distinct pattern in those.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from butfor.core.terms.tabulation import Scope
from butfor.inference.exact.elimination import Budget, eliminate
from butfor.inference.exact.elimination_order import EliminationPlan, plan
from butfor.inference.exact.factors import Factor, summed
from butfor.inference.exact.state_pruning import narrowed
from butfor.utils.workers import in_parallel, spread

MISSING = -1
Kinds: TypeAlias = tuple[np.ndarray, int]  # the kind of each row, and a bound on how many there are
_ROW = 1 << 40  # the variable whose states are kinds of row: it is last in every scope
_CELLS_AT_ONCE = 1 << 21  # 16 MB for a table over many rows
_FEW_CELLS = 256  # for each row
_HEAVY = 10_000_000  # cells of work for one row, from which it pays to use that row's own zeros
_WORTH_A_CLUSTER = 10**9  # cells of work for all the rows
_WORTH_NARROWING, _NARROWED_ROWS = 50_000, 128  # the same, for the zeros that so many rows share
_QUESTIONS = 50  # whose budgets of work all the rows may use together


@dataclass(eq=False, slots=True)
class _Message:
    """A factor. If it differs among rows, its last axis is for their kinds, and `kinds` has that of each."""

    factor: Factor
    kinds: np.ndarray | None = None

    @property
    def scope(self) -> Scope:
        return self.factor.scope if self.kinds is None else self.factor.scope[:-1]

    def of_rows(self, rows: np.ndarray | slice) -> _Message:
        return self if self.kinds is None else _Message(self.factor, self.kinds[rows])

    def only(self, rows: np.ndarray) -> _Message:
        """`of_rows`, without the kinds that they are not of."""
        if self.kinds is None:
            return self
        kinds, firsts = _combined([(self.kinds[rows], self.factor.values.shape[-1])])
        return _Message(self.at(rows[firsts]), kinds)

    def at(self, rows: np.ndarray | int) -> Factor:
        """The factor with an axis for these rows, or for the one row."""
        if self.kinds is None:
            return self.factor
        values, kinds = self.factor.values, self.kinds[rows]
        if not np.ndim(kinds):
            return self.factor.holding(self.scope, values[..., kinds])
        if len(kinds) == values.shape[-1] and (kinds == np.arange(len(kinds))).all():
            return self.factor
        # `take` keeps the rows innermost, which suits small tables, but first copies one that is stored otherwise.
        is_quick = values.flags.c_contiguous and values.size < _FEW_CELLS * values.shape[-1]
        return self.factor.holding(self.factor.scope, values.take(kinds, axis=-1) if is_quick else values[..., kinds])

    def by_kind(self) -> _Message:
        """The same, with the numbers of each kind together in memory."""
        if self.kinds is None:
            return self
        values = np.moveaxis(np.ascontiguousarray(np.moveaxis(self.factor.values, -1, 0)), 0, -1)
        return _Message(self.factor.holding(self.factor.scope, values), self.kinds)


def means(
    factors: Sequence[Factor],
    sizes: Sequence[int],
    count: int,
    columns: Mapping[int, np.ndarray],
    kept: Scope,
    numbers: np.ndarray,
    budget: Budget,
    advance: Callable[[float], None],
) -> np.ndarray:
    """For each row, the mean of `numbers`, which has a row for each state of the kept variables; NaN if impossible.

    `columns` has the state of some variables in each row, or `MISSING`. `advance` is told each share that is done.
    """
    kinds, rows = _combined([(np.zeros(count, np.intp), 1), *[(s + 1, sizes[v] + 1) for v, s in columns.items()]])
    columns = {variable: states[rows] for variable, states in columns.items()}
    full = {variable: states for variable, states in columns.items() if variable not in kept and states.min() > MISSING}
    messages = [_observed(factor, full) for factor in factors]
    for variable in columns.keys() - full.keys():
        likelihood = np.eye(sizes[variable], sizes[variable] + 1, 1)
        likelihood[:, 0] = 1
        messages.append(_Message(Factor((variable, _ROW), likelihood, 0.0), columns[variable] + 1))
    messages.append(_Message(Factor(kept, np.ones([sizes[variable] for variable in kept]), 0.0)))
    batch = _Batch(messages, sizes, len(rows))
    batch.eliminate(batch.planned(kept).order, _CELLS_AT_ONCE)
    return batch.finished(kept, numbers, budget, advance)[kinds]


def _observed(factor: Factor, full: Mapping[int, np.ndarray]) -> _Message:
    seen = [variable for variable in factor.scope if variable in full]
    if not seen:
        return _Message(factor)
    latent = [variable for variable in factor.scope if variable not in full]
    values = factor.values.transpose([*map(factor.scope.index, latent + seen)])
    kinds = full[seen[0]]
    for variable, length in zip(seen[1:], values.shape[len(latent) + 1 :], strict=True):
        kinds = kinds * length + full[variable]
    return _Message(factor.holding((*latent, _ROW), values.reshape(*values.shape[: len(latent)], -1)), kinds)


def _combined(parts: Sequence[Kinds]) -> tuple[np.ndarray, np.ndarray]:
    """The kind of each row by all the parts together, and one row of each kind."""
    kinds, count = parts[0]
    for own, length in parts[1:]:
        if count * length >= 1 << 62:
            kinds, count = _numbered(kinds, count)
        kinds, count = kinds * length + own, count * length
    kinds, count = _numbered(kinds, count)
    rows = np.empty(count, np.intp)
    rows[kinds] = np.arange(len(kinds))
    return kinds, rows


def _numbered(codes: np.ndarray, bound: int) -> Kinds:
    if bound > 16 * len(codes):
        distinct, kinds = np.unique(codes, return_inverse=True)
        return kinds, len(distinct)
    is_used = np.zeros(bound, bool)
    is_used[codes] = True
    used = np.flatnonzero(is_used)
    numbers = np.empty(bound, np.intp)
    numbers[used] = np.arange(len(used))
    return numbers.take(codes), len(used)


def _narrowed(messages: Sequence[_Message], rows: np.ndarray, sizes: Sequence[int], kept: Scope) -> _Batch:
    """Some rows, without the states that all of them rule out."""
    parts = [message.only(rows) for message in messages]
    factors, lengths = narrowed([part.factor.rescaled() for part in parts], sizes, (*kept, _ROW))
    left = [_Message(f, part.kinds if _ROW in f.scope else None) for f, part in zip(factors, parts, strict=False)]
    return _Batch([*left, _Message(Factor(kept, np.ones([sizes[v] for v in kept]), 0.0))], lengths, len(rows))


class _Batch:
    def __init__(self, messages: Sequence[_Message], sizes: Sequence[int], count: int) -> None:
        self.sizes, self.count = sizes, count
        self.is_possible = np.ones(count, bool)
        self.messages: dict[_Message, None] = {}
        self._holding: defaultdict[int, dict[_Message, None]] = defaultdict(dict)
        for message in messages:
            self._hold(message)

    def _hold(self, message: _Message) -> None:
        if not message.scope:  # it can only rule rows out
            holds = message.factor.values > (-np.inf if message.factor.is_log else 0)
            if not holds.all():
                self.is_possible &= holds if message.kinds is None else holds[message.kinds]
            return
        self.messages[message] = None
        for variable in message.scope:
            self._holding[variable][message] = None

    def planned(self, kept: Scope) -> EliminationPlan:
        scopes = [message.scope for message in self.messages]
        return plan(scopes, self.sizes, kept, {}, repeats=self.count)

    def eliminate(self, order: Sequence[int], most: float) -> None:
        """A variable is passed over if its step would hold more cells than the most."""
        unwanted = set(order)
        for variable in order:
            if not (group := list(self._holding[variable])):
                continue
            around = {other for message in group for other in message.scope}
            left = [v for v in sorted(around) if v not in unwanted or not self._holding[v].keys() <= set(group)]
            if (product := self._product(group, tuple(left), most)) is None:
                continue
            for message in group:
                del self.messages[message]
                for other in message.scope:
                    del self._holding[other][message]
            self._hold(product)

    def _product(self, group: list[_Message], kept: Scope, most: float) -> _Message | None:
        varying = [message for message in group if message.kinds is not None]
        cells = math.prod([self.sizes[variable] for variable in kept])
        if not varying:
            return _Message(summed([message.factor for message in group], kept)) if cells <= most else None
        parts = [(m.kinds, m.factor.values.shape[-1]) for m in varying if m.kinds is not None]
        kinds, rows = _combined(sorted(parts, key=lambda part: -part[1]))
        widest = max(
            cells, *[message.factor.values.size // length for message, (_, length) in zip(varying, parts, strict=True)]
        )
        if widest * len(rows) > most:
            return None
        return _Message(summed([message.at(rows) for message in group], (*kept, _ROW)), kinds)

    def finished(
        self, kept: Scope, numbers: np.ndarray, budget: Budget, advance: Callable[[float], None]
    ) -> np.ndarray:
        """Take the steps that were too large for all the rows, for a few rows at a time."""
        chosen, messages = self.planned(kept), list(self.messages)
        if chosen.order:  # rows that share the largest tables are put side by side
            messages = sorted(map(_Message.by_kind, messages), key=lambda message: -len(message.scope))
        parts = [(m.kinds, m.factor.values.shape[-1]) for m in messages if m.kinds is not None]
        kinds, rows = _combined(parts) if parts else (np.zeros(self.count, np.intp), np.zeros(1, np.intp))
        is_heavy = chosen.work > _HEAVY
        if is_heavy:
            budget = Budget(budget.cells, min(budget.work, budget.work * _QUESTIONS // len(rows)))
        is_narrowed = chosen.work > _WORTH_NARROWING
        step = 1 if is_heavy else max(_CELLS_AT_ONCE // chosen.largest, _NARROWED_ROWS if is_narrowed else 1)
        sizes, result = self.sizes, np.empty((len(rows), numbers.shape[1]))

        def finish(own: np.ndarray) -> np.ndarray:
            if is_heavy:
                joint = eliminate([message.at(int(own[0])) for message in messages], {}, sizes, kept, budget).result
                return joint.normalised(tuple(range(len(kept)))).ravel() @ numbers
            if not is_narrowed:
                return _Batch([m.of_rows(own) for m in messages], sizes, len(own)).averaged(chosen, kept, numbers)
            block = _narrowed(messages, own, sizes, kept)
            return block.in_parts(min(block.planned(kept), chosen, key=lambda found: found.work), kept, numbers)

        starts = range(0, len(rows), step)
        run = spread if chosen.work * len(rows) > _WORTH_A_CLUSTER else in_parallel
        pieces, most = (rows[at : at + step] for at in starts), max(budget.cells // chosen.largest, 1)
        for start, own in zip(starts, run(finish, pieces, most=most), strict=True):
            result[start : start + step] = own
            advance(min(step, len(rows) - start) / len(rows))
        return np.where(self.is_possible[:, None], result[kinds], np.nan)

    def in_parts(self, chosen: EliminationPlan, kept: Scope, numbers: np.ndarray) -> np.ndarray:
        """`averaged`, for as many rows at a time as there is room for."""
        count = min(math.ceil(self.count * chosen.largest / _CELLS_AT_ONCE), self.count)
        found = [
            _Batch([m.of_rows(rows) for m in self.messages], self.sizes, len(rows)).averaged(chosen, kept, numbers)
            for rows in np.array_split(np.arange(self.count), count)
        ]
        return np.where(self.is_possible[:, None], np.concatenate(found), np.nan)

    def averaged(self, chosen: EliminationPlan, kept: Scope, numbers: np.ndarray) -> np.ndarray:
        """The mean for each row."""
        self.eliminate(chosen.order, math.inf)
        joint = self._product([*self.messages] or [_Message(Factor((), np.ones(()), 0.0))], kept, math.inf)
        assert joint is not None
        found = joint.factor.normalised(tuple(range(len(kept)))).reshape(len(numbers), -1).T @ numbers
        return np.where(self.is_possible[:, None], found if joint.kinds is None else found[joint.kinds], np.nan)
