"""The entry point, and the one place that turns errors into messages and exit statuses."""

import atexit
import gc
import io
import os
import sys
from importlib import import_module

import click

from mlu_patcher.cli import terminal
from mlu_patcher.cli.diagnostics import render_problems
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.problems import ManifestError

_COMMANDS = ("check", "list", "status", "show", "diff", "new", "import", "shrink", "rebase", "schema", "cache")
_WRITING_COMMANDS = ("new", "import", "shrink", "rebase")


class _Commands(click.Group):
    """Imports only the command that runs."""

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


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="mlu-patcher", prog_name="mlu-patcher")
def cli() -> None:
    """Declarative patches for vLLM: applied everywhere, or you are told why not.

    Exit status: 0 fine, 1 the patches have problems, 2 the job could not be done.
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # `python -m` puts the working directory on the path, where a vLLM checkout would pass for the installed one.
    if getattr(sys.modules["__main__"].__spec__, "name", "") == "mlu_patcher.__main__" and sys.path[0] == os.getcwd():
        del sys.path[0]
    # The commands build large structures that live to the end; collecting them is time lost.
    gc.set_threshold(2_000_000)
    atexit.register(gc.freeze)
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
