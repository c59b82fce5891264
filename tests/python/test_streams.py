import ctypes
import threading
import time

import pytest
import torch
from tensors import (
    HAS_HOST_POOLS,
    MIB,
    SIZES,
    empty,
    extent,
    fall_behind,
    filled,
    holds,
    new_stream,
    on_host,
    overlap,
    run_in_thread,
    runtime,
    two_devices,
)

PER_THREAD_STREAM = 2


def read_late(tensor):
    """A copy that the current stream makes only after a while."""
    fall_behind()
    return tensor.clone()


def scribble(size):
    """Writes over whatever the allocator will hand out now."""
    source = filled(size, 9)
    return [source.clone() for _ in range(40)]


@pytest.mark.parametrize("size", SIZES)
def test_a_stream_reuses_its_own_at_once(size):
    fall_behind()
    assert len({empty(size).data_ptr() for _ in range(100)}) <= 3


@pytest.mark.parametrize("size", SIZES)
def test_another_stream_does_not_get_a_busy_block(size):
    with torch.cuda.stream(torch.cuda.Stream()):
        copy = read_late(filled(size, 1))
    scribble(size)
    torch.cuda.synchronize()
    assert holds(copy, 1)


@pytest.mark.parametrize("size", SIZES)
def test_a_block_stays_with_its_stream(size):
    """FSDP2 and vLLM free first, and make the block's stream wait only before its next work."""
    main, side, third = torch.cuda.current_stream(), torch.cuda.Stream(), torch.cuda.Stream()
    source, nines = filled(size, 1), filled(size, 9)
    with torch.cuda.stream(side):
        output = source.clone()
    side.synchronize()
    torch.cuda._sleep(300_000_000)
    result, freed = output.clone(), extent(output)
    del output
    with torch.cuda.stream(third):
        others = [time.sleep(0.0002) or nines.clone() for _ in range(200)]
    side.wait_stream(main)
    assert not any(overlap(extent(other), freed) for other in others)
    assert holds(result, 1)


def test_running_out_passes_blocks_to_other_streams():
    torch.cuda.set_per_process_memory_fraction(1024 * MIB / torch.cuda.mem_get_info()[1])
    try:
        for _ in range(4):
            with torch.cuda.stream(torch.cuda.Stream()):
                fall_behind()
                assert empty(700 * MIB).numel()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize("is_pinned", [False, True])
def test_blocks_that_an_external_stream_used_come_back(is_pinned):
    handle, target, addresses = new_stream(), empty(3 * MIB), set()
    external = torch.cuda.ExternalStream(handle.value)
    for _ in range(50):
        tensor = on_host(3 * MIB, 1).pin_memory() if is_pinned else empty(3 * MIB)
        with torch.cuda.stream(external):
            target.copy_(tensor, non_blocking=True)
        if not is_pinned:
            tensor.record_stream(external)
        addresses.add(tensor.data_ptr())
        del tensor
        external.synchronize()
    runtime("cudaStreamDestroy", handle)
    assert len(addresses) <= 10


def test_a_thread_that_has_allocated_has_a_context():
    def ask_the_driver():
        tensor, figures = empty(256 * MIB), (ctypes.c_size_t * 2)()
        return tensor.is_cuda and ctypes.CDLL("libcuda.so.1").cuMemGetInfo_v2(figures, figures)

    assert run_in_thread(ask_the_driver) == 0


