"""Translates a parsed question into expressions over a particular model's variables."""

from __future__ import annotations

import enum
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, cast

import butfor as bf
from butfor.api.cli.syntax import (
    ComparisonNode,
    DoNode,
    Expression,
    NumberNode,
    ParsedQuestion,
    ValueNode,
    VariableNode,
    parse,
    parse_value,
    place,
)
from butfor.results import Estimate, Table
from butfor.results.labels import element_name, is_number, spell
from butfor.utils.errors import ButforError, suggest

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_TRUTH = {"true": True, "false": False}


class Named(Protocol):
    """All that reading a question needs of a model."""

    @property
    def variables(self) -> Iterable[str]: ...

    def states(self, name: str, /) -> Sequence[Any] | None: ...


def answer(model: bf.Model, question: ParsedQuestion, **options: Any) -> Estimate | Table:
    """Tell the model the question's story, then ask it."""
    reader = _Reader(model, question)
    events = [part for part in question.asked if isinstance(part, ComparisonNode)]
    others = [part for part in question.asked if not isinstance(part, ComparisonNode)]
    if question.kind == "E" and len(question.asked) > 1:
        raise reader.refusal(question.asked[1], "E takes one expression.", "Ask for each mean separately.")
    if events and others:
        raise reader.refusal(
            others[0],
            "P takes either variables, for a table, or comparisons, for a probability, but not both.",
            "Give this a value too, or leave out the other values.",
        )
    asked = [reader.claim(part) for part in question.asked]
    tabular = question.kind == "P" and not events
    model, by = _told(model, reader, tabular)
    if tabular:
        return cast(Table, model.table(*asked, by=tuple(by), **options))  # the command has no `units`
    if events:
        return model.prob(functools.reduce(operator.and_, asked), **options)
    return model.mean(asked[0], **options)


def read_case(model: bf.Model, case: ParsedQuestion) -> tuple[bf.Model, Any]:
    """The model after the story of a case, and the outcome that stands before the bar."""
    reader = _Reader(model, case)
    outcome = functools.reduce(operator.and_, map(reader.claim, case.asked))
    return _told(model, reader, tabular=False)[0], outcome


def read_variables(model: bf.Model, listed: ParsedQuestion) -> list[Any] | dict[Any, Any]:
    """A list such as `x, v[2]`, or a mapping such as `x=1, v[2]=0`."""
    reader = _Reader(model, listed)
    names, settings = [], {}
    for part in listed.story:
        raise reader.refusal(part, "A list of variables has no bar.", "Put the evidence after the outcome.")
    for part in listed.asked:
        if isinstance(part, VariableNode):
            names.append(reader.expression(part))
        elif isinstance(part, ComparisonNode) and part.operator == "==" and isinstance(part.left, VariableNode):
            assert isinstance(part.right, ValueNode)
            settings[reader.expression(part.left)] = reader.value(part.right, part.left)
        else:
            raise reader.refusal(part, "This is not a variable.", "Write x, z or x=1, z=0.")
        if names and settings:
            raise reader.refusal(part, "Only some of these variables have values.", "Give all a value, or none.")
    return settings or names


def read_claim(model: Named, text: str) -> Any:
    """A variable's name as it stands, or else one expression or comparison."""
    if text in model.variables:
        return bf.variable(text)
    reader = _Reader(model, listed := parse(text, "case"))
    for part in (*listed.asked[1:], *listed.story):
        raise reader.refusal(part, "Only one variable or comparison can stand here.", "Give the others separately.")
    return reader.claim(listed.asked[0])


def names_in(text: str) -> list[str]:
    """The variables that a claim reads, or none if it is no claim. A lone word after a comparison is a label."""

    def names(node: Any) -> list[str]:
        if isinstance(node, ComparisonNode):
            return names(node.left) + ([] if isinstance(node.right, VariableNode) else names(node.right))
        if isinstance(node, VariableNode):
            return [element_name(node.name, node.index)]
        return [name for operand in getattr(node, "operands", ()) for name in names(operand)]

    try:
        return names(parse(text, "case").asked[0])
    except ButforError:  # a column's own name need not parse
        return []


def read_value(model: Named, name: str, text: str) -> Any:
    """A value of the named variable."""
    return _Reader(model, ParsedQuestion(text, "", (), ())).value(ValueNode(1, text), VariableNode(1, name))


def read_step(model: Named, text: str) -> dict[str, Any]:
    """What stands inside `do(...)`, for variables that are not arrays."""
    reader = _Reader(model, listed := parse(text, "case"))
    assignments = []
    for part in (*listed.asked, *listed.story):
        if listed.story or not (
            isinstance(part, ComparisonNode) and part.operator == "==" and isinstance(part.left, VariableNode)
        ):
            raise reader.refusal(part, "This sets no variable.", "Write x=1, or x=x+2, z=0.")
        if reader.locate(part.left)[1]:
            raise reader.refusal(part, f"{part.left.name!r} has no elements.", "Set it whole.")
        assignments.append((part.left, cast(ValueNode, part.right)))
    return dict(reader.interventions(DoNode(1, tuple(assignments)))[0])


