"""What a program sets up for PyTorch's allocator takes effect on ours, each in a new process."""

import os
import subprocess

import pytest
from tensors import output_of, two_devices

pytestmark = pytest.mark.only("pytorch", "mtpool")

VARIABLES = """
import importlib.util, os
assert importlib.util.find_spec("torch")
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["PYTORCH_ALLOC_CONF"] = "max_split_size_mb:512, per_process_memory_fraction:0.1"
import torch
try:
    torch.empty(torch.cuda.mem_get_info()[1] // 5, dtype=torch.uint8, device="cuda")
except torch.OutOfMemoryError:
    print(torch.get_num_threads(), torch.cuda.get_allocator_backend() == "native")
"""


def test_variables_that_a_script_sets_first(allocator, tmp_path):
    assert output_of(allocator, tmp_path, VARIABLES) == f"1 {allocator == 'pytorch'}"


OWN_HANDLE = """
import ctypes, os, torch
os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:False"
tensor, handle = torch.empty(8 << 20, device="cuda"), ctypes.create_string_buffer(64)
print(ctypes.CDLL("libcuda.so.1").cuIpcGetMemHandle(handle, ctypes.c_void_p(tensor.data_ptr())))
"""


def test_without_expandable_segments_a_program_can_take_ipc_handles(allocator, tmp_path):
    assert output_of(allocator, tmp_path, OWN_HANDLE) == "0"


HOOK = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
void *latest;
int cudaMalloc(void **base, size_t size)
{
    void *runtime = dlopen("libcudart.so.13", RTLD_NOW | RTLD_NOLOAD);
    int (*next)(void **, size_t) = dlsym(RTLD_NEXT, "cudaMalloc") ?: dlsym(runtime, "cudaMalloc");
    int error = next(base, size);
    latest = *base;
    return error;
}
"""
IN_A_POOL = """
import ctypes, torch
pool = torch.cuda.MemPool()
with torch.cuda.use_mem_pool(pool):
    tensor = torch.empty(64 << 20, device="cuda")
print(ctypes.c_void_p.in_dll(ctypes.CDLL(None), "latest").value == tensor.data_ptr())
"""


def test_a_preloaded_cuda_malloc_serves_a_pool(allocator, tmp_path):
    """As torch_memory_saver needs."""
    hook = tmp_path / "hook.so"
    compile_hook = ["cc", "-shared", "-fPIC", "-o", hook, "-x", "c", "-"]
    subprocess.run(compile_hook, input=HOOK, text=True, check=True)
    preload = f"{hook}:{os.environ.get('LD_PRELOAD', '')}"
    assert output_of(allocator, tmp_path, IN_A_POOL, LD_PRELOAD=preload) == "True"


PUT_OFF_DEVICE = """
import torch
other = torch.empty(10, device="cuda:1")
tensor = torch.empty(10, device="cuda")
print(tensor.device, torch.cuda.memory_allocated(0))
"""


def test_a_tensor_is_on_a_current_device_that_has_not_started(allocator, tmp_path):
    two_devices()
    assert output_of(allocator, tmp_path, PUT_OFF_DEVICE) == "cuda:0 512"
