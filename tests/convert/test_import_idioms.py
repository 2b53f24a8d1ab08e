"""Plugins behave the same before and after `import --write`, whatever their idioms and conditions."""

import json
import random
from textwrap import dedent, indent

import pytest

MODULE = """
class C:
    def m(self, x): return "stock"
    @classmethod
    def k(cls): return "stock"
def f(x): return "stock"
"""
HELPERS = """
import importlib, inspect, logging

logger = logging.getLogger(__name__)
_SEEN = {}

def put(owner, name, value):
    if not hasattr(owner, name):
        raise AttributeError(name)
    _SEEN[owner, name] = value
    setattr(owner, name, value)
    logger.debug("put %s", name)

def _find(path):
    parts = path.split(".")
    for cut in range(len(parts), 0, -1):
        try:
            found = importlib.import_module(".".join(parts[:cut]))
        except ImportError:
            continue
        for part in parts[cut:]:
            found = getattr(found, part)
        return found

def instead_of(path):
    home, _, name = path.rpartition(".")
    def decorate(new):
        owner = _find(home)
        is_classmethod = isinstance(inspect.getattr_static(owner, name), classmethod)
        setattr(owner, name, classmethod(new) if is_classmethod else new)
        return new
    return decorate

def onto(target):
    def decorate(donor):
        for name, member in vars(donor).items():
            if not name.startswith("__"):
                setattr(target, name, member)
        return donor
    return decorate

class Patcher:
    def __init__(self, label):
        self.label, self.before = label, []
    def swap(self, owner, name, value):
        self.before.append((owner, name, getattr(owner, name)))
        setattr(owner, name, value)
        logger.debug("%s swapped %s", self.label, name)
    def swap_back(self):
        for owner, name, value in self.before:
            setattr(owner, name, value)
patcher = Patcher("plug")

class Graft:
    def __class_getitem__(cls, target):
        return type("Graft", (cls,), {"_onto": target})
    @classmethod
    def go(cls):
        if "_grafts" not in cls._onto.__dict__:
            cls._onto._grafts = {}
        for name, member in cls.__dict__.items():
            if name in ("__module__", "__doc__", "__firstlineno__", "__static_attributes__"):
                continue
            cls._onto._grafts[name] = cls
            setattr(cls._onto, name, member)

class Eager:
    def __init_subclass__(cls, into, **rest):
        super().__init_subclass__(**rest)
        for name, member in vars(cls).items():
            if inspect.isfunction(member):
                setattr(into, name, member)
"""
# Each patches `vllm.MOD` when its module is imported or, if it has one, when its `run` is called.
IDIOMS = {
    "assignment": """
        from vllm.MOD import C
        _before = C.m
        def m(self, x): return _before(self, x) + "+TAG"
        C.m = m
    """,
    "nested": """
        SUFFIX = "+TAG"
        def run():
            from vllm import MOD as module
            cls = module.C
            original = cls.m
            if getattr(original, "_TAG", False):
                return
            calls = []
            def m(self, x):
                calls.append(x)
                return original(self, x) + SUFFIX + str(len(calls))
            m._TAG = True
            cls.m = m
    """,
    "once": """
        _DONE = False
        def _apply(module):
            def loud(original): return lambda x: original(x) + "+TAG"
            module.f = loud(module.f)
        def run():
            global _DONE
            if _DONE:
                return
            _DONE = True
            import vllm.MOD
            _apply(vllm.MOD)
    """,
    "function": """
        from plug.helpers import put
        from vllm.MOD import C
        def m(self, x): return "TAG"
        put(C, "m", m)
    """,
    "decorator": """
        from .helpers import instead_of
        @instead_of("vllm.MOD.f")
        def f(x): return "TAG"
        @instead_of("vllm.MOD.C.k")
        def k(cls): return cls.__name__ + "TAG"
    """,
    "class decorator": """
        from vllm.MOD import C
        from plug import helpers
        @helpers.onto(C)
        class Donor:
            def m(self, x): return self.extra()
            def extra(self): return "TAG"
    """,
    "base class": """
        from vllm.MOD import C
        from .helpers import Graft
        class Donor(Graft[C]):
            _TAG = C.m
            def m(self, x): return self._TAG(x) + "+TAG"
        def run():
            Donor.go()
    """,
    "eager base class": """
        import vllm.MOD
        from .helpers import Eager
        class Donor(Eager, into=vllm.MOD.C):
            def m(self, x): return "TAG"
    """,
    "instance": """
        from vllm.MOD import C
        from .helpers import patcher
        patcher.swap(C, "m", lambda self, x: "TAG")
    """,
    "table": """
        import importlib, sys
        MOVED = {"vllm.MOD": "plug.stand_in"}
        def run():
            for theirs, ours in MOVED.items():
                sys.modules[theirs] = importlib.import_module(ours)
    """,
}
CONDITIONS = [
    "{}",
    "if os.getenv('A') == 'x':\n{}",
    "if os.environ.get('B', 'on') != 'off' and FAST:\n{}",
    "if FAST:\n    pass\nelse:\n{}",
    "try:\n    import optional_package\n{}\nexcept ImportError:\n    pass",
    "try:\n    import absent_package\n{}\nexcept ImportError:\n    pass",
    "if False:\n{}",
    "for _ in range(int(FAST)):\n{}",
]
SETTINGS = [{}, {"A": "x", "FAST": "1"}, {"B": "off", "FAST": "1"}]
OBSERVE = """
import importlib, sys
{start}
for name in {names}:
    module = importlib.import_module("vllm." + name)
    print(name, module.f(0), module.C().m(0), module.C.k(), hasattr(module.C, "extra"))
assert not {{"failed", "displaced"}} & set(states()), mlu_patcher.status()
"""


