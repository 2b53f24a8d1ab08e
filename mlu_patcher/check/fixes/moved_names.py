"""Rewriting the uses of names that have moved or were renamed: imports, dotted names and strings."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from mlu_patcher.analysis.files.facts import Import, Quote, Use
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.import_edits import Binding, binding_of, is_needed_elsewhere, rewrite_imports
from mlu_patcher.analysis.moves import certain_move
from mlu_patcher.analysis.names.resolver import module_name
from mlu_patcher.analysis.release import Release
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import guarded_code, missing_names
from mlu_patcher.check.findings import Finding, MissingName, path_around
from mlu_patcher.check.fix import Fix, FixContext, Fixer, Stage
from mlu_patcher.check.rules import import_missing, no_effect
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import Editor
from mlu_patcher.pycode.imports import Origin
from mlu_patcher.pycode.scopes import global_names
from mlu_patcher.pycode.text import Splice


def _broken_names(upgrade: Upgrade) -> list[Finding]:
    dotted = [one for one in upgrade.once(missing_names.findings) if one.code != "import-missing"]
    found = [*import_missing.by_name(upgrade), *dotted, *no_effect.find(upgrade)]
    return [one for one in found if not isinstance(one.details, MissingName) or one.details.is_new]


def follow_moves(context: FixContext) -> Iterator[Fix]:
    upgrade = context.upgrade
    broken: dict[PythonFile, dict[tuple[int, int], Finding]] = defaultdict(dict)
    taken_back = {(path, name): why for (kind, path, _, name), why in context.taken_back.items() if kind == "name"}
    for finding in _broken_names(upgrade):
        assert finding.location is not None
        file = upgrade.project.by_path[finding.location.file]
        if reason := taken_back.get((file.path, finding.name)):
            within = path_around(file, finding.location.line)
            yield Fix(
                "name", file.path, within, finding.name, f"it was not fixed, since then {reason}", is_refused=True
            )
        elif finding.code != "unresolved" and guarded_code.is_unguarded(finding, file, upgrade.new):
            broken[file][finding.location.line, file.column_of(finding.location)] = finding
    for file, findings in broken.items():
        mover = _Mover(upgrade, file, findings)
        splice = Splice(0, len(file.text), mover.result())  # One import statement may serve many of the names.
        yield from (replace(fix, splices=(splice,), keeps_imports=True) for fix in mover.fixes)


class _Dotted(NamedTuple):
    """A dotted name, as far as it names something of vLLM's."""

    source: Import  # What makes it work.
    wanted: Target
    words: list[str]  # As it is written.


