"""Rare-event simulation: means that rest on a large loss beyond a far threshold, or on a heavy tail.

Plain samples would miss such units, and their standard error would not show it. So the quantity is first followed
outwards along some rays in the noise. If much of its mean lies far out, some samples are shifted to those design
points and weighted down (Au, Papadimitriou and Beck, 1999).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from butfor.core.families import NORMAL
from butfor.core.terms import ops
from butfor.core.terms.arrays import Expansion
from butfor.core.terms.bundles import Loop
from butfor.core.terms.input_leaves import is_known
from butfor.core.terms.layout import Concatenate
from butfor.core.terms.noise_terms import Chance, Draw, noise_of
from butfor.core.terms.opaque import External
from butfor.core.terms.term import Term, constant, resting_on, walk
from butfor.inference.abduction.weights import ZERO
from butfor.inference.passes.defensive_mixture import (
    Components,
    Mixture,
    defensive_mixture,
    ellipsoids,
    independent_tails,
    shifts,
    single_shifts,
)
from butfor.inference.passes.joint_tails import joint_tails
from butfor.inference.passes.rare_regions import Region, rare_regions
from butfor.inference.passes.tail_probe import DISTANCES, THRESHOLDS, Axes, Examples, Probe, is_a_solve
from butfor.inference.problem import too_heavy

_MOST_CENTRES = 64  # that shift many elements at once
_FAR = DISTANCES >= 4  # where a first round of samples has fewer than one
_SPARSE = DISTANCES >= 3  # where it has too few for their spread to be trusted
_TELLING = 0.03  # how much a far point must add to the mean, as a share of the most that a near one does
_SUDDEN, _TELLING_IF_SUDDEN = 2.5, 1e-4  # the same where the quantity has grown so many times in one step
_WORTH_A_CENTRE = 0.01  # of the most that a far point adds
_APART = 1.5  # standard deviations, so that neither centre's samples stand in for the other's
_UNMOVED = 0.5  # of the samples, so that the variance at most doubles
_FOR_A_CENTRE = 512  # samples that must land on the tail of each number
_JOINT = 4  # times as many, where a sample must land on several tails at once
_STEEP = (ops.exp, ops.expm1, ops.power, ops.positive_power, ops.sinh, ops.cosh)


class Tails(NamedTuple):
    mixture: Mixture
    sources: Sequence[Term]  # that it moves
    least: int  # samples


def may_hide_a_tail(quantity: Term, is_heavy: bool = False) -> bool:
    """Whether it is worth a search, and can have one. Samples may have shown that it `is_heavy`."""
    moving = walk([quantity], is_known)
    # Far out, a user's own function may never return, and a learned regression says nothing.
    if any(isinstance(term.op, External | Expansion) for term in moving):
        return False
    if solves := set(filter(is_a_solve, moving)):  # which cost too much to try for less than a threshold on one
        return is_heavy or any(term.op in THRESHOLDS for term in resting_on([quantity], solves.__contains__))
    inner = [part for term in moving if isinstance(term.op, Loop) for part in walk(term.op.body)]
    return is_heavy or any(map(_is_steep, (*moving, *inner)))


def usual_noise(source: Term) -> np.ndarray:
    """A value that is near the centre, but off it, as a rare branch may lie just there."""
    return np.random.default_rng(noise_of(source).rank % 1000).uniform(-0.2, 0.2, source.shape)


def _is_steep(term: Term) -> bool:
    if isinstance(term.op, Chance):
        return not isinstance(term.op, Draw) or term.op.family != NORMAL
    return term.op in (*THRESHOLDS, *_STEEP)


def find_tails(
    quantities: Sequence[Term], free: Sequence[Term], examples: Examples, name: str | None, log_weight: Term = ZERO
) -> Tails | None:
    """Where to move the `free` noise, if anywhere. With a `name`, a quantity that has no mean is refused."""
    if not (probe := Probe(quantities, log_weight, free, examples)).count:
        return None
    followed, rays = probe.rays()
    places, distances, centres, apart = _design_points(probe, followed, rays, name)
    # A centre that shifts many elements is a rough guess at its region.
    regions, joint = rare_regions(probe, rays[:0] if len(centres) else rays), joint_tails(probe)
    centres = np.vstack([centres, joint.centres]) if joint else centres
    if not (count := len(places) + len(centres)) and not joint and not regions:
        return None
    is_moved = centres.any(axis=0) | (joint.is_moved if joint else False)
    sources = probe.sources_of(np.union1d(places, np.flatnonzero(is_moved)))
    is_kept = probe.elements_of(set(sources))
    kinds = [single_shifts(sources, np.cumsum(is_kept)[places] - 1, distances)] if len(places) else []
    kinds += [shifts(sources, centres[:, is_kept])] if len(centres) else []
    kinds += [independent_tails(sources, joint.edges[:, is_kept], joint.shares[:, is_kept])] if joint else []
    kinds += [_around(*region) for region in regions]
    # The centres together, the joint tails and each region get as many samples. A region's Student t gets a quarter.
    shares = np.concatenate([np.ones(count) / max(count, 1), [1.0] * bool(joint), [0.75, 0.25] * len(regions)])
    least = _FOR_A_CENTRE * max(apart, _JOINT * joint.numbers if joint else 1) * shares.sum() / (1 - _UNMOVED)
    mixture = defensive_mixture(
        "which tail", kinds, constant(np.append(_UNMOVED, (1 - _UNMOVED) * shares / shares.sum()))
    )
    return Tails(mixture, [source for source in free if source in mixture.values], int(least))


def _around(sources: Sequence[Term], region: Region) -> Components:
    return ellipsoids(sources, Concatenate()(*sources), *(constant(array[None]) for array in region.ellipsoid()))


class _DesignPoints(NamedTuple):
    places: np.ndarray  # of single elements
    distances: np.ndarray  # along each
    centres: np.ndarray  # that shift many
    apart: float  # how many ways they must share the samples, as each number may have a tail of its own


def _design_points(probe: Probe, followed: Axes, rays: np.ndarray, name: str | None) -> _DesignPoints:
    shares = np.zeros(0)
    if len(rays):
        masses, reaches_on = probe.masses(rays)
        if name and _never_fades(masses[~reaches_on]):
            raise too_heavy(name)
        shares = _shares_of_tails(masses)
    if not len(shares):
        return _DesignPoints(np.zeros(0, int), np.zeros(0), np.zeros((0, probe.size)), 0)
    is_centre = _centres_along(shares.max(axis=0))
    axes, steps = np.nonzero(is_centre[followed.probed])
    centres = _spread_out(rays, is_centre * shares.max(axis=0) * (np.count_nonzero(rays, axis=1) > 1)[:, None])
    fewest = ((shares > _WORTH_A_CENTRE) & is_centre).sum(axis=(1, 2)).clip(1).min()
    apart = (len(axes) + len(centres)) / fewest if sum(term.size for term in probe.quantities) > 1 else 1
    return _DesignPoints(followed.places[axes], followed.signs[axes] * DISTANCES[steps], centres, apart)


def _never_fades(masses: np.ndarray) -> bool:
    is_largest_last = masses[..., -1].max(axis=1) > 0.5 * masses.max(axis=(1, 2))
    return bool((is_largest_last & masses[..., ~_FAR].any(axis=(1, 2))).any())


def _shares_of_tails(masses: np.ndarray) -> np.ndarray:
    """For the cases in which a tail tells, what each point in it adds to the mean, as a share of the most."""
    near, changes = masses[..., ~_FAR].max(axis=(1, 2), keepdims=True), masses * np.exp(DISTANCES**2 / 2)
    is_sudden = np.pad(changes[..., 1:] > _SUDDEN * changes[..., :-1], ((0, 0), (0, 0), (1, 0))) & _SPARSE
    is_past = np.logical_or.accumulate(is_sudden & (masses > _TELLING_IF_SUDDEN * near), axis=2)
    is_heavy = (masses[..., _FAR] > _TELLING * near).any(axis=(1, 2), keepdims=True)
    tails = masses * (is_past | (is_heavy & _FAR))
    tails = tails[tails.any(axis=(1, 2))]
    return tails / tails.max(axis=(1, 2), keepdims=True, initial=0.0)


def _centres_along(shares: np.ndarray) -> np.ndarray:
    """On each ray, the points that add most, each well apart from those that add more."""
    shares, is_centre, rays = shares.copy(), np.zeros(shares.shape, bool), np.arange(len(shares))
    while (is_worth := shares.max(axis=1) > _WORTH_A_CENTRE).any():
        best = shares.argmax(axis=1)
        is_centre[rays, best] |= is_worth
        shares[np.abs(DISTANCES - DISTANCES[best, None]) < _APART] = 0.0
    return is_centre


def _spread_out(rays: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The points that have a share, without those that are near one with a greater."""
    centres, (own, steps) = np.zeros((0, rays.shape[1])), np.nonzero(shares)
    for at in np.argsort(-shares[own, steps], kind="stable"):
        point = rays[own[at]] * DISTANCES[steps[at]]
        if len(centres) < _MOST_CENTRES and (np.linalg.norm(centres - point, axis=1) >= _APART).all():
            centres = np.vstack([centres, point])
    return centres
