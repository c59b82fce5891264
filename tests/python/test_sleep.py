"""Sleep and wake, which PyTorch's own allocator does not have."""

import mtpool
import pytest
import torch
import transformers
from mtpool.torch import UNTAGGED, sleep, tag, wake
from tensors import (
    IS_SIMULATED,
    MIB,
    SIZES,
    empty,
    extent,
    fall_behind,
    filled,
    holds,
    on_host,
    our_pools,
    output_of,
    overlap,
    run_in_thread,
    two_devices,
)
from test_captures import ForeignGraph, capture_a_copy
from test_graphs import capture_copies
from test_processes import peer

virtual = pytest.mark.only("mtpool")


@pytest.fixture(autouse=True)
def awake_afterwards(clean_device):
    yield
    wake()


def noise(size):
    return torch.randint(256, (size,), dtype=torch.uint8)


def free_on_device():
    return torch.cuda.mem_get_info()[0]


def saved_bytes():
    return sum(pool["allocated"] for pool in our_pools() if pool["place"] == "cuda-pinned")


def refused():
    return pytest.raises(RuntimeError, match="asleep")


@virtual
def test_everything_sleeps_and_wakes():
    originals = [noise(size) for size in (*SIZES, 50 * MIB)]
    pools = [torch.cuda.MemPool(), torch.cuda.MemPool(no_split=True)]
    tensors = [original.cuda() for original in originals]
    for place in (tag("weights"), *map(torch.cuda.use_mem_pool, pools)):
        with place:
            tensors += [original.cuda() for original in originals]
    allocated, free, saved = torch.cuda.memory_allocated(), free_on_device(), saved_bytes()
    for _ in range(2):
        sleep()
        assert torch.cuda.memory_reserved() == 0
        assert torch.cuda.memory_allocated() == allocated
        assert free_on_device() >= free + 200 * MIB
        wake()
        assert torch.cuda.memory_reserved() >= allocated
        assert saved_bytes() == saved
        for tensor, original in zip(tensors, originals * 4, strict=True):
            assert torch.equal(tensor.cpu(), original)


@virtual
def test_weights_are_saved_while_a_cache_is_discarded():
    other = filled(MIB, 1)
    untagged, saved = torch.cuda.memory_reserved(), saved_bytes()
    with tag("weights"):
        weights = filled(20 * MIB, 2)
    with tag("cache"):
        cache = empty(60 * MIB)
    sleep(["weights", "cache"], discard="cache")
    assert torch.cuda.memory_reserved() == untagged
    assert saved_bytes() == saved + 20 * MIB
    assert holds(other.clone(), 1)

    wake("weights")
    assert torch.cuda.memory_reserved() < untagged + 60 * MIB
    assert holds(weights, 2)
    wake("cache")
    assert holds(cache.copy_(on_host(60 * MIB, 3)), 3)


@virtual
def test_discarding_everything_saves_nothing():
    with tag("cache"):
        tensors = [empty(20 * MIB)]
    tensors.append(empty(20 * MIB))
    saved = saved_bytes()
    sleep(discard=True)
    assert (torch.cuda.memory_reserved(), saved_bytes()) == (0, saved)


@virtual
@pytest.mark.parametrize("size", SIZES)
def test_allocating_is_refused_only_where_it_sleeps(size):
    for _ in range(10):
        empty(size)  # it is cached now
    with tag("weights"):
        kept = empty(size)
    sleep("weights")
    empty(size)
    for stream in (torch.cuda.current_stream(), torch.cuda.Stream()):
        with refused(), tag("weights"), torch.cuda.stream(stream):
            empty(size)
    sleep()
    with refused():
        empty(size)
    with refused(), torch.cuda.use_mem_pool(torch.cuda.MemPool()):
        empty(size)
    wake("weights")
    with tag("weights"):
        assert not overlap(extent(empty(size)), extent(kept))


@virtual
def test_a_tag_is_the_innermost_one_of_its_thread():
    with tag("outer"):
        with tag("inner"):
            inner = filled(2 * MIB, 1)
        with tag(UNTAGGED):
            untagged = filled(2 * MIB, 2)
        elsewhere = run_in_thread(lambda: filled(2 * MIB, 3))
        kept = [filled(4 * MIB, 4)]
    after, saved = filled(2 * MIB, 5), saved_bytes()
    sleep("outer")
    assert saved_bytes() == saved + 4 * MIB
    kept.clear()
    assert all(map(holds, (inner, untagged, elsewhere, after), (1, 2, 3, 5)))


