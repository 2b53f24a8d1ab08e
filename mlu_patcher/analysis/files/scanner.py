"""The one pass over a file's syntax tree, which gathers its facts."""

import ast
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal

from mlu_patcher.analysis.files import dynamic_imports
from mlu_patcher.analysis.files.facts import (
    Assignment,
    Block,
    Call,
    Facts,
    Import,
    Quote,
    Use,
    module_in_word,
    word_for_module,
)
from mlu_patcher.analysis.files.regions import CONDITIONAL, RegionFinder, constants_of, span_of
from mlu_patcher.analysis.files.strings import StringFinder
from mlu_patcher.analysis.files.variables import VariableTypes, only_value, unpacked_keys
from mlu_patcher.analysis.files.version_tests import meanings
from mlu_patcher.analysis.names.outliner import outline_of_tree
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.scopes import LexicalScope
from mlu_patcher.pycode.shapes import union_members

_VLLM_NAME = re.compile(r"(?<![\w.])vllm(\.\w+)+(:[\w.]+)?")
_ANNOTATION = re.compile(r"[\w.]+(\[| ?\|)[\w.\[\], |]+", re.ASCII)  # As in "list[x]" and "x | None".
_SETTERS = ("setattr", "__setattr__", "register_buffer", "register_parameter", "add_module")
_BINDERS = ("MethodType", "partial", "partialmethod", "staticmethod", "classmethod", "property")
_MOCKERS = ("patch.object", "monkeypatch.setattr")
_UNRELATED_PACKAGES = {*sys.stdlib_module_names, "torch", "numpy"}


def scan(text: str, package: str) -> Facts:
    try:
        return _scan(text, package)
    except (RecursionError, MemoryError):
        return Facts(problem=(1, syntax.TOO_DEEP))


def _scan(text: str, package: str) -> Facts:
    """Only the parser may call a file unparsable: a later error is ours, and not the file's."""
    try:
        tree = syntax.parse(text)
    except (SyntaxError, ValueError) as error:
        if marker := re.search(r"^<{7} ", text, re.MULTILINE):
            return Facts(problem=(text.count("\n", 0, marker.start()) + 1, "it has conflict markers"))
        return Facts(problem=(getattr(error, "lineno", None) or 1, syntax.why_unparsable(error)))
    scanner = _Scanner(tree, text, package)
    scanner.visit(tree)
    return scanner.finish(tree, text)


@dataclass
class _Scope:
    """Where the pass is: the module, or a class, function, lambda or comprehension."""

    names: LexicalScope
    path: list[str]
    first_line: int = 0
    is_class: bool = False
    is_local: bool = False  # A function, or inside one.
    modules: dict[str, str] = field(default_factory=dict)  # The variables that hold a module of vLLM's.
    receiver: str = ""  # What a method calls its instance or class.
    class_line: int = 0  # Of the class that a method is in.


