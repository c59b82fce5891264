import contextlib
import gc
import threading
import time

import numpy
import pytest
import torch
from tensors import GIB, MIB, empty, run_in_thread

with contextlib.suppress(ModuleNotFoundError):
    import simulated_cupy  # noqa: F401

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.only("pytorch", "mtpool")


@pytest.fixture(autouse=True)
def pool(allocator):
    if allocator != "pytorch":
        import mtpool.cupy

        mtpool.cupy.install()
    yield cupy.get_default_memory_pool()
    gc.collect()
    cupy.get_default_memory_pool().set_limit(0)
    cupy.get_default_memory_pool().free_all_blocks()


def fall_behind():
    handle = cupy.cuda.get_current_stream().ptr
    with torch.cuda.stream(torch.cuda.ExternalStream(handle) if handle else None):
        torch.cuda._sleep(60_000_000)


def filled(value):
    return cupy.asarray(numpy.full(3 * MIB, value, numpy.uint8), blocking=True)


def copy_of(array):
    copy = cupy.empty_like(array)
    copy.data.copy_from_device_async(array.data, array.nbytes)
    return copy


@pytest.mark.parametrize("stream", ["null", "ptds", "new"])
def test_temporaries_behind_a_slow_device(pool, stream):
    with cupy.cuda.Stream() if stream == "new" else getattr(cupy.cuda.Stream, stream):
        fall_behind()
        for _ in range(200):
            cupy.empty(100 * MIB, numpy.uint8)
        assert 100 * MIB <= pool.total_bytes() <= 200 * MIB


def test_a_destroyed_stream_keeps_its_blocks():
    with cupy.cuda.Stream(non_blocking=True):
        array = filled(1)
        fall_behind()
        copy = copy_of(array)
    del array
    others = [filled(2) for _ in range(20)]
    cupy.cuda.Device().synchronize()
    assert (copy.get() == 1).all() and (others[-1].get() == 2).all()


def test_frees_do_not_ruin_a_capture():
    other = cupy.cuda.Stream()
    with other:
        cupy.empty(8)
    with cupy.cuda.Stream() as stream:
        source, target = filled(5), filled(6)
        earlier = [cupy.empty(1024) for _ in range(3000)]
        stream.begin_capture()
        del earlier, other
        target.data.copy_from_device_async(source.data, source.nbytes)
        stream.end_capture().launch()
        assert (target.get() == 5).all()


def test_running_out_raises_cupys_error():
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="Out of memory allocating"):
        cupy.empty(1 << 40, numpy.uint8)
    assert cupy.empty(0).size == 0


@pytest.mark.only("mtpool")
def test_a_graph_keeps_its_temporaries():
    with cupy.cuda.Stream(non_blocking=True) as stream:
        source = filled(3)
        stream.begin_capture()
        output = copy_of(copy_of(source))
        graph = stream.end_capture()
        others = [filled(4) for _ in range(10)]
        graph.launch()
        assert (output.get() == 3).all() and all((other.get() == 4).all() for other in others)


def test_a_capture_reuses_its_temporaries_and_gives_them_back(pool):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        state, before = filled(1), cupy.cuda.runtime.memGetInfo()[0]
        for _ in range(5):
            stream.begin_capture()
            for _ in range(100):
                state.data.copy_from_device_async(copy_of(state).data, state.nbytes)
            graph = stream.end_capture()
            graph.launch()
            assert (state.get() == 1).all()
            del graph
            time.sleep(0.05)  # the driver tells of its end on a thread of its own
        assert before - cupy.cuda.runtime.memGetInfo()[0] <= 16 * MIB
    pool.free_all_blocks()
    assert before - cupy.cuda.runtime.memGetInfo()[0] <= 2 * MIB


def test_live_graphs_of_one_stream_share_their_temporaries():
    with cupy.cuda.Stream(non_blocking=True) as stream:
        state, before, graphs = filled(1), cupy.cuda.runtime.memGetInfo()[0], []
        for _ in range(20):
            stream.begin_capture()
            copy_of(state)
            graphs.append(stream.end_capture())
        assert before - cupy.cuda.runtime.memGetInfo()[0] <= 16 * MIB


def test_short_lived_threads_ruin_no_capture():
    def work():
        with cupy.cuda.Stream.ptds:
            return cupy.empty(100).size

    stream = cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.runtime.streamBeginCapture(stream.ptr, cupy.cuda.runtime.streamCaptureModeRelaxed)
    assert all(run_in_thread(work) for _ in range(100))
    cupy.cuda.runtime.graphDestroy(cupy.cuda.runtime.streamEndCapture(stream.ptr))


