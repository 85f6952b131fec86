"""Small finite draws in a sampler: marginalised out of the evidence, and oversampled where a state is rare."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import lookup, normalise
from butfor.core.terms.layout import stack
from butfor.core.terms.noise_terms import Chance, LogDensity, Noise, Pick, copies, owner, state_count, without_race
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.term import Term, constant, rebuild, walk
from butfor.inference.abduction.discrete import MOST_STATES
from butfor.inference.abduction.truncation import explain
from butfor.inference.abduction.weights import NEVER, ONE, ZERO, Likelihood, product

_TERMS_PER_STATE = 40  # a sum with more counts as large, and is not copied again without an allowance
_MOST_BOOSTED = 6  # draws; each adds a factor to the weights, and so widens their spread
_RARE = 0.02  # of an even share


def _candidates(roots: Sequence[Term], most_states: int = MOST_STATES) -> list[Term]:
    """The small finite draws that have no other copy under the roots, effects first."""
    found = []
    for source, (draw, *others) in copies(walk(roots)).items():
        is_small = not draw.shape and 1 < state_count(draw) <= most_states
        if is_small and not others and type(without_race(source).op) is Noise:
            found.append(draw)
    return sorted(found, key=lambda draw: owner(draw).order, reverse=True)


def log_chances(draw: Term) -> list[Term]:
    assert isinstance(draw.op, Chance)
    return [LogDensity(draw.op)(state, *draw.args[1:]) for state in range(state_count(draw))]


def redraw(draw: Term, chances: Term, rewriter: Rewriter) -> Term:
    """Draw the state from other chances, and the noise from its distribution given that state."""
    assert isinstance(draw.op, Chance)
    noise = owner(draw)
    state = Pick(ordered=True)(replace(noise, shape=(), part=(*noise.part, -2))(), chances)
    rewriter.bind(draw, state)
    explain(draw.op, draw.args, state, rewriter)
    return state


def sum_out(factors: list[Likelihood], rewriter: Rewriter, allowance: int = 0) -> list[Likelihood]:
    """Weigh the evidence under each state of a latent draw, and pick the state by that weight.

    The unit's weight is then the sum over states. Equal terms merge, so along a chain this is the forward algorithm.
    A caller that cannot sample what is left gives an `allowance` of terms, and every draw that fits in it is summed.
    """
    budget = allowance or 2000 + 8 * len(walk(term for factor in factors for term in factor))
    live = dict(enumerate(factors))
    draws = _candidates(
        [factor.log for factor in factors] + [factor.order for factor in factors], allowance or MOST_STATES
    )
    holders: dict[Term, dict[int, None]] = {}  # for each noise, the factors that have or had it

    def register(number: int) -> None:
        for part in live[number][:2]:
            for source in rewriter.latest_noises(part):
                holders.setdefault(source, {})[number] = None

    for number in live if draws else ():
        register(number)
    for number, written in enumerate(draws, len(factors)):
        source = owner(written)()
        touched = [held for held in holders.get(source, ()) if held in live]
        joint = product(live[held] for held in touched)
        region = walk(joint, lambda term: not rewriter.depends(term, source))  # noqa: B023
        group = [term for term in region if written.args[0] in term.args]
        if (
            len(group) != 1
            or not isinstance(group[0].op, Chance)
            or any(rewriter.depends(a, source) for a in group[0].args[1:])
        ):
            continue  # summing out its parents has made copies of it
        chances = log_chances(group[0])
        # A sum that is large and is summed again doubles each time; the messages of a chain stay small.
        is_growing = any(held >= len(factors) for held in touched) and len(region) > _TERMS_PER_STATE * len(chances)
        if (is_growing and not allowance) or len(chances) * len(region) > budget:
            continue
        budget -= len(chances) * len(region)
        inside = set(region)
        outside = {arg: arg for term in region for arg in term.args if arg not in inside} | {
            term: term for term in joint if term not in inside
        }
        states = [Likelihood(*rebuild(joint, outside | {group[0]: constant(state)})) for state in range(len(chances))]
        live[number], posterior = mixture(chances, states)
        for held in touched:
            del live[held]
        register(number)
        redraw(group[0], posterior, rewriter)
    return list(live.values())


def mixture(chances: list[Term], states: list[Likelihood]) -> tuple[Likelihood, Term]:
    logs = [ops.add_logs(chance, state.log) for chance, state in zip(chances, states, strict=True)]
    order = states[0].order
    if any(state.order is not order for state in states):
        orders = [ops.where(ops.eq(log, NEVER), np.inf, state.order) for log, state in zip(logs, states, strict=True)]
        order = ops.fold(ops.minimum, orders, ZERO)
        logs = [ops.where(ops.eq(own, order), log, NEVER) for own, log in zip(orders, logs, strict=True)]
    total = ops.fold(ops.logaddexp, logs, NEVER)
    distances = [ops.where(ops.eq(c, NEVER), np.inf, state.distance) for c, state in zip(chances, states, strict=True)]
    # A state whose likelihood is undefined is the one to pick, so that its check can say why.
    shares = [ops.where(ops.is_nan(total), ops.is_nan(log), ops.exp(ops.sub(log, total))) for log in logs]
    return Likelihood(total, order, ops.fold(ops.minimum, distances, ONE)), stack(shares)


def boost(outputs: Sequence[Term], factors: list[Likelihood], rewriter: Rewriter) -> list[Likelihood]:
    """Visit the rare states of a few draws more often than chance would, and weigh those visits down.

    A one-in-a-million disaster then shows in a mean, and in its error.
    """
    unweighed = [
        draw for draw in _candidates(outputs) if not any(rewriter.depends(f.log, draw.args[0]) for f in factors)
    ]
    rarest = sorted(unweighed, key=lambda draw: (_least_chance(draw), owner(draw).order))
    added = []
    for written in [draw for draw in rarest if _least_chance(draw) <= _RARE][:_MOST_BOOSTED]:
        draw = rewriter.resolve(written)
        if isinstance(draw.op, Chance):
            chances = draw.args[1] if isinstance(draw.op, Pick) else ops.exp(stack(log_chances(draw)))
            raised = normalise(ops.where(ops.lt(0, chances), ops.maximum(chances, _RARE / chances.size), chances))
            state = redraw(draw, raised, rewriter)
            added.append(Likelihood(ops.log(ops.div(lookup(chances, state), lookup(raised, state)))))
    return added


def _least_chance(draw: Term) -> float:
    """The chance of the rarest possible state, as a share of an even one. If it is random, it may be rare."""
    if any(argument.value is None for argument in draw.args[1:]):
        return _RARE
    chances = np.exp([log.fixed for log in log_chances(draw)])
    return float(chances[chances > 0].min(initial=1.0) * len(chances))
