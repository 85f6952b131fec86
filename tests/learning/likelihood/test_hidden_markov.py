"""The density of processes with a finite latent state, against the forward algorithm or a sum over all paths."""

import itertools
import math

import numpy as np
import pytest
from scipy import special, stats

import butfor as bf
from butfor.inference.state_space import forward_backward
from tests.learning.likelihood.densities import agrees, free, norm

RANDOM = np.random.default_rng(0)
expit = special.expit


def forward(first, moves, likelihoods):
    """The state moves before each reading. A gap has a likelihood of NaN."""
    total = 0.0
    for time, one in enumerate(np.nan_to_num(likelihoods, nan=1.0)):
        first = first @ (moves(time) if callable(moves) else moves) * one
        total, first = total + np.log(first.sum()), first / first.sum()
    return total


def two_states(rise, stay):
    return np.array([[1 - expit(rise), expit(rise)], [1 - expit(stay), expit(stay)]])


def with_gaps(values, share=0.2):
    return np.where(RANDOM.random(values.shape) < share, np.nan, values)


def switching(length, emit):
    def model():
        rise, stay, mu = free("rise", "stay", "mu")

        def step(t, state):
            z = bf.sample("next", bf.Bernoulli(logits=stay if state["z"] else rise))
            emit(z, mu)
            return {"z": z}

        bf.steps("h", step, initial={"z": bf.sample("first", bf.Bernoulli(logits=mu))}, length=length)

    return model


def of_series(likelihoods, moves=two_states):
    def oracle(rise, stay, mu):
        first = np.array([1 - expit(mu), expit(mu)])
        return [forward(first, moves(rise, stay), one) for one in likelihoods(mu)]

    return oracle


def normal(z, mu):
    bf.sample("y", bf.Normal(mu * z, 1))


def test_series_with_different_gaps_share_terms_that_do_not_grow_with_their_length():
    sizes = set()
    for rows, length in [(3, 10), (4, 2500)]:
        y = with_gaps(RANDOM.normal(size=(rows, length)))
        oracle = of_series(lambda mu: stats.norm.pdf(y[..., None], [0, mu]))  # noqa: B023
        sizes.add(len(agrees(switching(length, normal), {"h.y": y}, oracle).plan.program.instructions))
    assert len(sizes) == 1


def test_a_state_that_is_sometimes_seen():
    y, z = RANDOM.normal(size=(1, 40)), with_gaps(RANDOM.integers(2, size=(1, 41)), 0.7)
    z[0, 0] = 1

    def oracle(rise, stay, mu):
        fits = np.isnan(z[0, 1:, None]) | (z[0, 1:, None] == [0, 1])
        return forward(np.array([0, expit(mu)]), two_states(rise, stay), fits * stats.norm.pdf(y[0, :, None], [0, mu]))

    agrees(switching(40, normal), {"h.y": y, "h.z": z}, oracle)


def test_a_point_mass_in_one_state_and_a_density_in_the_other():
    def rain(z, mu):
        bf.define("y", bf.sample("amount", bf.Exponential(math.exp(mu))) if z else 0.0)

    y = with_gaps(RANDOM.exponential(size=(1, 30)) * RANDOM.integers(2, size=(1, 30)))
    oracle = of_series(
        lambda mu: np.stack([y == 0, (y > 0) * stats.expon.pdf(y, 0, np.exp(-mu))], -1) + 0 * y[..., None]
    )
    agrees(switching(30, rain), {"h.y": y}, oracle)


@pytest.mark.slow
def test_counts_and_vectors_with_a_latent_draw_of_their_own():
    def emit(z, mu):
        bf.sample("n", bf.Poisson(math.exp(mu * z) if bf.sample("counted", bf.Bernoulli(0.8)) else 0.1))
        bf.sample("y", bf.Normal(mu * z, 1), shape=2)

    n, y = with_gaps(RANDOM.poisson(1, (2, 30))), with_gaps(RANDOM.normal(size=(2, 30, 2)))

    def likelihoods(mu):
        counts = 0.8 * stats.poisson.pmf(n[..., None], np.exp([0, mu])) + 0.2 * stats.poisson.pmf(n[..., None], 0.1)
        return np.nan_to_num(counts, nan=1) * np.nanprod(stats.norm.pdf(y[..., None], [0, mu]), axis=2)

    agrees(switching(30, emit), {"h.n": n, "h.y": y}, of_series(likelihoods))


