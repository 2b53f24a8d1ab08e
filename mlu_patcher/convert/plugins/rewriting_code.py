"""Reading a function that rewrites one of vLLM's files as text: which file, to what, and whether it does more."""

import ast
from collections.abc import Iterable, Iterator

from mlu_patcher.analysis.import_effects import aliases_of, called_name, is_logging
from mlu_patcher.convert.plugins.lookup import Definitions
from mlu_patcher.convert.plugins.plugin import Module, Unconvertible, Unit, names_in
from mlu_patcher.convert.plugins.scanner import Scanner
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.imports import origins_in

_FOR_FILES = (
    *("os.path.", "pathlib.", "importlib.", "inspect.", "fcntl.", "re.", "shutil.", "contextlib."),
    *("logging.getLogger.", "logging.Logger.", "typing.", "collections.abc."),
)
_FINDING_A_FILE = ("getfile", "getsourcefile", "find_spec")


def calls_in(nodes: Iterable[ast.AST]) -> list[ast.Call]:
    """In the order in which they end, which for a chain is that in which they run."""
    calls = dict.fromkeys(one for one in syntax.walk_scope(nodes) if isinstance(one, ast.Call))
    return sorted(calls, key=lambda call: (call.end_lineno, call.end_col_offset))


def replacements_in(unit: Unit) -> list[ast.Call]:
    return [call for call in calls_in(unit.body) if called_name(call) == "replace" and len(call.args) > 1]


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
    body, resolver = unit.body, scanner.lookup.release.resolver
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
    calls, nodes = replacements_in(unit), list(syntax.walk_scope(unit.body))
    original = text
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
    if not _gets_to_write(original, calls, nodes, unit):
        raise Unconvertible(f"it also does or depends on other things, and may not rewrite `vllm/{path}`: use --probe")
    return text


def _gets_to_write(text: str, calls: list[ast.Call], nodes: list[ast.AST], unit: Unit) -> bool:
    """Whether the file settles each of its tests, and they lead to all replacements and writes."""
    writes = [call for call in calls_in(unit.body) if "write" in called_name(call)]
    variables = {name for name in _feeding(writes, nodes) if literal_of(ast.Name(name), unit) is None}
    settled: set[ast.AST] = set()  # Tests, and code that does not run.
    for node in (one for one in nodes if one not in settled):
        if isinstance(node, ast.If | ast.Assert):
            truth = _truth(node.test, text, variables, unit)
            if truth is None or (isinstance(node, ast.Assert) and not truth):
                return False
            skipped = (node.orelse if truth else node.body) if isinstance(node, ast.If) else []
            settled.update(syntax.walk_scope([node.test, *skipped]))
        elif isinstance(node, ast.ExceptHandler):
            settled.update(ast.walk(node))
        elif isinstance(node, ast.IfExp | ast.BoolOp | ast.For | ast.While | ast.Match) or (
            isinstance(node, ast.Return | ast.Raise) and node.lineno < writes[-1].lineno
        ):
            return False
    return settled.isdisjoint([*calls, *writes])


def _feeding(writes: list[ast.Call], nodes: list[ast.AST]) -> set[str]:
    """The variables from which it makes the path and the text that it writes."""
    binders = [one for one in nodes if isinstance(one, ast.Assign | ast.AnnAssign | ast.withitem)]
    names = {name for call in writes for name in names_in(call)}
    for binder in binders * len(binders):
        if not names.isdisjoint(syntax.bound_names([binder])):
            names |= names_in(binder)
    return names.intersection(syntax.bound_names(binders))


