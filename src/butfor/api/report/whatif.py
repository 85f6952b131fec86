"""A table with each row's counterfactuals beside its own columns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from butfor.analysis.checks.extrapolation import extrapolation
from butfor.analysis.checks.training_data import Data
from butfor.api.report.study import ObservationalStudy
from butfor.results.estimate import require_level
from butfor.results.indexed import Indexed
from butfor.results.labels import distinct, spell
from butfor.results.rowwise import RowTable
from butfor.utils.errors import ButforError, listing

_DIGITS = 12  # of a float's 16, which leaves four for rounding errors to gather in


def counterfactuals(
    study: ObservationalStudy, settings: Mapping[str, Any], outcomes: Sequence[str] | None, level: float, seed: int
) -> tuple[pd.DataFrame, list[str]]:
    """The new columns, named apart from the table's own, and the answers' notes."""
    require_level(level)
    graph, targets = study.graph, list(settings)
    outcomes = graph.known(outcomes or [name for name in graph.descendants(targets) if name not in graph.hidden])
    if not outcomes:
        raise ButforError(f"No arrow leaves {listing(targets)}, so nothing else would change.", "Draw its effects.")
    graph.require_observed(outcomes)
    fitted = study.fit(targets, seed)
    supposed, data = fitted.units(study.columns).do(settings), Data.of(fitted._structure, fitted._fitted("whatif"))
    columns = list[tuple[str, Any]]()
    notes = [caution for name, value in settings.items() if (caution := extrapolation(data, name, value))]
    for name in outcomes:
        answer = supposed.table(name, seed=seed) if study.labels(name) else supposed.mean(name, seed=seed)
        assert isinstance(answer, Indexed | RowTable)
        columns += _columns(f"{name}_whatif", answer, level)
        notes += answer.notes
    names = distinct((name for name, _ in columns), reserved=study.frame.columns)
    added = {name: _rounded(values) for name, (_, values) in zip(names, columns, strict=True)}
    return pd.DataFrame(added, index=study.frame.index), list(dict.fromkeys(notes))


def _rounded(values: np.ndarray) -> np.ndarray:
    """Without the last bits, in which a value that was solved for and worked out again differs from itself."""
    return np.array([float(f"{value:.{_DIGITS}g}") for value in values.tolist()])


def _columns(title: str, answer: Indexed | RowTable, level: float) -> Iterator[tuple[str, Any]]:
    if isinstance(answer, RowTable):
        for label, chances in zip(answer.labels[0], answer.values.T, strict=True):
            yield f"{title}_p_{spell(label)}", chances
    else:
        low, high = answer.interval(level)
        yield from ((title, answer.value), (f"{title}_low", low), (f"{title}_high", high))
