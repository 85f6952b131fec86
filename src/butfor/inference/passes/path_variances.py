"""The variance of each element of an array that is affine in Gaussian paths, in time linear in their length.

The loops of all worlds, and the filters whose smoothed shocks drive them, make one linear system.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from butfor.core.scm import Present
from butfor.core.terms import ops
from butfor.core.terms.arrays import Contract, lookup
from butfor.core.terms.layout import Concatenate, Movement, take
from butfor.core.terms.noise_terms import Noise, noises
from butfor.core.terms.term import FLOAT, Shape, Term, leaves, substitute, walk
from butfor.core.terms.vectorization import over_time
from butfor.inference.passes.affine import AffineStep
from butfor.inference.passes.kalman_smoothing import slopes_of
from butfor.inference.state_space.hidden_path import HiddenPath, known_paths, own_name, paths_under
from butfor.inference.state_space.kalman import Smoothed, Variances
from butfor.inference.state_space.path_readers import NotByStepError


def path_variance(root: Term, draws: Sequence[Term]) -> tuple[Term, list[Term]] | None:
    """Over those of the normal draws that belong to the steps, and the other draws. The root is affine in them all."""
    free = set(noises(draws))
    smoothed = [term for term in leaves([root], Smoothed) if term.args[4:] and _are_untouched(term.args[4:], draws)]
    # Shocks that are drawn given the readings stand as noise, and the readings are put back in the system.
    shocks = {Noise("smoothed", term.shape, FLOAT, -1, (at,))(): term for at, term in enumerate(smoothed)}
    (root,) = substitute([root], {term: leaf for leaf, term in shocks.items()})
    used = set(noises(arg for term in smoothed for arg in term.args[4:]))
    if not used.isdisjoint(noises([root, *(arg for term in smoothed for arg in term.args[:4])])):
        return None
    for path in paths_under(root, list(shocks)):
        own = {array: one for array, one in path.fusion.sources.items() if {*free, *shocks} >= {*noises([array])}}
        with contextlib.suppress(NotByStepError):
            first, vector, places = path.fusion.by_step(root)
            variances = take(Concatenate()(np.zeros(first.size), _variances(path, vector, own, shocks)), places)
            return variances, [draw for draw in draws if draw.args[0] not in {*used, *noises(own)}]
    return None


def _are_untouched(arrays: Sequence[Term], draws: Sequence[Term]) -> bool:
    return all(isinstance(term.op, Movement | Concatenate) for term in walk(arrays, draws.__contains__))


def _variances(path: HiddenPath, vector: Term, own: dict[Term, Term], shocks: dict[Term, Term]) -> Term:
    """Of a vector of the step, over the `own` noise, which has the step's source for each array."""
    following = path.fusion.following
    step = replace(path.step, following=tuple(following.values()), inputs=())
    affine, needed = AffineStep(step, own.values()), step.needed([vector])
    if not vector.size or not own.keys() >= shocks.keys() or not affine.is_affine(vector):
        raise NotByStepError
    states = [one for one in needed if one in affine.varied]
    values = {one: lookup(array, step.time) for array, one in path.fusion.sources.items() if array not in own}
    values |= dict(zip(path.step.inputs, path.inputs, strict=True))
    values |= known_paths(path, [one for one in needed if one not in states], values)
    *moves, rows = affine.linear_parts([*map(following.__getitem__, states), vector])
    moves, rows = _in_differences(states, moves, rows)
    readings = list[Term]()
    for number, (array, term) in enumerate(shocks.items()):
        states.append(Present(f"filter {number}", term.args[0].shape[1:2], FLOAT)())
        for found, matrix in zip((moves, readings), term.args, strict=False):
            now = lookup(matrix, step.time if matrix.shape[0] > 1 else 0)
            found.append(Contract("ij", "j", "i")(now, Concatenate()(states[-1], own[array])))
    sources = list(filter(set(walk([*moves, *readings, rows])).__contains__, own.values()))
    if not sources:
        raise NotByStepError
    matrices = substitute([slopes_of(part, [*states, *sources]) for part in (moves, [*readings, rows])], values)
    return Variances(path.length, vector.size)(*[over_time(one, step.time, path.length) for one in matrices])


def _in_differences(states: list[Term], moves: list[Term], rows: Term) -> tuple[list[Term], Term]:
    """With each copy of a state standing for its distance from the first, which is then exactly 0 where they agree."""
    firsts: dict[tuple[str, Shape], int] = {}
    twins = [firsts.setdefault((own_name(one), one.shape), at) for at, one in enumerate(states)]
    sums = {
        one: ops.add(one, states[first]) for one, first in zip(states, twins, strict=True) if one is not states[first]
    }
    *moves, rows = substitute([*moves, rows], sums)
    return [move if at == twins[at] else ops.sub(move, moves[twins[at]]) for at, move in enumerate(moves)], rows
