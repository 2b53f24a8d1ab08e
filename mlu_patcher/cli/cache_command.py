"""`mlu-patcher cache`."""

import click

from mlu_patcher.cache_folder import ANALYSES, ARCHIVES, SETS, cache_folder
from mlu_patcher.cli import terminal
from mlu_patcher.source import cache
from mlu_patcher.source.releases import cached_releases


@click.command("cache")
@click.argument("action", type=click.Choice(["show", "clear"]), default="show")
def command(action: str) -> None:
    """Show or clear the cache of vLLM sources and of what was read from them."""
    folder = terminal.plain(cache_folder())
    if action == "clear":
        cache.clear()
        terminal.show([f"Cleared {folder}"])
        return
    sizes = [(f"vLLM {version}", size) for version, size in cached_releases()]
    parts = {"local archives and git": ARCHIVES, "analyses": ANALYSES, "manifests": SETS}
    sizes += [(name, cache.size_of(part)) for name, part in parts.items()]
    rows = [[f"  {name}", f"{size / 1e6:6.1f} MB"] for name, size in sizes if size]
    terminal.show([folder, *terminal.table(rows)])
