"""A dependency that cannot be imported is the installation's fault, and a user's own import is theirs."""

import os
import pickle
import subprocess
import sys

import pytest

import butfor as bf

MODEL = """\
{}
import butfor as bf

@bf.model
def coin():
    bf.sample("heads", bf.Bernoulli(0.5))
"""


@pytest.fixture
def stub(tmp_path, monkeypatch):
    """Put a module in place of an installed one."""

    def put(name, source):
        (tmp_path / f"{name}.py").write_text(source, encoding="utf-8")
        monkeypatch.delitem(sys.modules, name, raising=False)
        monkeypatch.syspath_prepend(tmp_path)

    return put


def refusal(call):
    with pytest.raises(bf.ButforError) as caught:
        call()
    return caught.value


@pytest.mark.parametrize("source", ["import a_missing_part", "raise KeyError('old')", "None.gone", "1 / 0"])
@pytest.mark.parametrize("in_branch", [False, True])
def test_a_dependency_that_fails_while_a_model_is_read(stub, source, in_branch):
    stub("optimistix", source)

    @bf.model
    def model():
        heads = bf.sample("heads", bf.Bernoulli(0.5))
        if heads if in_branch else True:
            import optimistix  # noqa: F401

    error = refusal(lambda: model.mean("heads"))
    assert "installation is broken: the package optimistix " in str(error)
    assert error.place is None and isinstance(error, ImportError)
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


@pytest.mark.parametrize("source", ["raise RuntimeError('mismatch')", "def (", "", "import a_missing_part"])
def test_a_lazy_import_behind_a_method(tmp_path, source):
    (tmp_path / "matplotlib.py").write_text(source, encoding="utf-8")
    command = [sys.executable, "-c", "import butfor as bf; bf.Graph('a -> b').plot()"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "installation is broken: the package matplotlib " in result.stderr.splitlines()[-2]


@pytest.mark.parametrize(
    "statement", ["import no_such_module", "import my_helpers", "from jax import no_such_name", "import jax.no_such"]
)
def test_a_users_own_import_is_theirs(stub, statement):
    stub("my_helpers", "import numpy\nnumpy.zeros('many')")
    stub("my_model", f"def model():\n    {statement}\n")
    error = refusal(lambda: bf.model(__import__("my_model").model).variables)
    del sys.modules["my_model"]
    assert "installation" not in str(error) and os.path.basename(error.place.file).startswith("my_")


@pytest.mark.parametrize("first_line", ["", "import numpyro.distributions"])
def test_the_command_does_not_blame_the_models_file(tmp_path, first_line):
    (tmp_path / "numpyro.py").write_text("from jax import a_name_that_was_removed\n", encoding="utf-8")
    (tmp_path / "coins.py").write_text(MODEL.format(first_line), encoding="utf-8")
    command = [sys.executable, "-m", "butfor", "show", "coins.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1 and "installation is broken: the package numpyro " in result.stderr
    assert "coins.py" not in result.stderr and "Traceback" not in result.stderr
