/* Slices of each place's random sequence.
 *
 * The global seed and each place's offset carry the number of the seeding that they belong to, and
 * change together with it in one double-word CAS. Reseeding only starts a new seeding: a place
 * restarts when it next sees one. So no two slices of a seeding overlap, and nobody waits. */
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
    /* Philox makes four draws from one counter value, and a slice starts on a fresh one. */
    DRAWS_PER_COUNTER = 4
};

struct stamped {
    alignas(16) uint64_t seeding; /* never goes down */
    uint64_t value;
};

struct sequence {
    struct stamped offset;
    struct sequence *next;
    char place[];
};

static struct stamped global_seed;
static struct sequence *_Atomic sequences;

/* A seeding never comes back, so a value read between two equal ones is that seeding's. The
 * acquires only keep the three loads in order: replace() writes both words at once. */
static struct stamped load(const struct stamped *pair)
{
    struct stamped seen;
    do {
        seen.seeding = __atomic_load_n(&pair->seeding, __ATOMIC_ACQUIRE);
        seen.value = __atomic_load_n(&pair->value, __ATOMIC_ACQUIRE);
    } while (seen.seeding != __atomic_load_n(&pair->seeding, __ATOMIC_RELAXED));
    return seen;
}

static bool replace(struct stamped *pair, struct stamped seen, struct stamped next)
{
    uint64_t expected[] = {seen.seeding, seen.value};
    uint64_t wanted[] = {next.seeding, next.value};
    return ck_pr_cas_64_2((uint64_t *)pair, expected, wanted);
}

static struct sequence *find(struct sequence *sequence, const char *place)
{
    while (sequence && strcmp(sequence->place, place) != 0)
        sequence = sequence->next;
    return sequence;
}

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

/* Users' results depend on this, so it never changes: the seed XOR the name's FNV-1a hash, put
 * through the finalizer of SplitMix64. */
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
    while (!replace(&global_seed, seen, (struct stamped){seen.seeding + 1, seed}));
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
        if (offset.seeding > seed.seeding)
            continue; /* reseeded between the two loads */

        uint64_t start = offset.seeding == seed.seeding ? offset.value : 0;
        uint64_t end;
        if (__builtin_add_overflow(start, count, &end) ||
            __builtin_add_overflow(end, -end % DRAWS_PER_COUNTER, &end))
            return mtp_fail(MTPOOL_INVALID_ARGUMENT,
                            "%" PRIu64 " draws from offset %" PRIu64
                            " pass the end of %s's random sequence",
                            count, start, place);

        if (replace(&sequence->offset, offset, (struct stamped){seed.seeding, end})) {
            *slice = (mtpool_random_slice){seed_of_place(seed.value, place), start};
            return MTPOOL_OK;
        }
    }
}
