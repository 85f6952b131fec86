"""Which rows can share a problem. The gaps in a series are data, so series of any lengths and gaps are one problem."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from butfor.core.data.columns import Rows
from butfor.core.scm import SCM, Covariate
from butfor.core.terms.bundles import Loop
from butfor.core.terms.input_leaves import is_known, reads_masks
from butfor.core.terms.noise_terms import observation
from butfor.core.terms.term import Term, leaf_names, leaves
from butfor.core.time_axes import FILL, times_of
from butfor.inference.abduction.conditioning import abduct
from butfor.inference.exact import exact_engine
from butfor.inference.posing.cache import kept, spelling
from butfor.inference.posing.story import Scene, Seen, Story
from butfor.inference.problem import Problem
from butfor.utils.errors import ButforError, listing


def patterns(
    structure: SCM, story: Story, rows: Rows, is_counterfactual: bool
) -> Iterator[tuple[np.ndarray | slice, Seen]]:
    """The rows that share a problem, and what is seen of them, after the story."""
    masked, short = masked_columns(structure, story, rows, is_counterfactual), unfinished(structure, rows)
    own = dict.fromkeys(masked) | {name: np.ones(structure[name].domain.shape, bool) for name in short}
    for pattern in rows.patterns(ignored=own):
        seen = {**pattern.seen, **own}
        yield pattern.positions, Seen({name: seen[name] for name in rows.columns if name in seen}, short)


def masked_columns(structure: SCM, story: Story, rows: Rows, is_counterfactual: bool = False) -> tuple[str, ...]:
    """The series whose gaps differ by row, provided that their evidence can be solved for any gaps at once."""
    ragged = [name for name, column in rows.columns.items() if column.values.ndim > 1 and column.is_ragged]
    names = tuple(n for n in ragged if structure[n].role != "covariate" and times_of(structure, n) is not None)
    if not names:
        return ()
    short = unfinished(structure, rows)
    whole = [name for name, column in rows.columns.items() if column.empty is None or name in short]
    seen = Seen({name: np.ones(structure[name].domain.shape, bool) for name in whole} | dict.fromkeys(names))
    key = spelling(story, seen, is_counterfactual)
    return (
        names if kept(structure, "gaps", key, lambda: _can_mask(structure, (*story, seen), is_counterfactual)) else ()
    )


def _can_mask(structure: SCM, story: Story, is_counterfactual: bool) -> bool:
    events = Scene(structure, story).events
    terms = tuple(event.term for event in events)
    if is_counterfactual and not leaves(terms, Loop) and exact_engine.may_take(Problem(terms)):
        return False  # variable elimination couples a draw's copies only where it is known to be seen
    try:
        conditions = abduct((), events, ()).problem.conditions
    except ButforError:  # as when the noise to solve for lies in an earlier step, which turns on the gaps
        return False
    return not reads_masks([condition for condition in conditions if _is_left_to_luck(condition)])


def _is_left_to_luck(condition: Term) -> bool:
    return not is_known(condition) and observation(condition) is None


def unfinished(structure: SCM, rows: Rows) -> tuple[str, ...]:
    """The covariates over time that stop early in some row."""
    return tuple(
        n for n, column in rows.columns.items() if column.empty is not None and structure[n].role == "covariate"
    )


def require_finished(scene: Scene, outputs: Sequence[Term]) -> None:
    """The rows' own cells are known to end where their covariates do. Nothing else may read those."""
    short = {name for part in scene.story if isinstance(part, Seen) for name in part.unfinished}
    if short and (read := [name for name in leaf_names([*outputs, *scene.told], Covariate) if name in short]):
        raise ButforError(f"The covariate {listing(read)} stops early in some rows, and the question reads it.", FILL)
