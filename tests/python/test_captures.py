"""Graphs that another library captures through the runtime, of which PyTorch knows nothing."""

import contextlib
import ctypes
import time

import pytest
import torch
from tensors import (
    GIB,
    MIB,
    SIZES,
    empty,
    extent,
    filled,
    holds,
    new_stream,
    overlap,
    run_in_thread,
    runtime,
    two_devices,
)

RELAXED = 2


class ForeignGraph:
    @contextlib.contextmanager
    def capture(self, stream):
        graph, self.executable = ctypes.c_void_p(), ctypes.c_void_p()
        runtime("cudaStreamBeginCapture", ctypes.c_void_p(stream), RELAXED)
        yield
        runtime("cudaStreamEndCapture", ctypes.c_void_p(stream), ctypes.byref(graph))
        flags = ctypes.c_ulonglong(0)
        runtime("cudaGraphInstantiateWithFlags", ctypes.byref(self.executable), graph, flags)
        runtime("cudaGraphDestroy", graph)

    def replay(self):
        runtime("cudaGraphLaunch", self.executable, None)
        torch.cuda.synchronize()

    def destroy(self):
        runtime("cudaGraphExecDestroy", self.executable)
        time.sleep(0.05)  # the driver tells of it on a thread of its own


def capture_a_copy(source, result, stream):
    graph = ForeignGraph()
    with torch.cuda.stream(stream), graph.capture(stream.cuda_stream):
        result.copy_(source.clone())
    return graph


@pytest.fixture(params=["own", "external"])
def stream(request):
    if request.param == "own":
        return torch.cuda.Stream()
    return torch.cuda.ExternalStream(new_stream().value)


@pytest.mark.parametrize("size", SIZES)
def test_a_replay_overwrites_no_other_tensor(allocator, stream, size):
    source, result = filled(size, 1), filled(size, 0)
    graph = capture_a_copy(source, result, stream)
    others = [filled(size, 7) for _ in range(40)]
    if allocator != "pytorch":  # which would give the graph's memory away
        torch.cuda.empty_cache()
        with torch.cuda.stream(stream):
            others += [filled(size, 7) for _ in range(40)]
    graph.replay()
    assert holds(result, 1) and all(holds(other, 7) for other in others)
    graph.destroy()


def test_ended_graphs_do_not_pile_up(stream):
    source, result = filled(40 * MIB, 1), filled(40 * MIB, 0)
    before = torch.cuda.memory_reserved()
    for _ in range(10):
        capture_a_copy(source, result, stream).destroy()
    assert torch.cuda.memory_reserved() <= before + 100 * MIB
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= before


def test_live_graphs_of_one_stream_share_their_temporaries(stream):
    source, result = filled(40 * MIB, 1), filled(40 * MIB, 0)
    before = torch.cuda.memory_reserved()
    graphs = [capture_a_copy(source, result, stream) for _ in range(10)]
    assert torch.cuda.memory_reserved() <= before + 100 * MIB
    for graph in graphs:
        graph.destroy()


@pytest.mark.parametrize("user", ["per-thread", "other device"])
def test_recorded_blocks_come_back_and_ruin_no_capture(user):
    if user == "other device":
        two_devices()
    stream = torch.cuda.ExternalStream(2) if user == "per-thread" else torch.cuda.default_stream(1)
    empty(80 * MIB).record_stream(stream)
    before, graph = torch.cuda.memory_reserved(), ForeignGraph()
    with graph.capture(new_stream().value):
        for _ in range(20):
            empty(80 * MIB).record_stream(stream)
            time.sleep(0.002)
    graph.destroy()
    assert torch.cuda.memory_reserved() <= before + 400 * MIB


def test_a_workspace_that_a_graph_uses_stays_with_its_stream():
    """As cuBLAS's does when PyTorch frees it."""
    side, graph, source = torch.cuda.Stream(), torch.cuda.CUDAGraph(), filled(32 * MIB, 1)
    with torch.cuda.stream(side):
        workspace = empty(32 * MIB)
    with torch.cuda.graph(graph, stream=side):
        workspace.copy_(source)
    freed = extent(workspace)
    del workspace
    others = [time.sleep(0.001) or empty(4 * MIB) for _ in range(100)]
    assert not any(overlap(extent(other), freed) for other in others)


def test_growing_ruins_no_capture_of_an_unknown_stream():
    lent = torch.cuda.ExternalStream(new_stream().value)
    with torch.cuda.stream(lent):
        empty(8 * MIB)
        torch.empty(MIB, pin_memory=True).cuda(non_blocking=True)
    empty(8 * MIB).record_stream(lent)
    with ForeignGraph().capture(new_stream().value), torch.cuda.stream(torch.cuda.Stream()):
        assert empty(256 * MIB).numel() and torch.empty(64 * MIB, pin_memory=True).numel()


@pytest.mark.only("mtpool", "plain")
def test_running_out_and_emptying_ruin_no_capture(stream):
    def press():
        torch.cuda.empty_cache()
        with pytest.raises(torch.OutOfMemoryError):
            empty(torch.cuda.mem_get_info()[1] - GIB // 2)
        return True

    with torch.cuda.stream(stream):
        kept = empty(GIB)
        empty(GIB)
    with ForeignGraph().capture(stream.cuda_stream):
        with torch.cuda.stream(stream):
            press()
        # Only a stream of PyTorch's own is sure to exist when another thread would ask it.
        assert isinstance(stream, torch.cuda.ExternalStream) or run_in_thread(press)
    del kept
