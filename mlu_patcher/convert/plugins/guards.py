"""The conditions around a site as guards, and generated modules for what no guard can say."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from mlu_patcher.analysis.files.version_tests import as_guard, expand
from mlu_patcher.convert.plugins.order import Ways
from mlu_patcher.convert.plugins.plugin import Condition, Module, Unconvertible
from mlu_patcher.convert.plugins.sites import Site
from mlu_patcher.manifest.settings import TRUE_WORDS
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import is_builtin, snake_case
from mlu_patcher.pycode.imports import Origin
from mlu_patcher.pycode.scopes import global_names
from mlu_patcher.pycode.syntax import equivalent_text, text_of

_READS_VARIABLE = r"os\.(?:getenv|environ\.get)\('(?P<name>\w+)'(?:, '(?P<default>[^']*)')?\)"
Generate = Callable[[str, str], str]  # Takes a module's name and text; returns how a manifest names the module.
Imports = list[tuple[str, Origin]]


@dataclass
class DraftGuards:
    """The guards of a manifest entry, while they are being gathered."""

    versions: list[str] = field(default_factory=list)
    env: dict[str, bool | str] = field(default_factory=dict)
    when: str | None = None
    asked: list[Condition] = field(default_factory=list, compare=False)  # Those that `when` stands for.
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
        guards.asked = [one for one in (*common, *site.context.conditions) if set(_atoms(one)) & set(unexpressed)]
        guards.asked += [one for way in alternatives for one in way]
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
    if condition.imports:
        return False  # `requires` asks for a distribution, which may be installed and still fail to import.
    written = condition.parse()
    if site.tests_own_presence(condition):
        guards.ignore.append("target-exists" if _negated(written) else "target-missing")
        return True
    test = expand(written, condition.module.meanings)
    if version := as_guard(test):
        guards.versions.append(version)
        return True
    if variable := _env_guard(test):
        name, value = variable
        if isinstance(value, bool):
            guards.remarks.append(f"`{name}` now counts as on for `1`, `true`, `yes` and `on`, and for nothing else")
        # `env` holds one value for a variable, so a different second one is left to a predicate.
        return guards.env.setdefault(name, value) == value
    return False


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
    """The guard for a test such as `os.getenv("X") == "a"` or `os.getenv("X", "").lower() in ("1", "true")`."""
    read = re.fullmatch(rf"{_READS_VARIABLE}(?P<methods>(?:\.(?:lower|strip)\(\))*)", equivalent_text(test.left))
    values = _texts_in(test.comparators[0])
    if read is None or values is None:
        return None
    lowered = set(map(str.lower, values))
    if read["default"] is not None and read["default"].lower() in lowered:
        return None
    if isinstance(test.ops[0], ast.Eq) and not read["methods"]:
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


def imports_for(
    code: str, module: Module, name_of: Callable[[Module], str], local: Iterable[tuple[str, Origin]] = ()
) -> Imports:
    """What makes code of the plugin's mean the same in another module. `local` hides the module's own names."""
    hiding = dict(local)
    imports = []
    for name in sorted(global_names(code) - set(syntax.bound_names(syntax.parse(code).body))):
        if name in hiding:
            imports += [(name, origin) for origin in _with_submodules(name, hiding[name], module)]
        else:
            imports += [(name, origin) for origin in _origins_of(name, module, name_of)]
    return imports


def _with_submodules(name: str, origin: Origin, module: Module) -> list[Origin]:
    """The imports behind a name: `import a.b` and `import a.c` both bind `a`, and code may need either."""
    if origin.name or name != origin.package:
        return [origin]
    statements = [node for node in module.import_statements if isinstance(node, ast.Import)]
    imported = {alias.name for node in statements for alias in node.names if not alias.asname}
    return [origin, *(Origin(one) for one in sorted(imported) if one.startswith(f"{name}."))]


def _origins_of(name: str, module: Module, name_of: Callable[[Module], str]) -> list[Origin]:
    if name in module.variables or name in ("__name__", "__file__", "__package__", "__path__", "__spec__"):
        raise Unconvertible(f"it needs `{name}`, which would have another value in a generated module")
    origins = [origin for alias, origin in module.top_level_imports if alias == name]
    if name in module.for_types_only:
        return [origin._replace(for_types_only=True) for origin in origins]
    # A name that is bound in several ways has to come from the plugin, which knows the binding that won.
    is_package = all(not origin.name and origin.package == name for origin in origins)
    if origins and len(origins) == module.bindings[name] and (is_package or len(set(origins)) == 1):
        return origins
    if module.bindings[name] or (module.stars and not is_builtin(name)):
        return [Origin(name_of(module), name)]
    return []


def predicate_for(
    all_of: list[Condition], any_of: list[list[Condition]], name_of: Callable[[Module], str], generate: Generate
) -> str:
    """A `when` that holds if every condition in `all_of` does, and every one in some list of `any_of`."""
    if len(all_of) == 1 and not any_of and (existing := _existing_predicate(all_of[0], name_of)):
        return existing
    first = (all_of or any_of[0])[0]
    first_test = first.test or first.imports
    # A word in capitals is probably an environment variable, which makes the best name.
    variable = re.search(r"[A-Z][A-Z_0-9]{3,}", first_test)
    topic = snake_case(variable[0] if variable else first_test)[:40]
    return generate(f"when_{topic}", _predicate_module(all_of, any_of, name_of)) + ":holds"


def _existing_predicate(condition: Condition, name_of: Callable[[Module], str]) -> str | None:
    """The function to name in `when`, if the test only calls one with no arguments."""
    test = condition.parse() if condition.test else None
    if not isinstance(test, ast.Call) or test.args or test.keywords:
        return None
    root, _, rest = (syntax.dotted(test.func) or "").partition(".")
    origin = dict(imports_for(root, condition.module, name_of, condition.local_imports)).get(root) if root else None
    if origin is None or (origin.name is None and "." in rest):
        return None
    return f"{origin.module}:{'.'.join(filter(None, [origin.name, rest]))}"


def _predicate_module(all_of: list[Condition], any_of: list[list[Condition]], name_of: Callable[[Module], str]) -> str:
    conditions = list(dict.fromkeys([*all_of, *(condition for way in any_of for condition in way)]))
    if len(conditions) == 1 and not conditions[0].imports:
        heading = "".join(f"{line}\n" for line in _import_lines(conditions[0], name_of))
        return f"{heading}\n\ndef holds():\n    return bool({conditions[0].test})\n".lstrip()
    # Each test imports for itself: an earlier one may be what makes that safe, and two modules may share a name.
    calls = {condition: f"_test_{number}()" for number, condition in enumerate(conditions, 1)}
    terms = [calls[condition] for condition in all_of]
    if any_of:
        terms.append("(" + " or ".join(" and ".join(calls[one] for one in way) for way in any_of) + ")")
    test = ast.unparse(syntax.parse(" and ".join(terms)))  # Drops the brackets that are not needed.
    functions = [f"def holds():\n    return bool({test})\n"]
    for condition, call in calls.items():
        lines = [*_import_lines(condition, name_of), f"return {condition.test or True}"]
        functions.append(f"def {call}:\n" + "".join(f"    {line}\n" for line in lines))
    return "\n\n".join(functions)


def _import_lines(condition: Condition, name_of: Callable[[Module], str]) -> list[str]:
    if condition.imports:
        statement = condition.statement or f"import {condition.imports}"
        return ["try:", f"    {statement}", "except ImportError:", "    return False"]
    imports = imports_for(condition.test, condition.module, name_of, condition.local_imports)
    return sorted({origin.statement(alias) for alias, origin in imports}, reverse=True)
