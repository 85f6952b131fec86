"""The command line. `butfor analyse` is among the tables."""

import json
from pathlib import Path

import numpy as np

from benchmarks.inputs import Braid, confounded, is_the_effect
from benchmarks.rows import Row, Suite, sized
from benchmarks.suites.explain import HOLD, KNOWN_SIR_SCORES
from benchmarks.suites.tables import header, write_study

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/epidemic.py"
WITNESSES = "lockdown_efficiency, mask_efficiency"


def write_network(clock, size):
    Braid(clock.random, size).model().save("network.bif")


def ask(clock, size):
    braid = Braid(clock.random, size)
    for _ in clock:
        evidence = braid.evidence(clock.random)
        story = ", ".join(f"{name}={state}" for name, state in evidence.items())
        printed = clock.command("ask", "network.bif", f"P({braid.names[-1]} | {story})", "--json")
        assert np.allclose(json.loads(printed)["values"], braid.forward(evidence)[0])


def ask_a_function(clock):
    for _ in clock:
        answer = json.loads(clock.command("ask", EXAMPLE, "P(too_high = 1 | do(lockdown=1, mask=1))", "--json"))
        assert 0.5 < answer["value"] < 1


def why(clock, size):
    last, suspects = f"v{size - 1}", [f"v{size - 2}", f"v{size - 3}"]
    question = f"{last}=high | {last}=high, " + ", ".join(f"{name}=low" for name in suspects)
    for _ in clock:
        printed = clock.command("why", "network.bif", question, "--suspects", ", ".join(suspects))
        assert all(name in printed for name in suspects)


def why_a_function(clock):
    for _ in clock:
        question = ["too_high | lockdown=1, mask=1", "--suspects", "lockdown, mask", "--json"]
        printed = clock.command("why", EXAMPLE, *question, "--witnesses", WITNESSES, "--hold", HOLD)
        scores = [score["value"] for score in json.loads(printed)["scores"]]
        assert np.allclose(sorted(scores), sorted(KNOWN_SIR_SCORES), atol=0.003)


def show(clock, size):
    for _ in clock:
        assert f"v{size - 1}" in clock.command("show", "network.bif")


def graph(clock, size):
    for _ in clock:
        printed = clock.command("graph", "network.bif", "--do", "v5", "--format", "dot")
        assert printed.count("->") == 2 * size - 3 and printed.count("cut=true") == 2


def identify(clock, size):
    for _ in clock:
        printed = clock.command("identify", "network.bif", f"P(v{size - 1} | do(v{size // 2}))", "--hide", "v3")
        assert f"do(v{size // 2})) = " in printed


def whatif(clock, rows, columns):
    import pandas as pd

    for _ in clock:
        clock.command("whatif", "table.csv", "--graph", confounded(header()), "--do", "t=0", "--output", "after.csv")
        after = pd.read_csv("after.csv")
        assert len(after) == rows and is_the_effect((after.y - after.y_whatif)[after.t == 1].mean(), rows)


def on_networks(job, work):
    return sized(f"cli.{job.__name__}", work + " {:,} variables", job, 20, 2000, prepare=write_network, calls=1)


SUITE = Suite(
    "The command line",
    [
        *on_networks(ask, "a posterior in a file of"),
        Row("cli.ask.function", "a probability in the epidemic example", ask_a_function, calls=1),
        *on_networks(why, "two suspects among"),
        Row("cli.why.function", "the epidemic example", why_a_function, calls=1),
        *on_networks(show, "the equations of"),
        *on_networks(graph, "DOT after an intervention, for"),
        *on_networks(identify, "an effect across half of"),
        Row("cli.whatif.small", "500 rows of 6 columns", whatif, (500, 6), prepare=write_study, calls=1),
        Row("cli.whatif.large", "30,000 rows of 20 columns", whatif, (30_000, 20), prepare=write_study, calls=1),
    ],
)
