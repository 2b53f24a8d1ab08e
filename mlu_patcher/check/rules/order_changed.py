"""vLLM calls your method at another point: a step that used to run before it now runs after it, or the reverse.

What that step prepares may not be there yet, or it may undo your work.
"""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations

from mlu_patcher.analysis.callers import has_its_name_alone
from mlu_patcher.analysis.code import statement_of
from mlu_patcher.analysis.concerns import Concern, first_found
from mlu_patcher.analysis.names.resolver import Resolver, module_name
from mlu_patcher.analysis.overrides import Override, overrides_in
from mlu_patcher.analysis.search import ReleaseSearch
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check import wording
from mlu_patcher.check.findings import Finding, listed
from mlu_patcher.check.rule import rule
from mlu_patcher.manifest.names import Target
from mlu_patcher.pycode import syntax

_STEP = re.compile(rb"\n {4,}[\w.]+\.(\w+)\(")  # It only narrows the search.


@dataclass(frozen=True)
class _Order(Concern):
    """Whether a function calls the one method before the other."""

    caller: Target
    first: str
    second: str

    @property
    def subject(self) -> str:
        return f"{self.first} {self.second}"

    def state(self, vllm: Resolver) -> bool | None:
        pairs = _steps_of(vllm, self.caller)
        is_before = (self.first, self.second) in pairs
        return is_before if is_before or (self.second, self.first) in pairs else None

    def is_broken_by(self, before: bool, after: bool) -> bool:
        return after and not before


@rule("order-changed", "warning")
def find(upgrade: Upgrade) -> Iterator[Finding]:
    hooks: dict[str, list[Override]] = defaultdict(list)
    for override in upgrade.once(overrides_in):
        if override.old and override.new and not override.block.path[-1].startswith("__"):
            hooks[override.block.path[-1]].append(override)
    if upgrade.old is None or not hooks:
        return
    for caller, swaps in _swaps(upgrade.old.release.search, upgrade.new.release.search, hooks.keys()):
        for name in sorted(hooks.keys() & {name for pair in swaps for name in pair}):
            own = [pair for pair in swaps if name in pair]
            yield from (one for hook in hooks[name] if (one := _finding(upgrade, hook, caller, own)))


def _finding(upgrade: Upgrade, hook: Override, caller: Target, swaps: list[tuple[str, str]]) -> Finding | None:
    if hook.new is None or not has_its_name_alone(upgrade.new.release, hook.new):
        return None
    name = hook.block.path[-1]
    later, earlier = (
        [second for first, second in swaps if first == name],
        [first for first, _ in swaps if first != name],
    )
    sides = [f"{side} {listed(steps)}" for side, steps in (("before", later), ("after", earlier)) if steps]
    return Finding(
        "order-changed",
        f"`{wording.short(caller)}` now calls `{name}` {' and '.join(sides)}",
        location=hook.file.location(hook.block.line),
        name=str(hook.new),
        particular="",
        related=upgrade.new.release.place("called in", upgrade.new.follow(caller).symbol),
        concerns=tuple(_Order(caller, *pair) for pair in swaps),
    )


def _swaps(
    old: ReleaseSearch, new: ReleaseSearch, names: Collection[str]
) -> Iterator[tuple[Target, list[tuple[str, str]]]]:
    """For each function, the pairs of steps that it now takes in the other order, as they are now."""
    for file in filter(old.tree.has_file, new.tree.paths):
        if old.tree.content_key(file) == new.tree.content_key(file):
            continue
        if not any(step.decode() in names for step in _STEP.findall(new.tree.read(file))):
            continue
        for path, text in new.blocks(file).items():
            was = old.blocks(file).get(path, text)
            if was != text and not text.startswith("\nclass ") and _may_have_a_swap(was, text):
                caller = Target(module_name(file), path)
                before, after = (_steps_of(search.resolver, caller) for search in (old, new))
                if swaps := sorted(pair for pair in after if pair[::-1] in before):
                    yield caller, swaps


def _steps_of(vllm: Resolver, caller: Target) -> set[tuple[str, str]]:
    function = first_found(vllm, (caller,))
    return _ordered_steps("\n".join(vllm.lines_of(function))) if function else set()


def _may_have_a_swap(old: str, new: str) -> bool:
    before, after = (dict.fromkeys(_STEP.findall(text.encode())) for text in (old, new))
    return [step for step in before if step in after] != [step for step in after if step in before]


@lru_cache(maxsize=64)
def _ordered_steps(text: str) -> set[tuple[str, str]]:
    """The pairs of methods that one block calls as statements, each once in the whole function."""
    function = statement_of(text.split("\n"))
    nodes = list(syntax.walk(function or ast.Pass()))
    blocks = [list(filter(None, map(_step, getattr(node, "body", ())))) for node in nodes if isinstance(node, ast.stmt)]
    counts = Counter(map(_step, nodes))
    return {pair for steps in blocks for pair in combinations((one for one in steps if counts[one] == 1), 2)}


def _step(statement: ast.AST) -> str:
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(owner, name))) if syntax.dotted(owner) not in ("logger", None):
            return name
    return ""
