import os
import pickle
import subprocess
import sys

import networkx as nx
import pytest
from graphs.oracles import random_graph

from butfor.graphs import Graph
from butfor.utils.errors import ButforError

AWKWARD = [
    "blood pressure",
    'say "hi"',
    "back\\",
    "a->b",
    "$x^2$",
    "<b>&amp;",
    "node",
    "dag",
    "größe",
    "two\nlines",
    "#1",
]


def test_arrows_and_keywords_give_the_same_graph():
    graph = Graph("z -> x -> y; y <-> x  # confounded\n{a, b} → y <- arm.dose-1\nalone; u [hidden]")
    assert graph.directed == {("z", "x"), ("x", "y"), ("a", "y"), ("b", "y"), ("arm.dose-1", "y")}
    assert graph.bidirected == {("x", "y")}
    assert graph.parents("y") == {"x", "a", "b", "arm.dose-1"}
    assert (graph.ancestors("x"), graph.descendants("z"), graph.children("z")) == ({"z"}, {"x", "y"}, {"x"})
    same = Graph(nodes=["alone", "u"], directed=set(graph.directed), bidirected=[("x", "y")], hidden="u")
    assert graph == same == pickle.loads(pickle.dumps(graph)) and hash(graph) == hash(same)
    assert graph != graph.replace(hidden=())
    assert repr(Graph("b<-a;a<->b")) == "Graph('a -> b; a <-> b')"
    with pytest.raises(AttributeError):
        graph.nodes = set()


def test_dagitty_is_read():
    graph = Graph(
        'dag {\r\nbb="0,0,1,1"\r\nu [latent,pos="-1.0,2"] x [exposure]\r\nu -> { x y } x -> y [pos="1,1"] y <-> "z 1" }'
    )
    assert graph == Graph('u -> {x, y}; x -> y; y <-> "z 1"; u [hidden]')


def test_dot_is_read():
    text = """/* a study */ strict digraph "study" {
        rankdir=LR; node [shape=box]
        u [observed="no", label=<<b>U</b>>]
        subgraph cluster_0 { label="causes"; a; b } -> c:port:n [weight=-1.5]
        { edge [dir=both]; a -> b }
        d, e -> c [dir=back]; u -> a; d -> e [style=invis]
    }"""
    assert Graph(text) == Graph("{a, b} -> c -> {d, e}; a <-> b; u -> a; u [hidden]")


@pytest.mark.parametrize("seed", range(5))
def test_every_form_comes_back_unchanged(seed):
    plain = random_graph(seed, size=len(AWKWARD), density=0.2, hiding=0.3)
    graph = Graph.from_networkx(nx.relabel_nodes(plain.to_networkx(), dict(zip(plain.nodes, AWKWARD, strict=True))))
    graph = graph.do(AWKWARD[seed])
    assert graph.nodes == set(AWKWARD) and len(graph.bidirected | graph.cut_bidirected) == len(plain.bidirected)
    assert Graph(graph.to_dagitty()) == Graph.from_networkx(graph.to_networkx()) == graph
    for again in (Graph(str(graph)), Graph(graph.to_dot())):
        assert again == graph
        assert (again.intervened, again.cut, again.cut_bidirected) == (
            graph.intervened,
            graph.cut,
            graph.cut_bidirected,
        )


def test_dot_is_read_as_graphviz_writes_it():
    assert Graph('digraph { é→ü -> "a long \\\nname"; €1 }') == Graph(nodes="€1", directed=[("é→ü", "a long name")])


def test_variables_may_be_named_like_a_header():
    assert Graph("graph -> {dag, pag}; dag -> digraph").nodes == {"graph", "dag", "pag", "digraph"}
    assert Graph("dag → {a, b}").children("dag") == {"a", "b"}


def test_a_file_is_read_and_its_mistakes_are_placed(tmp_path):
    path = tmp_path / "study.dot"
    path.write_text("digraph {\r\n  größe -> y\r\n}", encoding="utf-8-sig")
    assert Graph.read(path) == Graph("größe -> y")
    path.write_text("digraph {\n  x -> -> y\n}")
    with pytest.raises(ButforError, match=r"study.dot, line 2, column 8: x -> -> y"):
        Graph.read(path)
    path.write_text("")
    with pytest.raises(ButforError, match="holds no variables"):
        Graph.read(path)
    path.write_text("x -> y", encoding="utf-16")
    for unreadable in (path, tmp_path / "absent", tmp_path):
        with pytest.raises(ButforError, match="could not be read"):
            Graph.read(unreadable)


