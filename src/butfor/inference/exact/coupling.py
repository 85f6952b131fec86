"""The joint distribution of one variable's copies in several worlds.

Ordered noise gives the inverse-CDF (comonotone) coupling, and unordered noise the Gumbel-max coupling (Oberst and
Sontag, 2019).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from butfor.core.families import log_normal_mass
from butfor.core.terms.term import FLOAT, Op, Shape, Term
from butfor.utils.backend import NUMPY, Array, Backend

_SAME_CUT = 1e-13  # two sums of the same probabilities can differ by this much


def segments(cuts: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Cut shared noise wherever any copy changes state.

    Each copy's `cuts` has a row for each of its distributions. Returns the log mass of each segment, and for each
    copy the state that it takes, by distribution and segment.
    """
    points, position = np.unique(np.concatenate([[-np.inf, np.inf], *(c.ravel() for c in cuts)]), return_inverse=True)
    distinct = np.concatenate([[True], np.diff(points) > _SAME_CUT])
    edges, position = points[distinct], (np.cumsum(distinct) - 1)[position[2:]]
    states = []
    for own in cuts:
        at, position = position[: own.size].reshape(own.shape), position[own.size :]
        passed = np.zeros((len(own), len(edges)), np.intp)
        np.add.at(passed, (np.arange(len(own))[:, None], at), 1)
        states.append(passed.cumsum(axis=1)[:, :-1])
    return log_normal_mass(NUMPY, edges[:-1], edges[1:]), states


def gumbel_pair(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """P(first = i, second = j) for two races on the same times, with rows of chances `p` and `q`.

    With D(r) the sum over k of max(p_k, r q_k), and r_k = p_k / q_k, both pick i with probability p_i / D(r_i), and
    they pick i and j with probability p_i q_j times the integral of 1 / D^2 from r_j up to r_i. D is linear between
    the ratios, so each piece of the integral is its width over the product of D at its ends.
    """
    p, q = np.broadcast_arrays(p, q)
    ratio = np.where(q > 0, p / q, np.inf)
    order = np.argsort(ratio, axis=1)
    p, q, ratio = (np.take_along_axis(array, order, axis=1) for array in (p, q, ratio))
    later = np.cumsum(p[:, ::-1], axis=1)[:, ::-1]
    earlier = np.cumsum(q, axis=1) - q
    height = later + np.where(earlier > 0, ratio * earlier, 0.0)
    low, high = ratio[:, :-1], ratio[:, 1:]
    pieces = np.where(np.isinf(high), 1 / height[:, :-1], (high - low) / (height[:, :-1] * height[:, 1:]))
    pieces = np.where(high > low * (1 + _SAME_CUT), pieces, 0.0)
    count = p.shape[1]
    integral = np.zeros((len(p), count, count))
    integral[:, 1:, :-1] = np.cumsum(pieces[:, :, None] * np.tri(count - 1), axis=1)
    joint = p[:, :, None] * q[:, None, :] * integral
    joint[:, np.arange(count), np.arange(count)] = p / height
    back = np.argsort(order, axis=1)
    return joint[np.arange(len(p))[:, None, None], back[:, :, None], back[:, None, :]]


@dataclass(frozen=True)
class GumbelPair(Op):
    calls_python = True

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return args[0].shape * 2, FLOAT

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        return gumbel_pair(*arrays)
