"""A plugin's Python files, under the module names by which they import each other."""

import ast
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path

from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.files.facts import Block, Facts, Import, Span, holds
from mlu_patcher.analysis.names.resolver import module_name
from mlu_patcher.cache_entries import fingerprint
from mlu_patcher.manifest.errors import Location
from mlu_patcher.pycode import syntax
from mlu_patcher.releases.trees import read_source

_MAY_BE_CODE = re.compile(r"import |[\[|]")  # A statement for `exec`, or a type.


class PythonFile:
    """One file of the project, with its facts."""

    def __init__(self, path: Path, top_package: str, path_in_package: str, draft: str | None = None) -> None:
        """A `draft` is read in place of the file on disk."""
        self.path, self.top_package, self.path_in_package = path, top_package, path_in_package
        self.module = module_name(path_in_package, top_package)
        self.package = self.module if path_in_package.endswith("__init__.py") else self.module.rpartition(".")[0]
        self.text, self.unreadable = read_source(path) if draft is None else (draft, "")
        self._drafted: dict[str, PythonFile] = {}  # By text, so that what is learned of a draft is kept.

    def as_drafted(self, drafts: Mapping[Path, str]) -> "PythonFile":
        text = drafts.get(self.path, self.text)
        if text != self.text and text not in self._drafted:
            self._drafted[text] = PythonFile(self.path, self.top_package, self.path_in_package, text)
        return self._drafted.get(text, self)

    @property
    def root(self) -> Path:
        """The folder of its top-level package, or the file itself if it is a lone module."""
        is_lone = self.path_in_package == "__init__.py" and self.path.name != "__init__.py"
        return self.path if is_lone else self.path.parents[self.path_in_package.count("/")]

    @property
    def stem(self) -> str:
        """The last part of its module's name, as it is on disk."""
        return self.path.parent.name if self.path.name == "__init__.py" else self.path.stem

    @property
    def is_for_tests(self) -> bool:
        """By pytest's names for such files, or by its folder."""
        folders = {*self.package.split("."), self.path.parent.name}
        return bool(re.fullmatch(r"conftest|test_.*|.*_test", self.path.stem) or folders & {"test", "tests"})

    @cached_property
    def words(self) -> set[str]:
        """The words of its text, by which a search can pass over most files."""
        return words_outside_vllm(self.text)

    @cached_property
    def names_in_strings(self) -> set[tuple[str, ...]]:
        """The words and dotted names in its strings, apart from docstrings, sentences and vLLM's names."""
        if self.facts.problem:
            return dotted_names_in(self.text)
        nodes = list(syntax.walk(syntax.parse_shared(self.text)))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = (text for node in nodes if node not in docstrings and (text := syntax.text_of(node)))
        return dotted_names_in(" ".join(text for text in texts if " " not in text or _MAY_BE_CODE.search(text)))

    @cached_property
    def digest(self) -> str:
        """Of the text alone."""
        return fingerprint(self.text, self.unreadable)

    @cached_property
    def key(self) -> str:
        return fingerprint(str(self.path), self.module, self.digest)

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def facts(self) -> Facts:
        from mlu_patcher.analysis.files.scanner import scan  # A repeated check needs none of it.

        if self.unreadable:
            return Facts(problem=(1, self.unreadable))
        return Facts.from_data(
            remember(("facts", self.package, self.digest), lambda: vars(scan(self.text, self.package)))
        )

    def location(self, line: int, column: int | None = None) -> Location:
        """`column` counts bytes, as facts do. With none, it is where the line's code starts."""
        text = self.lines[line - 1] if line <= len(self.lines) else ""
        if column is None:
            column = len(text) - len(text.lstrip())
        return Location(self.path, line, len(text.encode()[:column].decode("utf-8", "ignore")) + 1)

    def column_of(self, location: Location) -> int:
        return len("".join(self.lines[location.line - 1 : location.line])[: location.column - 1].encode())

    def nodes_at(self, line: int, column: int) -> list[ast.AST]:
        """The syntax that starts at a fact's place, outermost first. It is shared, so leave it as it is."""
        nodes: list[ast.AST] = [syntax.parse_shared(self.text)]
        for node in nodes:  # It grows, level by level, by the nodes that may hold the line.
            inner = ast.iter_child_nodes(node)
            nodes += [
                one
                for one in inner
                if not isinstance(one, ast.stmt) or syntax.first_line(one) <= line <= (one.end_lineno or 0)
            ]
        return [one for one in nodes if getattr(one, "lineno", 0) == line and getattr(one, "col_offset", 0) == column]

    def blocks_at(self, line: int) -> list[Block]:
        """The functions and classes that hold a line, outermost first."""
        return [block for block in self.facts.blocks if block.first_line <= line <= block.last_line]

    def run_by(self, line: int, column: int) -> tuple[str, ...] | None:
        """The path of the function whose call runs this place, `()` if the import does, and None if neither does."""
        if any(holds(span, line, column) for span in self._unevaluated_by_line.get(line, ())):
            return None
        functions = self._outermost_functions
        index = bisect_right(functions, (line, column), key=lambda block: (block.body[0], block.body[1])) - 1
        return tuple(functions[index].path) if index >= 0 and holds(functions[index].body, line, column) else ()

    @cached_property
    def _outermost_functions(self) -> list[Block]:
        return [block for block in self.facts.blocks if block.kind == "function" and not block.is_local]

    @cached_property
    def _unevaluated_by_line(self) -> dict[int, list[Span]]:
        spans = defaultdict(list)
        for span in self.facts.unevaluated:
            for line in range(span[0], span[2] + 1):
                spans[line].append(span)
        return spans

    def imports_in(self, span: Span) -> list[Import]:
        """Those that run when this code does, and not when a function in it is called."""
        inside = (one for one in self.facts.imports if holds(span, one.line, one.column))
        return [one for one in inside if not self.is_deferred(span, one.line)]

    def is_deferred(self, span: Span, line: int) -> bool:
        """Whether a line lies in the body of a function that the span only defines."""
        return any(block.kind == "function" and span[0] <= block.line < line for block in self.blocks_at(line))

    def only_imports_in(self, span: Span) -> bool:
        """Whether it holds imports and no call of vLLM's, as a `try` does that is there to find out if they work."""
        calls = (call for call in self.facts.calls if holds(span, call.line, call.column))
        return bool(self.imports_in(span)) and all(self.is_deferred(span, call.line) for call in calls)

    def code_of(self, block: Block) -> list[str]:
        return self.lines[block.first_line - 1 : block.last_line]

    def is_setter_or_deleter(self, block: Block) -> bool:
        """A property is known by its getter, which has the same name."""
        decorators = self.lines[block.first_line - 1 : block.line - 1]
        return any(f".{role}" in line for line in decorators for role in ("setter", "deleter"))

    def without_bodies(self, text: str, keeps: Callable[[Block], bool] = lambda _: False) -> str:
        """`text` is this file's, or a copy with the same lines. Every function keeps its first and last line."""
        lines = text.split("\n")
        for block in self.facts.blocks:
            is_function = block.kind == "function" and "def" in lines[block.line - 1]  # A copy may have dropped it.
            if is_function and block.body_line and not block.is_local and not keeps(block):
                first = self.lines[block.body_line - 1]
                blank = [""] * (block.last_line - block.body_line)
                lines[block.body_line - 1 : block.last_line] = [*blank, first[: -len(first.lstrip())] + "pass"]
        return "\n".join(lines)


def words_outside_vllm(text: str) -> set[str]:
    """The words of a text, without those that only continue a dotted name in vLLM."""
    return set(re.findall(r"\w+", re.sub(r"(?<![\w.])vllm(\.\w+)+", "vllm", text)))


def dotted_names_in(text: str) -> set[tuple[str, ...]]:
    """The parts of each word, `a.b` or `.a:b` in a text, unless it starts with `vllm`."""
    names = {tuple(re.split("[.:]", name)) for name in set(re.findall(r"\.?\w+(?:[.:]\w+)*", text))}
    return {name for name in names if name[0] != "vllm"}


def as_identifier(name: str) -> str:
    """For a folder or file that Python could only load by its path, such as `v0.11`."""
    return name if name.isidentifier() else "_" + re.sub(r"\W", "_", name, flags=re.ASCII) + fingerprint(name)[:4]
