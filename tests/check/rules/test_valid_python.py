"""A file that Python accepts is checked, whatever its literals hold."""

import sys

import pytest

from tests.support.upgrade import check_as_marked, result_of, set_up

BEFORE, AFTER = "gone = 1\n", ""
BROKEN_IMPORT = "from vllm.m import gone  # -> error import-missing\n"
CONSTANTS = "RED = '\\033[31m'\nVERSION_HINT = 'version\\n'\n"
VALID = {
    "escape": CONSTANTS + "ALERT = f'{RED}alert'\n",
    "escape_in_test": CONSTANTS + "import vllm\nif f'{RED}{vllm.__version__}' == 'x': pass\n",
    "imported": "import vllm\nfrom .escape import VERSION_HINT\nif f'{VERSION_HINT}' == vllm.__version__: pass\n",
    "unprintable": "version = f\"{'\x1b'}\"\n",
    "nested": "v0 = 'version'\n" + "".join(f"v{n + 1} = f'{{v{n}}}'\n" for n in range(8)),
    "huge": f"import vllm\nMASK = 0x{'f' * 5000}\nif vllm.__version__ == MASK: pass\n",
    "keyword": "import sys\nmodule = sys.modules.get('vllm.async')\nif hasattr(module, 'x'): pass\n",
}


def test_odd_literals_leave_a_file_checked(world):
    files = {f"{name}.py": BROKEN_IMPORT + text for name, text in VALID.items()}
    for text in files.values():
        compile(text, "valid", "exec")
    check_as_marked(world, BEFORE, AFTER, files)


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="needs syntax that this Python lacks")
def test_later_syntax_is_blamed_on_the_running_python(world):
    set_up(world, BEFORE, AFTER, "import vllm\ntype Pair = tuple[int, int]\n")
    (finding,) = result_of(world)["findings"]
    assert (finding["severity"], finding["line"]) == ("error", 2)
    assert f"Python 3.{sys.version_info.minor} cannot parse it" in finding["message"]
    assert "if it needs a later Python, run mlu-patcher with that one" in finding["message"]


FALLBACKS = {
    "function": "    def size():\n        return (\n            1\n        )\n",
    "decorated": "    @staticmethod\n    def size():\n        pass\n",
    "not_last": "    def size():\n        pass\n    size.known = False\n",
    "method": "    class size:\n        def of(self):\n            pass\n",
}
USE = """\
from vllm.m import Box
def use(thing: Box):
    class Local(Box): ...
    return thing.width  # -> error attribute-missing
"""


def test_a_fallback_that_never_runs_may_define_functions(world):
    attempt = "try:\n    from vllm.m import size\nexcept ImportError:\n"
    files = {f"{name}.py": attempt + text + USE for name, text in FALLBACKS.items()}
    check_as_marked(world, "size = 1\nclass Box:\n    width = 1\n", "size = 1\nclass Box: ...\n", files)


def test_a_variable_may_be_made_from_itself(world):
    made = "from vllm.m import load\ntable = load()\ntable = table.copy()\ntable.show()\n"
    in_turns = "import os\nfirst = os.environ.copy()\nsecond = first.copy()\nfirst = second.copy()\nfirst.get('A')\n"
    files = {"a.py": BROKEN_IMPORT + made, "b.py": BROKEN_IMPORT + in_turns}
    check_as_marked(world, BEFORE + "def load(): ...\n", "def load(): ...\n", files)
