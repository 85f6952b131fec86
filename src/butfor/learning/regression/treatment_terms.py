"""Terms that keep a treatment's effects honest where the rest of a regression is wrong, shrunk or without rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from butfor.learning.regression.bases import SINGLE, Factor, product_of
from butfor.learning.regression.dictionary import STEPS
from butfor.learning.regression.features import Index, Link
from butfor.learning.regression.found_terms import Additions, Found
from butfor.learning.regression.glm import WIDTHS
from butfor.learning.regression.readers import FORMS

_INVERSES = {"identity": "line", "log": "exponential", "logit": "logistic"}
_HINGES = (0.1, 0.3, 0.5, 0.7, 0.9)  # quantiles of the score
_MOST_ARMS = 4  # each adds as many columns as the score has
_MOST_LEVELS = 4  # of a number that makes subgroups
_SUBGROUPS = 3  # inputs whose effects are left nearly free; with more, each is less likely to matter
_OF_SUBGROUP = 0.2  # the prior standard deviation of such a column's coefficient, over that of the noise
_OF_INVERSE = 0.6  # and that of an inverse probability's; a wider one lets a rare arm's few rows move many effects
_LOGISTIC_NOISE = 1.8  # its standard deviation


class TreatmentTerms:
    """For the treatment at one position. `found` is what a search of the outcome's regression left."""

    def __init__(self, additions: Additions, treatment: int, found: Found) -> None:
        self.additions, self.smooth, self.treatment, self.found = additions, additions.smooth, treatment, found
        self.noise = _LOGISTIC_NOISE if found.target.link == "logit" else found.dispersion**0.5

    def _lines(self, at: int) -> list[Factor]:
        return [Factor(at, SINGLE, single) for single in self.smooth.own_singles(at, 0)]

    def _add_free(self, factors: Sequence[Factor], size: float) -> None:
        """With a normal prior of this standard deviation, on the scale of the standardised outcome's predictor."""
        self.additions.add(product_of(*factors), "", size / WIDTHS[self.found.target.link])

    def add_subgroups(self) -> None:
        """A horseshoe would take a small subgroup's effect for the others', and be sure of it."""
        few = [
            at
            for at, one in enumerate(self.smooth.inputs)
            if at != self.treatment and (not one.is_number or 1 < len(one.kind.domain.states or ()) <= _MOST_LEVELS)
        ]
        for arm in list(self.found.arms[self.treatment])[1:]:
            for line in (line for at in few for line in self._lines(at)):
                self._add_free((*arm, line), _OF_SUBGROUP * self.noise * min(_SUBGROUPS / len(few), 1))

    def add_propensity(self, index: Index, link: Link) -> None:
        """The score and curves of it in each arm (Little and An, 2004). `index` is the treatment's predictor.

        The score is not shrunk, so if it is right, whatever the other terms miss does not confound the average effect.
        """
        additions, scores = self.additions, index.of(self.found.columns)
        top, name = float(scores.max()), f"propensity of {self.smooth.inputs[self.treatment].name}"
        means = FORMS[_INVERSES[link]](scores, top)
        if not (spread := float(means.std())) > 1e-9:
            return
        at = additions.add_index(f"predictor of {self.smooth.inputs[self.treatment].name}", index, index.positions)
        # Its hinges are not in the log odds, which are boundless just where an arm has no rows.
        mean = additions.add_sum(name, [(Factor(at, _INVERSES[link], top),)], np.ones(1))
        additions.add((score := Factor(mean, "line"),), "")
        knots = dict(zip(_HINGES, np.quantile(means, _HINGES).tolist(), strict=True))
        for arm in [(), *zip(self._lines(self.treatment)[:_MOST_ARMS])]:
            group = f"{name} by arm" if arm else name
            additions.add(product_of(*arm, score), "propensity", 0.5 / spread, group)
            for level, knot in knots.items():
                hinge = Factor(mean, "fall" if level < 0.5 else "rise", knot)
                additions.add(product_of(*arm, hinge), "propensity", 0.5 / spread, f"bends in {group}")
        for arm, is_in in self.found.arms[self.treatment].items():
            if link == "logit" and arm and arm[0].form in STEPS and is_in.any():
                self._add_tails(arm, at, scores, scores[is_in])

    def _add_tails(self, arm: Sequence[Factor], at: int, scores: np.ndarray, own: np.ndarray) -> None:
        """Terms for the scores at which an arm is rare, and for those past all its `own`.

        The first is the inverse of its probability (Bang and Robins, 2005), bounded as by Gruber and others (2022). The
        others are zero in every row, so they keep their prior, and an interval grows with the rows that they cover.
        """
        reach = np.log(np.sqrt(len(scores)) * np.log(len(scores)) / 5)
        inverse = (
            Factor(at, "softly below", -reach) if own.mean() > scores.mean() else Factor(at, "softly above", reach)
        )
        self._add_free((*arm, inverse), _OF_INVERSE * self.noise)
        for form, knot in (("far above", float(own.max())), ("far below", float(own.min()))):
            if scores.min() < knot < scores.max():
                self._add_free((*arm, Factor(at, form, knot)), self._unseen / 2)  # an arm's indicator is 2

    @cached_property
    def _unseen(self) -> float:
        """How far an effect may be from its extrapolation: as far as effects differ among the rows, and outcomes do."""
        columns, means = list(self.found.columns), []
        for value in np.unique(columns[self.treatment])[[0, -1]]:
            columns[self.treatment] = np.full(len(columns[0]), value)
            means.append(self.found.predictor.of(columns))
        return float(np.hypot(np.std(means[1] - means[0]), self.noise))
