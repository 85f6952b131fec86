"""The structural causal model: what capture and the file readers produce, and all that later layers see."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np

from butfor.core.terms import elements, ops
from butfor.core.terms.noise_terms import noise, noise_of, noises
from butfor.core.terms.overflow import Range, Ranges, spanning, wrapping
from butfor.core.terms.pretty_printer import number_text, text
from butfor.core.terms.rounding import find_number
from butfor.core.terms.tabulation import merge_close, possible_values
from butfor.core.terms.term import BOOL, FALSE, INT, TRUE, Leaf, Shape, Term, leaf_names, substitute
from butfor.utils.errors import ButforError, Place, listing, suggest

Labels: TypeAlias = tuple[Hashable, ...]
Role: TypeAlias = Literal["sample", "define", "parameter", "covariate"]
PlaceOf: TypeAlias = Callable[[list[Term]], Place | None]  # the user's line that makes the first of some terms
_MOST_ELEMENTS = 100  # of an array whose states give those of a defined variable


@dataclass(frozen=True)
class Reference(Leaf):
    """Another variable's value, in whichever world the mechanism is placed."""

    labels: Labels | None = None
    is_placeholder = True


@dataclass(frozen=True)
class Covariate(Leaf):
    """A value that the question must supply."""


@dataclass(frozen=True)
class Present(Leaf):
    """The time, or a path's value, at the present moment of a process."""


@dataclass(frozen=True)
class Domain:
    """The values that a variable can take. A labelled variable's terms hold positions in `states`."""

    shape: Shape
    dtype: np.dtype
    states: Labels | None = None
    labelled: bool = False
    ordered: bool = True  # the coupling of a finite variable's noise

    @property
    def labels(self) -> Labels | None:
        return self.states if self.labelled else None

    def held(self, states: Sequence[Hashable]) -> np.ndarray:
        """The variable's states as its terms hold them."""
        return np.arange(len(states)) if self.labelled else np.array(states)

    def range_with(self, values: Iterable[Range]) -> Range:
        """The range of whole numbers that holds the states, and these."""
        held = self.held(self.states).tolist() if self.states else []
        return spanning([*values, *([(min(held), max(held))] if held else [])])


@dataclass(frozen=True)
class Check:
    """A condition that must not arise with positive probability. `shown` replaces the last `{}` in `problem`."""

    failed: Term
    problem: str
    remedy: str
    place: Place | None = None
    shown: Term = TRUE

    @property
    def terms(self) -> tuple[Term, Term]:
        return self.failed, self.shown

    def over(self, failed: Term, shown: Term) -> Check:
        return replace(self, failed=failed, shown=shown)

    def under(self, guard: Term) -> Check:
        return replace(self, failed=ops.and_(guard, self.failed))

    def error(self, shown: np.ndarray) -> ButforError:
        before, braces, after = self.problem.rpartition("{}")
        shown = np.asarray(shown)
        # With nothing to show, braces can only be part of a name or a label, which are quoted.
        is_quoted = shown.dtype == BOOL and not shown.shape and any(quote in before for quote in "'\"`")
        problem = before + number_text(shown) + after if braces and not is_quoted else self.problem
        return ButforError(problem, self.remedy, self.place).of_values()


def overflow_checks(what: str, terms: Sequence[Term], ranges: Ranges, place_of: PlaceOf | None = None) -> list[Check]:
    """The check, if one is needed, that no whole number under the terms wraps round."""
    failed, suspects = wrapping(terms, ranges)
    if failed is FALSE:
        return []
    problem = f"{what} needs a whole number that does not fit in 64 bits, for some units."
    remedy = "Compute with floats, as in `float(n)`, and keep counts below 2**53."
    return [Check(failed, problem, remedy, place_of(suspects) if place_of else None)]


@dataclass(frozen=True)
class Clause:
    """How one line of the user's model reads: `distribution(*arguments)`, where `guard` holds."""

    distribution: str
    arguments: tuple[Term | str, ...]
    guard: Term = TRUE
    classes: tuple[type, ...] = ()  # of the distribution
    labels: Labels | None = None  # what the numbers of a defined value stand for


