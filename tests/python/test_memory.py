"""How much is held for what is live. PyTorch's own allocator runs the checks that it passes."""

import collections
import random

import pytest
import torch
from tensors import GIB, KIB, MIB, empty


def pinned(size):
    return torch.empty(size, dtype=torch.uint8, pin_memory=True)


def test_a_scalar_keeps_no_large_chunk():
    kept, before = [], torch.cuda.memory_reserved()
    for size in (2 * GIB, 3 * GIB, 4 * GIB):
        empty(size)
        kept += [empty(4), empty(size >> 13)]
        torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= before + 4 * MIB


def test_reserved_is_what_the_driver_has_lost():
    empty(1)
    free, reserved = torch.cuda.mem_get_info()[0], torch.cuda.memory_reserved()
    weights = [empty(size) for size in [2304 * KIB, 3 * KIB] * 4 + [9 * MIB] * 2 for _ in range(12)]
    reserved = torch.cuda.memory_reserved() - reserved
    assert free - torch.cuda.mem_get_info()[0] <= reserved + 8 * MIB
    assert reserved <= 1.15 * sum(weight.numel() for weight in weights)


def test_tensors_are_aligned_as_pytorchs_are():
    randomness, live = random.Random(1), collections.deque(maxlen=20)
    for _ in range(300):
        live.append(empty(int(2 ** randomness.uniform(0, 25))))
        assert (
            live[-1].data_ptr() % (256 if torch.cuda.get_allocator_backend() == "native" else 512)
            == 0
        )
        if torch.cuda.get_allocator_backend() != "native":  # the simulator gives PyTorch less
            live.append(pinned(int(2 ** randomness.uniform(12, 23))))
            assert live[-1].data_ptr() % 4096 == 0


@pytest.mark.only("mtpool")
def test_weights_that_are_converted_leave_no_holes():
    weights = [empty(size * MIB) for size in (530, 270) * 8]
    scales = []
    for index, weight in enumerate(weights):
        temporary = empty(weight.numel())
        weights[index] = empty(weight.numel())
        scales.append(empty(4 * MIB))
        del temporary, weight
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= 1.05 * torch.cuda.memory_allocated()


@pytest.mark.only("mtpool")
def test_idle_memory_moves_to_a_larger_tensor():
    tensors = [empty(400 * MIB) for _ in range(8)]
    del tensors[::2]
    tensors.append(empty(1500 * MIB))
    assert torch.cuda.memory_reserved() <= 3300 * MIB
    segments = [s for s in torch.cuda.memory_snapshot() if s["device"] == 0]
    assert sum(segment["total_size"] for segment in segments) == torch.cuda.memory_reserved()


@pytest.mark.only("mtpool")
def test_graphs_of_ascending_sizes_share_their_memory():
    before, pool, graphs = torch.cuda.memory_reserved(), torch.cuda.graph_pool_handle(), []
    for rows in range(1, 25):
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1], pool=pool):
            temporaries = [empty(rows * 8 * MIB).zero_() for _ in range(3)]
            temporaries.clear()
    assert torch.cuda.memory_reserved() - before <= 1.1 * 3 * 24 * 8 * MIB


@pytest.mark.only("mtpool")
def test_weights_in_a_pool_can_be_replaced_by_larger_ones():
    before, pool = torch.cuda.memory_reserved(), torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        weights = [empty(256 * MIB) for _ in range(16)]
        for index in range(16):
            weights[index] = empty(272 * MIB)
    assert torch.cuda.memory_reserved() - before <= 1.15 * 16 * 272 * MIB


@pytest.mark.only("mtpool")
def test_pinned_buffers_of_varied_sizes():
    def held():
        return torch.cuda.host_memory_stats().get("allocated_bytes.current", 0)

    ratios = []
    for seed in range(6):
        torch._C._host_emptyCache()
        randomness, window, before, live = random.Random(seed), collections.deque(), held(), 0
        for _ in range(300):
            window.append(pinned(int(MIB * 96 ** randomness.random())))
            live = max(live, sum(tensor.numel() for tensor in window))
            if len(window) == 8:
                window.popleft()
        ratios.append((held() - before) / live)
        counters = pinned(4 * KIB)
        window.clear()
        torch._C._host_emptyCache()
        assert held() <= before + 4 * MIB
        del counters
    assert sum(ratios) / len(ratios) <= 1.7
