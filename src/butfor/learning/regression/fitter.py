"""From what each variable is regressed on to a structural causal model and its posterior."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from butfor.learning.regression import imputation
from butfor.learning.regression.equations import FittedEquation, Values, in_sequence
from butfor.learning.regression.fitted_scm import Natural, Regressed, assemble
from butfor.learning.regression.kinds import TrainingSample
from butfor.learning.regression.learner_interface import DRAWS, WARM_UP, Learner
from butfor.learning.regression.learners import learner_for
from butfor.learning.regression.mixing_gate import converged

if TYPE_CHECKING:
    from butfor.core.data.posterior import Posterior
    from butfor.graphs import Graph
    from butfor.learning.regression.factorization import Factorisation
    from butfor.learning.regression.groups import Groups

Inputs = Mapping[str, Sequence[str | Natural]]
_MOST_COMPANIONS = 8  # other roots that a root with missing values is regressed on; it is refitted in every round


class Fitter:
    """Fits mechanisms to one sample. One that reads no missing value is fitted once, however often it is asked for."""

    picks_rows = True  # whether evidence on a treatment picks the rows that had it; in older files it weights all rows

    def __init__(
        self,
        sample: TrainingSample,
        graph: Graph,
        treatments: Sequence[str],
        formulas: Mapping[str, str],
        seed: int,
        notes: Sequence[str] = (),
        groups: Groups | None = None,
    ) -> None:
        self.sample, self.graph, self.treatments, self.formulas, self.seed = sample, graph, treatments, formulas, seed
        self.groups = groups
        self.learners: dict[str, Callable[..., Learner]] = {}  # by variable, in place of those that accept it
        self.pilots: dict[tuple[str, tuple[str, ...]], Any] = {}  # learners' preliminary fits, by variable and inputs
        self._fitted: dict[tuple[str, tuple[str, ...]], tuple[FittedEquation, Values]] = {}
        self._models: dict[frozenset[Any], tuple[Regressed, Posterior]] = {}
        self.notes = tuple(notes)  # on what the graph's marks and the absent columns are taken to mean

    def fit_factors(self, factorisation: Factorisation) -> tuple[Regressed, Posterior]:
        """With no latent confounders, every factorisation regresses each variable on its parents."""
        if (key := frozenset((inputs := _inputs(factorisation)).items())) not in self._models:
            self._models[key] = self.fit(inputs)
        return self._models[key]

    def restore(self, factorisation: Factorisation, model: tuple[Regressed, Posterior]) -> None:
        """Take this as what `fit_factors` gave."""
        self._models[frozenset(_inputs(factorisation).items())] = model

    def groups_for(self, inputs: Sequence[str]) -> Groups | None:
        """The clusters of a regression's rows. One that reads their column has a level for each, and needs no more."""
        return None if self.groups and self.groups.name in inputs else self.groups

    def is_of(self, posterior: Posterior | None) -> bool:
        """Whether questions under a posterior draw covariates from this sample, as those under its own fits do."""
        return posterior is not None and posterior.rows is self.sample.rows

    def fit(self, inputs: Inputs) -> tuple[Regressed, Posterior]:
        """`inputs` lists, causes first, every variable with what it is regressed on.

        Those with none keep their empirical joint distribution. Setting a variable does not move a `Natural` input.
        """
        inputs = self._with_roots_joined(inputs)
        columns = {name: tuple(map(str, own)) for name, own in inputs.items()}
        used = imputation.rows_in_use(self.sample, columns)
        filled = imputation.imputed(self.sample, used)
        modelled = [name for name in inputs if columns[name] or not self.sample.seen(name).all()]
        tied = [learner_for(self, name, columns[name]) for name in modelled if filled & {name, *columns[name]}]
        draws = imputation.sample_together(self.sample, tied, used) if tied else {}
        equations = {learner.name: learner.equation() for learner in tied}
        for name in modelled:
            if name not in equations:
                equations[name], draws[name] = self._alone(name, columns[name])
        self.pilots.clear()
        return assemble(self, inputs, equations, draws)

    def _alone(self, name: str, inputs: tuple[str, ...]) -> tuple[FittedEquation, Values]:
        if (name, inputs) not in self._fitted:
            learner = learner_for(self, name, inputs).learned_alone()
            learner.sample(WARM_UP)

            def run(effort: int) -> dict[str, Values]:
                runs = (learner.sample(DRAWS) for _ in range(effort))
                return {name: in_sequence([{key: own[:, ::effort] for key, own in one.items()} for one in runs])}

            self._fitted[name, inputs] = learner.equation(), converged([learner], run)[name]
        return self._fitted[name, inputs]

    def _with_roots_joined(self, inputs: Inputs) -> dict[str, tuple[str | Natural, ...]]:
        """To be imputed, a root is regressed on the earlier roots that are most correlated with it."""
        roots = sorted((name for name in inputs if not inputs[name]), key=lambda name: -self.sample.seen(name).sum())
        joined: dict[str, tuple[str | Natural, ...]] = {}
        for name in roots:
            others = [] if self.sample.seen(name).all() else list(joined)
            if len(others) > _MOST_COMPANIONS:
                others = sorted(others, key=lambda other: -self.sample.closeness(name, other))[:_MOST_COMPANIONS]
            joined[name] = tuple(map(Natural, others))
        return joined | {name: tuple(own) for name, own in inputs.items() if own}


def _inputs(factorisation: Factorisation) -> Inputs:
    return {name: (*own, *map(Natural, rest)) for name, (own, rest) in factorisation.inputs().items()}
