/* A cache holds one thread's free blocks for one queue, in a bin for each size class. A bin is a
 * stack of entries with a NULL at the bottom, so a pop is one load and one test.
 *
 * Its owner uses it with no fence and no atomic update, yet another thread can empty it:
 *
 *   owner                           reclaimer, holding `guard`
 *   activity = BUSY                 key = CLOSED
 *   (compiler barrier)              membarrier: a full barrier in every running thread
 *   if key is open: use the bins    if activity is not BUSY: empty the bins
 *   activity = RESTING
 *
 * The membarrier falls somewhere in the owner's steps. Before its read of `key`, the owner sees
 * CLOSED; after it, the reclaimer sees BUSY or the finished work. An owner that finds its cache
 * closed opens it again if it can take the guard, and otherwise goes around it.
 *
 * Caches are type-stable and outlive both threads and pools. One stays with its pool when its
 * thread ends, and with its thread when its pool does. */
#ifndef MTP_CACHE_CACHE_H
#define MTP_CACHE_CACHE_H

#include "stream/queue.h"

/* An open cache's key is its queue's address plus one of these, so that one comparison tells a fast
 * path that the cache is open, is the right one, and has the kind of entries that it expects. */
enum mtp_key_mode {
    MTP_KEY_TRACKED = 0,
    MTP_KEY_UNTRACKED = 1, /* small blocks keep no state */
    MTP_KEY_TRACED = 2     /* traced or watched: every call takes the slow path */
};

enum {
    MTP_KEY_CLOSED = 4 /* no queue's key, not even a NULL one's */
};

enum mtp_activity {
    MTP_RESTING,
    MTP_BUSY,
    MTP_IDLE /* set by a reclaimer; still there at the next look if the owner has made no call */
};

struct mtp_thread;

/* What the caches of one pool share. */
struct mtp_caches {
    struct mtp_slabs *slabs;
    enum mtp_key_mode mode;
    _Atomic size_t budget; /* bytes of capacity that one thread's bins may have */
    size_t budgets_in_all; /* how many of those all threads have between them; 0 for no bound */
    struct mtp_change_counter *changes;
    _Atomic(struct mtp_thread *) first_owner;
    _Atomic bool is_paused;           /* bins do not grow: see supply/demand.h */
    _Atomic size_t soft_limit_budget; /* a lower budget, or 0: see supply/demand.h */
    struct mtp_append_list members;

    struct mtp_stack spares MTP_OWN_LINE; /* members whose threads have ended */
    _Atomic size_t bound_count;
    _Atomic(struct mtp_cache *) last_scavenged; /* a member, or NULL to start again */
    _Atomic size_t capacity_bytes;              /* of all of them, if that has a bound */
};

/* How much of its budget one thread has spent, over all its caches for one pool. */
struct mtp_spending {
    _Atomic size_t capacity_bytes;
    _Atomic size_t caches; /* the last one frees it */
};

/* A bit for each class. */
typedef unsigned __int128 mtp_class_set;
_Static_assert(MTP_CLASS_COUNT <= 128, "a set has room for every class");

struct mtp_cache {
    /* The owner's while the cache is open, and the guard holder's once it is safely closed.
     * Statistics read `tops` and `bottoms` at any time. */
    _Atomic(union mtp_word *) tops[MTP_CLASS_COUNT];
    union mtp_word *limits[MTP_CLASS_COUNT];
    _Atomic(union mtp_word *) bottoms[MTP_CLASS_COUNT];
    _Atomic size_t capacity_bytes;
    _Atomic uint64_t with_room[2]; /* a set of classes */

    _Atomic uintptr_t key;
    _Atomic uint8_t activity;

    /* The owner's alone. */
    uint16_t tag;                    /* the queue's */
    uint8_t demand[MTP_CLASS_COUNT]; /* see cache.c */
    unsigned refusals;               /* times that a bin could not grow within the budget */
    struct mtp_cache *next_in_bucket;
    struct mtp_cache *next_of_thread;

    _Atomic unsigned guard MTP_OWN_LINE;
    _Atomic(struct mtp_caches *) caches; /* of which it is a member, or NULL */
    _Atomic(struct mtp_queue *) queue;   /* NULL while it is unbound */
    struct mtp_spending *spending;
    _Atomic(struct mtp_thread *) owner;
    _Atomic bool emptied;      /* and not opened since */
    _Atomic bool is_inherited; /* from the parent process, by an owner that may not be here */
    _Atomic uint64_t idle_since;
    mtp_class_set classes_to_take;
    struct mtp_cache *next_victim;
    struct mtp_link spare_link;
    struct mtp_link member_link;
    struct mtp_link link; /* in the list of all caches */

    /* Whoever ticks: see mtp_bins_age(). */
    _Atomic uint8_t last_counts[MTP_CLASS_COUNT];
    _Atomic uint8_t ages[MTP_CLASS_COUNT];
};

MTP_ALWAYS_INLINE uintptr_t mtp_cache_enter(struct mtp_cache *cache)
{
    store_relaxed(&cache->activity, MTP_BUSY);
    compiler_barrier(); /* pairs with the membarrier in mtp_caches_reclaim() */
    mtp_race_point();
    return load_to_test(&cache->key); /* only the owner opens it, so nothing is acquired */
}

MTP_ALWAYS_INLINE void mtp_cache_leave(struct mtp_cache *cache)
{
    mtp_race_point();
    store_release(&cache->activity, MTP_RESTING); /* pairs with the load in await_rest() */
}

/* ---- The owner's slow paths. They go around a cache that cannot be opened, never call the back
 * end, and never wait. `entry` has room for two words. ---- */

/* Refills the bin from the queue if it must. */
bool mtp_cache_take_small(struct mtp_cache *cache, struct mtp_queue *queue, unsigned size_class,
                          enum mtp_effort effort, union mtp_word *entry);
/* Only if the bin's next block has this alignment, which is a power of two. */
bool mtp_cache_take_large(struct mtp_cache *cache, unsigned size_class, size_t alignment,
                          union mtp_word *entry);
/* As mtp_queue_take_fresh(). */
bool mtp_cache_take_fresh(struct mtp_cache *cache, struct mtp_queue *queue, unsigned size_class,
                          struct mtp_span *span, union mtp_word *entry);
/* Takes one particular block, if it is in its bin. */
bool mtp_cache_take_block(struct mtp_cache *cache, const struct mtp_block *block);
/* Returns the bytes that went on to the queue. */
size_t mtp_cache_give(struct mtp_cache *cache, struct mtp_queue *queue, unsigned size_class,
                      union mtp_word *entry);

/* Large blocks are rounded to their class, and cached, only once the thread keeps freeing and
 * asking for that class. */
bool mtp_cache_wants(const struct mtp_cache *cache, unsigned size_class);
void mtp_cache_note_uncached_free(struct mtp_cache *cache, unsigned size_class);

#endif
