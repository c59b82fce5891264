import contextlib
import gc

import numpy
import pytest
import torch
from tensors import MIB, our_pools

with contextlib.suppress(ModuleNotFoundError):
    import simulated_cupy  # noqa: F401

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.only("pytorch", "mtpool")


@pytest.fixture(autouse=True)
def reserved(allocator):
    """Gives the bytes that CuPy's allocator holds."""
    if allocator == "pytorch":
        yield cupy.get_default_memory_pool().total_bytes
        cupy.get_default_memory_pool().free_all_blocks()
    else:
        import mtpool.cupy

        mtpool.cupy.install()
        yield lambda: sum(p["reserved"] for p in our_pools() if p["name"] == "cupy")
        gc.collect()
        mtpool.cupy.empty_cache()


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
def test_temporaries_behind_a_slow_device(reserved, stream):
    with cupy.cuda.Stream() if stream == "new" else getattr(cupy.cuda.Stream, stream):
        fall_behind()
        for _ in range(200):
            cupy.empty(100 * MIB, numpy.uint8)
        assert 100 * MIB <= reserved() <= 200 * MIB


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
