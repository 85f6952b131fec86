"""Why did the epidemic overshoot: was it the lockdown, or the masks?

Each policy alone makes a large overshoot likely, so taking either away changes little, and comparing policies cannot
tell them apart. An explanation can, as it also holds some of what lies between as it really was. The problem comes
from a tutorial of ChiRho's.
"""

from pathlib import Path

import numpy as np

import butfor as bf


@bf.model
def epidemic():
    beta = bf.sample("beta", bf.Beta(18, 600))
    gamma = bf.sample("gamma", bf.Beta(1600, 1600))
    lockdown = bf.sample("lockdown", bf.Bernoulli(0.5))
    mask = bf.sample("mask", bf.Bernoulli(0.5))
    by_lockdown = bf.define("lockdown_efficiency", 0.6 * lockdown)
    by_mask = bf.define("mask_efficiency", (0.1 if lockdown else 0.45) * mask)  # masks add little to a lockdown
    jointly = min(by_lockdown + by_mask, 0.95)

    def flow(t, state):
        infections = (1 - state["damping"]) * beta * state["S"] * state["I"]
        recoveries = gamma * state["I"]
        return {"S": -infections, "I": infections - recoveries, "R": recoveries}

    start = {"S": 99.0, "I": 1.0, "R": 0.0, "damping": 0.0}
    policies = [bf.at(1.0, {"damping": by_lockdown}), bf.at(1.5, {"damping": jointly})]
    path = bf.ode("sir", flow, initial=start, times=np.arange(120) / 10, events=policies)
    overshoot = bf.define("overshoot", path["S"][np.argmax(path["I"])] - path["S"][-1])  # infected after the peak
    bf.define("too_high", overshoot > 24)


if __name__ == "__main__":
    for lockdown in (0, 1):
        for mask in (0, 1):
            print(f"lockdown={lockdown}, mask={mask}:", epidemic.do(lockdown=lockdown, mask=mask).prob("too_high"))

    why = epidemic.given(lockdown=1, mask=1).explain(
        "too_high", suspects=["lockdown", "mask"], witnesses=["lockdown_efficiency", "mask_efficiency"], hold=0.7
    )
    print(f"\n{why}\n")
    print("Without the lockdown, masks would have worked harder. That hides its part until they are held:")
    print(why.score("lockdown", held=[]))
    print(why.score("lockdown", held=["mask_efficiency"]))

    pictures = Path("pictures")
    pictures.mkdir(exist_ok=True)
    why.plot(path=pictures / "epidemic-scores.png")
    free = {"lockdown_efficiency": False}
    why.plot_worlds(
        "overshoot", cause="lockdown", by="mask_efficiency", held=free, path=pictures / "epidemic-worlds.png"
    )
    paired = why.draw(8000, "overshoot", cause="lockdown", held=free)
    paired.plot("necessity", "sufficiency", path=pictures / "epidemic-joint.png")
    print(f"\nPictures are in {pictures.resolve()}")
