"""Random expressions and laws, as Python source."""

from dataclasses import dataclass

LABELS = ("lb", "lc", "la")
STATES = {
    "Bernoulli": (0, 1),
    "Binomial": (0, 1, 2),
    "Categorical": (0, 1, 2),
    "Poisson": (0, 1, 2),
    "numbers": (5, -1, 2),
    "labels": LABELS,
}


@dataclass
class Local:
    text: str
    type: str
    reads: frozenset = frozenset()


class Writer:
    """Expressions and laws over some local values. `reads` gathers the variables behind those that were used."""

    def __init__(self, rng, family, locals_=()):
        self.rng, self.family, self.locals, self.reads = rng, family, list(locals_), set()

    def pick(self, *types):
        found = [one for one in self.locals if one.type in types]
        if not found:
            return None
        local = self.rng.choice(found + found[-2:])
        self.reads |= local.reads
        return local

    def one_of(self, *makers):
        return self.rng.choice(makers)()

    def test(self, depth=1):
        rng = self.rng
        if depth and rng.random() < 0.25:
            first, second = self.test(0), self.test(0)
            return rng.choice([f"({first} and {second})", f"({first} or {second})", f"({first} and not {second})"])
        local = self.pick("whole", "flag", "label", "input", *["real"] * (self.family == "general"))
        if local is None:
            return rng.choice(["True", "False"])
        x, (a, b) = local.text, rng.sample(LABELS, 2)
        forms = {
            "label": [f"{x} == {a!r}", f"{x} != {a!r}", f"{x} in ({a!r}, {b!r})"],
            "flag": [x, f"not {x}"],
            "whole": [f"bool({x})", f"{x} > 0", f"{x} == 1", f"{x} >= 2", f"0 <= {x} < 2", f"{x} % 2 == 0"],
            "input": [f"{x} > 0.7"],
            "real": [f"{x} > 0.3", f"{x} <= 1.1", f"abs({x}) < 0.9", f"-0.4 < {x} < 1.3"],
        }
        return f"({rng.choice(forms[local.type])})"

    def whole(self, depth=1):
        rng, local = self.rng, self.pick("whole", "flag", "label")
        if local is None:
            return f"int({self.test()})"
        x = local.text
        if local.type == "label":
            x = f"{dict(zip(LABELS, rng.sample(range(3), 3), strict=True))}[{x}]"
        elif local.type == "flag":
            x = f"int({x})"
        if not depth:
            return x
        return self.one_of(
            lambda: f"({x} {rng.choice('+-*')} {self.whole(0)})",
            lambda: f"({self.test(0)} + {self.test(0)})",
            lambda: f"{rng.choice(['min', 'max'])}({x}, {self.whole(0)}, 1)",
            lambda: f"({x} if {self.test()} else {rng.randrange(3)})",
            lambda: rng.choice([f"abs({x} - 1)", f"({x} // 2)", f"(({x} + 1) % 3)", f"({x} or 2)"]),
            lambda: f"{rng.sample(range(4), 3)}[{x} % 3 - {rng.randrange(3)}]",
            lambda: f"graded({x}, {self.whole(0)})",
            lambda: f"sum(1 for bar in (0, 1, 2) if {x} > bar)",
            lambda: f"bf.external(parity, {x})" if rng.random() < 0.4 else f"(2 * {x})",
        )

    def label(self):
        local, (a, b) = self.pick("label"), self.rng.sample(LABELS, 2)
        if local and self.rng.random() < 0.5:
            return f"({local.text} if {self.test()} else {a!r})"
        return f"{[a, b, *set(LABELS) - {a, b}]}[{self.whole(0)} % 3]"

    def real(self):
        rng, parts = self.rng, [str(self.rng.choice([0.0, 0.5, -1.0]))]
        for _ in range(rng.choice([1, 1, 2])):
            local, factor = self.pick("real", "input"), str(rng.choice([1.0, 0.5, -0.75, 1.5]))
            x = local.text if local and rng.random() < 0.8 else self.whole(0)
            if rng.random() < 0.3:
                factor = self.chance()
            if self.family == "general" and rng.random() < 0.4:
                x = rng.choice([f"math.tanh({x})", f"abs({x})", f"max({x}, 0.25)", f"math.sin({x})"])
            parts.append(f"{factor} * {x}")
        return f"({' + '.join(parts)})"

    def among(self, options):
        first, second, third = self.rng.sample(options, 3)
        if self.rng.random() < 0.3 and any(one.type == "whole" for one in self.locals):
            return f"[{first}, {second}, {third}][{self.whole(0)} % 3]"
        return f"({first} if {self.test()} else {second})" if self.locals else str(first)

    def chance(self):
        if self.rng.random() < 0.4 and (local := self.pick("chance")):
            return f"({local.text} if {self.test()} else 0.5)"
        return self.among([0.1, 0.25, 0.3, 0.5, 0.5, 0.6, 0.75, 0.9, 0.0, 1.0] if self.locals else [0.3, 0.5, 0.75])

    def law(self, kind):
        rng = self.rng
        if kind in ("numbers", "labels", "Categorical"):
            rows = [[1, 1, 1], [3, 1, 0], [0, 1, 1], [1, 2, 5], [5, 3, 2], [0, 0, 1], [2, 0, 2]]
            if kind == "Categorical":
                return f"bf.Categorical({self.among([[weight / sum(row) for weight in row] for row in rows])})"
            if rng.random() < 0.5:
                return f"bf.Choice({list(STATES[kind])}, weights={self.among(rows)})"
            weights = rng.sample([self.chance(), "0.5", str(rng.choice([0, 1]))], 3)
            return f"bf.Choice({braces(dict(zip(STATES[kind], weights, strict=True)))})"
        arguments = {
            "Bernoulli": self.chance,
            "Binomial": lambda: f"2, {self.chance()}",
            "Poisson": lambda: f"0.5 + {self.chance()}",
            "LogNormal": lambda: f"math.tanh({self.real()}), 0.5",
            "Gamma": lambda: f"1.5 + abs({self.real()}), {self.among([1.0, 2.0, 3.0])}",
            "Uniform": lambda: f"-1.0 - {self.chance()}, 1.0 + abs({self.real()})",
        }
        if kind in arguments:
            return f"bf.{kind}({arguments[kind]()})"
        return f"bf.{kind}({self.real()}, {self.among([0.5, 1.0, 1.0, 2.0])})"


def braces(texts):
    return "{" + ", ".join(f"{key!r}: {text}" for key, text in texts.items()) + "}"
