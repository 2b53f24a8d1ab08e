"""A replacement's module, made over for another vLLM. The old file is left for the old releases."""

import ast
import re

from mlu_patcher.analysis.moves import certain_move
from mlu_patcher.analysis.release import Release
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import Editor, global_names
from mlu_patcher.pycode.imports import Imports, Origin, import_block, origins_in, with_imports
from mlu_patcher.pycode.text import indent_of


class Porter:
    """Brings a module's imports up to date. The two lists are what upstream's function imported then and now."""

    def __init__(self, baseline: Release, release: Release, base_imports: Imports, new_imports: Imports) -> None:
        self.baseline, self.release = baseline, release
        self.base_imports, self.new_imports = dict(base_imports), list(new_imports)

    def port(self, text: str) -> str:
        text, moved_uses = self._follow_attributes(text)
        text = self._update_imports(text)
        used, body = global_names(text), syntax.parse(text).body
        unbound_for_types = used - set(syntax.bound_names(body))
        unbound = used - set(syntax.bound_names(node for node in body if not syntax.never_runs(node)))
        lacking = [
            (alias, origin)
            for alias, origin in [*self.new_imports, *moved_uses]
            if self._is_lacking(alias, origin, unbound_for_types if origin.for_types_only else unbound, text)
        ]
        return with_imports(text, lacking)

    def _update_imports(self, text: str) -> str:
        """Point absolute imports at where their names are now, and drop the top-level ones that nothing needs."""
        editor, used = Editor(text), global_names(text)
        top_level = set(syntax.walk_scope(editor.tree.body))
        unused = []
        for node in ast.walk(editor.tree):
            if not isinstance(node, ast.Import | ast.ImportFrom) or _is_relative(node):
                continue
            before = list(origins_in(node, ""))
            after = []
            for alias, origin in before:
                if node not in top_level or self._is_needed(alias, origin, used):
                    after.append((alias, self._origin_now(alias, origin)))
            if not after:
                unused.append(node)
            elif after != before:
                indent = indent_of(editor.lines[node.lineno - 1])
                editor.replace(node, f"\n{indent}".join(filter(None, import_block(after).split("\n"))))
        editor.remove(unused)
        return editor.result()

    def _is_needed(self, alias: str, origin: Origin, used: set[str]) -> bool:
        resolver = self.release.resolver
        if origin.name is None and alias == "vllm":
            return alias in used and resolver.exists(origin.module)
        if alias in used or alias == "*" or origin.module == "__future__":
            return True
        # A module that the author imports and never names is there for its effect.
        is_authors_module = origin.name is None and alias not in self.base_imports
        return is_authors_module and resolver.module(origin.module).state != "missing"

    def _is_lacking(self, alias: str, origin: Origin, unbound: set[str], text: str) -> bool:
        if alias in unbound:
            return True
        # These two are needed although no name is unbound without them.
        is_used_submodule = origin.name is None and "." in origin.module and f"{origin.module}." in text
        return (origin.module == "__future__" or is_used_submodule) and origin.statement(alias) not in text

    def _origin_now(self, alias: str, origin: Origin) -> Origin:
        """Follow upstream's own import of the name, or else the name itself."""
        theirs = dict(self.new_imports).get(alias)
        is_gone = self._is_gone(origin)
        is_upstreams = self.base_imports.get(alias) == origin and origin.name is not None
        if theirs and (is_gone or is_upstreams) and not theirs.for_types_only:
            return theirs
        if is_gone:
            return self._new_home(origin) or origin
        return origin

    def _is_gone(self, origin: Origin) -> bool:
        if origin.package != "vllm":
            return False
        path = [origin.name] if origin.name and origin.name != "*" else []
        return self.release.resolver.resolve(origin.module, path).state == "missing"

    def _new_home(self, origin: Origin) -> Origin | None:
        """Where a name has moved, if that is sure and an import can reach it."""
        if not origin.name:
            return None
        moved = certain_move(Target(origin.module, (origin.name,)), self.baseline, self.release)
        return Origin(moved.module, moved.name) if moved and len(moved.path) == 1 else None

    def _follow_attributes(self, text: str) -> tuple[str, Imports]:
        """Turn `module.name`, where the name has moved, into `name` with an import of its own."""
        editor, imports = Editor(text), []
        origins: dict[str, Origin] = {}
        for node in ast.walk(editor.tree):
            origins.update(origins_in(node, "?"))
        taken = {node.id for node in ast.walk(editor.tree) if isinstance(node, ast.Name)} | origins.keys()
        for node in ast.walk(editor.tree):
            if isinstance(node, ast.Attribute) and (home := self._home_of_moved(node, origins)):
                is_taken = node.attr in taken or re.search(rf"(def|class) {node.attr}\b", text)
                alias = f"moved_{node.attr}" if is_taken else node.attr
                editor.replace(node, alias)
                imports.append((alias, home))
        return editor.result(), imports

    def _home_of_moved(self, node: ast.Attribute, origins: dict[str, Origin]) -> Origin | None:
        """Where the name that `module.name` reads has gone, unless updating the module's import mends it."""
        if not isinstance(node.ctx, ast.Load):
            return None
        root, *rest = (syntax.dotted(node.value) or "?").split(".")
        origin = origins.get(root)
        if origin is None or origin.package != "vllm":
            return None
        module = ".".join([root if root == "vllm" else origin.module, *filter(None, [origin.name]), *rest])
        used = Origin(module, node.attr)
        if not self._was_module_member(used) or not self._is_gone(used):
            return None
        home = self._new_home(used)
        return home if home and self._origin_now(root, origin) == origin else None

    def _was_module_member(self, origin: Origin) -> bool:
        """As opposed to a submodule, or an attribute of a class or an object."""
        resolver = self.baseline.resolver
        return resolver.exists(origin.module) and not resolver.exists(origin.full_name)


def _is_relative(node: ast.Import | ast.ImportFrom) -> bool:
    return isinstance(node, ast.ImportFrom) and node.level > 0
