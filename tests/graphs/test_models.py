"""Graphs of real models, and formulas on their observed laws."""

import itertools
import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from graphs.oracles import Network, random_graph, random_roles, tangled_graph

import butfor as bf

w, z, x, m, y = bf.variables("w z x m y")


def model_of(graph, seed):
    """Random tables on the graph, with a variable of its own for each hidden cause."""
    dag, network = graph.to_networkx(), Network(graph, seed)
    tables = {}
    for node, (chances, _) in network.tables.items():
        rows = {key: dict(enumerate(chances[key].tolist())) for key in np.ndindex(chances.shape[:-1])}
        parents = [str(parent) for parent in dag.predecessors(node)]
        tables[str(node)] = (parents, rows) if parents else rows[()]
    return bf.from_tables(tables)


@pytest.mark.slow
def test_estimands_on_the_observed_joint_equal_the_engines_answers():
    answered = confounded = 0
    for seed in range(400):
        graph = tangled_graph(seed) if seed % 2 else random_graph(seed, size=7, density=0.45, hiding=0.3)
        outcomes, targets, given = random_roles(graph, seed, 2, 2, seed % 3)
        ordered = list(graph.in_order(outcomes + targets))
        outcomes, targets = ordered[len(targets) :], ordered[: len(targets)]
        try:
            estimand = graph.identify(outcomes, do=targets, given=given)
        except bf.NotIdentifiable:
            continue
        model = model_of(graph, seed)
        observed = model.table(*graph.observed).to_pandas().reset_index()
        found = estimand.evaluate(observed, weights="probability")
        np.testing.assert_allclose(estimand.evaluate(model).values, found.values, atol=1e-12)
        for setting in itertools.product(*map(model.states, targets)):
            expected = model.do(dict(zip(targets, setting, strict=True))).table(*outcomes, by=given)
            part = found[(slice(None),) * len(outcomes) + setting]
            np.testing.assert_allclose(part.values, expected.values, atol=1e-10, err_msg=f"{graph}: {estimand}")
        answered += 1
        confounded += not np.allclose(found.values, model.table(*outcomes, by=targets + given).values, atol=1e-6)
    assert answered > 200 and confounded > 80


def coin(name, chance=0.5):
    return bf.sample(name, bf.Bernoulli(chance))


def test_the_napkin():
    @bf.model
    def napkin():
        u, v = coin("u"), coin("v")
        z = coin("z", 0.2 + 0.6 * coin("w", 0.1 + 0.4 * u + 0.4 * v))
        coin("y", 0.1 + 0.2 * coin("x", 0.1 + 0.2 * z + 0.6 * u) + 0.6 * v)

    assert napkin.graph.hide("u", "v") == bf.Graph("w -> z -> x -> y; w <-> x; w <-> y")
    table = bf.Graph(napkin, hidden=["u", "v"]).identify(y, do=x).evaluate(napkin)
    assert table[1, 1] == pytest.approx(0.6) == napkin.do(x=1).prob(y).value
    assert napkin.given(x=1).prob(y).value == pytest.approx(0.6144, abs=5e-5)


def test_the_front_door():
    @bf.model
    def door():
        u = coin("u")
        coin("y", 0.1 + 0.4 * coin("m", 0.1 + 0.8 * coin("x", 0.2 + 0.6 * u)) + 0.4 * u)

    table = door.graph.hide("u").identify("y", do="x").evaluate(door)
    assert table[1, 1] == pytest.approx(0.66) and door.given(x=1).prob(y).value == pytest.approx(0.78)
    assert (table.name, table[:, 1].name, table[1].name) == ("P(y | do(x))", "P(y | do(x=1))", "P(y=1 | do(x))")
    assert table.to_dict()["done"] == ["x"]


def test_positivity():
    @bf.model
    def never():
        z = coin("z")
        coin("y", 0.1 + 0.3 * coin("x", 0.5 * z) + 0.4 * z)

    estimand = never.graph.identify("y", do="x")
    with pytest.raises(bf.ButforError, match="stratum x=1, z=0 is empty"):
        estimand.evaluate(never)
    assert estimand.evaluate(never, at={x: 0})[1, 0] == pytest.approx(never.do(x=0).prob(y).value)


@bf.model
def five():
    w, z = coin("w"), coin("z", 0.4)
    x = coin("x", 0.2 + 0.5 * z)
    m = coin("m", 0.1 + 0.4 * x + 0.3 * w)
    coin("y", 0.1 + 0.3 * m + 0.4 * z)


