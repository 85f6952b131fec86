import csv
import io

import pandas as pd
import pytest

import butfor as bf
from butfor.io.tables import table_writer
from butfor.utils.files import require_writable

TEXTS = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "\t=1", "\r=1", "a;=1", "a\n=1", '";"=1', "-2+3"]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_no_text_becomes_a_formula_and_numbers_stay_numbers(tmp_path, delimiter):
    frame = pd.DataFrame({"change": -1.5, "=head": TEXTS, "kind": pd.Categorical(TEXTS), "mixed": "-3"})
    table_writer.write_table(frame, tmp_path / "out.csv")
    text = (tmp_path / "out.csv").read_bytes().decode("utf-8-sig")
    cells = {cell.strip() for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter) for cell in row}
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@")) and not cell.startswith(("-1.5", "-3"))]
    back = pd.read_csv(tmp_path / "out.csv")
    assert set(back["change"]) == {-1.5} and set(back["mixed"]) == {-3}
    assert [cell.replace("'", "") for cell in back["'=head"]] == TEXTS


def test_parquet_keeps_text_as_it_is(tmp_path):
    frame = pd.DataFrame({"=head": TEXTS})
    table_writer.write_table(frame, tmp_path / "out.parquet")
    assert list(bf.read_table(tmp_path / "out.parquet")["=head"]) == TEXTS


def test_an_interrupted_write_leaves_what_was_there(tmp_path, monkeypatch):
    def interrupt(series):
        raise KeyboardInterrupt

    (tmp_path / "out.csv").write_text("old")
    monkeypatch.setattr(table_writer, "_cells", interrupt)
    with pytest.raises(KeyboardInterrupt):
        table_writer.write_table(pd.DataFrame({"a": [1]}), tmp_path / "out.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_input_is_known_by_any_name(tmp_path):
    (tmp_path / "in.csv").write_text("a")
    (tmp_path / "link.csv").symlink_to(tmp_path / "in.csv")
    with pytest.raises(bf.ButforError, match="overwrite an input"):
        require_writable(tmp_path / "link.csv", [tmp_path / "in.csv"])
    with pytest.raises(bf.ButforError, match="Cannot write"):
        require_writable(tmp_path / "nowhere" / "out.csv")
