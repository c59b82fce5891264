/* Emptying another thread's cache: src/cache/cache.h, cache.c and reclaim.c.
 *
 * An owner makes any number of calls and then ends, against one reclaimer that never waits and one
 * that does. No block may be lost or doubled, and a stream's cache stays empty once it is closed.
 *
 * The owner's plain stores wait in a buffer for each variable, and reach memory in any order that
 * release stores allow. Loads are not reordered. */

#define BLOCKS 2
#define ALL ((1 << BLOCKS) - 1)
#define HELD 1
#define ORPHAN 2

mtype = { RESTING, BUSY, IDLE };

mtype activity = RESTING;
byte guard;
bool open = true;
bool emptied;
bool bound = true;
bool cacheable = true;

/* Sets of blocks. */
byte bin = ALL;
byte lane;
byte live;

bool sealed; /* close_caches() has returned */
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

/* ---- Bins and the guard ---- */

inline give_to_lane(blocks)
{
    assert(!(blocks & (lane | live)));
    lane = lane | blocks
}

inline empty_bins()
{
    seen = bin;
    atomic { give_to_lane(seen); seen = 0 };
    bin = 0
}

inline try_guard()
{
    atomic { ok = !(guard & HELD); guard = guard | HELD }
}

inline release_guard()
{
    if
    :: atomic { guard == HELD -> guard = 0 }
    :: guard == (HELD | ORPHAN) ->
        if
        :: bound -> empty_bins()
        :: else
        fi;
        open = false;
        emptied = true;
        bound = false;
        guard = 0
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
    activity_stores!RESTING
}

inline reopen()
{
    DRAINED; /* by the atomic update that follows */
#ifdef MISTAKE_reopen_checks_before_the_guard
    allowed = cacheable;
    try_guard();
#else
    try_guard();
    allowed = cacheable;
#endif
    if
    :: ok ->
        if
        :: allowed -> emptied = false; open = true
        :: else
        fi;
        release_guard()
    :: else
    fi;
    atomic { ok = false; allowed = false }
}

inline use_bin()
{
    load_own_bin(seen);
    atomic {
        assert(!sealed);
        if
        :: seen & block ->
            assert(!(block & (lane | live)));
            live = live | block;
            seen = seen & ~block
        :: live & block -> live = live & ~block; seen = seen | block
        :: lane & block -> lane = lane & ~block; seen = seen | block
        :: else
        fi
    };
    atomic { bin_stores!seen; seen = 0 }
}

inline go_around()
{
    atomic {
        if
        :: live & block -> live = live & ~block; give_to_lane(block)
        :: lane & block -> lane = lane & ~block; live = live | block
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
           :: go_around()
           fi
       fi;
       atomic { block = 0; entered = false }
    :: DRAINED -> break
    od;

    /* mtp_cache_disown() */
    atomic { ok = !(guard & HELD); guard = HELD | ORPHAN };
    if
    :: ok -> release_guard()
    :: else
    fi;
    running--
}

/* ---- Reclaimers: mtp_caches_reclaim(), from the guard on ---- */

inline close_and_empty(waits)
{
    if
    :: bound && !emptied ->
        open = false;
#ifndef MISTAKE_no_membarrier
        DRAINED;
#endif
        if
        :: activity != BUSY -> empty_bins(); emptied = true
        :: activity == BUSY && !waits
        fi
    :: else
    fi;
    release_guard()
}

active proctype passing_reclaimer()
{
    byte seen;
    bool ok;
    do
    :: atomic { activity == RESTING -> activity = IDLE }
    :: bound ->
        try_guard();
        if
        :: ok -> ok = false; close_and_empty(false)
        :: else
        fi
    :: break
    od;
    running--
}

/* close_caches(), for a detach or a capture. */
active proctype waiting_reclaimer()
{
    byte seen;
    cacheable = false;
    if
    :: atomic { bound && !(guard & HELD) -> guard = guard | HELD };
        close_and_empty(true)
    :: !bound
    fi;
    atomic { assert(bin == 0 && len(bin_stores) == 0); sealed = true; running-- }
}

active proctype audit()
{
    running == 0;
    assert(!bound && guard == 0 && bin == 0);
    assert((lane ^ live) == ALL)
}
