"""Times the core: a first answer, recompiling, throughput, memory, and growth with the size of the model.

python benchmarks/core.py
"""

import resource
import statistics
import subprocess
import sys
import time

import butfor as bf


@bf.model
def ladder():
    z = bf.sample("z", bf.Normal(0, 1))
    x = bf.sample("x", bf.Normal(z, 1))
    bf.sample("y", bf.Normal(x + z, 1))


def normal_chain(length):
    value = 0.0
    for step in range(length):
        value = bf.sample(f"x{step}", bf.Normal(0.9 * value if value > 0 else 0.5 * value, 1))


def bit_chain(length):
    value = 1
    for step in range(length):
        value = bf.sample(f"x{step}", bf.Bernoulli(0.99 if value else 0.01))


def counterfactual(seen=1.0, dose=2.0, **options):
    """The mean of y + z, had x been `dose`. Alone, y would be the same in every sample."""
    y, z = bf.variables("y z")
    answer = ladder.given(x=seen, y=2.5).do(x=dose).mean(y + z, **options)
    assert abs(answer.value - (2.5 - seen + dose + 2.5 / 3)) < 5 * answer.stderr, answer
    return answer


def timed(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def in_new_process(samples):
    """Seconds and peak megabytes of a process that asks one question."""
    seconds, output = timed(lambda: subprocess.check_output([sys.executable, __file__, str(samples)], text=True))
    return seconds, float(output)


def compilations(function):
    import jax.monitoring

    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    function()
    return sum(name.endswith("backend_compile_duration") for name in events)


def main():
    print(f"counterfactual, whole process  {statistics.median(in_new_process(0)[0] for _ in range(5)):.2f} s")
    for millions in (1, 10, 100):
        print(f"peak memory, {millions:>3} million samples {in_new_process(millions * 10**6)[1]:.0f} MB")

    first = compilations(lambda: counterfactual(samples=10**6))
    values = [(0.0, 1.0), (1.0, 0.0), (-3.0, 2.5), (2.5, 7.0)]
    again = compilations(lambda: [counterfactual(*pair, samples=count) for pair in values for count in (None, 10**6)])
    print(f"compilations                   {first} at first, {again} for new values")
    print(
        f"default question, warm         {1e3 * statistics.median(timed(counterfactual)[0] for _ in range(21)):.1f} ms"
    )
    for name, ask in (
        ("counterfactual", counterfactual),
        ("no evidence", lambda **options: ladder.mean("y", **options)),
    ):
        ask(samples=10**6)
        seconds, answer = timed(lambda ask=ask: ask(samples=10**8))
        print(f"throughput, {name:<19}{answer.samples / seconds / 1e6:.0f} million samples a second")

    for function in (normal_chain, bit_chain):
        for length in (100, 1000):
            chain = bf.model(function)(length)
            reading, _ = timed(lambda chain=chain: chain.variables)
            asking, answer = timed(lambda chain=chain, last=f"x{length - 1}": chain.do(x0=1).mean(last))
            print(f"{function.__name__} of {length:<5} read {reading:.2f} s, answer {asking:.2f} s ({answer.method})")


if __name__ == "__main__" and len(sys.argv) > 1:
    counterfactual(samples=int(sys.argv[1]) or None)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
elif __name__ == "__main__":
    main()
