"""Tabulates a question, with a row for each joint value of the coupled copies and their parents."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from butfor.analysis.bounds.response_functions import UnboundedError, unmarked
from butfor.core.scm import SCM, Variable
from butfor.core.terms import ops
from butfor.core.terms.arrays import lookup
from butfor.core.terms.noise_terms import Chance, pick, state_count
from butfor.core.terms.term import FLOAT, Term, constant, leaves, substitute
from butfor.inference.abduction.conditioning import Event, abduct
from butfor.inference.exact import exact_engine as exact
from butfor.inference.exact.elimination import Budget
from butfor.inference.exact.support import support
from butfor.inference.problem import Problem

_BUDGET = Budget(cells=20_000_000, work=2_000_000_000)
_MOST_ROWS = 500_000  # of the joint support, which is held whole with a column for each copy and parent


@dataclass(frozen=True)
class VariableCopies:
    """The copies of one variable. A setting is a distinct set of values of its parents."""

    settings: np.ndarray  # by row and copy
    states: np.ndarray  # by row and copy
    probabilities: np.ndarray  # by setting and state

    def __getitem__(self, rows: np.ndarray) -> VariableCopies:
        return VariableCopies(self.settings[rows], self.states[rows], self.probabilities)

    @property
    def possible(self) -> np.ndarray:
        """The rows in which each copy can have its state, and copies with the same parents agree."""
        alike = self.settings[:, :, None] == self.settings[:, None, :]
        differ = self.states[:, :, None] != self.states[:, None, :]
        return (self.probabilities[self.settings, self.states] > 0).all(axis=1) & ~(alike & differ).any(axis=(1, 2))


@dataclass(frozen=True)
class Cells:
    """A row's probability, with the evidence, is its weight times the chance that each stage responds as it says."""

    stages: list[VariableCopies]
    weights: np.ndarray
    values: np.ndarray


def tabulate(structure: SCM, copies: Mapping[str, list[Term]], quantity: Term, events: Sequence[Event]) -> Cells:
    """`structure` is the model without marks. Each copy is replaced by a uniform draw of its own."""
    states = {name: _states(structure[name]) for name in copies}
    every = [(name, copy) for name, own in copies.items() for copy in own]
    draws = {copy: _uniform(name, len(states[name]), at) for at, (name, copy) in enumerate(every)}
    stand_ins = {copy: ops.cast(lookup(states[name], draws[copy]), copy.dtype) for name, copy in every}
    parents = list(dict.fromkeys(parent for _, copy in every for parent in copy.args[1:]))
    *conditions, quantity = unmarked([*(event.term for event in events), quantity], stand_ins.get)
    seen = [Event(term, event.text) for term, event in zip(conditions, events, strict=True)]
    problem = abduct([*draws.values(), *unmarked(parents, stand_ins.get), quantity], seen, ()).problem
    (*columns, values), weights = support(problem.parted()[0], _BUDGET, _MOST_ROWS)
    column = dict(zip([*draws.values(), *parents], columns, strict=True))
    stages = []
    for name, own in copies.items():
        inputs = [np.stack([column[copy.args[at]] for copy in own], axis=1) for at in range(1, len(own[0].args))]
        settings, probabilities = _probabilities(structure, structure[name], states[name], inputs)
        stages.append(VariableCopies(settings, np.column_stack([column[draws[copy]] for copy in own]), probabilities))
    kept = np.all([stage.possible for stage in stages], axis=0)
    return Cells([stage[kept] for stage in stages], weights[kept], values[kept].astype(float))


def _states(variable: Variable) -> np.ndarray:
    """The values that a variable's terms can hold."""
    domain, draws = variable.domain, leaves([variable.mechanism], Chance)
    if domain.states and not domain.shape:
        return domain.held(domain.states)
    if not domain.shape and draws == [variable.mechanism] and (count := state_count(variable.mechanism)):
        return np.arange(count)
    rests = f"the answer rests on the coupling of {variable.name!r}"
    if domain.shape:
        raise UnboundedError(f"{rests}, which is an array", "Declare its elements as variables of their own.")
    raise UnboundedError(
        f"{rests}, which is not finite",
        "Give it finitely many states, or write its noise as a variable of its own if you are sure of its equation.",
    )


def _uniform(name: str, count: int, number: int) -> Term:
    return pick(f"a copy of {name}", (), -1, constant(np.full(count, 1 / count)), True, (number,))


def _probabilities(
    structure: SCM, variable: Variable, states: np.ndarray, inputs: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Each copy's setting, and each setting's distribution. `inputs` has each parent's values, by row and copy."""
    rows, count = inputs[0].shape[:2]
    flat = np.concatenate([values.reshape(rows * count, -1) for values in inputs], axis=1, dtype=FLOAT)
    _, first, settings = np.unique(flat, axis=0, return_index=True, return_inverse=True)
    setting = _uniform(variable.name, len(first), 0)
    parents = {
        structure[name].reference: lookup(values.reshape(rows * count, *values.shape[2:])[first], setting)
        for name, values in zip(variable.parents, inputs, strict=True)
    }
    (mechanism,) = substitute([variable.mechanism], parents)
    (numbers, drawn), logs = exact.table(Problem((setting, mechanism)), _BUDGET)
    probabilities = np.zeros((len(first), len(states)))
    probabilities[numbers] = (
        np.exp(logs - logs.max()) @ np.eye(len(states))[np.abs(drawn[:, None] - states * 1.0).argmin(axis=1)]
    )
    return settings.reshape(rows, count), probabilities / probabilities.sum(axis=1, keepdims=True)
