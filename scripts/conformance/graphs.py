"""Compares the graph algorithms with references/graphs.json, and reads DAGitty's example files."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import combinations
from pathlib import Path

from butfor.graphs import Graph, NotIdentifiable

DAGITTY_FILES = ("m_bias", "shrier_2008", "polzer_2012", "thoemmes_2013", "sebastiani_2005")


def check(data: Path) -> Iterator[tuple[str, bool]]:
    """Yields each case's name, and whether butfor agrees with it."""
    for case in json.loads((data / "references" / "graphs.json").read_text(encoding="utf-8")):
        graph = Graph(nodes=case["nodes"], directed=case["directed"], bidirected=case["bidirected"])
        for question, agrees in _questions(graph, case):
            yield f"{case['name']}: {question}", agrees
    for name in DAGITTY_FILES:
        path = data / "networks" / "formats" / f"dagitty_{name}.txt"
        yield path.name, _reads_dagitty(path)


def _questions(graph: Graph, case: dict) -> Iterator[tuple[str, bool]]:
    for row in case["d_separation"]:
        x, y, given = row["x"], row["y"], row["given"]
        answers = {graph.separated(x, y, given), not graph.open_paths(x, y, given)}
        yield f"separation of {x} and {y} given {given}", answers == {row["separated"]}
    for row in case["adjustment"]:
        x, y = row["x"], row["y"]
        others = [name for name in graph.nodes if name not in x + y]
        valid = sum(graph.adjusts(x, y, z) for size in range(len(others) + 1) for z in combinations(others, size))
        same = _sorted(graph.adjustment_sets(x, y)) == _sorted(row["minimal_sets"])
        yield f"adjustment for {x} on {y}", same and valid == row["valid_set_count"]
    for row in case["identification"]:
        x, y, given = row["x"], row["y"], row["given"]
        yield f"identification of {y} doing {x} given {given}", _identifiable(graph, y, x, given) == row["identifiable"]
    for row in filter(None, [case["cpdag"], *case["interventional_cpdags"]]):
        experiments = row.get("targets", [])
        found = graph.cpdag(experiments)
        same = found.directed == set(map(tuple, row["directed"])) and _sorted(found.undirected) == _sorted(
            row["undirected"]
        )
        yield f"class with experiments {experiments}", same and found.size == len(found.members()) == row["class_size"]


def _identifiable(graph: Graph, y: list[str], do: list[str], given: list[str]) -> bool:
    try:
        graph.identify(y, do=do, given=given)
    except NotIdentifiable:
        return False
    return True


def _reads_dagitty(path: Path) -> bool:
    """These files have one statement a line, so a few patterns give an independent reading."""
    text, graph = path.read_text(encoding="utf-8"), Graph.read(path)
    return (
        graph.nodes == set(re.findall(r"^(\S+) \[", text, re.MULTILINE))
        and graph.hidden == set(re.findall(r"^(\S+) \[latent", text, re.MULTILINE))
        and graph.directed == set(re.findall(r"(\S+) -> (\S+)", text))
        and _sorted(graph.bidirected) == _sorted(re.findall(r"(\S+) <-> (\S+)", text))
        and graph == Graph(graph.to_dagitty()) == Graph(graph.to_dot())
    )


def _sorted(sets: Iterable[Iterable[str]]) -> list[list[str]]:
    return sorted(map(sorted, sets))
