"""Censored, rounded and grouped data: the density that the sampler sees, against ones written by hand."""

import math

import jax.numpy as jnp
import numpy as np
import pytest
from learning.likelihood.densities import agrees, free, norm
from scipy import special, stats

import butfor as bf

RANDOM = np.random.default_rng(0)
X, U, V = RANDOM.normal(size=(3, 24))
T, C, D = RANDOM.exponential(size=(3, 24))
END = RANDOM.uniform(0.3, 2, 24)
N = RANDOM.poisson(3, 24)
cdf = stats.norm.cdf


def hidden():
    m, s = free("m", "s")
    return bf.sample("u", bf.Normal(m * bf.covariate("x"), math.exp(s)))


def between(low, high):
    return lambda m, s: np.log(cdf(high, m * X, np.exp(s)) - cdf(low, m * X, np.exp(s)))


LIFETIMES = {
    "exponential": (lambda a, b: bf.Exponential(a * b), lambda a, b: stats.expon(scale=1 / (a * b))),
    "weibull": (lambda a, b: bf.Weibull(scale=a, concentration=b), lambda a, b: stats.weibull_min(b, scale=a)),
    "gamma": (bf.Gamma, lambda a, b: stats.gamma(a, scale=1 / b)),
    "lognormal": (bf.LogNormal, lambda a, b: stats.lognorm(b, scale=np.exp(a))),
    "student": (lambda a, b: bf.StudentT(3 * a, b, 1), lambda a, b: stats.t(3 * a, b)),
}


@pytest.mark.slow
@pytest.mark.parametrize("family", LIFETIMES)
def test_a_time_and_its_flag_are_one_fact(family):
    def model():
        t, end = bf.sample("t", LIFETIMES[family][0](*map(math.exp, free("a", "b")))), bf.covariate("end")
        bf.define("event", t <= end)
        bf.define("time", min(t, end))

    def oracle(a, b):
        law = LIFETIMES[family][1](np.exp(a), np.exp(b))
        return np.where(T < END, law.logpdf(T), law.logsf(END))

    agrees(model, {"end": END, "time": np.minimum(T, END), "event": T < END}, oracle)


RECORDINGS = {
    "decimals": lambda time: np.round(time, 2),
    "rounded down": lambda time: np.floor(time * 1000) / 1000,
    "figures": lambda time: np.array([float(f"{one:.3g}") for one in time]),
    "float32": lambda time: time.astype(np.float32),
}


@pytest.mark.parametrize("recording", RECORDINGS)
def test_a_time_is_censored_if_it_is_the_end_to_the_digits_recorded(recording):
    def model():
        bf.define("time", min(bf.sample("t", bf.Exponential(math.exp(free("a")[0]))), bf.covariate("end")))

    time = RECORDINGS[recording](np.minimum(T, END))
    agrees(model, {"end": END, "time": time}, lambda a: np.where(T < END, a - np.exp(a) * time, -np.exp(a) * END))


@pytest.mark.parametrize("end", [1.004, 0.996])
def test_a_fit_reads_the_rows_that_it_is_asked_about_alike(end):
    @bf.model
    def model():
        bf.define("time", min(bf.sample("t", bf.Exponential(bf.parameter("rate", bf.Gamma(1, 1)))), end))

    frame = {"time": np.minimum(T, end).round(2)}
    fitted = model.fit(frame)
    waits = fitted.mean(1 / bf.variable("rate")).value
    assert fitted.units(frame).mean("t").value == pytest.approx(np.where(end > T, frame["time"], end + waits), rel=0.03)
    assert (fitted.to_arviz().posterior["t"].values[..., end < T] > end).all()


def test_the_day_before_the_last_is_not_censored():
    def model():
        bf.define("day", min(bf.sample("t", bf.Exponential(math.exp(free("a")[0]))), 4))

    day = np.array([1.0, 3, 3, 3, 4])
    agrees(model, {"day": day}, lambda a: a * (day < 4) - np.exp(a) * day)


def test_a_missing_time_or_flag_leaves_what_the_other_says():
    def model():
        t, end = bf.sample("t", bf.Exponential(math.exp(free("a")[0]))), bf.covariate("end")
        bf.define("time", min(t, end))
        bf.define("event", t < end)

    gap = np.arange(24) % 4
    time, event = np.where(gap % 2, np.nan, np.minimum(T, END)), np.where(gap > 1, np.nan, T < END)

    def oracle(a):
        law = stats.expon(scale=np.exp(-a))
        return np.where(T < END, np.where(gap == 1, law.logcdf(END), law.logpdf(T)), law.logsf(END)) * (gap < 3)

    agrees(model, {"end": END, "time": time, "event": event}, oracle)


