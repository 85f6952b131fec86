"""The migration of `from_graph`'s draws from files with no format mark, which hold coefficients and no equations.

Each coefficient has a label that names its term. The terms are made again from those and the rows, and the mechanisms
are fitted on them for what such a file never held: the shape and the spread of the noise.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from butfor.inference.posing.column_binding import number_of
from butfor.learning.mcmc import arviz_io
from butfor.learning.regression.bases import Smooth
from butfor.learning.regression.design_matrix import Design
from butfor.learning.regression.factorization import Factorisation
from butfor.learning.regression.features import Feature, InputColumns, Products
from butfor.learning.regression.fitted_scm import Regressed
from butfor.learning.regression.fitter import Fitter
from butfor.learning.regression.kinds import TrainingSample, read_sample
from butfor.learning.regression.readers import Levels, Steps
from butfor.learning.regression.spline_learner import SplineLearner

NOISE = ("scale", "shape")  # the parameters that such a file may lack
_MOST_STEPS, _MOST_CODES = 50, 150  # of one input: among its quantiles, and between its distinct values


class _UnknownTerm(Exception):
    """A label names no term of these rows."""


def migrated(structure: Regressed, given: Any) -> Regressed:
    """The model on the terms of these draws. It is the same one if it has those, or if they are not of its rows."""
    stored, fitter = arviz_io.stored_names(structure), structure.fitter
    tables = {
        (name, key): given[stored[title]]
        for (name, key), title in structure.titles.items()
        if title in structure.element_labels and stored[title] in given and hasattr(given, "coords")
    }
    labels = {key: [*map(str, table[table.dims[-1]].values)] for key, table in tables.items()}
    if all({*labels[key]} == {*structure.element_labels[structure.titles[key]]} for key in tables):
        if not tables or all(stored[title] in given or key in NOISE for (_, key), title in structure.titles.items()):
            return structure
    sample = _with_numbers(fitter.sample, {label for own in labels.values() for label in own})
    own = Fitter(sample, fitter.graph, fitter.treatments, fitter.formulas, fitter.seed, fitter.notes)
    own.picks_rows = False
    for name, key in tables:
        if name not in fitter.formulas:
            mean = tables[name, "mean"].mean(("chain", "draw")).values if (name, "mean") in tables else None
            own.learners[name] = partial(_OnStoredTerms, labels=labels[name, key], mean=mean)
    try:
        return own.fit_factors(Factorisation(fitter.graph))[0]
    except _UnknownTerm:
        return structure


def _with_numbers(sample: TrainingSample, labels: Collection[str]) -> TrainingSample:
    """Text that spells numbers is now labels. Where a term is such a column's line, it was read as those numbers."""
    kinds, columns = dict(sample.kinds), dict(sample.rows.columns)
    for name, kind in sample.kinds.items():
        if kind.name == "labelled" and name in labels:
            numbers = np.array([number_of(state) for state in kind.domain.states or ()], float)[columns[name].values]
            own = read_sample({name: np.where(sample.seen(name), numbers, np.nan)}, [name])
            kinds[name], columns[name] = own.kinds[name], own.rows.columns[name]
    return sample if kinds == sample.kinds else TrainingSample(kinds, replace(sample.rows, columns=columns))


class _OnStoredTerms(SplineLearner):
    """`mean` is the posterior mean of a mean's coefficients, which tells its link."""

    absorbed = ()

    def __init__(
        self, fitter: Fitter, name: str, inputs: tuple[str, ...], labels: Sequence[str], mean: np.ndarray | None
    ) -> None:
        super().__init__(fitter, name, inputs)
        self.inputs, self._labels, self._mean = inputs, labels, mean

    @cached_property
    def basis(self) -> Products:
        smooth, sample = self._smooth, self.fitter.sample
        sources, singles = _with_steps(smooth, self._labels)
        places = {feature.label: place for place, feature in enumerate(singles)}
        known = {frozenset(row) - {0}: one for row, one in zip(smooth.factors.tolist(), smooth.features, strict=True)}
        terms = []
        for label in self._labels:
            splits = ([label[: at.start()], label[at.start() + 3 :]] for at in re.finditer("(?= x )", label))
            if not (parts := next((own for own in ([label], *splits) if places.keys() >= {*own}), None)):
                raise _UnknownTerm
            own = [places[part] for part in parts]
            inputs = frozenset().union(*(singles[place].inputs for place in own))
            product = Feature(label, inputs, "pairs", str(sorted(inputs)))
            terms.append(
                (own, known.get(frozenset(own), product)._replace(label=label) if own[1:] else singles[own[0]])
            )
        order = sorted(range(len(terms)), key=lambda at: terms[at][1][2:4])
        basis = Products(sources, *zip(*(terms[at] for at in order), strict=True))
        if self._mean is not None:
            columns = sample.filled(self.name, *self.inputs)
            rows = sample.seen(self.name) & (columns[self.name] != 0)  # a hurdle's mean is that of the others
            design = Design(basis, [columns[name][rows] for name in self.inputs], int(rows.sum()))
            predictor, outcome = design.times(self._mean[order]), columns[self.name][rows]
            straight, curved = (
                np.median(np.abs(outcome - fitted)) for fitted in (predictor, np.exp(predictor.clip(max=99)))
            )
            basis.link = "log" if curved < straight and sample.observed(self.name).min() >= 0 else "identity"
        return basis


def _with_steps(smooth: Smooth, labels: Sequence[str]) -> tuple[list[InputColumns], list[Feature]]:
    """The smooth basis's singles, and an indicator of each interval of the numbers that have steps among the labels."""
    sources = list(smooth.sources)
    singles = [smooth.single(place) for place in range(1 + sum(len(source.places) for source in sources))]
    for at, one in enumerate(smooth.inputs):
        if f"step 1 of {one.name}" in labels:
            counts = np.bincount(np.searchsorted(cuts := _cuts(one.observed), one.observed))
            steps = Steps(cuts, Levels(np.arange(len(counts)), counts / counts.sum()))
            sources.append(InputColumns(at, steps, list(range(len(singles), len(singles) + len(counts)))))
            names = [f"step {number + 1} of {one.name}" for number in range(len(counts))]
            singles += [Feature(name, frozenset([at]), "steps", one.name) for name in names]
    return sources, singles


def _cuts(values: np.ndarray) -> np.ndarray:
    """Between a number's values if they repeat enough, or else among its quantiles."""
    distinct = np.unique(values).astype(float)
    between = (distinct[1:] + distinct[:-1]) / 2
    if len(distinct) <= min(_MOST_CODES, len(values) // 5):
        return between
    levels = np.linspace(0, 1, min(_MOST_STEPS, len(values) // 20) + 1)[1:-1]
    ends = np.quantile(values.astype(float), levels, method="lower")
    return between[np.unique(np.searchsorted(between, ends[ends < distinct[-1]]))]
