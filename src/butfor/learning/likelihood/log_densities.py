"""Common log densities in the forms that are quickest to differentiate, and safe gradients for the rest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from butfor.core import families
from butfor.core.families import BERNOULLI
from butfor.core.families.family import Family
from butfor.core.families.truncated import TruncatedNormal
from butfor.core.terms import ops
from butfor.core.terms.arrays import Contract
from butfor.core.terms.input_leaves import is_shared
from butfor.core.terms.layout import align, broadcast
from butfor.core.terms.noise_terms import Draw, LogDensity, NoiseAt, is_pointwise, log_normal_mass
from butfor.core.terms.opaque import JaxOp
from butfor.core.terms.term import FLOAT, Op, Shape, Term, constant, resting_on, walk
from butfor.inference.state_space.forward_backward import Messages
from butfor.learning.likelihood.coordinates import is_infinite, rescaled
from butfor.learning.likelihood.density_leaves import is_of_data
from butfor.learning.likelihood.tail_masses import differentiable
from butfor.utils.backend import Array, Backend, polynomial


def _log1p(small: Array) -> Array:
    """From 0 to 1, to rounding, by the series of 2 atanh. XLA's own is not vectorised."""
    ratio = small / (2 + small)
    return 2 * ratio * polynomial(1 / np.arange(1, 32, 2), ratio * ratio)


@jax.custom_jvp
def _log_sigmoid(x: Array) -> Array:
    return jnp.minimum(x, 0.0) - _log1p(jnp.exp(-jnp.abs(x)))


