/* The constants that were chosen by measuring. Each comment says what a constant is, and names the
 * benchmark or test that shows why it has its value.
 * Constants of formats, layouts and the interface are kept with their own code. */
#ifndef MTP_BASE_TUNING_H
#define MTP_BASE_TUNING_H

#include "base/os.h"

/* ---- Caches ---- */

enum {
    /* A bin exchanges half of its capacity at a time, so small bins exchange more often (`make
     * bench-atomics` and `make bench-sharing`, producer to consumer), while large bins keep more
     * memory resident (`make bench-malloc`, handoff). A bin that only overflows, or only
     * underflows, may grow to MTP_ONE_WAY_BIN_BYTES while its capacity is under
     * MTP_ONE_WAY_BIN_BLOCKS, and after that only to MTP_LONG_ONE_WAY_BIN_BYTES. */
    MTP_ONE_WAY_BIN_BLOCKS = 256,
    MTP_ONE_WAY_BIN_BYTES = 320 << 10,
    MTP_LONG_ONE_WAY_BIN_BYTES = 64 << 10,
    /* The most blocks in any small bin, and the most bytes in a bin that overflows and underflows
     * alternately: `make bench-malloc`, bursts. */
    MTP_MOST_SMALL_PER_BIN = 2048,
    MTP_TURNING_BIN_BYTES = 4 << 20,
    /* MTP_TURNING_BIN_BYTES applies only while the thread has used less than its budget divided by
     * this: `make bench-malloc`, spread on 16 threads. */
    MTP_TURNING_BUDGET_DIVISOR = 4,
    /* The number of frees that bypass the cache in a class which the thread has not allocated, to
     * avoid false sharing: `make bench-malloc`, neighbours. */
    MTP_FREES_TO_SEND_BACK = 2,
    /* The most blocks in the bin of a large class: `make bench-pool`, medium. */
    MTP_MOST_LARGE_PER_BIN = 32,
    /* How often a thread must free a block of a large class and request that class again, before
     * the class is rounded up and cached: `make bench-traces`, bytes held, which is nearly flat
     * from 2 to 4. */
    MTP_RETURNS_TO_CACHE = 3,
    /* A thread empties its caches after its budget has stopped this many attempts to grow a bin,
     * since the budget may be tied up in sizes that it no longer uses:
     * tests/pool/thread_cache.test. */
    MTP_REFUSALS_BEFORE_CACHE_FLUSH = 8192,
    /* In a pool with a limit, a thread's cache budget is capped at the limit divided by
     * MTP_BUDGETS_PER_LIMIT, or at MTP_LEAST_LIMITED_BUDGET if that is more:
     * tests/proofs/stalls.test, fresh pools, against `make bench-pool` with `limit=8M`. */
    MTP_BUDGETS_PER_LIMIT = 32,
    MTP_LEAST_LIMITED_BUDGET = 4 << 20,
    /* A bin is emptied once its count has stayed the same for this many ticks of decay, which
     * seldom happens to a busy bin: `make bench-malloc`, 16 threads. */
    MTP_TICKS_TO_AGE_A_BIN = 4
};

/* How long a thread must be inactive to count as idle. This is longer than a runnable thread waits
 * for a busy processor: `make bench-pool`, 64 threads. */
#define MTP_LONG_IDLE (250 * MTP_MILLISECOND)

/* ---- Slabs and depots ---- */

