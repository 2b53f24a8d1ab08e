"""Replacements that move to a generated module.

One that is nested in a function has no name otherwise. One that calls the original becomes a `wrap`. And one may have
to leave a package whose import does more than it should.
"""

import ast
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from mlu_patcher.analysis.import_effects import called_name
from mlu_patcher.analysis.names.symbols import shape_of
from mlu_patcher.analysis.originals import is_copy_of_target
from mlu_patcher.convert.plugins.lookup import Definitions, Lookup
from mlu_patcher.convert.plugins.plugin import Module, Unconvertible, Unit, words_in
from mlu_patcher.convert.plugins.sites import Site
from mlu_patcher.convert.plugins.statements import heading_of
from mlu_patcher.edits.definitions import blocks_of
from mlu_patcher.manifest.errors import short_path
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import flush_left, shift
from mlu_patcher.pycode.imports import Origin, with_absolute_imports
from mlu_patcher.pycode.scopes import global_names

_FEW_STATEMENTS = 3  # So short a function is like any other with its parameters.


@dataclass(eq=False)
class Lifted:
    """The statements that some sites need. Sites that share a function or a state share the module."""

    sites: list[Site] = field(default_factory=list)
    statements: set[ast.stmt] = field(default_factory=set)
    obstacle: str = ""
    wraps: dict[str, str] = field(default_factory=dict)  # For each function that is a wrap, its name for the original.
    parts: list[str] = field(default_factory=list)  # The code, if a run has shown it.
    imports: list[tuple[str, Origin]] = field(default_factory=list)  # Those that such code needs beside its module's.
    module: Module | None = None  # Where such code is from.

    def text(self, module: Module) -> str:
        """What needs an original goes into the function that is handed it."""
        nodes = sorted(self.statements, key=lambda node: (node.lineno, node.col_offset))
        own = [node for node in nodes if set(self.wraps.values()).isdisjoint(syntax.bound_names([node]))]
        parts = self.parts or [code_of(node, module) for node in own]
        for name, original in self.wraps.items():
            inside, local = [], {name, original}
            for part in parts * 2:  # A function may use one that is defined below it.
                bound = set(syntax.bound_names(syntax.parse(part).body))
                if part not in inside and local & (bound | global_names(part)):
                    inside.append(part)
                    local |= bound
            body = "\n\n".join(
                part.strip("\n") for part in [*(one for one in parts if one in inside), f"return {name}"]
            )
            wrap = f"\n\ndef wrap_{name.strip('_')}({original}):\n{shift(body, '', '    ')}\n\n\n"
            parts = [*(part for part in parts if part not in inside), wrap]
        return with_absolute_imports("".join(parts).replace("\n" * 5, "\n" * 3).strip("\n") + "\n", module.package)


def code_of(node: ast.stmt, module: Module) -> str:
    """A statement for another module. A logger keeps its name."""
    if isinstance(node, syntax.Defining):
        editor = module.editor
        return "\n\n" + flush_left(editor.text[slice(*editor.line_span(node))].rstrip().split("\n")) + "\n\n"
    return ast.unparse(node).replace("(__name__)", f'("{module.name}")' if _is_a_logger(node) else "(__name__)") + "\n"


def _is_a_logger(node: ast.stmt) -> bool:
    value = getattr(node, "value", None)
    return isinstance(value, ast.Call) and called_name(value) in ("init_logger", "getLogger")


def local_needs(site: Site) -> set[str]:
    """The function's own variables that the site's value uses, other than to name the target."""
    if site.value is None or not site.context.local_names:
        return set()
    names: set[str] = set()
    waiting: list[ast.AST] = [site.value]
    if syntax.dotted(site.value) and site.context.full_name(site.value):
        return set()
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Lambda | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
            names |= global_names(node)
        elif isinstance(node, ast.Name) and not site.is_target(node):
            names.add(node.id)
        elif not (isinstance(node, ast.expr) and site.is_target(node)):
            waiting += ast.iter_child_nodes(node)
    return names & site.context.local_names - site.context.local_imports.keys()


def as_local(site: Site, names: Iterable[str]) -> Site:
    """A site at the top level, to which these names of its module's count as a function's own do."""
    context = site.context
    return replace(site, context=replace(context, local_names=context.local_names.union(names)))


def nonlocal_names(function: ast.AST) -> set[str]:
    return {name for node in ast.walk(function) if isinstance(node, ast.Nonlocal) for name in node.names}


