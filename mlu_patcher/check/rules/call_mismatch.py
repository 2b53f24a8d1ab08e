"""A call does not fit vLLM's function or class: a keyword is gone, or a parameter is newly required or has shifted.

It is a warning for a keyword that only a `**` parameter still takes. It is also a call of vLLM's own that does not fit
a signature which your patch has changed.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

from mlu_patcher.analysis.calls import Callee, CallFit, callee_of, refusals_of, shifts_of
from mlu_patcher.analysis.concerns import Names, inherited_names, names_of
from mlu_patcher.analysis.files.facts import Call
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.members import keeps_its_signature, own_member
from mlu_patcher.analysis.names.symbols import Symbol, shape_of
from mlu_patcher.analysis.overrides import earlier_stand_in
from mlu_patcher.analysis.project_on_release import ProjectOnRelease
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import StandIn, Upgrade
from mlu_patcher.check import wording
from mlu_patcher.check.broken_callers import broken_callers
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.rule import rule
from mlu_patcher.check.ty import findings
from mlu_patcher.pycode.signatures import Shape, parameter_mismatches
from mlu_patcher.pycode.syntax import last_name


@rule("call-mismatch", "error", raises="TypeError", needs_baseline=True, fix=["renames"])
def find(upgrade: Upgrade) -> Iterator[Finding]:
    """ty sees more calls than names tell, but none beneath a decorator, nor arguments that shift."""
    by_name = list(_by_name(upgrade))
    places = {finding.location for finding in by_name}
    typed = [finding for finding in findings.with_code("call-mismatch", upgrade) if finding.location not in places]
    yield from (finding for finding in [*by_name, *typed] if not _calls_a_replacement(finding, upgrade))
    for stand_in in upgrade.stand_ins(upgrade.new):
        if stand_in.is_by_hand and stand_in.file in upgrade.project.checked:
            yield from _new_callers(upgrade, stand_in)


def _new_callers(upgrade: Upgrade, stand_in: StandIn) -> Iterator[Finding]:
    """For a monkey patch that has always required more than its original, and so relies on knowing every caller."""
    earlier, ours = earlier_stand_in(stand_in, upgrade), upgrade.new.symbol_of(stand_in.file, stand_in.block)
    if not (upgrade.old and earlier and ours and ours.kind == "function" and keeps_its_signature(ours)):
        return
    found = []
    for view, target in ((upgrade.old, earlier.target), (upgrade.new, stand_in.target)):
        theirs, in_class = view.follow(target).symbol, bool(target.path[1:])
        if theirs is None or theirs.kind != "function" or not (in_class or theirs.module == target.module):
            return
        wanted, takes = shape_of(theirs.definition), ours.definition.signature
        if not any(one.kind == "not passed" for one in parameter_mismatches(wanted, Shape(takes), in_class=in_class)):
            return
        takes = takes.without_self() if in_class and wanted.binding != "staticmethod" else takes
        replaced = {str(view.follow(other.target).symbol) for other in upgrade.stand_ins(view)}
        found.append(list(broken_callers(view.release, theirs, takes, replaced)))
    known = {last_name(finding.name) for finding in found[0]}
    where = stand_in.file.location(stand_in.block.line)
    yield from (replace(finding, location=where) for finding in found[1] if last_name(finding.name) not in known)


def _by_name(upgrade: Upgrade) -> Iterator[Finding]:
    cached_callee = cache(callee_of)
    for file in upgrade.project.checked:
        for call in file.facts.calls:
            look_up = partial(cached_callee, file=file, chain=call.chain, scope=call.scope, class_line=call.class_line)
            if (callee := look_up(upgrade.new)) and is_vllm(callee.function.module):
                old = upgrade.old_at(file, call.line, call.column)
                yield from _of_call(upgrade, file, call, callee, look_up(old) if old else None)


def _of_call(
    upgrade: Upgrade, file: PythonFile, call: Call, callee: Callee, earlier: Callee | None
) -> Iterator[Finding]:
    refusals = _new_refusals(call, callee, earlier)
    swallowed = list(_swallowed(call, earlier, callee, upgrade.new)) if earlier else []
    if refusals or swallowed:
        where = file.location(call.line, call.column)
        finding = wording.call_mismatch(
            upgrade, callee.function, earlier and earlier.function, refusals or swallowed, where, call
        )
        if names := _names_through_class(upgrade, file, call):
            finding = replace(
                finding, concerns=(CallFit(names, tuple(call.positional), (*call.keywords, *call.unpacked)),)
            )
        yield finding if refusals else finding.as_warning(", unless it reads that from its `**` parameter")


def _names_through_class(upgrade: Upgrade, file: PythonFile, call: Call) -> Names:
    """The callee as its class inherits it, since a commit may change which base that comes from."""
    new = upgrade.new
    if call.class_line:
        cls = new.symbol_of(file, next(block for block in file.facts.blocks if block.first_line == call.class_line))
        return inherited_names(upgrade, cls, last_name(call.chain)) if cls else ()
    cls = new.lookup(file, call.chain, call.scope).symbol
    return names_of(upgrade, cls) if cls and cls.kind == "class" else ()


def _new_refusals(call: Call, callee: Callee, earlier: Callee | None) -> list[str]:
    known = set(refusals_of(call, earlier)) if earlier else set()
    # A call that the baseline refuses has been written for the new order.
    shifts = list(shifts_of(call, earlier.signature, callee.signature))[:1] if earlier and not known else []
    if callee.function.kind == "class":  # ty knows more of what a dataclass refuses.
        unpacked = call._replace(positional=[], keywords=["**"])  # But it does not look into a dict.
        return [reason for reason in refusals_of(unpacked, callee) if earlier and reason not in known] + shifts
    if earlier is None:
        # A decorator may change the signature. Only a call that fitted beneath it before shows that it does not.
        return list(refusals_of(call, callee)) if keeps_its_signature(callee.function) else []
    return [reason for reason in refusals_of(call, callee) if reason not in known] + shifts


def _swallowed(call: Call, earlier: Callee, callee: Callee, new: ProjectOnRelease) -> Iterator[str]:
    """Keywords that are accepted, but only because a `**` parameter takes anything."""
    if not callee.signature.of_kind("**"):
        return
    signatures = [callee.signature, *(method.definition.signature for method in _in_bases(callee.function, new))]
    taken = {parameter.name for signature in signatures for parameter in signature}
    for parameter in earlier.signature.of_kind("either", "keyword"):
        if parameter.name in call.keywords and parameter.name not in taken:
            yield f"it has no parameter `{parameter.name}`"


def _in_bases(function: Symbol, view: ProjectOnRelease) -> list[Symbol]:
    """For a method, those that it may hand its keywords on to."""
    owner = view.resolver.resolve(function.module, function.path[:-1]).symbol
    bases = view.resolver.classes.source_ancestors(owner) if owner and owner.kind == "class" else []
    return list(filter(None, (own_member(view.resolver, base, function.path[-1]) for base in bases)))


def _calls_a_replacement(finding: Finding, upgrade: Upgrade) -> bool:
    new, callee = upgrade.new, finding.name.removesuffix(".__init__")
    for stand_in in upgrade.stand_ins(new):
        replaced = str(new.follow(stand_in.target).symbol).removesuffix(".__init__")
        if replaced == callee and _decides_what_fits(stand_in, finding, upgrade):
            return True
    return False


def _decides_what_fits(stand_in: StandIn, finding: Finding, upgrade: Upgrade) -> bool:
    """Not one that hands all arguments on. In a function's own file, the name is likely to be the original."""
    assert finding.location is not None
    ours = upgrade.new.symbol_of(stand_in.file, stand_in.block)
    if ours and ours.kind == "function" and ours.definition.signature.passes_anything:
        return False
    if stand_in.file.path != finding.location.file:
        return True
    return stand_in.owner.kind == "class" and not stand_in.block.holds_any([finding.location.line])