@pytest.mark.slow
def test_capture_and_recapture():
    def model():
        survival, capture = free("survival", "capture")

        def step(t, state):
            alive = state["alive"] and bf.sample("survives", bf.Bernoulli(logits=survival))
            bf.sample("caught", bf.Bernoulli(alive / (1 + math.exp(-capture))))
            return {"alive": alive}

        bf.steps("bird", step, initial={"alive": True}, length=8)

    caught = RANDOM.integers(2, size=(50, 8))

    def oracle(survival, capture):
        moves, chances = two_states(-np.inf, survival), [0, expit(capture)]
        return [forward(np.array([0, 1]), moves, stats.bernoulli.pmf(one[:, None], chances)) for one in caught]

    agrees(model, {"bird.caught": caught}, oracle)


@pytest.mark.slow
def test_labelled_regimes_of_an_autoregression_that_a_covariate_and_an_event_move():
    regimes, y, x = ["calm", "wild", "stuck"], RANDOM.normal(size=(2, 6)), RANDOM.normal(size=(2, 6))

    def model():
        (a, b), push = free("a", "b"), bf.covariate("x", shape=6)

        def step(t, state):
            weight = math.exp(b * push[t]) if state["regime"] == "calm" else 3
            chances = {"calm": weight / (weight + 2), "wild": 1 / (weight + 2), "stuck": 1 / (weight + 2)}
            regime = bf.sample("next", bf.Choice(chances))
            y = bf.sample("y", bf.Normal(a * state["level"], 2 if state["regime"] == "wild" else 1))
            return {"regime": regime, "level": y + b * state["level"]}

        initial = {"regime": "calm", "level": 0.5}
        bf.steps("h", step, initial=initial, length=6, events=[bf.at(3, {"regime": "wild"})])

    def one_path(a, b, y, x, path):
        regime, level, log = "calm", 0.5, 0.0
        for t, following in enumerate(path):
            weight = np.exp(b * x[t]) if regime == "calm" else 3
            spread = 2 if regime == "wild" else 1
            log += np.log((weight if following == "calm" else 1) / (weight + 2) / spread)
            log -= ((y[t] - a * level) / spread) ** 2 / 2
            regime, level = "wild" if t == 2 else following, y[t] + b * level
        return log

    def oracle(a, b):
        paths = list(itertools.product(regimes, repeat=6))
        return [special.logsumexp([one_path(a, b, *row, path) for path in paths]) for row in zip(y, x, strict=True)]

    agrees(model, {"h.y": y, "x": x}, oracle)


@pytest.mark.slow
def test_readings_that_only_an_impossible_state_would_fit():
    def model():
        (mu,) = free("mu")

        def step(t, state):
            bf.sample("y", bf.Normal(100 if state["broken"] else mu, 1))
            return {"broken": bf.sample("breaks", bf.Bernoulli(1 if state["broken"] else 0.1))}

        bf.steps("h", step, initial={"broken": False}, length=30)

    y = np.r_[100, RANDOM.normal(size=29)]
    agrees(model, {"h.y": [y]}, lambda mu: norm(y, mu))


@pytest.mark.slow
def test_a_first_state_that_no_step_leads_to():
    def model():
        a, mu = free("a", "mu")

        def step(t, state):
            z = bf.sample("next", bf.Bernoulli(logits=a * state["z"]))
            normal(z, mu)
            return {"z": z}

        bf.steps("h", step, initial={"z": bf.covariate("first")}, length=40)

    y, first = RANDOM.normal(size=(3, 40)), np.array([1, 2.5, -4])

    def oracle(a, mu):
        def series(y, first):
            moves = [two_states(a * first, a * first), *[two_states(0, a)] * 39]
            return forward(np.array([1, 0]), moves.__getitem__, stats.norm.pdf(y[:, None], [0, mu]))

        return list(map(series, y, first))

    agrees(model, {"h.y": y, "first": first}, oracle)


def test_a_series_that_no_path_gives_is_refused():
    def emit(z, mu):
        bf.sample("y", bf.Uniform(0, 2 + z))

    with pytest.raises(bf.ButforError, match=r"'h.y' has .* cannot give, in row 1"):
        bf.model(switching(30, emit)).fit({"h.y": [np.ones(30), np.arange(30)]})


