"""A question is put to the variant of a graph's model that can answer it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from butfor.confounding import choosing
from butfor.confounding.needs import Needs
from butfor.confounding.pillows import Factorisation
from butfor.errors import ButforError
from butfor.questions.story import Given
from butfor.regressions.assembling import Regressed
from butfor.rows.subject import Subject
from butfor.worlds.expressions import Expr, Symbol, named


def suited(subject: Subject, asked: Iterable[Expr]) -> Subject:
    structure = subject.prior
    assert isinstance(structure, Regressed)
    for name in named(asked := list(asked)):
        structure[name]
    return _in(subject, choosing.factorisation(structure.sketch, Needs(structure, subject.story, asked)))


def suited_to_noises(subject: Subject, outcome: Expr) -> Subject:
    """For `attribute`, whose row may hold any variable."""
    structure = subject.prior
    assert isinstance(structure, Regressed)
    for name in named([outcome]):
        structure[name]
    row = Given(tuple(map(Symbol, structure.sketch.nodes)))
    return _in(subject, choosing.for_noises(structure.sketch, Needs(structure, (*subject.story, row), [outcome])))


def _in(subject: Subject, chosen: Factorisation | None) -> Subject:
    if chosen is None:
        return subject
    assert isinstance(subject.prior, Regressed)
    fitter = subject.prior.fitter
    if not fitter.is_of(subject.posterior):
        raise ButforError(
            "With hidden causes in the graph, an intervention needs regressions of its own, on the training rows.",
            "Leave `data=` out of `with_posterior`, and give the other rows to `units`.",
        )
    prior, posterior = fitter.fit_factors(chosen)
    return replace(subject, prior=prior, posterior=posterior)
