"""The `core` set's comparison of nodes, on a toy engine whose workers are processes with variables of their own."""

import json
import socket

import pytest
import yaml

from tests.support.world import entry

TOY = {
    "a": "def f(): return 1\ndef g(): return 1",
    "model": "def f(): return 1",
    "envs": "def compute_hash(): ...",
    "v1.worker.worker_base": """
        class WorkerWrapperBase:
            def update_environment_variables(self): ...
            def serve(self): return "served"
    """,
    "v1.engine.core": """
        class EngineCore:
            def __init__(self, executor):
                self.model_executor = executor
                self._initialize_kv_caches()
            def _initialize_kv_caches(self):
                print(self.model_executor.collective_rpc("serve"))
    """,
}
# A call that raised in a worker would upset a real engine's later calls, so here it ends the worker.
WORKER = """
    import json, os, sys
    from vllm.v1.worker.worker_base import WorkerWrapperBase
    worker = WorkerWrapperBase()
    exec(os.environ.get("IN_WORKER", ""))
    for line in sys.stdin:
        print(json.dumps(getattr(worker, json.loads(line))()), flush=True)
"""
ENGINE = """
    import json, os, subprocess, sys, types
    from vllm.v1.engine.core import EngineCore

    class Executor:
        def __init__(self, workers):
            layout = dict(distributed_executor_backend="mp", nnodes=len(workers), node_rank=0, local_world_size=1)
            self.parallel_config = types.SimpleNamespace(**layout)
            pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            self.workers = []
            for variables in workers:
                command = [sys.executable, *variables.get("FLAGS", "").split(), "worker.py"]
                self.workers.append(subprocess.Popen(command, env={**os.environ, **variables}, **pipes))

        def collective_rpc(self, method):
            for worker in self.workers:
                print(json.dumps(method), file=worker.stdin, flush=True)  # So it refuses callables.
            return [json.loads(worker.stdout.readline()) for worker in self.workers]

        def shutdown(self):
            print("shut down")

    executor = Executor(json.loads(sys.argv[1]))
    exec(os.environ.get("IN_ENGINE", ""))
    engine = EngineCore(executor)
"""
CODE = """
from .helper import N
def f(): return N
def twice(original): return lambda: original() * 2
def more(original): return lambda: original() + 1
"""
PATCHES = [
    entry("a:f", "twice", "wrap", id="twice"),
    entry("a:f", "more", "wrap", id="more"),
    {"id": "lazy", "target": "vllm.model:f", "replacement": ".lazy:f"},
]
HOST = socket.gethostname()
DIFFERS = "does not have the engine's patches:"
SILENT = "does not say which patches it has: mlu-patcher or its `core` set is missing, off or older there"


def write_set(world, folder, patches=PATCHES, helper="N = 2", lazy="def f(): return 2"):
    files = {"set.yaml": yaml.safe_dump({"patches": patches}), "mine.py": CODE, "helper.py": helper, "lazy.py": lazy}
    world.write({f"{folder}/{name}": text for name, text in files.items()})
    return {"MLU_PATCHER_PATH": folder}


@pytest.fixture
def service(world):
    world.install(TOY)
    world.write({"worker.py": WORKER, "engine.py": ENGINE})
    world.env.update(write_set(world, "patches"), MLU_PATCHER_DISABLE="mlu", VLLM_LOGGING_LEVEL="WARNING")
    return world


def logged(result):
    return [line.replace(" [mlu-patcher]", "") for line in result.stderr.splitlines() if " [mlu-patcher]" in line]


def start(service, *workers, **variables):
    """The lines that are logged by a service, which must start. Each worker is given by its own variables."""
    result = service.python("engine.py", json.dumps(workers), **variables)
    assert result.returncode == 0 and result.stdout == f"{['served'] * len(workers)}\n", result.stderr
    return logged(result)


def stop(service, *workers, **variables):
    """The same for one that must not."""
    result = service.python("engine.py", json.dumps(workers), **variables)
    assert result.returncode == 1 and result.stdout == "shut down\n" and "PatchError" in result.stderr, result.stderr
    return logged(result)


def test_nodes_that_agree_are_silent(service):
    elsewhere = write_set(service, "another/name")
    has_imported_more = {"IN_WORKER": "import vllm.a, vllm.model"}
    assert start(service, elsewhere, has_imported_more, {"MLU_PATCHER_TRACK_CALLS": "1"}) == []


