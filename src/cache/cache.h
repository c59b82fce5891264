/* A cache holds one thread's free blocks for one queue, in a bin for each size class. A bin is a
 * stack of entries with a NULL below the lowest, so a pop needs only one load and one test.
 *
 * The owning thread uses its cache without any fence or atomic update, yet another thread (a
 * reclaimer) can empty it. The two synchronize with an asymmetric barrier:
 *
 *   owner                           reclaimer, holding the cache's lock
 *   activity = BUSY                 key = CLOSED
 *   (compiler barrier)              membarrier: a full barrier in every running thread
 *   if key is open: use the bins    if activity is not BUSY: empty the bins
 *   activity = INACTIVE
 *
 * The membarrier takes effect at some point in the owner's sequence. If that is before the owner
 * reads `key`, the owner sees CLOSED. If it is after, the reclaimer sees either BUSY or the owner's
 * finished work. An owner that finds its cache closed reopens it if the lock is free, and otherwise
 * bypasses the cache. tests/models/cache.pml is a model of this protocol.
 *
 * Caches are type-stable, and outlive both threads and pools. When a thread ends, its caches stay
 * with their pools. When a pool is destroyed, its caches stay with their threads. */
#ifndef MTP_CACHE_CACHE_H
#define MTP_CACHE_CACHE_H

#include "stream/queue.h"

/* The key of an open cache is the address of its queue plus one of these modes. A single comparison
 * therefore tells a fast path that the cache is open, that it serves the right queue, and that its
 * entries have the expected format. */
enum mtp_key_mode {
    MTP_KEY_TRACKED = 0,
    MTP_KEY_UNTRACKED = 1, /* small blocks have no state */
    MTP_KEY_TRACED = 2     /* under a trace or a memory checker, every call takes the slow path */
};

enum {
    MTP_KEY_CLOSED = 4 /* differs from the key of any queue, even a NULL one */
};

enum mtp_activity {
    MTP_CACHE_INACTIVE, /* the owner is outside the cache */
    MTP_CACHE_BUSY,     /* the owner is using the cache */
    /* Like INACTIVE, but set by a reclaimer. If the reclaimer finds this value again later, the
     * owner has made no call in between. */
    MTP_CACHE_IDLE
};

struct mtp_thread;

/* The state that all the caches of one pool share. */
struct mtp_caches {
    struct mtp_slabs *slabs;
    enum mtp_key_mode mode;
    _Atomic size_t budget; /* the most capacity, in bytes, that one thread's bins may have */
    /* All threads together may have this many budgets of capacity. 0 means that there is no
     * bound. */
    size_t total_budgets;
    struct mtp_change_counter *changes;
    _Atomic(struct mtp_thread *) first_owner; /* for noticing that a second thread uses the pool */
    _Atomic bool is_paused;                   /* while set, bins do not grow: see supply/demand.h */
    _Atomic size_t soft_limit_budget;         /* a lower budget, or 0: see supply/demand.h */
    struct mtp_append_list members;           /* all the caches of this pool, bound or not */

    struct mtp_stack spares MTP_OWN_LINE;       /* members whose threads have ended */
    _Atomic size_t bound_count;                 /* members that are bound to a queue */
    _Atomic(struct mtp_cache *) last_scavenged; /* where scavenging resumes; NULL for the start */
    _Atomic size_t capacity_bytes; /* the total of all members; kept only if it is bounded */
};

/* How much of its budget one thread has used, summed over all its caches for one pool. */
struct mtp_budget_usage {
    _Atomic size_t capacity_bytes;
    _Atomic size_t caches; /* a reference count: the last cache frees this record */
};

/* A set of size classes, with one bit for each. */
typedef unsigned __int128 mtp_class_set;
_Static_assert(MTP_CLASS_COUNT <= 128, "a set has room for every class");

struct mtp_cache {
    /* The bins. They belong to the owner while the cache is open, and to the lock's holder once the
     * cache is closed and not busy. Statistics read `tops` and `bottoms` at any time. */
    _Atomic(union mtp_word *) tops[MTP_CLASS_COUNT];
    union mtp_word *limits[MTP_CLASS_COUNT];
    _Atomic(union mtp_word *) bottoms[MTP_CLASS_COUNT];
    _Atomic size_t capacity_bytes;
    _Atomic uint64_t with_capacity[2]; /* an mtp_class_set, in two halves */