def _told(model: bf.Model, reader: _Reader, tabular: bool) -> tuple[bf.Model, list[Any]]:
    """The model after the story, and the conditions with no value, which only a table can have."""
    question = reader.question
    by: list[Any] = []
    for _, run in itertools.groupby(question.story, key=lambda term: isinstance(term, DoNode)):
        evidence = []
        for term in run:
            if isinstance(term, DoNode):
                if by:
                    raise reader.refusal(
                        term, "do(...) cannot follow a condition with no value.", "Give it a value, or move it last."
                    )
                model = model.do(*reader.interventions(term))
            elif isinstance(term, ComparisonNode):
                evidence.append(reader.claim(term))
            elif tabular:
                by.append(reader.claim(term))
            else:
                raise reader.refusal(term, "This evidence has no value.", "Compare it with one, as in x = 1 or x > 0.")
        if evidence:
            model = model.given(*evidence)
    return model, by


class _Reader:
    """Turns the parts of a question into expressions over one model's variables and states."""

    def __init__(self, model: Named, question: ParsedQuestion) -> None:
        self.model = model
        self.question = question
        self.names = dict.fromkeys(model.variables)

    def refusal(self, node: Expression | ComparisonNode | DoNode | ValueNode, problem: str, remedy: str) -> ButforError:
        return ButforError(problem, remedy, place(self.question.text, node.column))

    def claim(self, node: Expression | ComparisonNode) -> Any:
        """An expression or an event, which has to involve a variable."""
        if isinstance(node, ComparisonNode):
            left = self.expression(node.left)
            other = node.right
            if isinstance(other, VariableNode) and not other.index and other.name not in self.names:
                other = self._as_label(other, node.left)
            right = self.value(other, node.left) if isinstance(other, ValueNode) else self.expression(other)
            constant = is_number(left) and (is_number(right) or isinstance(right, str))
            result = None if constant else _OPERATORS[node.operator](left, right)
        else:
            result = self.expression(node)
        if result is None or is_number(result):
            raise self.refusal(node, "This involves no variable.", "Put quotes around a name that looks like a number.")
        return result

    def _as_label(self, word: VariableNode, query: Expression) -> VariableNode | ValueNode:
        """The grammar takes the `mid` of `grade >= mid` for a variable."""
        states = self.model.states(self.locate(query)[0]) if isinstance(query, VariableNode) else None
        return ValueNode(word.column, word.name, quoted=True) if states and not any(map(is_number, states)) else word

    def interventions(self, node: DoNode) -> list[Any]:
        whole, elements, seen = {}, [], set()
        for target, value in node.assignments:
            name, index = self.locate(target)
            if (name, index) in seen:
                raise self.refusal(
                    target, f"{element_name(name, index)} is set twice at once.", "Use one do(...) after another."
                )
            seen.add((name, index))
            if index:
                elements.append(self.expression(target).to(self.value(value, target)))
            else:
                whole[name] = self.value(value, target)
        return [whole, *elements] if whole else elements

    def locate(self, node: VariableNode) -> tuple[str, tuple[int, ...]]:
        if element_name(node.name, node.index) in self.names:  # a scalar may itself be named x[2]
            return element_name(node.name, node.index), ()
        if node.name not in self.names:
            raise self.refusal(node, f"The model has no variable {node.name!r}.", suggest(node.name, self.names))
        return node.name, node.index

    def expression(self, node: Expression) -> Any:
        if isinstance(node, VariableNode):
            name, index = self.locate(node)
            return bf.variable(name)[index if len(index) > 1 else index[0]] if index else bf.variable(name)
        if isinstance(node, NumberNode):
            result = int(node.text) if node.text.isdigit() and len(node.text) < 16 else float(node.text)
        else:
            operands = [self.expression(operand) for operand in node.operands]
            if node.operator == "/" and is_number(operands[1]) and operands[1] == 0:
                raise self.refusal(node, "This divides by zero.", "Divide by another number.")
            result = -operands[0] if len(operands) == 1 else _OPERATORS[node.operator](*operands)
        if isinstance(result, int) and abs(result) > 2**53:
            result = float(result)
        if isinstance(result, float) and not math.isfinite(result):
            raise self.refusal(node, "This number is too large.", "Keep numbers below 1e308.")
        return result

    def value(self, value: ValueNode, query: Expression) -> Any:
        """What `query` is compared with or set to. A state comes before any other reading of the text."""
        name = self.locate(query)[0] if isinstance(query, VariableNode) else None
        states = (self.model.states(name) if name is not None else None) or ()
        matches = _states_spelt(value, states)
        if matches:
            return matches[0]
        if value.text in self.names:
            return bf.variable(value.text)
        numeric = not states or any(is_number(state) and not isinstance(state, enum.Enum) for state in states)
        if numeric and not value.quoted and value.text.casefold() in _TRUTH:
            return _TRUTH[value.text.casefold()]
        if states and (not numeric or value.quoted or value.text.isidentifier()):
            remedy = suggest(value.text, map(spell, states), "states")
            raise self.refusal(value, f"{value.text!r} is not a state of {name!r}.", remedy)
        return value.text if value.quoted else self.expression(parse_value(self.question, value))


def _states_spelt(value: ValueNode, states: Sequence[Any]) -> list[Any]:
    """The states that the text could mean. Where both "1" and 1 are states, quotes choose the string."""
    matches = [state for state in states if value.text in _spellings(state)]
    return sorted(matches, key=lambda state: isinstance(state, str) != value.quoted)


def _spellings(state: Any) -> Iterable[str]:
    if isinstance(state, enum.Enum):
        return state.name, f"{type(state).__name__}.{state.name}", str(state.value)
    if isinstance(state, tuple):
        return spell(state), str(state), spell(state).replace(", ", ","), str(state).replace(", ", ",")
    return spell(state), str(state)
