/* A worker is one thread of the stress driver (workload.h). This file has its operations on blocks,
 * streams and graphs, and the checks that catch a pool which hands out memory too early:
 *
 * - A new block must not overlap a live one (live_blocks.h).
 * - If the CPU can access the memory, a random "stamp" is written at four places in a new block,
 *   and must be unchanged at the free.
 * - No unfinished device work may make a new block unsafe for its stream. Workers queue work on
 *   their blocks with the device's `launch`, and ask its `is_busy` about each new block. Only the
 *   tests supply those functions, so `mtpool stress` does not make this check. */
#ifndef TOOL_WORKER_H
#define TOOL_WORKER_H

#include "tool/live_blocks.h"
#include "tool/workload.h"

#include <stdatomic.h>

enum {
    LONGEST_BURST = 32,
    BLOCKS_PER_GRAPH = 4
};

/* Blocks refer to the streams that have used them, so this record outlasts its native stream. */
struct stream {
    /* Keeps other workers from making their streams wait for this one while it is capturing or
     * being destroyed. */
    pthread_mutex_t lock;
    void *native;
    mtpool_stream *attached; /* NULL once it is destroyed */
    struct stream *older;    /* in its creator's list */
};

struct block {
    struct extent extent; /* the usable bytes; `base` is NULL while there is no block */
    size_t requested;
    size_t alignment;
    uint64_t stamp;
    struct stream *first_user; /* NULL if it was allocated on no stream */
    struct stream *last_user;
    bool has_recorded_uses;
};

struct worker {
    struct workload *workload;
    size_t number;
    pthread_t thread;
    uint64_t random;
    struct block **blocks;
    void *last_freed;
    struct stream *streams; /* the first is its own stream, if that is still attached */

    mtpool_graph_pool *graph_pool; /* NULL while it has no graph */
    void *graph;
    struct block graph_blocks[BLOCKS_PER_GRAPH];
    size_t freed_graph_blocks; /* this many, from the start of `graph_blocks`, are already freed */

    _Atomic uint64_t operations;
    _Atomic uint64_t allocations;
};

struct workload {
    struct workload_settings settings;
    struct live_blocks *live_blocks;
    struct worker *workers;
    _Atomic(struct block *) *shared_blocks;
    struct stream **shared_streams;
    atomic_uint shifts; /* how many times a soak has moved to another range of sizes */
    atomic_bool stopping;
    atomic_size_t running_workers;

    _Atomic uint64_t refusals;
    _Atomic uint64_t threads_started;
    _Atomic uint64_t errors;
    char *first_error;
};

uint64_t worker_random_below(struct worker *worker, uint64_t bound);
/* True with a chance of one in `cases`, and never for 0. */
bool worker_one_in(struct worker *worker, size_t cases);

/* Whether a call has succeeded. A failure that the settings do not allow is an error. */
bool workload_check(struct workload *workload, const char *call, mtpool_status status);

/* Creates a stream and attaches it to the pool. The new record is linked in front of the list
 * `older`. If attaching fails, its `attached` is NULL. */
struct stream *stream_open(struct workload *workload, size_t number, struct stream *older);
/* Detaches and destroys a stream, which may be NULL. Returns false if the detach fails, which
 * leaves the stream attached. */
bool stream_close(struct workload *workload, struct stream *stream);

/* These take at most LONGEST_BURST blocks. worker_free_blocks() skips those that are not live, and
 * returns how many it freed. */
size_t worker_free_blocks(struct worker *worker, struct block **blocks, size_t count);
void worker_allocate_blocks(struct worker *worker, struct block **blocks, size_t count);
/* Queues work on a live block in a random stream, and tells the pool. */
void worker_use_block(struct worker *worker, struct block *block);
/* Lets a random stream catch up. */
void worker_finish_stream(struct worker *worker);

void worker_capture_graph(struct worker *worker);
void worker_destroy_graph(struct worker *worker);

#endif
