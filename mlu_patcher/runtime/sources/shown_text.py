"""Making `inspect`, pdb and tracebacks read an edited module's text, also under the name of vLLM's own file.

`inspect` finds a class's source through its module's `__file__`, and vLLM makes the help texts of its flags that way.
`__file__` itself has to stay, since modules find their data files by it.
"""

import io
import linecache
from collections.abc import Callable
from typing import Any

_texts: dict[str, Callable[[], str]] = {}
_read_from_disk = linecache.updatecache


def show(file: str, text: Callable[[], str]) -> None:
    # An entry in `linecache.cache` would last only until someone clears that.
    linecache.updatecache = _read
    _texts[file] = text
    linecache.cache.pop(file, None)


def forget(file: str) -> None:
    if _texts.pop(file, None) is not None:
        linecache.cache.pop(file, None)


def _read(filename: str, module_globals: dict[str, Any] | None = None) -> list[str]:
    if filename not in _texts:
        return _read_from_disk(filename, module_globals)
    text = _texts[filename]()
    lines = io.StringIO(text.removesuffix("\n") + "\n").readlines()
    linecache.cache[filename] = (len(text), None, lines, filename)  # With no time, it is never stale.
    return lines
