"""Saving a fit, opening one, and giving a model draws from elsewhere."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from butfor.core.data.posterior import Posterior
from butfor.core.scm import SCM
from butfor.graphs import Graph
from butfor.inference.posing.column_binding import bind
from butfor.inference.posing.story import Story, Units
from butfor.inference.queries.step_control import refined
from butfor.learning.fit_arguments import gathering
from butfor.learning.likelihood.fitted_rows import with_row_weight
from butfor.learning.likelihood.studies import Study
from butfor.learning.mcmc import arviz_io
from butfor.learning.pointwise.log_likelihood import integration_work
from butfor.learning.pointwise.tree_groups import add_latents, add_log_likelihood
from butfor.learning.regression.fitted_scm import Regressed
from butfor.learning.storage import equation_format, membership, unmarked_graphs
from butfor.learning.storage.manifest import (
    Manifest,
    read_manifest,
    step_of,
    with_record,
    write_manifest,
)
from butfor.learning.storage.path_format import add_paths, stored_paths
from butfor.utils.errors import ButforError, listing
from butfor.utils.files import replacing

Groups = Mapping[str, Any]


def to_arviz(structure: SCM, posterior: Posterior, log_likelihood: bool | None, latents: bool | None) -> xr.DataTree:
    tree, extra = arviz_io.to_tree(structure, posterior), {}
    add_log_likelihood(tree, structure, posterior, log_likelihood)
    add_latents(tree, structure, posterior, latents)
    add_paths(tree, posterior)
    if not isinstance(structure, Regressed):
        extra["scores"] = membership.scores(structure, posterior)
    elif structure.fitter.is_of(posterior):
        extra["model"] = equation_format.to_data(structure, arviz_io.stored_names(structure))
    write_manifest(tree, posterior, extra)
    return tree


def save(structure: SCM, story: Story, posterior: Posterior, path: Path) -> None:
    if later := story[0 if isinstance(structure, Regressed) else posterior.told :]:
        raise ButforError(
            f"A fit's file cannot hold the `{later[0]}` that came after the fit.",
            "Save the model that `fit` or `from_graph` returned, and tell it the rest again after opening it.",
        )
    if not isinstance(structure, Regressed):
        # Integrals wait until they are wanted, unless the file will not say enough of the rows' worlds to redo them.
        can_wait = posterior.record.gathered and len(posterior.record.studies) == 1
        tree = to_arviz(
            structure, posterior, False if can_wait and integration_work(structure, posterior) else None, False
        )
    elif structure.fitter.is_of(posterior):
        tree = to_arviz(structure, posterior, False, False)  # its log likelihood is worked out again when it is wanted
    else:
        raise ButforError(
            "This model has other rows than it was fitted to.",
            "Save the model that `from_graph` returned, and give it these rows again after opening it.",
        )
    with replacing(path) as file:
        file.write(tree.to_netcdf(engine="h5netcdf"))


def load(path: Path, trust: bool) -> tuple[Regressed, Posterior]:
    groups = arviz_io.read_groups(path)
    with _whole():
        manifest = read_manifest(groups)
        if "model" not in manifest:
            raise ButforError(
                f"{str(path)!r} holds draws, and not the model that they are of.",
                f"Make that model, from its function or with `from_graph`, and call its with_posterior({str(path)!r}).",
            )
        if not trust:
            _refuse_code(manifest["model"], path)
        return _restored(groups, manifest)


def adopt(structure: SCM, story: Story, source: Any, data: Any) -> tuple[SCM, Posterior]:
    """The draws in `source`, if they belong to the model. Questions draw covariates from `data`, or from their rows."""
    groups = arviz_io.read_groups(source)
    with _whole():
        manifest = read_manifest(groups)
        structure = refined(structure, *step_of(manifest))
    scene, selection = gathering(structure, story, "with_posterior")
    fixed = scene.current.overrides
    if isinstance(structure, Regressed):
        structure, posterior = _of_graph(structure, groups, manifest, fixed)
    else:
        posterior = arviz_io.from_groups(structure, groups, fixed)
        membership.require_within_priors(structure, posterior, fixed)
        try:
            rows = arviz_io.stored_rows(structure, groups)
        except ButforError:
            if data is None:
                raise
            rows = None  # the model is for other rows, such as longer series
        posterior = arviz_io.with_rows(posterior, rows)
        if manifest:
            posterior = with_record(posterior, manifest, groups, structure, story)
            with _whole():
                posterior = replace(posterior, paths=stored_paths(groups, posterior))
        if "scores" in manifest and posterior.rows:
            membership.require_same_scores(structure, posterior, manifest["scores"])
        posterior = with_row_weight(posterior) if data is None else posterior
    record = posterior.record
    if data is not None:
        is_bare, rows = not posterior.rows and "observed_data" not in groups, bind(structure, data)
        # Bare draws are taken to come from these rows. Others are known to have come from their own.
        is_scored = is_bare and any(structure[name].role != "covariate" for name in rows.observed)
        posterior = arviz_io.with_rows(posterior, rows)
        scored = (Study(rows, scene, selection=selection),) if is_scored else ()
        record = replace(posterior.record, log_likelihood=None, scored=scored)
    elif record.can_be_scored and record.log_likelihood and record.log_likelihood().errors is None:
        record = replace(record, log_likelihood=None)  # an older file's, which is conditional on latent variables
    return structure, replace(posterior, record=record)


def carried_over(old: SCM, new: SCM, story: Story, posterior: Posterior) -> Posterior:
    """The posterior for a model that differs in the length of its paths, and gives the rows the same likelihood."""
    paths = [name for name, variable in old.variables.items() if variable.process]
    if list(old.variables) != list(new.variables) or all(old[name].domain == new[name].domain for name in paths):
        raise ButforError(
            "A fitted model cannot take other arguments, except to change the length of its paths.",
            "Give them first, and then `fit`.",
        )
    if any(isinstance(part, Units) for part in story):
        raise ButforError("These `units` are series of the old length.", "Give the arguments first, and then `units`.")
    tree, told = to_arviz(old, posterior, False, False), posterior.told
    return replace(adopt(new, story[:told], tree, None)[1], told=told)


def _of_graph(
    structure: Regressed, groups: Groups, manifest: Manifest, fixed: Collection[str]
) -> tuple[Regressed, Posterior]:
    if not manifest:
        structure = unmarked_graphs.migrated(structure, groups["posterior"])
    if rows := arviz_io.stored_rows(structure, groups):
        membership.require_same_rows(structure, rows)
    if "model" not in manifest or not rows:
        titles = [(title, name, key) for (name, key), title in structure.titles.items() if key in unmarked_graphs.NOISE]
        shapes = {title: structure.draws[name][key] for title, name, key in titles}  # for draws that lack them
        given = arviz_io.from_groups(structure, groups, {*fixed, *shapes})
        membership.require_like_own(structure, given)
        counts = given.chains, given.count // given.chains
        shapes = {title: np.resize(own, (*counts, *own.shape[2:])) for title, own in shapes.items()}
        given = replace(given, draws={**shapes, **given.draws})
        return structure, arviz_io.with_rows(given, structure.fitter.sample.rows)
    with _whole():
        stored = manifest["model"]
        differing = [part for part, own in equation_format.specification(structure).items() if stored[part] != own]
        if differing or Graph(**stored["graph"]) != structure.sketch:
            raise membership.not_its_own(structure, f"they were fitted with other {(*differing, 'arrows')[0]}")
        return _restored(groups, manifest)  # its formulas are those that the caller has already run


def _restored(groups: Groups, manifest: Manifest) -> tuple[Regressed, Posterior]:
    columns = {**groups.get("constant_data", {}), **groups.get("observed_data", {})}
    return equation_format.from_data(manifest["model"], groups["posterior"], columns, manifest["studies"][0])


def _refuse_code(model: Manifest, path: Path) -> None:
    if not model["formulas"]:
        return
    from butfor.learning.regression.formula_syntax import can_run_code

    graph = Graph(**model["graph"])
    if risky := [text for name, text in model["formulas"].items() if can_run_code(text, graph.parents(name))]:
        raise ButforError(
            f"{str(path)!r} holds the formula {listing(risky, 3)}, which could run any code.",
            f"If you trust whoever made the file, open it with bf.load({str(path)!r}, trust=True).",
        )


@contextmanager
def _whole() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError) as error:
        problem = f"This fit has been damaged or edited since it was saved ({type(error).__name__}: {error})."
        raise ButforError(problem, "Get a new copy of it, or fit again.") from error
