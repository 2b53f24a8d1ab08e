"""A plugin beside one release: what each of its names stands for there."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property, partial
from typing import NamedTuple

from mlu_patcher.analysis import rewriting
from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.conditions import Conditions
from mlu_patcher.analysis.files.facts import Block, Import, module_in_word
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.moves import find_moves, likely_moves
from mlu_patcher.analysis.names.outliner import local_definitions
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Answer, Definition, Scope, Symbol, missing, unresolved
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Release, is_vllm
from mlu_patcher.manifest.names import Target
from mlu_patcher.releases.trees import Empty, Overlay, Tree

_SET_FROM_OUTSIDE = re.compile(rb'\.(?<!self\.)(\w+) = |(?:setattr\(\s*\w+,|register_(?:buffer|parameter)\()\s*"(\w+)"')


class Hop(NamedTuple):
    """One attribute of a dotted name."""

    owner: Symbol
    name: str
    answer: Answer

    @property
    def wanted(self) -> Target:
        return Target(self.owner.module, (*self.owner.path, self.name))


class ProjectOnRelease:
    """A name that is where the `other` release has it is followed, so that its uses are checked too.

    That goes both ways, since a plugin that is half upgraded uses names which the baseline had elsewhere.
    """

    def __init__(self, project: Project, release: Release, other: Release | None) -> None:
        self.project, self.release = project, release
        self.label = self.release.label
        self.conditions = Conditions(project.files.get, self.release)
        self.likely_moves = cache(lambda wanted: likely_moves(wanted, other, self.release))
        self.other, self._follows_moves = other, other is not None
        self._behind_shim = cache(self._find_behind_shim)
        self.splices = cache(self._splices)
        self.lookup = cache(self._lookup)
        self._locals = cache(self._find_locals)
        settled = {module: partial(self._settled_text, file) for module, file in project.files.items()}
        self.resolver = _WithPlugin(self.release.resolver, _trees_of(project), settled, self._plain_outline)
        self.resolver.served.update(self.served)

    @cached_property
    def served(self) -> dict[str, str]:
        """The plugin's modules that stand in for vLLM's, by the name of those."""
        files = self.project.by_path
        return {name: files[path].module for name, path in self.release.served.items() if path in files}

    def runs(self, file: PythonFile, line: int, column: int) -> bool:
        return self.conditions.runs(file, line, column)

    def is_set_from_outside(self, attribute: str) -> bool:
        """Whether vLLM sets an attribute of this name on anything but `self`, as it sets a layer's weights."""
        return attribute in self._set_from_outside

    def passes_keyword(self, name: str) -> bool:
        """Whether any call in vLLM seems to, be it with a dict of arguments."""
        tree, forms = self.resolver.trees["vllm"], (f"{name}=".encode(), f'"{name}"'.encode())
        key = ("passes", tree.identity, name)
        return bool(remember(key, lambda: any(form in tree.read(path) for path in tree.paths for form in forms)))

    @cached_property
    def _set_from_outside(self) -> set[str]:
        tree = self.resolver.trees["vllm"]

        def scan() -> list[str]:
            matches = (match for path in tree.paths for match in _SET_FROM_OUTSIDE.findall(tree.read(path)))
            return sorted({b"".join(groups).decode() for groups in matches})

        return set(remember(("set from outside", tree.identity), scan))

    def moved_to(self, imported: Import) -> Target | None:
        """Where to go on, for an import that fails here or that a shim serves."""
        wanted = Target(imported.module, imported.path)
        is_gone = is_vllm(wanted.module) and self.release.target(wanted).state == "missing"
        return (
            next(iter(self.likely_moves(wanted)), None)
            if is_gone and self._follows_moves
            else self._behind_shim(wanted)
        )

    def follow(self, wanted: Target) -> Answer:
        """A name in vLLM, wherever it is now."""
        if moved := self._behind_shim(Target(wanted.module, wanted.path[:1])):
            return self.resolver.resolve(moved.module, (*moved.path, *wanted.path[1:]))
        answer = self.resolver.resolve(wanted.module, wanted.path)
        if answer.state == "missing" and self._follows_moves and wanted.package == "vllm":
            for moved in self.likely_moves(Target(wanted.module, wanted.path[:1]))[:1]:
                return self.resolver.resolve(moved.module, (*moved.path, *wanted.path[1:]))
        return answer

    def _find_behind_shim(self, name: Target) -> Target | None:
        """Where a definition has gone that its old module now serves by `__getattr__`."""
        scope = self.release.resolver.scope(name.module) if self.other and is_vllm(name.module) and name.path else None
        if self.other is None or scope is None or "__getattr__" not in scope.names or name.name in scope.names:
            return None
        was = self.other.resolver.scope(name.module)
        answer = self.release.target(name)
        if was is None or name.name not in was.names or answer.state == "missing":
            return None
        if answer.symbol and answer.symbol.module != name.module:
            return Target(answer.symbol.module, answer.symbol.path) if len(answer.symbol.path) == 1 else None
        words = set(re.findall(r"\w+", self.release.resolver.text(name.module)))
        moves = (move for move in find_moves(name, self.other, self.release) if len(move.target.path) == 1)
        return next((move.target for move in moves if move.evidence != "guess" or move.target.name in words), None)

    def named_by(self, text: str, *, whole: bool = True) -> Target | None:
        """What a dotted string is, with or without a colon. Unless `whole`, only up to the first name in a module."""
        parts = text.replace(":", ".").split(".")
        for length in range(len(parts), 0, -1):
            target = Target(".".join(parts[:length]), tuple(parts[length : None if whole else length + 1]))
            if self.resolver.exists(target.module):
                return target if self.resolver.resolve(target.module, target.path).state == "present" else None
        return None

    def hops(self, file: PythonFile, chain: str, scope: int) -> Iterator[Hop]:
        """As far as the name leads through modules and classes. What objects have, only types can say."""
        root, *names = chain.split(".")
        answer = self.lookup(file, root, scope)
        for name in names:
            owner = answer.symbol
            if answer.state != "present" or owner is None or owner.kind not in ("module", "class", "function"):
                return
            hop = Hop(owner, name, self.resolver.member(answer, name))
            yield hop
            answer = self._onward(hop)

    def symbol_of(self, file: PythonFile, block: Block) -> Symbol | None:
        """None for a definition that does not run here, or that a later one replaces."""
        if block.is_local:
            definitions = self._locals(file)
        else:
            definitions = _definitions_at(self.resolver.scope(file.module) or Scope({}), block.path)
        found = (one for one in definitions if one.first_line == block.first_line and one.kind == block.kind)
        return next((Symbol(file.module, tuple(block.path), definition) for definition in found), None)

    def _lookup(self, file: PythonFile, chain: str, scope: int) -> Answer:
        """What a dotted name in the plugin's code is."""
        owner, dot, name = chain.rpartition(".")
        if dot:
            holder = self.lookup(file, owner, scope)
            answer = self.resolver.member(holder, name)
            return self._onward(Hop(holder.symbol, name, answer)) if holder.symbol else answer
        if module := module_in_word(name):
            return self.follow(Target(module, ()))
        imports = [one for one in file.facts.imports if (one.alias, one.scope) == (name, scope)]
        if not scope:
            answer = self.resolver.reference(file.module, name)
            if answer.state != "missing" or not imports:  # The outline lacks an import that the module deletes again.
                return answer
        answers = [self._imported(one) for one in imports if self.runs(file, one.line, one.column)]
        usable = [answer for answer in answers if answer.state != "missing"]
        if len({str(answer.symbol) for answer in usable}) > 1:
            return unresolved("it is imported from several places")
        return usable[0] if usable else missing("its import fails")

    def _imported(self, imported: Import) -> Answer:
        return self.follow(
            Target(imported.alias, ()) if imported.binds_root else Target(imported.module, imported.path)
        )

    def _onward(self, hop: Hop) -> Answer:
        return self.follow(hop.wanted) if hop.answer.state == "missing" and hop.owner.kind == "module" else hop.answer

    def _splices(self, file: PythonFile) -> list[rewriting.Rewrite]:
        """The changes that make a file read as it will run here, once its imports are fixed."""
        tests = [region for region in file.facts.regions if region.kind in ("if", "unless")]
        settled = rewriting.settled_tests((region.about, self.conditions.truth(file, region)) for region in tests)
        failing = self.conditions.failing_imports(file)
        others = [one for one in file.facts.imports if one.statement not in failing]
        raising = rewriting.raising([*failing, *self.conditions.unused_fallbacks(file)])
        return [*settled, *raising, *rewriting.moved_imports(others, self.moved_to)]

    def _plain_outline(self, module: str) -> Scope | None:
        """Most files read the same in every release, and their facts have the outline already."""
        file = self.project.files.get(module)
        return Scope(file.facts.outline) if file and file.facts.outline and not self.splices(file) else None

    def _settled_text(self, file: PythonFile) -> str:
        return rewriting.rewritten(file.text, self.splices(file))

    def _find_locals(self, file: PythonFile) -> list[Definition]:
        lines = [block.line for block in file.facts.blocks if block.is_local]
        text = file.without_bodies(self.resolver.text(file.module), lambda block: block.holds_any(lines))
        rows = remember(("locals", file.package, text), lambda: local_definitions(text, file.package))
        found = [Definition(*row) for row in rows]
        classes = [Scope(one.members) for one in found if one.kind == "class"]
        return found + [member for scope in classes for name in scope.names for member in scope.get(name)]


