"""Time differential equations beside Diffrax, and show that compiling steps does not grow with their number.

    python benchmarks/dynamics.py [--peers PYTHON_WITH_DIFFRAX] [--only sir seir steps]

Diffrax solves the whole batch at once, with a shared step and a max norm, which is its fastest way. Both sides have
the same relative tolerance and number of units. Each runs in a process of its own.
"""

import argparse
import json
import subprocess
import sys
import time

import numpy as np

UNITS, GROUPS = 16_384, 10
TIMES = np.arange(120) / 10
CONTACTS = 0.6 ** np.abs(np.subtract.outer(np.arange(GROUPS), np.arange(GROUPS)))
INITIAL = {
    "sir": {"S": 99.0, "I": 1.0, "R": 0.0},
    "seir": {"S": np.full(GROUPS, 29.0), "E": np.zeros(GROUPS), "I": np.ones(GROUPS), "R": np.zeros(GROUPS)},
}


def rates(system, state, beta):
    if system == "sir":
        infections = beta * state["S"] * state["I"]
        return {"S": -infections, "I": infections - 0.5 * state["I"], "R": 0.5 * state["I"]}
    infections = beta * state["S"] * (CONTACTS @ state["I"])
    onsets, recoveries = 2 * state["E"], 0.5 * state["I"]
    return {"S": -infections, "E": infections - onsets, "I": onsets - recoveries, "R": recoveries}


def with_butfor(system):
    import butfor as bf

    @bf.model
    def epidemic():
        beta = bf.sample("beta", bf.Uniform(0.02, 0.04)) * bf.covariate("contact")
        path = bf.ode("p", lambda t, state: rates(system, state, beta), initial=INITIAL[system], times=TIMES)
        bf.define("peak", path["I"].reshape(len(TIMES), -1).sum(axis=1).max())

    return lambda contact: epidemic.do(contact=contact).mean("peak", samples=UNITS).value


def with_diffrax(system):
    import diffrax
    import jax
    import jax.numpy as jnp
    import optimistix

    jax.config.update("jax_enable_x64", True)
    start = {key: np.multiply.outer(value, np.ones(UNITS)) for key, value in INITIAL[system].items()}
    term = diffrax.ODETerm(lambda t, state, beta: rates(system, state, beta))
    options = {
        "stepsize_controller": diffrax.PIDController(rtol=1e-6, atol=1e-8, norm=optimistix.max_norm),
        "saveat": diffrax.SaveAt(ts=TIMES, fn=lambda t, state, beta: state["I"].reshape(-1, UNITS).sum(axis=0)),
    }

    @jax.jit
    def peak(contact):
        beta = contact * (0.02 + 0.02 * (jnp.arange(UNITS) + 0.5) / UNITS)
        return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, TIMES[-1], None, start, beta, **options).ys.max(0).mean()

    return lambda contact: float(peak(contact))


def with_steps(length):
    import butfor as bf

    @bf.model
    def walk():
        def step(t, state):
            return {"x": 0.9 * state["x"] + bf.sample("shock", bf.Normal(0, 1))}

        bf.steps("p", step, initial={"x": 0.0}, length=int(length))

    data = np.append(0.0, np.random.default_rng(0).normal(size=int(length)))
    return lambda dose: walk.given({"p.x": data * dose}).do(bf.at(3, {"p.x": dose})).mean("p.x").value[-1]


def work(library, subject):
    started = time.perf_counter()
    ask = {"butfor": with_butfor, "diffrax": with_diffrax, "steps": with_steps}[library](subject)
    ask(1.0)
    first, warm = time.perf_counter() - started, []
    for value in (0.9, 1.1, 1.2):
        started = time.perf_counter()
        answer = ask(value)
        warm.append(time.perf_counter() - started)
    print(json.dumps([first, min(warm), float(answer)]))


def measure(python, library, subject):
    output = subprocess.run([python, __file__, "--work", library, subject], capture_output=True, text=True, check=True)
    first, warm, answer = json.loads(output.stdout)
    print(f"{library:<8}{subject:>6}   first answer {first:6.2f} s   warm {warm:7.3f} s   answer {answer:.4f}")
    return answer


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--peers", metavar="PYTHON", default=sys.executable)
    parser.add_argument("--only", nargs="+", choices=[*INITIAL, "steps"], default=[*INITIAL, "steps"])
    parser.add_argument("--work", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return work(*options.work)
    for row in options.only:
        if row == "steps":
            for length in ("100", "10000"):
                measure(sys.executable, "steps", length)
        elif not np.isclose(measure(sys.executable, "butfor", row), measure(options.peers, "diffrax", row), rtol=1e-3):
            sys.exit(f"The answers for {row} differ.")


if __name__ == "__main__":
    main()
