"""The format's version, and the JSON that says what a tree's draws came from."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import xarray as xr

from butfor.core.data.columns import Rows
from butfor.core.data.posterior import Approximation, Posterior
from butfor.core.scm import SCM
from butfor.inference.posing.story import Done, Scene, Story
from butfor.learning.fit_arguments import gathering
from butfor.learning.likelihood.studies import Study
from butfor.modeling.worlds.expressions import Literal, read_step
from butfor.utils.errors import ButforError

# Whatever changes the meaning of a stored file raises this, and adds a migration and a test file.
FORMAT_VERSION = 2
_VERSION, _MANIFEST, _INTERVENED = "butfor_format_version", "butfor_manifest", "intervened"

Manifest = dict[str, Any]


def write_manifest(tree: xr.DataTree, posterior: Posterior, extra: Manifest) -> None:
    """Write the format's version in a tree, with what its groups do not say of the fit."""
    record, study = posterior.record, posterior.record.gathered
    manifest = {
        "method": record.method,
        "problems": list(record.problems),
        "is_split": posterior.is_split,
        "studies": [
            {"rows": rows.count, "columns": list(rows.columns), "unused": list(rows.unbound), "notes": list(rows.notes)}
            for rows in record.studies
        ],
    }
    if posterior.approximation:
        manifest["approximation"] = asdict(posterior.approximation)
    if any(posterior.step):
        manifest["step"] = posterior.step
    if study:
        manifest |= {
            "world": _world(study.scene),
            "settings": _settings(study.scene),
            "intervened": list(study.assigned),
            "selection": list(map(str, study.selection)),
            "fineness": study.fineness,
        }
        if study.assigned:
            masks: Any = np.array(list(study.assigned.values()), np.int8)
            tree[_INTERVENED] = xr.DataTree(xr.Dataset({"is_set": (("variable", "main_row"), masks)}))
    tree["posterior"].attrs.update({_VERSION: FORMAT_VERSION, _MANIFEST: json.dumps(manifest | extra)})


def read_manifest(groups: Mapping[str, Any]) -> Manifest:
    """It is empty for draws that have no format version: another library's, or those of butfor 0.1."""
    attributes = getattr(groups["posterior"], "attrs", {})
    if _VERSION not in attributes:
        return {}
    if attributes[_VERSION] > FORMAT_VERSION:
        raise ButforError(
            f"This fit has format version {attributes[_VERSION]}, and this butfor reads up to {FORMAT_VERSION}.",
            "Upgrade butfor.",
        )
    return json.loads(attributes[_MANIFEST])


def step_of(manifest: Manifest) -> tuple[int, tuple[float, ...]]:
    halvings, breaks = manifest.get("step", (0, ()))
    return int(halvings), tuple(map(float, breaks))


def with_record(
    posterior: Posterior, manifest: Manifest, groups: Mapping[str, Any], structure: SCM, story: Story
) -> Posterior:
    """The posterior of a tree's own rows, with how they were gathered. `check` and an effect's companions need that."""
    record = replace(posterior.record, method=manifest["method"], problems=tuple(manifest["problems"]))
    if "approximation" in manifest:
        posterior = replace(posterior, approximation=Approximation(**manifest["approximation"]))
    posterior = replace(posterior, is_split=manifest.get("is_split", False), step=step_of(manifest))
    _, selection = gathering(structure, story, "with_posterior")
    if list(map(str, selection)) != manifest.get("selection", []):  # the rows are not of this model's population
        return replace(posterior, rows=None, record=replace(record, studies=(), log_likelihood=None))
    rows, counts = posterior.rows, [study["rows"] for study in manifest["studies"]]
    if not rows or rows.count != sum(counts):  # some have been taken out of the tree
        return replace(posterior, record=replace(record, log_likelihood=None))
    starts = np.cumsum([0, *counts])
    studies = tuple(_study_rows(rows, start, study) for start, study in zip(starts, manifest["studies"], strict=False))
    gathered = None
    if "world" in manifest:
        masks: Any = np.array(groups[_INTERVENED]["is_set"], bool) if _INTERVENED in groups else []
        assigned = dict(zip(manifest["intervened"], masks, strict=False))
        gathered = Study(
            studies[0], _world_of(manifest, structure, story), assigned, "", selection, manifest.get("fineness", 0)
        )
        record = replace(record, scored=(gathered,))
    return replace(posterior, record=replace(record, studies=studies, gathered=gathered))


def _world_of(manifest: Manifest, structure: SCM, story: Story) -> Scene:
    """The world in which the rows were gathered: one that the story passes through, or else that of plain settings."""
    for end in range(len(story) + 1):
        if _world(scene := Scene(structure, story[:end])) == manifest["world"]:
            return scene
    if (settings := manifest.get("settings")) is None:
        told = ", ".join(dict.fromkeys(manifest["world"].values()))
        raise ButforError(
            f"These draws were fitted under do({told}), which this model lacks.",
            "Give it that `do` before `with_posterior`, or give the draws alone, as the tree's `.posterior`.",
        )
    return Scene(structure, (Done(read_step((settings,), {})),))


def _settings(scene: Scene) -> dict[str, Any] | None:
    """The world's interventions, if each sets a whole variable to a number or a text."""
    found = {}
    for name, override in scene.current.overrides.items():
        one = override.intervention
        value = one.value.value if isinstance(one.value, Literal) and not one.keys and not one.timing else None
        found[name] = value.item() if isinstance(value, np.generic) else value
    return found if all(type(value) in (bool, int, float, str) for value in found.values()) else None


def _world(scene: Scene) -> dict[str, str]:
    return {name: str(override.intervention) for name, override in scene.current.overrides.items()}


def _study_rows(rows: Rows, start: int, study: Manifest) -> Rows:
    own = slice(start, start + study["rows"])
    columns = {name: column.take(own) for name, column in rows.columns.items() if name in study["columns"]}
    return Rows(columns, study["rows"], unbound=tuple(study["unused"]), notes=tuple(study["notes"]))
