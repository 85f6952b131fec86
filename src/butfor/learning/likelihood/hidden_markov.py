"""The likelihood of a process with a finite latent state, or none, by the forward algorithm (Rabiner, 1989).

The step is scored for each state at all times at once. Only the product of those transition matrices is a loop. It runs
from the last step to the first, which gives the likelihood from every state, so that a latent first state is summed out
like any other variable.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np

from butfor.core.scm import Present
from butfor.core.terms import ops
from butfor.core.terms.arrays import lookup, reduce_all
from butfor.core.terms.bundles import BundleSlice
from butfor.core.terms.layout import broadcast, positions, reshape, stack, take
from butfor.core.terms.noise_terms import noise_of, noises
from butfor.core.terms.opaque import JaxOp
from butfor.core.terms.term import FLOAT, TRUE, Shape, Term, constant, leaves, substitute
from butfor.inference.abduction.weights import NEVER, ZERO, Likelihood, product
from butfor.learning.likelihood.column_likelihood import SeenPath
from butfor.learning.likelihood.log_densities import Summation
from butfor.learning.likelihood.path_readers import by_time
from butfor.learning.likelihood.state_sums import tabulated
from butfor.learning.likelihood.transitions import NotMarkovError, Reading, is_state, transitions
from butfor.modeling.dynamics.scan import Scan
from butfor.utils.backend import Array

_NO_CHANCE = -1e100  # a log that stays finite in sums and gradients


def absorb(
    factors: dict[str, Likelihood], events: dict[str, Term], paths: list[SeenPath], mask: Callable[[str], Term]
) -> None:
    """Sum the noise of every loop out of these, in place, or raise `NotMarkovError`.

    A `mask` says which cells of a column are seen, in terms that series with different gaps share.
    """

    def terms() -> list[Term]:
        logs = [term for factor in factors.values() for term in factor[:2]]
        return [*logs, *events.values(), *(path.mechanism for path in paths)]

    while loops := [loop for loop in leaves(terms(), Scan) if loop.op.step.sources]:  # type: ignore[attr-defined]
        own = [path for path in paths if path.mechanism.args[:1] == (loops[0],)]
        paths[:] = [path for path in paths if path.mechanism.args[:1] != (loops[0],)]
        read = [part for part in leaves(terms(), BundleSlice) if part.args[0] is loops[0]]
        chain = _Chain(loops[0], own, mask, read)
        events.update(zip(events, substitute(events.values(), chain.known_paths), strict=True))
        paths[:] = [path._replace(mechanism=substitute([path.mechanism], chain.known_paths)[0]) for path in paths]
        names, emissions = [path.variable.name for path in own], []
        for name, factor in factors.items():
            log, order = substitute(factor[:2], chain.known_paths)
            if not chain.latent_paths.keys().isdisjoint(leaves([log], BundleSlice)):
                names.append(name)
                emissions.append(by_time(log, chain.latent_paths.keys(), chain.length + 1))
                log = ZERO
            factors[name] = Likelihood(log, order)
        if loops[0] in leaves(terms(), Scan):
            raise NotMarkovError
        if names:
            found = Likelihood(chain.log_likelihood(ops.fold(ops.add_logs, emissions, ZERO)))
            factors[names[0]] = product([found, factors.get(names[0], Likelihood(ZERO))])
        paths += chain.first_values


class _Chain:
    """A loop, with the paths of it that are seen, and those of its states that other columns `read`."""

    def __init__(self, loop: Term, paths: Sequence[SeenPath], mask: Callable[[str], Term], read: list[Term]) -> None:
        assert isinstance(loop.op, Scan)
        step, self.length = loop.op.step, loop.op.length
        start, inputs, _ = step.arguments(loop.args)
        self.inputs = dict(zip(step.inputs, inputs, strict=True))
        self.step = step = step.with_values({name: one for name, one in self.inputs.items() if one.value is not None})
        self.start = dict(zip(step.carried, start, strict=True))
        self.tables = {step.time: constant(np.arange(self.length))}  # what each placeholder is at each time
        self.readings: list[Reading] = []
        self.first_values: list[SeenPath] = []  # of the states that are seen
        settled: dict[Term, Term] = {}  # the effects of what is seen throughout read its cells
        records = [(step.records[_number(path.mechanism)], path) for path in paths]
        for record, path in sorted(records, key=lambda pair: [noise_of(one).order for one in noises(pair[:1])[-1:]]):
            cells, seen = self._now(path.cells), self._now(mask(path.variable.name))
            self.readings.append(Reading(path.variable, substitute([record], settled)[0], cells, seen))
            if seen is TRUE and noises([record]):
                settled[record] = ops.cast(cells, record.dtype)
            if carried := self._carried(path.mechanism):
                first = [take(side, positions(path.cells.shape)[0]) for side in (path.cells, path.seen)]
                self.first_values.append(SeenPath(path.variable, self.start[carried], *first))
        self.following = dict(zip(step.carried, substitute(step.following, settled), strict=True))
        states = {part: carried for part in read if (carried := self._carried(part))}
        needed = self._read_by([*(reading.mechanism for reading in self.readings), *states.values()])
        self.latent = [one for one in needed if noises(self.following[cause] for cause in self._read_by([one]))]
        known = self._paths([one for one in needed if one not in self.latent])
        self.tables |= {one: take(path, positions(path.shape)[:-1]) for one, path in known.items()}
        self.known_paths = {part: known[one] for part, one in states.items() if one in known}
        self.latent_paths = {part: self.latent.index(one) for part, one in states.items() if one not in known}

    def _now(self, whole: Term) -> Term:
        if not whole.shape:
            return whole
        placeholder = Present(f"cells {len(self.tables)}", whole.shape[1:], whole.dtype)()
        self.tables[placeholder] = take(whole, positions(whole.shape)[-self.length :])
        return placeholder

    def _carried(self, part: Term) -> Term | None:
        """What carries a path, if it is a state's."""
        at = self.step.starts[_number(part)]
        return None if at is None else self.step.carried[at]

    def _read_by(self, terms: list[Term]) -> list[Term]:
        """The carried values that the terms read, now or through earlier steps."""
        found = [one for one in leaves(terms, Present) if one in self.following]
        for one in found:
            found += [new for new in leaves([self.following[one]], Present) if new in self.following.keys() - found]
        return found

    def _paths(self, known: list[Term]) -> dict[Term, Term]:
        """Of carried values that no latent draw moves, such as lags or a GARCH variance, in a loop of their own."""
        now = {one: lookup(table, self.step.time) for one, table in self.tables.items() if one is not self.step.time}
        following = tuple(substitute([self.following[one] for one in known], now | self.inputs))
        bare = replace(self.step, carried=tuple(known), following=following, records=following, sources=())
        step, shared = replace(bare, starts=tuple(range(len(known))), totals=()).closed()
        op, arguments = Scan(step, self.length), [*(self.start[one] for one in known), *shared]
        if op.calls_python:
            raise NotMarkovError
        return {one: op.path(record, op(*arguments)) for record, one in enumerate(known)}

    def log_likelihood(self, emissions: Term) -> Term:
        """`emissions` is that of the other columns at each time, over the `latent_paths`."""
        start, following = ([terms[one] for one in self.latent] for terms in (self.start, self.following))
        states, matrix = transitions(self.latent, start, following, self.readings)
        given = self.inputs | dict(zip(self.latent, start, strict=True))
        states = [tuple(substitute(state, given)) for state in states]
        logs = tabulated(substitute([matrix], given)[0], self.tables, self.length)
        logs = broadcast(logs, (self.length, *matrix.shape))
        if not self.latent:
            return reduce_all("sum", logs)
        held = [{part: broadcast(one[at], part.shape) for part, at in self.latent_paths.items()} for one in states]
        emitted = stack([broadcast(substitute([emissions], one)[0], (self.length + 1,)) for one in held])
        first, later = (take(emitted, positions(emitted.shape)[times]) for times in (0, np.s_[1:, None]))
        totals = ops.add_logs(
            first, _FromEachState()(ops.add_logs(reshape(logs, (self.length, *[len(states)] * 2)), later))
        )
        return functools.reduce(
            lambda log, at: ops.where(is_state(start, states[at]), take(totals, at), log), range(len(states)), NEVER
        )