@dataclass(frozen=True)
class Variable:
    """A structural equation. Its terms are built from references to other variables, and from its own noise."""

    name: str
    role: Role
    domain: Domain
    mechanism: Term
    reached: Term = TRUE
    checks: tuple[Check, ...] = ()
    clauses: tuple[Clause, ...] = ()
    place: Place | None = None
    process: Process | None = None  # that it is a path of

    @cached_property
    def parents(self) -> tuple[str, ...]:
        return referenced([self.mechanism, self.reached])

    @cached_property
    def guards(self) -> tuple[str, ...]:
        """The variables that decide whether it is reached."""
        return referenced([self.reached])

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return self.mechanism, self.reached, *(term for check in self.checks for term in check.terms)

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """The parents, and the variables that only the checks need."""
        return referenced(self.terms) if self.checks else self.parents

    @property
    def own_domain(self) -> Domain:
        """The domain, without the mark of a path's missing values."""
        if self.process and self.has_missing:
            return replace(self.process.variables[self.name].domain, shape=self.domain.shape)
        return self.domain

    @property
    def has_missing(self) -> bool:
        """Whether it is the path of something that only some steps declare."""
        return self.process is not None and self.process.variables[self.name].reached is not TRUE

    @cached_property
    def reference(self) -> Term:
        return reference(self.name, self.domain)

    def overflow_checks(self, ranges: Ranges, place_of: PlaceOf | None = None) -> list[Check]:
        guard = overflow_checks(repr(self.name), [self.reached], ranges, place_of)
        own = overflow_checks(repr(self.name), [self.mechanism], ranges, place_of)
        checks = [*guard, *(check.under(self.reached) for check in own)]
        return [replace(check, place=check.place or self.place) for check in checks]

    def equations(self) -> list[str]:
        if self.role == "covariate":
            return [f"{self.name}: covariate"]
        shape = f"[{', '.join(map(str, self.domain.shape))}]" if self.domain.shape else ""
        lines = []
        for clause in self.clauses:
            arguments = ", ".join(
                part if isinstance(part, str) else text(part, clause.labels) for part in clause.arguments
            )
            right = f"~ {clause.distribution}({arguments})" if clause.distribution else f"= {arguments}"
            guard = "" if clause.guard is TRUE else f"    when {text(clause.guard)}"
            lines.append(f"{self.name}{shape} {right}{guard}{'    (parameter)' * (self.role == 'parameter')}")
        return lines


@dataclass(frozen=True)
class Origin:
    """How a path came about in another world. That says what it was between its saved times too."""

    name: str
    changes: Sequence[Change]
    place: Callable[[Term], Term]  # puts that world's values in a term


@dataclass(frozen=True)
class Change:
    """An event of a process, or an intervention on it. Its terms may read the present moment."""

    kind: Literal["at", "between", "when", "always"]
    moments: tuple[Term, ...]  # the time, the start and the stop, or the condition
    values: tuple[tuple[str, Term], ...]  # each for one moment, or a whole path
    checks: tuple[Check, ...]
    text: str
    direction: int = 0
    repeat: float = 1
    origins: tuple[tuple[str, Origin], ...] = ()  # of the values that are paths of this same process

    def timing_checks(self, start: float) -> list[Check]:
        if self.kind == "at":
            problem = f"`{self.text}` falls at t = {{}}, and the path starts at {start:g}."
            remedy = "Start the path earlier, or keep the time from falling before the start with `max`."
            return [Check(ops.not_(ops.le(start, self.moments[0])), problem, remedy, shown=self.moments[0])]
        if self.kind == "between":
            problem = f"`{self.text}` stops, at t = {{}}, before it starts."
            return [Check(ops.not_(ops.le(*self.moments)), problem, "Give the start first.", shown=self.moments[1])]
        return []


@dataclass(frozen=True)
class Evolved:
    paths: dict[str, Term]
    checks: list[Check]
    refusals: dict[str, ButforError] = field(default_factory=dict)  # the paths that the changes leave undefined


class Process:
    """Something that unfolds in time. Each of its paths is a variable."""

    name: str
    time: Term
    times: np.ndarray  # that the paths hold
    variables: dict[str, Variable]  # each path at one moment
    is_stepped: ClassVar[bool] = False  # whether nothing happens between those times
    is_discretised: ClassVar[bool] = False  # whether its paths have the bias of a step, which each question must bound

    @property
    def step_terms(self) -> Sequence[Term]:
        """All that its start and one step compute, if it has steps."""
        return ()

    def now(self, name: str) -> Term:
        domain = self.variables[name].domain
        return Present(name, domain.shape, domain.dtype)()

    def evolve(self, changes: Sequence[Change]) -> Evolved:
        """The paths with these changes made after its own events, over references to the variables that it reads."""
        raise NotImplementedError

    @cached_property
    def unchanged(self) -> Evolved:
        return self.evolve(())

    @cached_property
    def looped(self) -> Evolved:
        """The same as one loop, even if it is so short that `evolve` unrolls it."""
        return self.unchanged


def reference(name: str, domain: Domain) -> Term:
    return Reference(name, domain.shape, domain.dtype, domain.labels)()


def referenced(terms: Iterable[Term]) -> tuple[str, ...]:
    return tuple(leaf_names(terms, Reference))


def ranges_of(variables: Iterable[Variable]) -> dict[Term, Range]:
    """The range of each variable that holds whole numbers, by its reference. The variables come in causal order."""
    ranges, found = Ranges(), {}
    for one in variables:
        if one.domain.dtype == INT:
            is_listed = one.domain.labelled or (one.domain.states and one.role != "define")
            own = one.domain.range_with([] if is_listed else [ranges[one.mechanism]])
            ranges[one.reference] = found[one.reference] = own
    return found


