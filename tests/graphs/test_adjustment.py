from itertools import combinations

import numpy as np
import pytest
from graphs.oracles import Network, all_paths, below, is_open, minimal, random_graph, subsets

from butfor.graphs import Graph
from butfor.utils.errors import ButforError


def cause_and_effect(graph, seed, causes=1):
    *earlier, last = graph.in_order(graph.observed)
    return [str(name) for name in np.random.default_rng(seed).choice(earlier[1:], causes, replace=False)], [last]


class Linear:
    """A random linear model with unit noise."""

    def __init__(self, graph, seed):
        rng, dag = np.random.default_rng(seed), graph.to_networkx()
        self.index = {name: index for index, name in enumerate(dag)}
        self.slopes = np.zeros((len(dag), len(dag)))
        for parent, child in dag.edges:
            self.slopes[self.index[child], self.index[parent]] = rng.uniform(0.5, 1.5) * rng.choice([-1, 1])
        mixing = np.linalg.inv(np.eye(len(dag)) - self.slopes)
        self.covariance = mixing @ mixing.T

    def effect(self, x, y):
        slopes, targets = self.slopes.copy(), [self.index[name] for name in x]
        slopes[targets] = 0
        return np.linalg.inv(np.eye(len(slopes)) - slopes)[self.index[y], targets]

    def partial(self, names, given):
        rows = [self.index[name] for name in (*names, *given)]
        return np.linalg.inv(np.linalg.inv(self.covariance[np.ix_(rows, rows)])[: len(names), : len(names)])

    def regression(self, x, y, given):
        covariance = self.partial([*x, y], given)
        return np.linalg.solve(covariance[:-1, :-1], covariance[:-1, -1])

    def variance(self, x, y, given):
        return self.partial([y], [x, *given]).item() / self.partial([x], given).item()


def test_a_set_adjusts_exactly_when_regression_on_it_gives_the_effect():
    counts = set()
    for seed in range(150):
        graph = random_graph(seed, size=7, confounding=0.08, hiding=0.2)
        x, y = cause_and_effect(graph, seed, 1 + (seed % 4 == 0))
        model, candidates = Linear(graph, seed), list(subsets(graph.observed.difference(x, y)))
        valid = [z for z in candidates if np.allclose(model.regression(x, *y, z), model.effect(x, *y), 0, 1e-9)]
        assert [z for z in candidates if graph.adjusts(x, y, z)] == valid
        assert sorted(map(sorted, graph.adjustment_sets(x, y))) == minimal(valid)
        optimal = graph.optimal_adjustment_set(x, y)
        assert optimal in valid if valid else optimal is None
        counts.add(len(minimal(valid)))
    assert counts >= {0, 1, 2}


@pytest.mark.parametrize("confounding", [0, 0.12])
def test_the_optimal_set_has_the_least_variance(confounding):
    for seed in range(80):
        graph = random_graph(seed, size=7, confounding=confounding)
        (x,), (y,) = cause_and_effect(graph, seed)
        if x in graph.ancestors(y) and (optimal := graph.optimal_adjustment_set(x, y)) is not None:
            model, pool = Linear(graph, seed), graph.ancestors(y) if confounding else graph.nodes
            variances = [model.variance(x, y, z) for z in subsets(pool - {x, y}) if graph.adjusts(x, y, z)]
            assert model.variance(x, y, optimal) == pytest.approx(min(variances))


def test_adjustment_sets_honour_what_must_and_must_not_be_used():
    graph = Graph("x <- a -> m <- b -> y; x -> k -> y")
    assert graph.adjustment_sets("x", "y") == [set()]
    assert graph.adjustment_sets("x", "y", including="m") == [{"m", "b"}, {"m", "a"}]
    assert graph.adjustment_sets("x", "y", including="m", excluding="b") == [{"m", "a"}]
    assert graph.adjustment_sets("x", "y", including="k") == []
    assert graph.optimal_adjustment_set("x", "y") == {"b"}
    assert Graph("x -> y; x <-> y").adjustment_sets("x", "y") == []
    with pytest.raises(ButforError, match="'u', which is latent"):
        Graph("x <- u -> y; u [hidden]").adjustment_sets("x", "y", including="u")


