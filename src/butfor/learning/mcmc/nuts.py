"""The No-U-Turn sampler (Hoffman and Gelman, 2014), compiled as a run of transitions in whitened coordinates.

NumPyro builds each tree.
"""

from __future__ import annotations

import functools
import math
import time
from typing import Any, NamedTuple

import jax
import jax.extend.random
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import IntegratorState, build_tree

from butfor.core.terms.term import Shape
from butfor.learning.mcmc.density import Build, Density, Plan, compiled, slope_of
from butfor.learning.mcmc.mass_matrix import Metric
from butfor.learning.mcmc.split_steps import split_step
from butfor.utils.backend import Array
from butfor.utils.backend.jit import Compiled
from butfor.utils.workers import checkpoint, remembered

MOST_DEPTH = 10  # the default of NumPyro
STATISTICS = ("lp", "energy", "acceptance_rate", "diverging", "n_steps", "tree_depth", "step_size")
_FASTEST = 8.0  # of a momentum, which is standard normal unless the integrator has failed
_MOST_HALVINGS = 4  # of a step, past which it diverges
_CELLS_AT_ONCE = 1 << 20  # draws times coordinates that one call brings back: 8 MB
_SECONDS_IN_A_CALL = 0.25  # a call cannot be interrupted, and progress shows only between calls


class State(NamedTuple):
    """Where a chain is, in white coordinates. The gradient is that of minus the log density."""

    white: np.ndarray
    gradient: np.ndarray
    log_density: float

    @staticmethod
    def at(position: np.ndarray, target: Density, metric: Metric) -> State:
        log_density, gradient = target.slope(position)
        return State(metric.white(position), -metric.white_gradient(gradient), log_density)


class Transitions(NamedTuple):
    """One row for each transition, in white coordinates."""

    draws: np.ndarray
    gradients: np.ndarray
    statistics: np.ndarray

    def statistic(self, name: str) -> np.ndarray:
        return self.statistics[:, STATISTICS.index(name)]

    @property
    def end(self) -> State:
        return State(self.draws[-1], self.gradients[-1], self.statistic("lp")[-1])


def _mixed(key: Array, shape: Shape) -> Array:
    """The next numbers of SplitMix64 (Steele, Lea and Flood, 2014)."""
    steps = np.arange(1, math.prod(shape) + 1, dtype=np.uint64).reshape(shape) * np.uint64(0x9E3779B97F4A7C15)
    bits = jax.lax.bitcast_convert_type(key, jnp.uint64) + steps
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def _as_key(bits: Array) -> Array:
    return jax.lax.bitcast_convert_type(bits, jnp.uint32)


# For the tree's few coin flips; momenta and keys come from NumPy. JAX's default generator takes longer to compile,
# and compiling is most of the time of a small fit.
_SPLITMIX = jax.extend.random.define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _as_key(jnp.asarray(seed, jnp.uint64)),
    split=lambda key, shape: _as_key(_mixed(key, shape)),
    random_bits=lambda key, width, shape: (_mixed(key, shape) >> np.uint64(64 - width)).astype(f"uint{width}"),
    fold_in=lambda key, data: _as_key(_mixed(key, ()) ^ jnp.asarray(data, jnp.uint64)),
    name="splitmix64",
    tag="mix",
)


