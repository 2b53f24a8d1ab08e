"""Engines compare their patches with the process that launches them, and with each API server.

The launcher meets every data-parallel engine, those of other nodes too, in a handshake before any weight is loaded.
Both sides add a key to their first message, which a vLLM without mlu-patcher passes over. An API server may be yet
another process, and engines on Ray make no handshake, so it asks them itself.
"""

import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from mlu_patcher.errors import PatchError
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.runtime.process import PROCESS

from .inventories import TELLING_METHOD, Inventory, inventory_of_this_process, note_states_in, require_the_same
from .metrics import update_gauge
from .rust import is_rust_chosen
from .stopping import planned_patches, stop_if_relied_on

_KEY = "mlu_patcher"
_patches_at_handshake: list[Patch] | None = None  # A worker in the engine's process may `apply()` more.


def compare_in_launcher(original: Callable[..., None]) -> Callable[..., None]:
    @wraps(original)
    def wait_for_engine_startup(handshake_socket: Any, *args: Any, **kwargs: Any) -> None:
        from msgspec import msgpack

        ours = inventory_of_this_process()
        receive, send = handshake_socket.recv_multipart, handshake_socket.send_multipart
        heard: list[bytes] = []

        def recv_multipart() -> tuple[bytes, bytes]:
            identity, message = receive()
            if msgpack.decode(message)["status"] == "HELLO":
                heard.append(identity)
                try:
                    require_the_same(ours, _inventory_in(message), we="the front end", they=_name_of(identity))
                except PatchError:
                    # Any engine ends on this answer. One on another node would otherwise wait for minutes.
                    send((identity, _with_inventory(msgpack.encode({}), ours)))
                    time.sleep(1)  # vLLM closes the socket without waiting for what is still to be sent.
                    raise
            return identity, message

        def send_multipart(parts: tuple[bytes, bytes], **options: Any) -> None:
            send((parts[0], _with_inventory(parts[1], ours)), **options)

        with _methods_set(handshake_socket, recv_multipart, send_multipart):
            original(handshake_socket, *args, **kwargs)
        if not heard:
            reason = "the engines' patches cannot be compared: mlu-patcher does not know this vLLM's handshake"
            stop_if_relied_on(reason, advice="upgrade mlu-patcher; MLU_PATCHER_DISABLE=compare-nodes goes without")

    return wait_for_engine_startup


def compare_in_engine(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def startup_handshake(handshake_socket: Any, *args: Any, **kwargs: Any) -> Any:
        global _patches_at_handshake
        PROCESS.report()  # Warns if the engine is of a class that has displaced our patches.
        _patches_at_handshake, ours = planned_patches(), inventory_of_this_process()
        receive, send_as_it_is = handshake_socket.recv, handshake_socket.send

        def send(message: bytes) -> None:
            send_as_it_is(_with_inventory(message, ours))

        def recv() -> bytes:
            message: bytes = receive()
            theirs = _inventory_in(message)
            if theirs or not is_rust_chosen():  # `vllm-rs serve` has no patches, and needs none that are left by now.
                require_the_same(ours, theirs, we="this engine", they="the front end")
            return message

        with _methods_set(handshake_socket, send, recv):
            return original(handshake_socket, *args, **kwargs)

    return startup_handshake


def tell_inventory(self: object) -> str:
    return inventory_of_this_process(_patches_at_handshake).as_json()


def compare_in_api_server(original: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    """A server asks for the tasks before it listens."""

    @wraps(original)
    async def get_supported_tasks_async(self: Any, *args: Any, **kwargs: Any) -> Any:
        tasks = await original(self, *args, **kwargs)
        if not vars(self).get("_mlu_patcher_has_compared"):
            for engine in self.core_engines:
                theirs = await _ask(self, engine)
                require_the_same(inventory_of_this_process(), theirs, we="this API server", they=_name_of(engine))
                if theirs:
                    note_states_in(theirs)
            self._mlu_patcher_has_compared = True
            update_gauge()
        return tasks

    return get_supported_tasks_async


async def _ask(client: Any, engine: bytes) -> Inventory | None:
    try:
        return Inventory.from_json(await client._call_utility_async(TELLING_METHOD, engine=engine))
    except Exception:  # vLLM raises no narrower kind for a method that the engine lacks.
        return None


def _name_of(identity: bytes) -> str:
    return f"engine {int.from_bytes(identity, 'little')}"


def _with_inventory(message: bytes, inventory: Inventory) -> bytes:
    from msgspec import msgpack

    return msgpack.encode({**msgpack.decode(message), _KEY: inventory.as_json()})


def _inventory_in(message: bytes) -> Inventory | None:
    from msgspec import msgpack

    text = msgpack.decode(message).get(_KEY)
    return Inventory.from_json(text) if text else None


@contextmanager
def _methods_set(socket: object, *methods: Callable[..., Any]) -> Iterator[None]:
    """On the socket itself, since vLLM polls it and compares what the poller returns."""
    vars(socket).update({method.__name__: method for method in methods})
    try:
        yield
    finally:
        for method in methods:
            del vars(socket)[method.__name__]
