import gc
import random
import subprocess
import sys
import threading

import pytest
import torch
from tensors import (
    GIB,
    IS_SIMULATED,
    MIB,
    SIZES,
    empty,
    extent,
    filled,
    holds,
    on_host,
    overlap,
    two_devices,
)


def capture_copies(source, pool=None, **how):
    """Its output is the source, by way of temporaries that the capture frees."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool, **how):
        output = source.clone().clone().clone().clone()
    return graph, output


@pytest.mark.parametrize("size", SIZES)
def test_a_replay_overwrites_no_other_tensor(size):
    source, stream = filled(size, 1), torch.cuda.Stream()
    graph, output = capture_copies(source, stream=stream)
    torch.cuda.empty_cache()
    others = [filled(size, 2) for _ in range(20)]
    with torch.cuda.stream(stream):
        others += [filled(size, 2) for _ in range(20)]
    source.copy_(on_host(size, 3))
    graph.replay()
    assert holds(output, 3)
    assert all(holds(other, 2) for other in others)


def test_a_second_capture_leaves_the_first_its_memory():
    sources = [filled(3 * MIB, value) for value in (1, 2, 3)]
    captured = [capture_copies(source) for source in sources]
    for graph, _ in captured:
        graph.replay()
    assert all(holds(output, value) for value, (_, output) in enumerate(captured, 1))


def test_a_capture_reuses_its_temporaries():
    source, graph, addresses = filled(8 * MIB, 1), torch.cuda.CUDAGraph(), set()
    with torch.cuda.graph(graph):
        for _ in range(50):
            source = source.clone()
            addresses.add(source.data_ptr())
    assert len(addresses) <= 4


def test_graphs_that_share_a_pool_share_its_memory():
    source = filled(20 * MIB, 4)
    first, output = capture_copies(source)
    del output
    reserved = torch.cuda.memory_reserved()
    second, output = capture_copies(source, first.pool())
    assert torch.cuda.memory_reserved() <= reserved
    del first
    torch.cuda.empty_cache()
    second.replay()
    assert holds(output, 4)


def test_an_ended_graph_gives_its_memory_back():
    source = filled(40 * MIB, 1)
    before = torch.cuda.memory_reserved()
    graph, output = capture_copies(source)
    graph.replay()
    del graph
    torch.cuda.empty_cache()
    assert holds(output, 1)
    del output
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= before + 2 * MIB  # of the random generator


def test_branches_of_a_capture_share_no_block():
    left, right = filled(3 * MIB, 5), filled(3 * MIB, 6)
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph):
        main = torch.cuda.current_stream()
        side.wait_stream(main)
        temporary = left.clone()
        left_output, freed = temporary.clone(), extent(temporary)
        del temporary
        with torch.cuda.stream(side):
            branch = [right.clone() for _ in range(10)]
        main.wait_stream(side)
    graph.replay()
    assert not any(overlap(extent(tensor), freed) for tensor in branch)
    assert holds(left_output, 5) and holds(branch[-1], 6)


def test_a_branch_does_not_get_what_an_earlier_capture_made():
    source = filled(3 * MIB, 5)
    first, handed_on = capture_copies(source, stream=torch.cuda.Stream())
    second, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(second, pool=first.pool()):
        main = torch.cuda.current_stream()
        side.wait_stream(main)
        output, freed = handed_on.clone(), extent(handed_on)
        del handed_on
        with torch.cuda.stream(side):
            branch = [source.clone() for _ in range(20)]
        main.wait_stream(side)
    assert not any(overlap(extent(tensor), freed) for tensor in [output, *branch])


def test_other_threads_allocate_during_a_capture():
    source, graph, results = filled(MIB, 7), torch.cuda.CUDAGraph(), []

    def work():
        with torch.cuda.stream(torch.cuda.Stream()):
            results.extend(empty(size * MIB).numel() for size in range(1, 100, 7))

    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        output = source.clone()
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    graph.replay()
    assert holds(output, 7) and len(results) == 15


@pytest.mark.only("mtpool", "plain")
def test_emptying_the_cache_does_not_ruin_a_capture():
    source, graph = filled(MIB, 7), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = source.clone().clone()
        torch.cuda.empty_cache()
    graph.replay()
    assert holds(output, 7)


@pytest.mark.only("plain")
def test_a_capture_holds_up_no_other_device():
    """Virtual memory is mapped for the peers, so giving it back waits for them too."""
    two_devices()
    source, graph = filled(MIB, 7), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = source.clone()
        empty(GIB, "cuda:1")
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved(1) < GIB
    graph.replay()
    assert holds(output, 7)


def test_running_out_in_a_capture_raises():
    source, graph = filled(MIB, 8), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(torch.OutOfMemoryError):
            empty(1 << 40)
        output = source.clone()
    graph.replay()
    assert holds(output, 8)


RUINED_CAPTURE = """
import contextlib, torch
tensor = torch.zeros(1).cuda()
with contextlib.suppress(Exception), torch.cuda.stream(torch.cuda.Stream()):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()), contextlib.suppress(Exception):
        torch.cuda.synchronize()
