"""A module of vLLM's as edits leave it: which edits answer for a stretch of its code."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from mlu_patcher.analysis.files.facts import Span
from mlu_patcher.analysis.release import EditedModule, Writer, is_vllm
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.scopes import all_statements

_Ends = tuple[tuple[int, int], tuple[int, int]]


class EditedCode:
    def __init__(self, module: EditedModule, upstream: str) -> None:
        self.upstream, self._module = upstream, module
        self._lines = module.text.split("\n")

    @property
    def writers(self) -> list[Writer]:
        return list(dict.fromkeys(writer for _, writer in self._module.written))

    def writers_of(self, span: Span) -> list[Writer]:
        """The last edit that wrote all of it, and each that wrote a part."""
        start, end = _ends(span)
        near = dict.fromkeys(one for line in range(span[0], span[2] + 1) for one in self._by_line.get(line, ()))
        whole, parts = [], []
        for (first, last), writer in near:
            if first <= start and end <= last:
                whole.append(writer)
            elif first < end and start < last:
                parts.append(writer)
        return list(dict.fromkeys([*whole[-1:], *parts]))

    def writers_beside(self, line: int) -> list[Writer]:
        """For code of vLLM's own: the edits of its line, or else of its function. Any may have set what it uses."""
        lines = [line] if line in self._by_line else self._functions.get(line, ())
        return list(dict.fromkeys(writer for one in lines for _, writer in self._by_line.get(one, ())))

    def text_at(self, span: Span) -> str:
        lines = [line.encode() for line in self._lines[span[0] - 1 : span[2]]]
        whole = b"\n".join(lines)
        return whole[span[1] : len(whole) - len(lines[-1]) + span[3]].decode(errors="ignore") if lines else ""

    def end_of_same(self, code: str, writer: Writer) -> tuple[int, int] | None:
        """The place of the last letter of this code: in what the edit wrote, or else in the function around that."""
        pattern = re.compile(r"(?<![\w.])" + r"\s+".join(map(re.escape, code.split())) + r"(?!\w)")
        own = [range(span[0], span[2] + 1) for span, one in self._module.written if one == writer]
        for lines in [*own, *(self._functions.get(one.start, one) for one in own)]:
            text = "\n".join(self._lines[lines.start - 1 : lines.stop - 1])
            if found := pattern.search(text):
                *above, last = text[: found.end()].split("\n")
                return lines.start + len(above), len(last.encode()) - 1
        return None

    def stand_ins_for_using(self) -> Iterator[str]:
        """Lines that give ty the names of vLLM's which edits get through `using`."""
        for variable, names in self._module.using.items():
            yield f"class {variable}:"
            yield "    pass"
            for name, reference in (one for one in names if is_vllm(one[1].module)):
                if reference.path:
                    yield f"    from {reference.module} import {reference.path[0]} as {name}"
                else:
                    yield f"    import {reference.module} as {name}"
                if reference.path[1:]:
                    yield f"    {name} = {'.'.join([name, *reference.path[1:]])}"

    @cached_property
    def _by_line(self) -> dict[int, list[tuple[_Ends, Writer]]]:
        found = defaultdict(list)
        for span, writer in self._module.written:
            for line in range(span[0], span[2] + 1):
                found[line].append((_ends(span), writer))
        return found

    @cached_property
    def _functions(self) -> dict[int, range]:
        """For each line in a function, the lines of the outermost one."""
        functions = (one for one in all_statements(syntax.parse(self._module.text)) if isinstance(one, syntax.Function))
        spans = [range(syntax.first_line(one), (one.end_lineno or 0) + 1) for one in functions]
        return {line: lines for lines in reversed(spans) for line in lines}


def _ends(span: Span) -> _Ends:
    return (span[0], span[1]), (span[2], span[3])
