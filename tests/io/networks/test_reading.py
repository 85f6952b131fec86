import gzip
import subprocess
import sys

import numpy as np
import pytest

from butfor.io.networks import read_network


def test_every_format_gives_the_same_network(sample):
    rain, hose, wet = read_network(sample)
    assert (rain.name, rain.states, rain.parents) == ("rain", ("none", "light", "heavy"), ())
    assert (wet.name, wet.states, wet.parents) == ("wet", ("yes", "no"), ("rain", "hose"))
    assert rain.table.tolist() == [0.6, 0.3, 0.1]
    assert hose.table.tolist() == [0.25, 0.75]
    assert wet.table[..., 0].tolist() == [[0.7, 0.0], [0.9, 0.4], [0.99, 0.8]]
    assert {type(text) for text in (wet.name, *wet.states, *wet.parents)} == {str}
    assert "wet" in wet.place.text
    assert not wet.table.flags.writeable


@pytest.mark.parametrize(
    "save",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: b"\xef\xbb\xbf" + data,
        gzip.compress,
    ],
    ids=["crlf", "cr", "bom", "gzip"],
)
def test_the_way_of_saving_changes_nothing(sample, read, save):
    plain, saved = read_network(sample), read(sample.name.upper() + ".gz", save(sample.read_bytes()))
    assert saved == plain
    assert [node.place.line for node in saved] == [node.place.line for node in plain]


def test_accented_names(sample, read_edited):
    rain, _, wet = read_edited(sample.name, "rain", "précipitation_雨")
    assert rain.name == wet.parents[0] == "précipitation_雨"
    assert read_edited(sample.name, "light", "légère")[0].states[1] == "légère"


@pytest.mark.parametrize("label", ["<5", ">=7.5", "12+", "Asy/Patch", "a drizzle", "0", "None", "table", "[1_2]"])
def test_unquoted_bif_states_are_text(read_edited, label):
    rain, _, wet = read_edited("lawn.bif", "light", label)
    assert rain.states == ("none", label, "heavy")
    assert wet.table[1, 1, 0] == 0.4


@pytest.mark.parametrize("name", ["garden hose", '"a, b | (c)"', "variable", "table", "a-b.c"])
def test_bif_variable_names(read_edited, name):
    _, hose, wet = read_edited("lawn.bif", "hose", name)
    assert hose.name == wet.parents[1] == name.strip('"')


@pytest.mark.parametrize("name", ["node", "decision", "net", "class", "data"])
def test_hugin_keywords_can_be_names(read_edited, name):
    assert read_edited("lawn.net", "hose", name)[1].name == name


def test_a_default_row_fills_only_the_rows_not_listed(read_edited):
    wet = read_edited("lawn.bif", "(none, on) 0.7, 0.3;\n  (light, on) 0.9, 0.1;", "default 0.5, 0.5;")[2]
    assert wet.table[..., 0].tolist() == [[0.5, 0.0], [0.5, 0.4], [0.99, 0.8]]


def test_rounded_rows_are_renormalised(read_edited):
    np.testing.assert_allclose(read_edited("lawn.bif", "0.6, 0.3, 0.1", "0.33, 0.33, 0.33")[0].table, 1 / 3, rtol=1e-15)


@pytest.mark.parametrize(
    ("attributes", "states"),
    [
        ("subtype = number; state_values = (0 2.5);", ("0", "2.5")),
        ("subtype = interval; state_values = (0 1 infinity);", ("0 - 1", "1 - infinity")),
    ],
)
def test_hugin_states_without_labels_go_by_their_values(read_edited, attributes, states):
    assert read_edited("lawn.net", '("on" "off");', f'("" ""); {attributes}')[1].states == states


def test_genie_deterministic_node(read_edited):
    node = """<deterministic id="umbrella"><state id="up"/><state id="down"/>
        <parents>rain</parents><resultingstates>down down up</resultingstates></deterministic>"""
    assert read_edited("lawn.xdsl", "</nodes>", node + "</nodes>")[3].table.tolist() == [[0, 1], [0, 1], [1, 0]]


def test_xml_is_read_in_its_declared_encoding_under_any_suffix(read):
    text = """<?xml version="1.0" encoding="ISO-8859-1"?><smile><nodes>
        <cpt id="été"><state id="R&amp;D"/><probabilities>1</probabilities></cpt></nodes></smile>"""
    [node] = read("latin.bif", text.encode("latin-1"))
    assert (node.name, node.states) == ("été", ("R&D",))


def test_a_long_chain_listed_backwards(read):
    length = 1500
    blocks = [f"variable v{i} {{ type discrete [1] {{ s }}; }}" for i in reversed(range(length))]
    blocks += [f"probability (v{i} {f'| v{i - 1}' if i else ''}) {{ table 1; }}" for i in range(length)]
    assert [node.name for node in read("chain.bif", "\n".join(blocks))] == [f"v{i}" for i in range(length)]


def test_a_table_of_megabytes(read):
    rows = np.random.default_rng(0).dirichlet([1, 1], size=2**15)
    blocks = [f'node p{i} {{ states = ("a" "b"); }} potential (p{i}) {{ data = (1 1); }}' for i in range(15)]
    parents, data = " ".join(f"p{i}" for i in range(15)), " ".join(map(repr, rows.ravel().tolist()))
    blocks.append(f'node c {{ states = ("a" "b"); }} potential (c | {parents}) {{ data = ({data}); }}')
    assert np.array_equal(read("wide.net", "\n".join(blocks))[-1].table.reshape(-1, 2), rows)


def test_importing_loads_neither_jax_nor_the_parser():
    script = "import sys, butfor.io.networks; assert not {'jax', 'lark'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
