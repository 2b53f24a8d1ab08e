"""`check` against vLLM's real source."""

import json

import pytest

from mlu_patcher.analysis.names.symbols import shape_of
from mlu_patcher.analysis.release import Release
from mlu_patcher.manifest.names import parse_target
from mlu_patcher.releases.specs import Releases
from tests.support.vllm_mlu import ROWS, write_copies
from tests.support.world import ROOT, codes

pytestmark = pytest.mark.index


@pytest.mark.parametrize("version", ["0.11.2", "0.13.0", "0.35.0"])
def test_vllm_mlus_targets_are_what_real_imports_found(version):
    here = Release(Releases().one(version))
    undecided = []
    for row in (row for row in ROWS if row.get("vllm", {}).get(version, {}).get("state") in ("present", "missing")):
        real, answer = row["vllm"][version], here.target(parse_target(row["target"]))
        if answer.state == "unresolved":
            undecided.append(row["target"])
            continue
        assert answer.state == real["state"], row["target"]
        if real["state"] == "present":
            shape = shape_of(answer.symbol.definition)
            found = [shape.binding or answer.symbol.kind, str(shape.signature).replace("...", "None"), answer.inherited]
            assert found == [real["kind"], real["params"], real.get("inherited", False)], row["target"]
            assert ("async" in answer.symbol.definition.flags, str(answer.symbol)) == (real["async"], real["defined"])
    assert undecided == []


def test_the_history_of_get_head_size(online):
    write_copies(online.root / "patches", ["vllm.config.model:ModelConfig.get_head_size"])
    output = online.cli(
        "check", "--vllm", ">=0.10.2,<=0.14.1", "--vllm", "0.35.0", "--ignore-guards", "--format", "json", exits=1
    )
    found = {result["vllm"]: result["patches"][0] for result in json.loads(output.stdout)["results"]}
    assert found.pop("0.10.2")["findings"][0]["suggestions"][0] == "vllm.config:ModelConfig.get_head_size"
    assert [codes(found.pop(version)) for version in ("0.11.0", "0.11.1", "0.11.2", "0.12.0", "0.13.0")] == [[]] * 5
    heir = "vllm.transformers_utils.model_arch_config_convertor:ModelArchConfigConvertorBase.get_head_size"
    drift = [next(f for f in patch["findings"] if f["code"] == "upstream-changed") for patch in found.values()]
    assert [finding["suggestions"] for finding in drift] == [[heir]] * 3


def test_the_shipped_sets_are_clean_from_the_first_release_to_the_newest(online):
    """All releases take several minutes, so these are some between which the sets' variants change."""
    releases = [f"--vllm={version}" for version in ("0.11.0", "0.11.2", "0.13.0", "0.14.0", "0.30.0", "0.36.0")]
    output = online.cli("check", ROOT / "mlu_patcher/_core", ROOT / "patches", *releases, "--strict").stdout
    assert "0 errors, 0 warnings" in output.splitlines()[-1] and "ray-variables" in output and "get_head_size" in output
    assert "target-missing" not in output  # Some may go without their target, but no release lacks one.