def is_front_door(graph, x, y, z):
    def back_door_open(start, end, given):
        leaving = Graph(
            nodes=graph.nodes, directed=[e for e in graph.directed if e[0] not in start], bidirected=graph.bidirected
        )
        return any(is_open(leaving, path, given) for path in all_paths(leaving, start, end))

    causal = [nodes for nodes, arrows in all_paths(graph, x, y) if set(arrows) == {"->"}]
    return all(z & set(nodes) for nodes in causal) and not back_door_open(x, z, []) and not back_door_open(z, y, x)


def test_front_door_sets_match_the_criterion():
    assert set(Graph("x -> m -> n -> y; x <-> y").front_door_sets("x", "y")) == {frozenset("m"), frozenset("n")}
    found = 0
    for seed in range(250):
        graph = random_graph(seed, density=0.45, confounding=0.08)
        x, *others, y = graph.in_order(graph.nodes)
        graph = Graph(nodes=graph.nodes, directed=graph.directed - {(x, y)}, bidirected=[*graph.bidirected, (x, y)])
        expected = minimal(z for z in subsets(others) if is_front_door(graph, [x], [y], z))
        assert sorted(map(sorted, graph.front_door_sets(x, y))) == expected
        found += any(expected)
    assert found > 50


def test_instruments_give_the_effect_and_none_is_missed():
    assert Graph("z -> x -> y; x <-> y; z <- w -> y").instruments("x", "y") == [("z", {"w"})]
    assert Graph("z -> x -> y; x <-> y; z -> y").instruments("x", "y") == []
    found = 0
    for seed in range(120):
        graph = random_graph(seed)
        (x,), (y,) = cause_and_effect(graph, seed)
        if x not in graph.ancestors(y):
            continue
        model, instruments = Linear(graph, seed), dict(graph.instruments(x, y))
        usable = graph.nodes - {x} - below(graph, graph.descendants(x) & {y, *graph.ancestors(y)})

        def works(z, given, model=model, x=x, y=y):
            _, with_x, with_y = model.partial([z, x, y], given)[0]
            return abs(with_x) > 1e-9 and np.isclose(with_y / with_x, model.effect([x], y).item())

        assert all(works(z, given) for z, given in instruments.items())
        for z in usable.difference(instruments):
            assert not any(works(z, given) for given in subsets((usable & graph.ancestors([y, z])) - {z}))
        found += len(instruments)
    assert found > 30


def test_each_rule_of_the_do_calculus_applies_exactly_when_its_equation_holds():
    applied = set()
    for seed in range(60):
        graph = random_graph(seed, size=5)
        network, (y, z, x, w, _) = Network(graph, seed), graph.nodes
        seen, done = network.answer([y], [x], [z, w]), network.answer([y], [x, z], [w])
        neither = network.answer([y], [x], [w])[:, :, None]
        for rule, (left, right) in enumerate([(seen, neither), (done, seen), (done, neither)], 1):
            applies = graph.rule_applies(rule, y, z, do=x, given=w)
            assert applies == np.allclose(left, right, 0, 1e-11)
            applied.add((rule, applies))
    assert len(applied) == 6
    with pytest.raises(ButforError, match="no rule 4"):
        graph.rule_applies(4, y, z)


def test_projection_keeps_separations_and_adjustment_sets():
    assert Graph("a -> u -> {b, c}; u <-> d").hide("u") == Graph("a -> {b, c}; b <-> c; d <-> {b, c}")
    for seed in range(40):
        graph = random_graph(seed, size=8, density=0.3, confounding=0.1, hiding=0.7)
        projected = graph.hide()
        assert projected.nodes == graph.observed
        for x, y in list(combinations(projected.nodes, 2))[:6]:
            assert all(
                graph.separated(x, y, z) == projected.separated(x, y, z) for z in subsets(projected.nodes - {x, y})
            )
            assert set(graph.adjustment_sets(x, y)) == set(projected.adjustment_sets(x, y))
