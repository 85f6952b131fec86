"""Times a speaker and a listener, 100 words by 100 things and five levels deep, beside memo.

    python benchmarks/agents.py [--peers PATH_TO_PYTHON_WITH_MEMO]

Each warm call has a new rationality. Both answers are checked against a plain NumPy recursion.
"""

import argparse
import importlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SIZE, DEPTH = 100, 5
LEXICON = np.maximum(np.random.default_rng(0).random((SIZE, SIZE)) < 0.2, np.eye(SIZE))  # by word and thing


def by_hand(rationality):
    listener = np.zeros((SIZE, SIZE))
    for _ in range(DEPTH + 1):
        speaker = LEXICON * np.exp(rationality * listener)
        speaker /= speaker.sum(axis=0)
        listener = speaker / speaker.sum(axis=1, keepdims=True)
    return listener


def with_butfor():
    import butfor as bf

    @bf.model
    def talk(level):
        rationality = bf.covariate("rationality")
        thing = bf.sample("thing", bf.Choice(range(SIZE)))
        belief = talk(level - 1).do(rationality=rationality).table("thing", by="word")[thing, :] if level else 0
        bf.sample("word", bf.Choice(range(SIZE), LEXICON.T[thing] * np.exp(rationality * belief)))

    return lambda rationality: talk(DEPTH).do(rationality=rationality).table("thing", by="word").values.T


# memo's syntax needs Python 3.12 and is not for linters, so it is kept as text and imported from a file.
MEMO = """
import jax, jax.numpy as jnp
from memo import memo
from __main__ import LEXICON

W = T = jnp.arange(len(LEXICON))
lexicon = jnp.asarray(LEXICON)
true = jax.jit(lambda w, t: lexicon[w, t])

@memo
def hear[w: W, t: T](beta, level):
    listener: thinks[
        speaker: given(t in T, wpp=1),
        speaker: chooses(w in W, wpp=true(w, t) * (1 if level == 0 else exp(beta * hear[w, t](beta, level - 1)))),
    ]
    listener: observes[speaker.w] is w
    listener: knows(t)
    return listener[Pr[speaker.t == t]]
"""


def with_memo():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "memo_talk.py").write_text(MEMO)
        sys.path.insert(0, folder)
        hear = importlib.import_module("memo_talk").hear
    return lambda rationality: np.asarray(hear(rationality, DEPTH))


def measure(name):
    ask = {"butfor": with_butfor, "memo": with_memo}[name]()
    times = []
    for rationality in np.random.default_rng(1).uniform(0.5, 3, 200).tolist():
        start = time.perf_counter()
        answer = ask(rationality)
        times.append(time.perf_counter() - start)
        assert np.abs(answer - by_hand(rationality)).max() < 1e-5
    print(times[0], statistics.median(times[1:]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", help="a Python that has memo")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(options.measure)
    for name, python in (("butfor", sys.executable), ("memo", options.peers)):
        if python:
            first, warm = map(float, subprocess.check_output([python, __file__, "--measure", name]).split())
            print(f"{name:<8} first call {first:.2f} s, warm {1e3 * warm:.2f} ms")


if __name__ == "__main__":
    main()