@virtual
def test_work_that_is_still_queued_is_saved():
    source = filled(3 * MIB, 7)
    with tag("weights"):
        target = filled(3 * MIB, 0)
    with torch.cuda.stream(torch.cuda.Stream()):
        fall_behind()
        target.copy_(source)
    sleep("weights")
    wake()
    assert holds(target, 7)


@virtual
def test_what_is_freed_does_not_come_back():
    reserved = torch.cuda.memory_reserved()
    with tag("weights"):
        kept, freed = filled(4 * MIB, 1), empty(60 * MIB)
        empty(200 * MIB)
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() < reserved + 120 * MIB
    sleep("weights")
    del freed
    wake()
    assert torch.cuda.memory_reserved() < reserved + 40 * MIB
    sleep("weights")
    torch.cuda.empty_cache()
    torch.cuda.memory_snapshot()
    wake()
    assert holds(kept, 1)
    sleep("weights")
    del kept
    torch.cuda.empty_cache()
    wake()
    assert torch.cuda.memory_reserved() == reserved


@virtual
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("discard", [False, True])
def test_graphs_replay_after_waking(size, discard):
    with tag("weights"):
        source = filled(size, 1)
    graph, output = capture_copies(source)
    result = empty(size)
    foreign = capture_a_copy(source, result, torch.cuda.Stream())
    for value in (2, 3):
        source.copy_(on_host(size, value))
        sleep(discard=discard)
        assert torch.cuda.memory_reserved() == 0
        wake()
        if discard:
            source.copy_(on_host(size, value))
        others = [filled(size, 9) for _ in range(5)]
        graph.replay()
        foreign.replay()
        assert holds(output, value) and holds(result, value)
        assert all(holds(other, 9) for other in others)
    foreign.destroy()


@virtual
def test_the_outputs_of_cudagraph_trees_are_saved():
    """After a replay they lie in blocks that the allocator takes for free."""
    torch._dynamo.reset()
    compiled = torch.compile(lambda x: x.clone(), backend="cudagraphs")
    source = filled(3 * MIB, 4)
    torch._dynamo.mark_static_address(source)
    for _ in range(4):
        output = None
        torch.compiler.cudagraph_mark_step_begin()
        output = compiled(source)
    assert holds(output, 4)
    sleep()
    wake()
    assert holds(output, 4)
    torch._dynamo.reset()


@virtual
def test_a_mempool_saves_only_its_live_pages():
    before, pool = saved_bytes(), torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        kept = filled(4 * MIB, 1)
        empty(200 * MIB)
    sleep()
    assert 4 * MIB <= saved_bytes() - before < 100 * MIB
    wake()
    assert holds(kept, 1)


@virtual
@pytest.mark.parametrize("origin", ["capture", "the graphs' MemPool", "another MemPool"])
def test_what_one_graph_leaves_for_the_next_is_saved(origin):
    """The second capture frees the first one's output, as a backward pass frees activations."""
    source, result = filled(8 * MIB, 5), filled(8 * MIB, 0)
    forward, backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    mempool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(mempool):
        activation = empty(8 * MIB)
    with torch.cuda.graph(forward, pool=mempool.id if origin == "the graphs' MemPool" else None):
        activation = source.clone() if origin == "capture" else activation.copy_(source)
    with torch.cuda.graph(backward, pool=forward.pool()):
        result.copy_(activation)
        del activation
    forward.replay()
    sleep()
    wake()
    backward.replay()
    assert holds(result, 5)


@virtual
def test_a_tag_inside_a_capture_leaves_the_graph_its_temporaries():
    source, graph, stream = filled(3 * MIB, 1), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph, stream=stream), tag("weights"):
        output = source.clone().clone().clone()
    with tag("weights"), torch.cuda.stream(stream):
        others = [filled(3 * MIB, 2) for _ in range(5)]
    graph.replay()
    assert holds(output, 1)
    assert all(holds(other, 2) for other in others)


@virtual
def test_a_capture_is_not_ruined():
    with tag("weights"):
        weights = filled(MIB, 1)
    source, graph, stream = filled(MIB, 2), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    sleep("weights")
    with torch.cuda.graph(graph):
        output = source.clone()
        with pytest.raises(mtpool.Error, match="capture"):
            sleep()
    foreign = ForeignGraph()
    with torch.cuda.stream(stream), foreign.capture(stream.cuda_stream):
        for call in (sleep, wake):
            with pytest.raises(mtpool.Error, match="capture"):
                call()
    foreign.destroy()
    wake()
    graph.replay()
    assert holds(output, 2) and holds(weights, 1)


