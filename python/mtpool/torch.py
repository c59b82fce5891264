"""libmtpool as PyTorch's allocator of device and pinned memory."""

import ctypes
import re
from typing import Any

from mtpool import _children, _pools, _sleep
from mtpool._library import FOLDER, Error, options_text, users_options
from mtpool._sleep import UNTAGGED, sleep, tag, wake

__all__ = ["UNTAGGED", "install", "sleep", "tag", "wake"]

OLDEST, NEWEST = (2, 11), (2, 16)
_PINNED_DEFAULTS = {"name": "torch", "cross_stream_reuse": "off", "alignment": "512"}
_TOO_LATE = (
    "it is too late to install mtpool: PyTorch has started CUDA with its own allocator. "
    "Call mtpool.torch.install() before anything uses CUDA, or run `python -m mtpool script.py`."
)

_installed_with: tuple[dict[str, str], dict[str, str]] | None = None
_is_inherited = False  # installed with the parent process's options, which may still be changed
_adapter: Any = None


def _check_pytorch(torch: Any) -> None:
    version = tuple(int(part) for part in torch.__version__.split(".")[:2])
    if not OLDEST <= version <= NEWEST:
        raise Error(
            f"mtpool supports PyTorch {OLDEST[0]}.{OLDEST[1]} to {NEWEST[0]}.{NEWEST[1]}, "
            f"and this is {torch.__version__}"
        )
    if not torch.version.cuda:
        raise Error(f"mtpool needs a PyTorch built for CUDA, and this is {torch.__version__}")


def _read_variables() -> None:
    """Runs when CUDA starts, because a script may set PyTorch's variables at any time before."""
    _pools.configure("torch", {})
    fraction = _pools.pytorch_settings().get("per_process_memory_fraction", "1")
    if not re.fullmatch(r"[\d.]+(e-?\d+)?", fraction) or not 0 <= float(fraction) <= 1:
        raise ValueError(f"per_process_memory_fraction is from 0 to 1, and not {fraction}")
    if not _pools.is_chosen("limit"):
        _adapter.mtpool_torch_set_first_fraction(ctypes.c_double(float(fraction)))


def install(options: str = "", *, pinned_options: str = "") -> None:
    """Makes libmtpool PyTorch's allocator. Call this before anything uses CUDA.

    The first call for each PyTorch version compiles the adapter. The options override those in
    MTPOOL_CUDA and MTPOOL_CUDA_PINNED.
    """
    global _installed_with, _is_inherited, _adapter
    import torch  # under `python -m mtpool`, the first import installs mtpool

    from mtpool import _compile

    _check_pytorch(torch)
    wanted = (
        users_options("MTPOOL_CUDA", options),
        users_options("MTPOOL_CUDA_PINNED", pinned_options),
    )
    if _installed_with and (wanted == _installed_with or not (options or pinned_options)):
        return
    if _installed_with and not _is_inherited:
        raise Error("mtpool is installed already, with other options")
    if torch.cuda.is_initialized():
        raise Error(_TOO_LATE)
    if not _adapter:
        _adapter = ctypes.CDLL(str(_compile.build(FOLDER / "adapters/torch")))
        _adapter.mtpool_torch_install.restype = ctypes.c_bool
    _pools.configure("torch", wanted[0])
    if not _adapter.mtpool_torch_install(options_text(_PINNED_DEFAULTS | wanted[1])):
        raise Error(_TOO_LATE)
    _sleep.connect(_adapter)
    torch.cuda._lazy_call(_read_variables)
    _children.pass_on(options, pinned_options)
    _installed_with, _is_inherited = wanted, False


def _inherit(options: str, pinned_options: str) -> None:
    global _is_inherited
    if not _installed_with:
        install(options, pinned_options=pinned_options)
        _is_inherited = True
