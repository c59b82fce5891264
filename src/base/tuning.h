/* The constants that were chosen by measuring, each with the benchmark or test that shows why.
 * Formats, layouts and the limits of the interface are with their own code. */
#ifndef MTP_BASE_TUNING_H
#define MTP_BASE_TUNING_H

#include "base/os.h"

/* ---- Caches ---- */

enum {
    /* A small bin trades half of its capacity at a time. Smaller ones trade more often (`make
     * bench-atomics`, producer to consumer); larger ones stay resident (`make bench-malloc`). */
    MTP_FEWEST_SMALL_PER_BIN = 16,
    MTP_ONE_WAY_BIN_BLOCKS = 256,
    MTP_ONE_WAY_BIN_BYTES = 320 << 10,
    MTP_LONG_ONE_WAY_BIN_BYTES = 64 << 10,
    /* For a bin that runs full and empty in turn: `make bench-malloc`, bursts. */
    MTP_MOST_SMALL_PER_BIN = 2048,
    MTP_TURNING_BIN_BYTES = 4 << 20,
    /* While the thread has used less than this part of its budget: tests/proofs/stalls.test. */
    MTP_TURNING_BUDGET_DIVISOR = 4,
    /* `make bench-malloc`, neighbours. */
    MTP_FREES_TO_SEND_BACK = 2,
    /* `make bench-pool`, medium. */
    MTP_MOST_LARGE_PER_BIN = 32,
    /* Times that a thread frees a large class and asks for it again, before that class is rounded
     * up and cached: `make bench-traces`, bytes held, which is nearly flat from 2 to 4. */
    MTP_RETURNS_TO_CACHE = 3,
    /* A thread at its budget empties its caches now and then, since sizes that it no longer uses
     * may have the budget: tests/pool/thread_cache.test. */
    MTP_REFUSALS_BEFORE_CACHE_FLUSH = 8192,
    /* Each of a thread's caches grows by this part of its share of what is left, at most:
     * tests/pool/many_caches.test. */
    MTP_GROWTH_STEPS_PER_BUDGET = 4,
    /* Under a limit: tests/proofs/stalls.test, fresh pools. */
    MTP_BUDGETS_PER_LIMIT = 32,
    MTP_LEAST_LIMITED_BUDGET = 4 << 20,
    /* A busy bin seldom has the same count at so many ticks: `make bench-malloc`, 16 threads. */
    MTP_TICKS_TO_AGE_A_BIN = 4
};

/* Longer than a thread waits for its turn on a busy processor: `make bench-pool`, 64 threads. */
#define MTP_LONG_IDLE (250 * MTP_MILLISECOND)

/* ---- Slabs and depots ---- */

enum {
    /* `make bench-atomics`, small. */
    MTP_FEWEST_BLOCKS_PER_SLAB = 4,
    /* The most of a slab that no block covers: tests/pool/filling.test. */
    MTP_SLAB_WASTE_DIVISOR = 48,
    /* Between the first blocks of neighbouring classes: `make bench-malloc`, small temporaries. */
    MTP_COLOUR_STEP = 4096 + 25 * MTP_CACHE_LINE,
    /* What each shard may keep to itself: `make bench-sharing`, against tests/parts/topology.test,
     * a thread that moves. */
    MTP_IDLE_BYTES_PER_SHARD = 1 << 20,
    MTP_RECORD_BYTES_PER_SHARD = 256 << 10,
    /* A shard's magazine stack with this much overflows to the slabs, and a stream's is fenced:
     * `make bench-malloc`, RSS of handoff and trees against the time of bursts. */
    MTP_DEPOT_BYTES_PER_CLASS = 512 << 10,
    MTP_FEWEST_CROWDED_BLOCKS = 128,
    /* A batch of small blocks in no order goes to its slabs: `make bench-malloc`, rebuild. */
    MTP_FEWEST_BLOCKS_TO_SORT = 32,
    MTP_LARGEST_BLOCK_TO_SORT = 1024,
    MTP_PAIRS_TO_SAMPLE = 8
};

/* ---- The heap ---- */

