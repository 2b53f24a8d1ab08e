"""What other files can see of a file. After a change, ty looks again only at the files that could tell."""

import ast
from collections import defaultdict

from mlu_patcher import syntax
from mlu_patcher.source.cache import fingerprint


def interface_of(tree: ast.Module, text: str) -> dict[str, tuple[str, list[str]]]:
    """For each name of the module: a digest of the code that gives it its type, and the names that code may use."""
    lines = text.split("\n")
    code: dict[str, str] = defaultdict(str)
    for statement in tree.body:
        # ty infers nothing about a function from its body.
        last_line = statement.body[0].lineno if isinstance(statement, syntax.Function) else statement.end_lineno
        for name in set(syntax.bound_names([statement])):
            is_import = isinstance(statement, ast.Import | ast.ImportFrom)  # Its own facts say what it stands for.
            code[name] += "" if is_import else "\n".join(lines[syntax.first_line(statement) - 1 : last_line])
    return {name: (fingerprint(part)[:12], [one for one in code if one in part]) for name, part in code.items()}
