"""The entry point, and the one place that turns errors into messages and exit statuses."""

import atexit
import gc
import io
import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING

import click

from mlu_patcher.cli import terminal
from mlu_patcher.cli.diagnostics import render_problems
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.errors import ManifestError, did_you_mean

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_COMMANDS = {
    "check": "Check patches, or a whole plugin, against vLLM's source.",
    "list": "List patches: which would apply here, and why not the others.",
    "status": "Show what really applied, here or in a service's processes.",
    "show": "Print a target's source as it will run with the patches.",
    "diff": "Show what upstream changed in a patch's target.",
    "new": "Start a patch for a target.",
    "probe": "Start a plugin without its hardware, and show what it changes.",
    "import": "Convert monkey patches, a diff or a fork into manifests.",
    "export": "Print the patches as a diff that `git apply` takes.",
    "shrink": "Turn copies of upstream's code into edits.",
    "rebase": "Carry patches, or a whole plugin, over to another vLLM.",
    "schema": "Print the JSON Schema of a manifest, for editors.",
    "cache": "Show or clear the cache.",
}
_WRITING_COMMANDS = ("new", "import", "shrink", "rebase")


class _Commands(click.Group):
    """Imports only the command that runs, and none to list them for help or completion."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem[str]]":
        from click.shell_completion import CompletionItem

        names = [CompletionItem(name, help=job) for name, job in _COMMANDS.items() if name.startswith(incomplete)]
        return [*names, *click.Command.shell_complete(self, ctx, incomplete)]

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"mlu_patcher.cli.{cmd_name}_command").command
        if cmd_name in _WRITING_COMMANDS:
            from mlu_patcher.cli.writing import undoing_first

            return undoing_first(command)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        is_unknown = args[0] not in _COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing
        if is_unknown and (advice := did_you_mean(args[0], _COMMANDS)):
            ctx.fail(f"No such command {args[0]!r}; {advice}")
        return super().resolve_command(ctx, args)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="mlu-patcher", prog_name="mlu-patcher")
@click.pass_context
def cli(context: click.Context) -> None:
    """Declarative patches for vLLM: applied everywhere, or you are told why not.

    Exit status: 0 fine, 1 the patches have problems, 2 the job could not be done.
    """
    context.with_resource(terminal.showing_activity())


def main() -> None:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # It was closed, as by `2>&-`.
            setattr(sys, name, io.StringIO())
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # `python -m` puts the working directory on the path, where a vLLM checkout would pass for the installed one.
    if getattr(sys.modules["__main__"].__spec__, "name", "") == "mlu_patcher.__main__" and sys.path[0] == os.getcwd():
        del sys.path[0]
    # The commands build large structures that live to the end; collecting them is time lost.
    gc.set_threshold(2_000_000)
    atexit.register(gc.freeze)
    if "_MLU_PATCHER_COMPLETE" in os.environ:
        from mlu_patcher.cli import bash_completion

        bash_completion.register()
    try:
        cli(prog_name="mlu-patcher")
    except ManifestError as error:
        terminal.show(render_problems(error.problems), to_stderr=True)
    except PatchError as error:
        terminal.complain(str(error))
    except RecursionError:
        terminal.complain("some source is nested too deeply to be read, such as a very long chain of `elif`")
    except OSError as error:
        terminal.complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    sys.exit(2)
