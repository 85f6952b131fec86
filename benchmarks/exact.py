"""Times the exact engine beside pyAgrum and memo, on freshly drawn questions, and checks that the answers agree.

python benchmarks/exact.py NETWORK_FOLDER --peers PYTHON [--row posterior|do|units|others|restaurants|chain|first]

The folder holds the networks of the bnlearn repository as BIF. PYTHON has pyagrum and memo-lang, and runs
exact_peers.py. pyAgrum gets one thread, which suits small questions best, and the quickest of its ways counts.
"""

import argparse
import gzip
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

MAIN = ["alarm", "hepar2", "win95pts", "andes", "pigs", "munin1", "link"]
WARM_UP, TIMED = 200, 200  # questions
ROWS, COLUMNS, FRAMES = 10_000, 20, 3
MOST_SECONDS, SECONDS_FOR_QUESTIONS = 45, 4  # for one process of a peer's
TOLERANCE = 2e-4  # both peers read or compute in single precision

FIRST_ANSWER = """
import time
from butfor import Bernoulli, model, sample
start = time.perf_counter()
@model
def fork():
    z = sample("z", Bernoulli(0.5))
    sample("a", Bernoulli(0.5 if z else 0.9))
    sample("b", Bernoulli(0.1 if z else 0.7))
answer = fork.given(b=1).prob("a").value
print([time.perf_counter() - start, answer])
"""


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


