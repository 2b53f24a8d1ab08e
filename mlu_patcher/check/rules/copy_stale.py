"""This function, class or file is a copy of vLLM's, and the original has changed. The finding has the diff.

For a class or a file it covers what lies outside the definitions. A replacement that is a copy of its own target gets
`upstream-changed` instead.
"""

from collections.abc import Iterator
from dataclasses import replace

from mlu_patcher.analysis.concerns import Presence
from mlu_patcher.analysis.copies import concern_of, stale_among
from mlu_patcher.analysis.drift import locate
from mlu_patcher.analysis.originals import Copy, copies_of
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.rule import rule


@rule("copy-stale", "warning", fix=["copies"])
def find(upgrade: Upgrade) -> Iterator[Finding]:
    """A copy that the lock has at another level is left to the upgrade from that."""
    earlier = upgrade.project.earlier_baselines
    copies = [
        copy
        for copy in upgrade.once(copies_of)
        if copy.level == upgrade.based_on or not (upgrade.is_from_the_lock or copy.level in earlier)
    ]
    yield from _unknown_originals(copies, upgrade)
    yield from _lost_originals(copies, upgrade) if upgrade.is_from_the_lock else ()
    for stale in stale_among(copies, upgrade):
        copy, old, new, diff, _ = stale
        what = f"`{'.'.join(copy.block.path[-2:])}`" if copy.block else "this file"
        finding = Finding(
            "copy-stale",
            f"{what} is a copy of `{old.target}`, which has changed",
            location=copy.file.location(copy.block.line if copy.block else 1),
            name=str(old.target),
            headline=f"`{old.target}` has changed since it was copied",
            diff=diff,
            concerns=(concern_of(stale),),
            related=new.release.place("now at", new.symbols[0]),
        )
        yield finding if new.target == old.target else replace(finding, suggestions=(str(new.target),))


def _unknown_originals(copies: list[Copy], upgrade: Upgrade) -> Iterator[Finding]:
    for copy in copies:
        is_ours = copy.level and copy.level == upgrade.based_on
        if is_ours and upgrade.old and upgrade.old.release.upstream.target(copy.original).state == "missing":
            yield Finding(
                "unresolved",
                f"the lock file has `{copy.original}` as this copy's original, which vLLM {upgrade.old.label} lacks",
                "correct its `original` or `level_with`",
                location=copy.file.location(copy.block.line if copy.block else 1),
                own_severity="error",
            )


def _lost_originals(copies: list[Copy], upgrade: Upgrade) -> Iterator[Finding]:
    """A copy that was stale already does not become level by losing its original."""
    assert upgrade.old is not None
    old, new = upgrade.old.release.upstream, upgrade.new.release.upstream
    for copy in copies:
        if old.target(copy.original).symbols and locate(copy.original, new, old) is None:
            yield Finding(
                "copy-stale",
                f"this is a copy of `{copy.original}` as vLLM {old.label} had it, which is gone",
                "its original is gone; if it is now your own code, say `original = false` in the lock file",
                location=copy.file.location(copy.block.line if copy.block else 1),
                name=str(copy.original),
                concerns=(Presence((copy.original,)),),
            )