@virtual
def test_both_devices_sleep_and_stay_peers():
    two_devices()
    with tag("weights"):
        first, second = filled(3 * MIB, 1, "cuda:0"), filled(3 * MIB, 2, "cuda:1")
    assert holds(first.to("cuda:1"), 1)
    sleep()
    assert torch.cuda.memory_reserved(0) == torch.cuda.memory_reserved(1) == 0
    wake()
    assert holds(first.to("cuda:1"), 1) and holds(second.to("cuda:0"), 2)


@virtual
def test_a_shared_tensor_stays_shared():
    with tag("weights"):
        shared, other = filled(3 * MIB, 1), filled(100 * MIB, 0)
    with peer("") as ask:
        assert ask(shared) == (1, 1)
        sleep("weights")
        assert torch.cuda.memory_reserved() < other.numel()
        assert holds(shared, 99)
        wake()
        assert ask(shared.copy_(on_host(3 * MIB, 2))) == (2, 2)
    torch.cuda.ipc_collect()


@virtual
def test_a_model_answers_the_same_after_waking():
    config = transformers.GPT2Config(
        n_layer=2, n_embd=128, n_head=4, vocab_size=2000, attn_implementation="eager"
    )
    with tag("weights"):
        model = transformers.GPT2LMHeadModel(config).eval().cuda()
    weights = [weight.cpu() for weight in model.parameters()]
    prompt = torch.randint(2000, (2, 16)).cuda()
    with torch.no_grad():
        before = model(prompt).logits.cpu()
        sleep()
        wake()
        after = model(prompt).logits.cpu()
    assert all(map(torch.equal, (weight.cpu() for weight in model.parameters()), weights))
    assert IS_SIMULATED or torch.equal(before, after)


@virtual
def test_a_wake_without_room_can_be_repeated():
    with tag("weights"):
        weights = filled(60 * MIB, 1)
    sleep("weights")
    room = torch.cuda.memory_reserved() + 110 * MIB
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        usurper = empty(60 * MIB)
        with pytest.raises(torch.OutOfMemoryError, match=r"'weights' cannot wake.*stays asleep"):
            wake()
        del usurper
        wake()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert holds(weights, 1)


WITHOUT_ROOM = """
import torch
from mtpool.torch import sleep, tag, wake

tensors = {}
for name, mebibytes in (("cache", 4), ("small", 4), ("large", 40)):
    with tag(name):
        tensors[name] = torch.ones(mebibytes << 20, dtype=torch.uint8).cuda()
try:
    sleep(discard="cache")
except torch.OutOfMemoryError as error:
    message = str(error)
kept = all(tensor.clone().cpu().all() for tensor in tensors.values())
sleep(discard="large")
wake()
print(kept, bool(tensors["small"].cpu().all()), message)
"""


@virtual
def test_a_sleep_without_room_leaves_everything_awake(tmp_path):
    output = output_of("mtpool", tmp_path, WITHOUT_ROOM, MTPOOL_CUDA_PINNED="limit=32M")
    assert output.startswith("True True the memory of 'large' cannot sleep")
    assert "needs 40.0 MiB" in output


@virtual
def test_mistakes():
    with tag("weights"):
        weights = filled(MIB, 1)
    for call in (lambda: sleep(["weights", "wieghts"]), lambda: sleep(discard="wieghts")):
        with pytest.raises(ValueError, match="no tag 'wieghts'"):
            call()
    with pytest.raises(ValueError, match="no tag 'wieghts'"):
        wake("wieghts")
    with pytest.raises(ValueError, match="discarded, but not to sleep"):
        sleep(UNTAGGED, discard="weights")
    with pytest.raises(TypeError, match="text"), tag(1):
        pass
    sleep([])
    assert holds(weights.clone(), 1)


@pytest.mark.only("plain")
def test_plain_memory_cannot_sleep():
    with tag("weights"):
        weights = filled(MIB, 1)
    for tags in (None, "weights"):
        with pytest.raises(mtpool.Error, match="virtual=on"):
            sleep(tags)
    assert holds(weights.clone(), 1)