@pytest.mark.parametrize("size", SIZES)
def test_record_stream_keeps_a_block(size):
    tensor, side = filled(size, 2), torch.cuda.Stream()
    with torch.cuda.stream(side):
        copy = read_late(tensor)
    tensor[size // 2 :].record_stream(side)
    del tensor
    scribble(size)
    torch.cuda.synchronize()
    assert holds(copy, 2)


@pytest.mark.parametrize("size", SIZES)
def test_pinned_memory_outlasts_its_copy(size):
    fall_behind()
    tensor = on_host(size, 3).pin_memory()[1:].to("cuda", non_blocking=True)
    others = [on_host(size, 9).pin_memory() for _ in range(10)]
    assert holds(tensor, 3)
    assert all(other.is_pinned() for other in others)


def test_the_per_thread_stream_serves_its_thread():
    with torch.cuda.stream(torch.cuda.ExternalStream(PER_THREAD_STREAM)):
        assert holds(filled(MIB, 4).clone(), 4)
        fall_behind()
        assert len({empty(3 * MIB).data_ptr() for _ in range(50)}) <= 3


@pytest.mark.only("mtpool", "plain")
def test_the_per_thread_stream_is_another_on_each_thread():
    def on_own_stream(work):
        with torch.cuda.stream(torch.cuda.ExternalStream(PER_THREAD_STREAM)):
            return work()

    copy = run_in_thread(lambda: on_own_stream(lambda: read_late(filled(3 * MIB, 4))))
    run_in_thread(lambda: on_own_stream(lambda: scribble(3 * MIB)))
    torch.cuda.synchronize()
    assert holds(copy, 4)


def test_an_external_stream_may_be_destroyed():
    handle = ctypes.c_void_p()
    runtime("cudaStreamCreate", ctypes.byref(handle))
    with torch.cuda.stream(torch.cuda.ExternalStream(handle.value)):
        tensor = filled(3 * MIB, 5)
        copy = read_late(tensor)
    runtime("cudaStreamDestroy", handle)
    del tensor
    with torch.cuda.stream(torch.cuda.Stream()):
        scribble(3 * MIB)
    torch.cuda.synchronize()
    assert holds(copy, 5)


def test_threads_on_their_own_streams():
    wrong = []

    def work(value):
        with torch.cuda.stream(torch.cuda.Stream()):
            for size in SIZES * 20:
                if not holds(filled(size, value).clone().clone(), value):
                    wrong.append(size)

    threads = [threading.Thread(target=work, args=(value,)) for value in range(1, 9)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong


def test_copies_between_devices():
    two_devices()
    assert holds(filled(3 * MIB, 6, "cuda:1").to("cuda:0").to("cuda:1"), 6)


@pytest.mark.parametrize("stream_of", [torch.cuda.Stream, torch.cuda.default_stream])
def test_record_stream_of_another_device(allocator, stream_of):
    two_devices()
    if allocator == "pytorch" and stream_of is torch.cuda.default_stream:
        pytest.skip("PyTorch's takes the default streams of all devices for one")
    stream = stream_of(1)
    tensor = filled(3 * MIB, 7)
    busy = extent(tensor)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(500_000_000)
    tensor.record_stream(stream)
    del tensor
    assert not any(overlap(extent(other), busy) for other in [empty(3 * MIB) for _ in range(20)])
    torch.cuda.synchronize(1)


def test_forked_workers_feed_pinned_batches():
    rows = torch.arange(64 * 1000, dtype=torch.int32).reshape(64, 1000)
    inherited = [filled(MIB, 1), on_host(MIB, 1).pin_memory()]
    loader = torch.utils.data.DataLoader(
        rows,
        batch_size=8,
        num_workers=2,
        pin_memory=True,
        multiprocessing_context="fork",
        worker_init_fn=lambda _: inherited.clear(),
    )
    assert torch.equal(torch.cat([b.to("cuda", non_blocking=True).cpu() for b in loader]), rows)


@pytest.mark.skipif(not HAS_HOST_POOLS, reason="this PyTorch has no HostMemPool")
@pytest.mark.only("pytorch", "mtpool")
def test_a_host_pool_keeps_its_blocks_apart():
    pool = torch.cuda.HostMemPool()
    with torch.cuda.use_mem_pool(pool):
        assert pool.use_count() == 2
        inside = extent(on_host(MIB, 1).pin_memory())
        assert extent(on_host(MIB, 1).pin_memory()) == inside
    assert pool.use_count() == 1
    assert not overlap(extent(on_host(MIB, 1).pin_memory()), inside)
