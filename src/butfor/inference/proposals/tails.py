"""A proposal that also reaches the tails in which its outputs' means lie."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.noise_terms import noises, unseeded_noises
from butfor.core.terms.term import BOOL, Term, constant, substitute
from butfor.inference.abduction.weights import NEVER, ZERO
from butfor.inference.batch import Batch
from butfor.inference.passes.defensive_mixture import Mixture, is_of_a_mixture
from butfor.inference.passes.rare_events import find_tails, may_hide_a_tail, usual_noise
from butfor.inference.passes.rare_regions import untaken
from butfor.inference.passes.tail_probe import Probe
from butfor.inference.proposals.proposal import Proposal


class Reaching(NamedTuple):
    proposal: Proposal
    least: int = 0  # samples; 0 if it is the proposal as it was
    is_in_weights: bool = False


@dataclass(frozen=True)
class TailSearch:
    """Of the outputs at these `places`. `name` is the answer's, for a refusal."""

    places: Sequence[int]
    name: str
    is_of_the_evidence: bool = False  # too: where the likelihood is far higher than usual

    @staticmethod
    def of(proposal: Proposal, asked: Sequence[Term], name: str, is_heavy: bool = False) -> TailSearch | None:
        """The proposal's outputs have the same means as those that were `asked`."""
        # An event's least error allows for what is missed.
        quantities = {proposal.outputs[at]: at for at, term in enumerate(asked) if term.dtype != BOOL}
        places = [at for quantity, at in quantities.items() if may_hide_a_tail(quantity, is_heavy)]
        return TailSearch(places, name) if places else None

    def untaken(self, proposal: Proposal, batch: Batch) -> np.ndarray | float:
        """For each of the outputs' numbers, the size of any rare branch on noise that is a seed, and has no tails."""
        quantities = [proposal.outputs[at] for at in self.places]
        seeds = set(sources := noises(quantities)) - set(unseeded_noises(quantities))
        if not seeds or not (probe := Probe(quantities, ZERO, sources, batch.examples(quantities))).count:
            return 0.0
        numbers = np.repeat(np.arange(len(proposal.outputs)), [term.size for term in proposal.outputs])
        found = np.zeros(len(numbers))
        found[np.concatenate([np.flatnonzero(numbers == at) for at in self.places])] = untaken(probe, seeds)
        return found

    def reaching(self, proposal: Proposal, batch: Batch, may_weigh: bool = True) -> Reaching:
        """Unless it `may_weigh`, it leaves alone the noise that the evidence bears on."""
        quantities, tied = [proposal.outputs[at] for at in self.places], set(noises(proposal.weight))
        quantities += [ops.exp(proposal.weight.log)] * self.is_of_the_evidence
        free = [
            one for one in unseeded_noises(quantities) if not is_of_a_mixture(one) and (may_weigh or one not in tied)
        ]
        log = ZERO if tied.isdisjoint(free) else proposal.weight.log
        if not free or not (tails := find_tails(quantities, free, batch.examples([*quantities, log]), self.name, log)):
            return Reaching(proposal)
        mixture, is_in_weights = tails.mixture, not tied.isdisjoint(tails.sources)
        moved = proposal.transformed(lambda terms: substitute(terms, mixture.values))
        # A distribution that is invalid only so far out, such as a normal age below zero, is still no fault.
        checks = tuple(c.over(ops.and_(c.failed, ops.not_(mixture.is_moved)), c.shown) for c in moved.checks)
        found = _in_weights(moved, mixture) if is_in_weights else _in_outputs(proposal, moved, mixture)
        return Reaching(replace(found, checks=checks), tails.least, is_in_weights)


def _in_weights(moved: Proposal, mixture: Mixture) -> Proposal:
    log = ops.sub(moved.weight.log, mixture.log_ratio)
    is_sound = ops.all_of([ops.lt(log, np.inf), ops.not_(moved.failed), *map(_is_finite, moved.outputs)])
    log = ops.where(ops.and_(mixture.is_moved, ops.not_(is_sound)), NEVER, log)
    return replace(moved, weight=moved.weight._replace(log=log))


def _in_outputs(plain: Proposal, moved: Proposal, mixture: Mixture) -> Proposal:
    """Only the distance from the usual value is weighted, which keeps the weight's own variance out of the mean."""

    def weighted(output: Term, centre: Term) -> Term:
        usual = ops.where(ops.is_finite(centre), centre, 0.0)
        is_void = ops.or_(moved.failed, ops.not_(_is_finite(output)))
        distance = ops.mul(ops.sub(output, usual), ops.exp(ops.neg(mixture.log_ratio)))
        return ops.where(ops.and_(mixture.is_moved, is_void), usual, ops.add(usual, distance))

    centred = substitute(plain.outputs, {source: constant(usual_noise(source)) for source in noises(plain.outputs)})
    return replace(moved, outputs=tuple(map(weighted, map(ops.to_float, moved.outputs), map(ops.to_float, centred))))


def _is_finite(output: Term) -> Term:
    return reduce_all("all", ops.is_finite(output))
