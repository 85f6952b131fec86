"""Reading models, sampled questions, draws, external functions and clusters."""

import math

import numpy as np

from benchmarks.rows import Row, Suite, sized


def ladder():
    import butfor as bf

    @bf.model
    def three():
        z = bf.sample("z", bf.Normal(0, 1))
        x = bf.sample("x", bf.Normal(z, 1))
        bf.sample("y", bf.Normal(x + z, 1))

    return three


def is_near(answer, truth):
    return np.all(np.abs(answer.value - truth) <= 6 * answer.stderr + 1e-9)


def counterfactual(clock, samples):
    """The mean of y + z, had x been otherwise. Alone, y would be the same in every sample."""
    import butfor as bf

    model, (y, z) = ladder(), bf.variables("y z")
    for _ in clock:
        seen, dose = clock.random.normal(size=2).tolist()
        with clock:
            answer = model.given(x=seen, y=2.5).do(x=dose).mean(y + z, method="sample", samples=samples)
        assert is_near(answer, 2.5 - seen + dose + 2.5 / 3)


def on_a_cluster(clock, samples):
    from dask.distributed import Client

    import butfor as bf

    local = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with Client(**local) as client, bf.using(client):
        counterfactual(clock, samples)


def long_model(clock, length):
    """The first call includes reading the function."""
    import butfor as bf

    @bf.model
    def chain():
        size = 0.0
        for step in range(length):
            value = bf.sample(f"x{step}", bf.Normal(0.9 * size, 1))
            size = value if value > 0 else -value

    settled = math.sqrt(2 / math.pi / (1 - 0.81))  # the mean size, as a size is that of a linear process
    for _ in clock:
        start = clock.random.normal()
        with clock:
            answer = chain.do(x0=start).mean(f"x{length - 1}")
        assert abs(answer.value - 0.9 * settled) < 6 * answer.stderr + 1e-4


def many_worlds(clock, worlds):
    import butfor as bf

    model, y = ladder(), bf.variable("y")
    for _ in clock:
        doses = clock.random.normal(size=worlds).tolist()
        with clock:
            answer = model.mean(sum(y.do(x=dose) ** 2 for dose in doses))
        assert is_near(answer, sum(dose**2 + 2 for dose in doses))


def drawing(clock, count):
    import butfor as bf

    @bf.model
    def shop():
        rate = bf.sample("rate", bf.Gamma(bf.covariate("size"), 2))
        visits = bf.sample("visits", bf.Poisson(rate))
        bf.sample("sales", bf.Binomial(visits, bf.sample("appeal", bf.Beta(2, 3))))
        bf.sample("day", bf.Choice({"weekday": 5, "weekend": 2}))

    for _ in clock:
        size = clock.random.uniform(5, 20)
        with clock:
            sales = shop.do(size=size).draw(count).to_pandas()["sales"]
        assert len(sales) == count and abs(sales.mean() - size / 5) < 5 * sales.std() / count**0.5


def calling_out(clock, samples):
    from scipy.special import ndtr

    import butfor as bf

    @bf.model
    def exam():
        skill = bf.sample("skill", bf.Normal(bf.covariate("level"), 1))
        bf.define("rank", bf.external(ndtr, skill, vectorized=True))

    for _ in clock:
        level = clock.random.normal()
        with clock:
            answer = exam.do(level=level).mean("rank", samples=samples)
        assert is_near(answer, ndtr(level / math.sqrt(2)))


def plotting(clock, count):
    model = ladder()
    for turn in clock:
        draws = model.draw(count, seed=turn)
        with clock:
            figure = draws.plot("x", "y", path="joint.png")
        assert {"x", "y"} <= {label for axes in figure.axes for label in (axes.get_xlabel(), axes.get_ylabel())}


SUITE = Suite(
    "Sampling",
    [
        Row("mean.small", "a counterfactual of three normals, by default", counterfactual, (None,), calls=30),
        Row("mean.large", "the same with 30,000,000 samples", counterfactual, (3 * 10**7,)),
        *sized(
            "cluster",
            "the same with {:,} on a LocalCluster of two, whose memory is one process's",
            on_a_cluster,
            10**6,
            3 * 10**7,
        ),
        *sized("variables", "a branching chain of {:,} normals", long_model, 100, 1000),
        *sized("worlds", "one mean over {} worlds", many_worlds, 10, 300),
        *sized("draw", "{:,} draws of gamma, beta, counts and labels, to pandas", drawing, 1000, 10**6),
        *sized("external", "{:,} samples through a SciPy function", calling_out, 10_000, 10**7),
        *sized("plot.draws", "a joint picture of {:,} draws, as PNG", plotting, 1000, 10**6, calls=3),
    ],
)