class _Scanner:
    """Works as an `ast.NodeVisitor` does, in half the time."""

    def __init__(self, tree: ast.Module, text: str, package: str) -> None:
        self.package, self.lines = package, text.split("\n")
        self.facts, self.strings = Facts(), StringFinder()
        module = LexicalScope(tree)
        self.meanings = meanings(module)
        self.regions = RegionFinder(self.lines, dict(self.meanings), self.is_variable, self.module_in)
        self.gets_modules_by_name = dynamic_imports.may_occur_in(text)
        self.lazy_importers = dynamic_imports.importers_in(module)
        self.scopes = [_Scope(module, [], modules=self.modules_in(module))]
        self.type_of_variable = VariableTypes().of
        self.loop_variables: set[str] = set()  # Of the module.
        self.stored: set[str] = set()
        self.attributes: set[tuple[str, str]] = set()
        self.names = set(module.bindings)
        self.own_names = self.names - {"*"}  # Until an import shows that one is another package's.
        self.postpones_annotations = False

    def finish(self, tree: ast.Module, text: str) -> Facts:
        facts = self.facts
        facts.regions, facts.stored, facts.attributes = self.regions.found, sorted(self.stored), sorted(self.attributes)
        facts.constants, facts.names = constants_of(tree, self.meanings), sorted(self.names)
        facts.strings = self.strings.found
        facts.unevaluated += self.regions.unevaluated
        del self.regions  # It refers back to the scanner, and that cycle would keep the whole tree in memory.
        facts.outline = outline_of_tree(tree, text, self.package)
        unrelated = {one.alias for one in facts.imports if one.module.partition(".")[0] in _UNRELATED_PACKAGES}
        imported = {one.alias for one in facts.imports if one.module.partition(".")[0] not in _UNRELATED_PACKAGES}
        known = {*(set(facts.names) - unrelated), *imported, "self", "super()"}
        if "*" not in known:  # Else any name could come from vLLM.
            facts.uses = [use for use in facts.uses if _may_lead_to_vllm(use.chain, known)]
            facts.method_calls = [call for call in facts.method_calls if _may_lead_to_vllm(call.chain, known)]
            facts.calls = [call for call in facts.calls if _may_lead_to_vllm(call.chain, known)]
        return facts

    def scope_of(self, name: str) -> int | None:
        """None for a variable, whose value is not known without types."""
        owner = self.scopes[-1].names.owner_of(name)
        for scope in reversed(self.scopes[1:]):
            is_global_here = owner is None and name in scope.names.declared_global
            bindings = scope.names.bindings.get(name, ()) if scope.names is owner or is_global_here else ()
            if any(type(node) is ast.alias for node in bindings):
                return scope.first_line
            if bindings and not scope.is_class and not is_global_here:
                return None
        return self.lazy_importers.get(name, 0)

    def is_variable(self, name: str) -> bool:
        return self.scope_of(name) is None

    def modules_in(self, scope: LexicalScope) -> dict[str, str]:
        return dynamic_imports.variables_in(scope) if self.gets_modules_by_name else {}

    def chain_of(self, node: ast.expr) -> str | None:
        """A dotted name, which may start at a module that the code gets by its name."""
        if not self.gets_modules_by_name:
            return syntax.dotted(node)
        root, names = _root_and_attributes(node)
        module = self.module_in(root.id) if isinstance(root, ast.Name) else dynamic_imports.module_given_by(root)
        if module is None:
            return syntax.dotted(node)
        return ".".join([word_for_module(module), *names])

    def module_in(self, variable: str) -> str | None:
        owner = self.scopes[-1].names.owner_of(variable)
        return next((scope for scope in self.scopes if scope.names is owner), self.scopes[0]).modules.get(variable)

    def visit(self, node: ast.AST) -> None:
        _VISITORS[type(node)](self, node)

    def generic_visit(self, node: ast.AST) -> None:
        if isinstance(node, CONDITIONAL):
            self.regions.look_at(node)
        for name in syntax.FIELDS_WITH_CODE[type(node)]:
            value = getattr(node, name, None)
            for child in value if type(value) is list else (value,):
                if visitor := _VISITORS.get(type(child)):
                    visitor(self, child)

    def visit_Name(self, node: ast.Name) -> None:
        scope = self.scopes[-1]
        if not isinstance(node.ctx, ast.Store):
            may_be_own = node.id in self.own_names or "*" in self.own_names
            if may_be_own and (binder := self.scope_of(node.id)) is not None:
                self.facts.reads.append(Use(node.lineno, node.col_offset, node.id, binder))
        elif scope.is_class:
            self.stored.add(node.id)

    def visit_Constant(self, node: ast.Constant) -> None:
        if not isinstance(node.value, str):
            return
        self.strings.add(node, node.value)
        if "vllm." not in node.value:
            return
        if _VLLM_NAME.fullmatch(node.value):
            self.facts.quotes.append(Quote(node.lineno, node.col_offset, node.value))
        elif _ANNOTATION.fullmatch(node.value):
            for name in _VLLM_NAME.finditer(node.value):
                self.facts.quotes.append(Quote(node.lineno, node.col_offset + 1 + name.start(), name[0]))

    def visit_List(self, node: ast.List | ast.Tuple) -> None:
        self.strings.look_at_list(node.elts)
        self.generic_visit(node)

    visit_Tuple = visit_List

    def visit_For(self, node: ast.For) -> None:
        self.loop_variables.update(syntax.bound_names([node.target]) if len(self.scopes) == 1 else ())
        self.generic_visit(node)

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            bound = alias.asname or alias.name.partition(".")[0]
            self.add_import(node, alias, alias.name, "", bound, binds_root=not alias.asname)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        module = syntax.absolute_module(node, self.package)
        self.postpones_annotations |= module == "__future__" and any(one.name == "annotations" for one in node.names)
        for alias in node.names:
            self.add_import(node, alias, module, alias.name, alias.asname or alias.name, binds_root=False)

    def add_import(
        self, node: ast.stmt, alias: ast.alias, module: str, name: str, bound: str, *, binds_root: bool
    ) -> None:
        scope = self.scopes[-1]
        relative = "." * node.level + (node.module or "") if isinstance(node, ast.ImportFrom) and node.level else ""
        if relative or module.partition(".")[0] not in ("vllm", *_UNRELATED_PACKAGES):
            self.own_names.add(bound)
        elif not any(one.alias == bound for one in self.facts.imports) and not scope.first_line:
            self.own_names.discard(bound)
        where = alias.lineno, alias.col_offset
        self.facts.imports.append(
            Import(*where, module, name, bound, scope.first_line, span_of(node), binds_root, relative)
        )

    def visit_Attribute(self, node: ast.Attribute, value: ast.expr | None = None) -> None:
        is_write = isinstance(node.ctx, ast.Store)
        if is_write:
            self.stored.add(node.attr)
        else:
            self.attributes.add((getattr(node.value, "attr", None) or getattr(node.value, "id", ""), node.attr))
        if chain := self.chain_of(node):
            self.add_use(node, chain, is_write=is_write, value=value)
            self.attributes.update(pairwise(chain.split(".")[:-1]))
            if self.gets_modules_by_name:  # Then its root may be a call with a module's name in it.
                self.visit(_root_and_attributes(node)[0])
        else:
            self.visit(node.value)

    def add_use(
        self,
        node: ast.expr,
        chain: str,
        *,
        is_write: bool = False,
        value: ast.expr | None = None,
        has_default: bool = False,
    ) -> None:
        scope = self.scope_of(chain.partition(".")[0])
        if scope is not None:
            assigned = (syntax.dotted(_unwrapped(value)) if value else None) or ""
            self.facts.uses.append(Use(node.lineno, node.col_offset, chain, scope, is_write, assigned, has_default))

    def visit_Assign(self, node: ast.Assign) -> None:
        self.regions.note_flag(node)
        self.visit(node.value)
        for target in node.targets:
            if isinstance(target, ast.Attribute):
                self.add_assignment(target, target.value, target.attr, node.value)
                self.visit_Attribute(target, node.value)
            elif isinstance(target, ast.Subscript) and syntax.dotted(target.value) == "sys.modules":
                self.facts.supplied_modules.append(syntax.text_of(target.slice) or "")
                self.visit(target.slice)
            else:
                if isinstance(target, ast.Subscript):
                    self.strings.look_at_target(target)
                self.visit(target)

    def add_assignment(self, node: ast.expr, owner: ast.expr, name: str, value: ast.expr) -> None:
        chain = self.chain_of(owner) or ""
        root, scope = chain.partition(".")[0], self.scopes[-1]
        is_variable = not root or self.is_variable(root) or root in self.loop_variables
        if (root and chain == scope.receiver) or (name and not (is_variable and self.is_a_function(value))):
            return
        owner_type = self.type_of_variable(chain, scope.names)
        type_scope = self.scope_of((owner_type if is_variable else chain).partition(".")[0])
        known = (owner_type, type_scope) if type_scope is not None else ("", 0)
        self.facts.assignments.append(Assignment(node.lineno, node.col_offset, chain, name, *known, is_variable))

    def is_a_function(self, value: ast.expr) -> bool:
        """Whether it is one that this file defines or imports from the project, or such a one that is bound."""
        match value:
            case ast.Call(ast.Attribute(function, "__get__")):
                return self.is_a_function(function)
            case ast.Call(binder, [function, *_]) if syntax.last_name(syntax.dotted(binder) or "") in _BINDERS:
                return self.is_a_function(function)
        if not isinstance(value, ast.Name):
            return isinstance(value, ast.Lambda)
        owner = self.scopes[-1].names.owner_of(value.id) or self.scopes[0].names
        is_own_import = value.id in self.own_names
        bindings = owner.bindings.get(value.id, ())
        return any(
            isinstance(one, syntax.Function) or (is_own_import and isinstance(one, ast.alias)) for one in bindings
        )

    def visit_Call(self, node: ast.Call) -> None:
        self.add_call(node)
        callee = syntax.dotted(node.func) or ""
        self.strings.look_at_call(node, callee)
        if callee == "setattr" and len(node.args) == 3:
            self.add_assignment(node, node.args[0], syntax.text_of(node.args[1]) or "", node.args[2])
        self.add_mock(node, callee)
        if callee in ("isinstance", "issubclass") and len(node.args) == 2:
            self.add_tested_types(only_value(node.args[1], self.scopes[-1].names, self.scopes[0].names))
        if callee in ("partial", "functools.partial") and node.args:
            self.add_call(_call_through_partial(node))
        if callee.endswith(_SETTERS):
            self.stored.update(filter(None, map(syntax.text_of, node.args[:2])))
        if callee == "sys.modules.setdefault" and node.args:
            self.facts.supplied_modules.append(syntax.text_of(node.args[0]) or "")
        if self.gets_modules_by_name and (module := dynamic_imports.relative_import_in(node)):
            self.facts.quotes.append(Quote(node.lineno, node.col_offset, module))
        elif self.gets_modules_by_name and (module := dynamic_imports.literal_import_in(node)):
            where, relative = (node.lineno, node.col_offset), module if module[0] == "." else ""
            self.facts.imports_by_name.append(Import(*where, module, "", "", 0, span_of(node), relative=relative))
        self.add_use_by_string(node, callee)
        self.generic_visit(node)

    def add_mock(self, node: ast.Call, callee: str) -> None:
        arguments = [*node.args, *(keyword.value for keyword in node.keywords if keyword.arg in ("new", "value"))]
        match arguments:
            case [owner, ast.Constant(str(name)), value] if callee.endswith(_MOCKERS):
                chain = f"{self.chain_of(owner)}.{name}"
            case [path, value] if syntax.last_name(callee) == "patch" or callee == "monkeypatch.setattr":
                text = syntax.text_of(only_value(path, self.scopes[-1].names, self.scopes[0].names)) or ""
                chain = word_for_module("vllm") + text.removeprefix("vllm") if _VLLM_NAME.fullmatch(text) else ""
            case _:
                return
        if chain and (scope := self.scope_of(chain.partition(".")[0])) is not None:
            assigned = syntax.dotted(_unwrapped(value)) or ""
            self.facts.mocks.append(Use(node.lineno, node.col_offset, chain, scope, True, assigned))

    def visit_MatchClass(self, node: ast.MatchClass) -> None:
        self.add_tested_types(node.cls)
        self.generic_visit(node)

    def add_tested_types(self, types: ast.expr) -> None:
        for node in (member for one in getattr(types, "elts", [types]) for member in union_members(one)):
            chain = self.chain_of(node)
            if chain and (scope := self.scope_of(chain.partition(".")[0])) is not None:
                self.facts.tested_types.append(Use(node.lineno, node.col_offset, chain, scope))

    def add_use_by_string(self, node: ast.Call, callee: str) -> None:
        """For `getattr(owner, "name")` and its kin."""
        name = syntax.text_of(node.args[1]) if len(node.args) > 1 else None
        owner = self.chain_of(node.args[0]) if name and name.isidentifier() else None
        if owner is None:
            return
        if callee == "setattr" and len(node.args) == 3:
            self.add_use(node, f"{owner}.{name}", is_write=True, value=node.args[2])
        elif callee == "getattr":
            self.add_use(node, f"{owner}.{name}", has_default=len(node.args) == 3)
        elif callee.endswith(_MOCKERS) and not any(one.arg in ("create", "raising") for one in node.keywords):
            self.add_use(node, f"{owner}.{name}")

    def callee_of(self, call: ast.Call) -> str:
        """Empty unless it is a dotted name. A Triton kernel is launched as `kernel[grid](...)`."""
        callee = call.func.value if isinstance(call.func, ast.Subscript) else call.func
        match callee:
            case ast.Attribute(value=ast.Call(func=ast.Name(id="super"), args=[]), attr=name):
                return f"super().{name}"
        name = self.chain_of(callee) or ""
        return f"{name}.[]" if name and callee is not call.func else name

    def add_call(self, node: ast.Call) -> None:
        root, dot, rest = self.callee_of(node).partition(".")
        method = next((scope for scope in reversed(self.scopes) if scope.receiver), None)
        scope, class_line = self.scope_of(root), 0
        if method and rest and "." not in rest and root in (method.receiver, "super()"):
            root, scope, class_line = "super()" if root == "super()" else "self", 0, method.class_line
        if scope is None and rest and "." not in rest:
            cls = self.type_of_variable(root, self.scopes[-1].names)
            if cls and (cls_scope := self.scope_of(cls.partition(".")[0])) is not None:
                self.facts.method_calls.append(Call.of(node, f"{cls}.{rest}", cls_scope))
        if root and scope is not None:
            call = Call.of(node, root + dot + rest, scope, class_line)
            unpacked = list(unpacked_keys(node, self.scopes[-1].names)) if "**" in call.keywords else []
            self.facts.calls.append(call._replace(unpacked=unpacked) if unpacked else call)

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        outer = self.scopes[-1]
        scope = _Scope(outer.names.children[node], [*outer.path, node.name], syntax.first_line(node))
        scope.is_class, scope.is_local = True, outer.is_local
        self.add_block("class", node, scope, [])
        self.visit_within(scope, node)

    def visit_FunctionDef(self, node: syntax.Function) -> None:
        outer = self.scopes[-1]
        scope = _Scope(outer.names.children[node], [*outer.path, node.name], syntax.first_line(node), is_local=True)
        scope.modules = self.modules_in(scope.names)
        first = next(iter([*node.args.posonlyargs, *node.args.args]), None)
        receiver_end: Sequence[int] = []
        if first and outer.is_class and "staticmethod" not in map(syntax.dotted, node.decorator_list):
            scope.receiver, scope.class_line = first.arg, outer.first_line
        elif first and not first.annotation:
            receiver_end = span_of(first)[2:]
        self.add_block("function", node, scope, receiver_end)
        for annotation in syntax.annotations_of(node):
            self.note_annotation(annotation)
        self.visit_within(scope, node)

    visit_AsyncFunctionDef = visit_FunctionDef

    def add_block(
        self, kind: Literal["function", "class"], node: syntax.Defining, scope: _Scope, receiver_end: Sequence[int]
    ) -> None:
        body = node.body[0]
        starts_its_line = not self.lines[body.lineno - 1].encode()[: body.col_offset].strip()
        lines = scope.first_line, node.lineno, syntax.first_line(body) if starts_its_line else 0, _end(node)
        self.facts.blocks.append(
            Block(kind, scope.path, *lines, self.scopes[-1].is_local, receiver_end, span_of(*node.body))
        )
        self.visit_Name(ast.Name(node.name, ast.Store()))

    def note_annotation(self, annotation: ast.expr | None, *, is_of_a_local: bool = False) -> None:
        """Python evaluates none in a module that postpones them, and never that of a function's variable."""
        if annotation and (self.postpones_annotations or is_of_a_local):
            self.facts.unevaluated.append(span_of(annotation))

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        self.note_annotation(node.annotation, is_of_a_local=self.scopes[-1].is_local and not self.scopes[-1].is_class)
        self.generic_visit(node)

    def visit_Lambda(self, node: ast.expr) -> None:
        outer = self.scopes[-1]
        self.visit_within(_Scope(outer.names.children[node], outer.path, outer.first_line), node)

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_Lambda

    def visit_within(self, scope: _Scope, node: ast.AST) -> None:
        outside, own = syntax.split_scope(node)
        for part in outside:
            self.visit(part)
        self.scopes.append(scope)
        with self.regions.in_function():
            self.regions.look_at(node)
            for part in own:
                self.visit(part)
        self.scopes.pop()


