"""A NumPyro distribution as a tree of its numerical arguments."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import jax
import numpyro.distributions as dist
from numpyro.distributions.util import lazy_property

_PARTS = (dist.Distribution, dist.constraints.Constraint, dist.transforms.Transform)


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True)
class Whole:
    """Flattens to all of a distribution's arrays, and unflattens to the distribution itself.

    NumPyro's own tree drops the attributes that a class does not declare, such as the support of Levy.
    """

    distribution: Any

    def tree_flatten(self) -> tuple[Any, Any]:
        kind = type(self.distribution)
        declared = {*kind.gather_pytree_data_fields(), *kind.gather_pytree_aux_fields(), "_validate_args"}
        others = {
            name: value
            for name, value in vars(self.distribution).items()
            if name not in declared and not isinstance(getattr(kind, name, None), lazy_property)
        }
        arrays = {name: value for name, value in others.items() if _holds_arrays(value)}
        plain = tuple(item for item in others.items() if item[0] not in arrays and isinstance(item[1], Hashable))
        data, static = self.distribution.tree_flatten()
        children = jax.tree.map(
            lambda leaf: Whole(leaf) if _is_distribution(leaf) else leaf, (data, arrays), is_leaf=_is_distribution
        )
        return children, (kind, static, plain)

    @staticmethod
    def tree_unflatten(layout: Any, children: Any) -> Any:
        (kind, static, plain), (data, arrays) = layout, children
        distribution = kind.tree_unflatten(static, data)
        vars(distribution).update(plain, **arrays, _validate_args=False)  # the equation's own checks do that
        return distribution


def _is_distribution(value: object) -> bool:
    return isinstance(value, dist.Distribution)


def _holds_arrays(value: object) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return bool(items) and all(isinstance(item, _PARTS) or hasattr(item, "dtype") for item in items)
