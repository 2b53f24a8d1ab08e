"""The import cycle that a patch makes when vLLM calls its target while importing what the replacement needs."""

import ast
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import cached_property

from mlu_patcher.analysis.names.resolver import module_name
from mlu_patcher.convert.plugins.lookup import Lookup
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.imports import origins_in

# A call in a statement at the left margin, or a decorator there.
_CALL_ON_IMPORT = re.compile(r"^(?:@|[\w.]+(?:: *[^=\n]+)? *= *)?(?:\w+\.)*(\w+) *\(|^@(?:\w+\.)*(\w+)$", re.MULTILINE)


class Cycles:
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

    def _may_mean(self, module: str, name: str, home: str) -> bool:
        symbol = self._resolver.resolve(module, [name]).symbol
        return symbol.module == home if symbol else syntax.last_name(home) in self._resolver.text(module)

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
            names = imports_on_loading(self._tree_of(module), self._resolver.package_of(module))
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


def imports_on_loading(tree: ast.Module, package: str) -> Iterator[str]:
    """The full names that a module may import as it loads."""
    waiting: list[ast.AST] = list(tree.body)
    while waiting:
        node = waiting.pop()
        yield from (origin.full_name for _, origin in origins_in(node, package))
        if isinstance(node, ast.If) and syntax.fixed_truth(node.test) is False:
            waiting += node.orelse
        elif not isinstance(node, syntax.Defining):
            waiting += [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
