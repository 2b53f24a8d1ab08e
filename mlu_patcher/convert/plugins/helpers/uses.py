"""The sites that go through a helper of the plugin's: a function, a decorator or a base class."""

import ast
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from mlu_patcher.convert.plugins.helpers.follower import Follower
from mlu_patcher.convert.plugins.helpers.objects import (
    Class,
    Effect,
    Function,
    HelperScope,
    Objects,
    Outside,
    Raised,
    expression_of,
    function_of,
)
from mlu_patcher.convert.plugins.lookup import Defined, Definitions, Lookup
from mlu_patcher.convert.plugins.plugin import Context, Unconvertible, words_in
from mlu_patcher.convert.plugins.sites import Site
from mlu_patcher.pycode import syntax


def helper_sites(node: ast.stmt, context: Context, definitions: Definitions, lookup: Lookup) -> Iterator[Site]:
    uses = _Uses(node, context, definitions, lookup)
    if isinstance(node, syntax.Defining):
        yield from uses.of_definition(node)
    else:
        yield from uses.of_calls()


class _Uses:
    """Those in one statement."""

    def __init__(self, statement: ast.stmt, context: Context, definitions: Definitions, lookup: Lookup) -> None:
        self.statement, self.context, self.definitions, self.lookup = statement, context, definitions, lookup

    def of_calls(self) -> Iterator[Site]:
        for call in ast.walk(self.statement):
            if isinstance(call, ast.Call) and self._is_use(call):
                if isinstance(self.statement, ast.Expr) and self.statement.value is call:
                    yield from self._sites(call, None, partial(Follower.use, node=call))
                else:
                    yield self._left(call, None, "that is part of a larger statement")
                return

    def of_definition(self, node: syntax.Defining) -> Iterator[Site]:
        if isinstance(node, ast.ClassDef) and (base := self._patching_base(node, self.context)):
            yield from self._of_base(node, base)
        uses = [self._is_use(decorator, is_decorator=True) for decorator in node.decorator_list]
        for position, decorator in reversed(list(enumerate(node.decorator_list))):
            if not uses[position]:
                continue
            if all(uses[:position]):
                yield from self._of_decorator(node, decorator, sum(uses))
            else:
                yield self._left(decorator, decorator, "another decorator changes the result")

    def _of_base(self, node: ast.ClassDef, base: ast.expr) -> Iterator[Site]:
        found, name = Defined(self.context.unit.module, node), ast.Name(node.name, ast.Load())
        for site in self._sites(base, base, lambda follower: follower.made_by(found, name, is_new=True)):
            yield replace(site, donor=node if site.obstacle else None)

    def _of_decorator(self, node: syntax.Defining, decorator: ast.expr, patching: int) -> Iterator[Site]:
        module, name = self.context.unit.module, ast.Name(node.name, ast.Load())

        def decorate(follower: Follower) -> None:
            if isinstance(node, ast.ClassDef):
                decorated = follower.made_by(Defined(module, node), name)
            else:
                decorated = function_of(node, HelperScope(module), name, ignored=patching)
            result = follower.call(follower.use(decorator), [decorated], {})
            if result is not decorated and (patching != 1 or self._is_used(node.name)):
                raise Unconvertible(f"it gives `{node.name}` another meaning")

        yield from self._sites(decorator, decorator, decorate)

    def _is_use(self, node: ast.expr, *, is_decorator: bool = False) -> bool:
        """Whether it hands something of vLLM's to code of the plugin's that may patch it."""
        helper = self.definitions.behind(node, self.context)
        if helper is None or "apply_hijack" in words_in(node):
            return False
        parts = list(_arguments(node))
        # A decorator that only notes a name in vLLM is there for other code to patch it.
        if is_decorator and any((self.context.text(part) or "").startswith("vllm.") for part in parts):
            return True
        if not self.definitions.may_patch(helper):
            return False
        classes = [helper, *filter(None, (self.definitions.at(part, self.context) for part in parts))]
        return any(map(self.context.is_vllms, parts)) or any(map(self._is_donor, classes))

    def _is_donor(self, found: Defined) -> bool:
        if not isinstance(found.node, ast.ClassDef):
            return False
        return self._patching_base(found.node, Context.at_top_of(found.module)) is not None

    def _patching_base(self, node: ast.ClassDef, context: Context) -> ast.expr | None:
        """A base that may patch, if the class names something of vLLM's: in `Base[X]`, a keyword or a member."""
        named = [keyword.value for keyword in node.keywords]
        for base in node.bases:
            helper = self.definitions.behind(base, context)
            if helper and self.definitions.copies_members(helper):
                members = [member.value for member in node.body if isinstance(member, ast.Assign)]
                if any(map(context.is_vllms, [*_arguments(base), *named, *members])):
                    return base
        return None

    def _sites(self, use: ast.expr, part: ast.expr | None, follow: Callable[[Follower], object]) -> list[Site]:
        objects = Objects(self.lookup)
        follower = Follower(self.context, self.definitions, objects)
        try:
            follow(follower)
            if not objects.effects:
                raise Unconvertible("source does not show when that applies it")
            self._require_private_records(follower)
            self._require_no_other_methods(follower)
            donor = next((one for one in follower.classes if one is not self.statement), None)
            looks_first = objects.has_looked or bool(objects.records)
            blank = Site(self.statement, self.context.snapshot(), "", part=part, donor=donor, looks_first=looks_first)
            helpers = tuple(node for _, node in follower.followed if isinstance(node, ast.FunctionDef))
            helpers = tuple(node for node in helpers if node.name != "__init__")
            return self._of_effects(objects.effects, replace(blank, helpers=helpers))
        except Unconvertible as reason:
            return [self._left(use, part, str(reason))]
        except Raised as error:
            return [self._left(use, part, f"that would raise {error.kind} on this vLLM")]
        except (TypeError, ValueError, LookupError, AttributeError, StopIteration, RecursionError):
            # Python's own operations were applied to a stand-in for an object.
            return [self._left(use, part, "it computes with objects that source does not show")]

    def _of_effects(self, effects: list[Effect], blank: Site) -> list[Site]:
        patched = {Outside(f"{effect.owner}.{effect.name}") for effect in effects}
        kept = {effect.value for effect in effects if isinstance(effect.value, Outside)} & patched
        sites = []
        for effect in effects:
            site = _site_of(effect, blank)
            if isinstance(effect.value, Outside) and effect.value in kept:
                site = replace(site, value=self._calling(site.value, effect.value))
            sites.append(replace(site, keeps_original=Outside(f"{effect.owner}.{effect.name}") in kept))
        return sites

    def _calling(self, saved: ast.expr | None, original: Outside) -> ast.expr:
        """For `_old = Target.method` in a donor class. The runtime keeps that member pointing at the original."""
        is_method = Objects(self.lookup).kind_of(original) in ("FunctionType", "callable")
        if not is_method or not isinstance(saved, ast.Attribute) or self.context.full_name(saved) == original.name:
            raise Unconvertible(f"it keeps the old `{original.name}` under another name")
        return ast.parse(f"lambda *args, **kwargs: {ast.unparse(saved)}(*args, **kwargs)", mode="eval").body

    def _require_private_records(self, follower: Follower) -> None:
        """A manifest keeps none of the helper's notes, so nothing else may read them."""
        if not follower.objects.records:
            return
        nested = {node for module, _ in follower.followed for node, around in module.functions.items() if around}
        code = {node for _, node in follower.followed if node not in nested and not isinstance(node, ast.Lambda)}
        queue = deque(follower.followed)
        while queue:
            module, node = queue.popleft()
            for word in words_in(node):
                used = module.definitions.get(word)
                if isinstance(used, ast.FunctionDef) and used not in code:
                    code.add(used)
                    queue.append((module, used))
        classes = [node for node in follower.classes if any(member in code for member in node.body)]
        whole = [*classes, *(node for node in code if not any(node in one.body for one in classes))]
        for record in sorted(follower.objects.records):
            if not self.definitions.is_private_to(record, whole):
                raise Unconvertible(f"other code uses `{record}`, which that keeps")

    def _require_no_other_methods(self, follower: Follower) -> None:
        """Another method that uses the instance's attributes could switch it off, or undo what it did."""
        followed = {node for _, node in follower.followed}
        methods = [one for node in follower.instantiated for one in node.body if isinstance(one, syntax.Function)]
        for method in methods:
            has_a_say = method not in followed and not follower.objects.records.isdisjoint(words_in(method))
            is_called = method.name.startswith("__") or not self.definitions.is_private_to(method.name, [method])
            if has_a_say and is_called:
                raise Unconvertible(f"`{method.name}` uses what that keeps")

    def _is_used(self, name: str) -> bool:
        module = self.context.unit.module
        is_read_here = any(name in scope.reads for scope in module.scopes.values())
        return is_read_here or any(self.definitions.project.users_of(module.file, name))

    def _left(self, use: ast.expr, part: ast.expr | None, reason: str) -> Site:
        may_patch = tuple(self._possible_targets(use))
        while isinstance(use, ast.Call | ast.Subscript):
            use = use.func if isinstance(use, ast.Call) else use.value
        obstacle = f"it patches through `{ast.unparse(use)}`, and {reason}"
        return Site(self.statement, self.context, "vllm", obstacle=obstacle, part=part, may_patch=may_patch)

    def _possible_targets(self, use: ast.expr) -> Iterator[str]:
        """Each thing of vLLM's that the use names, alone and with each name that it or its helper spells out."""
        arguments, helper = list(_arguments(use)), self.definitions.behind(use, self.context)
        defined = [self.statement] if isinstance(self.statement, syntax.Defining) else []
        members = [one for node in defined if isinstance(node, ast.ClassDef) for one in node.body]
        names = {*filter(None, map(self.context.text, arguments)), *syntax.bound_names([*defined, *members])}
        for node in ast.walk(helper.node) if helper else ():
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                names.add(node.attr)
            elif isinstance(node, ast.Call) and syntax.dotted(node.func) == "setattr":
                names.update(filter(None, map(syntax.text_of, node.args[1:2])))
        for argument in filter(self.context.is_vllms, arguments):
            owner = (self.context.text(argument) or self.context.full_name(argument) or "").replace(":", ".")
            yield owner
            yield from (f"{owner}.{name}" for name in sorted(names) if name.isidentifier())


def _site_of(effect: Effect, blank: Site) -> Site:
    if effect.name is None:
        stand_in = effect.value.name if isinstance(effect.value, Outside) else None
        if (expression := expression_of(effect.value)) and not stand_in:
            stand_in = blank.context.full_name(expression)
        if not stand_in:
            raise Unconvertible("it replaces a module with one that is computed")
        return replace(blank, owner=effect.owner, stand_in=stand_in)
    value = expression_of(effect.value)
    if value is None:
        is_its_own = isinstance(effect.value, Function | Class)
        raise Unconvertible("it installs code of its own" if is_its_own else f"it computes the new `{effect.name}`")
    return replace(blank, owner=effect.owner, name=effect.name, value=value)


def _arguments(node: ast.expr) -> Iterator[ast.expr]:
    """Those of all the calls and subscripts in `a[b].c(d)(e)`."""
    while isinstance(node, ast.Call | ast.Subscript | ast.Attribute):
        if isinstance(node, ast.Call):
            yield from node.args
            yield from (keyword.value for keyword in node.keywords)
        elif isinstance(node, ast.Subscript):
            yield node.slice
        node = node.func if isinstance(node, ast.Call) else node.value
