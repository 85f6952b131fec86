"""Every kind of question on finite models, and their files."""

from pathlib import Path

import numpy as np

from benchmarks.inputs import Braid
from benchmarks.rows import Suite, sized


def seeing(clock, size):
    """Each turn's model under new evidence, with the network and the evidence."""
    braid = Braid(clock.random, size)
    model = braid.model()
    for _ in clock:
        evidence = braid.evidence(clock.random)
        yield model, braid, evidence


def table(clock, size):
    for model, braid, evidence in seeing(clock, size):
        with clock:
            answer = model.given(evidence).table(braid.names[-1])
        assert np.allclose(answer.values, braid.forward(evidence)[0])


def marginals(clock, size):
    for model, braid, evidence in seeing(clock, size):
        with clock:
            answer = model.given(evidence).marginals()
        assert np.allclose(answer[braid.names[-1]].values, braid.forward(evidence)[0])


def most_probable(clock, size):
    for model, braid, evidence in seeing(clock, size):
        with clock:
            answer = model.given(evidence).most_probable()
        weights, log_scale = braid.forward(evidence, np.max)
        assert np.isclose(braid.forward(evidence | dict(answer))[1], log_scale + np.log(weights.max()))


def evidence_probability(clock, size):
    for model, braid, evidence in seeing(clock, size):
        with clock:
            answer = model.given(evidence).evidence_probability(log=True)
        assert np.isclose(answer.value, braid.forward(evidence)[1])


def files(clock, size):
    import butfor as bf

    for model, braid, evidence in seeing(clock, size):
        with clock:
            model.save("network.bif")
            loaded = bf.load("network.bif")
        assert np.allclose(loaded.given(evidence).table(braid.names[-1]).values, braid.forward(evidence)[0])


def picture(clock, size):
    for _ in clock:
        braid = Braid(clock.random, size)
        model = braid.model()
        with clock:
            model.plot("graph.svg")
        assert braid.names[-1] in Path("graph.svg").read_text()


def counterfactual(clock, length):
    """Bits that tend to copy. Two worlds that have agreed once stay together, so they part with chance 0.98 a step."""
    import butfor as bf

    @bf.model
    def chain():
        bit = bf.sample("x0", bf.Bernoulli(0.5))
        for step in range(1, length):
            bit = bf.sample(f"x{step}", bf.Bernoulli(0.99 if bit else 0.01))

    last = f"x{length - 1}"
    for _ in clock:
        start = int(clock.random.integers(length // 2))
        with clock:
            answer = chain.given({f"x{start}": 1, last: 1}).do({f"x{start}": 0}).prob(last)
        apart = 0.98 ** (length - 1 - start)
        assert np.isclose(answer.value, 1 - apart / ((1 + apart) / 2))


def pill(random, doses):
    import butfor as bf

    chances = np.sort(random.uniform(0.1, 0.9, doses))

    @bf.model
    def trial():
        bf.sample("cured", bf.Bernoulli(chances[bf.sample("dose", bf.Choice(range(doses)))]))

    return trial, chances


def bounds(clock, doses):
    """The chance that some dose cures, which lies between the best dose's and the sum of all."""
    import butfor as bf

    for _ in clock:
        model, chances = pill(clock.random, doses)
        with clock:
            low, high = model.bounds(sum(bf.variable("cured").do(dose=dose) for dose in range(doses)) > 0)
        assert np.allclose([float(low), float(high)], [chances.max(), min(chances.sum(), 1)])


def causation(clock, doses):
    for _ in clock:
        model, chances = pill(clock.random, doses)
        with clock:
            low, high = model.causation("dose", {"cured": 1}, contrast=(0, doses - 1)).both
        assert np.allclose([float(low), float(high)], [chances[-1] - chances[0], min(chances[-1], 1 - chances[0])])


def explanation(clock, suspects):
    import butfor as bf

    names = [f"spark{number}" for number in range(suspects)]

    @bf.model
    def barn():
        fires = [bf.sample(f"fire_{name}", bf.Bernoulli(0.6 * bf.sample(name, bf.Bernoulli(0.5)))) for name in names]
        bf.define("lost", sum(fires) > 0)

    for _ in clock:
        guilty = names[clock.random.integers(suspects)]
        seen = dict.fromkeys(names, 1) | {f"fire_{name}": int(name == guilty) for name in names}
        with clock:
            why = barn.given(seen).explain("lost", suspects=names, witnesses=[])
            scores = {name: why.score(name).value for name in names}
        assert np.allclose([scores[name] for name in names], [name == guilty for name in names])


SUITE = Suite(
    "Finite models",
    [
        *sized("table", "a posterior among {:,} variables, a tenth of them seen", table, 20, 2000),
        *sized("marginals", "all of {:,} variables", marginals, 20, 2000),
        *sized("most_probable", "the likeliest states of {:,}", most_probable, 20, 2000),
        *sized("evidence", "its probability among {:,}", evidence_probability, 20, 2000),
        *sized("files", "`save` and `load` {:,} variables as BIF", files, 20, 2000),
        *sized("plot.graph", "a drawing of {:,} variables, as SVG", picture, 20, 200, calls=2),
        *sized("twins", "a counterfactual on a chain of {:,} bits", counterfactual, 30, 1000),
        *sized("bounds", "on an event in {} worlds of a new model", bounds, 2, 10),
        *sized("causation", "of a new model whose cause has {:,} states", causation, 2, 1000),
        *sized("suspects", "an explanation with {} suspects", explanation, 3, 10),
    ],
)
