"""Attributes of objects whose type nothing states, such as an unannotated parameter. These are warnings.

Two things give such an attribute away: its name has vanished from vLLM altogether, or the object is called after the
class that has lost it, as `cache_config` is after `CacheConfig`.
"""

import ast
import re
from collections.abc import Iterator
from functools import cache, partial

from mlu_patcher import syntax
from mlu_patcher.check.code import wording
from mlu_patcher.check.code.comparison import Comparison
from mlu_patcher.check.code.members import declarer_of, may_have
from mlu_patcher.check.code.reading.plugin import PythonFile
from mlu_patcher.check.code.scene import Scene
from mlu_patcher.check.findings import Finding
from mlu_patcher.manifest.names import Target
from mlu_patcher.source.cache import remember
from mlu_patcher.source.read.modules import module_name
from mlu_patcher.source.trees import Tree

_ACCESS = re.compile(r"(\w*)\.(?=([A-Za-z_]\w*))")
_DECLARATION = re.compile(r"^    (?:(?:async )?def (\w+)|(\w+) *[:=])|\bself\.(\w+) *(?::[^=\n]+)?=(?!=)", re.MULTILINE)
_CLASS = re.compile(r"^class (\w+)", re.MULTILINE)
_ONLY_WORDS = bytes(byte if chr(byte).isalnum() or byte == ord("_") else ord(" ") for byte in range(256))


def findings(comparison: Comparison) -> Iterator[Finding]:
    if comparison.then is None:
        return
    old, new = (scene.resolver.trees["vllm"] for scene in (comparison.then, comparison.now))
    lost = remember(("lost members", old.identity, new.identity), partial(_lost_members, old, new))
    suspects = {name: owners for name, owners in lost.items() if name not in comparison.plugin.stored}
    culprit = cache(partial(_culprit, comparison.now, comparison.then, suspects))
    for file in comparison.plugin.checked:
        pairs = {pair for pair in _ACCESS.findall(file.text) if pair[1] in suspects}
        if not file.facts.problem and any(culprit(*pair) for pair in pairs):
            for node, receiver in _reads_of_objects(comparison.now, file, {name for _, name in pairs}):
                wanted = culprit(receiver, node.attr)
                if wanted and comparison.earlier(file, node.lineno, node.col_offset):
                    finding = wording.attribute_missing(comparison, wanted, file.location(node.lineno, node.col_offset))
                    yield finding.as_warning(", if that is what this object is")


def _reads_of_objects(scene: Scene, file: PythonFile, names: set[str]) -> Iterator[tuple[ast.Attribute, str]]:
    """Each with the last name of its object. Not `self`, whose class is known, nor what is imported."""
    imported = {one.alias for one in file.facts.imports}
    for node in ast.walk(syntax.parse_shared(file.text)):
        if isinstance(node, ast.Attribute) and node.attr in names and isinstance(node.ctx, ast.Load):
            receiver = syntax.dotted(node.value) or ""
            if receiver not in ("self", "cls") and receiver.partition(".")[0] not in imported:
                yield node, getattr(node.value, "attr", receiver)


def _culprit(
    now: Scene, then: Scene, lost: dict[str, list[tuple[str, str, bool]]], receiver: str, name: str
) -> Target | None:
    """The member that `receiver.name` probably was, if that is gone."""
    named_alike = [row for row in lost[name] if row[1].lower() == receiver.replace("_", "").lower()]
    for module, cls_name, _ in named_alike or [row for row in lost[name] if row[2]]:
        old, new = (scene.follow(Target(module, (cls_name,))).symbol for scene in (then, now))
        if not (old and new and old.kind == new.kind == "class" and declarer_of(then.resolver, old, name)):
            continue
        if not declarer_of(now.resolver, new, name) and not may_have(now.resolver, new, name):
            return Target(module, (cls_name, name))
    return None


def _lost_members(old: Tree, new: Tree) -> dict[str, list[tuple[str, str, bool]]]:
    """By pattern, so it only proposes. For each name: the module, the class, and whether no file has the word now."""
    words: set[bytes] = set()
    for path in new.paths:
        words.update(new.read(path).translate(_ONLY_WORDS).split())
    lost: dict[str, list[tuple[str, str, bool]]] = {}
    for path in old.paths:
        if new.has_file(path) and old.content_key(path) == new.content_key(path):
            continue
        kept = _members_in(new.text(path)) if new.has_file(path) else set()
        for cls, name in sorted(_members_in(old.text(path)) - kept):
            lost.setdefault(name, []).append((module_name(path), cls, name.encode() not in words))
    return lost


def _members_in(text: str) -> set[tuple[str, str]]:
    _, *parts = _CLASS.split(text)
    bodies = zip(parts[::2], parts[1::2], strict=True)
    return {(cls, "".join(groups)) for cls, body in bodies for groups in _DECLARATION.findall(body)}
