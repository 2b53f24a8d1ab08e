"""Which files of an archive or a commit are kept, and how much of them is accepted."""

from mlu_patcher.errors import PatchError
from mlu_patcher.source.trees import BINARY_SUFFIXES, MAX_FILE_BYTES

MAX_FILES = 100_000
MAX_SOURCE_BYTES = 512 << 20


def package_path(member: str, strip: int) -> str | None:
    """The path inside the `vllm` package, for the files that we keep. `strip` folders come before the package."""
    parts = member.removeprefix("./").split("/")[strip:]
    is_plain = not {"", ".", ".."} & set(parts) and "\\" not in member
    if len(parts) > 2 and parts[0].endswith(".data") and parts[1] in ("purelib", "platlib"):
        parts = parts[2:]  # A wheel's other places for what goes into site-packages.
    if parts[:1] == ["vllm"] and is_plain and member.endswith((".py", *BINARY_SUFFIXES)):
        return "/".join(parts[1:])
    return None


def check_limits(name: str, sizes: list[tuple[str, int]]) -> None:
    """Refuse source files, given by name and size, before any of them is unpacked."""
    for member, size in sizes:
        if size > MAX_FILE_BYTES:
            raise PatchError(f"{name}: {member} is past the limit of 16 MiB for a source file")
    if len(sizes) > MAX_FILES or sum(size for _, size in sizes) > MAX_SOURCE_BYTES:
        raise PatchError(f"{name} is past the limit of {MAX_FILES:,} source files or 512 MiB of source")
