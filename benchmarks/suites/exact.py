"""Questions on the networks of the bnlearn repository, beside pyAgrum.

pyAgrum gets one thread, which suits small questions best, and is timed in two ways. It reads in single precision.
"""

import gzip
import json
import math
import time
from pathlib import Path

import numpy as np

from benchmarks.rows import Average, Ratio, Row, Suite

NETWORKS = ["alarm", "hepar2", "win95pts", "andes", "pigs", "munin1", "link"]
OTHERS = ["asia", "barley", "munin"]  # with no goal
NETWORK, INPUTS = "network.bif", Path("inputs.json")
QUESTIONS, FRAMES, ROWS, COLUMNS = 300, 4, 10_000, 20
SAMPLED_ROWS, SAMPLING_SECONDS = 3000, 0.15  # pyAgrum's loop over a frame is timed on this much, and scaled up


def prepare(clock, kind):
    from butfor.io.networks import read_network

    text = clock.data.read_bytes()
    Path(NETWORK).write_bytes(gzip.decompress(text) if clock.data.suffix == ".gz" else text)
    nodes = read_network(NETWORK)
    inputs = draw_frames(nodes, clock.random) if kind == "rows" else draw_questions(nodes, clock.random, kind == "do")
    INPUTS.write_text(json.dumps(inputs))


def draw_units(nodes, count, random, done=None):
    """Each variable's state in some units, drawn by no library under test. `done` has one state for each, or -1."""
    states = {}
    for node in nodes:
        totals = node.table[tuple(states[parent] for parent in node.parents)].cumsum(axis=-1)
        drawn = (totals <= random.random((count, 1)) * totals[..., -1:]).sum(axis=-1)
        states[node.name] = drawn if done is None else np.where(done[node.name] < 0, drawn, done[node.name])
    return states


def draw_questions(nodes, random, is_causal):
    """A target, five observed variables, and perhaps one that is set. The evidence is always possible."""
    chosen = [[nodes[at] for at in random.permutation(len(nodes))[:7]] for _ in range(QUESTIONS)]
    done = {node.name: np.full(QUESTIONS, -1) for node in nodes}
    for row, own in enumerate(chosen if is_causal else ()):
        done[own[-1].name][row] = random.integers(len(own[-1].states))
    states = draw_units(nodes, QUESTIONS, random, done)
    return [
        {
            "target": own[0].name,
            "given": {node.name: node.states[states[node.name][row]] for node in own[1:6]},
            "do": {node.name: node.states[states[node.name][row]] for node in own[-1:] if is_causal},
        }
        for row, own in enumerate(chosen)
    ]


def draw_frames(nodes, random):
    """Each has a target, columns as states and codes, and the places of its distinct rows, shuffled."""
    states, frames = draw_units(nodes, ROWS, random), []
    for _ in range(FRAMES):
        target, *seen = [nodes[at] for at in random.permutation(len(nodes))[: 1 + COLUMNS]]
        _, distinct = np.unique([states[node.name] for node in seen], axis=1, return_index=True)
        columns = {node.name: (node.states, states[node.name].tolist()) for node in seen}
        frames.append({"target": target.name, "columns": columns, "distinct": random.permutation(distinct).tolist()})
    return frames


def answering(clock, ask):
    questions = json.loads(INPUTS.read_text())
    for turn in clock:
        with clock:
            answer = ask(**questions[turn])
        clock.record(answer=answer)


def with_butfor(clock, kind):
    import butfor as bf

    model = bf.load(NETWORK)

    def ask(target, given, do):
        return (model.do(do) if do else model).given(given).table(target, method="exact").values

    if kind == "rows":
        framing(clock, model)
    else:
        answering(clock, ask)


def framing(clock, model):
    import pandas as pd

    frames = json.loads(INPUTS.read_text())
    for turn in clock:
        target, columns, distinct = frames[turn].values()
        frame = pd.DataFrame({name: pd.Categorical.from_codes(own, states) for name, (states, own) in columns.items()})
        with clock:
            table = model.units(frame).table(target, method="exact")
        clock.record(answer=table.values[distinct[:SAMPLED_ROWS]])


