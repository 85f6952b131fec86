"""Smoothing a hidden Markov model of four states, given new readings each time. Both libraries work in 64 bits."""

import numpy as np

from benchmarks.rows import Ratio, Row, Suite

FIRST, MOVES, LEVELS = np.full(4, 0.25), 0.02 + 0.92 * np.eye(4), np.arange(4.0)


def smoothing(clock, length, smoothed):
    for _ in clock:
        readings = clock.random.normal(LEVELS[clock.random.integers(4, size=length // 20)].repeat(20), 1)
        with clock:
            chances = smoothed(readings)
        clock.record(answer=chances[length // 2])


def with_butfor(clock, length):
    import butfor as bf

    @bf.model
    def machine():
        def step(t, state):
            bf.sample("reading", bf.Normal(LEVELS[state["mode"]], 1))
            return {"mode": bf.sample("next", bf.Categorical(MOVES[state["mode"]]))}

        bf.steps("run", step, initial={"mode": bf.sample("first", bf.Categorical(FIRST))}, length=length)

    is_idle = bf.variable("run.mode") == 0
    smoothing(clock, length, lambda readings: machine.given({"run.reading": readings}).prob(is_idle).value)


def with_dynamax(clock, length):
    import jax
    from dynamax.hidden_markov_model import hmm_smoother

    jax.config.update("jax_enable_x64", True)

    @jax.jit
    def is_idle(readings):
        return hmm_smoother(FIRST, MOVES, jax.scipy.stats.norm.logpdf(readings[:, None], LEVELS)).smoothed_probs[:, 0]

    smoothing(clock, length, lambda readings: np.asarray(is_idle(readings)))


SUITE = Suite(
    "Finite hidden paths",
    [
        Row(
            f"hmm.{name}",
            f"smoothing a hidden Markov model of 4 states and {length:,} steps",
            with_butfor,
            (length,),
            {"dynamax": with_dynamax},
            [Ratio("warm", 1)] * (length == 1_000_000),
            tolerance=1e-6,
            calls=12,
            enough=2,
        )
        for name, length in {"short": 10_000, "long": 1_000_000}.items()
    ],
)
