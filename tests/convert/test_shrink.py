"""`shrink`, and `new --action edit`."""

import json

import pytest

from tests.support.world import entry

MODEL = '''
    import math
    from vllm.ops import scale
    LIMIT = 100

    class Base:
        def size(self, hidden): return hidden

    class Config(Base):
        __heads = 4

        def size(self, hidden: "Hinted") -> int:
            """The size."""
            # Upstream's comment.
            total = scale(super().size(hidden))
            if total > LIMIT:
                total = math.floor(LIMIT)
            return total // self.__heads

        @classmethod
        def sizes(cls, first=1):
            found = [first, scale(first)]
            found.append(LIMIT)
            return sorted(found)
'''
COPY = """
    import math
    from vllm import model
    from vllm.model import Config
    from vllm.ops import scale

    def size(self, hidden):
        # Upstream's comment.
        total = scale(super(Config, self).size(hidden))
        if total > model.LIMIT:
            total = math.floor(model.LIMIT)
        '''
        Modified by the vendor.
        '''
        return total // (self._Config__heads * 2)  # Two cores.
"""
SEEN = "from vllm.model import Config; print([Config().size(16), Config().size(900), Config.sizes(3)])"


@pytest.fixture(autouse=True)
def toy(world):
    world.install({"model": MODEL, "ops": "def scale(x): return 2 * x"})


def shrink(world, *more):
    """It must not change what runs."""
    before = world.run(SEEN).stdout
    results = json.loads(world.cli("shrink", "--write", "--format", "json", *more).stdout)["patches"]
    assert world.run(SEEN).stdout == before
    return results


def test_a_copy_becomes_one_edit_with_its_comments_and_goes(world):
    world.patch(entry("model:Config.size", "size", reason="Why."), code=COPY)
    before = world.snapshot("patches")
    assert "--write would change 2 files" in world.cli("shrink").stdout and world.snapshot("patches") == before
    assert [result["verdict"] for result in shrink(world)] == ["shrunk"]
    assert world.read("patches/set.yaml") == (
        "patches:\n- target: vllm.model:Config.size\n  # Modified by the vendor.\n  # Two cores.\n  edits:\n"
        "    - find: self.__heads\n      replace: self.__heads * 2\n  action: edit\n  reason: Why.\n"
    )
    assert not (world.root / "patches/mine.py").exists() and shrink(world) == []


def test_a_name_that_means_something_else_in_the_copy_goes_through_using(world):
    code = """
        from vllm.model import LIMIT
        from .kernels import scale

        def pad(x): return x + 1

        def sizes(cls, first=1):
            found = [first, scale(first)]
            found.append(pad(LIMIT))
            return sorted(found)
    """
    world.write({"patches/mine.py": code, "patches/kernels.py": "def scale(x): return 5 * x"})
    world.write({"patches/set.yaml": "patches: [{target: 'vllm.model:Config.sizes', replacement: '.mine:sizes'}]"})
    world.env["MLU_PATCHER_PATH"] = "patches"
    assert [result["edits"] for result in shrink(world)] == [2]
    assert "def sizes" not in world.read("patches/mine.py") and "LIMIT" not in world.read("patches/mine.py")
    assert world.check()[0]["status"] == "ok"


def test_its_modules_variables_are_still_read_from_there(world):
    code = COPY.replace("* 2)", "* CORES + len(__name__) * 0 + math.isqrt(0))").replace(
        "    def size", "    CORES = 2\n    def size"
    )
    world.patch(entry("model:Config.size", "size"), code=code)
    assert [result["verdict"] for result in shrink(world)] == ["shrunk"]
    assert "mine.CORES + len(mine.__name__)" in world.read("patches/set.yaml") and "CORES = 2" in world.read(
        "patches/mine.py"
    )


def test_a_decorated_copy_keeps_its_annotations_and_goes_whole(world):
    original = "import functools\n@functools.cache\ndef f(x):\n    y = x + 1\n    return abs(y) * 2\n"
    world.install({"cached": original})
    world.patch(entry("cached:f", "f"), code=original.replace("f(x)", "f(x: int)"))
    assert [result["verdict"] for result in shrink(world)] == ["shrunk"]
    assert "x: int" in world.cli("show", "vllm.cached:f").stdout and not (world.root / "patches/mine.py").exists()


def test_a_copy_that_something_else_uses_stays(world):
    world.patch(entry("model:Config.size", "size"), code=COPY)
    world.write({"patches/test_it.py": "from .mine import size"})
    before = world.snapshot("patches")
    assert shrink(world)[0]["detail"] == "the copy would stay beside its edits, since patches/test_it.py uses it"
    assert world.snapshot("patches") == before


@pytest.mark.parametrize(
    ("target", "code", "words"),
    [
        (
            "size",
            COPY.replace("        total = scale", "        from . import mine\n        total = scale"),
            "relative import",
        ),
        (
            "size",
            COPY.replace("def size(self, hidden)", "def pad(): ...\n    def size(self, hidden, by=pad())"),
            "while vLLM is half imported",
        ),
        ("size", "def size(self, hidden):\n    return max(hidden - 7, 0) ** 2", "mostly its own"),
        ("size", COPY.replace("(self._Config__heads * 2)", "self._Config__heads"), "the same as upstream's"),
        (
            "size",
            COPY.replace("    def size", "    saved = Config.size\n    def size").replace("* 2)", "* saved(self, 8))"),
            "extends the original",
        ),
        (
            "size",
            COPY.replace("        total = scale", "        global calls\n        calls = 1\n        total = scale"),
            "its own module's `calls`",
        ),
    ],
)
def test_what_is_left_alone(world, target, code, words):
    world.patch(entry(f"model:Config.{target}", target), code=code)
    before = world.snapshot("patches")
    (result,) = shrink(world)
    assert words in result["detail"] and world.snapshot("patches") == before


@pytest.mark.parametrize("target", ["model:Config.size", "model:Config", "model:LIMIT", "model"])
def test_new_starts_an_edit_that_changes_nothing(world, target):
    stock = world.run(SEEN).stdout
    world.cli("new", f"vllm.{target}", "--action", "edit")
    assert [path.name for path in (world.root / "patches").iterdir()] == ["model.yaml"]
    assert world.run(SEEN + "; assert states() == ['applied']", MLU_PATCHER_PATH="patches").stdout == stock


def test_new_on_a_long_function_points_to_edits_and_on_a_module_copies_it(world):
    world.install({"long": "from .ops import scale\ndef f():\n" + "    scale(1)\n" * 40})
    assert "`--action edit` needs no copy" in world.cli("new", "vllm.long:f", "--in", "other").stdout
    world.cli("new", "vllm.long")
    world.cli("new", "vllm.fresh", "--action", "add")
    world.run(
        "import vllm.long, vllm.fresh; vllm.long.f(); assert states() == ['applied'] * 2", MLU_PATCHER_PATH="patches"
    )
