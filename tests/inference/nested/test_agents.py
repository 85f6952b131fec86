"""Models that ask other models, against closed forms and plain NumPy recursions."""

import enum
import math

import jax
import numpy as np
import pytest
from scipy import integrate, special, stats

import butfor as bf
from butfor.core.terms.program import lay_out
from butfor.utils.backend.jit import JAX

a, b, z, thing, bar = bf.variables("a b z thing bar")
THINGS = ["green square", "green circle", "pink circle"]
TRUE_OF = {"green": [1, 1, 0], "pink": [0, 0, 1], "square": [1, 0, 0], "round": [0, 1, 1]}


def fork_body(when_zero=0.4, when_one=0.1):
    z = bf.sample("z", bf.Bernoulli(0.5))
    return bf.sample("a", bf.Bernoulli(0.5 if z else 0.9)), bf.sample("b", bf.Bernoulli(when_one if z else when_zero))


fork = bf.model(fork_body)


@pytest.mark.parametrize(("theory", "beliefs"), [((0.4, 0.1), (0.66, 0.82)), ((0.1, 0.4), (0.74, 0.58))])
def test_an_observer_holds_the_beliefs_of_their_own_model(theory, beliefs):
    @bf.model
    def observer():
        _, seen = fork_body()
        bf.define("belief", fork(*theory).given(b=seen).prob(a == 1))

    assert [observer.given(b=seen).mean("belief").value for seen in (0, 1)] == pytest.approx(beliefs)
    assert observer.graph.parents("belief") == {"b"}


def test_a_question_is_sealed_from_the_askers_interventions():
    @bf.model
    def observer():
        bf.define("belief", fork.given(b=fork_body()[1]).prob(a == 1).value)

    assert observer.do(z=1, a=0, b=1).mean("belief").value == pytest.approx(0.82)


def doors():
    prize, picked = bf.sample("prize", bf.Choice(range(3))), bf.sample("picked", bf.Choice(range(3)))
    return prize, picked, bf.sample("opened", bf.Choice(range(3), weights=lambda door: door not in (prize, picked)))


show = bf.model(doors)


def test_three_doors():
    @bf.model
    def game():
        prize, picked, opened = doors()
        belief = show.given(picked=picked, opened=opened).table("prize")
        bf.define("wins", bf.sample("final", bf.Choice.best(range(3), belief.values)) == prize)
        bf.define("doubt", belief.entropy())
        bf.sample("guess", bf.Choice(belief))

    assert show.given(picked=0, opened=1).table("prize").values == pytest.approx([1 / 3, 0, 2 / 3])
    assert game.prob("wins").value == pytest.approx(2 / 3)
    assert game.mean("doubt").value == pytest.approx(stats.entropy([1, 2], base=2))
    assert game.given(picked=0, opened=1).table("guess").values == pytest.approx([1 / 3, 0, 2 / 3])


@bf.model
def meeting(turn, charm):
    def weight(place):
        return charm[place] * (meeting(turn - 1, list(charm)).prob(bar == place) if turn else 1)

    bf.sample("bar", bf.Choice(range(2), weights=weight))


def test_meeting_at_a_bar():
    found = [meeting(turn, [0.55, 0.45]).prob(bar == 0).value for turn in range(1, 7)]
    assert found == pytest.approx([0.599010, 0.646117, 0.690548, 0.731717, 0.769240, 0.802928], abs=1e-6)


def test_any_depth_reads_each_level_a_bounded_number_of_times():
    readings = []

    @bf.model
    def echo(depth):
        readings.append(depth)
        chances = [0.501 * echo(depth - 1).prob(a == 1), 0.499 * echo(depth - 1).prob(a == 0)] if depth else [1, 1]
        bf.sample("a", bf.Choice([1, 0], chances))

    assert echo(150).prob(a == 1).value == pytest.approx(special.expit(150 * math.log(501 / 499)))
    assert len(readings) <= 2 * 151


def listener_by_hand(level, rationality):
    lexicon = np.array(list(TRUE_OF.values()), float)
    weights = lexicon * (np.exp(rationality * listener_by_hand(level - 1, rationality)) if level else 1)
    speaker = weights / weights.sum(axis=0)
    return speaker / speaker.sum(axis=1, keepdims=True)


def speak(level, rationality, asked):
    meant = bf.sample("thing", bf.Choice(THINGS))

    def weight(word):
        belief = asked().given(word=word).prob(thing == meant) if level else 0
        return dict(zip(THINGS, TRUE_OF[word], strict=True))[meant] * math.exp(rationality * belief)

    bf.sample("word", bf.Choice(list(TRUE_OF), weights=weight))


@bf.model
def talk(level, rationality):
    speak(level, rationality, lambda: talk(level - 1, rationality))


@bf.model
def talk_with_parameter(level):
    rationality = bf.parameter("rationality", bf.Exponential(1))
    speak(level, rationality, lambda: talk_with_parameter(level - 1).do(rationality=rationality))


@bf.model
def talk_with_a_whim(level):
    rationality = bf.sample("rationality", bf.Uniform(0, 4))
    speak(level, rationality, lambda: talk(level - 1, rationality))


@pytest.mark.parametrize(("rationality", "belief"), [(1, 0.430226), (1.74, 0.371270)])
def test_speaker_and_listener(rationality, belief):
    heard = talk(1, rationality).given(word="green").table(thing)
    assert heard.exact
    assert heard.values == pytest.approx([belief, 1 - belief, 0], abs=1e-6)


