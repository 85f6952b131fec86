"""Opening the model that a command line names."""

from __future__ import annotations

import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer

import butfor as bf
from butfor.utils.errors import ButforError, Place, listing, suggest

ModelArgument = Annotated[str, typer.Argument(help="A network file such as asia.bif, or file.py:name.")]


def open_model(reference: str) -> bf.Model:
    """The model in a network file, in `file.py:name`, or in a `file.py` that holds only one."""
    file, _, name = reference.rpartition(":")
    if reference.endswith(".py"):
        file, name = reference, ""
    elif not file.endswith(".py"):
        return bf.load(reference)
    path = Path(file).resolve()
    if not path.is_file():
        raise ButforError(f"There is no file {file!r}.", "Give a network file, or a Python model as file.py:name.")
    with _blaming(path):
        model = _pick(_import(path), name, file)
        _ = model.variables  # reads the function, so that a mistake in it is reported with its line
    return model


def _import(path: Path) -> ModuleType:
    # Under its own name, a sibling that imports the file back gets the same module.
    name = path.stem
    while name in sys.modules:
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    spec.loader.exec_module(module)
    return module


def _pick(module: ModuleType, name: str, file: str) -> bf.Model:
    models = {key: value for key, value in vars(module).items() if isinstance(value, bf.Model)}
    if name in models:
        return models[name]
    if name in vars(module):
        raise ButforError(f"{name!r} in {file} is not a model.", "Put @bf.model above the function.")
    if not models:
        raise ButforError(f"{file} holds no model.", "Put @bf.model above a function at the top level of the file.")
    if name:
        raise ButforError(f"{file} has no model {name!r}.", suggest(name, models, "models"))
    if len(models) > 1:
        raise ButforError(f"{file} holds several models: {listing(models)}.", f"Name one: {file}:{next(iter(models))}")
    return next(iter(models.values()))


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Report an exception from the user's file as a refusal at its line."""
    try:
        yield
    except ButforError:
        raise
    except SyntaxError as error:
        place = Place(error.filename or str(path), error.lineno or 1, error.offset)
        raise ButforError(f"SyntaxError: {error.msg}", "Correct the file.", place) from error
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        if not frames:
            raise
        remedy = "Correct the file, or use the model from Python to see the whole traceback."
        if isinstance(error, SystemExit):
            remedy = 'The file is imported: put its script part under `if __name__ == "__main__":`.'
        place = Place(str(path), frames[-1].lineno or 1)
        raise ButforError(f"{type(error).__name__}: {error}", remedy, place) from error
