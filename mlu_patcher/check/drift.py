"""What upstream changed in a target since the release that a patch is based on."""

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mlu_patcher import syntax
from mlu_patcher.check.findings import Finding, UnknownDrift
from mlu_patcher.check.moves import ALIKE, Move, find_move, similar_code
from mlu_patcher.check.workspace import Baselines, Workspace
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.source.read import code
from mlu_patcher.source.read.symbols import Symbol


class Version(NamedTuple):
    """A target as one release has it."""

    workspace: Workspace
    target: Target
    symbols: tuple[Symbol, ...]
    is_certain: bool = True  # Else it only looks like the one that was asked for.

    @property
    def parts(self) -> list[list[str]]:
        if self.target.is_module:
            return [self.workspace.resolver.text(self.target.module).removesuffix("\n").split("\n")]
        return [code.code_lines(self.workspace.resolver, symbol) for symbol in self.symbols]

    @property
    def lines(self) -> list[str]:
        return [line for part in self.parts for line in part]

    @property
    def label(self) -> str:
        symbol = self.symbols[0]
        where = self.workspace.resolver.location(symbol.module, symbol.definition.first_line)
        return f"{where.file.as_posix()}:{where.line} ({self.workspace.release.label})"


def locate(target: Target, workspace: Workspace, other: Workspace) -> Version | None:
    """The target under its own name, or else where it seems to have moved as seen from `other`."""
    answer = workspace.target(target)
    if answer.state != "missing":
        return Version(workspace, target, answer.symbols) if answer.symbols else None
    move = find_move(target, other, workspace) if other.target(target).symbols else None
    symbols = workspace.target(move.target).symbols if move and move.target.package == "vllm" else ()
    return Version(workspace, move.target, symbols, move.evidence == "certain") if move and symbols else None


def leaves_its_importer(patch: Patch, moved: Target, workspace: Workspace, baseline: Workspace) -> bool:
    """Whether a patch on one module's imported name would land on the definition, and so reach other callers."""
    old, new = baseline.target(patch.target).symbol, workspace.target(moved).symbol
    was_imported = old is not None and old.module != patch.target.module
    return patch.scope == "module" and was_imported and new is not None and new.module == moved.module


def difference(old: Version, new: Version) -> str | None:
    """A unified diff, or None if the code is the same."""
    if len(old.parts) == len(new.parts) and all(map(code.same_code, old.parts, new.parts)):
        return None
    return code.unified_diff(old.lines, new.lines, old.label, new.label)


def logic_went_to(old: Version, new: Version) -> Target | None:
    """For a function that has shrunk to a delegate, the one that now looks like its old self."""
    old_text = "\n".join(old.lines)
    before, after = code.profile(old_text), code.profile("\n".join(new.lines))
    if new.symbols[0].kind != "function":
        return None
    leads = list(_delegated_to(new, old))
    if not leads and after.total() * 2 <= before.total():
        leads = similar_code(new.target, old_text, old.workspace, new.workspace) if new.target.package == "vllm" else []
    best = max(leads, key=lambda lead: lead.likeness, default=None)
    return best.target if best and best.likeness > code.likeness(before, after) else None


def _delegated_to(new: Version, old: Version) -> Iterator[Move]:
    """The function whose call is now the whole body, if it is like the old code."""
    symbol, resolver = new.symbols[0], new.workspace.resolver
    function = code.statement_of(new.lines)
    body = [node for node in getattr(function, "body", ()) if not syntax.is_text_statement(node)]
    call = getattr(body[0], "value", None) if len(body) == 1 else None
    call = call.value if isinstance(call, ast.Await) else call
    name = syntax.dotted(call.func) if isinstance(call, ast.Call) else None
    if name is None:
        return
    root, _, rest = name.partition(".")
    is_method = root in ("self", "cls") and len(symbol.path) > 1
    callee = resolver.reference(symbol.module, ".".join([*symbol.path[:-1], rest]) if is_method else name).symbol
    if callee and callee.kind == "function" and callee != symbol:
        profiles = (code.profile("\n".join(lines)) for lines in (old.lines, resolver.lines_of(callee)))
        if (likeness := code.likeness(*profiles)) >= ALIKE:
            yield Move(Target(callee.module, callee.path), "likely", likeness)


def drift(
    patch: Patch, target: Target, workspace: Workspace, baseline: Workspace, *, explain: bool
) -> Iterator[Finding]:
    """A finding if upstream changed `target`, which is the patch's own or a watched one and is in the workspace."""
    is_own = target is patch.target
    key = "target" if is_own else "watch"
    new, old = locate(target, workspace, baseline), locate(target, baseline, workspace)
    if old is None:
        message = f"cannot measure drift: `{target}` is not in vLLM {baseline.release.label}"
        advice = "set `based_on` to the release that the patch was written for"
        yield Finding("unresolved", message, advice, key, details=UnknownDrift())
    elif new and (diff := difference(old, new)):
        loses_the_change = is_own and patch.action.discards_upstream
        message = f"`{target}` has changed since vLLM {baseline.release.label}"
        advice = "read the diff; then update `based_on`"
        if loses_the_change and not target.is_module:
            advice += ", or let `mlu-patcher rebase` merge it"
        suggestions: tuple[str, ...] = ()
        if explain and (heir := logic_went_to(old, new)):
            message += f", and its logic is now in `{heir}`"
            advice = f"add a variant that patches `{heir}`, since other code may read it directly"
            suggestions = (str(heir),)
        yield Finding(
            "upstream-changed",
            message,
            advice,
            key,
            suggestions=suggestions,
            related=workspace.place("target", new.symbols[0]),
            diff=diff,
            own_severity=None if loses_the_change else "warning",
        )


def changes(patches: Sequence[Patch], workspace: Workspace, baselines: Baselines) -> Iterator[tuple[str, str | None]]:
    """A remark and a diff for each target and watched target. Of variants, the one that applies here, if any."""
    applying = [patch for patch in patches if workspace.version and patch.admits(workspace.version)]
    for patch in applying or patches:
        baseline = baselines.of(patch)
        if not isinstance(baseline, Workspace):
            raise PatchError(baseline or f"the patch at {patch.location} has no `based_on` to compare with")
        for target in _targets_to_compare(patch):
            yield _change(target, workspace, baseline)


def _targets_to_compare(patch: Patch) -> list[Target]:
    """What a patch adds is not upstream, so it is left out if there is anything else to show."""
    if patch.action.creates_target and patch.watch:
        return list(patch.watch)
    return [patch.target, *patch.watch]


def _change(target: Target, workspace: Workspace, baseline: Workspace) -> tuple[str, str | None]:
    old, new = locate(target, baseline, workspace), locate(target, workspace, baseline)
    then, now = f"vLLM {baseline.release.label}", f"vLLM {workspace.release.label}"
    if new is None:
        removal = code.unified_diff(old.lines, [], then, now) if old else None
        return f"`{target}` is not in {now}.", removal
    if old is None:
        return f"`{target}` is not in {then}.", code.unified_diff([], new.lines, then, now)
    diff = difference(old, new)
    remark = f"`{target}` {'has changed' if diff else 'is unchanged'} from {then} to {now}."
    if old.target != new.target:
        remark += f" It moved from `{old.target}` to `{new.target}`."
    if heir := logic_went_to(old, new):
        remark += f" Its logic is now in `{heir}`."
    return remark, diff
