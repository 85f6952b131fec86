"""A network of conditional probability tables as a structural model."""

from __future__ import annotations

from collections.abc import Iterable

from butfor.core.distributions import Choice, Equation, Site
from butfor.core.distributions.choice import finite_domain
from butfor.core.scm import SCM, Check, Clause, Variable
from butfor.core.terms import ops
from butfor.core.terms.arrays import lookup
from butfor.core.terms.term import Term, constant
from butfor.io.networks.node import NetworkNode
from butfor.utils.errors import listing


def from_nodes(name: str, nodes: Iterable[NetworkNode]) -> SCM:
    variables = []
    positions: dict[str, Term] = {}
    strays: dict[str, Check] = {}
    for rank, node in enumerate(nodes):
        domain = finite_domain(node.states, ())
        table = constant(node.table)
        chances = lookup(table, *[positions[parent] for parent in node.parents]) if node.parents else table
        value = Equation(Site(node.name, rank, domain, node.place)).finite(node.states, chances)
        weights = f"table[{', '.join(node.parents)}]" if node.parents else table
        clause = Clause("Choice", (repr(list(node.states)), weights), classes=(Choice,))
        checks = tuple(strays[parent] for parent in node.parents if parent in strays)
        variable = Variable(node.name, "sample", domain, value, checks=checks, clauses=(clause,), place=node.place)
        variables.append(variable)
        if domain.labelled:
            positions[node.name] = variable.reference
        else:
            positions[node.name], strays[node.name] = _position(variable.reference, node)
    return SCM(name, variables)


def _position(value: Term, node: NetworkNode) -> tuple[Term, Check]:
    """Where a number stands among the rows of its children's tables, and a check that no shift has moved it off."""
    position, is_stray = ops.position_among(value, node.states)
    problem = f"The tables that read {node.name!r} have no row for {{}}."
    remedy = f"Its states are {listing(node.states)}."
    return position, Check(is_stray, problem, remedy, node.place, value)
