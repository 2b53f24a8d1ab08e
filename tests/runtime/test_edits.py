"""Edits in a running process."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.edits import edit
from tests.support.world import entry

SIZES = '''
    import enum, functools
    from dataclasses import dataclass
    from typing import Literal, get_args

    Kind = Literal["auto"]
    KINDS = get_args(Kind)

    def helper(x): return "vllm's"

    def size(x):
        """Doc."""
        return x // 2

    AT_IMPORT = size(12)
    TABLE = {"size": size}

    @functools.cache
    def cached(x): return x + 1

    class Backend(enum.Enum):
        A = 1

    class Base:
        def value(self): return 1

    @dataclass
    class Config(Base):
        block: int = 16

        def value(self):
            return super().value() + 1

        def plain(self):
            return self.block + 0

        @property
        def twice(self):
            return self.block * 2

        @twice.setter
        def twice(self, value):
            self.block = value // 2

    if __name__ == "__main__":
        print("RESULT", size(12), helper(0))
'''
THIRDS = edit("sizes:size", ("x // 2", "helper(x)"), using={"helper": ".mine:third"}, id="thirds")
FIELD = edit("sizes:Config", {"append": 'level: int = 0\n"""How hard."""'}, id="field")
MINE = "def third(x):\n    return x // 3\n"


@pytest.fixture(autouse=True)
def toy(world):
    world.install({"sizes": SIZES, "user": "from vllm.sizes import size"})


def test_all_that_vllm_derives_is_right_and_nothing_of_vllms_is_written(world):
    choices = [edit("sizes:Kind", {"append": '"int8"'}), edit("sizes:Backend", {"append": "B = 2"})]
    world.patch(THIRDS, FIELD, *choices, code=MINE)
    script = """
        import importlib, inspect, linecache, pickle
        from vllm import sizes, user
        def check():
            assert (sizes.AT_IMPORT, sizes.TABLE["size"](12), user.size(12)) == (4, 4, 4)
            assert sizes.KINDS == ("auto", "int8") and sizes.Backend(2).name == "B"
            assert pickle.loads(pickle.dumps(sizes.Config(level=3))).level == 3
            assert sizes.helper(0) == "vllm's" and states() == ["applied"] * 4
            linecache.clearcache()
            assert "How hard" in inspect.getsource(sizes.Config) and "helper(x)" in inspect.getsource(sizes.size)
            assert sizes.__file__.endswith("site/vllm/sizes.py") and not hasattr(sizes.size, "__wrapped__")
        check()
        importlib.reload(sizes)
        check()
    """
    before = world.snapshot("site")
    world.run(script)
    assert "editing.engine" not in world.python("-X", "importtime", "-c", "import vllm.sizes").stderr
    world.run(script)
    assert world.snapshot("site") == before
    world.run("from vllm import sizes; assert (sizes.AT_IMPORT, sizes.KINDS) == (6, ('auto',))", MLU_PATCHER_PATH=None)


@pytest.mark.parametrize("cache", ["cache", "script.py/not-a-folder"])
def test_tracebacks_and_pdb_show_the_code_that_runs(world, cache):
    world.patch(edit("sizes:size", {"find": "return x // 2", "before": "y = x\nz = 1 / y"}))
    world.write({"script.py": "from vllm import sizes\nsizes.size(0)"})
    variables = {"MLU_PATCHER_CACHE_DIR": str(world.root / cache)}
    script = """
        import io, pdb
        from vllm import sizes
        out = io.StringIO()
        pdb.Pdb(stdin=io.StringIO("ll\\nc\\n"), stdout=out, readrc=False).runcall(sizes.size, 1)
        assert "z = 1 / y" in out.getvalue(), out.getvalue()
        try:
            sizes.size(0)
        except ZeroDivisionError:
            import traceback
            assert "    z = 1 / y\\n" in traceback.format_exc()
    """
    assert cache != "cache" or "    z = 1 / y\n" in world.python("script.py", **variables).stderr
    world.run(script, **variables)


def test_processes_share_the_cache_at_once_and_survive_its_damage(world):
    world.patch(THIRDS, code=MINE)
    command = [sys.executable, "-c", "from vllm import sizes; assert sizes.AT_IMPORT == 4"]
    for _ in range(2):
        running = [subprocess.Popen(command, env=world.env, stderr=subprocess.DEVNULL) for _ in range(4)]
        assert [process.wait() for process in running] == [0] * 4
        (compiled,) = world.root.glob("cache/edits/*/compiled")
        compiled.write_bytes(compiled.read_bytes()[:-9])
    world.install({"sizes": SIZES.replace("size(12)", "size(30)")})
    world.run("from vllm import sizes; assert sizes.AT_IMPORT == 10")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_another_users_code_in_a_shared_cache_is_not_run(world):
    world.patch(THIRDS, code=MINE)
    world.run("import vllm.sizes")
    (compiled,) = world.root.glob("cache/edits/*/compiled")
    os.chown(compiled, 12345, -1)
    world.run("import sys, vllm.sizes; assert 'mlu_patcher.edits.engine' in sys.modules")


def test_python_m_and_children(world):
    world.patch(THIRDS, code=MINE)
    assert world.python("-m", "vllm.sizes").stdout == "RESULT 4 vllm's\n"
    world.write({"site/vllm/__init__.py": "from vllm import sizes"})
    assert world.python("-m", "vllm.sizes").stdout == "RESULT 4 vllm's\n"
    world.run("""
        import multiprocessing
        from vllm.sizes import size
        if __name__ == "__main__":
            for method in ("spawn", "fork"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    assert pool.apply(size, (12,)) == 4
    """)


def test_a_miss_fails_loudly_with_its_line_and_the_module_does_not_run(world):
    world.patch(
        edit("sizes:size", ("x // 2", "x"), ("x // 4", "1")),
        edit("sizes:cached", ("1", "2"), needs=["vllm.sizes:size"]),
        FIELD,
    )
    world.run("""
        import sys
        message = error_of(lambda: __import__("vllm.sizes"))
        assert "set.yaml:6:11: cannot edit `vllm.sizes:size`: edit-missing: `find` matches nowhere" in message, message
        assert "vllm.sizes" not in sys.modules
    """)
    script = """
        from vllm import sizes
        assert (sizes.size(12), sizes.cached(0), sizes.Config().level) == (6, 1, 0)
        assert states() == ["failed", "skipped", "applied"]
    """
    world.run(script, MLU_PATCHER_ON_ERROR="warn")


def test_guards_and_ignore(world):
    world.patch(
        edit("sizes:size", ("2", "3"), when=".mine:no"),
        edit("sizes:size", ("2", "4"), vllm=">=0.12"),
        edit("sizes:size", ("absent", "4"), ignore=["edit-missing"]),
        edit("sizes:absent", ("2", "4"), ignore=["target-missing"]),
        edit("sizes:size", ("2", "6"), when=".asks_the_target:yes"),
        code="def no(): return False",
    )
    world.write({"patches/asks_the_target.py": "from vllm.sizes import KINDS\ndef yes(): return bool(KINDS)"})
    world.run("from vllm import sizes; assert sizes.size(12) == 2 and states() == ['skipped'] * 4 + ['applied']")


def test_using_names_load_late_and_a_broken_one_is_refused_at_once(world):
    code = "import vllm.user\nfrom vllm.sizes import Config\ndef extra(): return Config.block\n"
    world.patch(
        edit("sizes:Config.plain", ("0", "extra() + math.floor(1.5)"), using={"extra": ".mine:extra", "math": "math"}),
        code=code,
    )
    world.run("from vllm import user, sizes; assert sizes.Config().plain() == 33")
    world.patch(edit("sizes:Config.plain", ("0", "extra()"), using={"extra": ".mine:absent"}))
    world.run("assert '`.mine:absent` does not exist' in error_of(lambda: __import__('vllm.sizes'))")
    world.patch(edit("sizes:size", ("2", "extra()"), using={"extra": ".mine:extra"}), code=code)
    world.run("assert 'import cycle' in error_of(lambda: __import__('vllm.sizes'))")


WRAP = "def more(original): return lambda x: original(x) + 100\ndef zero(x): return 0\n"


@pytest.mark.parametrize("is_edit_first", [True, False])
@pytest.mark.parametrize("name", ["sizes:size", "user:size"])
def test_a_wrap_goes_around_and_a_replace_conflicts(world, name, is_edit_first):
    def patch(other, **later):
        first, second = (THIRDS, other) if is_edit_first else (other, THIRDS)
        world.patch(first, {**second, **later}, code=MINE + WRAP)

    patch(entry(name, "more", "wrap", ignore=["no-effect"]))  # Its module calls it.
    world.run("""
        from vllm import user
        assert user.size(12) == 104 and states() == ["applied"] * 2
        with mlu_patcher.disabled("thirds"):
            assert user.size(12) == 106
        assert user.size(12) == 104
    """)
    patch(entry(name, "zero", id="zero"))
    world.run("assert 'conflict' in error_of(lambda: __import__('vllm.user'))")
    assert "conflict" in [finding["code"] for one in world.check() for finding in one["findings"]]
    patch(entry(name, "zero", id="zero", ignore=["no-effect"]), overrides="thirds" if is_edit_first else "zero")
    size = 0 if is_edit_first else 4
    world.run(f"from vllm import user; assert (user.size(12), states()) == ({size}, ['skipped', 'applied'])")
    assert [one["status"] in ("skipped", "error") for one in world.check()] == [True, False]


def test_an_edit_of_a_class_that_lies_in_a_replaced_method_is_refused(world):
    world.patch(edit("sizes:Config", ("self.block + 0", "1")), entry("sizes:Config.plain", "zero"), code=WRAP)
    world.run("assert 'no-effect: an edit changes `Config.plain`' in error_of(lambda: __import__('vllm.sizes'))")
    assert [finding["code"] for finding in world.check()[0]["findings"]] == ["no-effect"]


@pytest.mark.parametrize("is_late", [True, False])
def test_bodies_change_in_place_and_back(world, is_late):
    world.patch(
        THIRDS,
        edit("sizes:cached", ("1", "2")),
        edit("sizes:Config", ("super().value()", "10"), ("value // 2", "value")),
        code=MINE,
        discovered=not is_late,
    )
    world.run(f"""
        import contextlib, inspect
        from vllm import sizes
        held, config = sizes.size, sizes.Config()
        bound = config.value
        def seen():
            config.twice = 8
            return held(12), sizes.cached(0), bound(), config.block, "helper" in inspect.getsource(held)
        stock, edited = (6, 1, 2, 4, False), (4, 2, 11, 8, True)
        outside, inside = (stock, edited) if {is_late} else (edited, stock)
        for _ in range(2):
            assert seen() == outside
            with mlu_patcher.applied("patches") if {is_late} else mlu_patcher.disabled():
                assert seen() == inside and sizes.size is held
                assert states() == ["applied" if {is_late} else "skipped"] * 3
        assert seen() == outside
    """)


@pytest.mark.parametrize(
    ("patch", "reason"),
    [
        (FIELD, "the definition of `Config`"),
        (edit("sizes", {"append": "NEW = 1"}), "the module's top level"),
        (edit("sizes:size", ("def size(x):", "def size(x, y=1):")), "the parameters or decorators of `size`"),
        (edit("sizes:size", ("return x // 2", "yield x")), "is a generator"),
        (edit("sizes:Config.plain", ("0", "__class__.block")), "was made without its class"),
    ],
)
def test_what_can_no_longer_change_is_refused_with_the_reason(world, patch, reason):
    world.patch(edit("sizes:cached", ("1", "2")), patch, discovered=False)
    world.run(f"""
        from vllm import sizes
        message = error_of(mlu_patcher.applied("patches").__enter__)
        assert {reason!r} in message and "set.yaml:6:3" in message, message
        assert sizes.cached(0) == 1 and states() == []
    """)


def test_a_kernel_that_has_read_its_source_cannot_change_late(world):
    jit = "class Jit:\n    def __init__(self, fn): self.fn = fn\n    def __call__(self): return self.fn()\n"
    world.install({"kernels": jit + "@Jit\ndef add(): return 1"})
    world.patch(edit("kernels:add", ("1", "2")), discovered=False)
    world.run("import vllm.kernels; assert 'is a `Jit`' in error_of(lambda: mlu_patcher.apply('patches'))")


def test_what_cannot_be_taken_back_says_so(world):
    world.patch(THIRDS, FIELD, code=MINE)
    world.run("""
        from vllm import sizes
        for names in (["field"], []):
            assert "cannot be turned off now" in error_of(mlu_patcher.disabled(*names).__enter__)
            assert sizes.size(12) == 4 and states() == ["applied"] * 2
        with mlu_patcher.disabled("thirds"):
            assert (sizes.size(12), sizes.Config().level) == (6, 0)
    """)
    script = """
        for _ in range(2):
            with mlu_patcher.applied("patches"):
                from vllm import sizes
                assert sizes.size(12) == 4 and states() == ["applied"] * 2
            assert (sizes.size(12), sizes.Config().level) == (6, 0)
    """
    assert "is turned off, but its edits stay" in world.run(script, MLU_PATCHER_PATH=None).stderr


def test_displaced_and_called(world):
    world.patch(THIRDS, edit("sizes:cached", ("1", "2")), edit("sizes:Config.plain", ("0", "1")), FIELD, code=MINE)
    script = """
        from vllm import sizes
        assert sizes.size.__doc__ == "Doc."
        sizes.Config.plain = lambda self: 0
    """
    result = world.run(script, MLU_PATCHER_TRACK_CALLS="1", MLU_PATCHER_REPORT_DIR="reports")
    assert "overwritten by `__main__.<lambda>`" in result.stderr
    (report,) = world.root.glob("reports/*.json")
    records = [
        (one["state"], one["called"]) for one in json.loads(report.read_text())["patches"] if one["set"] == "patches"
    ]
    assert records == [("applied", True), ("applied", False), ("displaced", False), ("applied", None)]


def test_an_edit_in_what_is_overwritten_or_replaced_is_not_called_applied(world):
    patches = [edit("sizes:Config", ("self.block + 0", "1")), edit("sizes:Backend", {"append": "B = 2"})]
    world.patch(*patches)
    world.run("""
        from vllm import sizes
        sizes.Config = type("Child", (sizes.Config,), {})
        assert states() == ["applied"] * 2
        sizes.Config.plain, sizes.Backend = lambda self: 0, int
        assert states() == ["displaced"] * 2
    """)
    for base, expected in (("", ["no-effect"]), ("Base", [])):
        code = f"from vllm.sizes import Base\nclass Mine({base}):\n    {'other' if base else 'value'} = lambda self: 0"
        world.patch(edit("sizes:Base.value", ("1", "2")), entry("sizes:Base", "Mine", scope="module"), code=code)
        assert [
            finding["code"] for finding in world.check()[0]["findings"] if finding["severity"] != "note"
        ] == expected


def test_one_function_that_overwrites_an_edit_and_a_replacement_displaces_both(world):
    world.patch(edit("sizes:Config.plain", ("0", "1")), entry("sizes:helper", "zero"), code=WRAP)
    world.run("""
        from vllm import sizes
        sizes.Config.plain = sizes.helper = lambda x: 0
        assert states() == ["displaced"] * 2
    """)


def test_other_import_hooks_still_see_the_module(world):
    world.patch(THIRDS, code=MINE)
    world.run("""
        import sys
        from importlib.machinery import PathFinder
        seen = []
        class Chained:
            def __init__(self, loader): self.loader = loader
            def __getattr__(self, name): return getattr(self.loader, name)
            def exec_module(self, module): self.loader.exec_module(module); seen.append(module.AT_IMPORT)
        class Finder:
            def find_spec(name, path, target=None):
                if name == "vllm.sizes":
                    spec = PathFinder.find_spec(name, path)
                    spec.loader = Chained(spec.loader)
                    return spec
        sys.meta_path.insert(1, Finder)
        import vllm.sizes
        assert seen == [4]
    """)
