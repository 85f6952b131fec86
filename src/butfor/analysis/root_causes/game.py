"""The game: a coalition keeps the unit's own noise, the rest draw theirs afresh, and the payoff is the outcome."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from butfor.core.scm import Check, Covariate
from butfor.core.terms import ops
from butfor.core.terms.input_leaves import varying
from butfor.core.terms.noise_terms import Chance, Noise, noise_of, owner, race
from butfor.core.terms.term import CHANCE, FALSE, Leaf, Shape, Term, leaves, walk
from butfor.inference.posing.pose import no_structural_form, notes_on_coupling
from butfor.inference.posing.quantities import presence, quantity
from butfor.inference.posing.story import Scene
from butfor.modeling.worlds.expressions import Expr
from butfor.utils.backend import Array, Backend
from butfor.utils.errors import ButforError

_AFRESH = -9  # ends the part of a noise that stands in for the unit's own


@dataclass(frozen=True)
class _Revealed(Chance):
    """Noise as it is. The engines keep noise true to the evidence only where a draw reads it, so this is a draw."""

    discrete = False
    ordered = False
    name = "noise"

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return args[0].shape, args[0].dtype

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        return arrays[0]


@dataclass(frozen=True)
class OwnLabel(Leaf):
    """The label that the unit's outcome has."""


class Game:
    """Players are the variables whose noise the outcome reads, and those of its covariates that have a distribution."""

    def __init__(self, scene: Scene, outcome: Expr, with_distribution: Collection[str]) -> None:
        self.structure, self.with_distribution = scene.structure, with_distribution
        value = scene.value(outcome)
        if value.term.shape:
            raise ButforError(
                f"`{outcome}` is an array of shape {value.term.shape}, and only one number can be attributed.",
                f"Pick an element, as in bf.variable({str(outcome)!r})[0], or sum it with `.apply`.",
            )
        self.labels, self.outcome = value.labels, value.term
        self.own_label = OwnLabel(str(outcome), (), value.term.dtype)()
        self.payoff = ops.eq(value.term, self.own_label) if value.labels else quantity(scene, outcome)[0]
        read = set(leaves([self.payoff], Leaf))
        checks = [check for check in scene.worlds.checks() if read.issuperset(leaves(check.terms, Leaf))]
        self.checks: list[Check] = [c for c in (*checks, presence(value, outcome)) if c.failed is not FALSE]
        self.roots = [self.payoff, *(term for check in self.checks for term in check.terms)]
        self.pieces = self._pieces(_imputed_roots(scene))
        names = dict.fromkeys(filter(None, self.pieces.values()))
        self.players = tuple(sorted(names, key=lambda name: self.structure.ranks.get(name, -1)))
        if not self.players:
            raise ButforError(
                f"No noise bears on `{outcome}`, so it is always at its usual value.",
                "Check the outcome and any `do`. A covariate gets a share only in a fitted model.",
            )

    def _pieces(self, roots: Mapping[Term, str]) -> dict[Term, str | None]:
        """All that the roots need to know of a unit, and whose each piece is. Those of no player are never redrawn."""
        found = dict[Term, str | None]()

        def is_piece(term: Term) -> bool:
            if term in roots:
                found[term] = roots[term]
            elif isinstance(term.op, Covariate):
                found[term] = term.op.name if term.op.name in self.with_distribution else None
            elif isinstance(term.op, Noise) or (isinstance(term.op, Chance) and is_settled(term)):
                name = owner(term).name
                found[term] = None if name in self.structure.learned else name
            return term in found

        def is_settled(draw: Term) -> bool:
            return not varying(draw.args[1:]) & CHANCE

        for term in walk(self.roots, is_piece):
            if isinstance(term.op, Chance) and not term.op.structural:
                name = owner(term).name
                raise no_structural_form(
                    self.structure, name, term.op, f"The distribution of {name!r} turns on other variables"
                )
        return found | ({self.own_label: None} if self.labels else {})

    def revealed(self, piece: Term) -> Term:
        """The term whose distribution given the evidence is that of a piece."""
        if piece is self.own_label:
            return self.outcome
        return _Revealed()(piece) if isinstance(piece.op, Noise) or piece.op == race else piece

    @cached_property
    def draws(self) -> list[Term]:
        return [term for term in leaves(self.roots, Chance) if term.op != race]

    @property
    def is_finite(self) -> bool:
        """Whether the exact engine may be able to take it."""
        ops_of_draws = [cast(Chance, term.op) for term in self.draws]
        has_only_draws = {owner(term).name for term in self.draws}.issuperset(self.players)
        return has_only_draws and all(op.discrete for op in ops_of_draws)

    def notes(self) -> tuple[str, ...]:
        coupled = [t for t in walk(self.roots, self.pieces.__contains__) if isinstance(t.op, Chance) and t.op.discrete]
        found = notes_on_coupling((owner(term).name, cast(Chance, term.op)) for term in coupled)
        fixed = [cast(Any, piece.op).name for piece, player in self.pieces.items() if _is_fixed(piece, player)]
        if not fixed:
            return found
        return *found, f"Covariates with no distribution get no share, and keep the row's values: {', '.join(fixed)}."


def _imputed_roots(scene: Scene) -> dict[Term, str]:
    """A graph's root is imputed from other roots. Those are not its causes, so it keeps its value."""
    sketch = scene.structure.sketch
    return {
        world.values[variable.name].term: variable.name
        for world, variable in (scene.worlds.visited if sketch else ())
        if variable.role == "sample" and variable.name not in world.overrides and not sketch.parents(variable.name)
    }


def _is_fixed(piece: Term, player: str | None) -> bool:
    return player is None and isinstance(piece.op, Covariate)


def afresh(source: Term) -> Term:
    """An independent copy of the first argument of a draw."""
    if source.op == race:
        return race(afresh(source.args[0]))
    noise = noise_of(source)
    return replace(noise, part=(*noise.part, _AFRESH))()
