"""Saving a fit, opening one, and giving a model draws from elsewhere."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import xarray as xr

from butfor.basics.files import replacing
from butfor.data.posterior import Posterior
from butfor.errors import ButforError, listing
from butfor.fitting import trees
from butfor.fitting.entry import gathering_scene
from butfor.graphs import Graph
from butfor.questions.story import Story
from butfor.regressions.assembling import Regressed
from butfor.rows.binding import bind
from butfor.storage import equations, membership
from butfor.storage.manifest import (
    Manifest,
    read_manifest,
    with_record,
    world_of,
    write_manifest,
)
from butfor.structure import Structure

Groups = Mapping[str, Any]


def to_arviz(structure: Structure, posterior: Posterior, log_likelihood: bool | None, **extra: Any) -> xr.DataTree:
    tree = trees.to_tree(structure, posterior, log_likelihood)
    if isinstance(structure, Regressed) and structure.fitter.is_of(posterior):
        extra["model"] = equations.to_data(structure, trees.stored_names(structure))
    write_manifest(tree, posterior, extra)
    return tree


def save(structure: Structure, story: Story, posterior: Posterior, path: Path) -> None:
    if later := story[0 if isinstance(structure, Regressed) else posterior.told :]:
        raise ButforError(
            f"A fit's file cannot hold the `{later[0]}` that came after the fit.",
            "Save the model that `fit` or `from_graph` returned, and tell it the rest again after opening it.",
        )
    if not isinstance(structure, Regressed):
        fixed = gathering_scene(structure, story, "save").current.overrides
        tree = to_arviz(structure, posterior, None, scores=membership.scores(structure, posterior, fixed))
    elif structure.fitter.is_of(posterior):
        tree = to_arviz(structure, posterior, False)  # its log likelihood is worked out again when it is wanted
    else:
        raise ButforError(
            "This model has other rows than it was fitted to.",
            "Save the model that `from_graph` returned, and give it these rows again after opening it.",
        )
    with replacing(path) as file:
        file.write(tree.to_netcdf(engine="h5netcdf"))


def load(path: Path, trust: bool) -> tuple[Regressed, Posterior]:
    groups = trees.read_groups(path)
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


def adopt(structure: Structure, story: Story, source: Any, data: Any) -> tuple[Structure, Posterior]:
    """The draws in `source`, if they belong to the model. Questions draw covariates from `data`, or from their rows."""
    fixed, groups = gathering_scene(structure, story, "with_posterior").current.overrides, trees.read_groups(source)
    with _whole():
        manifest = read_manifest(groups)
    if isinstance(structure, Regressed):
        structure, posterior = _of_graph(structure, groups, manifest, trees.from_groups(structure, groups, fixed))
    else:
        posterior = trees.from_groups(structure, groups, fixed)
        membership.require_within_priors(structure, posterior, fixed)
        if data is None or "scores" in manifest:
            posterior = trees.with_rows(posterior, trees.stored_rows(structure, groups))
        if manifest:
            posterior = with_record(posterior, manifest, groups, structure, story)
        if "scores" in manifest and posterior.rows and (scene := world_of(manifest, structure, story)):
            membership.require_same_scores(structure, posterior, scene.current.overrides, manifest["scores"])
    return structure, posterior if data is None else trees.with_rows(posterior, bind(structure, data))


def _of_graph(
    structure: Regressed, groups: Groups, manifest: Manifest, given: Posterior
) -> tuple[Regressed, Posterior]:
    if rows := trees.stored_rows(structure, groups):
        membership.require_same_rows(structure, rows)
    if "model" not in manifest or not rows:
        membership.require_like_own(structure, given)
        return structure, replace(trees.with_rows(given, structure.fitter.sample.rows), of_population=True)
    with _whole():
        stored = manifest["model"]
        differing = [part for part, own in equations.specification(structure).items() if stored[part] != own]
        if differing or Graph(**stored["graph"]) != structure.sketch:
            raise membership.not_its_own(structure, f"they were fitted with other {(*differing, 'arrows')[0]}")
        return _restored(groups, manifest)  # its formulas are those that the caller has already run


def _restored(groups: Groups, manifest: Manifest) -> tuple[Regressed, Posterior]:
    columns = {**groups.get("constant_data", {}), **groups.get("observed_data", {})}
    return equations.from_data(manifest["model"], groups["posterior"], columns, manifest["studies"][0])


def _refuse_code(model: Manifest, path: Path) -> None:
    if not model["formulas"]:
        return
    from butfor.regressions.formula_syntax import can_run_code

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
