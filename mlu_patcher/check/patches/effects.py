"""Findings about a patch that would go in, but do less or more than it seems to."""

import ast
import re
from collections.abc import Callable, Iterator
from functools import lru_cache, partial

from mlu_patcher.analysis.code import statement_of
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import Definition, Symbol
from mlu_patcher.analysis.release import Release
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.patches import fields
from mlu_patcher.check.patches.fields import PatchFacts, as_finding, with_edit
from mlu_patcher.check.patches.targets import owner_of
from mlu_patcher.manifest import early_uses, effects
from mlu_patcher.manifest.early_uses import EarlyUse, Uses
from mlu_patcher.manifest.file_facts import fact_about
from mlu_patcher.manifest.names import mangle
from mlu_patcher.manifest.patch import Patch, owner_paths
from mlu_patcher.pycode import syntax

_VALIDATOR_DECORATORS = {"field_validator", "model_validator", "field_serializer", "model_serializer"}
_WORTH_PARSING = re.compile(r"\bsuper\s*\(\s*\)|\.__\w*(?<!__)\b")
_Question = Callable[[Uses, str], EarlyUse | None]


def _of_classes(facts: PatchFacts) -> Iterator[Finding]:
    patch, old = facts.patch, facts.target
    is_exchanged = patch.action.installs and patch.scope == "everywhere" and facts.is_in_module
    if old is None or old.kind != "class" or not is_exchanged:
        return
    for finding in _obstacles(facts, old):
        # A decorator may return the class that it was given, and then nothing is left behind.
        is_unsure = patch.action.decorates and finding.severity == "error"
        yield finding.as_warning(", unless the decorator returns that very class") if is_unsure else finding


def _obstacles(facts: PatchFacts, old: Symbol) -> Iterator[Finding]:
    resolver, new = facts.release.resolver, facts.replacement
    kept = {ancestor.name for ancestor in resolver.classes.ancestors(new)} if new and new.kind == "class" else set()
    modules = [old.module, *_imported_by_replacement(facts)]
    children = [child for module in modules for child in _subclasses_in(module, old, resolver) if child not in kept]
    if children:
        yield as_finding(effects.subclassed_by(list(dict.fromkeys(children))))
    is_built = fields.record_kind(old, resolver) in ("dataclass", "pydantic model")
    is_base = str(old) in kept or facts.patch.action.decorates
    if (is_built or not is_base) and (models := _models_holding(old, facts)):
        yield as_finding(effects.compiled_into(models, builds_it=is_built))
    if is_base and _names_itself_to_super(old, resolver):
        yield as_finding(effects.names_itself_to_super(old.path[-1]))
    yield from _instances(old, facts)


def _imported_by_replacement(facts: PatchFacts) -> list[str]:
    """The modules of the target's package that will have run by the time the replacement is there."""
    patch, release = facts.patch, facts.release
    if patch.replacement is None:
        return []
    modules = []
    for definition in _definitions_in(release.module_of(patch.replacement, patch), release.resolver):
        if definition.kind in ("import", "module"):
            modules += [definition.refers.partition(":")[0], definition.refers.replace(":", ".")]
    return [module for module in dict.fromkeys(modules) if module.partition(".")[0] == patch.target.package]


def _definitions_in(module: str, resolver: Resolver) -> list[Definition]:
    scope = resolver.scope(module)
    return [definition for name in scope.names for definition in scope.get(name)] if scope else []


def _subclasses_in(module: str, old: Symbol, resolver: Resolver) -> Iterator[str]:
    for definition in _definitions_in(module, resolver):
        same_name = [base for base in definition.bases if syntax.last_name(base) == old.path[-1]]
        if any(str(resolver.reference(module, base).symbol) == str(old) for base in same_name):
            yield f"{module}:{definition.name}"


def _models_holding(old: Symbol, facts: PatchFacts) -> list[str]:
    resolver, name = facts.release.resolver, ".".join(old.path)
    uses = uses_of(old.module, name, facts.release).get(name, ())
    annotated = dict.fromkeys(use.within for use in uses if use.how == "annotates" and use.within != name)
    holders = [resolver.resolve(old.module, within.split(".")).symbol for within in annotated]
    return [str(cls) for cls in holders if cls and cls.kind == "class" and fields.is_validated(cls, resolver)]


def _names_itself_to_super(cls: Symbol, resolver: Resolver) -> bool:
    lines = resolver.lines_of(cls)
    statement = statement_of(lines) if any("super(" in line for line in lines) else None
    calls = [node for node in ast.walk(statement) if isinstance(node, ast.Call)] if statement else []
    arguments = [call.args[0] for call in calls if syntax.dotted(call.func) == "super" and call.args]
    return cls.path[-1] in map(syntax.dotted, arguments)


def _instances(old: Symbol, facts: PatchFacts) -> Iterator[Finding]:
    resolver, name = facts.release.resolver, ".".join(old.path)
    for definition in _definitions_in(old.module, resolver):
        if definition.kind == "value" and definition.refers == name:
            yield as_finding(effects.instantiated_in(f"{old.module}:{definition.name}"))
            return
    if call := early_uses.first_call(uses_of(old.module, name, facts.release), name):
        finding = as_finding(effects.instantiated_in(f"{old.module}, line {call.line}"))
        yield finding.as_warning(", if the module keeps what it makes there")


