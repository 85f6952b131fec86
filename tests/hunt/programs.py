"""Random programs, as Python source. None of them can raise, whatever numbers an intervention gives its variables.

A "finite" program has only finite laws. A "gaussian" one also has normal variables that are linear in each other, and
a "general" one has any continuous law, curves, and branches on continuous values.
"""

from dataclasses import dataclass, field

from hunt.writing import LABELS, STATES, Local, Writer, braces

SETTINGS = {"whole": (0, 1, 2), "flag": (0, 1), "label": LABELS, "real": (0.0, 1.5, -0.5)}
CURVED = ("LogNormal", "Gamma", "Logistic", "Uniform")
PREAMBLE = """\
def graded(count, bar):
    if count > bar:
        return 2
    for level in (1, 0):
        if count == level:
            return level
    return -1

def parity(count):
    return int(bin(abs(int(count))).count("1") % 2)
"""


@dataclass
class Variable:
    name: str
    type: str  # "whole", "flag", "label" or "real"
    law: str | None = None  # None if it is not drawn
    states: tuple = ()  # those that an intervention may give it
    size: int = 0  # of an array
    process: str | None = None
    is_state: bool = False
    is_guarded: bool = False
    is_mixed: bool = False  # whether branches give it different laws
    reads: set = field(default_factory=set)  # at least its parents


