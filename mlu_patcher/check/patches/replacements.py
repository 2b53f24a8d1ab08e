"""Findings about the replacement: whether it is there, and whether it or what it returns fits the target."""

import ast
import pkgutil
import sys
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from mlu_patcher.analysis.code import statement_of
from mlu_patcher.analysis.names.outliner import function_definition
from mlu_patcher.analysis.names.symbols import Answer, Symbol, missing, shape_of, unresolved
from mlu_patcher.analysis.release import Release, as_written
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.patches.targets import owner_of
from mlu_patcher.edits.definitions import decorator_names
from mlu_patcher.manifest.errors import did_you_mean
from mlu_patcher.manifest.names import Reference, guess_colon
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.problem import Problem
from mlu_patcher.pycode import signatures, syntax
from mlu_patcher.pycode.signatures import Shape

_KEEP_THE_SIGNATURE = ("wraps", "update_wrapper", "cache", "lru_cache")
_ONE_ARGUMENT = Shape(signatures.Signature([signatures.Parameter("target", "positional")]))
_LITERAL = ast.Constant | ast.List | ast.Tuple | ast.Set | ast.Dict
_ADVICE_TO_RETURN = "end it with `return wrapper`, or return the target if it changes that in place"
_ADVICE = {
    "signature-mismatch": "give the replacement the target's parameters, or take `*args, **kwargs`",
    "kind-mismatch": "make the replacement the same kind of thing as the target",
}


class ReturnedCallable(NamedTuple):
    shape: Shape
    hands_on: bool = False


Outcome = ReturnedCallable | None  # None where source cannot tell.


class Decorator:
    """A function that takes one argument, the target."""

    def __init__(self, symbol: Symbol, release: Release) -> None:
        self._module, self._release = symbol.module, release
        self._target = symbol.definition.signature[0].name
        self._body = _plain_body(statement_of(release.resolver.lines_of(symbol)))
        self._inside = list(syntax.walk_scope(self._body))
        self._returned = [one.value for one in self._inside if isinstance(one, ast.Return)]

    @property
    def returns_nothing(self) -> bool:
        return bool(self._body) and all(map(syntax.is_none_or_absent, self._returned))

    @property
    def may_return_nothing(self) -> bool:
        if not self._body:
            return False
        return any(map(syntax.is_none_or_absent, self._returned)) or not syntax.always_leaves(self._body)

    def functions(self) -> list[Outcome]:
        """What it may put in the place of a function."""
        if not self._body:
            return [None]
        return [outcome for value in self._new_things() for outcome in self._functions_in(value)]

    def constructors(self) -> list[Outcome]:
        """Those of the subclasses that it may put in the place of a class. One that inherits its own is left out."""
        if not self._body:
            return [None]
        return [outcome for value in self._new_things() for outcome in self._constructors_in(value)]

    def _new_things(self) -> list[ast.expr]:
        """What it returns besides the target itself."""
        values = [_unwrapped(value) for value in self._returned if value and not syntax.is_none_or_absent(value)]
        return [value for value in values if not self._is_the_target(value)]

    def _is_the_target(self, value: ast.expr) -> bool:
        name = self._target
        return syntax.dotted(value) == name and not self._definitions_of(name) and not self._is_reassigned(name)

    def _definitions_of(self, name: str) -> list[syntax.Defining]:
        return [one for one in self._inside if isinstance(one, syntax.Defining) and one.name == name]

    def _is_reassigned(self, name: str) -> bool:
        """`name = wraps(target)(name)` does not count."""
        assignments = [one for one in self._inside if isinstance(one, ast.Assign)]
        harmless = [one for one in assignments if syntax.dotted(_unwrapped(one.value)) == name]
        explained = list(syntax.bound_names([*harmless, *self._definitions_of(name)]))
        return list(syntax.bound_names(self._body)).count(name) > explained.count(name)

    def _functions_in(self, value: ast.expr) -> list[Outcome]:
        if isinstance(value, ast.Lambda):
            return [ReturnedCallable(Shape(syntax.signature_of(value.args)), hands_on=True)]
        name = syntax.dotted(value)
        if name is None or self._is_reassigned(name):
            return [None]
        if found := self._definitions_of(name):
            return [self._offer(one) if isinstance(one, syntax.Function) else None for one in found]
        outside = self._release.resolver.reference(self._module, name).symbol
        return [
            ReturnedCallable(shape_of(outside.definition), hands_on=True)
            if outside and outside.kind == "function"
            else None
        ]

    def _constructors_in(self, value: ast.expr) -> list[Outcome]:
        name = syntax.dotted(value) or ""
        match self._definitions_of(name):
            case [ast.ClassDef(bases=[base, *_], decorator_list=[], body=members)] if self._is_the_target(base):
                return [None] if self._is_reassigned(name) else self._constructor_among(members)
        return [None]

    def _constructor_among(self, members: list[ast.stmt]) -> list[Outcome]:
        """The last statement that binds it counts, as after `@overload`s."""
        match [member for member in members if "__init__" in syntax.bound_names([member])]:
            case []:
                return []
            case [*_, ast.FunctionDef() as last] if set(decorator_names(last)) <= {"wraps"}:
                return [self._offer(last)]
        return [None]

    def _offer(self, function: syntax.Function) -> ReturnedCallable:
        definition = function_definition(function, list(map(_callee_in, function.decorator_list)))
        results = [one.value for one in syntax.walk_scope(function.body) if isinstance(one, ast.Return)]
        hands_on = any(isinstance(one, ast.Call) and syntax.dotted(one.func) == self._target for one in results)
        return ReturnedCallable(shape_of(definition), hands_on)


