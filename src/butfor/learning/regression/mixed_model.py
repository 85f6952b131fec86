"""Absorbs partially pooled effects of many labels into a regression, by the mixed model equations (Henderson, 1950).

The effects are normal, with a variance that maximises the marginal likelihood. Their block of the precision is sparse,
so they are integrated out by a Schur complement, and drawn afterwards given the coefficients. Their mean is a
regression on each label's means of the features (Mundlak, 1978): then a coefficient rests on comparisons within
labels, and pooling leaves no confounding.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import sparse

from butfor.learning.regression.design_matrix import Design
from butfor.learning.regression.features import Feature
from butfor.learning.regression.horseshoe import NormalPosterior, Quadratic

_MOST_SHRUNK_MEANS = 40  # of features, the simplest first
_LABELS_PER_MEAN = 4  # with fewer, only the means that bear on a treatment are left unshrunk
_LEAST_SPREAD = 0.1  # of a treatment's means among the labels that show its slope, as a share of that among all
_TYPICAL, _PRIOR_LABELS = 0.2, 0.5  # the effects' size as if seen in so many labels, which keeps it off zero
_MOST_ITERATIONS, _TOLERANCE = 300, 1e-5  # of conjugate gradients
_SIDE_BY_SIDE, _WARM_UP = 40, 10  # chains that draw the effects, and their sweeps before the first draw


class MixedModel:
    """The effects of a design's groupings on one regression, side by side in one vector.

    `features` are the regression's, which `mixing` makes of the design's. Both gain the labels' means here.
    """

    def __init__(self, design: Design, features: list[Feature], mixing: np.ndarray, treatments: Sequence[int]) -> None:
        self.effects = [grouping.effect for grouping in design.groupings]
        self._ends = np.cumsum([0, *(len(effect.place.values) for effect in self.effects)])
        self._parts = [slice(*ends) for ends in pairwise(self._ends)]
        self.mode, self._penalties = np.zeros(self._ends[-1]), np.ones(self._ends[-1])  # dispersion over variance
        self._centre(design)
        added = sorted(self._means_wanted(design, features, mixing, treatments), key=lambda one: bool(one[2].family))
        free, more = sum(not one.family for one in features), sum(not one[2].family for one in added)
        places = [*range(free, free + more), *range(len(features) + more, len(features) + len(added))]
        self.features = [*features[:free], *(one[2] for one in added[:more]), *features[free:]]
        self.features += [one[2] for one in added[more:]]
        self.mixing = np.zeros((len(mixing), len(self.features)))
        self.mixing[:, np.setdiff1d(np.arange(len(self.features)), places)] = mixing
        self._means = [
            (part, at if self.effects[self._parts.index(part)].times else mixing[:, at], place)
            for (part, at, _), place in zip(added, places, strict=True)
        ]
        self.response = np.zeros((len(self.mode), len(self.features)))  # how the effects fall as coefficients rise
        self._diagonal, self._point = np.full(len(self.mode), np.inf), np.zeros(0)
        self.is_settled = False

    def _centre(self, design: Design) -> None:
        """A slope turns about its label's mean of the treatment, so that it is nearly orthogonal to the level."""
        self._counts, self._centres, self._units = np.zeros(len(self.mode)), np.zeros(len(self.mode)), []
        for grouping, part in zip(design.groupings, self._parts, strict=True):
            self._counts[part] = counts = np.bincount(grouping.places, minlength=part.stop - part.start)
            if grouping.factors is not None and design.count:
                sums = np.bincount(grouping.places, grouping.factors, len(counts))
                self._centres[part] = np.where(counts, sums / np.maximum(counts, 1), grouping.factors.mean())
            self._units.append(1.0 if grouping.factors is None or not design.count else grouping.factors.std() or 1.0)
        self._rows: tuple[Design, sparse.csr_array] | None = None

    def _matrix(self, design: Design) -> sparse.csr_array:
        """What each row multiplies each effect by."""
        if self._rows is None or self._rows[0] is not design:
            places = np.column_stack([one.places + end for one, end in zip(design.groupings, self._ends, strict=False)])
            values = np.ones(places.shape)
            for at, one in enumerate(design.groupings):
                if one.factors is not None:
                    values[:, at] = (one.factors - self._centres[places[:, at]]) / self._units[at]
            starts = places.shape[1] * np.arange(design.count + 1)
            matrix = sparse.csr_array((values.ravel(), places.ravel(), starts), (design.count, len(self.mode)))
            self._rows = design, matrix
        return self._rows[1]

    def _totals(self, design: Design, weights: np.ndarray) -> np.ndarray:
        """Each effect's weighted sums of the features."""
        matrix, found = self._matrix(design), np.zeros((len(self.mode), design.width))
        for rows, block in design.blocks():
            found += matrix[rows].T @ np.multiply(block, weights[rows, None], order="C")
        return found

    def _means_wanted(
        self, design: Design, features: list[Feature], mixing: np.ndarray, treatments: Sequence[int]
    ) -> Iterator[tuple[slice, int, Feature]]:
        """For some effects, a feature whose means predict them. For slopes it is a power of their treatment's mean."""
        totals = self._totals(design, np.ones(design.count)) @ mixing
        squares = np.sum(mixing * (design.gram() @ mixing), axis=0)
        information = (self._matrix(design) ** 2).sum(axis=0)
        for grouping, part in zip(design.groupings, self._parts, strict=True):
            counts, name = self._counts[part], grouping.effect.by
            if grouping.factors is not None:
                for power in (1, 2):
                    shown, needed = (
                        _unexplained(self._powers(part), power, own) for own in (information[part], counts)
                    )
                    if shown <= _LEAST_SPREAD * needed + 1e-9:
                        break
                    yield (
                        part,
                        power,
                        Feature("", frozenset([0]), grouping.effect.key("bend") * (power > 1), "", 1 / power**2),
                    )
                continue
            varies = squares - (1 / np.maximum(counts, 1)) @ totals[part] ** 2 > 1e-6 * squares
            # A treatment that the labels decide cannot be told from them, and its interval must show that.
            is_decided = [bool(one.label and one.inputs) and one.inputs <= grouping.caused for one in features]
            free = [at for at, one in enumerate(features) if not one.family and (varies[at] or is_decided[at])]
            if _LABELS_PER_MEAN * len(free) > np.count_nonzero(counts):
                lines = [at for at in free if features[at].label and len(features[at].inputs) == 1]
                free = [at for at in free if at not in lines or features[at].inputs <= {*treatments}]
            yield from ((part, at, Feature("", frozenset([0]))) for at in free)
            rest = [at for at in np.flatnonzero(varies).tolist() if at not in free]
            rest.sort(key=lambda at: (bool(features[at].family), len(features[at].inputs), -features[at].weight))
            for at in sorted(rest[:_MOST_SHRUNK_MEANS], key=lambda at: sorted(features[at].inputs)):
                own = features[at]
                yield part, at, own._replace(family=f"means by {name}", group=str(sorted(own.inputs)))

    def _powers(self, part: slice) -> np.ndarray:
        """Of the labels' standardised means of a treatment."""
        means = self._centres[part] / self._units[self._parts.index(part)]
        return np.vander(means - means.mean(), 3, increasing=True)

    def follow(self, design: Design) -> None:
        """Take the labels' means from these rows."""
        self._centre(design)
        self._unweighted = self._totals(design, np.ones(design.count))
        self._predictors = np.zeros(self.response.shape)  # the effects' prior mean is this times the coefficients
        for part, direction, place in self._means:
            counts = self._counts[part]
            if isinstance(direction, int):
                means = self._powers(part)[:, direction]
            else:
                means = self._unweighted[part] @ direction / np.maximum(counts, 1)
            self._predictors[part, place] = np.where(counts, means - counts @ means / max(counts.sum(), 1), 0.0)

    def release(self) -> None:
        """Forget the rows."""
        self._rows = None

    def times(self, design: Design, effects: np.ndarray) -> np.ndarray:
        return self._matrix(design) @ effects

    def size_of(self, step: np.ndarray) -> float:
        """The mean square of a step in the effects, in posterior variances over the dispersion."""
        return float(np.mean(self._diagonal * step**2))

    def given(self, coefficients: np.ndarray) -> np.ndarray:
        """The effects' conditional mean."""
        return self._mean - (coefficients - self._point) @ self.response.T

    def absorbed(
        self, design: Design, likelihood: Quadratic, residuals: np.ndarray, weights: np.ndarray | None
    ) -> Quadratic:
        """The likelihood of the coefficients with the effects integrated out, from that with them at their mode."""
        matrix, penalties, predictors = self._matrix(design), self._penalties, self._predictors
        weighted = matrix if weights is None else matrix * weights[:, None]
        self._precision = (matrix.T @ weighted + sparse.diags_array(penalties)).tocsr()
        self._diagonal, self._point = self._precision.diagonal(), likelihood.point
        cross = (self._unweighted if weights is None else self._totals(design, weights)) @ self.mixing
        cross -= penalties[:, None] * predictors
        deviations = self.mode - predictors @ likelihood.point
        pulls = np.column_stack([cross, residuals @ matrix - penalties * deviations])
        solved = _solve(self._precision, pulls)
        # In this form an inexact solution still leaves the Schur complement positive.
        taken = solved.T @ (2 * pulls - self._precision @ solved)
        taken = (taken + taken.T) / 2
        self.response, self._mean = solved[:, :-1], self.mode + solved[:, -1]
        misfit = likelihood.misfit
        return replace(
            likelihood,
            gradient=likelihood.gradient + (penalties * deviations) @ predictors - taken[-1, :-1],
            precision=likelihood.precision + _weighted_square(predictors, penalties) - taken[:-1, :-1],
            misfit=None if misfit is None else float(misfit + penalties @ deviations**2 - taken[-1, -1]),
        )

    def tune(self, posterior: NormalPosterior) -> None:
        """The evidence update of MacKay (1992) for each kind of effect, with the others and the coefficients held."""
        dispersion, self.is_settled = posterior.dispersion, True
        sums = self._diagonal * (self.given(posterior.mean) - self._predictors @ posterior.mean)
        lent = np.square((self._predictors + self.response) @ posterior.root).sum(axis=1) / dispersion
        for part in self._parts:
            penalty = old = self._penalties[part.start]
            information = np.maximum(self._diagonal[part] - old, 0)
            freedom = np.sum(information / (information + old))
            left = max(1 - old * lent[part].sum() / max(freedom, 1e-9), 0)  # the share that no coefficient takes
            for _ in range(20):
                freedom = left * np.sum(information / (information + penalty))
                squares = np.sum(np.square(sums[part] / (information + penalty))) + _PRIOR_LABELS * _TYPICAL**2
                penalty = np.clip(dispersion * (freedom + _PRIOR_LABELS) / squares, max(old / 100, 1e-6), old * 100)
            self._penalties[part] = penalty
            self.is_settled &= abs(np.log(penalty / old)) < max(0.3 / np.sqrt(freedom + 1), 0.02)

    def _within(self, design: Design, times: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Blocks of the features, less what the effects take of them, times a matrix."""
        matrix, own, taken = self._matrix(design), self.mixing @ times, self.response @ times
        return ((rows, block @ own - matrix[rows] @ taken) for rows, block in design.blocks())

    def spread(self, design: Design, posterior: NormalPosterior, with_coefficients: bool) -> np.ndarray:
        """The posterior variance of each row's predictor. Its effects are taken as independent of one another."""
        found = posterior.dispersion * (self._matrix(design) ** 2 @ (1 / self._diagonal))
        for rows, block in self._within(design, posterior.root) if with_coefficients else ():
            found[rows] += np.einsum("ij,ij->i", block, block)
        return found

    def meat(self, design: Design, variances: np.ndarray) -> np.ndarray:
        """The covariance of the absorbed likelihood's gradient, from the rows' noise and from the effects' own."""
        blocks = self._within(design, np.eye(len(self.features)))
        of_effects = _weighted_square(self._predictors + self.response, self._penalties)
        return sum((_weighted_square(block, variances[rows]) for rows, block in blocks), of_effects)

    def drawn(self, coefficients: np.ndarray, dispersions: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
        """Each kind of effect, for rows of coefficients. Gibbs sweeps give kinds that share rows their correlation."""
        found = [np.empty((len(coefficients), effect.place.count)) for effect in self.effects]
        others = self._precision - sparse.diags_array(self._diagonal)
        couplings, diagonal = [others[part] for part in self._parts], self._diagonal[:, None]
        noise = np.zeros((len(self.mode), min(_SIDE_BY_SIDE, len(coefficients))))
        width = noise.shape[1]
        for start in range(-_WARM_UP * width * (len(self._parts) > 1), len(coefficients), width):
            for part, coupling in zip(self._parts, couplings, strict=True):
                normals = random.standard_normal(noise[part].shape, np.float32)
                noise[part] = (np.sqrt(diagonal[part]) * normals - coupling @ noise) / diagonal[part]
            if start >= 0:
                draws = slice(start, start + width)
                means = self.given(coefficients[draws])
                self._keep(means + np.sqrt(dispersions[draws, None]) * noise.T[: len(means)], found, draws, random)
        return found

    def _keep(self, effects: np.ndarray, found: list[np.ndarray], draws: slice, random: np.random.Generator) -> None:
        """Write them in the inputs' own units. A value that no row has is like one of the others, at random."""
        for effect, part, unit, kept in zip(self.effects, self._parts, self._units, found, strict=True):
            own, count = effects[:, part] / unit, part.stop - part.start
            if effect.times is None:
                levels, like = kept[draws], random.integers(count, size=(len(own), effect.place.spare))
            else:
                turned = own * self._centres[part]
                levels[:, :count] -= turned
                levels[:, count:] -= np.take_along_axis(turned, like, axis=1)
            kept[draws, :count], kept[draws, count:] = own, np.take_along_axis(own, like, axis=1)


def _unexplained(columns: np.ndarray, at: int, weights: np.ndarray) -> float:
    """The weighted variance that a column has apart from those before it."""
    scaled = columns * np.sqrt(weights / max(weights.sum(), 1e-300))[:, None]
    return float(np.sum((scaled[:, at] - scaled[:, :at] @ np.linalg.lstsq(scaled[:, :at], scaled[:, at])[0]) ** 2))


def _weighted_square(matrix: np.ndarray, weights: np.ndarray) -> np.ndarray:
    scaled = matrix * np.sqrt(weights)[:, None]
    return scaled.T @ scaled


def _solve(matrix: sparse.csr_array, sides: np.ndarray) -> np.ndarray:
    """Conjugate gradients for all columns at once, where SciPy's take one."""
    inverse = 1 / matrix.diagonal()[:, None]
    found = sides * inverse
    left = sides - matrix @ found
    direction = left * inverse
    size, enough = np.einsum("ij,ij->j", left, direction), _TOLERANCE**2 * np.einsum("ij,ij->j", sides, found)
    for _ in range(_MOST_ITERATIONS):
        if (size <= enough).all():
            break
        image = matrix @ direction
        step = size / np.maximum(np.einsum("ij,ij->j", direction, image), 1e-300)
        found += step * direction
        left -= step * image
        scaled, previous = left * inverse, size
        size = np.einsum("ij,ij->j", left, scaled)
        direction = scaled + size / np.maximum(previous, 1e-300) * direction
    return found
