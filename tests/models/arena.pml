/* Rebuild on steal: src/arena/arena.c, and the log in src/arena/space.c.
 *
 * Each thread runs its operations on one arena, and a waiter may lose patience at any moment. Every
 * operation must start from what has been committed and take effect exactly once, no copy may have
 * two writers, and nobody may deadlock.
 *
 * A space is two facts here, and an operation adds one to each in turn, so a torn one shows. Memory
 * is sequentially consistent. The code's releasing stores and acquiring loads give the orders that
 * the seeded mistakes break. */

#define COPIES 4 /* the current one, and one for each thread */
#define FACTS 2
#define NOBODY 255

/* The word. */
#define HELD 1
#define COPY 2
#define COMMIT 16
#define COPY_IN(word) ((word) % COMMIT / COPY)

typedef space {
    byte fact[FACTS];
    byte saved_fact[FACTS]; /* the log */
    byte saved_in[FACTS];
    bool is_in_use
};

byte word;
space copies[COPIES];

/* For the assertions alone. */
byte committed;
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

inline read_facts()
{
    copies[own].fact[0] = copies[COPY_IN(held)].fact[0];
    copies[own].fact[1] = copies[COPY_IN(held)].fact[1]
}

inline read_entry(i)
{
    if
    :: copies[COPY_IN(held)].saved_in[i] == held ->
        copies[own].fact[i] = copies[COPY_IN(held)].saved_fact[i]
    :: else
    fi
}

inline rebuild()
{
    take_copy();
#if defined(MISTAKE_no_undoing)
    read_facts();
#elif defined(MISTAKE_reading_the_log_first)
    was_logged = copies[COPY_IN(held)].saved_in[0] == held;
    read_facts();
    if
    :: was_logged -> read_entry(0)
    :: else
    fi;
    read_entry(1);
#else
    read_facts();
    read_entry(0);
    read_entry(1);
#endif
}

inline change(i)
{
#if defined(MISTAKE_changing_before_logging)
    copies[own].saved_fact[i] = copies[own].fact[i];
    copies[own].fact[i]++;
    copies[own].saved_in[i] = held
#elif defined(MISTAKE_stamping_an_entry_before_filling_it)
    copies[own].saved_in[i] = held;
    copies[own].saved_fact[i] = copies[own].fact[i];
    copies[own].fact[i]++
#else
    copies[own].saved_fact[i] = copies[own].fact[i];
    copies[own].saved_in[i] = held;
    copies[own].fact[i]++
#endif
}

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
        /* Even an operation that will lose must have whole facts, or it could crash. */
        assert(copies[own].fact[0] == held / COMMIT && copies[own].fact[1] == held / COMMIT);
        change(0);
        change(1);
        atomic {
            if
#ifdef MISTAKE_committing_without_a_comparison
            :: true ->
#else
            :: word == held ->
#endif
                assert(copies[own].fact[0] == committed + 1);
                committed++;
                operations--;
                writer[own] = NOBODY;
#ifdef MISTAKE_the_thief_retires_the_victims_copy
                copies[COPY_IN(held)].is_in_use = own == COPY_IN(held);
#endif
                word = held - held % COMMIT + COMMIT + own * COPY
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
