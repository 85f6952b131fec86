from itertools import combinations
from xml.etree import ElementTree

import pytest
from graphs.oracles import random_graph
from matplotlib.patches import FancyBboxPatch, Polygon

from butfor.graphs import Graph
from butfor.utils.errors import ButforError


def boxes(figure):
    (axes,) = figure.axes
    shapes = [patch.get_bbox() for patch in axes.patches if isinstance(patch, FancyBboxPatch)]
    return {text.get_text(): shape for text, shape in zip(axes.texts, shapes, strict=True)}


def arrowheads(figure):
    return sum(isinstance(patch, Polygon) for patch in figure.axes[0].patches)


@pytest.mark.parametrize("seed", range(4))
def test_causes_are_above_effects_and_nothing_overlaps(seed):
    graph = random_graph(seed, size=14, density=0.2, confounding=0)
    figure = graph.plot()
    placed = boxes(figure)
    assert all(placed[parent].y0 > placed[child].y1 for parent, child in graph.directed)
    assert not any(one.overlaps(other) for one, other in combinations(placed.values(), 2))
    for line in figure.axes[0].lines:
        assert not any(box.padded(-4).count_contains(line.get_xydata()) for box in placed.values())


def test_marks_and_cut_edges_are_shown():
    figure = Graph("u -> z -> x -> y; x <-> y; z <-> y; u [hidden]").do("x").plot()
    keys = [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    assert keys == ["observed", "latent", "intervened", "confounding", "cut"]
    assert (len(figure.axes[0].lines), arrowheads(figure)) == (5, 7)
    assert arrowheads(Graph("a -> b -> c <- d").cpdag().plot()) == 2
    assert arrowheads(Graph("a -> b").do("b", policy={"a": "b"}).plot()) == 2


def test_names_stay_text_in_svg(tmp_path):
    names = ["$x^2$", "<b>&amp;", r"\frac{"]
    Graph(directed=combinations(names, 2)).plot(tmp_path / "graph.svg")
    assert [text.text for text in ElementTree.parse(tmp_path / "graph.svg").iterfind(".//{*}text")] == names


def test_a_notebook_gets_a_picture():
    assert Graph("a <-> b")._repr_png_().startswith(b"\x89PNG")
    assert Graph()._repr_png_().startswith(b"\x89PNG")


def test_what_cannot_be_drawn_is_refused(tmp_path):
    with pytest.raises(ButforError, match="Cannot write"):
        Graph("a").plot(tmp_path / "absent" / "graph.png")
    with pytest.raises(ButforError, match="at most 1,500 variables"):
        Graph(nodes=map(str, range(2000))).plot()
    with pytest.raises(ButforError, match="at most 20,000 bends"):
        Graph(directed=combinations(map(str, range(60)), 2)).plot()
