"""Write docs/reference.md from the docstrings of butfor's public names: `python -m scripts.reference`."""

import functools
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import butfor as bf

PAGE = Path(__file__).parent.parent / "docs" / "reference.md"
HEAD = """# API reference

Every public name of `import butfor as bf`. `python -m scripts.reference` writes this page from the docstrings, which
also have examples: see `help(bf.Model.effect)`.
"""


class Entry(NamedTuple):
    """One item of a numpydoc section. Among results, `names` holds the type."""

    names: list[str]
    kind: str
    text: str


def sections(docstring: str) -> dict[str, str]:
    """A numpydoc docstring's text by heading. What comes before the first heading is under ""."""
    opening, *rest = re.split(r"^(\w+)\n-{3,}\n", docstring, flags=re.MULTILINE)
    return {"": opening, **dict(zip(rest[::2], rest[1::2], strict=True))}


def entries(section: str) -> Iterator[Entry]:
    for head, text in re.findall(r"^(\S.*)((?:\n .*)*)", section, flags=re.MULTILINE):
        names, _, kind = head.partition(" : ")
        yield Entry(names.split(", "), kind.removesuffix("optional").rstrip(", "), " ".join(text.split()))


def prose(thing: object, indent: str = "  ") -> str:
    """The docstring without its examples: one paragraph, then a list of its parameters, attributes and results."""
    found = sections(inspect.getdoc(thing) or "")
    lines = [" ".join(found[""].partition(">>>")[0].split())]
    for heading in ("Parameters", "Attributes"):
        for names, kind, text in entries(found.get(heading, "")):
            listed = ", ".join(f"`{'.' * (heading == 'Attributes')}{name}`" for name in names)
            lines.append(f"{indent}- {listed}{f' ({kind})' * bool(kind)}: {text}")
    for heading in ("Returns", "Raises"):
        for names, _, text in entries(found.get(heading, "")):
            lines.append(f"{indent}- {heading}: *{', '.join(names)}*. {text}".rstrip())
    return "\n".join(lines)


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
    distributions = [name for name, thing in things.items() if type(thing) is type(bf.Normal)]
    functions = {name: thing for name, thing in things.items() if name not in classes and name not in distributions}
    parts = [HEAD, "## Functions\n"]
    parts += [f"- `bf.{call(name, function)}`: {prose(function)}" for name, function in functions.items()]
    parts += ["\n## Distributions\n", "These build NumPyro's distributions, and take their arguments:"]
    parts.append(", ".join(f"`{name}`" for name in distributions) + ".")
    for name, kind in sorted(classes.items(), key=lambda item: item[0] != "Model"):
        opening, *listed = prose(kind, indent="").splitlines()
        parts += [f"\n## {name}\n", opening]
        if listed := [*listed, *members(kind)]:
            parts += ["", *listed]
    return "\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
