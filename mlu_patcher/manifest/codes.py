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
    "upstream-changed": "error",
    "guard-gap": "warning",
    "no-effect": "warning",
    "unresolved": "warning",
    "re-exported": "note",
    "overridden": "note",
}
# Only a running process can tell these.
IGNORABLE = (*SEVERITIES, "displaced", "uncalled")
