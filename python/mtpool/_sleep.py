"""Tagging PyTorch's tensors, and putting them to sleep. mtpool.torch re-exports these names."""

import contextlib
import threading
from collections.abc import Iterable, Iterator
from ctypes import c_bool, c_char_p, c_int, c_ulonglong
from typing import Any

from mtpool._library import LIMIT_EXCEEDED, OUT_OF_MEMORY, Error

UNTAGGED = "untagged"
Tags = str | Iterable[str]

_SIGNATURES: dict[str, tuple[type | None, list[type]]] = {
    "mtpool_torch_enter_tag": (c_ulonglong, [c_ulonglong]),
    "mtpool_torch_leave_tag": (None, [c_ulonglong, c_ulonglong]),
    "mtpool_torch_sleep": (c_int, [c_ulonglong, c_bool]),
    "mtpool_torch_wake": (c_int, [c_ulonglong]),
    "mtpool_torch_sleep_failure": (c_char_p, []),
}

_adapter: Any = None
_lock = threading.RLock()
_numbers = {UNTAGGED: 0}  # the number by which the adapter knows each tag
_asleep: set[str] = set()  # the tags that are wholly or partly asleep


def connect(adapter: Any) -> None:
    global _adapter
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(adapter, name)
        function.restype, function.argtypes = result, arguments
    _adapter = adapter


def _start_cuda() -> None:
    import torch

    if not _adapter:
        raise Error("mtpool is not PyTorch's allocator: call mtpool.torch.install() first")
    torch.cuda.init()


def _known(tags: Tags | None) -> list[str]:
    if tags is None:
        return list(_numbers)
    names = [tags] if isinstance(tags, str) else list(tags)
    for name in names:
        if name not in _numbers:
            raise ValueError(f"there is no tag {name!r}; there are {list(_numbers)}")
    return names


def _failure(status: int, verb: str, name: str) -> Exception:
    import torch

    cause = _adapter.mtpool_torch_sleep_failure().decode(errors="replace")
    kind: type[Exception] = (
        torch.OutOfMemoryError if status in (OUT_OF_MEMORY, LIMIT_EXCEEDED) else Error
    )
    return kind(f"the memory of {name!r} cannot {verb}: {cause}")


@contextlib.contextmanager
def tag(name: str) -> Iterator[None]:
    """Tags the device tensors that this thread creates in the block. The innermost tag applies."""
    if not isinstance(name, str):
        raise TypeError(f"a tag is text, as in 'weights', not {type(name).__name__}")
    _start_cuda()
    with _lock:
        number = _numbers.setdefault(name, len(_numbers))
    outer = _adapter.mtpool_torch_enter_tag(number)
    try:
        yield
    finally:
        _adapter.mtpool_torch_leave_tag(number, outer)


def _wake(name: str) -> int:
    status: int = _adapter.mtpool_torch_wake(_numbers[name])
    if not status:
        _asleep.discard(name)
    return status


def sleep(tags: Tags | None = None, *, discard: bool | Tags = False) -> None:
    """Releases the device memory of these tags, or of all tags, but keeps its addresses.

    The contents are saved in pinned memory, except for the tags in `discard`. True discards every
    tag that is put to sleep. The tensors must not be used until wake(). After a failure, the tags
    that this call put to sleep are woken again, and the message says if that also failed.
    """
    _start_cuda()
    with _lock:
        names = _known(tags)
        discarded = names if discard is True else _known(discard or [])
        if awake := [name for name in discarded if name not in names]:
            raise ValueError(f"the tag {awake[0]!r} is to be discarded, but not to sleep")
        asleep_before = set(_asleep)
        # Saving may run out of room, so it comes before anything is discarded.
        for name in sorted(names, key=discarded.__contains__):
            _asleep.add(name)
            if status := _adapter.mtpool_torch_sleep(_numbers[name], name in discarded):
                failure = _failure(status, "sleep", name)
                if left := [each for each in sorted(_asleep - asleep_before) if _wake(each)]:
                    raise Error(f"{failure}. Some of {left} may be asleep: sleep again, or wake")
                raise failure


def wake(tags: Tags | None = None) -> None:
    """Restores the memory of these tags, or of all tags, with the contents that were saved.

    After a failure some tags are still asleep, and the call can be repeated.
    """
    _start_cuda()
    with _lock:
        for name in _known(tags):
            if name in _asleep and (status := _wake(name)):
                raise _failure(status, "wake", name)
