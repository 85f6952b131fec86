"""Times the explanation of two epidemics beside ChiRho: warm, as a whole process, and in peak memory.

    python benchmarks/explain.py [--peers PYTHON] [--systems sir seir] [--repeats 3] [--samples N]

PYTHON has chirho and torchdiffeq. Every measurement is a process of its own, with no compilation cache. Each warm call
has another seed and another limit for the outcome, and the two libraries must agree on every one. Both solve
to a relative tolerance of 1e-6. butfor has its default precision, and ChiRho a stated number of samples. Needs Unix.
"""

import argparse
import json
import math
import os
import resource
import statistics
import subprocess
import sys
import time

import numpy as np

CAUSES = (["first"], ["second"], ["first", "second"])  # the two policies, such as a lockdown and masks
HOLD = 0.7
KNOWN_SIR_SCORES = (0.3128, 0.0014, 0.2135)  # from RK4 on 65,536 Sobol points, good to about 5e-4
LIMITS = {"sir": 24.0, "seir": 0.035}
PEER_SAMPLES = {"sir": 10_000, "seir": 1_000}  # 10,000 of the larger system would take ChiRho several gigabytes
SIR_TIMES, SEIR_TIMES = np.arange(120) / 10, np.arange(60) * 2.0

# Ten age groups of equal size. Closing schools cuts the contacts of the young, and home working those of adults.
AGES = np.arange(10)
CONTACTS = np.exp(-abs(AGES[:, None] - AGES) / 2) * np.sqrt(np.outer(1.5 - AGES / 10, 1.5 - AGES / 10))
YOUNG, ADULT, SEVERITY = 1.0 * (AGES < 3), 1.0 * ((AGES >= 3) & (AGES < 7)), 0.2 + (AGES / 9) ** 2
SEIR_START = {"S": np.full(10, 0.0999), "E": np.full(10, 1e-4), "I": np.zeros(10), "R": np.zeros(10)}


def sir_flow(state, rate, recovery):
    infections, recoveries = (1 - state["damping"]) * rate * state["S"] * state["I"], recovery * state["I"]
    return {"S": -infections, "I": infections - recoveries, "R": recoveries}


def seir_flow(state, rate, recovery, array=np.asarray):
    activity = 1 - state["schools"] * array(YOUNG) - state["work"] * array(ADULT)
    infections = rate * state["S"] * activity * ((activity * state["I"]) @ array(CONTACTS))
    onsets, recoveries = state["E"] / 3, recovery * state["I"]
    return {"S": -infections, "E": infections - onsets, "I": onsets - recoveries, "R": recoveries}


def with_butfor(system, samples):
    import butfor as bf

    def efficiencies():
        first, second = bf.sample("first", bf.Bernoulli(0.5)), bf.sample("second", bf.Bernoulli(0.5))
        return bf.define("by_first", 0.6 * first), bf.define("by_second", (0.1 if first else 0.45) * second)

    @bf.model
    def sir():
        rate, recovery = bf.sample("rate", bf.Beta(18, 600)), bf.sample("recovery", bf.Beta(1600, 1600))
        by_first, by_second = efficiencies()
        path = bf.ode(
            "sir",
            lambda t, state: sir_flow(state, rate, recovery),
            initial={"S": 99.0, "I": 1.0, "R": 0.0, "damping": 0.0},
            times=SIR_TIMES,
            events=[bf.at(1.0, {"damping": by_first}), bf.at(1.5, {"damping": min(by_first + by_second, 0.95)})],
        )
        bf.define("harm", path["S"][path["I"].argmax()] - path["S"][-1])

    @bf.model
    def seir():
        rate, recovery = bf.sample("rate", bf.LogNormal(0.4, 0.2)), bf.sample("recovery", bf.LogNormal(-1.6, 0.1))
        by_first, by_second = efficiencies()
        path = bf.ode(
            "seir",
            lambda t, state: seir_flow(state, rate, recovery),
            initial=SEIR_START | {"schools": 0.0, "work": 0.0},
            times=SEIR_TIMES,
            events=[bf.at(9.0, {"schools": by_first}), bf.at(15.0, {"work": by_second})],
        )
        bf.define("harm", (path["I"] @ SEVERITY).max())

    def explain(limit, seed):
        harm = bf.variable("harm")
        model, outcome = (sir, harm > limit) if system == "sir" else (seir, harm < limit)
        why = model.given(first=1, second=1).explain(
            outcome, ["first", "second"], ["by_first", "by_second"], hold=HOLD, seed=seed, samples=samples
        )
        return [(why.score(cause).value, why.score(cause).stderr) for cause in CAUSES]

    return explain


