"""A proposal in the form in which each cause of a reading can be solved for, and cheaply."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence

from butfor.core.terms import elements, ops
from butfor.core.terms.bundles import Loop, unrolled
from butfor.core.terms.noise_terms import noises
from butfor.core.terms.term import FLOAT, Term, leaves, walk
from butfor.inference.adaptation.absorption import readings
from butfor.inference.proposals.proposal import Proposal

_MOST_SPLIT, _MOST_UNROLLED = 5000, 20_000  # terms, that arrays and that loops are taken apart into
_FEW_READINGS = 4  # with more, each has few causes of its own


def taken_apart(proposal: Proposal) -> Proposal:
    """With loops and arrays taken apart where a single reading has many causes, so that each can explain it."""
    steps = sum(loop.op.length * len(walk(loop.op.body)) for loop in walk(proposal.terms) if isinstance(loop.op, Loop))
    is_of_a_loop = leaves(proposal.weight, Loop) and not any(one.shape for one in readings(proposal.weight.log))
    if is_of_a_loop and steps <= _MOST_UNROLLED:
        flat = proposal.transformed(functools.partial(unrolled, keeps_noise=True))
        proposal = flat if len(readings(flat.weight.log)) <= _FEW_READINGS else proposal
    is_of_many = any(not one.shape and any(s.shape for s in noises([one])) for one in readings(proposal.weight.log))
    is_small = is_of_many and elements.can_split(proposal.weight, _MOST_SPLIT) and elements.is_small(proposal.terms)
    return (proposal.transformed(elements.split) if is_small else proposal).transformed(_regrouped)


def _regrouped(roots: Sequence[Term]) -> list[Term]:
    """With each long sum taken in pairs, so that the path to any of its terms is short."""
    terms, done = walk(roots), dict[Term, Term]()
    readers = Counter([*roots, *(arg for term in terms for arg in term.args)])
    addends: dict[Term, list[Term]] = {}
    for term in terms:
        args = [
            _in_pairs(addends[arg]) if arg not in done else done[arg] for arg in term.args if term.op is not ops.add
        ]
        if term.op is not ops.add:
            done[term] = term.with_args(tuple(args))
            continue
        parts = [addends.pop(arg) if arg not in done else [done[arg]] for arg in term.args]
        addends[term] = parts[0]
        addends[term] += parts[1]
        if readers[term] > 1 or term in roots or term.dtype != FLOAT:
            done[term] = _in_pairs(addends.pop(term))
    return [done[root] for root in roots]


def _in_pairs(addends: list[Term]) -> Term:
    half = len(addends) // 2
    return ops.add(_in_pairs(addends[:half]), _in_pairs(addends[half:])) if half else addends[0]
