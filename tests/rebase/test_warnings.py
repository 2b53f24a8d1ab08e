"""What `rebase --in-place` cannot follow for sure is left alone, and listed."""

from textwrap import dedent

import pytest

from tests.rebase.test_in_place import PAD, assert_reads, rebased

BASE = dedent("""
    class Base:
        def __init__(self, size, mm=None, prefix=""):
            self.count = 0

        def is_used(self):
            return self.count > 0

        def old_name(self, x):
            total = x + len(self.sizes)
            return total * 3
""")
RENAMED = BASE.replace("count", "calls").replace("old_name", "new_name")
MOVED = ({"m": PAD + "def stays(): ..."}, {"m": "def stays(): ...", "n": PAD})
HEAD = "from vllm.m import Base\nclass Mine(Base):\n"
CONSTRUCTOR = (
    "    def __init__(self, size, mm=None, prefix=''):\n        super().__init__(size, mm=mm, prefix=prefix)\n"
)


def listed(outcome):
    return [(finding["line"], finding["code"]) for finding in outcome["findings"]]


def test_a_renamed_method_does_not_run_into_one_of_the_plugins(world):
    plugin = HEAD + "    def new_name(self, x): ...\n    def old_name(self, x): ...\n"
    assert listed(rebased(world, BASE, RENAMED, plugin)) == [(4, "override-orphaned")]
    assert_reads(world, "a.py", plugin)


def test_a_renamed_attribute_does_not_run_into_one_of_the_plugins(world):
    plugin = HEAD + "    def reset(self):\n        self.calls = 50\n        return self.count\n"
    assert listed(rebased(world, BASE, RENAMED, plugin, exits=1)) == [(5, "attribute-missing")]
    assert_reads(world, "a.py", plugin)


def test_other_uses_of_a_renamed_attribute_are_listed(world):
    plugin = """
        from vllm.m import Base
        import itertools
        class Mine(Base):
            def read(self):
                return self.count, getattr(self, "count", -1)
        class Unrelated:
            def reset(self, other):
                self.count = itertools.count()
                other.count = 40
    """
    outcome = rebased(world, BASE, RENAMED, plugin)
    assert sorted(listed(outcome)) == [(5, "attribute-missing"), (9, "attribute-missing")]
    assert_reads(world, "a.py", plugin.replace("return self.count", "return self.calls"))


def test_a_class_in_a_variable_may_get_a_keyword_that_is_gone(world):
    plugin = HEAD + CONSTRUCTOR + "def build(cls):\n    return cls(1, mm=3), dict(mm=3)\n"
    assert listed(rebased(world, BASE, BASE.replace(" mm=None,", ""), plugin)) == [(6, "call-mismatch")]


def test_a_constructor_that_gets_unpacked_arguments_keeps_its_parameters(world):
    plugin = HEAD + CONSTRUCTOR + "def build(arguments):\n    return Mine(*arguments)\n"
    rebased(world, BASE, BASE.replace(" mm=None,", ""), plugin, exits=1)
    assert_reads(world, "a.py", plugin)


def test_an_optional_import_that_stops_working_is_listed_unless_it_has_a_fallback(world):
    optional = "try:\n    from vllm.m import pad\nexcept ImportError:\n    pad = None\n"
    plugin = {"a.py": optional, "b.py": optional.replace("pad = None", "from vllm.n import pad")}
    (finding,) = rebased(world, *MOVED, plugin)["findings"]
    assert (finding["file"], finding["severity"], finding["suggestions"]) == ("plug/a.py", "warning", ["vllm.n:pad"])
    assert_reads(world, "a.py", optional)


def test_each_branch_that_imports_a_module_gets_the_new_import(world):
    plugin = "import os\nif os.sep:\n    from vllm import m\n{0}else:\n    import vllm.m as m\n{0}print({1}.pad)\n"
    rebased(world, *MOVED, plugin.format("", "m"))
    assert_reads(world, "a.py", plugin.format("    import vllm.n\n", "vllm.n"))


