"""An edit that cannot run is refused: by `check` where source decides, and else once its module has run."""

import sys
from textwrap import indent

import pytest

from tests.support.edits import edit
from tests.support.world import codes, entry

MODULE = """
    import enum, functools, os, sys
    from typing import TYPE_CHECKING, overload
    if TYPE_CHECKING:
        HINTED = 1
    try:
        from math import gcd
    except ImportError:
        def gcd(a, b): return 1
        FALLBACK = 1
    if sys.version_info >= (3, 0):
        def pick(): return 2
    else:
        def pick(): return 1
    def by_python():
        if sys.version_info[:2] == %r:
            return 2
        return 3
    def other_python():
        if sys.version_info[:2] != %r:
            return 1
    def twice(): return 1
    def twice(): return 2
    LIMIT = 1
    LIMIT = 2
    def ends(x):
        if x:
            return 3
        else:
            raise ValueError
    def loops():
        while True:
            assert os.sep
    @overload
    def typed(x: int = 1): ...
    def typed(x=2): return x
    if os.sep:
        class Kind(enum.Enum):
            if os.sep:
                A = 2
        def chosen(): return 2
    else:
        class Kind(enum.Enum):
            A = 1
        def chosen():
            print()
            return 1
    def floor(x): return 1
    class Slow:
        size = 1
    try:
        from math import floor, ceil as Slow
    except ImportError:
        pass
    def kept(): return 1
    try:
        from absent import kept
    except ImportError:
        pass
    @(lambda function: len)
    def discarded(): return 1
    class Holder:
        def method(self): return 1
        @property
        def size(self): return 1
        @size.setter
        def size(self, value): pass
    Holder.method = lambda self: 2
    def saved(): return 1
    TABLE = [saved]
    def saved(): return 2
    def early(): return 1
    early = early()
    @(lambda function: TABLE.append(function) or len)
    def registered(): return 1
    def registered(): return 2
    COUNT = 1
    COUNT += 1
    if __name__ == "__main__":
        print(17)
""" % ((sys.version_info[:2],) * 2)
ONE = ("1", "99")
SOURCE_DECIDES = {
    "HINTED": (ONE, "`TYPE_CHECKING` is False"),
    "pick": (ONE, "`sys.version_info >= (3, 0)` is True"),
    "twice": (ONE, "a later definition of `twice`"),
    "LIMIT": (ONE, "a later definition of `LIMIT`"),
    "ends": ({"append": "return 99"}, "no path leads to it"),
    "loops": ({"append": '"""Text."""\ndef inner(): return 99'}, "no path leads to it"),
    "by_python": (("return 3", "return 3\nprint()"), "no path leads to it"),
    "typed": (ONE, "`@overload`"),
}
RUNNING_DECIDES = {
    "gcd": (ONE, "did not take"),
    "FALLBACK": (ONE, "did not take"),
    "Kind.A": (ONE, "did not take"),
    "chosen": (("print()", ""), "did not take"),
    "other_python": (ONE, "is False"),
    "floor": (ONE, "give that name to something else"),
    "Slow.size": (ONE, "give that name to something else"),
    "discarded": (ONE, "nothing holds the edited function"),
    "Holder.method": (ONE, "nothing holds the edited function"),
}


@pytest.fixture(autouse=True)
def toy(world):
    world.install({"m": MODULE})


@pytest.mark.parametrize("name", [*SOURCE_DECIDES, *RUNNING_DECIDES])
def test_it_is_refused(world, name):
    change, words = {**SOURCE_DECIDES, **RUNNING_DECIDES}[name]
    world.patch(edit(f"m:{name}", change))
    (result,) = world.check("patches")
    assert (codes(result), result["status"]) == ((["no-effect"], "error") if name in SOURCE_DECIDES else ([], "ok"))
    for _ in ("cold", "warm"):
        world.run(f"assert {words!r} in error_of(lambda: __import__('vllm.m'))")


def test_ignored_or_warned_of_it_does_not_stop_the_import(world):
    world.patch(edit("m:gcd", ONE, ignore=["no-effect"]), edit("m:twice", ONE, ignore=["no-effect"]))
    world.run("import vllm.m; assert states() == ['applied'] * 2")
    world.patch(edit("m:gcd", ONE), edit("m:twice", ONE), edit("m:kept", ONE))
    script = "import vllm.m; assert states() == ['failed', 'failed', 'applied'] and vllm.m.kept() == 99"
    world.run(script, MLU_PATCHER_ON_ERROR="warn")