SLIP = bf.fresh(bf.Bernoulli(0.3))
SURGERIES = {
    "set": (five.do(x=1), five.graph.do("x")),
    "randomise": (five.do(x=bf.Bernoulli(0.3), m=bf.Bernoulli(0.3)), five.graph.do("x", "m")),
    "select": (five.do(bf.select("x*").to(bf.Bernoulli(0.3))), five.graph.do("x")),
    "shift": (five.do(m=1 - m), five.graph.do(shift="m")),
    "policy": (five.do(x=w), five.graph.do(policy={x: w})),
    "policy on a later variable": (five.do(w=x), five.graph.do(policy={"w": "x"})),
    "policy and shift": (five.do(x=x * w), five.graph.do(policy={"x": ["x", "w"]})),
    "mechanism": (
        five.do(y=bf.mechanism(lambda x: bf.Bernoulli(0.2 + 0.5 * x), x)),
        five.graph.do(policy={"y": "x"}),
    ),
    "imperfect": (five.do(x=bf.where(SLIP, x, 1)), five.graph.do(shift="x")),
    "fat-fingered": (five.do(x=SLIP, w=bf.where(SLIP, 0, w)), five.graph.do("x", shared_cause=["x", "w"])),
    "set, then shift": (five.do(x=1).do(x=1 - x), five.graph.do("x")),
    "shift, then set": (five.do(x=1 - x).do(x=1), five.graph.do("x")),
    "hold": (five.do(x=0, m=m.actual), five.graph.do("x", "m", shared_cause=["m", "w"]).do(shared_cause=["m", "z"])),
}


@pytest.mark.parametrize("kind", SURGERIES)
def test_an_intervened_model_has_the_graph_of_the_surgery(kind):
    model, expected = SURGERIES[kind]
    assert model.graph == expected == bf.Graph(model) and model.graph.cut == expected.cut
    joint = model.table(*model.variables)
    for first, second in itertools.combinations(model.variables, 2):
        others = [name for name in model.variables if name not in (first, second)]
        for given in (chosen for size in range(4) for chosen in itertools.combinations(others, size)):
            assert not model.graph.separated(first, second, given) or joint.independent(first, second, given=given)


def test_parts_branches_covariates_and_parameters():
    @bf.model
    def mixed():
        age, rate = bf.covariate("age"), bf.parameter("rate", bf.Normal(0, 1))
        v = bf.sample("v", bf.Normal(age * rate, 1), shape=2)
        if coin("x"):
            bf.sample("m", bf.Normal(v[0], 1))
        bf.define("y", age * rate)

    before = "age -> {v, y}; {x, v} -> m"
    assert mixed.do(bf.variable("v")[0].to(1)).graph == mixed.do(rate=2).graph == bf.Graph(before)
    assert mixed.do(m=0).graph == bf.Graph("age -> {v, y}; x -> m")
    assert mixed.do(rate=bf.Normal(0, 1)).graph == bf.Graph(f"{before}; v <-> y")
    assert mixed.do(age=40, y=y.actual).graph == bf.Graph("age -> v; {x, v} -> m; y")
    assert mixed.do(age=bf.variable("age") + 1, y=y.actual).graph == bf.Graph("age -> v; {x, v} -> m; age <-> y")


def test_an_intervention_in_time_links_what_it_reads_to_the_paths():
    @bf.model
    def tank():
        coin("x")
        bf.ode("tank", lambda t, s: {"a": -s["a"], "b": s["a"]}, initial={"a": 1.0, "b": 0.0}, times=[0.0, 1.0, 2.0])

    graph = tank.do(bf.at(1, {"tank.a": x})).graph
    assert graph.children("x") == {"tank.a", "tank.b"} and graph.intervened == {"tank.a"}


def test_a_fitted_models_graph_hides_what_had_no_column():
    @bf.model
    def line():
        slope = bf.parameter("slope", bf.Normal(0, 1))
        bf.sample("y", bf.Normal(bf.define("m", slope * bf.covariate("x")), 1))

    fitted = line.fit(pd.DataFrame({"x": [0.0, 1.0, 2.0], "y": [0.1, 0.9, 2.2]}))
    assert fitted.graph == bf.Graph("x -> y")
    slip = bf.fresh(bf.Normal(0, 1))
    assert fitted.do(slope=slip, x=slip).graph == bf.Graph("x -> y; x <-> y")


def test_a_graph_is_made_of_any_source():
    graph = bf.Graph("u [hidden]; u -> x -> y; x <-> y").do("y")
    for again in (bf.Graph(graph), bf.Graph(**json.loads(json.dumps(graph.to_dict()))), bf.Graph(graph.to_arrows())):
        assert again == graph and again.cut == graph.cut
    assert bf.Graph(nx.DiGraph([("x", "y")]), directed=[("y", "z")]) == bf.Graph("x -> y -> z")
    with pytest.raises(bf.ButforError, match="not a variable"):
        graph.separated(x + 1, y)
