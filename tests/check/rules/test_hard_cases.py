"""Code that could pass for clean, or for broken, at a first look."""

from tests.check.rules.test_patches import checked_patches, severities
from tests.support.upgrade import NEW, OLD, RELEASES, check_as_marked, places, result_of, set_up
from tests.support.world import entry

BEFORE = """
    from dataclasses import dataclass
    class W:
        def __init__(self):
            self.x = 1
        def hook(self, a): ...
        def old(self): ...
    def f(a, b=1): ...
    def gone(): ...
    @dataclass
    class Group:
        first: int
        second: int
"""
AFTER = """
    from dataclasses import dataclass
    class W:
        def __init__(self): ...
        def hook(self, a, z): ...
    def f(a): ...
    def unrelated(x): ...
    @dataclass
    class Group:
        second: int
        first: int
"""


def test_breakages_that_are_easy_to_miss(world):
    plugin = {
        "a.py": """
            from vllm import m
            from vllm.m import Group, W

            class Raises(W):
                def __init__(self):
                    super().__init__()
                    self.x = max(self.x, 4)  # -> error attribute-missing

            class Resets(W):
                def reset(self):
                    self.x = 0
                def size(self):
                    return self.x  # -> warning attribute-missing

            class Sets(W):
                def __init__(self):
                    self.x = 0
                def size(self):
                    return self.x

            class Mixin:
                def hook(self, a): ...  # -> error override-mismatch

            class Mixed(Mixin, W): ...

            def make(one, two):
                getattr(m, "gone")  # -> error attribute-missing
                return Group(one, two)  # -> error call-mismatch
        """,
        "fallbacks.py": """
            try:
                from vllm.nowhere import W
            except ImportError:
                from vllm.m import W
            try:
                from vllm.m import W as Maybe
            except ImportError:
                Maybe = object

            class First(W):
                def hook(self, a): ...  # -> error override-mismatch

            class Second(Maybe):
                def hook(self, a): ...  # -> error override-mismatch

            try:
                def later():
                    from vllm.m import gone  # -> error import-missing
            except ImportError:
                pass

            try:
                from vllm.m import f
                f(int("a"))
            except ValueError:
                f(1, b=2)  # -> error call-mismatch
        """,
        "flags.py": """
            import vllm
            from vllm import m

            ON = False
            FAST = False

            def switch():
                global ON
                ON = True

            def first(FAST):
                old = vllm.__version__ == "0.1.0"
                if old:
                    m.gone()
                if ON:
                    m.gone()  # -> error attribute-missing
                if not FAST:
                    return
                m.gone()  # -> error attribute-missing

            def second(old):
                if old:
                    m.gone()  # -> error attribute-missing
        """,
        "star.py": "from vllm.m import *",
        "user.py": "from .star import f, gone  # -> error import-missing",
        "dist/unpackaged.py": "from vllm.m import gone  # -> error import-missing",
        "hooks/vllm/__init__.py": "from vllm.m import gone  # -> error import-missing",
        "ignored.py": """
            from vllm.m import (  # mlu-patcher: ignore[import-missing]
                gone,  # -> note import-missing
            )
        """,
    }
    check_as_marked(world, BEFORE, AFTER, plugin)


def test_what_monkey_patches_do_and_do_not_mend(world):
    plugin = {
        "shims.py": """
            import vllm.m
            from vllm.m import W

            original = vllm.m.f

            def passes_on(*args, **kwargs):
                return original(*args, **kwargs)

            def init(self):
                self.x = 2  # -> warning attribute-missing

            vllm.m.f = passes_on
            W.__init__ = init  # -> warning original-changed
            if not hasattr(W, "old"):
                W.old = init
        """,
        "user.py": """
            from vllm.m import W, f

            W().old(), W().x
            f(1, b=2)  # -> error call-mismatch
        """,
    }
    check_as_marked(world, BEFORE, AFTER, plugin)


def test_half_upgraded_code_is_compared_through_the_new_names(world):
    moved = "class W:\n    def hook(self, first, second):\n        return first + second\n"
    plugin = """
        from vllm.new import W
        from vllm.new import typo  # -> error import-missing

        class Mine(W):
            def hook(self, first): ...
    """
    check_as_marked(world, {"m": moved}, {"new": moved}, plugin)


def test_the_cache_follows_subclasses_and_imports_in_other_files(world):
    files = {
        "use.py": "from vllm.m import W\ndef use(thing: W):\n    return thing.old()\n",
        "own.py": "from vllm.m import W\nclass Other(W):\n    old = print\n",
        "maker.py": "from vllm.m import W\ndef make() -> int: ...\n",
        "holder.py": """
            class Holder:
                def __init__(self):
                    from .maker import make
                    self.t = make()
        """,
        "inner.py": "from .holder import Holder\nHolder().t.x\n",
        "rooted.py": "import plug.holder\nplug.make().x\n",
        "__init__.py": "from .maker import make",
    }
    set_up(world, BEFORE, AFTER, files)
    assert places(result_of(world)["findings"]) == {
        ("plug/use.py", 3, "warning", "attribute-missing"),
        ("plug/own.py", 3, "warning", "override-orphaned"),
    }
    world.write({"plug/own.py": "", "plug/maker.py": files["maker.py"].replace("int", "W")})
    assert places(result_of(world)["findings"]) == {
        (f"plug/{name}.py", line, "error", "attribute-missing")
        for name, line in [("use", 3), ("inner", 2), ("rooted", 2)]
    }


def test_a_namespace_package_is_found_from_any_path(world):
    set_up(world, BEFORE, AFTER, {})
    world.write(
        {"src/ns/pk/helper.py": "from vllm.m import f", "src/ns/pk/a.py": "from ns.pk.helper import f\nf(1, b=2)"}
    )
    for path in ("src", "src/ns", "src/ns/pk"):
        assert places(result_of(world, path, *RELEASES)["findings"]) == {
            ("src/ns/pk/a.py", 2, "error", "call-mismatch")
        }


def test_a_patch_vouches_for_no_more_than_itself(world):
    classes = "class A:\n    def run(self): ...\n{}class B: ...\n"
    code = "from . import broken\ndef m(self): ...\ndef run(self): self.m()\n"
    world.write({"patches/broken.py": "x = 1" + " + 1" * 50_000})
    patches = [entry("m:B.m", "m", "add"), entry("m:A.run", "run", ignore=["unresolved"])]
    old, new = classes.format("    def m(self): ...\n"), classes.format("")
    found = checked_patches(world, old, new, *patches, code=code, based_on=OLD)
    assert sorted(severities(found[1])) == [("error", "attribute-missing"), ("error", "unresolved")]


def test_a_wrap_does_not_succeed_the_replacement_beneath_it(world):
    set_up(world, BEFORE, BEFORE, {})
    code = "def f(a, b=1): ...\ndef around(original): return original\n"
    world.patch(entry("m:f", "f", vllm=f"<{NEW}"), entry("m:f", "around", "wrap"), code=code)
    assert list(map(severities, world.check("patches", *RELEASES))) == [[("error", "guard-gap")], []]


def test_forgetting_the_baseline_gets_advice(world):
    set_up(world, BEFORE, AFTER, "")
    assert "--based-on" in world.cli("check", "plug", "--vllm", NEW, exits=2).stderr