REFUSED = [
    ("z -> a -> b -> c -> a", "cycle: a -> b -> c -> a"),
    ("a -> a", "cycle: a -> a"),
    ("a <-> a", "joins 'a' to itself"),
    ("blood pressure -> y", "unexpected 'pressure'"),
    ("a, b -> c", "unexpected ','"),
    ("a ->", "ends too early"),
    ("dag { a -> b", "ends too early"),
    ('"a -> b', "unexpected '\"'"),
    ('""', "not the name of a variable"),
    ("a -- b", "no direction"),
    ("digraph { a -> b [dir=none] }", "no direction"),
    ("pdag { a -- b }", "does not give every edge a direction"),
    ("u [hiden]", "Did you mean 'hidden'"),
    ("u -> x [hidden]", "not an edge"),
    ("dag " + "{" * 2000 + "}" * 2000, "nested more than"),
    (" -> ".join("{" + " ".join(f"{side}{i}" for i in range(500)) + "}" for side in "ab"), "over 200,000 edges"),
    ("a" * 1_000_001, "characters long"),
    ("/* " * 50_000, "unexpected"),
    ([("a", "b")], "made of this list"),
]


@pytest.mark.parametrize(("text", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_bad_text_is_refused(text, message):
    with pytest.raises(ButforError, match=message):
        Graph(text)


def test_bad_parts_are_refused():
    with pytest.raises(ButforError, match="'x' is not an edge"):
        Graph(directed=("x", "y"))
    with pytest.raises(ButforError, match="no variable 'u'"):
        Graph("x -> y", hidden="u")
    with pytest.raises(ButforError, match="not a directed NetworkX graph"):
        Graph.from_networkx(nx.path_graph(3))
    with pytest.raises(ButforError, match="same name"):
        Graph.from_networkx(nx.DiGraph([(1, "1")]))


@pytest.mark.parametrize(
    ("targets", "options", "after", "cut"),
    [
        (["x"], {}, "x -> y; z -> y; w", {("z", "x"), ("x", "y")}),
        ([], {"shift": "x"}, "z -> x -> y; z -> y; x <-> y; w", set()),
        ([], {"policy": {"x": "w"}}, "w -> x -> y; z -> y", {("z", "x"), ("x", "y")}),
        ([], {"policy": {"x": "z"}}, "z -> x -> y; z -> y; w", {("x", "y")}),
        ([], {"policy": {"x": ["x", "w"]}}, "{w, z} -> x -> y; z -> y; x <-> y", set()),
        (["x"], {"shared_cause": ["x", "z"]}, "x -> y; z -> y; x <-> z; w", {("z", "x"), ("x", "y")}),
    ],
)
def test_each_kind_of_intervention_has_its_surgery(targets, options, after, cut):
    done = Graph("z -> x -> y; z -> y; x <-> y; w").do(*targets, **options)
    assert done == Graph(after)
    assert "x" in done.intervened and done.cut | done.cut_bidirected == cut


def test_surgeries_compose_and_a_circular_policy_is_refused():
    graph = Graph("a -> b -> c")
    assert graph.do() == graph
    assert graph.do("b").do("c").cut == graph.do(["b", "c"]).cut == graph.directed
    assert graph.do("b", policy={"a": "c"}) == Graph("b -> c -> a")
    with pytest.raises(ButforError, match="cycle: a -> b -> c -> a"):
        graph.do(policy={"a": "c"})


def test_a_switch_shows_when_doing_is_seeing():
    switched = Graph("z -> x -> y; z -> y").with_switch("x")
    assert switched.parents("x") == {"z", "do(x)"} and switched.intervened == {"do(x)"}
    assert not switched.separated("do(x)", "y", given="x")
    assert switched.separated("do(x)", "y", given=["x", "z"])
    with pytest.raises(ButforError, match="already has"):
        switched.with_switch("x")


def test_results_ignore_the_hash_seed_and_nothing_heavy_is_imported():
    script = """
import sys
from graphs.oracles import Graph, random_graph
from butfor.utils.errors import ButforError
for seed in range(40):
    graph = random_graph(seed, size=9, density=0.35, confounding=0.12, hiding=0.1)
    w, x, *_, y = graph.in_order(graph.observed)
    members = Graph(directed=set(graph.directed)).cpdag().members()
    print(graph.hide(w), graph.do({w, x}), members, graph.open_paths(x, y), graph.independences())
    print(graph.adjustment_sets(x, y), graph.front_door_sets(x, y), graph.instruments(x, y))
    try:
        print(graph.identify(y, do=x), graph.identify(y, do=x, given=w))
    except ButforError as error:
        print(error)
assert not {"jax", "matplotlib", "lark", "pandas", "narwhals"} & set(sys.modules)
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env=environment | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second


@pytest.mark.parametrize("text", ["dag { u [unobserved] u -> x }", "digraph { u [unobserved=true]; u -> x }"])
def test_unobserved_means_hidden(text):
    assert Graph(text).hidden == {"u"}


def test_a_policy_in_place_of_the_targets_is_refused():
    with pytest.raises(ButforError, match="policy="):
        Graph("z -> x -> y").do({"x": ["z"]})
