"""Imports, dotted names and strings, and the code that is ready for their absence."""

from tests.support.upgrade import check_as_marked

PAD = "def pad(text, width):\n    filler = ' ' * (width - len(text))\n    return text + filler\n"


def test_imports_in_any_form_are_followed_to_the_new_home(world):
    old = {"utils": PAD, "stays": "x = 1"}
    new = {"text.padding": PAD.replace("width", "columns"), "stays": "x = 1"}
    plugin = """
        import vllm.utils  # -> error import-missing
        import vllm.stays
        from vllm.utils import pad  # -> error import-missing
        from vllm import utils as helpers  # -> error import-missing

        def later():
            from vllm.utils import pad as local  # -> error import-missing
            return local("a", width=2)  # -> error call-mismatch

        pad("a", 3)
        pad("a", width=3)  # -> error call-mismatch
        NAME = "vllm.utils.pad"  # -> warning import-missing
        LOGGER = "vllm.never.there"
    """
    findings = check_as_marked(world, old, new, plugin)
    by_line = {finding["line"]: finding for finding in findings}
    assert by_line[3]["name"] == "vllm.utils:pad"
    assert by_line[3]["suggestions"] == ["vllm.text.padding:pad"]
    assert by_line[11]["name"] == "vllm.text.padding:pad"


def test_only_what_is_new_and_vllms_doing_is_reported(world):
    plugin = """
        import torch_vendor
        from vllm.m import never_there, run
        from .nowhere import thing

        def own(a): ...

        own(1, 2)
        run(wrong_before=1)
        undefined_name
    """
    check_as_marked(world, "def run(): ...", "def run(): return 1", plugin)


def test_a_namesake_in_an_unrelated_module_is_no_suggestion(world):
    logger = "import logging\nlogger = logging.getLogger(__name__)\n"
    findings = check_as_marked(
        world, {"m": logger}, {"m": "", "other": logger}, "from vllm.m import logger  # -> error import-missing"
    )
    assert findings[0]["suggestions"] == []


def test_envs_are_known_behind_their_getattr(world):
    def envs(*names):
        table = ", ".join(f'"{name}": lambda: 1' for name in names)
        return {
            "envs": f"environment_variables = {{{table}}}\n"
            "def __getattr__(name):\n"
            "    if name in environment_variables:\n"
            "        return environment_variables[name]()\n"
            "    raise AttributeError(name)\n"
        }

    plugin = """
        import vllm.envs as envs

        envs.VLLM_STAYS
        envs.VLLM_GOES  # -> error attribute-missing
    """
    check_as_marked(world, envs("VLLM_STAYS", "VLLM_GOES"), envs("VLLM_STAYS"), plugin)


def test_code_that_is_ready_for_the_change_is_left_alone(world):
    plugin = """
        from typing import TYPE_CHECKING

        import vllm
        from packaging.version import Version
        from vllm import m

        try:
            from vllm.m import old
        except ImportError:
            from vllm.m import new as old

        if Version(vllm.__version__) < Version("0.2"):
            from vllm.m import old
        else:
            from vllm.m import typo  # -> error import-missing

        if hasattr(m, "old"):
            m.old()

        if TYPE_CHECKING:
            from vllm.m import old  # -> warning import-missing

        try:
            m.old()  # -> warning attribute-missing
        except Exception:
            pass

        try:
            from vllm.m import old  # -> error import-missing
        except KeyError:
            pass

        m.old()  # mlu-patcher: ignore[attribute-missing] -> note attribute-missing
        m.old()  # mlu-patcher: ignore[call-mismatch] -> error attribute-missing
    """
    check_as_marked(world, "def old(): ...", "def new(): ...", plugin)


def test_a_monkey_patch_on_a_name_that_is_gone_patches_nothing(world):
    plugin = {
        "a.py": """
            import vllm.m

            def mine(): ...

            vllm.m.old = mine  # -> error target-missing
            vllm.m.our_own = mine
        """,
        "b.py": "from vllm.m import our_own",
    }
    check_as_marked(world, "def old(): ...", "", plugin)


def test_a_star_import_that_brings_less(world):
    plugin = """
        from vllm.m import *

        stays()
        goes()  # -> error import-missing
    """
    check_as_marked(world, "def stays(): ...\ndef goes(): ...", "def stays(): ...", plugin)


