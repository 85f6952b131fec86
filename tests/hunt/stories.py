"""Random stories about a program, as text that butfor and the interpreter can both run."""

import math

from hunt.expressions import ABSENT
from hunt.interpreter import BF, base_world
from hunt.noise import Point
from hunt.oracle import Told
from hunt.writing import Local, Writer, braces

OPENING = "v = bf.variable\nslip = bf.fresh(bf.Bernoulli(0.25))\n"


def interpreted(program):
    """The names that a story needs in the interpreter."""
    names = {"bf": BF, "math": math}
    exec(program.source + OPENING, names)
    world = base_world(names["program"])
    return names | {"model": Told(world, world)}


class Story:
    """Its evidence is what a few sampled units show, so most of it is possible."""

    def __init__(self, rng, program, names):
        self.rng, self.program, self.names = rng, program, names
        self.variables, self.family = list(program.variables.values()), program.family
        self.reads = {variable.name: set(variable.reads) for variable in self.variables}  # in any of its worlds
        self.text, self.told = "model", names["model"]
        self.witnesses = [Point({"p": 0.25, "c": c}, lambda key: rng.random()) for c in (1.0, 0.0, 2.0)]
        self.touched, self.has_actual, self.has_units, self.is_measured = set(), True, False, False
        self.inputs, self.is_fitted = [], False
        parts = [rng.choice([self.observe, self.intervene]) for _ in range(rng.randint(0, 4))]
        if rng.random() < 0.2:
            parts.insert(rng.randint(0, len(parts)), self.units)
        self.supply(self.units in parts)
        for part in parts:
            part()

    def tell(self, call):
        self.text, self.told = self.text + call, self.run("told" + call)

    def run(self, text):
        return eval(text, self.names | {"told": self.told})

    def supply(self, has_rows):
        program, rng = self.program, self.rng
        ways = ["given", "do"] + ["column"] * 3 * has_rows
        self.is_fitted = program.has_parameter and rng.random() < 0.6
        ways += ["training"] * 2 * (self.is_fitted and not has_rows)
        self.covariate = rng.choice(ways) if program.has_covariate else None
        if self.is_fitted:
            # Runs of consecutive draws have one mean, so the chain adds no error, and thinning keeps that mean.
            data = ", data={'c': [0.0, 1.0, 1.0]}" * (self.covariate == "training")
            self.tell(f".with_posterior({{'p': [[0.25, 0.625, 0.625, 0.25, 0.625, 0.25, 0.25, 0.625] * 16]}}{data})")
        if self.covariate == "given":
            self.tell(".given({'c': 1.0})")
        settings = {"p": 0.25} if program.has_parameter and not self.is_fitted else {}
        if settings := settings | ({"c": 1.0} if self.covariate == "do" else {}):
            self.tell(f".do({settings})")
            self.has_actual = False  # that world has nothing supplied
        self.inputs = ["p"] * program.has_parameter + ["c"] * (self.covariate not in (None, "column"))

    def shown(self, text, witness=0):
        value = self.told.value(self.run(text), self.witnesses[witness])
        return None if value is ABSENT else value.tolist() if hasattr(value, "tolist") else value

    def cells(self, count):
        """Some variables' values in each of the first witnesses, with gaps."""
        rng, found = self.rng, {}
        chosen = [one for one in self.variables if rng.random() < 0.4] or [rng.choice(self.variables)]
        is_measured = self.is_measured
        for variable in chosen:
            if variable.type == "real" and self.family == "general":
                if is_measured or not variable.law or variable.size or variable.name in self.touched:
                    continue
                self.is_measured = True
            found[variable.name] = [self.with_gaps(self.shown(f"v({variable.name!r})", at)) for at in range(count)]
        return {name: column for name, column in found.items() if any(cell is not None for cell in column)}

    def with_gaps(self, value):
        if isinstance(value, list):
            gaps = self.rng.choice([0, 0.3, 0.7])
            found = [None if element is ABSENT or self.rng.random() < gaps else element for element in value]
            return found if any(element is not None for element in found) else None
        return None if self.rng.random() < 0.15 else value

    def units(self):
        frame = self.cells(3)
        if self.covariate == "column":
            frame["c"] = [witness.inputs["c"] for witness in self.witnesses]
            self.inputs.append("c")
        if frame:
            self.tell(f".units({frame}, impossible='nan')")
            self.has_actual = self.has_units = True

    def observe(self):
        rng = self.rng
        if rng.random() < 0.4 and (cells := self.cells(1)):
            event = str({name: column[0] for name, column in cells.items()})
        else:
            event = self.event()
            if rng.random() < 0.2 and self.family != "gaussian":
                event = f"({event}) {rng.choice('&|')} ({self.event()})"
        self.tell(f".given({event})")
        self.has_actual = True

    def event(self):
        rng, (text, variable) = self.rng, self.quantity()
        value = self.shown(text)
        if value is None:
            return rng.choice([f"{text}.exists", f"~{text}.exists"])
        if variable.type == "real" and self.family == "gaussian":
            other, kind = self.quantity()
            if rng.random() < 0.3 and kind.type == "real" and (rest := self.shown(other)) is not None:
                return f"{text} + 2 * {other} == {value + 2 * rest}"
            return f"{text} == {value}"
        if variable.type == "real":
            low, high = round(value - rng.random() - 0.01, 3), round(value + rng.random() + 0.01, 3)
            return rng.choice([f"{text} > {low}", f"{text} <= {high}", f"({text} > {low}) & ({text} <= {high})"])
        state = rng.choice(variable.states)
        forms = [f"{text} == {value!r}"] * 4 + [f"{text} != {state!r}", f"{text}.isin({[value, state]})"]
        if variable.type == "whole":
            forms += [f"{text} > {value - 1}", f"{text} <= {value}"]
        return rng.choice(forms)

    def intervene(self):
        self.tell(f".do({self.step()})")

    def part(self, variable, text):
        if not variable.size:
            return text
        can_add = (
            variable.type in ("whole", "real")
            and not (variable.process and variable.is_guarded)
            and self.rng.random() < 0.25
        )
        return f"{text}.sum()" if can_add else f"{text}[{self.rng.randrange(variable.size)}]"

    def elsewhere(self, variable, depth=1):
        """A variable in the current world, the actual one, or one that is built on the current one."""
        text, chance = f"v({variable.name!r})", self.rng.random()
        if chance < 0.15 and self.has_actual:
            return f"{text}.actual"
        for _ in range(self.rng.choice([1, 1, 2]) if chance < 0.55 else 0):
            text += f".do({self.step(depth)})"
        return text

    def quantity(self):
        variable = self.rng.choice(self.variables + self.variables[-2:])
        return self.part(variable, self.elsewhere(variable)), variable

    def asked(self):
        """A quantity to ask about, and its type. Now and then it has no value for some units."""
        rng, (text, variable) = self.rng, self.quantity()
        if variable.type in ("whole", "real") and rng.random() < 0.3:
            other = f"v({variable.name!r}).do({self.step()})"
            text = f"({text} - {self.part(variable, other)})"
        if rng.random() < 0.1:
            text = f"({text} + 0).do({self.step()})" if variable.type in ("whole", "real") else text
        if variable.is_guarded and rng.random() < 0.9:
            text = f"bf.where({text}.exists, {text}, {variable.states[0]!r})"
        return text, variable

    def ancestors(self, name):
        found, waiting = set(), [name]
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += self.reads.get(name, ())
        return found

    def source_for(self, target):
        """A variable that the target may come to read with no cycle, and a value of it."""
        is_earlier = self.variables[: self.variables.index(target)]
        # The interpreter measures in the program's order, and runs a process after all that it reads.
        among = is_earlier if self.family == "general" or target.process else self.variables
        found = [one for one in among if not one.is_guarded and target.name not in self.ancestors(one.name)]
        if not found:
            return None, None
        source = self.rng.choice(found)
        self.reads[target.name].add(source.name)
        return source, self.part(source, f"v({source.name!r})")

    def step(self, depth=1):
        rng = self.rng
        if self.inputs and rng.random() < 0.15:
            name = rng.choice(self.inputs)
            return braces({name: rng.choice(["0.75", f"v({name!r}) * 0.5"])})
        targets = rng.sample(self.variables, rng.choice([1, 1, 2]))
        self.touched |= {target.name for target in targets}
        return ", ".join(self.on_path(one, depth) if one.process else self.setting(one, depth) for one in targets)

    def setting(self, target, depth):
        rng = self.rng
        if rng.random() < 0.15 and (selector := self.selector(target)):
            return f"{selector}.to({rng.choice(['0', '1', 'bf.Bernoulli(0.5)'])})"
        if target.size and rng.random() < 0.5:
            value = rng.choice([repr(rng.choice(target.states)), self.random_law(target)])
            return f"v({target.name!r})[{rng.randrange(2)}].to({value})"
        return braces({target.name: self.value(target, depth)})

    def selector(self, target):
        pattern, law = "*", target.law
        if "." in target.name:
            pattern = self.rng.choice([f"{target.name[:3]}*".replace("g.v", "g."), f"*.{target.name[-2:]}"])
            law = None
        elif law not in ("Bernoulli", "Normal") or any(one.is_mixed or one.process for one in self.variables):
            return None
        self.touched |= set(self.reads)
        return f"bf.select({pattern!r}, law=bf.{law})" if law else f"bf.select({pattern!r})"

    def random_law(self, target):
        if target.type == "real":
            return "bf.Normal(0.5, 1.5)"
        return f"bf.Choice({dict(zip(self.rng.sample(target.states, 2), (1, 3), strict=True))})"

    def value(self, target, depth):
        rng, own = self.rng, f"v({target.name!r})"
        first, second = map(repr, rng.sample(target.states, 2))
        kind = rng.choice(["set", "set", "hold", "nested", "own", "policy", "randomise", "slip", "mechanism"])
        if kind == "hold" and self.has_actual:
            return f"{own}.actual"
        if kind == "nested" and depth:
            return f"{own}.do({self.step(depth - 1)})"
        if kind == "own" and target.type in ("whole", "real"):
            return rng.choice([f"{own} + 1", f"2 * {own}", f"1 - {own}"])
        if kind == "own":
            return f"bf.where({own} == {second}, {first}, {own})"
        if kind == "randomise":
            return self.random_law(target)
        if kind == "slip":
            return f"bf.where(slip == 1, {first}, {own})"
        source, read = self.source_for(target) if kind in ("policy", "mechanism") else (None, None)
        if source and kind == "mechanism" and target.law and not target.size and not target.is_mixed:
            law = Writer(rng, self.family, [Local("parent", source.type)]).law(target.law)
            return f"bf.mechanism(lambda parent: {law}, {read})"
        if source and source.type != "real":
            return f"bf.where({read} == {source.states[1]!r}, {first}, {second})"
        if source and target.type == "real":
            return f"0.5 * {read} + 1"
        return first

    def on_path(self, target, depth):
        rng, own = self.rng, f"v({target.name!r})"
        state, time = repr(rng.choice(target.states)), rng.randrange(target.size)
        values = [state, state, self.random_law(target)] + [f"{own} + 1"] * (target.type != "label")
        values += ["v('m.n') % 2"] * (target.type != "label")
        setting = braces({target.name: rng.choice(values[:2] + values[3:] if target.size > 4 else values)})
        forms = [f"bf.at({time}, {setting})"] * 2 + [f"bf.between({time}, {time + 2}, {setting})", setting]
        forms += [f"{own}[{time}].to({state})", str({target.name: rng.choices(target.states, k=target.size)})]
        forms += [braces({target.name: f"{own}.actual"})] * self.has_actual
        if target.is_state:
            forms.append(f"bf.when(v('m.n') > {rng.randrange(2)}, {setting}, repeat={rng.choice([1, True])})")
        if depth and rng.random() < 0.1:
            return braces({target.name: f"{own}.do({self.step(depth - 1)})"})
        return rng.choice(forms)

    def causal_law(self):
        """The name of a law that holds in every unit, and an event that says so."""
        rng = self.rng
        cause, middle, effect = sorted(rng.choices(self.variables, k=3), key=self.variables.index)
        x, m, y = (f"v({one.name!r})" for one in (cause, middle, effect))
        state = repr(rng.choice(cause.states))
        setting = braces({cause.name: state})
        laws = {"composition": (f"{y}.do({setting}, {{{middle.name!r}: {m}.do({setting})}})", f"{y}.do({setting})")}
        if not cause.size and cause.type != "real" and not (effect.process and effect.is_guarded):
            is_so = f"bf.where({x}.exists, {x} == {state}, True)"
            laws["consistency"] = f"bf.where({is_so}, {y}.do({setting}), {y})", y
        if effect.name not in self.ancestors(cause.name):
            laws["non-descendants"] = f"{x}.do({braces({effect.name: repr(effect.states[0])})})", x
        name = rng.choice(list(laws))
        (first, second), compared = laws[name], cause if name == "non-descendants" else effect
        if compared.process and compared.is_guarded:
            first, second = (f"({text})[{compared.size - 1}]" for text in (first, second))
        same = f"abs({first} - {second}) <= 1e-9" if compared.type == "real" else f"{first} == {second}"
        same = f"np.all({same})" if compared.size else same
        return name, f"bf.where({second}.exists, {same}, ~{first}.exists)"