@pytest.mark.parametrize("has_cause", [True, False])
def test_competing_risks_with_an_end_of_follow_up(has_cause):
    def model():
        rates = map(math.exp, free("a", "b", "c"))
        times = [bf.sample(name, bf.Exponential(rate)) for name, rate in zip("tuv", rates, strict=True)]
        times = jnp.array([*times, bf.covariate("end")])
        bf.define("time", jnp.min(times))
        bf.define("cause", jnp.argmin(times))

    times = np.array([T, C, D, END / 2])
    time, cause = times.min(0), times.argmin(0)

    def oracle(a, b, c):
        hazards = np.array([a, b, c, 0])[cause] if has_cause else (cause < 3) * special.logsumexp([a, b, c])
        return hazards - np.exp([a, b, c]).sum() * time

    agrees(model, {"end": END / 2, "time": time} | ({"cause": cause} if has_cause else {}), oracle)


ROUNDINGS = {
    "round": (round, np.round(U), np.round(U) - 0.5, np.round(U) + 0.5),
    "tenths": (lambda u: round(u, 1), np.round(U, 1), np.round(U, 1) - 0.05, np.round(U, 1) + 0.05),
    "ceil": (math.ceil, np.ceil(U), np.ceil(U) - 1, np.ceil(U)),
    "halves": (lambda u: u // 0.5 * 0.5, U // 0.5 * 0.5, U // 0.5 * 0.5, U // 0.5 * 0.5 + 0.5),
    "int": (int, np.trunc(U), np.trunc(U) - (U < 1), np.trunc(U) + (U > -1)),
    "capped": (
        lambda u: min(max(round(u), -1), 1),
        np.clip(np.round(U), -1, 1),
        np.where(U < -0.5, -np.inf, np.minimum(np.round(U), 1) - 0.5),
        np.where(U > 0.5, np.inf, np.maximum(np.round(U), -1) + 0.5),
    ),
    "blocks up to a cap": (
        lambda u: min(0.3 * math.ceil(u / 0.3), 0.9),
        np.minimum(0.3 * np.ceil(U / 0.3), 0.9),
        np.minimum(0.3 * np.ceil(U / 0.3), 0.9) - 0.3,
        np.where(U > 0.6, np.inf, 0.3 * np.ceil(U / 0.3)),
    ),
    "falling": (
        lambda u: max(-2 * math.floor(u), -2),
        np.maximum(-2 * np.floor(U), -2),
        np.minimum(np.floor(U), 1),
        np.where(U > 1, np.inf, np.floor(U) + 1),
    ),
    "sign": (np.sign, np.sign(U), np.where(U > 0, 0, -np.inf), np.where(U > 0, np.inf, 0)),
}


@pytest.mark.parametrize("kind", ROUNDINGS)
def test_a_rounded_value_is_an_interval(kind):
    function, y, low, high = ROUNDINGS[kind]

    def model():
        bf.define("y", function(hidden()))

    agrees(model, {"x": X, "y": y}, between(low, high))


@pytest.mark.slow
@pytest.mark.parametrize("family", LIFETIMES)
def test_whole_days_from_the_first_on(family):
    def model():
        bf.define("days", math.floor(bf.sample("t", LIFETIMES[family][0](*map(math.exp, free("a", "b"))))))

    def oracle(a, b):
        law = LIFETIMES[family][1](np.exp(a), np.exp(b))
        return np.log(law.sf(np.floor(T)) - law.sf(np.floor(T) + 1))

    agrees(model, {"days": np.floor(T)}, oracle)


GRADINGS = {
    "branches": lambda u, cuts: 0 if u < cuts[0] else 1 if u < cuts[1] else 2 if u < cuts[2] else 3,
    "sum": lambda u, cuts: sum(u > cut for cut in cuts),
    "array": lambda u, cuts: jnp.sum(u > jnp.array(cuts)),
    "digitize": lambda u, cuts: np.digitize(u, jnp.array(cuts)),
    "searchsorted": lambda u, cuts: jnp.searchsorted(jnp.array(cuts), u),
}


@pytest.mark.parametrize("kind", GRADINGS)
def test_ordered_probit_with_cut_points_that_are_learned(kind):
    def model():
        a, b = free("a", "b")
        bf.define("grade", GRADINGS[kind](hidden(), [-math.exp(a), 0.0, math.exp(b)]))

    grade = np.digitize(U, [-0.7, 0, 0.7])

    def oracle(a, b, m, s):
        cuts = np.array([-np.inf, -np.exp(a), 0, np.exp(b), np.inf])
        return between(cuts[grade], cuts[grade + 1])(m, s)

    agrees(model, {"x": X, "grade": grade}, oracle)


def test_ordered_logit():
    def model():
        m, a = free("m", "a")
        u = bf.sample("u", bf.Logistic(m * bf.covariate("x"), 1))
        bf.define("grade", (u > 0) + (u > math.exp(a)))

    grade = np.digitize(U, [0, 0.7])

    def oracle(m, a):
        cuts = np.array([-np.inf, 0, np.exp(a), np.inf])
        return np.log(special.expit(cuts[grade + 1] - m * X) - special.expit(cuts[grade] - m * X))

    agrees(model, {"x": X, "grade": grade}, oracle)


def test_a_value_between_two_limits_of_detection():
    def model():
        u = hidden()
        bf.define("y", np.clip(math.exp(u), 0.5, 2))
        bf.define("flag", "low" if u < math.log(0.5) else "high" if u > math.log(2) else "fine")

    low, high = np.log(0.5) > U, np.log(2) < U

    def oracle(m, s):
        law = stats.norm(m * X, np.exp(s))
        return np.select([low, high], [law.logcdf(np.log(0.5)), law.logsf(np.log(2))], law.logpdf(U))

    flag = np.select([low, high], ["low", "high"], "fine")
    agrees(model, {"x": X, "y": np.clip(np.exp(U), 0.5, 2), "flag": flag}, oracle)


def test_a_time_that_is_known_to_lie_between_two_visits():
    def model():
        t = bf.sample("t", bf.Exponential(math.exp(free("a")[0])))
        bf.define("within", bf.covariate("last") < t <= bf.covariate("next"))

    later = np.where(N > 3, np.inf, T + END)
    rows = {"last": T, "next": np.minimum(later, 1e6), "within": np.ones(24, bool)}
    agrees(model, rows, lambda a: np.log(np.exp(-np.exp(a) * T) - np.exp(-np.exp(a) * later)))


COUNTS = {
    "poisson": (lambda a: bf.Poisson(3 * math.exp(a)), lambda a: stats.poisson(3 * np.exp(a))),
    "binomial": (lambda a: bf.Binomial(12, logits=a), lambda a: stats.binom(12, special.expit(a))),
    "negative": (
        lambda a: bf.NegativeBinomial2(mean=3, concentration=2 * math.exp(a)),
        lambda a: stats.nbinom(2 * np.exp(a), 1 / (1 + 1.5 * np.exp(-a))),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("family", COUNTS)
def test_a_top_coded_count(family):
    def model():
        n = bf.sample("n", COUNTS[family][0](*free("a")))
        bf.define("y", min(n, 4))
        bf.define("many", n >= 4)

    def oracle(a):
        return np.where(N < 4, COUNTS[family][1](a).logpmf(N), COUNTS[family][1](a).logsf(3))

    agrees(model, {"y": np.minimum(N, 4), "many": N >= 4}, oracle)


def test_a_top_coded_count_with_an_effect():
    def model():
        a, b = free("a", "b")
        n = bf.sample("n", bf.Poisson(math.exp(a)))
        bf.define("y", min(n, 3))
        bf.sample("v", bf.Normal(b * n, 1))

    def oracle(a, b):
        n = np.arange(60)[:, None]
        joint = stats.poisson.pmf(n, np.exp(a)) * stats.norm.pdf(V, b * n) * (np.minimum(n, 3) == np.minimum(N, 3))
        return np.log(joint.sum(0))

    agrees(model, {"y": np.minimum(N, 3), "v": V}, oracle)


def test_a_cure_model_sums_over_who_is_cured():
    def model():
        a, b = free("a", "b")
        t, end = bf.sample("t", bf.Exponential(math.exp(a))), bf.covariate("end")
        t = np.inf if bf.sample("cured", bf.Bernoulli(logits=b)) else t
        bf.define("time", min(t, end))
        bf.define("event", t < end)

    def oracle(a, b):
        law, cured = stats.expon(scale=np.exp(-a)), special.expit(b)
        return np.log(np.where(T < END, (1 - cured) * law.pdf(T), cured + (1 - cured) * law.sf(END)))

    agrees(model, {"end": END, "time": np.minimum(T, END), "event": T < END}, oracle)


def test_each_element_of_an_array_is_censored():
    def model():
        u = bf.sample("u", bf.Normal(*free("m"), 1), shape=3)
        bf.define("y", jnp.maximum(u, 0))
        bf.define("some", u > 0)

    u = U.reshape(8, 3)
    agrees(model, {"y": np.maximum(u, 0), "some": u > 0}, lambda m: np.where(u > 0, norm(u, m), np.log(cdf(-m))))


def test_a_hidden_count_that_is_seen_in_part():
    def model():
        a, b = free("a", "b")
        bf.sample("y", bf.Binomial(bf.sample("n", bf.Poisson(3 * math.exp(a))), logits=b))

    agrees(model, {"y": N}, lambda a, b: stats.poisson.logpmf(N, 3 * np.exp(a) * special.expit(b)))


def test_a_sum_of_hidden_counts():
    def model():
        a, b = map(math.exp, free("a", "b"))
        bf.define("y", bf.sample("n", bf.Poisson(a)) + bf.sample("k", bf.Poisson(b)))

    agrees(model, {"y": N}, lambda a, b: stats.poisson.logpmf(N, np.exp(a) + np.exp(b)))


def posterior_mean(log_likelihood, low, high):
    grid = np.linspace(low, high, 2001)
    weights = special.softmax([np.sum(log_likelihood(value)) + norm(value) for value in grid])
    return weights @ grid, (weights @ (grid - weights @ grid) ** 2) ** 0.5


def test_a_censored_value_that_has_an_effect_of_its_own():
    @bf.model
    def model():
        u = bf.sample("u", bf.Normal(*free("m"), 1))
        bf.define("y", max(u, 0))
        bf.sample("v", bf.Normal(u, 0.5))

    v = U + V / 2

    def oracle(m):
        censored = norm(v, m, 1.25**0.5) + stats.norm.logcdf(0, 0.2 * m + 0.8 * v, 0.2**0.5)
        return np.where(U > 0, norm(U, m), censored)

    mean, sd = posterior_mean(oracle, -2, 2)
    found = model.fit({"y": np.maximum(U, 0), "v": v}).summary()["m"]
    assert (found["mean"], found["sd"]) == pytest.approx((mean, sd), abs=0.1 * sd)


@pytest.mark.slow
def test_selection_on_a_second_equation():
    @bf.model
    def model():
        u = bf.sample("u", bf.Normal(0, 1))
        works = bf.define("works", u + bf.covariate("x") > 0)
        wage = bf.sample("offer", bf.Normal(free("m")[0] + 0.8 * u, 0.6))
        bf.define("wage", wage if works else 0.0)

    works, wage = U + X > 0, 0.8 * U + 0.6 * V

    def oracle(m):
        return works * (norm(wage, m) + stats.norm.logcdf((X + 0.8 * (wage - m)) / 0.6))

    mean, sd = posterior_mean(oracle, -2, 2)
    found = model.fit({"x": X, "works": works, "wage": wage * works}).summary()["m"]
    assert (found["mean"], found["sd"]) == pytest.approx((mean, sd), abs=0.1 * sd)


@pytest.mark.slow
def test_censored_times_that_share_a_frailty():
    @bf.model
    def model():
        rate = math.exp(free("a")[0]) * bf.sample("frailty", bf.Gamma(2, 2))
        t, end = bf.sample("t", bf.Exponential(rate)), bf.covariate("end")
        bf.define("time", min(t, end))
        bf.define("event", t < end)

    def oracle(a):
        law = stats.lomax(2, scale=2 * np.exp(-a))
        return np.where(T < END, law.logpdf(T), law.logsf(END))

    mean, sd = posterior_mean(oracle, -2, 2)
    found = model.fit({"end": END, "time": np.minimum(T, END), "event": T < END}).summary()["a"]
    assert (found["mean"], found["sd"]) == pytest.approx((mean, sd), abs=0.1 * sd)


def test_rows_that_contradict_themselves_are_named():
    @bf.model
    def model():
        u = hidden()
        bf.define("spend", max(u, 0))
        bf.define("bought", u > 0)

    with pytest.raises(bf.ButforError, match=r"No value of 'u' gives spend = 0 together with bought = True, .* row 2"):
        model.fit({"x": [1, 2, 3], "spend": [1.2, 0, 0], "bought": [True, False, True]})
    with pytest.raises(bf.ButforError, match=r"spend = -1"):
        model.fit({"x": [1, 2], "spend": [1.2, -1]})
