"""Arguments that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from mlu_patcher.activity import announce
from mlu_patcher.cli import terminal
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.names import Target, parse_target
from mlu_patcher.releases.specs import Releases

SPEC_FORMS = "installed, latest, a release, a source folder, a wheel, an sdist or git:REV"

paths = click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(path_type=Path))
one_vllm = click.option("--vllm", "spec", metavar="SPEC", help=f"Which vLLM: {SPEC_FORMS}.")


def output_format(*formats: str) -> Callable[[Any], Any]:
    return click.option(
        "--format", "output", type=click.Choice(["text", *formats]), default="text", help="Output format."
    )


def fetching(command: Any) -> Any:
    """Add the options that say where releases may come from."""
    repo = click.option("--repo", metavar="DIR", type=click.Path(path_type=Path), help="The vLLM checkout for git:REV.")
    return click.option("--offline", is_flag=True, help="Use only the cache.")(repo(command))


def target(text: str) -> Target:
    try:
        return parse_target(text, may_be_module=True)
    except ValueError as mistake:
        raise PatchError(f"{mistake}\n{getattr(mistake, 'fix', '')}".strip()) from None


def releases(offline: bool, repo: Path | None) -> Releases:
    """The source of releases for those options, reporting to the terminal."""
    announce("Reading vLLM's source")
    return Releases(offline=offline, repo=repo, progress=terminal.download, warn=terminal.warn)
