"""NumPyro's No-U-Turn sampler, compiled as a run of transitions in white coordinates."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.extend.random
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import IntegratorState, build_tree

from butfor.backend import Array
from butfor.fitting.metric import Metric
from butfor.fitting.target import Plan, Target, compiled
from butfor.terms.term import Shape

MOST_DEPTH = 10
STATISTICS = ("lp", "energy", "acceptance_rate", "diverging", "n_steps", "tree_depth", "step_size")
_CELLS_AT_ONCE = 1 << 20


class State(NamedTuple):
    """Where a chain is, in white coordinates. The gradient is that of minus the log density."""

    white: np.ndarray
    gradient: np.ndarray
    log_density: float

    @staticmethod
    def at(position: np.ndarray, target: Target, metric: Metric) -> State:
        log_density, gradient = target.slope(position)
        return State(metric.white(position), -metric.white_gradient(gradient), log_density)


class Run(NamedTuple):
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
    """SplitMix64's next numbers. The tree's coin flips are few, and JAX's own generator is most of the compile time."""
    steps = np.arange(1, math.prod(shape) + 1, dtype=np.uint64).reshape(shape) * np.uint64(0x9E3779B97F4A7C15)
    bits = jax.lax.bitcast_convert_type(key, jnp.uint64) + steps
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def _as_key(bits: Array) -> Array:
    return jax.lax.bitcast_convert_type(bits, jnp.uint32)


_SPLITMIX = jax.extend.random.define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _as_key(jnp.asarray(seed, jnp.uint64)),
    split=lambda key, shape: _as_key(_mixed(key, shape)),
    random_bits=lambda key, width, shape: (_mixed(key, shape) >> np.uint64(64 - width)).astype(f"uint{width}"),
    fold_in=lambda key, data: _as_key(_mixed(key, ()) ^ jnp.asarray(data, jnp.uint64)),
    name="splitmix64",
    tag="mix",
)


def longest_run(target: Target) -> int:
    return int(np.clip(_CELLS_AT_ONCE // target.size, 4, 250))


def prepare(target: Target) -> None:
    """Compile the sampler, by a run of no transitions."""
    zeros = np.zeros(target.size)
    metric = Metric.diagonal(zeros, zeros, target.dense)
    transitions(target, metric, State(zeros, zeros, 0.0), 1.0, np.zeros(0), 0.0, np.random.default_rng(0))


def transitions(
    target: Target,
    metric: Metric,
    state: State,
    step_size: float,
    gains: np.ndarray,
    acceptance: float,
    random: np.random.Generator,
    depth: int = MOST_DEPTH,
) -> Run:
    """One transition for each gain, which is how far it moves the log step size toward the wanted acceptance rate."""
    count, length, size = len(gains), longest_run(target), target.size
    momenta, padded = np.zeros((length, size)), np.zeros(length)
    momenta[:count], padded[:count] = random.standard_normal((count, size)), gains
    keys = random.integers(0, 2**32, (length, 2), np.uint32)
    controls = np.array([count, step_size, acceptance, depth, state.log_density], float)
    with jax.enable_x64(True):
        found = _compiled(target.plan)(target.arguments, metric, np.array(state[:2]), controls, momenta, keys, padded)
    return Run(*np.split(np.asarray(found)[:count], [size, 2 * size], axis=1))


@lru_cache(maxsize=64)
def _compiled(plan: Plan) -> Callable[..., Array]:
    def run(
        arguments: Any, metric: Metric, start: Array, controls: Array, momenta: Array, keys: Array, gains: Array
    ) -> Array:
        count, first_step, acceptance, depth, log_density = controls
        size = start.shape[1]
        potential = jax.value_and_grad(lambda white: -plan.log_density(metric.position(white, jnp), arguments))

        def leapfrog(step: Array, _: Array, state: IntegratorState) -> IntegratorState:
            halfway = state[1] - 0.5 * step * state[3]
            white = state[0] + step * halfway
            energy, gradient = potential(white)
            return IntegratorState(
                white, halfway - 0.5 * step * gradient, jnp.where(jnp.isfinite(energy), energy, jnp.inf), gradient
            )

        def transition(index: Array, carried: Any) -> Any:
            (white, energy, gradient), step, rows = carried
            tree = build_tree(
                leapfrog,
                lambda _, momentum: 0.5 * jnp.sum(momentum * momentum),
                IntegratorState(white, momenta[index], energy, gradient),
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
                tree.diverging,
                tree.num_proposals,
                tree.depth,
                step,
            ]
            row = jnp.concatenate([tree.z_proposal, tree.z_proposal_grad, jnp.array(found, float)])
            state = tree.z_proposal, tree.z_proposal_pe, tree.z_proposal_grad
            return state, step * jnp.exp(gains[index] * (rate - acceptance)), rows.at[index].set(row)

        rows = jnp.zeros((len(gains), 2 * size + len(STATISTICS)))
        return jax.lax.fori_loop(
            0, count.astype(int), transition, ((start[0], -log_density, start[1]), first_step, rows)
        )[2]

    return compiled(run)