enum {
    /* The fewest blocks in a slab: `make bench-atomics`, small. */
    MTP_FEWEST_BLOCKS_PER_SLAB = 4,
    /* The unusable tail of a slab is at most its size divided by this: tests/pool/filling.test. */
    MTP_SLAB_WASTE_DIVISOR = 48,
    /* Cache colouring: the offset in bytes between the first blocks that neighbouring classes hand
     * out: `make bench-malloc`, small temporaries. */
    MTP_COLOUR_STEP = 4096 + 25 * MTP_CACHE_LINE,
    /* The free bytes in slabs, and the bytes of metadata, that each shard may have before threads
     * use other shards' slabs instead of making new ones: `make bench-sharing`, against
     * tests/parts/topology.test, a thread that moves. */
    MTP_IDLE_BYTES_PER_SHARD = 1 << 20,
    MTP_RECORD_BYTES_PER_SHARD = 256 << 10,
    /* A magazine stack is full once it has both this many bytes and this many blocks. A shard's
     * stack then overflows to the slabs, and a stream's is fenced: `make bench-malloc`, RSS of
     * handoff and trees against the time of bursts. */
    MTP_DEPOT_BYTES_PER_CLASS = 512 << 10,
    MTP_FEWEST_CROWDED_BLOCKS = 128,
    /* A batch of freed blocks in random order goes back to its slabs, which restores address order.
     * This is checked for blocks of up to MTP_LARGEST_BLOCK_TO_SORT bytes, by sampling
     * MTP_PAIRS_TO_SAMPLE adjacent pairs: `make bench-malloc`, rebuild. */
    MTP_LARGEST_BLOCK_TO_SORT = 1024,
    MTP_PAIRS_TO_SAMPLE = 8
};

/* ---- The heap ---- */

enum {
    /* A thread moves to its processor's arena after MTP_COLLISIONS_TO_MOVE collisions with other
     * threads. The count restarts if MTP_OPERATIONS_TO_FORGET_COLLISIONS operations pass without a
     * collision: `make bench-pool`, large on 2 and 16 threads, against
     * tests/parts/heap_homes.test. */
    MTP_COLLISIONS_TO_MOVE = 8,
    MTP_OPERATIONS_TO_FORGET_COLLISIONS = 1024,
    /* An arena that has borrowed MTP_LOANS_PER_HANDOVER times is handed a stretch of the lender's
     * addresses, about as long as the heap's used bytes divided by MTP_HANDOVER_DIVISOR. The
     * benchmark is the same. */
    MTP_LOANS_PER_HANDOVER = 16,
    MTP_HANDOVER_DIVISOR = 8,
    /* The descriptors that a handover can visit in the time that one loan takes. It converts a
     * handover's cost into the loans that must precede the next handover. */
    MTP_SPANS_VISITED_PER_LOAN = 128,
    /* The drop-in malloc adds MTP_STAGGER bytes to a large block whose size is a multiple of
     * MTP_ROUND_SIZE, so that such blocks do not all map to the same cache sets: `make
     * bench-malloc`, columns. */
    MTP_ROUND_SIZE = 256,
    MTP_STAGGER = 64,
    /* The extents to try that may or may not fit once aligned, before taking an extent that is
     * large enough for any alignment: `make bench-traces`, for slabs. */
    MTP_MISFITS_TO_TRY = 8,
    /* The most candidates that a search tries once a pool has run out. They are runs of pending
     * extents and holes, or holes that may be misaligned: `make check-scale`. */
    MTP_TRIES_BEFORE_FAILING = 1024,
    /* How many bytes ahead in the address map a commit looks for the next block. This bounds the
     * work of a request for a preferred address: `make check-scale`. */
    MTP_REACH_FOR_THE_NEXT_BLOCK = 64 << 20,
    /* An arena's least number of slots for extents, and the hash buckets that it has for each slot.
     * Its size index has a bucket in each row for every 2^MTP_SLOTS_PER_ROW_BUCKET_BITS slots,
     * within bounds: `make check-scale`, holes. */
    MTP_FEWEST_SLOTS = 128,
    MTP_EDGE_BUCKETS_PER_SLOT = 4,
    MTP_SLOTS_PER_ROW_BUCKET_BITS = 3,
    /* An arena with more slots in use than this is stolen only as a last resort. Stealing this many
     * takes about 100 microseconds: `make bench-latency`. */
    MTP_MOST_SLOTS_TO_STEAL_AT_ONCE = 4096,
    /* Threads leave a stalled arena if it has over MTP_LOPSIDED_DIVISOR times the extents of all
     * other arenas together, and at least MTP_SLEEPERS_TO_LEAVE threads are asleep on it: `make
     * bench-latency`, holes. */
    MTP_LOPSIDED_DIVISOR = 3,
    MTP_SLEEPERS_TO_LEAVE = 2,
    /* The slots that a thief copies between its checks that the arena has not changed. */
    MTP_SLOTS_COPIED_PER_CHECK = 256,
    /* The most extents that bulk work handles in one hold of an arena. */
    MTP_EXTENTS_PER_OPERATION = 64,
    /* The spare descriptors at which the heap starts to release their empty pages, and lets arenas
     * adopt each other's spares: tests/pool/trim.test. */
    MTP_SPARES_TO_SWEEP = 2048,
    /* Memory for descriptors is mapped in multiples of this size. */
    MTP_LEAST_DESCRIPTOR_REGION = 128 << 10
};

