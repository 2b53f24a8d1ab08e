"""Importing every target in a new process, exactly as a service would, to see what happens."""

import os
import subprocess
import sys
import tempfile
from importlib import import_module, metadata
from pathlib import Path

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.locate import installed_vllm, start_up_file_has_run
from mlu_patcher.manifest.settings import read_settings, running_vllm_version
from mlu_patcher.runtime.process import PROCESS
from mlu_patcher.runtime.refusal import PatchRefusal, describe
from mlu_patcher.runtime.report.reports import Report, disagreements, read_reports, report_now, write_report

_FOR_SERVICES = ("MLU_PATCHER_REPORT_DIR", "MLU_PATCHER_TRACK_CALLS")
# The working directory comes off the path, where a vLLM checkout would pass for the installed one.
_CHILD = f"""
import sys, mlu_patcher, {__name__} as probe
sys.path[:] = [folder for folder in sys.path if folder]
mlu_patcher._install()
probe.import_targets(sys.argv[1])
"""


def probe() -> tuple[Report, list[str]]:
    """The report, and what is wrong. A child does the importing, because vLLM prints to stdout."""
    if installed_vllm() is None:
        raise PatchError("vLLM is not installed here; `mlu-patcher check` and `list` work without it")
    _, plan = PROCESS.planner.preview(read_settings(), running_vllm_version())
    variables = {name: value for name, value in os.environ.items() if name not in _FOR_SERVICES}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", _CHILD, folder]
        # With `warn`, one failure does not hide the others.
        ended = subprocess.run(command, env={**variables, "MLU_PATCHER_ON_ERROR": "warn"}, stdout=2, check=False)
        if ended.returncode:
            raise PatchError(f"importing vLLM failed (exit status {ended.returncode}); its output is above")
        (report,) = read_reports(Path(folder))
    refused = [
        f"{patch.location} {plan.skipped[patch]}, and says `on_mismatch: error`" for patch in plan.refused_for_version()
    ]
    return report, [*_setup_problems(), *refused[:1], *disagreements([report])]


def _setup_problems() -> list[str]:
    if start_up_file_has_run():
        return []
    cause = "the start-up file mlu_patcher.pth did not run, as with `pip install --target`, PYTHONPATH or `python -S`"
    if any(entry.name == "mlu_patcher" for entry in metadata.entry_points(group="vllm.general_plugins")):
        return [f"patches apply only once vLLM loads its plugins, because {cause}: call `mlu_patcher.apply()` first"]
    return [f"nothing would auto-apply, because {cause}, and the entry point is not installed: install mlu-patcher"]


def import_targets(folder: str) -> None:
    import_module("vllm")
    for patch in PROCESS.states.plan.active:
        try:
            if PROCESS.states.applies(patch):
                import_module(patch.target.module)
        except Exception as error:
            if patch.patch_set.is_core:  # It has patches for every kind of hardware, so this one stays pending.
                continue
            PROCESS.states.fail(PatchRefusal(patch, None, f"its module cannot be imported here: {describe(error)}"))
    PROCESS.refresh()
    write_report(report_now(PROCESS.states.plan.version, PROCESS.planner.digest(), PROCESS.records()), Path(folder))
