"""A JSON service: THREADS threads build, encode and decode orders, and cache the latest."""

import json
import sys
import threading

REQUESTS = 4000
CACHED = 1024


def serve(thread: int, threads: int, totals: list[int]) -> None:
    cache = {}
    for request in range(thread, REQUESTS, threads):
        lines = [
            {"sku": f"item-{request}-{n}", "count": n, "tags": ["x" * n, str(request)]}
            for n in range(request * 7 % 41)
        ]
        body = json.dumps({"id": request, "lines": lines})
        cache[request % CACHED] = order = json.loads(body)
        totals[thread] += len(body) + sum(line["count"] for line in order["lines"])


def main(threads: int) -> None:
    totals = [0] * threads
    others = [threading.Thread(target=serve, args=(n, threads, totals)) for n in range(1, threads)]
    for other in others:
        other.start()
    serve(0, threads, totals)
    for other in others:
        other.join()
    print(sum(totals))


main(int(sys.argv[1]))
