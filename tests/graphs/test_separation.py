from itertools import combinations, pairwise

import networkx as nx
import numpy as np
import pytest
from graphs.oracles import Network, all_paths, is_open, minimal, random_graph, random_roles, subsets

from butfor.graphs import Graph
from butfor.graphs.enumeration import Enumeration
from butfor.utils.errors import ButforError


@pytest.mark.parametrize(
    ("text", "given", "explanation"),
    [
        ("a <- z -> b", [], "a <- z -> b is open: z is a fork, open because it is not given."),
        ("a <- z -> b", "z", "a <- z -> b is blocked: z is a fork, closed because it is given."),
        ("a -> z -> b", [], "a -> z -> b is open: z is a pipe, open because it is not given."),
        ("a -> z -> b", "z", "a -> z -> b is blocked: z is a pipe, closed because it is given."),
        (
            "a -> z <- b",
            [],
            "a -> z <- b is blocked: z is a collider, closed because neither it nor a descendant is given.",
        ),
        ("a <-> z <- b", "z", "a <-> z <- b is open: z is a collider, open because it is given."),
        ("a -> z <- b; z -> c", "c", "a -> z <- b is open: z is a collider, open because its descendant c is given."),
        ("a -> b", [], "a -> b is open: nothing lies between."),
    ],
)
def test_the_motifs_are_explained(text, given, explanation):
    graph = Graph(text)
    assert [str(path) for path in graph.paths("a", "b", given)] == [explanation]
    assert graph.separated("a", "b", given=given) == ("blocked" in explanation)


def test_separation_and_paths_match_the_definition():
    for seed in range(300):
        graph = random_graph(seed, density=0.3)
        x, y, given = random_roles(graph, seed, 2, 2, 3)
        every = all_paths(graph, x, y)
        expected = sorted(path for path in every if is_open(graph, path, given))
        found = graph.open_paths(x, y, given)
        assert graph.separated(x, y, given) == (not expected)
        assert sorted(path[:2] for path in found) == expected
        assert not found or len(found[0].nodes) == min(len(nodes) for nodes, _ in expected)
        assert sorted((path[:2], path.open) for path in graph.paths(x, y, given)) == sorted(
            (path, path in expected) for path in every
        )


def test_minimal_separators_match_a_search_of_all_subsets():
    several = 0
    for seed in range(400):
        graph = random_graph(seed, size=9, density=0.3, confounding=0.04, hiding=0.15)
        x, y, including, excluding = random_roles(graph, seed, 1 + seed % 2, 1, 1, 1)
        free = graph.observed.difference(x, y, including, excluding)
        expected = minimal(z.union(including) for z in subsets(free) if graph.separated(x, y, z.union(including)))
        assert sorted(map(sorted, graph.separators(x, y, including=including, excluding=excluding))) == expected
        several += len(expected) > 1
    assert several > 10


def test_no_separator_is_not_the_empty_separator():
    assert Graph("S -> T").separators("S", "T") == []
    assert Graph("S; T").separators("S", "T") == [set()]


def test_implied_independences_cover_every_pair_that_can_be_separated():
    assert repr(Graph("a -> b -> c <- d").independences()) == "[a _||_ d, a _||_ c | b, b _||_ d]"
    for seed in range(40):
        graph = random_graph(seed, hiding=0.4)
        assert all(graph.separated(*independence) for independence in graph.independences())
        assert {frozenset(found[:2]) for found in graph.independences()} == {
            frozenset(pair)
            for pair in combinations(graph.observed, 2)
            if any(graph.separated(*pair, z) for z in subsets(graph.observed - set(pair)))
        }


def test_the_blanket_holds_exactly_the_variables_that_the_rest_cannot_screen_off():
    for seed in range(100):
        graph = random_graph(seed, size=8, density=0.25, confounding=0.1, hiding=0.3)
        name, *others = graph.observed
        assert graph.markov_blanket(name) == {o for o in others if not graph.separated(name, o, set(others) - {o})}


def test_the_factorisation_gives_the_joint_law():
    assert str(Graph("a -> b -> c; a -> d").factorisation()) == "P(a, b, c, d) = P(a) P(b | a) P(c | b) P(d | a)"
    for seed in range(20):
        graph = random_graph(seed)
        network = Network(graph, seed)
        table = graph.factorisation().evaluate(network.observing(graph.nodes))
        np.testing.assert_allclose(table.values, network.truncated(table.names))


def test_exponential_lists_are_lazy():
    wide = Graph("; ".join(f"x <- a{i} -> b{i} -> y; x -> m{i} -> n{i} -> y" for i in range(40)))
    assert len(wide.adjustment_sets("x", "y")[:20]) == len(wide.separators("x", "y")[:20]) == 20
    assert repr(wide.adjustment_sets("x", "y")).endswith("}, ...]")
    assert len(Graph("; ".join(f"x -> m{i} -> n{i} -> y" for i in range(30))).front_door_sets("x", "y")[:3]) == 3
    complete = Graph(directed=combinations(map(str, range(30)), 2))
    assert len(complete.open_paths("0", "29")[:50]) == len(complete.cpdag().members()[:50]) == 50


def test_an_enumeration_resumes_after_an_interruption():
    interruptions = [KeyboardInterrupt()]

    def search():
        yield 1
        if interruptions:
            raise interruptions.pop()
        yield from (2, 3)

    numbers = Enumeration(search)
    with pytest.raises(KeyboardInterrupt):
        list(numbers)
    assert numbers == [1, 2, 3]
    assert (numbers[-1], numbers[1:], numbers[::-1]) == (3, [2, 3], [3, 2, 1])


def test_a_long_chain_needs_no_recursion():
    names = [f"v{i}" for i in range(3000)]
    graph = Graph(directed=pairwise(names), bidirected=[(names[0], names[-1])])
    assert graph.separated("v1", "v2998", ["v7"]) == nx.is_d_separator(graph.to_networkx(), "v1", "v2998", "v7")
    assert graph.identify(names[-1], do=names[0]).formula.startswith("sum_{v1")
    assert graph.front_door_sets(names[0], names[-1])
    assert graph.hide(names[1:-1]) == Graph("v0 -> v2999; v0 <-> v2999")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("smok", "cancer"), "Did you mean 'smoke'"),
        (("smoke", "cancer", "smoke"), "Both x and given hold 'smoke'"),
        (([], "cancer"), "No variable was given for x"),
        ((3, "cancer"), "3 is not the name of a variable"),
    ],
)
def test_bad_questions_are_refused(arguments, message):
    with pytest.raises(ButforError, match=message):
        Graph("smoke -> cancer").separated(*arguments)
