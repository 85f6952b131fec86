"""Multiple importance sampling from a defensive mixture (Hesterberg, 1995; Veach and Guibas, 1995).

Some samples of the noise are moved to where they matter. The rest stay where they are, which bounds the weights.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from butfor.core.families import EXPONENTIAL
from butfor.core.terms import ops
from butfor.core.terms.arrays import Contract, lookup, reduce_all, reduce_last
from butfor.core.terms.layout import Concatenate, positions, reshape, take
from butfor.core.terms.noise_terms import Draw, Noise, Pick, noise, truncated_normal
from butfor.core.terms.term import Shape, Term, resting_on, substitute, walk
from butfor.utils.backend import NUMPY

_BEFORE_ALL = -3  # a rank in the causal order


class Components(NamedTuple):
    """Some distributions of one kind, to draw the noise from."""

    log_ratios: Term  # of each one's density to the noise's own, as a vector
    moved: Callable[[Term], Mapping[Term, Term]]  # given which of them is drawn from, what some terms then are


class Mixture(NamedTuple):
    values: dict[Term, Term]  # to stand in for each term that is moved
    log_ratio: Term  # of the mixture's density to the noise's own, at those values
    logs: Term  # the part of that ratio that each component gives, after the unmoved one
    chosen: Term
    first: dict[Term, Term]  # the values before any further change

    @property
    def is_moved(self) -> Term:
        return ops.ne(self.chosen, 0)


def defensive_mixture(
    name: str, kinds: Sequence[Components], shares: Term, then: Callable[[Term], Mapping[Term, Term]] | None = None
) -> Mixture:
    """The first of the `shares` is left unmoved, and the components have the rest. Noise of this `name` chooses.

    `then` gives, for the component that is chosen, a further change of what has been moved.
    """
    chosen, start, moves = Pick(ordered=True)(choosing_noise(name), shares), 1, []
    for kind in kinds:
        end = start + kind.log_ratios.size
        moves.append((ops.and_(ops.le(start, chosen), ops.lt(chosen, end)), kind.moved(ops.sub(chosen, start))))
        start = end
    first, second = switched(moves), then(chosen) if then else {}
    values = first | dict(zip(second, substitute(second.values(), first), strict=True))
    (ratios,) = substitute([Concatenate()(0.0, *(kind.log_ratios for kind in kinds))], values)
    logs = ops.add_logs(ops.log(shares), ratios)
    top = reduce_all("max", logs)
    return Mixture(values, ops.add(top, ops.log(reduce_all("sum", ops.exp(ops.sub(logs, top))))), logs, chosen, first)


def switched(cases: Sequence[tuple[Term, Mapping[Term, Term]]]) -> dict[Term, Term]:
    """What to substitute, so that where each test holds, some terms have the values that go with it."""
    choices: dict[Term, list[tuple[Term, Term]]] = {}
    for test, own in cases:
        for term, value in own.items():
            choices.setdefault(term, []).append((test, value))
    values, changed = dict[Term, Term](), resting_on(choices, choices.__contains__)
    for term in walk(choices, lambda term: term not in changed):
        values[term] = term.with_args(tuple(values.get(arg, arg) for arg in term.args))
        for test, value in choices.get(term, ()):
            values[term] = ops.where(test, value, values[term])
    return values


def choosing_noise(name: str, shape: Shape = ()) -> Term:
    return noise(name, shape, _BEFORE_ALL)


def is_of_a_mixture(source: Term) -> bool:
    """Whether a noise only says which component is drawn from, and how widely."""
    return isinstance(source.op, Noise) and source.op.rank == _BEFORE_ALL


def single_shifts(sources: Sequence[Term], places: np.ndarray, shifts: np.ndarray) -> Components:
    """Each shifts one element of the noise. However many there are, a sample costs one pass over them."""
    whole = Concatenate()(*sources)

    def moved(own: Term) -> dict[Term, Term]:
        is_it = ops.eq(np.arange(whole.size), lookup(places, own))
        return _parted(ops.add(whole, ops.where(is_it, lookup(shifts, own), 0.0)), sources)

    return Components(ops.sub(ops.mul(shifts, take(whole, places)), shifts**2 / 2), moved)


def shifts(sources: Sequence[Term], centres: np.ndarray) -> Components:
    """Each shifts all the noise by one row of `centres`."""
    whole = Concatenate()(*sources)
    log_ratios = ops.sub(Contract("kd", "d", "k")(centres, whole), (centres**2).sum(axis=1) / 2)
    return Components(log_ratios, lambda own: _parted(ops.add(whole, lookup(centres, own)), sources))


def independent_tails(sources: Sequence[Term], edges: np.ndarray, shares: np.ndarray) -> Components:
    """A single one, in which each element by itself has shares of its samples beyond an upper and a lower edge."""
    whole, inside = Concatenate()(*sources), np.log1p(-shares.sum(axis=0))
    above, below = np.logaddexp(inside, np.log(shares) - NUMPY.special.log_ndtr(-edges))
    logs = ops.where(ops.le(edges[0], whole), above, ops.where(ops.le(whole, -edges[1]), below, inside))
    choice, starts = choosing_noise("which elements", whole.shape), -NUMPY.special.ndtri(shares)
    is_above, is_below = ops.lt(starts[0], choice), ops.lt(choice, -starts[1])
    far = truncated_normal(whole, ops.where(is_above, *edges), np.inf)
    moved = ops.where(is_above, far, ops.where(is_below, ops.neg(far), whole))
    return Components(reshape(reduce_all("sum", logs), (1,)), lambda _: _parted(moved, sources))


def ellipsoids(
    sources: Sequence[Term], points: Term, centres: Term, scales: Term | None, axes: Term, widths: Term
) -> Components:
    """A normal distribution at each centre, and then for each a Student t with 2 degrees of freedom, for its tails.

    The noise is stretched to `widths` along some orthonormal `axes`, of shape (centres, elements, rank), and then each
    element by its `scales`. So the cost grows with the rank, and not with the square of the elements. The densities
    are those at `points`: one for all the centres, or one for each.
    """
    whole, (count, size, rank) = Concatenate()(*sources), axes.shape
    if scales is None and points.ndim == 1:  # products of matrices, with no offset from each centre
        along = ops.sub(Contract("kdr", "d", "kr")(axes, points), Contract("kdr", "kd", "kr")(axes, centres))
        length = ops.add(
            ops.sub(_squares(points), ops.mul(2.0, Contract("kd", "d", "k")(centres, points))), _squares(centres)
        )
    else:
        offsets = ops.sub(points, centres) if scales is None else ops.div(ops.sub(points, centres), scales)
        along, length = Contract("kdr", "kd", "kr")(axes, offsets), _squares(offsets)
    inside, shared = _squares(ops.div(along, widths)), ops.mul(0.5, _squares(points))
    shared = ops.sub(shared, reduce_last("sum", ops.log(widths)))
    shared = shared if scales is None else ops.sub(shared, reduce_last("sum", ops.log(scales)))
    if rank < size:
        shared = ops.sub(shared, ops.mul(0.5, ops.sub(length, _squares(along))))
    half = ops.mul(0.5, inside)
    student = ops.sub(math.lgamma(1 + rank / 2), ops.mul(1 + rank / 2, ops.log1p(half)))

    def moved(own: Term) -> dict[Term, Term]:
        is_it = ops.to_float(ops.eq(np.arange(count), ops.rem(own, count)))
        swell = ops.where(ops.lt(own, count), 1.0, ops.sqrt(Draw(EXPONENTIAL)(choosing_noise("swell"))))
        # With no other directions the noise need not be turned, and a narrow width keeps its digits.
        turned = whole if rank == size else Contract("kdr", "d", "kr")(axes, whole)
        stretch = ops.div(widths, swell) if rank == size else ops.sub(ops.div(widths, swell), 1.0)
        move = Contract("kdr", "kr", "d")(axes, ops.mul(reshape(is_it, (count, 1)), ops.mul(stretch, turned)))
        move, of_own = move if rank == size else ops.add(whole, move), Contract("k", "kd", "d")
        move = move if scales is None else ops.mul(of_own(is_it, scales), move)
        return _parted(ops.add(of_own(is_it, centres), move), sources)

    return Components(Concatenate()(ops.sub(shared, half), ops.add(shared, student)), moved)


def _squares(vectors: Term) -> Term:
    return (
        Contract("kd", "kd", "k")(vectors, vectors) if vectors.ndim == 2 else Contract("d", "d", "")(vectors, vectors)
    )


def _parted(whole: Term, sources: Sequence[Term]) -> dict[Term, Term]:
    starts = np.cumsum([0, *(source.size for source in sources)])
    return {
        source: take(whole, start + positions(source.shape)) for source, start in zip(sources, starts, strict=False)
    }
