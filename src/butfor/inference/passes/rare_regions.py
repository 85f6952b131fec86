"""Rare branches that rays pass by, such as a narrow window or a near miss, by subset simulation (Au and Beck, 2001).

A population is drawn towards the branch, level by level, by how near its tests are to holding.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.noise_terms import noises
from butfor.core.terms.term import BOOL, TRUE, Term, resting_on, substitute
from butfor.inference.abduction.weights import Likelihood
from butfor.inference.passes.tail_probe import DISTANCES, TELLING, Probe, change_from

_MOST_BRANCHES, _MOST_REGIONS, _MOST_IN_A_REGION = 128, 6, 128  # that are tried; that are sought; and elements
_IN_REACH = 4  # times as far as the nearest of a population has come: 13 standard deviations, for a line
_POPULATION = 256
_KEPT, _MOST_LEVELS = 0.125, 20  # so they reach a chance of 1e-18
_MOVES, _LAST_MOVES = 6, 120  # the last are two for each element, up to that
_POINTS = _POPULATION * (_MOST_LEVELS * _MOVES + _LAST_MOVES)
_FEW_ELEMENTS, _NARROW = 8, 0.3  # whose whole covariance is fitted; and among more, a width that is fitted
_WIDENED = 1.3
_COMMON = 0.003  # a chance at which plain samples meet a branch often enough


class Region(NamedTuple):
    points: np.ndarray  # in it, of the elements that it rests on
    chance: float

    def ellipsoid(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Its centre, a scale for each element, some orthonormal columns, and the width along each."""
        centre, size = self.points.mean(axis=0), self.points.shape[1]
        if size <= _FEW_ELEMENTS:
            _, lengths, axes = np.linalg.svd(self.points - centre, full_matrices=False)
            return centre, np.ones(size), axes.T, np.maximum(_WIDENED * lengths / np.sqrt(len(self.points)), 1e-14)
        widths = self.points.std(axis=0)
        scales = np.where(widths < _NARROW, np.maximum(_WIDENED * widths, 1e-14), np.maximum(widths, 1.0))
        return centre, scales, np.eye(size, 1), np.ones(1)


def rare_regions(probe: Probe, rays: np.ndarray) -> list[tuple[list[Term], Region]]:
    """The first example's rare branches that add to a mean, each with the sources that it rests on.

    Those that the `rays` meet are left out.
    """
    tests = _branches(probe.moving)[:_MOST_BRANCHES]
    if not tests or not probe.affords(_POINTS):
        return []
    plain, distances = (
        probe.random.standard_normal((_POPULATION, probe.size)),
        [Likelihood.of_condition(test).distance for test in tests],
    )
    gaps = probe.at_first(plain, distances)
    with np.errstate(all="ignore"):
        nearest = gaps.min(axis=0)  # a distance is 1 more than the gap
        reach = np.where(nearest > 0, (nearest - 1) / (np.median(gaps, axis=0) - nearest + 1e-300), np.inf)
    if not (is_rare := reach < _IN_REACH).any():
        return []
    if len(rays):
        is_rare &= ~probe.at_first(np.vstack([rays * one for one in DISTANCES]), tests).any(axis=0)
    usual, found = probe.at_first(plain, probe.quantities), []
    for at in sorted(np.flatnonzero(is_rare), key=lambda at: reach[at])[:_MOST_REGIONS]:
        read = set(noises([tests[at]]))
        sources, is_own = [source for source in probe.free if source in read], probe.elements_of(read)

        def within(points: np.ndarray, terms: Sequence[Term], is_own: np.ndarray = is_own) -> np.ndarray:
            whole = plain.copy()
            whole[:, is_own] = points[-_POPULATION:]
            return probe.at_first(whole, terms)

        def distance(points: np.ndarray, term: Term = distances[at]) -> np.ndarray:
            return np.nan_to_num(within(points, [term])[:, 0], nan=np.inf)

        if region := 0 < is_own.sum() <= _MOST_IN_A_REGION and _region(distance, is_own.sum(), probe.random):
            added = region.chance * change_from(within(region.points, probe.quantities), usual).mean(axis=0)
            found += [(sources, region)] * bool((added > TELLING * change_from(usual, usual[::-1]).mean(axis=0)).any())
    return found


