"""The distribution of a variable given its features and parameters. These keep neither the rows nor the learner."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, cast

import numpy as np

from butfor.core import families
from butfor.core.distributions import Equation
from butfor.core.families import BERNOULLI
from butfor.core.families.family import Family
from butfor.core.families.shaped import PositiveShaped, Shaped
from butfor.core.scm import Clause, Domain
from butfor.core.terms import ops
from butfor.core.terms.arrays import Contract, lookup
from butfor.core.terms.layout import stack
from butfor.core.terms.noise_terms import Chance, Draw, LogDensity, Pick, noise
from butfor.core.terms.tabled_draws import BrokenLineDraw, TabledDraw, TiltedCounts
from butfor.core.terms.term import Term, constant
from butfor.learning.regression.features import Json
from butfor.learning.regression.strata import Strata

Parameters = Mapping[str, Term]
_dot = Contract("a", "a", "")
_PRIORS = {"scale": ("Vague", families.HALF_NORMAL), "shape": ("Dirichlet", families.NORMAL)}
_STORED: dict[str, type[Conditional]] = {}


class EquationTerms(NamedTuple):
    value: Term
    clause: Clause
    log_density: Term  # of a given value


class Conditional:
    """Each subclass has a `stored_as`: its "type" in a stored fit."""

    stored_as: ClassVar[str]

    def __init_subclass__(cls, stored_as: str) -> None:
        cls.stored_as, _STORED[stored_as] = stored_as, cls

    def terms(self, equation: Equation, features: Term, parameters: Parameters, value: Term) -> EquationTerms:
        raise NotImplementedError

    def prior(self, key: str) -> tuple[str, Family]:
        """The name that a parameter's prior prints under, and a family with its support. These are a regression's."""
        return _PRIORS.get(key, ("Horseshoe", families.NORMAL))

    def to_data(self) -> Json:
        raise NotImplementedError

    @classmethod
    def from_data(cls, data: Json, domain: Domain) -> Conditional:
        raise NotImplementedError


def stored_conditional(data: Json, domain: Domain) -> Conditional:
    return _STORED[data["type"]].from_data(data, domain)


@dataclass(frozen=True, eq=False)
class SequentialLogits(Conditional, stored_as="logits"):
    """For each state in `order` but the last, a logit of being that one, given none before it. `keys` name them."""

    domain: Domain
    order: tuple[int, ...]
    keys: tuple[str, ...]

    def terms(self, equation: Equation, features: Term, parameters: Parameters, value: Term) -> EquationTerms:
        states = self.domain.states or ()
        held = self.domain.held(states)
        logits = [_dot(features, parameters[key]) for key in self.keys]
        if not logits:
            return EquationTerms(constant(held[0]), Clause("Constant", (repr(states[0]),)), constant(0.0))
        left, chances = constant(1.0), {}
        for number, (at, logit) in enumerate(zip(self.order, logits, strict=False)):
            own, rest = ops.logistic(logit), ops.logistic(ops.neg(logit))
            chances[at], left = (ops.mul(left, own), ops.mul(left, rest)) if number else (own, rest)
        chances[self.order[-1]] = left
        listed = [chances[at] for at in range(len(states))]
        position = value if self.domain.labelled else ops.position_among(value, states)[0]
        density = LogDensity(Pick(ordered=True))(position, stack(listed))
        if len(logits) > 1:
            clause = Clause("Choice", (repr(list(states)), "sequential logits", stack(logits)))
            return EquationTerms(equation.finite(states, stack(listed)), clause, density)
        coin = equation.draw(BERNOULLI, *listed)
        if states == (0, 1):
            return EquationTerms(coin, Clause("Bernoulli", ("logits", logits[0])), density)
        clause = Clause("Choice", (repr(list(states)), "logits", logits[0]))
        return EquationTerms(coin if self.domain.labelled else lookup(held, coin), clause, density)

    def to_data(self) -> Json:
        return {"type": self.stored_as, "order": self.order, "parameters": self.keys}

    @classmethod
    def from_data(cls, data: Json, domain: Domain) -> Conditional:
        return cls(domain, tuple(data["order"]), tuple(data["parameters"]))


@dataclass(frozen=True)
class Mean:
    """The inverse link: the identity above any `floor`, or the exponential up to the predictor `top`."""

    floor: float | None = None
    top: float | None = None

    def of(self, features: Term, parameters: Parameters) -> Term:
        predictor = _dot(features, parameters["mean"])
        if self.top is not None:
            # Past the largest outcome the mean goes on straight, or one far row's uncertainty would swamp an average.
            return ops.mul(ops.exp(ops.minimum(predictor, self.top)), ops.maximum(ops.sub(predictor, self.top - 1), 1))
        return predictor if self.floor is None else ops.maximum(predictor, self.floor)

    def to_data(self) -> Json:
        return {"floor": self.floor, "log_top": self.top}


@dataclass(frozen=True, eq=False)
class Stratified:
    """Noise whose distribution is its stratum's line of the parameter "shape".

    That parameter's draws are rough, and wider than a likelihood's. So the rows of the fit are scored, for imputation
    and for leaving one out, by one `smooth` table, less the `optimism` of its having seen them.
    """

    strata: Strata
    draw: TabledDraw
    smooth: np.ndarray
    optimism: float


Noise = Family | Stratified


@dataclass(frozen=True, eq=False)
class Additive(Conditional, stored_as="additive"):
    """The mean plus a residual. The features times `log_scale`, kept within `reach`, scale it from row to row."""

    mean: Mean
    noise: Noise
    log_scale: np.ndarray | None = None
    reach: float = 0.0

    def terms(self, equation: Equation, features: Term, parameters: Parameters, value: Term) -> EquationTerms:
        mean, draw = self.mean.of(features, parameters), _drawn(self.noise, equation, features, parameters)
        shown = scale = parameters["scale"]
        residual, own = draw, constant(1.0)
        if self.log_scale is not None:
            log = _dot(features, self.log_scale)
            own = ops.exp(ops.minimum(ops.maximum(log, -self.reach), self.reach))
            # The row's factor is kept apart from the parameter, so that a counterfactual is a sum of products.
            residual, shown = ops.scale(own, draw), ops.mul(scale, ops.exp(log))
        size = own if isinstance(self.noise, Stratified) else ops.mul(scale, own)
        density = ops.sub(_log_density(self.noise, draw, ops.div(ops.sub(value, mean), size)), ops.log(size))
        clause = Clause(cast(Chance, draw.op).name, (mean, shown, *_shown(self.noise, parameters)))
        return EquationTerms(ops.add(mean, ops.scale(scale, residual)), clause, density)

    def to_data(self) -> Json:
        scale = {"log_scale": None if self.log_scale is None else self.log_scale.tolist(), "reach": self.reach}
        return {"type": self.stored_as, **self.mean.to_data(), "noise": _noise_data(self.noise), **scale}

    @classmethod
    def from_data(cls, data: Json, domain: Domain) -> Conditional:
        scale = None if data["log_scale"] is None else np.array(data["log_scale"])
        return cls(_mean(data), _noise(data["noise"], Shaped), scale, data["reach"])


@dataclass(frozen=True, eq=False)
class Multiplicative(Conditional, stored_as="multiplicative"):
    """The mean times a ratio."""

    mean: Mean
    noise: Noise

    def terms(self, equation: Equation, features: Term, parameters: Parameters, value: Term) -> EquationTerms:
        mean, draw = self.mean.of(features, parameters), _drawn(self.noise, equation, features, parameters)
        density = ops.sub(_log_density(self.noise, draw, ops.div(value, mean)), ops.log(mean))
        return EquationTerms(ops.scale(mean, draw), Clause("Ratio", (mean, *_shown(self.noise, parameters))), density)

    def to_data(self) -> Json:
        return {"type": self.stored_as, **self.mean.to_data(), "noise": _noise_data(self.noise)}

    @classmethod
    def from_data(cls, data: Json, domain: Domain) -> Conditional:
        return cls(_mean(data), _noise(data["noise"], PositiveShaped))


@dataclass(frozen=True, eq=False)
class Counts(Conditional, stored_as="counts"):
    """Negative binomial, or Poisson if there is no `concentration`. Only stored fits have it."""

    mean: Mean
    concentration: float | None

    def terms(self, equation: Equation, features: Term, parameters: Parameters, value: Term) -> EquationTerms:
        rate = self.mean.of(features, parameters)
        if self.concentration:
            draw = equation.draw(families.NEGATIVE_BINOMIAL, self.concentration, ops.div(self.concentration, rate))
            clause = Clause("NegativeBinomial2", (rate, constant(self.concentration)))
        else:
            draw, clause = equation.draw(families.POISSON, rate), Clause("Poisson", (rate,))
        return EquationTerms(draw, clause, LogDensity(cast(Chance, draw.op))(value, *draw.args[1:]))

    def to_data(self) -> Json:
        return {"type": self.stored_as, **self.mean.to_data(), "concentration": self.concentration}

    @classmethod
    def from_data(cls, data: Json, domain: Domain) -> Conditional:
        return cls(_mean(data), data["concentration"])


@dataclass(frozen=True, eq=False)
class ShapedCounts(Conditional, stored_as="shaped counts"):
    """A stratum's reference distribution, tilted to the mean."""

    mean: Mean
    noise: Noise

    def terms(self, equation: Equation, features: Term, parameters: Parameters, value: Term) -> EquationTerms:
        rate = self.mean.of(features, parameters)
        draw = _drawn(self.noise, equation, features, parameters, rate)
        count = ops.cast(draw, equation.site.domain.dtype)
        return EquationTerms(
            count, Clause("Counts", (rate, parameters["shape"])), _log_density(self.noise, draw, value)
        )

    def to_data(self) -> Json:
        return {"type": self.stored_as, **self.mean.to_data(), "noise": _noise_data(self.noise)}

    @classmethod
    def from_data(cls, data: Json, domain: Domain) -> Conditional:
        return cls(_mean(data), _noise(data["noise"], Shaped))


