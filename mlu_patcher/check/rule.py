"""The rules about a project's Python. Each is a module in `rules` that is named after its code and registers itself."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.findings import SEVERITIES, Finding
from mlu_patcher.manifest.codes import Severity, rule_codes

if TYPE_CHECKING:
    from mlu_patcher.check.fix import Fix

Finder = Callable[[Upgrade], Iterable[Finding]]
FindingFixer = Callable[[Upgrade, Finding], "Fix | None"]


@dataclass(frozen=True)
class Rule:
    code: str
    severity: Severity  # Of a finding that states none.
    find: Finder
    raises: str  # The exception that the code would raise, so that a `try` which catches it counts as ready for that.
    is_about_absence: bool  # So that a `hasattr` of the name counts as ready for it.
    is_about_guards: bool  # So that it is reported also in code which does not run.
    needs_baseline: bool  # With none, its errors are warnings: the code may have worked like that all along.
    fix: FindingFixer | Sequence[str]  # For `rebase`: a function, or the names of modules in `fixes`.


_RULES: dict[str, Rule] = {}


def rule(
    code: str,
    severity: Severity,
    *,
    raises: str = "",
    is_about_absence: bool = False,
    is_about_guards: bool = False,
    needs_baseline: bool = False,
    fix: FindingFixer | Sequence[str] = (),
) -> Callable[[Finder], Finder]:
    """Registers the function that it decorates, which yields the findings with this code."""

    def register(find: Finder) -> Finder:
        if find.__module__ != _module_of(code):
            raise ValueError(f"the rule `{code}` belongs in the module {_module_of(code)}")
        SEVERITIES.setdefault(code, severity)
        _RULES[code] = Rule(code, severity, find, raises, is_about_absence, is_about_guards, needs_baseline, fix)
        return find

    return register


@cache
def rule_for(code: str) -> Rule:
    import_module(_module_of(code))
    if code not in _RULES:
        raise ValueError(f'{_module_of(code)} has no function with `@rule("{code}", ...)`')
    return _RULES[code]


def all_rules() -> list[Rule]:
    """No rule depends on another, so their order does not matter."""
    return list(map(rule_for, rule_codes()))


def _module_of(code: str) -> str:
    return f"mlu_patcher.check.rules.{code.replace('-', '_')}"
