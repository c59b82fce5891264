"""Installs mtpool in this process, and in those that multiprocessing spawns from it."""

import multiprocessing
import warnings
from typing import Any

from mtpool._library import Error


class _Inheritance:
    """A spawned child is a fresh interpreter that unpickles its parent's settings. Unpickling this
    one installs."""

    def __init__(self, options: str) -> None:
        self.options = options

    def __reduce__(self) -> tuple[Any, ...]:
        return _install_in_child, (self.options,)


def _install_here(options: str) -> None:
    import mtpool.torch

    mtpool.torch.install(options)


def _install_in_child(options: str) -> _Inheritance:
    try:
        _install_here(options)
    except Error as error:
        # The child has imported the script first, which may use CUDA at once.
        warnings.warn(f"this process keeps PyTorch's allocator: {error}", stacklevel=1)
    return _Inheritance(options)


def install(options: str) -> None:
    _install_here(options)
    process: Any = multiprocessing.current_process()
    process._config["mtpool"] = _Inheritance(options)
