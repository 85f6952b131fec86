"""Fitting a model, and reading its fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self

from butfor.api.model.base import ModelBase
from butfor.core.data.posterior import Posterior
from butfor.inference.nested.model_source import ModelSource
from butfor.inference.options import whole_number
from butfor.results import Summary
from butfor.utils.errors import ButforError

if TYPE_CHECKING:
    import xarray as xr

    from butfor.analysis.checks.checks import Checks
    from butfor.learning.regression.column_summary import Choices
    from butfor.modeling.worlds.expressions import Expr


class ModelFitting(ModelBase):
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
        method: Literal["auto", "nuts", "variational"] = "auto",
    ) -> Self:
        """Learn the posterior of the parameters from rows of data, by default with MCMC (the No-U-Turn sampler).

        Parameters
        ----------
        data : frame, mapping or path
            Rows that were gathered in the current world. Columns bind to variables by name. Latent variables and
            missing values are summed out or inferred; a covariate cannot be missing.
        intervened : str, list or mapping, optional
            The columns that were set from outside, or a mapping of them to the rows in which they were: a Boolean
            array, or the name of such a column.
        experiments : list of (frame, interventions)
            Further rows, each with what `do` would take to make the world that they were gathered in.
        chains, draws : int
            How many chains to run, and how many draws to keep from each.
        seed : int
            The same seed gives the same draws.
        method : {"auto", "nuts", "variational"}
            "auto" is NUTS, or particle MCMC for a hidden path of discrete draws that cannot be summed out.
            "variational" fits a normal approximation by stochastic variational inference, for when
            NUTS is too slow, and makes `chains` times `draws` draws of it. Every answer then notes that it is
            approximate, and `summary()` has the Pareto k diagnostic.

        Returns
        -------
        Model
            Its parameters follow the posterior.

        Raises
        ------
        NotConverged
            If the chains, or the optimisation of a variational fit, cannot be made to converge.

        Examples
        --------
        >>> @bf.model
        ... def coin():
        ...     bf.sample("heads", bf.Bernoulli(bf.parameter("bias", bf.Beta(1, 1))))
        >>> round(coin.fit({"heads": [1] * 79 + [0] * 19}).prob("heads"), 1)
        0.8
        """
        from butfor.inference.queries.step_control import refined
        from butfor.learning.fit_arguments import fit

        if self._posterior:
            raise ButforError("This model is already fitted.", "Fit the original model to all the rows together.")
        structure = self._structure
        posterior = fit(structure, self._story, data, intervened, experiments, chains, draws, seed, method)
        structure = refined(structure, *posterior.step)
        return self._derived(structure, self._story, replace(posterior, told=len(self._story)))

    def with_posterior(self, posterior: Any, /, data: Any = None) -> Self:
        """The model with given draws of its parameters: a saved fit, or a posterior from another program.

        Parameters
        ----------
        posterior : DataTree, path or mapping
            A tree as ArviZ has it, a netCDF file, or arrays of shape (chains, draws, ...) by parameter. Draws that do
            not belong to the model are refused, as far as their source shows it.
        data : frame or mapping, optional
            The rows from which questions draw covariates. What `save` and `to_arviz` make has its own.

        Returns
        -------
        Model
            A fitted model.

        Examples
        --------
        >>> @bf.model
        ... def coin():
        ...     bf.sample("heads", bf.Bernoulli(bf.parameter("bias", bf.Beta(1, 1))))
        >>> draws = np.random.default_rng(0).beta(80, 20, size=(4, 250))
        >>> round(coin.with_posterior({"bias": draws}).prob("heads"), 1)
        0.8
        """
        from butfor.learning.storage.fits import adopt

        structure, adopted = adopt(self._structure, self._story, posterior, data)
        return self._derived(structure, self._story, replace(adopted, told=len(self._story)))

    def _with_length(self, source: ModelSource) -> Self:
        """The fit, carried over to the same model run for longer or shorter."""
        from butfor.learning.storage.fits import carried_over

        assert self._posterior
        self._refuse_in_body("a fit of another length")
        model = type(self)(
            source, self._story, carried_over(self._structure, source.read(), self._story, self._posterior)
        )
        model._kept = source.read()
        return model

    def summary(self, level: float = 0.95) -> Summary:
        """Each fitted parameter's posterior mean, credible interval and diagnostics, with notes on the data.

        Parameters
        ----------
        level : float
            The probability of the central interval.

        Returns
        -------
        Summary

        Examples
        --------
        >>> @bf.model
        ... def coin():
        ...     bf.sample("heads", bf.Bernoulli(bf.parameter("bias", bf.Beta(1, 1))))
        >>> fitted = coin.with_posterior({"bias": np.random.default_rng(0).beta(80, 20, size=(4, 250))})
        >>> round(fitted.summary()["bias"]["mean"], 1)
        0.8
        """
        from butfor.learning.mcmc.fit_summary import summary

        return summary(self._structure, self._fitted("summary"), level)

    def to_arviz(self, *, log_likelihood: bool | None = None, latents: bool | None = None) -> xr.DataTree:
        """The fit as a tree for ArviZ, with the draws, the sampler's statistics and the training rows.

        Parameters
        ----------
        log_likelihood : bool, optional
            Whether to include the log likelihood of each row, or of each step of a series, with latent variables
            integrated out. By default one of over 50 million numbers is left out.
        latents : bool, optional
            Whether the posterior includes each row's latent variables and missing values. By default it does, up to
            5 million numbers.

        Returns
        -------
        xarray.DataTree

        Examples
        --------
        >>> @bf.model
        ... def coin():
        ...     bf.sample("heads", bf.Bernoulli(bf.parameter("bias", bf.Beta(1, 1))))
        >>> fitted = coin.with_posterior({"bias": np.random.default_rng(0).beta(80, 20, size=(4, 250))})
        >>> fitted.to_arviz().posterior["bias"].shape
        (4, 250)
        """
        from butfor.learning.storage.fits import to_arviz

        return to_arviz(self._structure, self._fitted("to_arviz"), log_likelihood, latents)

    def check(self, treatment: str | Expr | None = None, outcome: str | Expr | None = None, *, seed: int = 0) -> Checks:
        """Test the graph's conditional independences, and each mechanism's predictions, on the rows that were fitted.

        Parameters
        ----------
        treatment : str or Expr, optional
            Also check the overlap (positivity) of its arms, for the units that `given` or `units` picks.
        outcome : str or Expr, optional
            Compare the arms on what the effect on this is adjusted for, in place of the treatment's causes.
        seed : int
            The seed of the posterior predictive draws.

        Returns
        -------
        Checks

        Examples
        --------
        >>> random = np.random.default_rng(0)
        >>> treated = random.random(200) < 0.5
        >>> frame = {"treated": treated, "days": random.normal(10 - 2 * treated, 0.5)}
        >>> bf.from_graph("treated -> days", frame, quiet=True).check("treated").overlap.poor
        False
        """
        from butfor.analysis.checks.checks import check

        posterior = self._fitted("check")
        return check(self._structure, self._story, posterior, treatment, outcome, whole_number("seed", seed, 0))

    @property
    def kinds(self) -> Choices:
        """What `from_graph` made of each column: its kind, states, count of missing values, inputs and distribution.

        Examples
        --------
        >>> random = np.random.default_rng(0)
        >>> treated = random.random(200) < 0.5
        >>> frame = {"treated": treated, "days": random.normal(10 - 2 * treated, 0.5)}
        >>> bf.from_graph("treated -> days", frame, quiet=True).kinds["treated"].kind
        'binary'
        """
        from butfor.learning.regression.fitted_scm import Regressed

        if not isinstance(structure := self._structure, Regressed):
            raise ButforError(
                "Only a model made by `from_graph` has `kinds`.", "Print the model to see its distributions."
            )
        return structure.choices

    def _fitted(self, verb: str) -> Posterior:
        if not self._posterior:
            raise ButforError(f"`{verb}` needs a fitted model.", "Call it on the model that `fit` returns.")
        return self._posterior
