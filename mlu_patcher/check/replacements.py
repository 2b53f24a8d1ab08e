"""Findings about the replacement: whether it is there, and whether it fits the target."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from mlu_patcher.check.findings import Finding
from mlu_patcher.check.targets import owner_of
from mlu_patcher.check.workspace import Workspace, as_written
from mlu_patcher.manifest import fit
from mlu_patcher.manifest.fit import Misfit, Shape
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.problems import did_you_mean
from mlu_patcher.source.read import syntax
from mlu_patcher.source.read.code import statement_of
from mlu_patcher.source.read.outliner import function_definition
from mlu_patcher.source.read.symbols import Answer, Symbol, shape_of

_ONE_ARGUMENT = Shape(fit.Signature([fit.Parameter("target", "positional")]))
_ADVICE = {
    "signature-mismatch": "give the replacement the target's parameters, or take `*args, **kwargs`",
    "kind-mismatch": "make the replacement the same kind of thing as the target",
}


class Offer(NamedTuple):
    shape: Shape
    hands_on: bool = False


def absent_code(patch: Patch, here: Workspace) -> Iterator[Finding]:
    references = [("replacement", patch.replacement), *(("when", reference) for reference in patch.predicates)]
    for key, reference in references:
        answer = here.own_code(reference, patch) if reference else None
        if reference is None or answer is None or answer.state == "present":
            continue
        module = here.module_of(reference, patch)
        if error := _syntax_error(module, here):
            yield Finding("replacement-missing", f"`{reference.module}` cannot be imported: {error}", key=key)
        elif answer.state == "unresolved":
            yield Finding("unresolved", f"cannot tell whether `{reference}` exists: {answer.reason}", key=key)
        else:
            scope = here.resolver.scope(module)
            advice = did_you_mean(reference.path[0], scope.names) if scope and len(reference.path) == 1 else ""
            if not scope and (patch.manifest.parent / f"{reference.module}.py").is_file():
                advice = f"for the file beside the manifest, write `.{reference}`"
            yield Finding("replacement-missing", f"`{reference}` does not exist: {answer.reason}", advice, key)


def misfits(patch: Patch, target: Answer, here: Workspace) -> Iterator[Finding]:
    ours = here.own_code(patch.replacement, patch) if patch.replacement else None
    if ours is not None and ours.state != "present":
        return
    offered = list(ours.symbols) if ours else [None]
    verdicts = [list(_compare(patch, theirs, mine, here)) for theirs in target.symbols or [None] for mine in offered]
    if len({frozenset(misfit.code for misfit in verdict) for verdict in verdicts}) > 1:
        example = next(misfit.message for verdict in verdicts for misfit in verdict)
        verdicts = [[_undecided(f"it depends on which conditional definition runs; with one of them, {example}")]]
    related = here.place("target", target.symbol) + here.place("replacement", ours.symbol if ours else None)
    for code, message in verdicts[0]:
        advice = "end it with `return wrapper`" if (code, message) == fit.RETURNS_NOTHING else _ADVICE.get(code, "")
        yield Finding(code, as_written(message), advice, "replacement" if ours else "value", related=related)


def _compare(patch: Patch, theirs: Symbol | None, ours: Symbol | None, here: Workspace) -> Iterator[Misfit]:
    if ours and ours.kind == "function" and patch.action.receives_original:
        called = Shape(ours.definition.signature)
        if any(fit.misfits(_ONE_ARGUMENT, called, in_class=False)):
            yield Misfit(
                "signature-mismatch",
                f"`{patch.action}` passes one argument, the target, but the replacement takes {called.signature}",
            )
            return
    if theirs is None or not patch.action.installs:
        return
    owner = owner_of(patch.target, here).symbol
    in_class = patch.target.key is None and owner is not None and owner.kind != "module"
    if ours is None:
        is_property = shape_of(theirs.definition).binding in ("property", "cached_property")
        yield from [fit.NOT_CALLABLE] if theirs.kind in ("function", "class") and not is_property else []
    elif theirs.kind == "function":
        yield from _function_misfits(patch, theirs, ours, here, in_class=in_class)
    elif theirs.kind == "class" and ours.kind == "class" and not patch.action.decorates:
        yield from _class_misfits(theirs, ours, here)
    elif theirs.kind == "class" and ours.kind == "value":
        yield _undecided("the replacement is computed, so its members are not known")
    elif ours.kind == "function" and not in_class and (theirs.kind == "external" or theirs.definition.refers):
        yield _undecided("the target is computed, or comes from a package whose source is not read")


def _function_misfits(
    patch: Patch, theirs: Symbol, ours: Symbol, here: Workspace, *, in_class: bool
) -> Iterator[Misfit]:
    wanted = shape_of(theirs.definition)
    if ours.kind != "function":
        if ours.kind != "class" and (patch.action.decorates or ours.definition.refers):
            yield _undecided("the replacement is computed, so its signature is not known")
        return
    offers = _returned_by(ours, here) if patch.action.decorates else [Offer(shape_of(ours.definition))]
    for offer in offers:
        if isinstance(offer, Misfit):
            yield offer
        else:
            yield from fit.misfits(wanted, offer.shape, in_class=in_class, hands_on=offer.hands_on)


def _returned_by(decorator: Symbol, here: Workspace) -> list[Offer | Misfit]:
    node = statement_of(here.resolver.lines_of(decorator))
    if not isinstance(node, syntax.Function):
        return [_undecided("the function that the decorator returns is computed")]
    original = decorator.definition.signature[0].name
    inside = list(syntax.walk_scope(node.body))
    returned = [n.value for n in inside if isinstance(n, ast.Return) and n.value]
    offers: list[Offer | Misfit] = [] if returned else [fit.RETURNS_NOTHING]
    for value in returned:
        # `wraps(original)(inner)` and `cache(inner)` keep the signature beneath them.
        while isinstance(value, ast.Call) and value.args and _keeps_signature(value):
            value = value.args[0]
        name = syntax.dotted(value)
        functions = [n for n in inside if isinstance(n, syntax.Function) and n.name == name]
        outside = here.resolver.reference(decorator.module, name).symbol if name and not functions else None
        if isinstance(value, ast.Lambda):
            offers.append(Offer(Shape(syntax.signature_of(value.args)), hands_on=True))
        elif outside and outside.kind == "function" and name != original:
            offers.append(Offer(shape_of(outside.definition), hands_on=True))
        elif not functions and name != original:
            offers.append(_undecided("the function that the decorator returns is computed"))
        offers += [_offer(function, original) for function in functions]
    return offers


def _keeps_signature(call: ast.Call) -> bool:
    callee = call.func.func if isinstance(call.func, ast.Call) else call.func
    return syntax.last_name(syntax.dotted(callee) or "") in ("wraps", "update_wrapper", "cache", "lru_cache")


def _offer(function: syntax.Function, original: str) -> Offer:
    callees = (d.func if isinstance(d, ast.Call) else d for d in function.decorator_list)
    definition = function_definition(function, [syntax.dotted(callee) or "?" for callee in callees])
    results = [n.value for n in syntax.walk_scope(function.body) if isinstance(n, ast.Return)]
    hands_on = any(isinstance(value, ast.Call) and syntax.dotted(value.func) == original for value in results)
    return Offer(shape_of(definition), hands_on)


def _class_misfits(theirs: Symbol, ours: Symbol, here: Workspace) -> Iterator[Misfit]:
    classes = here.resolver.classes
    their_unknown, our_unknown = ({a.name for a in classes.ancestors(cls) if a.is_unknown} for cls in (theirs, ours))
    lacking = fit.missing_members(classes.names(theirs), classes.names(ours))
    if lacking and our_unknown - their_unknown:
        yield _undecided(f"{lacking.message}, unless its base `{min(our_unknown - their_unknown)}` has them")
    elif lacking:
        yield lacking
    elif their_unknown - our_unknown:
        yield _undecided(
            f"the target has the members of `{min(their_unknown - our_unknown)}`, whose source is not read"
        )
    wanted, offered = (classes.member(cls, "__init__").symbol for cls in (theirs, ours))
    if wanted and offered and wanted.kind == offered.kind == "function":
        for misfit in fit.misfits(shape_of(wanted.definition), shape_of(offered.definition), in_class=True):
            yield misfit._replace(message=f"in `__init__`, {misfit.message}")


def _undecided(reason: str) -> Misfit:
    return Misfit("unresolved", f"cannot tell whether the replacement fits: {reason}")


def _syntax_error(module: str, here: Workspace) -> str | None:
    try:
        syntax.parse(here.resolver.text(module))
    except syntax.UNPARSABLE as error:
        return f"{error.msg} on line {error.lineno}" if isinstance(error, SyntaxError) else type(error).__name__
    return None