class _WithPlugin(Resolver):
    """Reads the plugin itself, and leaves vLLM to a resolver that has read much of it already."""

    def __init__(
        self,
        of_vllm: Resolver,
        trees: Mapping[str, Tree],
        texts: Mapping[str, Callable[[], str]],
        known_outline: Callable[[str], Scope | None],
    ) -> None:
        super().__init__({**trees, "vllm": of_vllm.trees["vllm"]}, texts)
        self._of_vllm, self._known_outline = of_vllm, cache(known_outline)

    def scope(self, module: str) -> Scope | None:
        return self._of_vllm.scope(module) if is_vllm(module) else self._known_outline(module) or super().scope(module)

    def text(self, module: str) -> str:
        return self._of_vllm.text(module) if is_vllm(module) else super().text(module)


def _trees_of(project: Project) -> dict[str, Tree]:
    texts: dict[str, dict[str, str]] = {package: {} for package in project.packages}
    for file in project.files.values():
        texts[file.top_package][file.path_in_package] = file.text
    return {package: Overlay(Empty(), files) for package, files in texts.items()}


def _definitions_at(scope: Scope, path: list[str]) -> list[Definition]:
    definitions = scope.get(path[0])
    for name in path[1:]:
        classes = [one for one in definitions if one.kind == "class"]
        definitions = [member for cls in classes for member in Scope(cls.members).get(name)]
    return definitions
