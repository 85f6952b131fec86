"""The parts that problems are made of: causes that rival each other, readings, and evidence of a chosen surprise."""

import math

import numpy as np
from scipy import special

from hunt.hard.laws import Count, Flag, Law, standard
from hunt.hard.models import Question, simulate
from hunt.hard.oracle import Case

SHAPES = {
    "StudentT": [1.5, 2.5, 3, 4, 5, 8],
    "LogNormal": [0.3, 0.5, 0.75, 1, 1.25, 1.5],
    "Gamma": [0.7, 1.5, 2, 3.5, 8],
    "Weibull": [0.6, 0.8, 1.5, 2.5],
    "Pareto": [1.5, 2.5, 3, 4, 6],
}
NOISES = ["Normal"] * 4 + ["StudentT"] * 3 + ["Cauchy", "Laplace", "Logistic"]
REAL = [*NOISES, "Gumbel"]
POSITIVE = ["LogNormal"] * 4 + ["Gamma", "Weibull", "Pareto"] * 2 + ["Exponential", "HalfNormal", "HalfCauchy"]
ANY = REAL + POSITIVE + ["Uniform"]
LARGEST = 1e7  # beyond which a sum has too few digits left for its smaller terms
UNITS = 6000


class UnfitError(Exception):
    """This draft cannot be made as surprising as was asked."""


def short(number, digits=3):
    return float(f"{number:.{digits}g}")