class _Mover:
    """For one file. `broken` has what `check` reports there, by line and column."""

    def __init__(self, upgrade: Upgrade, file: PythonFile, broken: dict[tuple[int, int], Finding]) -> None:
        assert upgrade.old is not None
        self._upgrade, self._new, self._old = upgrade, upgrade.new, upgrade.old
        self._file, self._broken, self._imports = file, broken, file.facts.imports
        self._editor = Editor(file.text, syntax.parse_shared(file.text))
        self._exchanged: dict[tuple[int, int], list[Binding]] = {}
        self._beside: dict[tuple[int, int], list[Binding]] = defaultdict(list)  # What dotted names now need.
        self._has_served: set[tuple[int, int]] = set()  # Imports of modules, of which a dotted name has moved.
        self._still_used: set[tuple[int, int]] = set()  # Imports of modules, that a dotted name is left to rely on.
        self._respelled: dict[str, set[tuple[int, int]]] = defaultdict(set)  # Dotted names, by their first word.
        self.fixes: list[Fix] = []

    def result(self) -> str:
        failing = [
            one for one in self._file.facts.imports if _place(one) in self._broken and one.module.startswith("vllm")
        ]
        moves = {_place(one): self._moved(_target(one)) for one in failing}
        for use in self._file.facts.uses:
            self._dotted_name(use, moves)
        for imported in failing:
            self._import(imported, moves[_place(imported)])
        for quote in self._file.facts.quotes:
            self._string(quote)
        for imported in self._file.facts.imports:
            if more := self._beside.get(_place(imported)):
                self._exchanged[_place(imported)] = [
                    *self._exchanged.get(_place(imported), [binding_of(imported)]),
                    *more,
                ]
        rewrite_imports(self._editor, self._file, self._exchanged)
        return self._editor.result()

    def _moved(self, name: Target) -> Target | None:
        return certain_move(name, self._old.release, self._new.release)

    def _import(self, imported: Import, new_place: Target | None) -> None:
        place, wanted = _place(imported), _target(imported)
        has_served = place in self._has_served and place not in self._still_used
        if imported.binds_root and place in self._still_used:
            return
        if new_place and not (has_served and imported.binds_root):
            self._exchanged[place] = [self._binding(imported, new_place)]
            self._note(imported, wanted, f"is now `{new_place}`")
        elif has_served and (imported.binds_root or self._is_only_a_prefix(imported.alias)):
            self._exchanged[place] = []
        elif imported.path and self._is_idle(imported.alias) and not self._was_a_module(wanted):
            self._exchanged[place] = []
            self._note(imported, wanted, "is gone, and nothing used it")

    def _binding(self, imported: Import, new_place: Target) -> Binding:
        if imported.name == "*":
            return "*", Origin(new_place.module, "*")
        if new_place.is_module and not imported.name:
            return imported.alias, Origin(new_place.module)
        module, _, name = (
            new_place.module if new_place.is_module else f"{new_place.module}.{new_place.name}"
        ).rpartition(".")
        if name != imported.name == imported.alias and self._renames(imported.alias, name):
            return name, Origin(module, name)
        return imported.alias, Origin(module, name)

    def _renames(self, old: str, new: str) -> bool:
        """Gives all uses the new name, if each mention is one. Otherwise the import keeps the old name with `as`."""
        uses = [node for node in ast.walk(self._editor.tree) if isinstance(node, ast.Name) and node.id == old]
        mentions = len(re.findall(rf"\b{old}\b", self._file.text))
        is_plain = all(isinstance(node.ctx, ast.Load) and self._editor.source(node) == old for node in uses)
        if not is_plain or mentions != len(uses) + 1 or re.search(rf"\b{new}\b", self._file.text):
            return False
        if is_needed_elsewhere(old, self._file, self._upgrade.project):
            return False
        for node in uses:
            self._editor.replace(node, new)
        return True

    def _is_idle(self, name: str) -> bool:
        is_used = name in global_names(self._file.text) or any(
            isinstance(node, ast.Name) and node.id == name for node in ast.walk(self._editor.tree)
        )
        return not is_used and not is_needed_elsewhere(name, self._file, self._upgrade.project)

    def _was_a_module(self, name: Target) -> bool:
        """One may be imported only for what that does, such as registering operators."""
        return self._old.resolver.exists(".".join(_dotted_target(name)))

    def _is_only_a_prefix(self, alias: str) -> bool:
        count = sum(isinstance(node, ast.Name) and node.id == alias for node in ast.walk(self._editor.tree))
        is_all = count == len(self._respelled[alias])
        return is_all and not is_needed_elsewhere(alias, self._file, self._upgrade.project)

    def _dotted_name(self, use: Use, moves: dict[tuple[int, int], Target | None]) -> None:
        """`module.name` stays a dotted name, so that it still sees what patches later put there."""
        dotted = self._read_dotted(use)
        if dotted is None:
            return
        source, wanted, words = dotted
        new_place = self._moved_dotted(use, dotted, moves.get(_place(source)))
        written = self._match(use, r"\s*\.\s*".join(words) + r"\b")
        is_patched = use.is_write and len(words) == len(use.chain.split("."))
        is_lost = is_patched and new_place and self._has_new_importers(wanted, new_place)
        if is_lost or not (new_place and written and self._may_spell_out(use, source, wanted)):
            self._still_used.update(map(_place, self._alternatives(source)))
            return
        self._editor.splice(*written.span(), ".".join(_dotted_target(new_place)))
        self._respelled[source.alias].add(_place(use))
        for alternative in self._alternatives(source):
            if not self._imports_already(new_place.module, use):
                self._beside[_place(alternative)].append((new_place.package, Origin(new_place.module)))
            self._has_served.add(_place(alternative))
        self._note(use, wanted, f"is now `{new_place}`")

    def _alternatives(self, source: Import) -> list[Import]:
        """The same import may stand in several branches, of which any one runs."""
        same = (one for one in self._imports if (one.alias, one.scope) == (source.alias, source.scope))
        return [one for one in same if _dotted(one) == _dotted(source) and self._runs(one)]

    def _runs(self, imported: Import) -> bool:
        return self._new.runs(self._file, imported.line, imported.column)

    def _imports_already(self, module: str, use: Use) -> bool:
        """With a plain `import` at the top of the file."""
        unconditional = (one for one in self._imports if one.binds_root and one.statement[1] == 0)
        return not use.scope and any(one.module == module and one.line < use.line for one in unconditional)

    def _read_dotted(self, use: Use) -> _Dotted | None:
        """None unless it goes from an import of vLLM's to a name beyond what that imports."""
        root, *rest = use.chain.split(".")
        imports = [one for one in self._imports if (one.alias, one.scope) == (root, use.scope)]
        imports = list(filter(self._runs, imports))
        meanings = {(root,) if one.binds_root else tuple(_dotted(one)) for one in imports}
        imported = meanings.pop() if len(meanings) == 1 else ()
        if imported[:1] != ("vllm",):
            return None
        wanted = self._old.named_by(".".join([*imported, *rest]), whole=False)
        if wanted is None or len(_dotted_target(wanted)) <= len(imported):
            return None
        on_the_way = [one for one in imports if f"{wanted.module}.".startswith(f"{one.module}.")]
        source = max(on_the_way, key=lambda one: len(one.module), default=imports[0])
        return _Dotted(source, wanted, [root, *rest[: len(_dotted_target(wanted)) - len(imported)]])

    def _moved_dotted(self, use: Use, dotted: _Dotted, moved_module: Target | None) -> Target | None:
        """None if it still works, or will once its import has followed the module."""
        source, wanted, _ = dotted
        is_broken = _place(use) in self._broken or _place(source) in self._broken
        if not is_broken or self._new.release.target(wanted).state != "missing":
            return None
        new_place = self._moved(wanted)
        follows_its_module = moved_module is not None and new_place == Target(moved_module.module, wanted.path)
        return None if follows_its_module and not source.binds_root else new_place

    def _may_spell_out(self, use: Use, source: Import, wanted: Target) -> bool:
        """Whether the name can be written in full here.

        `import vllm.x` in a function hides the module's `vllm` there. It is also of no use to another function, which
        may have had the old module through `global`.
        """
        if use.is_write and self._was_only_imported(wanted):
            return False
        for node in ast.walk(self._editor.tree):
            if getattr(node, "arg", None) == "vllm" or (getattr(node, "id", "") == "vllm" and _is_stored(node)):
                return False
        others = [one for one in self._file.facts.uses if one.chain.startswith("vllm.") and one.scope != source.scope]
        functions = [block for block in self._file.facts.blocks if block.first_line == source.scope]
        return all(
            block.holds_any([use.line]) and not block.holds_any(one.line for one in others) for block in functions
        )

    def _was_only_imported(self, name: Target) -> bool:
        """A patch on an importer's name has no new place: on the definition, it would reach other code."""
        return str(self._old.release.target(name).symbol) != str(name)

    def _has_new_importers(self, name: Target, new_place: Target) -> bool:
        """A module that imports the name before it is patched keeps the original. So far, none could."""

        def importers(target: Target, release: Release) -> set[str]:
            modules = map(module_name, release.search.files_with(target.name) if len(target.path) == 1 else ())
            return {one for one in modules if str(release.target(Target(one, target.path)).symbol) == str(target)}

        now = importers(new_place, self._new.release) - {new_place.module, name.module}
        return bool(now) and importers(name, self._old.release) <= {name.module}

    def _string(self, quote: Quote) -> None:
        named = self._old.named_by(quote.text) if _place(quote) in self._broken else None
        if named is None or named.module in self._upgrade.project.supplied_modules:
            return
        may_be_patched = len(named.path) == 1 and ":" not in quote.text  # As `mock.patch` spells its target.
        if may_be_patched and self._was_only_imported(named):
            return
        new_place = self._moved(Target(named.module, named.path[:1]))
        written = self._match(quote, rf"""(?:\w*["'])?({re.escape(quote.text)})(?![\w.])""")
        if new_place is None or written is None:
            return
        moved = Target(new_place.module, (*new_place.path, *named.path[1:]))
        text = str(moved) if ":" in quote.text else ".".join(_dotted_target(moved))
        # A file that has both spellings is ready for both releases, or maps one to the other.
        has_both = any(other.text == text for other in self._file.facts.quotes)
        if self._new.release.target(moved).state == "present" and not has_both:
            self._editor.splice(*written.span(1), text)
            self._note(quote, named, f"is now `{moved}`")

    def _match(self, place: Use | Quote, pattern: str) -> re.Match[str] | None:
        start = self._editor.line_starts[place.line - 1] + self._file.location(place.line, place.column).column - 1
        return re.compile(pattern).match(self._editor.text, start)

    def _note(self, place: Import | Use | Quote, wanted: Target, detail: str) -> None:
        self.fixes.append(Fix("name", self._file.path, path_around(self._file, place.line), str(wanted), detail))


