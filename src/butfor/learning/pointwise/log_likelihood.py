"""The pointwise log likelihood of a posterior: by row, or by time step where the rows hold series."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from butfor.core.data.columns import Column
from butfor.core.data.posterior import Posterior
from butfor.core.scm import SCM
from butfor.core.terms import ops
from butfor.core.terms.term import Term
from butfor.inference.abduction.weights import ZERO
from butfor.inference.posing.story import Scene
from butfor.inference.state_space.forward_backward import by_prefix
from butfor.learning.likelihood.fitted_rows import FittedRows, tiles
from butfor.learning.likelihood.studies import Cohort, Study
from butfor.learning.likelihood.unobserved_end import without_unobserved_end
from butfor.learning.mcmc.record import Pointwise
from butfor.learning.pointwise.by_row import MOST_DIMENSIONS, WORST_ERROR, Logs, by_row
from butfor.learning.pointwise.by_step import SeriesFilter
from butfor.modeling.dynamics.markov_chain import looped
from butfor.utils.errors import ButforError
from butfor.utils.workers import in_parallel

_CHECKED_DRAWS, _CUT_OFF_ERROR = 16, 0.01  # under which a sum is doubled, until no row's log likelihood moves by more
_FILTERED_STEP, _PREFIXED_STEPS = 8, 10  # one costs so many integrals over one number, and so many cost one
_INTEGRATED: weakref.WeakKeyDictionary[Posterior, Pointwise] = weakref.WeakKeyDictionary()


def log_likelihood(structure: SCM, posterior: Posterior) -> Pointwise:
    record = posterior.record
    if record.log_likelihood:
        return record.log_likelihood()
    if posterior in _INTEGRATED:
        return _INTEGRATED[posterior]
    if not record.can_be_scored:
        raise ButforError(
            "This posterior has no log likelihood: the rows that it was fitted to are not all known, or a regression "
            "has imputed some of their cells.",
            "Open a saved fit without `data`, give bare draws the rows that they came from as `data`, or fit again.",
        )
    studies = without_unobserved_end(record.scored)
    found = of_studies(FittedRows(studies[0].scene.structure, posterior.flat, studies[0]), studies)
    found = replace(found, values=found.values.reshape(posterior.chains, -1, len(found.rows)))
    if found.steps is not None or np.any(found.errors):  # the rest are sooner redone than worth their room
        _INTEGRATED[posterior] = found
    return found


def integration_work(structure: SCM, posterior: Posterior) -> float:
    """What the log likelihood still needs, roughly, in integrals over one number."""
    record, work = posterior.record, 0.0
    if record.log_likelihood or posterior in _INTEGRATED or not record.can_be_scored:
        return work
    fitted = FittedRows(structure, posterior.flat, record.scored[0])
    for study in record.scored:
        steps = max((structure[name].domain.shape[0] for name in _series(study)), default=1)
        for cohort in study.cohorts():
            if _prefixes(fitted, cohort) is not None:
                work += len(cohort.positions) * steps / _PREFIXED_STEPS
                continue
            own, sizes = _filter(fitted, cohort), np.zeros(study.rows.count)
            if own and (own.fresh or not own.own):
                work += len(cohort.positions) * steps * _FILTERED_STEP * bool(own.fresh)
                continue
            for unknown, rows in fitted.scored(cohort).latents.items():
                sizes[rows] += unknown.leaf.size
            work += 0 if own or not _series(study) else len(cohort.positions) * steps**2 / _PREFIXED_STEPS
            work += steps * np.sum(np.minimum(sizes, MOST_DIMENSIONS) ** 3)
    return work * posterior.count


def of_studies(fitted: FittedRows, studies: Sequence[Study], may_step: bool = True) -> Pointwise:
    """With all draws as one chain."""
    studies = [_fine_enough(fitted, study) for study in studies]
    starts = dict(zip(studies, np.cumsum([0, *(study.rows.count for study in studies)]), strict=False))
    cohorts = [cohort for study in studies for cohort in study.cohorts()]
    steps = _all_by_step(fitted, cohorts) if may_step and any(map(_series, studies)) else None
    rows, times, values, variances = [], [], [], []
    for cohort, found in zip(cohorts, steps or (by_row(fitted, fitted.scored(c)) for c in cohorts), strict=True):
        study, positions = cohort.study, cohort.positions
        if (is_doubtful := ~(found.variances <= WORST_ERROR**2).reshape(len(positions), -1).all(axis=1)).any():
            raise ButforError(
                f"The latent variables of {study.named(positions[is_doubtful])} cannot be integrated out to within "
                f"{WORST_ERROR} in log likelihood.",
                "The data pin them too tightly or too unevenly. Integrate them out in the model, as in one "
                "distribution whose variance is the sum of two, or look for an outlier there.",
            )
        each = found.variances.size // len(positions)
        rows.append((starts[study] + positions).repeat(each))
        times.append(np.tile(np.arange(each), len(positions)))
        values.append(found.values.reshape(fitted.count, -1))
        variances.append(found.variances.ravel())
    row, time, value, variance = (np.concatenate(parts, axis=-1) for parts in (rows, times, values, variances))
    order = np.lexsort([time, row])
    if steps:  # a step at which nothing was seen has a likelihood of 1, up to rounding
        order = order[(np.abs(value) > 1e-9).any(axis=0)[order]]
    return Pointwise(value[None, :, order], row[order], time[order] if steps else None, np.sqrt(variance[order]))


def _fine_enough(fitted: FittedRows, study: Study) -> Study:
    """With sums that are long enough for these draws, which need not come from a fit to these rows."""
    ends = [
        end(values.reshape(fitted.count, -1), axis=0)
        for values in fitted.draws.values()
        for end in (np.argmin, np.argmax)
    ]
    outermost = list(dict.fromkeys(np.concatenate(ends)))[:_CHECKED_DRAWS]
    few, last, coarser = (
        replace(fitted, draws={name: own[outermost] for name, own in fitted.draws.items()}),
        None,
        study,
    )
    while cut_off := [scored for scored in map(few.if_summed, study.cohorts()) if scored and scored.is_cut_off]:
        found = np.concatenate([by_row(few, scored).values for scored in cut_off], axis=1)
        if last is not None and np.allclose(found, last, rtol=0, atol=_CUT_OFF_ERROR):
            break
        last, coarser, study = found, study, replace(study, fineness=study.fineness + 1)
    return coarser


def _series(study: Study) -> list[str]:
    return [name for name in study.rows.observed if study.draws_each_step(name)]


def _filter(fitted: FittedRows, cohort: Cohort) -> SeriesFilter | None:
    study = cohort.study
    if not _series(study):
        return None
    try:
        scored = fitted.scored(
            replace(cohort, study=replace(study, scene=Scene(looped(fitted.structure), study.scene.story)))
        )
    except ButforError:  # as its finite states are summed out only when it is unrolled
        return None
    selected = scored.likelihood[-1:] if study.selection else []  # which divides by the chance of that
    return SeriesFilter.of([*scored.columns.values(), *selected])


def _all_by_step(fitted: FittedRows, cohorts: list[Cohort]) -> list[Logs] | None:
    """None if the rows are to stay whole."""
    forward = {cohort: _by_forward_algorithm(fitted, cohort) for cohort in cohorts}
    filters = {cohort: None if forward[cohort] else _filter(fitted, cohort) for cohort in cohorts}
    is_panel = sum(len(cohort.positions) for cohort in cohorts) > 1
    # Resampling wears down a latent variable that is drawn once. In a panel, quadrature leaves whole series out.
    if is_panel and any(one and one.own and not one.fresh for one in filters.values()):
        return None
    try:
        return [
            forward[cohort] or (_filtered(fitted, cohort, one) if one else _by_prefix(fitted, cohort))
            for cohort, one in filters.items()
        ]
    except ButforError:
        return None


def _prefixes(fitted: FittedRows, cohort: Cohort) -> Term | None:
    """At each time, the log likelihood of a row's cells so far, if its one series has a finite latent state."""
    structure = cohort.study.scene.structure
    if (
        len({structure[name].process for name in _series(cohort.study)}) != 1
        or not (scored := fitted.if_summed(cohort))
        or scored.latents
    ):
        return None
    return by_prefix(ops.fold(ops.add_logs, scored.likelihood, ZERO))


