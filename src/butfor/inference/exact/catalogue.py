"""A model's conditional probability tables, built once, and the selection of those that a question needs."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from butfor.core.scm import SCM, Check, Labels, Variable
from butfor.core.terms.noise_terms import noise_of, noises
from butfor.core.terms.tabulation import Tabulated, TooLargeError
from butfor.core.terms.term import BOOL, TRUE, Term
from butfor.inference.exact.elimination import Budget
from butfor.inference.exact.elimination_order import plan
from butfor.inference.exact.factors import Factor, renumbered, sliced
from butfor.inference.exact.network import Network, NotFiniteError
from butfor.inference.problem import Problem
from butfor.utils.errors import ButforError

_MOST_PARENTS = 21  # with more, even two states each are too many for _ONE_TABLE
_ONE_TABLE = Budget(cells=4_000_000, work=100_000_000)


class NotListedError(Exception):
    """Something that a question needs has no table of its own, so the question must be posed in full."""


@dataclass(frozen=True, slots=True)
class Entry:
    factor: Factor
    parents: tuple[int, ...]
    is_sure: tuple[bool, ...]  # for each state, whether it is possible whatever the parents are
    link: tuple[int, Tabulated] | None = None  # a function of the parents, which the factor has in their place


class Catalogue:
    """A model's variables, numbered in a good order of elimination. Tables are made when they are first needed."""

    def __init__(self, structure: SCM) -> None:
        self._structure = weakref.proxy(structure)
        variables, ranks = structure.variables.values(), structure.ranks
        scopes = [tuple(sorted([ranks[name] for name in (v.name, *v.parents)])) for v in variables if _is_single(v)]
        guesses = [len(variable.domain.states or "ab") for variable in variables]
        names = list(structure.variables)
        self.names = [names[rank] for rank in plan(scopes, guesses, (), {}, most_searches=2).order]
        self.sizes = [0] * len(self.names)
        self._numbers = {name: number for number, name in enumerate(self.names)}
        self._lock = threading.Lock()
        self._entries: dict[int, Entry | None] = {}
        self._positions: dict[str, tuple[int, dict[Hashable, int]]] = {}

    def states(self, name: str) -> Labels:
        return tuple((self._positions.get(name) or self._lookup(name))[1])

    def number(self, name: str) -> int:
        """The number of a variable that every unit has."""
        return (self._positions.get(name) or self._lookup(name))[0]

    def locate(self, name: str, state: Hashable) -> tuple[int, int]:
        """A variable's number and the position of its state."""
        number, positions = self._positions.get(name) or self._lookup(name)
        if state not in positions:
            raise NotListedError
        return number, positions[state]

    def _lookup(self, name: str) -> tuple[int, dict[Hashable, int]]:
        if name not in self._positions:
            if name not in self._numbers or self._structure[name].reached is not TRUE:
                raise NotListedError
            self._positions[name] = self._numbers[name], {state: at for at, state in enumerate(self._states(name))}
        return self._positions[name]

    def _states(self, name: str) -> Labels:
        states = finite_states(self._structure, name) if name in self._numbers else None
        if not states or len(states) < 2:
            raise NotListedError
        self.sizes[self._numbers[name]] = len(states)
        return states

    def _entry(self, number: int) -> Entry:
        if number not in self._entries:
            try:
                self._entries[number] = self._tabulate(self._structure[self.names[number]])
            except (NotListedError, NotFiniteError, TooLargeError, ButforError):
                self._entries[number] = None  # a check may fail only where the evidence rules it out
        entry = self._entries[number]
        if entry is None:
            raise NotListedError
        return entry

    def _tabulate(self, variable: Variable) -> Entry:
        if not _is_single(variable) or any(
            noise_of(source).name != variable.name for source in noises([variable.mechanism])
        ):
            raise NotListedError
        family = [*variable.parents, variable.name]
        for name in family:
            self._states(name)
        network = tabulated(self._structure, variable.mechanism, variable.parents, variable.checks, _ONE_TABLE)
        factor, rows = network.conditional(variable.mechanism, held(self._structure, variable.name))
        possible = factor.values > (-np.inf if factor.is_log else 0)
        is_sure = tuple(np.asarray(possible.reshape(-1, possible.shape[-1]).all(axis=0)).tolist())
        *parents, own = [self._numbers[name] for name in family]
        if rows is None:
            return Entry(renumbered(factor, [*parents, own]), tuple(parents), is_sure)
        with self._lock:
            row = len(self.sizes)
            self.sizes.append(len(rows.values))
        inputs = [parents[position] for position in rows.scope]
        link = Tabulated(tuple(sorted(inputs)), rows.index.transpose(np.argsort(inputs)).copy(), rows.values)
        return Entry(renumbered(factor, [row, own]), tuple(parents), is_sure, (row, link))

    def factors(
        self, wanted: Iterable[int], seen: dict[int, int], done: dict[int, int], is_whole: bool = False
    ) -> tuple[list[Factor], dict[int, Tabulated]]:
        """The factors of the wanted variables' distribution, where others are seen in or set to these states.

        Only ancestors count. Evidence that is separated from what is wanted is left out too where it is plainly
        possible, unless the whole of it is asked for.
        """
        known = seen | done if done else seen
        roots = [number for number in seen if number not in done]
        families, meetings = self._ancestries([[n for n in wanted if n not in known], *[[n] for n in roots]], known)
        waiting = [0]
        for root, number in enumerate(roots, 1):
            if is_whole or not families[root][0].is_sure[seen[number]]:
                waiting.append(root)
        reached = set(waiting)
        found, links = [], {}
        is_untouched = known.keys().isdisjoint
        for root in waiting:
            for entry in families[root]:
                factor = entry.factor
                if entry.link:
                    row, link = entry.link[0], _sliced_link(entry.link[1], known)
                    if link.scope:
                        links[row] = link
                    else:
                        factor = sliced(factor, {row: int(link.index)})
                found.append(factor if is_untouched(factor.scope) else sliced(factor, known))
            for other in meetings[root]:
                if other not in reached:
                    reached.add(other)
                    waiting.append(other)
        return found, links

    def _ancestries(
        self, starts: list[list[int]], known: Mapping[int, int]
    ) -> tuple[list[list[Entry]], list[list[int]]]:
        """What each start is the first to reach through unobserved parents, and which other starts it meets."""
        entries = self._entries
        finder = dict.fromkeys(starts[0], 0)
        starts[0] = list(finder)
        families: list[list[Entry]] = []
        meetings: list[list[int]] = [[] for _ in starts]
        for root, waiting in enumerate(starts):
            families.append(own := [])
            for number in waiting:
                own.append(entry := entries.get(number) or self._entry(number))
                for parent in entry.parents:
                    if parent in finder:
                        if (other := finder[parent]) != root:
                            meetings[root].append(other)
                            meetings[other].append(root)
                    elif parent not in known:
                        finder[parent] = root
                        waiting.append(parent)
        return families, meetings


