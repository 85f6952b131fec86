"""The causal graph of a story's current world."""

from __future__ import annotations

import itertools
from collections.abc import Collection
from typing import cast

from butfor.core.scm import Covariate, Reference, referenced
from butfor.core.terms.noise_terms import Noise
from butfor.core.terms.term import Leaf, Op, leaves
from butfor.graphs import Graph
from butfor.inference.posing.story import Scene
from butfor.modeling.worlds.expressions import as_value, named
from butfor.modeling.worlds.world import Override


def graph(scene: Scene) -> Graph:
    variables, world = scene.structure.variables, scene.current
    parameters = {name for name, variable in variables.items() if variable.role == "parameter"}
    nodes = [name for name in variables if name not in parameters]
    scene.value(as_value(True))  # a cycle is refused here
    if scene.structure.sketch:
        return _sketched(scene, parameters)
    directed, cut = [], []
    sharing: dict[Op, list[str]] = {}
    for name in nodes:
        inputs = _inputs(scene, name, parameters)
        hidden = [op for op in inputs if _is_hidden_cause(scene, op)]
        parents = {op.name: None for op in inputs if op not in hidden and op.name != name}
        directed += [(parent, name) for parent in parents if parent not in parameters]
        cut += [(old, name) for old in variables[name].parents if old not in parents and old not in parameters]
        for op in hidden:
            if op.name not in parameters:
                sharing.setdefault(op, []).append(name)
    bidirected = {pair: None for names in sharing.values() for pair in itertools.combinations(names, 2)}
    intervened = [name for name in nodes if name in world.overrides]
    return Graph(nodes=nodes, directed=directed, bidirected=list(bidirected), intervened=intervened, cut=cut)


def _sketched(scene: Scene, parameters: set[str]) -> Graph:
    """The graph that the model was fitted under, after the world's interventions."""
    policy: dict[str, list[str]] = {}
    for name, latest in scene.current.overrides.items():
        reads, override = {name}, cast(Override | None, latest)
        while override and name in reads:  # a shift reads whatever the target read before
            reads = (reads - {name}) | set(named(override.intervention.reads))
            override = override.previous
        if name not in parameters:
            policy[name] = sorted(reads - parameters)
    return cast(Graph, scene.structure.sketch.do(policy=policy) if policy else scene.structure.sketch)


def _is_hidden_cause(scene: Scene, source: Leaf) -> bool:
    """Once a covariate is set, its value from the data is like noise to whatever still reads it."""
    return isinstance(source, Noise) or (isinstance(source, Covariate) and source.name in scene.current.overrides)


def with_latent(scene: Scene, observed: Collection[str]) -> Graph:
    """The graph with the other variables marked as hidden."""
    whole = graph(scene)
    return whole.replace(hidden=[name for name in whole.nodes if name not in observed and name not in whole.intervened])


def observed_graph(scene: Scene, observed: Collection[str]) -> Graph:
    """The latent projection. A defined variable has no noise, so its effects share only what it passes on."""
    marked, variables = with_latent(scene, observed), scene.structure.variables
    passed = {name for name in marked.hidden if name in variables and variables[name].role == "define"}
    passed -= {name for pair in marked.bidirected for name in pair}  # noise reaches these through a parameter
    spliced = marked.replace(hidden=()).hide(list(passed))
    return spliced.replace(bidirected=marked.bidirected).hide([name for name in marked.hidden if name not in passed])


def parameter_readers(scene: Scene) -> dict[str, list[str]]:
    """For each parameter, causes first, the variables and parameters that read it in the current world."""
    variables = scene.structure.variables
    readers: dict[str, list[str]] = {name: [] for name, variable in variables.items() if variable.role == "parameter"}
    for name in variables:
        for parent in referenced(scene.worlds.equation(scene.current, name)):
            if parent in readers and parent != name:
                readers[parent].append(name)
    return readers


def _inputs(scene: Scene, name: str, parameters: set[str]) -> list[Leaf]:
    """What a variable reads, itself or through parameters, which a policy can tie to the unit."""
    found: dict[Leaf, None] = {}
    waiting = [name]
    while waiting:
        for term in leaves(scene.worlds.equation(scene.current, waiting.pop()), Leaf):
            if term.op not in found and isinstance(term.op, Reference) and term.op.name in parameters:
                waiting.append(term.op.name)
            if isinstance(term.op, Reference | Covariate | Noise):
                found[term.op] = None
    return list(found)