def _plain_body(node: ast.AST | None) -> list[ast.stmt]:
    """Empty unless a call gives what the body returns, which it does not for a coroutine or beneath a decorator."""
    if not isinstance(node, ast.FunctionDef) or set(decorator_names(node)) - {"staticmethod", "cache", "lru_cache"}:
        return []
    is_a_generator = any(isinstance(one, ast.Yield | ast.YieldFrom) for one in syntax.walk_scope(node.body))
    return [] if is_a_generator else node.body


def _unwrapped(value: ast.expr) -> ast.expr:
    """`wraps(original)(inner)` and `cache(inner)` keep the signature beneath them."""
    while isinstance(value, ast.Call) and value.args:
        if syntax.last_name(_callee_in(value.func)) not in _KEEP_THE_SIGNATURE:
            break
        value = value.args[0]
    return value


def _callee_in(decorator: ast.expr) -> str:
    """`a.b`, for both `a.b` and `a.b(options)`."""
    return syntax.dotted(decorator.func if isinstance(decorator, ast.Call) else decorator) or "?"


def absent_code(patch: Patch, release: Release) -> Iterator[Finding]:
    for key, reference in patch.keyed_references:
        answer = release.own_code(reference, patch)
        if key == "using":
            answer = _of_using_name(reference, answer, patch, release)
        if answer.state == "present" and reference.path:
            continue
        if error := _syntax_error(release.module_of(reference, patch), release):
            yield Finding("replacement-missing", f"`{reference.module}` cannot be imported: {error}", key=key)
        elif answer.state == "unresolved":
            yield Finding("unresolved", f"cannot tell whether `{reference}` exists: {answer.reason}", key=key)
        elif answer.state == "missing":
            advice = _advice_for_absent(reference, patch, release)
            yield Finding("replacement-missing", f"`{reference}` does not exist: {answer.reason}", advice, key)


