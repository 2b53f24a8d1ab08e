"""A patch's `value`, the one place where scalars take their YAML types. Those are the types of YAML 1.1."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import yaml

from mlu_patcher.manifest.document import Node
from mlu_patcher.manifest.problems import Problem

# YAML 1.1 reads 1e-5 as text, which nobody means.
_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")
# The core schema of YAML 1.2, by which editors and most other tools read a scalar with no quotes. All else is text.
_YAML_1_2: dict[str, Callable[[str], object]] = {
    r"|~|null|Null|NULL": lambda _: None,
    r"true|True|TRUE|false|False|FALSE": lambda text: text.lower() == "true",
    r"[-+]?[0-9]+": int,
    r"0o[0-7]+|0x[0-9a-fA-F]+": lambda text: int(text, 0),
    r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?": float,
    r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)": lambda text: float(text.replace(".", "")),
}
_LONGEST_COMPARED = 200  # Python refuses to print an integer of thousands of digits.


def literal_of(node: Node, problems: list[Problem]) -> Any:
    if node.kind == "list":
        return [literal_of(item, problems) for item in node.items]
    if node.kind == "mapping":
        return {literal_of(key, problems): literal_of(item, problems) for key, item in node.entries.values()}
    if node.plain and _EXPONENT.fullmatch(node.text):
        return float(node.text)
    loader: Any = yaml.SafeLoader("")
    tag = node.tag or loader.resolve(yaml.ScalarNode, node.text, (node.plain, False))
    try:
        return loader.construct_document(yaml.ScalarNode(tag, node.text))
    except (ValueError, LookupError, yaml.YAMLError):
        kind = tag.rpartition(":")[2]
        problems.append(Problem(node.start, f"this is not a valid YAML {kind}", "put quotes around text"))
        return None


def ambiguities_in(node: Node) -> Iterator[Problem]:
    """The scalars of a valid `value`, its keys too, that YAML 1.2 reads otherwise."""
    for child in [*node.items, *(part for pair in node.entries.values() for part in pair)]:
        yield from ambiguities_in(child)
    if not node.plain or len(node.text) > _LONGEST_COMPARED:
        return
    ours, theirs = literal_of(node, []), _in_yaml_1_2(node.text)
    if repr(ours) != repr(theirs):  # Unlike `==`, this tells 1 from 1.0, and finds NaN equal to itself.
        message = f"`{node.text}` is {_described(ours)} here, as in YAML 1.1, and {_described(theirs)} in YAML 1.2"
        spellings = [spelling for spelling in map(_clear_spelling, (ours, theirs)) if spelling]
        yield Problem(node.start, message, "write " + " or ".join(f"`{spelling}`" for spelling in spellings))


def _in_yaml_1_2(text: str) -> object:
    return next((convert(text) for pattern, convert in _YAML_1_2.items() if re.fullmatch(pattern, text)), text)


def _described(value: object) -> str:
    if isinstance(value, str):
        return "text"
    return _clear_spelling(value) or f"a {type(value).__name__}"


def _clear_spelling(value: object) -> str | None:
    """One that both versions read alike. A date has none."""
    return json.dumps(value) if isinstance(value, str | int | float) else None
