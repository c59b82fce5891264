/* Models of what servers do with malloc. Each does the same work in all, shared among any number
 * of threads, and returns a sum of what it read back, which no allocator may change. */
#ifndef BENCH_SERVERS_H
#define BENCH_SERVERS_H

#include "common/common.h"

#include <stdlib.h>

struct share {
    unsigned thread, threads;
    uint64_t random;
};

typedef uint64_t server_fn(struct share share);

server_fn serve_lifo, serve_store, serve_handoff, serve_relay, serve_buffers, serve_trees;
server_fn serve_bursts, serve_shifts, serve_neighbours, serve_spread, serve_list;
server_fn serve_phases, serve_rebuild, serve_reads, serve_zeroed, serve_brief, serve_columns;

/* By the main thread, before serve_shifts() and serve_neighbours(). */
void deal_records(unsigned threads);
void deal_arguments(unsigned threads);

static inline void *granted(void *block)
{
    if (!block)
        give_up("out of memory");
    return block;
}

#endif
