"""Compare butfor with quadrature on random problems that are hard to sample: `python scripts/hard_hunt.py 0 100`.

It fails unless 95% of the answers are within two standard errors, none is beyond six, and under 2% are refused.
"""

import argparse
import functools
import multiprocessing
import statistics
import sys
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from hunt.hard.judging import Tally, trial
from hunt.hard.problems import KINDS

COLUMNS = ["problems", "dropped", "questions", "answers", "exact", "within 2", "beyond 6", "refused", "crashed"]


def line(name: str, tally: Tally) -> str:
    cells = [tally.problems, tally.dropped, tally.questions, tally.answers, tally.exact]
    cells += [f"{tally.within / max(tally.answers, 1):.1%}", tally.beyond]
    cells += [f"{tally.refused / max(tally.questions, 1):.1%}", tally.crashed]
    cells += [f"{sum(tally.seconds):.1f}", f"{statistics.median(tally.seconds or [0]):.2f}"]
    return f"{name:9}" + "".join(f"{cell:>10}" for cell in cells)


def summarise(trials: list) -> None:
    print(" " * 9 + "".join(f"{column:>10}" for column in [*COLUMNS, "seconds", "median"]))
    for kind in KINDS:
        if own := [one for one in trials if one.kind == kind]:
            print(line(kind, Tally(own)))
    print(line("all", Tally(trials)))
    times = sorted(((outcome.seconds, one.seed, one.kind) for one in trials for outcome in one.outcomes), reverse=True)
    print("slowest:", ", ".join(f"{seconds:.1f} s (seed {seed}, {kind})" for seconds, seed, kind in times[:5]))
    print(f"making and solving the problems took {sum(one.oracle_seconds for one in trials):.1f} s")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed; each seed is one problem")
    parser.add_argument("stop", type=int, help="the seed after the last")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to use")
    parser.add_argument("--kind", choices=KINDS, help="make every problem of this kind")
    arguments, trials = parser.parse_args(), []
    with ExitStack() as stack:
        stack.callback(summarise, trials)  # an interrupted hunt still reports
        each = map
        if arguments.jobs > 1:  # JAX cannot be forked
            each = stack.enter_context(multiprocessing.get_context("spawn").Pool(arguments.jobs)).imap
        for found in each(functools.partial(trial, kind=arguments.kind), range(arguments.first, arguments.stop)):
            trials.append(found)
            for report in Tally([found]).reports:
                print(report, flush=True)
    return int(not Tally(trials).passes)


if __name__ == "__main__":
    sys.exit(main())
