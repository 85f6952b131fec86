"""DOT and dagitty, as other programs write and read them. An edge means what Graphviz draws."""

import re

import networkx as nx
import pytest

from butfor.graphs import Graph
from butfor.utils.errors import ButforError

EDGES = [
    ({"dir": "both", "arrowtail": "none"}, "a -> b"),
    ({"dir": "both", "arrowtail": "normal", "arrowhead": "none"}, "b -> a"),
    ({"dir": "both", "arrowtail": "vee", "arrowhead": "onormal"}, "a <-> b"),
    ({"dir": "back", "arrowhead": "odot"}, "b -> a"),
    ({"arrowtail": "normal"}, "a -> b"),
    ({"arrowhead": "tee", "style": "dashed", "color": "red"}, "a -> b"),
    ({"dir": "", "arrowhead": ""}, "a -> b"),
    ({"style": "bold, invis", "dir": "none"}, "a; b"),
    ({"color": "transparent"}, "a; b"),
]
REFUSED_EDGES = [
    ({"arrowhead": "none"}, "no direction"),
    ({"arrowhead": "none", "arrowtail": "normal"}, "no direction"),
    ({"dir": "back", "arrowtail": "none"}, "no direction"),
    ({"dir": "both", "arrowhead": "none", "arrowtail": "none"}, "no direction"),
    ({"dir": "both", "arrowtail": "odot"}, "a circle"),
    ({"arrowhead": "odot"}, "a circle"),
    ({"dir": "both", "arrowtail": "diamond"}, "do not say where it points"),
    ({"dir": "Both"}, "Did you mean 'both'"),
    ({"arrowhead": "tail"}, "not a shape"),
]


def with_edge(attributes):
    """One edge from a to b, in each way to give it these attributes."""
    listed = ", ".join(f'{key}="{value}"' for key, value in attributes.items())
    through_pydot = {key: f'"{value}"' for key, value in attributes.items()}
    texts = [f"digraph {{ a -> b [{listed}] }}", f"digraph {{ Edge [{listed}] {{ a -> b }} }}"]
    return [*texts, nx.DiGraph([("a", "b", attributes)]), nx.MultiDiGraph([("a", "b", through_pydot)])]


@pytest.mark.parametrize(("attributes", "arrows"), EDGES)
def test_an_edge_points_where_it_is_drawn(attributes, arrows):
    assert [Graph(source) for source in with_edge(attributes)] == [Graph(arrows)] * 4


@pytest.mark.parametrize(("attributes", "message"), REFUSED_EDGES)
def test_an_edge_that_does_not_say_where_it_points_is_refused(attributes, message):
    for source in with_edge(attributes):
        with pytest.raises(ButforError, match=f"(?s)between 'a' and 'b'.*{message}"):
            Graph(source)


