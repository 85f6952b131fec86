import random
from itertools import combinations, permutations
from math import factorial

import pytest
from graphs.oracles import random_graph, subsets

from butfor.graphs import Graph
from butfor.utils.errors import ButforError


def signature(edges, experiments):
    """Hauser and Bühlmann: the skeleton and the unshielded colliders, under each experiment and under none."""
    found = []
    for targets in [(), *experiments]:
        kept = [edge for edge in edges if edge[1] not in targets]
        skeleton = set(map(frozenset, kept))
        pairs = [(frozenset((a, b)), c) for (a, c), (b, d) in combinations(kept, 2) if c == d]
        found.append((skeleton, {pair for pair in pairs if pair[0] not in skeleton}))
    return found


def orientations(graph):
    orders = ({name: spot for spot, name in enumerate(order)} for order in permutations(graph.nodes))
    return {frozenset((a, b) if at[a] < at[b] else (b, a) for a, b in graph.directed) for at in orders}


def test_classes_match_a_search_of_all_orientations():
    for seed in range(150):
        rng = random.Random(seed)
        graph = random_graph(seed, size=5 + (seed % 5 == 0), density=rng.choice([0.4, 0.7, 0.9]), confounding=0)
        experiments = [rng.sample(list(graph.nodes), rng.randint(1, 3)) for _ in range(seed % 3)]
        own, every = signature(graph.directed, experiments), sorted(orientations(graph), key=sorted)
        expected = {edges for edges in every if signature(edges, experiments) == own}
        found = graph.cpdag(experiments=experiments)
        assert found.directed == frozenset.intersection(*expected)
        assert found.undirected == {tuple(sorted(edge)) for edge in graph.directed - found.directed}
        assert {member.directed for member in found.members()} == expected
        assert found.size == len(found.members()) == len(expected)
        other = rng.choice(every)
        assert graph.equivalent(Graph(nodes=graph.nodes, directed=other), experiments) == (other in expected)


def test_counting_agrees_with_listing_on_chordal_graphs():
    for seed in range(25):
        rng, parents = random.Random(seed), {"0": []}
        for name in "1234567":
            last = rng.choice(list(parents))
            parents[name] = [last, *(parent for parent in parents[last] if rng.random() < 0.6)]
        found = Graph(directed=[(parent, name) for name in parents for parent in parents[name]]).cpdag()
        assert not found.directed
        assert found.size == len(set(found.members()))


def test_a_huge_class_is_counted_without_listing_it():
    complete = list(combinations(map(str, range(25)), 2))
    assert Graph(directed=complete).cpdag().size == factorial(25)
    assert Graph(directed=complete[:-1]).cpdag().size == 2 * factorial(24) - factorial(23)


def test_experiments_and_surgery_settle_edges():
    chain = Graph("a -> b -> c -> d")
    assert str(chain.cpdag()) == "a -- b; b -- c; c -- d"
    assert str(chain.cpdag(["c"])) == "b -> c; c -> d; a -- b"
    assert str(chain.do("b").cpdag()) == "b -- c; c -- d; a"
    assert chain.equivalent(Graph("a <- b -> c -> d"))
    assert not chain.equivalent(Graph("a <- b -> c -> d"), experiments="a")
    assert not chain.equivalent(Graph("a -> b -> c"))


def test_with_hidden_causes_equivalent_graphs_are_those_with_the_same_separations():
    def separations(graph):
        pairs = combinations(sorted(graph.nodes), 2)
        return [graph.separated(x, y, z) for x, y in pairs for z in subsets(graph.nodes - {x, y})]

    verdicts = []
    for seed in range(250):
        graph = random_graph(seed, size=5, density=0.45, confounding=0.2)
        if graph.directed:
            edge = random.Random(seed).choice(list(graph.directed))
            other = graph.replace(directed=graph.directed - {edge}, bidirected=[*graph.bidirected, edge])
            verdicts.append(separations(graph) == separations(other))
            assert graph.equivalent(other) == other.equivalent(graph) == verdicts[-1]
    assert 50 < sum(verdicts) < 200


def test_hidden_common_causes_have_no_cpdag():
    assert str(Graph("a -> u -> b; u [hidden]").cpdag()) == "a -- b"
    with pytest.raises(ButforError, match="unobserved confounders, such as the one of 'a' and 'b'"):
        Graph("a <- u -> b; u [hidden]").cpdag()
