"""A plugin's modules, which are read but never run, and what is known at one point of their code."""

import ast
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.files.version_tests import meanings
from mlu_patcher.analysis.import_effects import aliases_of
from mlu_patcher.analysis.loading import with_code_at
from mlu_patcher.analysis.project import Project
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import Editor
from mlu_patcher.pycode.imports import Origin, origins_in
from mlu_patcher.pycode.scopes import LexicalScope
from mlu_patcher.pycode.syntax import dotted, text_of
from mlu_patcher.writing.changes import Changes

COMPUTED = "?"  # In a dotted name, a part that only running the plugin would tell.
SOME_MODULE = f"vllm.{COMPUTED}"


@dataclass(eq=False)
class Module:
    """One file of the plugin with its syntax tree, which `editor` holds."""

    file: PythonFile
    editor: Editor
    is_test: bool

    def __post_init__(self) -> None:
        self.name, self.path, self.root, self.tree = self.file.module, self.file.path, self.file.root, self.editor.tree
        self.package = "" if self.root == self.path else self.file.package
        self.set_from_outside: set[str] = set()  # The names that the plugin sets as attributes of this module.

    @cached_property
    def scopes(self) -> dict[ast.AST, LexicalScope]:
        """Its own scope and those inside it, by their nodes."""
        return {scope.node: scope for scope in LexicalScope(self.tree).walk()}

    @cached_property
    def meanings(self) -> dict[str, ast.expr]:
        return {name: value for name, value in meanings(self.scopes[self.tree]).items() if name not in self.variables}

    @property
    def variables(self) -> set[str]:
        """Names that functions or other modules rebind, so that they have no one value."""
        return self.scopes[self.tree].assigned_globals | self.set_from_outside

    @cached_property
    def bindings(self) -> Counter[str]:
        """How often the module binds each name."""
        return Counter({name: len(nodes) for name, nodes in self.scopes[self.tree].bindings.items()})

    def is_rebound_after(self, name: str, line: int) -> bool:
        return self.bindings[name] > 1 and getattr(self.scopes[self.tree].bindings[name][-1], "lineno", 0) > line

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return list(ast.walk(self.tree))

    @cached_property
    def mentions(self) -> Counter[str]:
        return words_in(self.nodes)

    @cached_property
    def top_level_imports(self) -> list[tuple[str, Origin]]:
        return [pair for node in self.top_level_import_statements for pair in origins_in(node, self.package)]

    @cached_property
    def top_level_import_statements(self) -> list[ast.Import | ast.ImportFrom]:
        return [node for node in syntax.walk_scope(self.tree.body) if isinstance(node, ast.Import | ast.ImportFrom)]

    @cached_property
    def import_statements(self) -> list[ast.Import | ast.ImportFrom]:
        return [node for node in self.nodes if isinstance(node, ast.Import | ast.ImportFrom)]

    @cached_property
    def for_types_only(self) -> set[str]:
        """The names that it imports only for type checkers."""
        branches = [node for node in self.tree.body if isinstance(node, ast.If)]
        hidden = [node.body for node in branches if syntax.fixed_truth(node.test) is False]
        counts = Counter(name for body in hidden for name in syntax.bound_names(body))
        return {name for name, count in counts.items() if self.bindings[name] == count}

    @cached_property
    def sure_imports(self) -> list[str]:
        """The full names of the imports that are under no condition."""
        return [origin.full_name for node in self.tree.body for _, origin in origins_in(node, self.package)]

    @cached_property
    def origins(self) -> dict[str, Origin]:
        """Where each imported name comes from. Of several imports, the first."""
        return dict(reversed(self.top_level_imports))

    @cached_property
    def aliases(self) -> dict[str, str]:
        """The full name of all that it imports, in its functions too. The top level has the last word."""
        anywhere = (pair for node in self.import_statements for pair in origins_in(node, self.package))
        return aliases_of([*anywhere, *self.origins.items()])

    def where(self, node: ast.stmt | ast.expr) -> str:
        return f"{short_path(self.path)}:{node.lineno}"

    @cached_property
    def imported_anew(self) -> set[str]:
        """The names that one import binds and a later one binds to something else, under no condition."""
        pairs = {pair for node in self.tree.body for pair in origins_in(node, self.package)}
        counts = Counter(name for name, origin in pairs if name not in ("*", origin.package))
        return {name for name, count in counts.items() if count > 1}

    @cached_property
    def ambiguous_names(self) -> set[str]:
        """The imported names that another import, or a definition, may bind to something else."""
        counts = Counter(name for name, _ in set(self.top_level_imports))
        counts.update(node.name for node in syntax.walk_scope(self.tree.body) if isinstance(node, syntax.Defining))
        return {name for name, count in counts.items() if count > 1}

    @cached_property
    def stars(self) -> list[str]:
        """The modules that it imports everything from."""
        return [origin.module for alias, origin in self.top_level_imports if alias == "*"]

    @cached_property
    def definitions(self) -> dict[str, syntax.Defining]:
        """Its functions and classes whose name has one meaning."""
        nodes = (node for node in syntax.walk_scope(self.tree.body) if isinstance(node, syntax.Defining))
        return {node.name: node for node in nodes if self.bindings[node.name] == 1}

    @cached_property
    def assigned(self) -> dict[str, ast.expr]:
        """The values of its variables that the top level assigns once."""
        values = {}
        for node in self.tree.body:
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                if isinstance(target, ast.Name) and self.bindings[target.id] == 1:
                    values[target.id] = node.value
        return values

    @cached_property
    def functions(self) -> dict[syntax.Function, syntax.Function | None]:
        """Every function and method, with the function that it is nested in."""
        return {node: _function_around(one) for node, one in self.scopes.items() if isinstance(node, syntax.Function)}

    def defaults_at(self, name: ast.expr | None) -> list[ast.expr]:
        """The defaults of the function that an expression names."""
        function = self.definitions.get(getattr(name, "id", ""))
        if not isinstance(function, syntax.Function):
            return []
        return [*function.args.defaults, *filter(None, function.args.kw_defaults)]

    @cached_property
    def methods(self) -> dict[ast.stmt, ast.ClassDef]:
        return {member: node for node in self.scopes if isinstance(node, ast.ClassDef) for member in node.body}

    @cached_property
    def generators(self) -> set[syntax.Function]:
        yields = ast.Yield | ast.YieldFrom
        candidates = self.functions if "yield" in self.editor.text else ()
        return {one for one in candidates if any(isinstance(node, yields) for node in syntax.walk_scope(one.body))}


