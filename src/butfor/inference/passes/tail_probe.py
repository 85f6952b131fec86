"""Following quantities outwards along rays in the noise, to see how much of their means lies how far out."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.bundles import Bundle, BundleSlice, Loop, focused
from butfor.core.terms.layout import positions, take
from butfor.core.terms.loop_invariants import still_parts
from butfor.core.terms.noise_terms import cut, noises
from butfor.core.terms.program import Program, evaluate, lay_out
from butfor.core.terms.term import FLOAT, Shape, Term, resting_on, walk
from butfor.utils.backend import NUMPY

Examples = Mapping[Term, np.ndarray]  # equally many values of each leaf that is not noise, such as cells and parameters

DISTANCES = np.arange(0.5, 12.1, 0.5)  # standard deviations along a ray
THRESHOLDS = (ops.lt, ops.le, ops.maximum, ops.minimum)
_MOST_STARTS, _MOST_POINTS = 16, 1 << 13  # of parallel rays; and on all of them, which is half a first round
_USUAL_WORK, _MOST_WORK = 1 << 23, 1 << 28  # numbers: for all the examples, and for a single one
_ALL_FOLLOWED, _MOST_SCREENED, _MOST_FOLLOWED = 32, 512, 128  # rays along single elements
_MOST_OBLIQUE = 32  # rays along many
_SCREEN, _STEEPER = np.array([1.0, 5.0, 10.0]), 1e-3  # distances; and what growth past a line there may add to a mean
_NUMBERS_AT_ONCE = 1 << 22
TELLING = 1e-4  # of a number's usual change: what a rare loss must add to its mean
_ROUNDING = 1e-13  # of a quantity: no more is added to its mean by its own rounding, magnified far out
_FADED = 1e-12  # of the most that the weights have anywhere


class Axes(NamedTuple):
    """Rays along single elements. Of very many only some are followed, and each stands for its neighbours."""

    places: np.ndarray
    signs: np.ndarray
    probed: np.ndarray  # which of the rays that are followed each goes by


class Probe:
    """A case is an element of a quantity in an example. `count` is how many examples it can afford."""

    def __init__(self, quantities: Sequence[Term], log_weight: Term, free: Sequence[Term], examples: Examples) -> None:
        self.quantities, self.log_weight, self.free, self.examples = quantities, log_weight, free, examples
        self.ends = np.cumsum([source.size for source in free])
        self.size, self.random = int(self.ends[-1]), np.random.default_rng(0)
        terms = walk([*quantities, log_weight], examples.__contains__)
        self.cost = sum(term.size for term in terms if term.value is None)
        self.count = min(map(len, examples.values()), default=1) * (self.cost * _MOST_POINTS // 4 < _MOST_WORK)
        moving = resting_on(quantities, set(free).__contains__)
        self.moving = [term for term in terms if term in moving]
        self._programs: dict[tuple[Term, ...], tuple[list[Term], list[Term], Program, list[np.ndarray]]] = {}

    def sources_of(self, places: np.ndarray) -> list[Term]:
        return [self.free[at] for at in np.unique(np.searchsorted(self.ends, places, side="right"))]

    def elements_of(self, sources: Collection[Term]) -> np.ndarray:
        return np.repeat([source in sources for source in self.free], [source.size for source in self.free])

    def rays(self) -> tuple[Axes, np.ndarray]:
        """Along single elements first, and then where each quantity and threshold moves fastest."""
        axes = np.arange(2 * self.size)
        oblique = [self._steepest()] if self.size > 1 else []
        axes = axes if len(axes) <= _ALL_FOLLOWED else axes[self._are_steep(axes)]
        followed, probed = self._thinned(axes, _MOST_FOLLOWED)
        others = np.unique(np.concatenate([np.zeros((0, self.size)), *oblique]), axis=0)
        rays = np.concatenate([self._along(followed), others[np.count_nonzero(others, axis=1) > 1]])
        return Axes(axes % self.size, 1 - axes // self.size * 2, probed), rays

    def masses(self, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How much each point adds to the mean, of shape (cases, rays, distances), and where the posterior reaches on.

        It is averaged over a few typical values of the noise across each ray, as a branch may be closed at the median.
        """
        distances = np.append(0.0, DISTANCES)
        length = len(rays) * len(distances)
        starts = int(np.clip(_MOST_POINTS // (length * self._thrift), 1, _MOST_STARTS))
        across = _latin_hypercube(starts, (self.size,), self.random)[:, None, None]
        units = rays[:, None] / np.linalg.norm(rays, axis=1)[:, None, None]
        points = across - (across * units).sum(axis=3, keepdims=True) * units + rays[:, None] * distances[:, None]
        values = self._at(points.reshape(starts, length, -1), [self.log_weight, *self.quantities])
        values = values.reshape(starts, len(rays), len(distances), *values.shape[2:])
        logs = np.where(np.isfinite(values[..., :1]), values[..., :1], -np.inf) - distances[:, None, None] ** 2 / 2
        with np.errstate(all="ignore"):
            weights = np.nan_to_num(np.exp(logs - logs.max(axis=(0, 1, 2))))[:, :, 1:]
            masses = change_from(values[:, :, 1:, :, 1:], values[:, :, :1, :, 1:]) * weights
            masses = np.where(masses > _ROUNDING * np.abs(values[:, :, :1, :, 1:]), masses, 0.0).mean(axis=0)
        reaches_on = np.broadcast_to(weights[:, :, -1].max(axis=(0, 1)) > _FADED, masses.shape[2:])
        return np.moveaxis(masses.reshape(*masses.shape[:2], -1), 2, 0), reaches_on.ravel()

    def affords(self, points: int) -> bool:
        return self._thrift == 1 and points * self.cost <= _MOST_WORK

    def at_first(self, points: np.ndarray, terms: Sequence[Term]) -> np.ndarray:
        """The terms' numbers at each point, in the first example."""
        return self._at(points[None], terms, 1)[0, :, 0]

    @property
    def _thrift(self) -> int:
        """How many times fewer points to take, as a differential equation far out is slow to solve."""
        return 8 if any(map(is_a_solve, self.moving)) else 1

    def _at(self, points: np.ndarray, terms: Sequence[Term], most: int = 1 << 30) -> np.ndarray:
        """From the axes (starts, points, elements) to (starts, points, examples, numbers).

        Other noise is typical, and differs between the starts.
        """
        if (key := tuple(terms)) not in self._programs:
            terms, free = focused(terms), set(self.free)
            others = [source for source in noises(terms) if source not in free]
            still = still_parts(terms, [*self.free, *others])  # which are computed once for each example
            self._programs[key] = others, still, *lay_out(terms, [*self.free, *others, *still])
        (others, still, program, constants), flat = self._programs[key], points.reshape(-1, self.size)
        count = int(np.clip(_USUAL_WORK // (len(flat) * self.cost), 1, min(self.count, most)))
        typical = [_latin_hypercube(len(points), source.shape, self.random) for source in others]
        known = evaluate(still, {leaf: values[:count] for leaf, values in self.examples.items()})
        blocks, step = [], max(_NUMBERS_AT_ONCE // (count * max(term.size for term in (*terms, *self.free))), 1)
        for first in range(0, len(flat), step):
            own = np.arange(first, min(first + step, len(flat))).repeat(count)
            inputs = [*cut(flat[own].T, [source.shape for source in self.free])]
            inputs += [values[own // points.shape[1]] for values in typical]
            inputs += [values[np.arange(len(own)) % count] if count > 1 else values for values in known]
            results = zip(key, program.run(NUMPY, inputs, constants), strict=True)
            found = [np.broadcast_to(result, (len(own), *term.shape)).reshape(len(own), -1) for term, result in results]
            blocks.append(np.hstack(found, dtype=float))
        return np.concatenate(blocks).reshape(*points.shape[:2], count, -1)

    def _along(self, axes: np.ndarray) -> np.ndarray:
        return (axes[:, None] % self.size == np.arange(self.size)) * (1.0 - axes[:, None] // self.size * 2)

    def _thinned(self, axes: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """About so many, with the first of each source, and for each of them all the last of those before it."""
        sources = np.searchsorted(np.append(self.ends, self.ends + self.size), axes, side="right")
        is_kept = (np.diff(sources, prepend=-1) > 0) | (np.arange(len(axes)) % max(-(-len(axes) // most), 1) == 0)
        return axes[is_kept], np.cumsum(is_kept) - 1

    def _are_steep(self, axes: np.ndarray) -> np.ndarray:
        """Along which some case grows faster than a line does, by enough to matter."""
        screened, probed = self._thinned(axes, _MOST_SCREENED)
        count = int(np.clip(_MOST_SCREENED // len(screened), 2, 4))
        starts = _latin_hypercube(count, (self.size,), self.random)[:, None, None]
        rays = self._along(screened)[:, None]
        points = starts * (rays == 0) + rays * np.append(0.0, _SCREEN)[:, None]
        values = self._at(points.reshape(len(starts), -1, self.size), self.quantities)
        values = values.reshape(*points.shape[:3], -1)
        changes = change_from(values[:, :, 1:], values[:, :, :1])
        excess = changes[:, :, 1:] - 2 * _SCREEN[1:, None] * changes[:, :, :1]
        added = excess * np.exp(-(np.array([3.5, 5.0])[:, None] ** 2) / 2)
        return (added > _STEEPER * changes[:, :, 0].max(axis=(0, 1))).any(axis=(0, 2, 3))[probed]

    def _steepest(self) -> np.ndarray:
        """Both ways for each quantity, and for the thresholds that are nearest without being near."""
        tests = [term for term in self.moving if term.op in THRESHOLDS and FLOAT in (a.dtype for a in term.args)]
        margins = [ops.sub(*map(ops.to_float, term.args)) for term in tests]
        states = [state for term in self.moving if isinstance(term.op, Loop) for state in _states_of(term, term.op)]
        elements, probed = self._thinned(np.arange(self.size), _MOST_SCREENED // 2)
        points = self._along(np.concatenate([elements, elements + self.size]))
        ahead, behind = np.split(self.at_first(points, [*margins, *states, *self.quantities]), 2)
        with np.errstate(all="ignore"):
            slopes, count = ((ahead - behind) / 2)[probed].T, sum(term.size for term in margins)
            lengths = np.linalg.norm(slopes, axis=1)
            reach = np.where(np.arange(len(slopes)) < count, np.abs(np.median(ahead, axis=0)) / lengths, 4.0)
            usable = np.flatnonzero(np.isfinite(lengths) & (np.count_nonzero(slopes, axis=1) > 1))
            usable = usable[np.argsort(np.abs(np.log(reach[usable] / 4)), kind="stable")]
        rays = _rounded(slopes[usable])
        rays = rays[np.sort(np.unique(rays, axis=0, return_index=True)[1])[: _MOST_OBLIQUE // 2]]
        return np.concatenate([rays, -rays]) + 0.0


def is_a_solve(term: Term) -> bool:
    return isinstance(term.op, Bundle) and not isinstance(term.op, Loop)


def _rounded(rays: np.ndarray) -> np.ndarray:
    """Of length about 1, and equal if they nearly are."""
    rays = (rays / np.abs(rays).max(axis=1, keepdims=True, initial=0.0)).round(2) + 0.0
    return rays / np.linalg.norm(rays, axis=1, keepdims=True)


def _states_of(bundle: Term, loop: Loop) -> list[Term]:
    """Its paths at a few times, which stand in for the margins of any thresholds inside it."""
    if not any(term.op in THRESHOLDS for term in walk(loop.body)):
        return []
    shapes, times = [(loop.length + 1, *shape) for shape in loop.shapes], np.arange(1, 5) * loop.length // 4
    paths = [BundleSlice(at, loop.first_row(at), shape, FLOAT)(bundle) for at, shape in enumerate(shapes)]
    return [take(path, positions(path.shape)[times[::-1]]) for path in paths]


def change_from(values: np.ndarray, start: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        changes = np.abs(values - start)
        return np.where(np.isfinite(changes) & (changes > 1e-9 * np.abs(start)), changes, 0.0)


def _latin_hypercube(count: int, shape: Shape, random: np.random.Generator) -> np.ndarray:
    """Standard normal points that have evenly spaced quantiles in every element."""
    quantiles = NUMPY.special.ndtri((np.arange(count) + 0.5) / count)
    return random.permuted(np.multiply.outer(quantiles, np.ones(shape)), axis=0)