def _of_using_name(reference: Reference, answer: Answer, patch: Patch, release: Release) -> Answer:
    """It need only be there, so it may come from a package whose source is not read."""
    module = release.module_of(reference, patch)
    if release.resolver.tree_of(module) is not None:
        is_imported = release.resolver.resolve(module, reference.path).state == "present"
        return Answer("present") if is_imported else answer
    if module.partition(".")[0] not in sys.stdlib_module_names:
        is_beside_manifest = (patch.manifest.parent / f"{module}.py").is_file()
        return answer if is_beside_manifest or module[0] == "." else unresolved(f"`{module}` is not installed here")
    try:
        pkgutil.resolve_name(f"{module}:{'.'.join(reference.path)}")  # Built into Python, so it has no source.
    except (ImportError, AttributeError) as error:
        return missing(str(error))
    return Answer("present")


def _advice_for_absent(reference: Reference, patch: Patch, release: Release) -> str:
    scope = release.resolver.scope(release.module_of(reference, patch))
    if scope is not None:
        return did_you_mean(reference.path[0], scope.names) if len(reference.path) == 1 else ""
    is_beside_manifest = (patch.manifest.parent / f"{reference.module}.py").is_file()
    if is_beside_manifest:
        return f"for the file beside the manifest, write `.{reference}`"
    return "" if reference.path else guess_colon(reference.module)


def mismatches(patch: Patch, target: Answer, release: Release) -> Iterator[Finding]:
    ours = release.own_code(patch.replacement, patch) if patch.replacement else Answer("present")
    if ours.state != "present":
        return
    related = release.place("target", target.symbol) + release.place("replacement", ours.symbol)
    for mismatch in _verdict(patch, target, ours, release):
        advice = _ADVICE_TO_RETURN if mismatch is signatures.RETURNS_NOTHING else _ADVICE.get(mismatch.code, "")
        key = "replacement" if patch.replacement else "value"
        yield Finding(mismatch.code, as_written(mismatch.message), advice, key, related=related)


def _verdict(patch: Patch, target: Answer, ours: Answer, release: Release) -> list[Problem]:
    """Either side may have several conditional definitions, and all pairs must agree."""
    pairs = product(target.symbols or [None], ours.symbols or [None])
    verdicts = [_compare(patch, theirs, mine, release) for theirs, mine in pairs]
    if len({frozenset(mismatch.code for mismatch in verdict) for verdict in verdicts}) == 1:
        return verdicts[0]
    example = next(verdict[0].message for verdict in verdicts if verdict)
    return [_undecided(f"it depends on which conditional definition runs; with one of them, {example}")]


def _compare(patch: Patch, theirs: Symbol | None, ours: Symbol | None, release: Release) -> list[Problem]:
    if ours and patch.action.receives_original and (mismatch := _as_receiver_of_target(patch, ours, release)):
        return [mismatch]
    if theirs is None or not patch.action.installs:
        return []
    if ours is None or ours.kind == "module" or _is_a_literal(ours, release):
        is_property = shape_of(theirs.definition).binding in ("property", "cached_property")
        return [signatures.NOT_CALLABLE] if theirs.kind in ("function", "class") and not is_property else []
    return list(_code_mismatches(patch, theirs, ours, release))


def _as_receiver_of_target(patch: Patch, ours: Symbol, release: Release) -> Problem | None:
    """For a `wrap` or a `call`, whose replacement is called with the target."""
    if ours.kind == "module" or _is_a_literal(ours, release):
        return Problem("kind-mismatch", f"`{patch.action}` calls the replacement, which cannot be called")
    if ours.kind != "function":
        return _undecided("the replacement is no plain function, so its signature is not known")
    signature = ours.definition.signature
    if any(signatures.mismatches(_ONE_ARGUMENT, Shape(signature), in_class=False)):
        message = f"`{patch.action}` passes one argument, the target, but the replacement takes {signature}"
        return Problem("signature-mismatch", message)
    if not patch.action.installs and shape_of(ours.definition).flavour != "plain":
        return signatures.NEVER_RUNS
    return signatures.RETURNS_NOTHING if patch.action.decorates and Decorator(ours, release).returns_nothing else None


