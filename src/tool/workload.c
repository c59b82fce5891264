/* Each worker replaces random blocks of its own in bursts, and trades some with other workers.
 * Within a burst the pool's calls follow each other with none of the ledger's locks in between,
 * which would otherwise keep threads from meeting inside the pool. */
#include "tool/workload.h"

#include "tool/ledger.h"
#include "tool/random.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    LONGEST_BURST = 32,
    TRADING_POSTS = 64,
    BURSTS_OF_A_SHORT_LIFE = 256,
    SIZE_WINDOWS = 8,
    STAMPS = 4,
    LARGEST_ALIGNMENT_SHIFT = 12
};

struct block {
    struct extent extent; /* the usable bytes; `base` is NULL while there is no block */
    size_t requested;
    size_t alignment;
    uint64_t stamp;
};

struct worker {
    struct workload *workload;
    pthread_t thread;
    uint64_t random;
    mtpool_stream *stream;
    struct block **blocks;
    _Atomic uint64_t operations;
};

struct workload {
    struct workload_settings settings;
    struct subject *subject;
    size_t reserved_at_start;
    struct ledger *ledger;
    struct worker *workers;
    _Atomic(struct block *) posts[TRADING_POSTS];
    atomic_uint shifts;
    atomic_bool stopping;

    _Atomic uint64_t refusals;
    _Atomic uint64_t threads_started;
    _Atomic uint64_t errors;
    char *first_error;
};

/* Takes the text. The run stops, since nothing that follows an error can be trusted. */
static void note_error(struct workload *workload, char *text)
{
    atomic_store(&workload->stopping, true);
    if (atomic_fetch_add(&workload->errors, 1) == 0)
        workload->first_error = text;
    else
        free(text);
}

/* ---- Checking blocks ---- */

static char *stamp_address(const struct block *block, size_t nth)
{
    size_t last_word = block->extent.size / sizeof block->stamp - 1;
    return block->extent.base + last_word * nth / (STAMPS - 1) * sizeof block->stamp;
}

/* Stamps show what the ledger cannot: a live block's pages being given back, or written to. */
static size_t stamp_count(const struct workload *workload, const struct block *block)
{
    return workload->subject->cpu_access && block->extent.size >= sizeof block->stamp ? STAMPS : 0;
}

static char *find_fault(struct workload *workload, const struct block *block)
{
    const struct extent *extent = &block->extent;
    struct extent other;
    if (extent->size < block->requested)
        return new_text("block %p has %zu usable bytes, of %zu requested", (void *)extent->base,
                        extent->size, block->requested);
    if (block->alignment && (uintptr_t)extent->base % block->alignment != 0)
        return new_text("block %p is not aligned to %zu", (void *)extent->base, block->alignment);
    if (!ledger_enter(workload->ledger, extent, &other))
        return new_text("block %p of %zu bytes overlaps live block %p of %zu bytes",
                        (void *)extent->base, extent->size, (void *)other.base, other.size);
    return NULL;
}

static void admit(struct workload *workload, struct block *block)
{
    block->extent.size = mtpool_usable_size(workload->subject->pool, block->extent.base);
    char *fault = find_fault(workload, block);
    if (fault) {
        note_error(workload, fault);
        block->extent.base = NULL;
        return;
    }
    for (size_t i = 0; i < stamp_count(workload, block); i++)
        memcpy(stamp_address(block, i), &block->stamp, sizeof block->stamp);
}

static void discharge(struct workload *workload, const struct block *block)
{
    for (size_t i = 0; i < stamp_count(workload, block); i++)
        if (memcmp(stamp_address(block, i), &block->stamp, sizeof block->stamp) != 0)
            note_error(workload, new_text("live block %p was overwritten at %p",
                                          (void *)block->extent.base, stamp_address(block, i)));
    ledger_remove(workload->ledger, &block->extent);
}

/* ---- Making work ---- */

static uint64_t below(struct worker *worker, uint64_t bound)
{
    return next_random(&worker->random) % bound;
}

/* Log-uniform. A soak's window is a quarter of that scale, and jumps about on it. */
static size_t pick_size(struct worker *worker)
{
    const struct workload *workload = worker->workload;
    struct size_range sizes = workload->settings.sizes;
    double position = ldexp((double)(next_random(&worker->random) >> 11), -53);
    if (workload->settings.soak) {
        unsigned window = 3 * atomic_load_explicit(&workload->shifts, memory_order_relaxed);
        position = (position + 3.0 * (window % SIZE_WINDOWS) / (SIZE_WINDOWS - 1)) / 4;
    }
    double spread = (double)sizes.largest / (double)sizes.smallest;
    return (size_t)((double)sizes.smallest * pow(spread, position));
}

