/* Growth strands nothing, with the default options. */
#include "support/random.h"
#include "support/rig.h"
#include "support/threads.h"

#include <stdatomic.h>
#include <stdio.h>

/* Returns their usable bytes. */
static size_t fill_with(const struct rig *rig, size_t size)
{
    size_t bytes = 0;
    for (void *block; (block = mtpool_alloc(rig->pool, size));)
        bytes += mtpool_usable_size(rig->pool, block);
    return bytes;
}

/* The tensors of a transformer's layers. With `staged`, each is first made in another format. */
static size_t load_weights(const struct rig *rig, size_t width, size_t total, bool staged)
{
    const size_t square = 2 * width * width;
    const size_t sizes[] = {square,         square / 4,     square / 4, square,   square * 7 / 2,
                            square * 7 / 2, square * 7 / 2, 2 * width,  2 * width};
    size_t bytes = 0;
    for (size_t i = 0; bytes < total; i++) {
        size_t size = sizes[i % COUNT_OF(sizes)];
        void *staging = staged ? rig_alloc(rig, 2 * size) : NULL;
        bytes += mtpool_usable_size(rig->pool, rig_alloc(rig, size));
        CHECK_OK(mtpool_free(rig->pool, staging));
    }
    return bytes;
}

static struct rig open_with_room(size_t room, bool by_limit)
{
    char options[64];
    snprintf(options, sizeof options, "limit=%zu", room);
    return by_limit ? rig_open(options) : rig_open_bounded(room, NULL);
}

/* The end that is too short for one more buffer is nobody's fault. */
static void check_filled(size_t bytes, size_t room, size_t size)
{
    CHECK_GE(bytes + size, room / 100 * 97);
}

static void equal_buffers_fill_a_device_or_a_limit(void)
{
    uint64_t random = random_seed(0);
    for (int round = 0; round < 48; round++) {
        size_t size = random_size(&random, 4 * KIB, 8 * GIB);
        size_t room = size < MIB ? 128 * MIB : size < 32 * MIB ? 4 * GIB : 80 * GIB;
        struct rig rig = open_with_room(room, round % 2);
        check_filled(fill_with(&rig, size), room, size);
        rig_close(&rig);
    }
}

static void aligned_buffers_fill_it_too(void)
{
    static const size_t sizes[] = {2 * MIB, 6 * MIB, 50 * MIB, 600 * MIB};
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        size_t size = sizes[i / 2];
        struct rig rig = open_with_room(16 * GIB, i % 2);
        size_t bytes = 0;
        while (mtpool_alloc_with(rig.pool, size, REQUEST(.alignment = 2 * MIB)))
            bytes += size;
        check_filled(bytes, 16 * GIB, size);
        rig_close(&rig);
    }
}

static void equal_buffers_fill_what_weights_leave(void)
{
    static const size_t sizes[] = {17 * MIB, 600 * MIB, 1100 * MIB, 1792 * MIB};
    for (size_t i = 0; i < 4 * COUNT_OF(sizes); i++) {
        size_t size = sizes[i / 4];
        struct rig rig = open_with_room(80 * GIB, i % 2);
        size_t weights = i & 2 ? load_weights(&rig, 4096, 15 * GIB, true)
                               : load_weights(&rig, 8192, 60 * GIB, false);
        check_filled(weights + fill_with(&rig, size), 80 * GIB, size);
        rig_close(&rig);
    }
}

static void memory_that_is_kept_holds_little_more(void)
{
    uint64_t random = random_seed(0);
    for (int round = 0; round < 12; round++) {
        struct rig rig = rig_open(NULL);
        size_t size = random_size(&random, 64 * KIB, 256 * MIB);
        size_t bytes = round % 3 ? 0 : load_weights(&rig, (size_t)512 << round / 3, GIB, false);
        for (int count = 0; count < 1000; count++) {
            size_t next = round % 3 == 1 ? size : random_size(&random, 256, size);
            bytes += mtpool_usable_size(rig.pool, rig_alloc(&rig, next));
            /* Beside the last chunk of `min_chunk`, and a slab for each class. */
            CHECK_LE(fake_device_bytes(rig.device), bytes + bytes / 10 + 8 * MIB);
        }
        rig_close(&rig);
    }
}

static void early_frees_do_not_make_later_chunks_large(void)
{
    struct rig rig = rig_open(NULL);
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, 64 * MIB)));
    for (size_t bytes = 16 * MIB; bytes < 4 * GIB; bytes += 16 * MIB) {
        rig_alloc(&rig, 16 * MIB);
        if (bytes > 2 * GIB)
            CHECK_LE(fake_device_bytes(rig.device), bytes + bytes / 10);
    }
    rig_close(&rig);
}

static void sizes_just_under_the_least_chunk_hold_little_more(void)
{
    struct rig rig = rig_open(NULL);
    size_t bytes = 0;
    for (size_t size = MIB + KIB; size < 2 * MIB; size += KIB / 2)
        bytes += mtpool_usable_size(rig.pool, rig_alloc(&rig, size));
    CHECK_LE(fake_device_bytes(rig.device), bytes + bytes / 10);
    rig_close(&rig);
}

static void one_block_does_not_pin_the_rest_of_a_limit(void)
{
    static const struct {
        const char *options;
        size_t first, second;
    } cases[] = {{"limit=1G,direct_above=300M", 256 * MIB, 301 * MIB},
                 {"limit=2G", 450 * MIB, 1100 * MIB}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct rig rig = rig_open(cases[i].options);
        rig_exhaust(&rig, 2 * MIB, 0);
        rig_alloc(&rig, cases[i].first);
        rig_alloc(&rig, cases[i].second);
        rig_close(&rig);
    }
}

enum {
    CROWD = 8
};

struct crowd {
    struct rig rig;
    atomic_uint calls;
    atomic_uint arrived;
};

static void arrive(struct crowd *crowd)
{
    static __thread bool has_arrived;
    crowd->arrived += !has_arrived;
    has_arrived = true;
}

/* The first call ends only once every other thread has been served, or has made its own. */
static void stall_first_alloc(void *context, enum fake_call call)
{
    struct crowd *crowd = context;
    if (call != FAKE_ALLOC)
        return;
    arrive(crowd);
    if (crowd->calls++ == 0)
        CHECK_EVENTUALLY(crowd->arrived >= CROWD);
}

static void take_one(void *crowd, size_t index)
{
    (void)index;
    rig_alloc(&((struct crowd *)crowd)->rig, 3 * MIB);
    arrive(crowd);
}

static void threads_that_miss_together_add_one_large_chunk(void)
{
    struct crowd crowd = {.rig = rig_open("min_chunk=256M")};
    fake_device_observe(crowd.rig.device, stall_first_alloc, &crowd);
    run_threads(CROWD, take_one, &crowd);
    CHECK_LE(fake_device_bytes(crowd.rig.device), 256 * MIB + CROWD * (3 * MIB));
    rig_close(&crowd.rig);
}

TAP_MAIN(ON_PLAIN(aligned_buffers_fill_it_too), ON_PLAIN(equal_buffers_fill_a_device_or_a_limit),
         ON_PLAIN(equal_buffers_fill_what_weights_leave),
         ON_PLAIN(memory_that_is_kept_holds_little_more),
         ON_PLAIN(early_frees_do_not_make_later_chunks_large),
         ON_PLAIN(sizes_just_under_the_least_chunk_hold_little_more),
         ON_PLAIN(one_block_does_not_pin_the_rest_of_a_limit),
         ON_PLAIN(threads_that_miss_together_add_one_large_chunk))
