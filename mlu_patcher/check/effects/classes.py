"""What a replaced class cannot take with it."""

import ast
from collections.abc import Iterator

from mlu_patcher import syntax
from mlu_patcher.check.effects import records, used_early
from mlu_patcher.check.effects.facts import PatchFacts, as_finding
from mlu_patcher.check.findings import Finding
from mlu_patcher.manifest import early_uses, effects
from mlu_patcher.source.read.code import statement_of
from mlu_patcher.source.read.outline import Definition
from mlu_patcher.source.read.resolver import Resolver
from mlu_patcher.source.read.symbols import Symbol


def findings(facts: PatchFacts) -> Iterator[Finding]:
    patch, old = facts.patch, facts.target
    is_exchanged = patch.action.installs and patch.scope == "everywhere" and facts.is_in_module
    if old is None or old.kind != "class" or not is_exchanged:
        return
    for finding in _obstacles(facts, old):
        # A decorator may return the class that it was given, and then nothing is left behind.
        is_doubtful = patch.action.decorates and finding.severity == "error"
        yield finding.as_warning(", unless the decorator returns that very class") if is_doubtful else finding


def _obstacles(facts: PatchFacts, old: Symbol) -> Iterator[Finding]:
    resolver, new = facts.workspace.resolver, facts.replacement
    kept = {ancestor.name for ancestor in resolver.classes.ancestors(new)} if new and new.kind == "class" else set()
    modules = [old.module, *_imported_by_replacement(facts)]
    children = [child for module in modules for child in _subclasses_in(module, old, resolver) if child not in kept]
    if children:
        yield as_finding(effects.subclassed_by(list(dict.fromkeys(children))))
    is_built = records.record_kind(old, resolver) in ("dataclass", "pydantic model")
    is_base = str(old) in kept or facts.patch.action.decorates
    if (is_built or not is_base) and (models := _models_holding(old, facts)):
        yield as_finding(effects.compiled_into(models, builds_it=is_built))
    if is_base and _names_itself_to_super(old, resolver):
        yield as_finding(effects.names_itself_to_super(old.path[-1]))
    yield from _instances(old, facts)


def _imported_by_replacement(facts: PatchFacts) -> list[str]:
    """The modules of the target's package that will have run by the time the replacement is there."""
    patch, workspace = facts.patch, facts.workspace
    if patch.replacement is None:
        return []
    modules = []
    for definition in _definitions_in(workspace.module_of(patch.replacement, patch), workspace.resolver):
        if definition.kind in ("import", "module"):
            modules += [definition.refers.partition(":")[0], definition.refers.replace(":", ".")]
    return [module for module in dict.fromkeys(modules) if module.partition(".")[0] == patch.target.package]


def _definitions_in(module: str, resolver: Resolver) -> list[Definition]:
    scope = resolver.scope(module)
    return [definition for name in scope.names for definition in scope.get(name)] if scope else []


def _subclasses_in(module: str, old: Symbol, resolver: Resolver) -> Iterator[str]:
    for definition in _definitions_in(module, resolver):
        namesakes = [base for base in definition.bases if syntax.last_name(base) == old.path[-1]]
        if any(str(resolver.reference(module, base).symbol) == str(old) for base in namesakes):
            yield f"{module}:{definition.name}"


def _models_holding(old: Symbol, facts: PatchFacts) -> list[str]:
    resolver, name = facts.workspace.resolver, ".".join(old.path)
    uses = used_early.uses_of(old.module, name, facts.workspace).get(name, ())
    annotated = dict.fromkeys(use.within for use in uses if use.how == "annotates" and use.within != name)
    holders = [resolver.resolve(old.module, within.split(".")).symbol for within in annotated]
    return [str(cls) for cls in holders if cls and cls.kind == "class" and records.is_validated(cls, resolver)]


def _names_itself_to_super(cls: Symbol, resolver: Resolver) -> bool:
    lines = resolver.lines_of(cls)
    statement = statement_of(lines) if any("super(" in line for line in lines) else None
    calls = [node for node in ast.walk(statement) if isinstance(node, ast.Call)] if statement else []
    arguments = [call.args[0] for call in calls if syntax.dotted(call.func) == "super" and call.args]
    return cls.path[-1] in map(syntax.dotted, arguments)


def _instances(old: Symbol, facts: PatchFacts) -> Iterator[Finding]:
    resolver, name = facts.workspace.resolver, ".".join(old.path)
    for definition in _definitions_in(old.module, resolver):
        if definition.kind == "value" and definition.refers == name:
            yield as_finding(effects.instantiated_in(f"{old.module}:{definition.name}"))
            return
    if call := early_uses.first_call(used_early.uses_of(old.module, name, facts.workspace), name):
        finding = as_finding(effects.instantiated_in(f"{old.module}, line {call.line}"))
        yield finding.as_warning(", if the module keeps what it makes there")
