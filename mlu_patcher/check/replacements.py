"""Findings about the replacement: whether it is there, and whether it fits the target."""

import ast
import pkgutil
import sys
from collections.abc import Iterator
from itertools import product

from mlu_patcher import syntax
from mlu_patcher.check.decorators import Decorator, Offer
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.targets import owner_of
from mlu_patcher.check.workspace import Workspace, as_written
from mlu_patcher.manifest import fit
from mlu_patcher.manifest.fit import Misfit, Shape
from mlu_patcher.manifest.names import Reference, guess_colon
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.problems import did_you_mean
from mlu_patcher.source.read.code import statement_of
from mlu_patcher.source.read.symbols import Answer, Symbol, missing, shape_of, unresolved

_ONE_ARGUMENT = Shape(fit.Signature([fit.Parameter("target", "positional")]))
_LITERAL = ast.Constant | ast.List | ast.Tuple | ast.Set | ast.Dict
_ADVICE_TO_RETURN = "end it with `return wrapper`, or return the target if it changes that in place"
_ADVICE = {
    "signature-mismatch": "give the replacement the target's parameters, or take `*args, **kwargs`",
    "kind-mismatch": "make the replacement the same kind of thing as the target",
}


def absent_code(patch: Patch, workspace: Workspace) -> Iterator[Finding]:
    for key, reference in patch.keyed_references:
        answer = workspace.own_code(reference, patch)
        if key == "using":
            answer = _of_using_name(reference, answer, patch, workspace)
        if answer.state == "present" and reference.path:
            continue
        if error := _syntax_error(workspace.module_of(reference, patch), workspace):
            yield Finding("replacement-missing", f"`{reference.module}` cannot be imported: {error}", key=key)
        elif answer.state == "unresolved":
            yield Finding("unresolved", f"cannot tell whether `{reference}` exists: {answer.reason}", key=key)
        elif answer.state == "missing":
            advice = _advice_for_absent(reference, patch, workspace)
            yield Finding("replacement-missing", f"`{reference}` does not exist: {answer.reason}", advice, key)


def _of_using_name(reference: Reference, answer: Answer, patch: Patch, workspace: Workspace) -> Answer:
    """It need only be there, so it may come from a package whose source is not read."""
    module = workspace.module_of(reference, patch)
    if workspace.resolver.tree_of(module) is not None:
        is_imported = workspace.resolver.resolve(module, reference.path).state == "present"
        return Answer("present") if is_imported else answer
    if module.partition(".")[0] not in sys.stdlib_module_names:
        is_beside_manifest = (patch.manifest.parent / f"{module}.py").is_file()
        return answer if is_beside_manifest or module[0] == "." else unresolved(f"`{module}` is not installed here")
    try:
        pkgutil.resolve_name(f"{module}:{'.'.join(reference.path)}")  # Built into Python, so it has no source.
    except (ImportError, AttributeError) as error:
        return missing(str(error))
    return Answer("present")


def _advice_for_absent(reference: Reference, patch: Patch, workspace: Workspace) -> str:
    scope = workspace.resolver.scope(workspace.module_of(reference, patch))
    if scope is not None:
        return did_you_mean(reference.path[0], scope.names) if len(reference.path) == 1 else ""
    is_beside_manifest = (patch.manifest.parent / f"{reference.module}.py").is_file()
    if is_beside_manifest:
        return f"for the file beside the manifest, write `.{reference}`"
    return "" if reference.path else guess_colon(reference.module)


def misfits(patch: Patch, target: Answer, workspace: Workspace) -> Iterator[Finding]:
    ours = workspace.own_code(patch.replacement, patch) if patch.replacement else Answer("present")
    if ours.state != "present":
        return
    related = workspace.place("target", target.symbol) + workspace.place("replacement", ours.symbol)
    for misfit in _verdict(patch, target, ours, workspace):
        advice = _ADVICE_TO_RETURN if misfit is fit.RETURNS_NOTHING else _ADVICE.get(misfit.code, "")
        key = "replacement" if patch.replacement else "value"
        yield Finding(misfit.code, as_written(misfit.message), advice, key, related=related)


def _verdict(patch: Patch, target: Answer, ours: Answer, workspace: Workspace) -> list[Misfit]:
    """Either side may have several conditional definitions, and all pairs must agree."""
    pairs = product(target.symbols or [None], ours.symbols or [None])
    verdicts = [_compare(patch, theirs, mine, workspace) for theirs, mine in pairs]
    if len({frozenset(misfit.code for misfit in verdict) for verdict in verdicts}) == 1:
        return verdicts[0]
    example = next(verdict[0].message for verdict in verdicts if verdict)
    return [_undecided(f"it depends on which conditional definition runs; with one of them, {example}")]


def _compare(patch: Patch, theirs: Symbol | None, ours: Symbol | None, workspace: Workspace) -> list[Misfit]:
    if ours and patch.action.receives_original and (misfit := _as_receiver_of_target(patch, ours, workspace)):
        return [misfit]
    if theirs is None or not patch.action.installs:
        return []
    if ours is None or ours.kind == "module" or _is_a_literal(ours, workspace):
        is_property = shape_of(theirs.definition).binding in ("property", "cached_property")
        return [fit.NOT_CALLABLE] if theirs.kind in ("function", "class") and not is_property else []
    return list(_code_misfits(patch, theirs, ours, workspace))


