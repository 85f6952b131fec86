"""Which rows need a search for their evidence's explanations."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from butfor.inference.adaptation.search import Adapted, Search, Seen
from butfor.inference.adaptation.surprise import SURPRISING, surprise
from butfor.inference.batch import Batch
from butfor.inference.proposals.sampler import Sampler

_AUDITED = 96  # rows, among many whose samples look sound, that are searched to see whether the others need be


def adapted(prior: Sampler, batch: Batch, seen: Seen, seed: int, is_single: bool) -> Iterator[Adapted]:
    """Rows that none has are best left to the prior."""
    is_suspect = seen.is_open & ~seen.is_failing
    if is_suspect.any():
        surprises = np.where(seen.is_uneven, np.inf, surprise(prior.plain.weight, batch, seen.log_evidence))
        # What can hide falls as one over the samples, and the error only as their root.
        is_suspect &= surprises > SURPRISING + np.log(np.maximum(seen.rounds, 1)) / 2
    if not (is_suspect | seen.is_failing).any() or not (search := Search(prior, batch, seen, seed, is_single)).size:
        return
    suspects = np.flatnonzero(is_suspect)
    suspects = suspects[np.lexsort([seen.log_evidence[suspects], -surprises[suspects]])] if len(suspects) else suspects
    # The most surprising, and others from all down the list.
    places = np.unique(np.geomspace(1, max(len(suspects), 1), 2 * _AUDITED).astype(int)) - 1
    audited = suspects if len(suspects) <= 2 * _AUDITED else suspects[places]
    is_hiding = False
    for found in search.of_rows(np.sort(audited)):
        is_hiding = True
        yield found
    rest = np.setdiff1d(suspects, audited) if is_hiding else suspects[:0]
    yield from search.of_rows(np.union1d(rest, np.flatnonzero(seen.is_failing)))
