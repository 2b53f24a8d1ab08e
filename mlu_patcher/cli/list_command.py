"""`mlu-patcher list`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click

from mlu_patcher.check.subject import load_subject
from mlu_patcher.cli import options, patch_rows, terminal
from mlu_patcher.cli.check_json import identify
from mlu_patcher.cli.check_summary import undiscovered
from mlu_patcher.cli.layout import Entry
from mlu_patcher.cli.terminal import coloured, counted, plain, prose
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.plan import live_plan, plan_warnings
from mlu_patcher.manifest.settings import read_settings


class _Forecast(NamedTuple):
    patch: Patch
    state: str
    detail: str


@click.command("list")
@options.paths
@patch_rows.set_option
@options.one_vllm
@options.fetching
@options.output_format("json")
def command(
    paths: tuple[Path, ...], set_names: tuple[str, ...], spec: str | None, offline: bool, repo: Path | None, output: str
) -> None:
    """List patches, your own first: which would apply here, and why the others would not."""
    subject, settings = load_subject(paths, terminal.warn), read_settings()
    patches = subject.patches
    if set_names:
        candidates = subject.patches if paths else subject.with_neighbours
        patch_rows.require_sets(set_names, {patch.patch_set.name for patch in candidates})
        patches = [patch for patch in candidates if patch.patch_set.name in set_names]
    version = None
    about = [*subject.patches, *patches]  # Narrowing must not change the answer for a patch.
    if spec or any(patch.version_guards for patch in about):  # Otherwise no vLLM has to be found.
        version = options.releases(offline, repo).version_of(spec, about) or ""
    plan = live_plan(subject.with_neighbours, version, settings)
    for warning in plan_warnings(plan, settings, []):
        terminal.warn(warning)
    skipped = plan.forecast()
    forecasts = [_forecast(patch, skipped) for patch in patches]
    remarks = list(undiscovered(subject))
    if output == "json":
        terminal.show_json({"vllm": version, "patches": list(map(_as_json, forecasts)), "remarks": remarks})
    else:
        terminal.show(_as_text(forecasts, remarks, version))


def _as_json(forecast: _Forecast) -> dict[str, object]:
    patch, state, detail = forecast
    return {**identify(patch), "action": patch.action, "state": state, "detail": detail}


def _as_text(forecasts: list[_Forecast], remarks: list[str], version: str | None) -> Iterator[str]:
    rows, entries = [], []
    for patch, state, detail in sorted(forecasts, key=_rank):
        name, set_name = plain(patch_rows.label(patch.id, str(patch.target))), plain(patch.patch_set.name)
        rows.append([coloured(state), set_name, patch.action, name, plain(detail)])
        kind = f"{set_name}, {patch.action}"
        entries.append(Entry(coloured(state), name, [f"{kind}: {plain(detail)}" if detail else kind]))
    yield from terminal.table(rows, entries)
    yield from map(prose, remarks)
    applying = sum(forecast.state == "applies" for forecast in forecasts)
    to_release = f" to vLLM {version}" if version else ""
    yield prose(f"{applying} of {counted(len(forecasts), 'patch')} would apply{to_release}.")


def _rank(forecast: _Forecast) -> tuple[bool, ...]:
    """Scripts rely on a set's rows being in the order in which they apply, so a pipe does not get them by state."""
    is_in = forecast.state == "applies" or not sys.stdout.isatty()
    return patch_rows.rank(forecast.patch.patch_set.name, is_in=is_in)


def _forecast(patch: Patch, skipped: dict[Patch, str]) -> _Forecast:
    if patch in skipped:
        return _Forecast(patch, "skipped", skipped[patch])
    return _Forecast(patch, "applies", " and ".join(f"if `{predicate}` holds" for predicate in patch.predicates))
