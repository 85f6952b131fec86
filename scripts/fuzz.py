"""Feeds seeded inputs to the parsers, under caps on memory and time, and lists those that misbehave.

    python scripts/fuzz.py {network,graph,question} [--first SEED] [--seconds CPU_SECONDS]

The tests run the first few hundred seeds of each.
"""

import argparse
import itertools
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from fuzzing.inputs import TARGETS, is_accepted

MOST_BYTES, MOST_SECONDS = 4 << 30, 10


def give_up(*_: object) -> None:
    raise RuntimeError(f"One input took over {MOST_SECONDS} s")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    signal.signal(signal.SIGPROF, give_up)
    warnings.simplefilter("error", RuntimeWarning)
    accepted, faults = 0, set()
    with tempfile.TemporaryDirectory() as folder:
        for seed in itertools.count(options.first):
            if time.process_time() > options.seconds:
                break
            signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
            try:
                accepted += is_accepted(options.target, seed, Path(folder))
            except Exception as error:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                if (fault := (type(error).__name__, frame.filename, frame.lineno)) not in faults:
                    newest = max(Path(folder).iterdir(), key=lambda path: path.stat().st_mtime_ns)
                    print(f"seed {seed}: {fault}: {str(error)[:200]}\n  {newest.read_bytes()[:200]!r}", flush=True)
                faults.add(fault)
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(f"{seed - options.first:,} inputs, {accepted:,} accepted, {len(faults)} kinds of fault")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