def own_names(module: Module) -> set[str]:
    return module.bindings.keys() - module.origins.keys() - module.variables


def lifted_for(sites: Sequence[Site], definitions: Definitions, lookup: Lookup) -> dict[Site, Lifted]:
    by_unit: dict[Unit, list[Site]] = defaultdict(list)
    for site in sites:
        by_unit[site.context.unit].append(site)
    found = {}
    for unit, own in by_unit.items():
        body = _Body(unit.function or unit.module.tree, own) if any(map(local_needs, own)) else None
        for lifted in body.groups() if body else ():
            names = () if unit.function else (name for node in moving(lifted) for name in syntax.bound_names([node]))
            for name in sorted(names):
                for user in definitions.project.users_of(unit.module.file, name):
                    lifted.obstacle = (
                        lifted.obstacle or f"{short_path(user)} also uses `{name}`, which would have to move"
                    )
            if len(lifted.sites) == 1 and (original := wrapped_original(lifted.sites[0], lookup)):
                lifted.wraps[ast.unparse(lifted.sites[0].value or ast.Pass())] = original
            found.update(dict.fromkeys(lifted.sites, lifted))
    return found


def moving(lifted: Lifted) -> list[ast.stmt]:
    """The statements that leave the plugin. The others stay as well."""
    return [node for node in lifted.statements if not _is_only_a_name(node, lifted.sites[-1])]


def wrapped_original(site: Site, lookup: Lookup) -> str | None:
    """Its name for the original, if the site's function calls that around code of its own, and nothing else has it."""
    scope, target = site.context.unit.function or site.module.tree, f"{site.owner}.{site.name}"
    functions = (node for node in syntax.walk_scope(scope.body) if isinstance(node, syntax.Function))
    named = [node for node in functions if node.name == getattr(site.value, "id", None)]
    symbol = lookup.symbol(target) if len(named) == 1 else None
    if symbol is None or symbol.kind != "function" or shape_of(symbol.definition).binding not in (None, "staticmethod"):
        return None
    function, uses = named[0], words_in(ast.walk(named[0]))
    saved = [
        name for name in sorted(global_names(function) - {function.name}) if site.context.aliases.get(name) == target
    ]
    is_its_alone = len(saved) == 1 and (
        scope is not site.module.tree or site.module.mentions[saved[0]] == uses[saved[0]]
    )
    is_a_copy = is_copy_of_target("\n".join(lookup.release.resolver.lines_of(symbol)), code_of(function, site.module))
    return saved[0] if is_its_alone and not (is_a_copy and len(function.body) > _FEW_STATEMENTS) else None


