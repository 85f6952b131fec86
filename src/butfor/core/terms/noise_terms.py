"""Exogenous noise, and the operations that turn it into a draw from a distribution.

An ordered draw is the inverse CDF of its noise. An unordered one uses the Gumbel-max mechanism (Oberst and Sontag,
2019).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from butfor.core import families
from butfor.core.families.family import Family
from butfor.core.families.finite import noise_between
from butfor.core.terms import ops
from butfor.core.terms.input_leaves import is_known
from butfor.core.terms.layout import Concatenate, Movement, align, broadcast_shape
from butfor.core.terms.term import BOOL, FLOAT, INT, Leaf, Op, Shape, Term, walk
from butfor.utils.backend import Array, Backend


@dataclass(frozen=True)
class Noise(Leaf):
    """Independent standard normal numbers. All worlds share them. `name` is the variable that they belong to."""

    rank: int  # the variable's place in the causal order
    part: tuple[int, ...] = ()  # tells apart the noises of one variable
    generation: int = 0  # how often abduction has replaced it

    @property
    def order(self) -> tuple[int, tuple[int, ...], str, int]:
        return self.rank, self.part, self.name, self.generation


def noise(name: str, shape: Shape, rank: int, *part: int) -> Term:
    return Noise(name, shape, FLOAT, rank, part)()


def noise_of(term: Term) -> Noise:
    return cast(Noise, term.op)


def successor(source: Term) -> Term:
    """The noise that takes over whatever randomness is left once abduction has bound `source`."""
    return replace(noise_of(source), generation=noise_of(source).generation + 1)()


def noises(roots: Any) -> list[Term]:
    """The noises under the roots, causes first."""
    return sorted((term for term in walk(roots) if type(term.op) is Noise), key=lambda term: noise_of(term).order)


def unseeded_noises(roots: Sequence[Term]) -> list[Term]:
    """The same without those that seed a generator, which no search can follow."""
    seeds = set(noises(term.args[0] for term in walk(roots) if isinstance(term.op, Chance) and term.op.is_seeded))
    return [source for source in noises(roots) if source not in seeds]


def cut(noise: np.ndarray, shapes: Sequence[Shape]) -> list[np.ndarray]:
    """A batch for each source, from a matrix with a row for each number and a column for each unit."""
    batches, start = [], 0
    for shape in shapes:
        size = int(np.prod(shape, dtype=int)) if shape else 1
        batches.append(noise[start : start + size].T.reshape(noise.shape[1], *shape) if shape else noise[start])
        start += size
    return batches


class Chance(Op):
    """A draw: `value = f(noise, *arguments)`. Draws with the same first argument are copies in different worlds."""

    discrete: bool
    ordered: bool  # whether the value is the quantile at the noise
    structural = True  # whether keeping the noise means anything when the arguments change
    is_seeded = False  # whether the noise only seeds a generator, so that nearby noise gives no nearby value
    is_improper = False  # whether its density has no finite integral, so that nothing can be drawn from it
    support = (-np.inf, np.inf)  # the widest, over all arguments
    name: str

    def log_density(self, backend: Backend, value: Array, *arguments: Array) -> Array:
        raise NotImplementedError

    def noise_at(self, backend: Backend, value: Array, *arguments: Array) -> Array:
        raise NotImplementedError

    def density_shape(self, value: Term, *arguments: Term) -> Shape:
        return value.shape

    def state_count(self, *arguments: Term) -> int | None:
        """How many values, counted from 0, a finite draw can take."""
        return None


@dataclass(frozen=True)
class Draw(Chance, ops.Pointwise):
    family: Family
    total_at: int | None = None  # which argument, if any, is the largest value
    ordered = True

    @property
    def discrete(self) -> bool:  # type: ignore[override]
        return self.family.discrete

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.family.name

    @property
    def support(self) -> tuple[float, float]:  # type: ignore[override]
        return self.family.support

    @property
    def calls_python(self) -> bool:  # type: ignore[override]
        return self.family.calls_python

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return broadcast_shape(args), INT if self.discrete else FLOAT

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        value = self.family.quantile(backend, *_floats(arrays))
        return value.astype(INT) if self.discrete else value

    def log_density(self, backend: Backend, value: Array, *arguments: Array) -> Array:
        return self.family.log_density(backend, *_floats((value, *arguments)))

    def noise_at(self, backend: Backend, value: Array, *arguments: Array) -> Array:
        return self.family.noise_at(backend, *_floats((value, *arguments)))

    def state_count(self, *arguments: Term) -> int | None:
        if self.family == families.BERNOULLI:
            return 2
        total = None if self.total_at is None else arguments[self.total_at].value
        return None if total is None else int(total.max()) + 1


def _floats(arrays: tuple[Array, ...]) -> list[Array]:
    return align(*[array if array.dtype == FLOAT else array.astype(FLOAT) for array in arrays])


@dataclass(frozen=True)
class Pick(Chance):
    """A position along the last axis of an array of probabilities.

    An ordered pick is the inverse CDF of its noise. An unordered one is Gumbel-max, written as a race: its first
    argument holds an exponential time for each state, and the least time divided by probability wins.
    """

    ordered: bool
    discrete = True
    name = "finite"

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return args[0].shape if self.ordered else args[0].shape[:-1], INT

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        xp, (source, chances) = backend.xp, arrays
        if self.ordered:
            source, chances = align(source[..., None], chances)
            return xp.sum(source > self._cuts(backend, chances), axis=-1)
        source, chances = align(source, chances)
        return xp.argmax(chances / source, axis=-1)

    def log_density(self, backend: Backend, value: Array, *arguments: Array) -> Array:
        xp = backend.xp
        value, chances = align(value[..., None], arguments[0])
        chance = xp.sum(xp.where(value == xp.arange(chances.shape[-1]), chances, 0.0), axis=-1)
        return xp.where(xp.all(chances >= 0, axis=-1), xp.log(chance), np.nan)

    def noise_at(self, backend: Backend, value: Array, *arguments: Array) -> Array:
        xp = backend.xp
        value, chances = align(value[..., None], arguments[0])
        covered = xp.arange(chances.shape[-1]) <= value
        return noise_between(backend, xp.sum(chances * covered, axis=-1), xp.sum(chances * ~covered, axis=-1))

    def state_count(self, *arguments: Term) -> int:
        return arguments[0].shape[-1]

    @staticmethod
    def _cuts(backend: Backend, chances: Array) -> Array:
        below = backend.xp.cumsum(chances[..., :-1], axis=-1)
        above = backend.xp.cumsum(chances[..., :0:-1], axis=-1)[..., ::-1]
        return noise_between(backend, below, above)


def pick(name: str, shape: Shape, rank: int, chances: Term, ordered: bool, part: tuple[int, ...] = ()) -> Term:
    """The structural equation of a finite variable. With two states the couplings agree, and the cheaper is used."""
    count = chances.shape[-1]
    if ordered or count <= 2:
        return Pick(ordered=True)(noise(name, shape, rank, *part), chances)
    return Pick(ordered=False)(race(noise(name, (*shape, count), rank, *part, RACE)), chances)


RACE = -1  # the part of a variable's noise that times its race
race = Draw(families.EXPONENTIAL)
standard_normal = Draw(families.NORMAL)
truncated_normal = Draw(families.TRUNCATED_NORMAL)
log_normal_mass = ops.Elementwise("log_normal_mass", families.log_normal_mass, FLOAT)


@dataclass(frozen=True)
class RaceWonBy(Op):
    """Race times, given the winner: `(times, winner, chances)`. Lacking memory, the losers start afresh at the win."""

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return args[0].shape, FLOAT

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        xp = backend.xp
        times, winner, chances = align(arrays[0], arrays[1][..., None], arrays[2])
        won = winner == xp.arange(chances.shape[-1])
        finish = xp.sum(xp.where(won, times, 0.0), axis=-1, keepdims=True)
        return chances * finish + xp.where(won, 0.0, times)


class _OfChance(Op):
    """An operation that takes a draw's arguments in the draw's own places."""

    chance: Chance

    @property
    def calls_python(self) -> bool:  # type: ignore[override]
        return self.chance.calls_python

    @property
    def effort(self) -> int:  # type: ignore[override]
        return self.chance.effort

    @property
    def tables(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.chance.tables


@dataclass(frozen=True)
class LogDensity(_OfChance):
    """`(value, *arguments)`: the log density or log probability of each independent element."""

    chance: Chance

    @property
    def calls_python(self) -> bool:  # type: ignore[override]
        return self.chance.calls_python and bool(self.tables)  # a family's density runs anywhere

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return self.chance.density_shape(*args), FLOAT

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        return self.chance.log_density(backend, *arrays)


@dataclass(frozen=True)
class NoiseAt(_OfChance):
    """`(value, *arguments)`: the largest noise for which an ordered draw is at most the value."""

    chance: Chance

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return args[0].shape, FLOAT

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        return self.chance.noise_at(backend, *arrays)


@dataclass(frozen=True)
class Observed(_OfChance):
    """`(noise, *arguments)`: whether a discrete draw is `value`. It outlives the draw, which the value replaces."""

    chance: Chance
    value: Term

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return self.value.shape, BOOL

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        return self.chance.evaluate(backend, *arrays) == self.value.fixed


@dataclass(frozen=True)
class ObservedAs(_OfChance):
    """`(noise, *arguments, value)`: `Observed`, for a value that differs by row. It becomes that once it is given."""

    chance: Chance

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return args[-1].shape, BOOL

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        return self.chance.evaluate(backend, *arrays[:-1]) == arrays[-1]

    def simplify(self, *args: Term) -> Term | None:
        return None if args[-1].value is None else Observed(self.chance, args[-1])(*args[:-1])


def observation(term: Term) -> tuple[Chance, tuple[Term, ...], Term] | None:
    """If a condition observes a discrete draw: its operation, its noise and arguments, and its value."""
    op = term.op
    if isinstance(op, ObservedAs):
        return op.chance, term.args[:-1], term.args[-1]
    return (op.chance, term.args, op.value) if isinstance(op, Observed) else None


def is_pointwise(op: Op) -> bool:
    return isinstance(op.chance if isinstance(op, LogDensity | NoiseAt) else op, ops.Pointwise)


def chance_of(term: Term) -> Chance | None:
    op = term.op
    return op if isinstance(op, Chance) else op.chance if isinstance(op, Observed | ObservedAs) else None


def state_count(draw: Term) -> int:
    """How many values a finite draw can take. It is 0 for any other term."""
    return (draw.op.state_count(*draw.args[1:]) or 0) if isinstance(draw.op, Chance) else 0


def is_finite(draw: Term) -> bool:
    """Whether it is a draw with a largest value, though that may be random."""
    return bool(state_count(draw)) or getattr(draw.op, "total_at", None) is not None


def without_race(source: Term) -> Term:
    """The first argument of a draw, or what times it if it is a race."""
    return source.args[0] if source.op == race else source


def copies(terms: list[Term]) -> dict[Term, list[Term]]:
    """The draws among the terms, observed ones included, grouped by the noise or race that they share."""
    groups: dict[Term, list[Term]] = {}
    for term in terms:
        if chance_of(term):
            groups.setdefault(term.args[0], []).append(term)
    return groups


def origin(source: Term) -> Noise | None:
    """The noise behind the first argument of a draw, unless evidence has replaced all of it."""
    while type(source.op) is not Noise:
        if source.op is ops.where:  # evidence has fixed it for some units, or some elements
            source = source.args[2]
        elif isinstance(source.op, Chance | Observed | ObservedAs | RaceWonBy | Movement | Concatenate):
            source = source.args[0]
        else:
            return None
    return noise_of(source)


def owner(source: Term) -> Noise:
    """The noise behind the first argument of a draw, or else the latest one that it rests on."""
    if found := origin(source):
        return found
    others = noises([source])
    return noise_of(others[-1]) if others else Noise("an observed variable", (), FLOAT, -1)


def with_plain_draws(terms: list[Term]) -> list[Term]:
    """A normal draw whose noise is fixed under a mask, as a choice of two, so that the passes see the free one."""
    done: dict[Term, Term] = {}
    for term in walk(terms):
        done[term] = new = term.with_args(tuple(done[arg] for arg in term.args))
        if new.op == standard_normal and (source := new.args[0]).op is ops.where and is_known(source.args[0]):
            mask, *sides = source.args
            draws = [one.args[0] if one.op == NoiseAt(standard_normal) else standard_normal(one) for one in sides]
            done[term] = ops.where(mask, *draws)
    return [done[term] for term in terms]