enum {
    /* A thread moves to its processor's arena, and then gets a part of the lender's addresses:
     * `make bench-pool`, large on 2 and 16 threads. */
    MTP_COLLISIONS_TO_MOVE = 8,
    MTP_OPERATIONS_TO_FORGET_COLLISIONS = 1024,
    MTP_LOANS_PER_HANDOVER = 16,
    MTP_HANDOVER_DIVISOR = 8,
    /* A move looks at this many descriptors in the time that one loan takes. */
    MTP_SPANS_VISITED_PER_LOAN = 128,
    /* malloc's large blocks of a multiple of the first size are longer by the second: `make
     * bench-malloc`, columns. */
    MTP_ROUND_SIZE = 256,
    MTP_STAGGER = 64,
    /* Spans that may fit, to try before one that surely does: `make bench-traces`, for slabs. */
    MTP_MISFITS_TO_TRY = 8,
    /* Runs of pending extents and holes, or holes that may be misaligned, to try once a pool has
     * run out: `make check-scale`. */
    MTP_TRIES_BEFORE_FAILING = 1024,
    /* `make check-scale`: preferred blocks. */
    MTP_REACH_FOR_THE_NEXT_BLOCK = 64 << 20,
    /* An arena's slots, and the tables that go with so many: `make check-scale`, holes. */
    MTP_FEWEST_SLOTS = 128,
    MTP_EDGE_BUCKETS_PER_SLOT = 4,
    MTP_SLOTS_PER_ROW_BIN_BITS = 3,
    /* A steal of so many takes about 100 microseconds: `make bench-latency`. */
    MTP_MOST_SLOTS_TO_STEAL_AT_ONCE = 4096,
    /* Threads leave a stalled arena that has this many times the extents of all others together:
     * `make bench-latency`, holes. */
    MTP_LOPSIDED_DIVISOR = 3,
    MTP_SLEEPERS_TO_LEAVE = 2,
    MTP_SLOTS_COPIED_PER_CHECK = 256,
    MTP_EXTENTS_PER_OPERATION = 64,
    /* Spare descriptors that the heap keeps before it sweeps them or lets another arena adopt them:
     * tests/pool/trim.test. */
    MTP_SPARES_TO_SWEEP = 2048,
    MTP_LEAST_DESCRIPTOR_REGION = 128 << 10
};

/* Nanoseconds. An operation takes well under one microsecond, and a steal a few, and more for each
 * slot: `make bench-latency`. */
#define MTP_STEAL_TIMEOUT UINT64_C(2000)
#define MTP_STEAL_TIMEOUT_PER_SLOT UINT64_C(40)
/* Without it, 16 threads among 160,000 blocks take three times as long: bench/pool/once. */
#define MTP_LARGE_ARENA_STEAL_TIMEOUT (100 * MTP_MILLISECOND)

/* How long to stand aside for a thread that is adding a chunk: tests/pool/filling.test. */
#define MTP_LONGEST_PREEMPTION (10 * MTP_MILLISECOND)

/* ---- Before the pool grows ---- */

enum {
    /* A scavenging visits so many caches, and the next goes on from there: `make check-scale`. */
    MTP_CACHES_PER_SCAVENGE = 64,
    /* The kernel's memory is cheap, so a host pool scavenges only once for
     * each such part of its size that it grows by: `make bench-malloc`, time against RSS. */
    MTP_SCAVENGE_DIVISOR = 32,
    MTP_LEAST_GROWTH_PER_SCAVENGE = 1 << 20,
    /* A pool that gets by only by emptying caches again and again is too small for them:
     * `make bench-pool`, medium. */
    MTP_MOST_SCAVENGES_IN_A_ROW = 3,
    /* With room for this many more of a request, threads go on borrowing from each other:
     * `make bench-pool`, large, against tests/proofs/crowding.test. */
    MTP_SPARE_REQUESTS = 32,
    /* A backlog of this part of the pool is worth a fence: tests/stream/backlog.test. */
    MTP_BACKLOG_DIVISOR = 3,
    MTP_FEWEST_BLOCKS_PER_FENCE = 4,
    /* A backlog that is worth a synchronize. docs/streams.md promises these. */
    MTP_BACKLOG_BLOCKS = 32,
    MTP_BACKLOG_BYTES = 64 << 20
};

/* ---- Growth ---- */