static void allocate(struct worker *worker, struct block *block)
{
    struct workload *workload = worker->workload;
    mtpool *pool = workload->subject->pool;
    mtpool_request request = {.struct_size = sizeof request,
                              .stream = below(worker, 2) ? worker->stream : NULL};
    *block = (struct block){.requested = pick_size(worker), .stamp = next_random(&worker->random)};
    if (below(worker, 16) == 0) {
        block->alignment = request.alignment = (size_t)1
                                               << below(worker, LARGEST_ALIGNMENT_SHIFT + 1);
        block->extent.base = mtpool_alloc_with(pool, block->requested, &request);
    } else if (request.stream) {
        block->extent.base = mtpool_alloc_async(request.stream, block->requested);
    } else {
        block->extent.base = mtpool_alloc(pool, block->requested);
    }
    if (block->extent.base)
        return;
    if (mtpool_last_status() == MTPOOL_LIMIT_EXCEEDED ||
        mtpool_last_status() == MTPOOL_OUT_OF_MEMORY)
        atomic_fetch_add(&workload->refusals, 1);
    else
        note_error(workload, new_text("an allocation failed: %s", mtpool_last_error()));
}

static mtpool_status free_some_way(struct worker *worker, void *block)
{
    mtpool *pool = worker->workload->subject->pool;
    uint64_t way = worker->stream ? below(worker, 16) : UINT64_MAX;
    if (way == 0)
        return mtpool_free_deferred(pool, block);
    if (way == 1)
        return mtpool_free_idle(pool, block);
    return way < 9 ? mtpool_free_async(worker->stream, block) : mtpool_free(pool, block);
}

/* Returns how many of them held a block. */
static size_t release(struct worker *worker, struct block **blocks, size_t count)
{
    size_t released = 0;
    for (size_t i = 0; i < count; i++)
        if (blocks[i]->extent.base)
            discharge(worker->workload, blocks[i]);
    for (size_t i = 0; i < count; i++) {
        if (!blocks[i]->extent.base)
            continue;
        if (free_some_way(worker, blocks[i]->extent.base) != MTPOOL_OK)
            note_error(worker->workload, new_text("a free failed: %s", mtpool_last_error()));
        released++;
    }
    return released;
}

static void run_burst(struct worker *worker)
{
    struct workload *workload = worker->workload;
    size_t held = workload->settings.blocks;
    size_t count = 1 + below(worker, held < LONGEST_BURST ? held : LONGEST_BURST);
    for (size_t i = 0; i < count; i++) {
        struct block **other = &worker->blocks[i + below(worker, held - i)];
        struct block *chosen = *other;
        *other = worker->blocks[i];
        worker->blocks[i] =
            below(worker, 4) == 0
                ? atomic_exchange(&workload->posts[below(worker, TRADING_POSTS)], chosen)
                : chosen;
    }

    size_t operations = release(worker, worker->blocks, count) + count;
    for (size_t i = 0; i < count; i++)
        allocate(worker, worker->blocks[i]);
    for (size_t i = 0; i < count; i++)
        if (worker->blocks[i]->extent.base)
            admit(workload, worker->blocks[i]);
    atomic_fetch_add_explicit(&worker->operations, operations, memory_order_relaxed);
    atomic_fetch_add_explicit(&workload->subject->device.now, operations, memory_order_relaxed);
}

static bool is_stopping(const struct workload *workload)
{
    return atomic_load_explicit(&workload->stopping, memory_order_relaxed);
}

static void *live_one_life(void *argument)
{
    struct worker *worker = argument;
    struct workload *workload = worker->workload;
    atomic_fetch_add(&workload->threads_started, 1);
    worker->stream = subject_attach(workload->subject, (uint64_t)(worker - workload->workers) + 1);
    uint64_t bursts =
        workload->settings.soak ? 1 + below(worker, BURSTS_OF_A_SHORT_LIFE) : UINT64_MAX;
    do
        run_burst(worker);
    while (--bursts > 0 && !is_stopping(workload));
    if (worker->stream && mtpool_stream_detach(worker->stream) != MTPOOL_OK)
        note_error(workload, new_text("a detach failed: %s", mtpool_last_error()));
    worker->stream = NULL;
    return NULL;
}

static void *live_many_lives(void *argument)
{
    struct worker *worker = argument;
    while (!is_stopping(worker->workload))
        pthread_join(start_thread(live_one_life, worker), NULL);
    return NULL;
}

