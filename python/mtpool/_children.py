"""Installs mtpool in the processes that multiprocessing spawns from this one.

A child needs mtpool to open its parent's tensors, because those are in virtual memory.
"""

import multiprocessing
import warnings
from typing import Any

from mtpool._import_hook import after_import
from mtpool._library import Error


class _Inheritance:
    """An object that installs mtpool when it is unpickled.

    A spawned child is a fresh interpreter, which unpickles its parent's process settings.
    """

    def __init__(self, options: str, pinned_options: str) -> None:
        self.arguments = options, pinned_options

    def __reduce__(self) -> tuple[Any, ...]:
        return _install_in_child, self.arguments


def _install_in_child(options: str, pinned_options: str) -> _Inheritance:
    def install() -> None:
        import mtpool.torch

        try:
            mtpool.torch._inherit(options, pinned_options)
        except Error as error:
            # The child imports the main script before this runs, and the script may already have
            # used CUDA.
            warnings.warn(f"this process keeps PyTorch's allocator: {error}", stacklevel=1)

    after_import("torch", install)
    return _Inheritance(options, pinned_options)


def pass_on(options: str, pinned_options: str) -> None:
    process: Any = multiprocessing.current_process()
    process._config["mtpool"] = _Inheritance(options, pinned_options)
