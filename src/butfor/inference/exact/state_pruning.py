"""Arc consistency (Mackworth, 1977): a state that some factor rules out is dropped from all of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from butfor.core.terms.tabulation import Scope
from butfor.inference.exact.factors import Factor


def narrowed(factors: Sequence[Factor], sizes: Sequence[int], kept: Scope) -> tuple[list[Factor], list[int]]:
    """Factors with the same sum over fewer states, and how many each variable has left. The kept have all theirs."""
    factors, sizes = list(factors), list(sizes)
    holders: defaultdict[int, list[int]] = defaultdict(list)
    for number, factor in enumerate(factors):
        for variable in factor.scope:
            holders[variable].append(number)
    waiting = set(range(len(factors)))
    while waiting:
        factor = factors[number := waiting.pop()]
        possible = factor.values > (-np.inf if factor.is_log else 0)
        if possible.all():
            continue
        if not possible.any():
            return [Factor((), np.zeros(()), 0.0)], sizes
        for axis, variable in enumerate(factor.scope):
            left = np.asarray(possible.swapaxes(0, axis).reshape(possible.shape[axis], -1).any(axis=1))
            if variable in kept or left.all():
                continue
            sizes[variable] = int(left.sum())
            for other in holders[variable]:
                factors[other] = _restricted(factors[other], variable, left)
                if other != number:
                    waiting.add(other)
    return factors, sizes


def _restricted(factor: Factor, variable: int, left: np.ndarray) -> Factor:
    axis = factor.scope.index(variable)
    values = factor.values.compress(left, axis)
    if values.shape[axis] > 1:
        return factor.holding(factor.scope, values)
    return factor.holding(factor.scope[:axis] + factor.scope[axis + 1 :], values.squeeze(axis))
