"""`rebase --in-place` on a whole plugin."""

import json
from textwrap import dedent, indent

import yaml

from tests.check.code.test_copies import CHANGED, RANK, SCHEDULE, in_class
from tests.support.upgrade import NEW, OLD, result_of, set_up
from tests.support.world import entry

COMMAND = ("rebase", "plug", "--in-place", "--based-on", OLD, "--to", NEW)
PAD = "def pad(text, width):\n    filler = ' ' * (width - len(text))\n    return text + filler\n"
CUT = "def cut(text):\n    first, *rest = text.split()\n    return first.strip() + str(len(rest))\n"


def rebased(world, old, new, plugin, *options, exits=0):
    """The outcome. A second run must change nothing, and `check` must then know of no other error."""
    set_up(world, old, new, plugin)
    outcome = json.loads(world.cli(*COMMAND, *options, "--format", "json", exits=exits).stdout)
    written = world.snapshot("plug")
    world.python("-m", "mlu_patcher", *COMMAND)
    assert world.snapshot("plug") == written
    errors = [
        {(one["file"], one["line"]) for one in some if one["severity"] == "error"}
        for some in (result_of(world)["findings"], outcome["findings"])
    ]
    assert errors[0] <= errors[1]
    return outcome


def assert_reads(world, name, text):
    assert world.read(f"plug/{name}") == dedent(text).lstrip("\n")


def test_every_form_of_a_moved_name_is_followed(world):
    old = {
        "utils": PAD + CUT + "def stays(): ...\ndef gone(): ...",
        "ops.rank": RANK,
        "named": CUT.replace("cut", "trim"),
    }
    new = {
        "utils": "def stays(): ...",
        "text.padding": PAD,
        "text.cutting": CUT,
        "v1.rank": RANK,
        "named": CUT.replace("cut", "shorten"),
    }
    plugin = {
        "a.py": """
            from vllm.utils import (
                cut,  # Why.
                gone,
                pad as fill,
                stays,
            )
            from vllm.ops.rank import rank  # noqa
            from vllm.ops import rank as module
            from vllm.named import trim

            def later():
                from vllm.utils import pad
                return pad, cut, fill, stays, rank, module.rank, trim("a"), "vllm.utils.pad"
            PATH = 'vllm.utils:cut'

            try:
                from vllm.utils import pad as kept
            except ImportError:
                kept = None
        """,
        "b.py": """
            import vllm.ops.rank
            import vllm.utils as helpers

            vllm.ops.rank.rank([1], 1), helpers.pad("a", 1), helpers.stays()
            helpers.cut = print
            if vllm.__version__ == "0.1.0":
                helpers.pad("a", 1)
        """,
    }
    assert rebased(world, old, new, plugin)["findings"] == []
    assert_reads(
        world,
        "a.py",
        """
        # Why.
        from vllm.text.cutting import cut
        from vllm.utils import stays
        from vllm.text.padding import pad as fill
        from vllm.v1.rank import rank  # noqa
        from vllm.v1 import rank as module
        from vllm.named import shorten

        def later():
            from vllm.text.padding import pad
            return pad, cut, fill, stays, rank, module.rank, shorten("a"), "vllm.text.padding.pad"
        PATH = 'vllm.text.cutting:cut'

        try:
            from vllm.utils import pad as kept
        except ImportError:
            kept = None
        """,
    )
    assert_reads(
        world,
        "b.py",
        """
        import vllm.v1.rank
        import vllm.utils as helpers
        import vllm.text.padding
        import vllm.text.cutting

        vllm.v1.rank.rank([1], 1), vllm.text.padding.pad("a", 1), helpers.stays()
        vllm.text.cutting.cut = print
        if vllm.__version__ == "0.1.0":
            helpers.pad("a", 1)
        """,
    )


def test_a_function_that_is_only_alike_is_left_to_a_person(world):
    plugin = "from vllm.m import rank\nrank([1], 1)\n"
    new = RANK.replace("def rank", "def logits").replace("weight / sum", "weight - sum")
    outcome = rebased(world, RANK, new, plugin, exits=1)
    assert world.read("plug/a.py") == plugin
    assert [one["code"] for one in outcome["findings"]] == ["import-missing"]


