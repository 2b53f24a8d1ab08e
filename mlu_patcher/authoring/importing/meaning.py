"""What a site patches, and with what."""

import ast
import copy
import re
from collections.abc import Callable
from typing import NamedTuple

from mlu_patcher import syntax
from mlu_patcher.authoring.import_text import import_block
from mlu_patcher.authoring.importing.generated import Generate, imports_for
from mlu_patcher.authoring.importing.plugin import Module
from mlu_patcher.authoring.importing.sites import Site
from mlu_patcher.authoring.templates import short_name
from mlu_patcher.check.workspace import Workspace
from mlu_patcher.manifest.names import Reference, Target
from mlu_patcher.source.read.symbols import Symbol, shape_of

_SETTINGS = ("os.environ", "sys.", "logging.", "warnings.")


class Unconvertible(Exception):
    """A site that has to stay as it is. The message says why."""


class Supply(NamedTuple):
    """A replacement, or with None the literal `value`."""

    replacement: str | None
    value: object = None
    is_wrap: bool = False


class Interpreter:
    """Reads a site's two sides against the source of vLLM and of the plugin."""

    def __init__(
        self, modules: dict[str, Module], workspace: Workspace, name_of: Callable[[Module], str], generate: Generate
    ) -> None:
        self.modules, self.workspace, self.name_of, self.generate = modules, workspace, name_of, generate
        self.own_packages = {module.name.partition(".")[0] for module in modules.values()}

    def symbol(self, full_name: str) -> Symbol | None:
        """What a dotted name leads to, if that is exactly one thing."""
        top, *path = full_name.split(".")
        answer = self.workspace.resolver.resolve(top, path)
        return answer.symbol if len(answer.symbols) == 1 else None

    def is_foreign(self, owner: str) -> bool:
        """The plugin's own objects are none of our business, unless it only passes on vLLM's."""
        if owner.partition(".")[0] not in self.own_packages:
            return not f"{owner}.".startswith(_SETTINGS)
        symbol = self.symbol(owner)
        return symbol is not None and symbol.module.partition(".")[0] == "vllm"

    def target(self, site: Site) -> Target:
        """What the site patches."""
        if obstacle := site.context.obstacle or site.obstacle:
            raise Unconvertible(obstacle)
        if site.has_computed_owner:
            raise Unconvertible("the owner is computed")
        self._require_source(site.owner.partition(".")[0])
        owner = self._reference(site.owner)
        if site.name is not None:
            if not site.name.isidentifier():
                raise Unconvertible(f"`{site.name}` is not a name that a manifest can hold")
            return Target(owner.module, (*owner.path, site.name))
        assert site.key is not None
        if not owner.path:
            raise Unconvertible(f"`{site.owner}` is a module, not a table")
        return Target(owner.module, owner.path, self._key(site, site.key))

    def supply(self, site: Site, target: Target) -> Supply:
        """What the site puts there."""
        value = site.value
        assert value is not None
        if _is_yaml_literal(value):
            return Supply(None, ast.literal_eval(value))
        self._refuse_unstable_names(site, value)
        existing = self.workspace.target(target).symbol
        binding = shape_of(existing.definition).binding if existing else None
        if decorator := _decorator_of_target(value, site, binding):
            return Supply(self._named(site, decorator), is_wrap=True)
        value = _without_binding(value, site, binding)
        if not syntax.dotted(value):
            return self._generated(site, target, value, binding)
        is_vllms = (site.context.full_name(value) or "").startswith("vllm.")
        if is_vllms and self.workspace.target(target).state != "present":
            raise Unconvertible("it keeps one of vLLM's own objects under another name, which works as it is")
        return Supply(self._named(site, value))

    def _require_source(self, package: str) -> None:
        if package == "vllm" or package in self.own_packages:
            return
        self.workspace.include(package, None)
        if package not in self.workspace.resolver.trees:
            raise Unconvertible(f"it patches `{package}`, which is not vLLM and is not installed here")

    def _reference(self, full_name: str) -> Reference:
        """By its defining name: a patch on a re-export would wait for the re-exporting module."""
        parts = full_name.split(".")
        for length in range(len(parts), 0, -1):
            symbol = self.symbol(".".join(parts[:length]))
            if symbol and symbol.kind != "external" and (length == len(parts) or symbol.kind == "value"):
                return Reference(symbol.module, (*symbol.path, *parts[length:]))
        raise Unconvertible(f"`{full_name}` cannot be found in the source of vLLM {self.workspace.release.label}")

    def _key(self, site: Site, key: ast.expr) -> str | int | Reference:
        if (text := site.context.text(key)) is not None:
            return text
        if isinstance(key, ast.Constant) and type(key.value) is int:
            return key.value
        name = syntax.dotted(key)
        if not name or name in site.context.unknown_locals:
            raise Unconvertible("the key is computed")
        module, _, path = self._named(site, key).partition(":")
        if module.startswith("."):
            raise Unconvertible("the key is defined in a file that has no importable name")
        return Reference(module, tuple(path.split(".")))

    def _refuse_unstable_names(self, site: Site, value: ast.expr) -> None:
        """A manifest sees the module's names as they are once it has run, not as they were at the site."""
        inner = {node.arg for node in ast.walk(value) if isinstance(node, ast.arg)} | set(syntax.bound_names([value]))
        mentioned = {node.id for node in ast.walk(value) if isinstance(node, ast.Name)}
        for name in mentioned - inner - site.context.aliases.keys():
            if name in site.context.local_names:
                raise Unconvertible(f"`{name}` is a local name, which a manifest cannot reach")
            if site.module.is_rebound_after(name, site.statement):
                raise Unconvertible(
                    f"`{name}` means something else by the end of the module: give it a name of its own"
                )

    def _named(self, site: Site, node: ast.expr) -> str:
        """Where it is defined, if it is a function or class; else the name as the site's module has it."""
        written, full_name = syntax.dotted(node) or "", site.context.full_name(node)
        symbol = self.symbol(full_name) if full_name else None
        if symbol and _can_be_named_at_home(symbol, written):
            home = self.modules.get(symbol.module)
            return f"{self.name_of(home) if home else symbol.module}:{'.'.join(symbol.path)}"
        root = written.partition(".")[0]
        if root in site.context.local_names and full_name:
            return str(self._reference(full_name))
        return f"{self.name_of(site.module)}:{written}" if site.module.bindings[root] else f"builtins:{written}"

    def _generated(self, site: Site, target: Target, value: ast.expr, binding: str | None) -> Supply:
        """An expression gets a module of its own; one that uses the target is a wrap."""
        uses = []

        class Original(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> ast.AST:
                if isinstance(node, ast.expr) and site.is_target(node):
                    uses.append(node)
                    return ast.Name("property(original)" if binding == "property" else "original")
                return self.generic_visit(node)

        expression, name = ast.unparse(Original().visit(copy.deepcopy(value))), short_name(target)
        if uses and (binding in ("classmethod", "cached_property") or re.search(r"\.(fset|fdel|setter)\b", expression)):
            raise Unconvertible(f"it builds on the original {binding} itself: write an `action: wrap` patch")
        code = f"def {name}(original):\n    return {expression}\n" if uses else f"replacement = {expression}\n"
        # The function is renamed for this, so that it does not hide a name of the plugin's that it uses.
        heading = import_block(imports_for(code.replace(f"def {name}", "def _"), site.module, self.name_of))
        module = self.generate(f"{name}_patch", f"{heading}\n\n{code}".lstrip())
        return Supply(f"{module}:{name if uses else 'replacement'}", is_wrap=bool(uses))


def _as_simple_call(value: ast.expr) -> ast.Call | None:
    """The value if it has the form `name(argument)`."""
    if isinstance(value, ast.Call) and len(value.args) == 1 and not value.keywords and syntax.dotted(value.func):
        return value
    return None


def _decorator_of_target(value: ast.expr, site: Site, binding: str | None) -> ast.expr | None:
    """The `decorate` of `target = decorate(target)`, if `action: wrap` would call it in the same way."""
    call = _as_simple_call(value)
    if call is None or not site.is_target(call.args[0]) or binding not in (None, "staticmethod"):
        return None
    if syntax.last_name(ast.unparse(call.func)) in ("staticmethod", "classmethod", "property"):
        return None
    return call.func


def _without_binding(value: ast.expr, site: Site, binding: str | None) -> ast.expr:
    """The `f` of `classmethod(f)` on a classmethod, and so on: a replacement takes on its target's kind."""
    call = _as_simple_call(value)
    if call is None or site.is_target(call.args[0]):
        return value
    if syntax.last_name(ast.unparse(call.func)) == binding and syntax.dotted(call.args[0]):
        return call.args[0]
    return value


def _can_be_named_at_home(symbol: Symbol, written: str) -> bool:
    if not symbol.path:
        return False
    if symbol.kind == "external":
        return True
    return symbol.kind in ("function", "class") and symbol.path[-1] == written.rpartition(".")[2]


def _is_yaml_literal(node: ast.expr | None) -> bool:
    """Whether a manifest's `value` can hold it and give back the same types."""
    if isinstance(node, ast.List):
        return all(map(_is_yaml_literal, node.elts))
    if isinstance(node, ast.Dict):
        has_plain_keys = all(isinstance(key, ast.Constant) for key in node.keys)
        return has_plain_keys and all(map(_is_yaml_literal, [*node.keys, *node.values]))
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return isinstance(node.operand, ast.Constant) and isinstance(node.operand.value, int | float)
    return isinstance(node, ast.Constant) and (node.value is None or isinstance(node.value, str | int | float))
