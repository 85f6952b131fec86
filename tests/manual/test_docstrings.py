import doctest
import importlib
import inspect
import re
from pathlib import Path

import pytest

import butfor as bf
from scripts import reference

SOURCE = Path(bf.__file__).parent
WITH_EXAMPLES = [path for path in sorted(SOURCE.rglob("*.py")) if ">>> " in path.read_text(encoding="utf-8")]


@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda path: path.stem)
def test_the_examples_in_docstrings(path):
    module = importlib.import_module(".".join(path.relative_to(SOURCE.parent).with_suffix("").parts))
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed


def test_the_reference_is_current():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.page(), "Run `python -m scripts.reference`."


def test_every_public_name_and_method_of_a_model_has_a_docstring():
    methods = [member for name, member in inspect.getmembers(bf.Model) if not name.startswith("_")]
    things = [getattr(bf, name) for name in bf.__all__]
    assert [thing for thing in [*things, *methods] if not thing.__doc__ and not repr(thing).startswith("bf.")] == []


def test_type_checkers_see_the_same_names():
    stub = (SOURCE / "__init__.pyi").read_text(encoding="utf-8")
    assert sorted(re.findall(r" as (\w+)", stub)) == bf.__all__
