"""What the checks share."""

import ctypes
import json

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