enum {
    /* A plain chunk for a program that reuses memory is this many millionths of the bytes held, but
     * at most a multiple of what has been freed lately. `make bench-traces` is flat around these.
     */
    MTP_GROWTH_FOR_REUSE = 300000,
    MTP_CHUNK_OVER_FREED = 16,
    /* Frees count for this much less with each new chunk: tests/pool/filling.test. */
    MTP_FORGETTING_DIVISOR = 4,
    /* For one that only fills it: tests/pool/filling.test. */
    MTP_FILLING_DIVISOR = 32,
    /* Pages are committed ahead by this part of what the pool holds, which makes the number of
     * calls logarithmic in its size: `make bench-traces`, commits against bytes held. */
    MTP_AHEAD_DIVISOR = 384,
    /* Large pieces of virtual memory make commits cheap, but one live block keeps a whole one:
     * `make bench-gpu`. */
    MTP_PIECES_PER_DEVICE = 2048,
    /* Moving the pieces out of a hole leaves its two ends too short for most blocks, so only holes
     * of so many pieces are worth it: `make bench-traces`, BERT against the fine-tuning. */
    MTP_FEWEST_PIECES_TO_MOVE = 4,
    /* Each costs the driver 50 microseconds in all, and keeps its addresses until the next trim. */
    MTP_MOST_ALIASES = 1024,
    /* Eight buffers of 1 to 96 MiB at a time hold 1.55 times their bytes in the mean, and 1.9 times
     * in exact chunks: tests/python/test_memory.py. */
    MTP_REQUESTS_PER_PINNED_CHUNK = 8,
    /* The least pages of a chunk for blocks that end inside one: tests/devices/cuda.test. */
    MTP_PAGES_TO_HIDE_ROUNDING = 10,
    /* A private pool's chunks are whole pages of a GPU: tests/stream/private.test. */
    MTP_PRIVATE_PAGE = 2 << 20,
    /* It commits room for two more of a request, up to this: tests/python/test_pools.py. */
    MTP_MOST_AHEAD_IN_PRIVATE = 8 << 20,
    /* In a pool within the first part of its limit, a request for over the second part first
     * collects what other streams have freed: tests/stream/reuse.test, eight streams. */
    MTP_NEAR_LIMIT_DIVISOR = 4,
    MTP_LARGE_REQUEST_DIVISOR = 512,
    /* A device's range holds most of the device, so that all holes can merge: `make bench-traces`.
     */
    MTP_GRANULES_PER_RANGE = 32768,
    MTP_FULL_RANGES = 64,
    /* The host's start small, since mlockall() fills them: tests/pool/locked_pages.test. */
    MTP_FIRST_HOST_RANGE = 512 << 10,
    /* They double up to the first size, and are later this part of the pool, which bounds what is
     * charged beyond the live bytes: tests/malloc/guest.c, against `make bench-malloc`, buffers. */
    MTP_AMPLE_HOST_RANGE = 48 << 20,
    MTP_HOST_RANGE_DIVISOR = 6,
    /* Under RLIMIT_AS, the most that a range takes beyond its request: tests/malloc/guest.c. */
    MTP_LIMITED_RANGE_DIVISOR = 64,
    /* The same for a device: `.ci/run cross`. */
    MTP_LIMITED_DEVICE_RANGE_DIVISOR = 16
};

/* ---- Giving host memory back ---- */

/* When a process is down to one thread, its unused memory goes back at once, unless the program has
 * asked for a longer decay than the default. */
#define MTP_LONGEST_DECAY_TO_CUT_SHORT MTP_SECOND
/* But a program that keeps starting and joining teams of threads would fault it all in again. After
 * so many such teams, the background thread waits for the next one: `make bench-malloc`, relay. */
#define MTP_LONGEST_BRIEF_TEAM (250 * MTP_MILLISECOND)
#define MTP_BRIEF_TEAMS_TO_LINGER 3
#define MTP_LINGERING (10 * MTP_MILLISECOND)

