"""A fingerprint of a plan and of the code that it would install."""

import ast
import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from mlu_patcher.manifest.locate import find_module, find_relative
from mlu_patcher.manifest.patch import Patch


def digest_of(patches: Iterable[Patch]) -> str:
    """Paths, comments in manifests and what is imported so far do not count, so that processes agree."""
    digest = hashlib.sha256()
    seen: set[Path] = set()
    for patch in patches:
        references = patch.references
        what = (patch.id, str(patch.target), patch.action, patch.scope, patch.value, sorted(patch.ignore))
        digest.update(repr((what, list(map(str, references)))).encode())
        if patch.edits:
            digest.update(repr(([edit.meaning for edit in patch.edits], [name for name, _ in patch.using])).encode())
        for reference in references:
            top = reference.module.partition(".")[0] or patch.patch_set.package or ""
            for source in _sources(reference.module, patch.manifest.parent, top.partition(".")[0], seen):
                digest.update(hashlib.sha256(source).digest())
    return digest.hexdigest()[:16]


def _sources(module: str, folder: Path, own_package: str, seen: set[Path]) -> Iterator[bytes]:
    """The module's source and that of the helpers it imports from its own set or package."""
    waiting = [(module, folder)]
    while waiting:
        name, folder = waiting.pop()
        file = find_relative(name, folder) if name.startswith(".") else find_module(name)
        if file is None or file in seen or not file.is_file():
            continue
        seen.add(file)
        source = file.read_bytes()
        yield source.replace(b"\r\n", b"\n")
        if own_package != "vllm":
            helpers = [name for name in _imports(source) if name.partition(".")[0] in ("", own_package)]
            waiting += [(helper, file.parent) for helper in helpers]


def _imports(source: bytes) -> Iterator[str]:
    """Every name that the source may import as a module. Relative ones keep their dots."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = "." * node.level + (node.module or "")
            yield base
            prefix = f"{base}." if node.module else base
            yield from (prefix + alias.name for alias in node.names)
