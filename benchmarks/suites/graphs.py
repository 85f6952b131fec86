"""Separation, adjustment and identification beside NetworkX, pgmpy and y0, on a graph that is already built."""

import math

from benchmarks.rows import Row, Suite, sized


def edges(random, size):
    """Directed and bidirected ones. Each variable has a parent among the last eight, and one from anywhere before.

    x acts on y through a mediator, so that it stays identifiable when the two share an unobserved cause.
    """
    names, directed = [f"v{index}" for index in range(size - 3)], []
    for index, name in enumerate(names[1:], 1):
        parents = {random.integers(max(index - 8, 0), index), random.integers(index)}
        directed += [(names[parent], name) for parent in sorted(parents)]
    directed += [(names[-1], "x"), (names[-2], "x"), ("x", "m"), ("m", "y"), (names[-2], "y"), (names[-3], "y")]
    pairs = [random.choice(len(names), 2, replace=False) for _ in range(size // 10)]
    return directed, [("x", "y"), *((names[one], names[other]) for one, other in pairs)]


def asking(clock, task, size, build):
    """Each call has a new graph. Every library must give the same verdict."""
    for turn in clock:
        directed, bidirected = edges(clock.random, size)
        given = [cause for cause, effect in directed if effect == "y"] if turn % 2 else ["x"]
        ask = build(directed, bidirected if task == "identify" else [], given)[task]
        with clock:
            verdict = ask()
        clock.record(answer=int(verdict))


def with_butfor(clock, task, size):
    import butfor as bf

    def build(directed, bidirected, given):
        graph = bf.Graph(directed=directed, bidirected=bidirected)
        return {
            "separate": lambda: graph.separated("v0", "y", given),
            "adjust": lambda: bool(graph.adjustment_sets("x", "y")),
            "identify": lambda: bool(graph.identify("y", do="x")),
        }

    asking(clock, task, size, build)


def with_networkx(clock, task, size):
    import networkx as nx

    def build(directed, bidirected, given):
        dag = nx.DiGraph(directed)

        def is_adjustable():
            back_door = nx.restricted_view(dag, [], list(dag.out_edges("x")))
            allowed = set(dag) - nx.descendants(dag, "x") - {"x"}
            return nx.find_minimal_d_separator(back_door, "x", "y", restricted=allowed) is not None

        return {"separate": lambda: nx.is_d_separator(dag, "v0", "y", set(given)), "adjust": is_adjustable}

    asking(clock, task, size, build)


def with_pgmpy(clock, task, size):
    from pgmpy.base import DAG
    from pgmpy.identification import Adjustment

    def build(directed, bidirected, given):
        dag = DAG(directed, roles={"exposures": "x", "outcomes": "y"})
        return {
            "separate": lambda: not dag.is_dconnected("v0", "y", given),
            "adjust": lambda: Adjustment(variant="minimal").identify(dag)[1],
        }

    asking(clock, task, size, build)


def with_y0(clock, task, size):
    from y0.algorithm.identify import identify_outcomes
    from y0.dsl import Variable
    from y0.graph import NxMixedGraph

    def build(directed, bidirected, given):
        graph = NxMixedGraph.from_str_edges(directed=directed, undirected=bidirected)
        return {"identify": lambda: identify_outcomes(graph, Variable("x"), Variable("y")) is not None}

    asking(clock, task, size, build)


def equivalence(clock, size):
    import butfor as bf

    for _ in clock:
        directed, _ = edges(clock.random, size)
        with clock:
            graph = bf.Graph("; ".join(f"{cause} -> {effect}" for cause, effect in directed))
            pattern = str(graph.cpdag())
        assert pattern.count("->") + pattern.count("--") == len(directed) and "m -> y" in pattern


def independences(clock, size):
    import butfor as bf

    for _ in clock:
        directed, _ = edges(clock.random, size)
        graph = bf.Graph(directed=directed)
        with clock:
            claims = list(graph.independences())
        assert len(claims) == math.comb(size, 2) - len(directed)  # one for each pair that no arrow joins


def beside(task, work, peers):
    options = {"tolerance": 0, "peer_patience": 5, "calls": 7}
    return [
        Row(f"graphs.{task}.{word}", f"{work}, {size:,} variables", with_butfor, (task, size), peers, **options)
        for word, size in (("small", 30), ("large", 3000))
    ]


SUITE = Suite(
    "Graphs",
    [
        *beside("separate", "separation", {"NetworkX": with_networkx, "pgmpy": with_pgmpy}),
        *beside("adjust", "the first adjustment set", {"NetworkX": with_networkx, "pgmpy": with_pgmpy}),
        *beside("identify", "identification with unobserved confounders", {"y0": with_y0}),
        *sized("graphs.cpdag", "from text to the equivalence class, {:,} variables", equivalence, 30, 3000),
        *sized("graphs.independences", "those implied among {:,} variables", independences, 30, 200),
    ],
)
