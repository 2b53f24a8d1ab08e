TOY = """
    def f(): return "old"
    class Base:
        def inherited(self): return "old"
    class C(Base):
        @staticmethod
        def static(): return "old"
        @classmethod
        def maker(cls): return "old"
        @property
        def prop(self): return "old"
        def __hidden(self): return "old"
        def __call__(self): return self.__hidden()
        def __len__(self): return 0
"""


def test_hijacks_keep_kinds_show_in_status_and_come_off(world):
    world.install({"a": TOY})
    world.run("""
        from mlu_patcher.compat import MluHijackObject as Hijack
        import vllm.a
        from vllm.a import C
        before = dict(vars(C)), dict(vars(vllm.a))
        def none(): return "new"
        def one(self): return "new"
        Hijack.apply_hijack(vllm.a, vllm.a.f, none)
        Hijack.apply_hijack(C, C.static, none)
        for original in (C.maker, C.prop, C._C__hidden, C.inherited, "added"):
            Hijack.apply_hijack(C, original, one)
        Hijack.apply_hijack(obj=C, org_func=C.__len__, hijack_func=lambda self: 1, verify_orig_func_exists=True)
        Hijack.apply_hijack(C, C.__len__, lambda self: 2)
        c = C()
        assert {vllm.a.f(), c.static(), C.maker(), c.prop, c(), c.inherited(), c.added()} == {"new"} and len(c) == 2
        assert states() == ["applied"] * 7 + ["displaced", "applied"]
        assert "is the module" in error_of(lambda: Hijack.apply_hijack(vllm, vllm.a, none))
        assert "does not exist" in error_of(lambda: Hijack.apply_hijack(C, "gone", one, True))
        Hijack.undo_hijack(C, none)
        assert (c.static(), vllm.a.f()) == ("old", "new")
        Hijack.undo_hijack()
        assert before == (dict(vars(C)), dict(vars(vllm.a))) and states() == []
    """)