def posterior(engine, target, given):
    engine.setEvidence(given)
    engine.setTargets({target})
    engine.makeInference()
    return engine.posterior(target).toarray()


def with_pyagrum(clock, kind, way):
    import pyagrum as gum

    gum.setNumberOfThreads(1)
    network = gum.loadBN(NETWORK)

    def cut_and_ask(network, target, given, do):
        (name,) = do
        for parent in network.parents(name):
            network.eraseArc(parent, network.idFromName(name))
        network.cpt(name).fillWith(1).normalize()
        return posterior(gum.VariableElimination(network), target, given | do)

    def in_place(target, given, do):
        (name,) = do
        table, parents = gum.Tensor(network.cpt(name)), network.parents(name)
        answer = cut_and_ask(network, target, given, do)
        for parent in parents:
            network.addArc(parent, network.idFromName(name))
        network.cpt(name).fillWith(table)
        return answer

    def on_a_copy(**question):
        return cut_and_ask(gum.BayesNet(network), **question)

    make_engine = (gum.VariableElimination, gum.LazyPropagation)[way]
    if kind == "do":
        answering(clock, (in_place, on_a_copy)[way])
    elif kind == "rows":
        looping(clock, lambda: make_engine(network))
    else:
        engine = make_engine(network)
        answering(clock, lambda target, given, do: posterior(engine, target, given))


def looping(clock, make_engine):
    frames = json.loads(INPUTS.read_text())
    for turn in clock:
        target, columns, distinct = frames[turn].values()
        rows = [{name: states[own[at]] for name, (states, own) in columns.items()} for at in distinct[:SAMPLED_ROWS]]
        engine = make_engine()
        answers, deadline = [posterior(engine, target, rows[0])], time.perf_counter() + SAMPLING_SECONDS
        with clock:
            for row in rows[1:]:
                engine.updateEvidence(row)
                engine.makeInference()
                answers.append(engine.posterior(target).toarray())
                if time.perf_counter() > deadline:
                    break
        clock.scale(len(distinct) / max(len(answers) - 1, 1))
        clock.record(answer=answers, process=None)


def first_way(clock, kind):
    with_pyagrum(clock, kind, 0)


def second_way(clock, kind):
    with_pyagrum(clock, kind, 1)


def on_network(kind, network, work, goals, calls, peer_patience=3):
    ways = ("cut in place", "cut on a copy") if kind == "do" else ("elimination", "lazy propagation")
    peers = {f"pyAgrum, {ways[0]}": first_way, f"pyAgrum, {ways[1]}": second_way}
    inputs = {"prepare": prepare, "data": f"{network}.bif*", "calls": calls, "enough": math.inf}
    name = f"exact.{kind}.{network}"
    return Row(name, work, with_butfor, (kind,), peers, goals, **inputs, tolerance=2e-4, peer_patience=peer_patience)


def average(kind, least):
    names = [f"exact.{kind}.{network}" for network in NETWORKS]
    return Average(f"exact.{kind}", "the geometric mean from alarm to link", names, Ratio("warm", least))


POSTERIOR = "one target, five observed"
SUITE = Suite(
    "Bayesian networks",
    [
        *(on_network("posterior", name, POSTERIOR, [Ratio("warm", 1)], QUESTIONS) for name in NETWORKS),
        *(on_network("posterior", name, POSTERIOR, [], QUESTIONS) for name in OTHERS),
        *(on_network("do", name, "the same, with one set", [], QUESTIONS) for name in NETWORKS),
        *(on_network("rows", name, "10,000 rows of 20 columns", [Ratio("warm", 30)], FRAMES, 6) for name in NETWORKS),
    ],
    [average("posterior", 2), average("do", 3)],
)
