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


def test_a_probe_excuses_only_its_own_object_and_the_old_name_of_what_vllm_has(world):
    config = "class Config:\n    eager: bool = False\n    lora: object = None\n    {}: int = 1\n"
    config += "class Other:\n    max_len = 3\nclass Whole:\n    config: Config\n"
    plugin = """
        from vllm.m import Config, Whole

        class Mine(Config):
            def size(self):
                if hasattr(self, "cached"):
                    return self.cached
                return self.max_len  # -> error attribute-missing

            def either(self):
                self.max_len if hasattr(type(self), "max_len") else 0
                return self.limit if hasattr(self, "limit") else self.max_len

        def after_a_flag(config: Config):
            if getattr(config, "mlu_fast", False):
                return 0
            return config.max_len  # -> error attribute-missing

        def about_something_else(config: Config, layer, whole: Whole):
            0 if hasattr(config, "mlu_fast") else config.max_len  # -> error attribute-missing
            0 if getattr(config, "eager", False) else config.max_len  # -> error attribute-missing
            0 if getattr(config, "lora", None) else config.max_len  # -> error attribute-missing
            0 if hasattr(layer, "max_len") else config.max_len  # -> error attribute-missing
            0 if hasattr(layer, "limit") else config.max_len  # -> error attribute-missing
            config.max_len if hasattr(whole, "max_len") else 0  # -> error attribute-missing
            0 if not hasattr(config, "limit") else config.max_len  # -> error attribute-missing
            0 if hasattr(config, "limit") and layer else config.max_len  # -> error attribute-missing

        def the_same_object(config: Config, whole: Whole):
            part = whole.config
            part.max_len if hasattr(whole.config, "max_len") else 0
            whole.config.max_len if getattr(part, "max_len", None) else 0
            config.max_len if getattr(Config, "max_len", None) else 0
            Config.max_len if hasattr(config, "max_len") else 0

        def the_new_name_or_the_old(config: Config, whole: Whole):
            config.limit if hasattr(config, "limit") else config.max_len
            config.max_len if not hasattr(config, "limit") else config.limit
            getattr(config, "limit", None) or config.max_len
            whole.limits if hasattr(whole, "limits") else whole.config.max_len
            if getattr(whole.config, "limit", None) is None:
                return whole.config.max_len

        class Runner:
            def __init__(self, whole: Whole):
                self.whole = whole

            def size(self):
                return self.whole.limits if hasattr(self.whole, "limits") else self.whole.config.max_len
    """
    check_as_marked(world, config.format("max_len"), config.format("limit") + "    limits: int = 1\n", plugin)
