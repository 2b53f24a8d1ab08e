"""`mlu-patcher list`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click

from mlu_patcher.analysis.loading import load_project
from mlu_patcher.cli import options, patch_rows, terminal
from mlu_patcher.cli.check_formats import identify
from mlu_patcher.cli.check_summary import undiscovered
from mlu_patcher.cli.layout import StackedRow
from mlu_patcher.cli.terminal import coloured, counted, plain, prose
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.plan import live_plan, plan_warnings, source_mismatch
from mlu_patcher.manifest.relations import Relations
from mlu_patcher.manifest.settings import read_settings
from mlu_patcher.manifest.stock_source import StockSource
from mlu_patcher.releases.specs import Releases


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
    project, settings = load_project(paths, terminal.warn), read_settings()
    patches = project.patches
    if set_names:
        candidates = project.patches if paths else project.all_patches
        patch_rows.require_sets(set_names, {patch.patch_set.name for patch in candidates})
        patches = [patch for patch in candidates if patch.patch_set.name in set_names]
    version, releases = None, options.releases(offline, repo)
    about = [*project.patches, *patches]  # Narrowing must not change the answer for a patch.
    if spec or any(patch.version_guards for patch in about):  # Otherwise no vLLM has to be found.
        version = releases.version_of(spec, about) or ""
    source = None
    if any(patch.has or patch.lacks for patch in _with_needs(about, project.all_patches)):
        source = _source_of(releases, spec, about)
    plan = live_plan(
        project.all_patches, version, settings, lambda one: source_mismatch(one, source) if source else None
    )
    for warning in plan_warnings(plan, settings, []):
        terminal.warn(warning)
    skipped = plan.forecast()
    forecasts = [_forecast(patch, skipped, knows_source=source is not None) for patch in patches]
    remarks = list(undiscovered(project))
    if output == "json":
        terminal.show_json({"vllm": version, "patches": list(map(_as_json, forecasts)), "remarks": remarks})
    else:
        terminal.show(_as_text(forecasts, remarks, version))


def _with_needs(patches: list[Patch], all_patches: list[Patch]) -> list[Patch]:
    needs = Relations(all_patches).needs
    found = list(patches)
    for patch in found:
        found += [other for group in needs.get(patch, {}).values() for other in group if other not in found]
    return found


def _source_of(releases: Releases, spec: str | None, patches: list[Patch]) -> StockSource | None:
    try:
        return releases.one(spec, patches).open().as_stock()
    except PatchError as error:
        terminal.warn(f"`has` and `lacks` are not decided, since vLLM's source cannot be had: {error}")
        return None


def _as_json(forecast: _Forecast) -> dict[str, object]:
    patch, state, detail = forecast
    return {**identify(patch), "action": patch.action, "state": state, "detail": detail}


def _as_text(forecasts: list[_Forecast], remarks: list[str], version: str | None) -> Iterator[str]:
    rows, entries = [], []
    for patch, state, detail in sorted(forecasts, key=_rank):
        name, set_name = plain(patch_rows.label(patch.id, str(patch.target))), plain(patch.patch_set.name)
        rows.append([coloured(state), set_name, patch.action, name, plain(detail)])
        kind = f"{set_name}, {patch.action}"
        entries.append(StackedRow(coloured(state), name, [f"{kind}: {plain(detail)}" if detail else kind]))
    yield from terminal.table(rows, entries)
    yield from map(prose, remarks)
    applying = sum(forecast.state == "applies" for forecast in forecasts)
    to_release = f" to vLLM {version}" if version else ""
    yield prose(f"{applying} of {counted(len(forecasts), 'patch')} would apply{to_release}.")


def _rank(forecast: _Forecast) -> tuple[bool, ...]:
    """Scripts rely on a set's rows being in the order in which they apply, so a pipe does not get them by state."""
    is_in = forecast.state == "applies" or not sys.stdout.isatty()
    return patch_rows.rank(forecast.patch.patch_set.name, is_in=is_in)


def _forecast(patch: Patch, skipped: dict[Patch, str], *, knows_source: bool) -> _Forecast:
    if patch in skipped:
        return _Forecast(patch, "skipped", skipped[patch])
    conditions = [f"if `{predicate}` holds" for predicate in patch.predicates]
    if not knows_source:
        conditions += [f"if vLLM has `{name}`" for name in patch.has]
        conditions += [f"if vLLM lacks `{name}`" for name in patch.lacks]
    return _Forecast(patch, "applies", " and ".join(conditions))
