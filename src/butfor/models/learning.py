"""Fitting a model, and reading its fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from butfor.answers import Summary
from butfor.data.posterior import Posterior
from butfor.errors import ButforError
from butfor.models.telling import Telling
from butfor.questions.choosing import whole_number

if TYPE_CHECKING:
    import xarray as xr

    from butfor.checking.checks import Checks
    from butfor.regressions.choices import Choices
    from butfor.worlds.expressions import Expr


class Learning(Telling):
    def fit(
        self,
        data: Any,
        /,
        *,
        intervened: Any = None,
        experiments: Sequence[tuple[Any, Any]] = (),
        chains: int = 4,
        draws: int = 1000,
        seed: int = 0,
    ) -> Self:
        """The model with its parameters learned from rows of data, which were gathered in its current world.

        `intervened` names columns that were set from outside, or maps them to the rows in which they were.
        `experiments` pairs further frames with the interventions that they were gathered under. Each of the `chains`
        keeps `draws` draws. A fit that cannot be made to converge raises `NotConverged`.
        """
        from butfor.fitting.entry import fit

        if self._posterior:
            raise ButforError("This model is already fitted.", "Fit the original model to all the rows together.")
        structure = self._structure
        posterior = fit(structure, self._story, data, intervened, experiments, chains, draws, seed)
        return self._derived(structure, self._story, replace(posterior, told=len(self._story)))

    def with_posterior(self, posterior: Any, /, data: Any = None) -> Self:
        """The model with these draws of its parameters: a DataTree, a netCDF file or a mapping of arrays.

        `data` are the rows from which questions draw covariates. What `save` and `to_arviz` make has its own.
        Draws that do not belong to the model are refused.
        """
        from butfor.storage.fits import adopt

        structure, adopted = adopt(self._structure, self._story, posterior, data)
        return self._derived(structure, self._story, replace(adopted, told=len(self._story)))

    def summary(self, level: float = 0.95) -> Summary:
        """Each fitted parameter's mean, central interval and diagnostics, with what the fit made of the data."""
        from butfor.fitting.reports import summary

        return summary(self._structure, self._fitted("summary"), level)

    def to_arviz(self, *, log_likelihood: bool | None = None) -> xr.DataTree:
        """The fit as a tree for ArviZ. It has each row's log likelihood, by default unless that would be huge."""
        from butfor.storage.fits import to_arviz

        return to_arviz(self._structure, self._fitted("to_arviz"), log_likelihood)

    def check(self, treatment: str | Expr | None = None, outcome: str | Expr | None = None, *, seed: int = 0) -> Checks:
        """Test the graph's independences and each mechanism's predictions on the rows that were fitted.

        With a `treatment`, see whether its arms overlap for the units that `given` or `units` picks. They are compared
        on the treatment's causes, or on what its effect on an `outcome` is adjusted for.
        """
        from butfor.checking.checks import check

        posterior = self._fitted("check")
        return check(self._structure, self._story, posterior, treatment, outcome, whole_number("seed", seed, 0))

    @property
    def kinds(self) -> Choices:
        """What `from_graph` made of each column: its kind, states, count of empty cells, inputs and law."""
        from butfor.regressions.assembling import Regressed

        if not isinstance(structure := self._structure, Regressed):
            raise ButforError("Only a model made by `from_graph` has `kinds`.", "Print the model to see its laws.")
        return structure.choices

    def _fitted(self, verb: str) -> Posterior:
        if not self._posterior:
            raise ButforError(f"`{verb}` needs a fitted model.", "Call it on the model that `fit` returns.")
        return self._posterior
