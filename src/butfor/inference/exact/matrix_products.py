"""Sums of products of large tables, arranged as products of matrices."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import TypeAlias

import numpy as np

from butfor.core.terms.tabulation import Scope, spread
from butfor.utils.backend import NUMPY, Array, Backend

Operand: TypeAlias = tuple[Scope, Array]
_WORTH_A_CALL = 128  # cells of work in each of a batch of matrix products
_MOST_COMPARED = 6  # tables, among which the best pair is sought


def sum_product(operands: list[Operand], kept: Scope, backend: Backend = NUMPY) -> Array:
    """The product of the tables, summed over all but the kept variables."""
    lengths = {v: length for scope, values in operands for v, length in zip(scope, values.shape, strict=True)}
    operands = sorted(operands, key=lambda operand: -operand[1].size)
    while len(operands) > 2:
        scope, values = operands.pop()
        others = range(max(len(operands) - _MOST_COMPARED, 0), len(operands))
        _, at = min([(math.prod([lengths[v] for v in {*scope, *operands[n][0]}]), n) for n in others])
        other, other_values = operands.pop(at)
        union = tuple(sorted({*scope, *other}))
        operands.append((union, spread(values, scope, union) * spread(other_values, other, union)))
        if len(operands) <= _MOST_COMPARED:
            operands.sort(key=lambda operand: -operand[1].size)
    if len(operands) == 1:
        return _without(backend, operands[0], kept, lengths)[1]
    first, second = operands
    wanted = set(kept)
    first = _without(backend, first, wanted.union(second[0]), lengths)
    second = _without(backend, second, wanted.union(first[0]), lengths)
    if kept == first[0] and wanted.issuperset(second[0]):
        return first[1] * spread(second[1], second[0], kept)
    return _pair(backend, first, second, kept, lengths)


def _without(backend: Backend, operand: Operand, wanted: Collection[int], lengths: dict[int, int]) -> Operand:
    """The table summed over the variables that nothing else needs."""
    scope = tuple([variable for variable in operand[0] if variable in wanted])
    if len(scope) == len(operand[0]):
        return operand
    # NumPy's own sum is slow over short axes.
    unwanted = tuple([variable for variable in operand[0] if variable not in wanted])
    ones = np.ones([lengths[variable] for variable in unwanted])
    return scope, _pair(backend, operand, (unwanted, ones), scope, lengths)


def _pair(backend: Backend, first: Operand, second: Operand, kept: Scope, lengths: dict[int, int]) -> Array:
    stored = _as_stored(first)
    own = [variable for variable in stored if variable not in second[0]]
    both = [variable for variable in stored if variable in second[0] and variable in kept]
    inner = [variable for variable in stored if variable in second[0] and variable not in kept]
    other = [variable for variable in _as_stored(second) if variable not in first[0]]
    batch, depth, height, width = (math.prod([lengths[v] for v in group]) for group in (both, inner, own, other))
    if depth * height * width >= _WORTH_A_CALL and depth > 1:
        left = _arranged(first, both + inner + own, (batch, depth, height))
        right = _arranged(second, both + other + inner, (batch, width, depth))
        result, order = right @ left, both + other + own
    elif batch > height:  # the longest axis goes innermost
        left = _arranged(first, inner + own + both, (depth, height, batch))
        right = _arranged(second, inner + other + both, (depth, width, batch))
        result, order = backend.xp.einsum("khb,kwb->whb", left, right), other + own + both
    else:
        left = _arranged(first, inner + both + own, (depth, batch, height))
        right = _arranged(second, inner + other + both, (depth, width, batch))
        result, order = backend.xp.einsum("kbh,kwb->wbh", left, right), other + both + own
    return result.reshape([lengths[variable] for variable in order]).transpose([*map(order.index, kept)])


def _as_stored(operand: Operand) -> list[int]:
    """The variables from the outermost axis in memory to the innermost. Keeping to that order makes copies quick."""
    if not isinstance(operand[1], np.ndarray):  # the compiler chooses
        return list(operand[0])
    return [variable for _, variable in sorted(zip(operand[1].strides, operand[0], strict=True), reverse=True)]


def _arranged(operand: Operand, order: list[int], shape: tuple[int, ...]) -> Array:
    scope, values = operand
    return values.transpose([*map(scope.index, order)]).reshape(shape)