def longest_run(size: int) -> int:
    return int(np.clip(_CELLS_AT_ONCE // size, 4, 250))


class NUTSConfig(NamedTuple):
    """What a run of transitions holds fixed. Each gain is how far one moves the log step size toward `acceptance`."""

    settings: np.ndarray
    metric: Metric
    gains: np.ndarray
    acceptance: float
    depth: int = MOST_DEPTH


class Kernel:
    """All that a chain needs of a target, which is what a cluster is sent."""

    def __init__(self, target: Density) -> None:
        self.plan, self.data, self.devices, self.build = target.plan, target.data, target.devices, target.build
        self.splits_steps = target.has_paths
        self._leapfrogs = 16.0  # that one call can take in its time

    def prepare(self, target: Density) -> None:
        """Compile the sampler, by a run of no transitions."""
        zeros = np.zeros(target.size)
        config = NUTSConfig(target.settings, Metric.diagonal(zeros, zeros, target.dense), np.zeros(0), 0.0)
        self.transitions(config, State(zeros, zeros, 0.0), 1.0, np.random.default_rng(0), 0)

    def transitions(
        self, config: NUTSConfig, state: State, step_size: float, random: np.random.Generator, chain: int
    ) -> Transitions:
        """One for each gain. XLA cannot be interrupted, so they are made in short calls, which changes no number."""
        count, size = len(config.gains), len(state.white)
        length = longest_run(size)
        momenta, gains = np.zeros((length, size)), np.zeros(length)
        momenta[:count], gains[:count] = random.standard_normal((count, size)), config.gains
        keys = random.integers(0, 2**32, (length, 2), np.uint32)
        devices = self.devices and (self.devices[chain % len(self.devices)],)
        run, rows, done = (
            _compiled(self.plan, self.build, self.splits_steps),
            np.empty((count, 2 * size + len(STATISTICS))),
            0,
        )
        while True:
            checkpoint()
            controls = [done, count, self._leapfrogs, step_size, config.acceptance, config.depth, state.log_density]
            start, started = np.array(state[:2]), time.monotonic()
            arguments = config.settings, self.data, config.metric, start, np.array(controls), momenta, keys, gains
            found, (reached, leapfrogs, step_size) = run(*arguments, devices=devices)
            rows[done : int(reached)], done = found[done : int(reached)], int(reached)
            if leapfrogs >= self._leapfrogs / 4:
                self._leapfrogs = max(leapfrogs * _SECONDS_IN_A_CALL / (time.monotonic() - started + 1e-4), 1.0)
            so_far = Transitions(*np.split(rows[:done], [size, 2 * size], axis=1))
            if done == count:
                return so_far
            state = so_far.end


@remembered
def _compiled(plan: Plan, build: Build, splits_steps: bool) -> Compiled:
    def run(
        settings: Array,
        data: Any,
        metric: Metric,
        start: Array,
        controls: Array,
        momenta: Array,
        keys: Array,
        gains: Array,
    ) -> tuple[Array, Array]:
        first, count, most_leapfrogs, first_step, acceptance, depth, log_density = controls
        arguments = settings, data
        size = start.shape[1]

        def potential(white: Array) -> tuple[Array, Array]:
            found = -slope_of(plan)(metric.position(white, jnp), arguments)
            return found[0], metric.white_gradient(found[1:], jnp)

        def leapfrog(step: Array, _: Array, state: IntegratorState) -> IntegratorState:
            halfway = state[1] - 0.5 * step * state[3]
            white = state[0] + step * halfway
            energy, gradient = potential(white)
            # To step at an ordinary speed past an edge of the support is no divergence. The gradient marks it.
            is_outside = (energy == jnp.inf) & (jnp.max(jnp.abs(halfway)) < _FASTEST)
            gradient = jnp.where(is_outside, jnp.inf, jnp.where(jnp.isinf(gradient), jnp.nan, gradient))
            return IntegratorState(
                white, halfway - 0.5 * step * gradient, jnp.where(jnp.isfinite(energy), energy, jnp.inf), gradient
            )

        def transition(carried: Any) -> Any:
            index, leapfrogs, step, (white, energy, gradient), rows = carried
            halvings = jnp.where(gains[index] > 0, 0, _MOST_HALVINGS)  # the step is tuned to need few
            tree = build_tree(
                functools.partial(split_step, leapfrog, halvings) if splits_steps else leapfrog,
                lambda _, momentum: 0.5 * jnp.sum(momentum * momentum),
                IntegratorState(
                    white, momenta[index], energy, jnp.append(gradient, energy) if splits_steps else gradient
                ),
                jnp.ones(size),
                step,
                jax.random.wrap_key_data(keys[index], impl=_SPLITMIX),
                max_tree_depth=(depth.astype(int), MOST_DEPTH),
            )
            rate = tree.sum_accept_probs / tree.num_proposals
            found = [
                -tree.z_proposal_pe,
                tree.z_proposal_energy,
                rate,
                tree.diverging & (tree.z_left_grad[0] != jnp.inf) & (tree.z_right_grad[0] != jnp.inf),
                tree.num_proposals,
                tree.depth,
                step,
            ]
            state = tree.z_proposal, tree.z_proposal_pe, tree.z_proposal_grad[:size]
            row = jnp.concatenate([state[0], state[2], jnp.array(found, float)])
            step *= jnp.exp(gains[index] * (rate - acceptance))
            return index + 1, leapfrogs + tree.num_proposals, step, state, rows.at[index].set(row)

        rows = jnp.zeros((len(gains), 2 * size + len(STATISTICS)))
        *ending, _, rows = jax.lax.while_loop(
            lambda carried: (carried[0] < count) & (carried[1] < most_leapfrogs),
            transition,
            (first.astype(int), jnp.zeros(()), first_step, (start[0], -log_density, start[1]), rows),
        )
        return rows, jnp.array(ending, float)

    return compiled(run, build)
