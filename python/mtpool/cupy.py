"""libmtpool as CuPy's allocator, in the order of the current stream.

The fast path is in C, in src/adapters/python/cupy.c. This module handles everything else.
"""

import contextlib
import ctypes
import functools
import gc
import operator
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from ctypes import byref, c_int, c_size_t, c_void_p, py_object
from typing import Any

import cupy

from mtpool import _pools
from mtpool._library import (
    LIMIT_EXCEEDED,
    NOT_READY,
    OUT_OF_MEMORY,
    SHARED_PATH,
    c,
    fail,
    last_error,
    users_options,
)

_LEGACY, _PER_THREAD = 1, 2
_MOST_DEVICES = 64
_LARGEST_SIZE = c_size_t(-1).value


class _Attachment(ctypes.Structure):
    _fields_ = (("pool", c_void_p), ("stream", c_void_p), ("native", c_void_p))


class _Account(ctypes.Structure):
    _fields_ = (("used", c_size_t), ("limit", c_size_t))


class _Stats(ctypes.Structure):
    """The leading members of mtpool_stats."""

    _fields_ = tuple(
        (name, c_size_t)
        for name in (
            *("reserved", "peak_reserved", "allocated", "cached", "pending", "free", "unusable"),
            *("metadata", "limit", "chunks", "free_blocks"),
        )
    )


_native = ctypes.PyDLL(str(SHARED_PATH))
_native.mtp_cupy_allocator.restype = py_object
_native.mtp_cupy_allocator.argtypes = [py_object] * 5
_native.mtp_cupy_try_allocate.restype = py_object
_native.mtp_cupy_try_allocate.argtypes = [c_void_p, c_void_p, c_int, c_size_t]
_native.mtp_python_array_account.restype = ctypes.POINTER(_Account)


def _stats_of(pool: int) -> _Stats:
    stats = _Stats()
    c.mtpool_get_stats(pool, byref(stats), ctypes.sizeof(stats))
    return stats


def _trim(pool: int) -> None:
    """Trims a pool. Like PyTorch's empty_cache(), this does nothing while a capture is open."""
    if c.mtpool_trim(pool, 0) not in (0, NOT_READY):
        fail()


def _stream_key(native: int) -> tuple[int, int]:
    """Adds the thread's id for the per-thread stream, whose handle is the same on all threads."""
    return native, threading.get_ident() if native == _PER_THREAD else 0


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.streams: dict[int, int] = {}  # attachments' addresses, which cupy.c reads


class _GraphMemory:
    """The private pool that a stream's graphs share, until all of them have been destroyed."""

    def __init__(self, parent: int, native: int) -> None:
        options = b"name=cupy-graph,virtual=on"
        pool = c.mtpool_create_private(parent, None, None, options) or fail()
        self.attachment = _Attachment(pool, c.mtpool_stream_attach_unnamed(pool) or fail(), native)
        self.latest_capture = 0
        self.watches: list[int | None] = []

    def has_graphs(self) -> bool:
        self.watches = [each for each in self.watches if not c.mtp_python_graph_has_ended(each)]
        return bool(self.watches)

    def note_capture(self, capture: int) -> None:
        if capture != self.latest_capture:
            self.has_graphs()
            self.watches.append(c.mtp_python_watch_graph(self.attachment.native))
            self.latest_capture = capture


