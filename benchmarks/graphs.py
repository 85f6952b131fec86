"""Times separation, adjustment and identification beside NetworkX, pgmpy and y0.

    python benchmarks/graphs.py [--sizes 10 100 1000 10000] [--patience 5]

pgmpy and y0 are not dependencies: install them beside butfor to fill their columns. Times are CPU time for one
question on a graph that is already built. The last column is the fastest peer's time over butfor's. Needs Unix.
"""

import argparse
import gc
import random
import signal
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple

import networkx as nx

from butfor.graphs import Graph, NotIdentifiable

LEAST_SECONDS = 0.15  # the CPU clock may tick only every 10 ms
TASKS = ("separated", "connected", "adjustment set", "identify: back door", "identify: hidden causes")

Questions = dict[str, Callable[[], bool]]  # every library must give the same verdict


class Problem(NamedTuple):
    directed: list[tuple[str, str]]
    bidirected: list[tuple[str, str]]  # only for the last task
    x: str
    y: str
    first: str
    parents_of_y: list[str]


def problem(size: int, shape: str) -> Problem:
    """Each variable has two parents: among the last eight if the graph is deep, and anywhere earlier if it is wide.

    x acts on y through a mediator, so that it stays identifiable when the two share a hidden cause.
    """
    rng, names = random.Random(size), [f"v{index}" for index in range(size - 3)]
    directed = [("v0", "v1")]
    for index in range(2, len(names)):
        directed += [
            (parent, names[index])
            for parent in rng.sample(names[index - 8 if shape == "deep" and index > 8 else 0 : index], 2)
        ]
    directed += [(names[-1], "x"), (names[-2], "x"), ("x", "m"), ("m", "y"), (names[-2], "y"), (names[-3], "y")]
    bidirected = [("x", "y"), *(tuple(rng.sample(names, 2)) for _ in range(size // 10))]
    return Problem(directed, bidirected, "x", "y", "v0", ["m", names[-2], names[-3]])


def ask_butfor(case: Problem) -> Questions:
    dag, mixed = Graph(directed=case.directed), Graph(directed=case.directed, bidirected=case.bidirected)

    def identifiable(graph: Graph) -> bool:
        try:
            return bool(graph.identify(case.y, do=case.x))
        except NotIdentifiable:
            return False

    return {
        "separated": lambda: dag.separated(case.first, case.y, case.parents_of_y),
        "connected": lambda: dag.separated(case.first, case.y, case.x),
        "adjustment set": lambda: bool(dag.adjustment_sets(case.x, case.y)),
        "identify: back door": lambda: identifiable(dag),
        "identify: hidden causes": lambda: identifiable(mixed),
    }


def ask_networkx(case: Problem) -> Questions:
    dag = nx.DiGraph(case.directed)

    def adjustable() -> bool:
        back_door = nx.restricted_view(dag, [], list(dag.out_edges(case.x)))
        allowed = set(dag) - nx.descendants(dag, case.x) - {case.x}
        return nx.find_minimal_d_separator(back_door, case.x, case.y, restricted=allowed) is not None

    return {
        "separated": lambda: nx.is_d_separator(dag, case.first, case.y, set(case.parents_of_y)),
        "connected": lambda: nx.is_d_separator(dag, case.first, case.y, case.x),
        "adjustment set": adjustable,
    }


def ask_pgmpy(case: Problem) -> Questions:
    from pgmpy.base import DAG
    from pgmpy.identification import Adjustment

    dag = DAG(case.directed, roles={"exposures": case.x, "outcomes": case.y})

    def adjustable() -> bool:
        return Adjustment(variant="minimal").identify(dag)[1]

    return {
        "separated": lambda: not dag.is_dconnected(case.first, case.y, case.parents_of_y),
        "connected": lambda: not dag.is_dconnected(case.first, case.y, [case.x]),
        "adjustment set": adjustable,
        "identify: back door": adjustable,
    }


def ask_y0(case: Problem) -> Questions:
    from y0.algorithm.conditional_independencies import are_d_separated
    from y0.algorithm.identify import identify_outcomes
    from y0.dsl import Variable
    from y0.graph import NxMixedGraph

    dag = NxMixedGraph.from_str_edges(directed=case.directed)
    mixed = NxMixedGraph.from_str_edges(directed=case.directed, undirected=case.bidirected)
    x, y, first, *parents = map(Variable, (case.x, case.y, case.first, *case.parents_of_y))
    return {
        "separated": lambda: are_d_separated(dag, first, y, conditions=parents).separated,
        "connected": lambda: are_d_separated(dag, first, y, conditions=[x]).separated,
        "identify: back door": lambda: identify_outcomes(dag, x, y) is not None,
        "identify: hidden causes": lambda: identify_outcomes(mixed, x, y) is not None,
    }


LIBRARIES = {"butfor": ask_butfor, "networkx": ask_networkx, "pgmpy": ask_pgmpy, "y0": ask_y0}


def timed(question: Callable[[], bool], patience: float) -> tuple[float, bool | None]:
    """The mean time of a call, and the verdict. With no verdict, the time is how long it ran before giving up."""
    signal.setitimer(signal.ITIMER_PROF, patience)
    try:
        verdict = question()
    except TimeoutError:
        return patience, None
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    start, calls = time.process_time(), 0
    while (spent := time.process_time() - start) < LEAST_SECONDS:
        for _ in range(batch := calls // 2 + 1):
            question()
        calls += batch
    return spent / calls, verdict


def give_up(*_: object) -> None:
    raise TimeoutError


def row(task: str, questions: dict[str, Questions], patience: float) -> list[str]:
    results = {name: timed(own[task], patience) for name, own in questions.items() if task in own}
    assert len({verdict for _, verdict in results.values()} - {None}) <= 1, f"The libraries disagree: {results}"
    shown = {name: f"{'> ' * (verdict is None)}{seconds * 1e3:,.3f}" for name, (seconds, verdict) in results.items()}
    own_seconds, _ = results.pop("butfor")
    ratio = ""
    if results:
        seconds, verdict = min(results.values(), key=lambda result: result[0])
        ratio = f"{'> ' * (verdict is None)}{seconds / own_seconds:,.1f}"
    return [*(shown.get(name, "") for name in LIBRARIES), ratio]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10, 100, 1000, 10000])
    parser.add_argument("--patience", type=float, default=5, help="CPU seconds before a question is given up")
    options = parser.parse_args()
    signal.signal(signal.SIGPROF, give_up)
    headings = ["shape", "nodes", "edges", "task", *(f"{name} (ms)" for name in LIBRARIES), "ratio"]
    print("|", " | ".join(headings), "|\n|" + " --- |" * len(headings))
    for shape in ("deep", "wide"):
        for size in options.sizes:
            case = problem(size, shape)
            questions = {name: ask(case) for name, ask in LIBRARIES.items() if find_spec(name)}
            gc.collect()
            gc.freeze()  # so that no library pays for scanning the graphs of the others
            for task in TASKS:
                cells = [shape, f"{size:,}", f"{len(case.directed):,}", task, *row(task, questions, options.patience)]
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
