"""The package that holds the modules of patch sets, so that they import and unpickle by name."""

import sys

from mlu_patcher.runtime.hook.set_modules import SetFinder

__path__: list[str] = []
sys.meta_path.append(SetFinder())
