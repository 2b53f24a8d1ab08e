"""The finding codes, which `check` reports and the runtime refuses."""

from typing import Literal

Severity = Literal["error", "warning", "note"]

SEVERITIES: dict[str, Severity] = {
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
    "call-mismatch": "error",
    "attribute-missing": "error",
    "override-mismatch": "error",
    "abstract-missing": "error",
    "override-orphaned": "warning",
    "type-mismatch": "warning",
    "copy-stale": "warning",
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
MISFITS = ("signature-mismatch", "kind-mismatch", "stale-reference", "no-effect")
# Only a running process can tell these.
IGNORABLE = (*SEVERITIES, "displaced", "uncalled")