class Program(Writer):
    def __init__(self, rng, family, features=None):
        super().__init__(rng, family)
        self.variables, self.lines, self.depth, self.guards, self.count = {}, [], 1, None, 0
        self.has_parameter, self.has_covariate = (not features and rng.random() < 0.2 for _ in range(2))
        if self.has_parameter:
            self.write("p = bf.parameter('p', bf.Uniform(0, 1))")
            self.locals.append(Local("p", "chance", frozenset("p")))
        if self.has_covariate:
            self.write("c = bf.covariate('c')")
            self.locals.append(Local("c", "input", frozenset("c")))
        self.drawn(rng.choice(["Bernoulli", "Bernoulli", "labels", "Binomial"]))
        rare = ["array", "helper", "loop", "steps", "steps", "leave"]
        features = features or ["drawn"] * 5 + ["defined"] * 3 + ["branch"] * 3 + rare
        for _ in range(rng.randint(2, 4)):
            self.reads, feature = set(), rng.choice(features)
            getattr(self, feature)()
            features = [other for other in features if other != feature or feature not in rare]
        self.reads = set()
        self.one_of(self.drawn, self.defined)
        self.source = PREAMBLE + "\ndef program():\n" + "\n".join(self.lines) + "\n"

    def write(self, line):
        self.lines.append("    " * self.depth + line)

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def kind(self):
        if self.family != "finite" and self.rng.random() < 0.7:
            return self.rng.choice(["Normal"] * 3 + [*CURVED, "Poisson"]) if self.family == "general" else "Normal"
        return self.rng.choice(["Bernoulli"] * 3 + ["Binomial", "Categorical", "numbers", "labels", "labels"])

    def add(self, name, type_, law=None, local=None, **details):
        """Note a variable, and the local value that stands for it. It may read all that this statement has."""
        states = STATES.get(law) or SETTINGS[type_]
        details["is_guarded"] = details.get("is_guarded", False) or self.guards is not None
        self.variables[name] = Variable(name, type_, law, states, reads=self.reads | (self.guards or set()), **details)
        if local != "":
            self.locals.append(Local(local or name, type_, frozenset({name} | self.reads)))

    def sample(self, name, kind, noise=""):
        return f"bf.sample({name!r}, {self.law(kind)}{noise})"

    def noise(self, kind):
        other = {"labels": "ordered", "Categorical": "ordered", "numbers": "unordered"}.get(kind)
        return f", noise={other!r}" if other and self.rng.random() < 0.15 else ""

    def drawn(self, kind=None):
        name, kind = self.name(), kind or self.kind()
        self.write(f"{name} = {self.sample(name, kind, self.noise(kind))}")
        self.add(name, type_of(kind), kind)

    def defined(self):
        name = self.name()
        type_ = self.rng.choice(["whole", "whole", "flag", "label"] + ["real"] * 5 * (self.family != "finite"))
        value = self.test() if type_ == "flag" else getattr(self, type_)()
        self.write(f"{name} = bf.define({name!r}, {value}{f', states={LABELS}' * (type_ == 'label')})")
        self.add(name, type_)

    def branch(self):
        rng, name, kind = self.rng, self.name(), self.kind()
        type_, noise, form = type_of(kind), self.noise(kind), rng.choice(["absent", "absent", "shared", "both"])
        kin = [("Bernoulli", "Binomial"), ("Normal", *CURVED) if self.family == "general" else ()]
        other = rng.choice(next((kinds for kinds in kin if kind in kinds), [kind]))
        default = {"label": repr(LABELS[0]), "whole": "0", "real": "0.0"}[type_]
        self.write(f"if {self.test()}:")
        self.write(f"    {name} = {self.sample(name, kind, noise)}")
        if form != "absent":
            self.write("else:" if form == "shared" else f"elif {self.test()}:")
            self.write(f"    {name} = {self.sample(name, other, noise)}")
        if form != "shared":
            self.write("else:")
            self.write(f"    {name} = {default}")
        self.add(name, type_, kind, is_guarded=form != "shared", is_mixed=form != "absent" and other != kind)

    def leave(self):
        self.write(f"if {self.test(0)} and {self.test(0)}:")
        self.write("    return")
        self.guards = set(self.reads)

    def array(self):
        rng, name, outer = self.rng, self.name(), self.rng.choice(["", "g."])
        kind = "Bernoulli" if self.family == "finite" else rng.choice(["Bernoulli", "Normal", "MultivariateNormal"])
        if kind == "MultivariateNormal":
            tie = self.among([0.5, -0.5, 0.0])
            law = f"bf.{kind}([{self.real()}, {self.real()}], [[1.0, {tie}], [{tie}, 2.0]])"
        elif kind == "Bernoulli" and rng.random() < 0.5:
            law = f"bf.Bernoulli([{self.chance()}, {self.chance()}])"
        else:
            law = f"{self.law(kind)}, shape=(2,)"
        self.write("with bf.scope('g'): " * bool(outer) + f"{name} = bf.sample({name!r}, {law})")
        read = rng.choice([f"{name}.sum()", f"{name}[1]", f"{name}[{self.whole(0)} % 2]", f"({name}[0] - {name}[1])"])
        self.add(outer + name, type_of(kind), kind, read, size=2)

    def helper(self):
        """One function under two scopes, which leaves early for some units."""
        rng, name, kind = self.rng, self.name(), "Bernoulli" if self.family == "finite" else "Normal"
        inner = Writer(rng, self.family, [Local("level", "whole")])
        self.write("def arm(level):")
        self.write(f"    if {inner.test(0)}:")
        self.write(f"        return {'1' if kind == 'Bernoulli' else '1.0'}")
        self.write(f"    return bf.sample({name!r}, {inner.law(kind)})")
        for side in ("left", "right"):
            self.write(f"with bf.scope('arm'), bf.scope({side!r}):")
            self.write(f"    {side} = arm({self.whole(0)})")
            self.add(f"arm.{side}.{name}", type_of(kind), kind, side, is_guarded=True)

    def loop(self):
        name = self.name()
        self.write("tries = 0")
        self.write("for attempt in range(2):")
        self.write("    with bf.scope(f'try{attempt}'):")
        self.write(f"        hit = {self.sample(name, 'Bernoulli')}")
        self.write("    if hit:")
        self.write("        break")
        self.write("    tries += 1")
        self.add(f"try0.{name}", "whole", "Bernoulli", "")
        self.reads.add(f"try0.{name}")
        self.add(f"try1.{name}", "whole", "Bernoulli", "tries", is_guarded=True)

    def steps(self):
        rng, has_reals = self.rng, self.family != "finite"
        length = rng.choice([2, 3] * 5 + [26] * (self.family != "general"))
        has_coin = length < 26 and (not has_reals or rng.random() < 0.3)
        initial = {"n": self.whole(0), "mood": repr(LABELS[0]), "x": self.real()}
        types = {"n": "whole"} | ({"x": "real"} if has_reals else {"mood": "label"})
        own = [Local("t", "whole"), *(Local(f"state[{key!r}]", type_) for key, type_ in types.items())]
        inner = Writer(rng, self.family, self.locals[-2:] + own)
        self.write("def step(t, state):")
        is_skipped = rng.random() < 0.3
        if has_coin:
            otherwise = f" if {inner.test()} else 0" * is_skipped
            self.write(f"    coin = bf.sample('coin', {inner.law('Bernoulli')}){otherwise}")
        following = {"n": f"(state['n'] + {'coin' if has_coin else inner.whole()}) % 4"}
        if has_reals:
            self.write(f"    shock = bf.sample('shock', bf.Normal({inner.chance()}, {inner.among([0.5, 1.0, 0.25])}))")
            following["x"] = f"{inner.among([0.5, -0.5, 0.75])} * state['x'] + {inner.whole(0)} % 3 + shock"
        else:
            following["mood"] = f"{list(LABELS)}[(t + {inner.whole()}) % 3]"
        self.write(f"    return {braces(following)}")
        events = ", ".join(self.event(types, length) for _ in range(rng.choice([0, 0, 1, 2])))
        start = braces({key: initial[key] for key in types})
        self.write(f"path = bf.steps('m', step, initial={start}, length={length}, events=[{events}])")
        samples = {"coin": "Bernoulli"} if has_coin else {}
        samples |= {"shock": "Normal"} if has_reals else {}
        self.reads |= inner.reads | {f"m.{key}" for key in (*types, *samples)}
        for key, kind in samples.items():
            self.add(
                f"m.{key}", type_of(kind), kind, "", size=length, process="m", is_guarded=is_skipped and key == "coin"
            )
        for key, type_ in types.items():
            local = f"path[{key!r}][{rng.choice([-1, -1, 1])}]"
            self.add(f"m.{key}", type_, None, local, size=length + 1, process="m", is_state=True)

    def event(self, types, length):
        rng, key, time = self.rng, self.rng.choice(list(types)), self.rng.randrange(length)
        values = {"whole": ["1", "3", "lambda t, s: s['n'] + 1"], "real": ["0.5", "lambda t, s: s['x'] + s['n']"]}
        setting = braces({key: rng.choice(values.get(types[key], [repr(LABELS[1])]))})
        return self.one_of(
            lambda: f"bf.at({time}, {setting})",
            lambda: f"bf.at({self.whole(0)} % 3, {setting})",
            lambda: f"bf.between({time}, {time + 2}, {setting})",
            lambda: f"bf.when(lambda t, s: s['n'] > 1, {setting}, repeat={rng.choice([1, 2, True])})",
        )


def type_of(kind):
    return "label" if kind == "labels" else "whole" if kind in STATES else "real"
