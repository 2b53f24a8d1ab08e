"""The values that a run has seen, as expressions and as the code of generated modules."""

import ast
from dataclasses import dataclass, field
from typing import Any

from mlu_patcher.convert.plugins.lifting import Lifted, code_of, nonlocal_names
from mlu_patcher.convert.plugins.plugin import Module, Unconvertible, Unit, names_in
from mlu_patcher.convert.plugins.seen.trace import RunTrace
from mlu_patcher.manifest.names import Target, parse_target
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.imports import Origin
from mlu_patcher.pycode.scopes import global_names


@dataclass(eq=False)
class GeneratedCode:
    """The module for the values that one function has made. Its variables are what they were in that function."""

    trace: RunTrace
    lifted: Lifted
    owners: dict[int, "GeneratedCode"]  # Of each value that has an identity, shared by all such modules.
    rows: dict[str, object] = field(default_factory=dict)  # What each of its names stands for.

    def variable(self, name: str, row: int, target: Target) -> str:
        """Bind a name to a value of the run's table. `target` is what the code is for."""
        kind, *details = self.trace.run.data["recipes"][row]
        if name in self.rows and kind == "original" and name in self.lifted.wraps.values():
            raise Unconvertible(f"another replacement also uses `{name}`, which is the original of a `wrap`")
        if not self._take(name, row):
            return name
        if kind == "named" and "." not in details[1]:
            self.lifted.imports.append((name, Origin(details[0], details[1] or None)))
        elif kind == "nested" and details[2] == name:
            self._claim(row)
            self._definition(*details, target=target)
        elif kind == "object":
            self._claim(row)
            self.lifted.parts.append(f"{name} = object.__new__({self.expression(details[0], target)})\n")
            for attribute, value in details[1].items():
                if self._is_data(value) and self.trace.is_varying(attribute):
                    raise Unconvertible(f"`{name}.{attribute}` may have another value in another run")
                self.lifted.parts.append(f"{name}.{attribute} = {self.expression(value, target)}\n")
        else:
            self.lifted.parts.append(f"{name} = {self.expression(row, target)}\n")
        return name

    def expression(self, row: int, target: Target) -> str:
        kind, *details = self.trace.run.data["recipes"][row]
        if kind == "literal":
            return str(details[0])
        if kind in ("named", "original"):
            module, _, path = ":".join(details[: 1 + (kind == "named")]).partition(":")
            root = path.partition(".")[0] or syntax.last_name(module)
            if self._take(root, (module, root)):
                self.lifted.imports.append((root, Origin(module, root if path else None)))
            return path or root
        if kind == "nested":
            return (
                self._definition(*details, target=target)
                if details[2] == "<lambda>"
                else self.variable(details[2], row, target)
            )
        if kind == "object":
            known = next((name for name, meaning in self.rows.items() if meaning == row), None)
            return known or self.variable(f"object_{len(self.rows)}", row, target)
        if kind == "method":
            return f"{self.expression(details[0], target)}.{details[1]}"
        if kind == "unknown":
            raise Unconvertible(f"it needs {details[0]}, which has no name that a manifest could reach")
        if details[0] in ("dict", "list", "set"):
            self._claim(row)
        items = [self.expression(one, target) for one in details[1]]
        if details[0] == "dict":
            return "{" + ", ".join(f"{key}: {value}" for key, value in zip(items[::2], items[1::2], strict=True)) + "}"
        text = ", ".join(items)
        return f"[{text}]" if details[0] == "list" else f"{details[0]}({text if kind == 'call' else f'[{text}]'})"

    def _take(self, name: str, meaning: object) -> bool:
        """Whether the name is new."""
        meaning = self._meaning(meaning) if isinstance(meaning, int) else meaning
        is_new = name not in self.rows
        if self.rows.setdefault(name, meaning) != meaning:
            raise Unconvertible(f"`{name}` would have to mean two things in one generated module")
        return is_new

    def _meaning(self, row: int) -> object:
        kind, *details = self.trace.run.data["recipes"][row]
        return tuple(details) if kind in ("named", "literal", "original") else row

    def _is_data(self, row: int) -> bool:
        """Whether it is written out as it was in the run, and not named."""
        return self.trace.run.data["recipes"][row][0] in ("literal", "items")

    def _claim(self, row: int) -> None:
        if self.owners.setdefault(row, self) is not self:
            raise Unconvertible("it shares a value that can change with a site in another function")

    def _definition(
        self, file: str, line: int, name: str, around: dict[str, int], marks: Any, *, target: Target
    ) -> str:
        """Add a nested function or class, after what it needs. Of a lambda, return the code instead."""
        module = self.trace.module_at(file)
        kinds = ast.Lambda if name == "<lambda>" else syntax.Defining
        nodes = (
            [one for one in module.nodes if isinstance(one, kinds) and syntax.first_line(one) == line] if module else []
        )
        if module is None or len(nodes) != 1 or (self.lifted.module or module) is not module:
            raise Unconvertible(f"`{name}` is made by code that cannot be moved to a module of its own")
        node, self.lifted.module = nodes[0], module
        assert isinstance(node, syntax.Defining | ast.Lambda)
        if any(isinstance(one, ast.Nonlocal | ast.Global) for one in ast.walk(node)):
            raise Unconvertible(f"`{name}` assigns to variables around it: move it to the top of its module")
        scope = module.scopes[node].parent
        for needed in sorted(global_names(node) - {name}):
            owner = scope and scope.owner_of(needed)
            if owner and isinstance(owner.node, syntax.Function | ast.Lambda):
                function = None if isinstance(owner.node, ast.Lambda) else owner.node
                self._local(needed, around, name, Unit(module, function), target)
        if isinstance(node, ast.Lambda):
            return ast.unparse(node)
        self.lifted.parts += [code_of(node, module), *(f"{name}.{mark} = {value}\n" for mark, value in marks.items())]
        self.lifted.statements.update(_with_its_marks(node, module))
        return name

    def _local(self, needed: str, around: dict[str, int], name: str, unit: Unit, target: Target) -> None:
        if unit.function and needed in nonlocal_names(unit.function):
            raise Unconvertible(f"`{needed}` is a local name that other functions assign to")
        if needed not in around:
            raise Unconvertible(f"`{needed}` is a local name whose value the run has not shown")
        kind, *details = self.trace.run.data["recipes"][around[needed]]
        if self._is_data(around[needed]) and self.trace.varies([ast.Name(needed, ast.Load())], unit):
            raise Unconvertible(f"`{needed}` may have another value in another run")
        is_its_original = kind == "original" and parse_target(details[0]) == target and not details[1]
        if is_its_original and name.isidentifier() and self._take(needed, around[needed]):
            self.lifted.wraps[name] = needed
        elif not (is_its_original and self.lifted.wraps.get(name) == needed):
            self.variable(needed, around[needed], target)


def _with_its_marks(definition: syntax.Defining, module: Module) -> list[ast.stmt]:
    """The definition and the statements beside it that only mark it. Any other use is looked for before they go."""
    parent = module.editor.parent(definition)
    beside = (node for node in ast.iter_child_nodes(parent) if isinstance(node, ast.Expr | ast.Assign))
    return [definition, *(node for node in beside if _marks(node, definition.name))]


def _marks(node: ast.Expr | ast.Assign, name: str) -> bool:
    if isinstance(node, ast.Assign):
        return isinstance(node.targets[0], ast.Attribute) and names_in(node) == {name}
    call = node.value
    is_on_it = isinstance(call, ast.Call) and call.args and syntax.dotted(call.args[0]) == name
    return bool(is_on_it) and all(isinstance(one, ast.Constant) for one in vars(call)["args"][1:])
