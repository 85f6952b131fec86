"""Stochastic differential equations, against closed forms and against Diffrax."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import butfor as bf

TIMES = np.array([0, 0.5, 1.3, 2])
x, y = bf.variable("p.x"), bf.variable("p.y")
slow = pytest.mark.slow


def sde(flow, spread, initial, times=TIMES, **options):
    return bf.model(lambda: bf.ode("p", flow, diffusion=spread, initial=initial, times=times, **options))


def decaying(rate=1.0, **options):
    """An Ornstein-Uhlenbeck process from 2."""
    return sde(lambda t, state: {"x": -rate * state["x"]}, lambda t, state: {"x": 1.0}, {"x": 2.0}, **options)


def covariance(first, second):
    return (np.exp(-abs(np.subtract.outer(first, second))) - np.exp(-np.add.outer(first, second))) / 2


def assert_near(answer, truth, most=np.inf):
    assert np.all(np.abs(answer.value - truth) <= 4 * answer.stderr + 1e-12), (answer, truth)
    assert np.all(answer.stderr <= most) and not answer.exact


def growing(spread=0.5):
    return sde(lambda t, state: {"x": 0.1 * state["x"]}, lambda t, state: {"x": spread * state["x"]}, {"x": 1.0})


def square_root(pull, level, spread):
    """A Cox-Ingersoll-Ross process from its level, and its distribution at the last time."""
    model = sde(
        lambda t, state: {"x": pull * (level - state["x"])},
        lambda t, state: {"x": spread * jnp.sqrt(state["x"])},
        {"x": level},
    )
    scale = spread**2 * -np.expm1(-2 * pull) / (4 * pull)
    return model, stats.ncx2(4 * pull * level / spread**2, level * np.exp(-2 * pull) / scale, scale=scale)


def passing():
    alarm = bf.when(lambda t, state: state["x"] > 1, {"y": 1.0})
    return sde(lambda t, state: {}, lambda t, state: {"x": 1.0}, {"x": 0.0, "y": 0.0}, events=[alarm])


@bf.model
def gauged():
    path = bf.ode(
        "p", lambda t, state: {"x": -state["x"]}, diffusion=lambda t, state: {"x": 1.0}, initial={"x": 2.0}, times=TIMES
    )
    bf.sample("reading", bf.Normal(path["x"], 0.1))


def test_a_linear_equation_needs_no_samples_and_is_not_exact():
    answer = decaying().mean(x)
    assert_near(answer, 2 * np.exp(-TIMES), most=1e-4)
    assert answer.method == "numerical"
    with pytest.raises(bf.ButforError, match="is solved in steps"):
        decaying().mean(x, method="exact")


@pytest.mark.slow
def test_multiplicative_noise_has_itos_correction():
    assert_near(growing().mean(x.apply(jnp.log)), (0.1 - 0.5**2 / 2) * TIMES, most=0.007)


def test_options_of_an_ordinary_equation_and_misshapen_noise_are_refused():
    with pytest.raises(bf.ButforError, match="do not apply with `diffusion`"):
        decaying(stiff=True).mean(x)
    for spread, message in (
        (1.0, "diffusion of 'p' is not a function"),
        (lambda t, state: {"z": 1.0}, "has no state 'z'"),
        (lambda t, state: {"x": np.ones(2)}, "noise of 'x' is of shape"),
    ):
        with pytest.raises(bf.ButforError, match=message):
            sde(lambda t, state: {}, spread, {"x": 0.0}).mean(x)


@slow
@pytest.mark.parametrize("is_exact", [False, True])
def test_a_counterfactual_keeps_the_noise_that_the_evidence_implies(is_exact):
    seen = np.array([2.0, 0.4, 1.1, -0.3])
    errors = np.eye(3) * (0 if is_exact else 0.01)
    weights = np.linalg.solve(covariance(TIMES[1:], TIMES[1:]) + errors, seen[1:] - 2 * np.exp(-TIMES[1:]))

    def smoothed(times):
        return 2 * np.exp(-times) + covariance(times, TIMES[1:]) @ weights

    name = "p.x" if is_exact else "reading"
    for earlier in (seen * [1, 2, 3, 4], seen * [1, 4, 3, 2], seen):  # a repeat must take no shortcut
        answer = gauged.given({name: earlier}).mean(x)
    assert_near(answer, smoothed(TIMES), most=1e-4)
    answer = gauged.given({name: seen}).do(bf.at(0.9, {"p.x": 5})).mean(x)
    assert_near(answer, smoothed(TIMES) + (TIMES > 0.9) * np.exp(0.9 - TIMES) * (5 - smoothed(0.9)), most=1e-4)


@slow
@pytest.mark.parametrize(
    ("event", "square"),
    [
        (bf.between(0.49, 0.493, {"p.x": 3}), 9 * np.exp(-3.014) + covariance(1.507, 1.507)),
        (bf.when(lambda t, state: t > 0.49, {"p.x": 0}), covariance(1.51, 1.51)),
        (bf.at(bf.fresh(bf.Uniform(0, 2)), {"p.x": 0}), 0.5 + np.expm1(-4) / 8),
    ],
)
def test_events_between_the_saved_times(event, square):
    assert_near(decaying().do(event).mean(x[-1] ** 2), square, most=0.01)


@slow
def test_worlds_share_the_brownian_path():
    draws = decaying().draw(50, {"change": x.do(bf.at(0.49, {"p.x": x + 1})) - x})["change"]
    assert np.ptp(draws, axis=0).max() < 1e-12
    np.testing.assert_allclose(draws[0], (TIMES > 0.49) * np.exp(0.49 - TIMES), atol=0.005)


@slow
def test_fast_rates_and_pulses_shorten_the_step():
    assert_near(decaying(64).mean(x[-1] ** 2), 1 / 128, most=1e-6)
    pulse = sde(lambda t, state: {"x": 1000 if 1.1 < t < 1.101 else 0}, lambda t, state: {"x": 1.0}, {"x": 0.0})
    assert_near(pulse.mean(x), [0, 0, 1, 1], most=1e-6)
    wave = sde(lambda t, state: {"x": jnp.cos(2 * np.pi * t)}, lambda t, state: {"x": 1.0}, {"x": 0.0}, [0, 64])
    assert_near(wave.mean(x), 0, most=1e-6)
    with pytest.raises(bf.ButforError, match="as many steps as `max_steps` allows"):
        decaying(1e4, max_steps=100).mean(x)


@slow
def test_a_state_keeps_to_the_range_of_its_root_unless_the_flow_carries_it_out():
    model = sde(
        lambda t, state: {"x": 0.1 - state["x"]}, lambda t, state: {"x": (0.1 + 0.7 * state["x"]) ** 0.5}, {"x": 0.1}
    )
    assert_near(model.mean(x[-1]), 0.1, most=0.005)
    with pytest.raises(bf.ButforError, match="its diffusion is NaN"):
        sde(lambda t, state: {"x": -1}, lambda t, state: {"x": jnp.sqrt(state["x"])}, {"x": 1.0}, max_steps=1).mean(x)


@slow
@pytest.mark.parametrize("case", ["square root", "first passage"])
def test_errors_are_honest(case):
    if case == "square root":
        model, distribution = square_root(0.5, 0.04, 0.5)  # which often reaches 0
        event, truth = x[-1] < 0.01, distribution.cdf(0.01)
    else:
        model, event, truth = passing(), y[-1] > 0.5, 2 * stats.norm.sf(0.5**0.5)
    answers = [model.prob(event, seed=seed) for seed in range(20)]
    scores = np.array([(answer.value - truth) / answer.stderr for answer in answers])
    assert np.sqrt(np.mean(scores**2)) < 1.5 and abs(scores.mean()) < 1


@slow
def test_an_epidemic_with_noise_agrees_with_diffrax():
    import diffrax
    import jax
    import lineax

    def flow(susceptible, sick):
        return jnp.array([-2 * susceptible * sick, 2 * susceptible * sick - sick])

    model = sde(
        lambda t, state: dict(zip("yx", flow(state["y"], state["x"]), strict=True)),
        lambda t, state: {"x": 0.4 * state["x"]},
        {"y": 0.9, "x": 0.1},
    )
    with jax.enable_x64():
        path = diffrax.UnsafeBrownianPath((2, 4096), jax.random.key(0))
        noise = diffrax.ControlTerm(lambda t, z, _: lineax.DiagonalLinearOperator(z * np.array([[0], [0.4]])), path)
        terms = diffrax.MultiTerm(diffrax.ODETerm(lambda t, z, _: flow(*z)), noise)
        start = jnp.outer(jnp.array([0.9, 0.1]), jnp.ones(4096))
        ends = np.array(
            diffrax.diffeqsolve(terms, diffrax.Euler(), 0, 2, 1 / 256, start, adjoint=diffrax.ForwardMode()).ys[0, 1]
        )
    assert abs(model.mean(x[-1]).value - ends.mean()) < 4 * stats.sem(ends)


@slow
def test_a_fit_to_prices_has_the_posterior_of_their_log_returns():
    times, returns = np.arange(41) / 4, np.random.default_rng(0).normal(0.01, 0.15, 40)

    @bf.model
    def market():
        spread = bf.parameter("spread", bf.HalfNormal(1))
        bf.ode(
            "p",
            lambda t, state: {},
            diffusion=lambda t, state: {"x": spread * state["x"]},
            initial={"x": 1.0},
            times=times,
        )

    grid = np.linspace(0.1, 0.6, 500)
    logs = stats.norm(-(grid**2) / 8, grid / 2).logpdf(returns[:, None]).sum(axis=0) - grid**2 / 2
    weights = np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()
    answer = market.fit({"p.x": np.exp(np.cumsum([0, *returns]))[None]}).mean("spread")
    assert abs(answer.value - weights @ grid) < 0.15 * np.sqrt(weights @ grid**2 - (weights @ grid) ** 2)


@slow
def test_attribution_gives_the_brownian_noise_its_share():
    @bf.model
    def pushed():
        push = bf.sample("push", bf.Normal(0, 1))
        flow, spread = lambda t, state: {"x": push - state["x"]}, lambda t, state: {"x": 0.5}
        bf.define("end", bf.ode("p", flow, diffusion=spread, initial={"x": 0.0}, times=TIMES)["x"][-1])

    shares = pushed.attribute("end", {"push": 1, "end": 2.0})
    assert_near(shares["push"], 1 - np.exp(-2), most=1e-3)
    assert_near(shares["p.x"], 1 + np.exp(-2), most=1e-3)


@pytest.mark.slow
def test_paths_that_touch_a_boundary_leave_a_reading_its_density():
    model = sde(
        lambda t, state: {"x": 0.04 - state["x"]},
        lambda t, state: {"x": 0.25 * jnp.sqrt(state["x"])},
        {"x": 0.02},
        times=[0, 0.5],
    )
    found, scale = model.given({"p.x": [0.02, 0.03]}).evidence_probability(log=True), 0.25**2 * -np.expm1(-0.5) / 4
    expected = stats.ncx2(4 * 0.04 / 0.25**2, 0.02 * np.exp(-0.5) / scale, scale=scale).logpdf(0.03)
    assert abs(found.value - expected) < 4 * found.stderr < 0.1
