"""Exact means, tables and draws."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from butfor.core.terms import elements, linear
from butfor.core.terms.noise_terms import Chance, Observed, copies, race, state_count
from butfor.core.terms.tabulation import Tabulated, TooLargeError, fixed, merge_close
from butfor.core.terms.term import constant, leaves, walk
from butfor.inference.abduction.conditioning import conjuncts
from butfor.inference.abduction.unrolled_evidence import can_unroll, with_loops_unrolled
from butfor.inference.exact.backward_pass import Product
from butfor.inference.exact.elimination import Budget
from butfor.inference.exact.network import Network, NotFiniteError
from butfor.inference.problem import Problem

# Each part of a sum pays for all the evidence, so a long sum is first tried whole, if that is quick.
_FEW_PARTS = 8
_QUICK = Budget(cells=4_000_000, work=400_000_000)


def _scalar(problem: Problem) -> Problem:
    """The problem with its short loops and its arrays of latent discrete draws taken apart."""
    problem = with_loops_unrolled(problem) if can_unroll(problem) else problem
    terms = walk(problem.terms)
    groups = [group for group in copies(terms).values() if group[0].shape]
    latent = [g for g in groups if (isinstance(g[0].op, Observed) and len(g) > 1) or any(_is_discrete(t.op) for t in g)]
    if not latent or not elements.can_split(problem.terms, most=20_000):
        return problem
    problem = problem.transformed(elements.split)
    return replace(problem, conditions=tuple(term for whole in problem.conditions for term in conjuncts(whole)))


def _is_discrete(op: object) -> bool:
    return isinstance(op, Chance) and op.discrete


def may_take(problem: Problem) -> bool:
    return all(state_count(term) for term in leaves(problem.terms, Chance) if term.op != race)


def mean(problem: Problem, budget: Budget, in_parts: bool) -> np.ndarray:
    """`in_parts` asks for the mean of each part of a sum, so that worlds which never meet are not coupled."""
    problem = _scalar(problem)
    (quantity,) = problem.outputs
    parts = linear.parts(quantity) or [quantity]
    if not in_parts or not 1 < len(parts) <= _FEW_PARTS:
        try:
            return _mean(problem, budget if len(parts) == 1 else _QUICK)
        except (TooLargeError, NotFiniteError):
            if len(parts) == 1 and (apart := elements.spread_over_pieces(quantity)) is not quantity:
                return mean(replace(problem, outputs=(apart,)), budget, in_parts)
            if len(parts) == 1 and not (in_parts and problem.checks):
                raise
    means = {part: constant(_mean(replace(problem, outputs=(part,), checks=()), budget)) for part in parts}
    _check(replace(problem, outputs=()), budget)
    return linear.combine(quantity, means)


def _check(problem: Problem, budget: Budget) -> None:
    """Run the checks together, or by halves where together they couple too many worlds."""
    checks = problem.checks
    try:
        if checks:
            Network(problem, budget)
    except (TooLargeError, NotFiniteError):
        if len(checks) == 1:
            raise
        for half in (checks[: len(checks) // 2], checks[len(checks) // 2 :]):
            _check(replace(problem, checks=half), budget)


def _mean(problem: Problem, budget: Budget) -> np.ndarray:
    network = Network(problem, budget)
    table = network[problem.outputs[0]]
    if table.values.ndim == 1 and len(table.values) > 3 and np.isfinite(table.values).all():
        return network.expectation(table)
    logs = network.distribution([table])
    possible = logs > -np.inf
    return np.average(table.values[possible], axis=0, weights=np.exp(logs[possible] - logs.max()))


def table(problem: Problem, budget: Budget) -> tuple[list[np.ndarray], np.ndarray]:
    """The values of each output, and their joint distribution in logs, up to a constant."""
    network = Network(problem := _scalar(problem), budget)
    tables = [network[term] for term in problem.outputs]
    return [one.values for one in tables], network.distribution(tables)


def draws(problem: Problem, budget: Budget, count: int, seed: int) -> list[np.ndarray]:
    return Network(_scalar(problem), budget).draw(count, np.random.default_rng(seed))


def marginals(problem: Problem, budget: Budget) -> list[tuple[np.ndarray, np.ndarray]]:
    """The values of each output, and its marginal distribution in logs."""
    whole, tables = product(problem, budget)
    found = iter(whole.marginals([variable for one in tables for variable in one.scope], budget))
    with np.errstate(divide="ignore"):
        return [(one.values, np.log(next(found)) if one.scope else np.zeros(1)) for one in tables]


def most_probable(problem: Problem, budget: Budget) -> tuple[list[np.ndarray], float]:
    """The likeliest values of the outputs together, and the log of their probability."""
    whole, tables = product(problem, budget, rounding=True)
    states, log = whole.most_probable([variable for one in tables for variable in one.scope], budget)
    return [one.values[states.pop(0) if one.scope else 0, ...] for one in tables], log


def log_evidence(problem: Problem, budget: Budget) -> float:
    return product(problem, budget)[0].log_total(budget)


def product(problem: Problem, budget: Budget, rounding: bool = False) -> tuple[Product, list[Tabulated]]:
    """All the factors, and a variable for each output. With `rounding`, values that are close count as one."""
    network = Network(problem := _scalar(problem), budget)
    tables = [network[term] for term in problem.outputs]
    for number, one in enumerate(tables if rounding else ()):
        values, row = merge_close(one.values)
        if one.values.ndim == 1 and len(values) < len(one.values):
            tables[number] = Tabulated(one.scope, row[one.index], values) if len(values) > 1 else fixed(values[0, ...])
    return network.product(tables)
