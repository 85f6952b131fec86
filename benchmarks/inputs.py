"""Inputs that several suites use, with what is known of them."""

import numpy as np

EFFECT = 2.0
STATES = ("low", "middle", "high")


def study(random, rows, columns):
    """A frame in which t raises y by EFFECT, and every other column, of numbers, bits or labels, causes both."""
    import pandas as pd

    labels, bits = max(columns // 12, 1), max(columns // 6, 1)
    numbers = {f"x{number}": random.normal(size=rows) for number in range(columns - labels - bits - 2)}
    frame = pd.DataFrame(numbers | {f"b{number}": random.integers(2, size=rows) for number in range(bits)})
    linear = frame.to_numpy() @ random.normal(0, 0.1, frame.shape[1])
    frame = frame.assign(**{f"c{number}": random.choice(list("pqrs"), rows) for number in range(labels)})
    frame["t"] = (random.logistic(size=rows) < linear + np.sin(frame.x0)).astype(int)
    frame["y"] = EFFECT * frame.t + 3 * linear + 2 * np.sin(frame.x0) + (frame.c0 == "p") + random.normal(size=rows)
    return frame.round(4)


def is_the_effect(found, rows):
    """Whether it is within about four standard errors."""
    return abs(found - EFFECT) < 10 / rows**0.5


def confounded(columns, treatment="t", outcome="y"):
    """The graph in which every other column causes both."""
    causes = " ".join(name for name in columns if name not in (treatment, outcome))
    return f"{{{causes}}} -> {{{treatment} {outcome}}}; {treatment} -> {outcome}"


class Braid:
    """A network in which each variable's parents are the two before it, so that plain NumPy can answer for it."""

    def __init__(self, random, size):
        self.names = [f"v{number}" for number in range(size)]
        self.tables = [random.dirichlet([2, 2, 2], (3,) * min(number, 2)) for number in range(size)]

    def model(self):
        import butfor as bf

        def chances(table, at):
            return dict(zip(STATES, table[at].tolist(), strict=True))

        described = {"v0": chances(self.tables[0], ())}
        for number, table in enumerate(self.tables[1:], 1):
            rows = {tuple(STATES[one] for one in at): chances(table, at) for at in np.ndindex(table.shape[:-1])}
            described[self.names[number]] = (self.names[max(number - 2, 0) : number], rows)
        return bf.from_tables(described)

    def evidence(self, random):
        """States for a tenth of the variables, and never for the last."""
        seen = random.choice(self.names[:-1], len(self.names) // 10, replace=False)
        return {name: STATES[random.integers(3)] for name in seen.tolist()}

    def forward(self, evidence, combine=np.sum):
        """The last variable's weights, which add up to 1, and the log of what they were divided by."""
        pairs, log_scale = np.eye(3)[0][:, None] * np.eye(3)[0], 0.0
        for name, table in zip(self.names, self.tables, strict=True):
            pairs = combine(pairs[..., None] * table, axis=0)
            if name in evidence:
                pairs = pairs * np.eye(3)[STATES.index(evidence[name])]
            total = combine(pairs, axis=0).sum()
            pairs, log_scale = pairs / total, log_scale + np.log(total)
        return combine(pairs, axis=0), log_scale
