import contextlib
import os
import resource
import socket

import pytest
import torch
import torch.distributed as dist
from tensors import MIB, SIZES, filled, holds, on_host, output_of

INHERITED = "inherited"


def answer(options, questions, answers):
    if options not in (None, INHERITED):
        import mtpool.torch

        mtpool.torch.install(options)
    for tensor in iter(questions.get, None):
        seen = int(tensor.cpu().max()), int(tensor.cpu().min())
        tensor.copy_(on_host(tensor.numel(), 99))
        torch.cuda.synchronize()
        del tensor
        answers.put(seen)


@contextlib.contextmanager
def peer(options):
    context = torch.multiprocessing.get_context("spawn")
    questions, answers = context.Queue(), context.Queue()
    process = context.Process(target=answer, args=(options, questions, answers))
    if options != INHERITED:
        process._config.pop("mtpool", None)
    process.start()
    try:
        yield lambda tensor: questions.put(tensor) or answers.get(timeout=120)
    finally:
        questions.put(None)
        process.join()
    assert process.exitcode == 0


def check_sharing(options):
    pool = torch.cuda.MemPool()
    tensors = [filled(size, 1) for size in (*SIZES, *SIZES, 50 * MIB)]
    with torch.cuda.use_mem_pool(pool):
        tensors.append(filled(MIB, 1))
    with peer(options) as ask:
        for tensor in tensors:
            assert ask(tensor) == (1, 1)
            assert holds(tensor, 99)
    torch.cuda.ipc_collect()


@pytest.mark.only("pytorch", "plain")
def test_a_process_on_pytorchs_allocator_opens_our_tensors():
    check_sharing(None)


def test_a_process_on_mtpool_opens_our_tensors():
    check_sharing("")


@contextlib.contextmanager
def few_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 30, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_child_that_installs_nothing_opens_a_tensor_of_many_pieces():
    large = torch.empty(4096 * MIB, dtype=torch.uint8, device="cuda")[-MIB:]
    large.copy_(on_host(MIB, 1))
    with peer(INHERITED) as ask, few_descriptors():
        assert ask(large) == (1, 1) and holds(large, 99)
    torch.cuda.ipc_collect()


SHARE = """
import torch
storage = torch.empty(9, device="cuda").untyped_storage()
storage._release_ipc_counter_cuda(*storage._share_cuda_()[4:6])
del storage
print("shared")
"""


@pytest.mark.only("mtpool")
def test_sharing_removes_the_sockets_of_killed_processes(allocator, tmp_path):
    path = f"/dev/shm/mtpool-{os.getpid():016x}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as abandoned:
        abandoned.bind(path)
    os.utime(path, (0, 0))
    assert output_of(allocator, tmp_path, SHARE) == "shared" and not os.path.exists(path)


def test_sharing_keeps_no_descriptor_for_each_tensor():
    tensors = [filled(100, 1) for _ in range(200)]
    handles = [tensors[0].untyped_storage()._share_cuda_()]
    before = len(os.listdir("/proc/self/fd"))
    handles += [tensor.untyped_storage()._share_cuda_() for tensor in tensors[1:]]
    assert len(os.listdir("/proc/self/fd")) <= before + 2
    for handle in handles:
        torch.UntypedStorage._release_ipc_counter_cuda(*handle[4:6])


def test_nccl(tmp_path):
    dist.init_process_group(
        "nccl",
        init_method=f"file://{tmp_path}/store",
        rank=0,
        world_size=1,
        device_id=torch.device(0),
    )
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        tensor = filled(3 * MIB, 5)
    backend = dist.group.WORLD._get_backend(torch.device(0))
    backend.register_mem_pool(pool)
    dist.all_reduce(tensor, async_op=True).wait()
    backend.deregister_mem_pool(pool)
    dist.destroy_process_group()
    assert holds(tensor, 5)
