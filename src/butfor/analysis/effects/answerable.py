"""Refuses what a graph and its table cannot show, however it is asked: as an effect, a mean under `do`, or draws."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from butfor.analysis.checks.arms import Treatment
from butfor.analysis.checks.population import Population, population, term_of
from butfor.analysis.checks.positivity import Positivity, require_seen_together
from butfor.analysis.checks.training_data import Data
from butfor.analysis.effects import discontinuity
from butfor.analysis.effects.contrasts import Contrast
from butfor.analysis.effects.mediation import require_no_witness
from butfor.analysis.effects.populations import settings_of, subgroups_of, written
from butfor.graphs.links import reach
from butfor.inference.posing.partitions import Partitioned
from butfor.inference.posing.query import Query
from butfor.inference.posing.story import Done
from butfor.learning.regression.fitted_scm import Regressed
from butfor.modeling.worlds.expressions import Do, Expr, Literal, Symbol, named, parts
from butfor.modeling.worlds.interventions import Intervention
from butfor.results.indexed import Indexed
from butfor.utils.errors import ButforError

_NO_OFFER = (
    "Nor has it overlap among the treated or any other rows. If a threshold decides it among only some rows, pick "
    'those with `given` and ask among="cutoff". If whole groups were randomised, take their column out of the graph '
    "and give it as `group=`. Otherwise it needs like rows in each arm."
)
_ELSEWHERE = "`analyse` takes the same `among=`, and the command line `--among`."


def require_answerable(query: Query, asked: Sequence[Expr], comparison: Contrast | None = None) -> None:
    graph = query.prior.sketch
    assert graph
    outcomes = graph.in_order(graph.nodes & set(named(written(asked))))
    for world in _worlds(query, asked):
        carried = {name: one.value for name, one in world.items() if isinstance(one.value, Do)}
        inner = settings_of(query, [step for value in carried.values() for step in value.steps])
        if crossed := [name for name in graph.nodes & inner.keys() if str(inner[name]) != str(world.get(name))]:
            mediators = [name for value in carried.values() for name in named([value]) if name in graph.nodes]
            require_no_witness(graph, crossed, list(dict.fromkeys(mediators)), outcomes, {*world, *crossed})
    worlds = _worlds(query, written(asked))
    for name in graph.in_order(graph.nodes & set().union(*worlds)):
        values = [world[name].value for world in worlds if name in world]
        others = {other for world in worlds if name in world for other in world} & graph.nodes - {name}
        held = {other for other in others if not any(isinstance(w[other].value, Do) for w in worlds if other in w)}
        moved = reach(graph.links.children, [name], avoiding=held) - {name}
        if reached := [one for one in outcomes if one in moved]:
            _require_counterparts(query, name, values, reached, others, comparison)


def _worlds(query: Query, asked: Sequence[Expr]) -> list[dict[str, Intervention]]:
    told = [part.step for part in query.story if isinstance(part, Done)]
    own = [part.steps for part in parts(asked) if isinstance(part, Do)]
    return [settings_of(query, [*told, *steps]) for steps in [(), *own]]


def _require_counterparts(
    query: Query, name: str, values: list[Expr], outcomes: list[str], others: set[str], comparison: Contrast | None
) -> None:
    if not query.posterior or not query.posterior.rows:
        return
    data = Data.of(query.prior, query.posterior)
    if not data.is_scalar(name):
        return
    treatment = Treatment(data, name)
    known = comparison.values if comparison and comparison.treatment == name else ()
    typed = [*known, *(value.value for value in values if isinstance(value, Literal))]
    codes = list(dict.fromkeys(code for value in typed if (code := treatment.code(value)) is not None))
    for column in outcomes:
        require_seen_together(treatment, codes, column)
    if not _rests_on_overlap(query, treatment, codes, outcomes):
        return
    computed = (
        [] if treatment.labels else [one for one in values if isinstance(one, Expr) and not isinstance(one, Literal)]
    )
    rules = [term for value in computed if (term := term_of(data, value)) is not None]
    graph = query.prior.sketch
    assert graph
    positivity = Positivity(treatment, outcomes, {*others, *graph.descendants(list(others))})
    asked = population(treatment, tuple(part for part in query.story if not isinstance(part, Partitioned)))
    if (codes or rules) and (reason := positivity.refusal(codes, rules, asked)):
        outcome = comparison.outcome if comparison else Symbol(outcomes[-1])
        if not comparison and (labels := query.prior[outcomes[-1]].domain.labels):
            outcome = outcome == labels[-1]
        rest = [code for code in treatment.taken.tolist() if code not in codes]
        pair = codes[:2] if len(codes) > 1 else sorted([*codes, *rest][:2])
        raise ButforError(
            f"The table cannot show the effect on {outcome}, as the arms do not overlap. {reason}.",
            offers(positivity, pair, asked, outcome) or _NO_OFFER,
        )


def _rests_on_overlap(query: Query, treatment: Treatment, codes: Sequence[float], outcomes: Iterable[str]) -> bool:
    """A formula says how to extrapolate. Between doses the regression does, and its interval tells how well."""
    if not isinstance(query.prior, Regressed) or query.prior.fitter.formulas.keys() >= set(outcomes):
        return False
    return treatment.has_levels and all(map(treatment.is_level, codes))


def offers(positivity: Positivity, codes: Sequence[float], asked: Population, outcome: Expr) -> str:
    """A sentence on the effects that the rows do support, if there are any."""
    found = positivity.offers(codes, asked, outcome, discontinuity.is_offered(positivity, codes, asked.eligible))
    whom = " Ask the fitted model, without `units` or `do`." if asked.units or not asked.is_faithful else ""
    return f"The data do support the effect {'; or '.join(found)}.{whom} {_ELSEWHERE}" if found else ""


def without_unsupported(answer: Indexed, query: Query, comparison: Contrast, by: Sequence[Expr]) -> Indexed:
    """The effect by subgroup, with NaN for each that would be refused by itself."""
    outcomes, name = sorted(named([comparison.outcome])), comparison.treatment
    if not by or comparison.among == "cutoff" or query.units or not query.posterior or not query.posterior.rows:
        return answer
    data = Data.of(query.prior, query.posterior)
    if not isinstance(query.prior, Regressed) or not data.is_scalar(name) or data.first_unmet(query.story):
        return answer
    treatment = Treatment(data, name)
    codes = [code for value in comparison.values if (code := treatment.code(value)) is not None]
    outcomes = [one for one in outcomes if one in query.prior.fitter.graph.descendants(name)]
    if not codes or not outcomes or not _rests_on_overlap(query, treatment, codes, outcomes):
        return answer
    positivity = Positivity(treatment, outcomes)
    groups = subgroups_of(treatment, query.story, by, answer.axes)
    reasons = [positivity.refusal(codes, (), group) for group in groups]
    if not any(reasons):
        return answer
    blank = np.reshape([np.nan if reason else 0.0 for reason in reasons], (*answer.shape[: len(by)], -1))
    blank = np.broadcast_to(blank, (*blank.shape[:-1], answer.value.size // len(reasons))).reshape(answer.shape)
    notes = [f"A subgroup's effect is NaN, as the table cannot show it. {reason}." for reason in reasons if reason]
    return Indexed(
        answer.value + blank,
        answer.stderr + blank,
        answer.axes,
        spread=lambda statistic, rows: answer._over_draws(statistic) + blank,
        name=answer.name,
        method=answer.method,
        samples=answer.samples,
        notes=(*answer.notes, *notes[:3]),
    )
