"""The finding codes, which `check` reports and the runtime refuses."""

import os
from functools import cache
from typing import Literal

Severity = Literal["error", "warning", "note"]

# Those about a patch. A finding about a project's Python has the severity that its rule states.
PATCH_CODES: dict[str, Severity] = {
    "target-missing": "error",
    "target-exists": "error",
    "replacement-missing": "error",
    "edit-missing": "error",
    "signature-mismatch": "error",
    "kind-mismatch": "error",
    "import-missing": "error",
    "conflict": "error",
    "stale-reference": "error",
    "no-effect": "error",
    "partly-applied": "error",
    "upstream-changed": "error",
    "guard-gap": "warning",
    "unported": "warning",
    "unresolved": "warning",
    "re-exported": "note",
    "overridden": "note",
    "unused-replacement": "note",
    "ambiguous-value": "note",
}
# A patch that ignores one of these is skipped where it arises. With any other, it goes in.
SKIPPING = ("target-missing", "target-exists", "edit-missing")
# The replacement does not fit its target, and the runtime refuses it unless the patch ignores that.
MISMATCH_CODES = ("signature-mismatch", "kind-mismatch", "stale-reference", "no-effect")
_RUN_TIME_CODES = ("displaced", "uncalled")  # Only a running process can tell these.
_RULES = os.path.join(os.path.dirname(os.path.dirname(__file__)), "check", "rules")


def rule_codes() -> list[str]:
    """Each rule's module is named after its code, so a server knows the codes without importing any rule."""
    modules = (name.removesuffix(".py") for name in os.listdir(_RULES))
    return sorted(name.replace("_", "-") for name in modules if name.isidentifier() and name[0] != "_")


@cache
def ignorable_codes() -> list[str]:
    return list(dict.fromkeys([*PATCH_CODES, *rule_codes(), *_RUN_TIME_CODES]))