/* The nanoseconds that a hold must stand still before the arena is stolen: a fixed time, plus a
 * time for each slot. An operation takes well under a microsecond, while a steal takes a few, and
 * longer the more slots there are: `make bench-latency`. */
#define MTP_STEAL_TIMEOUT UINT64_C(2000)
#define MTP_STEAL_TIMEOUT_PER_SLOT UINT64_C(40)
/* The extra wait before a large arena is stolen. Without it, 16 threads among 160,000 blocks take
 * three times as long: bench/pool/once. */
#define MTP_LARGE_ARENA_STEAL_TIMEOUT (100 * MTP_MILLISECOND)

/* How long a request waits for a thread that is adding a chunk, before it adds one itself.
 * docs/guarantees.md promises this bound: tests/pool/deadline.test. */
#define MTP_LONGEST_PREEMPTION (10 * MTP_MILLISECOND)

/* ---- Before the pool grows ---- */

enum {
    /* The most caches that one scavenge visits. The next scavenge continues from there. This bounds
     * the work of one allocation among thousands of threads: `make check-scale`. */
    MTP_CACHES_PER_SCAVENGE = 64,
    /* Memory from the kernel is cheap, so a host pool scavenges again only after it has grown by
     * its size divided by MTP_SCAVENGE_DIVISOR, and by at least MTP_LEAST_GROWTH_PER_SCAVENGE:
     * `make bench-malloc`, time against RSS. */
    MTP_SCAVENGE_DIVISOR = 32,
    MTP_LEAST_GROWTH_PER_SCAVENGE = 1 << 20,
    /* After this many scavenges in a row the pool grows instead, since it is evidently too small
     * for its threads' caches: `make bench-pool`, medium. */
    MTP_MOST_SCAVENGES_IN_A_ROW = 3,
    /* While the unused memory could serve a request this many times, arenas keep borrowing from
     * each other instead of growing the pool: tests/proofs/crowding.test, a shared table. */
    MTP_SPARE_REQUESTS = 32,
    /* A free fences a queue whose backlog exceeds the pool's size divided by MTP_BACKLOG_DIVISOR
     * (tests/stream/backlog.test), and has at least MTP_FEWEST_BLOCKS_PER_FENCE blocks. Otherwise a
     * small pool would record a fence at every free: tests/stream/waiting.test. */
    MTP_BACKLOG_DIVISOR = 3,
    MTP_FEWEST_BLOCKS_PER_FENCE = 4,
    /* A backlog of this many blocks, or this many bytes, justifies a synchronize before the pool
     * grows. docs/design.md gives both values: tests/stream/backlog.test. */
    MTP_BACKLOG_BLOCKS = 32,
    MTP_BACKLOG_BYTES = 64 << 20
};

/* ---- Growth ---- */

