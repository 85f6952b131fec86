"""Continuous draws as unconstrained coordinates, with their prior densities.

A draw `loc + scale * standard` is a funnel in its value when the data say little, and in `standard` when they say
much. So its coordinate is its distance, in standard deviations, from where a normal likelihood with some `precision`
and `shift` (precision times mean) would put it. With no precision that is the non-centred form, and with much it is
the centred one. Any settings give the same posterior; `reparameterization` finds good ones.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from butfor.core.distributions.supports import Constrain
from butfor.core.families.truncated import TruncatedNormal
from butfor.core.terms import ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.bundles import ALONG
from butfor.core.terms.layout import Broadcast, broadcast
from butfor.core.terms.noise_terms import (
    Chance,
    Draw,
    LogDensity,
    Noise,
    NoiseAt,
    log_normal_mass,
    noise_of,
    owner,
    standard_normal,
    truncated_normal,
)
from butfor.core.terms.term import FLOAT, Term, constant, leaves, rebuild, walk
from butfor.inference.abduction.inversion import ZERO
from butfor.learning.likelihood.density_leaves import Aspect, Coordinate, with_aspect
from butfor.learning.likelihood.wavelets import FromWavelets
from butfor.modeling.dynamics.step import is_along_a_loop

ONE = constant(1.0)


@dataclass(frozen=True)
class Placing:
    """The unconstrained value of a draw with random arguments is `loc + scale * standard`."""

    loc: Term
    scale: Term
    standard: Term
    log_prior: Term  # of each element


@dataclass(frozen=True, eq=False)
class Unknown:
    name: str  # of its variable
    leaf: Term
    value: Term  # of the draw
    log_prior: Term
    placing: Placing | None = None
    is_improper: bool = False
    typical: Term | None = None  # its coordinates under the prior, from its noise and the other unknowns
    draw: Term | None = None  # of a discrete parameter
    states: int = 0  # that each element of such a one has
    is_cut_off: bool = False  # whether it has more than those
    noise: tuple[Term, Term] | None = None  # of a continuous draw: its leaf, and its value by the coordinates

    @property
    def is_of_a_path(self) -> bool:
        return self.noise is not None and noise_of(self.noise[0]).part[:1] == (ALONG,)

    def aspect(self, aspect: Aspect) -> Term:
        return with_aspect(self.leaf, aspect)


def unknowns_for(roots: Sequence[Term], per_row: bool, first: int, done: dict[Term, Term]) -> dict[Term, Unknown]:
    """An unknown for each draw under the roots, except a row's discrete ones.

    `done` learns what to put in their place.
    """
    terms = walk(roots)
    users: defaultdict[Term, list[Term]] = defaultdict(list)
    for term in terms:
        for arg in term.args:
            users[arg].append(term)
    found: dict[Term, Unknown] = {}
    for draw in terms:
        is_race = any(isinstance(user.op, Chance) and user.args[0] is draw for user in users[draw])
        if isinstance(draw.op, Chance) and not (draw.op.discrete and per_row) and not is_race:
            arguments = rebuild(draw.args[1:], done)
            cuts = rebuild(draw.args[0].args[1:], done) if draw.args[0].op == truncated_normal else []
            frame = [] if cuts else rebuild(_frame(draw, users), done)
            found[draw] = _unknown(draw, arguments, frame, cuts, first + len(found), per_row)
            if isinstance(draw.op, Draw) and not draw.op.discrete and type(draw.args[0].op) is Noise:
                found[draw] = replace(
                    found[draw], noise=(draw.args[0], NoiseAt(draw.op)(found[draw].value, *arguments))
                )
            # It is also known over its arguments' coordinates, which is how a world that has placed those reads it.
            done[draw] = done[draw.with_args((draw.args[0], *arguments))] = found[draw].value
    return found


def _frame(draw: Term, users: dict[Term, list[Term]]) -> list[Term]:
    """The location and scale of a standard draw, in logs if it is positive. There are none unless they are random."""
    scaled = [user for user in users[draw] if user.op is ops.scale and user.args[1] is draw]
    if not isinstance(draw.op, Draw) or len(scaled) != 1 or scaled[0].shape != draw.shape:
        return []
    scale = scaled[0].args[0]
    if draw.op.family.support == (0, np.inf):
        return [ops.log(scale), ONE] if scale.value is None else []
    shifted = [user for user in users[scaled[0]] if user.op is ops.add and user.args[1] is scaled[0]]
    if draw.op.family.support[0] > -np.inf or isinstance(draw.op.family, TruncatedNormal) or len(shifted) != 1:
        return []
    loc = shifted[0].args[0]
    return [loc, scale] if shifted[0].shape == draw.shape and (loc.value is None or scale.value is None) else []


def _unknown(
    draw: Term, arguments: list[Term], frame: list[Term], cuts: list[Term], number: int, per_row: bool
) -> Unknown:
    """`cuts` are those to which evidence has confined its noise."""
    op, name = draw.op, owner(draw).name
    assert isinstance(op, Chance)
    if op.discrete:  # its position is the noise with which a state is drawn, given the other unknowns
        leaf = Coordinate(name, draw.shape, FLOAT, number, per_row)()
        value = ops.to_int(with_aspect(leaf, "state"))
        logs = [
            reduce_all("sum", log) for log in (LogDensity(op)(value, *arguments), ops.mul(-0.5, ops.mul(leaf, leaf)))
        ]
        return Unknown(name, leaf, value, ops.add(*logs), draw=op(draw.args[0], *arguments))
    if not isinstance(op, Draw):
        onto = Constrain(op, draw.shape)
        leaf = Coordinate(name, onto.free_shape(*arguments), FLOAT, number, per_row)()
        value, log_slope = onto(leaf, *arguments), replace(onto, slope=True)(leaf, *arguments)
        log_prior = ops.add(reduce_all("sum", LogDensity(op)(value, *arguments)), log_slope)
        if op.is_improper:  # its settings are a normal prior's precision and mean, for the search for modes alone
            offset = ops.sub(leaf, with_aspect(leaf, "shift"))
            guide = reduce_all("sum", ops.mul(with_aspect(leaf, "precision"), ops.mul(offset, offset)))
            log_prior = ops.sub(log_prior, ops.mul(0.5, guide))
        return Unknown(name, leaf, value, log_prior, is_improper=op.is_improper)
    leaf = Coordinate(name, draw.shape, FLOAT, number, per_row)()
    if op == standard_normal and not cuts and is_along_a_loop(draw.args[0]):  # its prior is the same in any basis
        return Unknown(name, leaf, FromWavelets()(leaf), reduce_all("sum", LogDensity(op)(leaf)))
    is_tuned = bool(frame) and not _reads_states(frame)
    standard, log_stretch = _standard(leaf, frame, is_tuned)
    low, high = _ends(op, arguments, cuts)
    value, log_slope = _onto_support(standard, low, high)
    log_slope = ops.sub(log_slope, log_normal_mass(*cuts)) if cuts else log_slope
    log_prior = ops.fold(ops.add, [LogDensity(op)(value, *arguments), log_slope, log_stretch], ZERO)
    placing = Placing(frame[0], frame[1], standard, log_prior) if is_tuned and not _reads_states(arguments) else None
    typical = None if frame or _reads_states(arguments) else _off_support(op(draw.args[0], *arguments), low, high)
    return Unknown(name, leaf, value, reduce_all("sum", log_prior), placing, typical=typical)


def _reads_states(terms: list[Term]) -> bool:
    return bool(leaves(terms, Noise)) or any(leaf.op.aspect == "state" for leaf in leaves(terms, Coordinate))  # type: ignore[attr-defined]


def _standard(leaf: Term, frame: list[Term], is_tuned: bool) -> tuple[Term, Term]:
    if not frame:
        return leaf, ZERO
    loc, scale = frame
    if not is_tuned:  # it rests on a finite draw that will be summed out, and must mean the same under each state
        return ops.div(ops.sub(leaf, loc), scale), ops.neg(ops.log(scale))
    precision, shift = with_aspect(leaf, "precision"), with_aspect(leaf, "shift")
    sharpness = ops.add(1.0, ops.mul(precision, ops.mul(scale, scale)))
    centre = ops.div(ops.mul(scale, ops.sub(shift, ops.mul(precision, loc))), sharpness)
    return ops.add(centre, ops.div(leaf, ops.sqrt(sharpness))), ops.mul(-0.5, ops.log(sharpness))


def _ends(op: Draw, arguments: list[Term], cuts: list[Term]) -> list[Term | None]:
    """The ends of a draw's range, with None for an infinite one."""
    ends: Sequence[Any] = arguments if isinstance(op.family, TruncatedNormal) else map(constant, op.family.support)  # type: ignore[assignment]
    found = [None if is_infinite(end) else end for end in ends]
    for side, (cut, inner) in enumerate(zip(cuts, (ops.maximum, ops.minimum), strict=False)):
        # Back to the value that the cut came from, as most quantile functions have no gradient.
        end = rescaled(cut, lambda one: one.args[0] if one.op == NoiseAt(op) else op(one, *arguments))
        if end and not is_infinite(cut):
            found[side] = end if found[side] is None else inner(end, found[side])
    return found


