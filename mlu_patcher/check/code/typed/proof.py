"""Proving, once for each build of ty, that it still says what we listen for."""

from contextlib import closing
from pathlib import Path

from mlu_patcher.check.code.typed.complaints import CANARY, Complaint, complaints_in
from mlu_patcher.check.code.typed.documents import Document, all_checked
from mlu_patcher.check.code.typed.program import Ty
from mlu_patcher.check.code.typed.rules import EXAMPLE_HEADING, EXAMPLE_PRELUDE, RULES, Example
from mlu_patcher.check.code.typed.sandbox import Sandbox
from mlu_patcher.check.code.typed.server import Server
from mlu_patcher.manifest.problems import Location
from mlu_patcher.source.cache import remember

_FILE, _INDENT = "examples.py", " " * 8


def misread_rules(ty: Ty) -> list[str]:
    """The rules whose examples this ty does not answer as expected. Raises TyFailure, which is not remembered."""
    return list(remember(("misread rules", ty.identity), lambda: _try_examples(ty.program)))


def _try_examples(program: Path) -> list[str]:
    """They take the same way as a user's code: the same preparation, settings, server and reading."""
    lines = EXAMPLE_PRELUDE.splitlines()

    def line_of(code: str) -> int:
        lines.extend([EXAMPLE_HEADING, _INDENT + code])
        return len(lines)

    wanted = {line_of(example.code): (name, example) for name, rule in RULES.items() for example in rule.examples}
    unwanted = {line_of(code): name for name, rule in RULES.items() for code in rule.only_about_none}
    function_line, object_line = line_of("take"), line_of("box")
    places = {line: Location(Path(_FILE), line) for line in [*wanted, *unwanted]}
    document = Document(_FILE, all_checked("\n".join(lines)), edits=places)
    with closing(Sandbox()) as sandbox:
        project = sandbox.fill({_FILE: document.text.encode()})
        with closing(Server(program, project.parent, project)) as server:
            path = project / _FILE
            server.start({path: document.text + CANARY})
            complaints = list(complaints_in(document, server.diagnostics(path)))
            function = server.definitions(path, function_line, len(_INDENT))
            cls = server.definitions(path, object_line, len(_INDENT), of_type=True)

    misread = {name for name, rule in RULES.items() if not rule.examples}
    misread.update(unwanted[one.where.line] for one in complaints if one.where.line in unwanted)
    for line, (name, example) in wanted.items():
        read = [(one.rule, _as_example(one, example)) for one in complaints if one.where.line == line]
        if read != [(name, example)]:
            misread.add(name)
    if (function, cls) != ([(path, 1)], [(path, 2)]):  # The prelude starts with `take` and `Box`.
        misread.add("go-to-definition")
    return sorted(misread)


def _as_example(complaint: Complaint, example: Example) -> Example:
    """The example that would describe this complaint about the same code."""
    _, start, _, end = complaint.span
    marked = (_INDENT + example.code)[start:end] if example.marked else ""
    return Example(example.code, marked, complaint.words, complaint.is_write, complaint.receiver, complaint.class_names)
