"""Any input gives a result or a short refusal. `scripts/fuzz.py` goes on from these seeds."""

import gzip

import pytest
from fuzzing.inputs import is_accepted
from fuzzing.shapes import ROOT, SHAPES, read

import butfor as bf
from butfor.api.cli import syntax
from butfor.io.networks import network_limits

VALID = {"chain", "single states", "brackets", "references", "path", "hidden path", "names in braces", "marks"}
VALID |= {"header", "reopened", "shared style", "shifts", "conditions", "worlds"}


@pytest.mark.parametrize("target", ["network", "graph", "question"])
def test_seeded_inputs(target, tmp_path):
    accepted = sum(is_accepted(target, seed, tmp_path) for seed in range(250))
    assert 10 < accepted < 240


@pytest.mark.parametrize("shape", SHAPES)
def test_costly_shapes(shape, tmp_path):
    if shape in VALID:
        assert read(shape, 200, tmp_path)
        return
    with pytest.raises(bf.ButforError) as refusal:
        read(shape, 1500, tmp_path)
    assert refusal.value.remedy and len(str(refusal.value)) < 4500


@pytest.mark.parametrize(
    ("limit", "shape"),
    [
        *(("MAX_PARTS", shape) for shape in ("words", "rows", "groups", "elements", "attributes", "sure rows")),
        *(("MAX_NAME_CHARACTERS", shape) for shape in ("states", "labels", "long names", "entries")),
        ("MAX_LINES", "blank lines"),
    ],
)
def test_what_a_file_unfolds_into_is_counted(limit, shape, tmp_path, monkeypatch):
    monkeypatch.setattr(network_limits, limit, 99)
    with pytest.raises(bf.ButforError, match="limit of 99 "):
        read(shape, 1500, tmp_path)


def test_numbers_are_counted_before_their_table_is_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(network_limits, "MAX_PROBABILITIES", 99)
    (path := tmp_path / "a.bif.gz").write_bytes(gzip.compress(ROOT.format("x").replace("0.5;", "0 " * 99).encode()))
    with pytest.raises(bf.ButforError, match="limit of 99 numbers"):
        bf.load(path)


@pytest.mark.parametrize("name", ["आयु", "น้ำ", "de\u0301ce\u0300s", "か\u3099"])
def test_names_with_marks_need_no_quotes(name):
    assert bf.Graph(f"{name} -> y") == bf.Graph(f"dag {{ {name} -> y }}") == bf.Graph(directed=[(name, "y")])
    assert syntax.parse_effect(f"P(y | do({name}))") == (["y"], [name], [])


def test_two_ways_to_store_an_accent_are_one_variable():
    assert list(bf.Graph("x -> caf\xe9; cafe\u0301 -> y").directed) == [("x", "caf\xe9"), ("caf\xe9", "y")]
