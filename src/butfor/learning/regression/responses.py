"""For each kind of variable: which regressions it needs, and which form its distribution takes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
from scipy.sparse import csc_array

from butfor.core import families
from butfor.core.terms.tabled_draws import BrokenLineDraw
from butfor.learning.regression import noise_shapes, strata
from butfor.learning.regression.conditionals import (
    Additive,
    Conditional,
    Mean,
    Multiplicative,
    Noise,
    SequentialLogits,
    ShapedCounts,
    Stratified,
    ZeroHurdle,
)
from butfor.learning.regression.count_shapes import CountShapes, has_heap
from butfor.learning.regression.design_matrix import Design
from butfor.learning.regression.features import Link
from butfor.learning.regression.glm import Regression, unstandardised
from butfor.learning.regression.kinds import Kind, if_measured
from butfor.learning.regression.residual_shapes import ResidualShapes, untied
from butfor.results.labels import spell
from butfor.utils.errors import ButforError

MOST_PREDICTED_LABELS = 60  # each needs a regression
_MOST_JUDGED = 20_000  # rows, which are plenty to choose a link and the noise's shape
_MOST_NEGATIVE = 0.004  # share of a positive variable's draws, past which its noise is made multiplicative
_FEWEST_SHAPED = 20  # rows, below which added noise is taken as normal

Draws = Mapping[str, tuple[np.ndarray, np.ndarray]]  # of each regression's coefficients and dispersion

Fit = TypeVar("Fit")
Tried = tuple[Fit, np.ndarray, np.ndarray]  # with each row's fitted mean and leverage


class ResponseModel:
    """Each of its regressions is a parameter, under its key."""

    regressions: dict[str, Regression]
    description: str

    def learn(self, design: Design, outcome: np.ndarray) -> None:
        """Choose the distribution's form, and fit it from the start."""
        raise NotImplementedError

    def refresh(self, design: Design, outcome: np.ndarray) -> None:
        """Follow a new imputation, keeping the form."""
        raise NotImplementedError

    def targets(self, outcome: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """For each regression: its key, a mask of the rows that it reads, and its outcome in those."""
        yield "mean", np.ones(len(outcome), bool), outcome

    def best_link(self, key: str, outcome: np.ndarray, fit: Callable[[Link], Tried[Fit]]) -> Tried[Fit]:
        """What `fit` gives under the link that suits one of the regressions."""
        return fit("logit")

    def parameters(self, draws: Draws, random: np.random.Generator) -> dict[str, np.ndarray]:
        """Each of shape (chains, draws, ...)."""
        values = {key: self.regressions[key].coefficients(found[0]) for key, found in draws.items()}
        for key, found in draws.items():
            values |= self.regressions[key].label_effects(key, *found, random)
        return values

    def conditional(self) -> Conditional:
        """The form as it now stands."""
        raise NotImplementedError


def response_for(name: str, kind: Kind, observed: np.ndarray, treatments: Sequence[int]) -> ResponseModel:
    if kind.domain.states:
        return FiniteResponse(name, kind, observed, treatments)
    if kind.name == "count":
        return CountResponse(treatments)
    if has_heap(observed):
        return HeapedResponse(treatments)
    is_positive = kind.name == "positive"
    return HurdleResponse(treatments) if is_positive and not observed.all() else AmountResponse(treatments, is_positive)


class FiniteResponse(ResponseModel):
    """A logistic regression for each state but the last: whether it is that one, if it is none of those before."""

    def __init__(self, name: str, kind: Kind, observed: np.ndarray, treatments: Sequence[int]) -> None:
        self.domain, self.treatments, self.regressions = kind.domain, treatments, {}
        self.states = self.domain.states or ()
        if len(self.states) > MOST_PREDICTED_LABELS:
            raise ButforError(
                f"{name!r} has {len(self.states)} labels. A variable with parents or missing values can have only "
                f"{MOST_PREDICTED_LABELS}.",
                "To adjust for it, erase the arrows into it: as a root it keeps its ties to the other roots. "
                "If it has missing values, look them up, or drop those rows if the outcome had no bearing on which "
                f"are missing.{if_measured(name, self.states)}",
            )
        self.held = self.domain.held(self.states)
        counts = np.array([np.sum(observed == state) for state in self.held])
        # The commonest labels go last, so that every regression has most of the rows.
        self.order = np.argsort(counts, kind="stable") if not self.domain.ordered else np.arange(len(counts))
        self.order = np.array([1, 0]) if len(counts) == 2 else self.order
        self.keys = [f"odds of {spell(self.states[at])}" for at in self.order[:-1]]
        if len(set(self.keys)) < len(self.keys):
            self.keys = [f"odds of {self.states[at]!r}" for at in self.order[:-1]]
        self.description = ("constant", "logistic", "sequential logistic")[min(len(self.keys), 2)]

    def targets(self, outcome: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        is_left = np.ones(len(outcome), bool)
        for key, state in zip(self.keys, self.held[self.order], strict=False):
            yield key, is_left, (outcome[is_left] == state).astype(float)
            is_left = is_left & (outcome != state)

    def learn(self, design: Design, outcome: np.ndarray, steps: int = 0) -> None:
        for key, is_left, hits in self.targets(outcome):
            rows = design.take(is_left)
            if not steps:
                self.regressions[key] = Regression(rows, hits, "logit", self.treatments)
            self.regressions[key].learn(rows, hits, steps=steps)

    def refresh(self, design: Design, outcome: np.ndarray) -> None:
        self.learn(design, outcome, steps=1)

    def conditional(self) -> Conditional:
        return SequentialLogits(self.domain, tuple(self.order.tolist()), tuple(self.keys))


class _MeanResponse(ResponseModel):
    """A regression of the mean, through the link that predicts better, beside one of the variance."""

    _leverage: np.ndarray

    def __init__(self, treatments: Sequence[int], is_positive: bool) -> None:
        self.treatments, self.is_positive = treatments, is_positive
        self.regressions = {}

    @property
    def mean(self) -> Regression:
        return self.regressions["mean"]

    def learn(self, design: Design, outcome: np.ndarray) -> None:
        is_judged = np.random.default_rng(0).permutation(design.count) < _MOST_JUDGED
        judged, seen = design.take(is_judged), outcome[is_judged].astype(float)
        fit, link = partial(self._tried, judged, seen), design.basis.link
        self.regressions["mean"], fitted, leverage = fit(link) if link else self.best_link("mean", seen, fit)
        residuals = (seen - fitted) / np.sqrt(1 - leverage)
        # A mean that must be positive is held above this.
        self.floor = 0.0 if self.mean.link == "log" else max(seen.min(), seen.mean() / 100) / 2
        self.top = float(np.log(outcome.max())) if self.mean.link == "log" else np.inf
        coefficients = self.mean.mixing @ self.mean.mode.mean
        self.variances = noise_shapes.variances(judged, (residuals / self.mean.unit) ** 2, coefficients)
        self._choose_form(seen, fitted, residuals, self.variances.of(judged))
        if judged is not design:
            self.regressions["mean"] = Regression(design, outcome, self.mean.link, self.treatments)
            self.mean.learn(design, outcome)
        self.mean.measure_noise(design, outcome)
        self.predictor = self.mean.mixing @ self.mean.mode.mean
        self._learn_shapes(design, outcome, is_new=True)

    def _tried(self, design: Design, outcome: np.ndarray, link: Link) -> tuple[Regression, np.ndarray, np.ndarray]:
        regression = Regression(design, outcome, link, self.treatments)
        regression.learn(design, outcome)
        return regression, *regression.assessed(design)

    def best_link(self, key: str, outcome: np.ndarray, fit: Callable[[Link], Tried[Fit]]) -> Tried[Fit]:
        straight = fit("identity")
        return curved if self.is_positive and self._is_log(outcome, straight, curved := fit("log")) else straight

    def _is_log(self, outcome: np.ndarray, *candidates: Tried[Fit]) -> bool:
        """Whether the log link predicts left-out rows clearly better or, where it is likely, not clearly worse."""
        (_, straight, _), (_, curved, _) = candidates
        sizes = np.maximum((straight + curved) / 2, outcome.mean() / 4)
        losses = [((outcome - fitted) / (1 - leverage)) ** 2 for _, fitted, leverage in candidates]
        is_likely = self._leans_to_log(outcome, straight, sizes)
        gains = (losses[0] - losses[1]) / (sizes if is_likely else 1.0)
        evidence = gains.sum() / (np.sqrt(len(gains)) * gains.std() or 1.0)
        return bool(evidence > (-1.5 if is_likely else 1.0))

    def _leans_to_log(self, outcome: np.ndarray, straight: np.ndarray, means: np.ndarray) -> bool:
        """Whether a linear mean is at odds with the outcome's sign, or the residuals grow with the mean."""
        is_growing = _log_size(outcome - straight, means) < _log_size(outcome - straight, np.ones(1)) - 0.03
        return bool(is_growing or np.mean(straight <= 0) > 0.005)

    def _choose_form(
        self, outcome: np.ndarray, fitted: np.ndarray, residuals: np.ndarray, variances: np.ndarray
    ) -> None:
        raise NotImplementedError

    def _learn_shapes(self, design: Design, outcome: np.ndarray, is_new: bool) -> None:
        """Unless it `is_new`, the strata and the cells stay."""
        raise NotImplementedError

    def _grow_strata(self, design: Design, residuals: strata.Residuals, is_fine: bool = False) -> None:
        """A lone input is as good as a treatment."""
        treatment = next(iter(self.treatments), 0 if len(design.inputs) == 1 else None)
        columns = [*design.inputs, design.times(self.predictor)]
        coefficients = unstandardised(self.mean.basis, self.predictor)
        self.strata, self.pooling = strata.grow(columns, coefficients, residuals, treatment, is_fine)

    def _strata_rows(self, design: Design) -> list[np.ndarray]:
        is_read = self.strata.coefficients is not None
        return self.strata.rows([*design.inputs, design.times(self.predictor * is_read)])

    def _assessed(self, design: Design, is_new: bool) -> tuple[np.ndarray, np.ndarray]:
        """The fitted means and leverages. A new imputation moves the means, and hardly the leverages."""
        if is_new or self.mean.link == "log" or len(self._leverage) != design.count:  # imputed zeros come and go
            fitted, self._leverage = self.mean.assessed(design)
            return fitted, self._leverage
        return self.mean.centre + self.mean.unit * self.mean.predictor(design), self._leverage

    def refresh(self, design: Design, outcome: np.ndarray) -> None:
        self.mean.learn(design, outcome, steps=1)
        self.mean.measure_noise(design, outcome)
        self._learn_shapes(design, outcome, is_new=False)

    def _inverse_link(self, is_positive: bool) -> Mean:
        return Mean(top=self.top) if self.mean.link == "log" else Mean(float(self.floor) if is_positive else None)


class AmountResponse(_MeanResponse):
    """The mean plus a residual, or times a ratio."""

    shapes: ResidualShapes | None  # None for normal noise
    _shifts: _MeanShifts

    def _choose_form(
        self, outcome: np.ndarray, fitted: np.ndarray, residuals: np.ndarray, variances: np.ndarray
    ) -> None:
        sizes = np.sqrt(variances) if self.variances.are_unequal else np.ones(len(outcome))
        # The scale, as a multiple of the root of the regression's dispersion.
        typical = np.sqrt(np.mean((residuals / sizes) ** 2) / self.mean.mode.dispersion)
        self.typical = max(typical, 1e-3 * self.mean.unit)
        self.is_relative = self.is_positive and self._needs_ratios(np.maximum(fitted, self.floor), residuals, sizes)
        self.description = "log link" if self.mean.link == "log" else "additive"
        if self.is_relative:
            self.description += ", with noise in proportion"
        else:
            self.description += ", with unequal variances" * self.variances.are_unequal
            self.description += ", not normal" * (not noise_shapes.look_normal(residuals / sizes))

    def _learn_shapes(self, design: Design, outcome: np.ndarray, is_new: bool) -> None:
        if not is_new and not self.shapes:
            return
        fitted, leverage = self._assessed(design, is_new)
        slopes = fitted if self.mean.link == "log" else np.full(design.count, self.mean.unit)  # in the predictor
        if self.is_relative:
            sizes = np.maximum(fitted, self.floor)
            residuals = np.log(outcome / sizes) / np.sqrt(1 - leverage)
        else:
            sizes = np.sqrt(self.variances.of(design)) if self.variances.are_unequal else np.ones(design.count)
            residuals = (outcome - fitted) / sizes / np.sqrt(1 - leverage)
        is_exact, residuals = residuals.std() < 1e-3 * self.mean.unit, untied(residuals)
        if is_new:
            self.shapes = None
            if not self.is_relative and (is_exact or design.count < _FEWEST_SHAPED):
                return
            distances = np.exp(residuals) if self.is_relative else residuals
            self._grow_strata(design, lambda rows: (residuals[rows], distances[rows]))
            if not self.is_relative and self.strata.count == 1 and noise_shapes.look_normal(residuals):
                return
            self.description += _in_strata(self.pooling)
        rows = self._strata_rows(design)
        if self.shapes:
            self.shapes.refresh(residuals, rows)
            self._shifts.centre = self.mean.mode.mean
        else:
            self.shapes = ResidualShapes(residuals, rows, self.pooling, self.is_relative)
            self._shifts = _MeanShifts(self.mean, design, rows, slopes / sizes)

    def _needs_ratios(self, means: np.ndarray, residuals: np.ndarray, sizes: np.ndarray) -> bool:
        """Whether the residuals grow with the mean, or adding them to other rows' means would give negative amounts."""
        if np.ptp(means) < 0.01 * means.mean():  # either form fits, and only ratios keep every draw above zero
            return True
        standard = np.sort(residuals / sizes)
        if np.searchsorted(standard, -means / sizes).mean() > _MOST_NEGATIVE * len(standard):
            return True
        is_growing = self.variances.are_unequal or self.mean.link == "log"
        return is_growing and _log_size(residuals, means) < _log_size(residuals, sizes) + 0.03

    def parameters(self, draws: Draws, random: np.random.Generator) -> dict[str, np.ndarray]:
        found, (coefficients, dispersions) = super().parameters(draws, random), draws["mean"]
        if not self.shapes:
            return found | {"scale": self.typical * np.sqrt(dispersions)}
        tables, scales = self.shapes.sample(self._shifts.of(coefficients, found), random)
        found |= {} if self.is_relative else {"scale": scales.reshape(dispersions.shape)}
        return found | {"shape": tables.reshape(*dispersions.shape, *tables.shape[1:])}

    def conditional(self) -> Conditional:
        mean = self._inverse_link(self.is_relative)
        noise: Noise = families.NORMAL
        if self.shapes:
            noise = Stratified(self.strata, BrokenLineDraw(self.is_relative), self.shapes.smooth, self.shapes.optimism)
        if self.is_relative:
            return Multiplicative(mean, noise)
        if not self.variances.are_unequal:
            return Additive(mean, noise)
        log_scale = unstandardised(self.mean.basis, self.variances.coefficients / 2)
        return Additive(mean, noise, log_scale, noise_shapes.LOG_VARIANCE_REACH / 2)


class _MeanShifts:
    """How far draws of a regression move the mean of each stratum's rows, to first order."""

    def __init__(self, mean: Regression, design: Design, rows: Sequence[np.ndarray], slopes: np.ndarray) -> None:
        """`slopes` are those of the rows' means in the predictor."""
        strata, weights = np.empty(design.count, int), slopes.copy()
        for number, own in enumerate(rows):
            strata[own], weights[own] = number, slopes[own] / len(own)
        matrix = csc_array((weights, (strata, np.arange(design.count))), (len(rows), design.count))
        self.slopes = sum(matrix[:, own] @ block for own, block in design.blocks()) @ mean.mixing
        self.centre, self.by_label = mean.mode.mean, {}
        for effect, places, factors, _ in design.groupings:
            own = weights * (1 if factors is None else factors) / (mean.unit if mean.link == "identity" else 1)
            self.by_label[effect.key("mean")] = csc_array((own, (strata, places)), (len(rows), effect.place.count))

    def of(self, coefficients: np.ndarray, parameters: Mapping[str, np.ndarray]) -> np.ndarray:
        """Of shape (draws, strata)."""
        shifts = (coefficients.reshape(-1, len(self.centre)) - self.centre) @ self.slopes.T
        for key, slopes in self.by_label.items():
            shifts += (slopes @ parameters[key].reshape(len(shifts), -1).T).T
        return shifts - shifts.mean(axis=0) if self.by_label else shifts


def _in_strata(pooling: strata.Pooling) -> str:
    """How many shapes the data show."""
    return f", in {count} shapes" if (count := pooling.leaves.max() + 1) > 1 else ""


def _log_size(residuals: np.ndarray, sizes: np.ndarray) -> float:
    """How badly some sizes, up to a factor, describe the residuals."""
    return float(np.log(np.mean(np.abs(residuals) / sizes) + 1e-300) + np.mean(np.log(sizes)))


class CountResponse(_MeanResponse):
    """Counts of any shape. The prior's is Poisson, or negative binomial if they vary more."""

    def __init__(self, treatments: Sequence[int]) -> None:
        super().__init__(treatments, is_positive=True)

    def _leans_to_log(self, outcome: np.ndarray, straight: np.ndarray, means: np.ndarray) -> bool:
        return True

    def _choose_form(
        self, outcome: np.ndarray, fitted: np.ndarray, residuals: np.ndarray, variances: np.ndarray
    ) -> None:
        rates = np.maximum(fitted, outcome.mean() / 20)
        excess = np.sum((residuals**2 - outcome) / rates) / rates.sum()
        self.concentration = 1 / excess if excess * rates.sum() > 2 * np.sqrt(2 * len(rates)) else None
        self.description = "from a " + ("negative binomial" if self.concentration else "Poisson")
        self.description += ", log link" if self.mean.link == "log" else ", additive"

    def _learn_shapes(self, design: Design, outcome: np.ndarray, is_new: bool) -> None:
        fitted, leverage = self._assessed(design, is_new)
        means, unit = np.maximum(fitted, self.floor), self.mean.unit
        # Counts lie closer to fitted means than to true ones, by as much as those are uncertain.
        variances = leverage * self.mean.mode.dispersion * unit * (means if self.mean.link == "log" else unit)
        spreads = np.sqrt(np.log1p(np.minimum(variances / means**2, 1)))
        means = means * np.exp(spreads * (np.random.default_rng(1).normal(size=len(means)) - spreads / 2))
        if is_new:
            self.shapes = CountShapes(outcome, means, self.concentration)
            self._grow_strata(design, self.shapes.residuals, is_fine=not self.shapes.fit_prior())
            self.description += _in_strata(self.pooling)
        self.shapes.read(outcome, means)
        self.shapes.learn(self._strata_rows(design), self.pooling, is_new)

    def parameters(self, draws: Draws, random: np.random.Generator) -> dict[str, np.ndarray]:
        dispersions = draws["mean"][1]
        tables = self.shapes.sample(dispersions.size, random)
        return super().parameters(draws, random) | {"shape": tables.reshape(*dispersions.shape, *tables.shape[1:])}

    def conditional(self) -> Conditional:
        noise = Stratified(self.strata, self.shapes.draw, self.shapes.smooth, self.shapes.optimism)
        return ShapedCounts(self._inverse_link(is_positive=True), noise)


class HeapedResponse(CountResponse):
    """Whole amounts of which some are common, such as scores or hours. A residual would put no mass on them."""

    _leans_to_log = _MeanResponse._leans_to_log

    def learn(self, design: Design, outcome: np.ndarray) -> None:
        super().learn(design, outcome)
        self.description = f"whole numbers, {self.description}"


class HurdleResponse(ResponseModel):
    """A logistic regression of whether it is positive, and a regression of the positive values."""

    def __init__(self, treatments: Sequence[int]) -> None:
        self.treatments, self.amount = treatments, AmountResponse(treatments, is_positive=True)

    def targets(self, outcome: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        is_some = outcome != 0
        yield "odds of any", np.ones(len(outcome), bool), is_some.astype(float)
        yield "mean", is_some, outcome[is_some]

    def best_link(self, key: str, outcome: np.ndarray, fit: Callable[[Link], Tried[Fit]]) -> Tried[Fit]:
        return self.amount.best_link(key, outcome, fit) if key == "mean" else fit("logit")

    def learn(self, design: Design, outcome: np.ndarray) -> None:
        is_some = outcome != 0
        some = Regression(design, is_some.astype(float), "logit", self.treatments)
        some.learn(design, is_some.astype(float))
        self.amount.learn(design.take(is_some), outcome[is_some])
        self.regressions = {"odds of any": some, **self.amount.regressions}
        self.description = f"logistic for zero, then {self.amount.description}"

    def refresh(self, design: Design, outcome: np.ndarray) -> None:
        is_some = outcome != 0
        self.regressions["odds of any"].learn(design, is_some.astype(float), steps=1)
        self.amount.refresh(design.take(is_some), outcome[is_some])

    def parameters(self, draws: Draws, random: np.random.Generator) -> dict[str, np.ndarray]:
        some = super().parameters({"odds of any": draws["odds of any"]}, random)
        return some | self.amount.parameters({"mean": draws["mean"]}, random)

    def conditional(self) -> Conditional:
        return ZeroHurdle(self.amount.conditional())
