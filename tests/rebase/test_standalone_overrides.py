"""An override that does not call `super()` gains a parameter, if it has no need to use it."""

import pytest

from tests.rebase.cases import Case

ABSTRACT = "raise NotImplementedError"
OWN = "return [str(core).upper() for core in range(3)]"


def method(heading, parameters, body):
    return f"class {heading}:\n    def step(self, {parameters}):\n        {body}\n"


def gains(parameters, *, body=OWN, upstreams=ABSTRACT, more="", left=""):
    caller = "def drive(worker: Worker):\n    worker.step(1, 2)\n"
    old, new = method("Worker", "batch", ABSTRACT), method("Worker", parameters, upstreams) + caller
    plugin, fixed = (
        f"from vllm.m import Worker\n{method('Chip(Worker)', one, body)}{more}" for one in ("batch", parameters)
    )
    return Case(old, new, plugin, left, None if left else fixed)


CASES = {
    "an optional one": gains("batch, stream=None"),
    "a required one": gains("batch, stream"),
    "one in front": gains("stream, batch"),
    "an optional one, and an own call": gains("batch, stream=None", more="Chip().step(1)\n"),
    "a required one, and an own call": gains(
        "batch, stream", more="Chip().step(1)\n", left="your own `Chip.step`: it requires `stream`"
    ),
    "one that upstream acts on": gains(
        "batch, dry_run=False", upstreams="return None if dry_run else batch", left="does not accept `dry_run`"
    ),
    "one that would hide a global": gains(
        "batch, scale=1", body="return batch * scale", more="scale = 7\n", left="does not accept `scale`"
    ),
    "one with the name of a variable": gains(
        "batch, rows=None", body="rows = [batch]\n        return rows", left="does not accept `rows`"
    ),
}
SUPER = "class Fast(Worker):\n    def step(self, batch):\n        ready = [row for row in batch if row is not None]\n"
SUPER += "        ready.sort(key=len, reverse=True)\n        return super().step(batch), len(ready), max(ready)\n"
MENDED = SUPER.replace("batch):", "batch, **options):").replace("step(batch)", "step(batch, stream=len(ready))")
CASES["an untouched copy, which is merged instead"] = Case(
    method("Worker", "batch", ABSTRACT) + SUPER,
    method("Worker", "batch, *, stream=None", ABSTRACT) + MENDED,
    "from vllm.m import Worker\n" + SUPER,
    becomes="from vllm.m import Worker\n" + MENDED,
)
CASES["one by keyword alone, beside one of its own by position"] = Case(
    method("Worker", "batch", "return batch"),
    method("Worker", "batch, *, steps=1", "return batch * steps"),
    "from vllm.m import Worker\n" + method("Chip(Worker)", "batch, scale=2", "return super().step(batch), scale"),
    left="does not accept `steps`",
)
STEPS = method("Worker", "batch", "return batch"), method("Worker", "batch, steps=1", "return batch * steps")
for name, (parameters, body) in {
    "one that only its fallback would get": ("batch", "return super().step(batch) if batch else []"),
    "one that an early result would lack": (
        "batch",
        "if batch:\n            return 0\n        return super().step(batch)",
    ),
    "one that would shift one of its own": ("batch, scale=2", "return super().step(batch), scale"),
}.items():
    plugin = "from vllm.m import Worker\n" + method("Chip(Worker)", parameters, body)
    CASES[name] = Case(*STEPS, plugin, left="does not accept `steps`")
NAMED, UNNAMED = (method("Worker", f"batch, {one}", "return batch") for one in ("dtype='half'", "**options"))
CASES["one that vLLM's now takes among others"] = Case(
    NAMED,
    UNNAMED,
    "from vllm.m import Worker\n" + method("Chip(Worker)", "batch, dtype='full'", "super().step(batch, dtype=dtype)"),
    left="further keywords",
)
CASES["one for which it has a value of its own"] = Case(
    UNNAMED,
    NAMED,
    "from vllm.m import Worker\n" + method("Chip(Worker)", "batch", "super().step(batch, dtype='full')"),
    left="does not accept `dtype`",
)
for name, call in {"one that it has already": "batch", "and passes on by position": "batch, stream"}.items():
    CASES[name] = Case(
        method("Worker", "batch", "return batch"),
        method("Worker", "batch, stream=None, steps=1", "return batch * steps"),
        "from vllm.m import Worker\n" + method("Chip(Worker)", "batch, stream=None", f"return super().step({call}), 1"),
        left="does not accept `steps`",
    )


@pytest.mark.parametrize("name", CASES)
def test_a_new_parameter(batch, name):
    batch.verify(name)
