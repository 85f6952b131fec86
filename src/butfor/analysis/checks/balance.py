"""Covariate balance before and after weighting, as standardised mean differences (Austin, 2009) or correlations."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from butfor.analysis.checks.conventional import CompleteCases

BALANCED = 0.1  # the customary limit, for either measure
_MOST_LISTED = 8  # labels that each get a line


class Imbalance(NamedTuple):
    """Of a number, of one `label` of a column, or of all its `labels` together. Each pair is before and after."""

    name: str
    label: Any
    labels: int | None
    means: list[list[float]] | None  # in each arm
    differences: list[float]


def balance(cases: CompleteCases, weights: np.ndarray | None) -> Iterator[Imbalance]:
    """Without weights, there is only what comes before."""
    both = [np.ones(len(cases.positions)), *([] if weights is None else [weights])]
    for name in cases.given:
        domain, values = cases.data.structure[name].domain, cases.data.rows.columns[name].values[cases.positions]
        states, is_labelled = domain.states or (), cases.data.is_labelled(name)
        if cases.data.has_many_labels(name) or (is_labelled and len(states) > _MOST_LISTED):
            codes = np.unique(values, return_inverse=True)[1]
            yield Imbalance(name, None, int(codes.max()) + 1, None, [_of_labels(cases, codes, own) for own in both])
        elif is_labelled or len(states) == 2:
            for state, held in list(zip(states, domain.held(states), strict=True))[len(states) == 2 :]:
                yield Imbalance(name, state, None, *_of_number(cases, (values == held).astype(float), both))
        else:
            yield Imbalance(name, None, None, *_of_number(cases, values.astype(float), both))


def _of_number(cases: CompleteCases, values: np.ndarray, both: list[np.ndarray]) -> tuple[Any, list[float]]:
    """Both differences are over the spread before weighting, so that only a change in the means shows."""
    if cases.is_dose:
        matrices = [np.cov(values, cases.doses, aweights=own) for own in both]
        return None, [float(one[0, 1] / (np.sqrt(one[0, 0] * one[1, 1]) or 1)) for one in matrices]
    means = [[float(np.average(values[arm], weights=own[arm])) for arm in cases.arms] for own in both]
    spread = np.sqrt(np.mean([values[arm].var(ddof=1) for arm in cases.arms])) or values.std() or 1.0
    return means, [float((second - first) / spread) for first, second in means]


def _of_labels(cases: CompleteCases, codes: np.ndarray, weights: np.ndarray) -> float:
    """The largest that any scoring of the labels would give."""
    if cases.is_dose:
        doses, totals = cases.doses - np.average(cases.doses, weights=weights), np.bincount(codes, weights)
        return float(np.sqrt(np.sum(np.bincount(codes, weights * doses) ** 2 / totals) / (weights @ doses**2)))
    first, second = (np.bincount(codes, weights * arm) / (weights @ arm) for arm in cases.arms)
    return float(np.sqrt(np.sum(2 * (second - first) ** 2 / np.maximum(first + second, 1e-300))))
