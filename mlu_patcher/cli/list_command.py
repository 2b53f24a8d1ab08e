from pathlib import Path

import click

from mlu_patcher.check.subject import load_subject
from mlu_patcher.cli import options, terminal
from mlu_patcher.cli.check_formats import identify
from mlu_patcher.cli.check_summary import undiscovered
from mlu_patcher.cli.terminal import coloured, counted, plain
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.plan import live_plan, plan_warnings
from mlu_patcher.manifest.settings import read_settings


@click.command("list")
@options.paths
@options.one_vllm
@options.fetching
@options.output_format("json")
def command(paths: tuple[Path, ...], spec: str | None, offline: bool, repo: Path | None, output: str) -> None:
    """List patches in order: which would apply here, and why the others would not."""
    subject, settings = load_subject(paths, terminal.warn), read_settings()
    is_needed = spec or any(patch.version_guards for patch in subject.patches)
    version = (options.releases(offline, repo).one(spec, subject.patches).version or "") if is_needed else None
    plan = live_plan(subject.with_neighbours, version, settings)
    for warning in plan_warnings(plan, settings, []):
        terminal.warn(warning)
    skipped = plan.forecast()
    states = [(patch, *_state(patch, skipped)) for patch in subject.patches]
    if output == "json":
        patches = [{**identify(p), "action": p.action, "state": state, "detail": detail} for p, state, detail in states]
        terminal.show_json({"vllm": version, "patches": patches, "remarks": list(undiscovered(subject))})
        return
    rows = [
        [coloured(state), plain(p.patch_set.name), p.action, plain(label(p.id, str(p.target))), plain(why)]
        for p, state, why in states
    ]
    applying, on = sum(state == "applies" for _, state, _ in states), f" to vLLM {version}" if version else ""
    closing = f"{applying} of {counted(len(states), 'patch')} would apply{on}."
    terminal.show([*terminal.table(rows), *map(plain, [*undiscovered(subject), closing])])


def label(patch_id: str, target: str) -> str:
    return target if patch_id == target or ":" in patch_id else f"{target} ({patch_id})"


def _state(patch: Patch, skipped: dict[Patch, str]) -> tuple[str, str]:
    if patch in skipped:
        return "skipped", skipped[patch]
    return "applies", " and ".join(f"if `{predicate}` holds" for predicate in patch.predicates)