for _ in range(100):
    torch.empty(1 << 18, pin_memory=True).cuda(non_blocking=True)
    torch.cuda.synchronize()
print(torch.cuda.host_memory_stats()["allocated_bytes.current"])
"""


@pytest.mark.only("mtpool")
def test_pinned_memory_is_reused_after_a_ruined_capture(tmp_path):
    """In a process of its own, since PyTorch does not wholly recover."""
    (tmp_path / "script.py").write_text(RUINED_CAPTURE)
    command = [sys.executable, "-m", "mtpool", tmp_path / "script.py"]
    assert int(subprocess.check_output(command).split()[-1]) <= 16 * MIB


def test_a_graph_keeps_the_pinned_memory_that_it_reads():
    target, graph = empty(MIB), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="relaxed"):
        target.copy_(on_host(MIB, 1).pin_memory(), non_blocking=True)
    others = [on_host(MIB, 2).pin_memory() for _ in range(20)]
    graph.replay()
    assert holds(target, 1) and holds(others[-1], 2)


def test_a_capture_reuses_pinned_memory_that_it_has_not_used():
    target, graph = empty(MIB), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="relaxed"):
        unused = extent(on_host(MIB, 1).pin_memory())
        used = on_host(MIB, 2).pin_memory()
        assert extent(used) == unused
        target.copy_(used, non_blocking=True)
        del used
        last = extent(on_host(MIB, 3).pin_memory())
        assert not overlap(last, unused)
    others = [on_host(MIB, 4).pin_memory() for _ in range(20)]
    assert not any(overlap(extent(other), last) for other in others)
    graph.replay()
    assert holds(target, 2)


@pytest.mark.parametrize("seed", range(8))
def test_a_checkpoint_brings_back_the_same_addresses(seed):
    randomness, source = random.Random(seed), filled(1, 1)

    def sizes():
        return [int(2 ** randomness.uniform(8, 22)) for _ in range(5)] * 4

    graph, later = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tensors = [source.clone(), *map(empty, sizes())][::2]
    addresses = {tensor.data_ptr() for tensor in tensors}
    state = torch._C._cuda_getCheckpointState(0, graph.pool())
    tensors.clear()
    with torch.cuda.graph(later, pool=graph.pool()):
        source.clone()
        for size in sizes() * 2:
            empty(size)
    assert torch._C._cuda_checkPoolLiveAllocations(0, graph.pool(), set())
    torch._C._cuda_setCheckpointPoolState(0, state, [], [])
    assert torch._C._cuda_checkPoolLiveAllocations(0, graph.pool(), addresses)
    for address in addresses:
        torch._C._cuda_cudaCachingAllocator_raw_delete(address)


def test_a_replay_spares_eager_tensors_of_its_pool():
    pool = torch.cuda.MemPool()
    source = filled(3 * MIB, 1)
    graph, output = capture_copies(source, pool.id)
    with torch.cuda.use_mem_pool(pool):
        others = [filled(3 * MIB, 2) for _ in range(8)]
    graph.replay()
    assert holds(output, 1) and all(holds(other, 2) for other in others)


def test_cudagraph_trees_follow_a_branch():
    def step(x, takes_branch):
        y = x + 1
        torch._dynamo.graph_break()
        return y * 2 if takes_branch else y - 3

    compiled = torch.compile(step, backend="cudagraphs")
    x = torch.ones(100_000).cuda()
    for takes_branch in [True] * 3 + [False] * 3 + [True, False] * 2:
        torch.compiler.cudagraph_mark_step_begin()
        result = compiled(x, takes_branch).cpu()
        assert IS_SIMULATED or torch.equal(
            result, torch.full_like(result, 4 if takes_branch else -1)
        )
    from torch._inductor.cudagraph_trees import get_manager

    assert get_manager(0, create_if_none_exists=False).debug_checkpointing_counter > 0
    torch._dynamo.reset()


@pytest.mark.skipif(IS_SIMULATED, reason="needs Triton's kernels")
@pytest.mark.only("pytorch", "mtpool")
def test_training_with_reduce_overhead():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 8))
    model, x = model.cuda(), torch.randn(64, 256, device="cuda")
    expected = torch.autograd.grad(model(x).square().sum(), model[0].weight)[0]
    compiled = torch.compile(model, mode="reduce-overhead")
    for _ in range(5):
        model.zero_grad()
        compiled(x).square().sum().backward()
        torch.testing.assert_close(model[0].weight.grad, expected, rtol=1e-3, atol=1e-3)
    torch._dynamo.reset()
    gc.collect()
