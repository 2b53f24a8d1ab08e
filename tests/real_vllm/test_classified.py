"""Every key that the newest vLLM computes, and every way in which it starts a process, has been looked at.

When this fails on a new release, read each new place. Then give it a patch in `core`, or a reason in classified.yaml.
"""

import ast
import re
from pathlib import Path

import pytest
import yaml

from mlu_patcher.manifest.cached_sets import read_set
from mlu_patcher.manifest.discovery import shipped_sets

CLASSIFIED = yaml.safe_load(Path(__file__).with_name("classified.yaml").read_text())
SIGNS = {
    "keys": r"hashlib\.\w+\(|\b(safe_hash|hash_factors|blake3|xxh\w+)\(|envs\.VLLM_\w*CACHE_(ROOT|DIR|PATH)\b",
    "processes": r"subprocess\.(run|Popen|call|check_\w+)\(|create_subprocess_|sys\.executable|set_executable\("
    r"|os\.(exec\w+|spawn\w+|posix_spawn|fork|system|popen)\(|forkserver\.\w+\(|(?<!psutil)\.Process\(|\bPool\("
    r"|ProcessPoolExecutor\(|ray\.remote\(",
}


def places(package, sign):
    """Each is a file, with the function or class of its top level."""
    found = set()
    for file in package.rglob("*.py"):
        path, text = file.relative_to(package).as_posix(), file.read_text("utf-8")
        if not path.startswith("benchmarks/") and re.search(sign, text):
            nodes = (node for node in ast.parse(text).body if re.search(sign, ast.unparse(node)))
            found.update(f"{path} {getattr(node, 'name', '')}".strip() for node in nodes)
    return found


@pytest.mark.parametrize("kind", SIGNS)
def test_each_place_is_classified(new_vllm, kind):
    classified = [place for group in CLASSIFIED[kind] for place in group["places"]]
    assert sorted(classified) == sorted(places(new_vllm.site_packages / "vllm", SIGNS[kind]))


def test_each_connector_is_classified(new_vllm):
    from mlu_patcher._core.connectors import KEEP_NOTHING, KEYED_BY, USE_A_FOLDER

    factories = (new_vllm.site_packages / "vllm/distributed").glob("*_transfer/*_connector/factory.py")
    names = {name for file in factories for name in re.findall(r'register_connector\(\s*"(\w+)"', file.read_text())}
    assert names - {*KEEP_NOTHING, *KEYED_BY, *USE_A_FOLDER, "MultiConnector"} == set(CLASSIFIED["refused connectors"])


def test_the_patches_that_are_named_exist():
    named = {name for kind in SIGNS for group in CLASSIFIED[kind] for name in group.get("by", ())}
    assert named and named <= {patch.id for patch in read_set(next(shipped_sets()))}
