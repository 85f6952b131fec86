"""Imports point one way, in the order that the architecture page lists the layers."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "src" / "butfor"
ROWS = re.findall(r"^\| (`.+?`) \|", (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8"), re.MULTILINE)
LEVELS = {layer: level for level, row in enumerate(ROWS) for layer in re.findall(r"`(\w+)`", row)}
MODULES = [path for path in sorted(PACKAGE.rglob("*.py")) if path.parent != PACKAGE or not path.stem.startswith("__")]


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module == "butfor":
            yield from (alias.name for alias in node.names if alias.name in LEVELS)
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("butfor."):
            yield node.module.split(".")[1]


@pytest.mark.parametrize("layer", sorted({path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in MODULES}))
def test_a_layer_imports_none_that_is_listed_after_it(layer):
    own = [path for path in MODULES if path.relative_to(PACKAGE).parts[0].removesuffix(".py") == layer]
    assert {
        (path.name, other) for path in own for other in imported_layers(path) if LEVELS[other] > LEVELS[layer]
    } == set()
