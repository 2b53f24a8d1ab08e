"""Where a definition went: to another module or class, or under another name."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from mlu_patcher.manifest.names import Target, parse_target
from mlu_patcher.source import code
from mlu_patcher.source.cache import remember
from mlu_patcher.source.catalog import Catalog
from mlu_patcher.source.modules import module_name
from mlu_patcher.source.resolver import Resolver
from mlu_patcher.source.symbols import Symbol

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

    def trace(self, target: Target, old_code: str = "", before: "Tracer | None" = None) -> list[Lead]:
        """Best first. What `before`, the release of the old code, had in the same place did not move there."""
        if target.package != "vllm":
            return []
        key = (
            "trace",
            self.tree.identity,
            str(replace(target, key=None)),
            old_code,
            before.tree.identity if before else "",
        )
        leads = remember(key, lambda: self._search(target, old_code, before))
        return [Lead(replace(parse_target(name), key=target.key), likeness, same) for name, likeness, same in leads]

    def misspellings(self, target: Target) -> list[Target]:
        """Names that are one slip away, at the first step of the path that fails."""
        resolver = self.resolver
        if not resolver.exists(target.module):
            close = difflib.get_close_matches(target.module, self._modules, n=3, cutoff=0.85)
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
            close = difflib.get_close_matches(target.path[depth], sorted(names), n=3, cutoff=0.8)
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

    def _search(self, target: Target, old_code: str, before: "Tracer | None") -> list[tuple[str, float, bool]]:
        wanted = code.profile(old_code)
        scores: dict[Target, tuple[float, float]] = {}

        def consider(file: str, path: tuple[str, ...]) -> None:
            candidate = Target(module_name(file), path)
            if not all(part.isidentifier() for part in candidate.module.split(".")) or candidate == replace(
                target, key=None
            ):
                return
            likeness = code.likeness(wanted, code.profile(self.blocks(file).get(path, ""))) if wanted else 0
            by_name = path == target.path or (
                path[-1] == target.name and len(namesakes) <= _FEW and (not wanted or likeness > 0.2)
            )
            by_body = likeness >= ALIKE and (wanted.total() >= _SMALL or likeness == 1)
            if path != target.path and before and path in before.blocks(file):
                return
            if by_name or by_body:
                nearness = difflib.SequenceMatcher(None, target.module, candidate.module).ratio()
                scores[candidate] = (
                    likeness + 0.5 * (path == target.path) + 0.2 * (path[-1] == target.name) + 0.1 * nearness,
                    likeness,
                )

        namesakes = self.catalog.files_defining(target.name)
        homes = [file for file, path in self.catalog.files_defining(target.path[0]) if len(path) == 1]
        for file, path in namesakes if len(namesakes) <= 5 * _FEW else ():
            consider(file, path)
        for file in homes[: 5 * _FEW]:
            consider(file, target.path)
        if wanted and not any(likeness > 0.8 for _, likeness in scores.values()):
            for file in {
                *filter(None, [self.resolver.file_of(target.module)]),
                *homes[:3],
                *self._files_with_words(target, old_code),
            }:
                for path in self.blocks(file):
                    consider(file, path)
        best = sorted(scores, key=lambda candidate: (-scores[candidate][0], str(candidate)))
        real = (found for found in best if self.resolver.resolve(found.module, found.path).symbols)
        return [
            (str(found), scores[found][1], found.name == target.name) for found, _ in zip(real, range(3), strict=False)
        ]

    def _files_with_words(self, target: Target, old_code: str) -> Iterator[str]:
        """Files in the same subpackage that use most of the old code's longest words."""
        words = sorted(
            {word for pair in code.profile(old_code) for word in pair if re.match(r"\w", word)},
            key=lambda w: (-len(w), w),
        )[:6]
        needles = [word.encode() for word in words]
        parts = target.module.split(".")
        prefix = parts[1] if len(parts) > 2 and len(self.tree.paths) > 200 else ""
        spare = len(needles) // 3
        ranked = []
        for file in self.tree.paths:
            if file.startswith(prefix) and needles:
                data, absent = self.tree.read(file), 0
                if all((absent := absent + (needle not in data)) <= spare for needle in needles):
                    ranked.append((absent, len(data), file))
        return (file for _, _, file in sorted(ranked)[:8])
