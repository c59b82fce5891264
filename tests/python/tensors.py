"""What the checks share."""

import ctypes
import json
import os
import subprocess
import sys
import threading

import mtpool
import pytest
import torch

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
SIZES = (1000, 48 * KIB, 3 * MIB)  # from a slab, from a cache, from the heap
IS_SIMULATED = hasattr(ctypes.CDLL(None), "sim_machine")
HAS_HOST_POOLS = hasattr(torch.cuda, "HostMemPool")


def empty(size, device="cuda"):
    return torch.empty(size, dtype=torch.uint8, device=device)


def on_host(size, value):
    return torch.full((size,), value, dtype=torch.uint8)


def filled(size, value, device="cuda"):
    return on_host(size, value).to(device)


def holds(tensor, value):
    return bool((tensor.cpu() == value).all())


def fall_behind():
    """Keeps the current stream busy for some tens of milliseconds."""
    torch.cuda._sleep(60_000_000)


def overlap(first, second):
    return first[0] < second[0] + second[1] and second[0] < first[0] + first[1]


def extent(tensor):
    return tensor.data_ptr(), tensor.numel()


def two_devices():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two devices")


def our_pools():
    return json.loads(mtpool.report("json"))["pools"]


def run_in_thread(work):
    results = []
    thread = threading.Thread(target=lambda: results.append(work()))
    thread.start()
    thread.join()
    return results[0]


def runtime(name, *arguments):
    """Calls the CUDA runtime as another library would, without PyTorch's knowledge."""
    library = ctypes.CDLL(None if IS_SIMULATED else f"libcudart.so.{torch.version.cuda[:2]}")
    assert library[name](*arguments) == 0, name


def new_stream():
    """The handle of a non-blocking stream that is not PyTorch's."""
    handle = ctypes.c_void_p()
    runtime("cudaStreamCreateWithFlags", ctypes.byref(handle), 1)
    return handle


def output_of(allocator, folder, script, **environment):
    """The last line that a script prints, in a process of its own."""
    (folder / "script.py").write_text(script)
    runner = {"pytorch": [], "mtpool": ["-m", "mtpool"]}[allocator]
    command = [sys.executable, *runner, folder / "script.py"]
    return subprocess.check_output(command, env=os.environ | environment, text=True).splitlines()[
        -1
    ]
