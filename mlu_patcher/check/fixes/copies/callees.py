"""Which of the plugin's top-level definitions each one may run: by name, through an alias, or as an operator."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

from mlu_patcher.analysis.files.facts import Block
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.originals import Copy
from mlu_patcher.analysis.upgrade import Upgrade
from mlu_patcher.check.fixes.copies.own_parts import member_reads
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.attributes import attribute_uses
from mlu_patcher.pycode.scopes import all_statements

TopLevelName = tuple[PythonFile, str]
_Statement = tuple[PythonFile, ast.stmt]


class Callees:
    """A class counts whole. The way ends at one that has copies, since their changes have links of their own."""

    def __init__(self, upgrade: Upgrade, copies: Iterable[Copy]) -> None:
        self._with_copies = {(copy.file, name) for copy in copies for name in copy.path[:1]}
        self._view, self._files = upgrade.new, upgrade.project.files
        self._statements, self._namespaces = cache(_statements_by_name), cache(_namespaces_in)
        self._registrations = cache(self._find_registrations)
        self._used_by = cache(lambda file, node: {*self._named_in(file, node), *self._operators_in(file, node)})
        self._reached = cache(self._find_reached)

    def of_definition(self, file: PythonFile, name: str) -> set[TopLevelName]:
        """Of a top-level one, with all its methods."""
        return self._reached(file, *self._statements(file).get(name, ()))

    def of_function(self, file: PythonFile, block: Block) -> set[TopLevelName]:
        """A method also runs what its class puts into the attributes that it reads."""
        statements = [one for top in self._statements(file).get(block.path[0], ()) for one in all_statements(top)]
        function = [one for one in statements if isinstance(one, syntax.Function) and one.lineno == block.line]
        read = {f"self.{name}" for one in function for name in member_reads(one)}
        return self._reached(file, *function, *(one for one in statements if read & _targets_of(one)))

    def _find_reached(self, file: PythonFile, *starts: ast.stmt) -> set[TopLevelName]:
        waiting = [(file, node) for node in starts]
        reached: set[_Statement] = set()
        while waiting:
            fresh = self._used_by(*waiting.pop()) - reached
            reached |= fresh
            waiting += [
                (holder, node)
                for holder, node in fresh
                if not (isinstance(node, ast.ClassDef) and (holder, node.name) in self._with_copies)
            ]
        return {(holder, bound) for holder, node in reached for bound in syntax.bound_names([node])}

    def _named_in(self, file: PythonFile, node: ast.stmt) -> Iterator[_Statement]:
        first, last = syntax.first_line(node), node.end_lineno or 0
        uses = {(use.chain, use.scope) for use in (*file.facts.uses, *file.facts.reads) if first <= use.line <= last}
        for chain, scope in uses:
            parts = chain.split(".")
            for length in range(1, len(parts) + 1) if parts[0] != "logger" else ():  # That would link all code.
                symbol = self._view.lookup(file, ".".join(parts[:length]), scope).symbol
                if symbol and symbol.path and (holder := self._files.get(symbol.module)):
                    yield from ((holder, one) for one in self._statements(holder).get(symbol.path[0], ()))

    def _operators_in(self, file: PythonFile, node: ast.stmt) -> Iterator[_Statement]:
        spaces = self._namespaces(file)
        for owner, name, *_ in attribute_uses([node]) if "torch.ops" in file.text else ():
            if owner.startswith("torch.ops.") or owner in spaces:
                yield from self._registrations(name)

    def _find_registrations(self, operator: str) -> list[_Statement]:
        """An operator gets its name from a string, in a decorator or in a call that is given the function."""
        files = (one for one in self._files.values() if operator in one.words and not one.facts.problem)
        statements = ((file, node) for file in files for node in all_statements(syntax.parse_shared(file.text)))
        return [(file, node) for file, node in statements if operator in _names_given_to_calls(node)]


def _targets_of(node: ast.stmt) -> set[str | None]:
    targets = [node.target] if isinstance(node, ast.AnnAssign) else node.targets if isinstance(node, ast.Assign) else []
    return set(map(syntax.dotted, targets))


def _names_given_to_calls(statement: ast.stmt) -> Iterator[str]:
    """Any call may be a helper of the plugin's that registers."""
    parts = getattr(statement, "decorator_list", []) if hasattr(statement, "body") else [statement]
    for call in (one for part in parts for one in syntax.walk(part) if isinstance(one, ast.Call)):
        texts = map(syntax.text_of, [*call.args, *(keyword.value for keyword in call.keywords)])
        yield from (text.rpartition("::")[2] for text in texts if text)


def _namespaces_in(file: PythonFile) -> set[str | None]:
    """Its other names for a `torch.ops.space`."""
    statements = all_statements(syntax.parse_shared(file.text)) if "torch.ops" in file.text else []
    assignments = (one for one in statements if isinstance(one, ast.Assign))
    return {
        syntax.dotted(one.targets[0])
        for one in assignments
        if (syntax.dotted(one.value) or "").startswith("torch.ops.")
    }


def _statements_by_name(file: PythonFile) -> dict[str, list[ast.stmt]]:
    """Those under an `if` or a `try` too."""
    found: dict[str, list[ast.stmt]] = defaultdict(list)
    for node in () if file.facts.problem else syntax.statements_in(syntax.parse_shared(file.text)):
        if isinstance(node, syntax.Defining | ast.Assign | ast.AnnAssign):
            for name in syntax.bound_names([node]):
                found[name].append(node)
    return found
