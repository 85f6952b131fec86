"""Routes a question to the variant of a graph's fitted model whose regressions can answer it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from butfor.inference.posing.query import Query
from butfor.inference.posing.story import Given
from butfor.learning.confounding import identification
from butfor.learning.confounding.question_needs import Needs
from butfor.learning.regression.factorization import Factorisation
from butfor.learning.regression.fitted_scm import Regressed
from butfor.modeling.worlds.expressions import Expr, Symbol, named
from butfor.utils.errors import ButforError


def suited(query: Query, asked: Iterable[Expr]) -> Query:
    structure = query.prior
    assert isinstance(structure, Regressed)
    for name in named(asked := list(asked)):
        structure[name]
    return _in(query, identification.factorisation(structure.sketch, Needs(structure, query.story, asked)))


def suited_to_noises(query: Query, outcome: Expr) -> Query:
    """For `attribute`, whose row may hold any variable."""
    structure = query.prior
    assert isinstance(structure, Regressed)
    for name in named([outcome]):
        structure[name]
    row = Given(tuple(map(Symbol, structure.sketch.nodes)))
    return _in(query, identification.for_noises(structure.sketch, Needs(structure, (*query.story, row), [outcome])))


def _in(query: Query, chosen: Factorisation | None) -> Query:
    if chosen is None:
        return query
    assert isinstance(query.prior, Regressed)
    fitter = query.prior.fitter
    if not fitter.is_of(query.posterior):
        raise ButforError(
            "With unobserved confounders, an intervention needs regressions of its own, on the training rows.",
            "Leave `data=` out of `with_posterior`, and give the other rows to `units`.",
        )
    prior, posterior = fitter.fit_factors(chosen)
    return replace(query, prior=prior, posterior=posterior)
