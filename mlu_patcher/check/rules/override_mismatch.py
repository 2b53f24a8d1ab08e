"""A method, or a function that you assign into vLLM, does not accept the calls that vLLM's does.

It is a warning if it lacks only an optional parameter that vLLM does not pass by name, or if only a call by position,
or through a new `*` or `**`, would fail. A subclass's `__init__` counts only if it took what its base used to.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from mlu_patcher.analysis.callers import begins_to_pass, calls_of, files_calling
from mlu_patcher.analysis.changed_words import ChangedWords
from mlu_patcher.analysis.concerns import Presence, names_of
from mlu_patcher.analysis.files.facts import Block
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import called_like, keeps_its_signature
from mlu_patcher.analysis.names.symbols import Symbol, shape_of
from mlu_patcher.analysis.overrides import Override, OverrideFit, earlier_stand_in, overrides_in
from mlu_patcher.analysis.project_on_release import ProjectOnRelease
from mlu_patcher.analysis.upgrade import StandIn, Upgrade
from mlu_patcher.check import wording
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.rule import rule
from mlu_patcher.pycode import signatures
from mlu_patcher.pycode.signatures import ParameterMismatch, Signature


class _OtherKind(NamedTuple):
    """A property in the place of a method, or a plain function in the place of an async one."""

    theirs: str
    ours: str

    def __str__(self) -> str:
        return f"vLLM's is {self.theirs}, but this one is {self.ours}"


_Reason = ParameterMismatch | _OtherKind


@rule("override-mismatch", "error", needs_baseline=True, fix=["parameters"])
def find(upgrade: Upgrade) -> Iterator[Finding]:
    for override in upgrade.once(overrides_in):
        file, block, ours, theirs, earlier, _ = override
        if block.path[-1] == "__init__":
            yield from _of_constructor(upgrade, override)
        elif theirs and (reasons := _new_reasons(theirs, earlier, ours, in_class=True)):
            yield _mismatch(upgrade, theirs, earlier, reasons, file, block)
        yield from _newly_passed(upgrade, theirs, earlier, ours, file, block)
    for stand_in in upgrade.stand_ins(upgrade.new):
        if stand_in.block.kind == "function" and stand_in.file in upgrade.project.checked:
            yield from _of_stand_in(upgrade, stand_in)


def _of_stand_in(upgrade: Upgrade, stand_in: StandIn) -> Iterator[Finding]:
    file, block = stand_in.file, stand_in.block
    theirs, ours = upgrade.new.follow(stand_in.target).symbol, upgrade.new.symbol_of(file, block)
    old = upgrade.old_at(file, block.line)
    before = earlier_stand_in(stand_in, upgrade)
    earlier = old.follow(before.target).symbol if old and before else None
    if theirs is None or ours is None:
        return
    in_class, target = stand_in.owner.kind == "class", theirs
    if in_class and old and before and earlier:
        theirs = called_like(upgrade.new.resolver, stand_in.owner, theirs)
        earlier = called_like(old.resolver, before.owner, earlier)
    yield from _newly_passed(upgrade, theirs, earlier, ours, file, block) if stand_in.is_by_hand else ()
    if theirs is target and not stand_in.is_by_hand:  # The patch's own check has compared these two.
        return
    if reasons := _new_reasons(theirs, earlier, ours, in_class=in_class, takes_on_binding=True):
        finding = _mismatch(upgrade, theirs, earlier, reasons, file, block)
        yield _given_callers(finding, stand_in, theirs, reasons, upgrade.new)


def _newly_passed(
    upgrade: Upgrade, theirs: Symbol | None, earlier: Symbol | None, ours: Symbol, file: PythonFile, block: Block
) -> Iterator[Finding]:
    """An optional parameter that ours has always lacked, which did no harm while vLLM left it out."""
    if not (upgrade.old and theirs and earlier):
        return
    in_class = bool(theirs.path[1:])
    known = set(map(_optional_that_it_lacks, _reasons(earlier, ours, in_class=in_class)))
    for reason in _reasons(theirs, ours, in_class=in_class):
        name = _optional_that_it_lacks(reason)
        changed = upgrade.once(ChangedWords).added.files_with(name) if name and name in known else ()
        names = names_of(upgrade, theirs, earlier) if changed else ()
        if passing := begins_to_pass(upgrade.old.release, upgrade.new.release, names, name, changed):
            finding = _mismatch(upgrade, theirs, earlier, [reason], file, block)
            yield replace(finding, concerns=(passing,)).as_warning(", which vLLM has begun to pass")


def _given_callers(
    finding: Finding, stand_in: StandIn, theirs: Symbol, reasons: list[_Reason], new: ProjectOnRelease
) -> Finding:
    """A name that is set in a module which only imported it is called from that module alone."""
    module = stand_in.owner.module
    if stand_in.owner.kind != "module" or module == theirs.module:
        return finding
    if all(name and name not in new.resolver.text(module) for name in map(_optional_that_it_lacks, reasons)):
        return finding.as_warning(f", though `{module}` does not pass that by name")
    return finding


def _of_constructor(upgrade: Upgrade, override: Override) -> Iterator[Finding]:
    """A subclass may take what it likes. One that took what its base did is probably made by vLLM."""
    file, block, ours, theirs, earlier, _ = override
    if theirs is None or earlier is None:
        return
    took_the_same = all(
        _is_absorbed(one) or _is_left_open(one, earlier) for one in _reasons(earlier, ours, in_class=True)
    )
    if took_the_same and (reasons := _new_reasons(theirs, earlier, ours, in_class=True)):
        finding = _mismatch(upgrade, theirs, earlier, reasons, file, block)
        calls = (call.chain for other in upgrade.project.files.values() for call in other.facts.calls)
        is_made_by_plugin = any(chain.rpartition(".")[2] == block.path[-2] for chain in calls)
        yield finding.as_warning(", which matters if vLLM makes this class") if is_made_by_plugin else finding


def _reasons(theirs: Symbol | None, ours: Symbol, *, in_class: bool, takes_on_binding: bool = False) -> list[_Reason]:
    """Why ours does not fit. With `takes_on_binding`, a plain function is bound as the target was."""
    if theirs is None or theirs.kind != "function" or ours.kind != "function":
        return []
    wanted, offered = shape_of(theirs.definition), shape_of(ours.definition)
    if not takes_on_binding:
        offered = offered._replace(binding=offered.binding or "function")
    if kinds := signatures.kind_mismatch(wanted, offered):
        return [_OtherKind(*kinds)]
    return list(signatures.parameter_mismatches(wanted, offered, in_class=in_class))


def _is_left_open(reason: _Reason, theirs: Symbol) -> bool:
    """Whether it depends on what vLLM passes for a `*` or `**`, which may be just what the subclass takes."""
    is_about_those = isinstance(reason, ParameterMismatch) and reason.kind in (
        "no *",
        "taken from *",
        "no **",
        "not passed",
    )
    return is_about_those and bool(theirs.definition.signature.of_kind("*", "**"))


def _new_reasons(theirs: Symbol, earlier: Symbol | None, ours: Symbol, **how: bool) -> list[_Reason]:
    """Those that the plugin has not lived with. Of arguments by position, the first that goes wrong is enough."""
    known, found = _reasons(earlier, ours, **how), _reasons(theirs, ours, **how)
    if earlier is None:  # Nothing shows that vLLM's calls have changed.
        found = [one for one in found if not _is_left_open(one, theirs)]
    by_name = [one for one in found if not _is_by_position(one) and str(one) not in map(str, known)]
    by_position = [one for one in found if _is_by_position(one) and not (by_name and _is_absorbed(one))]
    did_fail_by_position = any(_is_by_position(one) and not _is_absorbed(one) for one in known)
    new_by_position = [] if did_fail_by_position else [one for one in by_position if str(one) not in map(str, known)]
    return [*by_name, *new_by_position[:1]]


def _is_by_position(reason: _Reason) -> bool:
    return isinstance(reason, ParameterMismatch) and reason.is_only_by_position


def _is_absorbed(reason: _Reason) -> bool:
    """Whether the override has no such parameter, so that it is a `**` or another reason that speaks for it."""
    return isinstance(reason, ParameterMismatch) and reason.kind in ("renamed", "no position")


def _optional_that_it_lacks(reason: _Reason) -> str:
    match reason:
        case ParameterMismatch(kind="not accepted", wanted=signatures.Parameter(name=name, optional=True)):
            return name
    return ""


def _is_sure(reason: _Reason, ours: Symbol | None) -> bool:
    """vLLM is likely to pass by keyword what is optional, and all that an override takes with `**`."""
    if not (isinstance(reason, ParameterMismatch) and reason.is_only_by_position):
        return True
    takes_any_keyword = ours is not None and bool(ours.definition.signature.of_kind("**"))
    return not takes_any_keyword and not (reason.wanted and reason.wanted.optional)


def _is_only_renamed(reasons: list[_Reason], theirs: Symbol, ours: Symbol | None, upgrade: Upgrade) -> bool:
    """Whether the two differ only in the names of parameters, and vLLM has calls, of which none names those."""
    wanted, offered = theirs.definition.signature, ours.definition.signature if ours else Signature()
    pairs = list(zip(wanted, offered, strict=False))
    renamed = {one.name for one, other in pairs if one.name != other.name}
    is_alike = len(wanted) == len(offered) and all(one[1:] == other[1:] for one, other in pairs)
    if not is_alike or renamed & offered.names or not all(isinstance(one, ParameterMismatch) for one in reasons):
        return False
    release = upgrade.new.release
    calls = list(calls_of(release.resolver, theirs, files_calling(release, theirs)))
    return bool(calls) and not any({"**", *renamed}.intersection(one.call.keywords) for one in calls)


def _mismatch(
    upgrade: Upgrade,
    theirs: Symbol,
    earlier: Symbol | None,
    reasons: list[_Reason],
    file: PythonFile,
    block: Block,
) -> Finding:
    why, ours = "; ".join(map(str, reasons)), upgrade.new.symbol_of(file, block)
    names = names_of(upgrade, theirs, earlier)
    fit = [OverrideFit(names, shape_of(ours.definition))] if ours and names else []
    finding = Finding(
        "override-mismatch",
        f"`{'.'.join(block.path[-2:])}` does not fit vLLM's `{wording.short(theirs)}`: {why}",
        location=file.location(block.line),
        name=str(theirs),
        headline=f"overrides do not fit `{theirs}`",
        particular=why,
        signatures=wording.signatures(upgrade, theirs, earlier),
        related=upgrade.new.release.place("defined at", theirs),
        concerns=(*fit, Presence(names, is_fault=True)),
    )
    if ours and not keeps_its_signature(ours):
        return finding.as_warning(", unless its decorator adapts the call")
    if _is_only_renamed(reasons, theirs, ours, upgrade):
        return finding.as_warning(", though vLLM's calls pass that by position")
    reasons = [reason for reason in reasons if not _is_left_open(reason, theirs)]
    if reasons and all(name and not upgrade.new.passes_keyword(name) for name in map(_optional_that_it_lacks, reasons)):
        return finding.as_warning(", though vLLM does not pass that by name")
    return finding if any(_is_sure(reason, ours) for reason in reasons) else finding.as_warning("")
