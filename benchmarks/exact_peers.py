"""The peers' side of exact.py: it reads a job's details as JSON, and prints the times and answers."""

import importlib
import json
import sys
import tempfile
import time
from pathlib import Path

MEMO = """
import jax.numpy as jnp
from jax.scipy.stats.norm import pdf
from memo import memo

Bit = jnp.arange(2)
Quality, Popularity = jnp.linspace(-2, 2, 301), jnp.linspace(-4, 4, 301)
"""
RESTAURANTS = """
@memo
def ask(cut):
    diner: thinks[
        town: chooses(food in Quality, wpp=pdf(food, 0, 0.4)),
        town: chooses(place in Quality, wpp=pdf(place, 0, 0.4)),
        town: chooses(popularity in Popularity, wpp=pdf(popularity, food + place, 0.4)),
    ]
    diner: observes_that[town.popularity > cut]
    return diner[(E[town.food * town.place] - E[town.food] * E[town.place]) / Var[town.food]]
"""
LINKS = "".join(
    f"        world: chooses(x{n + 1} in Bit, wpp=0.95 if x{n + 1} == x{n} else 0.05),\n" for n in range(25)
)
CHAIN = f"""
@memo
def ask(odds):
    observer: thinks[
        world: chooses(x0 in Bit, wpp=odds if x0 == 1 else 1),
{LINKS}    ]
    observer: observes_that[world.x25 == 1]
    return observer[Pr[world.x12 == 1]]
"""
FORK = """
from memo import memo
Bit = [0, 1]
@memo
def ask():
    observer: thinks[
        world: chooses(z in Bit, wpp=1),
        world: chooses(a in Bit, wpp=0.5 if z == 1 else (0.9 if a == 1 else 0.1)),
        world: chooses(b in Bit, wpp=(0.1 if b == 1 else 0.9) if z == 1 else (0.7 if b == 1 else 0.3)),
    ]
    observer: observes_that[world.b == 1]
    return observer[Pr[world.a == 1]]
"""


def timings(ask, items, most_seconds=float("inf")):
    times, answers = [], []
    deadline = time.perf_counter() + most_seconds
    for item in items:
        start = time.perf_counter()
        answer = ask(item)
        times.append(time.perf_counter() - start)
        answers.append(answer.tolist())
        if start + times[-1] > deadline:
            break
    return {"times": times, "answers": answers}


def agrum():
    import pyagrum

    pyagrum.setNumberOfThreads(1)
    return pyagrum


def posterior(engine, target, given):
    engine.setEvidence(given)
    engine.setTargets({target})
    engine.makeInference()
    return engine.posterior(target).toarray()


def questions(path, questions, warm_up, way):
    """Each result is printed at once, since a later question may not finish in time."""
    gum, start = agrum(), time.perf_counter()
    try:
        network = gum.loadBN(path)
    except gum.GumException:
        return None
    load = time.perf_counter() - start

    def cut_and_ask(network, question):
        (name,) = question["do"]
        for parent in network.parents(name):
            network.eraseArc(parent, network.idFromName(name))
        network.cpt(name).fillWith(1).normalize()
        return posterior(gum.VariableElimination(network), question["target"], question["given"] | question["do"])

    def in_place(question):
        (name,) = question["do"]
        table = gum.Tensor(network.cpt(name))
        parents = network.parents(name)
        answer = cut_and_ask(network, question)
        for parent in parents:
            network.addArc(parent, network.idFromName(name))
        network.cpt(name).fillWith(table)
        return answer

    def on_a_copy(question):
        return cut_and_ask(gum.BayesNet(network), question)

    def reusing(question):
        return posterior(engine, question["target"], question["given"])

    engine = (gum.VariableElimination, gum.LazyPropagation)[way](network)
    ask = (in_place, on_a_copy)[way] if questions[0]["do"] else reusing
    # It keeps nothing from one question to the next, so a few warm it up.
    first = timings(ask, warm_up, most_seconds=0.02)["times"][0]
    for question in questions:
        print(json.dumps({"load": load, "first": first, **timings(ask, [question])}), flush=True)
    return None


def rows(path, jobs):
    gum = agrum()
    network, results = gum.loadBN(path), []
    for job in jobs:
        ways = []
        for kind in (gum.VariableElimination, gum.LazyPropagation):
            engine = kind(network)
            engine.setTargets({job["target"]})

            def ask(row, engine=engine, target=job["target"]):
                engine.updateEvidence(row)
                engine.makeInference()
                return engine.posterior(target).toarray()

            found = timings(ask, job["rows"], most_seconds=0.5)
            later = found["times"][1:] or found["times"]
            ways.append({"seconds": job["count"] * sum(later) / len(later), "answers": found["answers"]})
        results.append(min(ways, key=lambda way: way["seconds"]))
    return results


def memo_answers(source, values):
    """memo reads a model's source, so each is written to a file. The first time includes defining it."""
    importlib.import_module("memo")
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "memo_model.py").write_text(source)
        sys.path.insert(0, folder)
        return timings(lambda own: importlib.import_module("memo_model").ask(*own).block_until_ready(), values)


def first():
    found = memo_answers(FORK, [()])
    return [found["times"][0], found["answers"][0]]


JOBS = {
    "questions": questions,
    "rows": rows,
    "restaurants": lambda values: memo_answers(MEMO + RESTAURANTS, [(value,) for value in values]),
    "chain": lambda values: memo_answers(MEMO + CHAIN, [(value,) for value in values]),
    "first": first,
}

if __name__ == "__main__":
    print(json.dumps(JOBS[sys.argv[1]](**json.load(sys.stdin))))
