"""The conditions around a site, as guards. What no guard can say becomes a generated predicate."""

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache

from mlu_patcher.authoring.importing.order import Ways
from mlu_patcher.authoring.importing.plugin import Module
from mlu_patcher.authoring.importing.sites import Condition, Site
from mlu_patcher.authoring.python_text import Origin, global_names, snake_case
from mlu_patcher.check.version_tests import as_guard, expand
from mlu_patcher.manifest.plan import TRUE_WORDS
from mlu_patcher.manifest.versions import metadata
from mlu_patcher.source.read import syntax
from mlu_patcher.source.read.syntax import dotted, text_of

Generate = Callable[[str, str], str]  # Takes a module's name and text; returns how a manifest names the module.


@dataclass
class DraftGuards:
    versions: list[str] = field(default_factory=list)
    requires: list[str] = field(default_factory=list)
    env: dict[str, bool | str] = field(default_factory=dict)
    when: str | None = None
    ignore: list[str] = field(default_factory=list)


def guards_for(site: Site, ways: Ways, name_of: Callable[[Module], str], generate: Generate) -> DraftGuards:
    guards = DraftGuards()
    common = [condition for condition in ways[0] if all(condition in way for way in ways)]
    atoms = [atom for condition in (*common, *site.context.conditions) for atom in _atoms(condition)]
    rest = [atom for atom in dict.fromkeys(atoms) if not _express(atom, site, guards)]
    alternatives = (
        [[condition for condition in way if condition not in common] for way in ways] if len(ways) > 1 else []
    )
    if len(rest) == 1 and not alternatives and (predicate := _as_predicate(rest[0], name_of)):
        guards.when = predicate
    elif rest or alternatives:
        words = re.findall(r"[A-Z][A-Z_0-9]{3,}", first := (rest or alternatives[0])[0].test) or [first]
        guards.when = (
            generate(f"when_{snake_case(words[0])[:40]}", _predicate_module(rest, alternatives, name_of)) + ":holds"
        )
    return guards


def imports_for(code: str, module: Module, name_of: Callable[[Module], str]) -> list[tuple[str, Origin]]:
    """What makes an expression of the plugin's mean the same in another module."""
    origins, names = module.origins(), global_names(code)
    imported = [
        (alias, origin)
        for alias, origin in origins
        if alias in names and (module.bindings[alias] <= 1 or not origin.name)
    ]
    own = names - dict(imported).keys()
    return [*imported, *((name, Origin(name_of(module), name)) for name in sorted(own) if module.bindings[name])]


def _parsed(condition: Condition) -> ast.expr:
    return ast.parse(condition.test, mode="eval").body


def _atoms(condition: Condition) -> Iterator[Condition]:
    test = _parsed(condition) if condition.test else None
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
        yield from (atom for value in test.values for atom in _atoms(condition._replace(test=ast.unparse(value))))
    elif (inner := _negated(test)) and (twice := _negated(inner)):
        yield from _atoms(condition._replace(test=ast.unparse(twice)))
    else:
        yield condition


def _negated(test: ast.expr | None) -> ast.expr | None:
    return test.operand if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not) else None


def _express(condition: Condition, site: Site, guards: DraftGuards) -> bool:
    """Add the guard that says the same, if there is one."""
    if condition.imports:
        (guards.ignore if condition.imports == "vllm" else guards.requires).append(
            "target-missing" if condition.imports == "vllm" else _distribution_of(condition.imports)
        )
        return True
    written = _parsed(condition)
    probe = _negated(written) or written
    if (
        isinstance(probe, ast.Call)
        and dotted(probe.func) == "hasattr"
        and len(probe.args) == 2
        and (site.context.full_name(probe.args[0]), text_of(probe.args[1])) == (site.owner, site.name)
    ):
        guards.ignore.append("target-missing" if probe is written else "target-exists")
        return True
    test = expand(written, condition.module.meanings)
    if version := as_guard(test):
        guards.versions.append(version)
    elif package := _package_needed(test):
        guards.requires.append(_distribution_of(package))
    elif (variable := _env_guard(test)) and guards.env.get(variable[0], variable[1]) == variable[1]:
        guards.env[variable[0]] = variable[1]
    else:
        return False
    return True


