"""Merges that would parse and be wrong."""

from textwrap import dedent

import pytest

from tests.check.rules.test_copies import SCHEDULE
from tests.rebase.test_in_place import COMMAND, assert_reads, rebased

GROUP = dedent("""
    class Group:
        def __init__(self, sizes, device, pin_memory):
            self.tables = [dict(size=size, device=device, pin_memory=pin_memory) for size in sizes]

        def commit(self, count: int) -> None:
            for table in self.tables:
                table.commit(count)
""")
TABLE = dedent("""
    class Table:
        def commit(self, count: int) -> None:
            blocks = count * self.width + self.positions // self.size
            self.slots = self.table.ravel()[blocks] * self.size + self.positions % self.size
""")


def reasons(outcome):
    return " ".join(finding["help"] or "" for finding in outcome["findings"])


def test_a_removed_method_does_not_get_the_body_of_one_that_looks_like_it(world):
    new = GROUP.replace("commit", "clear_row").replace("count", "row")
    assert "`vllm.m:Group.clear_row` only looks like it" in reasons(rebased(world, GROUP, new, GROUP, exits=1))
    assert_reads(world, "a.py", GROUP)


def test_a_caller_is_left_with_its_callee(world):
    old = TABLE + GROUP
    new = old.replace("count: int", "count: int, start: int").replace("(count)", "(count, start)")
    plugin = old.replace("count * self.width", "count * self.padded_width")
    outcome = rebased(world, old, new.replace("count * self.width", "start + count * self.stride"), plugin, exits=1)
    assert "goes with that to `Table.commit`, which is not merged" in reasons(outcome)
    assert_reads(world, "a.py", plugin)


def test_merged_code_does_not_reach_a_base_in_place_of_upstreams_override(world):
    base = "class Base:\n    def config(self): ...\n"
    draft = dedent("""
        class Draft(Base):
            def load(self, loader, device):
                config = self.target.replace(quantization=None)
                with loader.tag("draft_model"):
                    return loader.get_model(config=config, prefix="draft_model", device=device)
    """)
    new = draft.replace("self.target.replace(quantization=None)", "self.config()") + "    def config(self): ...\n"
    plugin = "from vllm.m import Base\n" + draft.replace("Draft", "Mine")
    assert "where your class has only a base's" in reasons(rebased(world, base + draft, base + new, plugin, exits=1))
    assert_reads(world, "a.py", plugin)


def test_code_that_uses_a_new_kind_of_value_is_left_with_the_constructor_that_would_set_it(world):
    old = GROUP + "\n    def first(self, count):\n        return [table.rows[:count] for table in self.tables.copy()]\n"
    new = old.replace("[dict(size", "Tables(dict(size").replace("in sizes]", "in sizes)").replace(".copy()", ".gpu")
    plugin = old.replace("for size in sizes]", "for size in sizes if size]")
    outcome = rebased(world, old, new + "class Tables: ...\n", plugin, exits=1)
    assert "goes with that to `Group.__init__`" in reasons(outcome)
    assert_reads(world, "a.py", plugin)


def test_a_fake_keeps_the_parameters_of_its_operator(world):
    old = dedent("""
        def attend(query, key, value, lengths, longest):
            scores = query.matmul(key.transpose(-1, -2)) / lengths.clamp(max=longest)
            return scores.softmax(dim=-1).matmul(value)

        def attend_fake(query, key, value, lengths, longest):
            shape = (*query.shape[:-1], value.shape[-1])
            return query.new_empty(shape, dtype=value.dtype, device=value.device)
    """)
    new = old.replace("value, lengths", "value, scale, lengths").replace("/ lengths", "* scale / lengths")
    plugin = old.replace("/ lengths", "// lengths")
    assert "goes with that to `attend`" in reasons(rebased(world, old, new, plugin, exits=1))
    assert_reads(world, "a.py", plugin)


def test_an_inner_class_gets_its_own_changes_and_not_those_of_the_class_around_it(world):
    fields = "".join(f"        number_of_tokens_{number}: list[int]\n" for number in range(12))
    old = f"class Metadata:\n    class Chunk:\n{fields}\n    longest_query_length: int\n"
    new = old.replace("Metadata:", "Metadata(metaclass=type):") + "    workspace: int = 0\n"
    new = new.replace("Chunk:\n", "Chunk:\n        size: int\n")
    rebased(world, old, new, old)
    assert_reads(world, "a.py", new)


def test_the_copies_of_a_rewritten_class_are_one_cause(world):
    body = "".join(f"    def part_{n}(self, x{n}):\n        return [y{n} + {n} for y{n} in x{n}]\n" for n in range(20))
    new = f"class Group:\n    def __init__(self): ...\n    def commit(self): ...\n{body}"
    rebased(world, GROUP, new, GROUP, exits=1)
    output = world.cli(*COMMAND, exits=1).stdout
    assert "Left for you: 1 cause." in output and "(and 2 more in this file)" in output


def test_a_copied_class_does_not_claim_what_upstreams_now_supports(world):
    base, old = "class Base:\n    supports_reuse = False\n", GROUP.replace("Group:", "Group(Base):")
    new = old.replace("(Base):\n", "(Base):\n    supports_reuse: bool = True\n")
    plugin = "from vllm.m import Base\n" + old
    assert "the flag `supports_reuse`" in reasons(rebased(world, base + old, base + new, plugin, exits=1))
    assert_reads(world, "a.py", plugin)


def test_a_method_that_a_copied_class_gains_is_pointed_out(world):
    rebased(world, GROUP, GROUP + "\n    def layout(self):\n        return 'HND'\n", GROUP)
    world.write({"plug/a.py": GROUP})
    assert "plug/a.py: `Group`: `layout`" in world.cli(*COMMAND).stdout


@pytest.mark.parametrize("case", ["another class", "a move"])
def test_a_copy_with_a_part_of_the_change_is_not_taken_for_merged(world, case):
    old = "class Result: ...\nclass NewResult: ...\n" + SCHEDULE.replace("    return", "    self.clear()\n    return")
    old = old.replace("return scheduled", "return Result(), scheduled")
    new = old.replace("key=len", "key=len, reverse=True")
    head = "from vllm.m import Result\nclass Mine(Result): ...\n"
    begun = head + new.partition("NewResult: ...\n")[2].replace("key=len", "key=str")
    last_line = "    self.clear()\n"
    moved = new.replace(last_line, "").replace("    for ", last_line + "    for ")
    cases = {
        "another class": (new.replace("Result(),", "NewResult(),"), begun.replace("Result(),", "Mine(),")),
        "a move": (moved, begun.replace("    for ", last_line + "    for ")),
    }
    upstream, plugin = cases[case]
    outcome = rebased(world, old, upstream, plugin, exits=1)
    assert outcome["files"] == [] and [one["severity"] for one in outcome["findings"]] == ["warning"]


def test_a_rename_that_a_copy_has_begun_is_finished(world):
    new = SCHEDULE.replace("scheduled_requests", "chosen")
    rebased(world, SCHEDULE, new, SCHEDULE.replace("scheduled_requests =", "chosen ="))
    assert_reads(world, "a.py", new)
