"""Replacements that are nested in a function, moved to a module of their own so that a manifest can name them."""

import ast
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from mlu_patcher.convert.plugins.plugin import Unconvertible, Unit
from mlu_patcher.convert.plugins.sites import Site
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.editor import flush_left
from mlu_patcher.pycode.scopes import global_names


@dataclass(eq=False)
class Lifted:
    """The statements that some sites need. Sites that share a function or a state share the module."""

    sites: list[Site] = field(default_factory=list)
    statements: set[ast.stmt] = field(default_factory=set)
    obstacle: str = ""

    def text(self) -> str:
        editor = self.sites[0].module.editor
        parts = []
        for node in sorted(self.statements, key=lambda node: (node.lineno, node.col_offset)):
            if isinstance(node, syntax.Defining):
                parts.append(
                    "\n\n" + flush_left(editor.text[slice(*editor.line_span(node))].rstrip().split("\n")) + "\n\n"
                )
            else:
                parts.append(ast.unparse(node) + "\n")
        return "".join(parts).replace("\n\n\n\n\n", "\n\n\n").strip("\n") + "\n"


def local_needs(site: Site) -> set[str]:
    """The function's own variables that the site's value uses, other than to name the target."""
    if site.value is None or site.context.unit.function is None:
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


def lifted_for(sites: Sequence[Site]) -> dict[Site, Lifted]:
    by_unit: dict[Unit, list[Site]] = defaultdict(list)
    for site in sites:
        by_unit[site.context.unit].append(site)
    found = {}
    for unit, own in by_unit.items():
        if unit.function and any(map(local_needs, own)):
            found.update({site: lifted for lifted in _Body(unit.function, own).groups() for site in lifted.sites})
    return found


class _Body:
    """One function's statements, and which of them bind and use its variables."""

    def __init__(self, function: syntax.Function, sites: list[Site]) -> None:
        self.function, self.sites = function, sites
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
        known = {*site.context.local_imports, *dict(unit.literals), *dict(unit.objects)}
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
        if binder is None or self.bindings[name] != 1:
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
        return isinstance(value, ast.Constant) or (meaning is not None and meaning not in self.targets)

    def _obstacle_to(self, lifted: Lifted) -> str:
        """Why the statements cannot move, such as that code which stays in the function needs them. Else empty."""
        blocks = {self.blocks[node] for node in lifted.statements if not isinstance(node, syntax.Defining)}
        if len(blocks) > 1 and len({site.context.conditions for site in lifted.sites}) > 1:
            return "it shares local names with a site that has other conditions"
        moving = {*lifted.statements, *(site.statement for site in lifted.sites)}
        for node in lifted.statements:
            if is_only_a_name(node, lifted.sites[-1]):
                continue
            for name in syntax.bound_names([node]):
                for user in self.users[name]:
                    if user not in moving:
                        return f"line {user.lineno} also uses the local name `{name}`, which would have to move"
        return ""


def is_only_a_name(node: ast.stmt, site: Site) -> bool:
    """Whether it gives a name to a constant or to something imported, so that it may stay where it is too."""
    value = getattr(node, "value", None)
    if value is None or not any(syntax.bound_names([node])):
        return False
    return isinstance(value, ast.Constant) or site.context.full_name(value) is not None


def _with_blocks(block: list[ast.stmt], around: tuple[int, ...]) -> Iterator[tuple[ast.stmt, tuple[int, ...]]]:
    """Each statement with the blocks that it is in. The body of a `try` counts as the block around it."""
    for node in block:
        yield node, around
        if isinstance(node, syntax.Defining):
            continue
        for part in ("body", "orelse", "finalbody"):
            inner = getattr(node, part, [])
            yield from _with_blocks(inner, around if syntax.try_parts(node) else (*around, id(inner)))
        for case in [*getattr(node, "handlers", ()), *getattr(node, "cases", ())]:
            yield from _with_blocks(case.body, (*around, id(case)))


def _is_movable(node: ast.stmt) -> bool:
    if isinstance(node, ast.Assign):
        return all(isinstance(target, ast.Name) for target in node.targets)
    return isinstance(node, syntax.Defining | ast.AnnAssign)


def _reads(node: ast.stmt) -> set[str]:
    """The names that a statement needs, but not those of the blocks in it."""
    if isinstance(node, syntax.Defining):
        return global_names(node)
    parts = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
    parts += [item.context_expr for item in getattr(node, "items", ())]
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
