import pickle
from itertools import product

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from graphs.oracles import Joint, Network, random_graph, random_roles, tangled_graph

from butfor.graphs import Graph, NotIdentifiable
from butfor.utils.errors import ButforError

BACK_DOOR = Graph("z -> x -> y; z -> y")
FRONT_DOOR = Graph("x -> m -> y; x <-> y")
NAPKIN = Graph("w -> z -> x -> y; w <-> x; w <-> y")


def coins(**chances):
    """Every case of some 0/1 variables, with its probability in the column p."""
    frame = pd.DataFrame(product([0, 1], repeat=len(chances)), columns=list(chances)).assign(p=1.0)
    for name, chance in chances.items():
        frame["p"] *= np.where(frame[name], frame.eval(chance), 1 - frame.eval(chance))
    return frame


def question(graph, seed):
    """Targets come early and outcomes late, or most answers would be trivial."""
    y, do, given = random_roles(graph, seed, 2, 2, seed % 3)
    both = list(graph.in_order(y + do))
    return both[len(do) :], both[: len(do)], given


def assert_is_hedge(error, graph, targets):
    hedge, projected = error.graph, graph.hide()
    assert hedge.directed <= projected.directed and hedge.bidirected <= projected.bidirected
    assert error.affected < hedge.nodes and hedge.nodes - error.affected & set(targets)
    assert hedge.ancestors(error.affected) | error.affected == hedge.nodes
    for part in (hedge.nodes, error.affected):
        confounding = nx.empty_graph(hedge.nodes)
        confounding.add_edges_from(hedge.bidirected)
        assert nx.is_connected(confounding.subgraph(part))


def test_estimands_equal_the_truncated_product_on_random_graphs():
    formulas, refused = [], 0
    for seed in range(900):
        graph = tangled_graph(seed) if seed % 2 else random_graph(seed, size=7, density=0.45, hiding=0.3)
        y, do, given = question(graph, seed)
        try:
            estimand = graph.identify(y, do=do, given=given)
        except NotIdentifiable as error:
            assert_is_hedge(error, graph, do + given)
            refused += 1
            continue
        network = Network(graph, seed)
        assert estimand.variables <= graph.observed
        table = estimand.evaluate(network.observing(estimand.variables))
        np.testing.assert_allclose(
            table.values, network.answer(y, do, given), atol=1e-10, err_msg=f"{graph}: {estimand}"
        )
        formulas.append(estimand.formula)
    assert len(formulas) > 400 and refused > 100
    assert all(sum(mark in formula for formula in formulas) >= 5 for mark in ("/", "'", "for any"))


def test_with_impossible_cases_an_answer_is_right_or_names_an_empty_stratum():
    answered = reported = 0
    for seed in range(300):
        graph = tangled_graph(seed)
        y, do, given = question(graph, seed)
        network = Network(graph, seed, zeros=0.4)
        try:
            table = graph.identify(y, do, given).evaluate(
                network.observing(graph.nodes), at=dict.fromkeys(do + given, 0)
            )
        except NotIdentifiable:
            continue
        except ButforError as error:
            assert "positivity fails" in str(error)
            reported += 1
        else:
            expected = network.answer(y, do, given)[(..., *[0] * len(do + given))]
            if not np.isnan(expected).any():  # or else the given values are impossible, and any answer is vacuous
                np.testing.assert_allclose(table.values.reshape(expected.shape), expected, atol=1e-10)
                answered += 1
    assert answered > 80 and reported > 20


@pytest.mark.parametrize(
    ("text", "given", "formula"),
    [
        ("x -> m -> y", [], "P(y | x)"),
        ("y -> x", [], "P(y)"),
        ("z -> x -> y; z -> y", [], "sum_{z} P(z) P(y | z, x)"),
        ("z -> x -> y; z -> y", "z", "P(y | z, x)"),
        ("x <- u -> y; x -> m -> y; u [hidden]", [], "sum_{m} P(m | x) sum_{x'} P(x') P(y | x', m)"),
        ("a -> x -> m -> y; x <-> y", [], "sum_{m} P(m | x) sum_{x'} P(x') P(y | x', m)"),
        ("x -> m -> y; x <-> y", "m", "sum_{x'} P(x') P(y | x', m)"),
        (str(NAPKIN), [], "(sum_{w} P(w) P(x | w, z) P(y | w, z, x)) / (sum_{w} P(w) P(x | w, z)), for any z"),
    ],
)
def test_formulas_are_the_textbook_ones(text, given, formula):
    assert Graph(text).identify("y", do="x", given=given).formula == formula


def test_the_napkin():
    frame = coins(
        u="0.5", v="0.5", w="0.1 + 0.4*u + 0.4*v", z="0.2 + 0.6*w", x="0.1 + 0.2*z + 0.6*u", y="0.1 + 0.2*x + 0.6*v"
    )
    assert NAPKIN.identify("y", do="x").evaluate(frame, weights="p")[1, 1] == pytest.approx(0.6)
    assert NAPKIN.identify("y", given="x").evaluate(frame, weights="p")[1, 1] == pytest.approx(0.6144, abs=5e-5)


