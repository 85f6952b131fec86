"""Draws of each row's latent variables and missing values, given its cells, under each draw of the parameters."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from butfor.core.data.columns import Rows, kinds_of_row
from butfor.core.data.posterior import Posterior
from butfor.core.scm import SCM, Check
from butfor.core.terms.noise_terms import noises
from butfor.core.terms.term import Term
from butfor.inference.options import Options, Precision
from butfor.inference.planning.draws import FEW_DRAWS, CollapsedError
from butfor.inference.posing.query import Query
from butfor.inference.posing.row_groups import Outputs
from butfor.inference.posing.story import Scene
from butfor.inference.queries.draws import draws_with
from butfor.learning.likelihood.density_leaves import by_row
from butfor.learning.likelihood.fitted_rows import at_exact_limits
from butfor.modeling.dynamics.markov_chain import looped
from butfor.modeling.worlds.expressions import Symbol
from butfor.utils.errors import ButforError, listing

_TRIAL_DRAWS = 2 * FEW_DRAWS  # so that rows which need an engine each are refused


class Latent(NamedTuple):
    rows: np.ndarray
    values: np.ndarray  # of shape (rows, draws, ...), with NaN where the variable does not exist


def latent_rows(structure: SCM, rows: Rows) -> dict[str, np.ndarray]:
    """The rows in which each is unknown: of the columns, of their causes, and of what is defined from those."""
    bearing = set(rows.observed)
    for name, variable in reversed(structure.variables.items()):
        bearing.update(variable.parents if name in bearing else ())
    bearing |= {name for name, variable in structure.variables.items() if variable.role == "parameter"}
    found: dict[str, np.ndarray] = {}
    for name, variable in structure.variables.items():
        is_path = bool(variable.process)  # what its steps draw is no parent of it
        if variable.role == "define" or is_path:
            bearing.update([name] * bearing.issuperset(variable.parents))
        if name not in bearing or variable.role in ("parameter", "covariate"):
            continue
        is_unknown = np.full(rows.count, variable.role == "sample" or bool(is_path and noises([variable.mechanism])))
        for parent in found.keys() & variable.parents:
            is_unknown[found[parent]] = True
        if column := rows.columns.get(name):
            is_unknown = np.zeros(rows.count, bool) if column.empty is None else by_row(column.empty)
        if is_unknown.any():
            found[name] = np.flatnonzero(is_unknown)
    return found


def latent_values(structure: SCM, posterior: Posterior, most: float) -> dict[str, Latent]:
    """`most` bounds the numbers that are drawn for a study, counting the candidates that are picked among."""
    parts: dict[str, list[Latent]] = {}
    start = 0
    for study in posterior.record.scored:
        study = replace(study, rows=at_exact_limits(posterior, study.rows))
        wanted = latent_rows(structure, study.rows)
        is_wanted = [np.isin(np.arange(study.rows.count), rows) for rows in wanted.values()]
        firsts, kinds = kinds_of_row(
            study.rows.count, [np.any(is_wanted, axis=0), *study.assigned.values()] if wanted else []
        )
        for kind, first in enumerate(firsts):
            if any(flags[first] for flags in is_wanted):
                rows = np.flatnonzero(kinds == kind)
                has_series = any(map(study.draws_each_step, study.rows.columns))  # which a smoother takes as loops
                query = study.as_units(looped(structure) if has_series else structure, posterior, rows, start)
                for name, values in _drawn(query, wanted, most).items():
                    exists = ~np.isnan(values.reshape(len(rows), -1)).all(axis=1)
                    if (kept := np.isin(rows, wanted[name]) & exists).any():
                        parts.setdefault(name, []).append(Latent(start + rows[kept], values[kept]))
        start += study.rows.count
    joined = {name: Latent(*map(np.concatenate, zip(*own, strict=True))) for name, own in parts.items()}
    return {name: Latent(*(array[np.argsort(own.rows)] for array in own)) for name, own in joined.items()}


def _drawn(query: Query, names: Collection[str], most: float) -> dict[str, np.ndarray]:
    def asking(scene: Scene) -> tuple[list[Term], list[Check]]:
        scene.columns = {name: scene.value(Symbol(name)) for name in names}
        return [term for value in scene.columns.values() for term in (value.term, value.exists)], []

    try:
        arrays = _resampled(query, asking, most / sum(query.prior[n].reference.size for n in names))
    except CollapsedError:
        raise ButforError(
            f"The data pin the latent {listing(names)} too tightly to draw it under every draw of the parameters.",
            "Use units(frame).draw(...), which takes fewer draws of the parameters and more care over each.",
        ) from None
    found = {}
    for name, values, exists in zip(names, arrays[::2], arrays[1::2], strict=True):
        exists = exists.reshape(*exists.shape, *[1] * (values.ndim - exists.ndim))
        found[name] = values if exists.all() else np.where(exists, values, np.nan)
    return found


def _resampled(query: Query, asking: Outputs, most: float) -> list[np.ndarray]:
    """As `units` draws them, after a trial which shows that it can, and at what cost."""
    options, count = Options("auto", Precision()), query.batch.depth
    trial = draws_with(query, asking, np.arange(_TRIAL_DRAWS) * count // _TRIAL_DRAWS, options)
    if trial.tried * count / _TRIAL_DRAWS > most:
        raise ButforError("The latent variables would take minutes to draw.", "Ask with to_arviz(latents=True).")
    drawn = draws_with(query, asking, np.arange(count), options)
    query.require_possible(drawn.answered, options)
    return drawn.arrays
