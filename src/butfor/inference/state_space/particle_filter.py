"""A particle filter, its conditional form, and backward sampling, for many lines at once, on NumPy or compiled.

The conditional filter keeps a reference path alive (Andrieu, Doucet and Holenstein, 2010), so that a path drawn from it
has the posterior's distribution if the reference had, with any number of particles. Paths are drawn backwards, with a
Metropolis move among the ancestors at each step (Bunch and Godsill, 2013).
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from butfor.core.terms.term import Term
from butfor.inference.execution.sobol import power_of_two
from butfor.inference.state_space.feynman_kac import FeynmanKac, Lines, Staged, Stages
from butfor.inference.state_space.guides import Guides, Twist
from butfor.modeling.dynamics.bodies import compiled
from butfor.utils.backend import NUMPY, Array, Backend
from butfor.utils.backend.jit import FORWARD
from butfor.utils.workers import checkpoint, in_parallel, remembered

_AT_ONCE = {True: 1 << 10, False: 1 << 13}  # particles in one call, if it is compiled and if not
_IN_A_BLOCK, _MOST_HELD = 1 << 20, 1 << 24  # numbers: earlier blocks of steps are filtered again on the way back
_PARTICLES_FOR_A_PATH = 4


class Paths(NamedTuple):
    """Each array has the axes (steps, lines, paths, ...). The opening is one step, and the states have one more."""

    opening: list[np.ndarray]
    noise: list[np.ndarray]
    states: list[np.ndarray]

    @property
    def count(self) -> int:  # type: ignore[override]
        return int([*self.opening, *self.noise][0].shape[2])


class Sweep(NamedTuple):
    """The first three have the axes (steps, lines), with the opening as the first step."""

    logs: np.ndarray  # of each step's likelihood given the earlier ones: NaN where a particle has none
    efficiency: np.ndarray  # the share of the particles that are effective
    overlap: np.ndarray  # the chance that a path has the same particle as another, and as the reference
    paths: Paths
    filtered: list[np.ndarray]  # as many draws of the states as there are paths, as each step resamples them


class ParticleFilter:
    def __init__(
        self, model: FeynmanKac, particles: int, guides: Guides | None = None, is_compiled: bool = True
    ) -> None:
        self.model, self.particles, self.guides = model, particles, guides
        self.is_compiled = is_compiled and not model.move.stages.calls_python

    def run(self, lines: Lines, count: int, seed: Sequence[int], kept: int = 0, last: Sweep | None = None) -> Sweep:
        """Filter `count` lines, and draw up to `kept` paths from each. The first of the `last` is the reference."""
        size = min(power_of_two(_AT_ONCE[self.is_compiled] // self.particles), count)
        move = self.model.move if kept or self.guides else self.model.quick_move

        def some(start: int) -> Sweep:
            chosen = np.arange(start, start + size) % count  # one shape, so one compilation
            own = {leaf: array[chosen] if len(array) > 1 else array for leaf, array in lines.items()}
            reference = last and jax.tree.map(lambda array: array[:, chosen, :1], last.paths)
            has_one = np.isfinite(last.logs[:, chosen].sum(axis=0)) if last else np.zeros(size, bool)
            with np.errstate(all="ignore"):
                return _Pass(self, move, own, (*seed, start), has_one[:, None], reference).sweep(kept)

        parts = list(in_parallel(some, range(0, count, size), if_slow=True))
        return jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=1)[:, :count], *parts)


class _Pass:
    """Forwards and backwards, a block of steps at a time. At least one step past the end resamples the last."""

    def __init__(
        self, of: ParticleFilter, move: Staged, lines: Lines, seed: tuple, has_one: np.ndarray, paths: Paths | None
    ) -> None:
        model, self.shape = of.model, (len(has_one), of.particles)
        self.of, self.model, self.lines, self.seed, self.has_one = of, model, lines, seed, has_one
        self.reference = paths or Paths(
            *(
                [np.zeros((0, len(has_one), 1, *one.shape), one.dtype) for one in terms]
                for terms in (model.own, model.noise, model.step.carried)
            )
        )
        numbers = (model.length + 1) * len(has_one) * of.particles * max(model.width, 1)
        steps = -(-(model.length + 1) // -(-numbers // _IN_A_BLOCK))
        self.blocks = [slice(start, start + steps) for start in range(0, model.length + 1, steps)]
        self.is_held, self.move, self.arguments = numbers <= _MOST_HELD, move.stages, move.arguments(lines)

    def sweep(self, kept: int) -> Sweep:
        random, model, end = np.random.default_rng([*self.seed, 0]), self.model, self.model.length + 1
        slot = random.integers(self.shape[1], size=self.has_one.shape)
        own, ratio, fixed, fixed_ratio = self._noise(0, model.own, self.reference.opening, slice(0, 1), random)
        is_fixed = self.has_one & (np.arange(self.shape[1]) == slot)
        own = [_pinned(np, is_fixed, new[0], old[0]) for new, old in zip(own, fixed, strict=True)]
        logs, *state = model.opening.stages.run(
            NUMPY, [np.zeros(1), *model.opening.arguments(self.lines)], own, self.shape
        )
        state = [array.astype(one.dtype) for array, one in zip(state, model.step.carried, strict=True)]
        carry, starts, found = (state, logs + np.where(is_fixed, fixed_ratio[0], ratio[0]), slot), [], []
        for block in self.blocks:
            start, (carry, (summary, history)) = carry, self._forward(carry, block, bool(kept))
            starts.append((start, history if self.is_held else None) if kept else None)
            found.append(summary)
        logs, efficiency = (np.concatenate(arrays)[:end] for arrays in zip(*found, strict=True))
        if not kept:
            return Sweep(logs, efficiency, logs[:0], Paths([], [], []), [])
        count = max(self.shape[1] // _PARTICLES_FOR_A_PATH, 2)
        index = random.integers(self.shape[1], size=(self.shape[0], count))
        back, pieces = (index, [_taken(np, array, index) for array in carry[0]]), []
        link = model.link
        arguments = [link.weight.arguments(self.lines), link.noise.arguments(self.lines)] if link else []
        form = link and (link.weight.stages, link.noise.stages, link.is_kept)
        is_compiled = self.of.is_compiled and not (link and any(one.stages.calls_python for one in link[:2]))
        for block in reversed(self.blocks):
            start, history = starts.pop()  # type: ignore[misc]
            history, size = history or self._forward(start, block, True)[1][1], (block.stop - block.start, *index.shape)
            steps = np.arange(block.start, block.stop)
            fresh = [random.standard_normal((*size, *one.shape)) for one in model.noise]
            tries = random.integers(self.shape[1], size=size), random.exponential(size=size), fresh
            inputs = steps[:, None], steps < model.length, history, tries, self._twist(block)
            back, (overlap, *drawn) = _kernel(_backward, form, is_compiled)(back, inputs, (arguments, self.has_one))
            pieces.append((overlap, *jax.tree.map(lambda array: array[:, :, :kept].copy(), drawn)))
        overlap, noise, states, filtered = jax.tree.map(lambda *arrays: np.concatenate(arrays)[:end], *pieces[::-1])
        opening = [_taken(np, array, back[0])[None, :, :kept] for array in own]
        return Sweep(logs, efficiency, overlap, Paths(opening, [array[:-1] for array in noise], states), filtered)

    def _forward(self, carry: Any, block: slice, is_traced: bool) -> Any:
        random, steps = np.random.default_rng([*self.seed, 1 + block.start]), np.arange(block.start, block.stop)
        noise = self._noise(1, self.model.noise, self.reference.noise, block, random)
        states = [_padded(array[1:], block) for array in self.reference.states]
        inputs = steps[:, None], random.random((len(steps), *self.has_one.shape)), *noise, states, self._twist(block)
        kernel = _kernel(_forward, (self.move, is_traced), self.of.is_compiled)
        return kernel(carry, inputs, (self.arguments, self.has_one))

    def _twist(self, block: slice) -> Twist | None:
        twist = self.of.guides and self.of.guides.twist
        return Twist(*(_padded(array, block) for array in twist)) if twist else None

    def _noise(
        self, kind: int, sources: Sequence[Term], fixed: Sequence[np.ndarray], steps: slice, random: np.random.Generator
    ) -> tuple[Any, ...]:
        """The particles' noise with the log of its weight, and the same of the reference."""
        noise = [random.standard_normal((steps.stop - steps.start, *self.shape, *one.shape)) for one in sources]
        fixed, nothing = [_padded(array, steps) for array in fixed], np.zeros((steps.stop - steps.start, 1, 1))
        if not self.of.guides or not sources:
            return noise, nothing, fixed, nothing
        (tilt := self.of.guides[:2][kind]).move(noise, steps, random)
        return noise, tilt.log_ratio(noise, steps), fixed, tilt.log_ratio(fixed, steps)