def _function_around(scope: LexicalScope) -> syntax.Function | None:
    if scope.parent is None:
        return None
    return scope.parent.node if isinstance(scope.parent.node, syntax.Function) else _function_around(scope.parent)


def words_in(nodes: Iterable[ast.AST]) -> Counter[str]:
    """How often code reads each name, and uses each attribute and each string that could be a name."""
    words = []
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            words.append(node.id)
        elif isinstance(node, ast.Attribute):
            words.append(node.attr)
        elif (text := syntax.text_of(node)) and " " not in text:
            words.append(text)
    return Counter(words)


@dataclass(frozen=True)
class UnconvertedSite:
    """A site that stays as it is."""

    file: Path
    line: int
    reason: str


def read_plugin(
    sources: Sequence[Path], project: Project, changes: Changes
) -> tuple[Project, dict[str, Module], list[UnconvertedSite]]:
    """The project with the plugin's code, the modules by name, and the files that cannot be read."""
    for source in sources:
        if not source.exists():
            raise PatchError(f"{source} does not exist")
    project = with_code_at(project, [source.resolve() for source in sources])
    modules: dict[str, Module] = {}
    unread = []
    for source in sources:
        folder = source.resolve()
        files = [file for file in project.checked if file.path.is_relative_to(folder) and file.path.suffix == ".py"]
        if not files:
            raise PatchError(f"{source} holds no Python source")
        for file in sorted(files, key=_packages_first):
            is_test = bool({"test", "tests"} & set(file.path.relative_to(folder).parts))
            try:
                if file.unreadable:
                    raise PatchError(file.unreadable)
                module = Module(file, Editor(changes.read(file.path)), is_test)
            except (PatchError, *syntax.UNPARSABLE) as error:
                line = getattr(error, "lineno", None) or 1
                unread.append(UnconvertedSite(file.path, line, f"the file cannot be read: {error}"))
            else:
                is_taken = file.module in modules and modules[file.module].path != file.path
                modules[str(file.path) if is_taken else file.module] = module
    for module in (one for one in modules.values() if not one.is_test):
        for owner, name in _attributes_set_by(module):
            if owner in modules:
                modules[owner].set_from_outside.add(name)
    return project, modules, unread


