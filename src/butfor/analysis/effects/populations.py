"""The units that `among=` and `by=` make an effect about."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from butfor.analysis.checks.arms import Treatment
from butfor.analysis.checks.population import Population, population
from butfor.analysis.checks.positivity import Positivity, require_seen_together
from butfor.analysis.checks.training_data import Data
from butfor.analysis.effects.contrasts import Contrast
from butfor.inference.posing.query import Query
from butfor.inference.posing.story import Given, Story, Trimmed
from butfor.modeling.worlds.expressions import Expr, Symbol, named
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


def among_training_rows(query: Query, comparison: Contrast) -> tuple[Positivity, list[float], Population]:
    """For an effect that picks training rows: their arms, the values that are compared, and the rows asked about."""
    name, asked = comparison.treatment, f"among={comparison.among!r}"
    data = Data.of(query.prior, query.posterior) if query.posterior and query.posterior.rows else None
    if not data or not data.is_scalar(name):
        problem = f"{asked} picks rows of the table that a model was fitted to, and none has {name!r}."
        raise ButforError(problem, "Ask a model from `from_graph` or `fit`, or say whom you mean with `given`.")
    treatment, outcomes = Treatment(data, name), sorted(named([comparison.outcome]))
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
