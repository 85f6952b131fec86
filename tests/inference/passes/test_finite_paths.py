"""Finite hidden paths, against textbook recursions, sums over every path, and the same chain unrolled."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import butfor as bf
from butfor.inference.exact import exact_engine
from butfor.inference.state_space import trellis
from butfor.modeling.dynamics import markov_chain

MOVES = np.array([[0.7, 0.2, 0.1], [0.1, 0.8, 0.1], [0.25, 0.15, 0.6]])
LEVELS, FIRST, NAN = np.array([0.0, 1.5, 3.0]), np.array([0.2, 0.3, 0.5]), np.nan
z, y, w, outside = bf.variables("h.z h.y h.w y")


def smoothed(first, moves, likelihoods):
    """The posterior of each time's state, and the log evidence. The state moves before each reading."""
    likelihoods, ahead, behind, log = np.nan_to_num(likelihoods, nan=1.0), [first], [np.ones(len(first))], 0.0
    for early, late in zip(likelihoods, likelihoods[::-1], strict=True):
        joint, later = ahead[-1] @ moves * early, moves @ (late * behind[-1])
        ahead.append(joint / joint.sum())
        behind.append(later / later.sum())
        log += np.log(joint.sum())
    both = np.array(ahead) * np.array(behind[::-1])
    return both / both.sum(axis=1, keepdims=True), log


def moved(state):
    return bf.sample("next", bf.Categorical(MOVES[state["z"]]))


def first():
    return bf.sample("first", bf.Categorical(FIRST))


@bf.model
def regimes(length):
    def step(t, state):
        now = moved(state)
        bf.sample("y", bf.Normal(LEVELS[now], 1))
        return {"z": now, "w": state["w"] + 2 if now == 2 else state["w"]}

    bf.steps("h", step, initial={"z": first(), "w": 1}, length=length)


def readings(length, seed=0):
    """With a gap, and a forecast."""
    found = np.random.default_rng(seed).normal(1.5, 1.5, length)
    found[[2, 3, -2, -1]] = NAN
    return found


def likelihoods(values, levels=LEVELS):
    return stats.norm.pdf(values[:, None], levels)


@pytest.fixture
def looping(monkeypatch):
    """Once it is called, no chain is unrolled."""

    def start():
        monkeypatch.setattr(markov_chain, "_SHORT", 0)
        monkeypatch.setattr(markov_chain, "_SHORT_IF_FINITE", 0)
        monkeypatch.setattr(exact_engine, "can_unroll", lambda problem: False)

    return start


def test_smoothing_forecasts_and_evidence_of_a_long_chain():
    values = readings(2500)
    chances, log = smoothed(FIRST, MOVES, likelihoods(values))
    seen = regimes(2500).given({y: values})
    for found, expected in [
        (seen.prob(z == 1), chances[:, 1]),
        (seen.mean(y), np.where(np.isnan(values), chances[1:] @ LEVELS, values)),
        (seen.mean((z == 2).sum()), chances[:, 2].sum()),
        (seen.mean(w[-1]), 1 + 2 * chances[1:, 2].sum()),
        (seen.prob(y[-1] > 2), chances[-1] @ stats.norm.sf(2, LEVELS)),
        (seen.mean("first"), chances[0] @ np.arange(3)),
        (seen.evidence_probability(log=True), log),
    ]:
        assert found.exact
        assert found.value == pytest.approx(expected, rel=1e-9)


def every_path(values):
    paths = np.array(list(itertools.product(range(3), repeat=len(values) + 1)))
    fits = np.nan_to_num(likelihoods(values), nan=1)[np.arange(len(values)), paths[:, 1:]]
    chances = FIRST[paths[:, 0]] * (MOVES[paths[:, :-1], paths[:, 1:]] * fits).prod(axis=1)
    return paths, chances / chances.sum()


