"""Scores a latent path's readings at all times at once, after a loop that only moves its states.

A loop takes one number at a time, and a density is most of a step's work.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.bundles import pared
from butfor.core.terms.layout import broadcast, positions, take
from butfor.core.terms.term import Term, constant, leaves, substitute
from butfor.inference.abduction.guided_steps import GuidedScan
from butfor.learning.likelihood.state_sums import tabulated
from butfor.modeling.dynamics.scan import Scan


def with_densities_hoisted(logs: list[Term]) -> list[Term]:
    for loop in (loops := leaves(logs, GuidedScan)[::-1]):
        assert isinstance(loop.op, GuidedScan)
        logs = substitute(logs, {loop.op.evidence(loop)[0]: _total(loop.op, loop)})
    return pared(logs) if loops else logs


def _total(op: GuidedScan, loop: Term) -> Term:
    step, (start, inputs, noise) = op.step, op.step.arguments(loop.args)
    (log,) = substitute(step.following[-2:-1], {step.carried[-2]: constant(0.0)})
    kept = [step.carried.index(one) for one in step.needed([log])]
    carried, following = (tuple(terms[at] for at in kept) for terms in (step.carried, step.following))
    bare = replace(step, carried=carried, following=following, records=following, totals=())
    moving = Scan(replace(bare, starts=tuple(range(len(kept)))), op.length)
    paths = [moving.path(at, moving(*(start[at] for at in kept), *inputs, *noise)) for at in range(len(kept))]
    tables = {one: take(path, positions(path.shape)[:-1]) for one, path in zip(carried, paths, strict=True)}
    tables |= dict(zip(step.sources, noise, strict=True)) | {step.time: constant(np.arange(op.length))}
    (log,) = substitute([log], dict(zip(step.inputs, inputs, strict=True)))
    return reduce_all("sum", broadcast(tabulated(log, tables, op.length), (op.length,)))
