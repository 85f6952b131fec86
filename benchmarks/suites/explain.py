"""The explanation of two epidemics, beside ChiRho. Both solve to a relative tolerance of 1e-6."""

import math

import numpy as np

from benchmarks.clock import Skipped
from benchmarks.rows import Limit, Ratio, Row, Suite

CAUSES = (["first"], ["second"], ["first", "second"])  # the two policies, such as a lockdown and masks
HOLD = 0.7
KNOWN_SIR_SCORES = (0.3128, 0.0014, 0.2135)  # from RK4 on 65,536 Sobol points, good to about 5e-4
LIMITS = {"sir": 24.0, "seir": 0.035}  # of the first call; each later one has another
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


def with_butfor(clock, system, samples=None):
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

    explaining(clock, system, explain, most_error=0.001 if system == "sir" else 0.002)


def with_chirho(clock, system):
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

    explaining(clock, system, explain, most_error=0.03)


def explaining(clock, system, explain, most_error):
    for turn in clock:
        with clock:
            found = explain(LIMITS[system] * (1 + turn / 200), turn)
        scores, errors = np.transpose(found)
        assert errors.max() < most_error, errors
        if system == "sir" and turn == 0:
            assert (abs(scores - KNOWN_SIR_SCORES) < 4 * np.hypot(errors, 5e-4)).all(), scores
        clock.record(answer=scores, note=f"scores to {errors.max():.1g}")


def on_a_gpu(clock):
    import jax

    if jax.default_backend() != "gpu":
        raise Skipped("JAX has no GPU")
    device = jax.devices()[0]
    clock.gauge = lambda: device.memory_stats()["peak_bytes_in_use"] / 2**20
    clock.remark = device.device_kind
    with_butfor(clock, "sir", samples=1_000_000)


# The tolerances are four of ChiRho's standard errors.
SUITE = Suite(
    "Explanations",
    [
        Row(
            "explain.sir",
            "the epidemic example; ChiRho has 10,000 samples",
            with_butfor,
            ("sir",),
            {"ChiRho": with_chirho},
            [Ratio("warm", 30), Ratio("process", 2), Ratio("memory", 2)],
            tolerance=0.038,
            enough=2,
        ),
        Row(
            "explain.seir",
            "an epidemic of 40 states; ChiRho has 1,000 samples",
            with_butfor,
            ("seir",),
            {"ChiRho": with_chirho},
            tolerance=0.095,
        ),
        Row(
            "explain.gpu",
            "1,000,000 draws of the example, with the GPU's memory; the goals are for an H100",
            on_a_gpu,
            goals=[Limit("warm", 0.2), Limit("memory", 2048)],
            patience=120,
        ),
    ],
)
