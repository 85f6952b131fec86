"""The arguments of `fit`, checked and put to use."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from butfor.core.data.posterior import Posterior
from butfor.core.scm import SCM
from butfor.inference.options import whole_number
from butfor.inference.posing.column_binding import bind
from butfor.inference.posing.story import Done, Given, Scene, Story
from butfor.learning.likelihood.studies import Study, read_assigned
from butfor.learning.mcmc.record import training_rows
from butfor.modeling.worlds.expressions import Expr, as_value, read_step
from butfor.utils.errors import ButforError


def fit(
    structure: SCM,
    story: Story,
    data: Any,
    intervened: Any,
    experiments: Any,
    chains: int,
    draws: int,
    seed: int,
    method: str,
) -> Posterior:
    from butfor.learning.fitted_step import at_settled_step
    from butfor.learning.likelihood.unobserved_end import without_unobserved_end
    from butfor.learning.mcmc.fineness import fine_enough

    counts = whole_number("chains", chains, 1), whole_number("draws", draws, 1), whole_number("seed", seed, 0)
    if not isinstance(method, str) or method not in ("auto", "nuts", "variational"):
        raise ButforError(f"method={method!r} is not a way to fit.", 'Use "auto", "nuts" or "variational".')
    if method == "variational":
        from butfor.learning.variational.fit import fit as run
    else:
        from butfor.learning.mcmc.fit import fit as run
    studies = read_studies(structure, story, data, intervened, experiments)

    def at_one_step(studies: Sequence[Study]) -> Posterior:
        short = without_unobserved_end(studies)
        posterior = fine_enough(lambda studies: run(studies, *counts), short)
        return posterior if short is studies else _of_whole(posterior, studies)

    return at_settled_step(at_one_step, studies)


def _of_whole(posterior: Posterior, studies: Sequence[Study]) -> Posterior:
    """A fit that left out the unobserved end, as a fit of the whole model."""
    scored = tuple(replace(study, fineness=posterior.record.gathered.fineness) for study in studies)
    record = replace(posterior.record, studies=tuple(one.rows for one in studies), gathered=scored[0], scored=scored)
    return replace(posterior, rows=training_rows(studies, studies[0].scene.structure), record=record)


def read_studies(structure: SCM, story: Story, data: Any, intervened: Any, experiments: Any) -> list[Study]:
    (scene, selection), rows = gathering(structure, story, "fit"), bind(structure, data, story)
    assigned = {} if intervened is None else read_assigned(structure, rows, data, intervened)
    studies, done = [Study(rows, scene, assigned, selection=selection)], [p for p in story if isinstance(p, Done)]
    for number, (frame, interventions) in enumerate(_pairs(experiments), 1):
        step = read_step(tuple(interventions) if isinstance(interventions, list | tuple) else (interventions,), {})
        try:
            rows = bind(structure, frame, (*done, Done(step)))
        except ButforError as error:
            raise ButforError(f"In experiment {number}: {error.problem}", error.remedy, error.place) from None
        scene = gathering(structure, (*done, Done(step)), "fit")[0]
        studies.append(Study(rows, scene, title=f" of experiment {number}", selection=selection))
    return studies


def gathering(structure: SCM, story: Story, verb: str) -> tuple[Scene, tuple[Expr, ...]]:
    """The world in which rows were gathered, and the events that selected them."""
    done = tuple(itertools.takewhile(lambda part: isinstance(part, Done), story))
    given = [part for part in story[len(done) :] if isinstance(part, Given)]
    if len(done) + len(given) < len(story):
        raise ButforError(
            f"`{verb}` comes after evidence about particular units, which cannot move the parameters.",
            f"Call `{verb}` first. If the rows are a truncated sample, put its `given` last, after any `do`.",
        )
    scene = Scene(structure, done)
    scene.value(as_value(True))  # a cycle is refused here
    return scene, tuple(event for part in given for event in part.events)


def _pairs(experiments: Any) -> list[tuple[Any, Any]]:
    is_list = isinstance(experiments, list | tuple)
    if not is_list or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in experiments):
        raise ButforError(
            "`experiments` is not a list of pairs.", 'Pair each frame with what was done: [(trial, {"dose": 2})].'
        )
    return list(experiments)
