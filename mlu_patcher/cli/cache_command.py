"""`mlu-patcher cache`."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import click

from mlu_patcher.cache_folder import ANALYSES, ARCHIVES, EDITS, FACTS, RELEASES, SETS, cache_folder
from mlu_patcher.cli import terminal
from mlu_patcher.manifest.versions import parse_version
from mlu_patcher.releases.cache_contents import clear, our_files


@click.command("cache")
@click.argument("action", type=click.Choice(["show", "clear"]), default="show")
def command(action: str) -> None:
    """Show or clear the cache of vLLM sources and of what was read from them."""
    folder = terminal.plain(cache_folder())
    if action == "clear":
        clear()
        terminal.show([f"Cleared {folder}"])
        return
    packs = (path for path in our_files(RELEASES) if path.suffix == ".pack")
    releases = sorted((version, path) for path in packs if (version := parse_version(path.stem)))
    groups: list[tuple[str, Iterable[Path]]] = [
        *((f"vLLM {version}", [path]) for version, path in releases),
        ("local archives and git", our_files(ARCHIVES)),
        ("analyses", [*our_files(ANALYSES), *our_files(FACTS)]),
        ("manifests", our_files(SETS)),
        ("edited modules", our_files(EDITS)),
    ]
    rows = [[f"  {name}", f"{size / 1e6:6.1f} MB"] for name, files in groups if (size := sum(map(_size_of, files)))]
    terminal.show([folder, *terminal.table(rows)])


def _size_of(path: Path) -> int:
    with suppress(FileNotFoundError):  # Another run is writing it.
        return path.stat().st_size
    return 0
