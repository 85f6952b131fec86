import doctest
import importlib
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import butfor as bf
from scripts import reference

SOURCE = Path(bf.__file__).parent
WITH_EXAMPLES = [path for path in sorted(SOURCE.rglob("*.py")) if ">>> " in path.read_text(encoding="utf-8")]
PUBLIC = {name: getattr(bf, name) for name in bf.__all__}
FUNCTIONS = {name: thing for name, thing in PUBLIC.items() if inspect.isfunction(thing)}
MEMBERS = {f"Model.{name}": member for name, member in inspect.getmembers(bf.Model) if not name.startswith("_")}
DOCUMENTED = FUNCTIONS | MEMBERS


@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda path: path.relative_to(SOURCE).as_posix())
def test_the_examples_in_docstrings(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parts = path.relative_to(SOURCE.parent).with_suffix("").parts
    module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
    runner = doctest.DocTestRunner(verbose=False)
    for test in doctest.DocTestFinder().find(module):
        if "Examples" in reference.sections(inspect.cleandoc(test.docstring)):  # a user has none of the module's names
            test.globs = {"bf": bf, "np": np}
        runner.run(test)
    assert runner.tries == path.read_text(encoding="utf-8").count(">>> ")
    assert not runner.failures


@pytest.mark.parametrize("name", DOCUMENTED)
def test_a_docstring_has_each_parameter_and_an_example(name):
    thing = DOCUMENTED[name]
    sections = reference.sections(inspect.getdoc(thing))
    assert sections[""] and ">>> " in sections["Examples"]
    if inspect.isfunction(thing):
        signature = inspect.signature(thing)
        described = [one for entry in reference.entries(sections.get("Parameters", "")) for one in entry.names]
        assert sorted(one.lstrip("*") for one in described) == sorted(set(signature.parameters) - {"self"})
        assert ("Returns" in sections) == (signature.return_annotation not in (None, "None"))


def test_the_reference_is_current():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.page(), "Run `python -m scripts.reference`."


def test_every_public_name_has_a_docstring():
    assert [name for name, thing in PUBLIC.items() if not thing.__doc__ and not repr(thing).startswith("bf.")] == []


def test_type_checkers_see_the_same_names():
    stub = (SOURCE / "__init__.pyi").read_text(encoding="utf-8")
    assert sorted(re.findall(r" as (\w+)", stub)) == bf.__all__
