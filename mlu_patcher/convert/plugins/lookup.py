"""Questions about a plugin's names and imports, answered from its source and from vLLM's."""

import ast
import builtins
import re
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping
from functools import cached_property
from importlib.util import find_spec
from typing import NamedTuple

from mlu_patcher.analysis.names.resolver import module_name
from mlu_patcher.analysis.names.symbols import Answer, Symbol
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Release
from mlu_patcher.convert.plugins.plugin import SOME_MODULE, Context, Module, words_in
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.imports import Origin, imports_that_run

_SETTINGS = ("os.environ", "sys.", "logging.", "warnings.")
_CLASS_HOOKS = ("__class_getitem__", "__init_subclass__")
# A call in a statement at the left margin, or a decorator there.
_CALL_ON_IMPORT = re.compile(r"^(?:@|[\w.]+(?:: *[^=\n]+)? *= *)?(?:\w+\.)*(\w+) *\(|^@(?:\w+\.)*(\w+)$", re.MULTILINE)


class Lookup:
    """What full dotted names lead to, in vLLM and in the plugin."""

    def __init__(self, modules: Mapping[str, Module], release: Release) -> None:
        self.modules, self.release = modules, release
        self.own_packages = {module.name.partition(".")[0] for module in modules.values()}

    def answer(self, full_name: str) -> Answer:
        top, *path = full_name.split(".")
        return self.release.resolver.resolve(top, path)

    def symbol(self, full_name: str) -> Symbol | None:
        """What a dotted name leads to, if that is exactly one thing."""
        answer = self.answer(full_name)
        return answer.symbol if len(answer.symbols) == 1 else None

    def who_lacks(self, full_name: str) -> str | None:
        """Why an import fails, as far as source shows. A plugin's compiled modules are not in its source."""
        package = full_name.partition(".")[0]
        if package in sys.stdlib_module_names:
            return None if package in sys.modules or find_spec(package) else "this Python"
        if package not in ("vllm", *self.own_packages) or full_name in self.modules:
            return None
        module_name, _, name = full_name.rpartition(".")
        # A package's own `from . import name` only looks like a definition.
        is_only_imported = module_name in self.modules and self.modules[module_name].origins.get(name) == Origin(
            module_name, name
        )
        if not is_only_imported and self.answer(full_name.removesuffix(".*")).state != "missing":
            return None
        return "this vLLM" if package == "vllm" else "the plugin's source"

    def is_foreign(self, owner: str) -> bool:
        """The plugin's own objects are none of our business, unless it only passes on vLLM's."""
        if owner.partition(".")[0] not in self.own_packages:
            return not f"{owner}.".startswith(_SETTINGS)
        symbol = self.symbol(owner)
        return symbol is not None and symbol.module.partition(".")[0] == "vllm"

    def is_word_of_vllm(self, owner: str, word: str) -> bool:
        """Whether the file that defines the owner has the word anywhere."""
        symbol = self.symbol(owner)
        return symbol is None or symbol.kind == "external" or word in self.release.resolver.text(symbol.module)

    def common_meaning(self, meanings: set[str]) -> str | None:
        """The meaning of a name that branches bind differently. Of an old and a new place, this vLLM has one."""
        if len(meanings) <= 1:
            return next(iter(meanings), None)
        existing = {str(self.symbol(name)): name for name in sorted(meanings) if self.answer(name).state != "missing"}
        if len(existing) == 1 and "None" not in existing:
            return next(iter(existing.values()))
        return SOME_MODULE if any(name.startswith("vllm") for name in meanings) else None

    def run_by_import(self, full_name: str) -> list[Module]:
        """The plugin's modules that an import runs: the packages on its way too."""
        parts = full_name.split(".")
        names = (".".join(parts[:length]) for length in range(1, len(parts) + 1))
        return [self.modules[name] for name in names if name in self.modules]

    def starred(self, origin: str, importer: Module) -> list[str]:
        """The names that `from origin import *` gives the importer, of those that it uses and does not bind."""
        if origin.partition(".")[0] not in ("vllm", *self.own_packages):
            return []
        free = (word for word in importer.mentions if word.isidentifier() and not importer.bindings[word])
        public = (word for word in free if not word.startswith("_") and not hasattr(builtins, word))
        return [word for word in public if self.answer(f"{origin}.{word}").symbols]

    def exported_submodules(self, package: str) -> list[str]:
        """The submodules that `__all__` lists, which a star import loads."""
        listing = self.modules[package].assigned.get("__all__") if package in self.modules else None
        items = listing.elts if isinstance(listing, ast.List | ast.Tuple) else []
        return [f"{package}.{syntax.text_of(item)}" for item in items]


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
        if not is_imported or name in module.ambiguous_names or not (origin or module.stars):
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
        module_name, _, variable = context.aliases.get(name, "").rpartition(".")
        if module_name in self.modules:
            module, value = self.modules[module_name], self.modules[module_name].assigned.get(variable)
        if name in context.local_names and not isinstance(value, ast.Name):
            return None
        maker = value.func if isinstance(value, ast.Call) else value
        return self.in_module(module, maker.id) if isinstance(maker, ast.Name) else None

    def instance_at(self, node: ast.expr, context: Context) -> tuple[Module, ast.Call] | None:
        """The call that gives a module's variable its one value, if that makes an instance of the plugin's."""
        module, name = context.unit.module, syntax.dotted(node) or ""
        if full_name := context.full_name(node):
            module_name, _, name = full_name.rpartition(".")
            if module_name not in self.modules:
                return None
            module = self.modules[module_name]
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
    """Whether it sets attributes of what it is given.

    Methods do so for many reasons, so there only `setattr` counts.
    """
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


