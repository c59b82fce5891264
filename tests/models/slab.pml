/* A model of a slab's bitmap and status word: src/slab/slab.h and slab.c.
 *
 * Threads take and free blocks, ask for a particular block and sweep the list, in any order, while
 * one descriptor serves two slabs in turn. The model checks three things. No block has two owners.
 * The span returns to the heap exactly once, with every block free. The descriptor is recycled
 * exactly once, and only when it is on no stack.
 *
 * A compare-and-swap loop is a single step, since only its last iteration has an effect. */

#define THREADS 2
#define LIVES 2
#define BLOCKS 3
#define ALL 7
#define WORD(block) ((block) == 4 -> 4 : 3) /* the bitmap has two words */
#define SIZE(set) (((set) & 1) + ((set) >> 1 & 1) + ((set) >> 2))
#define LOWEST(set) ((set) & (8 - (set)))

/* The status word. */
byte count;
bool listed, alive, dying = true;

byte free_bits;
byte generation;
bool published;
bool on_class_stack;
bool on_spare_stack = true;
bool in_heap = true;

/* These exist only for the assertions. */
byte owned;
byte reservations;
byte running = THREADS + 1;

inline own(blocks)
{
    assert(!in_heap && !(owned & blocks));
    owned = owned | blocks;
    mine = mine | blocks
}

/* Reserves blocks by lowering the count. The bitmap must have a bit for every reservation. */
inline reserve(blocks)
{
    count = count - blocks;
    reservations = reservations + blocks;
    assert(SIZE(free_bits) >= count + reservations)
}

inline push(stack)
{
    atomic { assert(!on_class_stack && !on_spare_stack); stack = true }
}

/* Clears ALIVE or LISTED, and recycles the descriptor if the other flag is already clear. */
inline clear_flag(flag, other)
{
    atomic { assert(flag); flag = false; must_push = !other };
#ifdef MISTAKE_recycle_while_listed
    must_push = !alive;
#endif
    if
    :: must_push -> must_push = false; push(on_spare_stack)
    :: else
    fi
}

/* ---- Giving ---- */

inline raise_count(blocks, reserved)
{
    atomic {
        assert(alive && !dying);
        count = count + blocks;
        reservations = reservations - reserved;
        was_last = count == BLOCKS;
        must_push = !was_last && !listed;
        listed = listed || !was_last;
#ifndef MISTAKE_dying_in_a_second_step
        dying = was_last
#endif
    };
    if
    :: was_last ->
        atomic { was_last = false; dying = true; published = false; generation++ };
        atomic { assert(!in_heap && !owned && !reservations && free_bits == ALL); in_heap = true };
        clear_flag(alive, listed)
    :: must_push -> must_push = false; push(on_class_stack)
    :: else
    fi
}

inline set_bits()
{
    do
    :: atomic {
           bits -> assert(!(free_bits & bits));
           free_bits = free_bits | (bits & WORD(LOWEST(bits)));
           bits = bits & ~WORD(LOWEST(bits))
       }
    :: else -> break
    od
}

inline give()
{
    atomic { n = SIZE(bits); owned = owned & ~bits; mine = mine & ~bits };
#ifdef MISTAKE_count_before_bits
    raise_count(n, 0);
    set_bits();
#else
    set_bits();
    raise_count(n, 0);
#endif
    n = 0
}

/* ---- Taking ---- */

/* Clears bits, one word at a time, until the thread has all `n` blocks that it reserved. */
inline take_reserved()
{
    word = WORD(1);
    do
    :: atomic {
           n -> bits = free_bits & word;
           bits = (n == 1 -> LOWEST(bits) : bits)
       };
       atomic {
           bits = bits & free_bits;
           free_bits = free_bits & ~bits;
           own(bits);
           n = n - SIZE(bits);
           reservations = reservations - SIZE(bits);
           bits = 0;
           word = ALL & ~word
       }
    :: atomic { !n -> word = 0 }; break
    od
}

inline take_from_popped()
{
    if
    :: dying -> clear_flag(listed, alive)
    :: atomic {
           !dying ->
           if
           :: n = (count > 0)
           :: count >= 2 -> n = 2
           fi;
           reserve(n);
           listed = count > 0;
           must_push = listed
       };
       take_reserved();
       if
       :: must_push -> must_push = false; push(on_class_stack)
       :: else
       fi
    fi
}

inline take_fresh()
{
    if
    :: bits = 1
    :: bits = ALL
    fi;
    free_bits = ALL & ~bits;
    atomic {
        own(bits);
        count = BLOCKS - SIZE(bits);
        bits = 0;
        listed = count > 0;
        must_push = listed;
        alive = true;
        dying = false
    };
    published = true;
    if
    :: must_push -> must_push = false; push(on_class_stack)
    :: else
    fi
}

/* ---- Threads ---- */

active [THREADS] proctype user()
{
    byte mine, bits, n, word;
    bool must_push, was_last;
    do
    :: atomic {
           in_heap && on_spare_stack && generation < LIVES ->
           in_heap = false;
           on_spare_stack = false
       };
       take_fresh()
    :: atomic { on_class_stack -> on_class_stack = false }; take_from_popped()
    :: atomic { mine -> bits = mine }; give()
    :: atomic { SIZE(mine) > 1 -> bits = LOWEST(mine) }; give()
    :: !mine -> break
    od;
    running--
}

/* mtp_slabs_take_block(). Its lookup of the block may be arbitrarily stale. */
active proctype picker()
{
    byte mine, bits, n, viewed;
    bool must_push, was_last;
    if
    :: atomic { published -> viewed = generation };
       if
       :: atomic { !dying && count -> reserve(1) };
#ifndef MISTAKE_generation_not_checked
          if
          :: viewed != generation -> goto cancel
          :: else
          fi;
#endif
          if
          :: atomic {
                 free_bits & 2 -> assert(viewed == generation);
                 free_bits = free_bits & ~2;
                 reservations--;
                 own(2);
                 bits = 2
             };
             give()
          :: !(free_bits & 2) ->
cancel:      raise_count(1, 1)
          fi
       :: dying || !count
       fi
    :: skip
    fi;
    atomic { viewed = 0; running-- }
}

inline sweep()
{
    if
    :: atomic { on_class_stack -> on_class_stack = false };
       if
       :: dying -> clear_flag(listed, alive)
       :: else -> push(on_class_stack)
       fi
    :: !on_class_stack
    fi
}

/* Sweeps once at any time, and again at the end, when everything must have been returned. */
active proctype sweeper()
{
    bool must_push;
    sweep();
    running == 0;
    sweep();
    assert(in_heap && on_spare_stack && !on_class_stack)
}