_VISITORS: dict[type, Callable[[_Scanner, Any], None]] = {
    kind: getattr(_Scanner, f"visit_{kind.__name__}", _Scanner.generic_visit) for kind in syntax.FIELDS_WITH_CODE
}


def _may_lead_to_vllm(chain: str, known_names: set[str]) -> bool:
    root = chain.partition(".")[0]
    return root in known_names or module_in_word(root) is not None


def _root_and_attributes(node: ast.expr) -> tuple[ast.expr, list[str]]:
    names = []
    while isinstance(node, ast.Attribute):
        names.append(node.attr)
        node = node.value
    return node, names[::-1]


def _call_through_partial(node: ast.Call) -> ast.Call:
    """`f(a, *later, b=1, **later)`, for `partial(f, a, b=1)`."""
    function, *arguments = node.args
    later = ast.Name("later")
    call = ast.Call(function, [*arguments, ast.Starred(later)], [*node.keywords, ast.keyword(None, later)])
    return ast.copy_location(call, node)


def _unwrapped(value: ast.expr) -> ast.expr:
    match value:
        case ast.Call(func=ast.Name(id="staticmethod" | "classmethod" | "property"), args=[function]):
            return function
    return value


def _end(node: ast.stmt) -> int:
    return node.end_lineno or node.lineno
