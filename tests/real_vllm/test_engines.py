import json
import socket
from pathlib import Path

import pytest

from mlu_patcher.runtime.report.reports import read_reports
from tests.real_vllm.environment import FORK, remarks_in, results_in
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
                pathlib.Path(__file__).with_name(".mark").write_text(multiprocessing.current_process().name)
                original(*args, **kwargs)
            return __init__
    """,
}
# What the first test gets from vLLM with no patch.
STOCK_TEXT = ascii(" the capital of the French Republic. The capital of France is")


def assert_every_process_is_patched(text, log, patches, reports):
    """Returns each worker's record of the patch on the model."""
    assert text and text != STOCK_TEXT and remarks_in(log) == []
    assert (patches / ".mark").read_text().startswith("EngineCore")
    assert "with the same digest" in World(reports.parent).cli("status", "--from", reports).stdout
    workers = [report for report in read_reports(reports) if "Worker" in report.process]
    records = [record for worker in workers for record in worker.patches if "GPT2MLP" in record.target]
    assert [record.state for record in records] == ["applied"] * 2
    return records


def test_disabling_all_gives_the_stock_text(vllm, tmp_path):
    patches = write_files(tmp_path / "visible", VISIBLE)
    variables = {"MLU_PATCHER_PATH": patches, "MLU_PATCHER_DISABLE": "all", **FORK}
    assert vllm.serve(("-tp 2", {}), **variables).text == STOCK_TEXT and not (patches / ".mark").exists()


def test_every_process_of_an_engine_is_patched_and_tracks_its_calls(vllm, tmp_path):
    patches, reports = write_files(tmp_path / "visible", VISIBLE), tmp_path / "reports"
    variables = {"MLU_PATCHER_PATH": patches, "MLU_PATCHER_REPORT_DIR": reports, "MLU_PATCHER_TRACK_CALLS": "1"}
    log = vllm.log_of(SCRIPTS / "generate.py", vllm.model(), "2", TORCHDYNAMO_DISABLE="1", **variables)
    assert all(record.called for record in assert_every_process_is_patched(results_in(log), log, patches, reports))


def serve_on_two_nodes(vllm, patches, second_node, **variables):
    flags = "-tp 2 --nnodes 2 --master-addr 127.0.0.1 --master-port {port} --distributed-executor-backend mp"
    nodes = (f"{flags} --node-rank 0", {}), (f"{flags} --node-rank 1 --headless", second_node)
    return vllm.serve(*nodes, MLU_PATCHER_PATH=patches, ONE_DEVICE_PER_NODE="1", **variables)


def test_two_nodes_with_the_same_patches_serve_in_silence(vllm, tmp_path):
    patches, elsewhere = (write_files(tmp_path / name, VISIBLE) for name in ("visible", "elsewhere/copy"))
    reports = tmp_path / "reports"
    service = serve_on_two_nodes(vllm, patches, {"MLU_PATCHER_PATH": elsewhere}, MLU_PATCHER_REPORT_DIR=reports)
    assert_every_process_is_patched(service.text, service.log, patches, reports)
    assert service.states_of("visible") == {"applied": 2}  # Though the API server has not imported the model.


def test_two_nodes_with_different_patches_both_stop(vllm, tmp_path):
    patches = write_files(tmp_path / "visible", VISIBLE)
    service = serve_on_two_nodes(vllm, patches, {"MLU_PATCHER_DISABLE": MODEL_PATCH}, **FORK)
    assert service.text is None and all(service.exits)
    host = socket.gethostname()
    assert sorted(remarks_in(service.log)) == [
        f"ERROR [mlu-patcher] rank 0 on {host} does not have rank 1's patches: only it has `visible/{MODEL_PATCH}`",
        f"ERROR [mlu-patcher] rank 1 on {host} does not have rank 0's patches: it lacks `visible/{MODEL_PATCH}`",
    ]


def test_a_node_that_cannot_be_asked_serves_only_if_told_to(old_vllm, tmp_path):
    patches = write_files(tmp_path / "visible", VISIBLE)
    service = serve_on_two_nodes(old_vllm, patches, {"MLU_PATCHER_DISABLE": "all"}, MLU_PATCHER_ON_ERROR="warn", **FORK)
    by_worker, by_engine = remarks_in(service.log)
    assert by_worker.startswith("WARNING [mlu-patcher] rank 1 does not say") and MODEL_PATCH in by_worker
    assert by_engine.startswith("WARNING [mlu-patcher] node 1 (worker 1) does not say") and service.text


def test_data_parallel_engines_with_different_patches_both_stop(new_vllm, tmp_path):
    flags = "-dp 2 -dpl 1 --data-parallel-address 127.0.0.1 --data-parallel-rpc-port {port}"
    second = f"{flags} --data-parallel-start-rank 1 --headless", {"MLU_PATCHER_DISABLE": MODEL_PATCH}
    patches = write_files(tmp_path / "visible", VISIBLE)
    service = new_vllm.serve((f"{flags} --api-server-count 1", {}), second, MLU_PATCHER_PATH=patches, **FORK)
    assert service.text is None and service.exits[0]
    host, name = socket.gethostname(), f"`visible/{MODEL_PATCH}`"
    assert sorted(remarks_in(service.log)) == [
        f"ERROR [mlu-patcher] engine 1 on {host} does not have the front end's patches: it lacks {name}",
        f"ERROR [mlu-patcher] the front end on {host} does not have this engine's patches: only it has {name}",
    ]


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
