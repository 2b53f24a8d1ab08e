"""A fingerprint of a plan and of the code that it would install."""

import ast
import hashlib
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from mlu_patcher.manifest.locate import find_module, find_relative
from mlu_patcher.manifest.patch import Patch

# By a file's hash. Parsing is most of a digest's cost, and a service takes one for its caches and one for its nodes.
_known_imports: dict[bytes, list[str]] = {}


def digest_of(patches: Iterable[Patch]) -> str:
    """Paths, comments in manifests and what is imported so far do not count, so that processes agree."""
    return _Digester().digest_of(patches)


def digest_of_each(patches: Iterable[Patch]) -> dict[Patch, str]:
    """`ignore` does not count: where it matters, it shows in whether the patch is applied."""
    digester = _Digester()
    return {patch: digester.digest_of([replace(patch, ignore=frozenset())]) for patch in patches}


class _Digester:
    """Patches share most of their helpers, so it looks for each module, and parses it, once."""

    def __init__(self) -> None:
        self._file_of = cache(_file_of)
        self._hash_of = cache(_hash_of)
        self._helpers_of = cache(self._find_helpers)

    def digest_of(self, patches: Iterable[Patch]) -> str:
        digest = hashlib.sha256()
        seen: set[Path] = set()
        for patch in patches:
            references = patch.references
            what = (patch.id, str(patch.target), patch.action, patch.scope, patch.value, sorted(patch.ignore))
            digest.update(repr((what, list(map(str, references)))).encode())
            if patch.edits:
                edits = [edit.meaning for edit in patch.edits]
                digest.update(repr((edits, [name for name, _ in patch.using])).encode())
            for reference in references:
                top = reference.module.partition(".")[0] or patch.patch_set.package or ""
                for file in self._files(reference.module, patch.manifest.parent, top.partition(".")[0], seen):
                    digest.update(self._hash_of(file))
        return digest.hexdigest()[:16]

    def _files(self, module: str, folder: Path, own_package: str, seen: set[Path]) -> Iterator[Path]:
        """The module's file and those of the helpers it imports from its own set or package."""
        waiting = [self._file_of(module, folder)]
        while waiting:
            file = waiting.pop()
            if file is None or file in seen:
                continue
            seen.add(file)
            yield file
            if own_package != "vllm":
                waiting += self._helpers_of(file, own_package)

    def _find_helpers(self, file: Path, own_package: str) -> list[Path]:
        if (key := self._hash_of(file)) not in _known_imports:
            _known_imports[key] = list(_imports(file.read_bytes()))
        names = [name for name in _known_imports[key] if name.partition(".")[0] in ("", own_package)]
        return list(filter(None, (self._file_of(name, file.parent) for name in names)))


def _file_of(module: str, folder: Path) -> Path | None:
    file = find_relative(module, folder) if module.startswith(".") else find_module(module)
    return file if file and file.is_file() else None


def _hash_of(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).digest()


def _imports(source: bytes) -> Iterator[str]:
    """Every name that the source may import as a module. Relative ones keep their dots."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return
    for node in _walk_statements(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = "." * node.level + (node.module or "")
            yield base
            prefix = f"{base}." if node.module else base
            yield from (prefix + alias.name for alias in node.names)


def _walk_statements(tree: ast.AST) -> Iterator[ast.AST]:
    """In the order of `ast.walk`, on which digests depend, but past the expressions, which hold no import."""
    waiting = deque([tree])
    while waiting:
        node = waiting.popleft()
        yield node
        for block in ("body", "handlers", "orelse", "finalbody", "cases"):
            waiting += getattr(node, block, ())
