"""Finding the column and the rows that a model cannot have produced."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from butfor.errors import ButforError
from butfor.fitting.joint import Joint, Scored
from butfor.fitting.leaves import Coordinate, Datum, Dependence, by_row, on_rows
from butfor.structure import Check, Variable
from butfor.terms.chance import Noise
from butfor.terms.term import Term, leaves
from butfor.terms.text import number_text

_SPREADS = np.tile([0.3, 1.0, 1.0, 3.0, 8.0], 8)


def check_rows(scored: Scored, rests: Dependence) -> None:
    """Raise the first of the model's checks that the data alone fail."""
    cohort = scored.cohort
    for check in scored.checks:
        if rests.is_known(check.failed) and not check.failed.always(False):
            (failed,) = on_rows([check.failed], cohort.study.data, cohort.positions)
            if failed.any():
                raise _failure(scored, check, cohort.positions[by_row(failed)])


def explanation(joint: Joint) -> ButforError:
    """Why no values of the unknowns give the data a positive density. Each column is tried at random ones."""
    for scored in joint.scored:
        for check in scored.checks:
            rows = _always(scored, check.failed, lambda failed: failed)
            if len(rows):
                return _failure(scored, check, rows)
        for name, log in scored.columns.items():
            rows = _always(scored, log, lambda found: ~np.isfinite(found))
            if len(rows):
                return _outside(scored, joint.structure[name], rows)
    return ButforError(
        "No values of the parameters were found that make all rows possible at once.",
        "Check that each prior keeps its parameter in range, and that the priors suit the scale of the data.",
    )


def _always(scored: Scored, term: Term, is_bad: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    rows, random = scored.cohort.positions, np.random.default_rng(0)
    for spread in _SPREADS:
        if len(rows):
            (found,) = on_rows([term], scored.cohort.study.data, rows, _guess([term], spread, random))
            rows = rows[by_row(is_bad(found))]
    return rows


def _guess(terms: list[Term], spread: float, random: np.random.Generator) -> dict[Term, np.ndarray]:
    return {
        leaf: spread * random.standard_normal((1, *leaf.shape)) * (getattr(leaf.op, "aspect", "position") == "position")
        for leaf in leaves(terms, Coordinate | Noise)  # type: ignore[arg-type]
    }


def _failure(scored: Scored, check: Check, rows: np.ndarray) -> ButforError:
    study = scored.cohort.study
    (shown,) = on_rows([check.shown], study.data, rows[:1], _guess([check.shown], 0.3, np.random.default_rng(0)))
    error = check.error(shown[0])
    columns = dict.fromkeys(leaf.op.name for leaf in leaves(check.terms, Datum))  # type: ignore[attr-defined]
    read = f", reading {', '.join(map(repr, columns))}" if columns else ""
    return ButforError(f"{error.problem} That is in {study.named(rows)}{read}.", error.remedy, error.place)


def _outside(scored: Scored, variable: Variable, rows: np.ndarray) -> ButforError:
    study, labels = scored.cohort.study, variable.domain.labels
    value = study.rows.columns[variable.name].values[rows[0]]
    shown = repr(labels[int(value)]) if labels and not value.shape else number_text(np.asarray(value))
    laws = " or ".join(dict.fromkeys(clause.law for clause in variable.clauses if clause.law))
    if variable.name in study.scene.current.overrides:
        source, remedy = "the intervention on it", "Correct those cells, or the intervention."
    elif laws:
        source, remedy = f"its law ({laws})", "Correct those cells, empty them, or choose a law that covers them."
    else:
        source, remedy = "its definition", "Drop the column, or give it noise of its own with bf.sample."
    problem = f"The column {variable.name!r} has {shown}, which {source} cannot give, in {study.named(rows)}."
    return ButforError(problem, remedy, variable.place)
