/* An operation cannot allocate, so what it may need is brought to the arena beforehand. */
#include "arena/holes.h"
#include "arena/operations.h"

MTP_REVOCABLE enum mtp_result mtp_arena_stock(struct mtp_arena *arena, void *arguments)
{
    const struct mtp_spares *spares = arguments;
    for (size_t i = 0; i < spares->count; i++)
        mtp_arena_push_spare(arena, spares->spans[i]);
    return MTP_DONE;
}

MTP_REVOCABLE enum mtp_result mtp_arena_shed(struct mtp_arena *arena, void *arguments)
{
    struct mtp_spares *spares = arguments;
    for (spares->count = 0; spares->count < MTP_SPARES_A_BATCH; spares->count++) {
        struct mtp_span **list = arena->strays ? &arena->strays : &arena->spares;
        if (!*list) {
            MTP_STORE_WORD(arena->spare_count, 0); /* operations that were undone make it drift */
            break;
        }
        spares->spans[spares->count] = mtp_arena_pop(arena, list);
    }
    return MTP_DONE;
}

MTP_REVOCABLE enum mtp_result mtp_arena_subdivide(struct mtp_arena *arena, void *arguments)
{
    struct mtp_index *index = arena->crowded_index;
    size_t key = arena->crowded_key;
    /* The search for unused memory goes through larger holes by address. */
    size_t sliver_below = align_down(min_size(arena->settings.listed_below, 64 << 10), 1 << 10);
    bool as_lists = index == &arena->holes && key < sliver_below && arena->settings.alignment >= 8;
    bool is_used = index && mtp_index_subdivide(arena->log, index, key, as_lists, arguments);
    MTP_STORE_WORD(arena->crowded_index, NULL);
    return is_used ? MTP_DONE : MTP_NOT_FOUND;
}