class _Device:
    def __init__(self, number: int, limit: int) -> None:
        self.number = number
        self.pool: int = c.mtp_python_pool(number) or fail()
        self.account = _native.mtp_python_array_account(number).contents
        self.account.limit = limit
        self.lock = threading.RLock()
        self.attachments: dict[int, _Attachment] = {}
        self.by_thread = threading.local()
        self.graphs: dict[tuple[int, int], _GraphMemory] = {}  # by _stream_key()

    def attachment(self, native: int) -> _Attachment:
        """Returns a stream's attachment, and creates it on first use.

        CuPy destroys streams without notice, so most are attached as unnamed streams.
        """
        is_per_thread = native == _PER_THREAD
        table: dict[Any, Any] = vars(self.by_thread) if is_per_thread else self.attachments
        with self.lock:
            if native not in table:
                is_named = is_per_thread or c.mtp_python_stream_lasts(native)
                stream = (
                    c.mtpool_stream_attach(self.pool, native)
                    if is_named
                    else c.mtpool_stream_attach_unnamed(self.pool)
                )
                table[native] = _Attachment(self.pool, stream or fail(), native)
                if is_per_thread:
                    weakref.finalize(table[native], c.mtpool_stream_detach, stream).atexit = False
            attachment: _Attachment = table[native]
            return attachment

    def graph_attachment(self, capture: int, native: int) -> _Attachment:
        key = _stream_key(native)
        with self.lock:
            if key not in self.graphs:
                self.graphs[key] = _GraphMemory(self.pool, native)
            self.graphs[key].note_capture(capture)
            return self.graphs[key].attachment

    def release_ended_graphs(self) -> None:
        with self.lock:
            for key, memory in list(self.graphs.items()):
                pool = memory.attachment.pool
                if key in self.graphs and not memory.has_graphs():
                    _trim(pool)
                    if not _stats_of(pool).reserved and c.mtpool_destroy(pool) == 0:
                        del self.graphs[key]

    @contextlib.contextmanager
    def sparing_capture(self, native: int) -> Iterator[int]:
        """Yields the id of the stream's capture or 0, and closes the capture gate during a capture.

        The pool cannot detect a capture on an unnamed stream by itself.
        """
        capture = c.mtp_python_capture_id(native)
        if capture:
            c.mtpool_capture_gate_close(self.pool)
        try:
            yield capture
        finally:
            if capture:
                c.mtpool_capture_gate_open(self.pool)

    def try_allocate(self, native: int, capture: int, size: int) -> Any:
        """A capture tries its private pool, and then its stream's memory, as CuPy's pool would."""
        choices = [self.graph_attachment(capture, native)] if capture else []
        for choice in (*choices, self.attachment(native)):
            if pointer := _native.mtp_cupy_try_allocate(
                choice.pool, choice.stream, self.number, size
            ):
                return pointer
        return None

    def explain_failure(self, size: int) -> Exception:
        used, limit = self.account.used, self.account.limit
        if size > _LARGEST_SIZE // 2 or (limit and used + -(-size // 512) * 512 > limit):
            error: Exception = cupy.cuda.memory.OutOfMemoryError(size, used, limit)
            return error
        if c.mtpool_last_status() not in (OUT_OF_MEMORY, LIMIT_EXCEEDED, NOT_READY):
            fail()
        stats = _stats_of(self.pool)
        limit = 0 if stats.limit == _LARGEST_SIZE else stats.limit
        error = cupy.cuda.memory.OutOfMemoryError(size, stats.reserved, limit)
        error.args = (f"{error} {last_error()}",)
        return error


def _handle_of(stream: Any) -> int:
    """Returns a stream's handle. Both handles of the legacy default stream become 0."""
    handle: int = stream.ptr
    if handle == 0 and _default_is_per_thread:
        return _PER_THREAD
    return 0 if handle == _LEGACY else handle


class _MemoryPool(cupy.cuda.MemoryPool):  # type: ignore[misc]
    """The replacement for CuPy's default memory pool. Each method acts on the current device."""

    def __init__(self, former: Any) -> None:
        super().__init__()
        self.former = former
        self.devices: dict[int, _Device] = {}
        self.lock = threading.RLock()
        self.thread_state = _ThreadState()
        self.malloc = _native.mtp_cupy_allocator(
            cupy.cuda.UnownedMemory,
            cupy.cuda.MemoryPointer,
            cupy.cuda.get_current_stream,
            self.thread_state,
            self.allocate_slowly,
        )

    def device(self) -> _Device:
        number = cupy.cuda.runtime.getDevice()
        with self.lock:
            if number not in self.devices:
                self.devices[number] = _Device(number, self.former.get_limit())
            return self.devices[number]

    def allocate_slowly(self, size: int) -> Any:
        size = operator.index(size)
        if size < 0 or size > _LARGEST_SIZE:
            raise OverflowError(f"no allocation has {size} bytes")
        if not size:
            return cupy.cuda.MemoryPointer(cupy.cuda.Memory(0), 0)
        device, native = self.device(), _handle_of(cupy.cuda.get_current_stream())
        if c.mtp_python_current_device() < 0:
            cupy.cuda.runtime.setDevice(device.number)  # cudaMalloc would leave a context too
        key = cupy.cuda.get_current_stream().ptr * _MOST_DEVICES + device.number
        with device.sparing_capture(native) as capture:
            self.thread_state.streams[key] = ctypes.addressof(device.attachment(native))
            if pointer := device.try_allocate(native, capture, size):
                return pointer
            gc.collect()  # reference cycles may be keeping arrays alive
            device.release_ended_graphs()
            self.former.free_all_blocks()
            if pointer := device.try_allocate(native, capture, size):
                return pointer
            error = device.explain_failure(size)
            c.mtp_python_refit_limit(device.number)
            raise error

    def empty(self, device: _Device) -> None:
        with device.sparing_capture(_handle_of(cupy.cuda.get_current_stream())):
            device.release_ended_graphs()
            _trim(device.pool)
            c.mtp_python_refit_limit(device.number)

    def free_all_blocks(self, stream: Any = None) -> None:
        self.former.free_all_blocks(stream)
        self.empty(self.device())

    def free_all_free(self) -> None:
        self.free_all_blocks()

    def used_bytes(self) -> int:
        return int(self.device().account.used + self.former.used_bytes())

    def free_bytes(self) -> int:
        stats = _stats_of(self.device().pool)
        return int(stats.reserved - stats.allocated + self.former.free_bytes())

    def total_bytes(self) -> int:
        return self.used_bytes() + self.free_bytes()

    def n_free_blocks(self) -> int:
        stats = _stats_of(self.device().pool)
        return int(stats.free_blocks + bool(stats.cached + stats.pending))

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        self.former.set_limit(size, fraction)
        self.device().account.limit = self.former.get_limit()

    def get_limit(self) -> int:
        return int(self.former.get_limit())