enum {
    /* Frees look at the pool once in so many bytes. They reclaim when that much more is idle, and
     * this part of the live bytes: `make bench-servers`, PostgreSQL. */
    MTP_FREED_BYTES_PER_CHECK = 256 << 10,
    MTP_SURPLUS_DIVISOR = 8,
    /* A churn of random sizes needs more than it has refaulted so far: `make bench-malloc`, buffers
     * on 1 thread. */
    MTP_ALLOWANCE_OVER_REFAULTS = 2,
    /* Frees that go around the cache are slow: `make bench-malloc`, store on 1 thread. */
    MTP_IDLE_OVER_LIVE_TO_PAUSE = 4,
    /* Decay purges slabs unless they have this many live bytes for each idle one: `make
     * bench-servers`, Redis. */
    MTP_LIVE_OVER_IDLE_TO_PURGE = 2,
    /* Free bytes that growth leaves alone: `make bench-malloc`, buffers, and `make soak`. */
    MTP_HOLES_FOR_CHURN = 64 << 20,
    MTP_HOLES_OF_ANOTHER_HEAP = 8 << 20,
    /* One allocation gives back at most so many bytes, and looks at so many slabs. Each takes about
     * a millisecond: tests/malloc/idle.c. */
    MTP_BYTES_IN_PASSING = 32 << 20,
    MTP_SLABS_IN_PASSING = 128,
    /* `make bench-operators`, above a soft limit of 1 GiB. */
    MTP_LARGE_CHANGE_DIVISOR = 16,
    /* Above the soft limit a thread caches this part of it: `make bench-operators`, churn. */
    MTP_SOFT_LIMIT_BUDGET_DIVISOR = 64
};

/* ---- Host pages ---- */

enum {
    /* A thread samples one block in so many fresh bytes, at so many words, of which so many must
     * have been written: tests/malloc/pages.c. */
    MTP_BYTES_PER_SAMPLE = 1 << 20,
    MTP_WORDS_PER_SAMPLE = 8,
    MTP_WORDS_FOR_DENSE = 3,
    /* The most that a program which turns sparse can lose, unless its dense blocks were larger:
     * the same, against `make bench-malloc`, buffers. */
    MTP_HUGE_BYTES_PER_BLOCK = 32 << 20,
    /* Zeroing meets this many zero pages in a row before it takes the next stretch for untouched:
     * tests/malloc/pages.c. */
    MTP_ZERO_PAGES_TO_DISCARD = 8,
    MTP_FIRST_DISCARD = 256 << 10,
    /* `make bench-malloc`, zeroed. */
    MTP_BLOCKS_TO_ZERO_UNREAD = 31,
    /* realloc leaves a block up to this size as it is while half of it is wanted: `make
     * bench-malloc`, trees. */
    MTP_LARGEST_KEPT_WHOLE = 256 << 10,
    /* A block of this size that realloc has to move gets a mapping of its own: `make bench-malloc`,
     * trees. */
    MTP_SMALLEST_REMAP = 4 << 20,
    MTP_MOST_GROWTH_FOR_HUGE_PAGES = 3,
    /* So does any block above this part of RLIMIT_AS, for which there may be no room to copy it:
     * tests/malloc/growing.c. */
    MTP_ADDRESS_LIMIT_DIVISOR_TO_REMAP = 32
};

/* ---- Running out ---- */

enum {
    /* A pool is drained in so many parts at most, so that each has two turns within
     * MTP_DRAIN_TIMEOUT: tests/pool/lowering.test. */
    MTP_WINDOWS_PER_POOL = 4,
    /* For a request that others keep outrunning: tests/pool/churn.test, just enough. */
    MTP_MOST_PASSES = 48,
    /* For one from a back end, as the pool that asked may repeat it: the same, nested pools. */
    MTP_MOST_NESTED_PASSES = 3
};

/* A request's deadline. It must outlast a holder's wait for a processor among a thousand threads,
 * and a driver's release of a whole device: tests/pool/deadline.test. */
#define MTP_REQUEST_TIMEOUT (5 * MTP_SECOND)
/* Of that, for the first pass, so that a stalled thread hides no later step. It doubles with each
 * pass that runs out of it: tests/proofs/stalls.test. */
#define MTP_FIRST_PASS_TIMEOUT MTP_MILLISECOND
/* Polling serves whichever stream finishes first, so it comes before a synchronize, for this long:
 * tests/stream/reuse.test. */
#define MTP_FENCE_POLL_TIMEOUT (100 * MTP_MILLISECOND)
/* For draining chunks that working threads keep in use: tests/pool/lowering.test. */
#define MTP_DRAIN_TIMEOUT (2 * MTP_SECOND)
/* For statistics, while a pass of decay blurs them: tests/pool/decay.test. */
#define MTP_STATS_TIMEOUT (50 * MTP_MILLISECOND)

#endif
