#include "arena/index.h"

#include "base/tuning.h"

enum {
    /* Subdividing logs a few words for each. */
    MOST_TO_SUBDIVIDE = MTP_LOG_BUDGET / 4
};

MTP_ALWAYS_INLINE struct mtp_subdivision *subdivision_in(const struct mtp_span *content)
{
    return (struct mtp_subdivision *)((uintptr_t)content - MTP_SUBDIVIDED);
}

/* Of the keys in one part of a subdivision. */
MTP_ALWAYS_INLINE unsigned part_bits(size_t key)
{
    return highest_bit(key | 1 << MTP_FIRST_ROW_BITS) - 2 * MTP_ROW_BITS;
}

MTP_ALWAYS_INLINE size_t part_of(size_t key)
{
    return (key >> part_bits(key)) % MTP_ROW_BINS;
}

MTP_ALWAYS_INLINE uint64_t bits_below(uint64_t bits, size_t position)
{
    return bits & ~(UINT64_MAX << position);
}

MTP_REVOCABLE bool mtp_bin_insert(struct mtp_log *log, struct mtp_index *index, size_t bin,
                                  struct mtp_span *span)
{
    if (!mtp_bin_is_subdivided(index->bins[bin]))
        return mtp_treap_insert(log, &index->bins[bin], span) == MTP_DEPTH_TO_SUBDIVIDE &&
               bin < MTP_BINS - 1;
    struct mtp_subdivision *parts = subdivision_in(index->bins[bin]);
    size_t part = part_of(span->key);
    if (!parts->used)
        mtp_index_mark(log, index, bin);
    PUT(log, parts->used, parts->used | UINT64_C(1) << part);
    mtp_treap_insert(log, &parts->roots[part], span);
    return false;
}

MTP_REVOCABLE void mtp_bin_remove(struct mtp_log *log, struct mtp_index *index, size_t bin,
                                  struct mtp_span *span)
{
    if (!mtp_bin_is_subdivided(index->bins[bin])) {
        mtp_treap_remove(log, &index->bins[bin], span);
        return;
    }
    struct mtp_subdivision *parts = subdivision_in(index->bins[bin]);
    size_t part = part_of(span->key);
    mtp_treap_remove(log, &parts->roots[part], span);
    PUT(log, parts->used, parts->used ^ (uint64_t)!parts->roots[part] << part);
    if (!parts->used)
        mtp_index_unmark(log, index, bin);
}

/* `key` is in this bin, or 0. */
MTP_REVOCABLE struct mtp_span *mtp_bin_from(struct mtp_span *content, size_t key, uintptr_t base)
{
    if (!mtp_bin_is_subdivided(content))
        return mtp_treap_from(content, key, base);
    struct mtp_subdivision *parts = subdivision_in(content);
    size_t part = part_of(key);
    struct mtp_span *span = mtp_treap_from(parts->roots[part], key, base);
    uint64_t later = parts->used & (UINT64_MAX - 1) << part;
    return span || !later ? span : mtp_treap_from(parts->roots[lowest_bit(later)], 0, 0);
}

/* `key` is in this bin, or SIZE_MAX. */
MTP_ALWAYS_INLINE struct mtp_span *bin_before(struct mtp_span *content, size_t key, uintptr_t base)
{
    if (!mtp_bin_is_subdivided(content))
        return mtp_treap_before(content, key, base);
    struct mtp_subdivision *parts = subdivision_in(content);
    size_t part = part_of(key);
    struct mtp_span *span = mtp_treap_before(parts->roots[part], key, base);
    uint64_t earlier = bits_below(parts->used, part);
    return span || !earlier ? span
                            : mtp_treap_before(parts->roots[highest_bit(earlier)], key, base);
}

MTP_REVOCABLE struct mtp_span *mtp_index_from(const struct mtp_index *index, size_t key,
                                              uintptr_t base)
{
    size_t bin = mtp_index_bin(key);
    struct mtp_span *span = mtp_bin_from(index->bins[bin], key, base);
    return span ? span : mtp_index_first_after(index, bin);
}

MTP_REVOCABLE struct mtp_span *mtp_index_before(const struct mtp_index *index, size_t key,
                                                uintptr_t base)
{
    size_t bin = mtp_index_bin(key);
    struct mtp_span *span = bin_before(index->bins[bin], key, base);
    if (span)
        return span;
    size_t row = bin / MTP_ROW_BINS;
    uint64_t bins = bits_below(index->bins_used[row], bin % MTP_ROW_BINS);
    if (!bins) {
        uint64_t rows = bits_below(index->rows_used, row);
        if (!rows)
            return NULL;
        row = highest_bit(rows);
        bins = index->bins_used[row];
    }
    return bin_before(index->bins[row * MTP_ROW_BINS + highest_bit(bins)], SIZE_MAX, UINTPTR_MAX);
}

MTP_REVOCABLE bool mtp_index_subdivide(struct mtp_log *log, struct mtp_index *index, size_t key,
                                       struct mtp_subdivision *empty)
{
    struct mtp_span **bin = &index->bins[mtp_index_bin(key)];
    if (!*bin || mtp_bin_is_subdivided(*bin))
        return false;
    size_t count = 0;
    for (struct mtp_span *span = mtp_treap_from(*bin, 0, 0); span;
         span = mtp_treap_from(*bin, span->key, span->base + 1))
        if (++count > MOST_TO_SUBDIVIDE)
            return false;

    while (*bin) {
        size_t lowest = mtp_treap_from(*bin, 0, 0)->key;
        size_t next_part = ((lowest >> part_bits(lowest)) + 1) << part_bits(lowest);
        mtp_treap_split(log, *bin, next_part, 0, &empty->roots[part_of(lowest)], bin);
        PUT(log, empty->used, empty->used | UINT64_C(1) << part_of(lowest));
    }
    PUT(log, *bin, (struct mtp_span *)((uintptr_t)empty + MTP_SUBDIVIDED));
    return true;
}
