#!/usr/bin/env python3
"""The cost of guard=on in programs that allocate a great deal.

It is far below the noise of a CPU clock, so it is measured in two parts. The countdown in every
malloc is counted in instructions, under valgrind. The guarded blocks themselves, whose cost is
mostly the kernel's, are timed at 200 times the usual rate, and the result is scaled back.
"""

import os
import re
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

USUAL_PERIOD = 200_000
LONGEST_PERIOD = 100_000_000
MAGNIFICATION = 200
RUNS = 7
SCRIPTS = Path(__file__).resolve().parent.parent / "malloc"
PROGRAMS = {
    "python": ["/usr/bin/python3", f"{SCRIPTS}/orders.py", "1"],
    "perl": ["/usr/bin/perl", f"{SCRIPTS}/index.pl", "1"],
    "jq": ["/usr/bin/jq", "-nf", f"{SCRIPTS}/group.jq"],
    "sqlite": ["/usr/bin/sqlite3", ":memory:", f".read '{SCRIPTS}/ledger.sql'"],
}


def environment(library: Path, period: int) -> dict[str, str]:
    return {
        "LD_PRELOAD": str(library),
        "MTPOOL_MALLOC": f"guard={period}",
        "PYTHONMALLOC": "malloc",
        "PYTHONHASHSEED": "0",
        "PERL_HASH_SEED": "0",
    }


def instructions(command: list[str], variables: dict[str, str]) -> int:
    counter = ["/usr/bin/valgrind", "--tool=cachegrind", "--cache-sim=no"]
    result = subprocess.run(
        [*counter, "--cachegrind-out-file=/dev/null", *command],
        env=variables,
        capture_output=True,
        text=True,
        check=True,
    )
    return int(re.findall(r"I\s+refs:\s+([\d,]+)", result.stderr)[0].replace(",", ""))


def seconds_and_peak_mib(command: list[str], variables: dict[str, str]) -> tuple[float, float]:
    with subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed with the status {status}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def measure(name: str, command: list[str], library: Path) -> None:
    off = instructions(command, environment(library, 0))
    counting = instructions(command, environment(library, LONGEST_PERIOD))
    periods = [0, USUAL_PERIOD, USUAL_PERIOD // MAGNIFICATION]
    rounds = [
        [seconds_and_peak_mib(command, environment(library, period)) for period in periods]
        for _ in range(RUNS)
    ]
    slowdown = statistics.median(runs[2][0] / runs[0][0] - 1 for runs in rounds)
    growth = [statistics.median(runs[i][1] - runs[0][1] for runs in rounds) for i in (1, 2)]
    print(
        f"{name:8} {counting / off - 1:10.2%} {slowdown / MAGNIFICATION:15.2%}"
        f" {growth[0]:10.1f} {growth[1]:18.1f}",
        flush=True,
    )


def main() -> None:
    library = Path(sys.argv[1]).resolve() / "libmtpool-malloc.so"
    if not shutil.which("/usr/bin/valgrind"):
        print("No cost of guard=on: valgrind is not installed.")
        return
    print("program   countdown  guarded blocks  MiB added  at 200x the rate")
    for name, command in PROGRAMS.items():
        if shutil.which(command[0]):
            measure(name, command, library)
        else:
            print(f"{name:8} is not installed")


if __name__ == "__main__":
    main()
