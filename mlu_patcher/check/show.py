"""A target's source as it will run with a project's patches."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from mlu_patcher.analysis.code import code_lines
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.project import Project
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.check.findings import PatchResult
from mlu_patcher.check.patches import targets
from mlu_patcher.check.patches.checker import Checker
from mlu_patcher.edits.definitions import definitions_of, paths_overlap
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.plan import source_mismatch
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.text import Source, lines_inside_data


class Shown(NamedTuple):
    upstream: str  # Empty for what a patch adds.
    patched: str
    remarks: list[str]
    failures: list[PatchResult]  # Their edits are not in `patched`.
    patches: list[Patch]  # Those that are.


def show(target: Target, project: Project, release: Release, baselines: Baselines) -> Shown:
    checker = Checker(project, release, baselines, with_discovered_edits=False)
    before, after = (targets.in_source(target, one) for one in (release, checker.patched))
    skipped = checker.plan.forecast()
    near = [patch for patch in checker.plan.patches if _bears_on(patch, target, after.symbol)]
    own = [patch for patch in near if patch in checker.reported and patch not in skipped]
    replacer = next((patch for patch in reversed(own) if _replaces(patch, target, after.symbol)), None)
    failures = checker.refusals_among(own)
    if replacer is None and after.symbol is None and not failures:
        gone = targets.gone(target, after.reason, release, None)
        raise PatchError(f"{gone.message}\n{gone.help if gone.suggestions else ''}".strip())
    patched = _replacement(replacer, release) if replacer else _source_of(after.symbol, checker.patched)
    in_the_text = [patch for patch in own if patch.shapes_module or patch is replacer]
    remarks = _remarks([patch for patch in near if patch not in in_the_text], checker.reported, skipped)
    made = [patch for patch in in_the_text if all(patch is not failure.patch for failure in failures)]
    return Shown(_source_of(before.symbol, release), patched, list(remarks), failures, made)


def target_of(variants: list[Patch], release: Release) -> Target:
    """That of the one which is for this vLLM, or else of the last."""
    fitting = (patch for patch in variants if release.version is None or patch.admits(release.version))
    return next((patch for patch in fitting if not source_mismatch(patch, release.stock)), variants[-1]).target


def _names_of(target: Target, symbol: Symbol | None) -> list[Target]:
    return [target, Target(symbol.module, symbol.path)] if symbol and target.key is None else [target]


def _bears_on(patch: Patch, target: Target, symbol: Symbol | None) -> bool:
    """It is on the target, on a part of it, or on what holds it."""
    theirs = patch.target
    return any(
        one.module == theirs.module and paths_overlap(one.path, theirs.path) for one in _names_of(target, symbol)
    )


def _replaces(patch: Patch, target: Target, symbol: Symbol | None) -> bool:
    return patch.action.claims_target and not patch.shapes_module and patch.target in _names_of(target, symbol)


def _remarks(unshown: list[Patch], own: set[Patch], skipped: dict[Patch, str]) -> Iterator[str]:
    for patch in unshown:
        if patch not in skipped:
            whose = "" if patch in own else ", of a set that is not shown,"
            yield f"`{patch.full_id}`{whose} also applies: {patch.action} `{patch.target}`"
        elif patch in own:
            yield f"`{patch.full_id}` is skipped: {skipped[patch]}"


def _replacement(patch: Patch, release: Release) -> str:
    if patch.replacement is None:
        return f"{patch.target.name} = {patch.value!r}\n" if patch.target.key is None else f"{patch.value!r}\n"
    answer = release.own_code(patch.replacement, patch)
    if answer.symbol is None:
        raise PatchError(f"{patch.location}: `{patch.replacement}` cannot be shown: {answer.reason}")
    return _source_of(answer.symbol, release)


def _source_of(symbol: Symbol | None, release: Release) -> str:
    """All of its definitions, with no margin."""
    if symbol is None:
        return ""
    text = release.resolver.text(symbol.module)
    if symbol.kind == "module":
        return text
    try:
        source = Source(text)
    except syntax.UNPARSABLE:
        source = Source("")
    nodes = [node for node in definitions_of(source.tree, symbol.path) if isinstance(node, ast.stmt)]
    if not nodes or "entry" in symbol.definition.flags:
        lines = code_lines(release.resolver, symbol)
        if not lines:
            raise PatchError(f"`{symbol}` has no source to show")
        return "\n".join(lines) + "\n"
    return "\n".join(_flush_left(source, node) for node in nodes)


def _flush_left(source: Source, node: ast.stmt) -> str:
    first, frozen = syntax.first_line(node), lines_inside_data(source, node)
    lines = enumerate(source.lines[first - 1 : node.end_lineno], first)
    indent = source.indent_at(source.line_span(node)[0])
    return (
        "".join(line if number in frozen else line.removeprefix(indent) for number, line in lines).rstrip("\n") + "\n"
    )
