"""Whether a `hasattr`, or a `getattr` with a default, keeps code from using a name that is gone."""

import ast
import copy

from mlu_patcher.analysis.files.dynamic_imports import module_given_by
from mlu_patcher.analysis.files.facts import Region, holds
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.files.regions import span_of
from mlu_patcher.analysis.files.variables import VariableTypes, only_value
from mlu_patcher.analysis.files.version_tests import truth_for
from mlu_patcher.analysis.members import declarer_of, vllm_declarer_of
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.project_on_release import ProjectOnRelease
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.check.findings import Finding
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.scopes import LexicalScope


def is_probed(finding: Finding, region: Region, file: PythonFile, view: ProjectOnRelease) -> bool:
    """Whether the test asks the same object for the name, or leads here only on releases that lack another."""
    test = view.conditions.test_of(file, region.text)
    probes = list(filter(None, map(_probe, ast.walk(test))))
    if not probes:
        return False
    use = _GuardedUse(finding, file, view)
    is_of_no_object = ":" not in finding.name  # A module, or a word in a string.
    if any(asked == use.name and (is_of_no_object or use.is_on(owner)) for owner, asked in probes):
        return True
    return truth_for(use.settled(test), view.release.version) is (region.kind == "unless")


def _probe(node: ast.AST) -> tuple[ast.expr, str] | None:
    match node:
        case ast.Call(ast.Name("hasattr" | "getattr"), [owner, ast.Constant(str(name)), *_]):
            return owner, name
    return None


class _GuardedUse:
    """The place of a finding, and what the objects there are as far as the code states it."""

    def __init__(self, finding: Finding, file: PythonFile, view: ProjectOnRelease) -> None:
        assert finding.location is not None
        self._file, self._view, self._line = file, view, finding.location.line
        column, tree = file.column_of(finding.location), syntax.parse_shared(file.text)
        self._scope = self._module = LexicalScope(tree)
        while inner := [
            scope
            for node, scope in self._scope.children.items()
            if isinstance(node, ast.stmt | ast.expr) and holds(span_of(node), self._line, column)
        ]:
            self._scope = inner[0]
        module, _, path = finding.name.partition(":")
        self.name = name = syntax.last_name(finding.name)
        self._holder = view.follow(Target(module, tuple(path.split(".")[:-1]))).symbol if path else None
        # Some findings know only their line.
        on_the_line = (node for node in syntax.walk(tree) if getattr(node, "lineno", 0) == self._line)
        objects = [one for node in file.nodes_at(self._line, column) if (one := _asked_for(name, node))]
        objects = objects or [one for node in on_the_line if (one := _asked_for(name, node))]
        self._objects = set(map(self._spelling, objects))

    def is_on(self, owner: ast.expr) -> bool:
        """Whether this is the object that is used, or its class or module, or an object of that class."""
        if self._spelling(owner) in self._objects:
            return True
        stated, resolver = self._stated(owner), self._view.resolver
        if stated is None or stated.kind == "module":
            return stated is not None and str(stated) == str(self._holder)
        inherits = str(self._holder) in map(str, resolver.classes.source_ancestors(stated))
        return inherits and not declarer_of(resolver, stated, self.name)

    def settled(self, test: ast.expr) -> ast.expr:
        """With the answer to each probe for a name that this release has."""
        test = copy.copy(test)
        match test:
            case ast.BoolOp():
                test.values = list(map(self.settled, test.values))
            case ast.UnaryOp():
                test.operand = self.settled(test.operand)
            case ast.Compare(ast.Call(ast.Name("getattr")), [ast.Is() | ast.IsNot() as op], [ast.Constant(None)]):
                if isinstance(self.settled(test.left), ast.Constant):
                    return ast.Constant(isinstance(op, ast.IsNot))
            case ast.Call(ast.Name("hasattr"), [owner, ast.Constant(str(name))]):
                return ast.Constant(True) if self._is_vllms(owner, name, must_be_new=False) else test
            # Of a name that was always there, this asks for the value, which may be anything.
            case ast.Call(ast.Name("getattr"), [owner, ast.Constant(str(name)), ast.Constant(None)]):
                return ast.Constant(True) if self._is_vllms(owner, name, must_be_new=True) else test
        return test

    def _is_vllms(self, owner: ast.expr, name: str, *, must_be_new: bool) -> bool:
        new, old, spelling = self._view.release, self._view.other, self._spelling(owner)
        stated = self._stated(owner)
        holder = stated or (self._holder if spelling in self._objects else None)
        if holder and (declarer := _declarer(self._view.resolver, holder, name)):
            before = old.resolver.resolve(declarer.module, declarer.path).symbol if old and must_be_new else None
            return not (old and before and _declarer(old.resolver, before, name))
        # The use goes through an object of unknown class, so all that can be verified is that vLLM brings the word.
        is_on_the_way = stated is None and any(f"{one}.".startswith(f"{spelling}.") for one in self._objects)
        return is_on_the_way and old is not None and new.search.has_word(name) and not old.search.has_word(name)

    def _spelling(self, node: ast.expr, seen: tuple[str, ...] = ()) -> str:
        """The same for an object, a variable that holds it, and its class."""
        match node:
            case ast.Name(name) if name not in seen:
                return self._spelling(only_value(node, self._scope, self._module), (*seen, name))
            case ast.Name("cls") | ast.Call(ast.Name("super")):
                return "self"
            case ast.Call(ast.Name("type"), [owner]) | ast.Attribute(owner, "__class__"):
                return self._spelling(owner, seen)
            case ast.Attribute(owner, name) | ast.Call(ast.Name("getattr"), [owner, ast.Constant(str(name)), *_]):
                return f"{self._spelling(owner, seen)}.{name}"
            case ast.NamedExpr(value=value):
                return self._spelling(value, seen)
        return module_given_by(node) or syntax.equivalent_text(node)

    def _stated(self, node: ast.expr) -> Symbol | None:
        """The module or class that an expression names, or the class that it is declared to be of."""
        file, view, spelling = self._file, self._view, self._spelling(node)
        blocks = file.blocks_at(self._line)[::-1]
        if spelling == "self":
            return next((view.symbol_of(file, block) for block in blocks if block.kind == "class"), None)
        chain = VariableTypes().of(syntax.dotted(node) or "", self._scope) or spelling
        root, *path = chain.split(".")
        if not all(map(str.isidentifier, [root, *path])) or self._is_variable(root):
            return None
        answers = [view.resolver.resolve(root, path)] if root == "vllm" else []
        answers += [view.lookup(file, chain, scope) for scope in [*(block.first_line for block in blocks), 0]]
        return next((one.symbol for one in answers if one.symbol and one.symbol.kind in ("module", "class")), None)

    def _is_variable(self, name: str) -> bool:
        owner = self._scope.owner_of(name)
        return owner is not None and not any(isinstance(one, ast.alias) for one in owner.bindings[name])


def _asked_for(name: str, node: ast.AST) -> ast.expr | None:
    """The object whose attribute of this name a node is, or names in a string as `setattr` does."""
    match node:
        case ast.Attribute(owner, attribute) | ast.Call(args=[owner, ast.Constant(str(attribute)), *_]):
            return owner if attribute == name else None
    return None


def _declarer(resolver: Resolver, holder: Symbol, name: str) -> Symbol | None:
    """The class or module of vLLM's by which the holder has the name."""
    if holder.kind == "class":
        return vllm_declarer_of(resolver, holder, name)
    is_there = is_vllm(holder.module) and resolver.resolve(holder.module, [*holder.path, name]).state == "present"
    return holder if is_there else None
