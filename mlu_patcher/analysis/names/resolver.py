"""What a name is, by Python's rules, from source alone. Where source cannot decide, the answer says so."""

import builtins
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from weakref import WeakValueDictionary

from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.names.classes import Classes
from mlu_patcher.analysis.names.outliner import outline_of, skimmed
from mlu_patcher.analysis.names.symbols import Answer, Definition, Scope, Symbol, missing, present, unresolved
from mlu_patcher.manifest.errors import Location
from mlu_patcher.pycode.imports import imports_that_run
from mlu_patcher.releases.trees import MAX_ANALYSED_BYTES, Folder, Tree

DOT_IN_FOLDER = "\u2024"  # In a module's name, for a set's folder such as `v0.11`.
# vLLM's build makes these, or makes them for some hardware only, so a tree without them proves nothing.
_MADE_BY_BUILD = re.compile(r"vllm\.(_\w*C(_\w+)?|_version|cumem_allocator|(vllm_flash_attn|third_party)\..*)")
_MODULE_DUNDERS = {"__name__", "__doc__", "__file__", "__path__", "__package__", "__spec__", "__loader__", "__dict__"}
_CIRCULAR = unresolved("its definition refers to itself")
_MAX_HOPS = 64
# Resolvers share what they have read: two releases have half of their files in common, and a patched one nearly all.
_SCOPES_IN_USE: WeakValueDictionary[tuple[str, ...], Scope] = WeakValueDictionary()


class Modules:
    """Finds a module's file, text and outline, and reads each only once."""

    def __init__(self, trees: Mapping[str, Tree], edited: Mapping[str, Callable[[], str]] | None = None) -> None:
        """`edited` gives the text of the modules that are not to be read as their files are."""
        self.trees = dict(trees)
        self._edited = {module: cache(read) for module, read in (edited or {}).items()}
        self._files: dict[str, str | None] = {}
        self._scopes: dict[str, Scope | None] = {}
        self._lines: dict[str, list[str]] = {}
        self._imported: dict[str, set[str]] = {}

    def forget(self, module: str) -> None:
        for known in (self._files, self._scopes, self._lines, self._imported):
            known.pop(module, None)

    def tree_of(self, module: str) -> Tree | None:
        return self.trees.get(module.partition(".")[0])

    def file_of(self, module: str) -> str | None:
        """The module's path in its tree."""
        if module not in self._files:
            tree, stem = self.tree_of(module), _stem(module)
            if tree is None:
                return None
            candidates = (f"{stem}/__init__.py", f"{stem}.py") if stem else ("__init__.py",)
            self._files[module] = next(filter(tree.has_file, candidates), None)
        return self._files[module]

    def exists(self, module: str) -> bool:
        tree, stem = self.tree_of(module), _stem(module)
        return bool(tree and (self.file_of(module) or tree.has_folder(stem) or tree.has_binary(stem)))

    def may_be_built(self, module: str) -> bool:
        return bool(_MADE_BY_BUILD.fullmatch(module))

    def package_of(self, module: str) -> str:
        """What the module's relative imports start from."""
        is_package = (self.file_of(module) or "__init__.py").rpartition("/")[2] == "__init__.py"
        return module if is_package else module.rpartition(".")[0]

    def scope(self, module: str) -> Scope | None:
        """The names that the module binds, or None if there is no such module in the trees."""
        if self._scopes.get(module) is None:
            self._scopes[module] = self._read_scope(module)
        return self._scopes[module]

    def text(self, module: str) -> str:
        tree, file = self.tree_of(module), self.file_of(module)
        if tree is None or file is None:
            return ""
        return self._edited[module]() if module in self._edited else tree.text(file)

    def lines_of(self, symbol: Symbol) -> list[str]:
        if symbol.module not in self._lines:
            self._lines[symbol.module] = self.text(symbol.module).split("\n")
        return self._lines[symbol.module][symbol.definition.first_line - 1 : symbol.definition.last_line]

    def imported_packages(self, module: str) -> set[str]:
        """The top-level packages that the module may import as it loads."""
        if module not in self._imported:
            imports = imports_that_run(skimmed(self.text(module)), self.package_of(module))
            self._imported[module] = {one.module.partition(".")[0] for one in imports}
        return self._imported[module]

    def location(self, module: str, line: int) -> Location:
        """Users' code is shown by its path on disk, and vLLM's by its path in the package."""
        tree, file = self.tree_of(module), self.file_of(module) or _stem(module)
        package = module.partition(".")[0]
        if isinstance(tree, Folder) and package != "vllm":
            return Location(tree.file(file), line)
        return Location(Path(package, file), line)

    def _read_scope(self, module: str) -> Scope | None:
        tree, file = self.tree_of(module), self.file_of(module)
        if tree is None or not self.exists(module):
            return None
        if file is None:
            return Scope({} if tree.has_folder(_stem(module)) else {"unknown": "it is a compiled module"})
        package = self.package_of(module)
        if module in self._edited:
            text = self.text(module)
            return Scope(remember(("skimmed", package, text), partial(outline_of, text, package, skims=True)))
        key = ("outline", package, tree.content_key(file))
        scope = _SCOPES_IN_USE.get(key) or Scope(remember(key, partial(_outline, tree, file, package)))
        return _SCOPES_IN_USE.setdefault(key, scope)


