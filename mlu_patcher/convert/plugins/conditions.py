"""The conditions around a site, as guards. What no guard can say becomes a generated predicate."""

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata

from mlu_patcher.analysis.files.version_tests import as_guard, expand
from mlu_patcher.convert.plugins.context import Condition
from mlu_patcher.convert.plugins.generated import Generate, predicate_for
from mlu_patcher.convert.plugins.order import Ways
from mlu_patcher.convert.plugins.plugin import Module
from mlu_patcher.convert.plugins.sites import Site
from mlu_patcher.manifest.settings import TRUE_WORDS
from mlu_patcher.pycode.syntax import dotted, equivalent_text, text_of

_READS_VARIABLE = r"os\.(?:getenv|environ\.get)\('(?P<name>\w+)'(?:, '(?P<default>[^']*)')?\)"


@dataclass
class DraftGuards:
    """The guards of a manifest entry, while they are being gathered."""

    versions: list[str] = field(default_factory=list)
    requires: list[str] = field(default_factory=list)
    env: dict[str, bool | str] = field(default_factory=dict)
    when: str | None = None
    ignore: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    may_be_absent: bool = False  # The plugin does without the patch where its imports from vLLM fail.


def guards_for(site: Site, ways: Ways, name_of: Callable[[Module], str], generate: Generate) -> DraftGuards:
    """Guards for the site's own conditions and for the `ways` in which its module comes to be imported."""
    guards = DraftGuards()
    common, alternatives = _factor(ways)
    atoms: list[Condition] = []
    for condition in (*common, *site.context.conditions):
        atoms += _atoms(condition)
    unexpressed = []
    for atom in dict.fromkeys(atoms):
        if not _express(atom, site, guards):
            unexpressed.append(atom)
    if unexpressed or alternatives:
        guards.when = predicate_for(unexpressed, alternatives, name_of, generate)
    return guards


def _factor(ways: Ways) -> tuple[list[Condition], list[list[Condition]]]:
    """The conditions that all ways share and, if there are several ways, what each needs besides."""
    common = [condition for condition in ways[0] if all(condition in way for way in ways)]
    if any(len(set(way)) == len(set(common)) for way in ways):
        return common, []
    alternatives = []
    for way in ways:
        alternatives.append([condition for condition in way if condition not in common])
    return common, alternatives


def _atoms(condition: Condition) -> Iterator[Condition]:
    """The condition split at each `and`, and without double negations."""
    test = condition.parse() if condition.test else None
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
        for value in test.values:
            yield from _atoms(condition._replace(test=ast.unparse(value)))
    elif (inner := _negated(test)) and (twice := _negated(inner)):
        yield from _atoms(condition._replace(test=ast.unparse(twice)))
    else:
        yield condition


def _negated(test: ast.expr | None) -> ast.expr | None:
    return test.operand if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not) else None


def _express(condition: Condition, site: Site, guards: DraftGuards) -> bool:
    """Add the guard that says the same, if there is one."""
    if condition.imports == "vllm":
        guards.may_be_absent = True
        return True
    if condition.statement:
        return False
    if condition.imports:
        distributions = _distributions().get(condition.imports, [])[:1]
        guards.requires += distributions
        return bool(distributions)  # Only an installed package tells what its distribution is called.
    written = condition.parse()
    if site.tests_own_presence(condition):
        guards.ignore.append("target-exists" if _negated(written) else "target-missing")
        return True
    test = expand(written, condition.module.meanings)
    if version := as_guard(test):
        guards.versions.append(version)
        return True
    if package := _package_needed(test):
        guards.requires.append(_distribution_of(package))
        return True
    if variable := _env_guard(test):
        name, value = variable
        if isinstance(value, bool):
            guards.remarks.append(f"`{name}` now counts as on for `1`, `true`, `yes` and `on`, and for nothing else")
        # `env` holds one value for a variable, so a different second one is left to a predicate.
        return guards.env.setdefault(name, value) == value
    return False


def _package_needed(test: ast.expr) -> str | None:
    """The public top-level package that a test such as `find_spec("x") is not None` looks for."""
    call = _without_is_not_none(test)
    if not isinstance(call, ast.Call) or len(call.args) != 1 or not (dotted(call.func) or "").endswith("find_spec"):
        return None
    name = text_of(call.args[0])
    return name if name and name.isidentifier() and name[0] != "_" else None


def _without_is_not_none(test: ast.expr) -> ast.expr:
    if not isinstance(test, ast.Compare) or not isinstance(test.ops[0], ast.IsNot):
        return test
    return test.left if equivalent_text(test.comparators[0]) == "None" else test


def _env_guard(test: ast.expr) -> tuple[str, bool | str] | None:
    """A variable and the value that it must have. Only where an unset variable means off, as it does for the guard."""
    if inner := _negated(test):
        guard = _env_guard(inner)
        if guard and isinstance(guard[1], bool):
            return guard[0], not guard[1]
        return None
    if number := re.fullmatch(rf"(?:bool\()?int\({_READS_VARIABLE}\)\)?(?: == 1)?", equivalent_text(test)):
        return (number["name"], True) if number["default"] == "0" else None
    if isinstance(test, ast.Compare) and len(test.ops) == 1:
        return _env_comparison(test)
    return None


def _env_comparison(test: ast.Compare) -> tuple[str, bool | str] | None:
    """For tests such as `os.getenv("X") == "a"` and `os.getenv("X", "").lower() in ("1", "true")`."""
    read = re.fullmatch(rf"{_READS_VARIABLE}(?P<tidied>(?:\.(?:lower|strip)\(\))*)", equivalent_text(test.left))
    values = _texts_in(test.comparators[0])
    if read is None or values is None:
        return None
    lowered = set(map(str.lower, values))
    if read["default"] is not None and read["default"].lower() in lowered:
        return None
    if isinstance(test.ops[0], ast.Eq) and not read["tidied"]:
        return read["name"], values[0]
    if lowered.issubset(TRUE_WORDS) and {"1", "true"} <= lowered:
        return read["name"], isinstance(test.ops[0], ast.In | ast.Eq)
    return None


def _texts_in(node: ast.expr) -> list[str] | None:
    """A string, or those of a literal collection. None if anything else is there."""
    items = node.elts if isinstance(node, ast.Tuple | ast.List | ast.Set) else [node]
    texts = []
    for item in items:
        text = text_of(item)
        if text is None:
            return None
        texts.append(text)
    return texts


def _distribution_of(package: str) -> str:
    """The name that `requires` needs for an importable package, if it is installed to tell."""
    return next(iter(_distributions().get(package, ())), package)


@cache
def _distributions() -> dict[str, list[str]]:
    return dict(metadata.packages_distributions())