def untaken(probe: Probe, among: Collection[Term]) -> np.ndarray:
    """For each number, the most that it would change in a branch that some noise decides and no samples take."""
    decided = resting_on(probe.quantities, among.__contains__)
    read = [arg for term in probe.moving if term.dtype != BOOL for arg in term.args if arg.dtype == BOOL]
    tests = [test for test in dict.fromkeys(read) if test in decided and not test.shape][:_MOST_BRANCHES]
    plain, found = probe.random.standard_normal((_POPULATION, probe.size)), np.zeros(1)
    for test, values in zip(tests, probe.at_first(plain, tests).T if tests else (), strict=True):
        if values.min() == values.max():
            pair = [*probe.quantities, *substitute(probe.quantities, {test: ops.not_(test)})]
            found = np.maximum(found, change_from(*np.split(probe.at_first(plain, pair), 2, axis=1)).mean(axis=0))
    return found


def _branches(moving: Sequence[Term]) -> list[Term]:
    """When each side of each branch is taken, among some terms in their order. That needs the branches around it."""
    guards, found = dict[Term, Term](), dict[Term, None]()
    for term in reversed(moving):
        guard, tests = guards.get(term, TRUE), [arg for arg in term.args if _as_test(arg)]
        if term.op in (ops.maximum, ops.minimum):
            tests = [ops.lt(*term.args)]
        scalars = [test for test in map(_as_test, tests) if test and not test.shape and not _as_test(term)]
        sides = [ops.and_(guard, side) for test in scalars for side in (test, ops.not_(test))]
        found.update(dict.fromkeys(sides))
        for at, arg in enumerate(term.args):
            is_inside = sides and arg is not tests[0] and (term.op is ops.mul or (term.op is ops.where and at > 0))
            own = sides[term.op is ops.where and at == 2] if is_inside else guard
            guards[arg] = own if guards.get(arg, own) is own else TRUE
    return [branch for branch in found if branch.value is None]


def _as_test(term: Term) -> Term | None:
    """The Boolean that a term is, or is the number of."""
    while term.op is ops.to_float or term.op is ops.to_int:
        (term,) = term.args
    return term if term.dtype == BOOL else None


def _region(distance: Callable[[np.ndarray], np.ndarray], size: int, random: np.random.Generator) -> Region | None:
    """Where a distance is 0, if that is rare and can be reached."""
    points, chance, step = random.standard_normal((_POPULATION, size)), 1.0, 0.6
    distances, visited = distance(points), list[np.ndarray]()
    for _ in range(_MOST_LEVELS):
        nearer = distances[distances < distances.max()]
        if not len(nearer) and distances.any():
            return None
        level = min(np.quantile(distances, _KEPT, method="lower"), nearer.max(initial=0.0))
        kept = np.flatnonzero(distances <= level)
        chance, kept = chance * len(kept) / _POPULATION, np.resize(kept, _POPULATION)
        if not level and chance > _COMMON:
            return None
        points, distances = points[kept], distances[kept]
        for move in range(_MOVES if level else min(16 + 2 * size, _LAST_MOVES)):
            if move % 2 and size <= _FEW_ELEMENTS:  # a difference between two others follows a thin region
                tried = points + (random.permutation(points) - random.permutation(points)) / np.sqrt(size)
                is_taken = ((tried**2 - points**2).sum(axis=1) / 2) < random.exponential(size=_POPULATION)
                is_taken &= (found := distance(tried)) <= level
            else:
                tried = np.sqrt(1 - step**2) * points + step * random.standard_normal(points.shape)
                is_taken = (found := distance(tried)) <= level
                step = min(step * np.exp(2 * (is_taken.mean() - 0.35)), 1.0)
            points, distances = np.where(is_taken[:, None], tried, points), np.where(is_taken, found, distances)
            visited += [points] * (not level and move % 4 == 3)
        if not level:
            return Region(np.concatenate(visited), chance)
    return None
