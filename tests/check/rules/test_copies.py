"""Copies of vLLM's code, which nothing marks as such."""

from textwrap import indent

from tests.support.upgrade import check_as_marked

SCHEDULE = """\
def schedule(self, waiting_requests, token_budget):
    scheduled_requests = list(self.running_requests)
    for request in sorted(waiting_requests, key=len):
        if len(request) > token_budget or not request:
            break
        scheduled_requests.append(request.strip())
        token_budget = token_budget - len(request)
    return scheduled_requests, token_budget
"""
RANK = """\
def rank(candidate_scores, temperature_value):
    highest_score_so_far = max(candidate_scores)
    shifted = [score - highest_score_so_far for score in candidate_scores]
    weights = [2 ** (score / temperature_value) for score in shifted]
    return [weight / sum(weights) for weight in weights]
"""
CHANGED = SCHEDULE.replace("break", "continue")
STALE = "  # -> warning copy-stale"


def marked(code, name=None):
    heading, _, body = code.partition("\n")
    heading = f"def {name}({heading.partition('(')[2]}" if name else heading
    return f"{heading}{STALE}\n{body}"


def in_class(heading, code):
    return f"class {heading}:\n{indent(code, '    ')}"


def test_a_renamed_and_altered_copy_is_stale_when_its_original_changes(world):
    plugin = marked(SCHEDULE.replace("key=len", "key=hash"), "vendor_schedule") + RANK
    findings = check_as_marked(world, {"m": SCHEDULE, "n": RANK}, {"m": CHANGED, "n": RANK}, plugin)
    assert findings[0]["name"] == "vllm.m:schedule"
    assert "-            break\n+            continue\n" in findings[0]["diff"]


def test_comments_are_no_change_and_a_namesake_is_no_copy(world):
    unlike = "def schedule(self, waiting_requests, token_budget):\n    return [], 0\n"
    new = {"m": CHANGED, "n": RANK.replace("    shifted", "    # Shift.\n    shifted")}
    check_as_marked(world, {"m": SCHEDULE, "n": RANK}, new, unlike + RANK)


def test_an_overriding_method_is_followed_to_where_its_class_went(world):
    plugin = "from vllm.m import Scheduler\n" + in_class("Mine(Scheduler)", marked(SCHEDULE))
    old = {"m": in_class("Scheduler", SCHEDULE)}
    new = {"m": "from vllm.core import Scheduler", "core": in_class("Scheduler", CHANGED)}
    assert check_as_marked(world, old, new, plugin)[0]["name"] == "vllm.m:Scheduler.schedule"


def test_a_copied_class_lacks_what_its_original_has_gained(world):
    old = in_class("Scheduler", SCHEDULE)
    plugin = old.replace("Scheduler:", f"VendorScheduler:{STALE}")
    findings = check_as_marked(world, old, old + "    def reset(self):\n        self.running_requests = []\n", plugin)
    assert "+    def reset(self):" in findings[0]["diff"]


def test_a_forked_file(world):
    old = "LIMIT = 1\n" + SCHEDULE + RANK
    plugin = f"LIMIT = 1{STALE}\n" + marked(SCHEDULE) + RANK
    findings = check_as_marked(world, old, "LIMIT = 2\n" + CHANGED + RANK, plugin)
    assert [finding["name"] for finding in findings] == ["vllm.m", "vllm.m:schedule"]


def test_a_copy_that_has_the_change_already_is_not_stale(world):
    check_as_marked(world, SCHEDULE, CHANGED, CHANGED)


def test_an_altered_copy_is_stale_until_it_has_all_of_the_change(world):
    new = CHANGED.replace("    return", "    self.steps += 1\n    return")
    altered = new.replace("key=len", "key=hash")
    plugin = {"whole.py": altered, "half.py": marked(altered.replace("continue", "break"))}
    check_as_marked(world, SCHEDULE, new, plugin)
