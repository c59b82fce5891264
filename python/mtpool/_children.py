"""Installs mtpool in the processes that multiprocessing spawns from this one.

They need it to open this one's tensors, which are in virtual memory.
"""

import multiprocessing
import warnings
from typing import Any

from mtpool._import_hook import after_import
from mtpool._library import Error


class _Inheritance:
    """A spawned child is a fresh interpreter that unpickles its parent's settings. Unpickling this
    one installs."""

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
            # The child has imported the script first, which may use CUDA at once.
            warnings.warn(f"this process keeps PyTorch's allocator: {error}", stacklevel=1)

    after_import("torch", install)
    return _Inheritance(options, pinned_options)


def pass_on(options: str, pinned_options: str) -> None:
    process: Any = multiprocessing.current_process()
    process._config["mtpool"] = _Inheritance(options, pinned_options)
