"""The C library that is inside this package."""

import ctypes
import os
import sys
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Literal, NoReturn

FOLDER = Path(__file__).resolve().parent
PATH = FOLDER / "libmtpool.so.0"
OUT_OF_MEMORY, LIMIT_EXCEEDED = 2, 3
FORMATS = ("text", "json", "prometheus")
_WITHOUT_EFFECTS = ",reserve=0,trace=off,profile=off,report=off,control=off"

_Writer = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_size_t)
_SIGNATURES: dict[str, tuple[type, list[type]]] = {
    "mtpool_version": (c_char_p, []),
    "mtpool_last_error": (c_char_p, []),
    "mtpool_last_status": (c_int, []),
    "mtpool_create": (c_void_p, [c_char_p, c_char_p]),
    "mtpool_destroy": (c_int, [c_void_p]),
    "mtpool_trim": (c_int, [c_void_p, c_size_t]),
    "mtpool_get_stats": (c_int, [c_void_p, c_void_p, c_size_t]),
    "mtpool_report": (c_int, [c_void_p, c_int, _Writer, c_void_p]),
    "mtpool_stream_attach": (c_void_p, [c_void_p, c_void_p]),
    "mtpool_stream_attach_unnamed": (c_void_p, [c_void_p]),
    "mtpool_stream_detach": (c_int, [c_void_p]),
    "mtpool_capture_gate_close": (c_int, [c_void_p]),
    "mtpool_capture_gate_open": (c_int, [c_void_p]),
    "mtpool_alloc_async": (c_void_p, [c_void_p, c_size_t]),
    "mtpool_free": (c_int, [c_void_p, c_void_p]),
}

c = ctypes.CDLL(str(PATH))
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


def combine_options(defaults: str, variable: str, given: str) -> str:
    """Later ones win. A mistake shows now, and not at the first allocation."""
    if not isinstance(given, str):
        raise TypeError(f"the options are text, as in 'limit=90%', not {type(given).__name__}")
    combined = defaults
    for origin, text in ((f"in {variable}", os.environ.get(variable, "")), ("given", given)):
        if "\0" in text:
            raise ValueError(f"the options {origin} contain a NUL character")
        combined = ",".join(filter(None, (combined, text.strip().rstrip(","))))
        # A host pool reads the same text without starting the driver.
        trial = c.mtpool_create(b"host", os.fsencode(combined + _WITHOUT_EFFECTS))
        if not trial:
            cause = last_error().removeprefix("mtpool_create: ")
            raise ValueError(f"mtpool: the options {origin}: {cause}")
        c.mtpool_destroy(trial)
    return combined


def report(form: Literal["text", "json", "prometheus"] = "text") -> str:
    """Where the memory of every pool is."""
    if form not in FORMATS:
        raise ValueError(f"the form is one of {', '.join(FORMATS)}, not {form!r}")
    parts: list[bytes] = []
    append = _Writer(lambda _, text, length: parts.append(ctypes.string_at(text, length)))
    if c.mtpool_report(None, FORMATS.index(form), append, None):
        fail()
    return b"".join(parts).decode(errors="replace")


def run_command() -> NoReturn:
    """The `mtpool` command."""
    os.execv(FOLDER / "bin" / "mtpool", ["mtpool", *sys.argv[1:]])
