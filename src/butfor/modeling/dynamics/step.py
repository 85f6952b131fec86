"""One step of a discrete-time process, as terms, and the noise of many such steps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from butfor.core.scm import Present
from butfor.core.terms.bundles import ALL_STEPS, ALONG
from butfor.core.terms.layout import Concatenate, positions, reshape, take
from butfor.core.terms.loop_invariants import moving, still_parts
from butfor.core.terms.noise_terms import (
    RACE,
    Chance,
    Noise,
    noise_of,
    race,
    standard_normal,
    state_count,
    without_race,
)
from butfor.core.terms.term import Term, constant, leaves, rebuild, substitute

Given = TypeVar("Given")


@dataclass(frozen=True)
class Step:
    """What leads from time t to t + 1. A loop's arguments are the first carried values, the inputs and the noise."""

    time: Term
    carried: tuple[Term, ...]
    following: tuple[Term, ...]
    records: tuple[Term, ...]
    starts: tuple[int | None, ...]  # for a state's record, which carried value starts its path
    totals: tuple[int, ...]  # the carried numbers of which the last value is kept
    sources: tuple[Term, ...]  # the step's own noise
    rank: int
    inputs: tuple[Term, ...] = ()

    def closed(self) -> tuple[Step, list[Term]]:
        """The step with a placeholder for each random value that all steps share, and those values."""
        outputs = [*self.following, *self.records]
        shared = still_parts(outputs, [self.time, *self.carried, *self.sources])
        inputs = tuple(Present(f"input {at}", term.shape, term.dtype)() for at, term in enumerate(shared))
        return replace(self.with_values(dict(zip(shared, inputs, strict=True))), inputs=inputs), shared

    def with_values(self, values: Mapping[Term, Term]) -> Step:
        outputs, count = substitute([*self.following, *self.records], values), len(self.following)
        return replace(self, following=tuple(outputs[:count]), records=tuple(outputs[count:]))

    def needed(self, terms: Sequence[Term]) -> list[Term]:
        """The carried values that some of its terms read, now or through earlier steps."""
        following = dict(zip(self.carried, self.following, strict=True))
        found = [one for one in leaves(terms, Present) if one in following]
        for one in found:
            found += [new for new in leaves([following[one]], Present) if new in following.keys() - found]
        return found

    def reached(self, causes: Iterable[Term]) -> set[Term]:
        """The causes, and the carried values that rest on them, now or through earlier steps."""
        found = set(causes)
        while True:
            moved = moving(self.following, list(found))
            if found >= (more := {one for one, new in zip(self.carried, self.following, strict=True) if new in moved}):
                return found
            found |= more

    @property
    def has_finite_states(self) -> bool:
        """Whether its states rest on draws, and each of those has a fixed number of outcomes."""
        draws = leaves([self.following[start] for start in self.starts if start is not None], Chance)
        return bool(draws) and all(state_count(draw) or draw.op == race for draw in draws)

    def arguments(self, args: Sequence[Given]) -> tuple[Sequence[Given], Sequence[Given], Sequence[Given]]:
        first, second = len(self.carried), len(self.carried) + len(self.inputs)
        return args[:first], args[first:second], args[second:]

    def noise_at(self, source: Term, time: int) -> Term:
        return self._relabelled(source, time, ())

    def noise_along(self, source: Term, length: int) -> Term:
        """A source at every step. It passes through a draw, which tells evidence that the path is continuous."""
        noise = self._relabelled(source, ALL_STEPS, (length,))
        return noise if source.op == race else standard_normal(noise)

    def _relabelled(self, source: Term, time: int, leading: tuple[int, ...]) -> Term:
        own = noise_of(without_race(source))
        # Within one rank, noise is ordered by its part: by time, and then as the step declares it.
        leaf = replace(own, shape=leading + own.shape, rank=self.rank, part=(ALONG, time, own.rank, *own.part))()
        return race(leaf) if source.op == race else leaf

    def moments(
        self, start: Sequence[Term], inputs: Sequence[Term], length: int, noise: Sequence[Term] = ()
    ) -> Iterator[dict[Term, Term]]:
        """For each step in turn, what the terms of the present are then. Any `noise` is each source's at every step."""
        for time in range(length):
            values = dict(zip((self.time, *self.carried, *self.inputs), (constant(time), *start, *inputs), strict=True))
            values.update({source: self.noise_at(source, time) for source in self.sources})
            values.update(zip(self.sources, [take(own, positions(own.shape)[time]) for own in noise], strict=False))
            start = rebuild(self.following, values)
            yield values

    def path(self, record: int, start: Sequence[Term], moments: Sequence[dict[Term, Term]]) -> Term:
        term, first = self.records[record], self.starts[record]
        values = [] if first is None else [start[first]]
        values += [rebuild([term], moment)[0] for moment in moments]
        return reshape(Concatenate()(*values), (len(values), *term.shape))


def is_along_a_loop(noise: Term) -> bool:
    """Whether it is a source's noise at every step."""
    return isinstance(noise.op, Noise) and noise.op.part[:2] == (ALONG, ALL_STEPS)


def as_source(noise: Term) -> Term:
    """Evidence on an unordered draw speaks of its race, and not of the noise behind that."""
    return race(noise) if RACE in noise_of(noise).part else noise
