"""The most bytes that each allocator holds for GPT-2, and the time that the work takes."""

import ctypes
import multiprocessing
import os
import random
import time
from collections.abc import Callable
from typing import Any

import mtpool.torch
import torch
from transformers import GPT2Config, GPT2LMHeadModel

# Ours by their options, and PyTorch's by their PYTORCH_ALLOC_CONF.
ALLOCATORS = {
    "PyTorch": "backend:native",
    "expandable": "expandable_segments:True",
    "async": "backend:cudaMallocAsync",
    "mtpool": "",
    "virtual=off": "virtual=off",
}
IS_SIMULATED = hasattr(ctypes.CDLL(None), "sim_machine")  # which has no cudaMallocAsync
BATCH, SHORTEST, LONGEST = 8, 64, 1024


def batch(randomness: random.Random) -> Any:
    return torch.zeros(
        BATCH, randomness.randint(SHORTEST, LONGEST), dtype=torch.long, device="cuda"
    )


def train(model: Any, randomness: random.Random) -> None:
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(40):
        tokens = batch(randomness)
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def serve(model: Any, randomness: random.Random) -> None:
    """A stream takes a request when it has answered its last."""
    streams = [torch.cuda.Stream() for _ in range(8)]
    torch.cuda.synchronize()
    with torch.no_grad():
        for stream in streams * 8:
            stream.synchronize()
            with torch.cuda.stream(stream):
                model.eval()(batch(randomness))


def measure(options: str, work: Callable[[Any, random.Random], None]) -> tuple[float, ...]:
    if ":" not in options:
        mtpool.torch.install(options)
    with torch.device("cuda"):
        model = GPT2LMHeadModel(GPT2Config(attn_implementation="eager"))
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        work(model, random.Random(1))
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    peaks = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
    return *(peak / 2**20 for peak in peaks), *seconds


def main() -> None:
    print(f"Batches of {BATCH}, of {SHORTEST} to {LONGEST} tokens; the same work twice\n")
    print(f"{'work':6} {'allocator':11} {'live MiB':>9} {'held MiB':>9} {'ratio':>6}  seconds")
    for work in (train, serve):
        reference = None
        for name, options in ALLOCATORS.items():
            if name == "async" and IS_SIMULATED:
                continue
            # PyTorch chooses its allocator as it loads.
            os.environ["PYTORCH_ALLOC_CONF"] = options if ":" in options else ""
            with multiprocessing.get_context("spawn").Pool(1) as process:
                live, held, first, second = process.apply(measure, (options, work))
            reference = reference or held
            print(
                f"{work.__name__:6} {name:11} {live:9.0f} {held:9.0f} {held / reference:6.2f}"
                f"  {first:.2f}, then {second:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
