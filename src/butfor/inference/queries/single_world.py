"""Questions about one world of a finite model. They are read from its variables' own tables, and need no posing."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from butfor.core.scm import SCM, referenced
from butfor.core.terms import ops
from butfor.core.terms.program import evaluate
from butfor.core.terms.tabulation import Scope, TooLargeError
from butfor.core.terms.term import BOOL, Leaf, Term, leaves
from butfor.inference.exact.backward_pass import Product
from butfor.inference.exact.catalogue import NotListedError, catalogue_of, held
from butfor.inference.exact.elimination import Budget, eliminate
from butfor.inference.exact.factors import Factor, from_values, renumbered, sliced, unscaled
from butfor.inference.options import Options
from butfor.inference.planning.engines import BUDGETS
from butfor.inference.posing.axes import MOST_CELLS
from butfor.inference.posing.story import Done, Given, Story
from butfor.inference.problem import ImpossibleEvidenceError
from butfor.modeling.worlds import likelihood_evidence, values
from butfor.modeling.worlds.expressions import Expr, LikelihoodEvidence, Literal, Operation, Symbol, named, parts
from butfor.modeling.worlds.interventions import Intervention
from butfor.modeling.worlds.values import Value
from butfor.modeling.worlds.world import World, Worlds
from butfor.results import Assignment, Estimate, Table
from butfor.utils.errors import ButforError

Answer = TypeVar("Answer")
_MOST_TRIED = 100_000  # of an expression that is tried on every state of its variables
_MOST_VARIABLES = 6  # in one expression, whose table ties them all together
_SCALARS = (str, int, float, np.generic)


def attempt(
    structure: SCM, story: Story, options: Options, ask: Callable[..., Answer], *arguments: Any
) -> Answer | None:
    """The answer of a method of `Plain`, or None if the question has to be posed in full."""
    if options.method == "sample":
        return None
    try:
        return ask(Plain(structure, story, BUDGETS[options.method]), *arguments)
    except (NotListedError, TooLargeError):
        return None


class Plain:
    """A story that sets some variables to states, and then sees things in the world that this makes."""

    def __init__(self, structure: SCM, story: Story, budget: Budget) -> None:
        self.structure, self.budget = structure, budget
        self.catalogue = catalogue_of(structure)
        self.done: dict[int, int] = {}
        self.seen: dict[int, int] = {}
        self.weights: dict[Hashable, Factor] = {}  # evidence that does not fix a variable
        self.is_consistent = True
        for part in story:
            if isinstance(part, Given):
                self._see(part)
            elif not isinstance(part, Done) or (part.step and (self.seen or self.weights)):
                raise NotListedError
            else:
                self.done.update(map(self._setting, part.step))

    def _setting(self, intervention: Intervention) -> tuple[int, int]:
        if intervention.timing or intervention.keys or not isinstance(intervention.target, str):
            raise NotListedError
        if not _is_scalar(intervention.value):
            raise NotListedError
        return self.catalogue.locate(intervention.target, intervention.value.value)

    def _see(self, part: Given) -> None:
        observed = [*part.observed.items()]
        for event in part.written:
            if isinstance(event, LikelihoodEvidence):
                self.weights[event] = self._likelihood(event)
            elif _is_observation(event):
                observed.append((event.operands[0].text, event.operands[1].value))  # type: ignore[attr-defined]
            else:
                self.weights[event] = self._tried(event, values.event)
        locate, seen, done = self.catalogue.locate, self.seen, self.done
        for name, state in observed:
            number, position = locate(name, state)
            if seen.setdefault(number, position) != position or done.get(number, position) != position:
                self.is_consistent = False

    def _likelihood(self, event: LikelihoodEvidence) -> Factor:
        (inner,) = event.operands
        number = self.number(inner)
        weights = likelihood_evidence.weights_of(event, self.catalogue.states(inner.text))
        return unscaled((number,), weights) if weights.max() <= 1 else from_values((number,), weights)[0]

    def _tried(self, expr: Expr, reading: Callable[[Value, Expr], Term]) -> Factor:
        """An expression's value in every state of its variables."""
        if any(type(part) not in (Symbol, Literal, Operation) for part in parts([expr])):
            raise NotListedError
        worlds = Worlds(self.structure)
        view, term = World(values=worlds.references()), None
        for name in named([expr]):
            self.catalogue.number(name)
        with contextlib.suppress(ButforError):  # posing it in full says what is wrong
            term = reading(worlds.evaluate(expr, view, view), expr)
        if term is None or term.shape or worlds.checks():
            raise NotListedError
        return self.tabulated(term, named([expr]))

    def tabulated(self, term: Term, names: Iterable[str] = ()) -> Factor:
        """A term's value in every state of the variables that it reads, and of any others that are named."""
        names = list(dict.fromkeys([*referenced([term]), *names]))
        numbers = [self.catalogue.number(name) for name in names]
        shape = [self.catalogue.sizes[number] for number in numbers]
        if len(names) > _MOST_VARIABLES or math.prod(shape, start=term.size) > _MOST_TRIED:
            raise NotListedError
        grid = np.indices(shape).reshape(len(shape), math.prod(shape))
        inputs = {self.structure[n].reference: held(self.structure, n)[at] for n, at in zip(names, grid, strict=True)}
        if not set(leaves([term], Leaf)) <= inputs.keys():
            raise NotListedError
        found = evaluate([term], inputs)[0].reshape((*shape, *term.shape)).astype(float)
        if not np.isfinite(found).all():
            raise NotListedError
        return renumbered(Factor((), found, 0.0), numbers)

    def number(self, expr: Expr) -> int:
        if type(expr) is not Symbol:
            raise NotListedError
        return self.catalogue.number(expr.text)

    def product(self, wanted: Sequence[int], is_whole: bool = False) -> Product:
        """Factors whose product is proportional to the distribution of the wanted variables given the evidence."""
        weighed = [number for factor in self.weights.values() for number in factor.scope]
        found, links = self.catalogue.factors([*wanted, *weighed], self.seen, self.done, is_whole)
        if not self.is_consistent:
            raise ImpossibleEvidenceError
        for factor in self.weights.values():
            found.append(sliced(factor, self.seen | self.done))
        for number in dict.fromkeys(wanted):
            position = self.seen.get(number, self.done.get(number))
            if position is not None:
                found.append(Factor((number,), (np.arange(self.catalogue.sizes[number]) == position) * 1.0, 0.0))
        return Product(found, links, self.catalogue.sizes)

    def _joint(self, kept: Scope) -> Factor:
        product = self.product(kept)
        eliminated = eliminate(product.factors, product.links, product.sizes, kept, self.budget)
        if not eliminated.is_possible:
            raise ImpossibleEvidenceError
        return eliminated.result

    def table(self, exprs: Sequence[Expr], by: Sequence[Expr]) -> Table:
        numbers = [self.number(expr) for expr in (*exprs, *by)]
        kept = tuple(sorted(set(numbers)))
        if len(kept) < len(numbers) or math.prod([self.catalogue.sizes[number] for number in kept]) > MOST_CELLS:
            raise NotListedError
        joint = self._joint(kept)
        if len(kept) > 1:
            joint = joint.holding(kept, joint.values.transpose([*map(kept.index, numbers)]))
        names = [expr.text for expr in (*exprs, *by)]
        cells = joint.normalised(tuple(range(len(exprs))) if by else None)
        return Table(names, map(self.catalogue.states, names), cells, 0.0, by=len(by), method="exact")

    def marginals(self, exprs: Sequence[Expr]) -> list[Table]:
        numbers = [self.number(expr) for expr in exprs]
        marginals = zip(exprs, self.product(numbers).marginals(numbers, self.budget), strict=True)
        return [
            Table([expr.text], [self.catalogue.states(expr.text)], own, 0.0, method="exact") for expr, own in marginals
        ]

    def most_probable(self, exprs: Sequence[Expr]) -> Assignment:
        numbers = [self.number(expr) for expr in exprs]
        positions, log = self.product(numbers).most_probable(numbers, self.budget)
        found = zip(exprs, positions, strict=True)
        return Assignment({expr.text: self.catalogue.states(expr.text)[at] for expr, at in found}, log)

    def log_evidence(self) -> float:
        return self.product((), is_whole=True).log_total(self.budget)

    def mean(self, expr: Expr) -> Estimate:
        return self._average(self._tried(expr, _number), f"mean({expr})")

    def prob(self, expr: Expr) -> Estimate:
        return self._average(self._tried(expr, values.event), f"prob({expr})")

    def _average(self, quantity: Factor, name: str) -> Estimate:
        joint = self._joint(quantity.scope).normalised()
        return Estimate(float((joint * quantity.values).sum() / joint.sum()), 0.0, method="exact", name=name)


def _number(value: Value, expr: Expr) -> Term:
    return ops.number(value.term) if value.term.dtype == BOOL else values.number(value, expr)


def _is_scalar(expr: object) -> bool:
    return type(expr) is Literal and (isinstance(expr.value, _SCALARS) or hasattr(expr.value, "_value_"))


def _is_observation(event: Expr) -> bool:
    if type(event) is not Operation or event.name != "eq":
        return False
    return type(event.operands[0]) is Symbol and _is_scalar(event.operands[1])
