#include "chunk/directory.h"

#include "base/slots.h"
#include "chunk/table.h"

enum {
    BUCKET_BITS = 12
};

static struct mtp_append_list buckets[1 << BUCKET_BITS];
static _Atomic uint64_t sizes_used; /* bit n is set once cells of 2^n bytes are used */

static struct mtp_append_list *bucket_of(uintptr_t address, unsigned bits)
{
    return &buckets[((address >> bits << 6) + bits) * UINT64_C(0x9e3779b97f4a7c15) >>
                    (64 - BUCKET_BITS)];
}

/* The size of a chunk's cells, as a power of two, and the buckets of its first and last byte. */
struct entries {
    unsigned bits;
    struct mtp_append_list *first;
    struct mtp_append_list *last; /* may equal `first` */
};

static struct entries entries_of(const struct mtp_chunk *chunk)
{
    unsigned bits = (highest_bit((chunk->size - 1) | 1) + 2) & ~1U;
    return (struct entries){bits, bucket_of(chunk->base, bits),
                            bucket_of(chunk->base + chunk->size - 1, bits)};
}

bool mtp_directory_add(struct mtp_chunk *chunk)
{
    struct entries entries = entries_of(chunk);
    if (!(load_relaxed(&sizes_used) >> entries.bits & 1))
        atomic_fetch_or(&sizes_used, UINT64_C(1) << entries.bits);
    if (!mtp_slots_add(entries.first, &mtp_process_meta, chunk))
        return false;
    if (entries.last == entries.first || mtp_slots_add(entries.last, &mtp_process_meta, chunk))
        return true;
    mtp_slots_remove(entries.first, chunk);
    return false;
}

void mtp_directory_remove(struct mtp_chunk *chunk)
{
    struct entries entries = entries_of(chunk);
    mtp_slots_remove(entries.first, chunk);
    if (entries.last != entries.first)
        mtp_slots_remove(entries.last, chunk);
}

struct mtp_table *mtp_directory_find(uintptr_t address, bool *has_several)
{
    struct mtp_table *found = NULL;
    *has_several = false;
    for (uint64_t sizes = atomic_load(&sizes_used); sizes; sizes &= sizes - 1) {
        struct mtp_slots_cursor cursor = mtp_slots_begin(bucket_of(address, lowest_bit(sizes)));
        for (const struct mtp_chunk *chunk; (chunk = mtp_slots_next(&cursor));) {
            mtp_race_point();
            if (address - chunk->base < chunk->size && !chunk->table->is_of_graph_pool) {
                *has_several |= found && found != chunk->table;
                found = chunk->table;
            }
        }
    }
    return found;
}
