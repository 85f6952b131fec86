"""Rank-normalised split R-hat and effective sample sizes (Vehtari and others, 2021)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

_AT_ONCE = 256  # coordinates, so that the copies made to rank and transform them stay small


class Mixing(NamedTuple):
    """One value for each scalar. They are NaN for one that never varies."""

    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray


def mixing(draws: np.ndarray) -> Mixing:
    """Of draws with the shape (chains, draws, scalars)."""
    half, count = draws.shape[1] // 2, draws.shape[2]
    if half < 2:
        return Mixing(*np.full((3, count), np.nan))
    halves = np.concatenate([draws[:, :half], draws[:, -half:]]).astype(float)
    with np.errstate(all="ignore"):
        found = [_mixing(halves[..., start : start + _AT_ONCE]) for start in range(0, count, _AT_ONCE)]
    varies = np.ptp(halves, axis=(0, 1)) > 1e-12 * np.abs(halves).max(axis=(0, 1))
    return Mixing(*np.where(varies, np.concatenate(found, axis=1), np.nan))


def _mixing(halves: np.ndarray) -> np.ndarray:
    total = halves.shape[0] * halves.shape[1]
    scores, ordered = _normal_scores(halves)
    low, high = ordered[:, (np.array([0.05, 0.95]) * (total - 1)).astype(int)].T
    middle = ordered[:, total // 2 - 1 : total // 2 + 1].mean(axis=1)
    folded, _ = _normal_scores(np.abs(halves - middle))
    sizes = _effective_sizes(np.concatenate([scores, halves <= low, halves <= high], axis=2))
    # Chains that alternate can make the estimate huge or negative.
    most = total * np.log10(total)
    bulk, below, above = np.split(np.where((sizes < 0) | (sizes > most), most, sizes), 3)
    return np.array([np.fmax(_r_hat(scores), _r_hat(folded)), bulk, np.fmin(below, above)])


def _variances(chains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Within the chains, and in all. NumPyro has these diagnostics too, but importing it loads JAX."""
    within = chains.var(axis=1, ddof=1).mean(axis=0)
    return within, within * (1 - 1 / chains.shape[1]) + chains.mean(axis=1).var(axis=0, ddof=1)


def _r_hat(chains: np.ndarray) -> np.ndarray:
    within, total = _variances(chains)
    return np.sqrt(total / within)


def _effective_sizes(chains: np.ndarray) -> np.ndarray:
    """By the initial monotone sequence of Geyer (1992)."""
    count, length = chains.shape[:2]
    spectra = np.fft.rfft(chains - chains.mean(axis=1, keepdims=True), 2 * length, axis=1)
    covariances = np.fft.irfft(np.mean(spectra.real**2 + spectra.imag**2, axis=0), axis=0)[:length] / length
    within, total = _variances(chains)
    correlations = 1 - (within - covariances) / total
    correlations[0] = 1
    pairs = correlations[:-1:2] + correlations[1::2]
    return count * length / (2 * (pairs[0] + np.minimum.accumulate(pairs[1:].clip(min=0)).sum(axis=0)) - 1)


def _normal_scores(halves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The draws replaced by the normal quantiles of their ranks, and each scalar's draws in order."""
    values = np.ascontiguousarray(halves.reshape(-1, halves.shape[2]).T)
    order, total = values.argsort(axis=1), values.shape[1]
    ordered = np.take_along_axis(values, order, axis=1)
    quantiles = ndtri((np.arange(2 * total - 1) / 2 + 5 / 8) / (total + 1 / 4))
    # A rejected move repeats a draw, and ties share their mean rank.
    places, differs = np.arange(total), np.diff(ordered, axis=1) != 0
    first = np.maximum.accumulate(np.where(np.pad(differs, ((0, 0), (1, 0))), places, 0), axis=1)
    last = np.minimum.accumulate(np.where(np.pad(differs, ((0, 0), (0, 1))), places, total - 1)[:, ::-1], axis=1)
    scores = np.empty_like(values)
    np.put_along_axis(scores, order, quantiles[first + last[:, ::-1]], axis=1)
    return scores.T.reshape(halves.shape), ordered
