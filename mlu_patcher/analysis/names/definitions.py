"""Describing what one statement defines: a function, a class's heading, or an assigned value."""

import ast
from collections.abc import Mapping
from typing import Any

from mlu_patcher.analysis.names.symbols import Definition, Kind
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.syntax import dotted, last_name, text_of

# `name = wrapper(function)` is read as if the function were decorated.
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


class Describer:
    """Makes definitions, given the names that are bound when the statement runs."""

    def __init__(
        self, names: Mapping[str, list[Definition]], module_names: Mapping[str, list[Definition]] | None
    ) -> None:
        """`module_names` is for a statement in a class's body, which sees them too."""
        self.names = names
        self.module_names = module_names or {}
        self.in_class = module_names is not None

    def reference(self, node: ast.expr) -> str:
        """Imports are looked up now, since the name may be rebound later: `class Config(Config)`."""
        name = dotted(_without_arguments(node)) or "?"
        root, dot, rest = name.partition(".")
        bound = self.names.get(root) or self.module_names.get(root, [])
        if len(bound) != 1:
            return name
        if bound[0].kind == "import":
            return bound[0].refers + dot + rest
        if bound[0].kind == "module":
            return f"{bound[0].refers}:{rest}"
        return name

    def decorators(self, node: syntax.Defining) -> list[str]:
        return [self.reference(decorator) for decorator in node.decorator_list]

    def class_definition(self, node: ast.ClassDef, members: dict[str, Any]) -> Definition:
        bases = ["?" if isinstance(base, ast.Call) else self.reference(base) for base in node.bases]
        flags = _decorator_options(node)
        for keyword in node.keywords:
            if keyword.arg == "metaclass":
                flags.append(f"metaclass {self.reference(keyword.value)}")
        decorators = self.decorators(node)
        return defined_at("class", node.name, node, decorators=decorators, bases=bases, flags=flags, members=members)

    def assigned(self, name: str, value: ast.expr, node: ast.stmt) -> list[Definition]:
        """What `name` is after `name = value`. There are several if it copies a conditional name."""
        flags = field_flags(node) if self.in_class else []
        if isinstance(value, ast.Name) and self.names.get(value.id) and not flags:
            return _copied(self.names[value.id], name, node)
        if isinstance(value, ast.Lambda):
            return [defined_at("function", name, node, parameters=list(syntax.signature_of(value.args)))]
        if dotted(value):
            return [defined_at("alias", name, node, refers=self.reference(value), flags=flags)]
        if isinstance(value, ast.Call):
            made = defined_at("value", name, node, refers=self.reference(value), flags=flags)
            return self._wrapped(name, value, node) or [made]
        return [defined_at("value", name, node, items=_literal_items(value), flags=flags)]

    def _wrapped(self, name: str, call: ast.Call, node: ast.stmt) -> list[Definition] | None:
        """For a call that does a decorator's work: a known wrapper, or `name = anything(name)`."""
        if not call.args:
            return None
        wrapper = self.reference(call)
        if last_name(wrapper) not in _WRAPPERS and dotted(call.args[0]) != name:
            return None
        inner = self.assigned(name, call.args[0], node)
        if not all(definition.kind in ("function", "class", "alias") for definition in inner):
            return None
        return [definition._replace(decorators=[wrapper, *definition.decorators]) for definition in inner]


def defined_at(kind: Kind, name: str, node: ast.stmt, **details: Any) -> Definition:
    """A definition that spans the lines of this statement."""
    return Definition(kind, name, syntax.first_line(node), node.end_lineno or node.lineno, **details)


def function_definition(node: syntax.Function, decorators: list[str]) -> Definition:
    flags = []
    if isinstance(node, ast.AsyncFunctionDef):
        yields = any(isinstance(inner, ast.Yield) for inner in syntax.walk_scope(node.body))
        flags.append("async generator" if yields else "async")
    parameters = list(syntax.signature_of(node.args))
    return defined_at("function", node.name, node, decorators=decorators, parameters=parameters, flags=flags)


def key_spelling(key: ast.expr | None) -> str | None:
    """A dict's key as text: the repr of a literal, or a dotted name."""
    if isinstance(key, ast.Constant):
        return repr(key.value)
    return dotted(key) if key else None


def field_flags(node: ast.stmt) -> list[str]:
    """Whether a statement in a class would be a dataclass's field, and what becomes of its default."""
    if not isinstance(node, ast.AnnAssign) or _is_class_variable(node.annotation):
        return []
    if not isinstance(node.value, ast.Call):
        return ["field"]
    maker = last_name(dotted(node.value.func) or "")
    if maker == "get_field":  # vLLM's way to copy another config's field.
        return ["field", "borrowed default"]
    if maker == "field" and not any(keyword.arg == "default" for keyword in node.value.keywords):
        return ["field", "no default"]
    return ["field"]


def _is_class_variable(annotation: ast.expr) -> bool:
    outermost = annotation.value if isinstance(annotation, ast.Subscript) else annotation
    return "ClassVar" in (dotted(outermost) or text_of(outermost) or "")


def _without_arguments(node: ast.expr) -> ast.expr:
    """`a.b`, for `a.b(...)` or `a.b[...]`."""
    while isinstance(node, ast.Call | ast.Subscript):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node


def _copied(originals: list[Definition], name: str, node: ast.stmt) -> list[Definition]:
    """A second name for a function or class is that very thing. One for a value is a value of its own."""
    if all(original.kind in ("function", "class", "import", "module", "alias") for original in originals):
        return originals
    return [defined_at("value", name, node)]


def _decorator_options(node: ast.ClassDef) -> list[str]:
    """The constant keywords of the decorators, such as `slots=True`."""
    options = []
    for decorator in node.decorator_list:
        if not isinstance(decorator, ast.Call):
            continue
        for keyword in decorator.keywords:
            if isinstance(keyword.value, ast.Constant):
                options.append(f"{keyword.arg}={syntax.equivalent_text(keyword.value)}")
    return options


def _literal_items(value: ast.expr) -> Any:
    """What goes in `Definition.items`."""
    if isinstance(value, ast.List | ast.Tuple | ast.Set):
        texts = [text_of(item) for item in value.elts]
        return None if None in texts else texts
    if isinstance(value, ast.Dict):
        keys = [key_spelling(key) or "?" for key in value.keys]
        return dict(zip(keys, map(text_of, value.values), strict=True))
    return None