def test_tables_and_the_best_path_agree_with_a_sum_over_all_paths(looping):
    looping()
    paths, chances = every_path(values := readings(7))
    seen, joint = regimes(7).given({y: values}), np.zeros((3, 3, 3))
    np.add.at(joint, tuple(paths[:, [0, 2, 6]].T), chances)
    assert seen.table(z[0], z[2], z[6]).values == pytest.approx(joint)
    assert seen.mean((z[1:] != z[:-1]).sum()).value == pytest.approx(chances @ (np.diff(paths) != 0).sum(axis=1))
    best = seen.most_probable(z)
    assert best[z].tolist() == paths[chances.argmax()].tolist()
    assert best.probability == pytest.approx(chances.max())


def test_the_best_path_of_a_long_chain_sums_over_what_is_not_named():
    @bf.model
    def noisy():
        def step(t, state):
            now = bf.sample("next", bf.Choice({"up": 9 if state["z"] == "up" else 1, "down": 2}))
            bf.sample("y", bf.Normal(2 * (now == "up"), 4 if bf.sample("outlier", bf.Bernoulli(0.2)) else 1))
            return {"z": now}

        bf.steps("h", step, initial={"z": "up"}, length=2100)

    values, moves = readings(2100), np.array([[9 / 11, 2 / 11], [1 / 3, 2 / 3]])
    fits = np.nan_to_num(0.8 * likelihoods(values, [2, 0]) + 0.2 * stats.norm.pdf(values[:, None], [2, 0], 4), nan=1)
    logs, choices = np.array([0, -np.inf]), []
    for fit in fits:
        steps = logs[:, None] + np.log(moves * fit)
        logs, choices = steps.max(axis=0), [*choices, steps.argmax(axis=0)]
    path = list(itertools.accumulate(choices[::-1], lambda state, back: back[state], initial=logs.argmax()))[::-1]
    best = noisy.given({y: values}).most_probable(z)
    assert best[z].tolist() == [["up", "down"][state] for state in path]
    assert best.log_probability == pytest.approx(logs.max() - smoothed(np.array([1, 0]), moves, fits)[1])
    assert "h.z" in str(best)
    assert best.to_dict()["states"]["h.z"] == best[z].tolist()


def test_a_state_that_is_all_but_ruled_out_comes_back():
    @bf.model
    def stuck():
        def step(t, state):
            bf.sample("y", bf.Normal(40 * state["z"], 1))
            return {"z": state["z"] or bf.sample("breaks", bf.Bernoulli(0.01))}

        bf.steps("h", step, initial={"z": 0}, length=40)

    values = np.r_[0, 40, 40, np.zeros(37)]  # each reading's two likelihoods differ by a factor of exp(800)
    assert stuck.given({y: values}).mean(z).value == pytest.approx([0] * 40 + [0.01])


def test_an_invalid_distribution_is_reported_only_if_it_can_be_reached():
    @bf.model
    def risky(chance):
        def step(t, state):
            bf.sample("y", bf.Normal(0, 1 - state["z"]))
            return {"z": bf.sample("next", bf.Bernoulli(chance * (t == 20)))}

        bf.steps("h", step, initial={"z": 0}, length=30)

    assert not risky(0.0).given({y: np.ones(30)}).mean(z).value.any()
    with pytest.raises(bf.ButforError, match=r"fails at t = 21.*'h\.y' \(Normal\) gets scale"):
        risky(1e-12).given({y: np.ones(30)}).mean(z)


def test_impossible_readings_and_unnamed_states_are_refused():
    @bf.model
    def pair():
        def step(t, state):
            now, other = moved(state), bf.sample("other", bf.Bernoulli(0.9 if state["w"] else 0.1))
            bf.sample("y", bf.Uniform(0, 1 + now + other))
            return {"z": now, "w": other}

        bf.steps("h", step, initial={"z": 0, "w": 0}, length=2001)

    with pytest.raises(bf.ButforError, match="impossible"):
        pair.given({y: np.full(2001, 5.0)}).mean(z)
    with pytest.raises(bf.ButforError, match="Name every hidden state"):
        pair.given({y: np.full(2001, 0.5)}).most_probable(z)


def chain(step, **initial):
    return bf.steps("h", step, initial=initial, length=5)


def reading(emit):
    def step(t, state):
        now = moved(state)
        emit(now, state)
        return {"z": now}

    return lambda: chain(step, z=first())