def _forward(backend: Backend, form: tuple[Stages, bool], shared: Any, carry: Any, inputs: Any) -> Any:
    """Systematic resampling, given that some slot descends from the reference, and then a step."""
    xp, (move, is_traced), (arguments, has_one), (state, logs, slot) = backend.xp, form, shared, carry
    time, spot, noise, ratio, fixed_noise, fixed_ratio, fixed_state, twist = inputs
    count, is_valid = logs.shape[1], logs < np.inf
    ahead = twist.log(xp, state) if twist else 0.0
    logs = xp.where(is_valid, logs + ahead, -np.inf)
    top = logs.max(axis=1, keepdims=True)
    weights = xp.where(top > -np.inf, xp.exp(logs - top), 1.0)
    sums = xp.cumsum(weights, axis=1)
    mean = sums[:, -1:] / count
    gain = xp.where(is_valid.all(axis=1), (top + xp.log(mean))[:, 0], np.nan)
    summary = gain, mean[:, 0] ** 2 / (weights * weights).mean(axis=1)
    spot = xp.where(has_one, (_taken(xp, sums, slot) - spot * _taken(xp, weights, slot)) / mean, spot)
    new = xp.clip(spot.astype(int), 0, count - 1)
    is_fixed = has_one & (xp.arange(count) == new)
    parents = xp.where(is_fixed, slot, _parents(backend, xp.ceil(sums / mean - (spot - new)).astype(int)))
    noise = [_pinned(xp, is_fixed, own, fixed) for own, fixed in zip(noise, fixed_noise, strict=True)]
    before = [_taken(xp, array, parents) for array in state]
    logs, *after = move.run(backend, [time, *arguments], [*before, *noise], logs.shape)
    after = [
        _pinned(xp, is_fixed, own.astype(fixed.dtype), fixed) for own, fixed in zip(after, fixed_state, strict=True)
    ]
    logs = logs - _taken(xp, ahead, parents) if twist else logs
    history = (state, slot, parents, noise) if is_traced else ()
    return (after, logs + xp.where(is_fixed, fixed_ratio, ratio), new), (summary, history)