def test_a_forked_file_gets_all_changes_and_the_imports_that_they_need(world):
    old = (
        "import os\nfrom vllm.old import legacy\n\nLIMIT = legacy(os)\n\n\n"
        + in_class("Scheduler", SCHEDULE)
        + "\n\n"
        + RANK
    )
    new_method = "\n    def reset(self):\n        torch.cuda.empty_cache(helper())\n"
    new = old.replace("legacy(os)", "os.cpu_count()").replace("from vllm.old import legacy", "import torch")
    new = new.replace("break", "continue").replace("token_budget\n\n\n", "token_budget\n" + new_method + "\n\n")
    new += "\n\ndef helper():\n    return LIMIT\n"
    own = ("key=len", "key=hash")
    outcome = rebased(world, {"m": old, "old": "legacy = 1"}, {"m": new, "old": "legacy = 1"}, old.replace(*own))
    assert world.read("plug/a.py") == new.replace(*own)
    assert [one["cuda"] for one in outcome["mended"] if one["cuda"]] == ["`torch.cuda.empty_cache`"]


def test_merges_that_would_break_their_surroundings_are_left(world):
    old = {"m": in_class("Scheduler", SCHEDULE), "n": RANK}
    new = {
        "m": old["m"].replace("        return", "        self.steps()\n        return"),
        "n": RANK.replace("temperature_value):", "bias, temperature_value):"),
    }
    new["m"] += "    def steps(self): ...\n"
    plugin = "class Mine:\n" + indent(
        SCHEDULE + "".join(f"def own_{n}(self, a, b):\n    return a + b * {n}\n" for n in range(20)), "    "
    )
    plugin += RANK + "rank([1], 2)\n"
    outcome = rebased(world, old, new, plugin, exits=1)
    assert world.read("plug/a.py") == plugin
    assert [one["help"] for one in outcome["findings"]] == [
        "upstream's new code uses `self.steps`, which your class lacks",
        "upstream has changed how it is called, and plug/a.py has a call of your own",
    ]


def test_a_conflict_is_left_or_marked(world):
    plugin = SCHEDULE.replace("break", "return None")
    outcome = rebased(world, SCHEDULE, CHANGED, plugin, exits=1)
    assert (world.read("plug/a.py"), outcome["files"]) == (plugin, [])
    world.cli(*COMMAND, "--markers", exits=1)
    marked = "<<<<<<< yours\n            return None\n=======\n            continue\n>>>>>>> upstream\n"
    assert world.read("plug/a.py") == plugin.replace("            return None\n", marked)


def test_only_certain_changes_of_signature_are_followed(world):
    old = """
        class Config:
            split_points: int = 1
            def total(self, size):
                return size + self.split_points
        def run(batch, eager=False):
            return batch if eager else None
        def stop(clear=True):
            return 1 if clear else 2
        class Layer:
            def __init__(self, size, media=None, prefix=""): ...
            def load(self, path): ...
            def save(self, path): ...
    """
    new = old.replace("split_points", "endpoints").replace("eager", "at_once").replace("clear=True", "defer=False")
    new = (
        new.replace("if clear", "if not defer")
        .replace("media=None, ", "")
        .replace("path)", "path, strict: bool = True)")
    )
    plugin = """
        from vllm.m import Config, Layer, run, stop

        class Inner(Layer):
            def __init__(self, size, media=None, prefix=""):
                super().__init__(size, media, prefix)
            def load(self, path):
                return super().load(path)

        class Own(Layer):
            def save(self, path):
                print("saving", self, "to", path)

        class Outer(Layer):
            def __init__(self, size, media: str | None = None, prefix=""):
                super().__init__(size, media=media, prefix=prefix)
                self.inner = Inner(size, media=media)

        def use(config: Config):
            stop(clear=False)
            return run(1, eager=True), config.split_points
    """
    outcome = rebased(world, old, new, plugin, exits=1)
    expected = (
        plugin.replace("split_points", "endpoints").replace("eager", "at_once").replace("(size, media, ", "(size, ")
    )
    for gone in ("media=None, ", "media: str | None = None, ", ", media=media"):
        expected = expected.replace(gone, "")
    expected = expected.replace("load(self, path)", "load(self, path, strict: bool = True)").replace(
        "load(path)", "load(path, strict=strict)"
    )
    assert_reads(world, "a.py", expected)
    assert [(one["code"], one["line"]) for one in outcome["findings"]] == [
        ("override-mismatch", 10),
        ("call-mismatch", 19),
    ]


