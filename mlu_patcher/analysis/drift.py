"""One definition of vLLM's in two releases, and what differs between them."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from mlu_patcher.analysis import code
from mlu_patcher.analysis.moves import ALIKE, Move, find_move, similar_code
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.release import Release
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.pycode import syntax


class TargetSource(NamedTuple):
    """A target as one release has it."""

    release: Release
    target: Target
    symbols: tuple[Symbol, ...]
    is_certain: bool = True  # Else it only looks like the one that was asked for.

    @property
    def parts(self) -> list[list[str]]:
        if self.target.is_module:
            return [self.release.resolver.text(self.target.module).removesuffix("\n").split("\n")]
        return [code.code_lines(self.release.resolver, symbol) for symbol in self.symbols]

    @property
    def lines(self) -> list[str]:
        return [line for part in self.parts for line in part]

    @property
    def label(self) -> str:
        symbol = self.symbols[0]
        where = self.release.resolver.location(symbol.module, symbol.definition.first_line)
        return f"{where.file.as_posix()}:{where.line} ({self.release.label})"


def locate(target: Target, release: Release, other: Release) -> TargetSource | None:
    """The target under its own name, or else where it seems to have moved as seen from `other`."""
    answer = release.target(target)
    if answer.state != "missing":
        return TargetSource(release, target, answer.symbols) if answer.symbols else None
    move = find_move(target, other, release) if other.target(target).symbols else None
    symbols = release.target(move.target).symbols if move and move.target.package == "vllm" else ()
    return TargetSource(release, move.target, symbols, move.evidence == "certain") if move and symbols else None


def leaves_its_importer(patch: Patch, moved: Target, release: Release, baseline: Release) -> bool:
    """Whether a patch on one module's imported name would land on the definition, and so reach other callers."""
    old, new = baseline.target(patch.target).symbol, release.target(moved).symbol
    was_imported = old is not None and old.module != patch.target.module
    return patch.scope == "module" and was_imported and new is not None and new.module == moved.module


def difference(old: TargetSource, new: TargetSource) -> str | None:
    """A unified diff, or None if the code is the same."""
    if len(old.parts) == len(new.parts) and all(map(code.same_code, old.parts, new.parts)):
        return None
    return code.unified_diff(old.lines, new.lines, old.label, new.label)


def logic_went_to(old: TargetSource, new: TargetSource) -> Target | None:
    """For a function that has shrunk to a delegate, the one that now looks like its old self."""
    old_text = "\n".join(old.lines)
    before, after = code.profile(old_text), code.profile("\n".join(new.lines))
    if new.symbols[0].kind != "function":
        return None
    leads = list(_delegated_to(new, old))
    if not leads and after.total() * 2 <= before.total():
        leads = similar_code(new.target, old_text, old.release, new.release) if new.target.package == "vllm" else []
    best = max(leads, key=lambda lead: lead.likeness, default=None)
    return best.target if best and best.likeness > code.likeness(before, after) else None


def _delegated_to(new: TargetSource, old: TargetSource) -> Iterator[Move]:
    """The function whose call is now the whole body, if it is like the old code."""
    symbol, resolver = new.symbols[0], new.release.resolver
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