enum {
    /* For a program that reuses memory, a new plain chunk has MTP_GROWTH_FOR_REUSE millionths of
     * the bytes held, but at most MTP_CHUNK_OVER_FREED times the bytes freed recently. `make
     * bench-traces` is flat around these values. */
    MTP_GROWTH_FOR_REUSE = 300000,
    MTP_CHUNK_OVER_FREED = 16,
    /* With each new chunk, the count of recently freed bytes falls by itself divided by this:
     * tests/pool/filling.test. */
    MTP_FORGETTING_DIVISOR = 4,
    /* For a program that only fills memory, a new chunk is the bytes held divided by this:
     * tests/pool/filling.test. */
    MTP_FILLING_DIVISOR = 32,
    /* A commit also covers the bytes held divided by this, ahead of need. That makes the number of
     * commits logarithmic in the pool's size: `make bench-traces`, commits against bytes held. */
    MTP_AHEAD_DIVISOR = 384,
    /* A piece of virtual memory is the device's memory, or the pool's limit, divided by this. Large
     * pieces make commits cheap, but one live block keeps a whole piece: `make bench-gpu`. */
    MTP_PIECES_PER_DEVICE = 2048,
    /* The least size, in pieces, of a hole whose pieces may be mapped elsewhere. Moving them leaves
     * the hole's two ends too short for most blocks, so small holes are not worth it: `make
     * bench-traces`, BERT against the fine-tuning. */
    MTP_FEWEST_PIECES_TO_MOVE = 4,
    /* The most pieces that may be mapped twice. Each alias costs the driver 50 microseconds in all,
     * and occupies its addresses until the next trim: tests/devices/cuda_virtual.test. */
    MTP_MOST_ALIASES = 1024,
    /* A new pinned chunk has room for this many requests of the current size. Eight buffers of 1 to
     * 96 MiB at a time then reserve 1.55 times their bytes on average, against 1.9 times with exact
     * chunks: tests/python/test_memory.py. */
    MTP_REQUESTS_PER_PINNED_CHUNK = 8,
    /* The least size, in the driver's pages, of a chunk for a block that would leave much of its
     * last page unused: tests/devices/cuda.test. */
    MTP_PAGES_TO_HIDE_ROUNDING = 10,
    /* A private pool's chunks are multiples of this size, which is a GPU's page:
     * tests/stream/private.test. */
    MTP_PRIVATE_PAGE = 2 << 20,
    /* A private pool commits ahead twice the size of the request, but at most this many bytes:
     * tests/python/test_pools.py. */
    MTP_MOST_AHEAD_IN_PRIVATE = 8 << 20,
    /* When the room under the limit is less than limit / MTP_NEAR_LIMIT_DIVISOR, a request for over
     * limit / MTP_LARGE_REQUEST_DIVISOR first collects what other streams have freed:
     * tests/stream/reuse.test, eight streams, against the fences of a replay under a limit. */
    MTP_NEAR_LIMIT_DIVISOR = 4,
    MTP_LARGE_REQUEST_DIVISOR = 512,
    /* The size of a device's address range, in granules. One range covers most of the device, so
     * that all holes can merge: `make bench-traces`. Ranges get smaller once there are
     * MTP_FULL_RANGES of them: tests/devices/cuda_virtual.test. */
    MTP_GRANULES_PER_RANGE = 32768,
    MTP_FULL_RANGES = 64,
    /* The least size of a host range, which saves a small program several calls to mmap(). It is
     * small because mlockall() makes all of a range resident: tests/pool/locked_pages.test. */
    MTP_FIRST_HOST_RANGE = 512 << 10,
    /* A new host range is twice the bytes held, up to MTP_AMPLE_HOST_RANGE, or the bytes held
     * divided by MTP_HOST_RANGE_DIVISOR if that is more. This bounds what the kernel charges beyond
     * the live bytes: tests/malloc/guest.c, against `make bench-malloc`, buffers. */
    MTP_AMPLE_HOST_RANGE = 48 << 20,
    MTP_HOST_RANGE_DIVISOR = 6,
    /* Under RLIMIT_AS, a host range is at most that limit divided by this, unless the request needs
     * more: tests/malloc/guest.c. */
    MTP_LIMITED_RANGE_DIVISOR = 64,
    /* The same divisor for a device's range: `.ci/run cross`. */
    MTP_LIMITED_DEVICE_RANGE_DIVISOR = 16
};

