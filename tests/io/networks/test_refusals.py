import gzip
import random
import re

import numpy as np
import pytest

from butfor import load
from butfor.io.networks import network_limits, read_network
from butfor.utils.errors import ButforError

HOSE_TABLE = "probability ( hose ) {\n  table 0.25, 0.75;\n}"

# For each sample: the text to replace, its replacement, the line that must be named, and part of the message.
FAULTS = {
    "lawn.bif": [
        ("variable hose", "variable rain", 9, "'rain' is declared twice"),
        ("{ on, off }", "{ on, on }", 9, "the state 'on' twice"),
        ("{ on, off }", "{ on, }", 9, "empty name"),
        ("[ 3 ]", "[ 4 ]", 7, "declares 4 states, but lists 3"),
        ("type discrete [ 2 ] { on, off };", "", 9, "0 type declarations"),
        ("discrete [ 2 ] { on, off }", "continuous", 9, "'hose' is continuous"),
        ("rain, hose )", "rain, hoes )", 12, "Did you mean 'hose'?"),
        ("rain, hose )", "rain, rain )", 12, "the parent 'rain' twice"),
        ("( hose )", "( pipe )", 23, "'pipe', which is not declared"),
        ("( hose )", "( rain )", 23, "'rain' has two tables"),
        ("( hose )", "( )", 23, "names no variable"),
        ("( hose )", "( hose | wet )", 12, "cycle: wet -> hose -> wet"),
        ("( hose )", "( hose | hose )", 23, "cycle: hose -> hose"),
        (HOSE_TABLE, "", 9, "'hose' has no table"),
        ("table 0.25, 0.75;", "", 23, "no probabilities"),
        ("table 0.25, 0.75;", "default 1, 0; table 0.25, 0.75;", 24, "given twice"),
        ("table 0.25, 0.75;", "property function max;", 24, "noisy-max"),
        ("(none, on) 0.7, 0.3;", "", 12, "rain='none', hose='on' is missing"),
        ("(none, on)", "(light, on)", 15, "rain='light', hose='on' is given twice"),
        ("(none, on)", "(nome, on)", 14, "Did you mean 'none'?"),
        ("(none, on)", "(none)", 14, "but its parents are ('rain', 'hose')"),
        ("0.7, 0.3", "0,7, 0,3", 14, "needs 2 numbers, but has 4"),
        ("0.7, 0.3", "0.7, 0.28", 14, "sums to 0.98"),
        ("0.7, 0.3", "1.3, -0.3", 14, "holds -0.3"),
        ("0.7, 0.3", "0.7, NaN", 14, "holds nan"),
        ("0.7, 0.3", "1e308, 1e308", 14, "sums to inf"),
        ("0.7, 0.3", "0.7,\n O.3", 15, "'O.3' is not a number"),
        ("0.7, 0.3", "0_1, 0", 14, "'0_1' is not a number"),
        ("0.25, 0.75;\n}", "0.25,", 24, "ends too soon"),
        ("variable rain", "varaible rain", 6, "'varaible' is out of place"),
    ],
    "lawn_quoted.bif": [
        ("1.0E-2", "-1.0E-2", 20, "rain='heavy', hose='on' holds -0.01"),
        ("1.0E-2", "", 19, "needs 12 numbers, but has 11"),
    ],
    "lawn.net": [
        ("node hose", "decision hose", 13, "'hose' is a decision node"),
        ("node hose", "utility hose", 13, "'hose' is a utility node"),
        ("node hose", "continuous node hose", 13, "'hose' is a continuous node"),
        ("net\n{", "class Lawn\n{", 2, "object-oriented"),
        ("experience = 100", "model_data = (if (a == 1, 0, 1))", 25, "defined by an expression"),
        ("data = ( 25 75 );", "", 25, "no probabilities"),
        ('states = ("on" "off");', "", 13, "no states"),
        ("0.4 0.6", "0 0", 20, "rain='light', hose='off' sums to 0"),
        ("0.1 )\n         ( 0.4", "0.1 0.4 )\n (", 19, "needs 2 numbers, but has 3"),
        ('wet?";', 'wet?"', 10, "is out of place"),
    ],
    "lawn_class.net": [
        ("    node rain", "    instance bed : Bed (in=rain; out) {}\n node rain", 7, "holds an instance"),
        ("} % class Lawn", "} class Bed {}", 1, "one part of an object-oriented"),
        ("light", "very light", 10, "needs double quotes"),
        ("none light heavy", "none, light, heavy", 7, "is out of place"),
    ],
    "lawn.dne": [
        ("NATURE", "DECISION", 10, "'wet' is a decision node"),
        ("NATURE", "UTILITY", 10, "'wet' is a utility node"),
        ("(rain, hose)", "(rain, TITLE1)", 10, "constant node 'TITLE1' as a parent"),
        ("evidence = yes", "delays = (0, 1)", 10, "dynamic network"),
        ("evidence = yes", "parents = ()", 24, "`parents` twice"),
        ("node hose", "node hose (Switch)", 29, "inherit"),
        ("0.4,   0.6", "@undef, @undef", 20, "not filled in where it has @undef"),
        ("0.4,   0.6", "*, *", 20, "not filled in where it has *"),
        ("0.4,   0.6", "@imposs, @imposs", 20, "rain='light', hose='off' sums to 0"),
        ("0.4,   0.6", "0.4, O.6", 20, "'O.6' is not a number"),
        (" probs = (0.25, 0.75);", "", 29, "no probabilities"),
        ("(yes, no);", "(yes, no)", 14, "is out of place"),
    ],
    "lawn.xmlbif": [
        ('"nature"', '"decision"', 6, "'wet' is a decision node"),
        ("0.4 0.6", "0.4 0.7", 13, "rain='light', hose='off' sums to 1.1"),
        ("<FOR>rain</FOR>", "", 17, "needs one <for>"),
        ("<GIVEN>hose</GIVEN>", "<GIVN>hose</GIVN>", 10, "<givn> is not understood"),
        ("</NAME>\n", "</NAM>\n", 5, "mismatched tag"),
        ("<?xml version", "<?XML VERSION", 1, "in lower case"),
        ("UTF-8", "Klingon", 1, "encoding"),
        ("<!ELEMENT BIF ( NETWORK )*>", '<!ENTITY a "aa">', 2, "never expanded"),
        ("<!ELEMENT BIF ( NETWORK )*>", '<!ENTITY a SYSTEM "lawn.bif">', 2, "never expanded"),
        ("<NAME>lawn", "<a>" * 200, 5, "nested more than"),
    ],
    "lawn.xdsl": [
        ("</nodes>", '<noisymax id="mud"/></nodes>', 17, "Chance - General"),
        ("</nodes>", '<utility id="joy"/></nodes>', 17, "'joy' is a node of the kind <utility>"),
        ("</nodes>", '</nodes><dynamic numslices="3"/>', 17, "dynamic network"),
        ("rain hose<", "rain pipe<", 12, "unknown parent 'pipe'"),
        ("smile", "html", 2, "not a network"),
    ],
}


