import csv
import gzip
import io
import random

import numpy as np
import openpyxl
import pandas as pd
import pytest

import butfor as bf
from butfor.io.tables import table_limits

CLEAN = "age,weight,smoker\n31,70.5,yes\n45,,no\n52,-1.25,\n"
EXPECTED = {"age": [31, 45, 52], "weight": [70.5, None, -1.25], "smoker": ["yes", "no", None]}


def listed(frame):
    return {name: [None if pd.isna(cell) else cell for cell in frame[name]] for name in frame}


@pytest.fixture
def read(tmp_path):
    def reading(contents, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return bf.read_table(path, **options)

    return reading


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "quoted decimal commas": CLEAN.replace("70.5", '"70,5"').replace("-1.25", '"-1,25"'),
    "byte-order mark": "\ufeff" + CLEAN.replace("age", '"age"'),
    "mixed line ends": CLEAN.replace("yes\n", "yes\r\n").replace("no\n", "no\r"),
    "blank rows": "\n" + CLEAN.replace("yes\n", "yes\n\n  \n,,\n") + ",,\n\n",
    "title": "Study of weight, wave 2\n\n" + CLEAN,
    "padded title": "Study,,\n,,\n" + CLEAN,
    "rule": CLEAN.replace("smoker\n", "smoker\n-,-,\n"),
    "footnote": CLEAN + ",,\nSource: the clinic,,\n",
    "spaces": CLEAN.replace(",", " , ").replace("yes", "yes\xa0"),
    "spellings": CLEAN.replace("45,", "45,n/a").replace("25,", "25,NA"),
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "tagged gaps": CLEAN.replace("45,", "45,.a").replace("25,", "25,.R"),
    "units": CLEAN.replace("smoker\n", "smoker\nyears,kg,\n"),
    "one unit": CLEAN.replace("smoker\n", "smoker\n,[kg],-\n"),
    "joined files": CLEAN.replace("no\n", 'no\n\ufeff"Age",weight,Smoker\n'),
    "joined files with units": CLEAN.replace("no\n", "no\nage,weight,smoker\n").replace("smoker\n", "smoker\ny,kg,\n"),
    "Qualtrics": CLEAN.replace(
        "smoker\n", 'smoker\nAge?,"Weight,\nin kg?",Smoke?\n' + '"{""ImportId"":""Q""}",' * 3 + "\n"
    ),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_is_the_same_however_it_was_saved(read, form):
    assert listed(read(SAVED[form])) == EXPECTED


def test_random_tables_in_random_dialects(read):
    rng = random.Random(0)
    for _ in range(60):
        delimiter, mark = rng.choice([",.", ";,", ";.", "\t,", "\t."])
        choices = [[round(rng.gauss(9, 30), 2) for _ in range(9)], [0, 1], ["a b", "x, y", "p;q"]]
        table = {f"c{i}": rng.choices(rng.choice(choices[: 3 if i else 1]), k=12) for i in range(rng.randint(2, 5))}
        text = io.StringIO()
        text.write(rng.choice(["", "A title\n", "A title\n\n"]))
        rows = ([str(cell).replace(".", mark) for cell in row] for row in zip(*table.values(), strict=True))
        csv.writer(text, delimiter=delimiter).writerows([table, *rows])
        assert listed(read(text.getvalue())) == table, text.getvalue()


def test_workbooks_and_parquet(read):
    rows = [["Study"], [], [None, *EXPECTED], *([None, *row] for row in zip(*EXPECTED.values(), strict=True))]
    assert listed(read(workbook(data=rows), "a.xlsx")) == EXPECTED
    assert listed(read(pd.DataFrame(EXPECTED).to_parquet(), "a.parquet")) == EXPECTED
    two = workbook(about=[["Read me"]], data=rows)
    assert listed(read(two, "a.xlsx", sheet="data")) == EXPECTED
    assert listed(read(two, "a.xlsx", columns=EXPECTED)) == EXPECTED
    with pytest.raises(bf.ButforError, match="several sheets: 'about', 'data'"):
        read(two, "a.xlsx")
    with pytest.raises(bf.ButforError, match=r"(?s)'weight' has 'lost'.*sheet data, line 7"):
        read(workbook(data=[*rows, [None, 60, "lost", "no"]]), "a.xlsx")
    with pytest.raises(bf.ButforError, match="`sheet` has no meaning"):
        read(CLEAN, sheet="data")


def test_a_merged_label_belongs_to_all_its_rows(read):
    book, file = openpyxl.load_workbook(io.BytesIO(workbook(data=[["arm", "y"], ["a", 1], [None, 2]]))), io.BytesIO()
    book["data"].merge_cells("A2:A3")
    book.save(file)
    assert list(read(file.getvalue(), "a.xlsx").arm) == ["a", "a"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["T", "F"], ["T", "F"]),
        (["007", "12"], ["007", "12"]),
        (["9007199254740993", ""], ["9007199254740993", None]),
        (["None", "Mild", "NA"], ["None", "Mild", None]),
        (["None", "2", "-"], [None, 2, None]),
        (["TRUE", "false", ""], [True, False, None]),
        (['"1,234.5"', '"2,000"', "+3"], [1234.5, 2000, 3]),
        (["1 234", "\N{MINUS SIGN}2", "1e3"], [1234, -2, 1000]),
        (["0.30000000000000004", "1.234"], [0.1 + 0.2, 1.234]),
        (["#1", "'a'"], ["#1", "'a'"]),
        ([".c", ".py", "."], [".c", ".py", None]),
        (["a b", "a\xa0b", "a  b\u200b", "c  d", "e\u0301"], ["a b", "a b", "a b", "c  d", "é"]),
    ],
)
def test_cells_keep_their_meaning(read, cells, expected):
    frame = read("id,x\n" + "".join(f"{at},{cell}\n" for at, cell in enumerate(cells)))
    assert listed(frame)["x"] == expected


