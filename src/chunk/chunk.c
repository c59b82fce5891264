#include "chunk/chunk.h"

#include "base/assert.h"

enum {
    WORD_BITS = 64
};

/* The numbers of the first and last granules that a range touches. */
struct granules {
    size_t first;
    size_t last;
};

static struct granules granules_of(const struct mtp_chunk *chunk, struct mtp_range range)
{
    MTP_ASSERT(range.start >= chunk->base && range.end <= chunk->base + chunk->size);
    return (struct granules){(range.start - chunk->base) >> chunk->granule_bits,
                             (range.end - 1 - chunk->base) >> chunk->granule_bits};
}

static uint64_t mask_in_word(struct granules granules, size_t word)
{
    uint64_t mask = UINT64_MAX;
    if (word == granules.first / WORD_BITS)
        mask &= UINT64_MAX << granules.first % WORD_BITS;
    if (word == granules.last / WORD_BITS)
        mask &= UINT64_MAX >> (WORD_BITS - 1 - granules.last % WORD_BITS);
    return mask;
}

static bool all_set(_Atomic uint64_t *bitmap, struct granules granules)
{
    for (size_t word = granules.first / WORD_BITS; word <= granules.last / WORD_BITS; word++)
        if (mask_in_word(granules, word) & ~load_relaxed(&bitmap[word]))
            return false;
    return true;
}

static void assign(_Atomic uint64_t *bitmap, struct granules granules, bool value)
{
    for (size_t word = granules.first / WORD_BITS; word <= granules.last / WORD_BITS; word++) {
        uint64_t mask = mask_in_word(granules, word);
        if (value)
            atomic_fetch_or(&bitmap[word], mask);
        else if (load_relaxed(&bitmap[word]) & mask)
            atomic_fetch_and(&bitmap[word], ~mask);
    }
}

static uint64_t bits_in_state(const struct mtp_chunk *chunk, enum mtp_granule_state state,
                              size_t word)
{
    if (state == MTP_MAYBE_HUGE)
        return load_relaxed(&chunk->huge[word]);
    if (state == MTP_ASLEEP)
        return load_relaxed(&chunk->asleep[word]);
    if (state == MTP_COLD)
        return ~load_relaxed(&chunk->warm[word]);
    uint64_t committed = load_relaxed(&chunk->committed[word]);
    return state == MTP_COMMITTED ? committed : ~committed;
}

/* Returns the first address in `range` whose granule is in `state`, or with `in_state` false is not
 * in it. Returns the end of the range if there is no such address. */
static uintptr_t seek(const struct mtp_chunk *chunk, enum mtp_granule_state state, bool in_state,
                      struct mtp_range range)
{
    struct granules granules = granules_of(chunk, range);
    for (size_t word = granules.first / WORD_BITS; word <= granules.last / WORD_BITS; word++) {
        uint64_t bits = bits_in_state(chunk, state, word);
        bits = (in_state ? bits : ~bits) & mask_in_word(granules, word);
        if (bits) {
            size_t granule = word * WORD_BITS + lowest_bit(bits);
            return max_size(range.start, chunk->base + (granule << chunk->granule_bits));
        }
    }
    return range.end;
}

bool mtp_chunk_find_run(const struct mtp_chunk *chunk, enum mtp_granule_state state,
                        struct mtp_range within, struct mtp_range *run)
{
    *run = within;
    if (within.start >= within.end)
        return false;
    if (!mtp_chunk_is_virtual(chunk))
        return state == MTP_COMMITTED;
    run->start = seek(chunk, state, true, within);
    if (run->start == within.end)
        return false;
    run->end = seek(chunk, state, false, *run);
    return true;
}

struct mtp_range mtp_chunk_first_run(const struct mtp_chunk *chunk, struct mtp_range range,
                                     bool *is_decommitted)
{
    struct mtp_range decommitted;
    if (!mtp_chunk_find_run(chunk, MTP_DECOMMITTED, range, &decommitted))
        decommitted.start = range.end;
    *is_decommitted = decommitted.start == range.start;
    return *is_decommitted ? decommitted : (struct mtp_range){range.start, decommitted.start};
}

size_t mtp_chunk_bytes_in(const struct mtp_chunk *chunk, enum mtp_granule_state state,
                          struct mtp_range within)
{
    size_t bytes = 0;
    for (struct mtp_range run; mtp_chunk_find_run(chunk, state, within, &run);) {
        bytes += mtp_range_size(run);
        within.start = run.end;
    }
    return bytes;
}

void mtp_chunk_set_committed(struct mtp_chunk *chunk, struct mtp_range range, bool committed)
{
    assign(chunk->committed, granules_of(chunk, range), committed);
    assign(chunk->warm, granules_of(chunk, range), committed);
    mtp_chunk_forget_pieces(chunk, range);
    if (committed)
        add_relaxed(&chunk->committed_bytes, mtp_range_size(range));
    else
        sub_relaxed(&chunk->committed_bytes, mtp_range_size(range));
}

void mtp_chunk_join_into_pieces(struct mtp_chunk *chunk, struct mtp_range range, size_t piece_size)
{
    for (uintptr_t start = range.start; start < range.end; start += piece_size) {
        const struct mtp_range rest = {start + ((size_t)1 << chunk->granule_bits),
                                       min_size(start + piece_size, range.end)};
        if (mtp_range_size(rest))
            assign(chunk->joined, granules_of(chunk, rest), true);
    }
}

void mtp_chunk_forget_pieces(struct mtp_chunk *chunk, struct mtp_range range)
{
    assign(chunk->joined, granules_of(chunk, range), false);
}

static bool is_joined(const struct mtp_chunk *chunk, size_t granule)
{
    return granule < chunk->size >> chunk->granule_bits &&
           load_relaxed(&chunk->joined[granule / WORD_BITS]) >> granule % WORD_BITS & 1;
}

struct mtp_range mtp_chunk_piece_at(const struct mtp_chunk *chunk, uintptr_t address)
{
    struct granules piece = granules_of(chunk, (struct mtp_range){address, address + 1});
    while (is_joined(chunk, piece.first))
        piece.first--;
    while (is_joined(chunk, piece.last + 1))
        piece.last++;
    return (struct mtp_range){chunk->base + (piece.first << chunk->granule_bits),
                              chunk->base + ((piece.last + 1) << chunk->granule_bits)};
}

void mtp_chunk_set_huge(struct mtp_chunk *chunk, struct mtp_range range, bool huge)
{
    assign(chunk->huge, granules_of(chunk, range), huge);
}

void mtp_chunk_set_asleep(struct mtp_chunk *chunk, struct mtp_range range, bool asleep)
{
    assign(chunk->asleep, granules_of(chunk, range), asleep);
}

void mtp_chunk_cool(struct mtp_chunk *chunk, struct mtp_range range)
{
    if (mtp_range_size(range))
        assign(chunk->warm, granules_of(chunk, range), false);
}

void mtp_chunk_warm_granules(struct mtp_chunk *chunk, struct mtp_range range)
{
    struct granules granules = granules_of(chunk, range);
    MTP_ASSERT(all_set(chunk->committed, granules));
    if (unlikely(!all_set(chunk->warm, granules)))
        assign(chunk->warm, granules, true);
}