def test_strings_follow_in_annotations_and_are_listed_where_they_may_be_meant(world):
    plugin = {
        "a.py": 'def f(a: "list[vllm.m.pad] | None", b: "vllm.m.stays | int"): ...\n',
        "b.py": 'NEW_NAMES = {"vllm.m.pad": "vllm.n.pad"}\n',
        "c.py": 'import sys\nsys.modules["vllm.gone"] = sys\n',
    }
    outcome = rebased(world, {**MOVED[0], "gone": "x = 1"}, MOVED[1], plugin)
    assert [finding["file"] for finding in outcome["findings"]] == ["plug/b.py", "plug/c.py"]
    assert_reads(world, "a.py", plugin["a.py"].replace("m.pad", "n.pad"))
    assert_reads(world, "b.py", plugin["b.py"])


SIZED = "class Base:\n    size = 1\n    def twice(self):\n        return self.size * 2\n"


@pytest.mark.parametrize(
    "body",
    [
        "    {0} = 2\n    def read(self):\n        return self.{0}\n",
        "    def __init__(self, size):\n        self.{0} = size\n        self.more = self.{0} + 1\n",
    ],
)
def test_an_attribute_that_a_subclass_sets_follows_its_rename(world, body):
    """In one run, though it has to wait for the other use to be renamed."""
    plugin = HEAD + body + "def of_vllms(base: Base):\n    return base.{0}\n"
    assert listed(rebased(world, SIZED, SIZED.replace("size", "width"), plugin.format("size"))) == []
    assert_reads(world, "a.py", plugin.format("width"))


@pytest.mark.parametrize(
    "body",
    [
        "    size = 2\ndef make(): return Mine(size=3)\n",
        "    size = size\n",
        "    size = 2\n    def pad(self, to=size): ...\n",
        "    size = 2\n    def read(self): return getattr(self, 'size', 0)\n",
        "    size = 2\n    class Tile:\n        size = 16\n        def area(self): return self.size ** 2\n",
    ],
    ids=["keyword", "global", "default", "string", "inner"],
)
def test_an_attribute_keeps_its_name_if_another_use_may_mean_it(world, body):
    plugin = "size = 4\n" + HEAD + body
    assert listed(rebased(world, SIZED, SIZED.replace("size", "width"), plugin)) == [(4, "override-orphaned")]
    assert_reads(world, "a.py", plugin)


def test_a_keyword_follows_through_partial_and_past_a_parameter_that_takes_anything(world):
    old = "def make(size=1):\n    return [size]\ndef open_to(count=1, mode=0, **more):\n    return count, more\n"
    new = old.replace("size", "width").replace(", mode=0", "")
    plugin = "from functools import partial\nfrom vllm.m import make, open_to\npartial(make, size=2)\nopen_to(mode=2)\n"
    (finding,) = rebased(world, old, new, plugin)["findings"]
    assert (finding["line"], finding["severity"], finding["code"]) == (4, "warning", "call-mismatch")
    assert_reads(world, "a.py", plugin.replace("size", "width"))


def test_a_module_that_another_function_imports_is_not_spelled_out(world):
    """An import of the new module beside the old one would be a local name there."""
    plugin = "m = None\ndef load():\n    global m\n    import vllm.m as m\ndef use():\n    return m.pad('a', 3)\n"
    assert listed(rebased(world, *MOVED, plugin, exits=1)) == [(6, "attribute-missing")]
    assert_reads(world, "a.py", plugin)


def test_a_closure_sees_a_variable_that_is_set_after_it(world):
    plugin = """
        from vllm.m import f
        def shadowed():
            def inner(): return f(size=1)
            f = lambda size: size
            return inner()
        def shadowed_for_a_lambda():
            inner = lambda: f(size=1)
            f = dict
            return inner()
        def shadowed_for_a_method():
            class Inner:
                def go(self): return f(size=1)
            f = dict
            return Inner().go()
        def not_shadowed():
            def inner(): return f({}=1)
            return [f for f in inner()]
    """
    rebased(world, "def f(size):\n    return size + 1", "def f(width):\n    return width + 1", plugin.format("size"))
    assert_reads(world, "a.py", plugin.format("width"))
