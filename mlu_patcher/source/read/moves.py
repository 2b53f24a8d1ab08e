"""Where a definition went: to another module or class, or under another name."""

import difflib
import re
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

from mlu_patcher.manifest.names import Target, parse_target
from mlu_patcher.source.cache import remember
from mlu_patcher.source.read import code
from mlu_patcher.source.read.catalog import Catalog
from mlu_patcher.source.read.modules import module_name
from mlu_patcher.source.read.resolver import Resolver
from mlu_patcher.source.read.symbols import Symbol
from mlu_patcher.syntax import last_name

ALIKE = 0.5
_FEW = 12  # With more definitions than this, a name alone says nothing.
_TOO_COMMON = 5 * _FEW  # With more than this, they are not even compared.
_SMALL = 6  # A body with fewer pairs of words than this looks like too many others.
_CONVINCING = 0.8  # A namesake that is more alike than this ends the search.
_UNRELATED = 0.2  # A namesake that is no more alike than this only shares the name.
_LARGE_TREE = 200  # Files.


class Lead(NamedTuple):
    """A place where a missing target may be now."""

    target: Target
    likeness: float  # To the old code; 0 where there is none to compare.
    same_name: bool


class Tracer:
    """Searches a whole release: for a target that moved or is misspelled, and for overrides."""

    def __init__(self, resolver: Resolver) -> None:
        self.resolver = resolver
        self.tree = resolver.trees["vllm"]
        self.catalog = Catalog(self.tree)
        self._blocks: dict[str, dict[tuple[str, ...], str]] = {}

    def trace(
        self, target: Target, old_code: str = "", before: "Tracer | None" = None, *, far: bool = False
    ) -> list[Lead]:
        """Best first. What `before`, the release of the old code, had in the same place did not move there."""
        if target.package != "vllm":
            return []
        whole = replace(target, key=None)
        key = ("trace", self.tree.identity, str(whole), old_code, before.tree.identity if before else "", str(far))
        leads = remember(key, lambda: _Search(self, whole, old_code, before).run(far=far))
        return [Lead(replace(parse_target(name), key=target.key), likeness, same) for name, likeness, same in leads]

    def trace_module(self, module: str, old_text: str, before: "Tracer") -> list[Lead]:
        """The new files that are most like a module that is gone, of those with its name or one that it defined."""
        key = ("trace module", self.tree.identity, module, old_text, before.tree.identity)
        found = remember(key, lambda: self._modules_like(module, old_text, before))
        return [Lead(Target(name, ()), likeness, False) for name, likeness in found]

    def is_unique(self, name: str) -> bool:
        """Whether the release defines it just once."""
        return bool(remember(("unique", self.tree.identity, name), lambda: len(self.catalog.files_defining(name)) == 1))

    def _modules_like(self, module: str, old_text: str, before: "Tracer") -> list[tuple[str, float]]:
        old_file = before.resolver.file_of(module) or ""
        files = {file for file in self.tree.paths if last_name(module_name(file)) == last_name(module)}
        for path in list(before.blocks(old_file))[:_TOO_COMMON]:
            homes = self.catalog.files_defining(path[-1])
            files.update(file for file, _ in homes if len(homes) <= _FEW)
        old, fresh = code.profile(old_text), (file for file in sorted(files) if not before.tree.has_file(file))
        likenesses = {module_name(file): code.likeness(old, code.profile(self.tree.text(file))) for file in fresh}
        return sorted((pair for pair in likenesses.items() if pair[1] >= ALIKE), key=lambda pair: -pair[1])[:3]

    def misspellings(self, target: Target) -> list[Target]:
        """Names that are one slip away, at the first step of the path that fails."""
        if self.resolver.exists(target.module):
            candidates = self._with_similar_name(target)
        else:
            candidates = self._with_similar_module(target)
        return [other for other in candidates if self.resolver.resolve(other.module, other.path).state == "present"]

    def overriders(self, cls: Symbol, name: str) -> list[str]:
        """The subclasses that define a member themselves."""
        key = ("overriders", self.tree.identity, str(cls), name)
        return list(remember(key, lambda: self._find_overriders(cls, name)))

    def blocks(self, file: str) -> dict[tuple[str, ...], str]:
        """The text of each definition in a file, by its path."""
        if file not in self._blocks:
            self._blocks[file] = dict(self.catalog.blocks(file)) if self.tree.has_file(file) else {}
        return self._blocks[file]

    def _with_similar_module(self, target: Target) -> list[Target]:
        parent, _, last = target.module.rpartition(".")
        near = [module for module in self._modules if module.endswith(last) or module.rpartition(".")[0] == parent]
        close = difflib.get_close_matches(target.module, near, n=3, cutoff=0.85)
        return [replace(target, module=module) for module in close]

    def _with_similar_name(self, target: Target) -> list[Target]:
        for depth, name in enumerate(target.path):
            outer, inner = target.path[:depth], target.path[depth + 1 :]
            if self.resolver.resolve(target.module, (*outer, name)).state == "missing":
                owner = self.resolver.resolve(target.module, outer).symbol
                close = difflib.get_close_matches(name, self._names_in(owner), n=3, cutoff=0.65)
                return [replace(target, path=(*outer, other, *inner)) for other in close]
        return []

    def _names_in(self, owner: Symbol | None) -> list[str]:
        if owner is None:
            return []
        if owner.kind == "class":
            return sorted(self.resolver.classes.names(owner))
        scope = self.resolver.scope(owner.module)
        return sorted([*scope.names, *scope.lazy]) if scope else []

    def _find_overriders(self, cls: Symbol, name: str) -> list[str]:
        found = set()
        for file, child, members in self.catalog.subclasses(cls.path[-1]):
            if f" {name} " not in members:
                continue
            symbol = self.resolver.resolve(module_name(file), [child]).symbol
            if symbol is None or symbol.kind != "class":
                continue
            # The catalog knows bases only by their last names, which two classes may share.
            if any(ancestor.name == str(cls) for ancestor in self.resolver.classes.ancestors(symbol)[1:]):
                found.add(f"{symbol}.{name}")
        return sorted(found)

    @cached_property
    def _modules(self) -> list[str]:
        return [module_name(path) for path in self.tree.paths if path.endswith(".py")]


