"""Merges that would change what the plugin's other code computes."""

from textwrap import dedent

import pytest

from tests.rebase.cases import MY_PLAN, MY_POOL, PLAN, POOL, Case, before, edited, publish, rebase
from tests.rebase.test_verification import CALLABLE, LOOKAHEAD, REQUIRED, beside_a_pool
from tests.rebase.test_whole_changes import AS_A_SET, BASE, COUNTED, FREED, IN_BYTES, RELEASE, SIZED, WASTE, chip

GO = "def go():\n    return plan([1], 5, [])[1]\n"
SUB = "class Chip(Pool):\n    def release(self, request_id, keep_last):\n        return 0\n"
KEEPS = ("class Pool:", "class Pool:\n    keeps = False"), ("if keep_last", "if keep_last or self.keeps")
NO_ARGUMENTS = ("release(self, request_id, keep_last):", "release(self):\n        request_id = keep_last = None")
FIELDS = ("query_lens", "seq_lens", "slot_mapping", "block_table", "context_lens", "positions")
META = "from dataclasses import dataclass\n@dataclass\nclass Meta:\n" + "".join(
    f"    {one}: list[int]\n" for one in FIELDS
)
OWN_METHODS = "".join(
    f"    def own{n}(self, a{n}, b):\n        return [x{n} * y for x{n} in range(a{n}) for y in range(b)]\n"
    for n in range(5)
)
USES_POOL = before("return", "padding = Pool(budget, 1, 'cpu').watermark")
LOGGED = '    log.append(("planned", len(chosen)))\n'
HOOKED = "class Base:\n    def layout(self): ...\n"
OTHER_CODE = "class Own:\n" + OWN_METHODS * 3
RUNNER = edited(PLAN, before("return", "log.append(log[0].parts.cache(1, budget))"))
SYNCHRONIZES = before("return", "torch.cuda.synchronize()")
BASES = "class Sized: ...\nclass Shared: ...\nclass Pinned: ...\n"
REGISTER = "def register(name): return lambda cls: cls\n"
WITH_A_PROFILER = "import torch\n" + edited(POOL, ("self.device = device", "self.profiler = torch.profiler(device)"))
REPORTS = before("    return len", "    self.profiler.report()")
TIMER = "class Timer:\n    def __init__(self, device): ...\n"
KERNEL = "def fill(state, row, column):\n    state[row][column] = 1\n"
OWN_KERNEL = "def fill(tiles, *at):\n    tiles[at[0]].insert(at[1], True)\n"
LAUNCHER = dedent("""\
    def launch(rows, columns, positions):
        state = [[0] * columns for _ in range(rows)]
        for position in sorted(positions, key=abs):
            fill(state, *divmod(position % (rows * columns), columns))
        return sum(map(sum, state)) / max(1, len(positions))
""")
TRANSPOSED = ("columns for _ in range(rows)", "rows for _ in range(columns)")
SIZES = "class Base:\n    def sizes(self):\n        return []\n"
LISTS_SIZES = "    def sizes(self):\n        return [32, 64, 128]\n\n"
ASKS = "def has_gemm():\n    return current_platform.is_cuda()\n"
FOR_GEMM = before("return", "if has_gemm():", "    chosen.reverse()")
MAKER = dedent("""\
    def make(memory, layers, devices):
        count = sum(memory // layer.page_bytes for layer in layers if layer.has_cache)
        pools = [Pool(count, 16, device) for device in sorted(devices, key=str)]
        return dict(zip(devices, pools, strict=True))
""")
CLEARS = "\n    def reset(self):\n        self.owners.clear()\n        self.watermark = 1\n"
STARTS = "def connect(log): ...\ndef start(log):\n    log.clear()\n"
MAPPED = "class Base:\n    def __init__(self):\n        self.mapping = {}\n"
LOOKS_UP = "    def look_up(self):\n        return len(self.mapping)\n"
CALLS_ITS_BASE = before("    self.block_size =", "    super().__init__()")


