/* Revocable holds: src/heap/hold.c, src/arena/enter.c and the log in src/arena/undo.h.
 *
 * Each thread runs one operation, on one arena or on two, and a waiter may lose patience at any
 * moment. Every operation must start from what has been committed and take effect exactly once, and
 * nobody may deadlock. Starvation is not modelled, since the threads run out of work.
 *
 * An arena's contents are one number here. Memory is sequentially consistent, which the swaps of
 * the word and the thief's membarrier provide. */

#define LOWER 0
#define HIGHER 1
#define MOST_STEALS 2

/* The word. With two arenas, `joined` is one bit. */
#define HELD 1
#define IRREVOCABLE 2
#define JOINED 4
#define STEAL 8
#define COMMIT 32
#define STEALS_IN(word) ((word) % COMMIT / STEAL)

mtype = { NOTHING, SINGLE, JOINT };
mtype = { DONE, ROBBED, SECOND_IS_LOST };

typedef undo_log {
    byte end;
    byte commits;
    bit place[2];
    byte old[2]
};

short hold[2];
undo_log logs[2];
bit log_of[2]; /* arena->log */
byte contents[2];
byte committed[2]; /* what the contents should be between operations */

/* The kernel's view, a bit for each thread. */
byte armed, aborted;
#define ME (1 << me)

byte running;
/* Whether threads are preempted, and give up being revocable. Most runs are too large with that. */
bool has_preemption;

/* ---- In the section ---- */

/* An entry means nothing until `end` has passed it, so writing it is no step of its own. */
inline log_word(where, value)
{
    d_step {
        logs[log_of[where]].place[logs[log_of[where]].end] = where;
        logs[log_of[where]].old[logs[log_of[where]].end] = value;
        logs[log_of[where]].end++
    }
}

inline put(where)
{
#ifdef MISTAKE_stored_before_it_is_logged
    contents[where]++;
    log_word(where, contents[where] - 1)
#else
    log_word(where, contents[where]);
    contents[where]++
#endif
}

/* Blanks the entries that it drops, only to keep the search small. */
inline shorten(log, length)
{
    d_step {
        logs[log].end = length;
        logs[log].place[1] = 0;
        logs[log].old[1] = 0;
        logs[log].place[0] = (length -> logs[log].place[0] : 0);
        logs[log].old[0] = (length -> logs[log].old[0] : 0)
    }
}

inline restore(log)
{
    contents[logs[log].place[entry - 1]] = logs[log].old[entry - 1]
}

inline recover(log, own_word)
{
    if
    :: d_step { logs[log].commits == own_word / COMMIT -> entry = logs[log].end };
       do
#ifdef MISTAKE_entry_dropped_before_it_is_undone
       :: d_step { entry -> logs[log].end = entry - 1 }; d_step { restore(log); entry-- }
#else
       :: d_step { entry -> restore(log) }; d_step { entry--; shorten(log, entry) }
#endif
       :: !entry -> break
       od
    :: logs[log].commits != own_word / COMMIT
    fi;
#ifdef MISTAKE_log_tagged_before_it_is_emptied
    logs[log].commits = own_word / COMMIT;
    d_step { shorten(log, 0); log_of[log] = log }
#else
    shorten(log, 0);
    d_step { logs[log].commits = own_word / COMMIT; log_of[log] = log }
#endif
}

inline check(which)
{
    assert(contents[which] == committed[which])
}

inline join()
{
    if
#ifndef MISTAKE_second_word_is_not_tested
    :: d_step { hold[HIGHER] != second -> result = SECOND_IS_LOST }
#endif
    :: else ->
       recover(HIGHER, second);
       d_step {
#ifndef MISTAKE_second_arena_keeps_its_own_log
           log_of[HIGHER] = log_of[LOWER];
#endif
           check(LOWER);
           check(HIGHER)
       };
       put(HIGHER);
       put(LOWER)
    fi
}

inline arm()
{
    armed = armed | (word & IRREVOCABLE -> 0 : ME)
}

inline enter(entered, what)
{
#ifndef MISTAKE_armed_after_the_test
    arm();
#endif
    if
    :: d_step { hold[entered] != word -> result = ROBBED }
    :: d_step { hold[entered] == word -> result = DONE };
#ifdef MISTAKE_armed_after_the_test
       arm();
#endif
       recover(entered, word);
       if
       :: d_step { what == NOTHING -> check(entered) }
       :: d_step { what == SINGLE -> check(entered) }; put(entered); put(entered)
       :: what == JOINT -> join()
       fi
    fi;
    armed = armed & ~ME
}

/* ---- Acquiring ---- */

#ifdef MISTAKE_irrevocable_holder_is_robbed
#define MAY_ROB(word) (word & HELD && STEALS_IN(word) < MOST_STEALS)
#else
#define MAY_ROB(word) ((word & (HELD | IRREVOCABLE)) == HELD)
#endif

/* A swap that fails changes nothing, so only those that succeed are steps. */
inline take_word(taken)
{
    if
    :: d_step { !(hold[taken] & HELD) -> word = hold[taken] | flags; hold[taken] = word }
    :: d_step {
           MAY_ROB(hold[taken]) ->
           word = (hold[taken] + STEAL) | flags;
           word = word | (STEALS_IN(word) >= MOST_STEALS -> IRREVOCABLE : 0);
#ifdef MISTAKE_thief_clears_joined
           hold[taken] = word & ~JOINED
#else
           hold[taken] = word
#endif
       };
#ifndef MISTAKE_victim_is_not_restarted
       d_step { aborted = aborted | armed; armed = 0 }
#endif
    fi
}