class _Search:
    """By name first; by body if no namesake is much like the old code."""

    def __init__(self, tracer: Tracer, target: Target, old_code: str, before: Tracer | None) -> None:
        self.tracer = tracer
        self.target = target
        self.before = before
        self.old_size = len(old_code)
        self.old_profile = code.profile(old_code)
        self.namesakes = tracer.catalog.files_defining(target.name)
        self.likeness: dict[Target, float] = {}

    def run(self, *, far: bool) -> list[tuple[str, float, bool]]:
        """The fields of the three best leads. `far` also searches the files that only share words with the old code."""
        homes = self._homes()
        for file in homes:
            self._consider(file, self.target.path)
        if len(self.namesakes) <= _TOO_COMMON:
            for file, path in self.namesakes:
                self._consider(file, path)
        if self.old_profile and max(self.likeness.values(), default=0) <= _CONVINCING:
            self._search_by_body(homes, far=far)
        return self._best_leads()

    def _homes(self) -> list[str]:
        """The files that define the first name of the target's path at their top level."""
        homes = [file for file, path in self.tracer.catalog.files_defining(self.target.path[0]) if len(path) == 1]
        if len(homes) <= _FEW:
            return homes
        # Every module has a `logger`, so the module's own name must match too.
        return [file for file in homes if last_name(module_name(file)) == last_name(self.target.module)]

    def _search_by_body(self, homes: list[str], *, far: bool) -> None:
        files = set(homes[:3])
        if own_file := self.tracer.resolver.file_of(self.target.module):
            files.add(own_file)
        if far:
            files.update(self._files_with_its_words())
        for file in files:
            for path, text in self.tracer.blocks(file).items():
                if self.old_size / 4 < len(text) < self.old_size * 4 + 400:
                    self._consider(file, path)

    def _consider(self, file: str, path: tuple[str, ...]) -> None:
        candidate = Target(module_name(file), path)
        if not self._may_have_moved_to(candidate, file):
            return
        likeness: float = 0
        if self.old_profile:
            likeness = code.likeness(self.old_profile, code.profile(self.tracer.blocks(file).get(path, "")))
        if self._matches_by_name(path, likeness) or self._matches_by_body(path, likeness):
            self.likeness[candidate] = likeness

    def _may_have_moved_to(self, candidate: Target, file: str) -> bool:
        is_importable = all(part.isidentifier() for part in candidate.module.split("."))
        if candidate == self.target or not is_importable:
            return False
        if candidate.path == self.target.path or self.before is None:
            return True
        return candidate.path not in self.before.blocks(file)

    def _matches_by_name(self, path: tuple[str, ...], likeness: float) -> bool:
        if path == self.target.path:
            return True
        is_rare_name = path[-1] == self.target.name and len(self.namesakes) <= _FEW
        return is_rare_name and (not self.old_profile or likeness > _UNRELATED)

    def _matches_by_body(self, path: tuple[str, ...], likeness: float) -> bool:
        if self.old_profile.total() >= _SMALL:
            return likeness >= ALIKE
        return likeness == 1 and path[-1] != self.target.name

    def _best_leads(self) -> list[tuple[str, float, bool]]:
        ranked = sorted(self.likeness, key=lambda candidate: (-self._score(candidate), str(candidate)))
        confirmed = (found for found in ranked if self.tracer.resolver.resolve(found.module, found.path).symbols)
        return [(str(found), self.likeness[found], found.name == self.target.name) for found in islice(confirmed, 3)]

    def _score(self, candidate: Target) -> float:
        name_bonus = 0.0
        if candidate.path == self.target.path:
            name_bonus += 0.5
        if candidate.name == self.target.name:
            name_bonus += 0.2
        nearness = difflib.SequenceMatcher(None, self.target.module, candidate.module).ratio()
        return self.likeness[candidate] + name_bonus + 0.1 * nearness

    def _files_with_its_words(self) -> list[str]:
        """The smallest files that use the old code's longest words, or all but one of them."""
        words = self._longest_words()
        if not words:
            return []
        ranked = []
        for file in self._nearby_files():
            data = self.tracer.tree.read(file)
            # Stopping at the second absent word spares most files the other searches.
            absent = list(islice((word for word in words if word not in data), 2))
            if len(absent) < min(2, len(words)):
                ranked.append((len(absent), len(data), file))
        return [file for _, _, file in sorted(ranked)[:8]]

    def _longest_words(self) -> list[bytes]:
        words = {word for word in chain.from_iterable(self.old_profile) if re.match(r"\w", word)}
        return [word.encode() for word in sorted(words, key=lambda word: (-len(word), word))[:5]]

    def _nearby_files(self) -> list[str]:
        """In a large tree, only those in the target's subpackage."""
        parts = self.target.module.split(".")
        paths = self.tracer.tree.paths
        prefix = parts[1] if len(parts) > 2 and len(paths) > _LARGE_TREE else ""
        return [path for path in paths if path.startswith(prefix)]
