"""libmtpool as PyTorch's allocator of device and pinned memory."""

import ctypes
import os
import re
from typing import Any

from mtpool import _children, _pools
from mtpool._library import FOLDER, Error, options_text, users_options

OLDEST, NEWEST = (2, 11), (2, 16)
_PINNED_DEFAULTS = {"name": "torch", "cross_stream_reuse": "off", "alignment": "512"}
_TOO_LATE = (
    "it is too late to install mtpool: PyTorch has started CUDA with its own allocator. "
    "Call mtpool.torch.install() before anything uses CUDA, or run `python -m mtpool script.py`."
)

_installed_with: tuple[dict[str, str], dict[str, str]] | None = None
_is_inherited = False  # from the parent process, whose options this one may still change
_install_in_pytorch: Any = None


def _check_pytorch(torch: Any) -> None:
    version = tuple(int(part) for part in torch.__version__.split(".")[:2])
    if not OLDEST <= version <= NEWEST:
        raise Error(
            f"mtpool supports PyTorch {OLDEST[0]}.{OLDEST[1]} to {NEWEST[0]}.{NEWEST[1]}, "
            f"and this is {torch.__version__}"
        )
    if not torch.version.cuda:
        raise Error(f"mtpool needs a PyTorch built for CUDA, and this is {torch.__version__}")


def _implied_options() -> dict[str, str]:
    """What the variables for PyTorch's own allocator mean for ours."""
    text = os.environ.get("PYTORCH_CUDA_ALLOC_CONF") or os.environ.get("PYTORCH_ALLOC_CONF", "")
    settings = dict(re.findall(r"(\w+)\s*:\s*([^,\s]+)", text))
    options = {}
    # With that hook NCCL registers whole allocations, and would not hear of pages that go back.
    nccl_hook = os.environ.get("TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK", "").lower()
    is_expandable = settings.get("expandable_segments", "true").lower() != "false"
    if not is_expandable or nccl_hook in ("1", "y", "yes", "t", "true"):
        options["virtual"] = "off"
    if fraction := settings.get("per_process_memory_fraction"):
        if not re.fullmatch(r"[\d.]+(e-?\d+)?", fraction) or not 0 <= float(fraction) <= 1:
            raise ValueError(f"per_process_memory_fraction is from 0 to 1, and not {fraction}")
        options["limit"] = f"{100 * float(fraction):.4f}%"
    return options


def install(options: str = "", *, pinned_options: str = "") -> None:
    """Call this before anything uses CUDA. The first call for a PyTorch version compiles.

    The options come after those in MTPOOL_CUDA and MTPOOL_CUDA_PINNED.
    """
    global _installed_with, _is_inherited, _install_in_pytorch
    import torch  # under `python -m mtpool`, the first import installs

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
    if not _install_in_pytorch:
        library = ctypes.CDLL(str(_compile.build(FOLDER / "adapters/torch")))
        _install_in_pytorch = library.mtpool_torch_install
        _install_in_pytorch.restype = ctypes.c_bool
    _pools.configure("torch", _implied_options(), wanted[0])
    if not _install_in_pytorch(options_text(_PINNED_DEFAULTS | wanted[1])):
        raise Error(_TOO_LATE)
    # A script may set the variables at any time until CUDA starts.
    torch.cuda._lazy_call(lambda: _pools.configure("torch", _implied_options(), {}))
    _children.pass_on(options, pinned_options)
    _installed_with, _is_inherited = wanted, False


def _inherit(options: str, pinned_options: str) -> None:
    global _is_inherited
    if not _installed_with:
        install(options, pinned_options=pinned_options)
        _is_inherited = True