def _truth(test: ast.expr, text: str, variables: set[str], unit: Unit) -> bool | None:
    """Of a test of the path or the text, where the file exists and is yet to be changed. None for any other."""

    def is_of_the_file(node: ast.expr) -> bool:
        return ast.unparse(node).removesuffix(".read_text()").removesuffix(".origin") in variables

    match test:
        case ast.UnaryOp(ast.Not(), operand):
            truth = _truth(operand, text, variables, unit)
            return None if truth is None else not truth
        case ast.BoolOp(operator, values):
            truths = [_truth(one, text, variables, unit) for one in values]
            return None if None in truths else all(truths) if isinstance(operator, ast.And) else any(truths)
        case ast.Compare(left, [ast.In() | ast.NotIn() as search], [right]) if is_of_the_file(right):
            wanted = literal_of(left, unit)
            return (wanted in text) == isinstance(search, ast.In) if isinstance(wanted, str) else None
        case ast.Compare(left, [comparison], [right]) if is_of_the_file(left):
            differs = is_of_the_file(right) or ast.unparse(right) == "None"
            return isinstance(comparison, ast.NotEq | ast.IsNot) if differs else None
        case ast.Call(ast.Attribute(owner, "exists" | "is_file" | "isfile"), arguments):
            return is_of_the_file([*arguments, owner][0]) or None
    return is_of_the_file(test) or None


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
    """Whether it, and the plugin's code and values that it uses, only handle vLLM's files and write messages."""
    module, nodes = unit.module, _with_the_values_used(unit)
    imported = aliases_of(
        [*module.origins.items(), *(pair for node in nodes for pair in origins_in(node, module.package))]
    )
    if any(_does_more(node, unit) for node in nodes):
        return False
    parts: set[ast.AST] = {one.value for one in nodes if isinstance(one, ast.Attribute)}
    parts |= {one for call in calls_in(nodes) if is_logging(call) for one in ast.walk(call)}
    for node in (one for one in nodes if one not in parts and isinstance(getattr(one, "ctx", None), ast.Load)):
        root, dot, rest = (syntax.dotted(node) or "").partition(".")
        if own := definitions.in_module(module, root):
            function = own.node if isinstance(own.node, ast.FunctionDef) else None
            callee, inner = Unit(own.module, function), known | {own.node}
            if own.node not in known and not (function and only_rewrites(callee, definitions, inner)):
                return False
        elif root in imported:
            if not _is_for_files(f"{imported[root]}{dot}{rest}.", node, module):
                return False
        elif root in ("setattr", "exec") or (module.bindings[root] > 1 and not _is_local(root, unit)):
            return False
    return True


def _with_the_values_used(unit: Unit) -> list[ast.AST]:
    """Its nodes, and those of the module's variables that it reads."""
    nodes = list(ast.walk(unit.function) if unit.function else syntax.walk_scope(unit.module.tree.body))
    values = dict(unit.module.assigned)
    for node in nodes:  # It grows as it goes.
        if isinstance(node, ast.Name) and node.id in values and not _is_local(node.id, unit):
            nodes += ast.walk(values.pop(node.id))
    return nodes


def _is_local(name: str, unit: Unit) -> bool:
    return unit.function is None or name in unit.module.scopes[unit.function].local_names


def _is_for_files(name: str, node: ast.AST, module: Module) -> bool:
    """Of vLLM's, it may take a module's file and make a logger. It may look for no other package or path."""
    user = module.editor.parent(node)
    arguments = user.args if isinstance(user, ast.Call) and user.func is node else None
    if name.startswith("vllm."):
        is_a_setting = name.startswith(("vllm.envs.", "vllm.platforms.")) and not name.endswith(".__file__.")
        return name.endswith(".init_logger.") or (arguments is None and not is_a_setting)
    outside = (text for text in map(syntax.text_of, arguments or ()) if text and not text.startswith("vllm"))
    looks_elsewhere = any(name.startswith("importlib.") or (text[0] == "/" and "vllm" not in text) for text in outside)
    return name.startswith(_FOR_FILES) and not looks_elsewhere


def _does_more(node: ast.AST, unit: Unit) -> bool:
    """Whether it sets something, or runs more of the plugin."""
    module = unit.module
    if isinstance(node, ast.Attribute | ast.Subscript):
        return not isinstance(node.ctx, ast.Load)
    if isinstance(node, ast.Import | ast.ImportFrom):
        packages = {origin.package for _, origin in origins_in(node, module.package)}
        return node not in module.tree.body and module.file.top_package in packages
    return isinstance(node, ast.Global)