/* ---- Giving host memory back ---- */

/* When a process becomes single-threaded, a pool whose `decay` is at most this long (the default)
 * releases its unused memory at once. */
#define MTP_LONGEST_DECAY_TO_CUT_SHORT MTP_SECOND
/* A program that keeps starting and joining teams of threads would have to fault that memory in
 * again each time. So after MTP_THREAD_CHURNS_TO_LINGER teams in a row, each ending within
 * MTP_THREAD_CHURN_INTERVAL of the last, the background thread first waits MTP_LINGERING for
 * another team: `make bench-malloc`, brief on 1 thread. */
#define MTP_THREAD_CHURN_INTERVAL (250 * MTP_MILLISECOND)
#define MTP_THREAD_CHURNS_TO_LINGER 3
#define MTP_LINGERING (10 * MTP_MILLISECOND)

enum {
    /* Frees check the pool's idle memory once for every MTP_FREED_BYTES_PER_CHECK bytes freed. They
     * reclaim if it has grown both by that much and by the live bytes divided by
     * MTP_SURPLUS_DIVISOR: `make bench-servers`, PostgreSQL. */
    MTP_FREED_BYTES_PER_CHECK = 256 << 10,
    MTP_SURPLUS_DIVISOR = 8,
    /* The idle memory that a pool may keep, as a multiple of the bytes that it has had to fault in
     * again. A churn of random sizes needs more than it has refaulted so far: `make bench-malloc`,
     * buffers on 1 thread. */
    MTP_ALLOWANCE_OVER_REFAULTS = 2,
    /* Caching is paused only when the idle bytes exceed the allowance by this many times the live
     * bytes, because frees that bypass the cache are slow: `make bench-malloc`, store on 1
     * thread. */
    MTP_IDLE_OVER_LIVE_TO_PAUSE = 4,
    /* Decay purges slabs only if their idle bytes exceed the live bytes divided by this, since a
     * purge breaks up huge pages: tests/malloc/pages.c. */
    MTP_LIVE_OVER_IDLE_TO_PURGE = 2,
    /* The free bytes that stay resident when a host pool grows, in the heap that is growing and in
     * each other heap: `make bench-malloc`, buffers, against tests/malloc/footprint.c. */
    MTP_HOLES_FOR_CHURN = 64 << 20,
    MTP_HOLES_OF_ANOTHER_HEAP = 8 << 20,
    /* Growth releases no more holes in a period of decay once it has released this many times the
     * bytes in use: `make bench-pool`, large on `host`, against tests/malloc/footprint.c. */
    MTP_TURNOVERS_TO_KEEP_HOLES = 4,
    /* The most bytes that decay releases, and the most slabs that it examines, inside one
     * allocation. Each limit amounts to about a millisecond: tests/pool/decay.test. */
    MTP_BYTES_PER_BOUNDED_RECLAIM = 32 << 20,
    MTP_SLABS_PER_BOUNDED_RECLAIM = 128,
    /* Above the soft limit, costly work is repeated only after a change of the pool's size divided
     * by this: `make bench-operators`, above a soft limit of 1 GiB. */
    MTP_LARGE_CHANGE_DIVISOR = 16,
    /* Above the soft limit, a thread's cache budget is that limit divided by this: `make
     * bench-operators`, churn. */
    MTP_SOFT_LIMIT_BUDGET_DIVISOR = 64
};

/* ---- Host pages ---- */