@dataclass(frozen=True, eq=False)
class ZeroHurdle(Conditional, stored_as="hurdle"):
    """Zero, or else a positive amount: the hurdle model of Cragg (1971)."""

    amount: Conditional

    def terms(self, equation: Equation, features: Term, parameters: Parameters, value: Term) -> EquationTerms:
        logit, site = _dot(features, parameters["odds of any"]), equation.site
        none, some = ops.logistic(ops.neg(logit)), ops.logistic(logit)
        coin = Draw(BERNOULLI)(noise(site.name, (), site.rank, -2), none, some)
        amount = self.amount.terms(equation, features, parameters, value)
        density = ops.where(ops.eq(value, 0), ops.log(none), ops.add(ops.log(some), amount.log_density))
        clause = Clause(f"ZeroOr{amount.clause.distribution}", (some, *amount.clause.arguments))
        return EquationTerms(ops.where(ops.eq(coin, 1), amount.value, 0.0), clause, density)

    def to_data(self) -> Json:
        return {"type": self.stored_as, "amount": self.amount.to_data()}

    @classmethod
    def from_data(cls, data: Json, domain: Domain) -> Conditional:
        return cls(stored_conditional(data["amount"], domain))


def _mean(data: Json) -> Mean:
    return Mean(data["floor"], data["log_top"])


