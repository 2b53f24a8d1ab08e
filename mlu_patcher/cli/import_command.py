from collections.abc import Iterator
from pathlib import Path

import click

from mlu_patcher.authoring.changes import Changes
from mlu_patcher.authoring.importing.convert import Conversion
from mlu_patcher.authoring.placement import Destination, baseline_remarks
from mlu_patcher.check.workspace import Baselines, Workspace
from mlu_patcher.cli import options, terminal
from mlu_patcher.cli.terminal import coloured, counted, plain
from mlu_patcher.cli.writing import how_to_register, show_changes
from mlu_patcher.manifest.problems import short_path


@click.command("import")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--out", metavar="DIR", required=True, type=click.Path(path_type=Path), help="Where the manifests go.")
@options.one_vllm
@click.option("--write", is_flag=True, help="Also remove the converted statements from the source.")
@options.fetching
@options.output_format("json")
def command(
    sources: tuple[Path, ...], out: Path, spec: str | None, write: bool, offline: bool, repo: Path | None, output: str
) -> None:
    """Convert monkey-patching code into manifests, without running it."""
    releases, changes = options.releases(offline, repo), Changes()
    destination = Destination(out, Workspace(releases.one(spec), changes.drafts), terminal.warn)
    conversion = Conversion(sources, destination, Baselines(releases), changes)
    conversion.run(remove_sites=write)
    show_changes(changes, to_stderr=output == "json")
    changes.write()
    converted = [
        {
            "file": short_path(site.module.path),
            "line": site.statement.lineno,
            "target": str(c.target),
            "action": c.action,
            "remarks": c.remarks,
        }
        for c in conversion.converted
        for site in c.sites
    ]
    left = [{"file": short_path(site.file), "line": site.line, "reason": site.reason} for site in conversion.left]
    advice = list(map(plain, _next_steps(conversion, write)))
    if output == "json":
        terminal.show_json({"converted": converted, "left": left})
        terminal.show(advice, to_stderr=True)
        return
    for patch in conversion.converted:
        where = f"{short_path(patch.sites[0].module.path)}:{patch.sites[0].statement.lineno}"
        terminal.show(
            f"{coloured('note')}: {plain(f'{where}: `{patch.target}`: {remark}')}" for remark in patch.remarks
        )
    terminal.show(f"{coloured('left', 'warning')}: " + plain("{file}:{line}: {reason}".format(**site)) for site in left)
    patches = counted(len(conversion.converted), "patch")
    terminal.show(
        [terminal.bold(f"Converted {counted(len(converted), 'site')} into {patches}; {len(left)} left."), *advice]
    )


def _next_steps(conversion: Conversion, wrote: bool) -> Iterator[str]:
    if not conversion.converted:
        return
    if not wrote:
        yield "The source is unchanged and still patches by itself: run again with --write before you turn the set on."
    yield from baseline_remarks(conversion.workspace)
    yield from how_to_register(conversion.destination)
    loose = {site.module for c in conversion.converted for site in c.sites if site.module.root == site.module.path}
    for folder in sorted(
        {module.path.parent for module in loose if conversion.destination.folder not in module.path.parents}
    ):
        yield f"The replacements are in {folder}, which must be on Python's path."