def subclass(method, *lines):
    return f"class Chip(Pool):\n    def {method}(self):\n" + "".join(f"        {line}\n" for line in lines)


def skipping_a_constructor(base, result, left=""):
    """The plugin's `Pool` does not call its base's, and upstream's `release` gets this result."""
    mine = "from vllm.m import Base\n" + edited(POOL, ("Pool:", "Pool(Base):"))
    old = base + edited(POOL, CALLS_ITS_BASE, ("Pool:", "Pool(Base):"))
    change = "return len(returned)", f"count = {result}\n        return count"
    return Case(old, edited(old, change), mine, left, None if left else edited(mine, change))


CASES = {
    "import cycle": Case(
        {"m": PLAN, "k": POOL},
        {"m": "from vllm.k import Pool\n" + edited(PLAN, before("return", "log.append(Pool(1, 1, 1))")), "k": POOL},
        {
            "a": MY_PLAN + "def late():\n    from plug.b import Pool\n    return Pool\n",
            "b": "from plug.a import plan\nFIT = plan\n" + MY_POOL,
        },
        left="you have your own `Pool` in plug/b.py",
    ),
    "dict result": Case(
        PLAN,
        edited(PLAN, ("chosen, padding", "{'chosen': chosen, 'padding': padding}")),
        MY_PLAN + GO,
        left="has changed what it returns",
    ),
    "own write": Case(
        POOL,
        edited(POOL, ("self.owners", "self.blocks_of")),
        beside_a_pool(subclass("go", "self.owners = {1: [1]}", "return self.release(1, False)")),
        left="own lines of `Chip.go` set it",
    ),
    "own override": Case(
        POOL,
        edited(
            POOL,
            ("keep_last):", "keep_last, eager=False):"),
            before("    needed =", "    self.release(request_id, False, eager=True)"),
        ),
        beside_a_pool(SUB),
        left="your `Chip` overrides it",
    ),
    **{
        f"a call of {what}": Case(
            edited(POOL, CALLABLE),
            edited(POOL, CALLABLE, *LOOKAHEAD),
            beside_a_pool(code, edited(MY_POOL, CALLABLE)),
            left="it requires `lookahead`",
        )
        for what, code in {
            "self": "class Chip(Pool):\n    def go(self):\n        return self(1, 5)\n",
            "a global": "POOL = Pool(20, 4, 'cpu')\ndef go():\n    return POOL(1, 5)\n",
        }.items()
    },
    "partial": Case(
        PLAN,
        edited(PLAN, *REQUIRED),
        MY_PLAN + "from functools import partial\ngo = partial(plan, [1], 5)\n",
        left="passes it on",
    ),
    "early return": Case(
        PLAN,
        edited(PLAN, before("padding =", "if len(chosen) == 1:", "    return chosen, 0")),
        edited(PLAN, before("return", "chosen = tuple(chosen)")),
        left="would skip your own",
    ),
    "two files": Case(
        {"m": PLAN, "n": "from vllm.m import plan\n" + WASTE},
        {
            "m": edited(PLAN, ("chosen, padding", "chosen, padding / budget")),
            "n": "from vllm.m import plan\n" + edited(WASTE, ("budget * len", "len")),
        },
        {
            "a": "import vllm\nfrom plug.b import plan\n" + WASTE,
            "b": edited(PLAN, ("chosen, padding", "chosen, padding + 1")),
        },
        left="goes with that to `plan` in plug/b.py",
    ),
    "own constructor": Case(
        POOL,
        edited(POOL, *AS_A_SET),
        "from vllm.m import Pool\n" + subclass("__init__", "self.owners = {}", "self.free_blocks = [7, 8]") + RELEASE,
        left="own lines of `Chip.__init__` set it",
    ),
    "another base": Case(
        BASE + SIZED,
        BASE + "class ByteBase(Base):\n    wants_bytes = True\n" + edited(SIZED, ("(Base)", "(ByteBase)"), IN_BYTES),
        chip("Base") + OWN_METHODS,
        left="now sets the flag `wants_bytes`",
    ),
    "setting in a constructor": Case(
        edited(POOL, *KEEPS),
        edited(POOL, KEEPS[0], ("if keep_last", "if keep_last or self.device == 'k'")),
        beside_a_pool(
            subclass("__init__", "super().__init__(20, 4, 'x')", "self.keeps = True"),
            edited(MY_POOL, *KEEPS),
        ),
        left="no longer reads `keeps`",
    ),
    "own override's result": Case(
        POOL,
        edited(
            POOL,
            ("len(returned)", "len(returned), blocks"),
            before("    needed =", "    _, had = self.release(request_id, False)"),
        ),
        beside_a_pool(SUB),
        left="what it returns, and your `Chip` overrides it",
    ),
    "field before an own one": Case(
        META,
        META + "    causal: int = 1\n",
        META + "    core: int = 0\ndef go():\n    return Meta(1, 2, 3, 4, 5, 6, 7)\n",
        left="passes them by position",
    ),
    "field in the middle": Case(
        META,
        edited(META, before("slot_mapping", "starts: list[int]")),
        META + "    core: int = 0\ndef go():\n    return Meta(1, 2, 3, 4, 5, 6, 7)\n",
        left="passes them by position",
    ),
    "default before a subclass's field": Case(
        META,
        META + "    causal: int = 1\n",
        META + "@dataclass\nclass Chip(Meta):\n    core: int\n",
        left="one of your `Chip`, after it, has none",
    ),
    "property": Case(
        edited(POOL, NO_ARGUMENTS),
        edited(POOL, NO_ARGUMENTS, before("def release", "@property")),
        edited(MY_POOL, NO_ARGUMENTS) + "def go():\n    pool = Pool(20, 4, 'cpu')\n    return pool.release()\n",
        left="has changed what it returns",
    ),
    "async": Case(PLAN, "async " + PLAN, MY_PLAN + GO, left="has changed what it returns"),
    "rescaled parameter": Case(
        PLAN,
        edited(PLAN, ("budget, log", "budget_kb, log"), ("budget -", "budget_kb * 1024 -")),
        MY_PLAN + GO,
        left="has changed what it takes",
    ),
    "dotted twin": Case(
        {"m": PLAN, "k": POOL},
        {"m": "from vllm import k\n" + edited(PLAN, USES_POOL, ("Pool(", "k.Pool(")), "k": POOL},
        {"a": "from plug.b import SPARE\n" + MY_PLAN + "KEPT = SPARE\n", "b": "SPARE = 1\n" + MY_POOL},
        left="vLLM's `k.Pool`",
    ),
    "swap across an own line": Case(
        PLAN,
        edited(PLAN, (LOGGED, ""), ("    padding =", LOGGED + "    padding =")),
        edited(PLAN, before("log.append", "chosen = chosen[:1]")),
        left="would give `chosen` to other code",
    ),
    "new default": Case(
        edited(PLAN, ("budget, log", "log, budget=20")),
        edited(PLAN, ("budget, log", "log, budget=None"), ("budget -", "(budget or 20) -")),
        edited(PLAN, ("budget, log", "log, budget=20"), before("return", "log.append(budget + 1)")),
        left="changed what `budget` holds",
    ),
    "property over a setting": Case(
        POOL,
        edited(
            POOL,
            (
                "        self.watermark = max(1, block_count // 10)\n",
                "\n    @property\n    def watermark(self):\n        return 2\n",
            ),
        ),
        POOL + subclass("__init__", "super().__init__(20, 4, 'x')", "self.watermark = 0"),
        left="may not allow",
    ),
    "slots": Case(
        POOL,
        edited(
            POOL, before("def __init__", "__slots__ = ('block_size', 'device', 'free_blocks', 'owners', 'watermark')")
        ),
        edited(POOL, before("    self.owners = {}", "    self.core = 0")),
        left="may not allow",
    ),
    "frozen": Case(
        META,
        edited(META, ("@dataclass", "@dataclass(frozen=True)")),
        META + "    core: int = 0\ndef go():\n    meta = Meta(1, 2, 3, 4, 5, 6)\n    meta.core = 3\n",
        left="acts at import",
    ),
    "setting from outside": Case(
        edited(POOL, *KEEPS),
        edited(POOL, ("if keep_last", "if keep_last or self.device == 'k'")),
        beside_a_pool(
            "def go():\n    pool = Pool(20, 4, 'x')\n    pool.keeps = True\n",
            edited(MY_POOL, *KEEPS),
        ),
        left="sets an attribute of that name",
    ),
    "an own method that upstream has changed along with its call": Case(
        POOL,
        edited(
            POOL, before("    needed =", "    self.release(request_id, None)"), ("if keep_last", "if keep_last is True")
        ),
        "from vllm.m import Pool\n" + SUB + POOL[POOL.index("    def allocate") : POOL.index("    def release")],
        left="you have your own `release`",
    ),
    "an attribute that is named in a string": Case(
        {"m": POOL, "n": PLAN},
        {
            "m": edited(POOL, ("// 10", "// 5"), before("    self.owners = {}", "    self.new_weight += 1")),
            "n": edited(PLAN, before("return", "log.append('pool.new_weight')")),
        },
        {"a": MY_POOL, "b": MY_PLAN},
        left="goes with that to `Pool.__init__` in plug/a.py",
    ),
    "a hook that vLLM would call": Case(
        HOOKED + edited(POOL, ("Pool:", "Pool(Base):")),
        HOOKED + edited(POOL, ("Pool:", "Pool(Base):\n    def layout(self):\n        return 'HND'\n")),
        "from vllm.m import Base\n" + edited(MY_POOL, ("Pool:", "Pool(Base):")) + OTHER_CODE,
        left="has gained `layout`, which your class may or may not want",
    ),
    "an object that is called where its class does not show": Case(
        {"m": edited(POOL, CALLABLE), "n": RUNNER},
        {
            "m": edited(POOL, CALLABLE, *LOOKAHEAD),
            "n": edited(RUNNER, ("1, budget)", "1, budget, 0)"), ("planned", "fitted")),
        },
        {
            "a": edited(MY_POOL, CALLABLE),
            "b": "from plug.a import Pool\n" + edited(RUNNER, ("planned", "mine")) + "KIND = Pool\n",
        },
        left="goes with that to `plan` in plug/b.py",
    ),
    "a device that the plugin has replaced": Case(
        {"m": "import torch\n" + edited(PLAN, SYNCHRONIZES), "n": POOL},
        {
            "m": "import torch\n" + edited(PLAN, SYNCHRONIZES),
            "n": "import torch\n" + edited(POOL, before("    return taken", "    torch.cuda.empty_cache()")),
        },
        {"a": "import torch\n" + edited(PLAN, SYNCHRONIZES, ("cuda", "mlu")), "b": MY_POOL},
        left="uses `torch.cuda`, for which your copies have `mlu`",
    ),
    "a helper whose name lives on for other code": Case(
        {"m": PLAN + WASTE},
        {
            "m": edited(WASTE, ("plan(lengths, budget, notes)", "lengths, 0")),
            "k": edited(PLAN, ("<= limit", "<= budget")),
        },
        MY_PLAN + GO,
        left="serves other code",
    ),
    "a base, outside a copied file": Case(
        BASES + edited(POOL, ("Pool:", "Pool(Sized):")),
        BASES + edited(POOL, ("Pool:", "Pool(Sized, Pinned):")),
        "from vllm.m import Sized\n" + edited(MY_POOL, ("Pool:", "Pool(Sized):")) + OTHER_CODE,
        left="gained the base `Pinned`",
    ),
    "a registration": Case(
        REGISTER + POOL,
        REGISTER + "@register('pool')\n" + POOL,
        MY_POOL,
        left="acts at import",
    ),
    "a registration that upstream now makes elsewhere": Case(
        REGISTER + "@register('pool')\n" + POOL,
        REGISTER + POOL,
        "from vllm.m import register\n@register('pool')\n" + MY_POOL,
        left="which acts at import and which your copy may still need",
    ),
    "a function's registration": Case(
        REGISTER + "@register\n" + PLAN,
        REGISTER + PLAN,
        "from vllm.m import register\n@register\n" + MY_PLAN,
        left="upstream has removed `@register`",
    ),
    "a file's registration": Case(
        REGISTER + PLAN + POOL + "register(Pool)\n",
        REGISTER + PLAN + POOL,
        REGISTER + MY_PLAN + MY_POOL + "register(Pool)\n",
        left="upstream has removed `register(Pool)`",
    ),
    "a file's entry in a table": Case(
        "import sys\n" + PLAN + POOL + "sys.modules['pools'] = Pool\n",
        PLAN + POOL,
        "import sys\n" + MY_PLAN + MY_POOL + "sys.modules['pools'] = Pool\n",
        left="upstream has removed `sys.modules['pools']`",
    ),
    "a decorator for methods, on a copy outside its class": Case(
        {"m": POOL, "k": REGISTER},
        {
            "m": "from vllm.k import register\n" + edited(POOL, before("def release", "@register('after')")),
            "k": REGISTER,
        },
        "from vllm.m import Pool\n" + dedent(POOL[POOL.index("    def release") :]) + "Pool.release = release\n",
        left="upstream's new `@register('after')` acts at import",
    ),
    "a list of exports, which would hide the copy's own names": Case(
        PLAN + POOL,
        PLAN + POOL + "__all__ = ['plan', 'Pool']\n",
        MY_PLAN + MY_POOL + GO,
        left="upstream's new `__all__` acts at import",
    ),
    "an export that upstream only imports": Case(
        {"m": PLAN + POOL + "__all__ = ['plan']\n", "k": REGISTER},
        {"m": "from vllm.k import register\n" + PLAN + POOL + "__all__ = ['plan', 'register']\n", "k": REGISTER},
        MY_PLAN + MY_POOL + "__all__ = ['plan']\n",
        left="`register` is in `__all__`, but is not defined",
    ),
    "an own class where upstream has chosen another": Case(
        BASES + edited(PLAN, ("chosen, padding", "Sized(), chosen, padding")),
        BASES + edited(PLAN, ("chosen, padding", "Shared(), chosen, padding")),
        "class Mine: ...\n" + edited(PLAN, ("chosen, padding", "Mine(), chosen, padding")) + OTHER_CODE,
        left="the code in which you use your own `Mine`",
    ),
    "a new use of an object that the plugin makes in its own way": Case(
        WITH_A_PROFILER,
        edited(WITH_A_PROFILER, REPORTS),
        edited(WITH_A_PROFILER, ("torch.profiler", "torch.mlu.profiler")),
        left="uses `self.profiler.report`, which what your `torch.mlu.profiler` makes may lack",
    ),
    "a new use of an object that it makes as vLLM does": Case(
        WITH_A_PROFILER,
        edited(WITH_A_PROFILER, REPORTS),
        edited(WITH_A_PROFILER, ("profiler(device)", "profiler('mlu')")),
        becomes=edited(WITH_A_PROFILER, ("profiler(device)", "profiler('mlu')"), REPORTS),
    ),
    "a new use that the plugin's own class lacks": Case(
        WITH_A_PROFILER,
        edited(WITH_A_PROFILER, REPORTS),
        edited(WITH_A_PROFILER, ("torch.profiler", "Timer")) + TIMER,
        left="your `Timer` has no `report`",
    ),
    "a new use that the plugin's own class has": Case(
        WITH_A_PROFILER,
        edited(WITH_A_PROFILER, REPORTS),
        edited(WITH_A_PROFILER, ("torch.profiler", "Timer")) + TIMER + "    def report(self): ...\n",
        becomes=edited(WITH_A_PROFILER, ("torch.profiler", "Timer"), REPORTS) + TIMER + "    def report(self): ...\n",
    ),
    "a new definition that registers itself": Case(
        {"m": PLAN + POOL, "k": REGISTER},
        {"m": "from vllm.k import register\n" + PLAN + POOL + "@register('op')\ndef fake(): ...\n", "k": REGISTER},
        MY_PLAN + MY_POOL,
        left="upstream's new `@register('op')` acts at import",
    ),
    "a buffer whose layout changes along with a kernel of which the plugin has its own": Case(
        KERNEL + LAUNCHER,
        edited(KERNEL, ("[row][column]", "[column][row]")) + edited(LAUNCHER, TRANSPOSED),
        OWN_KERNEL + LAUNCHER + OTHER_CODE,
        left="upstream has changed `fill` and what it gets here, and you have your own `fill`",
    ),
    "a buffer that changes alone": Case(
        KERNEL + LAUNCHER,
        KERNEL + edited(LAUNCHER, ("[0] *", "[0.0] *")),
        OWN_KERNEL + LAUNCHER + OTHER_CODE,
        becomes=OWN_KERNEL + edited(LAUNCHER, ("[0] *", "[0.0] *")) + OTHER_CODE,
    ),
    "two copies of one function in a file, of which one is left": Case(
        PLAN,
        edited(PLAN, ("reverse=True", "reverse=False")),
        MY_PLAN + edited(PLAN, ("def plan", "def plan_fast"), ("reverse=True", "reverse=bool(log)")),
        left="goes with that to `plan_fast`",
    ),
    "a new attribute that upstream also uses in a method written afresh": Case(
        POOL,
        edited(POOL, FREED, COUNTED),
        MY_POOL + SUB,
        left="upstream also uses its new `freed` in `release`, of which you have your own",
    ),
    "an override that upstream has dropped": Case(
        SIZES + edited(POOL, ("Pool:\n", "Pool(Base):\n" + LISTS_SIZES)),
        SIZES + edited(POOL, ("Pool:", "Pool(Base):")),
        "from vllm.m import Base\n" + edited(POOL, ("Pool:\n", "Pool(Base):\n" + LISTS_SIZES), ("64,", "64, 80,")),
        left="upstream has removed it, and its class now inherits `vllm.m:Base.sizes`",
    ),
    "a step that now depends on the device": Case(
        {"m": PLAN, "k": ASKS},
        {"m": "from vllm.k import has_gemm\n" + edited(PLAN, (LOGGED, f"    if has_gemm():\n    {LOGGED}")), "k": ASKS},
        edited(PLAN, ("<= limit", "< limit")),
        left="only if `has_gemm()`, which may not hold for your device",
    ),
    "a new step for some devices": Case(
        {"m": PLAN, "k": ASKS},
        {"m": "from vllm.k import has_gemm\n" + edited(PLAN, FOR_GEMM), "k": ASKS},
        "from vllm.k import has_gemm\n" + MY_PLAN,
        becomes="from vllm.k import has_gemm\n" + edited(MY_PLAN, FOR_GEMM),
    ),
    "a base beside dropped ones": Case(
        BASES + edited(POOL, ("Pool:", "Pool(Sized, Shared):")),
        BASES + edited(POOL, ("Pool:", "Pool(Sized, Shared, Pinned):")),
        "from vllm.m import Sized\n" + edited(MY_POOL, ("Pool:", "Pool(Sized):")),
        left="gained the base `Pinned`",
    ),
    "a caller that hands over something else": Case(
        POOL + MAKER,
        edited(POOL, ("= block_size", "= block_size * 2")) + edited(MAKER, ("count, 16", "count, 8")),
        POOL + edited(MAKER, ("count, 16", "count, 32")),
        left="goes with that to `make`",
    ),
    "a call that has moved to another function": Case(
        STARTS + edited(PLAN, before("return", "connect(log)")),
        edited(STARTS, ("log.clear()", "connect(log)")) + PLAN,
        "from vllm.m import connect\n" + edited(PLAN, before("return", "connect(log)", "print(log[-1].peer)")),
        left="dropped a call of `connect`, whose effect",
    ),
    "a call that has moved to another module": Case(
        {"m": "from vllm.k import connect\n" + edited(PLAN, before("return", "connect(log)")), "k": STARTS},
        {"m": PLAN, "k": edited(STARTS, ("log.clear()", "connect(log)"))},
        "from vllm.k import connect\n" + edited(PLAN, before("return", "connect(log)", "print(budget.peer)")),
        left="dropped a call of `connect`, whose effect",
    ),
    "a method's call that has moved": Case(
        edited(POOL, before("    self.owners = {}", "    device.link.open()")),
        edited(POOL, before("    return taken", "    self.device.link.open()")),
        edited(POOL, before("    self.owners = {}", "    device.link.open()", "    print(block_size.peer)")),
        left="dropped a call of `device.link.open`",
    ),
    "a context that has moved to the caller": Case(
        edited(PLAN, before("return", "with log.frozen():", "    chosen.sort()")),
        edited(PLAN, before("return", "chosen.sort()")),
        edited(MY_PLAN, before("return", "with log.frozen():", "    chosen.sort()")),
        left="dropped a call of `log.frozen`",
    ),
    "a call of a function that is gone": Case(
        STARTS + edited(PLAN, before("return", "connect(log)")),
        PLAN,
        "from vllm.m import connect\n" + edited(PLAN, before("return", "connect(log)")),
        becomes=PLAN,
    ),
    "a call that has moved to a helper which it calls": Case(
        STARTS + edited(PLAN, before("return", "connect(log)")),
        edited(STARTS, ("log.clear()", "connect(log)")) + edited(PLAN, before("return", "start(log)")),
        "from vllm.m import connect, start\n" + edited(PLAN, before("return", "connect(log)")),
        becomes="from vllm.m import start\n" + edited(PLAN, before("return", "start(log)")),
    ),
    "an attribute from a constructor that is not called": Case(
        MAPPED + edited(POOL, CALLS_ITS_BASE, ("Pool:", "Pool(Base):")),
        MAPPED + edited(POOL, CALLS_ITS_BASE, ("Pool:", "Pool(Base):"), ("len(returned)", "len(self.mapping)")),
        "from vllm.m import Base\n" + edited(POOL, ("Pool:", "Pool(Base):")),
        left="your `Pool` has no `mapping`",
    ),
    "an attribute that the skipped constructor's helper sets": skipping_a_constructor(
        edited(MAPPED, ("self.mapping = {}", "self.prepare()\n    def prepare(self):\n        self.mapping = {}")),
        "len(self.mapping)",
        left="your `Pool` has no `mapping`",
    ),
    "an attribute that an inherited method reads": skipping_a_constructor(
        MAPPED + LOOKS_UP, "self.look_up()", left="your `Pool` has no `mapping`, which `look_up` reads"
    ),
    "an attribute that is read two calls away": skipping_a_constructor(
        MAPPED + LOOKS_UP + "    @property\n    def size(self):\n        return self.look_up()\n",
        "super().size",
        left="your `Pool` has no `mapping`, which `size` reads",
    ),
    "an attribute that is read as it is set": skipping_a_constructor(
        MAPPED, "len(returned)\n        self.mapping = dict(self.mapping)", left="your `Pool` has no `mapping`"
    ),
    "an inherited method that sets what it reads": skipping_a_constructor(
        MAPPED + edited(LOOKS_UP, before("    return", "    self.mapping = {}")), "self.look_up()"
    ),
    "a new variable with the name of an import": Case(
        "from logging import getLogger\n" + PLAN + POOL,
        "from logging import getLogger\nlogger = getLogger(__name__)\n" + PLAN + POOL,
        {"a": "from logging import getLogger\nfrom plug.b import logger\n" + PLAN + POOL, "b": "logger = None\n"},
        left="now defines `logger` in another way",
    ),
    "a new method that only asks a part": Case(
        POOL,
        POOL + "\n    def warm(self):\n        return self.device.warm()\n",
        MY_POOL,
        left="new `warm` calls `warm` on an object that may be yours",
    ),
    "a new method that asks a part through a variable": Case(
        POOL,
        POOL
        + "\n    def warm(self, size):\n        part = self.device\n        return part.warm(size.rounded()) + 1\n",
        MY_POOL,
        left="new `warm` calls `warm` on an object that may be yours",
    ),
    "a type that needs more arguments in the copy's file": Case(
        "from collections.abc import Generator\n" + edited(PLAN, ("log):", "log) -> Generator[int, None, None]:")),
        "from collections.abc import Generator\n" + edited(PLAN, ("log):", "log) -> Generator[int]:")),
        "from typing import Generator\n" + edited(MY_PLAN, ("log):", "log) -> Generator[int, None, None]:")),
        left="fewer arguments than your `typing.Generator` needs",
    ),
    "a class of vLLM's with the name of a type": Case(
        {"m": PLAN, "k": "from decimal import Decimal as Text\n"},
        {
            "m": "from vllm.k import Text\n" + edited(PLAN, before("return", "padding += Text()")),
            "k": "from decimal import Decimal as Text\n",
        },
        "from typing import Text\n" + MY_PLAN,
        left="`Text`, which means something else in your file",
    ),
    "a new item beside those that the copy has chosen": Case(
        edited(PLAN, before("return", "assert log.kind in ['half', 'fp8', 'full', 'int8']")),
        edited(PLAN, before("return", "assert log.kind in ['half', 'fp8', 'full', 'int4', 'int8']")),
        edited(PLAN, before("return", "assert log.kind in ['half', 'full', 'int8']")),
        left="added `'int4'` to items that you chose from",
    ),
    "a new entry in a table that the copy has other keys in": Case(
        edited(PLAN, before("return", "log.bits = {'half': 16, 'fp8': 8, 'full': 32, 'int8': 8}")),
        edited(PLAN, before("return", "log.bits = {'half': 16, 'fp8': 8, 'full': 32, 'int4': 4, 'int8': 8}")),
        edited(PLAN, before("return", "log.bits = {'half': 16, 'chip8': 8, 'full': 32, 'int8': 8}")),
        left="to items that you chose from",
    ),
    "a new method that only empties a container": Case(POOL, POOL + CLEARS, MY_POOL, becomes=MY_POOL + CLEARS),
}


@pytest.mark.parametrize(("base", "is_merged"), [("Platform", False), ("Backend", True)])
def test_a_copied_file_gains_a_hook_unless_it_is_a_platform(world, base, is_merged):
    bases = {"platforms.interface": f"class {base}:\n    def has_graphs(self): ...\n"}
    old = f"from vllm.platforms.interface import {base}\n" + PLAN + edited(POOL, ("Pool:", f"Pool({base}):"))
    hook = "\n    def has_graphs(self):\n        return self.device.major >= 9\n"
    publish(world, {"m": old, **bases}, {"m": old + hook, **bases}, a=old)
    rebase(world, "0.1.0", "0.2.0", exits=int(not is_merged))
    assert world.read("plug/a.py") == old + hook * is_merged


@pytest.mark.parametrize("name", CASES)
def test_the_copy_is_left(batch, name):
    batch.verify(name)
