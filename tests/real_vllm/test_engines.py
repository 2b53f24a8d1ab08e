import json
import re
import socket
from pathlib import Path

import pytest

from mlu_patcher.runtime.report.reports import read_reports
from tests.real_vllm.environment import FORK, results_in
from tests.support.vllm_mlu import FUNCTIONS, write_copies, write_pass_throughs
from tests.support.world import World, write_files

SCRIPTS = Path(__file__).with_name("scripts")
MODEL_PATCH = "vllm.model_executor.models.gpt2:GPT2MLP.forward"
VISIBLE = {
    "set.yaml": """
        patches:
          - target: vllm.model_executor.models.gpt2:GPT2MLP.forward
            action: wrap
            replacement: .mine:negate
          - target: vllm.v1.engine.core:EngineCore.__init__
            action: wrap
            replacement: .mine:leave_a_mark
    """,
    "mine.py": """
        import multiprocessing, pathlib

        def negate(original):
            return lambda self, hidden_states: -original(self, hidden_states)

        def leave_a_mark(original):
            def __init__(*args, **kwargs):
                pathlib.Path(__file__).with_name("mark").write_text(multiprocessing.current_process().name)
                original(*args, **kwargs)
            return __init__
    """,
}
# What the first test gets from vLLM with no patch.
STOCK_TEXT = ascii(" the capital of the French Republic. The capital of France is")


def remarks_in(log):
    """What mlu-patcher has logged, besides each process's count of patches."""
    return [line for line in re.findall(r"[A-Z]+ \[mlu-patcher\] .*", log) if "patches apply" not in line]


def assert_every_process_is_patched(log, patches, reports):
    """Returns each worker's record of the patch on the model."""
    assert results_in(log) not in ("", STOCK_TEXT) and remarks_in(log) == []
    assert (patches / "mark").read_text().startswith("EngineCore")
    assert "with the same digest" in World(reports.parent).cli("status", "--from", reports).stdout
    workers = [report for report in read_reports(reports) if "Worker" in report.process]
    records = [record for worker in workers for record in worker.patches if "GPT2MLP" in record.target]
    assert [record.state for record in records] == ["applied"] * 2
    return records


def test_disabling_all_gives_the_stock_text(vllm, tmp_path):
    patches = write_files(tmp_path / "visible", VISIBLE)
    variables = {"MLU_PATCHER_PATH": patches, "MLU_PATCHER_DISABLE": "all", **FORK}
    text = vllm.run(SCRIPTS / "serve.py", vllm.model(), "2", **variables)
    assert text == STOCK_TEXT and not (patches / "mark").exists()


def test_every_process_of_an_engine_is_patched_and_tracks_its_calls(vllm, tmp_path):
    patches, reports = write_files(tmp_path / "visible", VISIBLE), tmp_path / "reports"
    variables = {"MLU_PATCHER_PATH": patches, "MLU_PATCHER_REPORT_DIR": reports, "MLU_PATCHER_TRACK_CALLS": "1"}
    log = vllm.log_of(SCRIPTS / "generate.py", vllm.model(), "2", TORCHDYNAMO_DISABLE="1", **variables)
    assert all(record.called for record in assert_every_process_is_patched(log, patches, reports))


def serve_on_two_nodes(vllm, patches, second_node, **variables):
    arguments = vllm.model(), json.dumps(second_node, default=str)
    return vllm.log_of(SCRIPTS / "two_nodes.py", *arguments, MLU_PATCHER_PATH=patches, **variables)


def test_two_nodes_with_the_same_patches_serve_in_silence(vllm, tmp_path):
    patches, elsewhere = (write_files(tmp_path / name, VISIBLE) for name in ("visible", "elsewhere/copy"))
    reports = tmp_path / "reports"
    log = serve_on_two_nodes(vllm, patches, {"MLU_PATCHER_PATH": elsewhere}, MLU_PATCHER_REPORT_DIR=reports)
    assert_every_process_is_patched(log, patches, reports)


def test_two_nodes_with_different_patches_serve_with_an_error(vllm, tmp_path):
    patches = write_files(tmp_path / "visible", VISIBLE)
    log = serve_on_two_nodes(vllm, patches, {"MLU_PATCHER_DISABLE": MODEL_PATCH}, **FORK)
    assert results_in(log) and remarks_in(log) == [
        f"ERROR [mlu-patcher] node 1 on {socket.gethostname()} (worker 1) does not have the engine's patches, "
        f"so answers may be wrong: it lacks `visible/{MODEL_PATCH}`"
    ]


def test_a_node_that_cannot_be_asked_still_serves(old_vllm, tmp_path):
    patches = write_files(tmp_path / "visible", VISIBLE)
    log = serve_on_two_nodes(old_vllm, patches, {"MLU_PATCHER_DISABLE": "all"}, **FORK)
    (error,) = remarks_in(log)
    assert error.startswith("ERROR [mlu-patcher] node 1 (worker 1) does not say") and MODEL_PATCH in error
    assert results_in(log)


@pytest.mark.parametrize(
    "first", ["vllm.entrypoints.llm", "vllm.config.model", "vllm.model_executor.layers.linear", "vllm.v1.engine.core"]
)
def test_pass_throughs_on_all_that_vllm_mlu_replaces(old_vllm, tmp_path, first):
    patches = write_pass_throughs(tmp_path / "through", FUNCTIONS)
    seen = json.loads(old_vllm.run(SCRIPTS / "stale_copies.py", first, MLU_PATCHER_PATH=patches))
    assert seen == {"states": ["applied"] * 77, "unimportable": [], "stale": []}


def test_pass_throughs_leave_generation_unchanged(old_vllm, tmp_path):
    patches = write_pass_throughs(tmp_path / "through", FUNCTIONS)
    assert old_vllm.run(SCRIPTS / "generate.py", old_vllm.model(), "1", MLU_PATCHER_PATH=patches) == STOCK_TEXT


def test_copies_from_new_apply_and_leave_generation_unchanged(old_vllm, tmp_path):
    patches = write_copies(tmp_path / "through")
    assert old_vllm.run(SCRIPTS / "generate.py", old_vllm.model(), "1", MLU_PATCHER_PATH=patches, **FORK) == STOCK_TEXT
    seen = json.loads(old_vllm.run(SCRIPTS / "stale_copies.py", "vllm", MLU_PATCHER_PATH=patches))
    assert seen["states"] == ["applied"] * 77
