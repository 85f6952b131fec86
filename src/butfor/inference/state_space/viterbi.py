"""The most probable path of a finite hidden chain, by the Viterbi algorithm (Viterbi, 1967)."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.layout import Concatenate
from butfor.core.terms.term import Term, constant
from butfor.inference.exact.network import NotFiniteError
from butfor.inference.problem import Problem
from butfor.inference.state_space.forward_backward import Messages, Walk, from_state
from butfor.inference.state_space.long_arrays import folded
from butfor.inference.state_space.path_readers import NotByStepError
from butfor.inference.state_space.trellis import Trellis, path_of

Marginal = Callable[[Term], tuple[list[np.ndarray], np.ndarray]]  # a term's values, and their posterior logs
_UNNAMED = "it would have to sum over other hidden variables that last from step to step"


def best_paths(problem: Problem, marginal: Marginal) -> tuple[list[np.ndarray], float]:
    """The likeliest values of outputs that are whole paths, and the log of their probability."""
    path = path_of(problem, Concatenate()(*problem.outputs))
    if not path.fusion.each.paths.keys() >= set(problem.outputs):
        raise NotByStepError
    named = [path.fusion.each.paths[output] for output in problem.outputs]
    trellis = Trellis.of(path, problem, [now.after for now in named])
    keys = trellis.table(Concatenate()(*[now.after for now in named]))
    keys, messages, following, *factors = folded([keys, *trellis.posterior])
    if any(term.value is None for term in (keys, messages)):
        raise NotFiniteError(_UNNAMED)
    (states,), logs = marginal(trellis.first)
    states, logs = states[logs > -np.inf], logs[logs > -np.inf] - np.logaddexp.reduce(logs)
    firsts = _first_values(trellis, [now.before for now in named if now.before is not None], states)
    factors = _with_alike_merged(keys.fixed, following.fixed, factors)
    best = Messages(path.length, trellis.count, is_max=True)(following, *factors)
    logs = logs + from_state(best, constant(states)).fixed - from_state(messages, constant(states)).fixed
    walk = Walk(path.length, trellis.count, is_max=True)(states[logs.argmax()], [0.0], best, following, *factors)
    found = folded(trellis.at([now.after for now in named], *map(constant, (np.arange(path.length), *walk.fixed))))
    heads = [[] if now.before is None else [firsts.pop(0)[[logs.argmax()]]] for now in named]
    return [np.concatenate([*head, own.fixed]) for head, own in zip(heads, found, strict=True)], float(logs.max())


def _first_values(trellis: Trellis, carried: list[Term], states: np.ndarray) -> list[np.ndarray]:
    """What is carried in each possible first state. It must tell them apart."""
    found = folded(trellis.at(carried, *map(constant, (0 * states, states, 0 * states))))
    if any(one.value is None for one in found):
        raise NotFiniteError(_UNNAMED)
    rows = np.hstack([0 * states[:, None], *(one.fixed.reshape(len(states), -1) for one in found)])
    if len(np.unique(rows, axis=0)) < len(states):
        raise NotFiniteError(_UNNAMED)
    return [one.fixed for one in found]


def _with_alike_merged(keys: np.ndarray, following: np.ndarray, factors: list[Term]) -> list[Term]:
    """The factors, with the first of the outcomes that give the named paths the same values standing for them all."""
    total = np.broadcast_shapes(following.shape, keys.shape[:3], *(factor.shape for factor in factors))
    keys = np.broadcast_to(np.nan_to_num(keys, nan=-np.inf), (*keys.shape[:2], total[2], keys.shape[3]))
    first = np.empty(keys.shape[:3], int)
    for outcome in reversed(range(total[2])):
        first[(keys == keys[:, :, [outcome]]).all(axis=3)] = outcome
    if (first == np.arange(total[2])).all():
        return factors
    logs = np.broadcast_to(ops.fold(ops.add_logs, factors, factors[0]).fixed, total)
    places, merged = (*np.indices(total, sparse=True)[:2], first), np.full(total, -np.inf)
    np.logaddexp.at(merged, places, logs)
    if ((logs > -np.inf) & (following != np.broadcast_to(following, total)[places])).any():
        raise NotFiniteError(_UNNAMED)
    return [constant(merged)]