@pytest.mark.parametrize("variables", [{}, {"PYTHONOPTIMIZE": "2"}, {"MLU_PATCHER_TRACK_CALLS": "1"}])
def test_what_does_run_is_not_refused(world, variables):
    both = [ONE, ("2", "98")]
    world.patch(
        *(edit(f"m:{name}", ONE) for name in ("kept", "Holder.size", "saved", "early", "registered")),
        *(edit(f"m:{name}", *both) for name in ("pick", "chosen", "Kind.A", "typed")),
        edit("m:COUNT", ("COUNT = 1", "COUNT = 5")),
        edit("m:ends", {"append": "return 99"}, ("raise ValueError", "pass")),
        edit("m:loops", ("os.sep", "os.name")),
        edit("m", ("17", "18")),
    )
    world.write(
        {
            "script.py": """
                import mlu_patcher, vllm.m as m
                print({record.state for record in mlu_patcher.status() if record.set == "patches"})
                print(m.kept(), m.TABLE[0](), m.TABLE[1](), m.early, m.ends(0), m.chosen(), list(m.Kind), m.COUNT)
                print([name for name in vars(m) if "edits" in name])
            """
        }
    )
    result = world.python("script.py", **variables)
    assert result.stdout == "{'applied'}\n99 99 99 99 99 98 [<Kind.A: 98>] 6\n[]\n", result.stderr


def test_a_later_patch_that_cuts_an_edit_off(world):
    world.patch(edit("m:kept", ONE, id="first"), edit("m", {"append": "def kept(): return 0"}))
    assert list(map(codes, world.check("patches"))) == [[], ["no-effect"]]
    world.run("assert 'cuts off `patches/first`' in error_of(lambda: __import__('vllm.m'))")


def test_under_python_m(world):
    world.patch(edit("m:gcd", ONE))
    result = world.python("-m", "vllm.m")
    assert (result.returncode, result.stdout) == (1, "") and "never runs" in result.stderr
    world.patch(edit("m:chosen", ("2", "3")), edit("m", ("17", "chosen()")))
    assert world.python("-m", "vllm.m").stdout == "3\n"


@pytest.mark.parametrize("name", ["gcd", "floor", "discarded", "twice"])
def test_a_late_one_is_refused_too(world, name):
    world.patch(edit(f"m:{name}", ONE), discovered=False)
    world.run("import vllm.m; assert 'never runs' in error_of(lambda: mlu_patcher.apply('patches'))")


def test_a_diff_may_change_code_that_is_for_another_setup(world):
    hunks = "--- a/vllm/m.py\n+++ b/vllm/m.py\n@@ -3,7 +3,7 @@\n if TYPE_CHECKING:\n-    HINTED = 1\n+    HINTED = 2\n"
    hunks += " try:\n     from math import gcd\n except ImportError:\n"
    hunks += "-    def gcd(a, b): return 1\n+    def gcd(a, b): return a\n     FALLBACK = 1\n"
    world.write({"fix.patch": hunks})
    world.cli("import", "fix.patch", "--out", "backports")
    world.cli("check", "backports")
    world.run("import vllm.m; assert states() == ['applied'] * 2", MLU_PATCHER_PATH="backports")


def test_a_text_is_code_to_find_without_docstrings_too(world):
    world.install({"m": 'def backend():\n    "Doc."\n    return "nccl"'})
    world.patch(edit("m:backend", ('"nccl"', '"cncl"'), ('"Doc."', '"Ours."')))
    result = world.python("-OO", "-c", "import vllm.m; print(vllm.m.backend(), vllm.m.backend.__doc__)")
    assert result.stdout == "cncl None\n", result.stderr


def test_shrink_keeps_the_copy_of_a_fallback(world):
    body = "def gcd(a, b):\n    while b:\n        a, b = b, a % b\n    return a\n"
    world.install(
        {"fast": body, "m": "try:\n    from vllm.fast import gcd\nexcept ImportError:\n" + indent(body, "    ")}
    )
    world.patch(entry("m:gcd", "gcd"), code=body.replace("return a", "return -a"))
    assert "not one plain definition" in world.python("-m", "mlu_patcher", "shrink", "patches").stdout
