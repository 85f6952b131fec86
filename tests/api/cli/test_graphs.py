import json
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import butfor as bf
from butfor.api.cli import app

LAWN = str(Path(__file__).parents[2] / "io" / "networks" / "files" / "lawn.bif")
DOOR = "u -> {x, y}; x -> m -> y"


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.mark.parametrize(("form", "name"), [("arrows", "g.txt"), ("dot", "g.dot"), ("dagitty", "g.dagitty")])
def test_each_format_can_be_read_again(form, name, tmp_path):
    (tmp_path / name).write_text(run("graph", DOOR, "--hide", "u", "--do", "m, x", "-f", form).stdout)
    data = json.loads(run("graph", tmp_path / name, "-f", "json").stdout)
    assert bf.Graph(**data) == bf.Graph("u [hidden]; u -> y; m -> y; x")


def test_what_a_graph_implies(tmp_path):
    assert run("graph", "a -> b -> c", "-f", "independences").stdout == "a _||_ c | b\n"
    assert run("graph", "a -> b -> c", "-f", "cpdag", "--plot", tmp_path / "g.svg").stdout == "a -- b; b -- c\n"
    assert "<svg" in (tmp_path / "g.svg").read_text()


def test_a_networks_graph_needs_no_jax():
    code = "import sys; from butfor.api.cli import app; app(standalone_mode=False); assert 'jax' not in sys.modules"
    printed = subprocess.check_output([sys.executable, "-c", code, "graph", LAWN], text=True)
    assert bf.Graph(printed) == bf.load(LAWN).graph


def test_a_formula_and_its_value(tmp_path):
    assert "sum_{m} P(m | x) sum_{x'}" in run("identify", DOOR, "P(y | do(x))", "--hide", "u").stdout
    assert run("identify", '"a b" -> y', "P(y | do('a b'))", "--latex").stdout.startswith(r"P(y \mid \mathrm{do}(\text")
    (data := tmp_path / "rows.csv").write_text("x,y,n\nNone,0,3\nNone,1,1\nsome,1,2\nsome,0,2\n")
    found = json.loads(run("identify", "x -> y", "P(y | do(x))", "--data", data, "--weights", "n", "--json").stdout)
    assert found["formula"] == "P(y | x)" and found["table"]["values"] == [[0.75, 0.5], [0.25, 0.5]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["identify", DOOR, "P(y | do(x))", "--hide", "u,m"], "cannot be identified"),
        (["identify", DOOR, "P(y | do(x=1))"], "names without values"),
        (["identify", DOOR, "P(y | m, do(x))"], "counterfactual"),
        (["identify", DOOR, "E(y | do(x))"], "not a mean"),
        (["identify", DOOR, "P(y | do(xx))"], "Did you mean 'x'"),
        (["identify", DOOR, "P(y)", "--weights", "n"], "--data"),
        (["identify", DOOR, "P(y)", "--data", "missing.csv"], "no file"),
        (["graph", "a -> b -> a"], "cycle"),
        (["graph", "missing.dot"], "could not be read"),
        (["graph", DOOR, "--hide", "v"], "no variable 'v'"),
    ],
)
def test_refusals(arguments, message):
    result = run(*arguments)
    assert result.exit_code == 1 and message in result.stderr and not result.stdout


@pytest.mark.parametrize(
    "command", [["whatif", "--do", "x=0", "--output"], ["analyse", "-t", "x", "-o", "y", "--report"]]
)
def test_a_graph_written_out_may_be_longer_than_a_files_name(command, tmp_path):
    (output := tmp_path / ("old.csv" if command[0] == "whatif" else "old.html")).write_text("an earlier result")
    result = run(*command, output, tmp_path / "absent.csv", "--graph", "x -> y; " * 1000)
    assert "There is no file" in result.output and "absent.csv" in result.output
