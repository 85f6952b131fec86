"""Stata, SPSS and SAS files give what was written in them."""

import datetime
import gzip
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from typer.testing import CliRunner

import butfor as bf
from butfor.api.cli import app
from butfor.io.tables import statistical, table_limits

WRITERS = {
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
    "zsav": lambda *args, **options: pyreadstat.write_sav(*args, compress=True, **options),
    "por": pyreadstat.write_por,
    "xpt": pyreadstat.write_xport,
}
if hasattr(pyreadstat, "write_sas7bdat"):  # older releases only read the format
    WRITERS["sas7bdat"] = pyreadstat.write_sas7bdat
PLAIN = {"AGE": [31, 45, 52], "MASS": [70.5, None, -1.25], "TOWN": ["Ely", None, "Rye"]}


def listed(frame):
    return {name: [None if pd.isna(cell) else cell for cell in frame[name]] for name in frame}


@pytest.fixture(autouse=True)
def _one_process(monkeypatch):
    """Starting another for each file would take most of these tests' time."""
    monkeypatch.setattr(statistical, "_try_apart", lambda *args, **options: None)


@pytest.fixture
def save(tmp_path):
    def saving(columns, suffix, labels=None, **options):
        path = tmp_path / f"study.{suffix}"
        WRITERS[suffix](
            pd.DataFrame(columns), str(path), **options, **{"variable_value_labels": labels} if labels else {}
        )
        return path

    return saving


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_gives_the_table(save, suffix):
    path = save(PLAIN, suffix)
    assert listed(bf.read_table(path)) == PLAIN
    (zipped := path.with_name(f"{path.name.upper()}.gz")).write_bytes(gzip.compress(path.read_bytes()))
    assert listed(bf.read_table(zipped, columns="age")) == {"age": PLAIN["AGE"]}


@pytest.mark.parametrize("suffix", WRITERS)
def test_dates_are_not_numbers(save, suffix):
    days = [datetime.date(1955, 2, 28), None, datetime.date(2024, 3, 1)]
    moments = [datetime.datetime(2020, 1, 2, 3, 4, 5)] * 3
    path = save({"DAY": days, "AT": moments, "Y": [1, 2, 3]}, suffix)
    found = listed(bf.read_table(path))
    assert ([day and day.date() for day in found["DAY"]], found["AT"]) == (days, moments)
    with pytest.raises(bf.ButforError, match="dates or times"):
        bf.from_graph("DAY -> Y", path)


def test_stata_as_pandas_writes_it(tmp_path):
    size = pd.Categorical(["small", "large", None], ["small", "medium", "large"])
    pd.DataFrame({"dose": np.float32([0.1, 0.3, np.nan]), "size": size}).to_stata(tmp_path / "a.dta", write_index=False)
    frame = bf.read_table(tmp_path / "a.dta")
    assert listed(frame) == {"dose": [0.1, 0.3, None], "size": ["small", "large", None]}
    assert list(frame["size"].cat.categories) == ["small", "large"]


def test_any_display_of_a_stata_date(save):
    path = save({"day": [0.0, 366.0]}, "dta", variable_format={"day": "%tdDD/NN/CCYY"})
    assert list(bf.read_table(path).day) == [pd.Timestamp("1960-01-01"), pd.Timestamp("1961-01-01")]


def test_declared_and_tagged_missing_values(save):
    ranges = {"x": [{"lo": 90, "hi": 99}, -1], "s": ["zz"]}
    path = save(
        {"x": [1, 95, -1, 2], "s": ["a", "b", "zz", "a"]},
        "sav",
        {"x": {1: "a", 2: "b", 95: "c"}},
        missing_ranges=ranges,
    )
    assert listed(bf.read_table(path)) == {"x": ["a", None, None, "b"], "s": ["a", "b", None, "a"]}
    path = save({"x": [1, "a", 0]}, "dta", {"x": {0: "no", 1: "yes", "a": "lost"}}, missing_user_values={"x": ["a"]})
    assert listed(bf.read_table(path)) == {"x": ["yes", None, "no"]}


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        ({1: "low", 2: "mid", 3: "high", 99: "top"}, {}, ["high", "low", "mid", "top"]),
        ({1: "low", 2: "mid", 3: "high", 99: "Refused"}, {}, ["high", "low", "mid", None]),
        ({1: "low", 2: "mid", 3: "high", 99: "Refused"}, {"codes": "X"}, [3, 1, 2, None]),
        ({1: "low", 2: "mid", 3: "high"}, {"missing": 99}, ["high", "low", "mid", None]),
        ({1: "low", 2: "mid", 3: "high", 99: "weg"}, {"missing": "weg"}, ["high", "low", "mid", None]),
        ({1: "low", 3: "high", 99: "Don't know"}, {}, [3, 1, 2, None]),
        ({1: "low", 2: "2", 3: "high", 99: "Don't know"}, {}, [3, 1, 2, None]),
        ({1: "low", 3: "high", 99: "Don't know"}, {"labels": "x"}, ["high", "low", "2", "Don't know"]),
        ({99: "99 or more"}, {}, [3, 1, 2, 99]),
    ],
)
def test_value_labels(save, labels, options, expected):
    assert listed(bf.read_table(save({"x": [3, 1, 2, 99]}, "sav", {"x": labels}), **options)) == {"x": expected}


