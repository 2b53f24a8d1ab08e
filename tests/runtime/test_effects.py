"""`applied` means that the patch has its effect. Where it would not, `check` and the runtime say the same."""

import pytest
import yaml

from tests.support.world import entry

TOY = {
    "records": """
        import dataclasses, typing
        import msgspec, pydantic

        @dataclasses.dataclass
        class Plain:
            n: int = 0
            made: list = dataclasses.field(default_factory=list)
            SHARED: typing.ClassVar[int] = 0
        @dataclasses.dataclass
        class Heir(Plain): ...
        @dataclasses.dataclass
        class Rebel(Plain):
            n: int = 1
        class Undecorated(Plain): ...
        @dataclasses.dataclass(slots=True)
        class Slotted:
            required: int = dataclasses.field(default_factory=int)
            n: int = 0
        @dataclasses.dataclass(frozen=True, kw_only=True)
        class Frozen:
            n: int = dataclasses.field(default=0)
        @dataclasses.dataclass
        class Handmade:
            n: int = 0
            def __init__(self, n=0): self.n = n
        class Tuple(typing.NamedTuple):
            n: int = 0
        class Longer(Tuple): ...
        @pydantic.dataclasses.dataclass
        class Config:
            n: int = 0
        @pydantic.dataclasses.dataclass(slots=True)
        class SlottedConfig:
            n: int = pydantic.Field(0, ge=0)
        class Model(pydantic.BaseModel):
            n: int = 0
        class Struct(msgspec.Struct):
            n: int = 0
        class Bare:
            __slots__ = ["n"]
    """,
    "a": """
        import enum, os
        from re import Pattern
        from time import sleep
        from typing import Literal
        from pydantic.dataclasses import dataclass

        class Kind(enum.Enum):
            CUDA = "cuda"
        DType = Literal["auto"]
        Unused = Literal["auto"]
        @dataclass
        class Cache:
            dtype: DType = "auto"
        @dataclass
        class Outer:
            cache: Cache
        TEXT, LIVE = {"a": 1}, {"a": 1}
        LIVE["b"] = 2
        ALL, ALIAS = {**TEXT}, LIVE
        ROUTES = [1]
        FROZEN = tuple(ROUTES)
        LIMIT = SIZE = QUIET = 1
        def clamp(n=LIMIT): return QUIET
        def build(): return SIZE
        BUILT = build()

        class Base:
            def __init__(self): self.__secret = 1
        class Layer(Base):
            def __init__(self): self.__own = 1
            def run(self): ...
        class Lone: ...
        DEFAULT = Lone()
        class Selfish:
            def __init__(self): super(Selfish, self).__init__()
        class Parent: ...
        @dataclass
        class Choice:
            kind: Kind = "cuda"
        CHOSEN = Choice()
    """,
    "b": "from vllm.a import Parent, TEXT\nclass Child(Parent): ...",
    "runner": "def go(): ...",
}
CODE = """
    from typing import Literal
    import pydantic
    import enum
    class Kind(enum.Enum):
        CUDA, MLU = "cuda", "mlu"
    Wider = Literal["auto", "int8"]
    def double(original): return original + 50
    def method(self): ...
    def anything(*args): ...
    def through(original): return lambda *args, **kwargs: original(*args, **kwargs)
    def bare(self): super().__init__()
    def bare_wrap(original): return lambda self: super().run()
    def explicit(self): super(type(self), self).__init__()
    def private(self): return self.__own
    def mangled(self): return self._Layer__own, self.__mine
    class Donor:
        def run(self): super().run()
    @pydantic.field_validator("dtype")
    def validator(cls, value): ...
"""


@pytest.mark.parametrize("record", ["Plain", "Heir", "Slotted", "Frozen", "Tuple", "Config", "SlottedConfig"])
@pytest.mark.parametrize("patch", [{"value": 50}, {"replacement": ".mine:double", "action": "wrap"}])
def test_a_default_changes_as_a_default(world, record, patch):
    if record == "SlottedConfig" and "action" in patch:
        patch = {"value": 50}
    world.install(TOY)
    world.patch({**entry(f"records:{record}.n"), **patch}, code=CODE, discovered=False)
    world.run(f"""
        from vllm.records import {record} as Record, Heir, Plain, Rebel
        with mlu_patcher.applied("patches"):
            assert (Record().n, Record(n=7).n, Rebel().n, states()) == (50, 7, 1, ["applied"])
            assert (Plain().n, Heir().n) == {{Plain: (50, 50), Heir: (0, 50)}}.get(Record, (0, 0))
        assert (Record().n, Record(n=7).n, Heir().n) == (0, 7, 0)
    """)
    assert world.check("patches")[0]["status"] == "ok"


