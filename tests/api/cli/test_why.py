import json

import pytest
from typer.testing import CliRunner

from butfor.api.cli import app

ROCKS = """
import butfor as bf

@bf.model
def rocks():
    suzy = bf.sample("suzy", bf.Choice(["throws", "waits"]))
    billy = bf.sample("billy", bf.Bernoulli(0.5))
    billy_hits = bf.define("billy_hits", billy == 1 and suzy == "waits")
    bf.define("shattered", suzy == "throws" or billy_hits)
"""
CASE = "shattered | suzy=throws, billy=1"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    (tmp_path / "rocks.py").write_text(ROCKS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def run(*arguments):
    return CliRunner().invoke(app, ["why", "rocks.py", *arguments], catch_exceptions=False)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([CASE, "--suspects", "suzy, billy"], 0.5),
        ([CASE, "-s", "billy", "-s", "suzy", "--hold", "0.7"], 0.7),
        ([CASE, "-s", "suzy", "-w", ""], 0),
        ([CASE, "-s", "suzy", "-a", "suzy=throws"], 0),
        (["shattered=true | do(billy=0)", "-s", "suzy=throws"], 1),
    ],
)
def test_scores(arguments, expected):
    scores = json.loads(run(*arguments, "--json").stdout)["scores"]
    assert next(row["value"] for row in scores if row["cause"] == ["suzy"]) == pytest.approx(expected)


def test_it_prints_a_table_and_saves_a_picture(tmp_path):
    assert run(CASE, "-s", "suzy", "--plot", "why.svg").stdout.startswith("Why shattered?  (exact)")
    assert "<svg" in (tmp_path / "why.svg").read_text()


def test_actual_causes():
    found = json.loads(run(CASE, "--actual-causes", "--json").stdout)["causes"]
    assert [(row["cause"], row["witness"]) for row in found] == [({"suzy": "throws"}, {"billy_hits": False})]
    assert json.loads(run(CASE, "--actual-causes", "-s", "suzy", "-w", "", "--json").stdout)["causes"] == []
    assert "suzy=waits" in run(CASE, "--actual-causes", "-a", "suzy=waits").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([CASE], "no suspects"),
        ([CASE, "-s", "suzi"], "Did you mean 'suzy'"),
        ([CASE, "-s", "suzy=throws, billy"], "Only some"),
        ([CASE, "-s", "billy + 1"], "not a variable"),
        ([CASE, "-s", "suzy | billy=1"], "no bar"),
        ([CASE, "-s", "suzy", "-a", "suzy"], "no values"),
        ([CASE, "-s", "suzy", "-w", "billy=1"], "can be given values"),
        ([CASE, "-s", "suzy", "--budget", "5"], "no meaning without"),
        ([CASE, "--actual-causes", "--hold", "0.5"], "no meaning with"),
        (["suzy", "-s", "billy"], "not an event"),
        (["shattered |", "-s", "billy"], "missing"),
    ],
)
def test_refusals(arguments, message):
    result = run(*arguments)
    assert result.exit_code == 1 and message in result.stderr
