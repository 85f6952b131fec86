"""Reading tables, and what is asked of a model fitted to one. The small table has 6 columns and the large one 20."""

import numpy as np

from benchmarks.inputs import EFFECT, confounded, is_the_effect, study
from benchmarks.rows import Row, Suite, sized

SMALL, LARGE = (500, 6), (30_000, 20)
SHAPE = "{0[0]:,} rows of {0[1]} columns"


def write_file(clock, suffix, rows, columns):
    frame = study(clock.random, rows, columns)
    write = {"csv": frame.to_csv, "parquet": frame.to_parquet, "xlsx": frame.to_excel}[suffix]
    write(f"table.{suffix}", index=False)
    np.save("outcome.npy", frame.y)


def reading(clock, suffix, rows, columns):
    import butfor as bf

    for _ in clock:
        with clock:
            frame = bf.read_table(f"table.{suffix}")
        assert frame.shape == (rows, columns) and np.allclose(frame.y, np.load("outcome.npy"))


def fit(frame):
    import butfor as bf

    return bf.from_graph(confounded(frame), frame, quiet=True)


def from_graph(clock, shape, missing=0):
    for _ in clock:
        frame = study(clock.random, *shape)
        for column in frame.columns[1 : 1 + missing]:
            frame.loc[clock.random.random(len(frame)) < 0.05, column] = np.nan
        with clock:
            effect = fit(frame).effect("t", "y")
        assert is_the_effect(effect.value, len(frame))


def with_missing_values(clock, shape):
    from_graph(clock, shape, missing=2)


def effect(clock, shape):
    import butfor as bf

    model = fit(study(clock.random, *shape))
    for _ in clock:
        cut = clock.random.uniform(-0.5, 0)
        with clock:
            answer = model.given(bf.variable("x1") > cut).effect("t", "y")
            low, high = answer.interval(0.9999)
        assert low < EFFECT < high


def check(clock, shape):
    """A missing arrow is to be found. Each call has a newly fitted model."""
    import butfor as bf

    for _ in clock:
        frame = study(clock.random, *shape)
        graph = confounded(frame) + "; y -> after"
        model = bf.from_graph(graph, frame.assign(after=frame.y + frame.x1 + clock.random.normal(size=len(frame))))
        with clock:
            failures = model.check("t").independences.failures
        assert any("x1" in str(failure) for failure in failures)


def analyse(clock, shape):
    import butfor as bf

    for _ in clock:
        frame = study(clock.random, *shape)
        with clock:
            analysis = bf.analyse(frame, confounded(frame), "t", "y")
            analysis.to_html()
        assert is_the_effect(analysis.effect.value, len(frame))


def estimand(clock, rows):
    import pandas as pd

    import butfor as bf

    for _ in clock:
        confounder = clock.random.random(rows) < 0.5
        x = clock.random.random(rows) < 0.2 + 0.6 * confounder
        m = clock.random.random(rows) < 0.1 + 0.7 * x
        y = clock.random.random(rows) < 0.1 + 0.3 * m + 0.4 * confounder
        frame = pd.DataFrame({"x": x, "m": m, "y": y})
        with clock:
            table = bf.Graph("x -> m -> y; x <-> y").identify("y", do="x").evaluate(frame)
        assert abs(table[True, True] - 0.54) < 5 / rows**0.5


def hierarchy(clock, groups):
    import butfor as bf

    @bf.model
    def schools():
        typical, spread = bf.parameter("typical", bf.Normal(0, 5)), bf.parameter("spread", bf.HalfNormal(3))
        levels = bf.parameter("levels", bf.Normal(typical, spread), shape=groups)
        bf.sample("mark", bf.Normal(levels[bf.covariate("school")], bf.parameter("noise", bf.HalfNormal(3))))

    for _ in clock:
        school = np.repeat(np.arange(groups), 10)
        marks = clock.random.normal(clock.random.normal(3, 1, groups)[school], 2)
        with clock:
            typical = schools.fit({"school": school, "mark": marks}).summary()["typical"]
        assert abs(typical["mean"] - marks.mean()) < 0.5 * typical["sd"]


def reading_of(name, suffix, rows, columns):
    work = SHAPE.format((rows, columns)) + f" from a .{suffix} file"
    return Row(f"read_table.{name}", work, reading, (suffix, rows, columns), prepare=write_file, calls=3)


SUITE = Suite(
    "Tables and fitted models",
    [
        reading_of("small", "csv", 1000, 10),
        reading_of("large", "csv", 100_000, 50),
        reading_of("parquet", "parquet", 100_000, 50),
        reading_of("excel", "xlsx", 5000, 20),
        *sized("from_graph", f"and an effect, {SHAPE}", from_graph, SMALL, LARGE, calls=2),
        *sized("gaps", f"the same with missing values in two, {SHAPE}", with_missing_values, SMALL, LARGE, calls=2),
        *sized("effect", f"in a new subgroup, with an interval, {SHAPE}", effect, SMALL, LARGE, calls=3),
        *sized("check", SHAPE, check, SMALL, LARGE, calls=2),
        Row("analyse", f"with its report, {SHAPE.format(SMALL)}", analyse, (SMALL,), calls=2),
        *sized("estimand", "the front door evaluated on {:,} rows", estimand, 1000, 10**6),
        *sized("hierarchy", "`fit` and `summary`, {:,} groups of ten rows", hierarchy, 8, 500, calls=2),
    ],
)
