"""The units that `among=`, `by=` and evidence on a treatment make an effect about."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from butfor.analysis.checks.arms import Treatment
from butfor.analysis.checks.population import LEAST_MATCHING, Population, conditions, population, read
from butfor.analysis.checks.positivity import Positivity, require_seen_together
from butfor.analysis.checks.thresholds import threshold
from butfor.analysis.checks.training_data import Data, complete
from butfor.analysis.effects.contrasts import Contrast
from butfor.core.scm import referenced
from butfor.inference.posing.query import Query
from butfor.inference.posing.story import Deferred, Done, Given, Story, Trimmed
from butfor.learning.regression.fitted_scm import Regressed
from butfor.modeling.worlds.expressions import Do, Expr, ReplacementMechanism, Symbol, named, parts
from butfor.modeling.worlds.interventions import Intervention, Step
from butfor.modeling.worlds.targets import targets
from butfor.results.indexed import Dimension
from butfor.utils.errors import ButforError


def narrowed(query: Query, comparison: Contrast) -> Query:
    """The query, about the treated or about the rows with overlap if that is asked."""
    if comparison.among and query.units:
        raise ButforError(
            f"among={comparison.among!r} and `units` both say whom the effect is about.",
            f"Leave one out. by={comparison.treatment!r} gives the average over the treated among those units.",
        )
    if comparison.among == "treated":
        if comparison.is_curve or len(comparison.values) != 2 or isinstance(comparison.values[1], Expr):
            remedy = f"Compare two values, or say whom you mean with given({comparison.treatment}=...)."
            raise ButforError(
                "The treated are those who had a contrast's second value, and there is no one such.", remedy
            )
        return replace(query, story=(*query.story, Given((Symbol(comparison.treatment) == comparison.values[1],))))
    if comparison.among != "overlap":
        return query
    positivity, codes, everyone = among_training_rows(query, comparison)
    data, name, members = positivity.data, comparison.treatment, everyone.eligible & everyone.treated
    if (kept := positivity.overlapping(codes, everyone.eligible)) is None or not (kept := kept & members).any():
        raise ButforError(
            f"Next to none of {everyone.text} could have had each of these values of {name!r}.",
            'If a threshold decides it, ask among="cutoff". Otherwise the table cannot show its effect.',
        )
    note = (
        f"This is about the {kept.sum():,} of {members.sum():,} rows that have overlap, which `.rows` marks. The rest "
        f"have too little chance of one of these values of {name}."
    )
    earlier = {name, *positivity.given, *data.free} - data.drawn.descendants(name)
    rows = data.rows.take(np.flatnonzero(kept))
    rows = replace(rows, columns={one: own for one, own in rows.columns.items() if one in earlier}, notes=(note,))
    return replace(query, story=(*query.story, Trimmed(rows, allow_impossible=True, kept=kept)))


def with_own_treatments(query: Query, asked: Sequence[Expr], by: Sequence[Expr]) -> Query:
    """The treated are the training rows that had the treatment, and not all rows weighted by a model of who gets it.

    So a finite variable that evidence or a subgroup names is taken from the rows, with its causes. So is one that a
    threshold on the evidence decides, which a regression would smooth over.
    """
    structure, posterior = query.prior, query.posterior
    if not isinstance(structure, Regressed) or not structure.fitter.picks_rows or query.units:
        return query
    graph, events = structure.fitter.graph, [e for part in query.story if isinstance(part, Given) for e in part.events]
    known = list(graph.nodes & set(named([*events, *by])))
    if not known or graph.bidirected or not posterior or not structure.fitter.is_of(posterior):
        return query
    data = Data.of(structure, posterior)
    steps = [part.step for part in query.story if isinstance(part, Done)]
    steps += [step for part in parts(written([*asked, *events])) if isinstance(part, Do) for step in part.steps]
    settings = settings_of(query, steps)
    is_rewired = any(isinstance(part, ReplacementMechanism) for part in parts(one.value for one in settings.values()))
    if is_rewired or not graph.nodes.issuperset(settings):
        return query

    def with_causes(names: list[str]) -> set[str]:
        """Nothing, if the rows would not follow what is set, or lack some of it."""
        found = {*names, *graph.ancestors(names)}
        causes = {cause for name in found for cause in graph.links.parents[name]}
        return found if causes.isdisjoint(settings) and complete(data.rows, found).all() else set()

    finite = [name for name in graph.nodes if graph.parents(name) and structure[name].domain.states]
    seen = with_causes([name for name in finite if name in known and graph.children(name)])
    picked = np.ones(data.rows.count, bool)
    for term in conditions(data, events)[0] if seen else ():
        if seen.union(data.free).issuperset(referenced([term])):
            picked &= np.logical_and(*read(term, data.rows))
    names = seen if picked.sum() >= LEAST_MATCHING else set()
    roots = [name for name in known if name in data.free and not structure[name].domain.states]
    names |= with_causes([name for name in finite if _is_decided(data, name, graph.parents(name) & set(roots))])
    return replace(query, prior=structure.with_roots(frozenset(names))) if names else query


def _is_decided(data: Data, name: str, columns: Collection[str]) -> bool:
    """Whether a threshold on one of the columns parts a level of the variable from its others."""

    def search() -> bool:
        own = Treatment(data, name)
        return any(threshold(data, list(columns), arm, own.seen & ~arm) for arm in map(own.arm, own.taken))

    return bool(columns) and data.remembered(("decided", name, *sorted(columns)), search)


def written(asked: Iterable[Expr]) -> list[Expr]:
    """The expressions, with those that stand for any that are worked out later."""
    asked = list(asked)
    return [*asked, *(like for part in parts(asked) if isinstance(part, Deferred) for like in part.like)]


def settings_of(query: Query, steps: Iterable[Step]) -> dict[str, Intervention]:
    """A world, by the last intervention on each variable."""
    return {variable.name: one for step in steps for one in step for variable in targets(query.prior, one)}


def among_training_rows(query: Query, comparison: Contrast) -> tuple[Positivity, list[float], Population]:
    """For an effect that picks training rows: their arms, the values that are compared, and the rows asked about."""
    name, asked = comparison.treatment, f"among={comparison.among!r}"
    data = Data.of(query.prior, query.posterior) if query.posterior and query.posterior.rows else None
    if not data or not data.is_scalar(name):
        problem = f"{asked} picks rows of the table that a model was fitted to, and none has {name!r}."
        raise ButforError(problem, "Ask a model from `from_graph` or `fit`, or say whom you mean with `given`.")
    treatment, outcomes = Treatment(data, name), sorted(query.prior[one].name for one in named([comparison.outcome]))
    codes = [code for value in comparison.values if (code := treatment.code(value)) is not None]
    if len(codes) != len(comparison.values):
        raise ButforError(f"{asked} needs values of {name!r} that rows can have.", "Give contrast=(from, to).")
    for outcome in set(outcomes) & set(data.observed):
        require_seen_together(treatment, codes, outcome)
    if not (everyone := population(treatment, query.story)).is_faithful:
        raise ButforError(
            f"{asked} picks training rows, and the evidence or the interventions here pick none.",
            "Leave out `do`, and give only labels or ranges of columns that come before the treatment.",
        )
    return Positivity(treatment, outcomes), codes, everyone


def subgroups_of(
    treatment: Treatment, story: Story, by: Sequence[Expr], axes: Sequence[Dimension]
) -> Iterator[Population]:
    for place in np.ndindex(*(len(axis.labels) for axis in axes[: len(by)])) if by else ():
        events = tuple(expr == axis.labels[at] for expr, axis, at in zip(by, axes, place, strict=False))
        yield population(treatment, (*story, Given(events)))
