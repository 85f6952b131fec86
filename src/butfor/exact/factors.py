"""Factors, and products of them that never underflow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from butfor.terms.tabulation import Scope, spread

_SAFE_FLOOR = -690.0  # the log of a float that still has all its digits
_MATRIX_PRODUCT_ABOVE = 20_000  # cells, from which einsum's search for one pays


@dataclass(eq=False, slots=True)
class Factor:
    """Numbers between 0 and 1 over some variables; their logs, where they span more than floats can."""

    scope: Scope
    values: np.ndarray
    floor: float  # at most the log of the least positive value
    is_log: bool = False

    @property
    def logs(self) -> np.ndarray:
        return self.values if self.is_log else np.log(self.values)

    def tighten(self) -> None:
        if not self.is_log:
            self.floor = math.log(self.values.min(where=self.values > 0, initial=1.0))


def from_values(scope: Scope, values: np.ndarray, floor: float | None = None) -> tuple[Factor, float]:
    """A factor, and the log of what was divided out of it."""
    top = float(values.max())
    if top == 0:
        return Factor(scope, values, 0.0), -math.inf
    factor = Factor(scope, values / top, 0.0 if floor is None else min(floor - math.log(top), 0.0))
    if floor is None:
        factor.tighten()
    return factor, math.log(top)


def from_logs(scope: Scope, logs: np.ndarray) -> tuple[Factor, float]:
    top = float(logs.max())
    if top == -math.inf:
        return Factor(scope, np.zeros(logs.shape), 0.0), top
    logs = np.asarray(logs - top)
    floor = float(logs.min(where=logs > -np.inf, initial=0.0))
    return Factor(scope, logs, floor, True) if floor < _SAFE_FLOOR else Factor(scope, np.exp(logs), floor), top


def contract(factors: Sequence[Factor], kept: Scope) -> tuple[Factor, float]:
    """The product of the factors, summed over all but the kept variables."""
    floor = sum([factor.floor for factor in factors])
    if floor < _SAFE_FLOOR:
        for factor in factors:
            factor.tighten()
        floor = sum([factor.floor for factor in factors])
        if floor < _SAFE_FLOOR:
            return _contract_logs(factors, kept)
    *smaller, largest = sorted(factors, key=lambda factor: factor.values.size)
    scope: Scope = ()
    product: np.ndarray = np.ones(())
    for factor in smaller:
        union = tuple(sorted({*scope, *factor.scope}))
        scope, product = union, spread(product, scope, union) * spread(factor.values, factor.scope, union)
    axis = {variable: number for number, variable in enumerate({*scope, *largest.scope})}
    values = np.einsum(
        product,
        [axis[variable] for variable in scope],
        largest.values,
        [axis[variable] for variable in largest.scope],
        [axis[variable] for variable in kept],
        optimize=product.size * largest.values.size > _MATRIX_PRODUCT_ABOVE,
    )
    return from_values(kept, np.asarray(values), floor)


def _contract_logs(factors: Sequence[Factor], kept: Scope) -> tuple[Factor, float]:
    scope = tuple(sorted({variable for factor in factors for variable in factor.scope}))
    logs = np.asarray(sum(spread(factor.logs, factor.scope, scope) for factor in factors))
    summed = tuple(axis for axis, variable in enumerate(scope) if variable not in kept)
    top = np.maximum(logs.max(axis=summed, keepdims=True), np.finfo(float).min)
    return from_logs(kept, np.asarray(np.log(np.exp(logs - top).sum(axis=summed)) + top.squeeze(summed)))
