"""Writes the table of rules at the end of findings.md, from the rules themselves. `make format` runs it."""

import sys
from pathlib import Path

from mlu_patcher.check.rule import Rule, all_rules

PAGE = Path(__file__).with_name("findings.md")
HEADING = "| Code | Severity | Meaning | `rebase` has a fix |\n|---|---|---|---|\n"


def row(rule: Rule) -> str:
    docstring = sys.modules[rule.find.__module__].__doc__
    if not docstring:
        sys.exit(f"{rule.find.__module__} needs a docstring, which tells users what `{rule.code}` means")
    meaning = " ".join(docstring.split()).replace("|", r"\|")
    severity = f"{rule.severity}*" if rule.needs_baseline else rule.severity
    return f"| `{rule.code}` | {severity} | {meaning} | {'Yes' if rule.fix else 'No'} |\n"


def page() -> str:
    return PAGE.read_text("utf-8").partition(HEADING)[0] + HEADING + "".join(map(row, all_rules()))


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
