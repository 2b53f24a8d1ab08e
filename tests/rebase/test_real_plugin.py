"""vllm-ascend 0.13.0, rebased to the next vLLM, beside the release in which its maintainers did that."""

import ast
import json
import subprocess
import sys
from collections import Counter

import pytest

from mlu_patcher.merge.statements import Side
from tests.support.ascend import download_ascend
from tests.support.upgrade import result_of, unlisted

pytestmark = pytest.mark.index
OLD, NEW, THEIRS = "0.13.0", "0.14.0", "0.14.0rc1"


def undefined_names(folder):
    options = ["--isolated", "--no-cache", "--ignore-noqa", "--select", "F821", "--output-format", "json"]
    done = subprocess.run([sys.executable, "-m", "ruff", "check", *options, folder], capture_output=True)
    return {(problem["filename"], problem["message"]) for problem in json.loads(done.stdout)}


def function_in(root, mend):
    """Its syntax, or None."""
    if not (root / mend["file"]).exists():
        return None
    side = Side((root / mend["file"]).read_text("utf-8"))
    node = side.source.tree
    for name in mend["copy"].split("."):
        node = next((inner for inner in getattr(node, "body", ()) if getattr(inner, "name", "") == name), None)
    return side.key_of(node) if isinstance(node, ast.FunctionDef) else None


def stale_in(outcome):
    return sum((one["code"], one["severity"]) == ("copy-stale", "warning") for one in outcome["findings"])


def test_rebasing_vllm_ascend_in_place(online):
    for version, folder in ((OLD, "."), (OLD, "before"), (THEIRS, "theirs")):
        download_ascend(version, online.root / folder)
    checking = ("vllm_ascend", "--based-on", OLD, "--vllm", NEW)
    broken, undefined = result_of(online, *checking)["findings"], undefined_names(online.root / "vllm_ascend")
    command = ("rebase", "vllm_ascend", "--in-place", "--based-on", OLD, "--to", NEW, "--format", "json")
    outcome = json.loads(online.cli(*command, exits=1).stdout)

    assert [one["name"] for one in outcome["findings"] if one["code"] == "import-missing" and one["suggestions"]] == []
    assert undefined_names(online.root / "vllm_ascend") == undefined
    merged = [mend for mend in outcome["mended"] if mend["kind"] == "copy"]
    assert unlisted(result_of(online, *checking)["findings"], outcome) == set()
    again = json.loads(online.cli(*command, exits=1).stdout)
    assert again["files"] == [] and stale_in(again) == stale_in(outcome)

    errors = [sum(one["severity"] == "error" for one in some) for some in (broken, outcome["findings"])]
    stale, comparisons = stale_in(outcome), Counter()
    for mend in merged:
        before, ours, theirs = (function_in(online.root / folder, mend) for folder in ("before", ".", "theirs"))
        if ours and theirs:
            comparisons["equal" if ours == theirs else "not merged by them" if theirs == before else "different"] += 1
        else:
            comparisons["a class, a file, or gone from theirs"] += 1
    print(f"errors: {errors[0]} before, {errors[1]} after; copies: {len(merged)} merged, {stale} left; {comparisons}")
    assert errors[1] < errors[0] / 2 and len(merged) > stale / 2