def test_a_module_that_is_got_by_its_name_is_followed(world):
    old = {"utils": PAD + "def stays(text): ...\ndef cut(): ...", "ops.gone": PAD.replace("pad", "fill")}
    new = {"utils": "def stays(words): ...", "text": PAD, "ops.other": ""}
    plugin = """
        import importlib, sys
        from importlib import import_module

        importlib.import_module("vllm.utils").pad("a", 3)  # -> error attribute-missing
        sys.modules["vllm.utils"].cut = print  # -> error target-missing
        import_module(".gone", package="vllm.ops")  # -> warning import-missing
        everywhere = import_module(".utils", "vllm")

        def patch():
            module = sys.modules.get("vllm.utils")
            module.stays(text="a")  # -> error call-mismatch
            everywhere.stays(text="a")  # -> error call-mismatch

        def not_known(everywhere, is_old):
            module = import_module("vllm.utils")
            if not is_old:
                module = import_module("vllm.ops")
            return module.stays(text="a"), everywhere.stays(text="a")
    """
    check_as_marked(world, old, new, plugin)


def test_an_attribute_that_a_string_names(world):
    old, new = {"m": PAD + "GONE = 1"}, {"m": "", "text": PAD}
    plugin = {
        "a.py": """
            from unittest import mock
            from vllm import m

            getattr(m, "pad", None)  # -> warning attribute-missing
            getattr(m, "GONE", 1)
            mock.patch.object(m, "pad")  # -> error attribute-missing
            mock.patch.object(m, "pad", create=True)
        """,
        "for_both.py": """
            import vllm.m
            def find():
                return getattr(vllm.m, "pad", None) or getattr(vllm.text, "pad", None)
        """,
        "tidy.py": """
            from vllm import m
            pad = m.pad  # -> error attribute-missing
            del m
        """,
    }
    check_as_marked(world, old, new, plugin)


def test_a_monkey_patch_on_a_name_that_has_become_an_import(world):
    stays = "from vllm.other import X\n"
    old = {"m": stays + PAD + "SIZE = 1", "other": "X = 1"}
    new = {"m": stays + "from vllm.text import pad, SIZE", "text": PAD + "SIZE = 1", "other": "X = 1"}
    plugin = """
        import vllm.m

        def mine(text, width): ...

        vllm.m.pad = mine  # -> warning no-effect
        vllm.m.X = 2
        vllm.m.SIZE = vllm.text.SIZE = 2
    """
    (finding,) = check_as_marked(world, old, new, plugin)
    assert (finding["name"], finding["suggestions"]) == ("vllm.m:pad", ["vllm.text:pad"])


def test_a_hasattr_decides_for_a_module_that_is_got_by_its_name(world):
    plugin = """
        from importlib import import_module

        m = import_module("vllm.m")
        m.f(width=1) if hasattr(m, "NEW") else m.f(size=1)

        def later():
            local = import_module("vllm.m")
            is_new = hasattr(local, "NEW")
            if not is_new:
                local.gone()
            if not hasattr(import_module("vllm.m"), "NEW"):
                local.gone()
            if hasattr(local, "NEW"):
                local.gone()  # -> error attribute-missing
    """
    check_as_marked(world, "def f(size): ...\ndef gone(): ...", "NEW = 1\ndef f(width): ...", plugin)


def test_names_that_a_function_imports_for_the_whole_module(world):
    plugin = """
        m = None
        f: object
        own = None

        def load():
            global m, f, own
            if m is None:
                import vllm.m as m
            from vllm.m import f
            import vllm.m as own

        def use_mine(mine):
            global own
            own = mine

        def use():
            m.gone()  # -> error attribute-missing
            f(1)  # -> error call-mismatch
            own.gone()

        def shadowed(m):
            m.gone()
    """
    check_as_marked(world, "def f(size): ...\ndef gone(): ...", "def f(size, width): ...", plugin)


def test_a_global_import_whose_uses_may_be_guarded_is_not_reported(world):
    plugin = """
        m = f = gone = None
        HAS = False

        def load_with_a_flag():
            global m, HAS
            import vllm.m as m
            HAS = hasattr(m, "gone")

        def try_to_load():
            global f, gone
            try:
                from vllm.m import gone, f
            except ImportError:
                pass

        def use():
            if HAS:
                m.gone()
            if f is not None:
                f(1)
    """
    check_as_marked(world, "def f(size): ...\ndef gone(): ...", "def f(size, width): ...", plugin)
