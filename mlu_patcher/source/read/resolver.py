"""What a name is, by Python's rules, from source alone. Where source cannot decide, the answer says so."""

import builtins
from collections.abc import Callable, Mapping, Sequence

from mlu_patcher.source.read.classes import Classes
from mlu_patcher.source.read.modules import Modules
from mlu_patcher.source.read.outline import Definition, Scope
from mlu_patcher.source.read.symbols import Answer, Symbol, missing, present, unresolved
from mlu_patcher.source.trees import Tree

_MODULE_DUNDERS = {"__name__", "__doc__", "__file__", "__path__", "__package__", "__spec__", "__loader__", "__dict__"}
_CIRCULAR = unresolved("its definition refers to itself")
_MAX_HOPS = 64


class Resolver(Modules):
    def __init__(self, trees: Mapping[str, Tree]) -> None:
        super().__init__(trees)
        self.classes = Classes(self)
        self._answers: dict[tuple[str, str], Answer] = {}
        self._asking: list[tuple[str, str]] = []

    def include(self, package: str, tree: Tree) -> None:
        if package not in self.trees:
            self.trees[package] = tree
            self.forget(package)

    def forget(self, module: str) -> None:
        """For a module that has just been added or drafted."""
        super().forget(module)
        self._answers.clear()
        self.classes = Classes(self)

    def module(self, name: str) -> Answer:
        if self.tree_of(name) is None:
            return present(Symbol(name, (), Definition("external", name)))
        if self.exists(name):
            return present(Symbol(name, (), Definition("module", name)))
        if self.may_be_built(name):
            return unresolved(f"`{name}` may be made when vLLM is built")
        return missing(f"there is no module `{name}`")

    def resolve(self, module: str, path: Sequence[str]) -> Answer:
        answer = self.module(module)
        for name in path:
            answer = self.member(answer, name)
        return answer

    def member(self, owner: Answer, name: str) -> Answer:
        if owner.state != "present":
            return owner
        answer = _agree([self._member_of(symbol, name) for symbol in owner.symbols], f"`{name}`")
        return answer._replace(reason=owner.reason) if owner.reason and answer.state == "present" else answer

    def reference(self, module: str, reference: str) -> Answer:
        """Resolve a reference from an outline, as the code of `module` sees it."""
        origin, colon, path = reference.rpartition(":")
        if colon:
            return self.resolve(origin, path.split(".") if path else [])
        root = path.partition(".")[0]
        if root == "?":
            return unresolved("it is computed")
        scope = self.scope(module)
        is_builtin = hasattr(builtins, root) and scope is not None and root not in scope.names
        return self.resolve("builtins" if is_builtin else module, path.split("."))

    def follow(self, module: str, owner: tuple[str, ...], definition: Definition) -> Answer:
        """Through imports and aliases, to what is really defined."""
        if definition.kind == "module":
            return self.module(definition.refers)
        here = Symbol(module, (*owner, definition.name), definition)
        if definition.kind not in ("import", "alias"):
            return present(here)
        answer = self.reference(module, definition.refers)
        if definition.kind == "import":
            return answer
        if answer.state != "present" or any(symbol.kind == "value" for symbol in answer.symbols):
            return present(here._replace(definition=definition._replace(kind="value", refers="")))
        decorated = [
            s.definition._replace(decorators=definition.decorators + s.definition.decorators) for s in answer.symbols
        ]
        return present(*(s._replace(definition=d) for s, d in zip(answer.symbols, decorated, strict=True)))

    def alternatives(self, scope: Scope, name: str, module: str, owner: tuple[str, ...]) -> Answer:
        """A name that the scope binds, perhaps in several ways."""
        answers = [self.follow(module, owner, definition) for definition in scope.get(name)]
        usable = [
            answer for answer in answers if answer.state != "missing"
        ] or answers  # A failed import has a fallback.
        if len(usable) > 1 and any(answer.state == "present" for answer in usable):
            doubt = next((answer.reason for answer in usable if answer.reason), "")
            return Answer("present", tuple(symbol for answer in usable for symbol in answer.symbols), doubt)
        return usable[0]

    def _member_of(self, owner: Symbol, name: str) -> Answer:
        if owner.kind == "module":
            return self._once((owner.module, name), lambda: self._in_module(owner.module, name))
        if owner.kind == "class":
            return self._once(
                (str(owner) + str(owner.definition.first_line), name), lambda: self.classes.member(owner, name)
            )
        if owner.kind == "external":
            return present(Symbol(owner.module, (*owner.path, name), Definition("external", name)))
        maker = self.reference(owner.module, owner.definition.refers).symbol if owner.definition.refers else None
        if maker and maker.kind == "class" and (found := self.classes.member(maker, name)).state == "present":
            return found
        return unresolved(f"`{owner}` is an object, and only a running vLLM knows its attributes")

    def _once(self, question: tuple[str, str], answer: Callable[[], Answer]) -> Answer:
        if question in self._asking or len(self._asking) > _MAX_HOPS:
            return _CIRCULAR
        if question not in self._answers:
            self._asking.append(question)
            try:
                self._answers[question] = answer()
            finally:
                self._asking.pop()
        return self._answers[question]

    def _in_module(self, module: str, name: str) -> Answer:
        scope = self.scope(module)
        assert scope is not None
        bound_at = max((definition.first_line for definition in scope.get(name)), default=0)
        starred = self._from_stars(scope, name, after=bound_at)
        if starred and (starred.state == "present" or not bound_at):
            return starred
        submodule = self.module(f"{module}.{name}")
        if bound_at:
            answer = self.alternatives(scope, name, module, ())
            if answer is _CIRCULAR and submodule.state != "missing":  # `from . import submodule`
                return submodule
            if name in scope.conditional and answer.state == "present":
                return Answer("unresolved", answer.symbols, f"`{module}` defines `{name}` only under a condition")
            return answer
        if name in _MODULE_DUNDERS:
            return present(Symbol(module, (name,), Definition("value", name)))
        if name in scope.lazy:
            return self._lazily(module, name, scope.lazy[name])
        if submodule.state != "missing":
            return submodule
        if scope.unknown:
            return unresolved(f"`{module}` does not define `{name}` in plain sight, and {scope.unknown}")
        return missing(f"`{module}` has no `{name}`")

    def _lazily(self, module: str, name: str, reference: str | None) -> Answer:
        if reference is None:
            return present(Symbol(module, (name,), Definition("value", name, flags=["lazy"])))
        answer = self.reference(module, reference)
        return answer if answer.state == "present" else unresolved(f"`{module}` makes `{name}` in its `__getattr__`")

    def _from_stars(self, scope: Scope, name: str, after: int) -> Answer | None:
        doubt = None
        for origin, line, always in reversed(scope.stars):
            if line < after:
                break
            theirs = self.scope(origin)
            if theirs is None:
                doubt = unresolved(f"`{name}` may come from `from {origin} import *`")
                continue
            listed = theirs.get("__all__")
            exported = listed[0].items if len(listed) == 1 else None
            if name not in exported if exported is not None else name.startswith("_") and not listed:
                continue
            answer = self.resolve(origin, [name])
            is_submodule = name not in theirs.names and answer.symbol and answer.symbol.kind == "module"
            if answer.state == "missing" or answer is _CIRCULAR or (is_submodule and not listed):
                continue
            if answer.state == "present" and always and (exported is not None or not listed):
                return answer
            doubt = unresolved(f"`{name}` may come from `from {origin} import *`")
        return doubt


def _agree(answers: list[Answer], what: str) -> Answer:
    if len(answers) == 1:
        return answers[0]
    if len({answer.state for answer in answers}) > 1:
        return unresolved(f"{what} depends on which of several conditional definitions runs")
    return answers[0]._replace(symbols=tuple(symbol for answer in answers for symbol in answer.symbols))
