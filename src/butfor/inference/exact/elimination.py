"""Variable elimination (Zhang and Poole, 1994), in buckets (Dechter, 1999), and exact sampling from those buckets."""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from butfor.core.terms.tabulation import Scope, Tabulated, TooLargeError
from butfor.inference.exact.deterministic_links import gathered, needed, scattered, spelt_out
from butfor.inference.exact.elimination_order import EliminationPlan, plan
from butfor.inference.exact.factors import Factor, multiply, summed
from butfor.inference.exact.state_pruning import narrowed

_CELLS_PER_BATCH = 1 << 22  # 32 MB of Gumbel noise
_SMALL_STEP = 4000  # cells
_TINY_STEP = 100  # multiplications
_PLANNING_COST = 60_000  # for each factor, as the cells that could be multiplied in that time


@dataclass(frozen=True)
class Budget:
    cells: int  # in any one table
    work: int

    def admit(self, chosen: EliminationPlan) -> list[int]:
        if chosen.step > self.cells or chosen.work > self.work:
            raise TooLargeError(chosen.step)
        return chosen.order


@dataclass(frozen=True)
class Bucket:
    """What was known of a variable when it was eliminated: its factors, or the function that it is."""

    variable: int
    factors: list[Factor]
    link: Tabulated | None = None


@dataclass(slots=True)
class Eliminated:
    result: Factor
    is_possible: bool
    buckets: list[Bucket]


def eliminate(
    factors: Sequence[Factor],
    links: Mapping[int, Tabulated],
    sizes: Sequence[int],
    kept: Scope,
    budget: Budget,
    for_draws: bool = False,
) -> Eliminated:
    """The product of the factors, summed over all but the kept variables. `for_draws` records the buckets."""
    cells = math.prod([sizes[variable] for variable in kept])
    if cells > budget.cells:
        raise TooLargeError(cells)
    links = needed(links, factors, kept) if links else {}
    buckets: list[Bucket] = []
    if links or for_draws:
        order = budget.admit(plan(scopes_of(factors, links), sizes, kept, _inputs(links)))
        rest = in_order(factors, links, sizes, order, buckets if for_draws else None)
    else:
        rest = _summed_out(factors, sizes, kept, budget)
    if not rest or len({variable for factor in rest for variable in factor.scope}) < len(kept):
        rest.append(Factor(kept, np.ones([sizes[variable] for variable in kept]), 0.0))
    result = rest[0] if len(rest) == 1 else multiply(rest, list(kept), cells, kept)
    return Eliminated(
        result, bool(np.count_nonzero(result.values > -np.inf if result.is_log else result.values)), buckets
    )


def scopes_of(factors: Sequence[Factor], links: Mapping[int, Tabulated]) -> tuple[Scope, ...]:
    return (*[factor.scope for factor in factors], *[(*link.scope, variable) for variable, link in links.items()])


def _inputs(links: Mapping[int, Tabulated]) -> dict[int, Scope]:
    return {variable: link.scope for variable, link in links.items()}


def _summed_out(factors: Sequence[Factor], sizes: Sequence[int], kept: Scope, budget: Budget) -> list[Factor]:
    """Small steps need no plan. Where those that they leave are costly, all of them are planned with care."""
    rest, is_finished = _small_steps(factors, sizes, kept, min(_SMALL_STEP, budget.cells))
    if is_finished:
        return rest
    chosen = plan(scopes_of(rest, {}), sizes, kept, {}, most_searches=0)
    if chosen.work > min(_PLANNING_COST * len(factors), budget.cells):
        fewer, lengths = narrowed(factors, sizes, kept)
        afresh = plan(scopes_of(fewer, {}), lengths, kept, {})
        if afresh.work < chosen.work:
            chosen, rest = afresh, fewer
    return in_order(rest, {}, sizes, budget.admit(chosen))