class _Body:
    """One function's or module's statements, and which of them bind and use its variables."""

    def __init__(self, function: syntax.Function | ast.Module, sites: list[Site]) -> None:
        self.sites = sites
        self.shared = nonlocal_names(function)
        self.bindings = Counter(syntax.bound_names(function.body))
        self.blocks: dict[ast.stmt, tuple[int, ...]] = dict(_with_blocks(function.body, ()))
        self.binders = {name: node for node in self.blocks if _is_movable(node) for name in syntax.bound_names([node])}
        self.users: dict[str, list[ast.stmt]] = defaultdict(list)
        for node in self.blocks:
            for name in _reads(node):
                self.users[name].append(node)
        self.targets = {f"{site.owner}.{site.name}" for site in sites}

    def groups(self) -> list[Lifted]:
        groups: dict[Lifted, None] = {}
        owners: dict[ast.stmt, Lifted] = {}
        for site in filter(local_needs, self.sites):
            lifted = self._needed_by(site)
            shared = [node for node in lifted.statements if not self._can_be_repeated(node, site)]
            for other in dict.fromkeys(owners[node] for node in shared if node in owners):
                del groups[other]
                lifted.sites[:0], lifted.obstacle = other.sites, lifted.obstacle or other.obstacle
                lifted.statements |= other.statements
            owners.update((node, lifted) for node in lifted.statements if not self._can_be_repeated(node, site))
            groups[lifted] = None
        for lifted in groups:
            lifted.obstacle = lifted.obstacle or self._obstacle_to(lifted)
        return list(groups)

    def _needed_by(self, site: Site) -> Lifted:
        lifted, queue = Lifted([site]), deque(sorted(local_needs(site)))
        unit = site.context.unit
        known = {*site.context.local_imports, *dict(unit.literals)}
        while queue:
            name = queue.popleft()
            if name in known or name not in site.context.local_names:
                continue
            known.add(name)
            try:
                binder = self._binder_of(name, site)
            except Unconvertible as reason:
                lifted.obstacle = str(reason)
                break
            for node in [binder, *(user for user in self.users[name] if _marks(user, name, binder))]:
                lifted.statements.add(node)
                queue.extend(sorted(_reads(node)))
        return lifted

    def _binder_of(self, name: str, site: Site) -> ast.stmt:
        """The one statement that gives a name its value, whenever the site runs."""
        binder = self.binders.get(name)
        if binder is None or self.bindings[name] != 1 or name in self.shared:
            raise Unconvertible(f"`{name}` is a local name with no one value, which a manifest cannot reach")
        around = self.blocks[binder]
        is_in_time = binder.lineno <= site.statement.lineno or isinstance(binder, syntax.Defining)
        if self.blocks.get(site.statement, ())[: len(around)] != around or not is_in_time:
            raise Unconvertible(f"`{name}` is a local name that is not always set by then")
        if any(isinstance(node, ast.Nonlocal | ast.Global) for node in ast.walk(binder)):
            raise Unconvertible(f"`{name}` assigns to variables around it: move it to the top of its module")
        return binder

    def _can_be_repeated(self, node: ast.stmt, site: Site) -> bool:
        """Whether it assigns a constant, or another name for something that no site changes."""
        value = getattr(node, "value", None)
        if value is None or not any(syntax.bound_names([node])):
            return False
        meaning = site.context.full_name(value)
        return _is_only_a_name(node, site) and meaning not in self.targets

    def _obstacle_to(self, lifted: Lifted) -> str:
        """Why the statements cannot move, such as that code which stays in the function needs them. Else empty."""
        blocks = {self.blocks[node] for node in lifted.statements if not isinstance(node, syntax.Defining)}
        if len(blocks) > 1 and len({site.context.conditions for site in lifted.sites}) > 1:
            return "it shares local names with a site that has other conditions"
        going = {*lifted.statements, *(site.statement for site in lifted.sites)}
        for node in lifted.statements:
            if _is_only_a_name(node, lifted.sites[-1]):
                continue
            for name in syntax.bound_names([node]):
                for user in self.users[name]:
                    if user not in going:
                        return f"line {user.lineno} also uses the local name `{name}`, which would have to move"
        return ""


def _is_only_a_name(node: ast.stmt, site: Site) -> bool:
    """Whether it gives a name to a constant or to something imported, so that it may stay where it is too."""
    value = getattr(node, "value", None)
    if value is None or not any(syntax.bound_names([node])):
        return False
    is_a_constant = isinstance(value, ast.Constant) and site.context.unit.function  # A module's may be a switch.
    return bool(is_a_constant) or site.context.full_name(value) is not None or _is_a_logger(node)


def _with_blocks(block: list[ast.stmt], around: tuple[int, ...]) -> Iterator[tuple[ast.stmt, tuple[int, ...]]]:
    """Each statement with the blocks that it is in. The body of a `try` counts as the block around it."""
    for node in block:
        yield node, around
        for inner in () if isinstance(node, syntax.Defining) else blocks_of(node):
            is_plain = syntax.try_parts(node) and all(inner is not one.body for one in vars(node)["handlers"])
            yield from _with_blocks(inner, around if is_plain else (*around, id(inner)))


def _is_movable(node: ast.stmt) -> bool:
    if isinstance(node, ast.Assign):
        return all(isinstance(target, ast.Name) for target in node.targets)
    return isinstance(node, syntax.Defining | ast.AnnAssign)


def _reads(node: ast.stmt) -> set[str]:
    """The names that a statement needs, but not those of the blocks in it."""
    if isinstance(node, syntax.Defining):
        return global_names(node)
    parts = [one for part in heading_of(node) if isinstance(one := getattr(part, "context_expr", part), ast.expr)]
    return {name for part in parts for name in global_names(part)} - set(syntax.bound_names(parts))


def _marks(node: ast.stmt, name: str, binder: ast.stmt) -> bool:
    """Whether it sets an attribute of a nested function, as `new.is_patched = True` does."""
    if not isinstance(node, ast.Assign) or not isinstance(binder, syntax.Defining):
        return False
    target = node.targets[0]
    return (
        isinstance(target, ast.Attribute)
        and syntax.dotted(target.value) == name
        and node.col_offset == binder.col_offset
    )
