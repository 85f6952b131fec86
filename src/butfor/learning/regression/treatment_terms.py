"""Terms that keep a treatment's effects honest where the rest of a regression is wrong, shrunk or without rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from butfor.learning.regression.bases import SINGLE, Factor, product_of
from butfor.learning.regression.features import Index, Link
from butfor.learning.regression.found_terms import Additions, predictor
from butfor.learning.regression.glm import WIDTHS
from butfor.learning.regression.projection_pursuit import Pursuit

_INVERSES = {"identity": "line", "log": "exponential", "logit": "logistic"}
_HINGES = (0.1, 0.3, 0.5, 0.7, 0.9)  # quantiles of the score
_MOST_ARMS = 4  # each adds as many columns as the score has
_SUBGROUPS = 3  # columns whose effects are left nearly free; with more, each is less likely to matter
_OF_SUBGROUP, _OF_INVERSE = 0.2, 0.7  # prior standard deviations of coefficients, over that of the noise
_MOST_LEVELS = 4  # of an input that makes subgroups


class TreatmentTerms:
    """For the treatment at one position. `found` is a search of the outcome's regression."""

    def __init__(self, additions: Additions, treatment: int, found: Pursuit) -> None:
        self.additions, self.smooth, self.treatment, self.found = additions, additions.smooth, treatment, found
        self.columns = found.dictionary.observed
        self.lines = [Factor(treatment, SINGLE, single) for single in self.smooth.own_singles(treatment, 0)]
        self.noise = (
            float(found.fit.dispersion / found.fit.weights.mean()) ** 0.5 if found.target.link != "logit" else 1.5
        )

    def _add_free(self, factors: Sequence[Factor], size: float) -> None:
        """With a normal prior of this standard deviation, on the scale of the standardised outcome's predictor."""
        self.additions.add(product_of(*factors), "", size / WIDTHS[self.found.target.link])

    def add_subgroups(self) -> None:
        """A horseshoe would take a small subgroup's effect for the others', and be sure of it."""
        few = [at for at, one in enumerate(self.smooth.inputs) if 1 < len(one.kind.domain.states or ()) <= _MOST_LEVELS]
        lines = [
            Factor(at, SINGLE, own) for at in few if at != self.treatment for own in self.smooth.own_singles(at, 0)
        ]
        for arm in self.found.dictionary.arms_of(self.treatment)[1:]:
            for line in lines:
                self._add_free((*arm, line), _OF_SUBGROUP * self.noise * min(_SUBGROUPS / len(lines), 1))

    def add_propensity(self, index: Index, link: Link) -> None:
        """The score and curves of it in each arm (Little and An, 2004). `index` is the treatment's predictor.

        The score is not shrunk, so if it is right, whatever the other terms miss does not confound the average effect.
        """
        additions, scores = self.additions, index.of(self.columns)
        if not (spread := float(scores.std())) > 1e-9:
            return
        name = f"propensity of {self.smooth.inputs[self.treatment].name}"
        at = additions.add_index(name, index, index.positions)
        score = Factor(at, _INVERSES[link], float(scores.max()))
        additions.add((score,), "")
        knots = np.quantile(scores, _HINGES).tolist()
        hinges = [
            Factor(at, "fall" if level < 0.5 else "rise", knot) for level, knot in zip(_HINGES, knots, strict=True)
        ]
        for arm in [(), *zip(self.lines[:_MOST_ARMS])]:
            group = f"{name} by arm" if arm else name
            additions.add(product_of(*arm, score), "propensity", 1.0 if link == "logit" else 1 / spread, group)
            for hinge in hinges:
                additions.add(product_of(*arm, hinge), "propensity", 0.5 / spread, f"bends in {group}")
        if link == "logit":
            self._add_unseen(at, scores)

    def _add_unseen(self, at: int, scores: np.ndarray) -> None:
        """Terms for the scores past each arm's own. They are zero in every row, so they keep their prior."""
        arms, dictionary = self.found.dictionary.arms_of(self.treatment), self.found.dictionary
        reach = np.log(np.sqrt(len(scores)) * np.log(len(scores)) / 5)
        for arm, is_in in zip(arms, dictionary.columns(arms) != 0, strict=True):
            if arm and not is_in.all():
                is_high = scores[is_in].mean() > scores.mean()
                inverse = Factor(at, "softly below", -reach) if is_high else Factor(at, "softly above", reach)
                self._add_free((*arm, inverse), self.noise * _OF_INVERSE)
            for form, knot in (("far above", scores[is_in].max()), ("far below", scores[is_in].min())):
                if arm and scores.min() < knot < scores.max():
                    self._add_free((*arm, Factor(at, form, float(knot))), self._unseen / 2)

    @cached_property
    def _unseen(self) -> float:
        """How far an effect may be from its extrapolation: as far as effects differ among the rows, and outcomes do."""
        fitted, columns = predictor(self.found), list(self.columns)
        means = []
        for value in np.unique(columns[self.treatment])[[0, -1]]:
            columns[self.treatment] = np.full(len(columns[0]), value)
            means.append(fitted.of(columns))
        return float(np.hypot(np.std(means[1] - means[0]), self.noise))
