"""Whether an intervention takes units outside the region that the training rows cover."""

from __future__ import annotations

from typing import Any

from butfor.analysis.checks.arms import Treatment
from butfor.analysis.checks.findings import number, percent
from butfor.analysis.checks.overlap import overlap
from butfor.analysis.checks.population import population, read, term_of
from butfor.analysis.checks.training_data import Data
from butfor.modeling.worlds.expressions import Expr

_MOST_OUTSIDE = 0.05  # share of the rows, the same as overlap allows


def extrapolation(data: Data, name: str, value: Any) -> str | None:
    """A caution, if setting a column to a value or a rule leaves many rows with no comparable ones."""
    treatment = Treatment(data, name)
    if not isinstance(value, Expr):
        code = treatment.code(value)
        found = None if code is None else overlap(treatment, [code], treatment.causes(), [population(treatment, ())])
        return found.verdict if found and found.poor else None
    if treatment.labels or (term := term_of(data, value)) is None:
        return None
    (values, seen), (low, high) = read(term, data.rows), treatment.taken[[0, -1]]
    if (share := (seen & ((values < low) | (values > high))).mean()) <= _MOST_OUTSIDE:
        return None
    return (
        f"In {percent(share)} of the rows, {value} lies outside the range of {name}, {number(low)} to {number(high)}. "
        "Their answers rest on the model's extrapolation."
    )
