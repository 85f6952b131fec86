"""The process that does one job. It runs in the peers' environments too, so it needs only NumPy.

A job is a function of a clock:

    for turn in clock:
        question = clock.random.normal()  # a new one each turn, and the same for every library
        with clock:
            answer = ask(question)
        assert is_right(answer)  # or clock.record(answer=answer), to hold it against the other libraries'
"""

import gc
import importlib
import json
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np

TURNS = "turns.jsonl"


class Skipped(Exception):
    """This machine cannot do the job."""


class Clock:
    def __init__(self, seed: int, calls: int, enough: float, data: str | None, started: float | None) -> None:
        """`started` is when the process was, on the wall clock. Without it, times are CPU times."""
        origin = time.perf_counter() - (time.time() - (started or 0))
        self.random, self.data = np.random.default_rng(seed), data and Path(data)
        self._calls, self._enough = calls, enough
        self._age = cpu_seconds if started is None else lambda: time.perf_counter() - origin
        self._turn: dict[str, Any] = {}
        self.gauge, self.remark = peak_megabytes, ""  # for a job on a device: its memory, and its name

    def __iter__(self) -> Iterator[int]:
        """Each turn is saved once its checks have passed, as a later one may never end."""
        spent = 0.0
        for turn in range(self._calls):
            self._turn = {}
            yield turn
            save({"memory": self.gauge(), "remark": self.remark} | self._turn)
            spent += self._seconds if turn else 0
            if spent >= self._enough:
                return

    def __enter__(self) -> Self:
        self._start = self._age()
        return self

    def __exit__(self, *_: object) -> None:
        self._seconds = self._age() - self._start
        self.record(seconds=self._seconds, process=self._start + self._seconds)

    def record(self, **facts: Any) -> None:
        """Give this turn an `answer` to compare, or a `note` to show."""
        self._turn |= facts

    def scale(self, factor: float) -> None:
        """Count this turn as `factor` times its length, to bring it to a stated amount of work."""
        self.record(seconds=self._seconds * factor)

    def command(self, *arguments: object) -> str:
        """Time butfor's command line, which is a whole process every time, and give what it printed."""
        with self:
            printed = subprocess.check_output([sys.executable, "-m", "butfor", *map(str, arguments)], text=True)
        self.record(process=self._seconds, is_command=True)
        return printed


def cpu_seconds() -> float:
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def peak_megabytes() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return max(usage.ru_maxrss for usage in usages) / (2**20 if sys.platform == "darwin" else 2**10)


def save(facts: dict[str, Any]) -> None:
    with open(TURNS, "a") as file:
        print(json.dumps(facts, default=lambda value: np.asarray(value).tolist()), file=file)


def main(order: str) -> None:
    module, name, arguments, settings = json.loads(order)
    try:
        getattr(importlib.import_module(module), name)(Clock(**settings), *arguments)
    except Skipped as reason:
        save({"skipped": str(reason)})
    gc.freeze()  # so that Python ends without searching everything that was imported