def test_the_napkin_needs_only_one_usable_value_of_its_arbitrary_variable():
    frame = coins(
        u="0.5", v="0.5", w="0.1 + 0.4*u + 0.4*v", z="0.2 + 0.6*w", x="z*(0.3 + 0.6*u)", y="0.1 + 0.2*x + 0.6*v"
    )
    estimand = NAPKIN.identify("y", do="x")
    assert estimand.arbitrary == {"z"}
    assert estimand.evaluate(frame, weights="p")[1, 1] == pytest.approx(0.6)


def test_the_front_door():
    frame = coins(u="0.5", x="0.2 + 0.6*u", m="0.1 + 0.8*x", y="0.1 + 0.4*m + 0.4*u")
    table = FRONT_DOOR.identify("y", do="x").evaluate(frame, weights="p")
    assert (table.names, table.by, table[1, 1]) == (("y", "x"), 1, pytest.approx(0.66))
    assert FRONT_DOOR.identify("y", given="x").evaluate(frame, weights="p")[1, 1] == pytest.approx(0.78)


def test_an_empty_stratum_is_named():
    frame = coins(z="0.5", x="0.5*z", y="0.1 + 0.3*x + 0.4*z")
    estimand = BACK_DOOR.identify("y", do="x")
    model = Joint(["z", "x", "y"], frame.p.to_numpy().reshape(2, 2, 2))
    with pytest.raises(ButforError, match="stratum x=1, z=0 is empty, and the answer for x=1 depends"):
        estimand.evaluate(model)
    assert estimand.evaluate(model, at={"x": 0})[1, 0] == pytest.approx(0.3)


def test_a_frame_keeps_its_labels():
    frame = pd.DataFrame(
        {
            "z": pd.Categorical(["old"] * 4 + ["young"] * 2, categories=["unseen", "young", "old"]),
            "x": [True, True, True, False, True, False],
            "y": ["well", "ill", "ill", "ill", "well", "well"],
            "table": None,
        }
    )
    table = BACK_DOOR.identify("y", do="x").evaluate(frame)
    assert table.labels == (("ill", "well"), (False, True))
    assert table["well", True] == pytest.approx(4 / 6 / 3 + 2 / 6)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (pd.DataFrame({"x": [1], "y": [1], "z2": [1]}), {}, "no column 'z'.\n  Did you mean 'z2'"),
        (pd.DataFrame({"x": [1, None], "y": 1, "z": 1}), {}, "'x' is empty in rows 1"),
        (pd.DataFrame({"x": [1, "one"], "y": 1, "z": 1}), {}, "mixes kinds"),
        (pd.DataFrame({"x": 1, "y": np.linspace(0, 1, 2000), "z": 1}), {}, "2,000 distinct values"),
        (pd.DataFrame(dict.fromkeys("xyz", range(300))), {}, "27,000,000 cells"),
        (pd.DataFrame(columns=["x", "y", "z"]), {}, "no rows"),
        (pd.DataFrame({"x": [1], "y": 1, "z": 1, "n": -1}), {"weights": "n"}, "does not hold weights"),
        (pd.DataFrame({"x": [1], "y": 1, "z": 1}), {"at": {"x": 2}}, "2 is not a label of 'x'"),
        (pd.DataFrame({"x": [1], "y": 1, "z": 1}), {"at": {"z": 1}}, "'z' is not a condition"),
        (pd.DataFrame([[1] * 4], columns=list("xyzz")), {}, "two columns of the same name"),
        ([1, 2], {}, "cannot be evaluated on this list"),
    ],
)
def test_unusable_data_are_refused(source, options, message):
    with pytest.raises(ButforError, match=message):
        BACK_DOOR.identify("y", do="x").evaluate(source, **options)


def test_a_refusal_shows_the_part_at_fault():
    with pytest.raises(NotIdentifiable, match=r"P\(y \| do\(x\)\) cannot be .* graph: x -> m; m <-> x\n") as caught:
        Graph("z -> x -> m -> y; x <-> m").identify("y", do="x")
    assert pickle.loads(pickle.dumps(caught.value)).graph == Graph("x -> m; x <-> m")
    with pytest.raises(ButforError, match="'u', which is latent"):
        Graph("u -> y; u [hidden]").identify("y", do="u")


def test_names_stay_text_in_latex():
    assert BACK_DOOR.identify("y", do="x").latex == r"P(y \mid \mathrm{do}(x)) = \sum_{z} P(z) \, P(y \mid z, x)"
    name = r"\pay_$ {50%}^"
    spelt = r"P({\backslash}\text{pay}\_\$\text{ }\{\text{50}\%\}\hat{\ })"
    assert Graph(nodes=name).identify(name).latex.endswith(spelt)