def after(emit):
    return lambda: bf.sample("y", emit(chain(lambda t, state: {"z": moved(state)}, z=0)["z"][1:]))


def flipping():
    def step(t, state):
        now = 1 - state["z"] if bf.sample("flip", bf.Bernoulli(0.2 + 0.1 * t)) else state["z"]
        bf.sample("y", bf.Bernoulli(0.8 if now else 0.3))
        return {"z": now}

    chain(step, z=0)


def autoregression():
    def step(t, state):
        now = bf.sample("next", bf.Bernoulli(logits=state["w"] - 1 + 2 * state["z"]))
        return {"z": now, "w": bf.sample("y", bf.Normal([0.5, -0.2][now] * state["w"] + now, 1))}

    chain(step, z=0, w=0.3)


def outbreak():
    def step(t, state):
        new = bf.sample("new", bf.Binomial(state["w"], 1 - 0.7 ** state["z"]))
        bf.sample("y", bf.Binomial(new, 0.6))
        return {"w": state["w"] - new, "z": state["z"] + new - bf.sample("out", bf.Binomial(state["z"], 0.3))}

    chain(step, w=2, z=1)


def kinds():
    kind = bf.sample("kind", bf.Bernoulli(0.4))
    reading(lambda now, state: bf.sample("y", bf.Normal(LEVELS[now] + kind, 1)))()


def rain(now, state):
    wet = now > 0 and bf.sample("wet", bf.Bernoulli(0.6))
    bf.define("y", bf.sample("amount", bf.Exponential(LEVELS[now])) if wet else 0.0)


NUMBERS, COUNTS = [0.2, NAN, 2.5, 1.1, NAN], [0, NAN, 2, 1, 1]
WAYS = {  # each with its evidence, and what is asked of it in another world
    "counts": (reading(lambda now, _: bf.sample("y", bf.Poisson(LEVELS[now] + 0.5))), {y: COUNTS}, z * z.actual),
    "categories": (reading(lambda now, _: bf.sample("y", bf.Categorical(MOVES[now]))), {y: COUNTS}, y),
    "a state that is seen": (
        reading(lambda now, state: bf.sample("y", bf.Normal(LEVELS[state["z"]], 1 + now))),
        {z: [NAN, 1, NAN, NAN, 2, NAN], y: NUMBERS},
        y,
    ),
    "a point mass": (reading(rain), {y: [0, NAN, 1.2, 0, 0.3]}, z),
    "a definition": (reading(lambda now, _: bf.define("y", now > 0)), {y: [True, None, False, True, True]}, y),
    "counts outside": (after(lambda path: bf.Poisson(LEVELS[path] + 0.5)), {outside: COUNTS}, z * z.actual),
    "categories outside": (after(lambda path: bf.Categorical(MOVES[path])), {outside: COUNTS}, z * z.actual),
    "numbers outside": (after(lambda path: bf.Normal(LEVELS[path], 1 + path)), {outside: NUMBERS}, z),
    "varying moves": (flipping, {y: [1, NAN, 0, 1, 1]}, y),
    "an autoregression": (autoregression, {y: [0.2, 1, 2.5, 1.1, -1]}, None),
    "an outbreak": (outbreak, {y: [0, 1, NAN, 0, 0]}, None),
    "a finite cause": (kinds, {y: NUMBERS}, y),
}


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_a_loop_gives_what_its_steps_give_when_written_out(way, looping):
    function, evidence, changed = WAYS[way]

    def answers():
        seen = bf.model(function).given(evidence)
        found = [seen.prob(z == 1, samples=8192), seen.evidence_probability(log=True, samples=8192)]
        return found + ([] if changed is None else [seen.do(bf.at(2, {z: 1})).mean(changed, samples=8192)])

    written_out = answers()
    looping()
    for found, expected in zip(answers(), written_out, strict=True):
        assert found.exact
        assert np.all(np.abs(found.value - expected.value) <= 4 * expected.stderr + 1e-9)


