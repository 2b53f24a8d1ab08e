import json
from functools import cache
from pathlib import Path

import pytest

from mlu_patcher.runtime.report.reports import read_reports
from tests.support.vllm_mlu import FUNCTIONS, write_copies, write_pass_throughs
from tests.support.world import World, write_files

SCRIPTS = Path(__file__).with_name("scripts")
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


@cache
def stock_text(vllm):
    text = vllm.run(SCRIPTS / "generate.py", vllm.model(), "1", MLU_PATCHER_DISABLE="all")
    assert "France" in text or "capital" in text, text
    return text


def test_disabling_all_gives_the_stock_text(vllm, tmp_path):
    patches = write_files(tmp_path / "visible", VISIBLE)
    text = vllm.run(SCRIPTS / "serve.py", vllm.model(), "2", MLU_PATCHER_PATH=patches, MLU_PATCHER_DISABLE="all")
    assert text == stock_text(vllm) and not (patches / "mark").exists()


@pytest.mark.parametrize("script", ["generate.py", "serve.py"])
def test_every_process_of_an_engine_is_patched(vllm, tmp_path, script):
    patches, reports = write_files(tmp_path / "visible", VISIBLE), tmp_path / "reports"
    command = (SCRIPTS / script, vllm.model(), "2")
    assert vllm.run(*command, MLU_PATCHER_PATH=patches, MLU_PATCHER_REPORT_DIR=reports) not in ("", stock_text(vllm))
    assert (patches / "mark").read_text().startswith("EngineCore")
    assert "with the same digest" in World(tmp_path).cli("status", "--from", reports).stdout
    workers = [report for report in read_reports(reports) if "Worker" in report.process]
    assert [r.state for worker in workers for r in worker.patches if "GPT2MLP" in r.target] == ["applied"] * 2


@pytest.mark.parametrize(
    "first", ["vllm.entrypoints.llm", "vllm.config.model", "vllm.model_executor.layers.linear", "vllm.v1.engine.core"]
)
def test_pass_throughs_on_all_that_vllm_mlu_replaces(old_vllm, tmp_path, first):
    patches = write_pass_throughs(tmp_path / "through", FUNCTIONS)
    seen = json.loads(old_vllm.run(SCRIPTS / "stale_copies.py", first, MLU_PATCHER_PATH=patches))
    assert seen == {"states": ["applied"] * 77, "unimportable": [], "stale": []}


def test_pass_throughs_leave_generation_unchanged(old_vllm, tmp_path):
    patches = write_pass_throughs(tmp_path / "through", FUNCTIONS)
    assert old_vllm.run(SCRIPTS / "generate.py", old_vllm.model(), "1", MLU_PATCHER_PATH=patches) == stock_text(
        old_vllm
    )


def test_copies_from_new_apply_and_leave_generation_unchanged(old_vllm, tmp_path):
    patches = write_copies(tmp_path / "through")
    assert old_vllm.run(SCRIPTS / "generate.py", old_vllm.model(), "1", MLU_PATCHER_PATH=patches) == stock_text(
        old_vllm
    )
    seen = json.loads(old_vllm.run(SCRIPTS / "stale_copies.py", "vllm", MLU_PATCHER_PATH=patches))
    assert seen["states"] == ["applied"] * 77