LONG = "a,b\n" + "1,2.5\n" * 30_000
REFUSED = {
    "a late word": (LONG + "1,oops\n", r"'b' has 'oops', among numbers.*line 30002"),
    "a late long row": (LONG + "1,2,3\n", "Line 30002 has 3 cells"),
    "a short row": ("a,b,c\n1,2\n4,5,6\n7,8,9\n", "Line 2 has 2 cells"),
    "a long last row": ("a,b\n1,2\n3,4,5\n", "Line [23] has . cells|line 3"),
    "a short header": ("a,b\nr,x,y\ns,x,z\nt,y,z\n", "header on line 1 has 2"),
    "no header": ("1,2.5,x\n3,4.5,y\n5,6,z\n", "looks like a row of data"),
    "equal names": ("a,b,a \n1,2,3\n", "several columns called 'a'"),
    "thousands or not": ('a,b\n1,"1,234"\n2,7\n', r"'1,234', whose mark.*line 2"),
    "points among semicolons": ("a;b\n1;1.234\n2;7\n", "'1.234', whose mark"),
    "two marks": ("a;b\n1;1,5\n2;2.5\n3;4,5\n", r"'2.5', though.*line 3"),
    "North America": ("a,b\n1,EU\n2,NA\n3,AS\n", "'NA', which may be a missing value"),
    "units": ("a,b\n1,12%\n2,15%\n", "'12%', a number with a unit"),
    "a total": ("a,b\nx,1\ny,2\nTotal,3\n", "marked 'Total'"),
    "an open quote": ('a,b\n1,"x\n2,y\n3,z\n', "quotation mark.*line 2"),
    "another encoding": ("a,b\n1,x\n2,é\n".encode("cp1252"), "not UTF-8.*line 3"),
    "accounts": ("a,b\n1,(2.5)\n2,(2.5)\n3,4\n", r"'\(2.5\)', which may be a negative number"),
    "questions": ("arm,joins\nWhich arm?,Will you join?\n" + "old,no\nnew,yes\n" * 9, "Line 2 looks like a second row"),
    "one question": ("id,arm\n,Response\n" + "1,old\n2,new\n" * 9, "second row of the header.*'Response'"),
    "units or a row": (
        "id,mass\nname,kg\np1,70\np2,81\n",
        "second row of the header.*'kg', among numbers.*first_row=3",
    ),
    "only a header": ("a,b\n", "no rows"),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_what_is_in_doubt_is_refused_by_name(read, fault):
    contents, message = REFUSED[fault]
    with pytest.raises(bf.ButforError, match=f"(?s){message}"):
        read(contents)


def test_options_settle_the_doubts(read):
    assert list(read(REFUSED["thousands or not"][0], decimal=".").b) == [1234, 7]
    assert list(read(REFUSED["thousands or not"][0], decimal=",").b) == [1.234, 7]
    assert list(read(REFUSED["North America"][0], labels="b").b) == ["EU", "NA", "AS"]
    assert list(read(REFUSED["North America"][0], missing="NA").b.isna()) == [False, True, False]
    assert list(read(REFUSED["another encoding"][0], encoding="cp1252").b) == ["x", "é"]
    assert list(read(REFUSED["units"][0], columns="a")) == ["a"]
    assert list(read(REFUSED["questions"][0], first_row=3).arm) == ["old", "new"] * 9
    assert len(read(REFUSED["questions"][0], first_row=2)) == 19
    assert list(read(REFUSED["units or a row"][0], first_row=3).mass) == [70, 81]
    assert listed(read(REFUSED["units or a row"][0], missing={"Mass": "kg"}))["mass"] == [None, 70, 81]
    assert list(read("2019,2020\n1,2\n", header=1)) == ["2019", "2020"]


def test_each_column_has_its_own_decimal_mark(read):
    text = "a;b;c\n1,5;2.25;1,250\n3;4.5;2\n"
    assert listed(read(text, columns=["a", "b"])) == {"a": [1.5, 3], "b": [2.25, 4.5]}
    with pytest.raises(bf.ButforError, match="'1,250', whose mark"):
        read(text)
    assert listed(read(text, decimal=",")) == {"a": [1.5, 3], "b": [2.25, 4.5], "c": [1.25, 2]}


def test_a_survey_with_its_options_under_its_questions(read):
    text = "Respondent ID,Age?,Pets?,\n,Open-Ended Response,Cat,Dog\n11,30,Cat,\n12,41,,Dog\n"
    assert listed(read(text)) == {
        "Respondent ID": [11, 12],
        "Age?": [30, 41],
        "Pets?: Cat": ["Cat", None],
        "Pets?: Dog": [None, "Dog"],
    }


@pytest.mark.parametrize(
    "text",
    [
        "treated,died\ntreated,died\ntreated,lived\ncontrol,died\n",
        "control\ncontrol\ncase\n",
        "name,town\nAnn,Ely\nBo,Rye\nCy,Hove\n",
        "id,mass\np1,missing\np2,70\np3,81\n",
        "id,arm\np0,rare\n" + "".join(f"p{at},usual\n" for at in range(1, 30)),
    ],
)
def test_rows_that_only_resemble_a_header_are_kept(read, text):
    assert len(read(text)) == text.count("\n") - 1


def test_a_code_is_a_gap_only_where_it_is_said_to_be(read):
    frame = read("age,mood\n99,99.0\n40,2.0\n", missing={"mood": 99})
    assert listed(frame) == {"age": [99, 40], "mood": [None, 2]}
    with pytest.raises(bf.ButforError, match="no column 'mod'"):
        read("age,mood\n1,2\n", missing={"mod": 99})


def test_only_a_named_index_of_a_parquet_file_is_a_column(read):
    frame = pd.DataFrame({"x": [1, 2, 3]}, index=[4, 9, 2])
    assert listed(read(frame.to_parquet(), "a.parquet")) == {"x": [1, 2, 3]}
    assert list(read(frame.rename_axis("id").to_parquet(), "a.parquet").id) == [4, 9, 2]


def test_what_was_left_out_is_noted(read):
    assert read(SAVED["padded title"]).attrs["notes"] == ["Line 1 was left out as a title: 'Study'."]


def test_a_name_is_only_a_name(read):
    read("a,b\n1,2\n", "x1.csv")
    assert list(read("a,b\n3,4\n", "x[1]');.csv").a) == [3]


def test_limits(read, monkeypatch):
    monkeypatch.setattr(table_limits, "MAX_CELLS", 1000)
    with pytest.raises(bf.ButforError, match="limit of 1,000 cells"):
        read(LONG)
    monkeypatch.setattr(table_limits, "MAX_FILE_BYTES", 10_000)
    with pytest.raises(bf.ButforError, match="limit of 10,000 bytes"):
        read(gzip.compress(LONG.encode()))


def test_a_model_reads_a_file_by_its_own_states(tmp_path):
    @bf.model
    def regions():
        region = bf.sample("region", bf.Choice(["NA", "EU"]))
        bf.define("west", region == "NA")

    (tmp_path / "rows.csv").write_text("region;remark\nNA;1\nEU;2\nN/A;three\n")
    np.testing.assert_allclose(regions.units(tmp_path / "rows.csv").mean("west").value, [1, 0, 0.5])
