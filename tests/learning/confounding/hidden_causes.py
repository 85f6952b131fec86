"""A linear Gaussian model with explicit hidden causes, whose interventional means have closed forms."""

import itertools

import numpy as np
import pandas as pd

import butfor as bf


class Linear:
    def __init__(self, graph, seed=0):
        self.graph = graph = bf.Graph(graph)
        random = np.random.default_rng(seed)
        self.names = [*graph.bidirected, *graph.position]
        self.at = {name: place for place, name in enumerate(self.names)}
        self.slopes = np.zeros((len(self.names),) * 2)
        for cause, effect in [*graph.directed, *((pair, end) for pair in graph.bidirected for end in pair)]:
            self.slopes[self.at[effect], self.at[cause]] = random.choice([-1, 1]) * random.uniform(0.6, 1.0)

    def loadings(self, cut=()):
        slopes = self.slopes.copy()
        slopes[[self.at[name] for name in cut]] = 0
        return np.linalg.inv(np.eye(len(slopes)) - slopes)

    def frame(self, count, seed=0):
        values = np.random.default_rng(seed).normal(size=(count, len(self.names))) @ self.loadings().T
        return pd.DataFrame({name: values[:, self.at[name]] for name in self.graph.nodes})

    def mean(self, name, do=None, before=None):
        """Of a variable under `do`, in units that were seen to have the values in `before`."""
        do, before = do or {}, before or {}
        seen = self.loadings()[[self.at[other] for other in before]]
        noise = seen.T @ np.linalg.solve(seen @ seen.T, list(before.values()))
        noise[[self.at[other] for other in do]] = list(do.values())
        return (self.loadings(do) @ noise)[self.at[name]]

    def covariance(self, targets):
        """Of all the variables, with each target at its natural value while its effects read 0."""
        slopes = self.slopes.copy()
        slopes[:, [self.at[name] for name in targets]] = 0
        loadings = np.linalg.inv(np.eye(len(slopes)) - slopes)
        return loadings @ loadings.T


def random_graph(random, size):
    names = [str(name) for name in random.permutation(list("abcdefgh"[:size]))]
    pairs = list(itertools.combinations(names, 2))
    return bf.Graph(
        nodes=random.permutation(names).tolist(),
        directed=[pair for pair in pairs if random.random() < 0.45],
        bidirected=[pair for pair in pairs if random.random() < 0.25] or pairs[:1],
    )