class Bench:
    def __init__(self, options, scratch):
        self.options, self.scratch = options, scratch
        self.random = np.random.default_rng(options.seed)

    def peer_lines(self, job, seconds, **details):
        """What the peer prints before it ends or runs out of time."""
        command = [self.options.peers, Path(__file__).with_name("exact_peers.py"), job]
        try:
            output = subprocess.check_output(command, input=json.dumps(details).encode(), timeout=seconds)
        except subprocess.TimeoutExpired as late:
            output = late.output or b""
        return [found for line in output.split(b"\n")[:-1] if (found := json.loads(line))]

    def peer(self, job, **details):
        return next(iter(self.peer_lines(job, MOST_SECONDS, **details)), None)

    def network(self, name):
        """The nodes, the model, the seconds to load it, and its file without compression."""
        import butfor as bf
        from butfor.networks import read_network

        path = next(self.options.folder.glob(f"{name}.bif*"))
        if path.suffix == ".gz":
            text, path = gzip.decompress(path.read_bytes()), self.scratch / path.stem
            path.write_bytes(text)
        nodes = read_network(path)
        seconds, model = timed(bf.load, path)
        return nodes, model, seconds, str(path)

    def units_of(self, nodes, count, done=None):
        """Each variable's state in some units, drawn by no library under test. `done` has one state for each, or -1."""
        states = {}
        for node in nodes:
            totals = node.table[tuple(states[parent] for parent in node.parents)].cumsum(axis=-1)
            drawn = (totals <= self.random.random((count, 1)) * totals[..., -1:]).sum(axis=-1)
            states[node.name] = drawn if done is None else np.where(done[node.name] < 0, drawn, done[node.name])
        return states

    def questions(self, nodes, count, is_causal):
        """A target, five observed variables, and perhaps one that is set. The evidence is always possible."""
        chosen = [[nodes[at] for at in self.random.permutation(len(nodes))[:7]] for _ in range(count)]
        done = {node.name: np.full(count, -1) for node in nodes}
        for row, own in enumerate(chosen if is_causal else ()):
            done[own[-1].name][row] = self.random.integers(len(own[-1].states))
        states = self.units_of(nodes, count, done)
        return [
            {
                "target": own[0].name,
                "given": {node.name: node.states[states[node.name][row]] for node in own[1:6]},
                "do": {node.name: node.states[states[node.name][row]] for node in own[-1:] if is_causal},
            }
            for row, own in enumerate(chosen)
        ]

    def on_networks(self, names, is_causal=False, warm_up=WARM_UP, count=TIMED):
        print("             median, ms            mean, ms          slowest, ms      load, s   first answer, ms")
        print("           ours  peer ratio     ours   peer ratio     ours    peer   ours  peer     ours    peer")
        ratios = []
        for name in names:
            nodes, model, load, path = self.network(name)
            questions = self.questions(nodes, warm_up + count, is_causal)

            def ask(question, model=model):
                world = model.do(question["do"]) if is_causal else model
                return world.given(question["given"]).table(question["target"], method="exact").values

            times, answers = zip(*[timed(ask, question) for question in questions], strict=True)
            first, times, answers = times[0], times[warm_up:], answers[warm_up:]
            ours = summary(times)
            details = {"path": path, "questions": questions[warm_up:], "warm_up": questions[:10]}
            ways = [self.peer_lines("questions", SECONDS_FOR_QUESTIONS, way=way, **details) for way in range(2)]
            if not (reached := max(map(len, ways))):
                print(f"{name:<10}{ours[0]:5.2f} (mean {ours[1]:.2f}, slowest {ours[2]:.1f}); pyAgrum gave no answer")
                continue
            for way in ways:
                for answer, theirs in zip(answers, way, strict=False):
                    agree(answer, theirs["answers"][0])
            # Where pyAgrum ran out of time, both are judged on the questions that it finished.
            ours, ways = summary(times[:reached]), [way for way in ways if len(way) == reached]
            peer = np.min([summary([one["times"] for one in way]) for way in ways], axis=0)
            peer_first, peer_load = (min(way[0][key] for way in ways) for key in ("first", "load"))
            ratios.append(peer[:2] / ours[:2])
            print(
                f"{name:<10}{ours[0]:5.2f} {peer[0]:5.2f} {ratios[-1][0]:4.1f}x  {ours[1]:7.2f}{peer[1]:7.2f} "
                f"{ratios[-1][1]:4.1f}x  {ours[2]:7.1f} {peer[2]:7.1f}  {load:5.2f} {peer_load:5.2f}  "
                f"{1e3 * first:7.1f} {1e3 * peer_first:7.1f}" + f"  ({reached} questions)" * (reached < count)
            )
        if not ratios:
            return
        medians, means = np.exp(np.log(ratios).mean(axis=0))
        print(f"geometric mean: {medians:.1f}x on medians, {means:.1f}x on means; least {np.min(ratios):.1f}x")

    def posterior(self):
        """A new posterior: one target, five observed. Goal: 2x, nowhere slower."""
        self.on_networks(self.options.network or MAIN)

    def do(self):
        """The same after setting one variable. Goal: 3x."""
        self.on_networks(self.options.network or MAIN, is_causal=True, warm_up=WARM_UP // 2, count=TIMED // 2)

    def others(self):
        """A new posterior on the other networks in the folder."""
        names = sorted({path.name.partition(".")[0] for path in self.options.folder.glob("*.bif*")} - set(MAIN))
        self.on_networks(self.options.network or names, count=TIMED // 2)

    def units(self):
        """10,000 rows of 20 columns. Goal: 30x. pyAgrum's loop over distinct rows is scaled up from a sample."""
        import pandas as pd

        for name in self.options.network or MAIN:
            nodes, model, _, path = self.network(name)
            jobs, times, answers = [], [], []
            for question in self.questions(nodes, WARM_UP, is_causal=False):
                model.given(question["given"]).table(question["target"])
            model.units({nodes[0].name: nodes[0].states[:1]}, impossible="nan").table(nodes[-1].name)
            for _ in range(FRAMES):
                target, *seen = [nodes[at] for at in self.random.permutation(len(nodes))[: 1 + COLUMNS]]
                states = self.units_of(nodes, ROWS)
                frame = pd.DataFrame({n.name: pd.Categorical.from_codes(states[n.name], n.states) for n in seen})
                seconds, table = timed(lambda f=frame, t=target.name, m=model: m.units(f).table(t, method="exact"))
                distinct = frame.drop_duplicates().sample(frac=1, random_state=0)
                jobs.append({"target": target.name, "count": len(distinct), "rows": distinct[:3000].to_dict("records")})
                times.append(seconds)
                answers.append(table.values[distinct.index])
            print(f"{name:<10}{np.mean(times):7.3f} s", end=", ")
            if not (found := self.peer("rows", path=path, jobs=jobs)):
                print(f"pyAgrum did not finish a few rows in {MOST_SECONDS} s")
                continue
            for ours, theirs in zip(answers, found, strict=True):
                agree(ours[: len(theirs["answers"])], theirs["answers"])
            peer = [one["seconds"] for one in found]
            each = ", ".join(f"{theirs / ours:.0f}x" for ours, theirs in zip(times, peer, strict=True))
            print(f"peer {np.mean(peer):7.2f} s  {sum(peer) / sum(times):4.0f}x  ({each})", flush=True)

    def beside_memo(self, job, ask, values, tolerance=TOLERANCE):
        times, answers = zip(*[timed(ask, value) for value in values], strict=True)
        found = self.peer(job, values=values)
        agree(answers, found["answers"], tolerance)
        ours, peer = statistics.median(times[1:]), statistics.median(found["times"][1:])
        print(f"warm {1e3 * ours:.2f} ms, peer {1e3 * peer:.0f} ms  {peer / ours:.0f}x", end="; ")
        print(f"first answer {times[0]:.2f} s, peer {found['times'][0]:.2f} s")

    def restaurants(self):
        """Food and location given popularity above a new cut-off, on 301 points. Goal: 2x."""
        import math

        import butfor as bf

        def bell(edge, centre):
            grid = np.linspace(-edge, edge, 301)
            return bf.Choice(grid, weights=lambda value: math.exp(-0.5 * ((value - centre) / 0.4) ** 2))

        @bf.model
        def restaurants():
            food, location = bf.sample("food", bell(2, 0)), bf.sample("location", bell(2, 0))
            bf.sample("popularity", bell(4, food + location))

        def ask(cut):
            return restaurants.given(bf.variable("popularity") > cut).table("food", "location").correlation()

        cuts = (self.random.permutation(60)[:8] + 0.5) * 8 / 300  # between points, where precision cannot matter
        self.beside_memo("restaurants", ask, cuts.tolist())

    def chain(self):
        """The middle of a chain of 26 bits, given its last and new odds on its first. Goal: 100x."""
        import butfor as bf

        @bf.model
        def chain():
            bit = bf.sample("x0", bf.Bernoulli(0.5))
            for number in range(1, 26):
                bit = bf.sample(f"x{number}", bf.Bernoulli(0.95 if bit else 0.05))

        def ask(odds):
            return chain.given(bf.likelihood("x0", {1: odds, 0: 1}), x25=1).prob("x12").value

        # memo's sum of 2^26 single-precision numbers keeps three digits, so ours is also held to the closed form.
        self.beside_memo("chain", ask, self.random.uniform(0.1, 5, 6).tolist(), tolerance=5e-3)
        before, after = (1 + 0.9**12) / 2, (1 + 0.9**13) / 2
        one, zero = (3 * before + 1 - before) * after, (3 * (1 - before) + before) * (1 - after)
        agree(ask(3), one / (one + zero), 1e-12)

    def first(self):
        """The first answer of a small model in a new process. Goal: no slower, after import."""
        script = self.scratch / "first.py"
        script.write_text(FIRST_ANSWER)
        ours = [timed(lambda: json.loads(subprocess.check_output([sys.executable, script]))) for _ in range(3)]
        theirs = [timed(self.peer, "first") for _ in range(3)]
        agree([found[1] for _, found in ours], [found[1] for _, found in theirs])
        after, peer = (statistics.median(found[0] for _, found in runs) for runs in (ours, theirs))
        whole, whole_peer = (statistics.median(seconds for seconds, _ in runs) for runs in (ours, theirs))
        print(f"after import {after:.3f} s, peer {peer:.3f} s  {peer / after:.1f}x", end="; ")
        print(f"whole process {whole:.2f} s, peer {whole_peer:.2f} s")


def summary(seconds):
    return 1e3 * np.array([np.median(seconds), np.mean(seconds), np.max(seconds)])


def agree(ours, theirs, tolerance=TOLERANCE):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


def main():
    rows = ["posterior", "do", "units", "others", "restaurants", "chain", "first"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peers", required=True, metavar="PYTHON")
    parser.add_argument("--row", choices=rows, action="append")
    parser.add_argument("--network", action="append")
    parser.add_argument("--seed", type=int, default=int(time.time()))
    options = parser.parse_args()
    print(f"seed {options.seed}")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        for row in options.row or rows:
            print(f"\n{getattr(bench, row).__doc__}", flush=True)
            getattr(bench, row)()


if __name__ == "__main__":
    main()
