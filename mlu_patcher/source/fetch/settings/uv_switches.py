"""uv's settings that hold for all packages or for named ones, such as `no-binary` with `no-binary-package`."""

from enum import IntEnum

from mlu_patcher.source.fetch.settings.uv_files import UvFiles, first_value, variable_for
from mlu_patcher.source.fetch.settings.values import is_true, is_vllm

_ALL = ":all:"


class Strength(IntEnum):
    """Of two settings that contradict each other, the stronger one holds."""

    OFF = 0
    FOR_ALL_PACKAGES = 1
    NAMES_VLLM = 2


def against_wheels(files: UvFiles) -> Strength:
    return _strength(files, "no-binary", _in_pip_tables(files, "no-binary"))


def against_sdists(files: UvFiles) -> Strength:
    refuses_all = first_value(files.pip_tables, "no-build", bool)
    return _strength(files, "no-build", [_ALL] if refuses_all else _in_pip_tables(files, "only-binary"))


def ignores_pins(files: UvFiles) -> bool:
    """A false variable counts for nothing here, but a false key overrules the named packages."""
    if is_true(variable_for("no-sources")):
        return True
    if (switch := files.get("no-sources", bool)) is not None:
        return switch
    return any(map(is_vllm, [*variable_for("no-sources-package").split(), *files.strings("no-sources-package")]))


def _strength(files: UvFiles, key: str, from_pip_tables: list[str]) -> Strength:
    """The switch's variable overrules all else, even when it is false. Without it, all places add up."""
    if switch := variable_for(key):
        return Strength.FOR_ALL_PACKAGES if is_true(switch) else Strength.OFF
    packages = [*variable_for(f"{key}-package").split(), *_at_the_top_level(files, key), *from_pip_tables]
    if _ALL in packages:  # uv then forgets the names.
        return Strength.FOR_ALL_PACKAGES
    return Strength.NAMES_VLLM if any(map(is_vllm, packages)) else Strength.OFF


def _at_the_top_level(files: UvFiles, key: str) -> list[str]:
    switch = first_value(files.tops, key, bool)
    if switch is None:
        return files.strings(f"{key}-package")
    return [_ALL] if switch else []


def _in_pip_tables(files: UvFiles, key: str) -> list[str]:
    """As on pip's command line, `:none:` clears what came before it."""
    packages: list[str] = []
    for name in (name for table in files.pip_tables for name in table.items(key, str)):
        packages = [] if name == ":none:" else [*packages, name]
    return packages
