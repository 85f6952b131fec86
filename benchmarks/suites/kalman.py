"""Smoothing a local level, given new readings each time."""

import numpy as np

from benchmarks.rows import Ratio, Row, Suite

FIRST, SHOCK, ERROR = 1000.0, 38.0, 120.0  # standard deviations


def smoothing(clock, length, smoothed):
    for _ in clock:
        readings = clock.random.normal(0, SHOCK, length).cumsum() + clock.random.normal(0, ERROR, length)
        with clock:
            path = smoothed(readings)
        clock.record(answer=path[length // 2])


def with_butfor(clock, length):
    import butfor as bf

    @bf.model
    def river():
        def step(t, state):
            bf.sample("reading", bf.Normal(state["height"], ERROR))
            return {"height": bf.sample("next", bf.Normal(state["height"], SHOCK))}

        bf.steps("level", step, initial={"height": bf.sample("first", bf.Normal(0, FIRST))}, length=length)

    smoothing(clock, length, lambda readings: river.given({"level.reading": readings}).mean("level.height").value)


def with_dynamax(clock, length):
    import jax
    from dynamax.linear_gaussian_ssm import lgssm_smoother
    from dynamax.linear_gaussian_ssm.inference import make_lgssm_params

    jax.config.update("jax_enable_x64", True)
    one = np.eye(1)
    parameters = make_lgssm_params(np.zeros(1), FIRST**2 * one, one, SHOCK**2 * one, one, ERROR**2 * one)
    means = jax.jit(lambda readings: lgssm_smoother(parameters, readings[:, None]).smoothed_means[:, 0])
    smoothing(clock, length, lambda readings: np.asarray(means(readings)))


def with_statsmodels(clock, length):
    from statsmodels.tsa.statespace.kalman_smoother import SMOOTHER_STATE, KalmanSmoother

    def smoothed(readings):
        matrices = {"design": 1, "transition": 1, "selection": 1, "obs_cov": ERROR**2, "state_cov": SHOCK**2}
        smoother = KalmanSmoother(1, 1, **{name: np.full((1, 1), float(value)) for name, value in matrices.items()})
        smoother.initialize_known(np.zeros(1), np.full((1, 1), FIRST**2))
        smoother.bind(readings)
        return smoother.smooth(SMOOTHER_STATE).smoothed_state[0]

    smoothing(clock, length, smoothed)


PEERS = {"dynamax": with_dynamax, "statsmodels": with_statsmodels}
SUITE = Suite(
    "Linear Gaussian paths",
    [
        Row(
            f"kalman.{name}",
            f"smoothing a local level of {length:,} steps",
            with_butfor,
            (length,),
            PEERS,
            [Ratio("warm", 2)] * (length == 10_000),
            tolerance=1e-3,
            calls=20,
        )
        for name, length in {"short": 1000, "level": 10_000, "long": 100_000}.items()
    ],
)
