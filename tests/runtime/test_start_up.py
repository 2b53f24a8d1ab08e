"""Failures come at start-up, and no patch's code runs while what it needs is half loaded."""

import pytest

from tests.support.world import entry

LATER = {"later": "def g(x):\n    return x + 1"}


def edit(find, replace, **keys):
    return {"target": "vllm.later:g", "edits": [{"find": find, "replace": replace}], **keys}


PREDICATES = "def yes(): return True\ndef no(): return False\ndef too_early(): raise SystemExit('asked')"


@pytest.mark.parametrize(
    "patches",
    [
        [edit("x - 1", "x")],
        [edit("x + 1", "x + 2"), edit("x + 1", "x + 3")],
        [edit("x - 1", "x", when=".mine:yes")],
        [edit("x + 1", "x + 2", when=".mine:too_early"), edit("x - 1", "x")],
        [{**edit("1", "2"), "target": "vllm.later:gone"}],
    ],
)
def test_an_edit_that_cannot_go_in_fails_the_import_of_vllm(world, patches):
    world.install(LATER)
    world.patch(*patches, code=PREDICATES)
    world.run("assert 'set.yaml' in error_of(lambda: __import__('vllm'))")
    world.run("import vllm\nassert states()[-1] == 'failed'", MLU_PATCHER_ON_ERROR="warn")


@pytest.mark.parametrize(
    "patches",
    [
        [edit("x - 1", "x", when=".mine:no")],
        [edit("x - 1", "x", ignore=["edit-missing"])],
        [edit("x + 1", "x + 2", when=".mine:too_early"), edit("x + 1", "x + 3", when=".mine:no")],
        [edit("x + 1", "x + 2", when=".mine:too_early"), edit("x + 2", "x + 3")],
        [edit("x - 1", "x", id="old"), edit("x + 1", "x + 2", overrides="old", when=".mine:too_early")],
    ],
)
def test_an_edit_that_may_yet_go_in_does_not_and_no_predicate_is_asked_without_need(world, patches):
    world.install(LATER)
    world.patch(*patches, code=PREDICATES)
    world.run("import sys, vllm\nassert 'failed' not in states() and 'vllm.later' not in sys.modules")


def test_one_import_of_vllm_prepares_every_later_start(world):
    world.install({**LATER, "other": "def h():\n    return 1"})
    skipped = {"target": "vllm.other:h", "edits": [{"find": "7", "replace": "8"}], "ignore": ["edit-missing"]}
    world.patch(edit("x + 1", "x + 2", has="vllm.later:g"), skipped)
    world.run("import vllm")
    files = sorted((world.root / "cache").rglob("*"))
    world.run("""
        import sys, vllm.later, vllm.other
        assert vllm.later.g(0) == 2 and "mlu_patcher.edits.engine" not in sys.modules
    """)
    assert sorted((world.root / "cache").rglob("*")) == files


def test_a_patched_module_that_is_run_by_its_path_is_refused(world):
    world.install({"tool": "import vllm\ndef g():\n    return 1\nif __name__ == '__main__':\n    print(g())"})
    world.patch({**edit("1", "2"), "target": "vllm.tool:g"})
    assert "python -m vllm.tool" in world.python("site/vllm/tool.py").stderr
    assert world.python("-m", "vllm.tool").stdout == "2\n"


REGISTRY = {
    "config": "import vllm.registry\nclass Config: pass",
    "registry": "PARSERS = []",
    "parser": "from vllm.config import Config\nclass Parser: pass",
}


@pytest.mark.parametrize(
    "body",
    [
        "from vllm.parser import Parser as found",
        "from vllm.config import Config as found",
        "from .helper import found",
        "found = find()",
        "try:\n        import vllm.optional\n    except ImportError:\n        from vllm.parser import Parser as found",
    ],
)
def test_a_call_that_imports_in_its_body_waits_for_vllm_and_runs_once(world, body):
    world.install(REGISTRY)
    code = "def find():\n    import vllm.parser\n    return vllm.parser.Parser\n"
    code += f"def register(table):\n    table.append('once')\n    {body}\n    table.append(found.__name__)"
    world.patch(entry("registry:PARSERS", "register", "call"), code=code)
    world.write({"patches/helper.py": "from vllm.parser import Parser as found"})
    world.run("import vllm.config, vllm.registry as r\nassert r.PARSERS in (['once', 'Parser'], ['once', 'Config'])")