enum {
    /* To decide on huge pages, a thread samples one block for every MTP_BYTES_PER_SAMPLE fresh
     * bytes. It reads MTP_WORDS_PER_SAMPLE words, and the block counts as dense if
     * MTP_WORDS_FOR_DENSE of them are not zero: tests/malloc/pages.c. */
    MTP_BYTES_PER_SAMPLE = 1 << 20,
    MTP_WORDS_PER_SAMPLE = 8,
    MTP_WORDS_FOR_DENSE = 3,
    /* The most bytes of a new block that get huge pages on the evidence of a sample, unless the
     * sampled block was larger. This bounds the waste in a program that turns sparse:
     * tests/malloc/pages.c, against `make bench-malloc`, buffers. */
    MTP_HUGE_BYTES_PER_BLOCK = 32 << 20,
    /* After MTP_ZERO_PAGES_TO_DISCARD zero pages in a row, zeroing assumes that the next pages are
     * untouched, and discards them instead of reading them. The first such stretch has
     * MTP_FIRST_DISCARD bytes: tests/malloc/pages.c. */
    MTP_ZERO_PAGES_TO_DISCARD = 8,
    MTP_FIRST_DISCARD = 256 << 10,
    /* After a block whose pages all needed zeroing, this many blocks are zeroed without being read
     * first: `make bench-malloc`, zeroed. */
    MTP_BLOCKS_TO_ZERO_UNREAD = 31,
    /* realloc does not shrink a block of up to this size while at least half of it is wanted: `make
     * bench-malloc`, trees. */
    MTP_LARGEST_KEPT_WHOLE = 256 << 10,
    /* A block of at least this size that realloc has to move gets a mapping of its own: `make
     * bench-malloc`, trees. */
    MTP_SMALLEST_REMAP = 4 << 20,
    /* Such a mapping gets huge pages only if it grows by at most this factor: tests/malloc/pages.c.
     */
    MTP_MOST_GROWTH_FOR_HUGE_PAGES = 3,
    /* A block larger than RLIMIT_AS divided by this also gets its own mapping, since there may be
     * no room to copy it: tests/malloc/growing.c. */
    MTP_ADDRESS_LIMIT_DIVISOR_TO_REMAP = 32
};

/* ---- Running out ---- */

enum {
    /* A drain's window covers at least the unused bytes divided by this, so that each window can be
     * tried twice within MTP_DRAIN_TIMEOUT: tests/pool/lowering.test. */
    MTP_WINDOWS_PER_POOL = 4,
    /* The most passes of the search for memory, for a request that keeps losing memory to other
     * threads: tests/pool/churn.test, just enough. */
    MTP_MOST_PASSES = 48
};

/* How long a request may wait for other threads in all. It must outlast a preempted thread's wait
 * for a processor among a thousand threads, and a driver's release of a whole device.
 * docs/guarantees.md promises this bound: tests/pool/deadline.test. */
#define MTP_REQUEST_TIMEOUT (5 * MTP_SECOND)
/* The part of that time which the first pass may use, so that a stalled thread does not keep the
 * request from its later steps. It doubles after each pass that times out:
 * tests/proofs/stalls.test. */
#define MTP_FIRST_PASS_TIMEOUT MTP_MILLISECOND
/* How long a request polls fences before it synchronizes. Polling comes first because it gets
 * memory from whichever stream finishes first: tests/stream/waiting.test. */
#define MTP_FENCE_POLL_TIMEOUT (100 * MTP_MILLISECOND)
/* How long lowering a limit may spend draining chunks that other threads keep in use:
 * tests/pool/lowering.test. */
#define MTP_DRAIN_TIMEOUT (2 * MTP_SECOND)
/* How long reading the statistics waits for a pass of decay, during which they are inexact.
 * docs/guarantees.md promises this bound: tests/pool/deadline.test. */
#define MTP_STATS_TIMEOUT (50 * MTP_MILLISECOND)

#endif
