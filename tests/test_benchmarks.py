import sys

import pytest

pytest.importorskip("resource", reason="the benchmarks need Unix")

from benchmarks import page
from benchmarks.__main__ import main
from benchmarks.rows import Limit, Ratio, Row, Suite
from benchmarks.running import Result
from benchmarks.suites import every_suite

JOBS = """
import time

def right(clock, shift=0):
    for _ in clock:
        with clock:
            clock.record(answer=clock.random.normal() + shift)

def wrong(clock):
    right(clock, 1)

def broken(clock):
    raise ValueError("no | good")

def endless(clock):
    time.sleep(60)
"""


def test_troubled_rows_are_reported_and_only_the_rows_that_ran_are_rewritten(tmp_path, monkeypatch):
    (tmp_path / "benchmark_jobs.py").write_text(JOBS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    import benchmark_jobs as jobs

    peers = {"NetworkX, right": jobs.right, "NetworkX, wrong": jobs.wrong, "y0": jobs.right}
    rows = [
        Row("bad.broken", "fails", jobs.broken),
        Row("bad.endless", "hangs", jobs.endless, patience=0.2),
        Row("bad.unfed", "needs a file", jobs.right, data="alarm.bif"),
        Row("good", "ends", jobs.right, peers=peers, tolerance=0.1),
    ]
    path, suites = tmp_path / "speed.md", [Suite("Trials", rows)]
    path.write_text(f"Method.\n{page.START}\n{page.END}\nProse.\n")
    options = ["--write", f"--peer=networkx={sys.executable}", f"--peer=y0={tmp_path / 'nothing'}"]
    assert main(options, suites, path) == 1
    before = path.read_text()
    for said in ("failed: ValueError: no / good", "stopped at 0.2 s", "needs alarm.bif", "did not start"):
        assert said in before
    assert [", wrong" in line for line in before.splitlines() if "apart" in line] == [True]

    assert main(["good", "--write", "--no-peers", "--seed=1"], suites, path) == 0
    after = path.read_text()
    assert after.startswith("Method.") and after.endswith("Prose.\n") and "NetworkX" not in after
    assert after.count("`good`") == 1 and "- Run 1:" in after and "- Run 2:" in after
    assert all(line in after for line in before.splitlines() if "`bad." in line)


def test_goals_are_judged_against_the_best_peer():
    def taking(*seconds):
        return Result("some", [{"seconds": one, "process": 9, "memory": 100} for one in seconds])

    row = Row("row", "work", print, goals=[Ratio("warm", 3), Ratio("first", 2), Limit("memory", 50)])
    own, *peers = page.lines_of(row, [taking(1, 0.1, 0.2, 0.9), taking(4, 0.5), taking(3, 2), taking()])
    assert own[-1] == "warm 3x: **short** at 2.5x; first 2x: met at 3.0x; memory under 50 MB: **short**"
    assert [cells[-2] for cells in peers] == ["2.5", "10", ""]


def test_every_row_has_its_own_name():
    names = [row.name for suite in every_suite() for row in (*suite.rows, *suite.averages)]
    assert len(names) == len(set(names))
