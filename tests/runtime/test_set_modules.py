"""The files beside a manifest, as their author meets them: in the log, and in a type checker."""

import json

import pytest

from tests.support.world import entry

LOGGING = """
import logging
logger = logging.getLogger(__name__)
def size(x):
    logger.debug("in detail")
    logger.warning("padded to %d", 8)
"""


@pytest.mark.parametrize("level", [None, "DEBUG"])
def test_a_replacements_log_line_names_its_file(world, level):
    world.install({"a": "def size(x): ..."})
    world.patch(entry("a:size", "size"), code=LOGGING)
    lines = world.run("import vllm.a; vllm.a.size(1)", VLLM_LOGGING_LEVEL=level).stderr.splitlines()
    assert lines[0].startswith("INFO [mlu-patcher] ")
    assert lines[-1] == "WARNING [patches/mine.py:5] padded to 8"
    assert ("DEBUG [patches/mine.py:4] in detail" in lines) == bool(level)


def test_a_set_laid_out_as_a_package_runs_and_is_understood_by_ty(world):
    pytest.importorskip("ty")
    world.install({"a": "def size(x): ..."})
    world.patch({"target": "vllm.a:size", "replacement": ".layers.linear:size"})
    world.write(
        {
            "patches/__init__.py": "",
            "patches/mine.py": "def padded(size: int) -> int:\n    return size + 1",
            "patches/layers/__init__.py": "",
            "patches/layers/linear.py": "from ..mine import padded\ndef size(x: int) -> int:\n    return padded(x)",
        }
    )
    world.run("import vllm.a; assert vllm.a.size(1) == 2")
    (result,) = json.loads(world.cli("check", "--format", "json").stdout)["results"]
    assert result["findings"] == [] and result["patches"][0]["findings"] == []
    checked = world.python("-m", "ty", "check", "patches")
    assert checked.returncode == 0, checked.stdout
