"""`mlu-patcher list`."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click

from mlu_patcher.check.subject import load_subject
from mlu_patcher.cli import options, terminal
from mlu_patcher.cli.check_json import identify
from mlu_patcher.cli.check_summary import undiscovered
from mlu_patcher.cli.terminal import coloured, counted, plain
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.plan import live_plan, plan_warnings
from mlu_patcher.manifest.settings import read_settings


class _Forecast(NamedTuple):
    patch: Patch
    state: str
    detail: str


@click.command("list")
@options.paths
@options.one_vllm
@options.fetching
@options.output_format("json")
def command(paths: tuple[Path, ...], spec: str | None, offline: bool, repo: Path | None, output: str) -> None:
    """List patches in order: which would apply here, and why the others would not."""
    subject, settings = load_subject(paths, terminal.warn), read_settings()
    version = None
    if spec or any(patch.version_guards for patch in subject.patches):  # Otherwise no vLLM has to be found.
        version = options.releases(offline, repo).one(spec, subject.patches).version or ""
    plan = live_plan(subject.with_neighbours, version, settings)
    for warning in plan_warnings(plan, settings, []):
        terminal.warn(warning)
    skipped = plan.forecast()
    forecasts = [_forecast(patch, skipped) for patch in subject.patches]
    remarks = list(undiscovered(subject))
    if output == "json":
        terminal.show_json({"vllm": version, "patches": list(map(_as_json, forecasts)), "remarks": remarks})
    else:
        terminal.show(_as_text(forecasts, remarks, version))


def _as_json(forecast: _Forecast) -> dict[str, object]:
    patch, state, detail = forecast
    return {**identify(patch), "action": patch.action, "state": state, "detail": detail}


def _as_text(forecasts: list[_Forecast], remarks: list[str], version: str | None) -> Iterator[str]:
    rows = []
    for patch, state, detail in forecasts:
        name = label(patch.id, str(patch.target))
        rows.append([coloured(state), plain(patch.patch_set.name), patch.action, plain(name), plain(detail)])
    yield from terminal.table(rows)
    yield from map(plain, remarks)
    applying = sum(forecast.state == "applies" for forecast in forecasts)
    to_release = f" to vLLM {version}" if version else ""
    yield plain(f"{applying} of {counted(len(forecasts), 'patch')} would apply{to_release}.")


def label(patch_id: str, target: str) -> str:
    """A patch's name in a table: its target, with its id unless that only spells a target."""
    return target if patch_id == target or ":" in patch_id else f"{target} ({patch_id})"


def _forecast(patch: Patch, skipped: dict[Patch, str]) -> _Forecast:
    if patch in skipped:
        return _Forecast(patch, "skipped", skipped[patch])
    return _Forecast(patch, "applies", " and ".join(f"if `{predicate}` holds" for predicate in patch.predicates))
