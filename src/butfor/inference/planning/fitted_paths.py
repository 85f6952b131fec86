"""The plan for evidence on a hidden path that the model was fitted to: the fit has already drawn its posterior."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from butfor.core.data.path_draws import PROBES, PathDraws, signatures
from butfor.core.terms.bundles import BundleSlice, pared
from butfor.core.terms.input_leaves import Cell, Parameter, is_known
from butfor.core.terms.layout import Concatenate, positions, reshape, take
from butfor.core.terms.noise_terms import noises
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import DRAW, FLOAT, Term, leaves, substitute
from butfor.inference.batch import Batch, Selection
from butfor.inference.options import Precision
from butfor.inference.parts import DRAWS_FOR_SPREAD, Effort, Part, events_among
from butfor.inference.problem import Problem
from butfor.utils.backend import ONE_OFF

_FEWEST = 1000  # draws that answer by default: with fewer, particles are far more precise
_FIRST_PROBES = 4  # which pick out the one training row that is worth all the others
_MOST_HELD = 1 << 25  # numbers


def matched(problem: Problem, batch: Batch) -> Iterator[tuple[int, Problem, Batch]]:
    """Each row whose evidence gives the noise the likelihood that a training row did, however it was spelt.

    With it come the problem with no evidence left, and a batch that has that noise among the parameters.
    """
    if not 0 < batch.count <= len(batch.paths) or not noises(problem.evidence):
        return
    from butfor.inference.state_space.feynman_kac import weighted  # which imports JAX

    if not (found := weighted(problem)) or not all(map(is_known, (problem := found).conditions)):
        return
    logs, unused = pared([weight.log for weight in problem.weights if not is_known(weight.log)]), list(batch.paths)
    for row in range(batch.count if logs else 0):
        own = replace(batch.of_rows(np.array([row])) if batch.count > 1 else batch, paths=())
        known = {leaf: own.cells(leaf) for leaf in leaves(logs, Cell)} | dict(own.draws)
        alike = unused
        for probes in (_FIRST_PROBES, PROBES)[len(alike) == 1 :]:
            pairs = zip(alike, signatures(logs, known, alike, probes) if alike else (), strict=True)
            alike = [one for one, seen in pairs if np.allclose(seen, one.signature[:probes], 1e-9, 1e-6)]
        if alike:
            unused.remove(alike[0])  # two units that are alike still have noise of their own
            yield row, *_with_noise(problem, own, alike[0])


def _with_noise(problem: Problem, row: Batch, paths: PathDraws) -> tuple[Problem, Batch]:
    draws, known = dict(row.draws), dict[Term, Term]()
    for number, source in enumerate(noises(problem.evidence)):
        if (drawn := paths.of(source)) is not None:
            leaf = known[source] = Parameter(f"fitted noise {number}", drawn.shape[1:], FLOAT)()
            draws[leaf] = drawn.astype(float, order="F")  # a loop reads one time of all draws
            if leaf.shape != source.shape:  # the steps after the data are still random
                later = take(source, positions(source.shape)[leaf.shape[0] :])
                known[source] = reshape(Concatenate()(leaf, later), source.shape)
    bare = replace(problem, weights=tuple(weight for weight in problem.weights if is_known(weight.log)))
    bare = bare.transformed(lambda terms: pared(substitute(terms, known)))
    # Each loop is run once here, for both the checks and the outputs.
    read = [path for path in leaves(bare.terms, BundleSlice) if path.varies & DRAW and is_known(path)]
    if read and sum(path.size for path in read) * row.depth <= _MOST_HELD:
        known = {path: Parameter(f"fitted path {at}", path.shape, path.dtype)() for at, path in enumerate(read)}
        cells = {leaf: row.cells(leaf) for leaf in leaves(read, Cell)}
        draws |= zip(known.values(), evaluate(read, cells | draws, ONE_OFF), strict=True)
        bare = bare.transformed(lambda terms: substitute(terms, known))
    return bare, replace(row, draws={leaf: draws[leaf] for leaf in leaves(bare.terms, Parameter)} | dict(row.draws))


def means(
    problem: Problem,
    asked: Sequence[Term],
    batch: Batch,
    effort: Effort,
    plan: Callable[[Problem, Batch, Effort], Iterator[Part]],
) -> dict[int, Part]:
    """The answers of the rows for which the fit's draws are as precise as was asked."""
    precision, found = effort.options.precision, dict[int, Part]()
    if (precision.samples or _FEWEST) > batch.depth:
        return found

    def asking(precision: Precision) -> Effort:
        return replace(effort, options=replace(effort.options, precision=precision))

    @functools.cache
    def smoothed(row: Batch) -> Part:
        return next(plan(problem, row, asking(Precision(precision.seed, samples=effort.groups))))

    def by_draw(row: Batch, some: Batch, summed: bool) -> Iterator[tuple[Selection, np.ndarray]]:
        """One path for each draw cannot tell the parameters' spread from the path's own, so this takes particles."""
        part = smoothed(row)
        return part.by_draw(some, summed) if part.by_draw else iter([(slice(None), part.value[None])])

    for row, bare, own in matched(problem, batch):
        for part in plan(bare, own, asking(Precision(precision.seed))):
            part = replace(part, least_error=np.maximum(part.least_error, 2 * events_among(asked) / batch.depth))
            if part.batch.count and np.max(np.hypot(part.stderr, part.least_error)) <= (precision.atol or np.inf):
                plain, depth = replace(own, draws=batch.draws), min(batch.depth, DRAWS_FOR_SPREAD)
                found[row] = replace(part, batch=plain, by_draw=functools.partial(by_draw, plain), depth=depth)
    return found
