/* A model of closing an epoch while other threads free, capture and detach: epoch.c, queue.c and
 * graph.c in src/stream, the epoch numbers of pending extents in src/heap, and src/api/streams.c.
 *
 * A small block and a large block are used on one stream, and freed at any moment. Meanwhile one
 * thread advances the queue or synchronizes, and another captures a graph and then detaches the
 * stream. The model checks that no block becomes available to everyone before its work has
 * finished, and that none is left in the queue for good. It also checks that the stream is not
 * fenced while it is capturing or after it is destroyed, and that the device is not synchronized
 * during a capture.
 *
 * An operation on a thread cache is one atomic step here, which cache.pml justifies. */

#define SMALL 0
#define LARGE 1
#define MOST_EPOCHS 4

mtype = { LIVE, IN_BIN, IN_DEPOT, IN_EPOCH, PENDING, IN_GRAPH, SHARED };
mtype = { ATTACHED, DETACHED, RETIRED };
mtype = { RUNNING, CAPTURING, DESTROYED };

/* The device. Work items are numbered in the order in which they are queued. */
mtype native = RUNNING;
byte queued, finished;
bool may_launch = true;

mtype location[2] = LIVE;
byte last_work[2];
byte large_epoch; /* the epoch in which the large block was freed */

typedef epoch {
    byte number;
    byte closing;
    byte fence;
    bool fenced;
    bool has_small
};

/* The queue. */
epoch epochs[MOST_EPOCHS];
byte epoch_count;
#define OLDEST epochs[0]
#define NEWEST epochs[epoch_count - 1]
mtype life = ATTACHED;
bool locked, capture, unfenced, cacheable = true;
byte open_epoch, first_undone_epoch;

byte closings, synchronized, synchronizers;
bool gate_closed, in_gate;
byte running = 4;

/* Makes a block available to everyone. */
inline share(block)
{
    assert(finished >= last_work[block]);
    location[block] = SHARED
}

/* An arena releases a pending extent at its next use after the extent's epoch is done. The model
 * releases it at once, which is the most dangerous case. */
inline release_large_if_done()
{
    if
    :: location[LARGE] == PENDING && large_epoch < first_undone_epoch ->
       share(LARGE); large_epoch = 0
    :: else
    fi
}

inline lock()
{
    atomic { !locked -> locked = true }
}

inline mark_unfenced()
{
    if
    :: !unfenced -> unfenced = true
    :: else
    fi
}

/* ---- Finishing. The caller holds the queue's lock. ---- */

inline finish_oldest()
{
    d_step {
        if
        :: OLDEST.has_small -> share(SMALL)
        :: else
        fi;
        first_undone_epoch = OLDEST.number + 1;
        release_large_if_done();
        epoch_count--;
        for (i : 0 .. MOST_EPOCHS - 2) { /* the last element is always unused */
            epochs[i].number = epochs[i + 1].number;
            epochs[i].closing = epochs[i + 1].closing;
            epochs[i].fence = epochs[i + 1].fence;
            epochs[i].fenced = epochs[i + 1].fenced;
            epochs[i].has_small = epochs[i + 1].has_small
        };
        i = 0
    }
}

/* The index of the oldest epoch that has a fence, or else of the last that can be in use. */
#define COVERING (epochs[0].fenced -> 0 : (epochs[1].fenced -> 1 : 2))

/* The device makes progress only when a thread queries a fence, which may or may not have
 * finished. */
inline collect()
{
    do
    :: epoch_count && OLDEST.closing <= synchronized -> finish_oldest()
    :: atomic {
           epoch_count && OLDEST.closing > synchronized && epochs[COVERING].fenced ->
           finished = (finished > epochs[COVERING].fence -> finished : epochs[COVERING].fence)
       };
       finish_oldest()
    :: epoch_count && OLDEST.closing > synchronized && (running || !epochs[COVERING].fenced) ->
       break
    :: !epoch_count ->
       if
       :: atomic { life == DETACHED -> assert(finished == queued); life = RETIRED }
       :: else
       fi;
       break
    od
}

/* ---- Closing. The caller holds the queue's lock. ---- */

inline add_epoch()
{
    epoch_count++;
    assert(epoch_count < MOST_EPOCHS)
}

inline take_frees()
{
#ifndef MISTAKE_flag_cleared_last
    unfenced = false;
#endif
    atomic {
        if
        :: location[SMALL] == IN_DEPOT -> location[SMALL] = IN_EPOCH; NEWEST.has_small = true
        :: else
        fi
    };
    atomic { NEWEST.number = open_epoch; open_epoch++ };
#ifdef MISTAKE_flag_cleared_last
    unfenced = false
#endif
}

