"""Random import orders and patch mixes give the outcome that the manifest describes, or a report."""

import random

import pytest

from tests.support.world import entry

TOY = {
    "pkg.__init__": "from vllm.pkg.base import f, Model\nfrom vllm.pkg.late import LATE",
    "pkg.base": """
        LIMIT = ""
        TABLE = {"key": ""}
        def f(): return ""
        class Spec:
            def name(self): return ""
        class Model:
            def method(self): return ""
            @classmethod
            def make(cls): return ""
            @property
            def size(self): return ""
        BY_CLASS = {Spec: "found"}
    """,
    "pkg.late": "from vllm.pkg.base import f as g, LIMIT\nLATE = [g]",
    "user": """
        from vllm.pkg import f, Model
        from vllm.pkg.base import Spec
        def call(h=f): return h()
        MAKE = Model.make
    """,
    "child": "from vllm.pkg.base import Spec\nclass Child(Spec): ...",
}
# Each target's names, and the ways to see what it is now.
VIEWS = {
    ("pkg.base:f", "pkg:f", "user:f", "pkg.late:g"): ["base.f()", "user.f()", "user.call()", "late.LATE[0]()"],
    ("pkg.base:Model.method", "user:Model.method"): ["user.Model().method()"],
    ("pkg.base:Model.make", "pkg:Model.make"): ["base.Model.make()", "user.MAKE()"],
    ("pkg.base:Model.size",): ["base.Model().size"],
    ("pkg.base:LIMIT",): ["base.LIMIT", "late.LIMIT"],
    ('pkg.base:TABLE["key"]',): ["base.TABLE['key']"],
    ("pkg.base:Spec",): [
        "user.Spec().name()",
        "child.Child().name()",
        "base.BY_CLASS[user.Spec] and base.Spec().name()",
    ],
}
MODULES = ["vllm.pkg", "vllm.pkg.base", "vllm.pkg.late", "vllm.user", "vllm.child", "plugin"]
LOOK = "import vllm.pkg.base as base, vllm.pkg.late as late, vllm.user as user, vllm.child as child"


def draw(rng):
    """A manifest, its code, and what each view must show."""
    patches, expected = [], {}
    code = rng.sample(["from vllm.pkg import LATE", "import vllm.user", "import vllm.pkg.base"], rng.randint(0, 3))
    for names, views in VIEWS.items():
        text = ""
        is_function = names[0].endswith(("f", "method", "make", "size"))
        for position in range(rng.randint(0, 3 if is_function else 1)):
            name, target = f"p{len(patches)}", rng.choice(names)
            text += name
            wraps = is_function and (position or rng.random() < 0.5)
            if wraps:
                code.append(f"def {name}(original): return lambda *args: original(*args) + {name!r}")
            elif is_function:
                code.append(f"def {name}(*args): return {name!r}")
            elif target.endswith("Spec"):
                code.append(f"from vllm.pkg.base import Spec\nclass {name}(Spec): name = lambda self: {name!r}")
            else:
                code.append(f"{name} = {name!r}")
            patches.append({**entry(target, action="wrap" if wraps else "replace"), "replacement": f"plugin:{name}"})
        expected.update(dict.fromkeys(views, text))
    return patches, "\n".join(code), expected


@pytest.mark.parametrize("seed", range(60))
def test_the_outcome_is_the_same_or_is_reported(world, seed):
    rng = random.Random(seed)
    patches, code, expected = draw(rng)
    order = rng.sample(MODULES, len(MODULES))
    early = order[: rng.randint(0, len(order)) * (seed % 2)]
    world.install(TOY)
    world.write({"site/plugin.py": code})
    world.patch(*patches, discovered=False)
    world.run(f"""
        import importlib
        def look():
            {LOOK}
            scope = locals()
            return {{view: eval(view, scope) for view in {list(expected)}}}
        [importlib.import_module(name) for name in {early}]
        try:
            with mlu_patcher.applied("patches"):
                [importlib.import_module(name) for name in {order}]
                assert (seen := look()) == {expected}, seen
                assert set(states()) <= {{"applied"}}
        except mlu_patcher.PatchError as error:
            assert "vllm.child" in {early} and "already subclassed" in str(error), error
        seen = look()
        del seen["child.Child().name()"]  # A class that was made meanwhile keeps its bases.
        assert set(seen.values()) == {{""}}, seen
    """)
