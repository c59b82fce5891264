"""The trace trackers through which NCCL registers memory. They cannot be detached, so each check
has a process of its own."""

from pathlib import Path

import pytest
from mtpool import _compile
from tensors import output_of

START = """
import ctypes, gc, os, torch, warnings
warnings.filterwarnings("ignore", "The CUDA Graph is empty")
library = ctypes.CDLL(os.environ["REGISTRY"])
library.registry_attach.restype = ctypes.c_void_p

def tensors():
    sizes = (1000, 3 << 20, 30 << 20)
    return [torch.empty(size, dtype=torch.uint8, device="cuda") for size in sizes]
"""

PAIRED = """
def use_each_kind_of_pool():
    held = [tensors(), torch.cuda.CUDAGraph()]
    with torch.cuda.graph(held[1]):
        held.append(tensors())
    for no_split in (False, True):
        held.append(torch.cuda.MemPool(no_split=no_split))
        with torch.cuda.use_mem_pool(held[-1]):
            held.append(tensors())
    return held

def empty_cache():
    gc.collect()
    torch.cuda.empty_cache()

earlier = use_each_kind_of_pool()
registries = [ctypes.c_void_p(library.registry_attach(only)) for only in (False, True)]
assert all(map(library.registry_segments, registries))
later = use_each_kind_of_pool()
del earlier
empty_cache()
for _ in range(3):
    use_each_kind_of_pool()
    empty_cache()
del later
empty_cache()
print([(library.registry_mistakes(each), library.registry_segments(each)) for each in registries])
"""

FAILING = """
torch.cuda.init()
library.attach_failing_tracker()
try:
    tensors()
except RuntimeError:
    pass
print("alive")
"""


@pytest.fixture
def run(allocator, tmp_path):
    registry = str(_compile.build(Path(__file__).resolve().parent / "torch"))
    return lambda script, **environment: output_of(
        allocator, tmp_path, START + script, REGISTRY=registry, **environment
    )


@pytest.mark.only("pytorch", "mtpool")
@pytest.mark.parametrize("settings", ["", "expandable_segments:False"])
def test_each_segment_is_freed_once_in_the_pool_that_announced_it(run, settings):
    assert run(PAIRED, PYTORCH_ALLOC_CONF=settings) == "[(0, 0), (0, 0)]"


@pytest.mark.only("pytorch", "mtpool")
def test_a_failing_tracker_does_not_end_the_process(run):
    assert run(FAILING, PYTORCH_ALLOC_CONF="expandable_segments:False") == "alive"
