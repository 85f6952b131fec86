"""The causal graph of a story's current world."""

from __future__ import annotations

import itertools

from butfor.graphs import Graph
from butfor.questions.story import Scene
from butfor.structure import Covariate, Reference
from butfor.terms.chance import Noise
from butfor.terms.term import Leaf, Op, leaves
from butfor.worlds.expressions import Symbol


def graph(scene: Scene) -> Graph:
    variables, world = scene.structure.variables, scene.current
    nodes = [name for name, variable in variables.items() if variable.role != "parameter"]
    directed, cut = [], []
    sharing: dict[Op, list[str]] = {}
    for name in world.overrides:  # a cycle is refused here
        scene.value(Symbol(name))
    for name in nodes:
        inputs = [term.op for term in leaves(scene.worlds.equation(world, name), Leaf)]
        parents = [op.name for op in inputs if isinstance(op, Reference | Covariate) and op.name != name]
        directed += [(parent, name) for parent in parents if variables[parent].role != "parameter"]
        cut += [
            (old, name) for old in variables[name].parents if old not in parents and variables[old].role != "parameter"
        ]
        for op in inputs:
            if isinstance(op, Noise) and (op.name not in variables or variables[op.name].role != "parameter"):
                sharing.setdefault(op, []).append(name)
    bidirected = {pair: None for names in sharing.values() for pair in itertools.combinations(names, 2)}
    intervened = [name for name in nodes if name in world.overrides]
    return Graph(nodes=nodes, directed=directed, bidirected=list(bidirected), intervened=intervened, cut=cut)
