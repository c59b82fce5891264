"""How fast tensors sleep and wake, beside a plain copy to pinned memory and back.

It also checks that they come back unchanged. The figures mean nothing on the simulated runtime.
"""

import statistics
import sys
import time
from collections.abc import Callable

import mtpool.torch
import torch

MIB = 1 << 20
TOTAL = int(sys.argv[1]) * MIB if len(sys.argv) > 1 else 8192 * MIB
TENSOR_SIZES = (2 * MIB, 32 * MIB, 512 * MIB)
REPETITIONS = 5


def seconds(action: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    action()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def medians(out: Callable[[], object], back: Callable[[], object]) -> list[float]:
    runs = [(seconds(out), seconds(back)) for _ in range(REPETITIONS)]
    return [statistics.median(times) for times in zip(*runs, strict=True)]


def time_plain_copies() -> list[float]:
    device = torch.empty(TOTAL, dtype=torch.uint8, device="cuda")
    host = torch.empty(TOTAL, dtype=torch.uint8, pin_memory=True)
    return medians(lambda: host.copy_(device), lambda: device.copy_(host))


def time_sleeps(size: int, plain: list[float]) -> None:
    pattern = torch.randint(256, (size + TOTAL // size,), dtype=torch.uint8)
    with mtpool.torch.tag("weights"):
        tensors = [pattern[i : i + size].cuda() for i in range(TOTAL // size)]
    torch._C._host_emptyCache()
    first = seconds(lambda: mtpool.torch.sleep("weights"))
    mtpool.torch.wake()
    times = medians(lambda: mtpool.torch.sleep("weights"), mtpool.torch.wake)
    for i, tensor in enumerate(tensors):
        if not torch.equal(tensor.cpu(), pattern[i : i + size]):
            sys.exit(f"tensor {i} has changed")
    empty_times = medians(lambda: mtpool.torch.sleep("weights", discard=True), mtpool.torch.wake)
    speeds = "".join(
        f"{TOTAL / ours / 1e9:7.1f} ({theirs / ours:4.0%})"
        for ours, theirs in zip(times, plain, strict=True)
    )
    print(
        f"{size // MIB:7} MiB{speeds}{first * 1e3:13.0f}"
        f"{empty_times[0] * 1e3:13.0f}{empty_times[1] * 1e3:13.0f}"
    )


def main() -> None:
    mtpool.torch.install()
    plain = time_plain_copies()
    print(f"{TOTAL // MIB} MiB on {torch.cuda.get_device_name()}; medians of {REPETITIONS} runs")
    print(
        f"a plain copy: {TOTAL / plain[0] / 1e9:.1f} GB/s out, {TOTAL / plain[1] / 1e9:.1f} back\n"
    )
    print(
        f"{'tensors of':>11}{'sleep, GB/s':>14}{'wake, GB/s':>14}{'first, ms':>13}"
        f"{'discard, ms':>13}{'its wake, ms':>13}"
    )
    for size in TENSOR_SIZES:
        if size <= TOTAL:
            time_sleeps(size, plain)


if __name__ == "__main__":
    main()
