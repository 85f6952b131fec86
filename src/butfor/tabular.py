"""Between structural models and networks of conditional probability tables."""

from __future__ import annotations

from collections.abc import Iterable

from butfor.laws import Choice, Equation, Site
from butfor.laws.choice import finite_domain
from butfor.networks import Node
from butfor.structure import Clause, Structure, Variable, reference
from butfor.terms import ops
from butfor.terms.arrays import lookup
from butfor.terms.term import Term, constant


def from_nodes(name: str, nodes: Iterable[Node]) -> Structure:
    variables, positions = [], {}
    for rank, node in enumerate(nodes):
        domain = finite_domain(node.states, ())
        table = constant(node.table)
        chances = lookup(table, *[positions[parent] for parent in node.parents]) if node.parents else table
        value = Equation(Site(node.name, rank, domain, node.place)).finite(node.states, chances)
        law = f"table[{', '.join(node.parents)}]" if node.parents else table
        clause = Clause("Choice", (repr(list(node.states)), law), classes=(Choice,))
        variables.append(Variable(node.name, "sample", domain, value, clauses=(clause,), place=node.place))
        positions[node.name] = _position(reference(node.name, domain), node, domain.labelled)
    return Structure(name, variables)


def _position(value: Term, node: Node, labelled: bool) -> Term:
    """Where a variable's value stands among the rows of its children's tables."""
    if labelled:
        return value
    matches = [ops.mul(position, ops.number(ops.eq(value, state))) for position, state in enumerate(node.states)]
    return ops.fold(ops.add, matches, constant(0))
