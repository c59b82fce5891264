import ctypes
import gc

import pytest
import torch
from tensors import GIB, MIB, SIZES, empty, extent, filled, holds, overlap


def test_a_pool_has_its_own_segments():
    pool = torch.cuda.MemPool()
    outside = [empty(size) for size in SIZES]
    with torch.cuda.use_mem_pool(pool):
        assert pool.use_count() == 2
        inside = [empty(size) for size in SIZES]
    outside += [empty(size) for size in SIZES]
    assert pool.use_count() == 1
    segments = [(segment["address"], segment["total_size"]) for segment in pool.snapshot()]
    assert all(size % (2 * MIB) == 0 for _, size in segments)
    assert all(any(overlap(extent(tensor), each) for each in segments) for tensor in inside)
    assert not any(overlap(extent(tensor), each) for each in segments for tensor in outside)
    assert sum(segment["requested_size"] for segment in pool.snapshot()) == sum(SIZES)


def test_a_pool_keeps_its_memory_until_it_ends():
    before, pool = torch.cuda.memory_reserved(), torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        first = extent(empty(100 * MIB))
    torch.cuda.empty_cache()
    assert not overlap(extent(empty(100 * MIB)), first)
    with torch.cuda.use_mem_pool(pool):
        assert extent(empty(100 * MIB)) == first
    del pool
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == before


def test_a_tensor_outlives_its_pool():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        tensor = filled(3 * MIB, 1)
    del pool
    torch.cuda.empty_cache()
    assert holds(tensor, 1)


@pytest.fixture
def small_device():
    torch.cuda.set_per_process_memory_fraction(GIB / torch.cuda.mem_get_info()[1])
    yield
    torch.cuda.set_per_process_memory_fraction(1.0)


def test_a_pool_is_under_the_fraction(small_device):
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool), pytest.raises(torch.OutOfMemoryError):
        empty(GIB + MIB)


@pytest.mark.only("mtpool", "plain")
def test_a_pool_gets_what_the_cache_held(small_device):
    pool = torch.cuda.MemPool()
    empty(700 * MIB)
    with torch.cuda.use_mem_pool(pool):
        assert empty(900 * MIB).numel()


@pytest.mark.parametrize("lends", [False, True])
def test_use_on_oom(small_device, lends):
    pool = torch.cuda.MemPool(use_on_oom=lends)
    with torch.cuda.use_mem_pool(pool):
        freed = extent(empty(700 * MIB))
    if lends:
        assert overlap(extent(empty(690 * MIB)), freed)
    else:
        with pytest.raises(torch.OutOfMemoryError):
            empty(690 * MIB)


def test_no_split_gives_each_tensor_a_segment():
    pool = torch.cuda.MemPool(no_split=True)
    with torch.cuda.use_mem_pool(pool):
        empty(40 * MIB)
        tensors = [empty(size) for size in (3 * MIB, 3 * MIB, 12 * MIB, 12 * MIB)]
    assert {t.data_ptr() for t in tensors} <= {segment["address"] for segment in pool.snapshot()}


class Source:
    """An allocator of the program's, as for sleep mode or NCCL's buffers."""

    def __init__(self):
        driver = ctypes.CDLL("libcuda.so.1")
        self.chunks = {}

        @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
        def alloc(size, _device, _stream):
            base = ctypes.c_void_p()
            if driver.cuMemAlloc_v2(ctypes.byref(base), ctypes.c_size_t(size)) == 0:
                self.chunks[base.value] = size
            return base.value

        @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
        def free(base, _size, _device, _stream):
            del self.chunks[base]
            driver.cuMemFree_v2(ctypes.c_void_p(base))

        self.calls = alloc, free
        addresses = [ctypes.cast(call, ctypes.c_void_p).value for call in self.calls]
        self.allocator = torch._C._cuda_customAllocator(*addresses)


def test_a_pool_with_an_allocator_of_its_own():
    empty(1)  # makes the context current
    source, before = Source(), torch.cuda.memory_reserved()
    pool = torch.cuda.MemPool(source.allocator)
    with torch.cuda.use_mem_pool(pool):
        tensors = [filled(size, 2) for size in SIZES]
    assert all(any(overlap(extent(t), chunk) for chunk in source.chunks.items()) for t in tensors)
    assert {s["address"]: s["total_size"] for s in pool.snapshot()} == source.chunks
    assert torch.cuda.memory_reserved() == before + sum(source.chunks.values())
    assert holds(tensors[-1], 2)
    del tensors, pool
    gc.collect()
    torch.cuda.empty_cache()
    assert not source.chunks


@pytest.mark.only("pytorch", "mtpool")
def test_no_split_has_more_segments_and_one_block_in_each():
    pools, tensors = [torch.cuda.MemPool(), torch.cuda.MemPool(no_split=True)], []
    for pool in pools * 2:
        with torch.cuda.use_mem_pool(pool):
            tensors.append(empty(4 * MIB))
    with torch.cuda.use_mem_pool(pools[1]):
        tensors.append(empty(3 * MIB))
    split, whole = ([len(segment["blocks"]) for segment in pool.snapshot()] for pool in pools)
    assert split == [3] and whole == [1, 1, 1]
