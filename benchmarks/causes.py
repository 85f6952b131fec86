"""Times the search for all actual causes of a unanimous vote, beside the actualcauses package.

    python benchmarks/causes.py [--peers PYTHON] [--voters 11 21] [--patience 30]

PYTHON has actualcauses installed. Both of its exact searches are timed, on its plain and its vectorised model, and
the fastest counts. Calls are warm and alternate between a vote won and a vote lost. Every cause is read and checked.
"""

import argparse
import itertools
import math
import statistics
import subprocess
import time
from collections.abc import Callable

Search = Callable[[int], list[frozenset[str]]]  # from the value of every vote to the causes
PEER_WAYS = ("MBS plain", "MBS vectorised", "ISI plain", "ISI vectorised")
REPEAT_FOR = 2.0  # seconds


def with_butfor(names: list[str]) -> Search:
    import butfor as bf

    @bf.model
    def election():
        votes = [bf.sample(name, bf.Bernoulli(0.5)) for name in names]
        bf.define("won", int(sum(votes) > len(names) // 2))

    def search(vote: int) -> list[frozenset[str]]:
        found = election.given(dict.fromkeys(names, vote)).actual_causes({"won": vote})
        assert found.complete
        return [frozenset(one.cause) for one in found]

    election.given(dict.fromkeys(names, 1)).actual_causes({"won": 1}, budget=1)
    return search


def with_peer(names: list[str], way: str) -> Search:
    from actualcauses import SCM, BaseNumpyModel, SystemModel

    variables, half = [*names, "won"], len(names) // 2

    class Plain(SystemModel):
        def __call__(self, u, e=()):
            forced = dict(e)
            votes = [forced.get(name, vote) for name, vote in zip(names, u, strict=True)]
            return [*votes, int(sum(votes) > half)]

    class Vectorised(BaseNumpyModel):
        def simulate(self, u):
            for name, vote in zip(names, u, strict=True):
                self[name] = vote
            self["won"] = self.S[:, :-1].sum(axis=1) > half

    def search(vote: int) -> list[frozenset[str]]:
        if "plain" in way:
            system = Plain(phi=lambda state: int(state[-1] == vote), psi=sum)
        else:
            system = Vectorised(variables, phi=lambda states: (states[:, -1] == vote).astype(int))
        graph = {name: [] for name in names} | {"won": names}
        model = SCM(V=variables, U=names, D=(0, 1), u=[vote] * len(names), model=system, dag=graph)
        model.find_causes(**({"ISI": True} if "ISI" in way else {"beam_size": -1, "max_steps": -1}))
        return [frozenset(cause) for cause in model.causes]

    return search


def timed(search: Search, names: list[str]) -> float:
    expected = set(map(frozenset, itertools.combinations(names, len(names) // 2 + 1)))
    times: list[float] = []
    while sum(times) < REPEAT_FOR:
        start = time.perf_counter()
        causes = search(1 - len(times) % 2)
        times.append(time.perf_counter() - start)
        assert len(causes) == len(expected) and set(causes) == expected
    return statistics.median(times)


def time_peer(python: str, voters: int, way: str, patience: float) -> float:
    command = [python, __file__, "--voters", str(voters), "--as-peer", way]
    try:
        return float(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=patience).stdout)
    except subprocess.TimeoutExpired:
        return math.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", metavar="PYTHON")
    parser.add_argument("--voters", type=int, nargs="+", default=[11, 21], help="odd numbers")
    parser.add_argument("--patience", type=float, default=30, help="seconds before a peer's search is given up")
    parser.add_argument("--as-peer", choices=PEER_WAYS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.as_peer:
        print("| voters | causes | butfor (s) | actualcauses (s) | its best way | ratio |\n|" + " --- |" * 6)
    ways = PEER_WAYS
    for voters in options.voters:
        names = [f"v{number}" for number in range(voters)]
        if options.as_peer:
            print(timed(with_peer(names, options.as_peer), names))
            return
        own, peer = timed(with_butfor(names), names), ["", "", ""]
        if options.peers:
            best, way = math.inf, ways[0]
            for other in ways:  # once one way has finished, a slower one need not
                patience = min(options.patience, 1.5 * best + 2 * REPEAT_FOR)
                if (seconds := time_peer(options.peers, voters, other, patience)) < best:
                    best, way = seconds, other
            above, best = "> " * math.isinf(best), min(best, options.patience)
            peer, ways = [f"{above}{best:.3g}", way, f"{above}{best / own:,.0f}"], (way,)  # the rest only fall behind
        print(
            "|", " | ".join([str(voters), f"{math.comb(voters, voters // 2):,}", f"{own:.3g}", *peer]), "|", flush=True
        )


if __name__ == "__main__":
    main()
