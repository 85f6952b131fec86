"""Halves the step of stochastic differential equations until that no longer moves the posterior."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from butfor.core.data.posterior import Posterior
from butfor.inference.posing.query import Query
from butfor.inference.posing.story import Scene, Units
from butfor.inference.queries.step_control import Stepping, excess, reading, refined
from butfor.learning.likelihood.studies import Study
from butfor.learning.mcmc.fit_summary import NotConverged
from butfor.modeling.worlds.expressions import Symbol

_SHIFT = 0.2  # of a parameter's standard deviation, which leaves a third of that as bias in a second-order method


def at_settled_step(fit: Callable[[Sequence[Study]], Posterior], studies: Sequence[Study]) -> Posterior:
    structure = studies[0].scene.structure

    def stepping_of(study: Study, posterior: Posterior | None) -> Stepping | None:
        """With the rows' covariates. Their other columns would be evidence on parameters."""
        columns = {name: own for name, own in study.rows.columns.items() if structure[name].role == "covariate"}
        story = (*[Units(replace(study.rows, columns=columns))] * bool(columns), *study.scene.story)
        return Stepping.of(Query(structure, story, posterior), reading([*map(Symbol, study.rows.observed)]))

    def steppings(posterior: Posterior | None) -> list[Stepping]:
        return [found for study in studies if (found := stepping_of(study, posterior))]

    if not structure.is_discretised or not (prior := steppings(None)):
        return fit(studies)

    breaks = tuple(sorted({time for one in prior for time in one.breaks}))

    def at(halvings: int, is_doubled: bool = False) -> Posterior:
        own = refined(structure, halvings, breaks, is_doubled)
        found = fit([replace(study, scene=Scene(own, study.scene.story)) for study in studies])
        return replace(found, step=(halvings, breaks))

    # A vague prior's fastest rates are seldom the data's.
    halvings, rough = max(one.first_halvings(share=0.8) for one in prior), None
    while True:
        found = at(halvings)
        if (enough := max(one.first_halvings() for one in steppings(found))) > halvings:
            halvings, rough = enough, found if enough == halvings + 1 else None
            continue
        try:
            rough = rough or at(halvings, is_doubled=True)
        except NotConverged:
            rough = None
        if rough and _agree(found, rough):
            return found
        if halvings >= prior[0].limiting.most_halvings:
            raise prior[0].refusal("the posterior still changes")
        halvings, rough = halvings + 1, found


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
