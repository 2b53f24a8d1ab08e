"""Names in upstream's new code that the plugin's file has too, and that may mean something else there."""

import ast
import sys
from typing import NamedTuple

from mlu_patcher.analysis import code, drift
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Scope, Symbol
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.manifest.names import Target
from mlu_patcher.merge.planning import MergeConflict
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.imports import Origin, origins_in

_ONLY_FOR_ANNOTATIONS = ("typing", "typing_extensions")


class Namesakes(NamedTuple):
    """For one copy. Each method raises Conflict where a person is needed."""

    resolver: Resolver  # Of the plugin beside the new release.
    module: str  # The copy's.
    old: drift.TargetSource
    new: drift.TargetSource

    def require_same_meaning(self, name: str) -> None:
        """A plugin may have its own version of something of vLLM's. It cannot have one of what vLLM has only now."""
        our_scope = self.resolver.scope(self.module) or Scope({})
        if name not in our_scope.names or name == "logger":
            return
        if name in our_scope.conditional and name not in _scope_around(self.new).conditional:
            raise MergeConflict(f"upstream's new code uses `{name}`, which your file has only under a condition")
        ours, theirs = (self.resolver.reference(one, name).symbol for one in (self.module, self.new.symbols[0].module))
        packages = {symbol.module.partition(".")[0] for symbol in (ours, theirs) if symbol}
        if self._is_the_same(ours, theirs) or packages.intersection(_ONLY_FOR_ANNOTATIONS):
            return
        if packages & sys.stdlib_module_names or not self._was_in_the_baseline(name, theirs):
            raise MergeConflict(f"upstream's new code uses `{name}`, which means something else in your file")

    def require_relative_imports(self, before: str, after: str) -> None:
        """In the plugin they start from its own package, which may or may not be laid out as vLLM's is."""
        for origin in sorted(self._relative_imports(after) - self._relative_imports(before)):
            if self.resolver.resolve(origin.module, (origin.name or "",)).state != "present":
                raise MergeConflict(
                    f"upstream's new relative import would mean `{origin.full_name}`, which you do not have"
                )

    def require_same_order(self, before: str, after: str) -> None:
        """For the functions that it calls, of which the plugin's own do not follow upstream's."""
        for reason in sorted(self._crossed_arguments(after) - self._crossed_arguments(before)):
            raise MergeConflict(f"after merging, {reason}")

    def _is_the_same(self, ours: Symbol | None, theirs: Symbol | None) -> bool:
        if ours is None or theirs is None:
            return False
        if str(ours).replace(":", ".") == str(theirs).replace(":", "."):  # `from a import b` is `import a.b as b`.
            return True
        has_code = {ours.kind, theirs.kind} <= {"function", "class", "value"}
        return has_code and code.same_code(self.resolver.lines_of(ours), self.resolver.lines_of(theirs))

    def _was_in_the_baseline(self, name: str, theirs: Symbol | None) -> bool:
        """In the original's module, or in another of vLLM's."""
        if name in _scope_around(self.old).names:
            return True
        return bool(theirs and drift.locate(Target(theirs.module, theirs.path), self.old.release, self.new.release))

    def _relative_imports(self, text: str) -> set[Origin]:
        nodes = (
            node for node in ast.walk(syntax.parse_shared(text)) if isinstance(node, ast.ImportFrom) and node.level
        )
        return {origin for node in nodes for _, origin in origins_in(node, self.resolver.package_of(self.module))}

    def _crossed_arguments(self, text: str) -> set[str]:
        reasons: set[str] = set()
        for call in (node for node in ast.walk(syntax.parse_shared(text)) if isinstance(node, ast.Call)):
            name = syntax.dotted(call.func)
            callee = self.resolver.reference(self.module, name).symbol if name else None
            if callee and callee.kind == "function" and len(callee.path) == 1 and not is_vllm(callee.module):
                arguments = [syntax.last_name(syntax.dotted(argument) or "") for argument in call.args]
                crossed = callee.definition.signature.crossed(arguments)
                reasons.update(f"{reason} in your own `{callee.path[-1]}`" for reason in crossed)
        return reasons


def _scope_around(version: drift.TargetSource) -> Scope:
    return version.release.resolver.scope(version.symbols[0].module) or Scope({})
