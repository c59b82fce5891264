"""The ctypes bindings to the C library that is bundled in this package."""

import ctypes
import os
import signal
import sys
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Literal, NoReturn

FOLDER = Path(__file__).resolve().parent
PATH = FOLDER / "libmtpool.so.0"
SHARED_PATH = FOLDER / "libmtpool-python.so"
OUT_OF_MEMORY, LIMIT_EXCEEDED, NOT_READY = 2, 3, 7
FORMATS = ("text", "json", "prometheus")
_WITHOUT_EFFECTS = ",reserve=0,trace=off,profile=off,report=off,control=off"

_Writer = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_size_t)
_SIGNATURES: dict[str, tuple[type, list[type]]] = {
    "mtpool_version": (c_char_p, []),
    "mtpool_last_error": (c_char_p, []),
    "mtpool_last_status": (c_int, []),
    "mtpool_create": (c_void_p, [c_char_p, c_char_p]),
    "mtpool_create_private": (c_void_p, [c_void_p, c_void_p, c_void_p, c_char_p]),
    "mtpool_destroy": (c_int, [c_void_p]),
    "mtpool_trim": (c_int, [c_void_p, c_size_t]),
    "mtpool_get_stats": (c_int, [c_void_p, c_void_p, c_size_t]),
    "mtpool_report": (c_int, [c_void_p, c_int, _Writer, c_void_p]),
    "mtpool_stream_attach": (c_void_p, [c_void_p, c_void_p]),
    "mtpool_stream_attach_unnamed": (c_void_p, [c_void_p]),
    "mtpool_stream_detach": (c_int, [c_void_p]),
    "mtpool_capture_gate_close": (c_int, [c_void_p]),
    "mtpool_capture_gate_open": (c_int, [c_void_p]),
    "mtp_python_set_options": (c_int, [c_char_p, c_char_p]),
    "mtp_python_pool": (c_void_p, [c_int]),
    "mtp_python_refit_limit": (c_int, [c_int]),
    "mtp_python_stream_lasts": (c_bool, [c_void_p]),
    "mtp_python_current_device": (c_int, []),
    "mtp_python_capture_id": (c_uint64, [c_void_p]),
    "mtp_python_watch_graph": (c_void_p, [c_void_p]),
    "mtp_python_graph_has_ended": (c_bool, [c_void_p]),
}

# Load libmtpool by its path first, so that no other copy is picked up. The handle of the second
# library then finds the symbols of both.
ctypes.CDLL(str(PATH))
c = ctypes.CDLL(str(SHARED_PATH))
for _name, (_result, _arguments) in _SIGNATURES.items():
    _function = getattr(c, _name)
    _function.restype, _function.argtypes = _result, _arguments


class Error(RuntimeError):
    """libmtpool has refused or failed."""


def last_error() -> str:
    return str(c.mtpool_last_error().decode(errors="replace"))


def fail() -> NoReturn:
    raise Error(last_error())


def version() -> str:
    return str(c.mtpool_version().decode())


def read_options(text: str, origin: str) -> dict[str, str]:
    """Parses options into a dict, so that a mistake is reported before the first allocation."""
    if not isinstance(text, str):
        raise TypeError(f"the options are text, as in 'limit=90%', not {type(text).__name__}")
    if "\0" in text:
        raise ValueError(f"the options {origin} contain a NUL character")
    text = text.strip()
    if text[:1] in ("'", '"') and text.find(text[0], 1) == len(text) - 1:
        text = text[1:-1]
    # Creating a host pool validates the text without initializing the driver.
    trial = c.mtpool_create(b"host", os.fsencode(text + _WITHOUT_EFFECTS))
    if not trial:
        cause = last_error().removeprefix("mtpool_create: ")
        raise ValueError(f"mtpool: the options {origin}: {cause}")
    c.mtpool_destroy(trial)
    items = (item.partition("=") for item in text.split(",") if item.strip())
    return {name.strip().lower(): value.strip() for name, _, value in items}


def users_options(variable: str, given: str) -> dict[str, str]:
    """Merges the options in an environment variable with the given ones, which take priority."""
    from_environment = read_options(os.environ.get(variable, ""), f"in {variable}")
    return from_environment | read_options(given, "given")


def options_text(options: dict[str, str]) -> bytes:
    return os.fsencode(",".join(f"{name}={value}" for name, value in options.items()))


def report(form: Literal["text", "json", "prometheus"] = "text") -> str:
    """Returns a report on the memory of every pool."""
    if form not in FORMATS:
        raise ValueError(f"the form is one of {', '.join(FORMATS)}, not {form!r}")
    parts: list[bytes] = []
    append = _Writer(lambda _, text, length: parts.append(ctypes.string_at(text, length)))
    if c.mtpool_report(None, FORMATS.index(form), append, None):
        fail()
    return b"".join(parts).decode(errors="replace")


def run_command() -> NoReturn:
    """The `mtpool` command."""
    # Python ignores these, and a program under `mtpool run` would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(FOLDER / "bin" / "mtpool", ["mtpool", *sys.argv[1:]])