def module_name(path: str, package: str = "vllm") -> str:
    return f"{package}/{path}".removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _stem(module: str) -> str:
    """The module's path in its tree, with no suffix."""
    return module.partition(".")[2].replace(".", "/").replace(DOT_IN_FOLDER, ".")


def _outline(tree: Tree, file: str, package: str) -> object:
    text = tree.text(file)
    if len(text) > MAX_ANALYSED_BYTES:
        return {"unknown": "it is larger than 2 MiB", "is_unread": True}
    # `check` reads users' modules again, so their whole trees are wanted. vLLM's would only fill memory.
    return outline_of(text, package, skims=package.partition(".")[0] == "vllm")


class Resolver(Modules):
    """Follows a dotted name through imports, aliases and base classes to its definition."""

    def __init__(self, trees: Mapping[str, Tree], edited: Mapping[str, Callable[[], str]] | None = None) -> None:
        super().__init__(trees, edited)
        self.served: dict[str, str] = {}  # The modules that stand in for others, by the name of those.
        self.classes = Classes(self)
        self._answers: dict[tuple[str, str], Answer] = {}
        self._asking: list[tuple[str, str]] = []

    def include(self, package: str, tree: Tree) -> None:
        """Read one more package's source, so that its names are no longer external."""
        if package not in self.trees:
            self.trees[package] = tree
            self.forget(package)

    def forget(self, module: str) -> None:
        """For a module that has just been added or drafted."""
        super().forget(module)
        self._answers.clear()
        self.classes = Classes(self)

    def module(self, name: str) -> Answer:
        name = self._serving(name)
        if self.tree_of(name) is None:
            return present(Symbol(name, (), Definition("external", name)))
        if self.exists(name):
            return present(Symbol(name, (), Definition("module", name)))
        if any(served.startswith(f"{name}.") for served in self.served):
            return present(Symbol(name, (), Definition("module", name)))  # An empty package is made for it.
        if self.may_be_built(name):
            return unresolved(f"`{name}` may be made when vLLM is built")
        return missing(f"there is no module `{name}`")

    def resolve(self, module: str, path: Sequence[str]) -> Answer:
        """What importing the module and getting each attribute in turn would give."""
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
        symbol = Symbol(module, (*owner, definition.name), definition)
        if definition.kind not in ("import", "alias"):
            return present(symbol)
        answer = self.reference(module, definition.refers)
        if definition.kind == "import":
            return answer
        if answer.state != "present" or any(original.kind == "value" for original in answer.symbols):
            return present(symbol._replace(definition=definition._replace(kind="value", refers="")))
        return present(*(_decorated(original, definition.decorators) for original in answer.symbols))

    def alternatives(self, scope: Scope, name: str, module: str, owner: tuple[str, ...]) -> Answer:
        """A name that the scope binds, perhaps in several ways."""
        answers = [self.follow(module, owner, definition) for definition in scope.get(name)]
        # An import that fails has its fallback among the others.
        usable = [answer for answer in answers if answer.state != "missing"]
        if not usable:
            return answers[0]
        if len(usable) == 1 or all(answer.state != "present" for answer in usable):
            return usable[0]
        return Answer("present", _all_symbols(usable), _first_reason(usable))

    def _serving(self, name: str) -> str:
        """A package that stands in for another brings its submodules, and leaves the others in place."""
        parent, _, child = name.rpartition(".")
        if name in self.served or not self.served or not parent:
            return self.served.get(name, name)
        own = f"{self._serving(parent)}.{child}"
        return own if self.exists(own) else name

    def _member_of(self, owner: Symbol, name: str) -> Answer:
        if owner.kind == "module":
            return self._once((owner.module, name), lambda: self._in_module(owner.module, name))
        if owner.kind == "class":
            # The line tells apart the classes that the branches of an `if` define under one name.
            question = (f"{owner} {owner.definition.first_line}", name)
            return self._once(question, lambda: self.classes.member(owner, name))
        if owner.kind == "external":
            return present(Symbol(owner.module, (*owner.path, name), Definition("external", name)))
        if owner.kind == "function" and self._is_surely_absent_from_function(owner, name):
            return missing(f"`{owner.path[-1]}` is a function, and has no `{name}`")
        return self._member_of_object(owner, name)

    def _is_surely_absent_from_function(self, function: Symbol, name: str) -> bool:
        """A decorator may return any object, and the module may set attributes on a function."""
        if function.definition.decorators or name in dir(FunctionType):
            return False
        own_name = re.escape(function.path[-1])
        return not re.search(rf"\b{own_name}\.{re.escape(name)}\b|setattr\(\s*{own_name}\b", self.text(function.module))

    def _member_of_object(self, owner: Symbol, name: str) -> Answer:
        """An object that is made by calling a class has at least that class's members."""
        if owner.definition.refers:
            question = (f"{owner} {owner.definition.first_line}", "()")  # `x = x.copy()` leads back to itself.
            maker = self._once(question, lambda: self.reference(owner.module, owner.definition.refers)).symbol
            if maker and maker.kind == "class":
                found = self.classes.member(maker, name)
                if found.state == "present":
                    return found
        return unresolved(f"`{owner}` is an object, and only a running vLLM knows its attributes")

    def _once(self, question: tuple[str, str], answer: Callable[[], Answer]) -> Answer:
        """Work out each answer once, and notice a question that leads back to itself."""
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
        scope = self.scope(module) or Scope({})
        bound_at = max((definition.first_line for definition in scope.get(name)), default=0)
        starred = self._from_stars(scope, name, after=bound_at)
        if starred and (starred.state == "present" or not bound_at):
            return starred
        if bound_at:
            return self._bound_name(module, scope, name)
        return self._unbound_name(module, scope, name)

    def _bound_name(self, module: str, scope: Scope, name: str) -> Answer:
        answer = self.alternatives(scope, name, module, ())
        if answer is _CIRCULAR:  # As `from . import submodule` seems to be.
            submodule = self.module(f"{module}.{name}")
            if submodule.state != "missing":
                return submodule
        if name in scope.conditional and answer.state == "present":
            return Answer("unresolved", answer.symbols, f"`{module}` defines `{name}` only under a condition")
        return answer

    def _unbound_name(self, module: str, scope: Scope, name: str) -> Answer:
        """A name that no statement of the module binds."""
        if name in _MODULE_DUNDERS:
            return present(Symbol(module, (name,), Definition("value", name)))
        if name in scope.lazy:
            return self._lazily(module, name, scope.lazy[name])
        submodule = self.module(f"{module}.{name}")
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
        """What the star imports below the line `after` make of a name. The last that surely binds it wins."""
        undecided = None
        for origin, line, always_runs in reversed(scope.stars):
            if line < after:
                break
            answer = self._star_export(origin, name)
            if answer is None:
                continue
            if answer.state == "present" and always_runs:
                return answer
            undecided = unresolved(f"`{name}` may come from `from {origin} import *`")
        return undecided

    def _star_export(self, origin: str, name: str) -> Answer | None:
        """What `from origin import *` binds the name to. None if it surely does not bind it."""
        scope = self.scope(origin)
        if scope is None:
            return unresolved(f"the source of `{origin}` is not read")
        is_exported = _is_exported(scope, name)
        if is_exported is False:
            return None
        answer = self.resolve(origin, [name])
        if answer.state == "missing" or answer is _CIRCULAR or _is_unlisted_submodule(scope, name, answer):
            return None
        return answer if is_exported else unresolved(f"the `__all__` of `{origin}` is computed")


