"""Threads that allocate, with and without the interpreter's lock, while the main one forks."""

import json
import os
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor

warnings.simplefilter("ignore", DeprecationWarning)  # forking among threads is the point


def survives_a_round_trip(seed):
    value = {str(n): ["x" * (n * seed % 700), n] for n in range(1000)}
    return json.loads(zlib.decompress(zlib.compress(json.dumps(value).encode()))) == value


with ThreadPoolExecutor(4) as threads:
    results = threads.map(survives_a_round_trip, range(100))
    for seed in range(10):
        child = os.fork()
        if child == 0:
            os._exit(0 if survives_a_round_trip(seed) else 1)
        assert os.waitpid(child, 0)[1] == 0
    assert all(results)
