import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from butfor.api.cli import app

NETWORK = """
network tiny { }
variable smoke { type discrete [ 2 ] { yes, no }; }
variable lung { type discrete [ 2 ] { yes, no }; }
variable E { type discrete [ 8 ] { Asy/Patch, <5, 12+, >=7.5, 0, TRUE, None, 5-12 }; }
probability ( smoke ) { table 0.25, 0.75; }
probability ( lung | smoke ) { (yes) 0.4, 0.6; (no) 0.1, 0.9; }
probability ( E ) { table 0.01, 0.02, 0.03, 0.04, 0.1, 0.2, 0.25, 0.35; }
"""

PROGRAM = """
import enum

import butfor as bf
from clinic_settings import SLOPE

print("loading")

class Grade(enum.Enum):
    LOW = "l"
    HIGH = "h"

@bf.model
def line():
    x = bf.sample("x", bf.Normal(0, 1))
    bf.sample("y", bf.Normal(SLOPE * x, 1))
    with bf.scope("arm"):
        bf.sample("v", bf.Normal(0, 1), shape=(3,))

@bf.model
def coins():
    grade = bf.sample("grade", bf.Choice({Grade.LOW: 3, Grade.HIGH: 1}))
    if grade == Grade.HIGH:
        chance = 0.9
    else:
        chance = 0.5
    bf.sample("a coin", bf.Bernoulli(chance))

if __name__ == "__main__":
    raise SystemExit("ran as a script")
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    (tmp_path / "tiny.bif").write_text(NETWORK)
    (tmp_path / "clinic.py").write_text(PROGRAM)
    (tmp_path / "clinic_settings.py").write_text("SLOPE = 2\n")
    (tmp_path / "broken.py").write_text("import butfor\n1 / 0\n")
    (tmp_path / "garbled.py").write_text("def (:\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def run(*arguments):
    return CliRunner().invoke(app, list(arguments), catch_exceptions=False)


def ask(*arguments):
    result = run("ask", *arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("model", "question", "expected"),
    [
        ("tiny.bif", "P(smoke=yes | lung=yes)", 0.1 / 0.175),
        ("tiny.bif", "P(smoke=yes | do(lung=yes))", 0.25),
        ("tiny.bif", "P(smoke=yes, lung!=yes)", 0.15),
        ("tiny.bif", "P(lung=yes | smoke=yes, lung=yes, do(smoke=no))", 0.25),
        ("tiny.bif", "P(lung=yes | do(smoke=no), lung=yes)", 1),
        ("tiny.bif", "P(lung=yes | do(smoke=no), do(smoke='yes'))", 0.4),
        ("tiny.bif", "P(lung=smoke)", 0.1 + 0.675),
        ("tiny.bif", "P(E=Asy/Patch)", 0.01),
        ("tiny.bif", "P(E=<5)", 0.02),
        ("tiny.bif", "P(E=12+)", 0.03),
        ("tiny.bif", "P(E=>=7.5)", 0.04),
        ("tiny.bif", "P(E=0)", 0.1),
        ("tiny.bif", "P(E=TRUE)", 0.2),
        ("tiny.bif", "P(E=None)", 0.25),
        ("tiny.bif", "P(E=5-12)", 0.35),
        ("clinic.py:coins", "P('a coin' = 1 | grade=HIGH)", 0.9),
        ("clinic.py:coins", "E('a coin' | do(grade=LOW))", 0.5),
        ("clinic.py:line", "E(y | x=1, y=2.5, do(x = x + 2))", 6.5),
        ("clinic.py:line", "E[(y - x) / 2 | x=1, y=2.5, do(x=-1)]", -0.25),
        ("clinic.py:line", "E(arm.v[2] + x | do(arm.v[2]=10, x=1))", 11),
    ],
)
def test_answers(model, question, expected):
    assert ask(model, question)["value"] == pytest.approx(expected)


def test_tables():
    joint, conditional = ask("tiny.bif", "P(smoke, lung)"), ask("tiny.bif", "P(lung | smoke)")
    assert (joint["names"], joint["labels"], joint["exact"]) == (["smoke", "lung"], [["yes", "no"]] * 2, True)
    assert joint["values"][0] == pytest.approx([0.1, 0.15])
    assert (conditional["by"], conditional["values"][0]) == (1, pytest.approx([0.4, 0.1]))
    assert "yes   0.1\n" in run("ask", "tiny.bif", "P(lung | do(smoke=no))").stdout


def test_sampling_options():
    first, again, other = (
        ask("clinic.py:line", "P(y > 0, x > 0)", "--method", "sample", "--samples", "4096", "--seed", seed)
        for seed in "112"
    )
    assert first == again != other
    assert first["value"] == pytest.approx(0.426208, abs=5 * first["stderr"])
    assert ask("clinic.py:line", "P(y > 1)", "--atol", "0.001")["stderr"] <= 0.001


def test_show():
    assert "lung" in run("show", "tiny.bif").stdout
    assert "Normal" in run("show", "clinic.py:line").stdout


@pytest.mark.parametrize(
    ("model", "question", "parts"),
    [
        ("tiny.bif", "P(lungs)", ["column 3", "Did you mean 'lung'"]),
        ("tiny.bif", "P(lung | smoke=yess)", ["column 16", "Did you mean 'yes'"]),
        ("tiny.bif", "P(lung, smoke=yes)", ["column 3", "not both"]),
        ("tiny.bif", "P(lung=yes | smoke)", ["column 14", "no value"]),
        ("tiny.bif", "P(lung | smoke, do(E=0))", ["column 17", "move it last"]),
        ("tiny.bif", "P(lung | do(smoke=no, smoke=yes))", ["column 23", "twice"]),
        ("tiny.bif", "P(lung | smoke=yes, smoke=no)", []),
        ("tiny.bif", "P(1 < 2)", ["no variable"]),
        ("missing.bif", "P(lung)", ["missing.bif"]),
        ("missing.py:line", "E(y)", ["missing.py"]),
        ("clinic.py:line", "E(y / (1 - 1))", ["column 5", "zero"]),
        ("clinic.py:line", "E(x, y)", ["one expression"]),
        ("clinic.py:lien", "E(y)", ["Did you mean 'line'"]),
        ("clinic.py:SLOPE", "E(y)", ["not a model"]),
        ("clinic.py", "E(y)", ["several models"]),
        ("broken.py:m", "E(y)", ["ZeroDivisionError", "line 2"]),
        ("garbled.py:m", "E(y)", ["SyntaxError", "line 1"]),
    ],
)
def test_refusals(model, question, parts):
    result = run("ask", model, question)
    assert (result.exit_code, result.stdout) == (1, "")
    assert all(part in result.stderr for part in ["error: ", *parts]), result.stderr


def test_a_network_is_answered_without_jax():
    command = [sys.executable, "-X", "importtime", "-m", "butfor", "ask", "tiny.bif", "P(lung=yes)"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "0.175" in result.stdout
    assert "numpy" in imported and not imported & {"jax", "pandas", "matplotlib"}