def test_a_default_changes_beneath_a_patched_constructor(world):
    world.install(TOY)
    wraps = [entry("records:Plain.__init__", "through", "wrap")] * 2
    world.patch(*wraps, entry("records:Plain.n", value=50), code=CODE, discovered=False)
    world.run("""
        from vllm.records import Plain
        with mlu_patcher.applied("patches"):
            assert Plain().n == 50
        assert Plain().n == 0
    """)


def subclass_of(name, module="a"):
    return f"from vllm.{module} import {name}\nclass New({name}): ..."


REFUSED = {
    "msgspec": (entry("records:Struct.n", value=50), "stale-reference", "msgspec"),
    "slots with a factory": (entry("records:Slotted.required", value=50), "stale-reference", "no plain default"),
    "plain slots": (entry("records:Bare.n", value=50), "stale-reference", "no plain default"),
    "inherited constructor": (entry("records:Undecorated.n", value=50), "stale-reference", "constructor"),
    "handmade constructor": (entry("records:Handmade.n", value=50), "stale-reference", "constructor"),
    "inherited tuple": (entry("records:Longer.n", value=50), "stale-reference", "constructor"),
    "pydantic model": (entry("records:Model.n", value=50), "target-missing", "Model"),
    "new member": (entry("a:Kind.MLU", action="add", value="mlu"), "stale-reference", "enum"),
    "old member": (entry("a:Kind.CUDA", value="mlu"), "stale-reference", "be reassigned"),
    "new hook": (entry("records:Plain.__post_init__", "method", "add"), "stale-reference", "never calls"),
    "new validator": (entry("a:Cache.check", "validator", "add"), "stale-reference", "collects validators"),
    "instance": (entry("a:Lone", "New"), "stale-reference", "vllm.a:DEFAULT", subclass_of("Lone")),
    "super by name": (entry("a:Selfish", "New"), "stale-reference", "call itself", subclass_of("Selfish")),
    "compiled": (entry("a:Cache", "New"), "stale-reference", "vllm.a:Outer", subclass_of("Cache")),
    "subclass": (entry("a:Parent", "New"), "stale-reference", "vllm.b:Child", subclass_of("Parent", "b")),
    "submodule": ({"target": "vllm:runner", "replacement": ".mine:Wider"}, "target-missing", "runner"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_both_refuse(world, case):
    patch, code, words, *more_code = REFUSED[case]
    world.install(TOY)
    world.patch(patch, code="".join(more_code) or CODE)
    world.run(f"""
        message = error_of(lambda: __import__({patch["target"].partition(":")[0]!r}))
        assert "set.yaml:2" in message and {words!r} in message, message
    """)
    world.run("import vllm.a, vllm.records\nassert states() == ['failed']", MLU_PATCHER_ON_ERROR="warn")
    errors = [finding for finding in world.check()[0]["findings"] if finding["severity"] == "error"]
    assert [(error["code"], words in error["message"]) for error in errors] == [(code, True)]


def test_a_type_that_cannot_be_changed(world):
    world.install(TOY)
    world.patch(entry("a:Pattern.search", "through", "wrap"), code=CODE)
    world.run("assert 'set.yaml:2' in error_of(lambda: __import__('vllm.a'))")
    world.run("import vllm.a\nassert states() == ['failed']", MLU_PATCHER_ON_ERROR="warn")
    world.cli("check", "--strict", exits=1)


ACCEPTABLE = {
    "literal in a config": (entry("a:DType", "Wider"), "no-effect", "vllm/a.py:13"),
    "merged table": (entry('a:TEXT["new"]', action="add", value=1), "no-effect", "`TEXT` is used"),
    "merged table, imported": (entry('b:TEXT["a"]', value=2), "no-effect", "`TEXT` is used"),
    "copied list": (entry("a:ROUTES", "anything", "call"), "no-effect", "`ROUTES` is used"),
    "default argument": (entry("a:LIMIT", value=2), "no-effect", "`LIMIT` is used"),
    "read by a call": (entry("a:SIZE", value=2), "no-effect", "`SIZE` is used"),
    "called function": (entry("a:build", "anything"), "no-effect", "`build` is used"),
    "instance of a record": (entry("a:Choice.kind", value="mlu"), "no-effect", "`Choice` is used"),
    "enum in a config": (entry("a:Kind", "Kind", ignore=["kind-mismatch"]), "no-effect", "vllm.a:Choice"),
    "added field": (entry("records:Plain.more", action="add", value=1), "no-effect", "no field"),
    "added to a struct": (entry("records:Struct.more", action="add", value=1), "no-effect", "no field"),
    "added over a field": (entry("records:Model.n", action="add", value=1), "no-effect", "hides"),
    "bare super": (entry("a:Layer.__init__", "bare"), "kind-mismatch", "`super()`"),
    "bare super in a wrap": (entry("a:Layer.run", "bare_wrap", "wrap"), "kind-mismatch", "`super()`"),
    "super of a donor": (entry("a:Layer.run", "Donor.run"), "kind-mismatch", "`super()`"),
    "private name": (entry("a:Layer.run", "private"), "kind-mismatch", "`__own`"),
    "shared list": (entry("records:Plain.n", value=[1]), "stale-reference", "would share"),
    "shared table": (entry("records:Tuple.n", value={"a": 1}), "stale-reference", "would share"),
}


@pytest.mark.parametrize("case", ACCEPTABLE)
def test_both_refuse_what_has_part_of_its_effect_unless_that_is_accepted(world, case):
    patch, code, words = ACCEPTABLE[case]
    world.install(TOY)
    world.patch(patch, code=CODE)
    script = """
        import vllm.a, vllm.b, vllm.records
        print(*states(), mlu_patcher.status()[-1].detail)
    """
    assert "PatchError" in world.python("-c", "import vllm.a, vllm.b, vllm.records").stderr
    result = world.run(script, MLU_PATCHER_ON_ERROR="warn")
    assert result.stdout.startswith(f"failed {code}") and words in result.stdout and "set.yaml:2" in result.stderr
    found = [finding for finding in world.check()[0]["findings"] if finding["severity"] == "error"]
    assert any(finding["code"] == code and words in finding["message"] for finding in found), found

    world.patch({**patch, "ignore": [code, "unresolved", *patch.get("ignore", ())]}, code=CODE)
    result = world.run(script)
    assert result.stdout == "applied \n" and "WARNING" not in result.stderr
    world.cli("check", "--strict")


@pytest.mark.parametrize(("target", "package"), [("a:sleep", "`time`"), ("a:os.getlogin", "`os`")])
def test_both_warn_of_a_target_from_another_package(world, target, package):
    world.install(TOY)
    world.patch(entry(target, "anything"), code=CODE)
    result = world.run("import vllm.a\nassert states() == ['applied']", MLU_PATCHER_REPORT_DIR="reports")
    assert "WARNING" in result.stderr and package in result.stderr
    assert f"note: `patches/vllm.{target}`: re-exported" in world.cli("status", "--from", "reports").stdout
    assert package in world.cli("check", "--strict", exits=1).stdout


def test_the_edit_that_is_offered_for_a_shared_default_gives_each_instance_its_own(world):
    world.install(TOY)
    world.patch(entry("records:Plain.n", value=["end"]))
    (finding,) = world.check()[0]["findings"]
    world.patch(yaml.safe_load(finding["help"].partition("instead: ")[2]))
    world.run("from vllm.records import Plain\nPlain().n.append(1)\nassert Plain().n == ['end']")
    assert world.check()[0]["status"] == "ok"


def test_pydantic_copies_a_list_default_so_that_is_not_refused(world):
    world.install(TOY)
    world.patch(entry("records:Config.n", value=[1]))
    world.run("from vllm.records import Config\nConfig().n.append(2)\nassert Config().n == [1]")
    assert world.check()[0]["status"] == "ok"


def test_what_has_its_whole_effect_is_not_reported(world):
    world.install(TOY)
    world.patch(
        entry("a:Unused", "Wider"),
        entry("a:QUIET", value=2),
        entry('a:LIVE["a"]', value=2, ignore=["unresolved"]),
        entry("a:Kind.describe", "method", "add"),
        entry("a:Layer.__init__", "explicit"),
        entry("a:Layer.run", "mangled"),
        entry("records:Plain.SHARED", value=1),
        entry("records:Plain.helper", "method", "add"),
        {"target": "vllm:runner.go", "replacement": ".mine:anything"},
        code=CODE,
    )
    result = world.run("""
        import vllm.a, vllm.records
        assert {(record.state, record.detail) for record in mlu_patcher.status()[-9:]} == {("applied", "")}
        assert vllm.a.ALIAS["a"] == vllm.a.clamp() == 2
    """)
    assert "WARNING" not in result.stderr
    world.cli("check", "--strict")


@pytest.mark.parametrize("module", ["m", "user"])
def test_a_wrap_that_would_spread_a_local_patch(world, module):
    world.install({"m": "def f(): ...", "user": "from vllm.m import f"})
    world.patch(entry(f"{module}:f", "anything", scope="module"), entry(f"{module}:f", "through", "wrap"), code=CODE)
    world.run("import vllm\nassert 'would spread' in error_of(lambda: __import__('vllm.user'))")
    assert "would spread" in world.cli("check", exits=1).stdout
