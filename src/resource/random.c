/* Slices of each place's random sequence.
 *
 * Each call of mtpool_random_seed() starts a new generation. The global seed and each place's
 * offset are stored together with their generation, and each pair changes in one double-word
 * compare-and-swap. Reseeding does not touch the offsets: a place restarts at 0 when it next sees a
 * newer generation. So the slices of one generation never overlap, and no thread waits. */
#include "base/atomic.h"
#include "base/error.h"
#include "base/meta.h"
#include "pool/attachment.h"

#include <mtpool/resource.h>

#include <ck_pr.h>
#include <inttypes.h>
#include <stdalign.h>
#include <string.h>

enum {
    /* Philox produces four draws from one counter value, and each slice starts at a new value. */
    DRAWS_PER_COUNTER = 4
};

struct stamped {
    alignas(16) uint64_t generation; /* never decreases */
    uint64_t value;
};

struct sequence {
    struct stamped offset;
    struct sequence *next;
    char place[];
};

static struct stamped global_seed;
static struct sequence *_Atomic sequences;

/* Reads a consistent pair. Generations never repeat, so a value that is read between two equal
 * generations belongs to that generation. The acquires only keep the three loads in order, since
 * replace() writes both words at once. */
static struct stamped load(const struct stamped *pair)
{
    struct stamped seen;
    do {
        seen.generation = __atomic_load_n(&pair->generation, __ATOMIC_ACQUIRE);
        seen.value = __atomic_load_n(&pair->value, __ATOMIC_ACQUIRE);
    } while (seen.generation != __atomic_load_n(&pair->generation, __ATOMIC_RELAXED));
    return seen;
}

static bool replace(struct stamped *pair, struct stamped seen, struct stamped next)
{
    uint64_t expected[] = {seen.generation, seen.value};
    uint64_t wanted[] = {next.generation, next.value};
    return ck_pr_cas_64_2((uint64_t *)pair, expected, wanted);
}

static struct sequence *find(struct sequence *sequence, const char *place)
{
    while (sequence && strcmp(sequence->place, place) != 0)
        sequence = sequence->next;
    return sequence;
}

/* Returns the place's sequence, and adds it on first use. Returns NULL if metadata runs out. */
static struct sequence *sequence_of(const char *place)
{
    struct sequence *first = sequences;
    struct sequence *known = find(first, place);
    if (known)
        return known;

    size_t name_size = strlen(place) + 1;
    struct sequence *added = mtp_meta_alloc(&mtp_process_meta, sizeof *added + name_size);
    if (!added)
        return NULL;
    memcpy(added->place, place, name_size);
    do {
        added->next = first;
        if (compare_swap(&sequences, &first, added))
            return added;
        known = find(first, place);
    } while (!known);
    mtp_meta_free(&mtp_process_meta, added, sizeof *added + name_size);
    return known;
}

/* XORs the seed with the FNV-1a hash of the name, and applies the finalizer of SplitMix64. Users'
 * results depend on this function, so it must never change. */
static uint64_t seed_of_place(uint64_t seed, const char *place)
{
    uint64_t hash = 0xcbf29ce484222325U;
    for (const char *letter = place; *letter; letter++)
        hash = (hash ^ (unsigned char)*letter) * 0x100000001b3U;

    uint64_t bits = seed ^ hash;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31);
}

void mtpool_random_seed(uint64_t seed)
{
    struct stamped seen;
    do
        seen = load(&global_seed);
    while (!replace(&global_seed, seen, (struct stamped){seen.generation + 1, seed}));
}

mtpool_status mtpool_random_reserve(mtpool *pool, uint64_t count, mtpool_random_slice *slice)
{
    if (!pool || !slice)
        return mtp_fail(MTPOOL_INVALID_ARGUMENT, "the %s is NULL", pool ? "slice" : "pool");
    const char *place = mtp_pool_place(pool);
    struct sequence *sequence = sequence_of(place);
    if (!sequence)
        return mtp_fail(MTPOOL_OUT_OF_MEMORY, "no memory for a random sequence: %s", mtp_cause());

    for (;;) {
        struct stamped seed = load(&global_seed);
        struct stamped offset = load(&sequence->offset);
        if (offset.generation > seed.generation)
            continue; /* reseeded between the two loads */

        uint64_t start = offset.generation == seed.generation ? offset.value : 0;
        uint64_t end;
        if (__builtin_add_overflow(start, count, &end) ||
            __builtin_add_overflow(end, -end % DRAWS_PER_COUNTER, &end))
            return mtp_fail(MTPOOL_INVALID_ARGUMENT,
                            "%" PRIu64 " draws from offset %" PRIu64
                            " pass the end of %s's random sequence",
                            count, start, place);

        if (replace(&sequence->offset, offset, (struct stamped){seed.generation, end})) {
            *slice = (mtpool_random_slice){seed_of_place(seed.value, place), start};
            return MTPOOL_OK;
        }
    }
}
