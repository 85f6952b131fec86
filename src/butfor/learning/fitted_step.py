"""Halves the step of stochastic differential equations until that no longer moves the posterior."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from butfor.core.data.posterior import Posterior
from butfor.core.scm import SCM
from butfor.inference.posing.query import Query
from butfor.inference.posing.row_groups import Outputs
from butfor.inference.posing.story import Scene, Units
from butfor.inference.queries.step_control import excess, first_halvings, most_halvings, reading, stepped, unsettled
from butfor.learning.likelihood.studies import Study
from butfor.learning.mcmc.fit_summary import NotConverged
from butfor.modeling.worlds.expressions import Symbol

_SHIFT = 0.2  # of a parameter's standard deviation, which leaves a third of that as bias in a second-order method


def at_settled_step(fit: Callable[[Sequence[Study]], Posterior], studies: Sequence[Study]) -> Posterior:
    structure = studies[0].scene.structure

    def asking(study: Study) -> Outputs:
        return reading([Symbol(name) for name in study.rows.observed])

    def query(study: Study, posterior: Posterior | None) -> Query:
        """Of the rows' covariates. Their other columns would be evidence on parameters."""
        columns = {name: own for name, own in study.rows.columns.items() if structure[name].role == "covariate"}
        rows = [Units(replace(study.rows, columns=columns))] if columns else []
        return Query(structure, (*study.scene.story, *rows), posterior)

    equations = [one for study in studies for one in stepped(query(study, None), asking(study))]
    if not equations:
        return fit(studies)

    def needed(posterior: Posterior | None, share: float) -> int:
        return max(first_halvings(query(study, posterior), asking(study), equations, share) for study in studies)

    def at(halvings: int, is_doubled: bool = False) -> Posterior:
        own = structure_at(structure, halvings, is_doubled)
        found = fit([replace(study, scene=Scene(own, study.scene.story)) for study in studies])
        return replace(found, halvings=halvings)

    halvings, rough = needed(None, share=0.5), None  # a vague prior's fastest rates are seldom the data's
    while True:
        found = at(halvings)
        if (enough := needed(found, share=0.9)) > halvings:
            halvings, rough = enough, found if enough == halvings + 1 else None
            continue
        try:
            rough = rough or at(halvings, is_doubled=True)
        except NotConverged:
            rough = None
        if rough and _agree(found, rough):
            return found
        if halvings >= most_halvings(equations):
            raise unsettled(equations, "the posterior still changes")
        halvings, rough = halvings + 1, found


def structure_at(structure: SCM, halvings: int, is_doubled: bool = False) -> SCM:
    if not structure.is_discretised:
        return structure
    from butfor.modeling.dynamics.stochastic_equation import refined

    return refined(structure, halvings, is_doubled)


def _agree(fine: Posterior, rough: Posterior) -> bool:
    """In each parameter's quartiles, allowing for their Monte Carlo error."""
    first, second = (
        np.quantile(
            np.hstack([own.reshape(one.count, -1) for own in one.flat.values()], dtype=float), [0.25, 0.5, 0.75], 0
        )
        for one in (fine, rough)
    )
    spread = np.broadcast_to((first[2] - first[0]) / 1.35, first.shape)
    shifts = np.where(spread > 0, np.abs(first - second), 0.0)
    return fine.is_split or excess(shifts, spread * (_SHIFT + 4 / np.sqrt(fine.count))) <= 1
