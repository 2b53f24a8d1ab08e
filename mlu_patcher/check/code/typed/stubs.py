"""Just enough of torch, pydantic and msgspec for ty to see vLLM's classes through them.

A class with an unknown base may have any attribute, and every layer and model has one in torch. All else in these
packages is `Any`.
"""

ANYTHING_ELSE = "\nfrom typing import Any\ndef __getattr__(name: str) -> Any: ...\n"

_MEMBERS_OF_MODULE = """
    T_destination add_module apply bfloat16 buffers call_super_init children compile cpu cuda double dump_patches
    eval extra_repr float forward get_buffer get_extra_state get_parameter get_submodule half ipu load_state_dict
    modules mtia named_buffers named_children named_modules named_parameters parameters register_backward_hook
    register_buffer register_forward_hook register_forward_pre_hook register_full_backward_hook
    register_full_backward_pre_hook register_load_state_dict_post_hook register_load_state_dict_pre_hook
    register_module register_parameter register_state_dict_post_hook register_state_dict_pre_hook requires_grad_
    set_extra_state set_submodule share_memory state_dict to to_empty train training type xpu zero_grad _apply
    _backward_hooks _buffers _call_impl _forward_hooks _forward_pre_hooks _get_name _load_from_state_dict _modules
    _non_persistent_buffers_set _parameters _save_to_state_dict
"""

_MEMBERS_OF_MODEL = """
    copy dict json model_config model_construct model_copy model_dump model_dump_json model_extra model_fields
    model_fields_set model_json_schema model_rebuild model_validate model_validate_json
"""

# Calling a module calls its `forward`.
_TORCH_NN = """
from typing import Protocol

class _HasForward[F](Protocol):
    @property
    def forward(self) -> F: ...

class _CallsForward:
    def __get__[F](self, instance: _HasForward[F], owner: Any = None) -> F: ...

class Module:
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...
    __call__: _CallsForward
""" + "".join(f"    {name}: Any\n" for name in _MEMBERS_OF_MODULE.split())

_TORCH = """
from collections.abc import Callable
from typing import overload
from torch import nn as nn

class _Decorator:
    def __call__[F](self, function: F) -> F: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *details: Any) -> None: ...

@overload
def no_grad[F: Callable[..., Any]](function: F, /, **options: Any) -> F: ...
@overload
def no_grad(mode: bool = ..., **options: Any) -> _Decorator: ...

inference_mode = no_grad
compile = no_grad
"""

_PYDANTIC = """
def Field(default: Any = ..., *, default_factory: Any = ..., init: bool = ..., **options: Any) -> Any: ...
"""

_PYDANTIC_DATACLASSES = """
import dataclasses
from collections.abc import Callable
from typing import dataclass_transform, overload
from pydantic import Field

@overload
@dataclass_transform(field_specifiers=(dataclasses.field, Field))
def dataclass[C](cls: type[C], /, **options: Any) -> type[C]: ...
@overload
def dataclass[C](*, kw_only: bool = ..., frozen: bool = ..., **options: Any) -> Callable[[type[C]], type[C]]: ...
"""

# Not a `dataclass_transform`, as it is in pydantic: vLLM's request models take any further field.
_BASE_MODEL = """
class BaseModel:
    def __init__(self, **fields: Any) -> None: ...
""" + "".join(f"    {name}: Any\n" for name in _MEMBERS_OF_MODEL.split())

_MSGSPEC = """
from typing import dataclass_transform

def field(*, default: Any = ..., default_factory: Any = ..., name: Any = ...) -> Any: ...

@dataclass_transform(field_specifiers=(field,))
class Struct:
    __struct_fields__: Any
    def __init_subclass__(cls, **options: Any) -> None: ...
"""

STUBS = {
    "torch/__init__.pyi": _TORCH + ANYTHING_ELSE,
    "torch/nn/__init__.pyi": _TORCH_NN + ANYTHING_ELSE,
    "pydantic/__init__.pyi": _PYDANTIC + _BASE_MODEL + ANYTHING_ELSE,
    "pydantic/dataclasses.pyi": _PYDANTIC_DATACLASSES + ANYTHING_ELSE,
    "msgspec/__init__.pyi": _MSGSPEC + ANYTHING_ELSE,
}
