"""An allocation and a free in C++, with statistics on: PyTorch's allocator beside ours."""

import ctypes
import os
import statistics
from collections.abc import Callable
from ctypes import c_double, c_size_t, c_uint, c_void_p
from pathlib import Path

import mtpool.torch
import torch
from mtpool import _compile

MIXES = {
    "512 B to 32 KiB": (512, 32 << 10),
    "512 B to 1 MiB": (512, 1 << 20),
    "1 to 64 MiB": (1 << 20, 64 << 20),
}
# For each thread. A run must be long beside the time that waking the threads takes, and PyTorch's
# threads take turns.
PAIRS: dict[str, Callable[[int], int]] = {
    "PyTorch": lambda threads: 100_000 // threads,
    "mtpool": lambda _: 1_000_000,
}
REPETITIONS = 5


def main() -> None:
    library = ctypes.CDLL(str(_compile.build(Path(__file__).resolve().parent)))
    library.current_allocator.restype = c_void_p
    measure = library.nanoseconds_a_pair
    measure.restype, measure.argtypes = c_double, [c_void_p, c_uint, c_double, c_double, c_size_t]
    allocators = {"PyTorch": library.current_allocator()}
    mtpool.torch.install()
    allocators["mtpool"] = library.current_allocator()
    torch.cuda.init()

    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}")
    print(f"ns for a pair, over all threads; medians of {REPETITIONS} interleaved runs\n")
    print(f"{'sizes':16} {'threads':>7} {'PyTorch':>9} {'mtpool':>9} {'ratio':>7}")
    for mix, (least, most) in MIXES.items():
        for threads in sorted({1, 2, min(16, len(os.sched_getaffinity(0)))}):
            runs = [
                [
                    measure(allocator, threads, least, most, PAIRS[name](threads))
                    for name, allocator in allocators.items()
                ]
                for _ in range(REPETITIONS)
            ]
            theirs, ours = map(statistics.median, zip(*runs, strict=True))
            print(
                f"{mix:16} {threads:7} {theirs:9.1f} {ours:9.1f} {theirs / ours:7.1f}", flush=True
            )


if __name__ == "__main__":
    main()
