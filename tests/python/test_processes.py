import contextlib
import os

import pytest
import torch
import torch.distributed as dist
from tensors import MIB, SIZES, filled, holds, on_host


def answer(options, questions, answers):
    if options is not None:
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


@pytest.mark.only("pytorch", "mtpool")
def test_a_process_on_pytorchs_allocator_opens_our_tensors():
    check_sharing(None)


@pytest.mark.only("pytorch", "virtual")
def test_a_process_on_mtpool_opens_our_tensors():
    check_sharing("")


@pytest.mark.only("virtual")
def test_tensors_in_one_piece_share_a_descriptor():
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