def _package_needed(test: ast.expr) -> str | None:
    if (
        isinstance(test, ast.Compare)
        and isinstance(test.ops[0], ast.IsNot)
        and ast.unparse(test.comparators[0]) == "None"
    ):
        test = test.left
    is_lookup = isinstance(test, ast.Call) and (dotted(test.func) or "").endswith("find_spec") and len(test.args) == 1
    name = text_of(test.args[0]) if isinstance(test, ast.Call) and is_lookup else None
    return name if name and name.isidentifier() and name[0] != "_" else None


def _env_guard(test: ast.expr) -> tuple[str, bool | str] | None:
    """Only where an unset variable means off, as it does for the guard."""
    if inner := _negated(test):
        guard = _env_guard(inner)
        return (guard[0], not guard[1]) if guard and isinstance(guard[1], bool) else None
    read = r"os\.(?:getenv|environ\.get)\('(\w+)'(?:, '([^']*)')?\)"
    if number := re.fullmatch(rf"(?:bool\()?int\({read}\)\)?(?: == 1)?", ast.unparse(test)):
        return (number[1], True) if number[2] == "0" else None
    if not isinstance(test, ast.Compare) or len(test.ops) > 1:
        return None
    found = re.fullmatch(rf"{read}((?:\.(?:lower|strip)\(\))*)", ast.unparse(test.left))
    other = test.comparators[0]
    values = list(map(text_of, other.elts if isinstance(other, ast.Tuple | ast.List | ast.Set) else [other]))
    if not found or None in values or (found[2] is not None and found[2].lower() in [str(v).lower() for v in values]):
        return None
    if isinstance(test.ops[0], ast.Eq) and not found[3]:
        return found[1], str(values[0])
    is_switch = all(str(value).lower() in TRUE_WORDS for value in values) and (len(values) > 1 or bool(found[3]))
    return (found[1], isinstance(test.ops[0], ast.In | ast.Eq)) if is_switch else None


def _as_predicate(condition: Condition, name_of: Callable[[Module], str]) -> str | None:
    test = _parsed(condition)
    name = dotted(test.func) if isinstance(test, ast.Call) and not test.args and not test.keywords else None
    root, _, rest = (name or "").partition(".")
    origin = dict(imports_for(root, condition.module, name_of)).get(root)
    if origin is None or (origin.name is None and "." in rest):
        return None
    return f"{origin.module}:{'.'.join(filter(None, [origin.name, rest]))}"


def _predicate_module(all_of: list[Condition], any_of: list[list[Condition]], name_of: Callable[[Module], str]) -> str:
    def expression(condition: Condition) -> str:
        return f"({condition.test})" if condition.test else f"find_spec({condition.imports!r})"

    conditions = [*all_of, *(condition for way in any_of for condition in way)]
    imports = {o.statement(a) for c in conditions if c.test for a, o in imports_for(c.test, c.module, name_of)}
    imports.update(["from importlib.util import find_spec"] * any(condition.imports for condition in conditions))
    ways = [list(dict.fromkeys(map(expression, way))) for way in any_of]
    simplest = (way for way in ways if not any(set(other) < set(way) for other in ways))
    either = " or ".join(dict.fromkeys(" and ".join(way) for way in simplest))
    test = ast.unparse(syntax.parse(" and ".join([*map(expression, all_of), *[f"({either})"] * bool(either)])))
    heading = "".join(f"{line}\n" for line in sorted(imports, reverse=True))
    return f"{heading}\n\ndef holds():\n    return bool({test})\n".lstrip()


@cache
def _distribution_of(package: str) -> str:
    return str(next(iter(metadata.packages_distributions().get(package, ())), package))