def _attributes_set_by(module: Module) -> Iterator[tuple[str, str]]:
    """Those of what it imports, each as the full name of the owner and its own name."""
    for node in module.nodes:
        if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
            owner, name = node.value, node.attr
        elif isinstance(node, ast.Call) and dotted(node.func) == "setattr" and len(node.args) > 1:
            owner, name = node.args[0], text_of(node.args[1]) or COMPUTED
        else:
            continue
        root, dot, rest = (dotted(owner) or "").partition(".")
        if root in module.aliases:
            yield module.aliases[root] + dot + rest, name


def _packages_first(file: PythonFile) -> tuple[str, ...]:
    """Sorts an `__init__.py` before the other files of its package."""
    return file.path.parent.parts if file.path.name == "__init__.py" else file.path.parts


class Unconvertible(Exception):
    """A site that has to stay as it is. The message says why."""


class Failure(Enum):
    """Why a statement may end in an error."""

    CHECK = auto()  # By a `raise`, an `assert` or a `sys.exit` of the plugin's.
    IMPORT = auto()  # Of what may not be installed.
    PROBE = auto()  # It asks the machine or another package for something that may not be there.


class Condition(NamedTuple):
    """A test that must be true, or with `imports` a package that a `try` needs."""

    module: Module
    test: str = ""
    imports: str = ""
    local_imports: tuple[tuple[str, Origin], ...] = ()  # Those of the function that the test is in.
    statement: str = ""  # An import of a part of that package, which some of its releases may lack.

    def parse(self) -> ast.expr:
        return ast.parse(self.test, mode="eval").body


class Unit(NamedTuple):
    """Code that runs as one: a module's top level, or a function with its literal arguments."""

    module: Module
    function: syntax.Function | None = None
    literals: tuple[tuple[str, str], ...] = ()  # Parameters, each with the source of its value.

    @property
    def body(self) -> list[ast.stmt]:
        return (self.function or self.module.tree).body


