"""The plan for evidence on a hidden path that no exact engine takes: a particle smoother, before any other sampler."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from butfor.core.terms.bundles import MOST_UNROLLED, Loop
from butfor.core.terms.term import leaves
from butfor.inference.batch import SINGLE, Batch
from butfor.inference.problem import Problem
from butfor.utils.errors import ButforError
from butfor.utils.workers import in_parallel

if TYPE_CHECKING:
    from butfor.inference.sampling.particle_runs import RowSmoother

Answer = TypeVar("Answer")
_TRIED = 4  # rows, whose evidence shows whether particles are needed


def by_row(problem: Problem, batch: Batch, seed: int, ask: Callable[[RowSmoother], Answer]) -> dict[int, Answer]:
    """The answers of the rows that particles suit. The others are for the importance sampler."""
    if not leaves(problem.evidence, Loop) or not batch.count:
        return {}
    from butfor.inference.sampling.particle_runs import RowSmoother
    from butfor.inference.state_space.particle_smoother import DeclinedError, InvalidError
    from butfor.inference.state_space.smoothed_problem import SmoothedProblem

    if not (smoothed := SmoothedProblem.of(problem)):
        return {}

    def smoother(row: int) -> RowSmoother:
        return RowSmoother(smoothed, batch.of_rows(np.array([row])) if batch.count > 1 else batch, seed, batch.count)

    def answer(row: int) -> Answer | None:
        try:
            return ask(own := smoother(row))
        except DeclinedError as error:
            if own.length > MOST_UNROLLED and not isinstance(error, InvalidError):
                raise batch.blamed(_collapsed(), np.array([row])) from None
            return None
        except ButforError as error:
            raise batch.blamed(error, np.array([row])) from None

    if all(smoother(row).is_weak() for row in np.unique(np.arange(_TRIED) * batch.count // _TRIED)):
        return {}
    answers = in_parallel(answer, range(batch.count), if_slow=True)
    return {row: found for row, found in enumerate(answers) if found is not None}


def single(problem: Problem, seed: int, ask: Callable[[RowSmoother], Answer]) -> Answer | None:
    return by_row(problem, SINGLE, seed, ask).get(0)


def left(batch: Batch, answers: dict[int, Answer]) -> Batch:
    return batch.where(~np.isin(np.arange(batch.count), list(answers))) if answers else batch


def _collapsed() -> ButforError:
    return ButforError(
        "The particles collapse on this long path: a reading is impossible or has several far explanations, the state "
        "has many dimensions, or the path never forgets a latent cause.",
        "Look for a faulty reading, or give the readings heavy tails, as bf.StudentT does. Declare a constant that is "
        "unknown with bf.parameter, and `fit` it.",
    )
