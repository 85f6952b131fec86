"""The steps after the last that any row rests on. They add nothing to the likelihood, so a fit leaves them out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from butfor.core.data.columns import Column, Rows
from butfor.core.scm import SCM
from butfor.core.terms.arrays import Lookup
from butfor.core.terms.layout import positions, take
from butfor.core.terms.noise_terms import Noise, Pick, is_pointwise, noises
from butfor.core.terms.term import Term, rebuild
from butfor.core.time_axes import marked, times_of
from butfor.inference.posing.story import Scene
from butfor.learning.likelihood.studies import Study
from butfor.modeling.dynamics.markov_chain import Chain


def without_unobserved_end(studies: Sequence[Study]) -> Sequence[Study]:
    """The same likelihood, of a model whose processes stop where the data do."""
    structure = whole = studies[0].scene.structure
    for chain in dict.fromkeys(one.process for one in whole.variables.values() if isinstance(one.process, Chain)):
        structure = _shortened(structure, chain, studies) or structure
    if structure is whole:
        return studies
    return [replace(one, rows=_cut(one.rows, structure), scene=Scene(structure, one.scene.story)) for one in studies]


def _shortened(structure: SCM, chain: Chain, studies: Sequence[Study]) -> SCM | None:
    """None if every step is needed, or if anything but the arrays that run along its time would notice."""
    lengths = {name: structure[name].domain.shape[0] for name in chain.variables}
    needs = marked(structure, {name: chain.times[-length:] for name, length in lengths.items()})  # so many steps
    columns = [(name, column) for study in studies for name, column in study.rows.columns.items() if name in needs]
    seen = [(needs[name], column.seen.any(axis=0)) for name, column in columns]
    steps = int(max((np.max(own, where=mask, initial=1) for own, mask in seen), default=chain.length))
    is_told = any(study.selection or not needs.keys().isdisjoint(study.scene.current.overrides) for study in studies)
    if steps == chain.length or is_told or any(structure[name].process not in (None, chain) for name in needs):
        return None
    short, variables, placed = replace(chain, length=steps), dict(structure.variables), dict[Term, Term]()
    for name, own in needs.items():
        old = new = structure[name]
        if old.process:
            new = replace(old, mechanism=short.unchanged.paths[name], checks=(*short.unchanged.checks,), process=short)
        else:
            mechanism, reached = rebuild([old.mechanism, old.reached], placed)
            if times_of(structure, name) is not None:
                count = max(int((own.reshape(len(own), -1).max(axis=1) <= steps).sum()), 1)
                mechanism = _head(mechanism, count)
                if count < len(own) and not set(noises([mechanism])).isdisjoint(noises([old.mechanism])):
                    return None
            new = replace(old, mechanism=mechanism, reached=reached)
        new = replace(new, domain=replace(old.domain, shape=new.mechanism.shape))
        if new.domain != old.domain:  # what reads the rest is never seen, so it may read the last entry instead
            last = np.minimum(np.arange(old.domain.shape[0]), new.domain.shape[0] - 1)
            placed[old.reference] = take(new.reference, positions(new.domain.shape)[last])
        variables[name] = replace(new, checks=tuple(one.over(*rebuild(one.terms, placed)) for one in new.checks))
    return SCM(structure.name, variables.values())


def _head(term: Term, count: int) -> Term:
    """The first entries of an array, with no noise for the others wherever its entries are drawn apart."""
    op = term.op
    if isinstance(op, Noise):
        return replace(op, shape=(count, *term.shape[1:]))()
    if is_pointwise(op):
        ranks = [term.ndim] * len(term.args)
    elif isinstance(op, Pick):
        ranks = [term.args[0].ndim, term.ndim + 1]
    elif isinstance(op, Lookup) and len(term.args) == 2 and term.args[1].shape:
        ranks = [-1, term.args[1].ndim]
    else:
        return take(term, positions(term.shape)[:count])
    runs_along = [
        arg.ndim == rank and arg.shape[0] == term.shape[0] for arg, rank in zip(term.args, ranks, strict=True)
    ]
    return op(*[_head(arg, count) if runs else arg for arg, runs in zip(term.args, runs_along, strict=True)])


def _cut(rows: Rows, structure: SCM) -> Rows:
    def cut(column: Column, shape: tuple[int, ...]) -> Column:
        key = (slice(None), *map(slice, shape))
        return Column(column.values[key], None if column.empty is None else column.empty[key]).take(slice(None))

    return replace(rows, columns={name: cut(one, structure[name].domain.shape) for name, one in rows.columns.items()})
