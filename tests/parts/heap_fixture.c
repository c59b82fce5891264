#include "parts/heap_fixture.h"

#include "support/threads.h"

struct mtp_meta meta;
static struct mtp_store store = {.meta = &meta};
struct mtp_heap heap;
struct mtp_chunk chunk = {.usable = {BASE, BASE + CHUNK_SIZE}};
struct mtp_owner owners[OWNERS] = {{.reuses = true}, {.reuses = false}};
struct mtp_arena *arenas[2];
struct mtp_span *between_holes[MANY_HOLES];

/* The model: what has become of each unit. */
static struct unit {
    bool taken;
    struct mtp_owner *owner;
    uint32_t epoch;
} units[UNITS];

void add_chunk(struct mtp_chunk *added)
{
    struct mtp_link *spares = NULL;
    struct mtp_commit commit;
    CHECK(mtp_map_cover(&store.map, &meta, added->usable.start, added->usable.end, NULL));
    CHECK(mtp_heap_prepare_for_chunk(&heap, &spares));
    mtp_heap_add(&heap, spares, added, NULL, NULL, &commit);
}

void open_heap(void)
{
    /* A thread that keeps colliding moves to its processor's arena. The cases expect that to be
     * arenas[0], which is true only if the thread never changes processor. */
    pin_to_one_processor();
    mtp_map_init(&store.map);
    CHECK(mtp_heap_init(&heap, &store, (struct mtp_heap_settings){.alignment = UNIT}));
    add_chunk(&chunk);
    arenas[0] = mtp_arena_at(&heap, 0);
    arenas[1] = mtp_arena_open(&heap, 1);
}

void open_heap_of_many_holes(void)
{
    static struct mtp_span *holes[MANY_HOLES];
    chunk.usable.end = BASE + (size_t)2 * MANY_HOLES * UNIT;
    open_heap();
    for (size_t i = 0; i < MANY_HOLES; i++) {
        CHECK((holes[i] = mtp_heap_take_simple(&heap, UNIT, NULL)));
        CHECK((between_holes[i] = mtp_heap_take_simple(&heap, UNIT, NULL)));
    }
    for (size_t i = 0; i < MANY_HOLES; i++)
        mtp_heap_give(&heap, holes[i], NULL);
}

static bool serves(const struct unit *unit, const struct mtp_owner *owner)
{
    return !unit->taken &&
           (!unit->owner || unit->owner == owner || unit->epoch < unit->owner->first_undone_epoch);
}

size_t longest_run(const struct mtp_owner *owner)
{
    size_t longest = 0;
    for (size_t i = 0, run = 0; i < UNITS; i++) {
        run = serves(&units[i], owner) ? run + 1 : 0;
        longest = max_size(longest, run);
    }
    return longest;
}

static struct unit *first_unit(const struct mtp_span *span)
{
    CHECK(span->base >= chunk.usable.start && mtp_span_end(span) <= chunk.usable.end);
    return &units[(span->base - BASE) / UNIT];
}

struct mtp_span *take(size_t count, struct mtp_owner *owner, enum mtp_effort effort)
{
    const struct mtp_shape shape = {.size = count * UNIT, .alignment = UNIT, .owner = owner};
    struct mtp_span *span = mtp_heap_take(&heap, &shape, effort);
    if (!span)
        return NULL;
    CHECK_EQ(span->size, shape.size);
    for (struct unit *unit = first_unit(span); count--; unit++) {
        CHECK(serves(unit, span->owner));
        unit->taken = true;
    }
    CHECK(!span->owner || span->owner == owner);
    return span;
}

void give(struct mtp_span *span, struct mtp_owner *owner)
{
    struct unit *unit = first_unit(span);
    for (size_t count = span->size / UNIT; count--; unit++)
        *unit = (struct unit){.owner = owner, .epoch = owner ? owner->open_epoch : 0};
    mtp_heap_give(&heap, span, owner);
}

void assign_to_arena(struct mtp_span *span, const struct mtp_arena *arena)
{
    span->arena = (uint8_t)(arena->number + 1);
}

void finish_open_epoch(struct mtp_owner *owner)
{
    mtp_heap_finish_epoch(&heap, owner, mtp_owner_close_epoch(owner));
}

void check_invariants(void)
{
    const char *broken = mtp_heap_check(&heap);
    if (broken)
        tap_fail(__FILE__, __LINE__, "it no longer holds that %s", broken);
}