    _Atomic uintptr_t key;
    _Atomic uint8_t activity;

    /* Only the owner uses these. */
    uint16_t tag;                    /* a copy of the queue's tag */
    uint8_t demand[MTP_CLASS_COUNT]; /* the history of each bin's misses: see cache.c */
    unsigned growth_refusals;        /* how often the budget has kept a bin from growing */
    struct mtp_cache *next_in_bucket;
    struct mtp_cache *next_of_thread;

    /* These are shared with other threads. registry.h describes the lock. */
    _Atomic unsigned lock MTP_OWN_LINE;
    _Atomic(struct mtp_caches *) caches; /* the pool that this cache is a member of, or NULL */
    _Atomic(struct mtp_queue *) queue;   /* NULL while the cache is unbound */
    struct mtp_budget_usage *usage;
    _Atomic(struct mtp_thread *) owner;
    _Atomic bool is_emptied; /* all bins were emptied, and the cache is still closed */
    /* The cache was inherited through a fork, and its owner may not exist in this process. */
    _Atomic bool is_inherited;
    _Atomic uint64_t idle_since;   /* when `activity` was set to IDLE */
    mtp_class_set classes_to_take; /* this and `next_victim` belong to the lock's holder */
    struct mtp_cache *next_victim;
    struct mtp_link spare_link;
    struct mtp_link member_link;
    struct mtp_link link; /* in the list of all caches */

    /* The thread that runs a tick of decay uses these: see mtp_bins_age(). */
    _Atomic uint8_t last_counts[MTP_CLASS_COUNT];
    _Atomic uint8_t ages[MTP_CLASS_COUNT];
};

/* Marks the caller's own cache as busy, and returns its key. The caller may use the bins only if
 * the key is open, and must call mtp_cache_leave() in either case. */
MTP_ALWAYS_INLINE uintptr_t mtp_cache_enter(struct mtp_cache *cache)
{
    store_relaxed(&cache->activity, MTP_CACHE_BUSY);
    compiler_barrier(); /* pairs with the membarrier in mtp_caches_reclaim() */
    mtp_race_point();
    /* Only the owner opens a cache, so this load has nothing to acquire. */
    return load_to_test(&cache->key);
}

/* Ends the access that mtp_cache_enter() began. */
MTP_ALWAYS_INLINE void mtp_cache_leave(struct mtp_cache *cache)
{
    mtp_race_point();
    /* Pairs with the loads in wait_until_not_busy() and retire_orphan(). */
    store_release(&cache->activity, MTP_CACHE_INACTIVE);
}

/* ---- The owner's slow paths ----
 *
 * These bypass a cache that cannot be opened. They never call the back end, and never wait. `entry`
 * must have room for two words. Those that take a block return false if they find none. */

/* Takes a small block, and first refills the bin from the queue if it is empty. */
bool mtp_cache_take_small(struct mtp_cache *cache, struct mtp_queue *queue, unsigned size_class,
                          enum mtp_effort effort, union mtp_word *entry);
/* Takes the top block of a large bin, provided that it has this alignment, which is a power of two.
 * A large bin is never refilled. */
bool mtp_cache_take_large(struct mtp_cache *cache, unsigned size_class, size_t alignment,
                          union mtp_word *entry);
/* Turns `span` into a slab, refills the bin from it and takes one block. If that fails, the caller
 * still owns the span. */
bool mtp_cache_take_fresh(struct mtp_cache *cache, struct mtp_queue *queue, unsigned size_class,
                          struct mtp_span *span, union mtp_word *entry);
/* Takes one particular block, if it is in its bin. */
bool mtp_cache_take_block(struct mtp_cache *cache, const struct mtp_block *block);
/* Frees a block to its bin or, failing that, to the queue. Returns the bytes that went to the
 * queue, including any that were spilled from a full bin. */
size_t mtp_cache_give(struct mtp_cache *cache, struct mtp_queue *queue, unsigned size_class,
                      union mtp_word *entry);

/* Whether a large block of this class should be rounded up to the class size, so that it can be
 * cached. That is so only once the thread has repeatedly freed and allocated that class. */
bool mtp_cache_wants(const struct mtp_cache *cache, unsigned size_class);
/* Records that the thread has freed a large block of this class which was not cached. */
void mtp_cache_note_uncached_free(struct mtp_cache *cache, unsigned size_class);

#endif
