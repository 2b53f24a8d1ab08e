"""The plugin's own functions and classes, found by the names that its code uses for them."""

import ast
from collections import Counter
from functools import cached_property
from typing import NamedTuple

from mlu_patcher.analysis.project import Project
from mlu_patcher.convert.plugins.context import Context
from mlu_patcher.convert.plugins.lookup import Lookup
from mlu_patcher.convert.plugins.plugin import Module, words_in
from mlu_patcher.pycode import syntax

_CLASS_HOOKS = ("__class_getitem__", "__init_subclass__")


class Defined(NamedTuple):
    module: Module
    node: syntax.Defining


class Definitions:
    """The syntax trees behind the plugin's names. The release's resolver follows the imports."""

    def __init__(self, project: Project, lookup: Lookup) -> None:
        self.project, self.modules, self._lookup = project, lookup.modules, lookup
        self._patches: dict[ast.AST, bool] = {}

    @cached_property
    def mentions(self) -> Counter[str]:
        """How often the whole plugin uses each name, attribute or string."""
        total: Counter[str] = Counter()
        for module in self.modules.values():
            total.update(module.mentions)
        return total

    def is_private_to(self, word: str, nodes: list[ast.AST]) -> bool:
        """Whether nothing in the plugin but these nodes uses a name."""
        return self.mentions[word] <= sum(words_in(node)[word] for node in nodes)

    def is_used_once(self, name: str, module: Module) -> bool:
        """Whether a module's variable is read in one place, and no other module takes it."""
        return module.mentions[name] == 1 and not any(self.project.users_of(module.file, name))

    def at(self, node: ast.expr, context: Context) -> Defined | None:
        """What an expression names at some point of the plugin."""
        if full_name := context.full_name(node):
            return self.named(full_name)
        if isinstance(node, ast.Name) and node.id not in context.local_names:
            return self.in_module(context.unit.module, node.id)
        return None

    def named(self, full_name: str) -> Defined | None:
        """The function or class that a full name leads to."""
        module, _, name = full_name.rpartition(".")
        return self.in_module(self.modules[module], name) if module in self.modules else None

    def in_module(self, module: Module, name: str) -> Defined | None:
        """The function or class that a module defines or imports under this name, if the name has one meaning."""
        if name in module.definitions:
            return Defined(module, module.definitions[name])
        origin = module.origins.get(name)
        is_imported = origin.package in self._lookup.own_packages if origin else not module.bindings[name]
        if not is_imported or name in module.with_rivals or not (origin or module.stars):
            return None
        answer = self._lookup.release.resolver.resolve(module.name, [name])
        symbol = answer.symbol if len(answer.symbols) == 1 else None
        defining = self.modules.get(symbol.module) if symbol and len(symbol.path) == 1 else None
        node = defining.definitions.get(symbol.path[0]) if symbol and defining else None
        return Defined(defining, node) if defining and node else None

    def behind(self, node: ast.expr, context: Context) -> Defined | None:
        """The function or class that `helper(a)(b)`, `Helper[a].apply()` or `instance.patch(a)` goes back to."""
        while not (found := self.at(node, context)):
            if made := self.instance_at(node, context):
                return self.in_module(made[0], syntax.dotted(made[1].func) or "")
            if isinstance(node, ast.Name):
                return self._behind_variable(node.id, context)
            if not isinstance(node, ast.Call | ast.Attribute | ast.Subscript):
                return None
            node = node.func if isinstance(node, ast.Call) else node.value
        return found

    def _behind_variable(self, name: str, context: Context) -> Defined | None:
        module, value = context.unit.module, context.constants.get(name)
        home, _, variable = context.aliases.get(name, "").rpartition(".")
        if home in self.modules:
            module, value = self.modules[home], self.modules[home].assigned.get(variable)
        if name in context.local_names and not isinstance(value, ast.Name):
            return None
        maker = value.func if isinstance(value, ast.Call) else value
        return self.in_module(module, maker.id) if isinstance(maker, ast.Name) else None

    def instance_at(self, node: ast.expr, context: Context) -> tuple[Module, ast.Call] | None:
        """The call that gives a module's variable its one value, if that makes an instance of the plugin's."""
        module, name = context.unit.module, syntax.dotted(node) or ""
        if full_name := context.full_name(node):
            home, _, name = full_name.rpartition(".")
            if home not in self.modules:
                return None
            module = self.modules[home]
        elif name in context.local_names:
            return None
        call = module.assigned.get(name)
        if not isinstance(call, ast.Call) or name in module.variables:
            return None
        found = self.in_module(module, syntax.dotted(call.func) or "")
        return (module, call) if found and isinstance(found.node, ast.ClassDef) else None

    def may_patch(self, defined: Defined) -> bool:
        """Whether it, or a function of the plugin's that it uses, sets attributes of what it is given."""
        module, node = defined
        if node not in self._patches:
            self._patches[node] = False  # Code that uses itself must not be asked again.
            names = set(words_in(node))
            bases = {word for base in getattr(node, "bases", ()) for word in words_in(base)}
            used = filter(None, (self.in_module(module, name) for name in sorted(names)))
            helpers = [one for one in used if one.node.name in bases or not isinstance(one.node, ast.ClassDef)]
            self._patches[node] = _sets_attributes(node) or any(map(self.may_patch, helpers))
        return self._patches[node]

    def copies_members(self, defined: Defined) -> bool:
        """Whether it is a base that may put its subclasses' members elsewhere."""
        words = words_in(defined.node)
        lists_members = any(word in words for word in ("__dict__", "vars", "dir", "getmembers"))
        is_told = any(isinstance(node, ast.FunctionDef) and node.name in _CLASS_HOOKS for node in defined.node.body)
        return (lists_members or is_told) and self.may_patch(defined)


def _sets_attributes(definition: syntax.Defining) -> bool:
    """A class's methods set attributes of their arguments for many reasons, so there only `setattr` counts."""
    parameters = {node.arg for node in ast.walk(definition) if isinstance(node, ast.arg)}
    for node in ast.walk(definition):
        if isinstance(node, ast.Call) and syntax.dotted(node.func) == "setattr":
            if node.args and syntax.dotted(node.args[0]) != "self":
                return True
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            if (syntax.dotted(node.value) or "").endswith(("sys.modules", "__dict__")):
                return True
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            root = (syntax.dotted(node) or "").partition(".")[0]
            if root in parameters - {"self"} and not isinstance(definition, ast.ClassDef):
                return True
    return False