def test_manifests_get_new_targets_guards_and_baselines_and_no_variants(world):
    manifest = f"""
        vllm: "=={OLD}"  # Ours.
        based_on: "{OLD}"
        patches:
          - target: vllm.m:schedule
            replacement: .code:schedule
          - target: vllm.utils:pad
            edits: [{{find: "' '", replace: "'.'"}}]
          - target: vllm.m:rank
            replacement: .code:rank
    """
    code = SCHEDULE.replace("key=len", "key=hash") + "def rank(candidate_scores, temperature_value): ...\n"
    old, new = {"m": SCHEDULE + RANK, "utils": PAD}, {"m": CHANGED + RANK.replace("2 **", "3 **"), "text": PAD}
    outcome = rebased(world, old, new, {"patches/set.yaml": manifest, "patches/code.py": code}, exits=1)
    assert [one["verdict"] for one in outcome["patches"]] == ["moved", "moved", "manual"]
    assert world.read("plug/patches/code.py") == code.replace("break", "continue")
    assert "# Ours." in world.read("plug/patches/set.yaml")
    statuses = [[one["status"] for one in world.check("plug/patches", "--vllm", version)] for version in (OLD, NEW)]
    assert statuses == [["skipped", "skipped", "ok"], ["ok", "ok", "skipped"]]
    written = yaml.safe_load(world.read("plug/patches/set.yaml"))
    assert (written["based_on"], written["patches"][2]["based_on"]) == (NEW, OLD)
    assert (written["patches"][1]["target"], written["patches"][1]["id"]) == ("vllm.text:pad", "vllm.utils:pad")


def test_without_a_baseline_only_the_code_of_patches_moves(world):
    set_up(world, {"m": SCHEDULE, "utils": PAD}, {"m": CHANGED, "text": PAD}, {})
    code = "from vllm.utils import pad\n" + SCHEDULE.replace("key=len", "key=pad")
    world.patch(entry("m:schedule", "schedule", vllm=f"<{NEW}", based_on=OLD), code=code)
    world.write({"patches/other.py": "from vllm.utils import pad\n"})
    world.cli("rebase", "patches", "--in-place", "--to", NEW)
    assert world.read("patches/mine.py") == code.replace("utils", "text").replace("break", "continue")
    assert world.read("patches/other.py") == "from vllm.utils import pad\n"
    assert [one["status"] for one in world.check("patches", "--vllm", NEW)] == ["ok"]


def test_the_summary_comes_first_and_the_diff_on_request(world):
    set_up(
        world,
        {"utils": PAD, "m": "def run(a): ..."},
        {"text": PAD, "m": "def run(a, b): ..."},
        "from vllm.m import run\nfrom vllm.utils import pad\nrun(pad)\n",
    )
    before = world.snapshot("plug")
    shown = world.cli(*COMMAND, "--dry-run", exits=1).stdout
    assert world.snapshot("plug") == before
    assert shown.startswith(f"Rebased to vLLM {NEW}. Without --dry-run, this would change 1 file.\n")
    assert shown.index("it requires `b`") < shown.index("+from vllm.text import pad")
    description = world.cli(*COMMAND, "--format", "markdown", exits=1).stdout
    assert "- [ ] **error** `call-mismatch`" in description
    assert "- `vllm.utils:pad` is now `vllm.text:pad`" in description
    assert "+from" not in description
    assert "--in-place" in world.cli("rebase", "plug", "--based-on", OLD, "--to", NEW, exits=2).stderr


