"""Which way a plugin's tests go on one release, and so which of its code runs there."""

import ast
from collections.abc import Callable
from functools import cache

from mlu_patcher.analysis.files.dynamic_imports import module_given_by
from mlu_patcher.analysis.files.facts import Import, Region, Span, holds
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.files.version_tests import truth_for
from mlu_patcher.analysis.names.symbols import Answer
from mlu_patcher.analysis.release import Release, is_vllm
from mlu_patcher.pycode import syntax

_MOST_HOPS = 8  # From module to module, in search of what a constant stands for.
_TYPE_CHECKING = "TYPE_CHECKING"
IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError"}
_CATCH_A_FAILED_IMPORT = {"ImportError", "Exception", "BaseException"}


class Conditions:
    """Reads vLLM alone: the plugin's own modules can be resolved only once their tests are settled."""

    def __init__(self, file_of: Callable[[str], PythonFile | None], release: Release) -> None:
        """`file_of` gives the project's file for a module's name."""
        self._file_of, self._release = file_of, release
        self.test_of = cache(self._test_of)
        self._dead_spans = cache(self._find_dead_spans)

    def runs(self, file: PythonFile, line: int, column: int) -> bool:
        """False only where source shows that it does not. Code for type checkers counts as running."""
        return not any(holds(span, line, column) for span in self._dead_spans(file))

    def truth(self, file: PythonFile, region: Region) -> bool | None:
        """What the test of an `if` or `unless` gives, if source can tell."""
        if _TYPE_CHECKING in region.text:
            return None
        return truth_for(self.test_of(file, region.text), self._release.version)

    def unused_fallbacks(self, file: PythonFile) -> list[Span]:
        """The fallbacks for imports that work here."""
        return [region.span for region in file.facts.regions if region.kind == "except" and self._is_dead(file, region)]

    def failing_imports(self, file: PythonFile) -> list[Span]:
        """The statements that fail here, and that have a fallback."""
        attempts = [one.span for one in file.facts.regions if one.kind == "try" and one.caught & _CATCH_A_FAILED_IMPORT]
        tried = [one for span in attempts if file.only_imports_in(span) for one in file.imports_in(span)]
        return [one.statement for one in tried if is_vllm(one.module) and self._answer(one).state == "missing"]

    def _find_dead_spans(self, file: PythonFile) -> list[Span]:
        return [region.span for region in file.facts.regions if self._is_dead(file, region)]

    def _is_dead(self, file: PythonFile, region: Region) -> bool:
        if region.kind in ("if", "unless"):
            return self.truth(file, region) is (region.kind == "unless")
        tried = file.imports_in(region.about)
        if region.kind == "else":
            return any(is_vllm(one.module) and self._answer(one).state == "missing" for one in tried)
        is_fallback = region.kind == "except" and bool(tried) and all(is_vllm(one.module) for one in tried)
        has_no_other_use = region.caught <= IMPORT_ERRORS or file.only_imports_in(region.about)
        return is_fallback and has_no_other_use and all(self._answer(one).state == "present" for one in tried)

    def _answer(self, imported: Import) -> Answer:
        return self._release.resolver.resolve(imported.module, imported.path)

    def _test_of(self, file: PythonFile, text: str) -> ast.expr:
        """With other modules' constants written out, and with the answer to each `hasattr` about vLLM."""
        conditions = self

        class Settler(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> ast.AST:
                return conditions._meaning(file, node) or self.generic_visit(node)

        settled = Settler().visit(ast.parse(text, mode="eval").body)
        assert isinstance(settled, ast.expr)
        return settled

    def _meaning(self, file: PythonFile, node: ast.AST) -> ast.expr | None:
        match node:
            case ast.Call(func=ast.Name(id="hasattr"), args=[owner, ast.Constant(value=str(name))]):
                return self._has(file, syntax.dotted(owner) or module_given_by(owner) or "", name)
            case ast.Call(func=function, args=[ast.Constant(value=str(module))]) if is_vllm(module):
                is_search = syntax.last_name(syntax.dotted(function) or "") == "find_spec"
                return _as_constant(self._release.resolver.module(module)) if is_search else None
            case ast.Compare(
                left=ast.Call() as left, ops=[ast.Is() | ast.IsNot() as op], comparators=[ast.Constant(None)]
            ):
                found = self._meaning(file, left)
                return ast.UnaryOp(ast.Not(), found) if found and isinstance(op, ast.Is) else found
            case ast.Call(func=function, args=[], keywords=[]) if callee := syntax.dotted(function):
                return self._constant(file, f"{callee}()")
        return self._constant(file, syntax.dotted(node) or "")

    def _has(self, file: PythonFile, owner: str, name: str) -> ast.expr | None:
        module, path = _origin(file, owner)
        holder = self._release.resolver.resolve(module, path) if is_vllm(module) else None
        if holder is None or holder.symbol is None or holder.symbol.kind not in ("module", "class"):
            return None
        return _as_constant(self._release.resolver.member(holder, name))

    def _constant(self, file: PythonFile, name: str) -> ast.expr | None:
        for _ in range(_MOST_HOPS):
            if name in file.facts.constants:
                return ast.parse(file.facts.constants[name], mode="eval").body
            module, path = _origin(file, name.removesuffix("()"))
            holder = self._file_of(".".join([module, *path[:-1]]))
            if holder is None or not path:
                break
            file, name = holder, path[-1] + ("()" if name.endswith("()") else "")
        return None


def _origin(file: PythonFile, chain: str) -> tuple[str, list[str]]:
    """The module and the path that a dotted name is imported from. The module is empty unless there is just one."""
    root, *rest = chain.split(".")
    imports = {(root if one.binds_root else one.module, one.path) for one in file.facts.imports if one.alias == root}
    if root == "vllm":  # As tests have been written out.
        return root, rest
    if len(imports) != 1:
        return "", []
    module, path = imports.pop()
    return module, [*path, *rest]


def _as_constant(answer: Answer) -> ast.expr | None:
    return None if answer.state == "unresolved" else ast.Constant(answer.state == "present")
