"""A rule with a fix is one new file. This drops that of docs/development.md into a copy of the package."""

import json
import re
import shutil

import pytest

from tests.support.upgrade import NEW, OLD, set_up
from tests.support.world import ROOT, entry

EXAMPLES = dict(re.findall(r"```python\n# (\S+)\n(.*?)```", (ROOT / "docs/development.md").read_text("utf-8"), re.S))
RULE, ITS_TEST = EXAMPLES
PLATFORMS = "class Platform:\n    def seed_everything(self, seed): ...\ncurrent_platform = Platform()\n"
BEFORE = {"platforms": PLATFORMS, "m": "def start(seed): ...\n"}
AFTER = {**BEFORE, "utils.torch_utils": "def set_random_seed(seed): ...\n"}
CODE = f"""from importlib.metadata import version
from vllm.platforms import current_platform


def start(seed):
    current_platform.seed_everything(seed); current_platform.seed_everything(0)
    current_platform.seed_everything(1)  # mlu-patcher: ignore[seed-deprecated]
    if version("vllm") == "{OLD}":
        current_platform.seed_everything(2)
"""


@pytest.fixture
def with_the_rule(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    shutil.copytree(ROOT / "mlu_patcher", folder / "mlu_patcher")
    (folder / RULE).write_text(EXAMPLES[RULE])
    world.env["PYTHONPATH"] = str(folder)
    return world


def test_the_documented_test_passes(with_the_rule):
    names = {}
    exec(EXAMPLES[ITS_TEST], names)
    names["test_the_call_is_reported_and_fixed"](with_the_rule)
    assert "seed_everything" not in with_the_rule.read("plug/a.py")


@pytest.mark.parametrize(("how", "file"), [("--in-place", "patches/mine.py"), ("--write", "patches/mine__v0_2_0.py")])
def test_both_modes_make_the_fix_and_report_it(with_the_rule, how, file):
    world, command = with_the_rule, ("rebase", "patches", "--to", NEW)
    set_up(world, BEFORE, AFTER, {})
    world.patch(entry("m:start", "start", vllm=f"=={OLD}", based_on=OLD), code=CODE)
    preview = (*command, "--in-place", "--dry-run") if how == "--in-place" else command
    done = "`current_platform.seed_everything` is now `set_random_seed`"
    for output in ("text", "markdown"):
        assert f"{done} (seed-deprecated)" in world.cli(*preview, "--format", output).stdout

    fixes = json.loads(world.cli(*command, how, "--format", "json").stdout)["mended"]
    assert [(one["kind"], one["file"], one["detail"]) for one in fixes] == [("seed-deprecated", file, done)] * 2
    expected = CODE.replace("current_platform.seed_everything(", "set_random_seed(", 2)
    assert world.read(file) == expected.replace("\n\n", "\nfrom vllm.utils.torch_utils import set_random_seed\n\n", 1)
    assert (world.read("patches/mine.py") == CODE) == (how == "--write")
    written = world.snapshot()
    world.cli(*command, how)
    assert world.snapshot() == written


def test_a_fix_that_brings_an_error_is_dropped(with_the_rule):
    world = with_the_rule
    code = "from vllm.platforms import current_platform\n" + "".join(
        f"def {name}():\n    current_platform.seed_everything({argument})\n"
        for name, argument in (("fits", "0"), ("breaks", "seed=0"))
    )
    set_up(world, BEFORE, {**BEFORE, "utils.torch_utils": "def set_random_seed(value): ...\n"}, code)
    output = world.cli("rebase", "plug", "--in-place", "--based-on", OLD, "--to", NEW).stdout
    assert "set_random_seed(0)" in world.read("plug/a.py") and "seed_everything(seed=0)" in world.read("plug/a.py")
    assert "it was not fixed, since then" in output


def test_check_loads_no_fixer(world):
    set_up(world, BEFORE, AFTER, CODE)
    arguments = ("-X", "importtime", "-m", "mlu_patcher", "check", "plug", "--based-on", OLD, "--vllm", NEW)
    cold, warm = (world.python(*arguments).stderr for _ in range(2))
    assert "check.ty.findings" in cold and "check.ty.findings" not in warm
    assert "check.fix" not in cold + warm
