"""`has` and `lacks`: one answer from a folder, as the runtime reads it, and from a tree, as `check` does."""

import pytest

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.names import parse_reference
from mlu_patcher.releases.trees import Empty, Folder, Overlay
from tests.support.world import toy_files, write_files

MODULES = {
    "base": """
        class Base:
            field: int
            def inherited(self): self.of_instances = 1
            class Inner: deep = 1
        _hidden = shown = 1
    """,
    "config.__init__": "from .model import Model as Renamed\nfrom ..base import *",
    "config.model": """
        import typing, torch
        from vllm import base
        if typing.TYPE_CHECKING:
            DECLARED: int
        try:
            from elsewhere import optional
        except ImportError as error:
            fallback, (nested, other) = 1, (2, 3)
        class Model(base.Base[int], torch.nn.Module):
            def __private(self): local = 1
        Alias = Model
        loop = loop.again
        SQUARES = [item for item in range(3)]
        # mentioned
    """,
    "broken": "def f(:",
}
HAS = [
    *("vllm", "vllm.config", "vllm:config", "vllm:config.model.Model", "vllm.data", "vllm._C"),
    *("vllm.config:Renamed.inherited", "vllm.config:shown", "vllm.config:Base.Inner.deep"),
    *(f"vllm.config.model:{name}" for name in ["DECLARED", "optional", "nested", "Model.field", "Model.__private"]),
    "vllm.config.model:Alias.Inner",
]
LACKS = [
    *("vllm.nothing", "vllm.base.Other", "vllm.left_over", "vllm.config:_hidden", "vllm.config:Model", "vllm._C:op"),
    *(f"vllm.config.model:{name}" for name in ["mentioned", "local", "item", "loop.again", "Model.forward"]),
    "vllm.base:Base.of_instances",
]


@pytest.fixture(params=["folder", "wheel"])
def source(request, tmp_path):
    more = {"vllm/data/table.py": "", "vllm/_C.abi3.so": "", "vllm/left_over/__pycache__/old.pyc": ""}
    write_files(tmp_path, {**toy_files("0.11.2", MODULES), **more})
    folder = Folder(tmp_path / "vllm")
    packed = Overlay(Empty(), {path: folder.text(path) for path in folder.paths})
    return (folder if request.param == "folder" else packed).as_stock()


def test_what_a_source_has(source):
    assert [name for name in [*HAS, *LACKS] if source.has(parse_reference(name, may_be_module=True))] == HAS


def test_a_dot_for_the_colon_is_an_error(source):
    with pytest.raises(PatchError, match=r"did you mean `vllm\.base:Base\.field`"):
        source.has(parse_reference("vllm.base.Base.field", may_be_module=True))


def test_a_module_that_does_not_parse_is_no_answer(source):
    with pytest.raises(PatchError, match=r"`vllm\.broken`"):
        source.has(parse_reference("vllm.broken:f"))
