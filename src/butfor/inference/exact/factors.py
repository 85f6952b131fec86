"""Factors, and products of them that never underflow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from butfor.core.terms.tabulation import Scope, spread
from butfor.inference.exact.matrix_products import sum_product
from butfor.utils.workers import checkpoint

_SAFE_FLOOR = -690.0  # the log of a float that still has all its digits
_EINSUM_LABELS = 52  # NumPy's limit
_EINSUM_OPERANDS = 12  # einsum reads them all for every cell, so more are multiplied in pairs
_ALL = slice(None)
_MATRIX_PRODUCT_ABOVE = 6000  # cells, from which rearranging the tables for one pays


@dataclass(eq=False, slots=True)
class Factor:
    """Numbers over some variables, times exp(`scale`); their logs, where they span more than floats can."""

    scope: Scope
    values: np.ndarray
    floor: float  # every positive value lies between exp(floor) and exp(-floor)
    is_log: bool = False
    scale: float = 0.0

    @property
    def logs(self) -> np.ndarray:
        if self.is_log:
            return self.values
        with np.errstate(divide="ignore"):
            return np.log(self.values)

    def holding(self, scope: Scope, values: np.ndarray) -> Factor:
        """A factor of some of the same numbers."""
        return Factor(scope, values, self.floor, self.is_log, self.scale)

    def normalised(self, axes: tuple[int, ...] | None = None, empty: float = math.nan) -> np.ndarray:
        """The values divided by their sum over these axes, or over all. They are `empty` where that sum is 0."""
        if axes is None and not self.is_log:
            return self.values / np.add.reduce(self.values, None)
        with np.errstate(invalid="ignore"):
            values = np.exp(self.values - self.values.max(axes, keepdims=True)) if self.is_log else self.values
            totals = values.sum(axes, keepdims=True)
            return np.divide(values, totals, out=np.full(values.shape, empty), where=totals > 0)

    def rescaled(self) -> Factor:
        """The same factor, with 1 as its largest value and a floor that is tight."""
        result = (from_logs if self.is_log else from_values)(self.scope, self.values)[0]
        result.scale += self.scale
        return result


def unscaled(scope: Scope, values: np.ndarray) -> Factor:
    """A factor of probabilities, just as they are."""
    floor = math.log((values + (values == 0)).min(initial=1.0))
    return Factor(scope, values, floor) if floor > _SAFE_FLOOR else from_values(scope, values)[0]


def from_values(scope: Scope, values: np.ndarray) -> tuple[Factor, float]:
    """A factor, and the log of what was divided out of it."""
    top = float(values.max())
    if top == 0:
        return Factor(scope, values, 0.0), -math.inf
    scale = math.log(top)
    floor = math.log((values + top * (values == 0)).min()) - scale
    if floor < _SAFE_FLOOR:
        with np.errstate(divide="ignore"):
            return from_logs(scope, np.log(values))
    return Factor(scope, np.asarray(values / top), floor, False, scale), scale


def from_logs(scope: Scope, logs: np.ndarray) -> tuple[Factor, float]:
    top = float(logs.max())
    if top == -math.inf:
        return Factor(scope, np.zeros(logs.shape), 0.0), top
    logs = np.asarray(logs - top)
    floor = float(logs.min(where=logs > -np.inf, initial=0.0))
    is_log = floor < _SAFE_FLOOR
    return Factor(scope, logs if is_log else np.asarray(np.exp(logs)), floor, is_log, top), top


def summed(factors: Sequence[Factor], kept: Scope) -> Factor:
    """`multiply`, for callers that have not yet measured the product."""
    lengths = {v: length for factor in factors for v, length in zip(factor.scope, factor.values.shape, strict=True)}
    return multiply(factors, sorted(lengths), math.prod(lengths.values()), kept)


def multiply(factors: Sequence[Factor], whole: list[int], cells: int, kept: Scope) -> Factor:
    """The product of the factors, which has `cells` over the sorted variables `whole`, summed over all but some.

    Tables are rescaled only when the floors say that the product might leave the range of floats.
    """
    floor, scale = -math.log(cells), 0.0
    for factor in factors:
        floor += factor.floor
        scale += factor.scale
    if floor < _SAFE_FLOOR:
        factors = [factor.rescaled() for factor in factors]
        floor = sum([factor.floor for factor in factors]) - math.log(cells)
        scale = sum([factor.scale for factor in factors])
        if floor < _SAFE_FLOOR:
            result = _multiply_logs(factors, tuple(whole), kept)
            result.scale += scale
            return result
    if cells > _MATRIX_PRODUCT_ABOVE or len(factors) > _EINSUM_OPERANDS:
        checkpoint()
        return Factor(kept, sum_product([(f.scope, f.values) for f in factors], kept), floor, False, scale)
    operands: list[Any] = []
    if not whole or whole[-1] < _EINSUM_LABELS:
        for factor in factors:
            operands += factor.values, factor.scope
        return Factor(kept, np.einsum(*operands, kept), floor, False, scale)
    label = whole.index
    for factor in factors:
        operands += factor.values, [*map(label, factor.scope)]
    return Factor(kept, np.einsum(*operands, [*map(label, kept)]), floor, False, scale)


def _multiply_logs(factors: Sequence[Factor], whole: Scope, kept: Scope) -> Factor:
    logs = np.asarray(sum(spread(factor.logs, factor.scope, whole) for factor in factors))
    axes = tuple(axis for axis, variable in enumerate(whole) if variable not in kept)
    top = np.maximum(logs.max(axis=axes, keepdims=True), np.finfo(float).min)
    with np.errstate(divide="ignore", over="ignore"):
        return from_logs(kept, np.asarray(np.log(np.exp(logs - top).sum(axis=axes)) + top.squeeze(axes)))[0]


def sliced(factor: Factor, states: dict[int, int]) -> Factor:
    """The factor where some variables are known to take these states."""
    scope = []
    index: list[Any] = []
    for variable in factor.scope:
        if variable in states:
            index.append(states[variable])
        else:
            scope.append(variable)
            index.append(_ALL)
    return Factor(tuple(scope), np.asarray(factor.values[tuple(index)]), factor.floor, factor.is_log, factor.scale)


def renumbered(factor: Factor, numbers: Sequence[int]) -> Factor:
    """The factor with its leading axes standing for other variables."""
    axes = [*sorted(range(len(numbers)), key=numbers.__getitem__), *range(len(numbers), factor.values.ndim)]
    return factor.holding(tuple(sorted(numbers)), factor.values.transpose(axes).copy())
