import pytest

from tests.support.world import write_files

TOY = '''
    # SPDX-License-Identifier: Apache-2.0
    import contextlib
    import os.path
    from typing import TYPE_CHECKING
    from .helpers import double
    if TYPE_CHECKING:
        from torch import Tensor
    CALLS = 0
    LIMIT = double(4)
    TABLE = {"key": lambda: LIMIT}

    def count(x: "Tensor" = None):
        global CALLS
        CALLS += 1
        return f"{CALLS} {os.path.sep}"

    @contextlib.contextmanager
    def scope(*, value=CALLS):
        yield value

    class Base:
        def run(self, x): return double(x)

    class Other: ...

    class Thing(Base):
        STEP = 3
        __secret = 5
        def run(self, x=STEP):
            text = """a
            b"""
            return super().run(x) + self.__secret, text, f"{self.__secret}"
        @staticmethod
        def static(x): return x
        @property
        def size(self): return LIMIT
'''
OBSERVE = """
import vllm.a as a
with a.scope() as value:
    print(a.count(), a.CALLS, value, a.Thing().run(), a.Thing().static(1), a.Thing().size, a.LIMIT, a.TABLE["key"]())
"""
TARGETS = ["count", "scope", "Thing.run", "Thing.static", "Thing.size", "LIMIT", 'TABLE["key"]', "Other"]


@pytest.fixture
def toy(world):
    modules = {"a": TOY, "helpers": "def double(x): return 2 * x"}
    world.install(modules)
    world.publish("0.11.2", modules)
    return world


@pytest.mark.parametrize("action", ["replace", "wrap", "call"])
def test_what_it_writes_passes_check_and_changes_nothing(toy, action):
    stock = toy.run(OBSERVE).stdout
    for target in TARGETS:
        toy.cli("new", f"vllm.a:{target}", "--action", action)
    assert not [patch for patch in toy.check() if patch["status"] == "error"]
    assert toy.run(f"{OBSERVE}assert states() == ['applied'] * 8", MLU_PATCHER_PATH="patches").stdout == stock


def test_the_entry_the_licence_and_a_second_run(toy):
    write_files(toy.root, {"patches/a.yaml": "# Mine.\npatches: []  # none yet\n", "patches/thing_run.py": "mine = 1"})
    assert "+    based_on:" in toy.cli("new", "vllm.a:Thing.run").stdout
    assert toy.read("patches/a.yaml").startswith(
        '# Mine.\npatches:  # none yet\n  - target: vllm.a:Thing.run\n    vllm: "==0.11.2"'
    )
    assert toy.read("patches/thing_run.py") == "mine = 1"
    assert toy.read("patches/thing_run_2.py").startswith("# SPDX-License-Identifier: Apache-2.0\n")
    before = toy.snapshot()
    toy.cli("new", "vllm.a:Thing.run")
    assert toy.snapshot() == before


def test_add(toy):
    toy.cli("new", "vllm.a:Thing.extra", "--action", "add")
    toy.run("from vllm.a import Thing\nassert Thing().extra() is None", MLU_PATCHER_PATH="patches")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["vllm.a:Thing.rum"], "did you mean `vllm.a:Thing.run`?"),
        (["vllm.helper:double"], "did you mean `vllm.helpers:double`?"),
        (["vllm.a.Thing.run"], "did you mean `vllm.a:Thing.run`?"),
        (["vllm.a:count", "--action", "add"], "already exists"),
    ],
)
def test_mistakes(toy, arguments, words):
    assert words in toy.cli("new", *arguments, exits=2).stderr
    assert not (toy.root / "patches").exists()
