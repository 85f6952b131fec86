"""Losses that need several rare things at once, such as any three failures among eight, which no ray leads to.

Wide random points find some, and are drawn in to where such a loss is likeliest. Each element's tails are then fitted
to those points, as in the cross-entropy method (Rubinstein and Kroese, 2004).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from butfor.core.terms.bundles import Loop
from butfor.core.terms.noise_terms import Chance
from butfor.core.terms.term import Term, walk
from butfor.inference.passes.tail_probe import TELLING, THRESHOLDS, Probe, change_from
from butfor.utils.backend import NUMPY

Values = Callable[[np.ndarray], np.ndarray]  # of some numbers, for each of some points

_PLAIN, _SCOUTS, _WIDTH = 256, 2048, 3.5  # points; and standard deviations, of the elements that a scout widens
_BEYOND = 4  # times the change that one in a hundred points has
_CHAINS, _MOST_TESTS, _MOVES = 256, 64, 32
_WAY = np.linspace(0, 1, 13)
_POINTS = _PLAIN + 2 * _SCOUTS + _CHAINS * (len(_WAY) + _MOST_TESTS + _MOVES)
_MOST_CENTRES, _OFTEN = 64, 2  # and the chains that each must have
_SIDES = np.array([[1.0], [-1.0]])
_EDGES = np.arange(0.5, 11, 0.05)  # standard deviations
_MARGIN, _MOST_MOVED = 0.1, 0.9  # by which a tail is widened, so that no sliver is left out; and its greatest share


class JointTails(NamedTuple):
    """The first two have a row for each element's upper tail, and one for its lower."""

    edges: np.ndarray  # how far out each begins
    shares: np.ndarray  # of the samples, that should lie there
    centres: np.ndarray  # of the sets of elements that come up often
    numbers: int  # that have such a loss

    @property
    def is_moved(self) -> np.ndarray:
        return self.shares.sum(axis=0) > 0.1 / self.shares.shape[1]


def joint_tails(probe: Probe) -> JointTails | None:
    """Those of the first example."""
    looped = [part for term in probe.moving if isinstance(term.op, Loop) for part in walk(term.op.body)]
    jumps = sum(term.size for term in (*probe.moving, *looped, *looped) if _is_a_jump(term))
    if min(jumps, probe.size) < 2 or not probe.affords(_POINTS):
        return None
    return _found(lambda points: probe.at_first(points, probe.quantities), probe.size, probe.random)


def _found(values: Values, size: int, random: np.random.Generator) -> JointTails | None:
    widened = (2 / size) ** np.maximum(random.uniform(-0.5, 1, (_SCOUTS, 1)), 0)  # from a few elements to all
    points = random.standard_normal((_PLAIN + _SCOUTS, size))
    points[_PLAIN:] *= np.where(random.random((_SCOUTS, size)) < widened, _WIDTH, 1.0)
    found = values(points)
    usual = np.median(np.nan_to_num(found[:_PLAIN]), axis=0)
    changes = change_from(found, usual)
    spread = np.quantile(changes[:_PLAIN], 0.99, axis=0)
    least = np.maximum(_BEYOND * spread, 1e-9 * np.abs(usual))
    if not len(hits := np.flatnonzero((changes > least).any(axis=1))):
        return None
    # What grows steadily on the way out to them is no rare loss, and the rays see to it.
    hits = hits[:_CHAINS]
    ways = change_from(values((points[hits] * _WAY[:, None, None]).reshape(-1, size)), usual).reshape(
        len(_WAY), len(hits), -1
    )
    if not len(hits := hits[(np.diff(ways, axis=0) > least).any(axis=(0, 2))]):
        return None
    hits = np.resize(hits, _CHAINS)
    numbers = ((changes[hits] > least) * random.random((_CHAINS, len(usual)))).argmax(axis=1)

    def losses(points: np.ndarray) -> np.ndarray:
        own = change_from(values(points)[np.arange(_CHAINS), numbers], usual[numbers])
        return own * (own > least[numbers])

    points, is_needed = _pared(losses, points[hits], random)
    if not (is_joint := (is_needed & (np.abs(points) > 1)).sum(axis=1) > 1).any():
        return None
    edges, shares = _fitted(visited := _visited(losses, points, is_needed, random)[:, is_joint])
    tried, weights = _sampled(edges, shares, random)
    changes = change_from(values(tried), usual)
    is_telling = weights @ (changes * (changes > least)) / _SCOUTS > TELLING * spread
    return JointTails(edges, shares, _centres(visited), len(set(numbers[is_joint]))) if is_telling.any() else None