@dataclass(frozen=True)
class Context:
    unit: Unit
    aliases: dict[str, str] = field(default_factory=dict)  # What each name stands for, as a full dotted name.
    constants: dict[str, ast.expr] = field(default_factory=dict)  # What each name was last assigned.
    local_names: frozenset[str] = frozenset()
    local_imports: dict[str, Origin] = field(default_factory=dict)
    defined: set[str] = field(default_factory=set)  # What a `def` or a `class` has bound, in any branch.
    conditions: tuple[Condition, ...] = ()
    obstacle: str = ""  # Why source does not show when this point is reached.
    is_dead: bool = False  # It is never reached.
    is_forgiving: bool = False  # An import that fails here is caught.
    caught: frozenset[Failure] = frozenset()  # By the `try` blocks around this point.
    may_fail: tuple[tuple[Failure, int], ...] = ()  # Earlier lines, whose errors code further out may catch.
    imported: tuple[str, ...] = ()  # The imports that must have worked for this point to be reached.

    @property
    def unknown_locals(self) -> frozenset[str]:
        """The local names whose meaning is not known."""
        return self.local_names.difference(self.aliases)

    def obstructed(self, obstacle: str) -> "Context":
        """The same context with an obstacle. The outermost one is the one to report."""
        return replace(self, obstacle=self.obstacle or obstacle)

    def past(self, failures: set[Failure], line: int) -> "Context":
        """The context after a line that may fail in these ways."""
        if failures & self.caught:
            return self.obstructed(f"it runs only if line {line} raises no error")
        new = failures.difference(failure for failure, _ in self.may_fail)
        return replace(self, may_fail=(*self.may_fail, *((failure, line) for failure in new))) if new else self

    def has_other_value(self, name: str) -> bool:
        """Whether a name holds something that came from no import. None only stands for an import that is absent."""
        if name in self.aliases:
            return False
        if value := self.constants.get(name):
            return not isinstance(value, ast.Constant) or value.value is not None
        return name in self.defined

    def forget(self, name: str) -> None:
        self.aliases.pop(name, None)
        self.constants.pop(name, None)

    def snapshot(self) -> "Context":
        """A copy with the names as they are now, since later statements go on to change them."""
        return replace(
            self, aliases=dict(self.aliases), constants=dict(self.constants), local_imports=dict(self.local_imports)
        )

    def full_name(self, node: ast.expr) -> str | None:
        """The dotted name of what an expression stands for, if that came from an import."""
        if isinstance(node, ast.Name):
            return self.aliases.get(node.id)
        if isinstance(node, ast.Attribute):
            return self._member(node.value, node.attr)
        if isinstance(node, ast.Subscript) and self.full_name(node.value) == "sys.modules":
            return self.text(node.slice) or SOME_MODULE
        if isinstance(node, ast.Call) and node.args:
            return self._full_name_of_call(node)
        return None

    def _full_name_of_call(self, call: ast.Call) -> str | None:
        if self.full_name(call.func) in ("importlib.import_module", "sys.modules.get"):
            name = self.text(call.args[0]) or SOME_MODULE
            return self._absolute(name, call) if name.startswith(".") else name
        if dotted(call.func) == "__import__":
            name = self.text(call.args[0]) or SOME_MODULE
            return name if len(call.args) > 3 or call.keywords or name == SOME_MODULE else name.partition(".")[0]
        if dotted(call.func) == "getattr" and len(call.args) > 1:
            return self._member(call.args[0], self.text(call.args[1]) or COMPUTED)
        return None

    def _absolute(self, name: str, call: ast.Call) -> str:
        given = next(iter([*call.args[1:], *(keyword.value for keyword in call.keywords)]), None)
        package = (self.text(given) if given else None) or self.unit.module.package
        rest = name.lstrip(".")
        return syntax.absolute_module(ast.ImportFrom(rest, [], len(name) - len(rest)), package)

    def _member(self, owner: ast.expr, name: str) -> str | None:
        owner_name = self.full_name(owner)
        return f"{owner_name}.{name}" if owner_name else None

    def text(self, node: ast.expr) -> str | None:
        """The string that an expression is: a literal, a name for one, or such strings put together."""
        if isinstance(node, ast.Name):
            own_names = {"__name__": self.unit.module.name, "__package__": self.unit.module.package}
            return own_names.get(node.id) or text_of(self.constants.get(node.id))
        if isinstance(node, ast.FormattedValue) and node.conversion == -1 and not node.format_spec:
            return self.text(node.value)
        if isinstance(node, ast.JoinedStr):
            return self._joined(node.values)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            return self._joined([node.left, node.right])
        return text_of(node)

    def _joined(self, parts: list[ast.expr]) -> str | None:
        texts = [self.text(part) for part in parts]
        return None if None in texts else "".join(filter(None, texts))

    def is_vllms(self, node: ast.expr) -> bool:
        """Whether the expression is something of vLLM's, or the dotted name of that."""
        return f"{self.full_name(node)}.".startswith("vllm.") or (self.text(node) or "").startswith("vllm.")


def names_in(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
