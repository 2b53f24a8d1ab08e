"""A reference that was taken before the patch is as good as the name."""

import pytest

from tests.support.world import entry

TOY = """
    import functools
    REGISTRY = {}
    def register(function): return REGISTRY.setdefault(function.__name__, function)
    def polite(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs): return function(*args, **kwargs)
        return wrapper
    def silent(function):
        def wrapper(*args, **kwargs): return function(*args, **kwargs)
        return wrapper

    def f(x=1): return "old"
    COST, CHOICES = {f: 3}, (f,)
    def is_default(function=f): return function is f
    @polite
    def decorated(function=f, *, other=f): return function is other is f
    @silent
    def hidden(function=f): return function is f
    derived = polite(f)
    remembered = functools.cache(f)

    @polite
    @register
    def beneath(x=1): return "old"
    @register
    @polite
    def above(x=1): return "old"
    @silent
    @register
    def beneath_silent(x=1): return "old"
    @functools.cache
    @register
    def beneath_cache(x=1): return "old"

    STATE = ["old"]
    @functools.lru_cache(maxsize=4)
    def memo(): return STATE[0]
    FORGET = memo.cache_clear
    def reset(): memo.cache_clear()

    class A:
        def forward(self): return "A"
        cuda_forward = forward
        @classmethod
        def make(cls): return "A"
        @property
        def size(self): return "A"
    class B(A): ...
    class Mix(A):
        def __init__(self): self.is_mixed = True
        def forward(self): return "Mix>" + super().forward()
        @classmethod
        def make(cls): return "Mix>" + super().make()
        @property
        def size(self): return "Mix>" + super().size
    class D(B, Mix): ...
    class Spec: ...
"""
CODE = '''
    import functools
    from vllm import a
    def new(x=2, extra=0):
        """Ours."""
        return "new"
    def method(self): return "new"
    def shout(original): return lambda *args, **kwargs: original(*args, **kwargs).replace("old", "new")
    def through(original): return lambda *args: original(*args)
    def state(): return a.STATE[0] + "+"
    cached_state = functools.cache(state)
    def extend(original):
        class Local(original): ...
        return Local
'''


@pytest.fixture
def toy(world):
    world.install({"a": TOY})
    return world


def in_a_function(script):
    """Local variables are where no search can reach."""
    return "import inspect, pickle\nfrom vllm import a\ndef main():\n" + script + "\nmain()"


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize(("name", "action"), [("new", "replace"), ("shout", "wrap")])
def test_identity_holds_in_keys_and_defaults(toy, name, action, late):
    toy.patch(entry("a:f", name, action), code=CODE, discovered=not late)
    toy.run("""
        from vllm import a
        def holds(): return all([a.COST.get(a.f), a.f in a.CHOICES, a.is_default(), a.decorated(), a.hidden()])
        with mlu_patcher.applied("patches"):
            assert holds() and a.f() == a.derived() == a.remembered() == "new"
        with mlu_patcher.disabled():
            assert holds() and a.f() == a.derived() == a.remembered() == "old"
    """)


@pytest.mark.parametrize("target", ["beneath", "above", "beneath_silent", "beneath_cache"])
@pytest.mark.parametrize(("name", "action"), [("new", "replace"), ("shout", "wrap")])
def test_what_any_decorator_registered_follows(toy, target, name, action):
    toy.patch(entry(f"a:{target}", name, action), code=CODE, discovered=False)
    toy.run(
        in_a_function(f"""
    held = [a.{target}, a.REGISTRY[{target!r}]]
    assert [function() for function in held] == ["old"] * 2
    with mlu_patcher.applied("patches"):
        assert [function() for function in [*held, a.{target}, a.REGISTRY[{target!r}]]] == ["new"] * 4
    assert [function() for function in held] == ["old"] * 2 and held == [a.{target}, a.REGISTRY[{target!r}]]""")
    )


def test_a_function_that_another_merely_wraps_is_a_target_of_its_own(toy):
    toy.patch(entry("a:derived", "new"), entry("a:remembered", "new"), code=CODE)
    toy.run("from vllm import a\nassert (a.derived(), a.remembered(), a.f()) == ('new', 'new', 'old')")


def test_it_shows_the_running_code_and_pickles_here_and_elsewhere(toy):
    toy.patch(entry("a:f", "new"), entry("a:A.forward", "method"), code=CODE, discovered=False)
    toy.run(
        in_a_function("""
    import cloudpickle, subprocess, sys, traceback
    held, method, before = a.f, a.A.forward, (a.f.__module__, a.f.__code__, dict(vars(a.f)))
    with mlu_patcher.applied("patches"):
        for ask in ("getsource", "getsourcefile", "signature", "getfullargspec", "getdoc"):
            assert getattr(inspect, ask)(held) == getattr(inspect, ask)(a.f), ask
        assert (held.__code__.co_name, held.__code__.co_firstlineno) == ("new", a.f.__code__.co_firstlineno)
        assert (held.__name__, held(extra=1)) == ("f", "new")
        for dumps in (pickle.dumps, cloudpickle.dumps):
            assert pickle.loads(dumps((held, method))) == (held, method)
            child = "import pickle, sys; f, m = pickle.load(sys.stdin.buffer); print(f(), m(0))"
            assert subprocess.check_output([sys.executable, "-c", child], input=dumps((held, method))) == b"new new\\n"
    assert (held.__module__, held.__code__, vars(held)) == before and pickle.loads(pickle.dumps(held)) is a.f""")
    )


