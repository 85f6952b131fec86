"""Posteriors to and from the `xarray.DataTree` that ArviZ, PyMC and Stan's converters use."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from butfor.core.data.columns import Rows
from butfor.core.data.posterior import Posterior
from butfor.core.scm import SCM
from butfor.core.terms.term import FLOAT
from butfor.inference.posing.column_binding import bind
from butfor.learning.mcmc.axes import labelled_axes
from butfor.learning.mcmc.record import FitRecord
from butfor.results.labels import distinct, spell
from butfor.utils.errors import ButforError, listing
from butfor.utils.files import as_path

_MOST_UNASKED = 50_000_000  # cells of the log likelihood
_DRAWS = ("chain", "draw")


def stored_names(structure: SCM) -> dict[str, str]:
    """Names that a tree can hold, and so part of the file format. Those that need no change keep priority."""
    names = sorted(structure.variables, key=lambda name: "/" in name)
    safe = distinct((name.replace("/", "_") for name in names), reserved=[*_DRAWS, "row"])
    return dict(zip(names, safe, strict=True))


def to_tree(structure: SCM, posterior: Posterior, log_likelihood: bool | None) -> xr.DataTree:
    safe, axes, record = stored_names(structure), labelled_axes(structure), posterior.record or FitRecord()
    chains, draws = posterior.chains, posterior.count // posterior.chains
    leading = {"chain": np.arange(chains), "draw": np.arange(draws)}

    def labelled(name: str, values: np.ndarray, coords: dict[str, Any]) -> xr.DataArray:
        coords = dict(coords)
        for axis, length in enumerate(values.shape[len(coords) :]):
            own = f"{safe[name]}_dim_{axis}"
            if (name, axis) in axes:
                source, labels = axes[name, axis]
                # Among the data, the source's name is taken by its column.
                is_taken = "row" in coords or source not in safe or safe[source] in coords
                coords[own if is_taken else safe[source]] = [spell(label) for label in labels]
            else:
                coords[own] = np.arange(length)
        return xr.DataArray(values.astype(int) if values.dtype == bool else np.array(values), coords, list(coords))

    found = {safe[name]: labelled(name, values, leading) for name, values in posterior.draws.items()}
    groups = {"posterior": xr.Dataset(found, attrs={"inference_library": "butfor"})}
    if record.statistics:
        groups["sample_stats"] = xr.Dataset({name: (_DRAWS, v) for name, v in record.statistics.items()}, leading)
    rows = {"row": np.arange(posterior.rows.count)} if posterior.rows else {}
    for name, column in posterior.rows.columns.items() if posterior.rows else ():
        group = "constant_data" if structure[name].role == "covariate" else "observed_data"
        values = column.values if column.empty is None else np.where(column.empty, np.nan, column.values)
        array = labelled(name, values, rows)
        if labels := structure[name].domain.labels:
            array.attrs["labels"] = [spell(label) for label in labels]
        groups.setdefault(group, xr.Dataset())[safe[name]] = array
    if log_likelihood and not record.log_likelihood:
        raise ButforError(
            "This posterior came with no log likelihood, or had too many latent values to keep for one.",
            "Leave out `log_likelihood`, or fit with fewer rows or draws.",
        )
    is_small = posterior.count * sum(rows.count for rows in record.studies) <= _MOST_UNASKED
    if record.log_likelihood and (is_small if log_likelihood is None else log_likelihood):
        scores = record.log_likelihood()
        coords = leading | {"row": np.arange(scores.shape[2])}
        groups["log_likelihood"] = xr.Dataset({"rows": ((*_DRAWS, "row"), scores)}, coords)
    return xr.DataTree.from_dict(groups)


def from_groups(structure: SCM, groups: Mapping[str, Any], fixed: Collection[str]) -> Posterior:
    """The draws, without any rows. `fixed` names the parameters that need none, as an intervention has set them."""
    safe = stored_names(structure)
    given, axes = groups["posterior"], labelled_axes(structure)
    names = [name for name, variable in structure.variables.items() if variable.role == "parameter"]
    held = list(given)  # a Dataset also answers to the names of its coordinates
    keys = {name: key for name in names for key in (name, safe[name]) if key in held}
    missing = [name for name in names if name not in keys and name not in fixed]
    if missing or not keys:
        raise ButforError(
            f"The posterior has no draws of the parameter {listing(missing)}." if missing else
            f"The model {structure.name!r} has no parameters to take from a posterior.",
            f"It holds {listing(given)}. Rename them to match, or fix a parameter with `do` first.",
        )  # fmt: skip
    draws = {name: _draws_of(structure, name, given[key], axes) for name, key in keys.items()}
    if len(counts := {values.shape[:2] for values in draws.values()}) > 1:
        raise ButforError(
            f"The parameters have different numbers of chains and draws: {listing(counts)}.", "Give joint draws."
        )
    stats = groups.get("sample_stats", {})
    statistics = {
        str(name): np.array(stats[name].transpose(*_DRAWS)) for name in stats if set(stats[name].dims) == set(_DRAWS)
    }
    scores = groups.get("log_likelihood", {})
    own = np.array(scores["rows"].transpose(*_DRAWS, "row")) if "rows" in scores else None
    return Posterior(draws, None, FitRecord(statistics, (), None if own is None else own.copy, method="given"))


def with_rows(posterior: Posterior, rows: Rows | None) -> Posterior:
    return replace(
        posterior, rows=rows, record=replace(posterior.record, studies=(rows,) if rows else (), gathered=None)
    )


def read_groups(source: Any) -> dict[str, Any]:
    """The datasets of a tree or a file, by name. Bare draws are the group "posterior"."""
    if isinstance(source, str | os.PathLike):
        try:
            with xr.open_datatree(as_path(source).absolute()) as tree:
                source = tree.load()
        except (OSError, ValueError) as error:
            remedy = "Name a netCDF file, such as a fitted model's `save` writes."
            raise ButforError(f"{os.fspath(source)!r} could not be read: {error}", remedy) from None
    if isinstance(source, xr.DataTree):
        groups = {name: child.to_dataset() for name, child in source.children.items()}
        return {"posterior": source.to_dataset()} | groups
    if hasattr(source, "posterior") and callable(getattr(source, "groups", None)):  # ArviZ before 1.0
        return {name: getattr(source, name) for name in source.groups()}
    if isinstance(source, Mapping):
        return {"posterior": source}
    raise ButforError(
        f"A {type(source).__name__} is not a posterior.",
        "Give a DataTree, a netCDF file, or a mapping of names to arrays of shape (chains, draws, ...).",
    )


def _draws_of(structure: SCM, name: str, given: Any, axes: Mapping[tuple[str, int], Any]) -> np.ndarray:
    variable = structure[name]
    if isinstance(given, xr.DataArray) and set(_DRAWS) <= set(given.dims):
        given = given.transpose(*_DRAWS, ...)
        for axis, dim in enumerate(given.dims[2:]):
            if (name, axis) in axes and dim in given.coords and given[dim].dtype.kind in "OUST":
                labels, held = [spell(label) for label in axes[name, axis][1]], given[dim].values.tolist()
                if sorted(labels) != sorted(held):
                    problem = f"The draws of {name!r} are labelled {listing(held)}."
                    raise ButforError(problem, f"The model's labels are {listing(labels)}.", variable.place)
                given = given.sel({dim: labels})
    values = np.array(given)
    if values.ndim < 2 or values.shape[2:] != variable.domain.shape or not values.size:
        wanted = ", ".join(["chains", "draws", *map(str, variable.domain.shape)])
        raise ButforError(f"The draws of {name!r} have the shape {values.shape}.", f"Give ({wanted}).", variable.place)
    if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise ButforError(
            f"The draws of {name!r} are not all finite numbers.", "Check how they were made.", variable.place
        )
    if variable.domain.dtype != FLOAT and (values != np.rint(values)).any():
        raise ButforError(
            f"The draws of {name!r} are not whole numbers.", "Its distribution is discrete.", variable.place
        )
    return values.astype(variable.domain.dtype)


def stored_rows(structure: SCM, groups: Mapping[str, Any]) -> Rows | None:
    """The training rows, if `to_tree` wrote them."""
    if getattr(groups["posterior"], "attrs", {}).get("inference_library") != "butfor":
        return None
    columns, safe = {}, stored_names(structure)
    for name, variable in structure.variables.items():
        for group in ("constant_data", "observed_data"):
            if variable.role != "parameter" and safe[name] in groups.get(group, ()):
                stored = groups[group][safe[name]]
                values = np.array(stored.transpose("row", ...), float)
                if "labels" in stored.attrs:
                    labels = np.array([*np.atleast_1d(stored.attrs["labels"]).tolist(), None], object)
                    own = {spell(label): label for label in variable.domain.labels or ()}
                    labels[:] = [own.get(label, label) for label in labels]
                    values = labels[np.nan_to_num(values, nan=-1).astype(int)]
                columns[name] = values
    return bind(structure, columns) if columns else None