def rescaled(cut: Term, rising: Callable[[Term], Term | None]) -> Term | None:
    """A rising function of a cut of some noise, which may be the tightest of several, or differ by branch."""
    if cut.op not in (ops.minimum, ops.maximum, ops.where) and not isinstance(cut.op, Broadcast):
        return rising(cut)
    tests = cut.args[: cut.op is ops.where]
    sides = [found for side in cut.args[len(tests) :] if (found := rescaled(side, rising))]
    return cut.op(*tests, *sides) if len(tests) + len(sides) == len(cut.args) else None


def is_infinite(end: Term) -> bool:
    """Whether the end of a truncated distribution is infinite, wherever its location and scale put it."""
    while end.op is ops.div or end.op is ops.sub:
        end = end.args[0]
    return end.value is not None and bool(np.isinf(end.value).all())


def _onto_support(free: Term, low: Term | None, high: Term | None) -> tuple[Term, Term]:
    if low is None:
        return (free, ZERO) if high is None else (ops.sub(high, ops.exp(free)), free)
    if high is None:
        return ops.exp(free) if low is ZERO else ops.add(low, ops.exp(free)), free
    width = broadcast(ops.sub(high, low), free.shape)
    log_slope = ops.sub(ops.log(width), ops.add(ops.softplus(free), ops.softplus(ops.neg(free))))
    return ops.add(low, ops.mul(width, ops.logistic(free))), log_slope


def _off_support(value: Term, low: Term | None, high: Term | None) -> Term:
    gaps = [ops.log(ops.abs_(ops.sub(value, end))) for end in (low, high) if end is not None]
    return ops.fold(ops.sub, gaps, value)
