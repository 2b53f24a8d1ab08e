"""Reading a function that rewrites one of vLLM's files as text: which file, to what, and whether it does more."""

import ast
from collections.abc import Iterable, Iterator

from mlu_patcher.convert.plugins.lookup import Definitions
from mlu_patcher.convert.plugins.plugin import Unconvertible, Unit, names_in
from mlu_patcher.convert.plugins.scanner import Scanner
from mlu_patcher.convert.plugins.statements import called_name, is_logging
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.imports import origins_in

_FOR_FILES = ("os.path.", "pathlib.", "importlib.", "inspect.", "fcntl.", "re.", "shutil.", "contextlib.", "logging.")
_FINDING_A_FILE = ("getfile", "getsourcefile", "find_spec")


def body_of(unit: Unit) -> list[ast.stmt]:
    return (unit.function or unit.module.tree).body


def calls_in(nodes: Iterable[ast.AST]) -> list[ast.Call]:
    """In the order in which they end, which for a chain is that in which they run."""
    calls = dict.fromkeys(one for one in syntax.walk_scope(nodes) if isinstance(one, ast.Call))
    return sorted(calls, key=lambda call: (call.end_lineno, call.end_col_offset))


def replacements_in(unit: Unit) -> list[ast.Call]:
    return [call for call in calls_in(body_of(unit)) if called_name(call) == "replace" and len(call.args) > 1]


def literal_of(node: ast.expr, unit: Unit) -> object:
    """Of a constant, or of a name that is given one once. Else None."""
    if isinstance(node, ast.Name):
        bindings = unit.module.scopes[unit.function].bindings.get(node.id, []) if unit.function else []
        values = [getattr(unit.module.editor.parent(one), "value", None) for one in bindings]
        (value,) = values if len(values) == 1 else [None if values else unit.module.assigned.get(node.id)]
        return value.value if isinstance(value, ast.Constant) else None
    return node.value if isinstance(node, ast.Constant) else None


def file_named_in(unit: Unit, scanner: Scanner) -> str | None:
    """The one file of vLLM's that it names: by a path, which may be in pieces, or by asking for a module's file."""
    body, resolver = body_of(unit), scanner.lookup.release.resolver
    constants = [value for name, value in unit.module.assigned.items() if any(name in names_in(one) for one in body)]
    context, found = scanner.context_at(body[-1], unit), set()
    for node in syntax.walk_scope([*body, *constants]):
        if isinstance(node, ast.Call | ast.BinOp | ast.Constant):
            pieces = sorted((one.lineno, one.col_offset, str(one.value)) for one in _strings_in(node))
            path = "/".join(text for *_, text in pieces).rpartition("vllm/")[2].strip("/")
            found.add(path if path.endswith(".py") and path in resolver.trees["vllm"].paths else None)
        if owner := _asked_for_its_file(node):
            symbol = scanner.lookup.symbol(context.full_name(owner) or context.text(owner) or "vllm")
            is_a_part = symbol and symbol.module.startswith("vllm.")
            found.add(resolver.file_of(symbol.module) if symbol and is_a_part else None)
    found.discard(None)
    writes = any("write" in called_name(call) for call in calls_in(body))
    return found.pop() if len(found) == 1 and writes and "vllm" in unit.module.editor.text else None


def _strings_in(node: ast.AST) -> Iterator[ast.Constant]:
    return (one for one in ast.walk(node) if isinstance(one, ast.Constant) and isinstance(one.value, str))


def _asked_for_its_file(node: ast.AST) -> ast.expr | None:
    if isinstance(node, ast.Call):
        return node.args[0] if called_name(node) in _FINDING_A_FILE and node.args else None
    return node.value if isinstance(node, ast.Attribute) and node.attr == "__file__" else None