@pytest.mark.parametrize(
    "use",
    [
        "from vllm.registry import PARSERS as known\nCHOICES = sorted(known)",
        "from vllm import registry\nCHOICES = [*registry.PARSERS]",
        "CHOICES = tuple(vllm.registry.PARSERS)",
    ],
)
def test_a_call_that_had_to_wait_is_refused_if_its_target_was_copied_meanwhile(world, use):
    world.install({**REGISTRY, "config": f"import vllm.registry\n{use}\nclass Config: pass"})
    world.patch(entry("registry:PARSERS", "register", "call"), code="def register(_): import vllm.parser")
    world.run("assert 'was used at vllm/config.py' in error_of(lambda: __import__('vllm.config'))")
    world.run("import vllm.registry\nassert states() == ['applied']")


@pytest.mark.parametrize("name", ["parser import Parser", "config import Config"])
def test_an_optional_import_is_not_taken_for_absent_while_vllm_is_half_loaded(world, name):
    world.install(REGISTRY)
    code = f"try:\n    from vllm.{name} as found\nexcept ImportError:\n    found = None\n"
    code += "try:\n    from vllm.registry import gone\nexcept ImportError:\n    gone = None\nBOTH = [found, gone]"
    world.patch(entry("registry:PARSERS", "BOTH"), code=code)
    world.run("import vllm.config, vllm.registry as r\nassert list(map(bool, r.PARSERS)) == [True, False]")


@pytest.mark.parametrize("code", ["async def register(table): ...", "def register(table): yield"])
def test_a_call_whose_body_would_not_run_is_refused(world, code):
    world.install(REGISTRY)
    world.patch(entry("registry:PARSERS", "register", "call"), code=code)
    world.run("assert 'would not run its body' in error_of(lambda: __import__('vllm.registry'))")


def test_a_call_whose_import_cannot_be_foreseen_is_told_what_to_do(world):
    world.install(REGISTRY)
    world.patch(entry("registry:PARSERS", "register", "call"), code="def register(_): __import__('vllm.parser')")
    world.run("assert 'at the top of its module' in error_of(lambda: __import__('vllm.config'))")


PLATFORMS = """
    import importlib
    _found = None
    def __getattr__(name):
        global _found
        if name != "current_platform":
            raise AttributeError(name)
        if _found is None:
            try:
                module = importlib.import_module("plug").register()
            except Exception:
                module = "fallback"
            _found = importlib.import_module(module).Chip()
        return _found
"""


@pytest.mark.parametrize("importer", ["plug", "chip"])
@pytest.mark.parametrize(("target", "seen"), [("pick", "pick()"), ("NAME", "NAME")])
def test_a_replacement_that_needs_the_platform_waits_until_vllm_has_chosen_it(world, importer, target, seen):
    world.install({"platforms.__init__": PLATFORMS, "backends": "NAME = None\ndef pick(): return None"})
    files = {"plug": "def register(): return 'chip'", "chip": "class Chip: pass", "fallback": "class Chip: pass"}
    files[importer] = "import vllm.backends\n" + files[importer]
    world.write({f"site/{name}.py": text for name, text in files.items()})
    code = "from vllm.platforms import current_platform as NAME\ndef pick(): return NAME"
    world.patch(entry(f"backends:{target}", target), code=code)
    world.run(f"""
        from vllm.platforms import current_platform
        import vllm.backends, vllm.platforms
        assert type(current_platform).__module__ == "chip" and vllm.backends.{seen} is current_platform
        assert vllm.platforms.__getattr__.__globals__ is vars(vllm.platforms)
    """)


@pytest.mark.parametrize("other", ["core", "mlu"])
def test_a_shipped_patch_that_no_longer_fits_stops_only_those_who_rely_on_it(world, other):
    world.install({"ray.ray_env": "", "config.model": "", "a": "A = 1"}, "0.99.0")
    world.write({"mlu/torch_mlu-1.29.dist-info/METADATA": "Name: torch_mlu\nVersion: 1.29"})

    def starts(**variables):
        result = world.python(
            "-c", "import vllm.ray.ray_env, vllm.config.model", MLU_PATCHER_DISABLE=other, **variables
        )
        assert "target-missing" in result.stderr
        return result.returncode == 0

    assert starts() and not starts(PYTHONPATH=f"{world.root}/site:{world.root}/mlu")
    world.patch(entry("a:A", value=2))
    assert starts() == (other == "core")
