"""Following a module's top-level statements to learn what each name may end up as."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from mlu_patcher.analysis.names.definitions import Describer, defined_at, field_flags
from mlu_patcher.analysis.names.definitions import function_definition as function_definition  # Re-exported.
from mlu_patcher.analysis.names.lazy_exports import lazy_exports
from mlu_patcher.analysis.names.symbols import Definition
from mlu_patcher.manifest.names import mangle
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.syntax import dotted, text_of

_WRITES_GLOBALS = re.compile(
    r"globals\(\)(\[[^]\n]*\]\s*=[^=]|\.(update|setdefault))"
    r"|setattr\(\s*sys\.modules\[__name__"
    r"|sys\.modules\[__name__\]\s*=[^=]"
)
# The indent is tested by looking behind, since a pattern that starts with a word is much faster to search for.
_GLOBAL_STATEMENT = re.compile(r"global (?<=[ \t][ \t]global )(\w+(?:, *\w+)*) *[#\n]")
# A heading that ends its line with a colon, and the lines beneath it that are blank or indented further.
_FUNCTION = re.compile(
    r"""
    (?P<heading> \n(?P<indent>[ ]*)def[ ](?!__getattr__)\w+\( .*$ (?:\n(?P=indent)[ )].*$)*? (?<=:) )
    (?P<body> (?:\n+(?P=indent)[ ].*)+ )
    """,
    re.VERBOSE | re.MULTILINE,
)
_CODE = re.compile(r"\n([ \t]*)[^\s#]")  # A line that is neither blank nor a comment.


def outline_of(text: str, package: str, *, skims: bool = False) -> dict[str, Any]:
    """What a module binds, as the plain data behind a `Scope`. One that `skims` may miss a syntax error."""
    try:
        return outline_of_tree(skimmed(text) if skims else syntax.parse_shared(text), text, package)
    except syntax.UNPARSABLE as error:
        return {"unknown": syntax.why_unparsable(error), "is_unread": True}


def outline_of_tree(tree: ast.Module, text: str, package: str) -> dict[str, Any]:
    outliner = _Outliner(package)
    state = outliner.block(tree.body, _State()) or _State()
    _add_declared_globals(text, state)
    data = outliner.as_data(state)
    if "__getattr__" in state.names:
        data.update(lazy_exports(tree, state.names, package))
    elif "globals()" in text or "sys.modules[__name__" in text:
        data["unknown"] = "it makes names while it runs" if _WRITES_GLOBALS.search(text) else None
    return data


def local_definitions(text: str, package: str) -> list[Definition]:
    """The functions and classes that a module defines inside its functions, where no outline shows them."""
    found = []
    waiting: list[ast.Module | syntax.Defining] = [syntax.parse(text)]
    while waiting:
        holder = waiting.pop()
        outliner, state = _Outliner(package), _State()
        for node in syntax.statements_in(holder):
            if isinstance(holder, syntax.Function) and isinstance(node, ast.Import | ast.ImportFrom | syntax.Defining):
                outliner.simple_statement(node, state)
            if isinstance(node, syntax.Defining):
                found += state.names.get(node.name, [])
                waiting.append(node)
    return found


@dataclass
class _State:
    """The names that are bound at one point of the code, and those of them that only some paths bind."""

    names: dict[str, list[Definition]] = field(default_factory=dict)
    conditional: set[str] = field(default_factory=set)

    def copy(self) -> "_State":
        return _State(dict(self.names), set(self.conditional))


def _add_declared_globals(text: str, state: _State) -> None:
    """A name that only a function binds, with `global`, exists once that function has run."""
    for declared in _GLOBAL_STATEMENT.findall(text):
        for name in set(declared.replace(",", " ").split()) - state.names.keys():
            state.names[name] = [Definition("value", name)]
            state.conditional.add(name)


def _merge(paths: Sequence[_State | None]) -> _State | None:
    """The state where several paths meet. None stands for a path that raises."""
    states = [state for state in paths if state]
    if not states:
        return None
    merged = _State()
    for state in states:
        merged.conditional |= state.conditional
        for name, definitions in state.names.items():
            merged.names[name] = _union(merged.names.get(name, definitions), definitions)
    for state in states:
        merged.conditional |= merged.names.keys() - state.names.keys()
    return merged


def _union(known: list[Definition], more: list[Definition]) -> list[Definition]:
    if known is more:  # Most names are untouched by a branch.
        return known
    return known + [definition for definition in more if definition not in known]


class _Outliner:
    """Walks the body of one module or class. A method that returns a state returns None if the code must raise."""

    def __init__(self, package: str, class_name: str = "", module_state: _State | None = None) -> None:
        self.package = package
        self.class_name = class_name
        self.module_state = module_state
        self.stars: list[tuple[str, int, bool]] = []
        self.branch_depth = 0

    def as_data(self, state: _State) -> dict[str, Any]:
        return {"names": state.names, "conditional": sorted(state.conditional), "stars": self.stars}

    def describer(self, state: _State) -> Describer:
        return Describer(state.names, self.module_state.names if self.module_state else None)

    def block(self, statements: Sequence[ast.stmt], state: _State | None) -> _State | None:
        for statement in statements:
            if state is None or isinstance(statement, ast.Raise):
                return None
            state = self.statement(statement, state)
        return state

    def branch(self, statements: Sequence[ast.stmt], state: _State) -> _State | None:
        """A block that may not run, so `state` is left as it is."""
        self.branch_depth += 1
        result = self.block(statements, state.copy())
        self.branch_depth -= 1
        return result

    def statement(self, node: ast.stmt, state: _State) -> _State | None:
        if isinstance(node, ast.If):
            return self.if_statement(node, state)
        if attempt := syntax.try_parts(node):
            return self.try_statement(attempt, state)
        if isinstance(node, ast.With):
            return self.with_statement(node, state)
        if isinstance(node, ast.For | ast.While):
            return self.loop(node, state)
        if isinstance(node, ast.Match):
            cases = [self.branch(case.body, state) for case in node.cases]
            return _merge([*cases, state])
        self.simple_statement(node, state)
        return state

    def if_statement(self, node: ast.If, state: _State) -> _State | None:
        self.bind_as_values([node.test], node, state)  # For `:=`.
        truth = syntax.fixed_truth(node.test)
        if truth is None:
            return _merge([self.branch(node.body, state), self.branch(node.orelse, state)])
        return self.block(node.body if truth else node.orelse, state)

    def try_statement(self, node: ast.Try, state: _State) -> _State | None:
        handled = [self.branch(handler.body, state) for handler in node.handlers]
        succeeded = self.branch([*node.body, *node.orelse], state)
        return self.block(node.finalbody, _merge([succeeded, *handled]))

    def with_statement(self, node: ast.With, state: _State) -> _State | None:
        self.bind_as_values(node.items, node, state)
        if any("suppress" in syntax.equivalent_text(item.context_expr) for item in node.items):
            return _merge([self.branch(node.body, state), state])
        return self.block(node.body, state)

    def loop(self, node: ast.For | ast.While, state: _State) -> _State | None:
        looping = state.copy()
        if isinstance(node, ast.For):
            self.bind_as_values([node.target], node, looping)
        return self.block(node.orelse, _merge([self.branch(node.body, looping), state]))

    def simple_statement(self, node: ast.stmt, state: _State) -> None:
        if isinstance(node, syntax.Function):
            self.bind_function(node, state)
        elif isinstance(node, ast.ClassDef):
            self.bind_class(node, state)
        elif isinstance(node, ast.Import):
            self.bind_modules(node, state)
        elif isinstance(node, ast.ImportFrom):
            self.bind_imported_names(node, state)
        elif isinstance(node, ast.Assign):
            for target in node.targets:
                self.assign(target, node, state)
        elif isinstance(node, ast.AnnAssign):
            self.assign(node.target, node, state)
        else:
            self.other_statement(node, state)

    def other_statement(self, node: ast.stmt, state: _State) -> None:
        if isinstance(node, ast.Delete):
            for name in syntax.bound_names(node.targets):
                state.names.pop(name, None)
        elif isinstance(node, ast.AugAssign) and dotted(node.target) == "__all__":
            self.bind_as_values([node.target], node, state)  # Its items are no longer known.
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            self.call(node.value, node, state)
        elif type(node).__name__ == "TypeAlias":  # New in Python 3.12.
            self.bind_as_values([node], node, state)

    def bind(self, name: str, definitions: list[Definition], state: _State) -> None:
        name = mangle(name, self.class_name)
        state.names[name] = definitions
        state.conditional.discard(name)

    def bind_as_values(self, nodes: Sequence[ast.AST], statement: ast.stmt, state: _State) -> None:
        """Bind the names in these nodes to values of which nothing more is known."""
        for name in syntax.bound_names(nodes):
            self.bind(name, [defined_at("value", name, statement)], state)

    def bind_function(self, node: syntax.Function, state: _State) -> None:
        decorators = self.describer(state).decorators(node)
        if f"{node.name}.setter" in decorators or f"{node.name}.deleter" in decorators:
            return  # A property is known by its getter.
        self.bind(node.name, [function_definition(node, decorators)], state)

    def bind_class(self, node: ast.ClassDef, state: _State) -> None:
        inner = _Outliner(self.package, node.name, self.module_state or state)
        members = inner.block(node.body, _State()) or _State()
        for slots in members.names.get("__slots__", ()):
            for name in slots.items or ():
                inner.bind(name, [slots._replace(name=name, items=None)], members)
        self.bind(node.name, [self.describer(state).class_definition(node, inner.as_data(members))], state)

    def bind_modules(self, node: ast.Import, state: _State) -> None:
        for alias in node.names:
            module = alias.name if alias.asname else alias.name.partition(".")[0]  # `import a.b` binds `a`.
            name = alias.asname or module
            self.bind(name, [defined_at("module", name, node, refers=module)], state)

    def bind_imported_names(self, node: ast.ImportFrom, state: _State) -> None:
        origin = syntax.absolute_module(node, self.package)
        for alias in node.names:
            name = alias.asname or alias.name
            if name == "*":
                self.stars.append((origin, node.lineno, self.branch_depth == 0))
            else:
                self.bind(name, [defined_at("import", name, node, refers=f"{origin}:{alias.name}")], state)

    def assign(self, target: ast.expr, node: ast.Assign | ast.AnnAssign, state: _State) -> None:
        if isinstance(target, ast.Attribute):
            self.set_attribute(target.value, target.attr, node, state)
        elif not isinstance(target, ast.Name):
            self.bind_as_values([target], node, state)
        elif node.value is not None:
            self.bind(target.id, self.describer(state).assigned(target.id, node.value, node), state)
        elif self.class_name and target.id not in state.names:
            self.bind(target.id, [defined_at("annotation", target.id, node, flags=field_flags(node))], state)

    def call(self, call: ast.Call, node: ast.stmt, state: _State) -> None:
        callee = dotted(call.func) or ""
        if callee == "setattr" and len(call.args) == 3:
            self.set_attribute(call.args[0], text_of(call.args[1]), node, state)
        elif callee.startswith("__all__."):
            self.bind("__all__", [defined_at("value", "__all__", node)], state)

    def set_attribute(self, owner: ast.expr, name: str | None, node: ast.stmt, state: _State) -> None:
        """Only those of the module's own classes are followed. `name` is None if it is computed."""
        for definition in state.names.get(dotted(owner) or "", ()):
            if definition.kind == "class":
                self.set_member(definition.members, name, node, state)

    def set_member(self, members: dict[str, Any], name: str | None, node: ast.stmt, state: _State) -> None:
        if name is None:
            members["unknown"] = "its module sets attributes on it by computed names"
            return
        if self.branch_depth and name not in members["names"]:
            members["conditional"].append(name)
        definitions = [defined_at("value", name, node)]
        if isinstance(node, ast.Assign):
            definitions = self.describer(state).assigned(name, node.value, node)
        # A class is named and not held, since it may lead back to its owner, as with `Byte.big_endian = Byte`.
        members["names"][name] = [
            defined_at("alias", name, node, refers=one.name) if one.kind == "class" else one for one in definitions
        ]


def skimmed(text: str, keeping: Sequence[str] = ()) -> ast.Module:
    """The tree without the bodies that have none of these words. Every definition keeps its first and last line."""
    try:
        return syntax.parse(_FUNCTION.sub(partial(_blanked, keeping), text))
    except SyntaxError:  # A body had a line with less indentation than its `def`.
        return syntax.parse(text)


def _blanked(keeping: Sequence[str], function: re.Match[str]) -> str:
    heading, body = function["heading"], function["body"]
    ends_inside_a_string = any(part.count(quotes) % 2 for part in (heading, body) for quotes in ('"""', "'''"))
    first = _CODE.search(body)
    if ends_inside_a_string or not first or "#" in heading.rpartition("\n")[2] or any(word in body for word in keeping):
        return function[0]
    last = body.rfind("\n")
    while not _CODE.match(body, last):
        last = body.rfind("\n", 0, last)
    return heading + "\n" * body.count("\n", 0, last + 1) + f"{first[1]}pass" + "\n" * body.count("\n", last + 1)
