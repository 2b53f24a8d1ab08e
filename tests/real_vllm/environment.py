"""Real vLLM on a machine with no accelerator: its own wheel, with only the dependencies that a CPU needs."""

import fcntl
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

from tests.support.world import ROOT

WORK = Path(os.environ.get("VLLM_TEST_ENVS", ROOT / ".work"))
VERSIONS = ("0.11.2", "0.36.0")
_GPU_ONLY = re.compile(
    r"torch|xformers|flashinfer|nvidia|ray\b|triton|intel|datasets|pynv|apache-tvm|tilelang"
    r"|nvtx|fastsafetensors|instanttensor|quack|tokenspeed|humming",
    re.IGNORECASE,
)
_QUIET_AND_LOCAL = {
    **dict.fromkeys(["VLLM_NO_USAGE_STATS", "DO_NOT_TRACK", "HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"], "1"),
    **dict.fromkeys(["VLLM_HOST_IP", "VLLM_LOOPBACK_IP"], "127.0.0.1"),
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    "VLLM_SLEEP_WHEN_IDLE": "1",
    "TORCHINDUCTOR_VEC_ISA_OK": "0",  # Scalar C++ compiles sooner, and spares each process its probes of the CPU.
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
}
# For tests that are not about spawning: a spawned process imports torch and vLLM anew, most of what an engine costs.
FORK = {"VLLM_WORKER_MULTIPROC_METHOD": "fork"}


def uv_install(python, *arguments):
    subprocess.run([sys.executable, "-m", "uv", "pip", "install", "-q", "--python", python, *arguments], check=True)


def results_in(log):
    return "\n".join(re.findall(r"RESULT (.*)", log))


def remarks_in(log):
    """What mlu-patcher has logged, besides each process's start-up line."""
    return [line for line in re.findall(r"[A-Z]+ \[mlu-patcher\] .*", log) if not line.startswith("INFO")]


class Service(NamedTuple):
    """What became of a `vllm serve`. If it did not start, it has only its log and each node's exit status."""

    log: str
    exits: list | None = None
    text: str | None = None  # A greedy completion of 12 tokens, as `ascii` writes it.
    default_length: int | None = None  # Of one whose request names no `max_tokens`.
    metrics: str = ""

    def gauge(self):
        """The labels and the value of each line."""
        lines = re.findall(r"^mlu_patcher_patches\{(.*)\} (\S+)$", self.metrics, re.MULTILINE)
        return [(dict(re.findall(r'(\w+)="(.*?)"', labels)), float(value)) for labels, value in lines]

    def states_of(self, set_name):
        return {labels["state"]: value for labels, value in self.gauge() if labels["set"] == set_name and value}


@contextmanager
def _locked(name):
    WORK.mkdir(parents=True, exist_ok=True)
    with (WORK / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@cache
def real_vllm(version):
    return Environment(version)


class Environment:
    def __init__(self, version):
        self.version, self.folder = version, WORK / f"vllm-{version}"
        self.python = self.folder / "bin/python"
        # Tests run side by side, so the first of a run installs and the others wait for it.
        run, stamp = os.environ.get("PYTEST_XDIST_TESTRUNUID", uuid.uuid4().hex), self.folder / "installed"
        with _locked(self.folder.name):
            if not (self.folder / "ready").exists():
                self._build()
            if not stamp.exists() or stamp.read_text() != run:
                self._install_checkout()
                stamp.write_text(run)

    def _install_checkout(self):
        # From a copy, so that building it leaves nothing in the checkout.
        with tempfile.TemporaryDirectory() as scratch:
            platform = shutil.copytree(Path(__file__).with_name("cpu_platform"), Path(scratch, "platform"))
            uv_install(self.python, platform, "-e", ROOT)
        # Collecting torch's objects, while it is imported and at exit, takes a third of a short script's time.
        rarely = "import atexit, gc; gc.set_threshold(200_000); atexit.register(gc.freeze)\n"
        (self.site_packages / "collect_rarely.pth").write_text(rarely)

    @property
    def site_packages(self):
        return next(self.folder.glob("lib/*/site-packages"))

    def model(self):
        folder = WORK / "distilgpt2"
        with _locked(folder.name):
            if (folder / "model.safetensors").exists():
                return folder
            files = ["config.json", "tokenizer*.json", "vocab.json", "merges.txt", "model.safetensors"]
            download = f"snapshot_download('distilbert/distilgpt2', local_dir={str(folder)!r}, allow_patterns={files})"
            subprocess.run(
                [self.python, "-c", f"from huggingface_hub import snapshot_download; {download}"], check=True
            )
        return folder

    def triton(self):
        """A folder for PYTHONPATH, so that the other tests run without it, as on a CPU they would."""
        folder = WORK / "triton"
        with _locked(folder.name):
            if not (folder / "ready").exists():
                uv_install(self.python, "--no-deps", "--target", folder, "triton")
                (folder / "ready").touch()
        return folder

    def variables(self, **more):
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        own = {"VLLM_CACHE_ROOT": self.folder / "cache", **more}
        return {**inherited, **_QUIET_AND_LOCAL, **{name: str(value) for name, value in own.items()}}

    def run(self, script, *arguments, **variables):
        """Run a script's text or file, and return what it printed after `RESULT `."""
        return results_in(self.log_of(script, *arguments, **variables))

    def serve(self, *nodes, **variables):
        """Each node is its flags and its own variables. The first listens."""
        script = Path(__file__).with_name("scripts") / "serve.py"
        log = self.log_of(script, self.model(), json.dumps(nodes, default=str), **variables)
        return Service(log, **json.loads(results_in(log)))

    def log_of(self, script, *arguments, **variables):
        """All that the script and its processes printed."""
        with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
            if isinstance(script, str):
                (file := Path(scratch, "script.py")).write_text(dedent(script))
                script = file
            command = [*_only_loopback(), self.python, script, *arguments]
            options = {"env": self.variables(**variables), "cwd": scratch, "stdout": log, "stderr": log}
            with subprocess.Popen(command, start_new_session=True, **options) as process:
                try:
                    process.wait(timeout=900)
                finally:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)  # Engines and workers that outlive it.
            log.seek(0)
            output = log.read()
        assert process.returncode == 0, output[-8000:]
        return output

    def _build(self):
        print(f"Installing vLLM {self.version} for the CPU in {self.folder} ...", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", self.folder], check=True)
        # By pip, so that a CPU build of torch that pip's settings offer is preferred.
        subprocess.run([self.python, "-m", "pip", "install", "-q", "--no-compile", "torch==2.13.0"], check=True)
        uv_install(self.python, "--no-deps", f"vllm=={self.version}")
        (vllm,) = distributions(name="vllm", path=[str(self.site_packages)])
        needed = [line for line in vllm.requires if "extra ==" not in line and not _GPU_ONLY.match(line)]
        overrides = self.folder / "overrides.txt"
        overrides.write_text('triton; sys_platform == "never"\n')  # xgrammar would pull it in.
        uv_install(self.python, *needed, "--override", overrides)
        (self.folder / "ready").touch()


@cache
def _only_loopback():
    """A network namespace where the system allows one: vLLM 0.11.2 opens a port on every interface."""
    for flags in ("-n", "-rn") if shutil.which("unshare") else ():
        prefix = ["unshare", flags, "sh", "-c", 'ip link set lo up && exec "$@"', "--"]
        if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    return []
