"""Code that rewrites vLLM's files as text becomes edits."""

import pytest

from tests.convert.test_import import entries
from tests.convert.test_import_idioms import convert, reasons

SOURCE = "def scale(x):\n    return x + 1\n"
HEADING = "import os, vllm\nfrom importlib.util import find_spec\nfrom pathlib import Path\n"
FIND = "path = Path(vllm.__file__).parent / 'math' / 'ops.py'"
REWRITE = "path.write_text(path.read_text().replace('x + 1', 'x + 2'))"
HELPER = """
def rewrite(name, old, new):
    path = Path(vllm.__file__).parent / name
    path.write_text(path.read_text().replace(old, new))
"""
FORMS = {
    "at the top level": f"{FIND}\n{REWRITE}",
    "in a function": f"def fix():\n    {FIND}\n    {REWRITE}\nfix()",
    "that nothing calls": f"def fix():\n    {FIND}\n    {REWRITE}",
    "by a module": f"import vllm.math.ops as ops\ndef fix():\n    path = Path(ops.__file__)\n    {REWRITE}\nfix()",
    "with tests of the file": f"""
def fix():
    {FIND}
    if not path.exists() or "x + 2" in path.read_text():
        return
    text = path.read_text()
    changed = text.replace("x + 1", "x + 2")
    if changed != text:
        path.write_text(changed)
fix()
""",
    "with names": """
OLD = "x + 1"
def fix():
    path, new = os.path.join(find_spec("vllm").submodule_search_locations[0], "math/ops.py"), None
    replacement = "x + 2"
    with open(path) as file:
        text = file.read()
    if OLD not in text:
        return
    with open(path, "w") as file:
        file.write(text.replace(OLD, replacement, 1))
fix()
""",
}
OBSERVE = "import plug, vllm.math.ops as ops\nprint(ops.scale(1))"


def converted(world, code, *flags, **variables):
    world.install({"math.ops": SOURCE})
    world.write({"site/plug/__init__.py": HEADING + code})
    return convert(world, "site/plug", *flags, **variables)


def assert_is_an_edit(world, result):
    assert ([one["action"] for one in result["converted"]], result["left"]) == (["edit"], [])
    assert world.run(OBSERVE, MLU_PATCHER_PATH="out").stdout == "3\n"
    assert world.read("site/vllm/math/ops.py") == SOURCE


@pytest.mark.parametrize("form", FORMS)
def test_a_literal_replacement(world, form):
    assert_is_an_edit(world, converted(world, FORMS[form]))


def test_a_helper_converts_with_a_run(world):
    code = HELPER + "rewrite('math/ops.py', 'x + 1', 'x + 2')"
    assert "a rewrite of source text" in reasons(converted(world, code))["__init__"]
    assert_is_an_edit(world, converted(world, code, "--probe"))


@pytest.mark.parametrize("flags", [[], ["--probe"]])
def test_its_condition_becomes_a_guard(world, flags):
    converted(world, f"def fix():\n    {FIND}\n    {REWRITE}\nif os.getenv('ON') == '1':\n    fix()", *flags, ON="1")
    assert entries(world)[0]["env"] == {"ON": "1"}


def test_a_rewrite_that_is_switched_off_stays_off(world):
    result = converted(world, f"def fix():\n    {FIND}\n    {REWRITE}\nif False:\n    fix()")
    assert result["converted"] == [] and "is false when the plugin runs" in reasons(result)["__init__"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (REWRITE.replace("x + 1", "x + 9"), "does not have the text"),
        (REWRITE.replace("'x + 2'", "str(os.getpid())"), "is computed"),
        (REWRITE.replace("x + 2", "x +"), "cannot compile"),
        (f"{REWRITE}\n    os.environ['DONE'] = '1'", "also does"),
        (f"if os.getenv('ON'): {REWRITE}", "also does or depends"),
        (f"import sys\n    on = sys.platform == 'darwin'\n    if on: {REWRITE}", "also does or depends"),
        (f"if find_spec('chip'): {REWRITE}", "also does or depends"),
        (f"if Path('/dev/chip').exists(): {REWRITE}", "also does or depends"),
        (REWRITE.replace("2'))", "2') + 'MORE = 1')"), "does more with the text"),
        (REWRITE.replace("path.write", "Path('copy.py').write"), "does more with the text"),
        (f"if 'scale' not in path.read_text(): {REWRITE}", "may not rewrite"),
        (f"if 'newer' in path.read_text(): {REWRITE}", "may not rewrite"),
        (f"if vllm.__version__ != '0.0.9': return\n    {REWRITE}", "may not rewrite"),
        (f"on = False\n    if not on: return\n    {REWRITE}", "may not rewrite"),
        (f"on = False\n    on and {REWRITE}", "may not rewrite"),
        (f"if path.exists(): return\n    {REWRITE}", "may not rewrite"),
        (f"return\n    {REWRITE}", "may not rewrite"),
        (f"{REWRITE}\n    import plug.more", "also does"),
    ],
)
def test_what_is_left(world, body, words):
    code = f"def fix():\n    {FIND}\n    {body}\nfix()"
    result = converted(world, code)
    assert result["converted"] == [] and words in reasons(result)["__init__"]
    assert world.read("site/plug/__init__.py") == HEADING + code