class Cycles:
    """The import cycle that a patch makes when vLLM calls its target while importing what the replacement needs."""

    def __init__(self, lookup: Lookup) -> None:
        self._lookup, self._resolver = lookup, lookup.release.resolver
        self._imports: dict[str, list[str]] = {}

    def caller_among(self, needed: Iterable[str], target: Target) -> str | None:
        """A module of vLLM's that calls the target as it loads, and that importing these names would load."""
        symbol = self._lookup.release.target(target).symbol
        if symbol is None or symbol.kind != "function" or len(symbol.path) != 1:
            return None
        callers = {module for module in self._callers.get(symbol.path[0], ()) if module != symbol.module}
        callers = {module for module in callers if self._may_mean(module, symbol.path[0], symbol.module)}
        if not callers:
            return None
        queue = deque(module for name in needed for module in self._run_by(name))
        seen = set(queue)
        while queue:
            module = queue.popleft()
            if module in callers:
                return module
            # vLLM and the target's module are loaded, or under way, before any replacement is.
            if module not in ("vllm", symbol.module):
                fresh = [one for one in self._imports_of(module) if one not in seen]
                seen.update(fresh)
                queue.extend(fresh)
        return None

    def _may_mean(self, module: str, name: str, defining: str) -> bool:
        symbol = self._resolver.resolve(module, [name]).symbol
        return symbol.module == defining if symbol else syntax.last_name(defining) in self._resolver.text(module)

    @cached_property
    def _callers(self) -> dict[str, set[str]]:
        tree = self._resolver.trees["vllm"]
        callers = defaultdict(set)
        for path in tree.paths:
            if path.endswith(".py"):
                for called, decorator in _CALL_ON_IMPORT.findall(tree.text(path)):
                    callers[called or decorator].add(module_name(path))
        return callers

    def _imports_of(self, module: str) -> list[str]:
        if module not in self._imports:
            origins = imports_that_run(self._tree_of(module), self._resolver.package_of(module))
            names = (origin.full_name for origin in origins)
            self._imports[module] = list(dict.fromkeys(one for name in names for one in self._run_by(name)))
        return self._imports[module]

    def _tree_of(self, module: str) -> ast.Module:
        if module in self._lookup.modules:
            return self._lookup.modules[module].tree
        try:
            return syntax.parse(self._resolver.text(module))
        except syntax.UNPARSABLE:
            return ast.Module([], [])

    def _run_by(self, full_name: str) -> list[str]:
        parts = full_name.split(".")
        names = (".".join(parts[:length]) for length in range(1, len(parts) + 1))
        return [
            name
            for name in names
            if name in self._lookup.modules or (parts[0] == "vllm" and self._resolver.file_of(name))
        ]