def write_plugin(world, cases):
    """Each case is an idiom, a condition, and the module of vLLM's that it patches."""
    world.install({target: MODULE for _, _, target in cases})
    files, steps = {}, []
    for number, (idiom, condition, target) in enumerate(cases):
        code = IDIOMS[idiom].replace("MOD", target).replace("TAG", f"p{number}")
        files[f"site/plug/p{number}.py"] = code
        step = (
            f"from .p{number} import run as run{number}\nrun{number}()"
            if "def run" in code
            else f"from . import p{number}"
        )
        steps.append(condition.format(step if condition == "{}" else indent(step, "    ")))
    start = "import os\nfrom .flags import *\ndef load():\n" + indent("\n".join(steps), "    ") + "\n"
    world.write(
        {
            **files,
            "site/plug/__init__.py": start,
            "site/plug/flags.py": "import os\nFAST = len(os.getenv('FAST', '')) > 0",
            "site/plug/helpers.py": HELPERS,
            "site/plug/stand_in.py": MODULE.replace("stock", "ours"),
            "site/optional_package.py": "",
            "pyproject.toml": '[project.entry-points."vllm.general_plugins"]\nplug = "plug:load"',
        }
    )
    return OBSERVE.format(start="import plug; plug.load()", names=sorted({target for _, _, target in cases}))


def convert(world, source="site/plug", *flags, **variables):
    command = ("import", source, "--out", "out", "--write", "--format", "json", *flags)
    return json.loads(world.cli(*command, **variables).stdout)


def assert_same_behaviour(world, script, settings=({},), source="site/plug", flags=()):
    """A run sees the first of the settings."""
    before = [world.run(script, **variables).stdout for variables in settings]
    result = convert(world, source, *flags, **settings[0])
    turned_on = {"MLU_PATCHER_PATH": "out"} if result["converted"] else {}
    assert [world.run(script, **turned_on, **variables).stdout for variables in settings] == before
    return result, before[0]


def test_each_idiom_is_converted_whole(world):
    script = write_plugin(world, [(idiom, "{}", f"m{number}") for number, idiom in enumerate(IDIOMS)])
    result, seen = assert_same_behaviour(world, script, flags=["--probe"])
    assert result["left"] == [] and "stock stock stock False" not in seen
    assert world.run(script.replace("import plug; plug.load()", ""), MLU_PATCHER_PATH="out").stdout == seen
    assert set(world.run(script).stdout.split()[1::5]) == {"stock"}  # Nothing patches by itself any more.
    assert world.read("site/plug/p0.py") == "" and "action: wrap" in world.read("out/0010_p0.yaml")
    assert "put(" not in world.read("site/plug/p3.py")
    assert "Graft[" not in world.read("site/plug/p6.py") and "import p0" not in world.read("site/plug/__init__.py")
    written = world.snapshot()
    again = convert(world, "site/plug", "--probe")
    assert (again["converted"], again["left"], world.snapshot()) == ([], [], written)


@pytest.mark.parametrize("flags", [[], ["--probe"]])
@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_idioms_and_conditions(world, seed, flags):
    rng = random.Random(seed)
    cases = []
    for number, idiom in enumerate(rng.choices(list(IDIOMS), k=24)):
        can_share = idiom != "table" and rng.random() < 0.5
        cases.append((idiom, rng.choice(CONDITIONS), f"shared{rng.randrange(4)}" if can_share else f"m{number}"))
    result, _ = assert_same_behaviour(
        world, write_plugin(world, cases), SETTINGS[seed % 3 :] + SETTINGS[: seed % 3], flags=flags
    )
    assert len(result["converted"]) >= (3 if flags else 0)


