"""The pool: order, nesting, stopping, and answers that do not depend on the number of cores."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import butfor as bf
from butfor.utils.workers import checkpoint, in_parallel, threads


@pytest.fixture(params=[1, 16])
def cores(request, monkeypatch):
    monkeypatch.setattr(threads, "cores", lambda: request.param)
    return request.param


def test_every_core_is_used_and_results_keep_their_order(cores):
    together = threading.Barrier(cores, timeout=60)
    assert list(in_parallel(lambda item: (together.wait(), item)[1], range(3 * cores))) == list(range(3 * cores))


def test_nested_jobs_neither_deadlock_nor_add_threads(cores):
    used = set()

    def total(depth):
        used.add(threading.current_thread())
        return sum(in_parallel(total, [depth - 1] * 5)) if depth else 1

    assert sum(in_parallel(total, [3] * 20)) == 20 * 5**3
    assert len(used) <= cores


def test_items_are_taken_only_as_results_are_used(cores):
    taken = []
    results = in_parallel(abs, (taken.append(item) or item for item in range(10_000)))
    assert next(results) == 0
    assert len(taken) <= 2 * cores
    results.close()


def test_the_first_error_is_raised_and_the_other_calls_stop(monkeypatch):
    monkeypatch.setattr(threads, "cores", lambda: 2)
    started, stopped = threading.Event(), threading.Event()

    def work(item):
        if item == 0:
            started.wait(60)
            raise ValueError("first")
        try:
            started.set()
            while True:
                checkpoint()
        finally:
            stopped.set()

    with pytest.raises(ValueError, match="first"):
        list(in_parallel(work, range(2)))
    assert stopped.wait(60)


def test_blas_has_one_thread_within_a_job_and_the_users_setting_after_it():
    def counts(_=None):
        return {found["num_threads"] for found in threadpool_info() if "numpy" in found["filepath"]}

    with threadpool_limits(2):
        before = counts()
        assert all(found <= {1} for found in in_parallel(counts, range(2)))
        assert counts() == before
        with pytest.raises(bf.ButforError) as refusal:  # whose traceback must keep no job open
            bf.model(lambda: bf.sample("x", bf.Normal(0, bf.sample("s", bf.Normal(0, 1))))).draw(200_000)
        assert refusal.tb and counts() == before


@bf.model
def sharp():
    level = bf.sample("level", bf.Normal(0, 1), shape=20)
    bf.sample("seen", bf.Normal(level, 0.3), shape=20)
    bf.define("total", level.sum())


@bf.model
def vote():
    bf.define("passed", sum(bf.sample(f"v{at}", bf.Bernoulli(0.5)) for at in range(7)) > 3)


def test_answers_do_not_depend_on_the_number_of_cores(monkeypatch, by_smc):
    monkeypatch.setattr("butfor.analysis.actual_causes.trials._LONGEST_BATCH", 4)
    total, passed = bf.variables("total passed")

    def answers(count):
        monkeypatch.setattr(threads, "cores", lambda: count)
        moved = sharp.given(seen=np.ones(20)).mean(total, method="sample")
        assert moved.method == "smc"
        assert moved.value == pytest.approx(20 / 1.09, abs=5 * moved.stderr)
        causes = vote.given({f"v{at}": 1 for at in range(7)}).actual_causes(passed == 1)
        assert len(causes) == 35  # any four of the seven
        drawn = sharp.draw(100_000, total)[total]
        return moved.value, moved.stderr, drawn.tobytes(), [cause.cause for cause in causes]

    assert answers(1) == answers(16)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="it needs a CPU affinity")
@pytest.mark.slow
def test_compiled_sums_are_the_same_when_the_process_is_held_to_one_core():
    """XLA counts the cores for itself, so a mock would not show this."""
    code = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
        "import butfor as bf; from butfor.utils.workers import cores\n"
        "model = bf.model(lambda: bf.sample('y', bf.Normal(bf.sample('x', bf.Normal(0, 1), shape=3).prod(), 1)))\n"
        "print(cores(), model.given(y=1.0).mean('x', samples=10**6).value.tolist())"
    )
    held = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=170, check=True)
    model = bf.model(lambda: bf.sample("y", bf.Normal(bf.sample("x", bf.Normal(0, 1), shape=3).prod(), 1)))
    assert held.stdout == f"1 {model.given(y=1.0).mean('x', samples=10**6).value.tolist()}\n"
