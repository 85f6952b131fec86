"""An epidemic under two policies, whose overshoot depends on them in a way that no single comparison shows."""

import jax.numpy as jnp
import numpy as np

import butfor as bf

TIMES = np.arange(120) / 10


@bf.model
def epidemic():
    beta = bf.sample("beta", bf.Beta(18, 600))
    gamma = bf.sample("gamma", bf.Beta(1600, 1600))
    lockdown = bf.sample("lockdown", bf.Bernoulli(0.5))
    mask = bf.sample("mask", bf.Bernoulli(0.5))
    by_lockdown = bf.define("lockdown_efficiency", 0.6 * lockdown)
    by_mask = bf.define("mask_efficiency", (0.1 if lockdown else 0.45) * mask)
    jointly = bf.define("joint_efficiency", min(by_lockdown + by_mask, 0.95))

    def flow(t, state):
        infections = (1 - state["damping"]) * beta * state["S"] * state["I"]
        recoveries = gamma * state["I"]
        return {"S": -infections, "I": infections - recoveries, "R": recoveries}

    path = bf.ode(
        "sir",
        flow,
        initial={"S": 99.0, "I": 1.0, "R": 0.0, "damping": 0.0},
        times=TIMES,
        events=[bf.at(1.0, {"damping": by_lockdown}), bf.at(1.5, {"damping": jointly})],
    )
    overshoot = bf.define("overshoot", path["S"][jnp.argmax(path["I"])] - path["S"][-1])
    bf.define("too_high", overshoot > 24)