FINDER = """
import sys
from importlib.machinery import PathFinder
{callbacks}
class Finder:
    def find_spec(self, name, path=None, target=None):
        if {test}:
            return None
        spec = PathFinder.find_spec(name, path)
        run = spec.loader.exec_module
        def run_and_patch(module):
            run(module)
            {then}
        spec.loader.exec_module = run_and_patch
        return spec
sys.meta_path.insert(0, Finder())
"""
CALLBACKS = """
def for_a(module):
    original = module.f
    def f(x): return original(x) + "+a"
    module.f = f
def for_b(module):
    module.C.m = lambda self, x: "b"
HOOKS = {"vllm.a": for_a, "vllm.b": for_b}
"""
REDIRECTING = """
import builtins, importlib, sys
OURS = {"vllm.a": "ours"}
_import = builtins.__import__
def redirect(name, *rest, **more):
    if name in OURS and name not in sys.modules:
        sys.modules[name] = importlib.import_module(OURS[name])
    return _import(name, *rest, **more)
builtins.__import__ = redirect
"""
ONE_SITE = "module.C.m = lambda self, x: 'hooked'"
HOOKS = {
    "one module": (FINDER.format(callbacks="", test="name != 'vllm.a'", then=ONE_SITE), 1, 0),
    "table": (FINDER.format(callbacks=CALLBACKS, test="name not in HOOKS", then="HOOKS[name](module)"), 2, 0),
    "redirecting": (REDIRECTING, 1, 1),
    "switched": (
        FINDER.format(callbacks="import os", test="name != 'vllm.a' or os.getenv('OFF')", then=ONE_SITE),
        0,
        1,
    ),
}


@pytest.mark.parametrize("hook", HOOKS)
def test_import_hooks_in_sitecustomize(world, hook):
    code, converted, left = HOOKS[hook]
    world.install({"a": MODULE, "b": MODULE})
    world.write({"hooks/sitecustomize.py": code, "hooks/ours.py": MODULE.replace("stock", "ours")})
    world.env["PYTHONPATH"] += f":{world.root / 'hooks'}"
    script = OBSERVE.format(start="from vllm.a import f", names=["a", "b"])
    result, seen = assert_same_behaviour(world, script, source="hooks", flags=["--probe"])
    assert (len(result["converted"]), len(result["left"])) == (converted, left)
    assert not seen.startswith("a stock stock")


def reasons(result):
    return {site["file"].rpartition("/")[2].removesuffix(".py"): site["reason"] for site in result["left"]}


def test_what_a_manifest_would_change_is_left(world):
    unsure = {
        "retired": ("", "nothing that the plugin is known to run imports"),
        "optional": ("", "`config` depends on a variable"),
        "early": ("def run():\n    for _ in (): return\n    v.f = new", "may come first"),
        "rebound": ("ON = False\nif ON:\n    v.f = new\nON = True", "depends on a variable"),
        "loaded": ("import sys\nif 'vllm.late' in sys.modules:\n    v.f = new", "depends on a variable"),
        "probe": ("try:\n    int('x')\n    v.f = new\nexcept ValueError:\n    pass", "raises no error"),
        "beneath": ("for _ in range(1):\n    v.f = str\nv.f = new", "patches the same target"),
        "twice": ("old = v.f\nv.f = new\ndef f(x): return old(x)\nv.f = f", "patches the same target"),
        "preset": (
            "import os\nos.environ.setdefault('ON', 'x')\nif os.getenv('ON') == 'x':\n    v.f = new",
            "sets itself",
        ),
        "tested": ("if not hasattr(v, 'A'):\n    v.A = new\n    v.f = new", "looks at what"),
        "shared": (
            "def run():\n    seen = []\n    def f(x): return len(seen)\n    v.f = f\n    seen.append(1)",
            "`seen`",
        ),
        "noted": ("OLD = {}\ndef put(o): OLD[0] = o.f; setattr(o, 'f', new)\nput(v)\nput(v)\nOLD[0]", "`put`"),
        "switch": ("import os\ndef put(o, f):\n    if os.getenv('X'): setattr(o, 'f', f)\nput(v, new)", "`put`"),
        "queued": ("ALL = []\ndef on(n): return ALL.append\n@on('vllm.queued.f')\ndef g(x): setattr", "`on`"),
    }
    world.install(dict.fromkeys([*unsure, "live"], MODULE))
    files = {name: code or "v.f = new" for name, (code, _) in {**unsure, "live": ("", "")}.items()}
    imports = "".join(f"from . import {name}\n" for name in files if name not in ("retired", "optional"))
    start = (
        f"{imports}early.run()\nshared.run()\ndef configure(config):\n    if config:\n        from . import optional"
    )
    world.write({"site/plug/__init__.py": start})
    for name, code in files.items():
        world.write({f"site/plug/{name}.py": f"import vllm.{name} as v\ndef new(x): return 'new'\n{code}"})
    result, _ = assert_same_behaviour(world, OBSERVE.format(start="import plug; plug.configure({})", names=list(files)))
    assert [site["target"] for site in result["converted"]] == ["vllm.live:f"]
    assert [name for name, (_, words) in unsure.items() if words not in reasons(result)[name]] == []