def _of_methods(facts: PatchFacts) -> Iterator[Finding]:
    function, resolver = facts.replacement, facts.release.resolver
    if not (facts.is_in_class and facts.patch.action.installs and function and function.kind == "function"):
        return
    written_in = resolver.resolve(function.module, function.path[:-1]).symbol if function.path[1:] else None
    is_collected = written_in is not None and fields.is_validated(written_in, resolver)
    if not is_collected and _VALIDATOR_DECORATORS & set(map(syntax.last_name, function.definition.decorators)):
        yield as_finding(effects.NEW_VALIDATOR, key="replacement")
    if function.module.partition(".")[0] != facts.patch.target.package:
        yield from _class_only_syntax(function, facts.owner, written_in, resolver)


def _class_only_syntax(
    function: Symbol, owner: Symbol, written_in: Symbol | None, resolver: Resolver
) -> Iterator[Finding]:
    lines = resolver.lines_of(function)
    statement = statement_of(lines) if _WORTH_PARSING.search("\n".join(lines)) else None
    bases = [ancestor.symbol for ancestor in resolver.classes.ancestors(owner) if ancestor.symbol]
    for node in _outside_classes(statement) if statement else ():
        if isinstance(node, ast.Call) and syntax.dotted(node.func) == "super" and not node.args:
            if str(written_in) not in map(str, bases):
                yield as_finding(effects.bare_super(owner.path[-1]), key="replacement")
        elif isinstance(node, ast.Attribute) and (meant := _private_member(node.attr, bases, resolver)):
            compiled = mangle(node.attr, written_in.path[-1]) if written_in else node.attr
            if compiled != meant:
                yield as_finding(effects.private_name(node.attr, meant), key="replacement")


def _outside_classes(function: ast.AST) -> Iterator[ast.AST]:
    """Its nodes and those of the functions in it, such as a decorator's wrapper."""
    waiting = [function]
    while waiting:
        node = waiting.pop()
        yield node
        waiting += [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.ClassDef)]


def _private_member(name: str, classes: list[Symbol], resolver: Resolver) -> str | None:
    """What a private name becomes in the nearest of these classes that uses it."""
    for cls in classes:
        mangled = mangle(name, cls.path[-1])
        if mangled != name and re.search(rf"\b{re.escape(name)}\b", "\n".join(resolver.lines_of(cls))):
            return mangled
    return None


def _of_early_uses(facts: PatchFacts) -> Iterator[Finding]:
    release = facts.release
    for module, name, first_use in dict.fromkeys(_questions(facts)):
        if use := first_use(uses_of(module, name, release), name):
            where = release.resolver.location(module, use.line)
            yield with_edit(effects.used_early(name, f"{where.file.as_posix()}:{where.line}"), facts)
            return


def uses_of(module: str, name: str, release: Release) -> Uses:
    text = release.resolver.text(module)
    # Parsing is slow, and a name that only its definition mentions is not used.
    return _uses_in(text) if text.count(name.rpartition(".")[2]) > 1 else {}


def _questions(facts: PatchFacts) -> Iterator[tuple[str, str, _Question]]:
    """Each module to look in, with the name there and the kind of use that matters."""
    patch, owner, target = facts.patch, facts.owner, facts.target
    as_named = (patch.target.module, ".".join(patch.target.path))
    if patch.target.key is not None or not patch.action.installs:
        table = owner if patch.target.key is not None else target
        of_contents = partial(early_uses.first_use_of_contents, key=patch.target.key)
        yield *as_named, of_contents
        if table is not None and table.kind == "value":
            yield table.module, ".".join(table.path), of_contents
    elif target is not None and (facts.is_in_module or facts.is_in_class):
        yield from _questions_about_name(facts, target)


def _questions_about_name(facts: PatchFacts, target: Symbol) -> Iterator[tuple[str, str, _Question]]:
    owner = facts.owner
    name = ".".join([*owner.path, facts.patch.target.name])
    if target.kind == "function" and facts.is_in_module:
        yield owner.module, name, early_uses.first_call
    if target.kind == "value":
        yield owner.module, name, early_uses.first_use_of_value
    if "field" in target.definition.flags and fields.record_kind(owner, facts.release.resolver):
        yield owner.module, ".".join(owner.path), early_uses.first_call


@lru_cache(maxsize=256)
def _uses_in(text: str) -> Uses:
    stored = fact_about(text.encode(errors="replace"), early_uses.early_uses_in)
    return {name: [EarlyUse(*fields) for fields in uses] for name, uses in stored.items()}


def _of_borrowed_names(facts: PatchFacts) -> Iterator[Finding]:
    patch, resolver = facts.patch, facts.release.resolver
    if not patch.action.installs:
        return
    passed = [resolver.resolve(patch.target.module, path).symbol for path in owner_paths(patch.target)]
    # A variable that holds data changes in its own module alone.
    may_be_code = facts.target is not None and facts.target.kind in ("function", "class", "external")
    if facts.is_in_module and patch.scope == "everywhere" and patch.replacement and may_be_code:
        passed.append(facts.target)
    module = resolver.module(patch.target.module).symbol  # Another patch's, if that stands in for it.
    own = {patch.target.package, module.module.partition(".")[0] if module else ""}
    for symbol in filter(None, passed):
        package = symbol.module.partition(".")[0]
        if package not in own:
            yield as_finding(effects.borrowed_from(package))
            return


_RULES: tuple[Callable[[PatchFacts], Iterator[Finding]], ...] = (
    _of_classes,
    fields.of_records,
    _of_methods,
    _of_early_uses,
    _of_borrowed_names,
)


def effect_findings(patch: Patch, target: Symbol | None, release: Release) -> Iterator[Finding]:
    owner = owner_of(patch.target, release).symbol
    if owner is None:
        return
    replacement = release.own_code(patch.replacement, patch).symbol if patch.replacement else None
    facts = PatchFacts(patch, release, owner, target, replacement)
    for rule in _RULES:
        yield from rule(facts)
