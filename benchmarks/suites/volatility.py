"""Stochastic volatility beside NumPyro: a fit, the hidden path, and that path had ten days brought no shock.

NumPyro samples the shocks, which is its quicker form, and the counterfactual is written by hand from its draws. Both
average equally many paths.
"""

import numpy as np

from benchmarks.rows import Ratio, Row, Suite

CHAINS, DRAWS, DAYS, CALM = 4, 1000, 500, (100, 110)


def simulate(random):
    levels = [-1.0]
    for shock in random.normal(0, 0.25, DAYS):
        levels.append(-1 + 0.95 * (levels[-1] + 1) + shock)
    return random.normal(0, np.exp(np.array(levels[1:]) / 2))


def with_butfor(clock):
    import butfor as bf

    @bf.model
    def market():
        mean, keep = bf.parameter("mean", bf.Normal(0, 2)), bf.parameter("keep", bf.Beta(20, 1.5))
        scale = bf.parameter("scale", bf.HalfNormal(0.5))

        def step(t, state):
            level = mean + keep * (state["level"] - mean) + scale * bf.sample("shock", bf.Normal(0, 1))
            bf.sample("change", bf.Normal(0, np.exp(level / 2)))
            return {"level": level}

        first = bf.sample("first", bf.Normal(mean, scale / np.sqrt(1 - keep**2)))
        bf.steps("p", step, initial={"level": first}, length=DAYS)

    def answer(changes, seed):
        seen = market.fit({"p.change": [changes]}, chains=CHAINS, draws=DRAWS, seed=seed).given({"p.change": changes})
        worlds = seen, seen.do(bf.between(*CALM, {"p.shock": 0}))
        return [world.mean("p.level", samples=CHAINS * DRAWS).value[1:] for world in worlds]

    answering(clock, answer)


def with_numpyro(clock):
    import numpyro

    numpyro.set_host_device_count(CHAINS)
    import jax
    import numpyro.distributions as dist

    def levels(mean, keep, scale, first, shocks):
        start = mean + scale / (1 - keep**2) ** 0.5 * first
        return jax.lax.scan(lambda level, shock: (mean + keep * (level - mean) + scale * shock,) * 2, start, shocks)[1]

    def market(changes):
        priors = {"mean": dist.Normal(0, 2), "keep": dist.Beta(20, 1.5), "scale": dist.HalfNormal(0.5)}
        priors |= {"first": dist.Normal(), "shocks": dist.Normal().expand([DAYS])}
        path = levels(**{name: numpyro.sample(name, prior) for name, prior in priors.items()})
        numpyro.sample("changes", dist.Normal(0, jax.numpy.exp(path / 2)), obs=changes)

    def answer(changes, seed):
        options = {"num_warmup": 500, "num_samples": DRAWS, "num_chains": CHAINS, "progress_bar": False}
        sampler = numpyro.infer.MCMC(numpyro.infer.NUTS(market), **options)
        sampler.run(jax.random.key(seed), changes)
        clock.record(note=f"{sampler.get_extra_fields()['diverging'].sum()} divergences")
        draws = sampler.get_samples()
        calm = draws | {"shocks": draws["shocks"].at[:, slice(*CALM)].set(0)}
        return [np.asarray(jax.vmap(levels)(**own).mean(axis=0)) for own in (draws, calm)]

    answering(clock, answer)


def answering(clock, answer):
    for turn in clock:
        changes = simulate(clock.random)
        with clock:
            actual, calm = answer(changes, turn)
        clock.record(answer=[float(path[day]) for path in (actual, calm) for day in (50, CALM[1], 400)])


SUITE = Suite(
    "Nonlinear hidden paths",
    [
        Row(
            "volatility",
            "stochastic volatility of 500 steps: a fit, the path and one counterfactual",
            with_butfor,
            peers={"NumPyro": with_numpyro},
            goals=[Ratio("process", 2)],
            tolerance=0.08,
            figure="process",
            calls=1,
            patience=90,
            peer_patience=90,
        )
    ],
)
