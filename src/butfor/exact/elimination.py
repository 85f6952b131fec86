"""Variable elimination, and exact draws from what it leaves behind."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from butfor.exact.factors import Factor, contract
from butfor.exact.ordering import plan
from butfor.terms.tabulation import Scope, Tabulated, TooLargeError, spread

_CELLS_PER_BATCH = 1 << 22


@dataclass(frozen=True)
class Budget:
    cells: int  # in any one table
    work: int


@dataclass(frozen=True)
class Bucket:
    """What was known of a variable when it was eliminated: its factors, or the function that it is."""

    variable: int
    factors: list[Factor]
    link: Tabulated | None = None


@dataclass(frozen=True)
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
    links = _needed(links, factors, kept)
    scopes = [factor.scope for factor in factors] + [(*link.scope, variable) for variable, link in links.items()]
    chosen = plan([*scopes, kept], sizes, kept, {variable: link.scope for variable, link in links.items()})
    if chosen.largest > budget.cells or chosen.work > budget.work:
        raise TooLargeError(chosen.largest)
    holding: defaultdict[int, dict[Factor, None]] = defaultdict(dict)
    readers: defaultdict[int, list[int]] = defaultdict(list)
    buckets: list[Bucket] = []
    is_possible = True

    def hold(factor: Factor) -> None:
        nonlocal is_possible
        is_possible = is_possible and (bool(factor.scope) or factor.is_log or bool(factor.values > 0))
        for variable in factor.scope:
            holding[variable][factor] = None

    def unlink(variable: int) -> None:
        if link := links.pop(variable, None):
            hold(Factor((*link.scope, variable), (link.index[..., None] == np.arange(sizes[variable])) * 1.0, 0.0))

    for factor in factors:
        hold(factor)
    for variable, link in links.items():
        for parent in link.scope:
            readers[parent].append(variable)
    for variable in chosen.order:
        for reader in readers.pop(variable, ()):
            unlink(reader)
        group = list(holding.pop(variable, ()))
        for factor in group:
            for other in factor.scope:
                holding[other].pop(factor, None)
        function = links.pop(variable, None)
        if for_draws:
            buckets.append(Bucket(variable, group, function))
        if function:
            for factor in group:
                hold(_gather(factor, variable, function))
        elif group:
            hold(contract(group, tuple(sorted({v for factor in group for v in factor.scope} - {variable})))[0])
    for variable in list(links):
        unlink(variable)
    rest = list({factor: None for variable in kept for factor in holding[variable]})
    result, log_scale = contract([*rest, Factor(kept, np.ones([sizes[variable] for variable in kept]), 0.0)], kept)
    return Eliminated(result, is_possible and log_scale > -math.inf, buckets)


def _needed(links: Mapping[int, Tabulated], factors: Sequence[Factor], kept: Scope) -> dict[int, Tabulated]:
    used = {variable for factor in factors for variable in factor.scope}.union(kept)
    needed = {}
    for variable in sorted(links, reverse=True):
        if variable in used:
            needed[variable] = links[variable]
            used.update(links[variable].scope)
    return needed


def _gather(factor: Factor, variable: int, link: Tabulated) -> Factor:
    """The factor with a variable replaced by the function of others that it is."""
    scope = tuple(sorted({*factor.scope, *link.scope} - {variable}))
    index = tuple(
        link.spread(scope) if other == variable else spread(np.arange(length), (other,), scope)
        for other, length in zip(factor.scope, factor.values.shape, strict=True)
    )
    return Factor(scope, factor.values[index], factor.floor, factor.is_log)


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
