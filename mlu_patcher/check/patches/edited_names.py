"""The names that edited code would import or read without finding them."""

import ast
import builtins
import dis
import inspect
from collections import Counter
from collections.abc import Hashable, Iterator
from functools import lru_cache
from pathlib import Path
from types import CodeType
from typing import Literal, NamedTuple

from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.files.discovery import file_in
from mlu_patcher.analysis.files.facts import Import, Use, holds
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.names.outliner import outline_of
from mlu_patcher.analysis.names.symbols import Scope
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Release
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import missing_names
from mlu_patcher.check.findings import MissingName
from mlu_patcher.check.running import with_final_severity
from mlu_patcher.edits.engine import compiled
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.scopes import LexicalScope
from mlu_patcher.pycode.syntax import nested_code
from mlu_patcher.releases.trees import Folder

_LOOPS = ast.For | ast.AsyncFor | ast.While
# Names that `site` adds, and so need not be in `builtins` here.
_ALWAYS_THERE = {*dir(builtins), "exit", "quit", "help"}


def newly_missing(module: str, before: str, after: str, patched: Release) -> list[Target]:
    """Only what is new in the text is looked up, since a module of vLLM's may import a hundred others."""
    package, path = module.partition(".")[0], patched.resolver.file_of(module) or ""
    old, new = (PythonFile(Path(package, path), package, path, text) for text in (before, after))
    had, has = (Counter(_key(file, fact) for fact in _facts(file)) for file in (old, new))
    fresh = [fact for fact in _facts(new) if has[_key(new, fact)] > had[_key(new, fact)]]
    if not fresh:
        return []
    upgrade = Upgrade(Project([], [], [], frozenset()).with_files([new, *_served_files(patched)], [new]), None, patched)
    errors = [
        one for one in with_final_severity(missing_names.among(fresh, new, upgrade), upgrade) if one.severity == "error"
    ]
    return list(dict.fromkeys(one.details.name for one in errors if isinstance(one.details, MissingName)))


def _served_files(patched: Release) -> Iterator[PythonFile]:
    """The files that patches add as modules of vLLM's, or put in their place. An edit may import those."""
    for module, path in patched.served.items():
        own = patched.resolver.served[module]
        if isinstance(tree := patched.resolver.tree_of(own), Folder) and patched.resolver.file_of(own):
            file = file_in(tree.root, path, is_importable=own.partition(".")[0].isidentifier())
            yield file.as_drafted(patched.drafts)


def _facts(file: PythonFile) -> list[Import | Use]:
    facts: list[Import | Use] = [*file.facts.imports, *file.facts.uses]
    return [fact for fact in facts if file.run_by(fact.line, fact.column) is not None]


def _key(file: PythonFile, fact: Import | Use) -> Hashable:
    """The same for code that has only moved to other lines, under the same conditions."""
    guards = [(one.kind, one.text) for one in file.facts.regions if holds(one.span, fact.line, fact.column)]
    named = (fact.module, fact.name) if isinstance(fact, Import) else (fact.chain, fact.is_write)
    return named, file.run_by(fact.line, fact.column), *guards


class Undefined(NamedTuple):
    name: str
    where: str  # The function or class that reads it.
    why: Literal["unbound", "not yet bound"]
    full_where: str = ""  # With its class, so that one `forward` is not taken for another.


def newly_undefined(before: str, after: str, package: str) -> set[Undefined]:
    found = remember(("undefined", package, before, after), lambda: sorted(_newly_undefined(before, after, package)))
    return {Undefined(*fields) for fields in found}


def _newly_undefined(before: str, after: str, package: str) -> set[Undefined]:
    old, new = _module(before, package), _module(after, package)
    # Decoding a whole module's instructions is slow, and only these can have changed their answer.
    unbound = old.bound - new.bound
    suspects = {code.co_name for key, code in new.codes.items() if key not in old.codes or unbound & {*code.co_names}}
    # Counted, since an earlier patch may lack the same name.
    return set(Counter(new.undefined_in(suspects)) - Counter(old.undefined_in(suspects)))


@lru_cache(maxsize=4)
def _module(text: str, package: str) -> "_Module":
    return _Module(text, package)


class _Module:
    """Compiled code shows exactly which names are evaluated: an annotation often is not."""

    def __init__(self, text: str, package: str) -> None:
        self.tree = syntax.parse(text)
        self.code = compiled(self.tree, "<edited>")
        self.scope = Scope(outline_of(text, package))
        self.names = LexicalScope(self.tree)
        self.bound = {*self.scope.names, *self.names.assigned_globals}
        self.codes = {
            (_full_name(code), code.co_code, code.co_names, code.co_varnames): code for code in nested_code(self.code)
        }

    def undefined_in(self, names: set[str]) -> Iterator[Undefined]:
        for code in self.codes.values():
            if code.co_name in names:
                steps = list(dis.get_instructions(code))
                own = {step.argval for step in steps if step.opname == "STORE_NAME"} if code is not self.code else ()
                read = (step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
                lacking = (name for name in read if not _is_given(name) and name not in self.bound and name not in own)
                yield from (Undefined(name, code.co_name, "unbound", _full_name(code)) for name in lacking)
        if not self.scope.stars:
            yield from self._read_too_early(self.code, set(self.names.assigned_globals))
        for scope in self.names.walk():
            if isinstance(node := scope.node, syntax.Function) and node.name in names:
                yield from (Undefined(name, node.name, "not yet bound") for name in _locals_read_too_early(node, scope))

    def _read_too_early(self, code: CodeType, bound: set[str]) -> Iterator[Undefined]:
        """While the module is imported, which runs the bodies of its classes too."""
        for step in dis.get_instructions(code):
            if step.opname == "STORE_NAME":
                bound.add(step.argval)
            elif step.opname == "LOAD_NAME" and step.argval in self.bound - bound and not _is_given(step.argval):
                yield Undefined(step.argval, code.co_name, "not yet bound")
            elif isinstance(step.argval, CodeType) and not step.argval.co_flags & inspect.CO_OPTIMIZED:
                yield from self._read_too_early(step.argval, set(bound))


def _full_name(code: CodeType) -> str:
    return getattr(code, "co_qualname", code.co_name)  # From Python 3.11.


def _is_given(name: str) -> bool:
    return name in _ALWAYS_THERE or (name.startswith("__") and name.endswith("__"))


def _locals_read_too_early(function: syntax.Function, scope: LexicalScope) -> Iterator[str]:
    """Those that are read above their first assignment, and in no loop that could come back there."""
    nodes = list(syntax.nodes_in_scope(function.body))
    walruses = {node.target.id for node in nodes if isinstance(node, ast.NamedExpr)}  # May be read to their left.
    unset = scope.local_names - walruses - {parameter.arg for parameter in syntax.parameters_of(function)}
    for node in _values_before_targets(nodes):
        if isinstance(node, _LOOPS):
            unset -= set(syntax.bound_names(node.body))
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            yield from {node.id} & unset
        else:
            unset.discard(syntax.name_bound_by(node) or "")


def _values_before_targets(nodes: list[ast.AST]) -> Iterator[ast.AST]:
    """The nodes, with each assignment's value moved to the front, as Python computes that first."""
    done: set[ast.AST] = set()
    for node in nodes:
        for part in syntax.nodes_in_scope([node.value]) if isinstance(node, ast.Assign) else [node]:
            if part not in done:
                done.add(part)
                yield part
