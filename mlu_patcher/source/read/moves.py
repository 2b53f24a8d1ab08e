"""Where a definition went: to another module or class, or under another name."""

import difflib
import re
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from mlu_patcher.manifest.names import Target, parse_target
from mlu_patcher.source.cache import remember
from mlu_patcher.source.read import code
from mlu_patcher.source.read.catalog import Catalog
from mlu_patcher.source.read.modules import module_name
from mlu_patcher.source.read.resolver import Resolver
from mlu_patcher.source.read.symbols import Symbol

ALIKE = 0.5
_FEW = 12  # With more definitions than this, a name alone says nothing.
_SMALL = 6  # A body with fewer pairs of words than this looks like too many others.


class Lead(NamedTuple):
    target: Target
    likeness: float  # To the old code; 0 where there is none to compare.
    same_name: bool


class Tracer:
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

    def misspellings(self, target: Target) -> list[Target]:
        """Names that are one slip away, at the first step of the path that fails."""
        resolver = self.resolver
        if not resolver.exists(target.module):
            parent, _, last = target.module.rpartition(".")
            near = [module for module in self._modules if module.endswith(last) or module.rpartition(".")[0] == parent]
            close = difflib.get_close_matches(target.module, near, n=3, cutoff=0.85)
            candidates = [replace(target, module=module) for module in close]
        else:
            depth = next(
                (
                    n
                    for n in range(len(target.path))
                    if resolver.resolve(target.module, target.path[: n + 1]).state == "missing"
                ),
                None,
            )
            owner = resolver.resolve(target.module, target.path[:depth]).symbol
            if depth is None or owner is None:
                return []
            scope = resolver.scope(owner.module)
            names = (
                resolver.classes.names(owner) if owner.kind == "class" else [*scope.names, *scope.lazy] if scope else []
            )
            close = difflib.get_close_matches(target.path[depth], sorted(names), n=3, cutoff=0.65)
            candidates = [
                replace(target, path=(*target.path[:depth], name, *target.path[depth + 1 :])) for name in close
            ]
        return [other for other in candidates if resolver.resolve(other.module, other.path).state == "present"]

    def overriders(self, cls: Symbol, name: str) -> list[str]:
        """The subclasses that define a member themselves."""

        def search() -> list[str]:
            found = []
            for file, child, members in self.catalog.subclasses(cls.path[-1]):
                symbol = self.resolver.resolve(module_name(file), [child]).symbol if f" {name} " in members else None
                if (
                    symbol
                    and symbol.kind == "class"
                    and any(a.name == str(cls) for a in self.resolver.classes.ancestors(symbol)[1:])
                ):
                    found.append(f"{symbol}.{name}")
            return sorted(set(found))

        return list(remember(("overriders", self.tree.identity, str(cls), name), search))

    def blocks(self, file: str) -> dict[tuple[str, ...], str]:
        if file not in self._blocks:
            self._blocks[file] = dict(self.catalog.blocks(file)) if self.tree.has_file(file) else {}
        return self._blocks[file]

    @cached_property
    def _modules(self) -> list[str]:
        return [module_name(path) for path in self.tree.paths if path.endswith(".py")]


class _Search:
    """By name first; by body if no namesake is much like the old code."""

    def __init__(self, tracer: Tracer, target: Target, old_code: str, before: Tracer | None) -> None:
        self.tracer, self.target, self.before = tracer, target, before
        self.size, self.wanted = len(old_code), code.profile(old_code)
        self.namesakes = tracer.catalog.files_defining(target.name)
        self.likeness: dict[Target, float] = {}

    def run(self, *, far: bool) -> list[tuple[str, float, bool]]:
        tracer, target = self.tracer, self.target
        homes = [file for file, path in tracer.catalog.files_defining(target.path[0]) if len(path) == 1]
        if len(homes) > _FEW:  # Every module has a `logger`.
            homes = [file for file in homes if module_name(file).rpartition(".")[2] == target.module.rpartition(".")[2]]
        for file in homes:
            self._consider(file, target.path)
        for file, path in self.namesakes if len(self.namesakes) <= 5 * _FEW else ():
            self._consider(file, path)
        if self.wanted and not any(likeness > 0.8 for likeness in self.likeness.values()):
            own = tracer.resolver.file_of(target.module)
            for file in {*filter(None, [own]), *homes[:3], *(self._files_with_its_words() if far else ())}:
                for path, text in tracer.blocks(file).items():
                    if self.size / 4 < len(text) < self.size * 4 + 400:
                        self._consider(file, path)
        best = sorted(self.likeness, key=lambda candidate: (-self._score(candidate), str(candidate)))
        real = (found for found in best if tracer.resolver.resolve(found.module, found.path).symbols)
        return [(str(found), self.likeness[found], found.name == target.name) for found in islice(real, 3)]

    def _consider(self, file: str, path: tuple[str, ...]) -> None:
        target, candidate = self.target, Target(module_name(file), path)
        if candidate == target or not all(part.isidentifier() for part in candidate.module.split(".")):
            return
        if path != target.path and self.before and path in self.before.blocks(file):
            return
        likeness = (
            code.likeness(self.wanted, code.profile(self.tracer.blocks(file).get(path, ""))) if self.wanted else 0
        )
        is_rare_name = path[-1] == target.name and len(self.namesakes) <= _FEW
        by_name = path == target.path or (is_rare_name and (not self.wanted or likeness > 0.2))
        by_body = likeness >= ALIKE and (self.wanted.total() >= _SMALL or (likeness == 1 and path[-1] != target.name))
        if by_name or by_body:
            self.likeness[candidate] = likeness

    def _score(self, candidate: Target) -> float:
        nearness = difflib.SequenceMatcher(None, self.target.module, candidate.module).ratio()
        by_name = 0.5 * (candidate.path == self.target.path) + 0.2 * (candidate.name == self.target.name)
        return self.likeness[candidate] + by_name + 0.1 * nearness

    def _files_with_its_words(self) -> list[str]:
        """Files that use most of the old code's longest words; in a large tree, within the same subpackage."""
        words = {word for pair in self.wanted for word in pair if re.match(r"\w", word)}
        needles = [word.encode() for word in sorted(words, key=lambda word: (-len(word), word))[:5]]
        parts, paths = self.target.module.split("."), self.tracer.tree.paths
        prefix = parts[1] if len(parts) > 2 and len(paths) > 200 else ""
        ranked = []
        for file in paths if needles else ():
            if file.startswith(prefix):
                data = self.tracer.tree.read(file)
                absent = list(islice((needle for needle in needles if needle not in data), 2))
                ranked += [(len(absent), len(data), file)] * (len(absent) < min(2, len(needles)))
        return [file for _, _, file in sorted(ranked)[:8]]