class Cache(dict[str, dict[Hashable, Any]]):
    """Questions that have been posed of an SCM. They live as long as it does, and are left behind when it is sent."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, ()


class SCM:
    """Variables in causal order."""

    learned: Collection[str] = ()  # the parameters that have a value, and so are no longer drawn from their priors
    sketch: Any = None  # the graph that it was fitted under, where its mechanisms read more than their parents
    notes: tuple[str, ...] = ()  # on how that graph was read, which its effects repeat
    element_labels: Mapping[str, Labels] = MappingProxyType({})  # of the parameters that are vectors

    def __init__(self, name: str, variables: Iterable[Variable]) -> None:
        self.name = name
        self.variables = {variable.name: variable for variable in variables}
        self.ranks = {name: rank for rank, name in enumerate(self.variables)}
        self.cache = Cache()
        self._states: dict[str, Labels | None] = {}

    def __getitem__(self, name: str) -> Variable:
        if name not in self.variables:
            raise ButforError(f"The model {self.name!r} has no variable {name!r}.", suggest(name, self.variables))
        return self.variables[name]

    @cached_property
    def ranges(self) -> dict[Term, Range]:
        return ranges_of(self.variables.values())

    @cached_property
    def is_discretised(self) -> bool:
        return any(one.process and one.process.is_discretised for one in self.variables.values())

    def states(self, name: str) -> Labels | None:
        """A finite variable's states. Those of a defined one are what its parents can give it, and any listed."""
        if self[name].has_missing:
            return self[name].own_domain.states
        waiting = [name]
        while waiting:
            variable = self[waiting[-1]]
            derived = variable.role == "define" and not variable.domain.labelled and variable.domain.dtype != BOOL
            unknown = [parent for parent in variable.parents if parent not in self._states] if derived else []
            waiting += unknown
            if not unknown and waiting.pop() not in self._states:
                self._states[variable.name] = self._derive_states(variable) if derived else variable.domain.states
        return self._states[name]

    def _derive_states(self, variable: Variable) -> Labels | None:
        finite, arrays = {}, {}
        for name in variable.parents:
            domain, states = self[name].domain, self._states[name]
            if states and self[name].reference.size <= _MOST_ELEMENTS:
                held = np.arange(len(states)) if domain.labelled else np.array(states, domain.dtype)
                finite[self[name].reference] = held
                if domain.shape:
                    arrays[self[name].reference] = ops.cast(noise(name, domain.shape, 0), domain.dtype)
        terms = [variable.mechanism, variable.reached]
        if arrays:  # as noise, an array is taken apart into elements that vary freely
            by_name = {name: finite.pop(self[name].reference) for name in referenced(arrays)}
            terms = (
                elements.split(substitute(terms, arrays)) if elements.is_small(terms, 20 * _MOST_ELEMENTS) else terms
            )
            owners = {term: noise_of(term).name for term in noises(terms)}  # a path has noise of its own too
            finite |= {term: by_name[name].astype(float) for term, name in owners.items() if name in by_name}
        values = possible_values(terms[0], terms[1], finite)
        listed = variable.domain.states or ()
        if values is None:
            return listed or None
        return tuple(merge_close(np.array([*values, *listed]))[0].tolist())

    def __str__(self) -> str:
        lines = [f"  {line}" for variable in self.variables.values() for line in variable.equations()]
        return "\n".join([f"model {self.name}:", *lines])


def is_number(value: Any) -> bool:
    """Whether a value is a plain number. Members of an `IntEnum` are labels, and so are NumPy's durations."""
    is_real = isinstance(value, numbers.Real | np.bool_)
    return is_real and not hasattr(value, "_value_") and not isinstance(value, np.timedelta64)


def find_state(states: Sequence[Hashable], value: Any, by_name: bool = True) -> int | None:
    """The position of a value among states. A number need only equal one up to rounding, as `find_number` says."""
    if not isinstance(value, Hashable):
        return None
    if value in states:
        return states.index(value)
    if is_number(value) and all(map(is_number, states)):
        if isinstance(value, numbers.Integral) and all(isinstance(state, int) for state in states):
            return None
        return find_number(np.array(states, float), float(value), by_name)  # type: ignore[arg-type]
    return None


def state_position(name: str, states: Sequence[Hashable], value: Any, place: Place | None = None) -> int:
    position = find_state(states, value)
    if position is None:
        raise ButforError(f"{value!r} is not a state of {name}.", suggest_state(value, states), place)
    return position


def suggest_state(value: Any, states: Sequence[Hashable]) -> str:
    """A remedy for a value that is no state: the nearest ones, if any are near, and then the list."""
    closest = suggest(value, states, "states")
    return closest if closest.startswith("The") else f"{closest} The states are {listing(states)}."