def _is_a_literal(symbol: Symbol, release: Release) -> bool:
    """One that no function goes on to set with `global`."""
    node = statement_of(release.resolver.lines_of(symbol)) if symbol.kind == "value" else None
    match node:
        case ast.Assign(targets=[ast.Name()], value=value) | ast.AnnAssign(value=value) if isinstance(value, _LITERAL):
            return symbol.path[-1] not in syntax.declared_global(
                syntax.parse_shared(release.resolver.text(symbol.module))
            )
    return False


def _code_mismatches(patch: Patch, theirs: Symbol, ours: Symbol, release: Release) -> Iterator[Problem]:
    owner = owner_of(patch.target, release).symbol
    in_class = patch.target.key is None and owner is not None and owner.kind != "module"
    is_computed = theirs.kind == "external" or (theirs.kind == "value" and not _is_a_literal(theirs, release))
    if patch.action.decorates and Decorator(ours, release).may_return_nothing:
        yield _undecided("the decorator may end without returning anything")
    if theirs.kind == "function":
        yield from _function_mismatches(patch, theirs, ours, release, in_class=in_class)
    elif theirs.kind == "class" and patch.action.decorates:
        yield from _class_decorator_mismatches(theirs, ours, release)
    elif (theirs.kind, ours.kind) == ("class", "class"):
        yield from _class_mismatches(theirs, ours, release)
    elif (theirs.kind, ours.kind) == ("class", "value"):
        yield _undecided("the replacement is computed, so its members are not known")
    elif ours.kind == "function" and is_computed and not in_class:
        yield _undecided("the target is computed, or comes from a package whose source is not read")


def _function_mismatches(
    patch: Patch, theirs: Symbol, ours: Symbol, release: Release, *, in_class: bool
) -> Iterator[Problem]:
    wanted = shape_of(theirs.definition)
    if ours.kind != "function":
        if ours.kind != "class":
            yield _undecided("the replacement is computed, so its signature is not known")
        return
    offers = (
        Decorator(ours, release).functions()
        if patch.action.decorates
        else [ReturnedCallable(shape_of(ours.definition))]
    )
    for offer in offers:
        if offer is None:
            yield _undecided("the function that the decorator returns is computed")
        else:
            yield from signatures.mismatches(wanted, offer.shape, in_class=in_class, hands_on=offer.hands_on)


def _class_decorator_mismatches(theirs: Symbol, ours: Symbol, release: Release) -> Iterator[Problem]:
    """A subclass has all of the target's members, so only its constructor can fail to fit."""
    for offer in Decorator(ours, release).constructors():
        if offer is None:
            yield _undecided("the decorator returns neither the class nor a plain subclass of it")
        else:
            yield from _constructor_mismatches(theirs, offer.shape, release)


def _class_mismatches(theirs: Symbol, ours: Symbol, release: Release) -> Iterator[Problem]:
    classes = release.resolver.classes
    their_unknown, our_unknown = _unread_bases(theirs, release), _unread_bases(ours, release)
    lacking = signatures.missing_members(classes.names(theirs), classes.names(ours))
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
        yield from _constructor_mismatches(theirs, shape_of(offered.definition), release)


def _constructor_mismatches(theirs: Symbol, offered: Shape, release: Release) -> Iterator[Problem]:
    wanted = release.resolver.classes.member(theirs, "__init__").symbol
    if wanted and wanted.kind == "function":
        for mismatch in signatures.mismatches(shape_of(wanted.definition), offered, in_class=True):
            yield mismatch._replace(message=f"in `__init__`, {mismatch.message}")


def _unread_bases(cls: Symbol, release: Release) -> set[str]:
    return {ancestor.name for ancestor in release.resolver.classes.ancestors(cls) if ancestor.is_unknown}


def _undecided(reason: str) -> Problem:
    return Problem("unresolved", f"cannot tell whether the replacement fits: {reason}")


def _syntax_error(module: str, release: Release) -> str | None:
    try:
        syntax.parse(release.resolver.text(module))
    except syntax.UNPARSABLE as error:
        return f"{error.msg} on line {error.lineno}" if isinstance(error, SyntaxError) else type(error).__name__
    return None