def _is_exported(scope: Scope, name: str) -> bool | None:
    """Whether a star import would take this name. None if `__all__` is computed."""
    listings = scope.get("__all__")
    if not listings:
        return not name.startswith("_")
    if len(listings) > 1 or listings[0].items is None:
        return None
    return name in listings[0].items


def _is_unlisted_submodule(scope: Scope, name: str, answer: Answer) -> bool:
    """A star import loads a package's submodules only if `__all__` names them."""
    if name in scope.names or "__all__" in scope.names:
        return False
    return answer.symbol is not None and answer.symbol.kind == "module"


def _decorated(symbol: Symbol, decorators: list[str]) -> Symbol:
    definition = symbol.definition
    return symbol._replace(definition=definition._replace(decorators=decorators + definition.decorators))


def _all_symbols(answers: list[Answer]) -> tuple[Symbol, ...]:
    return tuple(symbol for answer in answers for symbol in answer.symbols)


def _first_reason(answers: list[Answer]) -> str:
    return next((answer.reason for answer in answers if answer.reason), "")


def _agree(answers: list[Answer], what: str) -> Answer:
    """One answer for all the things that a conditional name may be."""
    if len(answers) == 1:
        return answers[0]
    if len({answer.state for answer in answers}) > 1:
        return unresolved(f"{what} depends on which of several conditional definitions runs")
    return answers[0]._replace(symbols=_all_symbols(answers))