_CATALOGUES: weakref.WeakKeyDictionary[SCM, Catalogue] = weakref.WeakKeyDictionary()


def catalogue_of(structure: SCM) -> Catalogue:
    return _CATALOGUES.get(structure) or _CATALOGUES.setdefault(structure, Catalogue(structure))


def _sliced_link(link: Tabulated, known: Mapping[int, int]) -> Tabulated:
    index = link.index[(*[known.get(variable, slice(None)) for variable in link.scope], ...)]
    return Tabulated(tuple([variable for variable in link.scope if variable not in known]), index, link.values)


def _is_single(variable: Variable) -> bool:
    """Whether it may be one finite value, whose distribution is part of the model and could fit in a table."""
    is_finite = variable.role == "define" or (variable.role == "sample" and variable.domain.states is not None)
    return is_finite and not variable.domain.shape and len(variable.parents) <= _MOST_PARENTS


def finite_states(structure: SCM, name: str) -> Labels | None:
    domain = structure[name].domain
    if domain.shape:
        return None
    return (False, True) if domain.dtype == BOOL and not domain.labelled else structure.states(name)


def held(structure: SCM, name: str) -> np.ndarray:
    """What a finite variable's terms hold in each of its states."""
    domain, states = structure[name].domain, finite_states(structure, name)
    if not states:
        raise NotFiniteError(f"{name!r} is {'an array' if domain.shape else 'not finite'}")
    if domain.labelled:
        return np.arange(len(states))
    numbers = np.array(states)
    return numbers.astype(domain.dtype) if (numbers.astype(domain.dtype) == numbers).all() else numbers


def tabulated(structure: SCM, term: Term, parents: Sequence[str], checks: tuple[Check, ...], budget: Budget) -> Network:
    """The network of one term, with the variables that it reads as inputs."""
    inputs = {structure[name].reference: held(structure, name) for name in parents}
    return Network(Problem((term,), checks=checks), budget, inputs)