def read_outside(length, times):
    def model():
        rise, stay, mu = free("rise", "stay", "mu")

        def step(t, state):
            return {"z": bf.sample("next", bf.Bernoulli(logits=stay if state["z"] else rise))}

        z = bf.steps("h", step, initial={"z": bf.sample("first", bf.Bernoulli(logits=mu))}, length=length)["z"]
        bf.sample("y", bf.Normal(mu * times(z), np.exp(mu * np.array([0, 1]))[times(z) * 1]))

    return model


@pytest.mark.slow
@pytest.mark.parametrize("times", [np.arange(1, 301), np.array([0, 3, 3, 250, 7])], ids=["every step", "any times"])
def test_readings_that_are_declared_after_the_steps(times):
    y = with_gaps(RANDOM.normal(size=(2, len(times))))

    def oracle(rise, stay, mu):
        likelihoods = np.ones((301, 2, 2))
        np.multiply.at(
            likelihoods, times, np.nan_to_num(stats.norm.pdf(y.T[..., None], [0, mu], np.exp([0, mu])), nan=1)
        )
        first = np.array([1 - expit(mu), expit(mu)])
        return [forward(first * own[0], two_states(rise, stay), own[1:]) for own in likelihoods.swapaxes(0, 1)]

    agrees(read_outside(300, lambda z: z[times]), {"y": y}, oracle)


@pytest.mark.slow
def test_a_reading_of_several_times_is_not_split_among_them():
    y = RANDOM.normal(size=(2, 3))

    def oracle(rise, stay, mu):
        z = np.array(list(itertools.product([0, 1], repeat=4)))
        chances = stats.bernoulli.pmf(z[:, 0], expit(mu)) * two_states(rise, stay)[z[:, :-1], z[:, 1:]].prod(axis=1)
        both = z[:, 1:] & z[:, :-1]
        return np.log(stats.norm.pdf(y[:, None], mu * both, np.exp(mu * both)).prod(axis=2) @ chances)

    agrees(read_outside(3, lambda z: z[1:] & z[:-1]), {"y": y}, oracle)


def test_an_autoregression_keeps_no_rows():
    def model():
        slopes = bf.parameter("slopes", bf.Normal(0, 1), shape=2)

        def step(t, state):
            return {"past": np.append(bf.sample("y", bf.Normal(slopes @ state["past"], 1)), state["past"][:1])}

        bf.steps("h", step, initial={"past": np.zeros(2)}, length=50)

    y = np.r_[0, 0, RANDOM.normal(size=50)]
    target = agrees(model, {"h.y": [y[2:]]}, lambda slopes: norm(y[2:], slopes @ [y[1:-1], y[:-2]]))
    assert None not in target.plan.inputs


@pytest.mark.slow
def test_a_walk_over_hundreds_of_states(monkeypatch):
    monkeypatch.setattr(forward_backward, "_MOST_KEPT", 0)  # as for a far longer one

    def model():
        drift, mu = free("drift", "mu")

        def step(t, state):
            z = min(max(state["z"] + 2 * bf.sample("up", bf.Bernoulli(logits=drift)) - 1, 0), 299)
            bf.sample("y", bf.Normal(z + mu, 3))
            return {"z": z}

        bf.steps("h", step, initial={"z": 150}, length=200)

    y, states = RANDOM.normal(150, 3, 200), np.arange(300)

    def oracle(drift, mu):
        up, down = (np.eye(300)[np.clip(states + move, 0, 299)] for move in (1, -1))
        moves = expit(drift) * up + expit(-drift) * down
        return forward(np.eye(300)[150], moves, stats.norm.pdf(y[:, None], states + mu, 3))

    agrees(model, {"h.y": [y]}, oracle)


@pytest.mark.slow
def test_a_state_whose_values_are_parameters():
    def model():
        rise, stay, mu = free("rise", "stay", "mu")

        def step(t, state):
            z = bf.sample("next", bf.Bernoulli(logits=stay if state["z"] else rise))
            bf.sample("y", bf.Normal(state["level"], 1))
            return {"z": z, "level": mu if z else 0.0}

        bf.steps("h", step, initial={"z": 0, "level": 0.0}, length=40)

    y = RANDOM.normal(size=40)

    def oracle(rise, stay, mu):
        return forward(np.array([1, 0]), two_states(rise, stay), stats.norm.pdf(y[1:, None], [0, mu]))

    agrees(model, {"h.y": [y]}, oracle)