def test_half_of_a_change_is_never_merged(world):
    step = RANK.replace("rank(", "step(self, ")
    old = {
        "m": in_class("Scheduler", SCHEDULE + step),
        "n": SCHEDULE.replace("request", "job"),
        "o": RANK.replace("score", "vote"),
    }
    counting = ("        return scheduled", "        self.count_step()\n        return scheduled")
    new = {
        "m": old["m"]
        .replace(*counting)
        .replace("break", "continue")
        .replace("        return [w", "        self.count_step()\n        return [w")
        + "    def count_step(self): ...\n",
        "n": old["n"]
        .replace("job.strip()", "job.strip(), 1")
        .replace("    return", "    token_budget = 0\n    return"),
        "o": old["o"].replace("shifted", "moved"),
    }
    plugin = {
        "with_a_conflict.py": "from vllm.m import Scheduler\n"
        + in_class("Mine(Scheduler)", SCHEDULE.replace("break", "return") + step),
        "without_a_part.py": old["n"].replace("        scheduled_jobs.append(job.strip())\n", ""),
        "with_a_variable.py": old["o"].replace("    weights =", "    shifted = shifted[:8]\n    weights ="),
    }
    outcome = rebased(world, old, new, plugin, exits=1)
    assert outcome["files"] == []
    reasons = " ".join(one["help"] for one in outcome["findings"])
    assert "upstream's change to `count_step` goes with that to `schedule`" in reasons
    assert "is in code that your copy has dropped" in reasons
    assert "what `shifted` holds" in reasons


def test_a_parameter_stays_while_the_plugin_passes_it_by_position(world):
    old = "class Layer:\n    def __init__(self, size, media=1, prefix=2): ...\n"
    plugin = """
        from vllm.m import Layer

        class Mine(Layer):
            def __init__(self, size, media=1, prefix=2):
                super().__init__(size, media=media, prefix=prefix)

        Mine(0, 5)
    """
    assert rebased(world, old, old.replace("media=1, ", ""), plugin, exits=1)["files"] == []


def test_variants_layers_and_needs_keep_their_meaning(world):
    manifest = f"""
        based_on: "{OLD}"
        patches:
          - {{target: "vllm.m:s", id: turns, vllm: "<{OLD}", replacement: ".code:old"}}
          - {{target: "vllm.m:s", id: turns, vllm: "=={OLD}", replacement: ".code:old"}}
          - {{target: "vllm.m:t", vllm: "<{OLD}", replacement: ".code:old"}}
          - {{target: "vllm.m:pad", replacement: ".code:old"}}
          - {{target: "vllm.m:pad", replacement: ".code:around", action: wrap}}
          - {{target: "vllm.m:gone", id: stuck, vllm: "=={OLD}", replacement: ".code:old"}}
          - {{target: "vllm.m:u", needs: [stuck], vllm: "=={OLD}", replacement: ".code:old"}}
    """
    same = "def s(): ...\ndef t(): ...\ndef u(): ...\n"
    files = {"set.yaml": manifest, "code.py": "def old(*args, **kwargs): ...\ndef around(original): return original\n"}
    outcome = rebased(world, same + PAD + "def gone(): ...", {"m": same, "text": PAD}, files, exits=1)
    assert [one["verdict"] for one in outcome["patches"]] == ["moved", "moved", "moved", "manual", "manual"]
    statuses = [one["status"] for one in world.check("plug", "--vllm", NEW)]
    assert statuses == ["skipped", "ok", "skipped", "ok", "ok", "skipped", "skipped"]


def test_upstreams_new_names_never_meet_the_copys_own_variables(world):
    new = SCHEDULE.replace("    return", "    limit = len(json.dumps(token_budget))\n    return")
    plugin = {
        f"{name}_user.py": SCHEDULE.replace("token_budget):", f"token_budget, {name}=1):") for name in ("limit", "json")
    }
    outcome = rebased(world, SCHEDULE, "import json\n" + new, plugin, exits=1)
    assert outcome["files"] == []
    assert all("a variable of your own" in one["help"] for one in outcome["findings"])
