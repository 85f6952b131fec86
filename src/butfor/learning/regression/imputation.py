"""Empty cells as unknowns: they are drawn given the parameters, and the parameters given them, in turn."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from butfor.learning.regression.equations import Values
from butfor.learning.regression.kinds import Sample
from butfor.learning.regression.nodes import CHAINS, DRAWS, DRAWS_PER_SWEEP, WARM_UP, Node
from butfor.utils.progress import Progress

_CANDIDATES = 6
_GUESSES, _MOST_ROWS = 4, 20_000
_ROUNDS = (100, 40, 20, 8)  # that the draws are shared among
_ROUNDS_BY_SHARE = ((0.3, 100), (0.08, 40), (0.0, 20))  # of a column that is missing
_AFFORDABLE = 4e8  # features of rows, in all rounds together
_COST_OF_A_ROUND = 300_000  # for one regression, however few its rows


def rows_in_use(sample: Sample, inputs: Mapping[str, Sequence[str]]) -> dict[str, np.ndarray]:
    """For each variable, the rows that have it or one of its effects. In the rest it integrates out by itself."""
    used = {name: sample.seen(name) for name in inputs}
    for name in reversed(list(inputs)):
        for parent in inputs[name]:
            used[parent] = used[parent] | used[name]
    return used


def imputed(sample: Sample, used: Mapping[str, np.ndarray]) -> set[str]:
    """The variables that are missing in rows which need them."""
    return {name for name, rows in used.items() if (rows & ~sample.seen(name)).any()}


def sample_together(sample: Sample, nodes: Sequence[Node], used: Mapping[str, np.ndarray]) -> dict[str, Values]:
    """The draws of mechanisms, causes first, that read or give a missing value. They are one chain, cut in parts."""
    filling = _Filling(sample, nodes, used)
    cost = sum(len(node.basis.features) * used[node.name].sum() + _COST_OF_A_ROUND for node in nodes)
    share = max(len(rows) / used[node.name].sum() for node, rows in filling.gaps.items())
    # The more is missing, the more slowly the cells and the parameters forget each other.
    wanted = next(count for least, count in _ROUNDS_BY_SHARE if share >= least)
    rounds = next((count for count in _ROUNDS if count <= wanted and count * cost <= _AFFORDABLE), _ROUNDS[-1])
    # The forms of the laws are chosen again as the first, crude fillings are forgotten.
    stages = (2, 4, rounds // 5, max(rounds // 10, 2)) if rounds > 20 or share > 0.3 else (3, 2)
    kept: dict[str, list[Values]] = {node.name: [] for node in nodes}
    with Progress("Fitting", sum(stages) + rounds) as bar:
        for length in stages:
            for node in nodes:
                node.learn(filling.columns, used[node.name], chains=1)
            for _ in range(length):
                filling.advance(WARM_UP // 5)
                bar.advance()
        for _ in range(rounds):
            for name, values in filling.advance(CHAINS * DRAWS // (rounds * DRAWS_PER_SWEEP)).items():
                kept[name].append(values)
            bar.advance()
    return {
        name: {
            key: np.concatenate([part[key][0] for part in parts]).reshape(CHAINS, DRAWS, *first.shape[2:])
            for key, first in parts[0].items()
        }
        for name, parts in kept.items()
    }


class _Filling:
    def __init__(self, sample: Sample, nodes: Sequence[Node], used: Mapping[str, np.ndarray]) -> None:
        self.nodes, self.used = nodes, used
        self.columns = {name: column.values for name, column in sample.rows.columns.items()}
        self.gaps = {node: np.flatnonzero(used[node.name] & ~sample.seen(node.name)) for node in nodes}
        self.gaps = {node: rows for node, rows in self.gaps.items() if len(rows)}
        for node, rows in self.gaps.items():
            self.columns[node.name] = self.columns[node.name].copy()
            self.columns[node.name][rows] = node.random.choice(sample.observed(node.name), len(rows))
        for _ in range(_GUESSES if len(self.gaps) > 1 else 1):
            for node, rows in self.gaps.items():
                if node.domain.ordered:
                    self._guess(node, rows, sample)

    def _guess(self, node: Node, rows: np.ndarray, sample: Sample) -> None:
        """A start from a line in the variable's neighbours. Flexible mechanisms would long remember a worse one."""
        family = [one for one in self.nodes if one is node or node.name in one.inputs]
        names = {name: None for one in family for name in (one.name, *one.inputs) if name != node.name}
        own, seen = self.columns[node.name], np.flatnonzero(sample.seen(node.name))
        seen = seen[:: len(seen) // _MOST_ROWS + 1]
        both = np.concatenate([seen, rows])
        lines = [np.ones(len(both))]
        for name in names:
            values, is_known = self.columns[name][both].astype(float), self.used[name][both]
            if is_known.any() and (size := values[is_known].std()):
                lines.append(np.where(is_known, values - values[is_known].mean(), 0.0) / size)
        design, centre = np.column_stack(lines), own[seen].mean()
        known = design[: len(seen)]
        fitted = design @ np.linalg.solve(known.T @ known + np.eye(len(lines)), known.T @ (own[seen] - centre))
        guesses = fitted[len(seen) :] + node.random.choice(own[seen] - fitted[: len(seen)], len(rows))
        if sample.kinds[node.name].name != "continuous":
            values = np.unique(own[seen])
            guesses = values[np.searchsorted((values[1:] + values[:-1]) / 2, guesses)]
        own[rows] = guesses

    def advance(self, sweeps: int) -> dict[str, Values]:
        """Draw the parameters, and fill the cells under their last draw."""
        draws = {node.name: node.sample(sweeps) for node in self.nodes}
        latest = {name: {key: array[0, -1] for key, array in values.items()} for name, values in draws.items()}
        for node, rows in self.gaps.items():
            self._fill(node, rows, latest)
        for node in self.nodes:
            node.refresh(self.columns, self.used[node.name])
        return draws

    def _fill(self, node: Node, rows: np.ndarray, latest: Mapping[str, Values]) -> None:
        """Each cell takes its old value or a new one from its own law, by how well they explain its effects."""
        children = [child for child in self.nodes if node.name in child.inputs]
        names = {name for one in (node, *children) for name in (one.name, *one.inputs)}
        count = max(_CANDIDATES, min(2000 // len(rows), 40))
        columns = {name: np.tile(self.columns[name][rows], count) for name in names}
        candidates = node.equation().simulated(columns, latest[node.name], node.random)
        candidates = candidates.astype(columns[node.name].dtype)
        candidates[: len(rows)] = self.columns[node.name][rows]
        columns[node.name] = candidates
        scores = node.random.gumbel(size=len(candidates))
        for child in children:
            density = child.equation().log_density(columns, latest[child.name])
            density = np.nan_to_num(density, nan=-1e100, neginf=-1e100)
            scores += np.where(np.tile(self.used[child.name][rows], count), density, 0.0)
        chosen = scores.reshape(count, -1).argmax(axis=0)
        self.columns[node.name][rows] = candidates.reshape(count, -1)[chosen, np.arange(len(rows))]
