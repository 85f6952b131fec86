"""Stochastic differential equations beside Diffrax, with equally many paths.

Diffrax solves the whole batch at once on an `UnsafeBrownianPath` with a fixed step, which is its quickest way, by the
solver that its manual recommends for the kind of noise. It is told the longest step whose bias is within butfor's
stated error at every saved time, and checks nothing. butfor finds its step and checks it in every call.
"""

import numpy as np

from benchmarks.rows import Ratio, Row, Suite

PATHS, TIMES = 16_384, np.arange(13.0)
INITIAL = {"sir": {"S": 990.0, "I": 10.0}, "well": {"x": 2.0}}
SHOWN = {"sir": "I", "well": "x"}
STEPS = {"sir": 1024, "well": 32}  # of Diffrax, in a unit of time


def flow(system, state, rate):
    if system == "well":
        return {"x": rate * (state["x"] - state["x"] ** 3)}
    infections = rate * state["S"] * state["I"] / 500
    return {"S": -infections, "I": infections - state["I"]}


def spread(system, state, rate):
    import jax.numpy as jnp

    if system == "well":
        return {"x": 0.7}
    infections = rate * state["S"] * state["I"] / 500
    return {"S": jnp.sqrt(infections), "I": jnp.sqrt(infections + state["I"])}


def with_butfor(clock, system):
    import butfor as bf

    @bf.model
    def noisy():
        rate = bf.covariate("rate")
        bf.ode(
            "p",
            lambda t, state: flow(system, state, rate),
            diffusion=lambda t, state: spread(system, state, rate),
            initial=INITIAL[system],
            times=TIMES,
        )

    solving(clock, lambda rate: noisy.do(rate=rate).mean(f"p.{SHOWN[system]}", samples=PATHS).value)


def diffrax_means(system, steps, paths=PATHS):
    import diffrax
    import jax
    import jax.numpy as jnp
    import lineax

    jax.config.update("jax_enable_x64", True)
    names, is_additive = list(INITIAL[system]), system == "well"
    start = np.outer(list(INITIAL[system].values()), np.ones(paths))

    def stacked(function, y, rate):
        state = dict(zip(names, y if is_additive else jnp.maximum(y, 0), strict=True))  # full truncation
        return jnp.stack([jnp.broadcast_to(value, paths) for value in function(system, state, rate).values()])

    @jax.jit
    def means(rate):
        area = diffrax.SpaceTimeLevyArea if is_additive else diffrax.BrownianIncrement
        path = diffrax.UnsafeBrownianPath(start.shape, jax.random.key(0), area)
        terms = diffrax.MultiTerm(
            diffrax.ODETerm(lambda t, y, rate: stacked(flow, y, rate)),
            diffrax.ControlTerm(lambda t, y, rate: lineax.DiagonalLinearOperator(stacked(spread, y, rate)), path),
        )
        saved = diffrax.SaveAt(ts=TIMES, fn=lambda t, y, rate: y[names.index(SHOWN[system])].mean())
        solver, options = diffrax.ShARK() if is_additive else diffrax.Euler(), {"saveat": saved, "max_steps": None}
        return diffrax.diffeqsolve(
            terms, solver, 0, TIMES[-1], 1 / steps, start, rate, adjoint=diffrax.ForwardMode(), **options
        ).ys

    return lambda rate: np.asarray(means(rate))


def with_diffrax(clock, system):
    solving(clock, diffrax_means(system, STEPS[system]))


def solving(clock, mean_path):
    for _ in clock:
        rate = clock.random.uniform(0.9, 1.1)
        with clock:
            path = mean_path(rate)
        clock.record(answer=np.log(path[2]))


OPTIONS = {"peers": {"Diffrax": with_diffrax}, "tolerance": 0.03, "calls": 3, "patience": 60, "peer_patience": 60}
SUITE = Suite(
    "Stochastic differential equations",
    [
        Row(
            "sde.sir",
            "16,384 epidemics, with square-root noise",
            with_butfor,
            ("sir",),
            goals=[Ratio("warm", 2)],
            **OPTIONS,
        ),
        Row("sde.well", "16,384 paths in a double well, with additive noise", with_butfor, ("well",), **OPTIONS),
    ],
)
