/* Sweeping and quarantining the slabs on the shards' lists. */
#include "slab/lists.h"

#include "slab/descriptor.h"

/* Pops up to `most` slabs, recycles the descriptors of the dead ones, and returns the live ones.
 * They are returned in reverse order, so pushing them back restores the list. */
static struct mtp_link *pop_live_slabs(struct mtp_slabs *slabs, struct mtp_stack *listed,
                                       size_t most)
{
    struct mtp_link *live = NULL;
    for (struct mtp_link *link; most-- && (link = mtp_stack_pop(listed));) {
        struct mtp_slab *slab = container_of(link, struct mtp_slab, link);
        if (atomic_load(&slab->status) & MTP_SLAB_DYING)
            mtp_slab_clear_flag(slabs, slab, MTP_SLAB_LISTED);
        else
            mtp_list_push(&live, link);
    }
    if (live)
        mtp_race_point();
    return live;
}

void mtp_slabs_sweep(struct mtp_slabs *slabs, size_t most)
{
    MTP_FOR_EACH_SHARD (shard, slabs) {
        for (unsigned size_class = 1; size_class < MTP_SMALL_CLASSES; size_class++) {
            struct mtp_link *live = pop_live_slabs(slabs, &shard->listed[size_class], most);
            for (struct mtp_link *link; (link = mtp_list_pop(&live));)
                mtp_stack_push(&shard->listed[size_class], link);
        }
    }
}

void mtp_slabs_clear_lists(struct mtp_slabs *slabs)
{
    MTP_FOR_EACH_SHARD (shard, slabs)
        for (unsigned size_class = 1; size_class < MTP_SMALL_CLASSES; size_class++)
            pop_live_slabs(slabs, &shard->listed[size_class], SIZE_MAX);
}

void mtp_slab_list_again(struct mtp_slabs *slabs, struct mtp_slab *slab)
{
    if ((load_relaxed(&slab->status) & (MTP_SLAB_LISTED | MTP_SLAB_DYING)) == MTP_SLAB_LISTED)
        mtp_slab_list(slabs, slab);
}

/* Quarantines the slabs of `list` that lie in the drain's window, and returns their free bytes. */
static size_t quarantine_from(struct mtp_slabs *slabs, struct mtp_stack *list)
{
    size_t bytes = 0;
    struct mtp_link *live = pop_live_slabs(slabs, list, SIZE_MAX);
    for (struct mtp_link *link; (link = mtp_list_pop(&live));) {
        struct mtp_slab *slab = container_of(link, struct mtp_slab, link);
        bool is_inside = mtp_slab_is_in_window(slabs, slab);
        if (is_inside)
            bytes += (load_relaxed(&slab->status) & MTP_SLAB_COUNT_MASK) *
                     mtp_class_size(slab->size_class);
        mtp_stack_push(is_inside ? &slabs->quarantined : list, link);
    }
    return bytes;
}

size_t mtp_slabs_quarantine(struct mtp_slabs *slabs)
{
    size_t bytes = quarantine_from(slabs, &slabs->quarantined);
    MTP_FOR_EACH_SHARD (shard, slabs)
        for (unsigned size_class = 1; size_class < MTP_SMALL_CLASSES; size_class++)
            bytes += quarantine_from(slabs, &shard->listed[size_class]);
    return bytes;
}

void mtp_slab_quarantine(struct mtp_slabs *slabs, struct mtp_slab *slab)
{
    mtp_stack_push(&slabs->quarantined, &slab->link);
    /* If the drain has ended in the meantime, nobody else will empty the quarantine. Every thread
     * that pushed too late therefore pops one slab, which need not be the slab that it pushed. */
    struct mtp_link *link =
        mtp_heap_window_has_closed(slabs->heap) ? mtp_stack_pop(&slabs->quarantined) : NULL;
    if (link)
        mtp_slab_list(slabs, container_of(link, struct mtp_slab, link));
}

void mtp_slabs_end_quarantine(struct mtp_slabs *slabs)
{
    struct mtp_link *live = pop_live_slabs(slabs, &slabs->quarantined, SIZE_MAX);
    for (struct mtp_link *link; (link = mtp_list_pop(&live));)
        mtp_slab_list(slabs, container_of(link, struct mtp_slab, link));
}