def _is_stored(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def _place(one: Import | Use | Quote) -> tuple[int, int]:
    return one.line, one.column


def _target(imported: Import) -> Target:
    return Target(imported.module, imported.path)


def _dotted(imported: Import) -> list[str]:
    return _dotted_target(_target(imported))


def _dotted_target(target: Target) -> list[str]:
    return [*target.module.split("."), *target.path]


def lost_optional_imports(context: FixContext) -> Iterator[Finding]:
    """A `try` would hide that the name has moved, and the code would go without it from now on."""
    upgrade = context.upgrade
    for finding in _broken_names(upgrade):
        assert finding.location is not None
        file = upgrade.project.by_path[finding.location.file]
        place = finding.location.line, file.column_of(finding.location)
        imported = next((one for one in file.facts.imports if (one.line, one.column) == place), None)
        is_lost = imported and finding.suggestions and not _has_a_fallback(imported, file)
        if is_lost and guarded_code.is_only_caught(finding, file, upgrade.new):
            yield finding.as_warning(", and your `try` hides that")


def _has_a_fallback(imported: Import, file: PythonFile) -> bool:
    return sum((one.alias, one.scope) == (imported.alias, imported.scope) for one in file.facts.imports) > 1


FIXER = Fixer(follow_moves, Stage.NAMES, warnings=lost_optional_imports)
