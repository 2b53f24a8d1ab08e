"""A replacement's module, made over for another vLLM. The old file is left for the old releases."""

import ast
import re
from collections.abc import Sequence

from mlu_patcher.authoring.python_text import Editor, Origin, global_names, import_block, indent_of, origins_in
from mlu_patcher.check.targets import leads_for
from mlu_patcher.check.workspace import Workspace
from mlu_patcher.manifest.names import Target
from mlu_patcher.source.read import syntax
from mlu_patcher.source.read.moves import ALIKE

Imports = Sequence[tuple[str, Origin]]


def only_what_is_needed(text: str, name: str, old_module: str | None) -> str:
    """Drop the other patches' code. With `old_module`, helpers are imported from it, so their state stays shared."""
    editor = Editor(text)
    body = editor.tree.body
    binds = {node: set(syntax.bound_names([node])) for node in body}
    is_import = {node: any(isinstance(n, ast.alias) for n in syntax.walk_scope([node])) for node in body}

    def closure(start: list[ast.stmt], *, through_helpers: bool) -> tuple[list[ast.stmt], set[str]]:
        kept, used = list(start), set()
        for node in kept:
            used |= global_names(ast.unparse(node))
            needed = (other for other in body if binds[other] & used and other not in kept)
            kept += [other for other in needed if is_import[other] or through_helpers]
        return kept, used

    own = [node for node in body if name in binds[node]]
    kept, used = closure(own, through_helpers=False)
    helpers = sorted({helper for node in body if node not in kept for helper in binds[node] & used})
    if not (old_module and helpers):
        kept, _ = closure([*own, *(node for node in body if not binds[node])], through_helpers=True)
    previous_end = 0
    for node in body:
        start, end = editor.line_span(node)
        if node not in kept and not is_import[node] and not syntax.is_text_statement(node):
            editor.splice(previous_end or start, end, "")  # With the comments above it.
        previous_end = end
    shared = [(helper, Origin(old_module, helper)) for helper in helpers] if old_module else []
    return _with_imports(editor.result(), shared)


class Porter:
    def __init__(self, baseline: Workspace, workspace: Workspace, base_imports: Imports, new_imports: Imports) -> None:
        self.baseline, self.workspace = baseline, workspace
        self.base_imports, self.new_imports = dict(base_imports), list(new_imports)

    def port(self, text: str) -> str:
        text, moved_uses = self._follow_attributes(text)
        editor, used = Editor(text), global_names(text)
        top_level = set(syntax.walk_scope(editor.tree.body))
        unused = []
        for node in ast.walk(editor.tree):
            if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
                before = list(origins_in(node, ""))
                kept = [(a, o) for a, o in before if node not in top_level or self._is_needed(a, o, used, text)]
                after = [(alias, self._origin_now(alias, origin)) for alias, origin in kept]
                indent = indent_of(editor.lines[node.lineno - 1])
                if not after:
                    unused.append(node)
                elif after != before:
                    editor.replace(node, f"\n{indent}".join(filter(None, import_block(after).split("\n"))))
        editor.remove(unused)
        text = editor.result()
        unbound = global_names(text) - set(syntax.bound_names(syntax.parse(text).body))
        wanted = [(a, o) for a, o in [*self.new_imports, *moved_uses] if self._is_lacking(a, o, unbound, text)]
        return _with_imports(text, wanted)

    def _is_needed(self, alias: str, origin: Origin, used: set[str], text: str) -> bool:
        if origin.name is None and alias == "vllm":
            return alias in used and self.workspace.resolver.exists(origin.module)
        is_for_effect = (
            origin.name is None
            and alias not in self.base_imports
            and self.workspace.resolver.module(origin.module).state != "missing"
        )
        return alias in used or alias == "*" or origin.module == "__future__" or is_for_effect

    def _is_lacking(self, alias: str, origin: Origin, unbound: set[str], text: str) -> bool:
        is_submodule = origin.name is None and "." in origin.module and f"{origin.module}." in text
        return alias in unbound or (
            (origin.module == "__future__" or is_submodule) and origin.statement(alias) not in text
        )

    def _origin_now(self, alias: str, origin: Origin) -> Origin:
        """Follow upstream's own import of the name, or else the name itself."""
        theirs = dict(self.new_imports).get(alias)
        is_gone = self._is_gone(origin)
        is_upstreams = self.base_imports.get(alias) == origin and origin.name is not None
        if theirs and (is_gone or is_upstreams) and not theirs.for_types_only:
            return theirs
        return (self._new_home(origin) if is_gone else None) or origin

    def _is_gone(self, origin: Origin) -> bool:
        path = [origin.name] if origin.name and origin.name != "*" else []
        return (
            origin.module.partition(".")[0] == "vllm"
            and self.workspace.resolver.resolve(origin.module, path).state == "missing"
        )

    def _new_home(self, origin: Origin) -> Origin | None:
        leads = leads_for(Target(origin.module, (origin.name,)), self.workspace, self.baseline) if origin.name else []
        sure = (
            lead.target
            for lead in leads[:1]
            if len(lead.target.path) == 1 and (lead.same_name or lead.likeness >= ALIKE)
        )
        return next((Origin(target.module, target.name) for target in sure), None)

    def _follow_attributes(self, text: str) -> tuple[str, Imports]:
        """Turn `module.name`, where the name has moved, into `name` with an import of its own."""
        editor, imports = Editor(text), []
        origins = dict(pair for node in ast.walk(editor.tree) for pair in origins_in(node, "?"))
        taken = {node.id for node in ast.walk(editor.tree) if isinstance(node, ast.Name)} | origins.keys()
        for node in ast.walk(editor.tree):
            if not isinstance(node, ast.Attribute) or not isinstance(node.ctx, ast.Load):
                continue
            root, *rest = (syntax.dotted(node.value) or "?").split(".")
            origin = origins.get(root)
            if origin is None or origin.module.partition(".")[0] != "vllm":
                continue
            module = ".".join([root if root == "vllm" else origin.module, *filter(None, [origin.name]), *rest])
            used = Origin(module, node.attr)
            is_function_of_module = self.baseline.resolver.exists(module) and not self.baseline.resolver.exists(
                f"{module}.{node.attr}"
            )
            home = self._new_home(used) if is_function_of_module and self._is_gone(used) else None
            if home and self._origin_now(root, origin) == origin:
                alias = (
                    f"moved_{node.attr}"
                    if node.attr in taken or re.search(rf"(def|class) {node.attr}\b", text)
                    else node.attr
                )
                editor.replace(node, alias)
                imports.append((alias, home))
        return editor.result(), imports


def _with_imports(text: str, imports: Imports) -> str:
    editor = Editor(text)
    body = editor.tree.body
    futures = [pair for pair in imports if pair[1].module == "__future__"]
    others = [pair for pair in imports if pair not in futures]
    first = next(node for node in body if not syntax.is_text_statement(node))
    code = next((node for node in body if isinstance(node, syntax.Defining | ast.Assign | ast.AnnAssign)), body[-1])
    heading = [node for node in body[: body.index(code)] if isinstance(node, ast.Import | ast.ImportFrom)]
    if futures:
        editor.splice(start := editor.line_span(first)[0], start, import_block(futures) + "\n")
    if others:
        end = editor.line_span(heading[-1])[1] if heading else editor.line_span(first)[0]
        editor.splice(end, end, import_block(others) + "\n\n" * (not heading))
    return editor.result()
