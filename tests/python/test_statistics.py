import random
import threading

import pytest
import torch
from tensors import GIB, IS_SIMULATED, KIB, MIB, SIZES, empty, two_devices


def figures(*names):
    stats = torch.cuda.memory_stats()
    return [stats[name] for name in names]


def test_it_is_the_allocator_that_was_asked_for(allocator):
    assert torch.cuda.get_allocator_backend() == ("native" if allocator == "pytorch" else "mtpool")


@pytest.mark.parametrize("size", [1, 512, 513, 32 * KIB - 1, 32 * KIB, MIB, MIB + 1, 40 * MIB])
def test_a_tensor_counts_while_it_lives(size):
    kind = "small_pool" if size <= MIB else "large_pool"
    names = [
        f"{name}.{kind}.current" for name in ("allocation", "allocated_bytes", "requested_bytes")
    ]
    before = figures(*names)
    tensor = empty(size)
    # Both pass on the driver's alignment, and the simulator gives only what is promised.
    assert tensor.data_ptr() % (256 if IS_SIMULATED else 512) == 0
    grown = [after - was for after, was in zip(figures(*names), before, strict=True)]
    assert grown == [1, -(-size // 512) * 512, size]
    assert torch.cuda.memory_reserved() >= torch.cuda.memory_allocated() >= size
    del tensor
    assert figures(*names) == before


def test_an_empty_tensor_takes_nothing():
    assert empty(0).untyped_storage().nbytes() == 0


def test_peaks_and_totals_are_exact():
    randomness = random.Random(1)
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()
    live, peak, total = {}, 0, 0
    base = torch.cuda.memory_stats()["requested_bytes.all.current"]
    for _ in range(3000):
        size = randomness.choice(SIZES) + randomness.randrange(999)
        slot = randomness.randrange(20)
        live.pop(slot, None)
        live[slot] = empty(size)
        total += size
        peak = max(peak, sum(tensor.numel() for tensor in live.values()))
    live.clear()
    names = [f"requested_bytes.all.{figure}" for figure in ("peak", "allocated", "freed")]
    assert figures(*names) == [base + peak, total, total]
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == torch.cuda.memory_allocated()


def test_the_peak_is_exact_when_other_threads_free():
    """As in training, where the backward pass has a thread of its own."""
    torch.cuda.reset_peak_memory_stats()
    base = torch.cuda.memory_allocated()
    for count in (50, 80, 20, 79):
        tensors = []
        for work in (
            lambda t=tensors, n=count: t.extend(empty(4 * KIB) for _ in range(n)),
            tensors.clear,
        ):
            if count == 80:
                work()
            else:
                thread = threading.Thread(target=work)
                thread.start()
                thread.join()
    tensors = [empty(4 * KIB) for _ in range(60)]
    thread = threading.Thread(target=tensors.clear)
    thread.start()
    thread.join()
    assert torch.cuda.max_memory_allocated() - base == 80 * 4 * KIB
    assert torch.cuda.memory_allocated() == base


def test_empty_cache_gives_memory_back():
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_reserved()
    tensor = empty(GIB)
    while_held = torch.cuda.mem_get_info()[0]
    del tensor
    assert torch.cuda.memory_reserved() >= GIB
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == before
    assert torch.cuda.max_memory_reserved() >= GIB
    assert torch.cuda.mem_get_info()[0] >= while_held + GIB - 64 * MIB


def test_the_summary_and_the_accelerator_module_agree():
    tensor = empty(300 * MIB)
    assert torch.accelerator.memory_allocated() == torch.cuda.memory_allocated() >= tensor.numel()
    assert "Allocated memory" in torch.cuda.memory_summary()


@pytest.mark.parametrize("size", [1 << 40, 1 << 60])
def test_running_out_raises_and_goes_on(size):
    failures = figures("num_ooms")[0]
    with pytest.raises(torch.OutOfMemoryError, match="CUDA out of memory"):
        empty(size)
    assert figures("num_ooms")[0] >= failures + (size < 1 << 60)
    assert empty(MIB).numel() == MIB


def test_the_message_of_running_out_has_pytorchs_words():
    words = r"Tried to allocate 1024\.00 GiB\. GPU 0 has a total capacity of .* is free"
    with pytest.raises(torch.OutOfMemoryError, match=words):
        empty(1 << 40)


def test_an_observer_hears_of_running_out():
    heard = []
    torch._C._cuda_attach_out_of_memory_observer(lambda *figures: heard.append(figures))
    with pytest.raises(torch.OutOfMemoryError):
        empty(1 << 40)
    assert [device for device, *_ in heard] == [0]


@pytest.fixture
def one_gibibyte():
    total = torch.cuda.mem_get_info()[1]
    yield lambda: torch.cuda.set_per_process_memory_fraction(GIB / total)
    torch.cuda.set_per_process_memory_fraction(1.0)


def test_the_fraction_is_a_limit(one_gibibyte):
    one_gibibyte()
    total = torch.cuda.mem_get_info()[1]
    assert torch.cuda.get_per_process_memory_fraction() == pytest.approx(GIB / total)
    kept = empty(600 * MIB)
    with pytest.raises(torch.OutOfMemoryError):
        empty(600 * MIB)
    del kept
    assert empty(900 * MIB).numel()


def test_a_fraction_below_the_live_tensors_stops_growth(one_gibibyte):
    kept = empty(2 * GIB)
    one_gibibyte()
    with pytest.raises(torch.OutOfMemoryError):
        empty(600 * MIB)
    del kept
    torch.cuda.empty_cache()
    with pytest.raises(torch.OutOfMemoryError):
        empty(GIB + 100 * MIB)


def test_the_profiler_sees_memory():
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        tensor = empty(4 * MIB)
    assert sum(event.self_device_memory_usage for event in profile.events()) == tensor.numel()


def test_the_raw_interface():
    before = torch.cuda.memory_allocated()
    address = torch.cuda.caching_allocator_alloc(MIB, stream=torch.cuda.Stream())
    assert torch.cuda.memory_allocated() == before + MIB
    torch.cuda.caching_allocator_delete(address)
    assert torch.cuda.memory_allocated() == before
    with pytest.raises(RuntimeError, match="invalid device pointer"):
        torch.cuda.caching_allocator_delete(address)


def test_caching_can_be_turned_off():
    names = "requested_bytes.all.allocated", "reserved_bytes.all.current"
    before, free = figures(*names), torch.cuda.mem_get_info()[0]
    torch.cuda.memory.caching_allocator_enable(False)
    try:
        for _ in range(20):
            empty(100 * MIB)
        torch.cuda.caching_allocator_delete(torch.cuda.caching_allocator_alloc(MIB))
        assert figures(*names) == before and torch.cuda.mem_get_info()[0] > free - 100 * MIB
    finally:
        torch.cuda.memory.caching_allocator_enable(True)


def test_each_device_has_its_own_figures():
    two_devices()
    before = [torch.cuda.memory_allocated(device) for device in (0, 1)]
    tensor = empty(4 * MIB, "cuda:1")
    assert torch.cuda.memory_allocated(0) == before[0]
    assert torch.cuda.memory_allocated(1) == before[1] + tensor.numel()


def test_pinned_memory_has_figures():
    before = torch.cuda.host_memory_stats().get("active_bytes.allocated", 0)
    tensor = torch.empty(4 * MIB, dtype=torch.uint8, pin_memory=True)
    stats = torch.cuda.host_memory_stats()
    assert tensor.is_pinned()
    assert stats["allocated_bytes.current"] >= 4 * MIB
    assert stats["active_bytes.allocated"] == before + 4 * MIB


def test_large_tensors_fit_after_the_weights():
    if not IS_SIMULATED and torch.cuda.mem_get_info()[0] < 75 * GIB:
        pytest.skip("needs a free device of 80 GB")
    layer = [
        32 * MIB,
        8 * MIB,
        8 * MIB,
        32 * MIB,
        112 * MIB,
        112 * MIB,
        112 * MIB,
        8 * KIB,
        8 * KIB,
    ]
    weights = [empty(size) for size in [1002 * MIB, *layer * 32, 1002 * MIB]]
    cache = [empty(1792 * MIB) for _ in range(32)]
    assert sum(tensor.numel() for tensor in weights + cache) > 70 * GIB