def test_pdb_stops_in_the_replacement(toy):
    toy.patch(entry("a:f", "new"), code=CODE, discovered=False)
    script = """
    import io, pdb, sys
    held = a.f
    mlu_patcher.apply("patches")
    commands = io.StringIO("break held\\n" + "continue\\n" * 4)
    pdb.Pdb(stdin=commands, stdout=sys.stdout, nosigint=True, readrc=False).run("held()", {"held": held})"""
    output = toy.run(in_a_function(script)).stdout
    assert "mine.py(" in output and ")new()" in output, output


@pytest.mark.parametrize(("name", "action"), [("state", "replace"), ("cached_state", "replace"), ("through", "wrap")])
def test_every_way_to_clear_a_cache_clears_them_all(toy, name, action):
    toy.patch(entry("a:memo", name, action), code=CODE, discovered=False)
    toy.run(
        in_a_function(f"""
    held, suffix = a.memo, {"" if action == "wrap" else "+"!r}
    assert held() == "old"
    with mlu_patcher.applied("patches"):
        for number, clear in enumerate([a.reset, a.FORGET, held.cache_clear]):
            a.STATE[0] = str(number)
            clear()
            assert held() == a.memo() == f"{{number}}{{suffix}}", clear
        assert a.memo.cache_info() == held.cache_info()
    a.STATE[0] = "back"
    assert a.memo is held and held() == "back" and "cache_clear" not in vars(held)""")
    )


def test_what_a_wrap_made_follows_later_patches_and_comes_off(toy):
    toy.patch(entry("a:f", "shout", "wrap"), code=CODE, discovered=False)
    manifest = "patches: [{target: 'vllm.a:f', action: wrap, replacement: '.m:more'}]"
    toy.write({"more/m.yaml": manifest, "more/m.py": "def more(original): return lambda x=1: original(x) + '!'"})
    toy.run(
        in_a_function("""
    with mlu_patcher.applied("patches"):
        held = a.f
        with mlu_patcher.applied("more"):
            assert held() == a.f() == "new!"
        assert held() == "new" and held is a.f and pickle.loads(pickle.dumps(held)) is held
    assert held() == "old" """)
    )


def test_a_class_that_a_wrap_makes_pickles_and_comes_off(toy):
    toy.patch(entry("a:Spec", "extend", "wrap"), code=CODE, discovered=False)
    toy.run("""
        import pickle
        from vllm import a
        old = id(a.Spec)
        for _ in range(2):
            with mlu_patcher.applied("patches"):
                from vllm.a import Spec
                assert id(Spec) != old and type(pickle.loads(pickle.dumps(Spec()))) is Spec
            assert id(a.Spec) == id(Spec) == old
    """)


@pytest.mark.parametrize("late", [False, True])
def test_a_wrap_of_what_is_inherited_keeps_the_mixins(toy, late):
    names = ["forward", "make", "size", "__init__"]
    toy.patch(*(entry(f"a:B.{name}", "through", "wrap") for name in names), code=CODE, discovered=not late)
    toy.run("""
        from vllm.a import B, D
        mlu_patcher.apply("patches")
        assert D().forward() == D.make() == D().size == "Mix>A" and D().is_mixed
        assert B().forward() == B.make() == B().size == "A" and states() == ["applied"] * 4
    """)


@pytest.mark.parametrize(("target", "expected"), [("cuda_forward", ("A", "new")), ("forward", ("new", "new"))])
def test_an_alias_follows_its_method_but_not_the_reverse(toy, target, expected):
    toy.patch(entry(f"a:A.{target}", "method"), code=CODE)
    toy.run(f"from vllm.a import A\nassert (A().forward(), A().cuda_forward()) == {expected}")


def test_a_proxy_that_says_what_it_wraps_displaces_nothing(toy):
    toy.patch(entry("a:f", "new"), code=CODE)
    toy.run("""
        from vllm import a
        class Proxy:
            __slots__ = ["__wrapped__"]
            def __init__(self, inner): self.__wrapped__ = inner
        a.f = Proxy(a.f)
        assert states() == ["applied"]
        a.f = Proxy(print)
        assert states() == ["displaced"]
    """)


def test_a_wrap_adds_no_decorator_to_what_was_registered_beneath_it(world):
    source = """
        REGISTRY = []
        def listed(function): return lambda: [function()]
        @listed
        @(lambda function: REGISTRY.append(function) or function)
        def f(): return "old"
    """
    world.install({"a": source})
    world.patch(entry("a:f", "pair", "wrap"), code="def pair(original): return lambda: (original(), 1)")
    world.run("from vllm import a\nassert (a.f(), a.REGISTRY[0]()) == ((['old'], 1), ('old', 1))")


def test_a_wrap_keeps_what_a_cache_remembers(world):
    world.install({"a": "import functools\n@functools.cache\ndef singleton(): return object()"})
    world.patch(entry("a:singleton", "through", "wrap"), code=CODE, discovered=False)
    world.run("""
        from vllm import a
        first = a.singleton()
        with mlu_patcher.applied("patches"):
            assert a.singleton() is first and states() == ["applied"]
        assert a.singleton() is first
    """)


def test_a_function_that_two_classes_share_changes_in_one(world):
    world.install({"a": "class A: ...\nclass B: ...\nA.f = B.f = lambda self: 'old'"})
    world.patch(entry("a:B.f", "method"), code=CODE)
    world.run("from vllm.a import A, B\nassert (A().f(), B().f()) == ('old', 'new')")
