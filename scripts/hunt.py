"""Compare butfor with a brute-force interpreter on random programs and stories: `python scripts/hunt.py 0 100`."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from hunt.judging import Tally, hunt


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed; each seed is one program")
    parser.add_argument("stop", type=int, help="the seed after the last")
    parser.add_argument("--stories", type=int, default=24, help="how many to tell of each program")
    arguments, tally, faults = parser.parse_args(), Tally(), 0
    try:
        for seed in range(arguments.first, arguments.stop):
            hunt(seed, arguments.stories, tally)
            faults += len(tally.faults)
            while tally.faults:
                print(tally.faults.pop(0), flush=True)
    finally:  # an interrupted hunt still reports
        for name, count in sorted(tally.counts.items()):
            print(f"{count:9,}  {name}")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
