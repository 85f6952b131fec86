"""A finite hidden path that is read at a few steps, as a short chain of draws from its posterior at just those."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from butfor.core.terms.arrays import lookup
from butfor.core.terms.bundles import Bundle, BundleSlice, Loop
from butfor.core.terms.layout import Concatenate, Take, take
from butfor.core.terms.noise_terms import Pick, noise_of, noises
from butfor.core.terms.term import Term, constant, substitute, walk
from butfor.inference.problem import Problem
from butfor.inference.state_space.forward_backward import Bridge
from butfor.inference.state_space.trellis import Trellis, path_of

_MOST_STEPS = 32
_MOST_STATES = 256  # a pass runs from each
_PICKS = -10  # the part of a path's noise that picks its states and outcomes


def at_few_steps(problem: Problem, asked: Sequence[Term]) -> Problem | None:
    """The problem without the path, if the terms that are `asked` read nothing else of it."""
    reads = [
        term
        for term in walk(asked, lambda one: isinstance(one.op, Bundle))
        if any(isinstance(arg.op, BundleSlice) for arg in term.args)
    ]
    if not reads or not all(isinstance(read.op, Take) and isinstance(read.args[0].args[0].op, Loop) for read in reads):
        return None
    if any(isinstance(term.op, BundleSlice) for term in asked) or sum(read.size for read in reads) > _MOST_STEPS**2:
        return None
    path = path_of(problem, Concatenate()(*reads))
    records = {read: path.fusion.each.paths.get(read.args[0]) for read in reads}
    if not all(records.values()):
        return None
    steps, places = {}, {}
    for read, now in records.items():
        steps[read], places[read] = np.divmod(read.op.index.fixed, now.after.size)  # type: ignore[attr-defined,union-attr]
        steps[read] = steps[read] - (now.before is not None)  # type: ignore[union-attr]
    times = np.unique(np.concatenate([own.ravel() for own in steps.values()]))
    if len(times) > _MOST_STEPS:
        return None
    trellis = Trellis.of(path, problem, [now.after for now in records.values() if now])
    if trellis.count > _MOST_STATES:
        return None
    cells, found = _cells(trellis, times[times >= 0].tolist()), {}
    for read, now in records.items():
        assert now
        first = path.fusion.first.paths[read.args[0]].after
        rows = [first if time < 0 else trellis.at([now.after], *cells[time])[0] for time in np.unique(steps[read])]
        index = np.searchsorted(np.unique(steps[read]), steps[read]) * now.after.size + places[read]
        found[read] = take(Concatenate()(*rows), index)
    simpler = trellis.without_evidence(problem).transformed(lambda terms: substitute(terms, found))
    return simpler if set(noises(path.noise)).isdisjoint(noises(simpler.terms)) else None


def _cells(trellis: Trellis, times: list[int]) -> dict[int, tuple[Term, Term, Term]]:
    """For each of these steps, the time and a draw of the state and of the outcome."""
    own, state, now, found = noise_of(noises(trellis.path.noise)[0]), trellis.first, 0, {}

    def pick(chances: Term, *part: int) -> Term:
        return Pick(ordered=True)(replace(own, shape=(), part=(*own.part, _PICKS, *part))(), chances)

    for time in times:
        if time > now:
            state = pick(lookup(Bridge(trellis.length, trellis.count)(now, time, *trellis.posterior), state), time, 0)
        outcome = pick(trellis.chances(time, state), time, 1)
        found[time] = constant(time), state, outcome
        state, now = lookup(trellis.following, time, state, outcome), time + 1
    return found