@_log_sigmoid.defjvp
def _log_sigmoid_slope(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (change,) = primals, tangents
    small = jnp.exp(-jnp.abs(x))
    return jnp.minimum(x, 0.0) - _log1p(small), change * (jnp.where(x < 0, 1.0, small) / (1 + small))


log_sigmoid = ops.Elementwise(
    "log_sigmoid", lambda backend, x: _log_sigmoid(x) if backend.compiled else -np.logaddexp(0.0, -x), FLOAT
)
log_ndtr = ops.Elementwise("log_ndtr", lambda backend, z: backend.special.log_ndtr(z), FLOAT, may_be_nan=True)
_times_log = ops.Elementwise(
    "times_log", lambda backend, count, log: count * backend.xp.where((count <= 0) & (log == -np.inf), 0.0, log), FLOAT
)
_log_difference = ops.Elementwise(
    "log_difference",
    lambda backend, a, b: a + backend.xp.log(-backend.xp.expm1(backend.xp.minimum(b - a, 0))),
    FLOAT,
    may_be_nan=True,
)


@dataclass(frozen=True)
class _Predictor(Contract):
    """Each row's features times one vector, in the order that suits features which are stored by column."""

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        shared, rows = sorted(arrays, key=len)
        if len(shared) > 1 or shared.shape[1:] != rows.shape[1:]:
            return super().evaluate(backend, *arrays)
        return shared[0] @ rows.T


PREDICTOR = _Predictor("a", "a", "")


def streamlined(roots: Sequence[Term]) -> list[Term]:
    """The same log densities, with what the data alone decide in addends of its own."""
    done: dict[Term, Term] = {}
    for term in walk(roots):
        new = term.with_args(tuple(done[arg] for arg in term.args))
        if isinstance(new.op, LogDensity | NoiseAt) and isinstance(new.op.chance, Draw):
            new = broadcast(_simpler(new, new.op.chance) or new, new.shape)
        elif new.op is ops.log and new.args[0].op is ops.exp:
            new = ops.to_float(new.args[0].args[0])
        elif new.op is log_normal_mass:
            new = broadcast(_log_mass(*new.args), new.shape)
        done[term] = new
    return [done[root] for root in roots]


def _simpler(term: Term, draw: Draw) -> Term | None:
    value, *arguments = term.args
    if isinstance(draw.family, TruncatedNormal):
        # An infinite end that is divided by a parameter would give that parameter a gradient of NaN.
        ends = zip(arguments, (-np.inf, np.inf), strict=True)
        return term.op(value, *[constant(limit) if is_infinite(end) else end for end, limit in ends])
    if isinstance(term.op, NoiseAt):
        return differentiable(term.op)(*term.args)
    value = ops.to_float(value)
    if draw.family == BERNOULLI and (logits := _logits(arguments[1])):
        possible = ops.where(ops.or_(ops.eq(value, 0), ops.eq(value, 1)), 0.0, -np.inf)
        return ops.add(log_sigmoid(ops.mul(ops.sub(ops.mul(2.0, value), 1.0), logits)), possible)
    if draw.family == families.BINOMIAL:
        total, chance = ops.to_float(arguments[0]), arguments[1]
        ways = ops.add(term.op(value, total, 0.5), ops.mul(np.log(2), total))
        if logits := _logits(chance):
            return ops.add(ops.add(ops.mul(value, logits), ops.mul(total, log_sigmoid(ops.neg(logits)))), ways)
        misses = _times_log(ops.sub(total, value), ops.log1p(ops.neg(chance)))
        return ops.add(ops.add(_times_log(value, ops.log(chance)), misses), ways)
    if draw.family == families.POISSON:
        (rate,) = arguments
        log_rate = rate.args[0] if rate.op is ops.exp else ops.log(ops.where(_is_void(value, rate), 1.0, rate))
        return ops.add(ops.sub(ops.mul(value, log_rate), rate), ops.add(term.op(value, 1.0), 1.0))
    return None


def _log_mass(low: Term, high: Term) -> Term:
    """Between two cuts of a noise, by the CDF of the values that they came from if that has a closed form."""
    hazards = [rescaled(cut, _cumulative_hazard) for cut in (low, high)]
    if hazards[0] and hazards[1]:
        return ops.neg(hazards[0]) if high.always(np.inf) else _log_difference(*map(ops.neg, hazards))
    log_odds, log_cdf = [rescaled(cut, _log_odds) for cut in (low, high)], log_ndtr
    if log_odds[0] and log_odds[1]:
        low, high, log_cdf = log_odds[0], log_odds[1], log_sigmoid
    if low.always(-np.inf) or high.always(np.inf):
        return log_cdf(high if low.always(-np.inf) else ops.neg(low))
    # Mirrored into the lower tail, where a CDF keeps its digits.
    return _log_difference(log_cdf(ops.minimum(high, ops.neg(low))), log_cdf(ops.minimum(low, ops.neg(high))))


def _cumulative_hazard(cut: Term) -> Term | None:
    if _family(cut) in (families.EXPONENTIAL, families.WEIBULL):
        return ops.fold(ops.power, [ops.maximum(cut.args[0], 1e-300), *cut.args[1:]], cut)
    return ops.maximum(cut, 0.0) if is_infinite(cut) else None


def _log_odds(cut: Term) -> Term | None:
    return cut.args[0] if _family(cut) == families.LOGISTIC else cut if is_infinite(cut) else None


def _family(cut: Term) -> Family | None:
    return getattr(cut.op.chance, "family", None) if isinstance(cut.op, NoiseAt) else None


def _is_void(count: Term, rate: Term) -> Term:
    return ops.and_(ops.eq(count, 0), ops.eq(rate, 0))


def _logits(chance: Term) -> Term | None:
    """The argument of a logistic function, seen through the guards that keep a probability in range."""
    if chance.op is ops.where and chance.args[1].value is not None and np.isnan(chance.args[1].value).all():
        chance = chance.args[2]
    for clip, limit in ((ops.minimum, 1), (ops.maximum, 0)):
        if chance.op is clip and chance.args[1].always(limit):
            chance = chance.args[0]
    return ops.to_float(chance.args[0]) if chance.op is ops.logistic else None


class Summation(Op):
    """An operation with choices inside it."""


@jax.custom_vjp
def scrubbed(x: Array) -> Array:
    """The same, but for a gradient of 0 where that would be NaN."""
    return x


scrubbed.defvjp(lambda x: (x, None), lambda _, slope: (jnp.where(jnp.isnan(slope), 0.0, slope),))


@dataclass(frozen=True)
class Scrubbed(Op):
    """An operation that passes back no NaN. In a branch that a unit does not take, its gradient is 0 times NaN."""

    op: Op

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return self.op.infer(*args)

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        if backend.compiled:
            # Before the gradients of all units are added, or one unit's NaN would take the others with it.
            spread = jnp.broadcast_arrays(*align(*arrays)) if is_pointwise(self.op) else arrays
            arrays = tuple(scrubbed(array) if array.dtype == FLOAT else array for array in spread)
        return self.op.evaluate(backend, *arrays)


_once = ops.Elementwise("once", lambda backend, x: backend.once(x), FLOAT)


def with_messages_kept(roots: Sequence[Term]) -> list[Term]:
    """A sum that several others read is worked out once. XLA would copy it into each, all along a chain."""
    readers = Counter(arg for term in walk(roots) for arg in term.args)
    sums = resting_on(roots, lambda term: getattr(term.op, "op", term.op) is ops.logaddexp)
    done: dict[Term, Term] = {}
    for term in walk(roots):
        new = term.with_args(tuple(done[arg] for arg in term.args))
        done[term] = _once(new) if term in sums and readers[term] > 1 and term.dtype == FLOAT else new
    return [done[root] for root in roots]


def with_safe_gradients(roots: Sequence[Term], doubtful: Iterable[Term]) -> list[Term]:
    """The roots, with any NaN that does not count kept out of the gradient. `doubtful` inputs can be."""
    terms = walk(roots)
    choices = [
        term
        for term in terms
        if term.op in (ops.where, ops.logaddexp, _log_difference, _times_log) and not is_shared(term)
    ]
    choices += [term for term in terms if term.op is ops.where and is_shared(term) and not _only_guards(term)]
    choices += [term for term in terms if isinstance(term.op, Summation | Messages)]
    optional = set(walk(choices, is_of_data))
    risky = set(doubtful)
    done: dict[Term, Term] = {}
    for term in terms:
        op, args = term.op, tuple(done[arg] for arg in term.args)
        fails = op.may_be_nan or isinstance(op, LogDensity | NoiseAt | JaxOp) or op is ops.logaddexp
        spreads = op in (ops.mul, ops.scale) or not (op in _HARMLESS or term.dtype != FLOAT)
        if fails or not risky.isdisjoint(term.args):
            risky.add(term)
        is_scrubbed = bool(args) and term in optional and term in risky and term.dtype == FLOAT and spreads
        op = PREDICTOR if op == Contract("a", "a", "") else op
        done[term] = (Scrubbed(op) if is_scrubbed else op)(*args) if args else term
    return [done[root] for root in roots]


_HARMLESS = (ops.add, ops.add_logs, ops.sub, ops.neg, ops.where, ops.to_float)


def _only_guards(choice: Term) -> bool:
    """Whether the other side of a choice is NaN or infinite, so that the density is void where that is taken."""
    return any(side.value is not None and not np.isfinite(side.value).any() for side in choice.args[1:])
