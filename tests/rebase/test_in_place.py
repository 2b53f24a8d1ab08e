"""`rebase --in-place` on a whole plugin."""

import json
from textwrap import dedent, indent

import yaml

from tests.check.rules.test_copies import CHANGED, RANK, SCHEDULE, in_class
from tests.support.upgrade import NEW, OLD, result_of, set_up, unlisted
from tests.support.world import entry

COMMAND = ("rebase", "plug", "--in-place", "--based-on", OLD, "--to", NEW)
PAD = "def pad(text, width):\n    filler = ' ' * (width - len(text))\n    return text + filler\n"
CUT = "def cut(text):\n    first, *rest = text.split()\n    return first.strip() + str(len(rest))\n"


def rebased(world, old, new, plugin, *options, exits=0):
    """The outcome. A second run must change nothing, and `check` must then report nothing else."""
    set_up(world, old, new, plugin)
    outcome = json.loads(world.cli(*COMMAND, *options, "--format", "json", exits=exits).stdout)
    written = world.snapshot("plug")
    world.cli(*COMMAND, exits=exits)
    assert world.snapshot("plug") == written
    assert unlisted(result_of(world)["findings"], outcome) == set()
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
    (optional,) = rebased(world, old, new, plugin)["findings"]
    assert "your `try` hides that" in optional["message"]
    assert_reads(
        world,
        "a.py",
        """
        from vllm.text.cutting import (
            cut,  # Why.
        )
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
        "after merging, your `Mine` has no `steps`",
        f"upstream has changed what it takes, and plug/a.py:{plugin.count(chr(10))} has a call of your own",
    ]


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
    assert_reads(world, "a.py", expected.replace("save(self, path)", "save(self, path, strict: bool = True)"))
    assert [(one["code"], one["line"]) for one in outcome["findings"]] == [("call-mismatch", 19)]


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
    assert "off until you run `rebase` again" in outcome["patches"][2]["detail"]
    assert world.read("plug/patches/code.py") == code.replace("break", "continue")
    assert "# Ours." in world.read("plug/patches/set.yaml")
    statuses = [[one["status"] for one in world.check("plug/patches", "--vllm", version)] for version in (OLD, NEW)]
    assert statuses == [["skipped", "skipped", "ok"], ["ok", "ok", "skipped"]]
    written = yaml.safe_load(world.read("plug/patches/set.yaml"))
    assert (written["based_on"], written["patches"][2]["based_on"]) == (NEW, OLD)
    assert (written["patches"][1]["target"], written["patches"][1]["id"]) == ("vllm.text:pad", "vllm.utils:pad")
    assert "vllm.m:rank" in world.read("plug/patches/set.yaml").split("\n")[outcome["patches"][2]["line"] - 1]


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
        .replace("job.strip()", "job.strip(), self.width")
        .replace("    return", "    self.width = 0\n    return"),
        "o": old["o"]
        .replace("shifted = [vote - highest_vote_so_far", "moved = [abs(vote)")
        .replace("shifted", "moved"),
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
    assert "upstream's change goes with that to `Mine.schedule`" in reasons
    assert "is in code that you have dropped" in reasons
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
    reasons = {one["file"]: one["help"] for one in outcome["findings"]}
    assert "sets `limit`, which is a variable of your own" in reasons["plug/limit_user.py"]
    assert "reads `json.dumps`, which your copy does not set as upstream does" in reasons["plug/json_user.py"]


def test_a_mere_name_is_no_conflict(world):
    def using(name, line):
        return SCHEDULE.replace("request", name).replace("    return", f"    {line}\n    return")

    batch = "class Batch:\n    def __init__(self, size, padded=False): ...\n"
    old = {
        "renamed": RANK,
        "device": "import torch\n" + using("job", "torch.cuda.synchronize(token_budget)"),
        "callee": batch + using("item", "self.batch = Batch(token_budget)"),
        "unknown": "import ops\n" + using("task", "self.batch = ops.run(token_budget)"),
    }
    new = {
        "renamed": RANK.replace("shifted", "moved").replace("2 **", "3 **"),
        "device": old["device"].replace("cuda", "accelerator").replace("break", "continue"),
        "callee": old["callee"].replace("Batch(token_budget)", "Batch(token_budget, padded=True)"),
        "unknown": old["unknown"].replace("run(token_budget)", "run(token_budget, 1)"),
    }
    own_batch = "from vllm.callee import Batch\nclass Mine(Batch): ...\n"
    plugin = {
        "renamed.py": RANK.replace("    weights =", "    shifted = shifted[:8]\n    weights ="),
        "device.py": old["device"].replace("cuda", "mlu"),
        "callee.py": own_batch + using("item", "self.batch = Mine(token_budget)"),
        "unknown.py": old["unknown"].replace("ops", "vendor"),
    }
    outcome = rebased(world, old, new, plugin, exits=1)
    assert world.read("plug/renamed.py") == plugin["renamed.py"].replace("2 **", "3 **")
    assert world.read("plug/device.py") == plugin["device.py"].replace("break", "continue")
    assert "Mine(token_budget, padded=True)" in world.read("plug/callee.py")
    assert [one["file"] for one in outcome["findings"] if one["severity"] != "note"] == ["plug/unknown.py"]
    assert "`torch.accelerator.synchronize` is in a part that you have" in world.cli(*COMMAND, exits=1).stdout


def test_a_second_run_knows_a_merge_that_was_made_with_the_copys_own_names(world):
    batch = "class Batch:\n    def __init__(self, *owner, size): ...\n"
    old = SCHEDULE.replace("    return", "    self.batch = Batch(size=token_budget + 1)\n    return")
    new = old.replace("Batch(size", "Batch(self, size")
    plugin = "from vllm.m import Batch\nclass Mine(Batch): ...\n" + old.replace("Batch(", "Mine(").replace(" + 1", "")
    assert rebased(world, batch + old, batch + new, plugin)["files"] == ["plug/a.py"]
    assert "Mine(self, size=token_budget)" in world.read("plug/a.py")


def test_a_copy_gains_a_parameter_if_the_plugins_calls_mean_the_same(world):
    new = RANK.replace("scores, temp", "scores, floor=0, temp").replace("_value):", "_value=1):")
    new = new.replace("max(candidate_scores)", "max(*candidate_scores, floor)")
    plugin = {
        "by_name.py": RANK + "rank([1], temperature_value=2)\n",
        "by_position.py": RANK.replace("def rank", "def order") + "order([1], 2)\n",
    }
    assert rebased(world, RANK, new, plugin, exits=1)["files"] == ["plug/by_name.py"]


def test_an_edit_that_needs_another_modules_patch_and_a_constant_follow_their_targets(world):
    manifest = f"""
        based_on: "{OLD}"
        patches:
          - {{target: "vllm.m:LIMIT", id: limit, value: 4}}
          - {{target: "vllm.utils:pad", needs: [limit], edits: [{{find: "' '", replace: "'.'"}}]}}
    """
    old, new = {"m": "LIMIT = 8\n", "utils": PAD}, {"m": "", "limits": "LIMIT = 8\n", "text": PAD}
    rebased(world, old, new, {"set.yaml": manifest})
    targets = [one["target"] for one in yaml.safe_load(world.read("plug/set.yaml"))["patches"]]
    assert targets == ["vllm.limits:LIMIT", "vllm.text:pad"]


def test_the_plugins_indentation_comments_and_properties_survive(world):
    pool = """
        class Pool:
            @property
            def size(self):
                total_blocks = sum(len(group) for group in self.groups if group)
                return total_blocks - self.reserved_for_requests - self.reserved_for_cache
            @size.setter
            def size(self, value):
                self.groups = [list(range(value)) for _ in range(self.number_of_groups)]
                self.reserved_for_requests = self.reserved_for_cache = value // 10
    """
    changed = pool.replace("return total", "return 1 + total").replace("range(value)", "range(1, value)")
    longer = SCHEDULE.replace("    return", "    if token_budget:\n        print(token_budget)\n    return")
    old = {"m": SCHEDULE, "pool": pool, "utils": PAD + CUT}
    new = {"m": longer, "pool": changed, "utils": CUT, "text": PAD}
    imports = "from vllm.utils import (\n    cut,  # noqa: F401\n    # For the table.\n    pad,\n)\n"
    own = pool.replace("// 10", "// 20")
    rebased(world, old, new, {"tabs.py": SCHEDULE.replace("    ", "\t"), "pool.py": own, "names.py": imports})
    assert world.read("plug/tabs.py") == longer.replace("    ", "\t")
    assert_reads(world, "pool.py", changed.replace("// 10", "// 20").rstrip(" "))
    assert world.read("plug/names.py") == imports.replace("    # For", ")\nfrom vllm.text import (\n    # For")


def test_the_plugins_calls_of_its_override_follow_it_or_are_listed(world):
    old = """
        class Config: ...
        class Layer:
            def __init__(self, name, config: Config = None): ...
            def run(self, tokens, size=1):
                return tokens * size + 1
    """
    plugin = """
        from vllm.m import Config, Layer
        class Mine(Layer):
            def __init__(self, name, config: Config = None):
                super().__init__(name, config)
            def run(self, tokens, size=1):
                return self.run(tokens[1:], size=2) if size else 0
        def use(layers):
            return layers[0]("", config=None)
    """
    lost = ", config: Config = None"
    new = old.replace("size", "count").replace(lost, "")
    outcome = rebased(world, old, new, plugin)
    mended = plugin.replace("size", "count").replace(lost, "")
    assert_reads(world, "a.py", mended.replace(", config)", ")").replace("Config, ", "").rstrip(" "))
    assert [(one["line"], one["message"]) for one in outcome["findings"]] == [
        (8, "this may be a call of your `Mine.__init__`, which no longer takes `config`")
    ]


def test_a_manifests_other_names_in_vllm_follow_or_are_listed(world):
    manifest = f"""
        vllm: "=={OLD}"
        based_on: "{OLD}"
        patches:
          - target: vllm.m:first
            using:
              fill: vllm.utils:pad  # Why.
              stays: vllm.utils:stays
            edits: [{{find: text.strip(), replace: "fill(text, stays())"}}]
          - target: vllm.m:second
            replacement: vllm.utils:pad
          - target: vllm.m:third
            using: {{helpers: vllm.utils}}
            edits: [{{find: text.strip(), replace: "helpers.pad(text, helpers.stays())"}}]
          - target: vllm.m:pad
            scope: module
            replacement: .code:pad
    """
    users = "".join(f"def {name}(text, width):\n    return text.strip()\n" for name in ("first", "second", "third"))
    stays = "def stays(): return 3\n"
    old, new = (
        {"m": "from vllm.utils import pad\n" + users, "utils": PAD + stays},
        {"m": users, "utils": stays, "text": PAD},
    )
    files = {"patches/set.yaml": manifest, "patches/code.py": "def pad(text, width): return 'mine'"}
    set_up(world, old, new, files)
    variants = json.loads(world.cli("rebase", "plug/patches", "--to", NEW, "--format", "json", exits=1).stdout)
    assert [one["verdict"] for one in variants["patches"][2:]] == ["manual", "manual"]

    outcome = rebased(world, old, new, files, exits=1)
    assert [one["verdict"] for one in outcome["patches"]] == ["moved", "moved", "manual", "manual"]
    assert "the new code uses `vllm.utils:pad`" in outcome["patches"][2]["detail"]
    assert "# Why." in world.read("plug/patches/set.yaml")
    world.install(new, NEW)
    script = (
        "from vllm import m, text\nassert [m.first('a', 0), m.second('a', 2), text.pad('a', 2)] == ['a  ', 'a ', 'a ']"
    )
    world.run(script, MLU_PATCHER_PATH="plug/patches")


def test_a_renamed_member_is_not_renamed_in_a_comment_or_a_sentence(world):
    old = "class B:\n    def step(self):\n        return self.x + 1\n    def run(self):\n        return self.step()\n"
    plugin = (
        "from vllm.m import B\nclass C(B):\n    def step(self):\n        return 'in self.step now'  # self.step\n"
        "    def twice(self):\n        return f'{self.step()}'\n"
    )
    set_up(world, old, old.replace("step", "advance"), plugin)
    world.cli("rebase", "plug", "--in-place", "--based-on", OLD, "--to", NEW)
    assert world.read("plug/a.py") == plugin.replace("step(", "advance(")


def test_a_member_that_a_string_may_name_is_left_to_a_person(world):
    old = "class B:\n    def step(self):\n        return self.x + 1\n    def run(self):\n        return self.step()\n"
    plugin = "from vllm.m import B\nclass C(B):\n    def step(self):\n        return TIMES['self.step']\n"
    set_up(world, old, old.replace("step", "advance"), plugin)
    assert "override-orphaned" in world.cli("rebase", "plug", "--in-place", "--based-on", OLD, "--to", NEW).stdout
    assert world.read("plug/a.py") == plugin
