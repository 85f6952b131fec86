"""The regressions that a question picks, worked out exactly in linear models, against the explicit hidden causes."""

import collections
import itertools

import numpy as np
import pytest
from learning.confounding.hidden_causes import Linear, random_graph

import butfor as bf
from butfor.core.scm import SCM, Covariate, Domain, Variable
from butfor.core.terms.term import FLOAT
from butfor.inference.posing.story import Done
from butfor.learning.confounding.identification import factorisation
from butfor.learning.confounding.question_needs import Needs
from butfor.modeling.worlds.expressions import read_step


def regressed(truth, chosen, targets):
    """The covariance of all variables in the regressions, with the targets set to 0, and each target's slopes."""
    names = list(inputs := chosen.inputs())
    places = [truth.at[name] for name in names]
    seen = truth.covariance([])[np.ix_(places, places)]
    slopes, direct = np.zeros_like(seen), np.zeros((len(names), len(targets)))
    roots = np.array([not any(own) for own in inputs.values()])
    noise = seen * np.outer(roots, roots)
    for at, (plain, natural) in enumerate(inputs.values()):
        if read := [names.index(name) for name in (*plain, *natural)]:
            slopes[at, read] = np.linalg.solve(seen[np.ix_(read, read)], seen[read, at])
            noise[at, at] = seen[at, at] - slopes[at] @ seen[:, at]
        for target in set(plain) & set(targets):
            direct[at, targets.index(target)], slopes[at, names.index(target)] = slopes[at, names.index(target)], 0
    loadings = np.linalg.inv(np.eye(len(names)) - slopes)
    return names, loadings @ noise @ loadings.T, loadings @ direct


def questions(random, graph):
    """Targets, the outcome, and what is read beside it with no intervention."""
    for x, y in itertools.permutations(graph.nodes, 2):
        z = str(random.choice([name for name in graph.nodes if name not in (x, y)]))
        yield from (("effect", [x], y, []), ("treated", [x], y, [x]), ("two", [x, z], y, []), ("given", [x], y, [z]))


def test_each_answer_is_right_or_refused_and_no_adjustment_or_front_door_is():
    random, counts = np.random.default_rng(0), collections.Counter()
    for seed in range(40):
        graph = random_graph(random, random.integers(3, 7))
        truth = Linear(graph, seed)
        variables = [Variable(n, "covariate", Domain((), FLOAT), Covariate(n, (), FLOAT)()) for n in graph.nodes]
        for kind, targets, y, beside in questions(random, graph):
            asked = [bf.variable(y), *(bf.variable(name).actual for name in beside)]
            needs = Needs(SCM("", variables), (Done(read_step((dict.fromkeys(targets, 1.0),), {})),), asked)
            try:
                chosen = factorisation(graph, needs)
            except bf.ButforError as error:
                counts[kind, "refused"] += 1
                if kind in ("effect", "treated") or (kind == "given" and beside[0] not in graph.descendants(targets)):
                    assert not graph.adjustment_sets(targets, y, including=beside if kind == "given" else ())
                if kind == "effect":
                    assert not graph.front_door_sets(targets, y)
                if kind in ("effect", "two") and not isinstance(error, bf.NotIdentifiable):
                    graph.identify(y, do=targets)
                continue
            counts[kind, "answered"] += 1
            names, covariance, slopes = regressed(truth, chosen, targets)
            own, true = [names.index(name) for name in (y, *beside)], [truth.at[name] for name in (y, *beside)]
            assert covariance[np.ix_(own, own)] == pytest.approx(truth.covariance(targets)[np.ix_(true, true)])
            effects = [truth.mean(y, {name: name == target for name in targets}) for target in targets]
            assert slopes[own[0]] == pytest.approx(effects, abs=1e-9)
    assert len(counts) == 8 and min(counts.values()) > 20
