"""Write docs/reference.md from the docstrings of butfor's public names: `python -m scripts.reference`."""

import functools
import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import butfor as bf

PAGE = Path(__file__).parent.parent / "docs" / "reference.md"
HEAD = """# API reference

Every public name of `import butfor as bf`. `python -m scripts.reference` writes this page from the docstrings.
"""


def prose(thing: object) -> str:
    """The docstring as paragraphs, without its examples."""
    paragraphs = (inspect.getdoc(thing) or "").split("\n\n")
    return " ".join(" ".join(text.split()) for text in paragraphs if not text.lstrip().startswith(">>>"))


def call(name: str, function: object) -> str:
    """The name with its parameters and their defaults."""
    own = [one for one in inspect.signature(function).parameters.values() if one.name not in ("self", "cls")]
    bare = inspect.Signature([one.replace(annotation=inspect.Parameter.empty) for one in own])
    return name + re.sub(r"<[^>]*>", "...", str(bare))


def members(kind: type) -> Iterator[str]:
    names = {name for base in kind.__mro__ if base.__module__.startswith("butfor") for name in vars(base)}
    for name in sorted(name for name in names if not name.startswith("_")):
        member = inspect.getattr_static(kind, name)
        if isinstance(member, property | functools.cached_property):
            if text := prose(member):
                yield f"- `.{name}`: {text}"
        elif inspect.isroutine(member) and (text := prose(method := getattr(kind, name))):
            yield f"- `.{call(name, method)}`: {text}"


def page() -> str:
    things = {name: getattr(bf, name) for name in sorted(bf.__all__, key=str.lower)}
    classes = {
        name: thing for name, thing in things.items() if type(thing) is not type(bf.Normal) and inspect.isclass(thing)
    }
    laws = [name for name, thing in things.items() if type(thing) is type(bf.Normal)]
    functions = {name: thing for name, thing in things.items() if name not in classes and name not in laws}
    parts = [HEAD, "## Functions\n"]
    parts += [f"- `bf.{call(name, function)}`: {prose(function)}" for name, function in functions.items()]
    parts += ["\n## Laws\n", "These build NumPyro's distributions, and take their arguments:"]
    parts.append(", ".join(f"`{name}`" for name in laws) + ".")
    for name, kind in sorted(classes.items(), key=lambda item: item[0] != "Model"):
        parts += [f"\n## {name}\n", prose(kind)]
        if listed := list(members(kind)):
            parts += ["", *listed]
    return "\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
