"""libmtpool as CuPy's allocator, in the order of the current stream."""

import os
import sys
import threading
import weakref
from collections.abc import Callable
from ctypes import c_size_t
from typing import Any

import cupy

from mtpool._library import (
    LIMIT_EXCEEDED,
    OUT_OF_MEMORY,
    Error,
    c,
    combine_options,
    fail,
    last_error,
)

_LEGACY, _PER_THREAD = 1, 2
_LARGEST_SIZE = c_size_t(-1).value


def _is_capturing(stream: Any) -> bool:
    return bool(stream.ptr > _LEGACY and stream.is_capturing())


def _outside_capture(pool: int, call: Callable[..., Any], *arguments: Any) -> Any:
    """CuPy tells nobody of a capture, and any call may want to fence the whole device."""
    if not _is_capturing(cupy.cuda.get_current_stream()):
        return call(*arguments)
    c.mtpool_capture_gate_close(pool)
    try:
        return call(*arguments)
    finally:
        c.mtpool_capture_gate_open(pool)


class _Owner:
    """Of a block, or of an attachment."""

    __slots__ = ("arguments", "end", "pool")

    def __init__(self, pool: int, end: Callable[..., int], *arguments: int) -> None:
        self.pool, self.end, self.arguments = pool, end, arguments

    # Bound now, because the modules may be gone before the last array is.
    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_exiting():
            _outside_capture(self.pool, self.end, *self.arguments)


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.by_handle: dict[int, _Owner] = {}


class _Device:
    """CuPy destroys a stream without notice, so only the default ones are attached by name."""

    def __init__(self, number: int, options: str) -> None:
        self.pool: int = c.mtpool_create(b"cuda:%d" % number, os.fsencode(options)) or fail()
        self.by_handle: dict[int, _Owner] = {}
        self.by_thread = _PerThread()

    def allocate(self, stream: Any, size: int) -> int | None:
        handle = stream.ptr or (_PER_THREAD if _default_is_per_thread else _LEGACY)
        table = self.by_thread.by_handle if handle == _PER_THREAD else self.by_handle
        if handle not in table:
            attached = (
                c.mtpool_stream_attach(self.pool, handle)
                if handle in (_LEGACY, _PER_THREAD)
                else c.mtpool_stream_attach_unnamed(self.pool)
            )
            table.setdefault(handle, _Owner(self.pool, c.mtpool_stream_detach, attached or fail()))
            # The driver may give the handle to another stream while this one still has work.
            if handle > _PER_THREAD and isinstance(stream, cupy.cuda.Stream):
                weakref.finalize(stream, lambda: table.pop(handle, None))
        address: int | None = c.mtpool_alloc_async(table[handle].arguments[0], size)
        return address

    def out_of_memory(self, size: int) -> Exception:
        figures = (c_size_t * 9)()  # mtpool_stats, from `reserved` to `limit`
        c.mtpool_get_stats(self.pool, figures, 9 * 8)
        reserved, limit = figures[0], figures[8]
        error: Exception = cupy.cuda.memory.OutOfMemoryError(
            size, reserved, 0 if limit == _LARGEST_SIZE else limit
        )
        error.args = (f"{error} {last_error()}",)
        return error


_default_is_per_thread = False
_options: str | None = None
_devices: dict[int, _Device] = {}
_making_device = threading.Lock()


def _device(number: int) -> _Device:
    if number not in _devices:
        with _making_device:
            if number not in _devices:
                _devices[number] = _Device(number, _options or "")
    return _devices[number]


def _allocate(size: int) -> Any:
    number = cupy.cuda.runtime.getDevice()
    if not size:
        return cupy.cuda.MemoryPointer(cupy.cuda.Memory(0), 0)
    device = _device(number)
    stream = cupy.cuda.get_current_stream()
    address = _outside_capture(device.pool, device.allocate, stream, size)
    if not address:
        if c.mtpool_last_status() in (OUT_OF_MEMORY, LIMIT_EXCEEDED):
            raise device.out_of_memory(size)
        fail()
    # Nor does CuPy say when a graph ends, so its blocks are never freed.
    owner = (
        None if _is_capturing(stream) else _Owner(device.pool, c.mtpool_free, device.pool, address)
    )
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, size, owner, number), 0)


def install(options: str = "") -> None:
    """Arrays come from libmtpool from now on. The options come after those in MTPOOL_CUDA."""
    global _options, _default_is_per_thread
    wanted = combine_options("name=cupy", "MTPOOL_CUDA", options)
    if _devices and options and wanted != _options:
        raise Error("mtpool has allocated for CuPy already, with other options")
    if not _devices:
        _options = wanted
    _default_is_per_thread = bool(int(os.environ.get("CUPY_CUDA_PER_THREAD_DEFAULT_STREAM", "0")))
    cupy.cuda.set_allocator(_allocate)


def empty_cache() -> None:
    """Gives unused memory back to the driver, as `free_all_blocks` does for CuPy's own pool."""
    for device in list(_devices.values()):
        if _outside_capture(device.pool, c.mtpool_trim, device.pool, 0):
            fail()
