"""Imports point one way, in the order that the architecture page lists the packages."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
ORDER = re.findall(r"^\| `(\w+)` \|", PAGE, re.MULTILINE)
PACKAGE = ROOT / "src" / "butfor"
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(PACKAGE.rglob("*.py"))
    if path.parent != PACKAGE or not path.stem.startswith("__")
}


def package_of(module):
    return module.partition(".")[0]


def imports_in(node, for_types=False):
    """Each module of ours that is imported, at any depth, and whether only type checkers import it."""
    if isinstance(node, ast.ImportFrom) and package_of(node.module or "") == "butfor":
        for alias in node.names:
            inner = f"{node.module}.{alias.name}".removeprefix("butfor.")
            yield (inner if inner in MODULES else node.module.removeprefix("butfor.")), for_types
    for_types |= isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt | ast.ExceptHandler | ast.match_case):
            yield from imports_in(child, for_types)


@pytest.fixture(scope="module")
def imports():
    return {name: set(imports_in(ast.parse(path.read_text(encoding="utf-8")))) for name, path in MODULES.items()}


def test_the_page_lists_every_package_and_names_only_files_that_exist():
    assert sorted(ORDER) == sorted(set(map(package_of, MODULES)))
    named = re.findall(r"`((?:\w+/)+\w+\.py)`", PAGE + (ROOT / "docs" / "methods.md").read_text(encoding="utf-8"))
    assert [name for name in named if not (PACKAGE / name).exists() and not (ROOT / name).exists()] == []


def test_a_package_imports_only_those_that_are_listed_before_it(imports):
    pairs = {(module, other) for module, found in imports.items() for other, _ in found}
    assert {pair for pair in pairs if ORDER.index(package_of(pair[1])) > ORDER.index(package_of(pair[0]))} == set()


def test_no_folders_inside_a_package_import_one_another(imports):
    folders = {name: path.parent for name, path in MODULES.items() if path.parent.parent != PACKAGE}
    needs = {folder: set() for folder in folders.values()}
    for module, folder in folders.items():
        needs[folder] |= {folders[other] for other, _ in imports[module] if other in folders} - {folder}
    assert set(graphlib.TopologicalSorter(needs).static_order()) == set(needs)


def test_no_modules_import_one_another_in_a_cycle(imports):
    needs = {module: [other for other, for_types in found if not for_types] for module, found in imports.items()}
    assert set(graphlib.TopologicalSorter(needs).static_order()) == set(MODULES)
