import enum
import gzip

import numpy as np
import pytest

from butfor.io.networks import NetworkNode, network_limits, nodes_from_tables, read_network, write_network
from butfor.utils.errors import ButforError


def random_network():
    generator = np.random.default_rng(0)
    return (
        NetworkNode("âge", ("<5", "5 & up", "007"), (), generator.dirichlet(np.ones(3))),
        NetworkNode("arm.table", ("only one",), (), np.ones(1)),
        NetworkNode("b", ("a/b", "1e3"), ("arm.table",), np.array([[1e-300, 1.0]])),
        NetworkNode("c", tuple("pqrs"), ("b", "âge"), generator.dirichlet(np.ones(4), size=(2, 3))),
    )


@pytest.mark.parametrize("name", ["a.bif", "a.BIF.GZ", "a.xmlbif", "a.bifxml", "a.xml.gz"])
def test_the_round_trip_is_exact(tmp_path, name):
    write_network(random_network(), tmp_path / name)
    assert read_network(tmp_path / name) == random_network()
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_gzip_holds_the_same_text(tmp_path):
    for name in ("a.bif", "a.bif.gz"):
        write_network(random_network(), tmp_path / name)
    assert gzip.decompress((tmp_path / "a.bif.gz").read_bytes()) == (tmp_path / "a.bif").read_bytes()


def test_other_labels_are_saved_as_text(tmp_path):
    Mood = enum.Enum("Mood", "GLAD")
    write_network(nodes_from_tables({"a": {Mood.GLAD: 0.5, 2: 0.25, False: 0.25}}), tmp_path / "a.bif")
    assert read_network(tmp_path / "a.bif")[0].states == ("GLAD", "2", "False")
    with pytest.raises(ButforError, match="the state '1' twice"):
        write_network(nodes_from_tables({"a": {1: 0.5, "1": 0.5}}), tmp_path / "a.bif")


@pytest.mark.parametrize(("name", "state"), [("a b", "x"), ("a|b", "x"), ("a", "(0, 1]"), ("a", 'x"'), ("a", "x//y")])
def test_xmlbif_holds_the_names_that_bif_cannot(tmp_path, name, state):
    nodes = nodes_from_tables({name: {state: 1}})
    with pytest.raises(ButforError, match="Save as XMLBIF"):
        write_network(nodes, tmp_path / "a.bif")
    write_network(nodes, tmp_path / "a.xmlbif")
    assert read_network(tmp_path / "a.xmlbif") == nodes


@pytest.mark.parametrize(
    ("state", "name", "message"),
    [
        (" x", "a.xmlbif", "cannot hold"),
        ("x\ny", "a.bif", "cannot hold"),
        ("x", "a.net", "no format that can be saved"),
        ("x", "missing/a.bif", "Cannot write"),
    ],
)
def test_a_refusal_leaves_nothing(tmp_path, state, name, message):
    with pytest.raises(ButforError, match=message):
        write_network(nodes_from_tables({"a": {state: 1}}), tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_failure_halfway_keeps_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "a.bif"
    path.write_text("old")
    monkeypatch.setattr(network_limits, "MAX_FILE_BYTES", 200)
    with pytest.raises(ButforError, match="over the limit"):
        write_network(random_network(), path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"