def _drawn(noise: Noise, equation: Equation, features: Term, parameters: Parameters, *arguments: Term) -> Term:
    if isinstance(noise, Family):
        return equation.draw(noise, *arguments)
    return noise.draw(equation.noise(), noise.strata.term(features), parameters["shape"], *arguments)


def _shown(noise: Noise, parameters: Parameters) -> list[Term]:
    return [parameters["shape"]] if isinstance(noise, Stratified) else []


def _log_density(noise: Noise, draw: Term, value: Term) -> Term:
    if isinstance(noise, Family):
        return LogDensity(Draw(noise))(value)
    return ops.sub(LogDensity(noise.draw)(value, draw.args[1], noise.smooth, *draw.args[3:]), noise.optimism)


def _noise_data(noise: Noise) -> Json | None:
    if isinstance(noise, Family):
        return {"scores": noise.scores, "heights": noise.heights} if isinstance(noise, Shaped) else None
    draw = noise.draw
    cells = {"starts": draw.starts, "logs": draw.logs, "tilts": draw.tilts} if isinstance(draw, TiltedCounts) else {}
    return {"strata": noise.strata.to_data(), "smooth": noise.smooth.tolist(), "optimism": noise.optimism, **cells}


def _noise(data: Json | None, family: type[Shaped]) -> Noise:
    """`family` is that of the fits that have one shape for all rows and draws."""
    if data is None:
        return families.NORMAL
    if "strata" not in data:
        return family(tuple(data["scores"]), tuple(data["heights"]))
    cells = [tuple(data[key]) for key in ("starts", "logs", "tilts") if key in data]
    draw = TiltedCounts(*cells) if cells else BrokenLineDraw(family is PositiveShaped)
    return Stratified(Strata.from_data(data["strata"]), draw, np.array(data["smooth"]), data["optimism"])
