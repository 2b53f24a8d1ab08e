"""What `list` and `status` share: which patches they show, in which order, and under which name."""

from collections.abc import Collection, Iterable

import click

from mlu_patcher.cli import completion
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.discovery import SHIPPED_SETS
from mlu_patcher.manifest.errors import did_you_mean

set_option = click.option(
    "--set",
    "set_names",
    metavar="NAME",
    multiple=True,
    shell_complete=completion.sets,
    help="Show only the patches of this set. Can be repeated.",
)


def require_sets(wanted: Iterable[str], known: Collection[str]) -> None:
    """With a mistyped name, an empty table would pass for a set with no problems."""
    for name in wanted:
        if name not in known:
            advice = did_you_mean(name, known) or f"the sets are {', '.join(sorted(set(known))) or 'all empty'}"
            raise PatchError(f"no set with patches is named `{name}`; {advice}")


def rank(set_name: str, *, is_problem: bool = False, is_in: bool) -> tuple[bool, bool, bool]:
    """Sorts problems first, then the user's own patches, then the shipped ones.

    An own patch that is not in deserves a look. A shipped one that is not in is mostly for other hardware.
    """
    is_shipped = set_name in SHIPPED_SETS
    return not is_problem, is_shipped, is_in != is_shipped


def label(patch_id: str, target: str) -> str:
    """A patch's name in a table: its target, with its id if that is another."""
    return target if patch_id == target else f"{target} ({patch_id})"
