"""A check of the plugin's that fails and is caught keeps its later sites from running. So it must for their patches."""

import pytest

from tests.convert.test_import_idioms import MODULE, assert_same_behaviour
from tests.convert.test_import_timing import tried
from tests.convert.test_import_unusual import HEADING

SETTINGS = [{}, {"BAD": "1"}]
CHECK = "import os\nif os.getenv('BAD'): raise ImportError\n"
NEED = "def need():\n    if os.getenv('BAD'): raise ImportError\n    return 1\n"
OBSERVE = "import importlib\n{start}\nprint([importlib.import_module('vllm.' + one).SIZE for one in {names}])"
BOTH_WAYS = pytest.mark.parametrize("flags", [[], ["--probe"]])


def convert_cases(world, names, files, flags, start="import plug"):
    """A `value` needs none of the plugin's code, so only a guard can keep it from applying."""
    world.install(dict.fromkeys(names, MODULE + "SIZE = 1"))
    world.write({name if name.endswith(".toml") else f"site/plug/{name}.py": code for name, code in files.items()})
    result, _ = assert_same_behaviour(world, OBSERVE.format(start=start, names=list(names)), SETTINGS, flags=flags)
    return {site["target"].split(".")[1].partition(":")[0] for site in result["converted"]}


def site(name, before=""):
    return HEADING.format(name) + before + "\nv.SIZE = 2\n"


@BOTH_WAYS
def test_a_check_that_the_plugin_catches(world, flags):
    checks = {
        "plain": CHECK,
        "helper": NEED + "need()",
        "deep": NEED + "def outer(): need()\nouter()",
        "assigned": NEED + "ONE = need()",
        "failing": "def fail(): raise ImportError\nif os.getenv('BAD'): fail()",
        "imported": "from . import check",
        "by_name": "import importlib\nimportlib.import_module('plug.check')",
        "method": NEED + "class Chip:\n    @classmethod\n    def test(cls): need()\nChip.test()",
        "made": NEED + "class Chip:\n    def __init__(self): need()\nCHIP = Chip()",
        "decorator": NEED + "def needing(one): need()\n@needing\ndef kernel(): ...",
        "member": NEED + "class Chip:\n    CORES = need()",
    }
    files = {name: site(name, code) for name, code in checks.items()}
    files |= {"check": CHECK, "sub/__init__": CHECK, "sub/inner": site("inner"), "second": site("second")}
    imports = [*(f"from . import {name}" for name in checks), "from .sub import inner", "from . import check, second"]
    files["__init__"] = "".join(tried(one, "ImportError") for one in imports)
    convert_cases(world, [*checks, "inner", "second"], files, flags)


@BOTH_WAYS
def test_other_ways_to_stop_and_to_catch(world, flags):
    files = {
        "asserts": site("asserts", "assert not os.getenv('BAD')"),
        "exits": site("exits", "if os.getenv('BAD'): sys.exit(1)"),
        "suppressed": site("suppressed", CHECK),
        "__init__": tried("from . import asserts", "AssertionError")
        + tried("from . import exits", "SystemExit")
        + "import contextlib\nwith contextlib.suppress(ImportError):\n    from . import suppressed",
    }
    convert_cases(world, ["asserts", "exits", "suppressed"], files, flags)


@BOTH_WAYS
@pytest.mark.parametrize(
    ("group", "reference", "files"),
    [
        ("general", "plug:go", {"__init__": site("a", NEED + "need()") + "def go(): ..."}),
        ("general", "plug:go", {"__init__": CHECK + "def go():\n    from . import a", "a": site("a")}),
        ("general", "plug.a:go", {"__init__": CHECK, "a": site("a") + "def go(): ..."}),
        ("platform", "plug:go", {"__init__": f"import os\n{NEED}def go():\n    need()\n    from . import a"}),
    ],
)
def test_vllm_catches_the_errors_of_an_entry_points_import_and_of_a_platforms_call(
    world, flags, group, reference, files
):
    project = f'[project.entry-points."vllm.{group}_plugins"]\nplug = "{reference}"'
    start = tried(f"import pkgutil; pkgutil.resolve_name({reference!r})()")
    convert_cases(world, ["a"], {"a": site("a"), **files, "pyproject.toml": project}, flags, start)


@BOTH_WAYS
def test_a_check_that_stops_the_process_stays_and_still_does(world, flags):
    world.install({"a": "SIZE = 1"})
    world.write({"pyproject.toml": '[project.entry-points."vllm.general_plugins"]\nplug = "plug:go"'})
    world.write(
        {"site/plug/__init__.py": "def go():\n    from . import a", "site/plug/a.py": site("a", NEED + "need()")}
    )
    script = tried("import plug; plug.go()", fallback="print('stops'); raise SystemExit")
    result, _ = assert_same_behaviour(world, script + "import vllm.a; print(vllm.a.SIZE)", SETTINGS, flags=flags)
    assert (len(result["converted"]), result["left"]) == (1, [])


def test_a_run_settles_a_check_of_vllm_alone(world):
    files = {"a": site("a", "def need(): assert hasattr(v, 'f')\nneed()"), "__init__": tried("from . import a")}
    assert convert_cases(world, ["a"], files, ["--probe"]) == {"a"}
