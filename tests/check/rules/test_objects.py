"""Calls and attributes, which take types to follow."""

from tests.support.upgrade import check_as_marked


def test_calls_that_no_longer_fit(world):
    old = """
        import functools
        def render(text, trust=False): ...
        def launch(a): ...
        def order(first, second): ...
        @functools.cache
        def cached(size): ...
        class Serving:
            def __init__(self, name, reasoning=False): ...
            def ask(self, prompt, stream=False): ...
        def serving() -> Serving: ...
    """
    new = """
        import functools
        def render(text): ...
        def launch(a, b): ...
        def order(second, first): ...
        @functools.cache
        def cached(count): ...
        class Serving:
            def __init__(self, name): ...
            def ask(self, prompt): ...
        def serving() -> Serving: ...
    """
    plugin = """
        from vllm.m import Serving, cached, launch, order, render, serving

        def use(options, first, second):
            render("x", trust=True)  # -> error call-mismatch
            render("x")
            launch(1)  # -> error call-mismatch
            launch(1, **options)
            order(first, second)  # -> error call-mismatch
            cached(size=1)  # -> error call-mismatch
            Serving("x", reasoning=True)  # -> error call-mismatch
            serving().ask("hi", stream=True)  # -> error call-mismatch
    """
    findings = check_as_marked(world, old, new, plugin)
    assert findings[-1]["name"] == "vllm.m:Serving.ask"
    assert "`stream`" in findings[-1]["message"]


def test_attributes_are_seen_under_a_base_in_torch(world):
    layer = """
        import torch
        class Layer(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.{attribute} = 1
            def forward(self, x{parameter}): ...
    """
    plugin = """
        from vllm.m import Layer

        class Mine(Layer):
            def size(self):
                self.training, self.parameters()
                return self.width  # -> error attribute-missing

        def use(layer: Layer):
            layer(1, scale=2)  # -> error call-mismatch
            layer.width  # type: ignore  # ty: ignore  -> error attribute-missing
            getattr(layer, "width", None)
            if hasattr(layer, "width"):
                layer.width
    """
    old = layer.format(attribute="width", parameter=", scale=1")
    findings = check_as_marked(world, old, layer.format(attribute="size_in", parameter=""), plugin)
    assert findings[0]["name"] == "vllm.m:Layer.width"


def test_fields_of_pydantic_and_msgspec_records(world):
    records = """
        import msgspec
        from pydantic.dataclasses import dataclass
        @dataclass
        class CacheConfig:
            {0}: int = 1
        class Params(msgspec.Struct):
            {0}: int = 1
    """
    plugin = """
        from vllm.m import CacheConfig, Params

        def use(config: CacheConfig, cache_config, other):
            CacheConfig(swap_space=1)  # -> error call-mismatch
            Params(swap_space=1)  # -> error call-mismatch
            config.swap_space  # -> error attribute-missing
            cache_config.swap_space  # -> warning attribute-missing
            other.anything
    """
    check_as_marked(world, records.format("swap_space"), records.format("offload"), plugin)


def test_a_value_of_another_type_is_a_warning(world):
    plugin = """
        from vllm.m import pad

        pad("8")  # -> warning type-mismatch
    """
    check_as_marked(world, "def pad(width: str): ...", "def pad(width: int): ...", plugin)


def test_an_attribute_with_letters_beyond_ascii(world):
    plugin = """
        from vllm.m import Box

        def use(box: Box):
            return "🙂", box.größe  # -> error attribute-missing
    """
    findings = check_as_marked(world, "class Box:\n    größe = 1", "class Box: ...", plugin)
    assert findings[0]["name"] == "vllm.m:Box.größe"