def test_a_sas_catalogue_beside_the_file(save, monkeypatch):
    path = save({"ARM": [2, 1]}, "xpt", variable_format={"ARM": "ARMF"})
    path.with_name("formats.sas7bcat").write_bytes(b"damaged")
    frame = bf.read_table(path)
    assert list(frame.ARM) == [2, 1] and "without their labels" in frame.attrs["notes"][0]
    catalogue = SimpleNamespace(value_labels={"ARMF": {1.0: "old", 2.0: "new"}})  # nothing here can write one
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda file: (None, catalogue))
    assert list(bf.read_table(path).ARM) == ["new", "old"]


RANDOM = np.random.default_rng(0)
QUIT = RANDOM.integers(2, size=120)
CODES = pd.DataFrame({"quit": QUIT, "mood": np.minimum(RANDOM.integers(1, 4, 120) + QUIT, 3)})
LABELS = {"quit": {0: "no", 1: "yes"}, "mood": {1: "poor", 2: "fair", 3: "good"}}


def test_a_labelled_file_fits_as_its_codes_do(save):
    path = save(CODES, "dta", LABELS)
    fitted = bf.from_graph("quit -> mood", path, quiet=True)
    assert (fitted.kinds["mood"].kind, fitted.states("mood")) == ("ordered", ("poor", "fair", "good"))
    assert fitted.units(path).prob(bf.variable("mood") >= "fair").value == pytest.approx(1.0 * (CODES.mood >= 2))
    kinds = {"mood": "continuous"}
    plain = bf.analyse(CODES, "quit -> mood", "quit", "mood", kinds=kinds).effect.value
    assert bf.analyse(path, "quit -> mood", "quit", "mood", kinds=kinds).effect.value == pytest.approx(plain)
    words = ["analyse", str(path), "-g", "quit -> mood", "-t", "quit", "-o", "mood"]
    assert "--codes 'mood'" in CliRunner().invoke(app, words).output
    assert CliRunner().invoke(app, [*words, "--codes", "mood"]).exit_code == 0


def test_a_model_takes_codes_or_labels_as_its_variables_do(save):
    @bf.model
    def numbered():
        bf.define("y", bf.sample("quit", bf.Bernoulli(0.5)) + bf.sample("mood", bf.Choice([1, 2, 3])))

    @bf.model
    def worded():
        bf.define("y", bf.sample("mood", bf.Choice(["good", "fair", "poor"])) == "good")

    path = save(CODES, "sav", LABELS)
    for data in (path, bf.read_table(path, codes="mood")):
        assert numbered.units(data).mean("y").value == pytest.approx(CODES.quit + CODES.mood)
    assert worded.units(path).mean("y").value == pytest.approx(1.0 * (CODES.mood == 3))


def test_a_transport_file_of_two_tables_is_refused(save):
    path = save(CODES, "xpt")
    path.write_bytes(path.read_bytes() + path.read_bytes()[240:])  # all but the library's own header, again
    with pytest.raises(bf.ButforError, match="several tables"):
        bf.read_table(path)


def test_damage_that_the_reader_would_not_report(save, monkeypatch):
    monkeypatch.undo()
    for suffix, labels, cut in (("dta", LABELS, 60), ("xpt", None, 80)):
        path = save(CODES.assign(extra=0.5), suffix, labels)
        path.write_bytes(path.read_bytes()[:-cut])
        with pytest.raises(bf.ButforError, match="cut short"):
            bf.read_table(path)
    path = save(CODES, "sav", LABELS)
    damaged = bytearray(path.read_bytes())
    damaged[182] = 127  # the first column is now text, with numbers for the keys of its labels
    path.write_bytes(damaged)
    with pytest.raises(bf.ButforError, match="Get a new copy"):
        bf.read_table(path)


@pytest.mark.parametrize("suffix", WRITERS)
def test_damage_and_size_are_refused(save, suffix, monkeypatch):
    path = save(CODES, suffix)
    whole = path.read_bytes()
    for damaged in (b"a,b\n1,2\n", whole[:100], whole[: len(whole) * 2 // 3 + 1]):
        path.write_bytes(damaged)
        with pytest.raises(bf.ButforError, match=r"that can be read|cut short"):
            bf.read_table(path)
    path.write_bytes(whole)
    monkeypatch.setattr(table_limits, "MAX_CELLS", 100)
    with pytest.raises(bf.ButforError, match="limit of 100 cells"):
        bf.read_table(path)
