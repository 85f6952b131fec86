"""Random graphs, and answers about them from the definitions alone."""

import random
from itertools import chain, combinations, pairwise
from types import SimpleNamespace

import networkx as nx
import numpy as np

from butfor.graphs import Graph


def random_graph(seed, size=6, density=0.4, confounding=0.15, hiding=0.0):
    rng = random.Random(seed)
    names = rng.sample("abcdefghijklmnop"[:size], size)
    return Graph(
        nodes=sorted(names),
        directed=[pair for pair in combinations(names, 2) if rng.random() < density],
        bidirected=[pair for pair in combinations(names, 2) if rng.random() < confounding],
        hidden=[name for name in names[:-4] if rng.random() < hiding],
    )


def tangled_graph(seed, size=6):
    """A chain whose hidden causes skip over neighbours, like the napkin. Such graphs need the long formulas."""
    rng, names = random.Random(seed), "abcdefghijklmnop"[:size]
    distant = [(a, b) for a, b in combinations(names, 2) if ord(b) - ord(a) > 1]
    return Graph(directed=[*pairwise(names), *rng.sample(distant, 1)], bidirected=rng.sample(distant, size - 2))


def random_roles(graph, seed, *most):
    """Disjoint lists of observed names: at least one in the first two, and at most `most` in each."""
    rng = random.Random(seed)
    names = rng.sample(list(graph.observed), len(graph.observed))
    return [[names.pop() for _ in range(min(rng.randint(role < 2, top), len(names)))] for role, top in enumerate(most)]


def subsets(names):
    names = sorted(names)
    return map(frozenset, chain.from_iterable(combinations(names, size) for size in range(len(names) + 1)))


def minimal(sets):
    sets = list(sets)
    return sorted(sorted(one) for one in sets if not any(other < one for other in sets))


def below(graph, names):
    dag = graph.to_networkx()
    return set(names).union(*(nx.descendants(dag, name) for name in names))


def all_paths(graph, x, y):
    """Each path from x to y that meets them only at its ends, as (nodes, arrows)."""
    steps = [(a, "->", b) for a, b in graph.directed] + [(b, "<-", a) for a, b in graph.directed]
    steps += [(a, "<->", b) for pair in graph.bidirected for a, b in (pair, pair[::-1])]
    found, partial = [], [((name,), ()) for name in x]
    for nodes, arrows in partial:
        for start, arrow, end in steps:
            if start == nodes[-1] and end not in nodes and end not in x:
                (found if end in y else partial).append(((*nodes, end), (*arrows, arrow)))
    return found


def is_open(graph, path, given):
    nodes, arrows = path
    return all(
        not {name, *graph.descendants(name)}.isdisjoint(given) if into[-1] + out[0] == "><" else name not in given
        for name, into, out in zip(nodes[1:], arrows, arrows[1:], strict=False)
    )


class Network:
    """Random tables on a graph, with a variable of its own for each bidirected edge."""

    def __init__(self, graph, seed, zeros=0.0):
        rng, dag = np.random.default_rng(seed), graph.to_networkx()
        self.axis = {name: axis for axis, name in enumerate(dag)}
        self.sizes = {name: 3 if name == "a" else 2 for name in dag}
        self.tables = {}
        for name in dag:
            family = [*dag.predecessors(name), name]
            weights = rng.random([self.sizes[member] for member in family]) ** 3 + 0.01
            weights[..., 0] *= rng.random(weights.shape[:-1]) >= zeros
            self.tables[name] = weights / weights.sum(-1, keepdims=True), [self.axis[member] for member in family]

    def truncated(self, names, do=()):
        """The product of the tables of all but `do`, summed onto `names`."""
        factors = [
            (np.ones(self.sizes[name]), [self.axis[name]]) if name in do else table
            for name, table in self.tables.items()
        ]
        return np.einsum(*chain.from_iterable(factors), [self.axis[name] for name in names], optimize="greedy")

    def answer(self, y, do, given):
        joint = self.truncated([*y, *do, *given], do)
        with np.errstate(invalid="ignore"):
            return joint / joint.sum(tuple(range(len(y))), keepdims=True)

    def observing(self, names):
        return Joint(list(names), self.truncated(names))


class Joint:
    """The least that a formula needs of a model."""

    def __init__(self, names, values):
        self.names, self.values = names, values

    def table(self, *names):
        values = np.einsum(self.values, range(len(self.names)), [self.names.index(name) for name in names])
        return SimpleNamespace(values=values, labels=[tuple(range(size)) for size in values.shape])
