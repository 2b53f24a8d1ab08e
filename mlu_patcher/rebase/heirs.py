"""Whether a patch's own code still makes sense in the function that has taken over its target's logic."""

import re

from mlu_patcher.analysis import drift
from mlu_patcher.rebase.result import NeedsAPerson

_SELF = re.compile(r"(?<![\w.])self\b(?:\.(\w+))?")


def require_same_self(own_code: str, old: drift.TargetSource, delegate: drift.TargetSource) -> None:
    """In another class `self` is another object, so it must have each attribute that the code reads."""
    before, after = old.symbols[0], delegate.symbols[0]
    if before.path[:-1] == after.path[:-1]:
        return
    resolver = delegate.release.resolver
    owner = resolver.resolve(after.module, after.path[:-1]).symbol
    ancestors = resolver.classes.ancestors(owner) if owner and owner.kind == "class" else []
    classes = [ancestor.symbol for ancestor in ancestors if ancestor.symbol]
    known = {name for cls in classes for name in _SELF.findall("\n".join(resolver.lines_of(cls)))}
    known.update(name for cls in classes[:1] for name in resolver.classes.names(cls))
    for attribute in _SELF.findall(_without_comments(own_code)):
        if not attribute or attribute not in known:
            used = f"self.{attribute}".rstrip(".")
            raise NeedsAPerson(
                f"the old logic is now in `{delegate.target}`, where the patch's `{used}` means something else"
            )


def _without_comments(code: str) -> str:
    return re.sub(r"(?m)(^|\s)#.*", "", code)
