"""The strings in a file that may name something of vLLM's, with what the code around each says of it."""

import ast
import re
from collections.abc import Sequence

from mlu_patcher.analysis.files.facts import NameInString, StringUse
from mlu_patcher.pycode import syntax

_NAME = re.compile(r"[A-Za-z_]\w{1,100}[^\W_]", re.ASCII)  # One that ends in `_` is only the start of a name.
_FLAG = re.compile(r"(?<!\S)--[a-z][\w-]{1,100}", re.ASCII)
_SETTING = re.compile(r"\b(VLLM_\w+)=", re.ASCII)
_COMMAND = re.compile(r"(?:\w+=\S* +)*(?:\S*/)?vllm(?: serve\b|$)|.*\bvllm\.entrypoints\.")
_SETTING_A_VARIABLE = ("environ.setdefault", "putenv", "setenv")
_REMOTE_CALLS = ("collective_rpc", "collective_rpc_async", "call_utility", "call_utility_async")


class StringFinder:
    """Is shown each string of a file, after the call, list or assignment that holds it."""

    def __init__(self) -> None:
        self.found: list[NameInString] = []
        self._uses: dict[ast.AST, StringUse] = {}

    def add(self, node: ast.Constant, text: str) -> None:
        use = self._uses.get(node, "")
        if _NAME.fullmatch(text):
            self.found.append(NameInString(node.lineno, node.col_offset, text, "" if use == "flag" else use))
        elif "VLLM_" in text or "--" in text:
            is_a_command = bool(_COMMAND.match(text))
            variables = _SETTING.findall(text) if is_a_command else []
            self.found += [NameInString(node.lineno, node.col_offset, name, "variable") for name in variables]
            flags = _FLAG.findall(text) if is_a_command or text.lstrip().startswith("--") else []
            use = "flag" if is_a_command else use
            self.found += [NameInString(node.lineno, node.col_offset, flag, use) for flag in flags]

    def look_at_call(self, call: ast.Call, callee: str) -> None:
        name, given = syntax.last_name(callee), {keyword.arg: keyword.value for keyword in call.keywords}
        if callee.endswith(_SETTING_A_VARIABLE):
            self._mark(call.args[:1], "variable")
        elif callee.endswith(("getenv", "environ.get")):
            self._mark(call.args[:1], "read variable")
        elif callee.endswith("environ.update"):
            self._mark([key for one in call.args for key in getattr(one, "keys", ())], "variable")
            self.found += [
                NameInString(one.lineno, one.col_offset, one.arg, "variable") for one in call.keywords if one.arg
            ]
        elif name in _REMOTE_CALLS:
            self._mark([given.get("method"), *call.args[:1]], "remote method")
        elif name == "register_oot":
            self._mark([given.get("name"), *call.args[1:2]], "operator")
        elif name == "add_argument":
            self._mark(call.args, "own flag")

    def look_at_list(self, items: list[ast.expr]) -> None:
        if any(_COMMAND.match(syntax.text_of(item) or "") for item in items[:3]):
            self._mark(items, "flag")

    def look_at_target(self, target: ast.Subscript) -> None:
        if (syntax.dotted(target.value) or "").endswith("environ"):
            self._mark([target.slice], "variable")

    def _mark(self, nodes: Sequence[ast.expr | None], use: StringUse) -> None:
        self._uses.update((node, use) for node in nodes if node)