/* ---- Running ---- */

/* Any restart may be the one after which a thread gives up being revocable. */
inline after_restart(kept)
{
    if
#ifdef MISTAKE_gives_up_without_a_swap
    :: d_step { has_preemption -> word = word | IRREVOCABLE; hold[kept] = word }
#else
    :: d_step {
           has_preemption && hold[kept] == word -> word = word | IRREVOCABLE; hold[kept] = word
       }
#endif
    :: skip
    fi
}

#ifdef MISTAKE_commit_is_a_plain_store
#define COMMITS(arena) (result != ROBBED)
#else
#define COMMITS(arena) (result != ROBBED && hold[arena] == word)
#endif

/* Leaves `result` ROBBED unless it has committed. */
inline try_to_run(target, task)
{
    do
    :: { enter(target, task); break } unless {
           d_step { aborted & ME -> aborted = aborted & ~ME; entry = 0; result = 0 }
       };
       after_restart(target)
    od;
    atomic {
        if
        :: COMMITS(target) ->
           hold[target] = (word | (COMMIT - 1)) + 1;
           if
           :: task == SINGLE -> committed[target] = committed[target] + 2
           :: task == JOINT && result == DONE -> committed[LOWER]++; committed[HIGHER]++
           :: else
           fi;
           check(target)
        :: else -> result = ROBBED
        fi;
        word = 0
    }
}

/* The lower arena is never joined to another, which ends the recursion in acquire_slowly(). */
inline hold_lower_and_run(job)
{
    do
    :: take_word(LOWER);
       try_to_run(LOWER, job);
       if
       :: d_step { result == ROBBED -> result = 0 }
       :: result != ROBBED -> break
       fi
    od
}

/* Leaves the word in `second`. */
inline acquire_higher()
{
    take_word(HIGHER);
#ifdef MISTAKE_thief_clears_joined
    second = word & ~JOINED;
#else
    second = word;
#endif
    if
#ifndef MISTAKE_joint_operation_is_not_settled
    :: d_step { word & JOINED -> word = 0 }; hold_lower_and_run(NOTHING); result = 0
#endif
    :: else -> word = 0
    fi
}

inline hold_higher_and_run()
{
    do
    :: acquire_higher();
       d_step { word = second; second = 0 };
       try_to_run(HIGHER, operation);
       if
       :: d_step { result == ROBBED -> result = 0 }
       :: result != ROBBED -> break
       fi
    od
}

inline hold_both_and_run()
{
    do
    :: acquire_higher();
       if
       :: d_step { hold[HIGHER] != second -> second = 0 }
       :: d_step { hold[HIGHER] == second -> second = second | JOINED; hold[HIGHER] = second };
          hold_lower_and_run(JOINT);
          if
          :: d_step { result == SECOND_IS_LOST -> result = 0; second = 0 }
          :: result == DONE -> break
          fi
       fi
    od;
    atomic {
        hold[HIGHER] = (hold[HIGHER] == second -> (second | (COMMIT - 1)) + 1 : hold[HIGHER]);
        second = 0
    }
}

proctype thread(byte me; mtype operation; bit arena; byte flags)
{
    short word, second;
    byte entry;
    mtype result;
    if
    :: operation == JOINT -> hold_both_and_run()
    :: operation != JOINT && arena == HIGHER -> hold_higher_and_run()
    :: operation != JOINT && arena == LOWER -> hold_lower_and_run(operation)
    fi;
    atomic { result = 0; running-- }
}

/* Thieves restart everyone in the section, so this adds only a restart with no steal before it. */
active proctype kernel()
{
end:
    d_step { has_preemption && armed -> aborted = aborted | armed; armed = 0 }
}

/* A thread whose flags say IRREVOCABLE has no rseq, or is in mtp_hold_irrevocably(). */
init {
    atomic {
        if
        :: run thread(0, SINGLE, LOWER, HELD);
           run thread(1, SINGLE, LOWER, HELD);
           has_preemption = true
        :: run thread(0, JOINT, LOWER, HELD);
           run thread(1, SINGLE, HIGHER, HELD);
           has_preemption = true
        :: run thread(0, JOINT, LOWER, HELD | IRREVOCABLE);
           run thread(1, SINGLE, HIGHER, HELD)
        :: run thread(0, JOINT, LOWER, HELD);
           run thread(1, JOINT, LOWER, HELD)
        :: run thread(0, SINGLE, LOWER, HELD);
           run thread(1, SINGLE, LOWER, HELD);
           run thread(2, NOTHING, LOWER, HELD)
        :: run thread(0, JOINT, LOWER, HELD);
           run thread(1, SINGLE, HIGHER, HELD | IRREVOCABLE);
           run thread(2, NOTHING, LOWER, HELD)
        :: run thread(0, JOINT, LOWER, HELD);
           run thread(1, NOTHING, HIGHER, HELD);
           run thread(2, NOTHING, HIGHER, HELD | IRREVOCABLE)
        fi;
        running = _nr_pr - 2 /* all but this process and the kernel */
    };
    timeout;
    assert(!running && !(hold[LOWER] & HELD) && !(hold[HIGHER] & HELD));
    check(LOWER);
    check(HIGHER)
}
