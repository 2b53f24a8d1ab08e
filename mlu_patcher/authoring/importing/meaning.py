"""What a site patches, and with what."""

import ast
import copy
import re
from collections.abc import Callable
from typing import NamedTuple

from mlu_patcher.authoring.importing.conditions import Generate, imports_for
from mlu_patcher.authoring.importing.plugin import Module
from mlu_patcher.authoring.importing.sites import Site
from mlu_patcher.authoring.python_text import import_block
from mlu_patcher.authoring.templates import short_name
from mlu_patcher.check.workspace import Workspace
from mlu_patcher.manifest.names import Reference, Target
from mlu_patcher.source.read import syntax
from mlu_patcher.source.read.symbols import Symbol, shape_of

_SETTINGS = ("os.environ", "sys.", "logging.", "warnings.")


class Unconvertible(Exception):
    pass


class Supply(NamedTuple):
    """A replacement, or with None the literal `value`."""

    replacement: str | None
    value: object = None
    is_wrap: bool = False


class Interpreter:
    def __init__(
        self, modules: dict[str, Module], workspace: Workspace, name_of: Callable[[Module], str], generate: Generate
    ) -> None:
        self.modules, self.workspace, self.name_of, self.generate = modules, workspace, name_of, generate
        self.own_packages = {module.name.partition(".")[0] for module in modules.values()}

    def symbol(self, full_name: str) -> Symbol | None:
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
        if obstacle := site.context.obstacle or site.obstacle or "the owner is computed" * ("?" in site.owner):
            raise Unconvertible(obstacle)
        package = site.owner.partition(".")[0]
        if package not in ("vllm", *self.own_packages):
            self.workspace.include(package, None)
            if package not in self.workspace.resolver.trees:
                raise Unconvertible(f"it patches `{package}`, which is not vLLM and is not installed here")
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
        value, context = site.value, site.context
        assert value is not None
        if _is_yaml_literal(value):
            return Supply(None, ast.literal_eval(value))
        self._refuse_unstable_names(site, value)
        existing = self.workspace.target(target).symbol
        binding = shape_of(existing.definition).binding if existing else None
        if isinstance(value, ast.Call) and len(value.args) == 1 and not value.keywords and syntax.dotted(value.func):
            callee, (argument,) = syntax.last_name(ast.unparse(value.func)), value.args
            if not site.is_target(argument):
                value = argument if callee == binding and syntax.dotted(argument) else value
            elif binding in (None, "staticmethod") and callee not in ("staticmethod", "classmethod", "property"):
                return Supply(self._named(site, value.func), is_wrap=True)
        if not syntax.dotted(value):
            return self._generated(site, target, value, binding)
        if (context.full_name(value) or "").startswith("vllm.") and self.workspace.target(target).state != "present":
            raise Unconvertible("it keeps one of vLLM's own objects under another name, which works as it is")
        return Supply(self._named(site, value))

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
        if not syntax.dotted(key) or {syntax.dotted(key)} & site.context.local_names - site.context.aliases.keys():
            raise Unconvertible("the key is computed")
        module, _, path = self._named(site, key).partition(":")
        if module.startswith("."):
            raise Unconvertible("the key is defined in a file that has no importable name")
        return Reference(module, tuple(path.split(".")))

    def _refuse_unstable_names(self, site: Site, value: ast.expr) -> None:
        inner = {node.arg for node in ast.walk(value) if isinstance(node, ast.arg)} | set(syntax.bound_names([value]))
        for name in (
            {node.id for node in ast.walk(value) if isinstance(node, ast.Name)} - inner - site.context.aliases.keys()
        ):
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
        is_plain_function = (
            symbol and symbol.kind in ("function", "class") and symbol.path[-1] == written.rpartition(".")[2]
        )
        if symbol and full_name and (is_plain_function or symbol.kind == "external") and symbol.path:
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
        heading = import_block(imports_for(code.replace(f"def {name}", "def _"), site.module, self.name_of))
        module = self.generate(f"{name}_patch", f"{heading}\n\n{code}".lstrip())
        return Supply(f"{module}:{name if uses else 'replacement'}", is_wrap=bool(uses))


def _is_yaml_literal(node: ast.expr | None) -> bool:
    if isinstance(node, ast.List):
        return all(map(_is_yaml_literal, node.elts))
    if isinstance(node, ast.Dict):
        return all(isinstance(key, ast.Constant) for key in node.keys) and all(
            map(_is_yaml_literal, [*node.keys, *node.values])
        )
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return isinstance(node.operand, ast.Constant) and isinstance(node.operand.value, int | float)
    return isinstance(node, ast.Constant) and (node.value is None or isinstance(node.value, str | int | float))
