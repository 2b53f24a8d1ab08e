"""Reading and writing import statements."""

import ast
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import Editor

_WIDEST = 88


class Origin(NamedTuple):
    """Where a module-level name is imported from."""

    module: str
    name: str | None = None  # None for `import module`.
    for_types_only: bool = False

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def full_name(self) -> str:
        return ".".join(filter(None, [self.module, self.name]))

    def statement(self, alias: str) -> str:
        """The import that binds it to `alias`."""
        if self.name is None:
            statement, bound = f"import {self.module}", self.package
        else:
            statement, bound = f"from {self.module} import {self.name}", self.name
        return statement if alias == bound else f"{statement} as {alias}"


Imports = Sequence[tuple[str, Origin]]  # Each with the name that it binds.


def origins_in(node: ast.AST, package: str) -> Iterator[tuple[str, Origin]]:
    """The names that a node binds if it is an import. Relative imports start from `package`."""
    if isinstance(node, ast.Import):
        yield from ((alias.asname or alias.name.partition(".")[0], Origin(alias.name)) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = syntax.absolute_module(node, package)
        yield from ((alias.asname or alias.name, Origin(module, alias.name)) for alias in node.names)


def import_block(origins: Iterable[tuple[str, Origin]]) -> str:
    """Sorted and grouped as isort would."""
    wanted = set(origins)
    for_types = sorted(origin.statement(alias) for alias, origin in wanted if origin.for_types_only)
    at_run_time = {(alias, origin) for alias, origin in wanted if not origin.for_types_only}
    if for_types:
        at_run_time.add(("TYPE_CHECKING", Origin("typing", "TYPE_CHECKING")))
    ordered = sorted(at_run_time, key=_sorting_key)
    blocks = ["\n".join(import_statements(items)) + "\n" for _, items in groupby(ordered, _section)]
    if for_types:
        blocks.append("if TYPE_CHECKING:\n" + "".join(f"    {line}\n" for line in for_types))
    return "\n".join(blocks)


def _section(item: tuple[str, Origin]) -> int:
    """`__future__`, the standard library, other packages, then relative imports."""
    package = item[1].package
    if package == "__future__":
        return 0
    if package in sys.stdlib_module_names:
        return 1
    return 2 if package else 3


def _sorting_key(item: tuple[str, Origin]) -> tuple[int, bool, str, str]:
    alias, origin = item
    return _section(item), bool(origin.name), origin.module, alias


def import_statements(imports: Iterable[tuple[str, Origin]], indent: str = "") -> list[str]:
    """With the names from one module in one statement. `indent` is that of the place where they will stand."""
    by_module: dict[tuple[str, bool], list[str]] = {}
    for alias, origin in imports:
        by_module.setdefault((origin.module, bool(origin.name)), []).append(origin.statement(alias))
    statements = []
    for (module, is_from), singles in by_module.items():
        names = [statement.partition(" import ")[2] for statement in singles]
        in_one_line = f"from {module} import {', '.join(names)}"
        if not is_from:
            statements += singles
        elif len(indent + in_one_line) <= _WIDEST or names == ["*"]:
            statements.append(in_one_line)
        else:
            lines = "".join(f"{indent}    {name},\n" for name in names)
            statements.append(f"from {module} import (\n{lines}{indent})")
    return statements


def with_imports(text: str, imports: Imports) -> str:
    """Add imports to a module: those from `__future__` at the top, and the others after its opening imports."""
    editor = Editor(text)
    futures = [pair for pair in imports if pair[1].module == "__future__"]
    others = [pair for pair in imports if pair not in futures]
    first = next(node for node in editor.tree.body if not syntax.is_text_statement(node))
    top = editor.line_span(first)[0]
    if futures:
        editor.splice(top, top, import_block(futures) + "\n")
    if others:
        if last := _last_opening_import(editor.tree.body):
            end = editor.line_span(last)[1]
            editor.splice(end, end, import_block(others))
        else:
            editor.splice(top, top, import_block(others) + "\n\n")
    return editor.result()


def _last_opening_import(body: list[ast.stmt]) -> ast.stmt | None:
    """The last import before the first definition or assignment, or else before the last statement."""
    last = None
    for node in body[:-1]:
        if isinstance(node, syntax.Defining | ast.Assign | ast.AnnAssign):
            break
        if isinstance(node, ast.Import | ast.ImportFrom):
            last = node
    return last


def with_absolute_imports(text: str, package: str) -> str:
    """For one of vLLM's modules that moves into a set, where a leading dot means the set's own files."""
    editor = Editor(text)
    for node in ast.walk(editor.tree):
        if isinstance(node, ast.ImportFrom) and node.level:
            editor.replace(node, ast.unparse(ast.ImportFrom(syntax.absolute_module(node, package), node.names, 0)))
    return editor.result()


def imports_that_run(tree: ast.Module, package: str, *, in_functions: bool = False) -> Iterator[Origin]:
    """Those that a module may make as it loads, and not only for type checkers."""
    waiting: list[ast.AST] = list(tree.body)
    while waiting:
        node = waiting.pop()
        yield from (origin for _, origin in origins_in(node, package))
        if isinstance(node, ast.If) and syntax.fixed_truth(node.test) is False:
            waiting += node.orelse
        elif in_functions or not isinstance(node, syntax.Function):
            waiting += [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