def _parents(backend: Backend, ends: Array) -> Array:
    """From how many slots each particle and those before it fill."""
    xp, (lines, count) = backend.xp, ends.shape
    flat = (xp.clip(ends[:, :-1], 0, count) + (count + 1) * xp.arange(lines)[:, None]).ravel()
    counts = xp.bincount(flat, **{"length" if backend.compiled else "minlength": lines * (count + 1)})
    return xp.cumsum(counts.reshape(lines, -1)[:, :-1], axis=1)


def _backward(backend: Backend, link: tuple[Stages, Stages, tuple] | None, shared: Any, carry: Any, inputs: Any) -> Any:
    """Each path takes its particle's parent, or by a Metropolis move another, with the noise that joins them."""
    xp, (arguments, has_one), (index, after) = backend.xp, shared, carry
    time, is_real, (state, slot, parents, noise), (other, slack, fresh), twist = inputs
    noise, index = [_taken(xp, array, index) for array in noise], _taken(xp, parents, index)
    other, (lines, count) = _taken(xp, parents, other), index.shape
    if link:
        weight, solved, is_kept = link
        fresh = [old if keeps else new for old, new, keeps in zip(noise, fresh, is_kept, strict=True)]
        old, new = (
            [*(_taken(xp, array, at) for array in state), *after, *own] for at, own in ((index, noise), (other, fresh))
        )
        both = [xp.concatenate(pair, axis=1) for pair in zip(old, new, strict=True)]
        logs, orders = weight.run(backend, [time, *arguments[0]], both, (lines, 2 * count))
        logs = logs - twist.log(xp, both[: len(state)]) if twist else logs
        is_taken = is_real & (logs[:, count:] + slack > logs[:, :count]) & (orders[:, count:] == orders[:, :count])
        found = solved.run(backend, [time, *arguments[1]], new, index.shape)
        noise = [_pinned(xp, is_taken, *pair) for pair in zip(noise, found, strict=True)]
        index = xp.where(is_taken, other, index)
    overlap = xp.stack([index == xp.roll(index, 1, axis=1), has_one & (index == slot)], axis=-1).mean(axis=1)
    before = [_taken(xp, array, index) for array in state]
    return (index, before), (overlap, noise, before, [_taken(xp, array, other) for array in state])


@remembered
def _kernel(step: Callable[..., Any], form: Any, is_compiled: bool) -> Callable[..., Any]:
    """From the carried values, the inputs of each step and what all steps share, as `lax.scan` does it."""
    is_reversed = step is _backward

    def scanned(carry: Any, inputs: Any, shared: Any) -> Any:
        return jax.lax.scan(functools.partial(step, FORWARD, form, shared), carry, inputs, reverse=is_reversed)

    def looped(carry: Any, inputs: Any, shared: Any) -> Any:
        (arrays, tree), outputs = jax.tree.flatten(inputs), []
        for at in range(len(arrays[0]))[:: -1 if is_reversed else 1]:
            checkpoint()
            carry, output = step(NUMPY, form, shared, carry, jax.tree.unflatten(tree, [array[at] for array in arrays]))
            outputs.append(output)
        return carry, jax.tree.map(lambda *each: np.stack(each), *outputs[:: -1 if is_reversed else 1])

    return compiled(scanned) if is_compiled else looped


def _pinned(xp: Any, flags: Array, array: Array, fixed: Array) -> Array:
    return xp.where(flags.reshape(flags.shape + (1,) * (array.ndim - flags.ndim)), fixed, array)


def _taken(xp: Any, array: Array, index: Array) -> Array:
    """Some particles of each line."""
    flat = index + array.shape[1] * xp.arange(len(array))[:, None]
    return xp.take(array.reshape(array.shape[0] * array.shape[1], *array.shape[2:]), flat, axis=0, mode="clip")


def _padded(array: np.ndarray, steps: slice) -> np.ndarray:
    rest = np.zeros((steps.stop - steps.start - len(array[steps]), *array.shape[1:]), array.dtype)
    return np.concatenate([array[steps], rest])
