"""The commands seldom collect garbage, so a cycle would keep the tree of every file that they scan."""

import weakref

from mlu_patcher.analysis.files.scanner import scan
from mlu_patcher.pycode import syntax


def test_a_scanned_tree_is_freed_without_the_garbage_collector(monkeypatch):
    parse, watched = syntax.parse, []

    def parse_and_watch(text):
        tree = parse(text)
        watched.append(weakref.ref(tree))
        return tree

    monkeypatch.setattr(syntax, "parse", parse_and_watch)
    with syntax.without_collecting():
        facts = scan("import vllm\n\ndef f(a):\n    if a:\n        return vllm.LLM\n", "plugin")
        assert [one.module for one in facts.imports] == ["vllm"]
        assert [tree() for tree in watched] == [None]
