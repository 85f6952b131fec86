"""Differential equations beside Diffrax, and steps in time.

Diffrax solves the whole batch at once, with a shared step and a max norm, which is its fastest way. Both have the
same relative tolerance and number of units.
"""

import numpy as np

from benchmarks.rows import Row, Suite, sized

UNITS, GROUPS = 16_384, 10
TIMES = np.arange(120) / 10
CONTACTS = 0.6 ** np.abs(np.subtract.outer(np.arange(GROUPS), np.arange(GROUPS)))
INITIAL = {
    "sir": {"S": 99.0, "I": 1.0, "R": 0.0},
    "seir": {"S": np.full(GROUPS, 29.0), "E": np.zeros(GROUPS), "I": np.ones(GROUPS), "R": np.zeros(GROUPS)},
}


def rates(system, state, beta):
    if system == "sir":
        infections = beta * state["S"] * state["I"]
        return {"S": -infections, "I": infections - 0.5 * state["I"], "R": 0.5 * state["I"]}
    infections = beta * state["S"] * (CONTACTS @ state["I"])
    onsets, recoveries = 2 * state["E"], 0.5 * state["I"]
    return {"S": -infections, "E": infections - onsets, "I": onsets - recoveries, "R": recoveries}


def with_butfor(clock, system):
    import butfor as bf

    @bf.model
    def epidemic():
        beta = bf.sample("beta", bf.Uniform(0.02, 0.04)) * bf.covariate("contact")
        path = bf.ode("p", lambda t, state: rates(system, state, beta), initial=INITIAL[system], times=TIMES)
        bf.define("peak", path["I"].reshape(len(TIMES), -1).sum(axis=1).max())

    solving(clock, lambda contact: epidemic.do(contact=contact).mean("peak", samples=UNITS).value)


def with_diffrax(clock, system):
    import diffrax
    import jax
    import jax.numpy as jnp
    import optimistix

    jax.config.update("jax_enable_x64", True)
    start = {key: np.multiply.outer(value, np.ones(UNITS)) for key, value in INITIAL[system].items()}
    term = diffrax.ODETerm(lambda t, state, beta: rates(system, state, beta))
    options = {
        "stepsize_controller": diffrax.PIDController(rtol=1e-6, atol=1e-8, norm=optimistix.max_norm),
        "saveat": diffrax.SaveAt(ts=TIMES, fn=lambda t, state, beta: state["I"].reshape(-1, UNITS).sum(axis=0)),
    }

    @jax.jit
    def peak(contact):
        beta = contact * (0.02 + 0.02 * (jnp.arange(UNITS) + 0.5) / UNITS)
        return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, TIMES[-1], None, start, beta, **options).ys.max(0).mean()

    solving(clock, lambda contact: float(peak(contact)))


def solving(clock, mean_peak):
    for _ in clock:
        contact = clock.random.uniform(0.9, 1.2)
        with clock:
            peak = mean_peak(contact)
        clock.record(answer=np.log(peak))


def walk(length, blur=None):
    """A state that decays and is shocked, and perhaps a blurred reading of it."""
    import butfor as bf

    @bf.model
    def wandering():
        def step(t, state):
            x = 0.9 * state["x"] + bf.sample("shock", bf.Normal(0, 1))
            if blur:
                bf.sample("reading", bf.Normal(x, blur))
            return {"x": x}

        bf.steps("p", step, initial={"x": 0.0}, length=length)

    return wandering


def replaying(clock, length):
    import butfor as bf

    model = walk(length)
    for _ in clock:
        path, dose = np.append(0.0, clock.random.normal(size=length)), clock.random.normal()
        with clock:
            answer = model.given({"p.x": path}).do(bf.at(3, {"p.x": dose})).mean("p.x")
        assert abs(answer.value[20] - path[20] - 0.9**17 * (dose - path[3])) < 1e-9


def filtering(clock, length):
    model = walk(length, blur=1.5)
    for _ in clock:
        x, readings, mean, variance = 0.0, [], 0.0, 0.0
        for _ in range(length):  # with a Kalman filter alongside
            x = 0.9 * x + clock.random.normal()
            readings.append(clock.random.normal(x, 1.5))
            mean, variance = 0.9 * mean, 0.81 * variance + 1
            gain = variance / (variance + 1.5**2)
            mean, variance = mean + gain * (readings[-1] - mean), (1 - gain) * variance
        with clock:
            answer = model.given({"p.reading": np.array(readings)}).mean("p.x", method="sample")
        assert abs(answer.value[-1] - mean) < 6 * answer.stderr[-1] + 1e-9
        clock.record(note=f"{answer.method}, to {answer.stderr[-1]:.1g}")


PEER = {"Diffrax": with_diffrax}
SUITE = Suite(
    "Time",
    [
        Row("ode.small", "16,384 solves of 3 states", with_butfor, ("sir",), PEER, tolerance=1e-3),
        Row("ode.large", "16,384 solves of 40 states", with_butfor, ("seir",), PEER, tolerance=1e-3),
        *sized("steps", "the counterfactual of a path of {:,} steps", replaying, 100, 10_000),
        *sized("smc", "a latent path from {:,} noisy readings", filtering, 30, 100, calls=2),
    ],
)
