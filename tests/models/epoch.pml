/* Closing an epoch against frees, detach and capture: src/stream/epoch.c, lane.c and graph.c,
 * stamp() in src/heap/holes.c, and src/pool/streams.c.
 *
 * A small and a large block are used on one stream and freed at any moment, while one thread
 * advances the lane or synchronizes, and another captures and then detaches. No block may reach
 * everyone before its work has finished, and none may be left behind. The stream must not be fenced
 * while it captures or once it is destroyed, nor the device synchronized during a capture.
 *
 * A step in a thread cache is atomic here, as cache.pml shows it to be. */

#define SMALL 0
#define LARGE 1
#define MOST_EPOCHS 4

mtype = { LIVE, IN_BIN, IN_DEPOT, IN_EPOCH, CLAIMED, IN_GRAPH, SHARED };
mtype = { ATTACHED, DETACHED, RETIRED };
mtype = { RUNNING, CAPTURING, DESTROYED };

/* The device. Work is numbered as it is queued. */
mtype native = RUNNING;
byte queued, finished;
bool may_launch = true;

mtype place[2] = LIVE;
byte last_work[2];
byte stamp; /* of the large block */

typedef epoch {
    byte number;
    byte closing;
    byte fence;
    bool fenced;
    bool has_small
};

/* The lane. */
epoch epochs[MOST_EPOCHS];
byte epoch_count;
#define OLDEST epochs[0]
#define NEWEST epochs[epoch_count - 1]
mtype life = ATTACHED;
bool held, capture, unfenced, cacheable = true;
byte open_epoch, first_undone_epoch;

byte closings, synchronized, synchronizers;
bool gate_closed, in_gate;
byte running = 4;

inline share(block)
{
    assert(finished >= last_work[block]);
    place[block] = SHARED
}

/* An arena passes on a ripe span when it is next used, and the earliest moment is the worst. */
inline ripen()
{
    if
    :: place[LARGE] == CLAIMED && stamp < first_undone_epoch -> share(LARGE); stamp = 0
    :: else
    fi
}

inline hold()
{
    atomic { !held -> held = true }
}

inline mark_unfenced()
{
    if
    :: !unfenced -> unfenced = true
    :: else
    fi
}

/* ---- Finishing; the lane is held ---- */

inline finish_oldest()
{
    d_step {
        if
        :: OLDEST.has_small -> share(SMALL)
        :: else
        fi;
        first_undone_epoch = OLDEST.number + 1;
        ripen();
        epoch_count--;
        for (i : 0 .. MOST_EPOCHS - 2) { /* the last one is always blank */
            epochs[i].number = epochs[i + 1].number;
            epochs[i].closing = epochs[i + 1].closing;
            epochs[i].fence = epochs[i + 1].fence;
            epochs[i].fenced = epochs[i + 1].fenced;
            epochs[i].has_small = epochs[i + 1].has_small
        };
        i = 0
    }
}

#define PROOF (epochs[0].fenced -> 0 : (epochs[1].fenced -> 1 : 2))

/* The device runs only when somebody looks, as far as it likes. */
inline collect()
{
    do
    :: epoch_count && OLDEST.closing <= synchronized -> finish_oldest()
    :: atomic {
           epoch_count && OLDEST.closing > synchronized && epochs[PROOF].fenced ->
           finished = (finished > epochs[PROOF].fence -> finished : epochs[PROOF].fence)
       };
       finish_oldest()
    :: epoch_count && OLDEST.closing > synchronized && (running || !epochs[PROOF].fenced) -> break
    :: !epoch_count ->
       if
       :: atomic { life == DETACHED -> assert(finished == queued); life = RETIRED }
       :: else
       fi;
       break
    od
}

/* ---- Closing; the lane is held ---- */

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
        :: place[SMALL] == IN_DEPOT -> place[SMALL] = IN_EPOCH; NEWEST.has_small = true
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

inline give_small_to_lane()
{
#ifdef MISTAKE_marked_before_the_push
    mark_unfenced();
    place[SMALL] = IN_DEPOT
#else
    place[SMALL] = IN_DEPOT;
    mark_unfenced()
#endif
}

inline give_small()
{
    if
    :: atomic { cacheable -> place[SMALL] = IN_BIN }
    :: give_small_to_lane()
    fi
}

inline give_large()
{
    stamp = open_epoch;
    mark_unfenced();
    atomic { place[LARGE] = CLAIMED; ripen() }
}

active [2] proctype user()
{
    launch(_pid);
    if
    :: life == RETIRED -> atomic { share(_pid) } /* mtp_lane_of_tag() gives the plain lane */
    :: else ->
        if
        :: capture -> place[_pid] = IN_GRAPH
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
    atomic { refused = false; held = false }
}

inline synchronize()
{
    synchronizers++;
    if
    :: hold(); close_epoch(); held = false
    :: held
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
    :: hold(); collect(); held = false
    :: held
    fi
}

active proctype allocator()
{
    byte i, covered;
    bool refused;
    if
    :: hold(); advance()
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
    :: place[SMALL] == IN_BIN -> give_small_to_lane()
    :: else
    fi
}

inline capture_a_graph()
{
    atomic { may_launch = false; gate_closed = true };
    !in_gate;
    close_caches();
    hold();
    advance();
#ifdef MISTAKE_capture_without_holding_the_lane
    capture = true;
#else
    hold();
    capture = true;
    held = false;
#endif
    native = CAPTURING;
    native = RUNNING;
    hold();
    atomic { capture = false; held = false };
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
    hold();
#ifndef MISTAKE_detach_fences_only_frees
    mark_unfenced();
#endif
    close_and_fence();
    if
    :: refused -> refused = false; held = false /* MTPOOL_NOT_READY */
    :: refused = false; /* fenced, or left to a synchronize after a driver error */
       life = DETACHED;
       held = false;
       native = DESTROYED
    fi;
    running--;

    /* A trim, once all is quiet. */
    running == 0;
    atomic {
        close_epoch();
        finished = queued;
        synchronized = closings;
        collect();
        assert(place[SMALL] == SHARED || place[SMALL] == IN_GRAPH);
        assert(place[LARGE] == SHARED || place[LARGE] == IN_GRAPH);
        assert(life != DETACHED)
    }
}