def _as_receiver_of_target(patch: Patch, ours: Symbol, workspace: Workspace) -> Misfit | None:
    """For a `wrap` or a `call`, whose replacement is called with the target."""
    if ours.kind == "module" or _is_a_literal(ours, workspace):
        return Misfit("kind-mismatch", f"`{patch.action}` calls the replacement, which cannot be called")
    if ours.kind != "function":
        return _undecided("the replacement is no plain function, so its signature is not known")
    signature = ours.definition.signature
    if any(fit.misfits(_ONE_ARGUMENT, Shape(signature), in_class=False)):
        message = f"`{patch.action}` passes one argument, the target, but the replacement takes {signature}"
        return Misfit("signature-mismatch", message)
    if not patch.action.installs and shape_of(ours.definition).flavour != "plain":
        return fit.NEVER_RUNS
    return fit.RETURNS_NOTHING if patch.action.decorates and Decorator(ours, workspace).returns_nothing else None


def _is_a_literal(symbol: Symbol, workspace: Workspace) -> bool:
    """One that no function goes on to set with `global`."""
    node = statement_of(workspace.resolver.lines_of(symbol)) if symbol.kind == "value" else None
    match node:
        case ast.Assign(targets=[ast.Name()], value=value) | ast.AnnAssign(value=value) if isinstance(value, _LITERAL):
            return symbol.path[-1] not in syntax.declared_global(
                syntax.parse_shared(workspace.resolver.text(symbol.module))
            )
    return False


def _code_misfits(patch: Patch, theirs: Symbol, ours: Symbol, workspace: Workspace) -> Iterator[Misfit]:
    owner = owner_of(patch.target, workspace).symbol
    in_class = patch.target.key is None and owner is not None and owner.kind != "module"
    is_computed = theirs.kind == "external" or (theirs.kind == "value" and not _is_a_literal(theirs, workspace))
    if patch.action.decorates and Decorator(ours, workspace).may_return_nothing:
        yield _undecided("the decorator may end without returning anything")
    if theirs.kind == "function":
        yield from _function_misfits(patch, theirs, ours, workspace, in_class=in_class)
    elif theirs.kind == "class" and patch.action.decorates:
        yield from _class_decorator_misfits(theirs, ours, workspace)
    elif (theirs.kind, ours.kind) == ("class", "class"):
        yield from _class_misfits(theirs, ours, workspace)
    elif (theirs.kind, ours.kind) == ("class", "value"):
        yield _undecided("the replacement is computed, so its members are not known")
    elif ours.kind == "function" and is_computed and not in_class:
        yield _undecided("the target is computed, or comes from a package whose source is not read")


def _function_misfits(
    patch: Patch, theirs: Symbol, ours: Symbol, workspace: Workspace, *, in_class: bool
) -> Iterator[Misfit]:
    wanted = shape_of(theirs.definition)
    if ours.kind != "function":
        if ours.kind != "class":
            yield _undecided("the replacement is computed, so its signature is not known")
        return
    offers = Decorator(ours, workspace).functions() if patch.action.decorates else [Offer(shape_of(ours.definition))]
    for offer in offers:
        if offer is None:
            yield _undecided("the function that the decorator returns is computed")
        else:
            yield from fit.misfits(wanted, offer.shape, in_class=in_class, hands_on=offer.hands_on)


def _class_decorator_misfits(theirs: Symbol, ours: Symbol, workspace: Workspace) -> Iterator[Misfit]:
    """A subclass has all of the target's members, so only its constructor can fail to fit."""
    for offer in Decorator(ours, workspace).constructors():
        if offer is None:
            yield _undecided("the decorator returns neither the class nor a plain subclass of it")
        else:
            yield from _constructor_misfits(theirs, offer.shape, workspace)


def _class_misfits(theirs: Symbol, ours: Symbol, workspace: Workspace) -> Iterator[Misfit]:
    classes = workspace.resolver.classes
    their_unknown, our_unknown = _unread_bases(theirs, workspace), _unread_bases(ours, workspace)
    lacking = fit.missing_members(classes.names(theirs), classes.names(ours))
    if lacking and our_unknown - their_unknown:
        yield _undecided(f"{lacking.message}, unless its base `{min(our_unknown - their_unknown)}` has them")
    elif lacking:
        yield lacking
    elif their_unknown - our_unknown:
        yield _undecided(
            f"the target has the members of `{min(their_unknown - our_unknown)}`, whose source is not read"
        )
    offered = classes.member(ours, "__init__").symbol
    if offered and offered.kind == "function":
        yield from _constructor_misfits(theirs, shape_of(offered.definition), workspace)


def _constructor_misfits(theirs: Symbol, offered: Shape, workspace: Workspace) -> Iterator[Misfit]:
    wanted = workspace.resolver.classes.member(theirs, "__init__").symbol
    if wanted and wanted.kind == "function":
        for misfit in fit.misfits(shape_of(wanted.definition), offered, in_class=True):
            yield misfit._replace(message=f"in `__init__`, {misfit.message}")


def _unread_bases(cls: Symbol, workspace: Workspace) -> set[str]:
    return {ancestor.name for ancestor in workspace.resolver.classes.ancestors(cls) if ancestor.is_unknown}


def _undecided(reason: str) -> Misfit:
    return Misfit("unresolved", f"cannot tell whether the replacement fits: {reason}")


def _syntax_error(module: str, workspace: Workspace) -> str | None:
    try:
        syntax.parse(workspace.resolver.text(module))
    except syntax.UNPARSABLE as error:
        return f"{error.msg} on line {error.lineno}" if isinstance(error, SyntaxError) else type(error).__name__
    return None