def _is_a_jump(term: Term) -> bool:
    return term.op in THRESHOLDS or (isinstance(term.op, Chance) and term.op.discrete)


def _pared(losses: Values, points: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """With every element drawn afresh that the loss does not need, and which it needs. Groups are tested together."""
    beliefs = np.full(points.shape, min(2 / points.shape[1], 0.5))  # that each is needed
    for _ in range(_MOST_TESTS):
        if not (is_open := (beliefs > 0) & (beliefs < 0.99)).any():
            break
        order = np.argsort(np.where(is_open, beliefs * (1 + random.random(points.shape)), np.inf), axis=1)
        ordered, is_tested = np.take_along_axis(beliefs, order, axis=1), np.zeros(points.shape, bool)
        np.put_along_axis(is_tested, order, ordered.cumsum(axis=1) - ordered < 0.4, axis=1)
        is_tested &= is_open
        tried = np.where(is_tested, random.standard_normal(points.shape), points)
        is_spare = losses(tried)[:, None] > 0
        chance = 1 - np.prod(1 - beliefs * is_tested, axis=1, keepdims=True)
        beliefs = np.where(is_tested, ~is_spare * np.minimum(beliefs / np.maximum(chance, 1e-9), 1), beliefs)
        points = np.where(is_spare, tried, points)
    return points, beliefs > 0


def _visited(losses: Values, points: np.ndarray, is_needed: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Some late points of Markov chains on the prior times the loss, which move one or two needed elements at once."""
    loss, visited = losses(points), list[np.ndarray]()
    for _ in range(_MOVES):
        is_moved = random.random(points.shape) * is_needed.sum(axis=1, keepdims=True) < 1.5
        memory = np.where(is_needed, np.where(is_moved, random.uniform(0.75, 0.99, (len(points), 1)), 1.0), 0.0)
        tried = memory * points + np.sqrt(1 - memory**2) * random.standard_normal(points.shape)
        is_taken = (found := losses(tried)) > random.random(len(points)) * loss
        points, loss = np.where(is_taken[:, None], tried, points), np.where(is_taken, found, loss)
        visited = [*visited[-7:], np.where(is_needed, points, 0.0)]
    return np.array(visited[1::3])


def _centres(visited: np.ndarray) -> np.ndarray:
    _, sets, counts = np.unique(np.sign(visited[-1]), axis=0, return_inverse=True, return_counts=True)
    common = [at for at in np.argsort(-counts, kind="stable")[:_MOST_CENTRES] if counts[at] >= _OFTEN]
    return np.reshape([visited[:, sets.ravel() == at].mean(axis=(0, 1)) for at in common], (-1, visited.shape[2]))


def _fitted(visited: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest edges and shares. An element is taken to be like the others, as far as chance allows."""
    (_, chains, size), chances = visited.shape, NUMPY.special.ndtr(-_EDGES)
    ordered = np.sort(visited.reshape(-1, size).T * _SIDES[..., None], axis=2)
    beyond = 1 - np.array([[np.searchsorted(own, _EDGES) for own in side] for side in ordered]) / ordered.shape[2]
    slack = 3 * np.sqrt(np.maximum(beyond * (1 - beyond), 2 / chains) / chains)
    beyond = np.clip(beyond.mean(axis=1, keepdims=True), beyond - slack, beyond + slack).clip(1e-300, 1 - 1e-9)
    best = (beyond * (np.log(beyond / chances) - 1) * (beyond > chances)).argmax(axis=2)
    shares = np.take_along_axis(beyond, best[..., None], axis=2)[..., 0]
    return _EDGES[best] - _MARGIN, shares / np.maximum(shares.sum(axis=0) / _MOST_MOVED, 1)


def _sampled(edges: np.ndarray, shares: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Points from the fitted distribution, and their weights."""
    chances, shape = NUMPY.special.ndtr(-edges), (_SCOUTS, edges.shape[1])
    sides = (random.random(shape)[:, None] > shares.cumsum(axis=0)).sum(axis=1)
    far = -NUMPY.special.ndtri(np.where(sides, *chances[::-1]) * (1 - random.random(shape))) * (1 - 2 * sides)
    points = np.where(sides < 2, far, random.standard_normal(shape))
    ratios = 1 + (((points[:, None] * _SIDES >= edges) / chances - 1) * shares).sum(axis=1)
    return points, np.exp(-np.log(ratios).sum(axis=1))