def test_a_counterfactual_path_follows_the_models_own_coupling(looping):
    def chance():
        seen = bf.model(reading(lambda now, _: bf.sample("y", bf.Normal(LEVELS[now], 1)))).given({y: NUMBERS})
        return seen.do(bf.at(1, {z: 2})).prob(z[4] != z.actual[4], method="exact").value

    expected = chance()
    looping()
    assert chance() == pytest.approx(expected)


@pytest.mark.slow
def test_intervals_and_a_move_that_a_uniform_draw_decides():
    @bf.model
    def censored():
        def step(t, state):
            now = 1 if bf.sample("u", bf.Uniform(0, 1)) < 0.2 + 0.6 * state["z"] else 0
            bf.sample("y", bf.Normal(2 * now, 1))
            return {"z": now}

        bf.steps("h", step, initial={"z": 0}, length=60)

    limits = np.random.default_rng(1).normal(1, 1, 60)
    chances, _ = smoothed(np.array([1, 0]), np.array([[0.8, 0.2], [0.2, 0.8]]), stats.norm.sf(limits[:, None], [0, 2]))
    found = censored.given(y > limits).mean(z)
    assert found.exact
    assert found.value == pytest.approx(chances[:, 1])


@pytest.mark.slow
def test_the_regime_of_an_autoregression_is_forecast_exactly():
    @bf.model
    def switching():
        def step(t, state):
            now = moved(state)
            return {"z": now, "w": bf.sample("y", bf.Normal(LEVELS[now] + 0.5 * state["w"], 1))}

        bf.steps("h", step, initial={"z": first(), "w": 0.0}, length=60)

    values = np.r_[np.random.default_rng(2).normal(3, 2, 55), [NAN] * 5]
    chances, _ = smoothed(FIRST, MOVES, likelihoods(values - 0.5 * np.r_[0, values[:-1]]))
    seen = switching.given({y: values})
    assert seen.prob(z == 0).exact
    assert seen.prob(z == 0).value == pytest.approx(chances[:, 0])
    ahead, expected = seen.mean(y[56], samples=4096), (chances[57] + chances[56] / 2) @ LEVELS + values[54] / 4
    assert abs(ahead.value - expected) < 4 * ahead.stderr


@pytest.mark.slow
def test_draws_keep_each_paths_own_noise(looping):
    looping()
    paths, chances = every_path(values := readings(7))
    seen, count = regimes(7).given({y: values}), 8192
    draws = seen.draw(count, {"z": z, "other": z.do(bf.at(1, {z: 2})), "y": y})
    assert draws["y"][:, 0] == pytest.approx(values[0])
    for found, expected in [
        ((draws["z"] == 1).all(axis=1).mean(), chances @ (paths == 1).all(axis=1)),
        ((draws["z"] != draws["other"]).mean(axis=0), seen.do(bf.at(1, {z: 2})).prob(z != z.actual).value),
    ]:
        assert found == pytest.approx(expected, abs=4 * 0.5 / np.sqrt(count))


@pytest.mark.slow
def test_a_chain_with_too_many_states_is_still_exact_if_it_can_be_unrolled(monkeypatch):
    monkeypatch.setattr(trellis, "MOST_CELLS", 1)
    chances, log = smoothed(FIRST, MOVES, likelihoods(values := readings(30)))
    seen = regimes(30).given({y: values})
    assert seen.prob(z[3] == 1, method="exact").value == pytest.approx(chances[3, 1])
    assert seen.evidence_probability(log=True, method="exact").value == pytest.approx(log)


