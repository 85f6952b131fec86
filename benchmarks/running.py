"""Runs a row: each library's job in a process of its own, with a patience, and then the comparison of answers."""

import contextlib
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from benchmarks.clock import TURNS
from benchmarks.peers import Environments, Unavailable
from benchmarks.rows import Figure, Job, Row

ROOT = Path(__file__).resolve().parent.parent
UNWANTED = ("OPENBLAS_", "PYTHONDONTWRITEBYTECODE", "PYTHONOPTIMIZE", "JAX_COMPILATION_CACHE_DIR")
ENTRY = "import sys; from benchmarks.clock import main; main(sys.argv[1])"


@dataclass(frozen=True)
class Result:
    library: str
    turns: list[dict] = field(default_factory=list)
    trouble: str = ""  # why there are no turns, or fewer than were asked for
    failed: bool = False

    def figure(self, figure: Figure) -> float | None:
        if not self.turns:
            return None
        if figure == "memory":
            return max(turn["memory"] for turn in self.turns)
        if self.turns[0].get("is_command"):
            return statistics.median(turn["process"] for turn in self.turns) if figure == "process" else None
        if figure == "warm":
            return statistics.median(turn["seconds"] for turn in self.turns[1:]) if self.turns[1:] else None
        return self.turns[0]["process" if figure == "process" else "seconds"]


@dataclass
class Runner:
    environments: Environments | None  # without them, peers are left out
    data: Path | None = None
    seed: int = 0
    patience: float = 1  # multiplies each row's
    deadline: float = math.inf
    in_cpu_time: bool = False

    def run(self, row: Row) -> list[Result]:
        """butfor's result, and then its peers'."""
        data = None
        if row.data and not (self.data and (data := next(self.data.resolve().rglob(row.data), None))):
            return [Result("butfor", trouble=f"not run: it needs {row.data} under --data")]
        with tempfile.TemporaryDirectory() as scratch:

            def attempt(library: str, python: str, job: Job, patience: float) -> Result:
                return self._attempt(library, python, job, row, data, Path(scratch), patience * self.patience)

            if row.prepare and (prepared := attempt("butfor", sys.executable, row.prepare, 60)).trouble:
                return [prepared]
            results = [own := attempt("butfor", sys.executable, row.job, row.patience)]
            for label, job in row.peers.items() if self.environments and own.turns else ():
                name, comma, way = label.partition(",")
                try:
                    python, version = self.environments.find(name)
                except Unavailable as reason:
                    results.append(Result(label, trouble=f"not run: {reason}"))
                    continue
                peer = attempt(f"{name} {version}{comma}{way}", python, job, row.peer_patience)
                results.append(compared(own, peer, row.tolerance))
        return results

    def _attempt(
        self, library: str, python: str, job: Job, row: Row, data: Path | None, folder: Path, patience: float
    ) -> Result:
        if (patience := min(patience, self.deadline - time.time())) <= 0:
            return Result(library, trouble="not run: out of time")
        (folder / TURNS).write_text("")
        settings = {"seed": self.seed, "calls": row.calls, "enough": row.enough, "data": data and str(data)}
        settings["started"] = None if self.in_cpu_time else time.time()
        order = json.dumps([job.__module__, job.__name__, row.arguments, settings])
        status, printed = execute([python, "-c", ENTRY, order], folder, patience)
        turns = [json.loads(line) for line in (folder / TURNS).read_text().split("\n")[:-1]]
        if turns and "skipped" in turns[-1]:
            return Result(library, trouble=f"not run: {turns[-1]['skipped']}")
        if status is None:
            return Result(library, turns, f"stopped at {patience:.3g} s" + f", after call {len(turns)}" * bool(turns))
        if status:
            print(printed[-3000:], file=sys.stderr)
            reason = signal.Signals(-status).name if status < 0 else printed.strip().rpartition("\n")[2][:80]
            return Result(library, trouble=f"failed: {reason}", failed=True)
        return Result(library, turns)


def execute(command: list[str], folder: Path, patience: float) -> tuple[int | None, str]:
    """The exit status, or None if patience ran out, and what was printed. Nothing that it started is left running."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(UNWANTED)}
    environment["PYTHONPATH"] = os.pathsep.join(
        [str(ROOT), str(ROOT / "src"), *filter(None, [os.getenv("PYTHONPATH")])]
    )
    environment["PYTENSOR_FLAGS"] = f"base_compiledir={folder / 'compiled'}"  # no cache from an earlier row
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log, process_group=0)
        try:
            status = process.wait(patience)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        return status, log.read()


def compared(own: Result, peer: Result, tolerance: float | None) -> Result:
    """The peer's result, which has no figures if its answers are not butfor's. It may give only the first of them."""
    for ours, theirs in zip(own.turns, peer.turns, strict=False) if tolerance is not None else ():
        answer = np.ravel(theirs["answer"]).astype(float)
        gap = np.abs(np.ravel(ours["answer"])[: len(answer)] - answer).max()
        if not gap <= tolerance:
            return replace(peer, turns=[], trouble=f"failed: its answer and butfor's are {gap:.2g} apart", failed=True)
    return peer
