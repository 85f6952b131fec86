"""Importance sampling from a defensive mixture (Hesterberg, 1995).

Some samples of the noise are moved to where they matter. The rest stay where they are, which bounds the weights.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.noise_terms import Pick, noise
from butfor.core.terms.term import Term, constant

Component = Mapping[Term, tuple[Term, Term]]  # the centre and the spread of each noise that it moves
_BEFORE_ALL = -3  # a rank in the causal order


class Mixture(NamedTuple):
    values: dict[Term, Term]  # to stand in for each noise that is moved
    log_ratio: Term  # of the mixture's density to the noise's own, at those values
    is_moved: Term


def defensive_mixture(name: str, components: Sequence[Component], unmoved: float) -> Mixture:
    """A share of the samples is `unmoved`, and the normal components split the rest. Noise of this `name` chooses."""
    values = {source: source for component in components for source in component}
    share = (1 - unmoved) / len(components)
    chosen = Pick(ordered=True)(noise(name, (), _BEFORE_ALL), constant(np.array([unmoved, *[share] * len(components)])))
    for number, component in enumerate(components, 1):
        for source, (centre, spread) in component.items():
            values[source] = ops.where(ops.eq(chosen, number), ops.add(centre, ops.mul(spread, source)), values[source])
    log_ratio = constant(math.log(unmoved))
    for component in components:
        log = constant(math.log(share))
        for source, (centre, spread) in component.items():
            value, standard = values[source], ops.div(ops.sub(values[source], centre), spread)
            squares = ops.sub(ops.mul(value, value), ops.mul(standard, standard))
            log = ops.add(log, reduce_all("sum", ops.sub(ops.mul(0.5, squares), ops.log(spread))))
        log_ratio = ops.logaddexp(log_ratio, log)
    return Mixture(values, log_ratio, ops.ne(chosen, 0))
