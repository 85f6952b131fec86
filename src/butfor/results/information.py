"""Measures of a table: entropy, mutual information, independence and the most probable state."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from butfor.utils.errors import ButforError, suggest

if TYPE_CHECKING:
    from butfor.results.table import Table

_ROUNDING = 1e-9  # of a probability


def _probabilities(table: Table) -> np.ndarray:
    """The cells, summing to 1 under each condition even if a look-up has pinned some outcomes."""
    with np.errstate(invalid="ignore"):
        return table.values / table.values.sum(axis=tuple(range(table.outcomes)), keepdims=True)


def _total(table: Table, terms: np.ndarray, base: float) -> Any:
    total = np.maximum(terms.sum(axis=tuple(range(table.outcomes))) / math.log(base), 0.0) + 0.0
    return total if table.by else float(total)


def entropy(table: Table, base: float) -> Any:
    joint = _probabilities(table)
    return _total(table, -joint * np.log(np.where(joint > 0, joint, 1.0)), base)


def _numbers(table: Table, axes: object) -> set[int]:
    found = set()
    for axis in axes if isinstance(axes, list | tuple) else [axes]:
        if not isinstance(axis, int) and str(axis) not in table.names:
            raise ButforError(f"{table.name} has no axis {str(axis)!r}.", suggest(str(axis), table.names, "axes"))
        found.add(axis if isinstance(axis, int) else table.names.index(str(axis)))
    return found


def _joint_and_product(table: Table, axes: tuple[object, ...], given: object) -> tuple[np.ndarray, np.ndarray]:
    """P(a, b, given), and what it would be if a and b were independent given the rest."""
    outcomes = set(range(table.outcomes))
    known = _numbers(table, given) & outcomes
    groups = [_numbers(table, group) for group in axes or sorted(outcomes - known)]
    if len(groups) != 2 or not groups[0] | groups[1] <= outcomes - known or groups[0] & groups[1]:
        raise ButforError(
            f"This needs two separate outcomes of {table.name}, neither of them given.",
            'Name them: ("a", "b", given="z").',
        )
    joint = _probabilities(table)

    def marginal(kept: set[int]) -> np.ndarray:
        return joint.sum(axis=tuple(outcomes - kept - known), keepdims=True)

    stratum = marginal(set())
    first, second = groups
    return marginal(first | second), marginal(first) / np.where(stratum > 0, stratum, 1.0) * marginal(second)


def mutual_information(table: Table, axes: tuple[object, ...], given: object, base: float) -> Any:
    joint, product = _joint_and_product(table, axes, given)
    ratio = np.divide(joint, product, out=np.ones(joint.shape), where=(joint > 0) & (product > 0))
    return _total(table, joint * np.log(ratio), base)


def independent(table: Table, axes: tuple[object, ...], given: object) -> bool:
    if not table.exact:
        raise ButforError(
            "A sampled table cannot show that two variables are exactly independent.",
            "Use `model.graph.separated`, or look at the size of `mutual_information`.",
        )
    joint, product = _joint_and_product(table, axes, given)
    return not (np.abs(joint - product) > _ROUNDING * np.maximum(joint, product)).any()


def most_probable(table: Table) -> Any:
    def key(labels: Any) -> Any:
        return labels[0] if len(labels) == 1 else tuple(labels)

    outcomes, shape = table.labels[: table.outcomes], table.values.shape[: table.outcomes]
    found = {}
    columns = table.values.reshape(math.prod(shape), -1).T
    for condition, cells in zip(itertools.product(*table.labels[table.outcomes :]), columns, strict=True):
        if not np.isnan(cells).any():
            place = np.unravel_index(np.argmax(cells >= cells.max() * (1 - 1e-12)), shape)
            found[key(condition)] = key([labels[at] for labels, at in zip(outcomes, place, strict=True)])
    return found if table.by else found[()]
