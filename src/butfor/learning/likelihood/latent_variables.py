"""Latent variables in a row: finite ones are marginalised out, and continuous ones get coordinates of their own."""

from __future__ import annotations

from dataclasses import dataclass

from butfor.core.scm import SCM
from butfor.core.terms import elements, ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.noise_terms import Chance, noise_of, noises, owner, state_count
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.term import CHANCE, FALSE, FLOAT, TRUE, Term, leaves, rebuild, walk
from butfor.inference.abduction.weights import ZERO, Likelihood
from butfor.inference.passes.marginalization import sum_out
from butfor.learning.likelihood.coordinates import Unknown, unknowns_for
from butfor.learning.likelihood.density_leaves import is_of_data
from butfor.learning.likelihood.state_sums import Fillings, TooManyStatesError
from butfor.learning.likelihood.studies import Cohort
from butfor.utils.errors import listing

_MOST_TERMS = 30_000  # with more, taking arrays apart would make compiling too slow


@dataclass(frozen=True)
class Marginalized:
    likelihood: list[Term]
    priors: list[Term]
    latents: dict[Unknown, Term]  # and whether a row needs each
    is_cut_off: bool


def eliminate(factors: list[Likelihood], first: int, cohort: Cohort) -> Marginalized:
    """The factors with no noise left in them. New coordinates are numbered from `first`."""
    logs, done = [factor.log for factor in factors], dict[Term, Term]()
    needed = _needed(logs)
    unknowns = unknowns_for(logs, True, first, done)
    factors = [Likelihood(*rebuild(factor[:2], done)) for factor in factors]
    priors = [ops.where(needed[draw], unknown.log_prior, ZERO) for draw, unknown in unknowns.items()]
    factors += [Likelihood(prior) for prior in priors if noises([prior])]
    logs, is_cut_off = summed_out(factors, cohort)
    return Marginalized(
        logs,
        [prior for prior in priors if not noises([prior])],
        {unknown: needed[draw] for draw, unknown in unknowns.items()},
        is_cut_off,
    )


def summed_out(factors: list[Likelihood], cohort: Cohort) -> tuple[list[Term], bool]:
    """The log factors without their discrete draws, and whether the sum over one of those was cut off."""
    factors = _by_element(factors)
    fillings = Fillings(factors, _needed([factor.log for factor in factors]), cohort)
    return fillings.closed(_summed(fillings.opened(factors), cohort.study.scene.structure)), fillings.is_cut_off


def _needed(roots: list[Term]) -> dict[Term, Term]:
    """For each term with noise in it, the rows in which some root reads it, as far as the data tell."""
    needed = dict.fromkeys(roots, TRUE)
    for term in reversed(walk(roots, lambda term: not term.varies & CHANCE)):
        guards = [TRUE] * len(term.args)
        if term.op is ops.where and is_of_data(test := term.args[0]):
            guards[1:] = reduce_all("any", test), reduce_all("any", ops.not_(test))
        for arg, guard in zip(term.args, guards, strict=True):
            if arg.varies & CHANCE:
                needed[arg] = ops.or_(needed.get(arg, FALSE), ops.and_(needed[term], guard))
    return needed


def _by_element(factors: list[Likelihood]) -> list[Likelihood]:
    terms = [term for factor in factors for term in factor[:2]]
    has_arrays = any(draw.shape and draw.dtype != FLOAT for draw in leaves(terms, Chance))
    if has_arrays and elements.is_small(terms, _MOST_TERMS):
        terms = elements.split(terms)
    return list(map(Likelihood, terms[::2], terms[1::2]))


def _summed(factors: list[Likelihood], structure: SCM) -> list[Term]:
    if not noises(term for factor in factors for term in factor[:2]):
        return [factor.log for factor in factors]
    logs = [factor.log for factor in sum_out(factors, Rewriter(), _MOST_TERMS)]
    if left := noises(logs):
        names = list(dict.fromkeys(noise_of(source).name for source in left))
        draws = [draw for draw in leaves(logs, Chance) if draw.op.discrete]  # type: ignore[attr-defined]
        endless = [owner(draw).name for draw in draws if not state_count(draw)]
        reason = f"{endless[0]!r} has no largest value" if endless else "there are too many combinations of states"
        raise TooManyStatesError(
            f"The unobserved {listing(names)} cannot be summed out: {reason}.",
            "Give it a finite distribution with few states, such as Binomial or Choice, or a continuous one; "
            "or fill its cells.",
            getattr(structure.variables.get(names[0]), "place", None),
        )
    return logs
