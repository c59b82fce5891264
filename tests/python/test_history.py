import itertools
import pickle

import pytest
import torch
from tensors import HAS_HOST_POOLS, MIB, SIZES, empty
from torch.cuda import _memory_viz


@pytest.fixture
def recording():
    torch.cuda.memory._record_memory_history(stacks="python", clear_history=True)
    yield
    torch.cuda.memory._record_memory_history(enabled=None)


def make_tensors():
    return [empty(size) for size in SIZES]


def trace():
    return torch.cuda.memory._snapshot()["device_traces"][0]


def test_segments_are_tiled_and_add_up():
    pool = torch.cuda.MemPool()
    tensors = make_tensors() + make_tensors()
    with torch.cuda.use_mem_pool(pool):
        tensors += make_tensors()
    del tensors[::2]
    segments = [s for s in torch.cuda.memory_snapshot() if s["device"] == 0]
    live = {}
    for segment in segments:
        assert sum(block["size"] for block in segment["blocks"]) == segment["total_size"]
        live |= {b["address"]: b for b in segment["blocks"] if b["state"] == "active_allocated"}
    for first, second in itertools.pairwise(segments):
        assert first["address"] + first["total_size"] <= second["address"]
    assert all(live[t.data_ptr()]["requested_size"] == t.numel() for t in tensors)
    assert sum(block["size"] for block in live.values()) == torch.cuda.memory_allocated()
    assert sum(segment["total_size"] for segment in segments) == torch.cuda.memory_reserved()


def test_history_has_actions_and_stacks(recording):
    tensors = [*make_tensors(), empty(200 * MIB)]
    address = tensors.pop(0).data_ptr()
    snapshot = torch.cuda.memory._snapshot()
    entries = snapshot["device_traces"][0]
    of_block = [e for e in entries if e.get("addr") == address and e["size"] == SIZES[0]]
    assert [e["action"] for e in of_block] == ["alloc", "free_requested", "free_completed"]
    assert "make_tensors" in [frame["name"] for frame in of_block[0]["frames"]]
    assert {"segment_alloc", "segment_map"} & {e["action"] for e in entries}
    blocks = {b["address"]: b for s in snapshot["segments"] for b in s["blocks"]}
    assert "make_tensors" in [frame["name"] for frame in blocks[tensors[0].data_ptr()]["frames"]]


def test_history_is_bounded_and_can_skip():
    torch.cuda.memory._record_memory_history(
        stacks="python", max_entries=10, clear_history=True, skip_actions=["free_requested"]
    )
    for _ in range(20):
        make_tensors()
    actions = [entry["action"] for entry in trace()]
    torch.cuda.memory._record_memory_history(enabled=None)
    assert len(actions) == 10 and "free_requested" not in actions
    assert not trace()


def test_history_has_failures_and_metadata(recording):
    torch.cuda.memory._set_memory_metadata("too large")
    with pytest.raises(torch.OutOfMemoryError):
        empty(1 << 40)
    torch.cuda.memory._set_memory_metadata("")
    failures = [entry for entry in trace() if entry["action"] == "oom"]
    assert [(e["size"], e["user_metadata"]) for e in failures] == [(1 << 40, "too large")]


def test_the_viewer_opens_a_dump(recording, tmp_path):
    tensors = make_tensors()
    del tensors[1]
    torch.cuda.memory._dump_snapshot(str(tmp_path / "dump.pickle"))
    snapshot = pickle.loads((tmp_path / "dump.pickle").read_bytes())
    assert "total_allocated" in _memory_viz.segsum(snapshot)
    assert "del " in _memory_viz.trace(snapshot)
    assert "<html>" in _memory_viz.trace_plot(snapshot)


@pytest.mark.skipif(not HAS_HOST_POOLS, reason="this PyTorch records no pinned memory")
def test_pinned_memory_has_a_history():
    torch.cuda.memory._record_memory_history(stacks="python", record_pinned_host_memory=True)
    tensor = torch.empty(MIB, dtype=torch.uint8, pin_memory=True)
    snapshot = torch.cuda.memory._snapshot()
    torch.cuda.memory._record_memory_history(enabled=None)
    assert tensor.data_ptr() in [segment["address"] for segment in snapshot["host_segments"]]
    assert tensor.data_ptr() in [
        e["addr"] for e in snapshot["host_traces"] if e["action"] == "alloc"
    ]


def test_emptying_the_cache_is_the_latest_entry(recording):
    def make_room():
        torch.cuda.empty_cache()

    empty(30 * MIB)
    make_room()
    latest = trace()[-1]
    assert latest["action"] in ("segment_free", "segment_unmap")
    assert "make_room" in [frame["name"] for frame in latest["frames"]]
