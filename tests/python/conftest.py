"""Each run has one allocator, since PyTorch takes one for a process. PyTorch's own is the
reference: a check that it fails is wrong.

The same checks run on the simulated driver and on a GPU. Simulated kernels compute nothing, so data
is judged by copies, and by arithmetic only on hardware.
"""

import ctypes
import gc
import os

import pytest

os.environ["HF_HUB_OFFLINE"] = "1"

ALLOCATORS = ("pytorch", "mtpool", "virtual", "plugin")


def pytest_addoption(parser):
    parser.addoption("--allocator", choices=ALLOCATORS, default="mtpool")


def install_plugin(torch):
    """As docs/frameworks.md has told users since the first release."""
    path = os.environ["MTPOOL_PLUGIN"]
    library = ctypes.CDLL(path)

    def address(function):
        return ctypes.cast(function, ctypes.c_void_p).value

    plugin = torch.cuda.memory.CUDAPluggableAllocator(
        path, "mtpool_torch_alloc", "mtpool_torch_free"
    )
    plugin.allocator().set_record_stream_fn(address(library.mtpool_torch_record_stream))
    plugin.allocator().set_reset_fn(address(library.mtpool_torch_empty_cache))
    torch.cuda.memory.change_current_allocator(plugin)


def pytest_configure(config):
    config.addinivalue_line("markers", "only(*allocators): no other has this")
    config.addinivalue_line("markers", "plugin: the released plug-in has this too")
    import mtpool.torch
    import torch

    allocator = config.getoption("allocator")
    if allocator == "plugin":
        install_plugin(torch)
    elif allocator != "pytorch":
        mtpool.torch.install("virtual=on" if allocator == "virtual" else "")


def pytest_collection_modifyitems(config, items):
    allocator = config.getoption("allocator")

    def applies(item):
        if only := item.get_closest_marker("only"):
            return allocator in only.args
        return allocator != "plugin" or item.get_closest_marker("plugin")

    items[:] = filter(applies, items)


@pytest.fixture(scope="session")
def allocator(request):
    return request.config.getoption("allocator")


@pytest.fixture(scope="session", autouse=True)
def imported_modules_stay():
    """Spares each collection below a walk over PyTorch."""
    gc.freeze()


@pytest.fixture(autouse=True)
def clean_device():
    import torch

    torch.cuda.init()
    yield
    gc.collect()
    torch.cuda.synchronize()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
