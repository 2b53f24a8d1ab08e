"""Code is checked whichever Python or platform it is for."""

from tests.support.upgrade import NEW, OLD, check_as_marked, set_up
from tests.support.world import entry

COMMON = "import sys\nIS_OLD = sys.version_info < (3, 11)\n"
BEFORE, AFTER = COMMON + "class Box:\n    width = version_info = 1\n", COMMON + "class Box: ...\n"
HEAD = """
import os, sys, sys as system, typing
from sys import version_info, version_info as python
from typing import TYPE_CHECKING, no_type_check
from vllm.m import Box, IS_OLD
from .compat import IS_NEW
"""
USE = "box.width  # -> error attribute-missing"
TESTS = [
    "sys.version_info < (3, 11)",
    "sys.version_info >= (3, 14)",
    "system.version_info.minor == 10",
    "version_info[:2] == (3, 10)",
    "python < (3, 11)",
    "__import__('sys').version_info < (3, 11)",
    "IS_OLD",
    "not IS_NEW",
    "sys.platform == 'darwin'",
    "os.name == 'nt'",
    "not TYPE_CHECKING",
    "not typing.TYPE_CHECKING",
]
BODIES = [
    *(f"if {test}:\n        {USE}" for test in TESTS),
    f"if sys.version_info >= (3, 11):\n        return\n    {USE}",
    f"if TYPE_CHECKING:\n        return\n    {USE}",
    f"if TYPE_CHECKING:\n        pass\n    else:\n        {USE}",
    f"assert sys.version_info < (3, 11)\n    {USE}",
    f"return sys.version_info < (3, 11) and {USE}",
    "box.version_info  # -> error attribute-missing",
]


def test_no_test_of_the_python_hides_code(world):
    functions = "".join(f"def use_{number}(box: Box):\n    {body}\n" for number, body in enumerate(BODIES))
    functions_without_aliases = f"def idle():\n    pass\ndef use(box: Box):\n    {BODIES[0]}\n"
    files = {
        "a.py": HEAD + functions + f"@no_type_check\ndef skipped():\n    box = Box()\n    {USE}\n",
        "b.py": f"import sys\nfrom vllm.m import Box\n{functions_without_aliases}",
        "compat.py": "import sys\nIS_NEW = sys.version_info >= (3, 11)\n",
    }
    check_as_marked(world, BEFORE, AFTER, files)


def test_types_that_such_a_test_chooses_are_still_known(world):
    plugin = f"""
        import sys
        from typing import TYPE_CHECKING
        if sys.version_info >= (3, 11):
            from typing import Annotated
        else:
            from typing_extensions import Annotated
        if TYPE_CHECKING:
            from vllm.m import Box
        else:
            Box = None
        def use(box: Annotated[Box, ""]):
            {USE}
    """
    check_as_marked(world, BEFORE, AFTER, plugin)


def test_nor_does_it_hide_an_edit(world):
    function = "def use(box: Box):\n    pass\n"
    set_up(world, BEFORE + function, AFTER + function, {})
    edit = {"append": "if sys.version_info < (3, 11): box.width  # ty: ignore"}
    world.patch(entry("m:use", action="edit", edits=[edit]), based_on=OLD)
    (patch,) = world.check("patches", "--vllm", NEW)
    assert [(one["severity"], one["code"]) for one in patch["findings"]] == [("error", "attribute-missing")]