/* ---- The run ---- */

struct workload *workload_start(struct subject *subject, const struct workload_settings *settings)
{
    struct workload *workload = new_array(1, sizeof *workload);
    workload->settings = *settings;
    workload->subject = subject;
    workload->reserved_at_start = subject_stats(subject).reserved;
    workload->ledger = ledger_create(settings->sizes.largest);
    for (size_t i = 0; i < TRADING_POSTS; i++)
        atomic_init(&workload->posts[i], new_array(1, sizeof(struct block)));

    uint64_t seeds = settings->seed;
    workload->workers = new_array(settings->threads, sizeof *workload->workers);
    for (struct worker *worker = workload->workers; worker < workload->workers + settings->threads;
         worker++) {
        worker->workload = workload;
        worker->random = next_random(&seeds);
        worker->blocks = new_array(settings->blocks, sizeof(struct block *));
        for (size_t i = 0; i < settings->blocks; i++)
            worker->blocks[i] = new_array(1, sizeof(struct block));
        worker->thread = start_thread(settings->soak ? live_many_lives : live_one_life, worker);
    }
    return workload;
}

void workload_shift_sizes(struct workload *workload)
{
    atomic_fetch_add_explicit(&workload->shifts, 1, memory_order_relaxed);
}

static size_t block_count(const struct workload *workload)
{
    return TRADING_POSTS + workload->settings.threads * workload->settings.blocks;
}

/* Of those at the posts and in the workers, once the threads have ended. */
static struct block *nth_block(struct workload *workload, size_t nth)
{
    if (nth < TRADING_POSTS)
        return atomic_load(&workload->posts[nth]);
    nth -= TRADING_POSTS;
    return workload->workers[nth / workload->settings.blocks]
        .blocks[nth % workload->settings.blocks];
}

static void check_accounts(struct workload *workload, size_t held)
{
    if (mtpool_trim(workload->subject->pool, 0) != MTPOOL_OK)
        note_error(workload, new_text("a trim failed: %s", mtpool_last_error()));
    mtpool_stats stats = subject_stats(workload->subject);
    size_t parts = stats.allocated + stats.cached + stats.pending + stats.free + stats.unusable;
    if (stats.allocated != held)
        note_error(workload, new_text("blocks are lost: the pool counts %zu allocated bytes, and "
                                      "the threads hold %zu",
                                      stats.allocated, held));
    else if (parts != stats.reserved)
        note_error(workload, new_text("the pool has reserved %zu bytes, and accounts for %zu",
                                      stats.reserved, parts));
    else if (held == 0 && stats.reserved > workload->reserved_at_start)
        note_error(workload, new_text("blocks are lost: %zu bytes stay reserved after every free "
                                      "and a trim",
                                      stats.reserved));
}

void workload_finish(struct workload *workload)
{
    atomic_store(&workload->stopping, true);
    for (size_t i = 0; i < workload->settings.threads; i++)
        pthread_join(workload->workers[i].thread, NULL);
    if (atomic_load(&workload->errors) > 0)
        return;

    /* Figures are exact only while no background pass runs. */
    mtpool_configure(workload->subject->pool, "background=off,decay=never");
    size_t held = 0;
    for (size_t i = 0; i < block_count(workload); i++)
        if (nth_block(workload, i)->extent.base)
            held += nth_block(workload, i)->extent.size;
    check_accounts(workload, held);

    for (size_t i = 0; i < block_count(workload); i++)
        release(workload->workers, (struct block *[]){nth_block(workload, i)}, 1);
    check_accounts(workload, 0);
}

struct workload_figures workload_figures(const struct workload *workload)
{
    struct workload_figures figures = {
        .refusals = atomic_load(&workload->refusals),
        .threads_started = atomic_load(&workload->threads_started),
        .errors = atomic_load(&workload->errors),
    };
    for (size_t i = 0; i < workload->settings.threads; i++)
        figures.operations += atomic_load(&workload->workers[i].operations);
    return figures;
}

const char *workload_first_error(const struct workload *workload)
{
    return workload->first_error;
}

void workload_destroy(struct workload *workload)
{
    ledger_destroy(workload->ledger);
    for (size_t i = 0; i < block_count(workload); i++)
        free(nth_block(workload, i));
    for (size_t i = 0; i < workload->settings.threads; i++)
        free(workload->workers[i].blocks);
    free(workload->workers);
    free(workload->first_error);
    free(workload);
}