def test_two_threads_capture_their_own_default_streams(pool):
    both = threading.Barrier(2)

    def capture():
        cupy.cuda.Stream.ptds.begin_capture()
        both.wait()
        return cupy.cuda.Stream.ptds.end_capture()

    cupy.empty(256 * MIB, numpy.uint8)
    other = threading.Thread(target=capture)
    other.start()
    capture()
    other.join()
    pool.free_all_blocks()
    assert pool.total_bytes() < 256 * MIB


def test_another_thread_does_not_ruin_a_capture(allocator, pool):
    def work():
        with cupy.cuda.Stream(non_blocking=True):
            cupy.empty(256 * MIB, numpy.uint8)
            if allocator != "pytorch":
                pool.free_all_blocks()
        return True

    with cupy.cuda.Stream(non_blocking=True) as stream:
        source, target = copy_of(filled(5)), filled(6)
        stream.begin_capture()
        target.data.copy_from_device_async(source.data, source.nbytes)
        assert run_in_thread(work)
        stream.end_capture().launch()
        assert (target.get() == 5).all()
    pool.free_all_blocks()
    assert pool.total_bytes() < 256 * MIB


def test_a_block_stays_with_the_null_stream():
    output = filled(1)
    with cupy.cuda.Stream(non_blocking=True):
        fall_behind()
        copy, freed = copy_of(output), output.data.ptr
    del output
    with cupy.cuda.Stream(non_blocking=True):
        others = [time.sleep(0.001) or cupy.empty(3 * MIB, numpy.uint8) for _ in range(20)]
    assert all(abs(other.data.ptr - freed) >= 3 * MIB for other in others)
    cupy.cuda.Device().synchronize()
    assert (copy.get() == 1).all()


@pytest.mark.only("mtpool")
def test_a_stream_with_a_destroyed_ones_handle_waits_for_its_work():
    ones, twos, copy = filled(1), filled(2), filled(0)
    with cupy.cuda.Stream(non_blocking=True):
        temporary = copy_of(ones)
        fall_behind()
        copy.data.copy_from_device_async(temporary.data, copy.nbytes)
        del temporary
    with cupy.cuda.Stream(non_blocking=True):
        copy_of(twos)
    cupy.cuda.Device().synchronize()
    assert (copy.get() == 1).all()


def test_the_limit_counts_arrays_and_collects_garbage(pool):
    tensor = empty(2 * GIB)
    pool.set_limit(GIB)
    for _ in range(20):
        cycle = [cupy.empty(256 * MIB, numpy.uint8)]
        cycle.append(cycle)
    assert pool.get_limit() == GIB >= pool.used_bytes() >= 256 * MIB
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="limit set to: 1,073,741,824"):
        cupy.empty(GIB, numpy.uint8)
    del tensor


def test_pytorchs_fraction_leaves_arrays_out(pool):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(GIB / torch.cuda.mem_get_info()[1])
    try:
        array = cupy.empty(2 * GIB, numpy.uint8)
        assert empty(GIB // 2).numel()
        del array
        pool.free_all_blocks()
        with pytest.raises(torch.OutOfMemoryError):
            empty(3 * GIB // 2)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_arrays_are_aligned_for_textures(allocator):
    arrays = [cupy.empty(size, numpy.float32) for size in (64, 192, 10_048, 300_048) * 4]
    # CuPy passes on the driver's alignment, and the simulator gives only what is promised.
    assert all(array.data.ptr % (256 if allocator == "pytorch" else 512) == 0 for array in arrays)


@pytest.mark.only("mtpool")
@pytest.mark.parametrize("is_default_stream", [True, False])
def test_pytorch_and_cupy_take_turns_with_the_same_memory(is_default_stream):
    stream = torch.cuda.default_stream() if is_default_stream else torch.cuda.Stream()
    before = cupy.cuda.runtime.memGetInfo()[0]
    with torch.cuda.stream(stream), cupy.cuda.ExternalStream(stream.cuda_stream):
        for _ in range(3):
            empty(GIB)
            cupy.empty(GIB, numpy.uint8)
    assert before - cupy.cuda.runtime.memGetInfo()[0] <= 1.1 * GIB


@pytest.mark.only("mtpool")
def test_arrays_sleep_with_pytorchs_untagged_tensors():
    from mtpool.torch import sleep, wake

    empty(1)
    array = filled(7)
    sleep()
    try:
        assert torch.cuda.memory_reserved() == 0
        with pytest.raises(RuntimeError, match="asleep"):
            filled(8)
    finally:
        wake()
    assert (array.get() == 7).all()
