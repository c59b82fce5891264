/* A model of emptying another thread's cache: cache.h, cache.c, registry.c and reclaim.c in
 * src/cache.
 *
 * An owner makes any number of calls and then ends. It races with two reclaimers, of which one
 * never waits and the other does. The model checks that no block is lost or duplicated, and that a
 * stream's cache stays empty once it has been closed for good.
 *
 * The owner's plain stores wait in a separate buffer for each variable, and reach memory in any
 * order that release stores allow. Loads are not reordered. A full barrier is modelled by waiting
 * until the buffers have drained. */

#define BLOCKS 2
#define ALL ((1 << BLOCKS) - 1)
#define LOCKED 1
#define ORPHAN 2

mtype = { INACTIVE, BUSY, IDLE };

mtype activity = INACTIVE;
byte lock;
bool open = true;
bool is_emptied;
bool bound = true;
bool cacheable = true;

/* Where the blocks are. Each of these is a set, with a bit for each block. */
byte bin = ALL;
byte queue;
byte live;

bool sealed; /* close_caches() has returned, so the cache must stay empty */
byte running = 3;

/* ---- The owner's store buffers ---- */

chan activity_stores = [3] of { mtype };
chan bin_stores = [1] of { byte };
#define DRAINED (empty(activity_stores) && empty(bin_stores))

active proctype memory()
{
end:
    do
    :: activity_stores?activity
    :: bin_stores?bin
    od
}

inline load_own_bin(result)
{
    atomic {
        if
        :: nempty(bin_stores) -> bin_stores?<result>
        :: empty(bin_stores) -> result = bin
        fi
    }
}

/* ---- The bin and the cache's lock ---- */

inline give_to_queue(blocks)
{
    assert(!(blocks & (queue | live)));
    queue = queue | blocks
}

inline empty_bins()
{
    seen = bin;
    atomic { give_to_queue(seen); seen = 0 };
    bin = 0
}

inline try_lock()
{
    atomic { ok = !(lock & LOCKED); lock = lock | LOCKED }
}

/* Unlocking an orphan first retires it, as mtp_cache_unlock() does. */
inline unlock()
{
    if
    :: atomic { lock == LOCKED -> lock = 0 }
    :: lock == (LOCKED | ORPHAN) ->
        if
        :: bound -> empty_bins()
        :: else
        fi;
        open = false;
        is_emptied = true;
        bound = false;
        lock = 0
    fi
}

/* ---- The owner ---- */

inline enter()
{
    activity_stores!BUSY;
    entered = open
}

inline leave()
{
#ifndef MISTAKE_leave_without_release
    empty(bin_stores);
#endif
    activity_stores!INACTIVE
}

inline reopen()
{
    DRAINED; /* the atomic update that follows is a full barrier */
#ifdef MISTAKE_reopen_checks_before_the_lock
    allowed = cacheable;
    try_lock();
#else
    try_lock();
    allowed = cacheable;
#endif
    if
    :: ok ->
        if
        :: allowed -> is_emptied = false; open = true
        :: else
        fi;
        unlock()
    :: else
    fi;
    atomic { ok = false; allowed = false }
}

/* Allocates the block from the bin, frees it to the bin, or refills the bin with it. */
inline use_bin()
{
    load_own_bin(seen);
    atomic {
        assert(!sealed);
        if
        :: seen & block ->
            assert(!(block & (queue | live)));
            live = live | block;
            seen = seen & ~block
        :: live & block -> live = live & ~block; seen = seen | block
        :: queue & block -> queue = queue & ~block; seen = seen | block
        :: else
        fi
    };
    atomic { bin_stores!seen; seen = 0 }
}

/* Allocates or frees the block without the cache. */
inline bypass_cache()
{
    atomic {
        if
        :: live & block -> live = live & ~block; give_to_queue(block)
        :: queue & block -> queue = queue & ~block; live = live | block
        :: else
        fi
    }
}

active proctype owner()
{
    byte block, seen;
    bool entered, ok, allowed;
    do
    :: if
       :: block = 1
       :: block = 2
       fi;
       enter();
       if
       :: entered -> use_bin(); leave()
       :: else ->
           leave();
           if
           :: reopen()
           :: bypass_cache()
           fi
       fi;
       atomic { block = 0; entered = false }
    :: DRAINED -> break
    od;

    /* mtp_cache_disown() */
    atomic { ok = !(lock & LOCKED); lock = LOCKED | ORPHAN };
    if
    :: ok -> unlock()
    :: else
    fi;
    running--
}

/* ---- Reclaimers: mtp_caches_reclaim(), from taking the lock onwards ---- */

inline close_and_empty(waits)
{
    if
    :: bound && !is_emptied ->
        open = false;
#ifndef MISTAKE_no_membarrier
        DRAINED;
#endif
        if
        :: activity != BUSY -> empty_bins(); is_emptied = true
        :: activity == BUSY && !waits
        fi
    :: else
    fi;
    unlock()
}

/* A tick of decay or a scavenge, which skips a cache that is locked or busy. */
active proctype nonblocking_reclaimer()
{
    byte seen;
    bool ok;
    do
    :: atomic { activity == INACTIVE -> activity = IDLE }
    :: bound ->
        try_lock();
        if
        :: ok -> ok = false; close_and_empty(false)
        :: else
        fi
    :: break
    od;
    running--
}

/* close_caches(), which empties a stream's caches before a detach or a capture. */
active proctype waiting_reclaimer()
{
    byte seen;
    cacheable = false;
    if
    :: atomic { bound && !(lock & LOCKED) -> lock = lock | LOCKED };
        close_and_empty(true)
    :: !bound
    fi;
    atomic { assert(bin == 0 && len(bin_stores) == 0); sealed = true; running-- }
}

/* At the end, every block must be either live or in the queue. */
active proctype audit()
{
    running == 0;
    assert(!bound && lock == 0 && bin == 0);
    assert((queue ^ live) == ALL)
}
