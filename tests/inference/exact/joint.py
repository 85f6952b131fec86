"""Random networks that are small enough to write out in full."""

import itertools

import numpy as np

import butfor as bf


class Joint:
    def __init__(self, states, parents, tables):
        self.names, self.states, self.parents, self.tables = list(states), states, parents, tables
        written = {}
        for name, table in tables.items():
            rows = [dict(zip(states[name], row, strict=True)) for row in table.reshape(-1, table.shape[-1]).tolist()]
            keys = itertools.product(*(states[parent] for parent in parents[name]))
            written[name] = (parents[name], dict(zip(keys, rows, strict=True))) if parents[name] else rows[0]
        self.model = bf.from_tables(written)

    @staticmethod
    def random(rng, count=8, zeros=0.3):
        states, parents, tables = {}, {}, {}
        for name in (f"v{number}" for number in range(count)):
            parents[name] = rng.permutation(list(states))[: rng.integers(4)].tolist()
            states[name] = [f"s{number}" for number in range(rng.integers(2, 5))]
            weights = rng.random([len(states[other]) for other in (*parents[name], name)])
            weights[(rng.random(weights.shape) < zeros) & (weights < weights.max(axis=-1, keepdims=True))] = 0
            tables[name] = weights / weights.sum(axis=-1, keepdims=True)
        return Joint(states, parents, tables)

    def some_states(self, rng, names):
        return {name: str(rng.choice(self.states[name])) for name in names}

    def along(self, name, values):
        return np.reshape(values, [-1 if other == name else 1 for other in self.names])

    def table(self, done, seen):
        """The chance of each state of all the variables, and of the evidence."""
        operands = []
        for name in self.names:
            if name not in done:
                operands += self.tables[name], [self.names.index(other) for other in (*self.parents[name], name)]
        for name, state in (*done.items(), *seen.items()):
            operands += (np.array(self.states[name]) == state) * 1.0, [self.names.index(name)]
        return np.einsum(*operands, list(range(len(self.names))))

    def marginal(self, table, *names):
        return np.einsum(table, list(range(table.ndim)), [self.names.index(name) for name in names])

    def cell(self, table, states):
        return table[tuple(self.states[name].index(states[name]) for name in self.names)]
