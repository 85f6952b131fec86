"""Deterministic variables in elimination. They are handled by indexing, and become full tables only when they must."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from butfor.core.terms.tabulation import Scope, Tabulated, spread
from butfor.inference.exact.factors import Factor, from_logs, summed


def spelt_out(variable: int, link: Tabulated, size: int) -> Factor:
    """The factor that says that a variable is a function of others."""
    return Factor((*link.scope, variable), (link.index[..., None] == np.arange(size)) * 1.0, 0.0)


def needed(links: Mapping[int, Tabulated], factors: Sequence[Factor], kept: Scope) -> dict[int, Tabulated]:
    """The functions that the factors or the kept variables rest on."""
    used = {variable for factor in factors for variable in factor.scope}.union(kept)
    needed = {}
    for variable in sorted(links, reverse=True):
        if variable in used:
            needed[variable] = links[variable]
            used.update(links[variable].scope)
    return needed


def gathered(factor: Factor, variable: int, link: Tabulated) -> Factor:
    """The factor with a variable replaced by the function of others that it is."""
    scope = tuple(sorted({*factor.scope, *link.scope} - {variable}))
    index = tuple(
        link.spread(scope) if other == variable else spread(np.arange(length), (other,), scope)
        for other, length in zip(factor.scope, factor.values.shape, strict=True)
    )
    return factor.holding(scope, factor.values[index])


def scattered(factors: list[Factor], variable: int, output: int, link: Tabulated, sizes: Sequence[int]) -> Factor:
    """The product, summed over a variable that `output` is a function of. Each cell is added where the link says."""
    whole = tuple(sorted({*link.scope, *(other for factor in factors for other in factor.scope)}))
    product = summed([*factors, Factor(link.scope, np.ones(link.index.shape), 0.0)], whole)
    scope = tuple(sorted({*whole, output} - {variable}))
    index = tuple(link.spread(whole) if v == output else spread(np.arange(sizes[v]), (v,), whole) for v in scope)
    totals = np.full([sizes[other] for other in scope], -np.inf if product.is_log else 0.0)
    (np.logaddexp if product.is_log else np.add).at(totals, index, product.values)
    if product.is_log:
        result = from_logs(scope, totals)[0]
        result.scale += product.scale
        return result
    return Factor(scope, totals, product.floor - math.log(sizes[variable]), False, product.scale)
