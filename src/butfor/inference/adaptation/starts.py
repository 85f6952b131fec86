"""Where the search for modes begins: in the prior's tails and along each noise alone, in every chart."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from butfor.inference.adaptation.landscape import Landscape, Walkers

FIRST, SECOND, BOTH = 1, 2, 3  # bits for two searches that share no random start
_TRIED = 8  # points, of which the best is one start
_WIDTHS = np.array([1.0, 3.0, 0.3, 2.0, 5.0, 3.0, 1.0, 4.0])  # of the random ones, in turn, in standard deviations
_DISTANCES = np.array([0, 1, 2, 2.5, 3, 3.5, 4, 4.5, 5, 5.5, 6, 7, 8, 10, 13, 18, 25])  # along each noise
_NEGLIGIBLE = 25.0  # a log density so far below the best start's
_NUMBERS_AT_ONCE = 1 << 22


class Starts(NamedTuple):
    """The first axes are the rows and the starts of each."""

    points: np.ndarray
    searches: np.ndarray  # that each belongs to; 0 if it is not worth following
    walkers: Walkers


class _Kind(NamedTuple):
    points: np.ndarray
    searches: np.ndarray
    charts: np.ndarray


def starts(land: Landscape, count: int, random: np.random.Generator) -> Starts:
    """About `count` of each kind. A kind that is tried in full belongs to both searches."""
    each = 2 * land.charts * max(count // land.charts // 2, min(count // 2, 3))  # pairs, one for each search
    kinds = [_at_random(land, each, random), _along_axes(land, 2 * count, random)]
    kinds += [_absorbed(land, 4 * count, random)] if land.unsearched else []
    held = each * bool(land.choices)
    kinds += [_at_random(land, held, random)] if held else []
    points, searches, charts = (np.concatenate(parts, axis=1) for parts in zip(*kinds, strict=True))
    walkers = land.walkers(charts, random)
    if held:  # some hold nearly all at one state, and some hold a mixture
        states = walkers.states.reshape(land.rows, -1, land.choices).copy()
        leaning = np.append([0.0, 1.0], random.random(held)).repeat(2 * land.charts)[:held, None]
        states[:, -held:] = 1 + (random.random((held, land.choices)) < leaning)
        walkers = replace(walkers, states=states.reshape(-1, land.choices))
    return Starts(points, searches, walkers)


def _likelihoods(land: Landscape, points: np.ndarray, charts: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """At points with the axes (rows, groups, points of each, elements), with a chart for each group."""
    flat = np.broadcast_to(points, (land.rows, *points.shape[1:])).reshape(-1, *points.shape[2:])
    return land.values(land.likelihood, land.walkers(charts, random), flat).reshape(land.rows, -1, flat.shape[1])


def _best(points: np.ndarray, scores: np.ndarray) -> np.ndarray:
    points = np.broadcast_to(points, (*scores.shape, points.shape[-1]))
    return np.take_along_axis(points, scores.argmax(axis=2)[..., None, None], axis=2)[:, :, 0]


def _in_turn(rows: int, count: int) -> np.ndarray:
    return np.tile(np.resize([FIRST, SECOND], count), (rows, 1))


def _at_random(land: Landscape, count: int, random: np.random.Generator) -> _Kind:
    """The likelihood alone picks them, as the prior would draw them all back to its centre."""
    widths, charts = (
        np.resize(_WIDTHS.repeat(2 * land.charts), count)[:, None, None],
        np.arange(count) // 2 % land.charts,
    )
    points = random.standard_normal((1, count, _TRIED, land.dimensions)) * widths
    best = _best(points, _likelihoods(land, points, charts, random))
    return _Kind(best, _in_turn(land.rows, count), np.tile(charts, (land.rows, 1)))


def _along_axes(land: Landscape, most: int, random: np.random.Generator) -> _Kind:
    """On each ray, the highest peak of the posterior away from the centre, or else where the likelihood is highest."""
    size, blocks = land.dimensions, []
    step = max(_NUMBERS_AT_ONCE // (land.rows * len(_DISTANCES) * size), 1)

    def directions(rays: np.ndarray) -> np.ndarray:
        return (rays[..., None] // 2 % size == np.arange(size)) * (1 - rays[..., None] % 2 * 2)

    for rays in np.split(np.arange(2 * size * land.charts), range(step, 2 * size * land.charts, step)):
        blocks.append(
            _likelihoods(land, (directions(rays)[:, None] * _DISTANCES[:, None])[None], rays // (2 * size), random)
        )
    logs = np.concatenate(blocks, axis=1)
    heights = logs - _DISTANCES**2 / 2
    padded = np.pad(heights, ((0, 0), (0, 0), (1, 1)), constant_values=(np.inf, -np.inf))
    peaks = np.where((heights > padded[..., :-2]) & (heights >= padded[..., 2:]), heights, -np.inf)
    has_peak = peaks.max(axis=2) > -np.inf
    places = np.where(has_peak, peaks.argmax(axis=2), (logs >= logs.max(axis=2, keepdims=True) - 0.1).argmax(axis=2))
    scores = np.where(places > 0, np.take_along_axis(heights, places[..., None], axis=2)[..., 0], -np.inf)
    rays, searches = _highest(scores, most, random)
    points = directions(rays) * _DISTANCES[np.take_along_axis(places, rays, axis=1)][..., None]
    return _Kind(points, searches, rays // (2 * size))


def _absorbed(land: Landscape, most: int, random: np.random.Generator) -> _Kind:
    points = np.broadcast_to(random.standard_normal((_TRIED, land.dimensions)), (land.rows, _TRIED, land.dimensions))
    points = land.absorbed(land.walkers(np.zeros(1, int), random), points * np.linspace(0.1, 1.5, _TRIED)[:, None])
    is_solved = np.asarray(np.isfinite(points).all(axis=3))
    points = np.where(is_solved[..., None], points, 0.0)
    logs = _likelihoods(land, points, np.zeros(points.shape[1], int), random)
    heights = np.where(is_solved, logs - (points**2).sum(axis=3) / 2, -np.inf)
    chosen, searches = _highest(heights.max(axis=2), most, random)
    return _Kind(np.take_along_axis(_best(points, heights), chosen[..., None], axis=1), searches, 0 * searches)


def _highest(scores: np.ndarray, most: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The places of each row's highest scores, and their searches.

    If some that may matter are left out, the searches take turns, so that they can disagree.
    """
    places = np.argsort(-scores + 1e-6 * random.random(scores.shape[1]), axis=1)[:, :most]
    is_cut = (scores > scores.max(axis=1, keepdims=True) - _NEGLIGIBLE).sum(axis=1, keepdims=True) > most
    searches = np.where(is_cut, _in_turn(len(scores), places.shape[1]), BOTH)
    return places, searches * (np.take_along_axis(scores, places, axis=1) > -np.inf)
