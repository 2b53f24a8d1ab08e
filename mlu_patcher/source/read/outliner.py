"""Following a module's top-level statements to learn what each name may end up as."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from mlu_patcher.manifest.names import mangle
from mlu_patcher.source.read import syntax
from mlu_patcher.source.read.lazy_exports import lazy_exports
from mlu_patcher.source.read.outline import Definition, Kind
from mlu_patcher.source.read.syntax import dotted, last_name, text_of

_WRAPPERS = {
    "staticmethod",
    "classmethod",
    "property",
    "cached_property",
    "contextmanager",
    "asynccontextmanager",
    "cache",
    "lru_cache",
}
_WRITES_GLOBALS = re.compile(
    r"globals\(\)(\[[^]\n]*\]\s*=[^=]|\.(update|setdefault))|setattr\(\s*sys\.modules\[__name__|sys\.modules\[__name__\]\s*=[^=]"
)
_GLOBAL_STATEMENT = re.compile(r"global (?<=[ \t][ \t]global )(\w+(?:, *\w+)*) *[#\n]")


def outline_of(text: str, package: str) -> dict[str, Any]:
    try:
        # `check` reads users' modules again, so their trees are kept. vLLM's would only fill memory.
        is_vllm = package.partition(".")[0] == "vllm"
        tree = syntax.parse(text) if is_vllm else syntax.parse_shared(text)
        outliner = _Outliner(package)
        state = outliner.block(tree.body, _State()) or _State()
    except syntax.UNPARSABLE as error:
        return {"unknown": f"this Python cannot parse it ({error})"}
    for declared in _GLOBAL_STATEMENT.findall(text):
        for name in set(declared.replace(",", " ").split()) - state.names.keys():
            state.names[name] = [Definition("value", name)]
            state.conditional.add(name)
    data = outliner.as_data(state)
    if "__getattr__" in state.names:
        data.update(lazy_exports(tree, state.names, package))
    elif "globals()" in text or "sys.modules[__name__" in text:
        data["unknown"] = "it makes names while it runs" if _WRITES_GLOBALS.search(text) else None
    return data


@dataclass
class _State:
    names: dict[str, list[Definition]] = field(default_factory=dict)
    conditional: set[str] = field(default_factory=set)

    def copy(self) -> "_State":
        return _State(dict(self.names), set(self.conditional))


def _merge(paths: Sequence[_State | None]) -> _State | None:
    """None stands for a path that raises."""
    states = [state for state in paths if state]
    merged = _State()
    for state in states:
        merged.conditional |= state.conditional
        for name, definitions in state.names.items():
            known = merged.names.setdefault(name, definitions)
            if known is not definitions:
                merged.names[name] = known + [definition for definition in definitions if definition not in known]
            if any(name not in other.names for other in states):
                merged.conditional.add(name)
    return merged if states else None


class _Outliner:
    def __init__(self, package: str, class_name: str = "", outer: _State | None = None) -> None:
        self.package, self.class_name, self.outer = package, class_name, outer
        self.stars: list[tuple[str, int, bool]] = []
        self.branches = 0

    def as_data(self, state: _State) -> dict[str, Any]:
        return {"names": state.names, "conditional": sorted(state.conditional), "stars": self.stars}

    def block(self, statements: Sequence[ast.stmt], state: _State | None) -> _State | None:
        for statement in statements:
            if state is None or isinstance(statement, ast.Raise):
                return None
            state = self.statement(statement, state)
        return state

    def branch(self, statements: Sequence[ast.stmt], state: _State | None) -> _State | None:
        self.branches += 1
        result = self.block(statements, state.copy() if state else None)
        self.branches -= 1
        return result

    def statement(self, node: ast.stmt, state: _State) -> _State | None:
        if isinstance(node, ast.If):
            self.bind_plainly([node.test], node, state)
            if (truth := syntax.fixed_truth(node.test)) is not None:
                return self.block(node.body if truth else node.orelse, state)
            return _merge([self.branch(node.body, state), self.branch(node.orelse, state)])
        if attempt := syntax.try_parts(node):
            handled = [self.branch(handler.body, state) for handler in attempt.handlers]
            return self.block(
                attempt.finalbody, _merge([self.branch([*attempt.body, *attempt.orelse], state), *handled])
            )
        if isinstance(node, ast.With):
            self.bind_plainly(node.items, node, state)
            if any("suppress" in ast.unparse(item) for item in node.items):
                return _merge([self.branch(node.body, state), state])
            return self.block(node.body, state)
        if isinstance(node, ast.For | ast.While):
            looping = state.copy()
            self.bind_plainly([node.target] if isinstance(node, ast.For) else [], node, looping)
            return self.block(node.orelse, _merge([self.branch(node.body, looping), state]))
        if isinstance(node, ast.Match):
            return _merge([*(self.branch(case.body, state) for case in node.cases), state])
        self.simple_statement(node, state)
        return state

    def simple_statement(self, node: ast.stmt, state: _State) -> None:
        if isinstance(node, syntax.Function):
            self.bind_function(node, state)
        elif isinstance(node, ast.ClassDef):
            self.bind(node.name, [self.class_definition(node, state)], state)
        elif isinstance(node, ast.Import):
            for alias in node.names:
                name = alias.asname or alias.name.partition(".")[0]
                self.bind(name, [_at("module", name, node, refers=alias.name if alias.asname else name)], state)
        elif isinstance(node, ast.ImportFrom):
            origin = syntax.absolute_module(node, self.package)
            for alias in node.names:
                name = alias.asname or alias.name
                if name == "*":
                    self.stars.append((origin, node.lineno, not self.branches))
                else:
                    self.bind(name, [_at("import", name, node, refers=f"{origin}:{alias.name}")], state)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self.assign(target, node, state)
        elif isinstance(node, ast.Delete):
            for name in syntax.bound_names(node.targets):
                state.names.pop(name, None)
        elif isinstance(node, ast.AugAssign) and dotted(node.target) == "__all__":
            self.bind_plainly([node.target], node, state)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            self.call(node.value, node, state)
        elif type(node).__name__ == "TypeAlias":
            self.bind_plainly([node], node, state)

    def bind(self, name: str, definitions: list[Definition], state: _State) -> None:
        name = mangle(name, self.class_name)
        state.names[name] = definitions
        state.conditional.discard(name)

    def bind_plainly(self, nodes: Sequence[ast.AST], statement: ast.stmt, state: _State) -> None:
        for name in syntax.bound_names(nodes):
            self.bind(name, [_at("value", name, statement)], state)

    def bind_function(self, node: syntax.Function, state: _State) -> None:
        decorators = [self.reference(decorator, state) for decorator in node.decorator_list]
        if {f"{node.name}.setter", f"{node.name}.deleter"} & set(decorators):
            return
        self.bind(node.name, [function_definition(node, decorators)], state)

    def class_definition(self, node: ast.ClassDef, state: _State) -> Definition:
        inner = _Outliner(self.package, node.name, self.outer or state)
        members = inner.block(node.body, _State()) or _State()
        for slots in members.names.get("__slots__", ()):
            for name in slots.items or ():
                inner.bind(name, [slots._replace(name=name, items=None)], members)
        calls = [decorator for decorator in node.decorator_list if isinstance(decorator, ast.Call)]
        options = [
            f"{k.arg}={ast.unparse(k.value)}"
            for call in calls
            for k in call.keywords
            if isinstance(k.value, ast.Constant)
        ]
        return _at(
            "class",
            node.name,
            node,
            decorators=[self.reference(decorator, state) for decorator in node.decorator_list],
            bases=[self.reference(base, state) if not isinstance(base, ast.Call) else "?" for base in node.bases],
            flags=options
            + [f"metaclass {self.reference(k.value, state)}" for k in node.keywords if k.arg == "metaclass"],
            members=inner.as_data(members),
        )

    def assign(self, target: ast.expr, node: ast.Assign | ast.AnnAssign, state: _State) -> None:
        if isinstance(target, ast.Attribute):
            self.set_member(target.value, target.attr, node, state)
        elif not isinstance(target, ast.Name):
            self.bind_plainly([target], node, state)
        elif node.value is not None:
            self.bind(target.id, self.value(target.id, node.value, node, state), state)
        elif self.class_name and target.id not in state.names:
            self.bind(target.id, [_at("annotation", target.id, node, flags=_field_flags(node))], state)

    def value(self, name: str, value: ast.expr, node: ast.stmt, state: _State) -> list[Definition]:
        flags = _field_flags(node) if self.class_name else []
        if isinstance(value, ast.Name) and (same := state.names.get(value.id)) and not flags:
            copies = [d for d in same if d.kind in ("function", "class", "import", "module", "alias")]
            return same if copies == same else [_at("value", name, node)]
        if isinstance(value, ast.Lambda):
            return [_at("function", name, node, parameters=list(syntax.signature_of(value.args)))]
        if dotted(value):
            return [_at("alias", name, node, refers=self.reference(value, state), flags=flags)]
        if not isinstance(value, ast.Call):
            return [_at("value", name, node, items=self.items(value, state), flags=flags)]
        callee = self.reference(value, state)
        if value.args and (last_name(callee) in _WRAPPERS or dotted(value.args[0]) == name):
            inner = self.value(name, value.args[0], node, state)
            if all(definition.kind in ("function", "class", "alias") for definition in inner):
                return [definition._replace(decorators=[callee, *definition.decorators]) for definition in inner]
        return [_at("value", name, node, refers=callee, flags=flags)]

    def items(self, value: ast.expr, state: _State) -> Any:
        if isinstance(value, ast.List | ast.Tuple | ast.Set):
            texts = [text_of(item) for item in value.elts]
            return None if None in texts else texts
        if not isinstance(value, ast.Dict):
            return None
        keys = [key_spelling(key) or "?" for key in value.keys]
        return dict(zip(keys, map(text_of, value.values), strict=True))

    def call(self, call: ast.Call, node: ast.stmt, state: _State) -> None:
        if dotted(call.func) == "setattr" and len(call.args) == 3:
            self.set_member(call.args[0], text_of(call.args[1]), node, state)
        elif (dotted(call.func) or "").startswith("__all__."):
            self.bind("__all__", [_at("value", "__all__", node)], state)

    def set_member(self, owner: ast.expr, name: str | None, node: ast.stmt, state: _State) -> None:
        for definition in state.names.get(dotted(owner) or "", ()):
            if definition.kind == "class" and name is None:
                definition.members["unknown"] = "its module sets attributes on it by computed names"
            elif definition.kind == "class" and name is not None:
                value = node.value if isinstance(node, ast.Assign) else None
                if self.branches and name not in definition.members["names"]:
                    definition.members["conditional"].append(name)
                definition.members["names"][name] = (
                    self.value(name, value, node, state) if value else [_at("value", name, node)]
                )

    def reference(self, node: ast.expr, state: _State) -> str:
        """Imports are looked up now, since the name may be rebound later: `class Config(Config)`."""
        while isinstance(node, ast.Call | ast.Subscript):
            node = node.func if isinstance(node, ast.Call) else node.value
        name = dotted(node) or "?"
        root, dot, rest = name.partition(".")
        bound = state.names.get(root) or (self.outer.names.get(root, []) if self.outer else [])
        if len(bound) == 1 and bound[0].kind == "import":
            return bound[0].refers + dot + rest
        return f"{bound[0].refers}:{rest}" if len(bound) == 1 and bound[0].kind == "module" else name


def function_definition(node: syntax.Function, decorators: list[str]) -> Definition:
    flags = []
    if isinstance(node, ast.AsyncFunctionDef):
        yields = any(isinstance(inner, ast.Yield) for inner in syntax.walk_scope(node.body))
        flags.append("async generator" if yields else "async")
    return _at(
        "function", node.name, node, decorators=decorators, parameters=list(syntax.signature_of(node.args)), flags=flags
    )


def key_spelling(key: ast.expr | None) -> str | None:
    """A dict's key as text: the repr of a literal, or a dotted name."""
    return repr(key.value) if isinstance(key, ast.Constant) else dotted(key) if key else None


def _at(kind: Kind, name: str, node: ast.stmt, **details: Any) -> Definition:
    return Definition(kind, name, syntax.first_line(node), node.end_lineno or node.lineno, **details)


def _field_flags(node: ast.stmt) -> list[str]:
    if not isinstance(node, ast.AnnAssign):
        return []
    outermost = node.annotation.value if isinstance(node.annotation, ast.Subscript) else node.annotation
    if "ClassVar" in (dotted(outermost) or text_of(outermost) or ""):
        return []
    value = node.value
    maker = last_name(dotted(value.func) or "") if isinstance(value, ast.Call) else ""
    if maker == "get_field":  # vLLM's way to copy another config's field.
        return ["field", "borrowed default"]
    has_default = isinstance(value, ast.Call) and any(keyword.arg == "default" for keyword in value.keywords)
    return ["field", "no default"] if maker == "field" and not has_default else ["field"]
