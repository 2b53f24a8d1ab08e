"""Finding the code that stands behind a version test, a `hasattr` or a `try`."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mlu_patcher.analysis.files.facts import Region, Span
from mlu_patcher.analysis.files.version_tests import expand
from mlu_patcher.pycode import syntax

_ASKS_ABOUT_VLLM = re.compile(r"version|hasattr|getattr|find_spec|signature|TYPE_CHECKING", re.IGNORECASE)
CONDITIONAL = (ast.stmt, ast.Module, ast.IfExp, ast.BoolOp)
_LEAVING = (ast.Return, ast.Raise, ast.Continue, ast.Break)


class RegionFinder:
    """Is shown every `CONDITIONAL` node of a file. Most tests are about other things than vLLM, and are passed over."""

    def __init__(
        self,
        lines: list[str],
        known: dict[str, ast.expr],
        is_variable: Callable[[str], bool],
        module_in: Callable[[str], str | None],
    ) -> None:
        self.found: list[Region] = []
        self.unevaluated: list[Span] = []
        self._lines, self._of_module = lines, known
        self._of_function: dict[str, ast.expr] = {}  # The variables in which it keeps a test's result.
        self._flags = {name for name, meaning in known.items() if _asks_about_vllm(meaning)}
        self._is_variable, self._module_in = is_variable, module_in
        self._after_early_exit: dict[ast.If, list[ast.stmt]] = {}

    def look_at(self, node: ast.AST) -> None:
        if isinstance(node, ast.If):
            self._add_test(node.test, node.body, node.orelse)
            if following := self._after_early_exit.pop(node, None):
                self._add_test(node.test, [], following)
        elif isinstance(node, ast.IfExp):
            self._add_test(node.test, [node.body], [node.orelse])
        elif isinstance(node, ast.BoolOp):
            self._add_operands(node)
        elif isinstance(node, ast.With):
            self._add_suppressions(node)
        elif attempt := syntax.try_parts(node):
            self._add_attempt(attempt)
        if isinstance(node, ast.stmt | ast.Module):
            self._note_early_exits(getattr(node, "body", []))

    @contextmanager
    def in_function(self) -> Iterator[None]:
        """Forgets the variables that hold a test's result once the function has been read."""
        outer = dict(self._of_function)
        yield
        self._of_function = outer

    @property
    def _meanings(self) -> dict[str, ast.expr]:
        unshadowed = {name: value for name, value in self._of_module.items() if not self._is_variable(name)}
        return unshadowed | self._of_function

    def _written_out(self, test: ast.expr) -> ast.expr:
        """With the meanings of its names, and with a module's own name for a variable that holds it."""
        modules = {node.id: self._module_in(node.id) for node in ast.walk(test) if isinstance(node, ast.Name)}
        dotted = {name: ast.parse(module, mode="eval").body for name, module in modules.items() if module}
        return expand(test, self._meanings | dotted)

    def note_flag(self, node: ast.Assign) -> None:
        """A function may keep a test's result in a variable, until it assigns something else to that."""
        if isinstance(node.targets[0], ast.Name):
            self._of_function.pop(node.targets[0].id, None)
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call() | ast.Compare() | ast.UnaryOp() as value):
                if node.col_offset and self._has_telling_words(value) and _asks_about_vllm(value):
                    self._of_function[name] = self._written_out(value)
                    self._flags.add(name)

    def _add_operands(self, node: ast.BoolOp) -> None:
        for position, operand in enumerate(node.values[:-1]):
            later = node.values[position + 1 :]
            if isinstance(node.op, ast.And):
                self._add_test(operand, later, [])
            else:
                self._add_test(operand, [], later)

    def _note_early_exits(self, body: list[ast.stmt]) -> None:
        """What follows `if test: return` is its `else`."""
        for position, statement in enumerate(body):
            if isinstance(statement, ast.If) and isinstance(statement.body[-1], _LEAVING):
                self._after_early_exit[statement] = body[position + 1 :]

    def _add_test(
        self, test: ast.expr, body: Sequence[ast.stmt | ast.expr], orelse: Sequence[ast.stmt | ast.expr]
    ) -> None:
        truth = syntax.fixed_truth(test)
        if truth is not None and (skipped := orelse if truth else body):
            self.unevaluated.append(span_of(*skipped))
        if not self._may_depend_on_vllm(test):
            return
        text = syntax.equivalent_text(self._written_out(test))
        if body:
            self.found.append(Region("if", span_of(*body), text, span_of(test)))
        if orelse:
            self.found.append(Region("unless", span_of(*orelse), text, span_of(test)))

    def _may_depend_on_vllm(self, test: ast.expr) -> bool:
        """A bare name or call may be another module's constant for a version test."""
        match test:
            case ast.BoolOp(values=operands):
                return any(map(self._may_depend_on_vllm, operands))
            case ast.UnaryOp(operand=operand):
                return self._may_depend_on_vllm(operand)
            case ast.Name(id=name) | ast.Call(func=ast.Name(id=name), args=[]):
                return name in self._of_function or not self._is_variable(name)
            case (
                ast.Attribute(value=ast.Name(id=name)) | ast.Call(func=ast.Attribute(value=ast.Name(id=name)), args=[])
            ):
                return not self._is_variable(name)
            case ast.Constant():
                return True
        return self._has_telling_words(test) and _asks_about_vllm(expand(test, self._meanings))

    def _has_telling_words(self, node: ast.expr) -> bool:
        """A look at its lines, which spares walking most trees."""
        text = "\n".join(self._lines[node.lineno - 1 : node.end_lineno])
        return bool(_ASKS_ABOUT_VLLM.search(text)) or any(flag in text for flag in self._flags)

    def _add_suppressions(self, node: ast.With) -> None:
        for item in node.items:
            manager = item.context_expr
            if isinstance(manager, ast.Call) and syntax.last_name(syntax.dotted(manager.func) or "") == "suppress":
                body = span_of(*node.body)
                self.found.append(Region("try", body, " ".join(map(syntax.equivalent_text, manager.args)), body))

    def _add_attempt(self, node: ast.Try) -> None:
        body = span_of(*node.body)
        for handler in node.handlers:
            if isinstance(handler.body[-1], ast.Raise):  # It forgives nothing.
                continue
            caught = syntax.equivalent_text(handler.type) if handler.type else "Exception"
            self.found.append(Region("try", body, caught, body))
            self.found.append(Region("except", span_of(*handler.body), caught, body))
            if node.orelse:
                self.found.append(Region("else", span_of(*node.orelse), caught, body))


def _asks_about_vllm(test: ast.expr) -> bool:
    names = (getattr(node, "id", None) or getattr(node, "attr", "") for node in ast.walk(test))
    return any(map(_ASKS_ABOUT_VLLM.search, names))


def constants_of(tree: ast.Module, known: dict[str, ast.expr]) -> dict[str, str]:
    """What the module's once-assigned names and its one-line functions stand for, where that is about a version."""
    values = dict(known)
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and not syntax.signature_of(node.args):
            match [statement for statement in node.body if not syntax.is_text_statement(statement)]:
                case [ast.Return(value=ast.expr() as value)]:
                    values[f"{node.name}()"] = expand(value, known)
    texts = {name: syntax.equivalent_text(value) for name, value in values.items()}
    return {name: text for name, text in texts.items() if "version" in text.lower()}


def span_of(*nodes: ast.stmt | ast.expr | ast.arg) -> Span:
    """From the start of the first, with its decorators, to the end of the last."""
    first, last = nodes[0], nodes[-1]
    line = first.lineno if isinstance(first, ast.arg) else syntax.first_line(first)
    return [line, first.col_offset, last.end_lineno or last.lineno, last.end_col_offset or 0]
