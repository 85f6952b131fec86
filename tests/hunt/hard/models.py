"""A model is a dict from names to distributions, or to formulas for defined variables. This writes it and runs it."""

import math
from dataclasses import dataclass

import numpy as np

from hunt.hard.laws import Branch, evaluate


@dataclass(frozen=True)
class Question:
    quantity: str  # reads the same for butfor's symbols and for NumPy's arrays
    kinks: tuple = ()  # formulas at whose zeros the quantity has a step or a kink
    is_event: bool = False
    action: tuple = ()  # for a counterfactual, a name and the formula that it is set to


def source(model):
    lines = ["@bf.model", "def model():"]
    for name, law in model.items():
        if isinstance(law, Branch):
            test = law.name if law.level is None else f"{law.name} > {law.level}"
            lines += [f"    if {test}:", f"        {name} = bf.sample({name!r}, {law.then})"]
            lines += ["    else:", f"        {name} = bf.sample({name!r}, {law.otherwise})"]
        else:
            lines.append(f"    {name} = bf.{'define' if isinstance(law, str) else 'sample'}({name!r}, {law})")
    return "\n".join([*lines, *(f"{name} = bf.variable({name!r})" for name in model), ""])


def simulate(model, count, action=(), wide=0.5):
    """Weighted units, with a share `wide` of each noise spread over the far tails. Every call has the same noise."""
    rng, world, weights = np.random.default_rng(0), {}, np.ones(count)
    for name, law in model.items():
        if isinstance(law, str):
            world[name] = evaluate(law, world)
        else:
            scores = np.where(rng.random(count) < wide, rng.uniform(-9.5, 9.5, count), rng.normal(size=count))
            weights /= 1 - wide + wide / 19 * math.sqrt(2 * math.pi) * np.exp(scores**2 / 2)
            world[name] = law.draw(world, scores)
        if name in action[:1]:
            world[name] = evaluate(action[1], world) + np.zeros(count)
    return world, weights / weights.sum()
