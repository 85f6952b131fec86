"""Leave-one-out cross-validation by Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry, 2017)."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logsumexp

from butfor.core.data.columns import Rows
from butfor.core.data.posterior import Posterior
from butfor.core.scm import SCM, is_number
from butfor.core.terms.term import FLOAT
from butfor.inference.sampling.pareto import smoothed_weights
from butfor.learning.likelihood.density_leaves import is_of_data, on_rows
from butfor.learning.likelihood.fitted_rows import FittedRows
from butfor.learning.likelihood.studies import Study
from butfor.learning.mcmc.convergence import mixing
from butfor.learning.mcmc.record import Pointwise
from butfor.learning.pointwise.log_likelihood import log_likelihood, of_studies
from butfor.results.comparison import Comparison, LeftOut
from butfor.results.labels import spell
from butfor.utils.errors import ButforError, counted, listing

Fit = tuple[SCM, Posterior]
_FEWEST_DRAWS = 100  # with fewer, the weights have no tail to fit
_MOST_R_HAT = 1.05  # of any point's log likelihood
_NOTED_BIAS = 0.1  # in a score


def compare(fits: Mapping[str, Fit], refits: int) -> Comparison:
    notes = _require_same_data(fits)
    are_unlike = bool(notes)
    found = {name: _checked(name, *fit) for name, fit in fits.items()}
    first = next(iter(found.values()))
    if not all(own.steps is not None and own.has_points_of(first) for own in found.values()):
        found = {name: own.by_row(_rows(fits[name]).count) for name, own in found.items()}
    first = next(iter(found.values()))
    if len(first.rows) < 2:
        raise ButforError(
            "These fits have one row, and cannot all be scored at the same time steps, so nothing can be left out.",
            "Give each observation a row of its own, or draw the series step by step in bf.steps in every model.",
        )
    scores = {name: _left_out(name, fits[name], own, refits, notes) for name, own in found.items()}
    scores = {name: own._replace(is_unreliable=own.is_unreliable | are_unlike) for name, own in scores.items()}
    return Comparison(scores, "row" if first.steps is None else "step", notes)


def _checked(name: str, structure: SCM, posterior: Posterior) -> Pointwise:
    if posterior.count < _FEWEST_DRAWS:
        problem = f"{name!r} has {counted(posterior.count, 'draw')}, which is too few to weigh."
        raise ButforError(problem, f"Keep at least {_FEWEST_DRAWS}.")
    try:
        found = log_likelihood(structure, posterior)
    except ButforError as error:
        raise ButforError(f"In {name!r}: {error.problem}", error.remedy, error.place) from None
    if found.errors is None:
        raise ButforError(
            f"The log likelihood that came with {name!r} may be conditional on its rows' latent variables.",
            "Give the draws alone, with their rows: with_posterior(tree.posterior, data=frame).",
        )
    if (is_ruled_out := ~np.isfinite(found.values).all(axis=(0, 1))).any():
        where = _rows((structure, posterior)).named(np.unique(found.rows[is_ruled_out]))
        raise ButforError(f"Some draws of {name!r} rule out {where}.", "Give the rows that those draws were fitted to.")
    if posterior.is_split and np.nanmax(mixing(found.values).r_hat, initial=1) > _MOST_R_HAT:
        raise ButforError(
            f"The chains of {name!r} keep to different modes, which predict the rows differently.",
            "Rule all but one out in the priors.",
        )
    return found


def _left_out(name: str, fit: Fit, found: Pointwise, refits: int, notes: list[str]) -> LeftOut:
    record, logs = fit[1].record, found.values.reshape(-1, len(found.rows))
    scores, shapes, fitted = np.zeros((3, logs.shape[1]))
    for at in range(logs.shape[1]):
        own = np.ascontiguousarray(logs[:, at])
        weights, shapes[at] = smoothed_weights(-own)
        chances = np.exp(own - own.max())
        scores[at], fitted[at] = np.log([weights @ chances, chances.mean()]) + own.max()
    limit = min(1 - 1 / math.log10(len(logs)), 0.7)
    is_doubtful = shapes > limit
    can_refit = found.steps is None and record.method == "NUTS" and record.can_be_scored
    if can_refit and 0 < is_doubtful.sum() <= refits:
        for at in np.flatnonzero(is_doubtful).tolist():
            if (score := _refitted(fit, found.rows[at])) is not None:
                scores[at], is_doubtful[at] = score, False
        if (is_refitted := (shapes > limit) & ~is_doubtful).any():
            where = _rows(fit).named(found.rows[is_refitted])
            notes.append(f"{name!r} was refitted without each row whose Pareto k is over {limit:.2g}: {where}.")
    if count := int(is_doubtful.sum()):
        where = _rows(fit).named(np.unique(found.rows[is_doubtful]))
        if found.steps is not None:
            where = f"the time {listing(found.steps[is_doubtful].tolist(), 5)} of {where}"
        notes.append(
            f"The score of {name!r} cannot be trusted, and is probably too high: the Pareto k is over {limit:.2g} in "
            f"{where}. Look there for an outlier, or for a parameter that little else informs."
            + f" With refits={count}, each is left out exactly."
            * (can_refit and count > refits)
        )
    assert found.errors is not None
    if (bias := np.square(found.errors).sum()) > _NOTED_BIAS:
        notes.append(f"The latent variables of {name!r} were sampled, which lowers its score by about {bias:.1f}.")
    if record.method not in ("NUTS", "Gibbs", "PMMH"):
        notes.append(f"The draws of {name!r} ({record.method}) are taken for the exact posterior of these rows.")
    return LeftOut(scores, fitted, shapes, is_doubtful)


def _refitted(fit: Fit, row: int) -> float | None:
    """The log density of a row given the others, unless the others cannot be fitted."""
    from butfor.learning.mcmc import fineness
    from butfor.learning.mcmc import fit as fitting

    structure, posterior = fit
    kept, held = [], []
    for study in posterior.record.scored:
        is_held, row = np.arange(study.rows.count) == row, row - study.rows.count
        kept += [_part(study, ~is_held)] if not is_held.all() else []
        held += [_part(study, is_held)] if is_held.any() else []
    try:
        counts = posterior.chains, posterior.count // posterior.chains
        draws = fineness.fine_enough(lambda studies: fitting.fit(studies, *counts, 0), kept).flat
        logs = of_studies(FittedRows(structure, draws, kept[0]), held, may_step=False).values.ravel()
    except ButforError:
        return None
    return float(logsumexp(logs) - math.log(len(logs)))


def _part(study: Study, is_in: np.ndarray) -> Study:
    assigned = {name: flags[is_in] for name, flags in study.assigned.items()}
    return replace(study, rows=study.rows.take(np.flatnonzero(is_in)), assigned=assigned)


def _rows(fit: Fit) -> Rows:
    assert fit[1].rows
    return fit[1].rows


def _require_same_data(fits: Mapping[str, Fit]) -> list[str]:
    """Scores are comparable only if they are of the same cells. Returns notes on those that are on other scales."""
    for name, (_, posterior) in fits.items():
        if not posterior.rows:
            raise ButforError(f"{name!r} has draws, and no rows.", "Give `with_posterior` the fitted rows as `data`.")
    (first, fit), *others = fits.items()
    notes, scored, densities = [], _scored(fit), _densities(fit)
    for name, other in others:
        pair, remedy = f"{first!r} and {name!r}", "Fit every model to the same rows, in the same order."
        if _rows(fit).count != _rows(other).count:
            raise ButforError(f"{pair} were fitted to {_rows(fit).count:,} and {_rows(other).count:,} rows.", remedy)
        if differing := scored.keys() ^ (own := _scored(other)).keys():
            raise ButforError(
                f"{pair} do not predict the same columns: only one of them scores {listing(sorted(differing))}.",
                "Make each such column a bf.covariate in every model, or give it a distribution in every model.",
            )
        for column in (column for column in _rows(fit).columns if column in _rows(other).columns):
            cells, theirs = _cells(fit, column), _cells(other, column)
            is_same = np.zeros(len(cells), bool)
            if cells.shape == theirs.shape:
                is_same = (cells == theirs).reshape(len(cells), -1).all(axis=1) & (
                    scored.get(column) == own.get(column)
                )
            if not is_same.all():
                where = _rows(fit).named(np.flatnonzero(~is_same))
                raise ButforError(f"{pair} differ in {column!r}, or in whether it was set, in {where}.", remedy)
        unlike = [column for column in scored if _has_density(fit, column) != _has_density(other, column)]
        differs = np.flatnonzero(np.abs(densities - _densities(other)) > 0)
        if unlike or len(differs):
            where = listing(unlike) if unlike else _rows(fit).named(differs)
            notes.append(
                f"{pair} give {where} a density and a probability, so their scores differ by the choice of units. "
                "Censor or round the column alike in both."
            )
    return notes


def _scored(fit: Fit) -> dict[str, np.ndarray]:
    """The columns that a fit predicts, and in which rows."""
    (structure, posterior), rows = fit, _rows(fit)
    found = {name: np.ones(rows.count, bool) for name in rows.observed if structure[name].role != "covariate"}
    for main in posterior.record.scored[:1]:
        for name in found.keys() & main.assigned:
            found[name][: main.rows.count] = ~main.assigned[name]
    return {name: flags for name, flags in found.items() if flags.any()}


def _cells(fit: Fit, name: str) -> np.ndarray:
    """A column as its user would read it, with None in empty cells. Series end where the longest does."""
    column, labels = _rows(fit).columns[name], fit[0][name].domain.labels
    cells: Any = column.values.astype(object)
    if labels:
        cells = np.array([label if is_number(label) else spell(label) for label in labels], object)[column.values]
    cells = cells if column.empty is None else np.where(column.empty, np.array(None), cells)
    return cells[:, : np.nonzero(column.seen)[1].max(initial=0) + 1] if cells.ndim > 1 else cells


def _has_density(fit: Fit, name: str) -> bool:
    return fit[0][name].domain.dtype == FLOAT and not fit[0][name].domain.states


def _densities(fit: Fit) -> np.ndarray:
    """How many each row's likelihood is made of, or NaN where the data alone do not say."""
    (structure, posterior), found = fit, np.full(_rows(fit).count, np.nan)
    for study in posterior.record.scored[:1]:
        for cohort in () if any(map(study.draws_each_step, study.rows.columns)) else study.cohorts():
            if is_of_data(order := FittedRows(structure, posterior.flat, study).scored(cohort).order):
                (found[cohort.positions],) = on_rows([order], study.data, cohort.positions)
    return found