@pytest.mark.slow
@pytest.mark.parametrize("outlier", [0.0, 500.0], ids=["scaled", "in logs"])
def test_a_very_long_chain_agrees_with_its_independent_blocks(outlier):
    @bf.model
    def restarting():
        def step(t, state):
            now = bf.sample("next", bf.Categorical(FIRST @ MOVES if t % 8 == 0 else MOVES[state["z"]]))
            bf.sample("y", bf.Normal(LEVELS[state["z"]] if outlier else LEVELS[now], 1))
            return {"z": now}

        bf.steps("h", step, initial={"z": 0}, length=200_000)

    block = np.r_[NAN, outlier, 0.3, 2.0, NAN, 1.0, 3.1, 0.2]
    logs = stats.norm.logpdf((np.roll(block, -1) if outlier else block)[:, None], LEVELS)
    tops = np.nan_to_num(logs.max(axis=1))
    chances, log = smoothed(FIRST, MOVES, np.exp(logs - tops[:, None]))
    seen = restarting.given({y: np.tile(block, 25_000)})
    assert np.abs(seen.prob(z == 1).value[1:].reshape(-1, 8) - chances[1:, 1]).max() < 1e-6
    assert seen.evidence_probability(log=True).value == pytest.approx(25_000 * (log + tops.sum()), rel=1e-9)


@pytest.mark.slow
def test_a_sampled_rate_and_a_stock_that_the_regime_drives():
    @bf.model
    def store():
        rate = bf.sample("rate", bf.Beta(2, 8))

        def step(t, state):
            now = 1 - state["z"] if bf.sample("flip", bf.Bernoulli(rate)) else state["z"]
            bf.sample("y", bf.Normal(2 * now, 1))
            return {"z": now, "w": 0.9 * state["w"] + now + bf.sample("shock", bf.Normal(0, 1))}

        bf.steps("h", step, initial={"z": 0, "w": 0.0}, length=60)

    values, rates = (
        2 * (np.arange(60) // 15 % 2) + np.random.default_rng(3).normal(size=60),
        np.arange(0.002, 0.7, 0.004),
    )
    found = [smoothed(np.array([1, 0]), np.array([[1 - r, r], [r, 1 - r]]), likelihoods(values, [0, 2])) for r in rates]
    weights = special.softmax([log for _, log in found] + stats.beta.logpdf(rates, 2, 8))
    stocks = [chances[1:, 1] @ 0.9 ** np.arange(60)[::-1] for chances, _ in found]
    for quantity, expected in [("rate", weights @ rates), (w[-1], weights @ stocks)]:
        answer = store.given({y: values}).mean(quantity, samples=4096)
        assert abs(answer.value - expected) < 4 * answer.stderr + 1e-5  # the grid's own error


@pytest.mark.slow
def test_rows_of_a_fitted_model_and_their_log_likelihood_by_step():
    @bf.model
    def learned():
        levels = bf.parameter("levels", bf.Normal(0, 5), shape=3)

        def step(t, state):
            now = moved(state)
            bf.sample("y", bf.Normal(levels[now], 1))
            return {"z": now}

        bf.steps("h", step, initial={"z": first()}, length=40)

    draws = LEVELS + 0.3 * np.random.default_rng(4).normal(size=(64, 3))
    rows = np.array([readings(40), readings(40, 1)[::-1]])
    fitted = learned.with_posterior({"levels": draws[None]}, data={"h.y": rows})
    found = [[smoothed(FIRST, MOVES, likelihoods(row, one))[0][:, 1] for one in draws] for row in rows]
    assert fitted.units({"h.y": rows}).prob(z == 1).value == pytest.approx(np.mean(found, axis=1))
    steps = fitted.to_arviz(latents=False).log_likelihood["steps"].values[0, 0]
    prefixes = [[smoothed(FIRST, MOVES, likelihoods(row[:end], draws[0]))[1] for end in range(41)] for row in rows]
    assert steps == pytest.approx(np.diff(prefixes)[~np.isnan(rows)])


@pytest.mark.slow
def test_a_short_chain_has_its_whole_path_exactly():
    seen = regimes(25).given({y: (values := readings(25))})
    found, best = seen.prob(z == 1), seen.most_probable(z)
    assert found.exact and found.value == pytest.approx(smoothed(FIRST, MOVES, likelihoods(values))[0][:, 1])
    logs = np.log(FIRST)
    for fit in np.nan_to_num(likelihoods(values), nan=1):
        logs = (logs[:, None] + np.log(MOVES * fit)).max(axis=0)
    assert best.log_probability == pytest.approx(logs.max() - smoothed(FIRST, MOVES, likelihoods(values))[1])
