"""Many small upgrades in one run of `rebase --in-place`, and the toy code that they start from."""

import json
import re
from textwrap import dedent
from typing import NamedTuple

from tests.support.upgrade import NEW, OLD, set_up
from tests.support.world import World

PLAN = dedent("""\
    def plan(lengths, budget, log):
        ordered = sorted(lengths, reverse=True)
        limit = budget - len(ordered)
        chosen = [length for length in ordered if length <= limit]
        padding = sum(limit - length for length in chosen)
        log.append(("planned", len(chosen)))
        return chosen, padding
""")
POOL = dedent("""\
    class Pool:
        def __init__(self, block_count, block_size, device):
            self.block_size = block_size
            self.device = device
            self.free_blocks = list(range(block_count))
            self.owners = {}
            self.watermark = max(1, block_count // 10)

        def allocate(self, request_id, token_count):
            needed = -(-token_count // self.block_size)
            spare = len(self.free_blocks) - self.watermark
            taken = [self.free_blocks.pop() for _ in range(min(needed, spare))]
            self.owners.setdefault(request_id, []).extend(taken)
            return taken

        def release(self, request_id, keep_last):
            blocks = self.owners.pop(request_id, [])
            returned = blocks[:-1] if keep_last else blocks
            self.free_blocks.extend(reversed(returned))
            return len(returned)
""")
MY_PLAN, MY_POOL = PLAN.replace('"planned"', '"mine"'), POOL.replace("// 10", "// 20")
_DEFINED = re.compile(r"(?:def|class|for) ([A-Za-z]\w*)|\b([A-Za-z]\w*) = ")
_PARAMETERS = re.compile(r"def \w+\((.*)\)")


def edited(text, *pairs):
    """Each of `pairs` is a piece of the text, and what takes its place."""
    for piece, replacement in pairs:
        assert piece in text, piece
        text = text.replace(piece, replacement)
    return text


def before(piece, *lines):
    """A pair for `edited`, which adds lines above a statement in a function's body."""
    return f"    {piece}", "".join(f"    {line}\n" for line in lines) + f"    {piece}"


def as_modules(source, name):
    return source if isinstance(source, dict) else {name: source}


class Case(NamedTuple):
    """A text in place of a dict stands for the module `vllm.m`, or for `plug.a`."""

    old: str | dict[str, str]
    new: str | dict[str, str]
    plugin: str | dict[str, str]
    left: str = ""  # A part of the reason for what is left. Without one, nothing is.
    becomes: str | dict[str, str] | None = None  # The plugin's modules that change.


class Batch:
    """Each case's names get a suffix, so that no case's code is a copy of another's."""

    def __init__(self, folder, cases):
        self._world, self._cases = World(folder), cases
        self._suffixes = {name: f"_x{number}" for number, name in enumerate(cases)}
        old, new, plugin = {}, {}, {}
        for name, case in cases.items():
            for everything, modules in zip((old, new, plugin), _with_suffix(case, self._suffixes[name]), strict=True):
                everything.update(modules)
        set_up(self._world, old, new, {f"{name}.py": text for name, text in plugin.items()})
        command = ("rebase", "plug", "--in-place", "--based-on", OLD, "--to", NEW, "--format", "json")
        done = self._world.cli(*command, exits=int(any(case.left for case in cases.values())))
        self._findings = [one for one in json.loads(done.stdout)["findings"] if one["severity"] != "note"]

    def verify(self, name):
        case, suffix = self._cases[name], self._suffixes[name]
        expected = as_modules(case.plugin, "a") | as_modules(case.becomes or {}, "a")
        assert {one: self._world.read(f"plug/{one}{suffix}.py").replace(suffix, "") for one in expected} == expected
        own = [one for one in self._findings if one["file"].endswith(f"{suffix}.py")]
        reasons = "\n".join(f"{one['message']}; {one['help']}" for one in own).replace(suffix, "")
        assert case.left in reasons if case.left else not reasons, reasons


def _with_suffix(case, suffix):
    parts = as_modules(case.old, "m"), as_modules(case.new, "m"), as_modules(case.plugin, "a")
    everything = "\n".join(text for part in parts for text in part.values())
    names = {name for part in parts for name in part} | set(map("".join, _DEFINED.findall(everything)))
    names |= {name for one in _PARAMETERS.findall(everything) for name in re.findall(r"(?:^|, )\**(\w+)", one)}
    pattern = re.compile(rf"\b({'|'.join(names - {'self', 'cls'})})\b")
    return [{name + suffix: pattern.sub(rf"\1{suffix}", text) for name, text in part.items()} for part in parts]


def publish(world, *releases, **plugin):
    """As 0.1.0, 0.2.0 and so on."""
    for number, release in enumerate(releases, 1):
        world.publish(f"0.{number}.0", as_modules(release, "m"))
    world.write({"plug/__init__.py": "", **{f"plug/{name}.py": text for name, text in plugin.items()}})


def rebase(world, based_on, to, *options, exits=0):
    """What it prints. With no `based_on`, the lock file says."""
    baseline = ("--based-on", based_on) if based_on else ()
    return world.cli("rebase", "plug", "--in-place", *baseline, "--to", to, *options, exits=exits).stdout
