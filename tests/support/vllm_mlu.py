"""The functions that Cambricon's vllm-mlu patches, as patch sets of our own making."""

import json

import yaml

from mlu_patcher.analysis.release import Release
from mlu_patcher.convert.new import start_patch
from mlu_patcher.convert.placement import Destination
from mlu_patcher.manifest.names import parse_target
from mlu_patcher.releases.specs import Releases
from tests.support.world import ROOT, write_files

ROWS = [json.loads(line) for line in (ROOT / "tests/data/vllm-mlu-targets.jsonl").read_text().splitlines()]
FUNCTIONS = [row["target"] for row in ROWS if row["intent"] in ("replace", "wrap")]
PASS_THROUGH = """
    from functools import wraps

    def pass_through(original):
        @wraps(original)
        def wrapper(*args, **kwargs):
            return original(*args, **kwargs)
        wrapper.passes_through = True
        return wrapper
"""


def write_pass_throughs(folder, targets, accepting=()):
    """`accepting` are the targets that their own modules call while they are imported."""
    wrap = {"action": "wrap", "replacement": ".through:pass_through"}
    patches = [{"target": one, **wrap, "ignore": ["no-effect"] if one in accepting else []} for one in targets]
    return write_files(folder, {"all.yaml": yaml.safe_dump({"patches": patches}), "through.py": PASS_THROUGH})


def write_copies(folder, targets=FUNCTIONS):
    """What `mlu-patcher new` writes for each target of vLLM 0.11.2."""
    destination = Destination(folder, Release(Releases().one("0.11.2")), print)
    for target in targets:
        start_patch(parse_target(target), "replace", destination).changes.write()
    return folder
