#include "arena/index.h"

#include "base/tuning.h"

enum {
    /* Subdividing logs a few words for each. */
    MOST_TO_SUBDIVIDE = MTP_LOG_BUDGET / 4
};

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

/* ---- Lists, whose spans all have one key ---- */

MTP_ALWAYS_INLINE void push(struct mtp_log *log, struct mtp_span **head, struct mtp_span *span)
{
    PUT(log, span->children[0], *head);
    PUT(log, span->children[1], NULL);
    if (*head)
        PUT(log, (*head)->children[1], span);
    PUT(log, *head, span);
}

MTP_ALWAYS_INLINE void unlink_span(struct mtp_log *log, struct mtp_span **head,
                                   struct mtp_span *span)
{
    struct mtp_span *next = span->children[0];
    struct mtp_span *previous = span->children[1];
    PUT(log, *(previous ? &previous->children[0] : head), next);
    if (next)
        PUT(log, next->children[1], previous);
    PUT(log, span->children[0], NULL);
    PUT(log, span->children[1], NULL);
}

/* A list's head stands for all of it, at address 0. */
MTP_ALWAYS_INLINE struct mtp_span *part_from(const struct mtp_subdivision *parts, size_t part,
                                             size_t key, uintptr_t base)
{
    struct mtp_span *root = parts->roots[part];
    if (!parts->has_lists)
        return mtp_treap_from(root, key, base);
    return root && root->key >= key + (base != 0) ? root : NULL;
}

MTP_ALWAYS_INLINE struct mtp_span *part_before(const struct mtp_subdivision *parts, size_t part,
                                               size_t key, uintptr_t base)
{
    struct mtp_span *root = parts->roots[part];
    if (!parts->has_lists)
        return mtp_treap_before(root, key, base);
    return root && root->key < key ? root : NULL;
}

/* ---- Bins ---- */

MTP_REVOCABLE bool mtp_bin_insert(struct mtp_log *log, struct mtp_index *index, size_t bin,
                                  struct mtp_span *span)
{
    if (!mtp_bin_is_subdivided(index->bins[bin]))
        return mtp_treap_insert(log, &index->bins[bin], span) == MTP_DEPTH_TO_SUBDIVIDE &&
               bin < MTP_BINS - 1;
    struct mtp_subdivision *parts = mtp_subdivision_in(index->bins[bin]);
    size_t part = part_of(span->key);
    if (!parts->used)
        mtp_index_mark(log, index, bin);
    PUT(log, parts->used, parts->used | UINT64_C(1) << part);
    if (parts->has_lists)
        push(log, &parts->roots[part], span);
    else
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
    struct mtp_subdivision *parts = mtp_subdivision_in(index->bins[bin]);
    size_t part = part_of(span->key);
    if (parts->has_lists)
        unlink_span(log, &parts->roots[part], span);
    else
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
    struct mtp_subdivision *parts = mtp_subdivision_in(content);
    size_t part = part_of(key);
    struct mtp_span *span = part_from(parts, part, key, base);
    uint64_t later = parts->used & (UINT64_MAX - 1) << part;
    return span || !later ? span : part_from(parts, lowest_bit(later), 0, 0);
}

/* `key` is in this bin, or SIZE_MAX. */
MTP_ALWAYS_INLINE struct mtp_span *bin_before(struct mtp_span *content, size_t key, uintptr_t base)
{
    if (!mtp_bin_is_subdivided(content))
        return mtp_treap_before(content, key, base);
    struct mtp_subdivision *parts = mtp_subdivision_in(content);
    size_t part = part_of(key);
    struct mtp_span *span = part_before(parts, part, key, base);
    uint64_t earlier = bits_below(parts->used, part);
    return span || !earlier ? span : part_before(parts, highest_bit(earlier), key, base);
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

MTP_ALWAYS_INLINE void set_subdivision(struct mtp_log *log, struct mtp_index *index, size_t bin,
                                       struct mtp_subdivision *parts)
{
    size_t row = bin / MTP_ROW_BINS;
    PUT(log, index->bins[bin],
        parts ? (struct mtp_span *)((uintptr_t)parts + MTP_SUBDIVIDED) : NULL);
    PUT(log, index->bins_subdivided[row],
        index->bins_subdivided[row] ^ UINT64_C(1) << bin % MTP_ROW_BINS);
}

/* Given time, every bin is crowded once by chance, so they cannot all keep their subdivisions. An
 * empty bin keeps its own only until another needs one, which costs a removal nothing. The largest
 * sizes are the least often crowded, so they lose theirs first. */
MTP_REVOCABLE_STATIC struct mtp_subdivision *take_idle_subdivision(struct mtp_log *log,
                                                                   struct mtp_index *index)
{
    for (size_t row = MTP_ROWS; row--;) {
        uint64_t idle = index->bins_subdivided[row] & ~index->bins_used[row];
        if (idle) {
            size_t bin = row * MTP_ROW_BINS + highest_bit(idle);
            struct mtp_subdivision *parts = mtp_subdivision_in(index->bins[bin]);
            set_subdivision(log, index, bin, NULL);
            return parts;
        }
    }
    return NULL;
}

MTP_REVOCABLE bool mtp_index_subdivide(struct mtp_log *log, struct mtp_index *index, size_t key,
                                       bool as_lists, struct mtp_subdivision *empty)
{
    struct mtp_span **bin = &index->bins[mtp_index_bin(key)];
    if (!*bin || mtp_bin_is_subdivided(*bin))
        return false;
    struct mtp_span *spans[MOST_TO_SUBDIVIDE];
    size_t count = 0;
    for (struct mtp_span *span = mtp_treap_from(*bin, 0, 0); span;
         span = mtp_treap_from(*bin, span->key, span->base + 1)) {
        if (count == MOST_TO_SUBDIVIDE)
            return false;
        spans[count++] = span;
    }

    struct mtp_subdivision *idle = take_idle_subdivision(log, index);
    struct mtp_subdivision *parts = idle ? idle : empty;
    PUT(log, parts->has_lists, as_lists);
    while (as_lists && count--) {
        push(log, &parts->roots[part_of(spans[count]->key)], spans[count]);
        PUT(log, parts->used, parts->used | UINT64_C(1) << part_of(spans[count]->key));
    }
    while (!as_lists && *bin) {
        size_t lowest = mtp_treap_from(*bin, 0, 0)->key;
        size_t next_part = ((lowest >> part_bits(lowest)) + 1) << part_bits(lowest);
        mtp_treap_split(log, *bin, next_part, 0, &parts->roots[part_of(lowest)], bin);
        PUT(log, parts->used, parts->used | UINT64_C(1) << part_of(lowest));
    }
    set_subdivision(log, index, mtp_index_bin(key), parts);
    return !idle;
}
