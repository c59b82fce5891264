/* A model of stealing an arena: src/arena/arena.c, and the undo log in src/arena/space.c.
 *
 * Each thread runs its operations on one arena, and a waiting thread may time out and steal at any
 * moment. The model checks that every operation starts from the result of the last successful one
 * and takes effect exactly once, that no copy has two writers, and that there is no deadlock.
 *
 * A space is reduced to the data of two extents, each a counter. An operation increments one and
 * then the other, so a copy of a half-finished operation has unequal counters.
 *
 * Memory is sequentially consistent here. Each seeded mistake removes or reorders one step, and must
 * make an assertion fail. In the C code, release stores and acquire loads enforce those orders. */

#define COPIES 4 /* the current copy, and one for each thread */
#define EXTENTS 2
#define NOBODY 255

/* The arena's word: the lowest bit of each field. */
#define HELD 1
#define COPY 2
#define VERSION 16
#define COPY_IN(word) ((word) % VERSION / COPY)

typedef space {
    byte data[EXTENTS];
    byte saved_data[EXTENTS]; /* the undo log: the old value of each extent */
    byte saved_in[EXTENTS]; /* the word of the hold that logged it */
    bool is_in_use
};

byte word;
space copies[COPIES];

/* Only the assertions use these. */
byte completed;
byte writer[COPIES] = NOBODY;

inline start_writing()
{
    assert(writer[own] == NOBODY);
    writer[own] = _pid
}

inline retire()
{
    atomic { writer[own] = NOBODY; copies[own].is_in_use = false }
}

inline take_copy()
{
    atomic {
        own = 0;
        do
        :: copies[own].is_in_use -> own++
        :: else -> break
        od;
        copies[own].is_in_use = true;
        start_writing()
    }
}

inline read_data()
{
    copies[own].data[0] = copies[COPY_IN(held)].data[0];
    copies[own].data[1] = copies[COPY_IN(held)].data[1]
}

inline read_entry(i)
{
    if
    :: copies[COPY_IN(held)].saved_in[i] == held ->
        copies[own].data[i] = copies[COPY_IN(held)].saved_data[i]
    :: else
    fi
}

/* A thief copies the data, and then undoes the changes that the holder has logged. */
inline rebuild()
{
    take_copy();
#if defined(MISTAKE_no_undoing)
    read_data();
#elif defined(MISTAKE_reading_the_log_first)
    was_logged = copies[COPY_IN(held)].saved_in[0] == held;
    read_data();
    if
    :: was_logged -> read_entry(0)
    :: else
    fi;
    read_entry(1);
#else
    read_data();
    read_entry(0);
    read_entry(1);
#endif
}

/* The writer fills in an undo record, stamps it, and only then changes the data. */
inline change(i)
{
#if defined(MISTAKE_changing_before_logging)
    copies[own].saved_data[i] = copies[own].data[i];
    copies[own].data[i]++;
    copies[own].saved_in[i] = held
#elif defined(MISTAKE_stamping_an_entry_before_filling_it)
    copies[own].saved_in[i] = held;
    copies[own].saved_data[i] = copies[own].data[i];
    copies[own].data[i]++
#else
    copies[own].saved_data[i] = copies[own].data[i];
    copies[own].saved_in[i] = held;
    copies[own].data[i]++
#endif
}

/* `held` is the word during the hold, and `own` is the copy that this thread writes. */
proctype thread(byte operations)
{
    byte held, own;
    bool was_logged;
    do
    :: operations == 0 -> break
    :: atomic {
            operations && !(word & HELD) ->
            word = word | HELD;
            held = word;
            own = COPY_IN(held);
            start_writing()
        };
        goto operate
    :: atomic { operations && (word & HELD) -> held = word };
        rebuild();
#ifndef MISTAKE_no_second_look_at_the_word
        if
        :: word != held -> retire(); goto again
        :: else
        fi;
#endif
operate:
        /* Even an operation that will lose must see consistent data, or it could crash. */
        assert(copies[own].data[0] == held / VERSION && copies[own].data[1] == held / VERSION);
        change(0);
        change(1);
        atomic {
            if
#ifdef MISTAKE_committing_without_a_comparison
            :: true ->
#else
            :: word == held ->
#endif
                assert(copies[own].data[0] == completed + 1);
                completed++;
                operations--;
                writer[own] = NOBODY;
#ifdef MISTAKE_the_thief_retires_the_victims_copy
                copies[COPY_IN(held)].is_in_use = own == COPY_IN(held);
#endif
                word = held - held % VERSION + VERSION + own * COPY
            :: else -> retire()
            fi
        };
again:
        atomic { held = 0; own = 0; was_logged = false }
    od
}

init {
    atomic {
        copies[0].is_in_use = true;
        run thread(2);
        run thread(1);
        run thread(1)
    }
}
