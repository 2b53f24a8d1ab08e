"""A new default arrives, or `check` names the caller and gives the patch that makes it arrive."""

import pytest
import yaml

from tests.support.edits import edit
from tests.support.world import entry

MODULES = {
    "config": """
        from dataclasses import dataclass, field

        @dataclass
        class Config:
            first: int = 0
            seed: int = 0
            renamed: int = 0
            unset: int = field(default=0)
            flagged: int = 0
            switch: bool = False
            fixed: int = 0
            keyed: int = 0
            deep: int = 0
            copied: int = 0
            fallback: int = 0
            guarded: int = 0
            internal: int = 0
            untouched: int = 0

        def warm_up(internal=3):
            return Config(internal=internal)
    """,
    "core": """
        from vllm import config

        def build(first, *, deep=1, **more):
            return config.Config(first, deep=deep, **more)
    """,
    "engine.arg_utils": """
        import argparse
        from dataclasses import dataclass, fields
        from vllm.config import Config
        from vllm.core import build

        def options_of(cls):
            return {one.name: {"default": one.default} for one in fields(cls)}

        @dataclass
        class EngineArgs:
            first: int = 1
            seed: int = Config.seed
            other_name: int = 1
            unset: int | None = None
            flagged: int = Config.flagged
            switch: bool = Config.switch
            fixed: int = Config.fixed
            keyed: int = Config.keyed
            copied: int = Config.copied
            fallback: int | None = None
            guarded: int | None = None

            @staticmethod
            def parser():
                parser = argparse.ArgumentParser()
                options = options_of(Config)
                parser.add_argument("--copied", **options["copied"])
                parser.add_argument("--flagged", **{**options["flagged"], "default": 1})
                parser.add_argument("--switch", action="store_true")
                return parser

            @classmethod
            def from_cli_args(cls, args):
                return cls(**vars(args))

            def create(self):
                fallback = Config.fallback if self.fallback is None else self.fallback
                more = {"keyed": self.keyed}
                if self.guarded is not None:
                    more["guarded"] = self.guarded
                return build(
                    self.first, seed=self.seed, renamed=self.other_name, unset=self.unset, flagged=self.flagged,
                    switch=self.switch, fixed=self.fixed, copied=self.copied, fallback=fallback, **more
                )
    """,
    "entrypoints.llm": """
        from vllm.engine.arg_utils import EngineArgs

        class LLM:
            def __init__(self, seed: int = 0, fallback=None, **kwargs):
                kwargs.setdefault("keyed", 1)
                self.config = EngineArgs(seed=seed, fixed=1, fallback=fallback, **kwargs).create()
    """,
    "params": """
        from dataclasses import dataclass

        @dataclass
        class Params:
            limit: int = 16
            heat: float = 1.0

        def cut(text, width=80):
            return width
    """,
    "entrypoints.api": """
        from pydantic import BaseModel, Field
        from vllm.params import Params, cut

        class Request(BaseModel):
            limit: int = Field(default=16, gt=0)
            heat: float = 0.5
            width: int = 80

            def params(self, limit):
                return Params(limit=limit, heat=self.heat)

        class Chat(BaseModel):
            heat: float = 0.5

            def params(self, limit):
                return Params(limit=limit, heat=self.heat)

        def serve(request: Request):
            return request.params(min(request.limit, 1000)), cut("", request.width)
    """,
}
ARRIVALS = """
    from vllm.engine.arg_utils import EngineArgs
    from vllm.entrypoints.llm import LLM
    configs = LLM().config, EngineArgs.from_cli_args(EngineArgs.parser().parse_args([])).create()
    print([getattr(config, %r) for config in configs])
"""


@pytest.fixture(autouse=True)
def toy(world):
    world.install(MODULES)


def errors(world):
    findings = (finding for patch in world.check("patches") for finding in patch["findings"])
    return [finding for finding in findings if finding["severity"] != "note"]


def fix_of(finding):
    return yaml.safe_load(finding["help"].removeprefix("add this patch: "))


@pytest.mark.parametrize(
    ("name", "caller"),
    [
        ("first", "`EngineArgs.first`"),
        ("seed", "`LLM.__init__`"),
        ("renamed", "`EngineArgs.other_name`"),
        ("unset", "`EngineArgs.unset`"),
        ("flagged", "the flag `--flagged`"),
        ("switch", "the flag `--switch`"),
        ("fixed", "`LLM.__init__`"),
        ("keyed", "`LLM.__init__`"),
        ("deep", "`build`"),
        *((name, None) for name in ("copied", "fallback", "guarded", "internal", "untouched")),
    ],
)
def test_the_error_agrees_with_what_arrives_and_its_patch_ends_it(world, name, caller):
    patch = entry(f"config:Config.{name}", value=7)
    world.patch(patch)
    found = errors(world)
    assert (world.run(ARRIVALS % name).stdout == "[7, 7]\n") == (not found) == (caller is None)
    for finding in found:
        assert (finding["code"], finding["severity"]) == ("no-effect", "error") and caller in finding["message"]
        world.patch(patch, fix_of(finding))
        assert errors(world) == [] and world.run(ARRIVALS % name).stdout == "[7, 7]\n"


def test_edits_of_a_field_and_a_parameter_that_a_request_overrides(world):
    patches = [edit("params:Params", ("16", "256")), edit("params:cut", ("80", "wide"), using={"wide": ".mine:WIDE"})]
    world.patch(*patches, code="WIDE = 120")
    found = errors(world)
    assert [fix_of(finding)["target"].partition(":")[2] for finding in found] == ["Request.limit", "Request.width"]
    world.patch(*patches, *map(fix_of, found), code="WIDE = 120")
    assert errors(world) == [] and "computed: in `Chat.params`" in world.cli("check", "patches").stdout
    world.run("from vllm.entrypoints.api import *; assert serve(Request()) == (Params(256, 0.5), 120)")


WRAP = "def wrap(original):\n    return lambda self, *args, **kwargs: original(self, *args, **%s)"
SEED = entry("config:Config.seed", value=7)


@pytest.mark.parametrize(
    ("patches", "code", "count"),
    [
        ([entry("params:Params.heat", value=0.5)], "", 0),
        ([entry("params:Params.heat", "HEAT")], "HEAT = 0.7", 2),
        ([{**SEED, "ignore": ["no-effect"]}], "", 0),
        ([entry("config:Config.first", value=7), entry("engine.arg_utils:EngineArgs.first", value=7)], "", 0),
        ([SEED, edit("entrypoints.llm:LLM.__init__", ("seed=seed,", ""))], "", 0),
        ([SEED, edit("entrypoints.llm:LLM.__init__", ("fixed=1", "fixed=2"))], "", 1),
        ([SEED, entry("entrypoints.llm:LLM.__init__", "wrap", "wrap")], WRAP % "{'seed': 7, **kwargs}", 0),
        ([SEED, entry("entrypoints.llm:LLM.__init__", "wrap", "wrap")], WRAP % "kwargs", 1),
        ([entry("engine.arg_utils:EngineArgs.copied", value=7)], "", 1),
    ],
)
def test_other_ways_to_patch_the_caller(world, patches, code, count):
    world.patch(*patches, code=code)
    assert [finding["code"] for finding in errors(world)] == ["no-effect"] * count