def test_each_node_that_differs_is_named_with_its_patches(service):
    other = write_set(service, "other", [*PATCHES[1:], entry("a:g", "f", id="extra")], lazy="def f(): return 3")
    helper = write_set(service, "helper", helper="N = 3")
    swapped = write_set(service, "swapped", [PATCHES[1], PATCHES[0], PATCHES[2]])
    assert stop(service, {}, other, helper, swapped) == [
        f"ERROR node 1 on {HOST} (worker 1) {DIFFERS} it lacks `patches/twice`; only it has `other/extra`; "
        "it has another version of `patches/more`, `patches/lazy`",
        f"ERROR node 2 on {HOST} (worker 2) {DIFFERS} it has another version of "
        "`patches/twice`, `patches/more`, `patches/lazy`",
        f"ERROR node 3 on {HOST} (worker 3) {DIFFERS} it has another order of `patches/twice`, `patches/more`",
    ]


def test_a_patch_that_works_on_one_node_and_fails_on_another(service):
    write_set(service, "patches", lazy="import os\nos.environ['SDK']\ndef f(): return 2")
    service.env.update(IN_WORKER="import vllm.model")
    error = stop(service, {"SDK": "1"}, {"MLU_PATCHER_ON_ERROR": "warn"})[-1]
    assert error == f"ERROR node 1 on {HOST} (worker 1) {DIFFERS} it failed to apply `patches/lazy`"


def test_nodes_that_differ_go_on_if_told_to(service):
    lines = start(service, {}, {"MLU_PATCHER_DISABLE": "mlu,lazy"}, MLU_PATCHER_ON_ERROR="warn")
    assert lines == [f"WARNING node 1 on {HOST} (worker 1) {DIFFERS} it lacks `patches/lazy`"]


def test_a_set_that_only_workers_load_is_expected_of_all_of_them(service):
    write_set(service, "late", [entry("a:g", "f", id="extra")])
    loads = {"IN_WORKER": "import mlu_patcher; mlu_patcher.apply('late')"}
    assert stop(service, loads, loads, {}) == [f"ERROR node 2 on {HOST} (worker 2) {DIFFERS} it lacks `late/extra`"]


def test_workers_that_agree_only_with_each_other(service):
    fewer = {"MLU_PATCHER_DISABLE": "mlu,lazy"}
    assert stop(service, fewer) == [f"ERROR the node {HOST} (worker 0) {DIFFERS} it lacks `patches/lazy`"]
    far_away = {"MLU_PATCHER_DISABLE": "mlu", "IN_WORKER": "import socket; socket.gethostname = lambda: 'far'"}
    assert stop(service, far_away, **fewer) == [f"ERROR the node far (worker 0) {DIFFERS} only it has `patches/lazy`"]


def test_a_when_may_decide_for_each_worker_but_other_code_may_not(service):
    lazy = "import os\ndef f(): return 2\ndef wanted(): return 'SDK' in os.environ"
    write_set(service, "patches", [{**PATCHES[2], "when": ".lazy:wanted"}], lazy=lazy)
    service.env.update(IN_WORKER="import vllm.model", IN_ENGINE="import vllm.model")
    assert start(service, {"SDK": "1"}, {}) == [
        f"WARNING node 1 on {HOST} (worker 1) goes without `patches/lazy`, which another worker has applied"
    ]
    assert start(service, {}, IN_ENGINE="os.environ['SDK'] = '1'; import vllm.model") == []
    overwrites = {"SDK": "1", "IN_WORKER": "import vllm.model; vllm.model.f = int"}
    error = f"ERROR node 1 on {HOST} (worker 1) {DIFFERS} other code there overwrote `patches/lazy`"
    assert error in stop(service, {"SDK": "1"}, overwrites)


def test_nodes_that_cannot_be_asked(service):
    no_patcher, off = {"FLAGS": "-S"}, {"MLU_PATCHER_DISABLE": "all"}
    no_core = {"MLU_PATCHER_DISABLE": "mlu,core"}
    assert stop(service, {}, no_patcher, off, no_core) == [
        f"ERROR node {n} (worker {n}) {SILENT}, so it may lack `patches/twice`, `patches/more`, `patches/lazy`"
        for n in (1, 2, 3)
    ]
    assert start(service, {}, no_patcher, MLU_PATCHER_PATH=None) == [f"WARNING node 1 (worker 1) {SILENT}"]


@pytest.mark.parametrize(
    ("layout", "node"),
    [
        ("layout.node_rank, layout.nnodes, layout.local_world_size = 2, 4, 2", f"node 3 on {HOST}"),
        ("del layout.nnodes, layout.node_rank, layout.local_world_size", f"the node {HOST}"),
    ],
    ids=["a second data-parallel engine", "no numbered nodes"],
)
def test_a_nodes_workers_share_a_line(service, layout, node):
    fewer = {"MLU_PATCHER_DISABLE": "mlu,lazy"}
    lines = stop(service, {}, {}, fewer, fewer, IN_ENGINE=f"layout = executor.parallel_config; {layout}")
    assert lines == [f"ERROR {node} (workers 2, 3) {DIFFERS} it lacks `patches/lazy`"]