@pytest.mark.parametrize(
    ("text", "arrows"),
    [
        ('# 1 "made.c"\nSTRICT /* so */ DiGraph\n-1.5 // named\n{ a -> b };', "a -> b"),
        ('digraph"G"+"H"{ "a" + /* "c" */\n"b" -> <c>:p:n }', "ab -> c"),
        ("digraph <G> { <a> <- <b> [label=<<i>1</i><!-- <b> -->>] }", "b -> a"),
        ("digraph { nodes -> Edge1 -> subgraphs; GRAPH [dir=both] }", "nodes -> Edge1 -> subgraphs"),
        ("digraph { a; NODE [latent=true]; a -> b }", "a -> b; b [hidden]"),
        ("digraph { { edge [dir=back] a -> b } b -> c -> d [dir=forward] a -> d }", "a <- b -> c -> d <- a"),
        ("digraph { subgraph s { node [latent=true] a } subgraph s { b } -> c }", "{a b} -> c; {a b} [hidden]"),
        ("digraph { a -> b; a -> b [dir=both] }", "a -> b; a <-> b"),
        ("strict digraph { a -> b [dir=both]; a -> b [arrowtail=none] }", "a -> b"),
        ("digraph { a -> b [key=0, dir=both]; a -> b [key=0]; b -> c [key=0] }", "a <-> b -> c"),
        ("digraph { gap, e [style=invis]; gap -> a [style=invis]; e -> a }", "e -> a"),
        ('digraph { a [observed="", target="_top", source=census, u=1]; b [u] }', "a; b [hidden]"),
        ('strict DAG\n{ "a" + "b" -> c };', "ab -> c"),
        ('dag { graph [bb="0,0,1,1"] node [shape=box] x -> y [beta=.3, s=1] }', "x -> y"),
        ("dag {\ngraph -> y\ngraph [latent]\nnode\n}", "graph -> y; graph [hidden]; node"),
    ],
)
def test_the_grammar_and_its_scopes(text, arrows):
    graph = Graph(text)
    assert graph == Graph(arrows) and not graph.exposures | graph.outcomes | graph.selected


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("soil", "soil"),
        ('"Days since thaw "', "Days since thaw "),
        (r'"blood\npressure\l"', "blood pressure"),
        (r'"a\\nb \"c\""', r'a\nb "c"'),
        (r'"x\N"', "x0"),
        (r'"\N"', "0"),
        ('""', "0"),
        ('"R&amp;D&notes"', "R&D&notes"),
        ("<<b>x</b><sub>1</sub><BR/>&lt; 2>", "x1 < 2"),
    ],
)
def test_a_numbered_node_goes_by_the_label_that_is_shown(label, name):
    graph = Graph(f'digraph {{ 0 -> 1 -> y; 0 [label=old, latent=true]; 0 [label={label}]; y [label="Yield"] }}')
    assert graph == Graph(directed=[(name, "1"), ("1", "y")], hidden=name)


def test_labels_may_be_other_nodes_numbers():
    assert Graph("digraph { 0 [label=1]; 1 [label=2]; 0 -> 1 }") == Graph("1 -> 2")


@pytest.mark.parametrize(
    ("part", "spellings"),
    [
        ("hidden", "u l latent unobserved u=1"),
        ("exposures", "e source exposure exposure=1"),
        ("outcomes", "o target outcome"),
        ("selected", "s selected"),
    ],
)
def test_dagittys_marks(part, spellings):
    for mark in spellings.split():
        data = Graph(f'dag{{x[pos="1,2";{mark}]x->y}}').to_dict()
        assert {key for key in data if data[key] == ["x"]} == {part}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("digraph { 0 [label=x]; 1 [label=x] }", "'0' and '1' are both labelled 'x'"),
        ("digraph { 0 [label=x]; 0 -> x }", "'0' and 'x' are both labelled 'x'"),
        ("digraph { 0 [label=x]; 1 [label=y]\n0 -> 1 [dir=none] }", "(?s)between 'x' and 'y'.*line 2"),
        *((f"dag {{ a {arrow} b }}", "a circle") for arrow in ("@->", "<-@", "@-@", "@--", "--@")),
        ("dag { z -> x [u] }", "not an edge"),
        ("mag\nG { a -> b }", "unobserved confounder"),
        ("digraph { a -> b } digraph { b -> c }", "unexpected 'digraph'"),
    ],
)
def test_what_cannot_be_honoured_is_refused(text, message):
    with pytest.raises(ButforError, match=message):
        Graph(text)


def test_latents_kept_beside_a_networkx_graph_are_hidden():
    dag = nx.DiGraph([("u", "x")])
    dag.latents = {"u"}
    assert Graph(dag).hidden == {"u"}


@pytest.mark.parametrize("name", ["âge", "a-b", 'a"b', "a\\b", " x ", "%41"])
def test_dagitty_is_given_names_as_it_spells_them(name):
    graph = Graph(directed=[(name, "y.1")])
    assert graph.to_dagitty() == 'dag {\n"' + name.replace('"', '\\"') + '" -> y.1\n}\n'
    assert Graph(graph.to_dagitty()) == graph


@pytest.mark.parametrize("name", ["node", "graph", "two\nlines", "back\\", "a\\\\b"])
def test_a_name_that_dagitty_cannot_hold_has_a_stand_in(name):
    graph = Graph(directed=[(name, "node_0")], hidden=name)
    assert re.fullmatch(r'dag \{\n(\w+) -> node_0\n\1 \[latent\]\n\1 \[\w+="[\w%]+"\]\n\}\n', graph.to_dagitty())
    assert Graph(graph.to_dagitty()) == graph