def _follow_captures(pool: _MemoryPool, kind: type) -> None:
    """Keeps other threads from waiting for the device between begin_capture and end_capture."""
    methods: Any = kind
    begin, end = methods.begin_capture, methods.end_capture

    @functools.wraps(begin)
    def begin_capture(stream: Any, *arguments: Any, **named: Any) -> Any:
        handle = pool.device().pool
        c.mtpool_capture_gate_close(handle)
        open_gate = weakref.finalize(stream, c.mtpool_capture_gate_open, handle)
        try:
            result = begin(stream, *arguments, **named)
        except BaseException:
            open_gate()
            raise
        _open_captures[_stream_key(_handle_of(stream))] = open_gate
        return result

    @functools.wraps(end)
    def end_capture(stream: Any) -> Any:
        try:
            return end(stream)
        finally:
            native = _handle_of(stream)
            if not c.mtp_python_capture_id(native) and _stream_key(native) in _open_captures:
                _open_captures.pop(_stream_key(native))()

    methods.begin_capture, methods.end_capture = begin_capture, end_capture


def _order_reused_handles() -> None:
    """Makes a new stream wait for the work of a destroyed stream that had the same handle.

    The driver may reuse a handle while the old stream still has work, and the new stream then
    inherits the old stream's freed blocks.
    """
    create, destroy = cupy.cuda.Stream.__init__, cupy.cuda.Stream.__del__
    last_work: dict[int, Any] = {}

    @functools.wraps(create)
    def create_after(stream: Any, *arguments: Any, **named: Any) -> None:
        create(stream, *arguments, **named)
        if event := last_work.pop(stream.ptr, None):
            stream.wait_event(event)

    # Bind is_finalizing now, because the modules may be gone before the last stream is destroyed.
    def mark_and_destroy(stream: Any, is_exiting: Any = sys.is_finalizing) -> None:
        try:
            # Only a stream that CuPy created has a device id.
            is_made_here = not is_exiting() and stream.ptr > _PER_THREAD and stream.device_id >= 0
            if is_made_here and not stream.is_capturing():
                with cupy.cuda.Device(stream.device_id):
                    last_work[stream.ptr] = stream.record(cupy.cuda.Event(disable_timing=True))
        finally:
            destroy(stream)

    cupy.cuda.Stream.__init__, cupy.cuda.Stream.__del__ = create_after, mark_and_destroy


_default_is_per_thread = bool(int(os.environ.get("CUPY_CUDA_PER_THREAD_DEFAULT_STREAM", "0")))
_open_captures: dict[tuple[int, int], Any] = {}
_pool: _MemoryPool | None = None


def install(options: str = "") -> None:
    """Makes libmtpool CuPy's allocator. The options override those in MTPOOL_CUDA."""
    global _pool
    _pools.configure("cupy", users_options("MTPOOL_CUDA", options))
    if not _pool:
        _pool = _MemoryPool(cupy.get_default_memory_pool())
        _follow_captures(_pool, cupy.cuda.Stream)
        _follow_captures(_pool, cupy.cuda.ExternalStream)
        _order_reused_handles()
    cupy._default_memory_pool = _pool
    cupy.cuda.set_allocator(_pool.malloc)


def empty_cache() -> None:
    """Gives the unused memory of every device back to the driver."""
    if _pool:
        for device in list(_pool.devices.values()):
            _pool.empty(device)
