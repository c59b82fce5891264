"""Puts CuPy on the simulated runtime. Import it before CuPy, under with-runtime.sh.

CuPy links the CUDA runtime statically, so preloading does not reach it. Its module keeps a symbol
table, though. This overwrites the start of each runtime function there, in memory, with a jump to
the simulator's function of that name. CuPy's own code all runs as it would on a device.

Without the simulator, importing this does nothing.
"""

import ctypes
import mmap
import platform
import struct
import sys
from pathlib import Path

_SYMBOL_TABLE = 2
_FUNCTION = 2
_libc = ctypes.CDLL(None, use_errno=True)


def _functions(path):
    """The offset and size of each function in a 64-bit ELF file, by name."""
    image = Path(path).read_bytes()
    (start,) = struct.unpack_from("<Q", image, 0x28)
    stride, count = struct.unpack_from("<HH", image, 0x3A)
    sections = [struct.unpack_from("<4xI16xQQI", image, start + i * stride) for i in range(count)]
    found = {}
    for kind, offset, length, link in sections:
        if kind != _SYMBOL_TABLE:
            continue
        names = sections[link][1]
        for name, info, value, size in struct.iter_unpack("<IB3xQQ", image[offset:][:length]):
            if info & 0xF == _FUNCTION and value:
                end = image.index(b"\0", names + name)
                found[image[names + name : end].decode()] = value, size
    return found


def _jump_to(target):
    if platform.machine() != "x86_64":
        raise ImportError("CuPy is simulated only on x86-64")
    return b"\xff\x25\0\0\0\0" + struct.pack("<Q", target)  # jmp *0(%rip)


def _overwrite(address, code):
    page = address - address % mmap.PAGESIZE

    def protect(protection):
        length = address + len(code) - page
        if _libc.mprotect(ctypes.c_void_p(page), ctypes.c_size_t(length), protection):
            raise OSError(ctypes.get_errno(), "CuPy's code cannot be changed")

    protect(mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    ctypes.memmove(address, code, len(code))
    protect(mmap.PROT_READ | mmap.PROT_EXEC)


def _address_of(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def _redirect():
    if "cupy" in sys.modules:
        raise ImportError("import simulated_cupy before cupy")
    from cupy_backends.cuda.api import runtime

    simulator = ctypes.CDLL("libcuda.so.1")
    functions = _functions(runtime.__file__)
    if "cudaMalloc" not in functions:
        raise ImportError(f"{runtime.__file__} has no symbols of the CUDA runtime")
    base = _address_of(ctypes.CDLL(runtime.__file__).PyInit_runtime)
    base -= functions["PyInit_runtime"][0]
    for name, (offset, size) in functions.items():
        if name.startswith("cuda") and hasattr(simulator, name):
            jump = _jump_to(_address_of(simulator[name]))
            if size < len(jump):
                raise ImportError(f"CuPy's {name} is too short to redirect")
            _overwrite(base + offset, jump)


if hasattr(_libc, "sim_machine"):
    _redirect()