@pytest.mark.parametrize("rationality", [0.5, 3.0])
def test_a_continuous_argument_passes_down_every_level(rationality):
    for model in (talk(4, rationality), talk_with_parameter(4).do(rationality=rationality)):
        assert pytest.approx(listener_by_hand(4, rationality)) == model.table(thing, by="word").values.T


def test_a_continuous_argument_can_be_hidden():
    def says_green(rationality):
        weights = np.array(list(TRUE_OF.values())) * np.exp(rationality * listener_by_hand(1, rationality))
        return (weights / weights.sum(axis=0))[0, 0]

    answer = talk_with_a_whim(2).given(thing="green square").prob({"word": "green"})
    assert abs(answer.value - integrate.quad(says_green, 0, 4)[0] / 4) < 4 * answer.stderr


@pytest.mark.slow
def test_a_question_is_differentiable():
    @bf.model
    def asker():
        bf.define("belief", talk(3, bf.covariate("r")).given(word="green").prob(thing == "green circle"))

    structure = asker._structure
    program, constants = lay_out([structure["belief"].mechanism], [structure["r"].reference])
    with jax.enable_x64(True):
        slope = jax.grad(lambda r: program.run(JAX, [r[None]], constants)[0][0])(np.float64(1.5))
    assert slope == pytest.approx((listener_by_hand(3, 1.5001) - listener_by_hand(3, 1.4999))[0, 1] / 2e-4, rel=1e-5)


class Weather(enum.Enum):
    RAIN = "rain"
    SUN = "sun"


@bf.model
def outing(cost=1.0):
    weather = bf.sample("weather", bf.Choice({Weather.RAIN: 1, Weather.SUN: 3}))
    bf.sample("cloudy", bf.Bernoulli(0.9 if weather is Weather.RAIN else 0.2))
    bf.sample("pressure", bf.Normal(-1 if weather is Weather.RAIN else 1, 1))
    umbrella = bf.sample("umbrella", bf.Choice(["take", "leave"]))
    bf.define("joy", -cost if umbrella == "take" else -4 * (weather is Weather.RAIN))


def test_expected_utilities_with_softmax_and_with_ties():
    @bf.model
    def walker(cost):
        cloudy = bf.sample("cloudy", bf.Bernoulli(0.5))

        def utility(action):
            return outing(cost).given(cloudy=cloudy).do(umbrella=action).mean("joy")

        bf.sample("soft", bf.Choice.softmax(["take", "leave"], lambda action: 1000 + 2 * utility(action)))
        bf.sample("best", bf.Choice.best(["take", "leave"], utility))

    rain = np.array([0.025 / 0.625, 0.225 / 0.375])
    assert walker(1.0).table("soft", by="cloudy").values[0] == pytest.approx(special.expit(2 * (4 * rain - 1)))
    assert walker(1.0).table("best", by="cloudy").values[0] == pytest.approx([0, 1])
    assert walker(2.4).table("best", by="cloudy").values[0] == pytest.approx([0, 0.5])


def test_a_continuous_observation_and_a_random_action():
    @bf.model
    def forecaster():
        reading, action = bf.covariate("reading"), bf.sample("action", bf.Choice(["leave", "take"]))
        bf.define("hope", outing.given(pressure=reading).do(umbrella=action).mean("joy"))

    rain = special.expit(math.log(1 / 3) - 2 * 0.3)
    assert forecaster.do(reading=0.3).mean("hope").value == pytest.approx((-1 - 4 * rain) / 2)


def test_events_with_random_values_and_counterfactuals():
    @bf.model
    def dice():
        bf.sample("a", bf.Choice(range(1, 7)))
        bf.sample("b", bf.Choice(range(1, 7)))

    @bf.model
    def gambler():
        least = bf.sample("least", bf.Choice([7, 11]))
        bf.define("hope", dice.given(least <= a + b).mean(a))
        bf.define("regret", fork.given(z=0, b=least < 8).do(z=1).prob(b == 1))

    assert [gambler.do(least=n).mean("hope").value for n in (7, 11)] == pytest.approx([91 / 21, 17 / 3])
    assert [gambler.do(least=n).mean("regret").value for n in (7, 11)] == pytest.approx([0.25, 0])


def test_an_impossible_question_raises_only_where_it_is_reached():
    @bf.model
    def asker(guarded):
        opened = bf.sample("opened", bf.Choice(range(3)))
        if guarded and opened == 0:
            bf.define("belief", 0.0)
        else:
            bf.define("belief", show.given(picked=0, opened=opened).prob({"prize": 0}))

    assert asker(True).mean("belief").value == pytest.approx(2 / 9)
    assert asker(False).given(bf.variable("opened") > 0).mean("belief").value == pytest.approx(1 / 3)
    with pytest.raises(bf.ButforError, match=r"impossible in 'doors'[\s\S]*show\.given"):
        asker(False).mean("belief")


@bf.model
def endless():
    bf.sample("a", bf.Bernoulli(endless.prob(a == 1)))


@pytest.mark.parametrize(
    ("question", "message"),
    [
        (lambda x: outing.mean("pressure"), "no exact answer"),
        (lambda x: outing.given(umbrella="tak").mean("joy"), "Did you mean 'take'"),
        (lambda x: outing.draw(5), "cannot `draw`"),
        (lambda x: endless.prob(a == 1), "without end"),
        (lambda x: talk_with_parameter(1).prob({"word": "pink"}), "parameter 'rationality'"),
        (lambda x: fork(0.5 + x, 0.1).prob(b == 1), "cannot be answered in 'fork_body'"),
    ],
)
def test_refusals(question, message):
    with pytest.raises(bf.ButforError, match=message):
        bf.model(lambda: bf.define("y", question(bf.sample("x", bf.Choice([0.0, 0.7]))))).mean("y")