def rewritten(text: str, path: str, unit: Unit) -> str | None:
    """What its replacements make of the file's text. None if it looks for text that is not there."""
    calls, nodes = replacements_in(unit), list(syntax.walk_scope(body_of(unit)))
    searched = [literal_of(call.args[0], unit) for call in calls]
    tested = (literal_of(one.left, unit) for one in nodes if isinstance(one, ast.Compare) and _is_a_search(one))
    if any(isinstance(one, str) and one in text and one not in searched for one in tested):
        raise Unconvertible(f"it looks for other text that `vllm/{path}` has, and so may not rewrite it")
    names = [str(one.value) for node in nodes for one in _strings_in(node) if str(one.value).endswith(".py")]
    if not _only_replaces(calls, nodes, unit) or not all(path.endswith(name.rpartition("vllm/")[2]) for name in names):
        raise Unconvertible(f"it does more with the text of `vllm/{path}` than to replace parts: use --probe")
    for call in calls:
        old, new, *count = (literal_of(one, unit) for one in call.args)
        if not isinstance(old, str) or not isinstance(new, str) or not all(type(one) is int for one in count):
            raise Unconvertible(f"the text that it puts into `vllm/{path}` is computed")
        if old not in text and len(calls) > 1:
            raise Unconvertible(f"`vllm/{path}` does not have the text that line {call.end_lineno} looks for")
        if old not in text:
            return None
        text = text.replace(old, new, *count)  # type: ignore[arg-type]
    return text


def _is_a_search(comparison: ast.Compare) -> bool:
    return isinstance(comparison.ops[0], ast.In | ast.NotIn)


def _only_replaces(calls: list[ast.Call], nodes: list[ast.AST], unit: Unit) -> bool:
    """Whether the text goes from being read, through these calls, to being written, and is otherwise only compared."""
    parent, receivers = unit.module.editor.parent, [vars(call.func)["value"] for call in calls]
    assignments = [one for one in nodes if isinstance(one, ast.Assign)]
    variables = {getattr(one, "id", "") for one in receivers}
    variables |= set(syntax.bound_names(one for one in assignments if one.value in calls))
    values = [one.value for one in assignments if not variables.isdisjoint(syntax.bound_names([one]))]

    def is_the_text(node: ast.AST) -> bool:
        is_read = isinstance(node, ast.Call) and called_name(node) in ("read", "read_text")
        return is_read or node in calls or getattr(node, "id", None) in variables

    def is_passed_on(node: ast.AST) -> bool:
        user = parent(node)
        is_written = isinstance(user, ast.Call) and "write" in called_name(user)
        return is_written or node in receivers or isinstance(user, ast.Compare | ast.Assign | ast.withitem | ast.Tuple)

    uses = (one for one in nodes if one in calls or getattr(one, "id", None) in variables)
    return all(map(is_the_text, [*receivers, *values])) and all(map(is_passed_on, uses))


def only_rewrites(unit: Unit, definitions: Definitions, known: frozenset[ast.AST] = frozenset()) -> bool:
    """Whether it, and the plugin's functions that it calls, only handle files and write messages."""
    module = unit.module
    nodes = list(ast.walk(unit.function) if unit.function else syntax.walk_scope(module.tree.body))
    imported = {**module.origins, **dict(pair for node in nodes for pair in origins_in(node, module.package))}
    if any(_does_more(node, unit) for node in nodes):
        return False
    for call in (call for call in calls_in(nodes) if not is_logging(call) and called_name(call) != "init_logger"):
        root, dot, rest = (syntax.dotted(call.func) or "").partition(".")
        if own := definitions.in_module(module, root):
            function = own.node if isinstance(own.node, ast.FunctionDef) else None
            callee, inner = Unit(own.module, function), known | {own.node}
            if own.node not in known and not (function and only_rewrites(callee, definitions, inner)):
                return False
        elif origin := imported.get(root):
            name = root if root == origin.package else origin.full_name
            if not f"{name}{dot}{rest}.".startswith(_FOR_FILES):
                return False
        elif root in ("setattr", "exec"):
            return False
    return True


def _does_more(node: ast.AST, unit: Unit) -> bool:
    """Whether it sets something, runs more of the plugin, or depends on a setting."""
    module = unit.module
    if isinstance(node, ast.Attribute | ast.Subscript):
        return not isinstance(node.ctx, ast.Load) or getattr(node, "attr", "") == "environ"
    if isinstance(node, ast.Import | ast.ImportFrom):
        packages = {origin.package for _, origin in origins_in(node, module.package)}
        return node not in module.tree.body and module.file.top_package in packages
    if isinstance(node, ast.If) and unit.function:
        tested = (module.assigned[name] for name in names_in(node.test) & module.assigned.keys())
        return not all(isinstance(value, ast.Constant | ast.BinOp) for value in tested)
    return isinstance(node, ast.Global) or getattr(node, "id", "") == "environ"
