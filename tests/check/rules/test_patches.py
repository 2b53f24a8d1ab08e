"""The code of patches, with and without a baseline."""

import pytest

from tests.support.upgrade import NEW, OLD, RELEASES, check_as_marked, result_of, set_up
from tests.support.world import codes, entry

RUNNER = "import torch\nclass Runner(torch.nn.Module):\n    def forward(self, x): ...\n"
WITH_SYNC = RUNNER + "    def sync(self): ...\n"


def severities(patch):
    return [(finding["severity"], finding["code"]) for finding in patch["findings"]]


def checked_patches(world, old, new, *patches, code="", **top):
    set_up(world, old, new, {})
    world.patch(*patches, code=code, **top)
    return world.check("patches", "--vllm", NEW)


@pytest.mark.parametrize(("top", "severity"), [({}, "warning"), ({"based_on": OLD}, "error")])
def test_each_patch_carries_the_findings_of_the_code_that_it_reaches(world, top, severity):
    code = """
        from vllm.m import launch
        def helper(): return launch(1)
        def first(): return helper()
        def second(): return launch(1, 2)
        def forward(self, x): self.sync()
        def decorate(original):
            def wrapper(self, x):
                return self.sync(), original(self, x)
            return wrapper
    """
    functions = "def first(): ...\ndef second(): ...\n"
    old, new = WITH_SYNC + functions + "def launch(a): ...", RUNNER + functions + "def launch(a, b): ..."
    patches = [entry("m:first", "first"), entry("m:second", "second"), entry("m:Runner.forward", "forward")]
    patches.append(entry("m:Runner.forward", "decorate", "wrap", id="around"))
    assert list(map(severities, checked_patches(world, old, new, *patches, code=code, **top))) == [
        [(severity, "call-mismatch")],
        [],
        [(severity, "attribute-missing")],
        [(severity, "attribute-missing")],
    ]


def test_edited_code_is_checked_where_it_lands(world):
    edit = entry("m:Runner.forward", action="edit", edits=[{"append": "self.sync()"}])
    (patch,) = checked_patches(world, WITH_SYNC, RUNNER, edit, based_on=OLD)
    assert severities(patch) == [("error", "attribute-missing")]
    finding = patch["findings"][0]
    assert "self.sync()" in world.read(finding["file"]).split("\n")[finding["line"] - 1]


def test_what_patches_and_edits_add_is_known(world):
    code = """
        from vllm.m import Runner
        def sync(self): ...
        def forward(self, x):
            return self.sync(), self.level, Runner().level
    """
    patches = [entry("m:Runner.sync", "sync", "add"), entry("m:Runner", action="edit", edits=[{"append": "level = 1"}])]
    runner = RUNNER.replace("torch.nn.Module", "")
    found = checked_patches(world, runner, runner, *patches, entry("m:Runner.forward", "forward"), code=code)
    assert list(map(codes, found)) == [[], [], []]


def test_a_replacement_class_is_compared_method_by_method(world):
    old = "class Pool:\n    def take(self, count): ...\n"
    code = "class Pool:\n    def take(self, count): return 1\n"
    new = old.replace("count", "count, owner")
    (patch,) = checked_patches(world, old, new, entry("m:Pool", "Pool"), code=code, based_on=OLD)
    assert ("error", "override-mismatch") in severities(patch)


@pytest.mark.parametrize("new", [RUNNER, "def Runner(): ..."])
def test_a_target_that_was_there_and_is_gone_is_an_error(world, new):
    patch = entry("m:Runner.sync", "sync")
    (found,) = checked_patches(world, WITH_SYNC, new, patch, code="def sync(self): ...", based_on=OLD)
    assert severities(found) == [("error", "target-missing")]


def test_only_a_new_override_of_the_target_is_a_warning(world):
    old = "class Base:\n    def run(self): ...\n    def stop(self): ...\nclass Gpu(Base):\n    def stop(self): ...\n"
    patches = [entry("m:Base.run", "method"), entry("m:Base.stop", "method")]
    found = checked_patches(
        world, old, old + "    def run(self): ...\n", *patches, code="def method(self): ...", based_on=OLD
    )
    assert list(map(severities, found)) == [[("warning", "overridden")], [("note", "overridden")]]


PLAIN = "from vllm.m import Base\nclass Worker(Base):\n    size = 1\n"
OWN = PLAIN + "    def run(self): ...\n"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"a": OWN, "b": PLAIN}, {"a": OWN, "b": OWN}, ["warning", "note"]),
        ({"a": OWN}, {"a": OWN, "b": OWN}, ["warning", "note"]),
        ({"a": OWN, "b": PLAIN}, {"b": OWN}, ["warning"]),
        ({"a": OWN}, {"b": OWN}, ["note"]),
        ({"a": OWN}, {"a": "from vllm.b import Worker", "b": OWN}, ["note"]),
    ],
)
def test_an_override_in_a_namesake_is_new_unless_the_class_has_moved(world, old, new, expected):
    base, patch = {"m": "class Base:\n    def run(self): ..."}, entry("m:Base.run", "run")
    (found,) = checked_patches(world, base | old, base | new, patch, code="def run(self): ...", based_on=OLD)
    assert severities(found) == [(severity, "overridden") for severity in expected]


def test_every_class_has_its_dunders(world):
    code = """
        from vllm.m import Chat
        def stream(self):
            return Chat.__qualname__, Chat.__module__, Chat.__dict__, Chat.__mro__, self.__class__.__name__
    """
    chat = "class Chat:\n    def stream(self): ...\n"
    assert codes(checked_patches(world, chat, chat, entry("m:Chat.stream", "stream"), code=code)[0]) == []


def test_an_unfinished_upgrade_fails(world):
    manifest = """
        patches:
          - {id: left, target: "vllm.m:a", replacement: ".old:a", vllm: "<0.2"}
          - {id: moved, target: "vllm.m:b", replacement: ".code:b", vllm: "<0.2"}
          - {id: moved, target: "vllm.m:b", replacement: ".code:b", vllm: ">=0.2"}
          - {id: older, target: "vllm.m:c", replacement: ".code:b", vllm: "<0.1"}
    """
    functions = "def a(): ...\ndef b(): ...\ndef c(): ...\n"
    files = {
        "patches/set.yaml": manifest,
        "patches/old.py": "from vllm.m import gone\ndef a(): ...",
        "patches/code.py": "def b(): ...",
        "settings.yaml": "batch: [1, 2]",
    }
    set_up(world, functions + "gone = 1", functions, files)
    result = result_of(world)
    assert list(map(severities, result["patches"])) == [[("error", "guard-gap")], [], [], [("warning", "unported")]]
    assert result["findings"] == []
    output = world.cli("check", "plug", *RELEASES, exits=1).stdout
    assert f"Skipped on vLLM {NEW}: `left`, `older`." in output and "(1 ok, 3 skipped)" in output


def test_a_module_that_nothing_refers_to_is_noted(world):
    files = {
        "set.yaml": 'patches: [{target: "vllm.m:a", replacement: ".code:a"}]',
        "code.py": "from .helper import value\ndef a(): ...",
        "helper.py": "value = 1",
        "forgotten.py": "def b(): ...  # -> note unused-replacement",
    }
    check_as_marked(world, "def a(): ...", "def a(): ...", files, "plug", "--vllm", NEW)