def _number(part: Term) -> int:
    if not isinstance(part.op, BundleSlice) or part.op.path is None:
        raise NotMarkovError
    return part.op.path


@dataclass(frozen=True)
class _FromEachState(JaxOp, Summation):
    """From log transition weights by time, state and next state, the log of the total weight from each first state."""

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return args[0].shape[-1:], FLOAT

    def for_one_unit(self, *values: Array) -> Array:
        logs = _from_each_state(jnp.maximum(values[0], _NO_CHANCE))
        return jnp.where(logs < _NO_CHANCE / 2, -np.inf, logs)


def _messages(logs: Array) -> tuple[Array, Array]:
    """The first message, and at each step the chances of the next state given this one and all that is to come."""

    def back(later: Array, step: Array) -> tuple[Array, Array]:
        top = (step + later).max(axis=1)
        weights = jnp.exp(step + later - top[:, None])
        return top + jnp.log(weights.sum(axis=1)), weights

    first, weights = jax.lax.scan(back, jnp.zeros(logs.shape[-1]), logs, reverse=True)
    return first, weights / weights.sum(axis=2, keepdims=True)


def _expected_transitions(chances: Array, first: Array) -> tuple[Array]:
    """The gradient, as in the Baum-Welch algorithm."""
    _, states = jax.lax.scan(lambda state, step: ((state[:, None] * step).sum(axis=0), state), first, chances)
    return (states[:, :, None] * chances,)


_from_each_state = jax.custom_vjp(lambda logs: _messages(logs)[0])
_from_each_state.defvjp(_messages, _expected_transitions)
