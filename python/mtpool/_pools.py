"""The options of the devices' pools, which PyTorch and CuPy share."""

import threading

from mtpool._library import Error, c, last_error, options_text

# Both frameworks promise that a freed block stays with its stream, and align to 512 bytes.
_DEFAULTS = {"virtual": "on", "cross_stream_reuse": "off", "alignment": "512"}

_lock = threading.Lock()
_implied: dict[str, str] = {}
_chosen: dict[str, str] = {}
_in_force: dict[str, str] = {}


def configure(framework: str, implied: dict[str, str], chosen: dict[str, str]) -> None:
    """Adds what a framework's own settings imply, and what the user has chosen, which wins."""
    with _lock:
        defaults = _DEFAULTS | {"name": _in_force.get("name", framework)}
        wanted = defaults | _implied | implied | _chosen | chosen
        changed = {name: value for name, value in wanted.items() if _in_force.get(name) != value}
        if c.mtp_python_set_options(options_text(wanted), options_text(changed)):
            raise Error(f"mtpool has allocated already, with other options: {last_error()}")
        _implied.update(implied)
        _chosen.update(chosen)
        _in_force.update(wanted)