class Draft:
    """A problem being written. Its evidence is to lie `score` standard deviations out, on the side `side`."""

    def __init__(self, rng, score, has_rows):
        self.rng, self.score, self.has_rows = rng, score, has_rows
        self.side = -1 if rng.random() < 0.2 else 1
        self.is_tuned, self.is_alike = rng.random() < 0.75, rng.random() < 0.4
        self.model, self.rows, self.questions = {}, [], []  # a row is a dict of facts
        self.axes, self.kinks, self.stretch = (), (), 1
        self.cases = lambda facts: [self.case(facts)]
        self.family = self.reach = None
        self.needs_variance = False  # of every cause, where a rare branch could hide its absence from the oracle

    def case(self, facts, **laws):
        return Case(self.model | laws, facts, self.axes, self.kinks, self.stretch)

    def between(self, low, high):
        return math.exp(self.rng.uniform(math.log(low), math.log(high)))

    def base(self, families):
        while True:
            name = self.family if self.is_alike and self.family in families else self.rng.choice(families)
            base = standard(name, *[self.rng.choice(SHAPES[name])] if name in SHAPES else [])
            has_variance = "Cauchy" not in name and not (name in ("StudentT", "Pareto") and base.shape[0] < 3)
            if base.quantile(self.score) < 0.1 * LARGEST and (has_variance or not self.needs_variance):
                self.family = self.family or name
                return base
            self.is_alike &= has_variance or name in SHAPES

    def rival(self, base, weight=1):
        """A scale at which this term could explain the evidence about as well as the first could."""
        score = math.copysign(max(self.score, 2) + self.rng.gauss(0, 0.2), self.side * weight)
        reach = abs(weight * (base.quantile(score) - base.quantile(0)))
        if self.reach and self.is_tuned:
            return short(np.clip(self.reach / reach, 0.003, 300))
        scale = short(self.between(0.3, 3))
        self.reach = self.reach or reach * scale
        return scale

    def cause(self, name, families=ANY, weight=1):
        base = self.base(families)
        scale = self.rival(base, weight)
        loc = short(self.rng.uniform(-2, 2) * scale, 2) if base.name in REAL and self.rng.random() < 0.5 else 0
        self.model[name] = Law(base, loc, scale)
        return self.model[name]

    def rarity(self):
        """A flag that is about as rare as it must be to rival the evidence's other explanation."""
        return Flag(special.logit(short(min(special.ndtr(-self.score) * self.between(2, 200), 0.2), 2)))

    def level(self, name, score):
        """The prior predictive quantile of a variable at a normal score."""
        world, weights = simulate(self.model, UNITS)
        values = world[name] * np.sign(score or 1)
        order = np.argsort(-values)
        tail = np.cumsum(weights[order])
        found = short(values[order][np.searchsorted(tail, special.ndtr(-abs(score)))], 5)
        is_near = abs(special.ndtri(weights[values >= found].sum()) + abs(score)) < 0.3
        if not (is_near and 1 / LARGEST < abs(found) < LARGEST and found < values.max()):
            raise UnfitError
        return found * float(np.sign(score or 1))

    def noise(self, signal, families=NOISES):
        """The error of a reading: far finer than the signal's spread, about as wide, or a rival explanation."""
        base, manner = self.base(families), self.rng.random()
        spread = (self.level(signal, 1) - self.level(signal, -1)) / 2
        scale = spread * (self.between(0.003, 0.1) if manner < 0.35 else self.between(0.1, 2))
        if manner > 0.6:
            score = self.side * max(self.score, 2)
            reach = abs(self.level(signal, score) - self.level(signal, 0))
            scale = reach / base.quantile(abs(score) + self.rng.gauss(0, 0.2))
        return Law(base, 0, short(scale))

    def manner(self, *manners):
        """How the evidence is seen. A row of a frame can only hold an equality."""
        return self.rng.choice([one for one in manners if not (self.has_rows and one in ("beyond", "within", "alarm"))])

    def see(self, name, manner="equal"):
        scores = [self.score]
        if self.has_rows:
            scores += [self.rng.uniform(0, max(self.score, 3)) for _ in range(self.rng.choice([1, 1, 2]))]
            self.rng.shuffle(scores)
        for score in scores:
            value = self.level(name, self.side * score)
            if manner == "within":
                end = short(value + (self.level(name, self.side * (score + 0.4)) - value) * self.between(0.02, 1), 7)
                if end == value:
                    raise UnfitError
            else:
                end = value if manner == "equal" else self.side * np.inf
            self.rows.append({name: (min(value, end), max(value, end))})

    def read(self, signal, manners=("reading",) * 5 + ("alarm",), is_positive=False):
        """See a signal through noise."""
        manner = self.manner(*manners, *["count"] * (2 * is_positive))
        if manner == "alarm":  # false alarms may rival true ones
            level = self.level(signal, self.side * max(self.score, 1))
            slope = -special.log_ndtr(-self.score) * self.between(0.8, 5) / (level - self.level(signal, 0))
            self.model["alarm"] = Flag(f"{short(slope)} * ({signal} - {level})")
            self.rows.append({"alarm": (1, 1)})
        elif manner == "count":
            self.side = 1
            self.model["count"] = Count(f"{short(self.between(10, 2000) / self.level(signal, self.score))} * {signal}")
            self.see("count")
        else:
            noise = self.noise(signal)
            self.model["reading"] = Law(noise.base, signal, noise.scale)
            self.see("reading", self.manner(*["equal"] * 5, "beyond"))

    def plausible(self, name):
        """A value that a variable might take, given evidence about as surprising as the first row's."""
        world, weights = simulate(self.model, UNITS)
        for seen, (low, high) in list(self.rows[0].items())[:1] if self.rows else []:
            weights = weights * (world[seen] >= low if self.side > 0 or seen == "alarm" else world[seen] <= high)
        if not weights.any():
            raise UnfitError
        return short(self.rng.choices(world[name], weights)[0], 4)

    def ask_about(self, *names):
        """Questions about causes that the oracle knows the values of."""
        for name in names:
            level, other = self.plausible(name), self.plausible(name)
            functions = [
                Question(f"np.maximum({name} - {other}, 0)", (f"{name} - {other}",)),
                Question(f"np.arcsinh({name})"),
                Question(f"{name} ** 2"),
            ]
            self.questions += [Question(name), self.rng.choice(functions)]
            self.questions.append(Question(f"{name} > {level}", (f"{name} - {level}",), is_event=True))
        if len(names) == 2:
            self.questions.append(Question("{} - {}".format(*names)))
            self.questions += [Question("{} > {}".format(*names), ("{} - {}".format(*names),), is_event=True)] * 2

    def ask_had(self, name, outcome, may_scale=True):
        """What the outcome would have been with an ordinary value of a cause, or with half of it."""
        formula = f"0.5 * {name}" if may_scale and self.rng.random() < 0.4 else short(self.level(name, 0.3), 2)
        self.questions += [Question(outcome, action=(name, formula))] * 2
        return formula

    def is_known(self, name):
        return name in self.rows[0] and self.rows[0][name][0] == self.rows[0][name][1]
