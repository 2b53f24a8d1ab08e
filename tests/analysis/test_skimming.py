"""An outline is the same whether or not the bodies of functions are read."""

import sysconfig
from pathlib import Path

import pytest

from mlu_patcher.analysis.names.outliner import outline_of
from mlu_patcher.releases.trees import read_source

AWKWARD = [
    'def a():\n    text = """\ndef b():\n    pass\n"""\nc = 1\n',
    'TEMPLATE = """\ndef b():\n    pass\n    """\nc = 1\n',
    "def a(\n    x,\n):\n    return (1,\n2)\nc = 1\n",
    "def a():  # why:\n    pass\n    # more\n\nc = 1\n",
    "async def a():\n    yield 1\n",
    "class A:\n    def a(self):\n        return 1\n# aside\n        return 2\n    b = 1\n",
    "def __getattr__(name):\n    if name == 'a':\n        return 1\n    raise AttributeError(name)\n",
]


@pytest.mark.parametrize("text", AWKWARD)
def test_awkward_layouts(text):
    assert outline_of(text, "vllm", skims=True) == outline_of(text, "vllm", skims=False)


def test_the_standard_library():
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-f]*.py"))
    assert paths
    for text, _ in map(read_source, paths):
        assert outline_of(text, "vllm", skims=True) == outline_of(text, "vllm", skims=False)
