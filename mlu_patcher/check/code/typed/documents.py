"""The texts that ty is asked about: the plugin's files, and vLLM's modules where edits have changed them."""

import ast
import difflib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from mlu_patcher import syntax
from mlu_patcher.check.code import rewriting
from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.code.reading.facts import Block
from mlu_patcher.check.code.reading.plugin import PythonFile
from mlu_patcher.check.code.scene import Scene
from mlu_patcher.check.code.setting import EditedModule
from mlu_patcher.check.code.typed.reachability import VERSION_INFO, all_reachable
from mlu_patcher.check.code.typed.stubs import ANYTHING_ELSE
from mlu_patcher.manifest.patch import Edit
from mlu_patcher.manifest.problems import Location
from mlu_patcher.source.read.symbols import Symbol, shape_of

# Comments that ty would obey: one silences it, and the other takes a file out of the project.
_DIRECTIVE = re.compile(r"(#\s*)(ty:\s*ignore|/// script)")


@dataclass(frozen=True)
class Document:
    path: str  # In the sandbox.
    text: str
    file: PythonFile | None = None
    edits: Mapping[int, Location] | None = None  # For a module of vLLM's: the edit that brought each new line.

    def location(self, line: int, column: int) -> Location | None:
        """Where the user wrote this. None for a line of vLLM's own."""
        if self.file:
            return self.file.location(line, column) if line <= len(self.file.lines) else None
        return (self.edits or {}).get(line)

    def tree_at(self, lines: Collection[int]) -> ast.Module:
        """It is complete only in the functions that hold these lines."""
        if self.file is None:
            return syntax.parse(self.text)
        return syntax.parse(self.file.without_bodies(self.text, lambda block: block.holds_any(lines)))


class Documents:
    """One scene's."""

    def __init__(self, comparison: Comparison, scene: Scene) -> None:
        self._comparison, self.scene = comparison, scene
        self._made: dict[PythonFile, Document] = {}

    def of_file(self, file: PythonFile) -> Document:
        if file not in self._made:
            splices, imports = self._typed_receivers(file)
            text = rewriting.spliced(file.text, [*self.scene.splices(file), *splices])
            text = all_checked(text) + "".join(imports)
            self._made[file] = Document(f"{file.top_package}/{file.path_in_package}", text, file)
        return self._made[file]

    def has_typed_receivers(self, file: PythonFile) -> bool:
        return file in self._receivers

    @cached_property
    def edited(self) -> dict[str, Document]:
        """By module."""
        resolver = (self.scene.workspace.upstream or self.scene.workspace).resolver
        return {
            module: Document(
                f"vllm/{path}", all_checked(edited.text), edits=dict(_new_lines(resolver.text(module), edited))
            )
            for module, edited in self.scene.setting.edited.items()
            if (path := resolver.file_of(module))
        }

    def all_files(self) -> dict[str, bytes]:
        """What goes into the sandbox."""
        resolver, plugin = self.scene.workspace.resolver, self.scene.plugin
        tree = resolver.trees["vllm"]
        files = {f"vllm/{path}": _for_any_python(tree.read(path)) for path in tree.paths if path.endswith(".py")}
        for name, own in self.scene.served.items():
            path = f"vllm/{resolver.file_of(name)}" if resolver.file_of(name) else name.replace(".", "/") + ".py"
            files[path] = f"from {own} import *{ANYTHING_ELSE}".encode()
        for document in [*self.edited.values(), *map(self.of_file, plugin.files.values())]:
            files[document.path] = document.text.encode("utf-8", "replace")
        return files

    @cached_property
    def _receivers(self) -> dict[PythonFile, dict[int, tuple[Block, list[tuple[Symbol, bool]]]]]:
        """For each function that replaces a method: the classes, and whether it gets the class itself."""
        found: dict[PythonFile, dict[int, tuple[Block, list[tuple[Symbol, bool]]]]] = {}
        for one in self._comparison.stand_ins(self.scene):
            method = (
                self.scene.resolver.classes.member(one.owner, one.name).symbol if one.owner.kind == "class" else None
            )
            ours = self.scene.symbol_of(one.file, one.block)
            bindings = [shape_of(symbol.definition).binding for symbol in (ours, method) if symbol]
            binding = next(filter(None, bindings), None)
            if one.owner.kind == "class" and one.block.receiver_end and binding != "staticmethod":
                _, classes = found.setdefault(one.file, {}).setdefault(one.block.line, (one.block, []))
                classes.append((one.owner, binding == "classmethod"))
        return found

    def _typed_receivers(self, file: PythonFile) -> tuple[list[rewriting.Splice], list[str]]:
        """An annotation for each `self`, and the imports that those need, which go at the file's end."""
        splices: list[rewriting.Splice] = []
        imports: list[str] = []
        for block, classes in self._receivers.get(file, {}).values():
            types = []
            for cls, gets_class in classes:
                alias = f"_patched_class_{len(imports)}"
                imports.append(f"\nfrom {cls.module} import {cls.path[0]} as {alias}")
                name = ".".join([alias, *cls.path[1:]])
                types.append(f"type[{name}]" if gets_class else name)
            splices.append(rewriting.Splice([*block.receiver_end, *block.receiver_end], f': "{" | ".join(types)}"'))
        return splices, imports


def all_checked(text: str) -> str:
    """The text without what makes ty keep quiet about a part of it."""
    return _DIRECTIVE.sub(lambda match: match[1] + "_" * len(match[2]), all_reachable(text))


def _for_any_python(source: bytes) -> bytes:
    """A module of vLLM's, whose constants may be what a plugin asks for the version of Python."""
    if VERSION_INFO.encode() not in source:
        return source
    return all_reachable(source.decode("utf-8", "replace"), (VERSION_INFO,)).encode()


def _new_lines(upstream: str, edited: EditedModule) -> Iterator[tuple[int, Location]]:
    before, after = ([line.strip() for line in text.split("\n")] for text in (upstream, edited.text))
    for operation, _, _, start, end in difflib.SequenceMatcher(None, before, after).get_opcodes():
        if operation != "equal":
            for index in range(start, end):
                yield index + 1, _edit_behind(after[index], edited.edits).code_location


def _edit_behind(line: str, edits: Sequence[Edit]) -> Edit:
    """The one whose new code has the most of the line's words."""
    words = set(re.findall(r"\w+", line))
    return max(edits, key=lambda edit: len(words.intersection(re.findall(r"\w+", edit.code))))
