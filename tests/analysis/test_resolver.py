import pytest

from mlu_patcher.analysis.code import same_code
from mlu_patcher.analysis.names.entries import resolve_target
from mlu_patcher.analysis.names.outliner import outline_of
from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.manifest.names import parse_target
from mlu_patcher.releases.trees import Folder
from tests.support.world import toy_files, write_files

TOY = {
    "__init__": """
        import importlib, typing
        LAZY = {"Low": ".base:Low"}
        if typing.TYPE_CHECKING:
            from vllm.base import OnlyForTypes
        else:
            def __getattr__(name):
                if name in LAZY:
                    module, attribute = LAZY[name].split(":")
                    return getattr(importlib.import_module(module, __package__), attribute)
                raise AttributeError(name)
    """,
    "base": """
        import abc, sys, torch
        from dataclasses import dataclass, field
        class Top(abc.ABC):
            def shared(self): ...
            def __hidden(self): ...
        class Left(Top): ...
        class Right(Top):
            def shared(self): ...
        class Low(Left, Right): ...
        class Layer(torch.nn.Module):
            def forward(self): ...
        @dataclass
        class Config:
            required: int
            plain: int = 1
            made: list = field(default_factory=list)
        if sys.platform == "linux":
            def either(): ...
            def sometimes(): ...
        else:
            def either(): ...
        def deleted(): ...
        del deleted
        def _private(): ...
        alias = either
        TABLE = {"a": 1, Top: 2}
        TABLE["b"] = 3
        class Byte:
            def size(self): ...
        Byte.big_endian = Byte
        REGISTRY = {}
        def register(name): REGISTRY[name] = 1
    """,
    "star": "from .base import *",
    "listed": "from .base import Left, Right\n__all__ = ['Left']",
    "starlisted": "from .listed import *",
    "foreign": "from torch import *",
    "dynamic": "def __getattr__(name): return name",
    "circle": "from vllm.circle import x",
    "broken": "def (",
}


@pytest.fixture(scope="module")
def resolver(tmp_path_factory):
    return Resolver({"vllm": Folder(write_files(tmp_path_factory.mktemp("toy"), toy_files("1", TOY)) / "vllm")})


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (":Low.shared", "vllm.base:Right.shared"),
        (":Nothing", "missing"),
        (":OnlyForTypes", "missing"),
        (".base:Top.__hidden", "vllm.base:Top.__hidden"),
        (".base:Low.__init__", "builtins:object.__init__"),
        (".base:Low.nothing", "missing"),
        (".base:Layer.forward", "vllm.base:Layer.forward"),
        (".base:Layer.eval", "unresolved"),
        (".base:Config.plain", "vllm.base:Config.plain"),
        (".base:Config.required", "missing"),
        (".base:Config.made", "missing"),
        (".base:Byte.big_endian.big_endian.size", "vllm.base:Byte.size"),
        (".base:alias", "vllm.base:either"),
        (".base:sometimes", "unresolved"),
        (".base:deleted", "missing"),
        ('.base:TABLE["a"]', "vllm.base:TABLE"),
        ('.base:TABLE["b"]', "vllm.base:TABLE"),
        (".base:TABLE[vllm.star:Top]", "vllm.base:TABLE"),
        ('.base:TABLE["c"]', "missing"),
        ('.base:REGISTRY["a"]', "unresolved"),
        (".star:Top", "vllm.base:Top"),
        (".star:_private", "missing"),
        (".starlisted:Left", "vllm.base:Left"),
        (".starlisted:Right", "missing"),
        (".foreign:anything", "unresolved"),
        (".dynamic:anything", "unresolved"),
        (".circle:x", "unresolved"),
        (".broken:f", "unresolved"),
        (".nowhere:f", "missing"),
    ],
)
def test_resolution_follows_python(resolver, target, expected):
    answer = resolve_target(resolver, parse_target(f"vllm{target}"))
    assert (str(answer.symbol) if answer.state == "present" else answer.state) == expected


def test_a_syntax_error_inside_a_function_is_found():
    outline = outline_of("def f():\n    return 1 +\n", "my_patches")
    assert "cannot parse" in outline["unknown"]


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ('    def g(\n  a,\n    ):\n     """Doc."""\n     return (a + "x")  # why', True),
        ("def f(a): return a + 'y'", False),
    ],
)
def test_only_code_counts(other, expected):
    assert same_code(["def f(a):", "    return a + 'x'"], other.split("\n")) is expected


def test_respelling_a_union_is_no_change_but_another_type_is():
    old = ["def f(a: Optional[list[Union[A, B]]]): ..."]
    assert same_code(old, ["def f(a: list[A | B] | None): ..."])
    assert not same_code(old, ["def f(a: list[A] | None): ..."])
