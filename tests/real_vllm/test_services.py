"""The newest vLLM as a service: from a wheel to an answer, the next release, stores, helpers and the Rust front end."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

from mlu_patcher.runtime.report.reports import read_reports
from tests.real_vllm.environment import FORK, remarks_in, results_in, uv_install
from tests.support.world import ROOT, write_files

SCRIPTS = Path(__file__).with_name("scripts")
PROJECT = """
    [project]
    name = "my-patches"
    version = "1"
    entry-points."mlu_patcher.patches".mine = "my_patches"

    [tool.setuptools]
    packages = ["my_patches"]
    package-data.my_patches = ["*.yaml"]
"""
PASS_THROUGH = "def through(original): return lambda *args, **kwargs: original(*args, **kwargs)"


def write_wraps(folder, **targets):
    patches = [
        {"id": id, "target": name, "action": "wrap", "replacement": ".a:through"} for id, name in targets.items()
    ]
    return write_files(folder, {"set.yaml": json.dumps({"patches": patches}), "a.py": PASS_THROUGH})


def write_model_set(folder, factor):
    target = "vllm.model_executor.layers.activation:NewGELU.forward_native"
    manifest = f"patches: [{{target: '{target}', replacement: '.a:f'}}]"
    return write_files(folder, {"a.yaml": manifest, "a.py": f"def f(self, x): return x * {factor}"})


def test_the_readmes_example_from_a_wheel_changes_what_is_served(new_vllm, tmp_path):
    example = re.findall(r"```(?:yaml|python)\n# my-patches/(\S+)\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    files = {f"my_patches/{name}": text for name, text in [*example, ("__init__.py", "")]}
    project = write_files(tmp_path / "project", {"pyproject.toml": PROJECT, **files})
    subprocess.run([sys.executable, "-m", "uv", "build", "-q", "--wheel", "-o", tmp_path, project], check=True)
    uv_install(new_vllm.python, "--target", tmp_path / "site", *tmp_path.glob("*.whl"))
    shutil.rmtree(project)

    variables = {"PYTHONPATH": tmp_path / "site", "VLLM_PLUGINS": "torch_cpu", "ASK_DEFAULT_LENGTH": "1", **FORK}
    flags = "--api-server-count 2 --max-model-len 300 --max-num-batched-tokens 300"
    service = new_vllm.serve((flags, {}), MLU_PATCHER_REPORT_DIR=tmp_path / "reports", **variables)
    assert service.default_length == 256 and remarks_in(service.log) == []
    reports = read_reports(tmp_path / "reports")
    (digest,) = {report.digest for report in reports}
    assert {labels["digest"] for labels, _ in service.gauge()} == {digest}
    states = service.states_of("mine")
    assert states.keys() <= {"applied", "skipped"} and states["applied"] >= 2
    assert sum(states.values()) == sum(record.set == "mine" for record in reports[0].patches)


def test_a_release_that_we_have_not_seen(new_vllm, tmp_path):
    installed, package = new_vllm.site_packages / "vllm", tmp_path / "site/vllm"
    version = (installed / "_version.py").read_text().replace("0.36.0", "0.99.0").replace("0, 36, 0", "0, 99, 0")
    write_files(package, {"_version.py": version, "__init__.py": (installed / "__init__.py").read_text()})
    for path in installed.iterdir():
        if path.name not in ("_version.py", "__init__.py", "__pycache__"):
            (package / path.name).symlink_to(path)
    cases = ROOT / "tests/data/head-size-cases.jsonl"
    script = f"""
        import runpy, sys, mlu_patcher, vllm
        assert vllm.__version__ == "0.99.0"
        runpy.run_path({str(SCRIPTS / "head_sizes.py")!r})
        from vllm.compilation.caching import aot_compile_hash_factors
        from vllm.config import VllmConfig
        for folder in sys.argv[2:]:
            with mlu_patcher.applied(folder):
                print("RESULT", aot_compile_hash_factors(VllmConfig()))
    """
    sets = [write_model_set(tmp_path / name, factor) for name, factor in (("one", 1), ("same", 1), ("other", 2))]
    log = new_vllm.log_of(script, cases, *sets, PYTHONPATH=package.parent)
    *sizes, one, same, other = results_in(log).splitlines()
    assert one == same != other and "vLLM 0.99.0" in log
    known = map(json.loads, cases.read_text().splitlines())
    expected = [[*[case["head_size"][new_vllm.version]["patched"]] * 2, case["is_embedding_task"]] for case in known]
    assert list(map(json.loads, sizes)) == expected and remarks_in(log) == []


def test_each_store_is_told_apart_by_the_patches_and_is_stock_without_any(new_vllm, tmp_path):
    sets = [write_model_set(tmp_path / name, factor) for name, factor in (("one", 1), ("same", 1), ("other", 2))]
    printed = new_vllm.run(SCRIPTS / "stores.py", new_vllm.model(), *sets)
    stock, shipped_alone, one, same, other = map(json.loads, printed.splitlines())
    assert stock == shipped_alone and one == same
    assert [store for store in stock if len({str(keys[store]) for keys in (stock, one, other)}) < 3] == []


def test_the_expert_load_balancers_helper_has_the_patches_and_one_that_cannot_is_refused(new_vllm, tmp_path):
    policy = "vllm.distributed.eplb.policy.default:DefaultEplbPolicy.rebalance_experts"
    files = {
        "set.yaml": f"patches: [{{id: planner, target: '{policy}', action: wrap, replacement: '.a:tell_process'}}]",
        "a.py": "import os, torch\ndef tell_process(original): return lambda *a, **k: torch.tensor(os.getpid())",
    }
    by_path = write_wraps(tmp_path / "late", p2p="vllm.distributed.device_communicators.all_reduce_utils:producer")
    script = """
        import os, sys, mlu_patcher
        from vllm import EngineArgs
        from vllm.distributed.eplb.policy.default import DefaultEplbPolicy
        from vllm.distributed.eplb.policy_process import EplbPolicyProcess
        helper = EplbPolicyProcess(DefaultEplbPolicy())
        assert int(helper.rebalance_experts(None)) == helper._process.pid
        helper.close()

        def refusal():
            try:
                EngineArgs(sys.argv[1]).create_engine_config()
            except mlu_patcher.PatchError as error:
                print("RESULT", str(error).splitlines()[0])
        with mlu_patcher.applied(sys.argv[2]):
            refusal()
        sys.meta_path.remove(mlu_patcher._StartupFinder)  # As where the start-up file has not run.
        refusal()
    """
    patches = write_files(tmp_path / "mine", files)
    by_path, no_plugins = new_vllm.run(script, new_vllm.model(), by_path, MLU_PATCHER_PATH=patches).splitlines()
    assert "by its path" in by_path and by_path.endswith("`late/p2p`")
    assert "loads no plugins, without `mine/planner`" in no_plugins


def test_the_rust_front_end_is_not_chosen_over_patches_and_refuses_those_that_it_would_not_run(new_vllm, tmp_path):
    patches = write_wraps(
        tmp_path / "mine",
        cap="vllm.entrypoints.serve.utils.api_utils:get_max_tokens",
        model="vllm.model_executor.models.gpt2:GPT2MLP.forward",
    )
    script = """
        import os, sys, mlu_patcher
        from vllm.entrypoints.cli import main, serve
        def started(*args): print("RESULT", "rust" if os.environ["VLLM_USE_RUST_FRONTEND"] == "1" else "python")
        async def run_server(*args): started()
        serve.run_multi_api_server, serve.run_headless, serve.run_server = started, started, run_server
        model = sys.argv[1]

        def run(choice, *flags):
            os.environ["VLLM_USE_RUST_FRONTEND"], sys.argv = choice, ["vllm", "serve", model, *flags]
            try:
                main.main()
            except mlu_patcher.PatchError as error:
                print("RESULT", str(error).splitlines()[0].rpartition(": ")[2])
        run("1")
        run("1", "--headless")
        run("auto", "--grpc-port", "1234")
        run("auto")
        with mlu_patcher.disabled("cap"):
            run("1")
        with mlu_patcher.disabled("mine"):
            run("auto")
    """
    seen = new_vllm.run(script, new_vllm.model(), MLU_PATCHER_PATH=patches, VLLM_PLUGINS="torch_cpu")
    assert seen.splitlines() == [*["`mine/cap`"] * 3, "python", "rust", "rust"]


def test_an_api_server_does_not_listen_if_the_set_has_changed_since_its_engine_started(new_vllm, tmp_path):
    # The engine is forked, and keeps what its launcher has read. The API servers are spawned, and read it anew.
    change = """
        import pathlib
        def through(original):
            def __init__(*args, **kwargs):
                pathlib.Path(__file__).with_name("update.txt").write_text("the next version")
                original(*args, **kwargs)
            return __init__
    """
    patches = write_wraps(tmp_path / "mine", update="vllm.v1.utils:APIServerProcessManager.__init__")
    service = new_vllm.serve(
        ("--api-server-count 2", {}), MLU_PATCHER_PATH=write_files(patches, {"a.py": change}), **FORK
    )
    told = "does not have this API server's patches: it has another version of `mine/update`"
    assert service.text is None and service.exits[0] and any(line.endswith(told) for line in remarks_in(service.log))
