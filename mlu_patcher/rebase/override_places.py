"""Every place at which a class names a member that it overrides, so that all can be renamed together."""

import ast
import re
from collections.abc import Iterator

from mlu_patcher.analysis.project import Project
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import Editor


def places_of_override(name: str, line: int, editor: Editor, project: Project) -> list[int]:
    """Positions in the editor's text, for the class around `line`. Empty if other code may mean the member too."""
    classes = [node for node in ast.walk(editor.tree) if isinstance(node, ast.ClassDef)]
    around = [node for node in classes if node.lineno <= line <= (node.end_lineno or 0)]
    if not around:
        return []
    cls = around[-1]
    uses, definitions = _uses_on_self(name, cls, editor), list(_definitions(name, cls, editor))
    if _mentions_as_attribute(name, project) > len(uses) or _is_used_by_an_inner_class(name, cls, editor):
        return []
    if definitions and _is_read_as_variable(name, cls):
        return []
    if _variables(name, cls) and _is_a_keyword(name, project):
        return []
    return [*uses, *definitions]


def _uses_on_self(name: str, cls: ast.ClassDef, editor: Editor) -> list[int]:
    use = re.compile(rf"(?:\bself|\bcls|\bsuper\(\))\.({name})\b")
    return [match.start(1) for match in use.finditer(editor.text, *editor.span(cls))]


def _definitions(name: str, cls: ast.ClassDef, editor: Editor) -> Iterator[int]:
    yield from (editor.span(variable)[0] for variable in _variables(name, cls))
    for node in syntax.walk_scope(cls.body):
        if isinstance(node, syntax.Function) and node.name == name:
            keyword = editor.text.index("def", editor.span(node)[0])
            yield editor.text.index(name, keyword + len("def"))


def _variables(name: str, cls: ast.ClassDef) -> list[ast.Name]:
    return [node for node in syntax.walk_scope(cls.body) if isinstance(node, ast.Name) and node.id == name]


def _mentions_as_attribute(name: str, project: Project) -> int:
    """After a dot, or in quotes as for `getattr`."""
    mention = re.compile(rf"""\.{name}\b|["']{name}["']""")
    return sum(len(mention.findall(file.text)) for file in project.files.values())


def _is_used_by_an_inner_class(name: str, cls: ast.ClassDef, editor: Editor) -> bool:
    """Its `self` is another object."""
    inner = (node for node in ast.walk(cls) if isinstance(node, ast.ClassDef) and node is not cls)
    return any(_uses_on_self(name, one, editor) for one in inner)


def _is_read_as_variable(name: str, cls: ast.ClassDef) -> bool:
    """That may be the member, as in `@name.setter`, or a namesake in the module."""
    names = (node for node in ast.walk(cls) if isinstance(node, ast.Name))
    return any(node.id == name and isinstance(node.ctx, ast.Load) for node in names)


def _is_a_keyword(name: str, project: Project) -> bool:
    """It may set a field, as in a call of a dataclass or of `dataclasses.replace`."""
    files = (file for file in project.files.values() if name in file.text and not file.facts.problem)
    nodes = (node for file in files for node in ast.walk(syntax.parse_shared(file.text)))
    return any(isinstance(node, ast.keyword) and node.arg == name for node in nodes)
