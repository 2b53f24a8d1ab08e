"""The design's own rules: imports point one way, and the runtime does not guess from the call stack."""

import ast
from collections import Counter
from graphlib import TopologicalSorter

import pytest

from tests.support.world import ROOT

FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "mlu_patcher").rglob("*.py")
}
_SHARED = ["pycode", "manifest", "edits"]
_TOOLS = [*_SHARED, "merge", "releases", "analysis", "check", "writing", "rebase", "convert", "export"]
MAY_IMPORT = {"runtime": set(_SHARED), **{package: set(_TOOLS[:index]) for index, package in enumerate(_TOOLS)}}


def imports_of(module):
    """Those inside functions and for type checkers too."""
    found = set()
    for node in ast.walk(ast.parse(FILES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found.update(name if name in FILES else node.module for name in names)
    return found & FILES.keys()


def test_no_import_cycle():
    assert len(list(TopologicalSorter({module: imports_of(module) for module in FILES}).static_order())) == len(FILES)


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_each_layer_imports_only_those_beneath_it(package):
    modules = [module for module in FILES if module.startswith(f"mlu_patcher.{package}.")]
    used = {name.split(".")[1] for module in modules for name in imports_of(module) if name.count(".") > 1}
    assert modules and used - {package} <= MAY_IMPORT[package]


def test_no_class_name_is_used_twice():
    trees = (ast.parse(path.read_text("utf-8")) for path in FILES.values())
    names = Counter(node.name for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_the_runtime_never_looks_at_the_call_stack():
    code = "".join(
        path.read_text("utf-8") for module, path in FILES.items() if module.startswith("mlu_patcher.runtime")
    )
    assert [word for word in ("_getframe", "currentframe", "f_back", "inspect.stack") if word in code] == []