def test_a_name_that_may_be_inherited_is_neither_guessed_new_nor_old(world):
    world.install({"a": "import tensors\nclass Net(tensors.Module): ..."})
    code = "from vllm.a import Net\ndef to(self): return 'mine'\nNet.to = to\nNet.fresh = to"
    world.write({"deps/tensors.py": "class Module:\n    def to(self): ...", "site/plug/__init__.py": code})
    convert(world)
    script = "from vllm.a import Net\nassert Net().to() == Net().fresh() == 'mine'"
    world.run(script, MLU_PATCHER_PATH="out", PYTHONPATH="site:deps")
    assert "error" not in {patch["status"] for patch in world.check("out")}


def test_a_patch_that_would_make_an_import_cycle_stays(world):
    world.install(
        {
            "logger": "def init_logger(name): return name",
            "a": f"from vllm.logger import init_logger\nlog = init_logger('a')\n{MODULE}",
        }
    )
    start = """
        import vllm.logger
        def init_logger(name): return name + "!"
        vllm.logger.init_logger = init_logger
        from . import more
    """
    more = "from vllm.a import C\ndef m(self, x): return 'mine'\nC.m = m\nC()"
    world.write({"site/plug/__init__.py": start, "site/plug/more.py": more})
    result, _ = assert_same_behaviour(world, "import plug, vllm.a as a\nprint(a.log, a.C().m(0))")
    assert len(result["converted"]) == 1 and "import cycle" in reasons(result)["__init__"]


def test_write_leaves_nothing_that_only_the_patches_needed(world):
    world.install({"a": MODULE})
    start = """
        import os
        import sys
        from . import registers
        from . import plain  # noqa: F401
        if os.getenv("A") == "x":
            import plug.broken
        if sys.argv[1:]:
            import plug.plain
        else:
            QUIET = True
    """
    files = {
        "__init__": start,
        "plain": """
            from vllm.a import C, f
            try:
                import vllm.a
                C.X = vllm.a.Z = 1
            except ImportError:
                pass
            def g(): return f
        """,
        "broken": "import vllm.a\nfrom vllm.a import gone\ndef g(): return gone\nvllm.a.g = g",
        "registers": "import atexit, vllm.a\natexit.register(int)\nvllm.a.Y = 2",
    }
    world.write({f"site/plug/{name}.py": code for name, code in files.items()})
    assert convert(world)["left"] == []
    expected = """
        import sys
        from . import registers
        if not sys.argv[1:]:
            QUIET = True
    """
    assert world.read("site/plug/__init__.py") == dedent(expected).lstrip()
    assert world.read("site/plug/plain.py") == "from vllm.a import f\ndef g(): return f\n"
    assert world.read("site/plug/registers.py") == "import atexit\natexit.register(int)\n"
    script = "import plug, vllm.a as a\nassert (a.C.X, a.Y) == (1, 2)"
    world.run(script, A="x", MLU_PATCHER_PATH="out", MLU_PATCHER_ON_ERROR="warn")


def test_the_summary_and_mismatches_come_first_and_the_diff_on_request(world):
    world.install({"a": MODULE})
    world.publish("0.11.2", {"a": MODULE})
    world.write({"site/plug/__init__.py": "import vllm.a\ndef f(y): ...\nvllm.a.f = f\nvllm.a.C.n += 1"})
    lines = world.cli("import", "site/plug", "--out", "out").stdout.splitlines()
    assert lines[0] == "Converted 1 site into 1 patch; 1 left." and "may be a real bug" in lines[1]
    assert "ignore: signature-mismatch" in lines[2] and lines[3].startswith("left:") and len(lines) < 10
    assert "-vllm.a.f = f" in world.cli("import", "site/plug", "--out", "out", "--write", "--diff").stdout
    assert "(1 ignored mismatch)." in world.cli("check", "out").stdout