def test_a_worker_that_cannot_answer(service):
    broken = {"IN_WORKER": "import socket; socket.gethostname = None"}
    warning, silent, different = stop(service, broken, {"MLU_PATCHER_DISABLE": "mlu,lazy"})
    assert warning.startswith("WARNING cannot tell the engine which patches this worker has: TypeError")
    assert silent.startswith(f"ERROR node 0 (worker 0) {SILENT}") and different.startswith("ERROR node 1 ")


def test_a_users_set_that_is_named_core_is_compared(service):
    ours, theirs = write_set(service, "a/core"), write_set(service, "b/core", PATCHES[:2])
    assert stop(service, theirs, **ours) == [f"ERROR the node {HOST} (worker 0) {DIFFERS} it lacks `core/lazy`"]


def test_what_a_node_ignores_is_no_difference(service):
    assert start(service, write_set(service, "other", [{**patch, "ignore": "uncalled"} for patch in PATCHES])) == []


def test_a_vendors_executor_that_refuses_the_call(service):
    only_serves = "call = executor.collective_rpc; executor.collective_rpc = lambda name: {'serve': call}[name](name)"
    service.env.update(IN_ENGINE=only_serves)
    assert stop(service, {}) == ["ERROR the workers' patches cannot be compared: KeyError('__dir__')"]
    assert start(service, {}, MLU_PATCHER_PATH=None) == []
    assert start(service, {}, MLU_PATCHER_DISABLE="mlu,compare-nodes") == []


def test_a_vendors_own_wrapper_cannot_be_asked(service):
    code = """
        class Wrapper:
            def update_environment_variables(self): ...
            def serve(self): return "served"
    """
    service.patch(entry("v1.worker.worker_base:WorkerWrapperBase", "Wrapper"), code=code)
    assert "ERROR the workers' patches cannot be compared: no worker of Executor tells them" in stop(service, {}, {})


@pytest.mark.parametrize(
    "variables",
    [
        {"IN_ENGINE": "executor.parallel_config.distributed_executor_backend = 'uni'"},
        {"MLU_PATCHER_DISABLE": "mlu,compare-nodes"},
    ],
    ids=["one process", "turned off"],
)
def test_nothing_is_asked(service, variables):
    assert start(service, {"IN_WORKER": "WorkerWrapperBase.__dir__ = None"}, **variables) == []


def test_a_user_may_replace_the_engines_methods_and_classes(service):
    code = """
        from vllm.v1.engine import core
        from vllm.v1.worker import worker_base
        def __init__(self, executor):
            self.model_executor = executor
            self._initialize_kv_caches()
        def initialize(self): print(self.model_executor.collective_rpc("serve"))
        class Engine(core.EngineCore): ...
        class Wrapper(worker_base.WorkerWrapperBase): ...
    """
    methods = [
        entry("v1.engine.core:EngineCore.__init__", "__init__"),
        entry("v1.engine.core:EngineCore._initialize_kv_caches", "initialize"),
    ]
    classes = [
        entry("v1.engine.core:EngineCore", "Engine"),
        entry("v1.worker.worker_base:WorkerWrapperBase", "Wrapper"),
    ]
    for patches in (methods, classes):
        service.patch(*patches, entry("a:f", "initialize", id="lazy"), code=code)
        lines = stop(service, {}, {"MLU_PATCHER_DISABLE": "mlu,lazy"})
        assert lines == [f"ERROR node 1 on {HOST} (worker 1) {DIFFERS} it lacks `patches/lazy`"]


def test_a_vendors_own_engine_is_named_as_not_comparing(service):
    code = """
        class Engine:
            def __init__(self, executor): print(executor.collective_rpc("serve"))
    """
    service.patch(entry("v1.engine.core:EngineCore", "Engine"), code=code)
    (warning,) = start(service, {})
    assert warning.startswith("WARNING") and "EngineCore._initialize_kv_caches" in warning


def test_a_digest_is_the_same_in_every_release(service):
    """Nodes and stored reports compare theirs."""
    script = "import vllm; from mlu_patcher.runtime.process import PROCESS; print(PROCESS.planner.digest())"
    assert service.run(script, MLU_PATCHER_DISABLE="core,mlu").stdout == "2a8d71c51ce53418\n"
