"""Each run has one allocator, since PyTorch takes one for a process. PyTorch's own is the
reference: a check that it fails is wrong.

The same checks run on the simulated driver and on a GPU. Simulated kernels compute nothing, so data
is judged by copies, and by arithmetic only on hardware.
"""

import gc
import os

import pytest

os.environ["HF_HUB_OFFLINE"] = "1"

ALLOCATORS = ("pytorch", "mtpool", "plain")  # the last is ours without virtual memory


def pytest_addoption(parser):
    parser.addoption("--allocator", choices=ALLOCATORS, default="mtpool")


def pytest_configure(config):
    config.addinivalue_line("markers", "only(*allocators): no other has this")
    import mtpool.torch

    allocator = config.getoption("allocator")
    if allocator != "pytorch":
        mtpool.torch.install("virtual=off" if allocator == "plain" else "")


def pytest_collection_modifyitems(config, items):
    allocator = config.getoption("allocator")

    def applies(item):
        only = item.get_closest_marker("only")
        return not only or allocator in only.args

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
