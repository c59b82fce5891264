"""The options of the devices' pools, which PyTorch and CuPy share."""

import os
import re
import threading
import warnings

from mtpool._library import Error, c, last_error, options_text

# Both frameworks guarantee that a freed block is reused only on its own stream, and align blocks to
# 512 bytes.
_DEFAULTS = {"virtual": "on", "cross_stream_reuse": "off", "alignment": "512"}
_PLAIN = {"virtual": "off"}

_lock = threading.Lock()
_chosen: dict[str, str] = {}
_in_force: dict[str, str] = {}


def pytorch_settings() -> dict[str, str]:
    """Returns the settings for PyTorch's own allocator from the environment."""
    text = os.environ.get("PYTORCH_CUDA_ALLOC_CONF") or os.environ.get("PYTORCH_ALLOC_CONF", "")
    return dict(re.findall(r"(\w+)\s*:\s*([^,\s]+)", text))


def _implied_options() -> dict[str, str]:
    # With this hook NCCL registers whole allocations, and would not be told when some of their
    # pages are released. That rules out virtual memory.
    nccl_hook = os.environ.get("TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK", "").lower()
    is_expandable = pytorch_settings().get("expandable_segments", "true").lower() != "false"
    return {} if is_expandable and nccl_hook not in ("1", "y", "yes", "t", "true") else _PLAIN


def _apply(wanted: dict[str, str]) -> bool:
    changed = {name: value for name, value in wanted.items() if _in_force.get(name) != value}
    if c.mtp_python_set_options(options_text(wanted), options_text(changed)):
        return False
    _in_force.update(wanted)
    return True


def is_chosen(option: str) -> bool:
    return option in _chosen


def configure(framework: str, chosen: dict[str, str]) -> None:
    """Applies the user's options, which override those that PyTorch's variables imply."""
    with _lock:
        so_far = _DEFAULTS | {"name": framework} | _in_force
        if not _apply(so_far | _implied_options() | _chosen | chosen):
            if not _apply(so_far | chosen):
                raise Error(f"mtpool has allocated already, with other options: {last_error()}")
            warnings.warn(
                "mtpool has allocated virtual memory already: set PyTorch's variables earlier",
                stacklevel=2,
            )
        _chosen.update(chosen)