def with_chirho(system):
    """As in ChiRho's tutorial on this question, but with the policies set, so that no sample is lost to evidence."""
    import pyro
    import pyro.distributions as dist
    import torch
    from chirho.counterfactual.handlers import MultiWorldCounterfactual
    from chirho.dynamical.handlers import LogTrajectory
    from chirho.dynamical.handlers.interruption import StaticEvent
    from chirho.dynamical.handlers.solver import TorchDiffEq
    from chirho.dynamical.internals.backends import torchdiffeq as backend
    from chirho.dynamical.ops import on, simulate
    from chirho.explainable.handlers import SearchForExplanation
    from chirho.indexed.ops import IndexSet, gather

    def batched_odeint(flow, start, times, **options):
        """ChiRho 0.3's own adds a tuple to a torch.Size, which newer versions of torch refuse."""
        shape = torch.broadcast_shapes(*(part.shape for part in (*start, *flow(times[0], start))))

        def full(parts):
            return tuple(part.expand(shape) for part in parts)

        paths = backend.torchdiffeq.odeint(lambda t, state: full(flow(t, state)), full(start), times, **options)
        return backend.OdeintResult(tuple(path.movedim(0, -1) for path in paths), None)

    backend._batched_odeint = batched_odeint
    count, one = PEER_SAMPLES[system], torch.tensor(1.0)

    def tensor(value):
        return torch.as_tensor(value, dtype=torch.float32)

    def at(time, changes):
        """A StaticIntervention would split the worlds again."""
        return on(StaticEvent(tensor(time)))(lambda flow, state: (flow, state | changes))

    def solve(flow, start, times, events):
        with LogTrajectory(tensor(times)) as log, TorchDiffEq(rtol=1e-6), at(*events[0]), at(*events[1]):
            simulate(flow, {name: tensor(value) for name, value in start.items()}, tensor(0.0), tensor(times[-1]))
        return log.trajectory

    def sir(by_first, by_second, limit):
        rate = pyro.sample("rate", dist.Beta(18.0, 600.0))
        recovery = pyro.sample("recovery", dist.Beta(1600.0, 1600.0))
        events = [(1.0, {"damping": by_first}), (1.5, {"damping": (by_first + by_second).clamp(max=0.95)})]
        start = {"S": 99.0, "I": 1.0, "R": 0.0, "damping": 0.0}
        path = solve(lambda state: sir_flow(state, rate, recovery), start, SIR_TIMES, events)
        return path["S"].gather(-1, path["I"].argmax(-1, keepdim=True))[..., 0] - path["S"][..., -1] > limit

    def seir(by_first, by_second, limit):
        rate = pyro.sample("rate", dist.LogNormal(0.4, 0.2))
        recovery = pyro.sample("recovery", dist.LogNormal(-1.6, 0.1))
        events = [(9.0, {"schools": by_first}), (15.0, {"work": by_second})]
        start = SEIR_START | {"schools": 0.0, "work": 0.0}
        path = solve(lambda state: seir_flow(state, rate, recovery, tensor), start, SEIR_TIMES, events)
        return (tensor(SEVERITY) @ path["I"]).amax(-1, keepdim=True) < limit

    def model(limit):
        first, second = (pyro.deterministic(name, one.expand(count, 1), event_dim=0) for name in CAUSES[2])
        by_first = pyro.deterministic("by_first", 0.6 * first, event_dim=0)
        by_second = pyro.deterministic("by_second", torch.where(first == 1, 0.1, 0.45) * second, event_dim=0)
        outcome = (sir if system == "sir" else seir)(by_first, by_second, limit)
        return pyro.deterministic("outcome", outcome.float(), event_dim=0)

    def explain(limit, seed):
        pyro.set_rng_seed(seed)
        supports = dict.fromkeys([*CAUSES[2], "outcome"], dist.constraints.boolean)
        search = SearchForExplanation(
            supports | dict.fromkeys(["by_first", "by_second"], dist.constraints.real),
            antecedents=dict.fromkeys(CAUSES[2], one),
            consequents={"outcome": one},
            witnesses=dict.fromkeys(["by_first", "by_second"]),
            alternatives=dict.fromkeys(CAUSES[2], 0 * one),
            witness_bias=HOLD - 0.5,
        )
        with torch.no_grad(), MultiWorldCounterfactual(-3), pyro.poutine.trace() as tracer:
            with pyro.plate("samples", count, dim=-2), search:
                outcome = model(limit)
            necessity, sufficiency = (gather(outcome, IndexSet(first={at}, second={at})).flatten() for at in (1, 2))
        inside = {
            name: tracer.trace.nodes[f"__cause____antecedent_{name}"]["value"].flatten() == 0 for name in CAUSES[2]
        }
        scores = []
        for cause in CAUSES:
            chosen = (inside["first"] == ("first" in cause)) & (inside["second"] == ("second" in cause))
            hits = ((1 - necessity) * sufficiency)[chosen]
            scores.append((hits.mean().item(), math.hypot(hits.std().item(), len(hits) ** -0.5) / len(hits) ** 0.5))
        return scores

    return explain


