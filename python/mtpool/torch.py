"""libmtpool as PyTorch's allocator of device and pinned memory."""

import ctypes
import os

import torch

from mtpool import _compile
from mtpool._library import FOLDER, Error, combine_options

OLDEST, NEWEST = (2, 11), (2, 16)
_TOO_LATE = (
    "it is too late to install mtpool: PyTorch has started CUDA with its own allocator. "
    "Call mtpool.torch.install() before anything uses CUDA, or run `python -m mtpool script.py`."
)

_installed_with: tuple[str, str] | None = None


def _check_pytorch() -> None:
    version = tuple(int(part) for part in torch.__version__.split(".")[:2])
    if not OLDEST <= version <= NEWEST:
        raise Error(
            f"mtpool supports PyTorch {OLDEST[0]}.{OLDEST[1]} to {NEWEST[0]}.{NEWEST[1]}, "
            f"and this is {torch.__version__}"
        )
    if not torch.version.cuda:
        raise Error(f"mtpool needs a PyTorch built for CUDA, and this is {torch.__version__}")


def install(options: str = "", *, pinned_options: str = "") -> None:
    """Call this before anything uses CUDA. The first call for a PyTorch version compiles.

    The options come after those in MTPOOL_CUDA and MTPOOL_CUDA_PINNED.
    """
    global _installed_with
    _check_pytorch()
    wanted = (
        combine_options("name=torch", "MTPOOL_CUDA", options),
        combine_options("name=torch,limit=none", "MTPOOL_CUDA_PINNED", pinned_options),
    )
    if _installed_with:
        if wanted != _installed_with and (options or pinned_options):
            raise Error("mtpool is installed already, with other options")
        return
    if torch.cuda.is_initialized():
        raise Error(_TOO_LATE)
    entry = ctypes.CDLL(str(_compile.build(FOLDER / "adapters/torch"))).mtpool_torch_install
    entry.restype = ctypes.c_bool
    if not entry(*map(os.fsencode, wanted)):
        raise Error(_TOO_LATE)
    _installed_with = wanted
