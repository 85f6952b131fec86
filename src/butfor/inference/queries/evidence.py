"""The probability of the evidence, or its density: for one unit or for each row, under any draws of the parameters."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from butfor.core.scm import Check
from butfor.core.terms.term import Term
from butfor.inference.options import Options
from butfor.inference.parts import Effort, Part
from butfor.inference.planning.evidence import log_evidence
from butfor.inference.planning.solution import NUMERICAL
from butfor.inference.posing.pose import coupling_notes
from butfor.inference.posing.query import Query
from butfor.inference.posing.story import Done, Scene
from butfor.inference.problem import ImpossibleEvidenceError, Problem
from butfor.inference.queries.step_control import converged
from butfor.inference.sampling.runs import USUAL_SAMPLES
from butfor.inference.sampling.stopping import STOPPED_SHORT, out_of_reach
from butfor.modeling.worlds.likelihood_evidence import divisor
from butfor.results import Estimate
from butfor.results.indexed import Indexed
from butfor.results.spread import Statistic
from butfor.utils.errors import ButforError


def evidence(query: Query, options: Options, is_log: bool) -> Estimate:
    attempt = functools.partial(_evidence, is_log=is_log)
    found, bias = converged(query, _of_the_evidence, options, attempt, lambda own: (own.value, own.stderr))
    if bias is not None:
        found.stderr, found.method = np.hypot(found.stderr, bias)[()], max(found.method, NUMERICAL)
    return found


def _evidence(query: Query, options: Options, is_log: bool) -> Estimate:
    if query.is_partitioned:
        raise ButforError("`evidence_probability` does not take a Dask frame.", "Ask it of each partition.")
    if query.prior.sketch and query.prior.sketch.bidirected and any(isinstance(part, Done) for part in query.story):
        raise ButforError(
            "With unobserved confounders, `evidence_probability` takes only what was seen with no intervention.",
            "Ask for the `prob` of an event.",
        )
    effort, name = Effort(options, query.batch.count, query.batch.depth), "log " * is_log + "P(evidence)"
    parts: list[Part] = []
    notes, divided = [*query.notes, *query.batch.frame.notes], 0.0
    try:
        asked, problems = query.posed(_of_the_evidence, query.key("evidence"))
        divided = sum(math.log(divisor(event)) for event, _ in asked.scene.worlds.likelihoods)
        for posed in problems:
            if not all(weight.order.always(0) for weight in (*posed.problem.weights, *posed.problem.constants)):
                name = _density(is_log)
            notes += coupling_notes(posed.scene, Problem(tuple(posed.problem.evidence)))
            parts += log_evidence(posed.problem, posed.batch, effort, None if is_log else divided)
    except ImpossibleEvidenceError as failure:
        if failure.is_sampled and is_log:
            raise
        if failure.is_sampled:
            return Estimate(0.0, 2 / USUAL_SAMPLES, method="sample", name=name, samples=USUAL_SAMPLES, notes=notes)
    how = {
        "name": name,
        "method": max((part.method for part in parts), default="exact"),
        "samples": min((part.samples for part in parts if part.samples), default=0),
        "notes": dict.fromkeys([*notes, *[STOPPED_SHORT] * any(part.is_short for part in parts)]),
    }
    return _estimate(query, parts, divided, is_log, options.precision.atol, how)


def _of_the_evidence(scene: Scene) -> tuple[Sequence[Term], Sequence[Check]]:
    scene.needs_all_evidence = True
    return (), ()


def _density(is_log: bool) -> str:
    if not is_log:
        raise ButforError(
            "The evidence gives a continuous quantity one exact value, so it has a density and no probability.",
            "Ask for its log density with log=True, or observe an interval, as in abs(y - 2) < 0.01.",
        )
    return "log density of the evidence"


def _estimate(
    query: Query, parts: list[Part], divided: float, is_log: bool, atol: float | None, how: dict[str, Any]
) -> Estimate:
    def scaled(logs: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return logs + divided if is_log else np.exp(logs + divided)

    logs, stderr = np.full((query.batch.count, 1), -np.inf), np.zeros((query.batch.count, 1))
    for part in parts:
        logs[part.batch.positions], stderr[part.batch.positions] = part.value, part.stderr
    value = scaled(logs[:, 0])
    stderr = stderr[:, 0] * (1.0 if is_log else np.where(stderr[:, 0] > 0, value, 0.0))
    if atol and how["method"] == "posterior" and stderr.max() > atol:
        raise out_of_reach(atol, stderr.max(), is_fitted=True)

    def over_draws(statistic: Statistic, rows: np.ndarray | None) -> np.ndarray:
        some, count = value if rows is None else value[rows], len(statistic(np.zeros(query.batch.depth)))
        found = np.resize(statistic(some[None]), (count, len(some)))
        for part in parts:
            batch = part.batch.among(rows)
            for block, own in part.by_draw(batch, False) if part.by_draw and batch.count else ():
                found[:, batch.places_among(rows, block)] = statistic(scaled(own[..., 0]))
        return found

    def average() -> Indexed:
        # The rows share the draws of the parameters, so their errors need not cancel.
        error = stderr.mean() if query.posterior else np.linalg.norm(stderr) / len(stderr)
        found = Indexed(value.mean(), error, **how)
        found.name = f"average of {found.name}"
        return found

    if query.is_plain:
        return Estimate(value[0], stderr[0], **how)
    spread = over_draws if query.posterior and all(part.by_draw or part.method == "exact" for part in parts) else None
    if not query.units:
        return Indexed(value[0], stderr[0], spread=spread, **how)
    return Indexed(value, stderr, [query.row_axis], spread=spread, average=average, **how)
