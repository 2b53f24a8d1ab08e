"""Which of the plugin's code is its own, and which it has from vLLM."""

import ast
from collections import Counter
from collections.abc import Callable, Iterator

from mlu_patcher.analysis import code
from mlu_patcher.analysis.copies import Stale
from mlu_patcher.analysis.files.facts import Block
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.originals import Copy
from mlu_patcher.analysis.own_code import OwnCode
from mlu_patcher.analysis.release import is_vllm
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.merge.flow import Flow, flow_of
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.attributes import attribute_uses

CONTAINER_METHODS = {*dir(list), *dir(dict), *dir(set)}


class OwnParts:
    def __init__(self, upgrade: Upgrade, own: OwnCode, copies: list[Copy]) -> None:
        self._upgrade, self._own, self._resolver = upgrade, own, upgrade.new.resolver
        self.copies = {(copy.file, copy.path): copy for copy in copies}

    def is_a_copied_file(self, file: PythonFile) -> bool:
        return (file, ()) in self.copies

    def original_lines(self, copy: Copy) -> list[str]:
        """As the baseline has it."""
        assert self._upgrade.old is not None
        old = self._upgrade.old.release.upstream
        symbol = old.target(copy.original).symbol
        if symbol and symbol.kind == "module":
            return old.resolver.text(symbol.module).split("\n")
        return old.resolver.lines_of(symbol) if symbol else []

    def original_of(self, copy: Copy) -> ast.AST:
        lines = self.original_lines(copy)
        return code.shared_statement(lines) if copy.block else syntax.parse_shared("\n".join(lines))

    def copy_with(self, file: PythonFile, node: ast.expr) -> Copy | None:
        """The copy that holds an expression, if its original has the same statement."""
        functions = [tuple(block.path) for block in file.blocks_at(node.lineno) if block.kind == "function"]
        copy = next(filter(None, (self.copies.get((file, path)) for path in functions or [()])), None)
        if copy is None:
            return None
        ours = code.shared_statement(file.code_of(copy.block)) if copy.block else syntax.parse_shared(file.text)
        steps = (step for step in flow_of(ours).steps if copy.block or step.function is None)
        with_it = {step.key for step in steps if ast.unparse(node) in step.text}
        return copy if with_it <= {step.key for step in flow_of(self.original_of(copy)).steps} else None

    def only_in_own_lines(self, uses: Callable[[ast.AST], Counter[str]], file: PythonFile, block: Block) -> set[str]:
        """The names that a function has more such uses of than its original, if it has one."""
        copy, ours = self.copies.get((file, tuple(block.path))), code.shared_statement(file.code_of(block))
        return set(uses(ours) - (uses(self.original_of(copy)) if copy else Counter()))

    def is_own_name(self, name: str, stale: Stale) -> bool:
        old = stale.old.release.resolver
        ours = self._resolver.reference(stale.copy.file.module, name).symbol
        theirs = old.reference(stale.old.symbols[0].module, name).symbol
        if ours is None or theirs is None or is_vllm(ours.module) or str(ours) == str(theirs):
            return False
        if "external" in (ours.kind, theirs.kind) or "module" in (ours.kind, theirs.kind):
            return str(ours).replace(":", ".") != str(theirs).replace(":", ".") and not str(ours).startswith("typing")
        # To import it from the plugin was a choice, even if the same text stands there.
        is_imported = ours.module != stale.copy.file.module
        return is_imported or not code.same_code(self._resolver.lines_of(ours), old.lines_of(theirs))

    def is_own_member(self, member: Symbol, stale: Stale) -> bool:
        """Whether it differs from what the original's class had under that name."""
        old, original = stale.old.release.resolver, stale.old.symbols[0]
        path = original.path[:-1] if original.kind == "function" else original.path
        theirs = old.resolve(original.module, (*path, member.path[-1])).symbol
        return theirs is None or not code.same_code(self._resolver.lines_of(member), old.lines_of(theirs))

    def is_own_function(self, symbol: Symbol | None) -> bool:
        """One that is a copy is merged, or left, along with its callers."""
        file = self._upgrade.project.files.get(symbol.module) if symbol and symbol.kind == "function" else None
        return bool(symbol and file and (file, symbol.path) not in self.copies)

    def own_settings(self, cls: Symbol, names: set[str]) -> Iterator[tuple[str, str]]:
        """Each of these attributes that own lines of a method set, with that method."""
        for file, block in self.methods_near(cls) if names else ():
            for name in sorted(names & self.only_in_own_lines(member_writes, file, block)):
                yield name, ".".join(block.path[-2:])

    def methods_near(self, cls: Symbol) -> Iterator[tuple[PythonFile, Block]]:
        """Of the plugin's classes that share objects with it."""
        for one in self._own.family_of(cls):
            file = self._upgrade.project.files[one.module]
            blocks = (block for block in file.facts.blocks if block.kind == "function")
            yield from ((file, block) for block in blocks if tuple(block.path[:-1]) == one.path)


def name_reads(node: ast.AST) -> Counter[str]:
    return Counter(one.id for one in syntax.walk(node) if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Load))


def calls_by_name(node: ast.AST) -> Counter[str]:
    """By the last part of each callee's name, since its object may be spelled in many ways."""
    callees = (one.func for one in syntax.walk(node) if isinstance(one, ast.Call))
    return Counter(getattr(one, "attr", None) or getattr(one, "id", "") for one in callees)


def member_reads(node: ast.AST) -> Counter[str]:
    return Counter(use.name for use in attribute_uses([node]) if use.owner in ("self", "cls") and not use.is_write)


def member_writes(node: ast.AST) -> Counter[str]:
    return Counter(use.name for use in attribute_uses([node]) if use.owner == "self" and use.is_write)


def values_set(flow: Flow, *, is_function: bool) -> dict[str, set[object]]:
    """The statements that set each attribute of `self`, or each variable of a class or a module."""
    found: dict[str, set[object]] = {}
    for step in (step for step in flow.steps if step.kind == "Assign" and step.function is None):
        for name in step.sets:
            if name.startswith("self.") if is_function else "." not in name:
                found.setdefault(name.removeprefix("self."), set()).add(step.key)
    return found