@pytest.mark.parametrize(
    ("name", "old", "new", "line", "message"),
    [pytest.param(name, *fault, id=f"{name}: {fault[-1]}") for name, faults in FAULTS.items() for fault in faults],
)
def test_a_fault_is_named_with_its_line(read_edited, name, old, new, line, message):
    with pytest.raises(ButforError, match=re.escape(message)) as refusal:
        read_edited(name, old, new)
    assert refusal.value.place.line == line
    assert refusal.value.remedy


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.bif", b"", "is empty"),
        ("a.xdsl", gzip.compress(b" \n", mtime=0), "is empty"),
        ("a.bif", b"// nothing", "no variables"),
        ("a.bif.gz", gzip.compress(b"network a {}", mtime=0)[:-6], "damaged gzip"),
        ("a.net", "\n\nnode é".encode("latin-1"), "(?s)not UTF-8.*line 3"),
        ("a.neta", b"bnet a {}", "The formats are"),
    ],
)
def test_unreadable_contents(read, name, contents, message):
    with pytest.raises(ButforError, match=message):
        read(name, contents)


def test_unreadable_paths(tmp_path):
    for path, message in [(tmp_path / "a.bif", "no file"), (tmp_path, "Cannot read"), (None, "not a path")]:
        with pytest.raises(ButforError, match=message):
            read_network(path)


def test_the_file_limit_applies_after_decompression(read, monkeypatch):
    monkeypatch.setattr(network_limits, "MAX_FILE_BYTES", 10_000)
    with pytest.raises(ButforError, match="limit of 10,000 bytes"):
        read("a.bif.gz", gzip.compress(b" " * 20_000))


@pytest.mark.parametrize(("count", "message"), [(40, "its 2,199,023,255,552 probabilities"), (70, "70 parents")])
def test_a_default_row_cannot_imply_a_huge_table(read, count, message):
    names = [f"v{i}" for i in range(count + 1)]
    blocks = [f"variable {name} {{ type discrete [2] {{ a, b }}; }}" for name in names]
    blocks += [f"probability ({header}) {{ default 1, 0; }}" for header in [" ".join(names), *names[1:]]]
    with pytest.raises(ButforError, match=message):
        read("a.bif", "\n".join(blocks))


def test_damaged_files_give_a_valid_network_or_a_refusal(sample, read):
    generator = random.Random(0)
    original = re.findall(rb"\w+|\W", sample.read_bytes())
    for _ in range(150):
        pieces = list(original)
        start = generator.randrange(len(pieces))
        pieces[start : start + generator.randrange(4)] = generator.choices(original, k=generator.randrange(3))
        try:
            nodes = read(sample.name, b"".join(pieces))
        except ButforError as refusal:
            assert refusal.place and refusal.remedy
        else:
            assert all(np.allclose(node.table.sum(axis=-1), 1) and node.table.min() >= 0 for node in nodes)


@pytest.mark.parametrize("path", [3, None])
def test_load_refuses_what_is_not_a_path(path):
    with pytest.raises(ButforError, match="is not a path"):
        load(path)
