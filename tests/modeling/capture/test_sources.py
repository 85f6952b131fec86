"""Where a function's source comes from: notebooks, edited files, or nowhere."""

import linecache
import subprocess
import sys

import pytest
from modeling.capture.programs import imported

import butfor as bf

MODEL = """\
import butfor as bf

@bf.model
def model():
    coin = bf.sample("coin", bf.Bernoulli(0.25))
    bf.define("prize", 8 if coin else 0)
"""


def run_python(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()


def test_notebook_cells_are_read_and_can_be_redefined(tmp_path):
    cells = [
        "%precision 3\n" + MODEL,
        "first = model",
        MODEL.replace("8 if coin else 0", "prize(coin)"),
        "%%capture\ndef prize(coin):\n    return 4 if coin else 0",
        "print(float(first.mean('prize')), float(model.mean('prize')))",
        "def prize(coin):\n    return 12 if coin else 0\n%precision 4",
        "print(float(model.mean('prize')), float(bf.model(model).mean('prize')))",
    ]
    printed = run_python(
        f"import os; os.environ['IPYTHONDIR'] = {str(tmp_path)!r}\n"
        "from IPython.core.interactiveshell import InteractiveShell\n"
        f"for cell in {cells!r}: InteractiveShell.instance().run_cell(cell).raise_error()"
    )
    means = [float(word) for line in printed if not line.startswith("Out") for word in line.split()]
    assert means == pytest.approx([2, 1, 3, 3], rel=1e-12)


def test_python_dash_c_reads_a_model_and_changes_no_global_state():
    printed = run_python(
        """
import random, sys, warnings
import butfor as bf
print("jax" in sys.modules)
import jax, jax.numpy as jnp, numpy as np, numpyro
model = bf.model(lambda: bf.define("y", jnp.where(bf.sample("x", bf.Bernoulli(0.25)), 8, 0)))
def state():
    hooks = sys.excepthook, sys.gettrace(), sys.getrecursionlimit()
    return hooks, dict(jax.config.values), np.geterr(), random.getstate(), np.random.get_state()[1].tolist()
before = state()
print(float(model.mean("y")), state() == before, jnp.ones(1).dtype)
"""
    )
    assert printed == ["False", "2.0 True float32"]


def without_source(expression):
    names = {}
    exec(compile(f"import jax.numpy as jnp\ndef function(k): return {expression}", "<no source>", "exec"), names)
    return bf.model(lambda: bf.define("y", names["function"](bf.sample("k", bf.Choice(range(4))))))


@pytest.mark.parametrize(
    ("expression", "mean"),
    [("2 * k + 1", 4), ("(k > 2) | (k < 1)", 0.5), ("1 * (k > 0) + (k > 1)", 1.25), ("jnp.arange(4)[k - 4]", 1.5)],
)
def test_a_function_without_source_is_traced_as_it_is(expression, mean):
    assert float(without_source(expression).mean("y")) == pytest.approx(mean)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("(k > 0) + (k > 1)", "Random Booleans are added"),
        ("jnp.arange(3)[k]", "out of range"),
        ("jnp.ones((4, 2))[k, k]", "out of range"),
        ("1 if k else 0", "source is not available"),
    ],
)
def test_a_function_without_source_never_takes_the_meaning_of_jax(expression, message):
    with pytest.raises(bf.ButforError, match=message) as caught:
        without_source(expression).mean("y")
    assert caught.value.place[:2] == ("<no source>", 2)


@pytest.mark.parametrize(
    "change",
    [
        ("8 if", "9 if"),
        ("8 if coin else 0", "0 if coin else 8"),
        ("if coin", "if not coin"),
        ('"prize"', '"other"'),
        ("8 if", "-8 if"),
        ("@bf.model", "\n@bf.model"),
    ],
)
def test_a_file_edited_after_import_is_refused(change, tmp_path):
    path = tmp_path / "edited.py"
    module = imported(path, MODEL)
    path.write_text(MODEL.replace(*change))
    linecache.checkcache(str(path))
    with pytest.raises(bf.ButforError, match="has changed since it was imported"):
        module.model.mean("prize")


def test_an_edit_below_the_function_does_no_harm(tmp_path):
    module = imported(tmp_path / "extended.py", MODEL)
    (tmp_path / "extended.py").write_text(MODEL + "\n\nprint(model)\n")
    assert float(module.model.mean("prize")) == 2


def test_lambdas_on_one_line_are_told_apart():
    first, second = (lambda k: 1 if k else 2), (lambda k: 2 if k else 1)

    @bf.model
    def both():
        coin = bf.sample("coin", bf.Bernoulli(0.25))
        bf.define("y", 10 * first(coin) + second(coin))

    assert float(both.mean("y")) == pytest.approx(0.25 * 12 + 0.75 * 21)