def _small_steps(factors: Sequence[Factor], sizes: Sequence[int], kept: Scope, most: int) -> tuple[list[Factor], bool]:
    """Eliminate variables by their numbers, passing over those that need more cells; and say if none did."""
    staying = set(kept)
    buckets: dict[int, list[Factor]] = {}
    waiting: list[int] = []
    rest: list[Factor] = []
    while True:
        for factor in factors:
            for variable in factor.scope:
                if variable in buckets:
                    buckets[variable].append(factor)
                    break
                if variable not in staying:
                    buckets[variable] = [factor]
                    heapq.heappush(waiting, variable)
                    break
            else:
                rest.append(factor)
        if not waiting:
            return rest, len(staying) == len(kept)
        variable = heapq.heappop(waiting)
        factors = buckets.pop(variable)
        members: set[int] = set()
        for factor in factors:
            members.update(factor.scope)
        whole = sorted(members)
        cells = 1
        for member in whole:
            cells *= sizes[member]
        if cells > most:
            staying.add(variable)
            continue
        left = [member for member in whole if member > variable or member in staying]
        if cells * len(factors) <= _TINY_STEP and left and left[0] in buckets:
            buckets[left[0]] += factors  # one call will do for both steps
            factors = ()
        else:
            factors = (multiply(factors, whole, cells, tuple(left)),)


def in_order(
    factors: Sequence[Factor],
    links: Mapping[int, Tabulated],
    sizes: Sequence[int],
    order: Sequence[int],
    buckets: list[Bucket] | None = None,
    combine: Callable[[Sequence[Factor], Scope], Factor] = summed,
) -> list[Factor]:
    """The factors that are left once these variables have been eliminated."""
    links = dict(links)
    holding: defaultdict[int, dict[Factor, None]] = defaultdict(dict)
    readers: defaultdict[int, list[int]] = defaultdict(list)
    rest: dict[Factor, None] = {}
    # With no record to keep, a step also takes the variables that no other factor has.
    unwanted = set(order) if buckets is None and not links else set()

    def hold(factor: Factor) -> None:
        if factor in rest:
            factor = factor.holding(factor.scope, factor.values)
        rest[factor] = None
        for variable in factor.scope:
            holding[variable][factor] = None

    def unlink(variable: int) -> None:
        if link := links.pop(variable, None):
            hold(spelt_out(variable, link, sizes[variable]))

    for factor in factors:
        hold(factor)
    for variable, link in links.items():
        for parent in link.scope:
            readers[parent].append(variable)
    for variable in order:
        unread = [reader for reader in readers.pop(variable, ()) if reader in links]
        is_plain_sum = buckets is None and combine is summed and variable not in links
        only = unread[0] if is_plain_sum and len(unread) == 1 else None
        if only is None or any(only in factor.scope for factor in holding[variable]):
            only = None
            for reader in unread:
                unlink(reader)
        group = list(holding[variable])
        for factor in group:
            del rest[factor]
            for other in factor.scope:
                del holding[other][factor]
        function = links.pop(variable, None)
        if buckets is not None:
            buckets.append(Bucket(variable, group, function))
        if function:
            for factor in group:
                hold(gathered(factor, variable, function))
        elif only is not None:
            hold(scattered(group, variable, only, links.pop(only), sizes))
        elif group:
            around = {other for factor in group for other in factor.scope} - {variable}
            hold(combine(group, tuple(sorted([v for v in around if holding[v] or v not in unwanted]))))
    for variable in list(links):
        unlink(variable)
    return list(rest)


def draw(buckets: Sequence[Bucket], count: int, random: np.random.Generator) -> dict[int, np.ndarray]:
    """Independent states of every variable: each is drawn given those that were eliminated after it."""
    states: dict[int, np.ndarray] = {}
    for bucket in reversed(buckets):
        variable = bucket.variable
        if bucket.link:
            states[variable] = bucket.link.index[tuple(states[parent] for parent in bucket.link.scope)]
            continue
        tables = [(f.scope, np.moveaxis(f.logs, f.scope.index(variable), -1)) for f in bucket.factors]
        size = tables[0][1].shape[-1]
        states[variable] = np.empty(count, np.intp)
        for start in range(0, count, step := max(_CELLS_PER_BATCH // size, 1)):
            rows = slice(start, min(start + step, count))
            logs = sum(table[tuple(states[v][rows] for v in scope if v != variable)] for scope, table in tables)
            states[variable][rows] = np.argmax(logs + random.gumbel(size=(rows.stop - start, size)), axis=1)
    return states
