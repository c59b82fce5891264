#!/usr/bin/env python3
"""Runs Redis and PostgreSQL under each malloc in turn, on Unix sockets in a scratch folder."""

from __future__ import annotations

import argparse
import contextlib
import os
import pwd
import shutil
import signal
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

PEERS = {
    "glibc": "libc.so.6",  # named, because Debian links Redis with jemalloc
    "jemalloc": "libjemalloc.so.2",
    "tcmalloc": "libtcmalloc_minimal.so.4",
    "mimalloc": "libmimalloc.so.2",
}
IDLE_SECONDS = 7
BACK_ENDS = 40
ROWS = 200_000
SORT = "SELECT count(*) FROM (SELECT * FROM notes ORDER BY body OFFSET 0) AS sorted;\n"


class Allocator(NamedTuple):
    library: str
    options: str = ""


class Figures(NamedTuple):
    cpu_seconds: float
    peak_mib: float
    after_mib: float


def family(pid: int) -> list[int]:
    """A process and its children."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text()
    return [pid, *map(int, children.split())]


def sum_over_family(pid: int, name: str, read: Callable[[str], float]) -> float:
    total = 0.0
    for member in family(pid):
        with contextlib.suppress(OSError, IndexError):  # it may have ended
            total += read(Path(f"/proc/{member}/{name}").read_text())
    return total


def memory_mib(pid: int) -> float:
    """Resident anonymous memory, with a page that processes share counted once."""
    return sum_over_family(
        pid, "smaps_rollup", lambda text: int(text.split("Pss_Anon:")[1].split()[0]) / 1024
    )


def cpu_seconds(pid: int) -> float:
    ticks = sum_over_family(
        pid, "stat", lambda text: sum(map(int, text.rpartition(")")[2].split()[11:13]))
    )
    return ticks / os.sysconf("SC_CLK_TCK")


def measure(pid: int, load: Callable[[], None]) -> Figures:
    done = threading.Event()
    samples = [0.0]

    def sample() -> None:
        while not done.wait(0.1):
            samples.append(memory_mib(pid))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        load()
    finally:
        done.set()
        sampler.join()
    time.sleep(IDLE_SECONDS)
    return Figures(cpu_seconds(pid), max(samples), memory_mib(pid))


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd="/")


def unprivileged(*command: str | Path) -> list[str | Path]:
    """PostgreSQL refuses to run as root."""
    nobody = pwd.getpwnam("nobody")
    drop = ["setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
    return [*(drop if os.geteuid() == 0 else []), *command]


@contextlib.contextmanager
def server(
    command: list[str | Path], allocator: Allocator, probe: list[str | Path]
) -> Iterator[int]:
    """Yields its process id once `probe` succeeds."""
    library, options = allocator
    settings = [f"MTPOOL_MALLOC={options}"] if options else []
    with subprocess.Popen(
        unprivileged("env", f"LD_PRELOAD={library}", *settings, *command),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
    ) as process:
        try:
            deadline = time.monotonic() + 30
            while subprocess.run(probe, capture_output=True, check=False).returncode:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"{command[0]} does not start under {library}")
                time.sleep(0.05)
            stem = Path(library).name.partition(".so")[0]
            if stem not in Path(f"/proc/{process.pid}/maps").read_text():
                raise SystemExit(f"{command[0]} has not loaded {library}")
            yield process.pid
        finally:
            process.send_signal(signal.SIGINT)


def redis(scratch: Path, allocator: Allocator) -> Figures:
    socket = scratch / "redis.sock"

    def load() -> None:
        for size, count in (100, 1_000_000), (1000, 250_000), (20_000, 5000):
            run(
                *("redis-benchmark", "-s", socket, "-q", "-P", "64", "-t", "set"),
                *("-d", str(size), "-n", str(count), "-r", "100000000"),
            )
        run("redis-cli", "-s", socket, "FLUSHALL")

    command: list[str | Path] = ["redis-server", "--port", "0", "--unixsocket", socket]
    command += ["--dir", scratch, "--save", ""]
    with server(command, allocator, ["redis-cli", "-s", socket, "PING"]) as pid:
        return measure(pid, load)


def postgres_folder() -> Path | None:
    return max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)


def postgresql(scratch: Path, allocator: Allocator) -> Figures:
    tools = postgres_folder()
    assert tools
    data = scratch / "data"
    if not data.exists():
        run(
            *unprivileged(
                tools / "initdb", "-D", data, "-U", "bench", "-A", "trust", "-N", "--no-locale"
            )
        )
    psql: list[str | Path] = [tools / "psql", "-XAtq", "-h", scratch, "-U", "bench", "postgres"]
    command: list[str | Path] = [tools / "postgres", "-D", data, "-k", scratch, "-h", "", "-F"]
    for setting in "work_mem=64MB", "max_parallel_workers_per_gather=0", "jit=off":
        command += ["-c", setting]
    create = (
        "CREATE TABLE IF NOT EXISTS notes AS"
        f" SELECT n, md5(n::text) AS body FROM generate_series(1, {ROWS}) AS n"
    )

    with server(command, allocator, [*psql, "-c", create]) as pid, contextlib.ExitStack() as stack:

        def load() -> None:
            for _ in range(BACK_ENDS):
                client = stack.enter_context(
                    subprocess.Popen(psql, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
                )
                assert client.stdin and client.stdout
                print(SORT, file=client.stdin, flush=True)
                if client.stdout.readline().strip() != str(ROWS):
                    raise SystemExit(f"the sort gave a wrong answer under {allocator.library}")

        return measure(pid, load)


def compare(
    work: Callable[[Path, Allocator], Figures],
    scratch: Path,
    allocators: dict[str, Allocator],
    times: int,
) -> None:
    runs: dict[str, list[Figures]] = {name: [] for name in allocators}
    for _ in range(times):
        for name, allocator in allocators.items():
            runs[name].append(work(scratch, allocator))
    print(f"\n{work.__name__:12}{'CPU s':>10}{'peak MiB':>10}{f'{IDLE_SECONDS} s later':>12}")
    for name, figures in runs.items():
        cpu, peak, after = map(statistics.median, zip(*figures, strict=True))
        print(f"{name:12}{cpu:10.2f}{peak:10.1f}{after:12.1f}", flush=True)


def is_installed(library: str) -> bool:
    preloaded = subprocess.run(
        ["env", f"LD_PRELOAD={library}", "true"], capture_output=True, check=False
    )
    return not preloaded.stderr


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="that holds libmtpool-malloc.so")
    parser.add_argument("-s", "--servers", default="redis,postgresql")
    parser.add_argument("-a", "--allocators", default=",".join(["mtpool", "profiled", *PEERS]))
    parser.add_argument("-r", "--repetitions", type=int, default=1, help="figures are medians")
    settings = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if os.geteuid() == 0:
            shutil.chown(scratch, "nobody")
        # The servers' user may be unable to read the build tree.
        for name in "libmtpool-malloc.so", "libmtpool.so.0":
            shutil.copy(settings.folder / name, scratch)
        os.environ["LD_LIBRARY_PATH"] = folder
        ours = str(scratch / "libmtpool-malloc.so")
        known = {"mtpool": Allocator(ours), "profiled": Allocator(ours, "profile=on")}
        known.update({name: Allocator(library) for name, library in PEERS.items()})
        allocators = {}
        for name in settings.allocators.split(","):
            if name not in known:
                parser.error(f"{name} is not one of {', '.join(known)}")
            if is_installed(known[name].library):
                allocators[name] = known[name]
            else:
                print(f"Leaving out {name}: it is not installed.")
        for work, found in (redis, shutil.which("redis-server")), (postgresql, postgres_folder()):
            if work.__name__ not in settings.servers.split(","):
                continue
            if found:
                compare(work, scratch, allocators, settings.repetitions)
            else:
                print(f"Leaving out {work.__name__}: it is not installed.")


if __name__ == "__main__":
    main()
