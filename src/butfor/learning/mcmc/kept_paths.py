"""Keeps the sampler's draws of hidden paths, so that questions about the training series need not smooth again."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from butfor.core.data.path_draws import PathDraws, signatures
from butfor.core.terms.bundles import pared
from butfor.core.terms.input_leaves import is_known
from butfor.core.terms.noise_terms import noises
from butfor.core.terms.program import evaluate
from butfor.learning.likelihood.density_leaves import ASPECTS, positions_of
from butfor.learning.likelihood.joint_density import Joint
from butfor.learning.mcmc.target import Target
from butfor.utils.backend import are_finite

_MOST_APART = 0.05  # the share of a coordinate's variance that lies between half chains: an R-hat of about 1.03
_MOST_UNUSUAL = 1.25  # times as far out as the farthest draw


def kept_paths(joint: Joint, target: Target, positions: np.ndarray, scouts: np.ndarray) -> Iterator[PathDraws]:
    """For each row whose likelihood rests on a path, and on no noise but what these positions hold."""
    flat, slots = positions.reshape(-1, positions.shape[2]), {slot.unknown: slot for slot in target.slots}
    for number, scored in enumerate(joint.scored if len(scouts) and flat.shape[1] == target.size else ()):
        logs = pared([log for log in scored.columns.values() if not is_known(log)])
        own = [slots[unknown] for unknown in scored.latents if unknown in slots]
        terms = dict(slot.unknown.noise for slot in own if slot.unknown.noise)
        if not any(slot.unknown.is_of_a_path for slot in own) or not terms.keys() >= {*noises(logs)}:
            continue
        if not {slot.unknown.leaf for slot in target.slots} >= {*positions_of([*logs, *terms.values()])}:
            continue
        shared, columns = target.coordinates(flat), np.arange(target.size)
        for row in scored.cohort.positions:
            known = shared | {leaf: cells[row, None] for leaf, cells in scored.cohort.study.data.items()}
            places = {
                slot: columns[target.spans[slot]][(slot.rows == row).repeat(slot.unknown.leaf.size)] for slot in own
            }
            for slot, place in places.items():
                for aspect, vectors in zip(ASPECTS, (flat, *target.settings[:, None]), strict=False):
                    values = vectors[:, place] if place.size else np.zeros(slot.unknown.leaf.size)
                    known[slot.unknown.aspect(aspect)] = values.reshape(-1, *slot.unknown.leaf.shape)
            needed = dict(slot.unknown.noise for slot in own if slot.unknown.noise and places[slot].size)
            if needed and _has_mixed(
                *(array[..., np.concatenate([*places.values()])] for array in (positions, scouts))
            ):
                drawn = dict(zip(needed, evaluate(list(needed.values()), known), strict=True))
                if all(map(are_finite, drawn.values())):
                    paths = PathDraws.gathered(drawn, np.random.default_rng([number, row]))
                    yield replace(paths, signature=signatures(logs, known, [paths])[0])


def _has_mixed(positions: np.ndarray, scouts: np.ndarray) -> bool:
    """The parameters can converge while a path keeps to one of its modes. Then chains, or else scouts, end apart."""
    if positions.shape[1] < 2:
        return False
    centre, spread = positions.mean(axis=(0, 1)), positions.std(axis=(0, 1)) + 1e-300
    draws, ends = (positions - centre) / spread, (scouts - centre) / spread
    halves = np.concatenate([half.mean(axis=1) for half in np.array_split(draws, 2, axis=1)])
    reaches = np.array([[np.linalg.norm(own, order, -1).max() for order in (2, np.inf)] for own in (ends, draws)])
    return bool(halves.var(axis=0).max() < _MOST_APART and (reaches[0] < _MOST_UNUSUAL * reaches[1]).all())
