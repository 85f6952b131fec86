"""Partial non-centring of hierarchical draws (Papaspiliopoulos, Roberts and Sköld, 2007).

Each element is centred to the extent that the data are informative about it.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from butfor.core.terms.layout import broadcast
from butfor.core.terms.term import Term
from butfor.learning.likelihood.density_leaves import on_rows
from butfor.learning.mcmc.blocks import Slot
from butfor.learning.mcmc.target import Target

_MOST_PROBES = 64  # gradients; past that, elements share a probe and random signs part them
_STEP = 1e-4  # of a difference of gradients: well above rounding, and below any scale of the density


def recentre(
    target: Target, positions: Sequence[np.ndarray], random: np.random.Generator, latent: bool, judged: int = 0
) -> list[np.ndarray]:
    """Give the target settings that suit these positions, and return the same points in its new coordinates.

    If a number are to be `judged`, the positions after so many have no say.
    """
    positions = [position.copy() for position in positions]
    slots = [slot for slot in target.slots if slot.unknown.placing and slot.size and (latent or not slot.study)]
    # Effects come first, so that what the data say of them reaches their causes.
    for slot in sorted(slots, key=lambda slot: -slot.unknown.leaf.op.number):  # type: ignore[attr-defined]
        placing, span = slot.unknown.placing, target.spans[slot]
        assert placing
        frames = [_values(target, at, slot, [placing.loc, placing.scale, placing.standard]) for at in positions]
        pairs = zip(positions[: judged or None], frames, strict=False)
        precision, shift = settings = np.mean([_likelihood(target, at, slot, own, random) for at, own in pairs], axis=0)
        for position, (loc, scale, standard) in zip(positions, frames, strict=True):
            sharpness = 1 + precision * scale**2
            with np.errstate(invalid="ignore"):
                moved = (standard - scale * (shift - precision * loc) / sharpness) * np.sqrt(sharpness)
            position[span] = np.where(np.isfinite(moved), moved, position[span])
        updated = target.settings.copy()
        updated[:, span] = settings
        target.settings = updated
    return positions


def _likelihood(
    target: Target, position: np.ndarray, slot: Slot, frame: list[np.ndarray], random: np.random.Generator
) -> np.ndarray:
    """The precision and shift of the normal curve that matches each element's likelihood here."""
    assert slot.unknown.placing
    (loc, scale, standard), span, step = frame, target.spans[slot], 1e-2
    priors = []
    for offset in (-step, 0, step):
        nudged = position.copy()
        nudged[span] += offset
        priors += _values(target, nudged, slot, [slot.unknown.placing.log_prior])
    with np.errstate(all="ignore"):
        slope = target.slope(position)[1][span] - (priors[2] - priors[0]) / (2 * step)
        bend = curvature(target, position, slot, random) + (priors[0] - 2 * priors[1] + priors[2]) / step**2
        per_value = np.sqrt(1 + target.settings[0, span] * scale**2) / scale
        precision = bend * per_value**2
        shift = precision * (loc + scale * standard) + slope * per_value
    # A likelihood that is nearly straight has no centre to speak of.
    is_informed = np.isfinite(shift) & (bend > 1e-3) & (slope**2 < 100 * bend)
    return np.where(is_informed, [precision, shift], 0.0)


def curvature(target: Target, position: np.ndarray, slot: Slot, random: np.random.Generator) -> np.ndarray:
    """Minus the second derivative along each of a slot's coordinates. Rows do not interact, and are probed at once."""
    span, width = target.spans[slot], slot.unknown.leaf.size
    probes = np.tile(np.arange(width) % _MOST_PROBES, len(slot.rows))
    base, found = target.slope(position)[1][span], np.ones(slot.size)
    for probe in range(min(width, _MOST_PROBES)):
        chosen = probes == probe
        steps = _STEP * random.choice([-1, 1], chosen.sum())
        nudged = position.copy()
        nudged[span][chosen] += steps
        height, gradient = target.slope(nudged)
        if height > -np.inf:
            found[chosen] = (base - gradient[span])[chosen] / steps
    return found


def _values(target: Target, position: np.ndarray, slot: Slot, terms: list[Term]) -> list[np.ndarray]:
    inputs = target.coordinates(position[None], slot.rows if slot.study else None)
    shape = slot.unknown.leaf.shape
    found = on_rows(
        [broadcast(term, shape) for term in terms], slot.study.data if slot.study else {}, slot.rows, inputs
    )
    return [values.ravel() for values in found]
