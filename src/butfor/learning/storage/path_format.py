"""A fit's draws of hidden paths, as a group of its tree."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from butfor.core.data.path_draws import PathDraws
from butfor.core.data.posterior import Posterior
from butfor.core.terms.noise_terms import Noise
from butfor.core.terms.term import FLOAT

_GROUP = "path_noise"


def add_paths(tree: xr.DataTree, posterior: Posterior) -> None:
    """The noise of all rows lies side by side, and an attribute says whose each stretch is."""
    if paths := posterior.paths:
        arrays = [own.reshape(posterior.count, -1) for row in paths for own in row.noise.values()]
        layout = [[(key.name, key.rank, key.part, own.shape[1:]) for key, own in row.noise.items()] for row in paths]
        noise = np.hstack(arrays).reshape(posterior.chains, posterior.count // posterior.chains, -1)
        found = {
            "noise": (("chain", "draw", "noise_element"), noise),
            "signature": (("noise_row", "noise_probe"), np.array([row.signature for row in paths])),
        }
        coords = {name: tree["posterior"][name].values for name in ("chain", "draw")}
        tree[_GROUP] = xr.DataTree(xr.Dataset(found, coords, {"layout": json.dumps(layout)}))


def stored_paths(groups: Mapping[str, Any], posterior: Posterior) -> tuple[PathDraws, ...]:
    """There are none if draws have been taken out of only some of the tree's groups."""
    if _GROUP not in groups:
        return ()
    group, found, start = groups[_GROUP], [], 0
    flat = np.array(group["noise"].transpose("chain", "draw", ...)).reshape(-1, group.sizes["noise_element"])
    for layout, signature in zip(json.loads(group.attrs["layout"]), np.array(group["signature"]), strict=True):
        noise = {}
        for name, rank, part, shape in layout:
            stretch = flat[:, start : (start := start + int(np.prod(shape)))]
            noise[Noise(name, (), FLOAT, rank, tuple(part))] = stretch.reshape(len(flat), *shape)
        found.append(PathDraws(noise, signature))
    return tuple(found) if len(flat) == posterior.count else ()
