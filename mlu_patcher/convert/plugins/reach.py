"""What a manifest's patch would reach that its assignment did not, and what loading its replacement would import."""

import ast
import re
from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from functools import cache, cached_property, lru_cache

from mlu_patcher.analysis.import_effects import is_harmless_function
from mlu_patcher.analysis.names.resolver import module_name
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.convert.plugins.lookup import Lookup
from mlu_patcher.edits.definitions import definitions_of
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.imports import Origin, imports_that_run

# A call in a statement at the left margin, or a decorator there.
_CALL_ON_IMPORT = re.compile(r"^(?:@|[\w.]+(?:: *[^=\n]+)? *= *)?(?:\w+\.)*(\w+) *\(|^@(?:\w+\.)*(\w+)$", re.MULTILINE)


def is_held_in_its_module(symbol: Symbol, text: str) -> bool:
    """Whether that puts it somewhere else too as it loads, as under a second name, in a table or by a decorator."""
    tree = syntax.parse_shared(text)
    decorators = [one for node in definitions_of(tree, symbol.path) for one in getattr(node, "decorator_list", ())]
    if symbol.kind == "function" and not all(map(is_harmless_function, decorators)):
        return True
    return symbol.path[-1] in _names_read_on_import(tree)


@lru_cache(maxsize=8)
def _names_read_on_import(tree: ast.Module) -> set[str]:
    waiting: list[ast.AST] = [tree]
    names = set()
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
            names.add(node.id if isinstance(node, ast.Name) else node.attr)
        if isinstance(node, syntax.Function):
            waiting += [*node.args.defaults, *filter(None, node.args.kw_defaults)]
        elif not isinstance(node, ast.Lambda):
            waiting += [one for one in ast.iter_child_nodes(node) if one is not getattr(node, "annotation", None)]
    return names


class ImportGraph:
    """The modules of vLLM's and of the plugin's that an import loads, as far as source shows."""

    def __init__(self, lookup: Lookup) -> None:
        self._lookup, self._resolver = lookup, lookup.release.resolver
        self._may_import, self._origins = cache(self._find_possible_importers), cache(self._find_origins)
        self._imports: dict[str, list[str]] = {}

    def first_loaded(self, wanted: Collection[str], needed: Iterable[str], loaded: Collection[str] = ()) -> str | None:
        """One of the `wanted` modules that importing these names would load, where some are `loaded` already."""
        queue = deque(module for name in needed for module in self._run_by(name)) if wanted else deque()
        seen = set(queue)
        while queue:
            module = queue.popleft()
            if module in wanted:
                return module
            fresh = [one for one in self._imports_of(module) if one not in seen] if module not in loaded else []
            seen.update(fresh)
            queue.extend(fresh)
        return None

    def caller_among(self, needed: Iterable[str], target: Target) -> str | None:
        """A module of vLLM's that calls the target as it loads, and that importing these names would load."""
        symbol = self._lookup.release.target(target).symbol
        if symbol is None or symbol.kind != "function" or len(symbol.path) != 1:
            return None
        callers = {module for module in self._callers.get(symbol.path[0], ()) if module != symbol.module}
        callers = {module for module in callers if self._may_mean(module, symbol.path[0], symbol.module)}
        # vLLM and the target's module are loaded, or under way, before any replacement is.
        return self.first_loaded(callers, needed, loaded=("vllm", symbol.module))

    def importers_of(self, target: Target) -> set[str]:
        """The other modules of vLLM's that take a module's variable from it by name, as they load."""
        if len(target.path) != 1 or target.key is not None:
            return set()
        words = (target.name.encode(), b"import *")
        likely = (module for module, data in self._may_import(target.module) if any(one in data for one in words))
        return {module for module in likely if self._takes(module, target)}

    def _find_possible_importers(self, module: str) -> list[tuple[str, bytes]]:
        """With their texts. One that lies beneath it need not name it."""
        word = syntax.last_name(module).encode()
        return [(other, data) for other, data in self._files if word in data or other.startswith(f"{module}.")]

    @cached_property
    def _files(self) -> list[tuple[str, bytes]]:
        tree = self._resolver.trees["vllm"]
        return [(module_name(path), tree.read(path)) for path in tree.paths if path.endswith(".py")]

    def _find_origins(self, module: str) -> list[Origin]:
        return list(imports_that_run(self._tree_of(module), self._resolver.package_of(module)))

    def _takes(self, module: str, target: Target) -> bool:
        return any(one.module == target.module and one.name in (target.name, "*") for one in self._origins(module))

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
            names = (origin.full_name for origin in self._origins(module))
            self._imports[module] = list(dict.fromkeys(one for name in names for one in self._run_by(name)))
        return self._imports[module]

    def _tree_of(self, module: str) -> ast.Module:
        if module in self._lookup.modules:
            return self._lookup.modules[module].tree
        try:
            return syntax.parse_shared(self._resolver.text(module))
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
