"""Adapting to the quantity too, whose mean rests on the posterior times its distance from its usual value."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.input_leaves import Cell
from butfor.core.terms.layout import Concatenate
from butfor.core.terms.term import FLOAT, Term
from butfor.inference.abduction.weights import Likelihood
from butfor.inference.adaptation.mixture_fit import Fitted
from butfor.inference.batch import Batch

_RAREST, _MOST_SO_RARE = 1e30, 0.1  # times its mean that a distance may be; and the share of the mean from beyond that


class Tilting:
    """From a fit that has watched the quantities. Each number is measured against its own usual spread."""

    def __init__(self, quantities: Sequence[Term], weight: Likelihood, batch: Batch, plain: Fitted) -> None:
        numbers, weights = Concatenate()(*map(ops.to_float, quantities)), plain.weights[..., None]
        values = np.where(np.isfinite(plain.watched), plain.watched, 0.0)
        usual = np.quantile(
            values, 0.5, axis=1, weights=np.broadcast_to(weights + 1e-300, values.shape), method="inverted_cdf"
        )
        spread = (weights * np.abs(values - usual[:, None])).sum(axis=1)
        cells = [Cell(name, numbers.shape, FLOAT)() for name in ("usual value", "usual spread")]
        self.batch = batch.with_cells(dict(zip(cells, (usual, np.where(spread > 0, spread, 1.0)), strict=True)))
        self.distance = reduce_all("sum", ops.div(ops.abs_(ops.sub(numbers, cells[0])), cells[1]))
        self.weight = weight._replace(log=ops.add_logs(weight.log, ops.log(self.distance)))
        self._plain, self._varies = plain, (spread > 0).any(axis=1)

    def never_fades(self, tilted: Fitted) -> np.ndarray:
        """For which rows a mean rests on units so rare that it is taken not to exist. The fit watched `distance`."""
        with np.errstate(all="ignore"):
            mean = np.exp(tilted.mixture.log_evidence - self._plain.mixture.log_evidence)
            is_beyond = tilted.watched[..., 0] > _RAREST * mean[:, None]
        return self._varies & ((tilted.weights * is_beyond).sum(axis=1) > _MOST_SO_RARE)
