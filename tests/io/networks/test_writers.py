"""What particular programs put in their files."""

import itertools

import numpy as np
import pytest

from butfor.utils.errors import ButforError

SIZES = {"a": 2, "b": 3, "c": 4}
SIGNED_COMMENT = "<!-- This network was created by pyAgrum 1.9.0 for any purpose you want -->"


def chance(a, b, c):
    return (100 * a + 10 * b + c) / 1000


def xdsl(rows, comment="", app=None):
    def cpt(name, size, rest):
        states = "".join(f'<state id="s{k}"/>' for k in range(size))
        return f'<cpt id="{name}">{states}{rest}</cpt>'

    nodes = [cpt(name, size, f"<probabilities>{f'{1 / size} ' * size}</probabilities>") for name, size in SIZES.items()]
    numbers = " ".join(f"{chance(*row)} {1 - chance(*row)}" for row in rows)
    nodes.append(cpt("y", 2, f"<parents>a b c</parents><probabilities>{numbers}</probabilities>"))
    extensions = f'<extensions><genie app="{app}"/></extensions>' if app else ""
    return f"{comment}\n<smile><nodes>{''.join(nodes)}</nodes>{extensions}</smile>"


@pytest.mark.parametrize(
    ("comment", "app", "first_is_fastest"),
    [
        (SIGNED_COMMENT, "aGrUM 1.9.0", True),
        ("", "aGrUM 3.3.1", True),
        (SIGNED_COMMENT, None, True),
        (SIGNED_COMMENT, "GeNIe 4.1", False),
        ("<!-- To compare with aGrUM -->", None, False),
    ],
)
def test_xdsl_rows_are_in_their_writers_order(read, comment, app, first_is_fastest):
    rows = sorted(itertools.product(*map(range, SIZES.values())), key=lambda row: row[:: -1 if first_is_fastest else 1])
    y = read("a.xdsl", xdsl(rows, comment, app))[-1]
    table = y.table[..., 0].transpose([y.parents.index(name) for name in SIZES])
    np.testing.assert_allclose(table, np.fromfunction(chance, tuple(SIZES.values())))


def test_the_order_of_a_later_agrum_is_not_guessed(read):
    with pytest.raises(ButforError, match=r"(?s)rows of 'y' is not known.*\.bifxml"):
        read("a.xdsl", xdsl(itertools.product(*map(range, SIZES.values())), app="aGrUM 3.10.0"))


@pytest.mark.parametrize("states", ["-1 0 1.5", "[0;1.5[ [1.5;3[ [3;4]", "(0;1[ [1;2[ [2;1e+06)", "<=5 5% 1,000"])
def test_hugin_states_without_quotes(read_edited, states):
    assert read_edited("lawn_class.net", "none light heavy", states)[0].states == tuple(states.split())


@pytest.mark.parametrize("name", ["instance", "class", "inputs", "potential"])
def test_keywords_can_be_names_in_a_class(read_edited, name):
    assert read_edited("lawn_class.net", "hose", name)[1].name == name


def test_saved_evidence_in_xmlbif_is_skipped(read_edited):
    saved = read_edited("lawn.xmlbif", "</VARIABLE>", "<OBSERVED>1</OBSERVED></VARIABLE>")
    assert saved == read_edited("lawn.xmlbif", "", "")


@pytest.fixture
def netica_node(read_edited):
    """A child of rain, which has three states."""
    return lambda fields: read_edited("lawn.dne", "};\n};", f"}};\nnode y {{ parents = (rain); {fields} }};\n}};")[-1]


@pytest.mark.parametrize(
    ("fields", "states"),
    [
        ('states = (a, b); statetitles = (, "Big"); levels = (1, 2);', ("a", "b")),
        ('statetitles = ("1, (low)", "a \\"b\\" // \\\n\tc");', ("1, (low)", 'a "b" // c')),
        ('statetitles = (, "many"); levels = (0, 9);', ("0", "many")),
        ("discrete = FALSE; levels = (-INFINITY, 2.5, INFINITY);", ("-INFINITY to 2.5", "2.5 to INFINITY")),
        ("discrete = FALSE; levels = (0, 0, 5);", ("0", "0 to 5")),
        ("numstates = 2;", ("#0", "#1")),
    ],
)
def test_netica_states_go_by_names_then_titles_then_levels(netica_node, fields, states):
    assert netica_node(fields + "probs = (1, 0, 1, 0, 1, 0);").states == states


@pytest.mark.parametrize(
    "fields",
    [
        "states = (a, b, c); chance = DETERMIN; functable = (c, // none\n a, b);",
        'states = (a, b, c); functable = (#2, #0, #1); equation = "y (rain) = f(rain)";',
        "levels = (10, 20, 30); functable = (3e1, 10, 20.0);",
        "discrete = FALSE; levels = (0, 1, 2, 3); functable = (3, 0, 1);",
        "discrete = FALSE; levels = (0, 0, 2, INFINITY); functable = (2, 0, 0.1);",
        "discrete = FALSE; levels = (3, 2, 1, 0); functable = (0.5, 2, 1);",
        "states = (a, b, c); probs = ((#2), (a), (@imposs, 1, @imposs));",
    ],
)
def test_netica_deterministic_nodes(netica_node, fields):
    assert netica_node(fields).table.tolist() == [[0, 0, 1], [1, 0, 0], [0, 1, 0]]


def test_a_netica_function_of_two_parents_varies_the_last_fastest(read_edited):
    node = "node y { states = (a, b); parents = (hose, rain); functable = ((a, b, b), (a, a, b)); };"
    assert read_edited("lawn.dne", "};\n};", f"}};{node}}};")[-1].table[..., 1].tolist() == [[0, 1, 1], [0, 0, 1]]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("states = (a, b); functable = (a, b, c);", "'c' is not a state of 'y'"),
        ("states = (a, b); functable = (a, b, #2);", "'#2' is not a state of 'y'"),
        ("discrete = FALSE; levels = (0, 1); functable = (0, 1, 2);", "'2' is not a state of 'y'"),
        ("discrete = FALSE; levels = (0, , 1); functable = (0, 1, 1);", "a comma too many"),
        ("states = (a, b); functable = (a, b, @imposs);", "'y' is not filled in where it has @imposs"),
        ("states = (a, b); functable = (a, b);", "needs 6 numbers"),
        ('states = (a, b); equation = "y (rain) = rain == none";', "'y' is defined only by an equation"),
        ('discrete = FALSE; equation = "y (rain) = 1";', "'y' is continuous"),
        ("numstates = two;", "'two' states"),
    ],
)
def test_netica_nodes_without_a_whole_table_are_refused(netica_node, fields, message):
    with pytest.raises(ButforError, match=message):
        netica_node(fields)