def work(library, system, repeats, samples):
    explain = with_butfor(system, samples) if library == "butfor" else with_chirho(system)
    scores, seconds = [], []
    for seed in range(1 + repeats):
        start = time.perf_counter()
        scores.append(explain(LIMITS[system] * (1 + seed / 200), seed))
        seconds.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(json.dumps({"scores": scores, "seconds": seconds, "megabytes": peak}))


def measure(python, library, system, repeats, samples=None):
    """The figures of one library, and its scores for each limit."""
    unwanted = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE", "JAX_COMPILATION_CACHE_DIR")
    environment = {name: value for name, value in os.environ.items() if name not in unwanted}

    def process(repeats):
        command = [
            python,
            "-W",
            "ignore::UserWarning",
            __file__,
            "--work",
            library,
            "--systems",
            system,
            "--repeats",
            str(repeats),
            *(["--samples", str(samples)] if samples else []),
        ]
        start = time.perf_counter()
        output = subprocess.check_output(command, env=environment, text=True)
        return time.perf_counter() - start, json.loads(output.splitlines()[-1])

    _, warm = process(repeats)  # first, so that bytecode is cached for the other
    seconds, cold = process(0)
    scores = np.array(warm["scores"])
    figures = {
        "warm, s": statistics.median(warm["seconds"][1:]),
        "whole process, s": seconds,
        "peak memory, MB": cold["megabytes"],
        "largest standard error": scores[..., 1].max(),
    }
    return figures, scores


def compare(system, peers, repeats, samples):
    ours, scores = measure(sys.executable, "butfor", system, repeats, samples)
    theirs, others = measure(peers, "chirho", system, repeats) if peers else ({}, scores)
    if system == "sir":
        assert (abs(scores[0, :, 0] - KNOWN_SIR_SCORES) < 4 * np.hypot(scores[0, :, 1], 5e-4)).all(), scores[0]
    # A quarter of ChiRho's samples fall to each cause. Few hits understate its error, so that comes from our score.
    spread = np.sqrt(scores[..., 0] * (1 - scores[..., 0]) * 4 / PEER_SAMPLES[system] + scores[..., 1] ** 2)
    assert (abs(scores - others)[..., 0] < 4.5 * spread).all(), (scores, others)
    print(
        f"{system:<26}{'butfor':>10}"
        + (f"{'ChiRho':>10}{'ratio':>8}   ({PEER_SAMPLES[system]:,} samples)" if peers else "")
    )
    for name, figure in ours.items():
        print(f"  {name:<24}{figure:>10.4g}" + (f"{theirs[name]:>10.4g}{theirs[name] / figure:>8.1f}" if peers else ""))
    for cause, own, other in zip(CAUSES, scores[0, :, 0], others[0, :, 0], strict=True):
        print(f"  {'score of ' + ' & '.join(cause):<24}{own:>10.4f}" + (f"{other:>10.4f}" if peers else ""))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peers", metavar="PYTHON")
    parser.add_argument("--systems", nargs="+", choices=LIMITS, default=list(LIMITS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--samples", type=int, help="for butfor, in place of its default precision")
    parser.add_argument("--work", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    for system in arguments.systems:
        if arguments.work:
            work(arguments.work, system, arguments.repeats, arguments.samples)
        else:
            compare(system, arguments.peers, max(arguments.repeats, 1), arguments.samples)


if __name__ == "__main__":
    main()