inline close_epoch()
{
    if
    :: !unfenced || capture
    :: unfenced && !capture && life != ATTACHED ->
        if
        :: epoch_count -> take_frees()
        :: else -> add_epoch(); take_frees(); finish_oldest()
        fi
    :: unfenced && !capture && life == ATTACHED ->
        if
        :: epoch_count && !NEWEST.fenced && !synchronizers && NEWEST.closing > synchronized
        :: else -> add_epoch()
        fi;
#ifdef MISTAKE_fence_before_taking
        atomic { NEWEST.fence = queued; NEWEST.fenced = true };
#endif
        take_frees();
        atomic { closings++; NEWEST.closing = closings }
    fi
}

inline close_and_fence()
{
    close_epoch();
    if
    :: epoch_count && !NEWEST.fenced && NEWEST.closing > synchronized && life == ATTACHED &&
       !capture ->
        atomic {
            assert(native == RUNNING);
            if
            :: NEWEST.fence = queued; NEWEST.fenced = true
            :: refused = true
            fi
        }
    :: else
    fi
}

/* ---- Frees ---- */

inline launch(block)
{
    if
    :: atomic { may_launch -> queued++; last_work[block] = queued }
    :: !may_launch
    fi
}

inline give_small_to_queue()
{
#ifdef MISTAKE_marked_before_the_push
    mark_unfenced();
    location[SMALL] = IN_DEPOT
#else
    location[SMALL] = IN_DEPOT;
    mark_unfenced()
#endif
}

inline give_small()
{
    if
    :: atomic { cacheable -> location[SMALL] = IN_BIN }
    :: give_small_to_queue()
    fi
}

inline give_large()
{
    large_epoch = open_epoch;
    mark_unfenced();
    atomic { location[LARGE] = PENDING; release_large_if_done() }
}

active [2] proctype user()
{
    launch(_pid);
    if
    :: life == RETIRED -> atomic { share(_pid) } /* mtp_queue_of_tag() gives the plain queue */
    :: else ->
        if
        :: capture -> location[_pid] = IN_GRAPH
        :: !capture && _pid == SMALL -> give_small()
        :: !capture && _pid == LARGE -> give_large()
        fi
    fi;
    running--
}

/* ---- Advancing and synchronizing ---- */

inline advance()
{
    close_and_fence();
    collect();
    atomic { refused = false; locked = false }
}

inline synchronize()
{
    synchronizers++;
    if
    :: lock(); close_epoch(); locked = false
    :: locked
    fi;
#ifndef MISTAKE_synchronize_covers_later_epochs
    covered = closings;
#endif
    atomic { assert(native != CAPTURING); finished = queued };
#ifdef MISTAKE_synchronize_covers_later_epochs
    covered = closings;
#endif
    atomic { synchronized = covered; covered = 0 };
    atomic { synchronizers--; in_gate = false };
    if
    :: lock(); collect(); locked = false
    :: locked
    fi
}

active proctype allocator()
{
    byte i, covered;
    bool refused;
    if
    :: lock(); advance()
    :: atomic { !gate_closed -> in_gate = true }; synchronize()
    :: skip
    fi;
    running--
}

/* ---- Capturing and detaching ---- */

inline close_caches()
{
    cacheable = false;
    if
    :: location[SMALL] == IN_BIN -> give_small_to_queue()
    :: else
    fi
}

inline capture_a_graph()
{
    atomic { may_launch = false; gate_closed = true };
    !in_gate;
    close_caches();
    lock();
    advance();
#ifdef MISTAKE_capture_without_locking_the_queue
    capture = true;
#else
    lock();
    capture = true;
    locked = false;
#endif
    native = CAPTURING;
    native = RUNNING;
    lock();
    atomic { capture = false; locked = false };
    cacheable = true;
    atomic { gate_closed = false; may_launch = true }
}

active proctype controller()
{
    byte i;
    bool refused;
    if
    :: capture_a_graph()
    :: skip
    fi;

    may_launch = false;
    close_caches();
    lock();
#ifndef MISTAKE_detach_fences_only_frees
    mark_unfenced();
#endif
    close_and_fence();
    if
    :: refused -> refused = false; locked = false /* MTPOOL_NOT_READY */
    :: refused = false; /* the stream is fenced or, after a driver error, needs a synchronize */
       life = DETACHED;
       locked = false;
       native = DESTROYED
    fi;
    running--;

    /* Once all threads have finished, a trim must release every block. */
    running == 0;
    atomic {
        close_epoch();
        finished = queued;
        synchronized = closings;
        collect();
        assert(location[SMALL] == SHARED || location[SMALL] == IN_GRAPH);
        assert(location[LARGE] == SHARED || location[LARGE] == IN_GRAPH);
        assert(life != DETACHED)
    }
}