def _by_forward_algorithm(fitted: FittedRows, cohort: Cohort) -> Logs | None:
    if (logs := _prefixes(fitted, cohort)) is None:
        return None
    rows = cohort.positions

    def tile(draws: np.ndarray) -> np.ndarray:
        (found,) = fitted.on_grid(cohort.study, rows, [logs], draws)
        return np.broadcast_to(found, (len(draws) * len(rows), logs.size)).reshape(len(draws), len(rows), -1)

    values = np.concatenate(list(in_parallel(tile, tiles([logs], fitted.count, len(rows)))))
    return Logs(np.diff(values, axis=2, prepend=0.0), np.zeros(values.shape[1:]))


def _filtered(fitted: FittedRows, cohort: Cohort, own: SeriesFilter) -> Logs:
    rows = cohort.positions[:, None]
    found = [own.by_step(partial(fitted.on_grid, cohort.study, row), fitted.count, row[0]) for row in rows]
    return Logs(np.stack([one.values for one in found], axis=1), np.array([one.variances for one in found]))


def _by_prefix(fitted: FittedRows, cohort: Cohort) -> Logs:
    """For any other series: what the row's log likelihood gains as each step's cells are filled in."""
    study, rows = cohort.study, cohort.study.rows.take(cohort.positions)
    assigned = {name: flags[cohort.positions] for name, flags in study.assigned.items()}
    processes = {name: process for name in _series(study) if (process := study.scene.structure[name].process)}
    length = max((len(process.times) for process in processes.values()), default=1)
    found = Logs(np.zeros((fitted.count, rows.count, length)), np.zeros((rows.count, length)))
    for time in reversed(range(length)):  # the hardest first, so that a refusal is quick
        columns = dict(rows.columns)
        for name, process in processes.items():
            values, empty = columns[name].values, columns[name].empty
            empty = np.zeros(values.shape, bool) if empty is None else empty.copy()
            empty[:, time + 1 - (len(process.times) - values.shape[1]) :] = True  # only a state has a start
            columns[name] = Column(values, empty).take(slice(None))
        for own in replace(study, rows=replace(rows, columns=columns), assigned=assigned).cohorts():
            found.values[:, own.positions, time], found.variances[own.positions, time] = by_row(
                fitted, fitted.scored(own)
            )
    found.variances[:, 1:] += found.variances[:, :-1].copy()
    return Logs(np.diff(found.values, axis=2, prepend=0.0), found.variances)
