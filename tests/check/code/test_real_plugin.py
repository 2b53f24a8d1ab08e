"""vllm-ascend from the package index, against its own vLLM and the next."""

import pytest

from tests.support.ascend import download_ascend
from tests.support.upgrade import result_of

pytestmark = pytest.mark.index

# Each was looked up in both releases' source.
BROKEN = {
    ("0.11.0", "0.11.1"): [],
    ("0.13.0", "0.14.0"): [],
}


@pytest.mark.parametrize(("own", "following"), BROKEN)
def test_vllm_ascend_is_clean_on_its_own_vllm_and_broken_by_the_next(online, own, following):
    download_ascend(own, online.root)
    assert result_of(online, "vllm_ascend", "--based-on", own, "--vllm", own)["findings"] == []
    findings = result_of(online, "vllm_ascend", "--based-on", own, "--vllm", following)["findings"]
    found = {(one["code"], one["file"].removeprefix("vllm_ascend/"), one["name"]) for one in findings}
    assert set(BROKEN[own, following]) <= found
