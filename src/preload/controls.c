/* Programs that use jemalloc's interface see the whole heap as arena 0. They may create more arenas
 * and explicit thread caches, but those are only numbers: the flags that name them are ignored, and
 * their statistics are zero. */
#include "preload/controls.h"

#include "api/private.h"
#include "preload/heap.h"
#include "preload/profile_controls.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_NUMBERS = 4093, /* the most caches that mallocx()'s flags can encode */
    ALL_ARENAS = 4096,   /* jemalloc's MALLCTL_ARENAS_ALL */
    EXTENT_HOOKS = 9     /* the number of functions in jemalloc's extent_hooks_t */
};

/* ---- Indices of arenas and thread caches. They start at 1, because 0 is the default. ---- */

struct numbers {
    _Atomic bool is_taken[MOST_NUMBERS];
    _Atomic size_t highest;
};

static struct numbers arenas;
static struct numbers caches;

static int take_number(struct numbers *numbers, uint64_t *number)
{
    for (*number = 1; *number < MOST_NUMBERS; ++*number) {
        if (!atomic_exchange(&numbers->is_taken[*number], true)) {
            atomic_raise(&numbers->highest, *number);
            return 0;
        }
    }
    return EAGAIN;
}

static int return_number(struct numbers *numbers, uint64_t number)
{
    return number < MOST_NUMBERS && atomic_exchange(&numbers->is_taken[number], false) ? 0 : EFAULT;
}

static size_t arena_count(void)
{
    return atomic_load(&arenas.highest) + 1;
}

/* Older programs pass the number of arenas, rather than ALL_ARENAS, to mean all of them. */
static bool is_whole_heap(size_t arena)
{
    return arena == 0 || arena == ALL_ARENAS || arena == arena_count();
}

bool mtp_control_takes_number(const char *word, size_t number)
{
    if (strcmp(word, "<arena>") == 0)
        return number < arena_count() || is_whole_heap(number);
    return strcmp(word, "<bin>") == 0 && number < MTP_LAST_SMALL_CLASS;
}

static int answer(struct mtp_control_call *call, uint64_t output)
{
    call->output = output;
    return 0;
}

static int zero(struct mtp_control_call *call)
{
    return answer(call, 0);
}

static int yes(struct mtp_control_call *call)
{
    return answer(call, true);
}

/* ---- Extent hooks ----
 *
 * Hooks are never called. That is harmless if a program only wraps the default `alloc` hook, as
 * RocksDB does to keep its cache out of core dumps. A program that replaces any other hook is
 * supplying its own memory, and its hooks are refused. */

static void *allocate_nothing(void)
{
    return NULL;
}

static void *(*const default_hooks[EXTENT_HOOKS])(void) = {
    allocate_nothing, allocate_nothing, allocate_nothing, allocate_nothing, allocate_nothing,
    allocate_nothing, allocate_nothing, allocate_nothing, allocate_nothing};

static bool can_ignore_hooks(const struct mtp_control_call *call)
{
    return !call->has_input ||
           (call->input && memcmp((void *const *)call->input + 1, default_hooks + 1,
                                  sizeof default_hooks - sizeof *default_hooks) == 0);
}

static int extent_hooks(struct mtp_control_call *call)
{
    return can_ignore_hooks(call) ? answer(call, (uintptr_t)default_hooks) : EFAULT;
}

static int create_arena(struct mtp_control_call *call)
{
    return can_ignore_hooks(call) ? take_number(&arenas, &call->output) : EAGAIN;
}

static int destroy_arena(struct mtp_control_call *call)
{
    return return_number(&arenas, call->mib[1]);
}

static int create_cache(struct mtp_control_call *call)
{
    return take_number(&caches, &call->output);
}

static int destroy_cache(struct mtp_control_call *call)
{
    return call->has_input ? return_number(&caches, call->input) : EINVAL;
}

/* ---- Statistics, read from the last snapshot so that they agree with each other ---- */

static _Atomic uint64_t epoch;
static _Atomic size_t allocated;
static _Atomic size_t active;
static _Atomic size_t unused;
static _Atomic size_t metadata;

void mtp_controls_advance_epoch(void)
{
    mtpool_stats stats = {0};
    mtpool_get_stats(mtp_malloc_pool(), &stats, sizeof stats);
    size_t in_use = align_up(stats.allocated + stats.cached, (size_t)getpagesize());
    store_relaxed(&allocated, stats.allocated);
    store_relaxed(&active, in_use);
    store_relaxed(&unused, subtract_or_zero(stats.reserved, in_use));
    store_relaxed(&metadata, stats.metadata);
    atomic_fetch_add(&epoch, 1);
}

static size_t read_stat(_Atomic size_t *bytes)
{
    if (!atomic_load(&epoch))
        mtp_controls_advance_epoch();
    return load_relaxed(bytes);
}

static int use_epoch(struct mtp_control_call *call)
{
    if (call->has_input)
        mtp_controls_advance_epoch();
    return answer(call, atomic_load(&epoch));
}

static int read_allocated(struct mtp_control_call *call)
{
    return answer(call, read_stat(&allocated));
}

static int read_active(struct mtp_control_call *call)
{
    return answer(call, read_stat(&active));
}

static int read_metadata(struct mtp_control_call *call)
{
    return answer(call, read_stat(&metadata));
}

static size_t resident_bytes(void)
{
    return align_up(read_stat(&active) + read_stat(&unused) + read_stat(&metadata),
                    (size_t)getpagesize());
}

static int read_resident(struct mtp_control_call *call)
{
    return answer(call, resident_bytes());
}

static int answer_for_arena(struct mtp_control_call *call, uint64_t output)
{
    return answer(call, is_whole_heap(call->mib[2]) ? output : 0);
}

static int read_arena_allocated(struct mtp_control_call *call)
{
    return answer_for_arena(call, read_stat(&allocated));
}

static int read_arena_resident(struct mtp_control_call *call)
{
    return answer_for_arena(call, resident_bytes());
}

static int read_active_pages(struct mtp_control_call *call)
{
    return answer_for_arena(call, read_stat(&active) / (size_t)getpagesize());
}

static int read_dirty_pages(struct mtp_control_call *call)
{
    return answer_for_arena(call, read_stat(&unused) / (size_t)getpagesize());
}

/* ---- Other controls ---- */

static int read_version(struct mtp_control_call *call)
{
    /* 5.3.0 is the jemalloc release that we imitate. */
    return answer(call, (uintptr_t) "5.3.0-0-libmtpool-" PACKAGE_VERSION);
}

static int read_arena_count(struct mtp_control_call *call)
{
    return answer(call, arena_count());
}

static int read_page_size(struct mtp_control_call *call)
{
    return answer(call, (uint64_t)getpagesize());
}

static int read_bin_size(struct mtp_control_call *call)
{
    return answer(call, mtp_class_size((unsigned)call->mib[2] + 1));
}

static int read_bin_blocks(struct mtp_control_call *call)
{
    return answer(call, mtp_slab_blocks((unsigned)call->mib[2] + 1));
}

/* Writing a new decay time has no effect, because the caller means it for one arena, and here it
 * would apply to the whole heap. */
static int read_decay(struct mtp_control_call *call)
{
    uint64_t decay = mtp_option(&mtp_malloc_supply.pool, MTP_DECAY);
    return answer(call, decay == MTP_NO_BOUND ? (uint64_t)-1 : decay / MTP_MILLISECOND);
}

static int use_background_thread(struct mtp_control_call *call)
{
    mtpool *pool = &mtp_malloc_supply.pool;
    call->output =
        mtp_option(pool, MTP_BACKGROUND) == MTP_ON || mtpool_private_decays_in_background(pool);
    return !call->has_input || mtpool_configure(pool, call->input ? "background=on"
                                                                  : "background=off") == MTPOOL_OK
               ? 0
               : EAGAIN;
}

static int purge(struct mtp_control_call *call)
{
    (void)call;
    return mtpool_trim(mtp_malloc_pool(), 0) == MTPOOL_OK ? 0 : EFAULT;
}

/* Asking the trim to keep SIZE_MAX bytes makes it empty the thread caches and release nothing. */
static int flush_caches(struct mtp_control_call *call)
{
    (void)call;
    return mtpool_trim(mtp_malloc_pool(), SIZE_MAX) == MTPOOL_OK ? 0 : EFAULT;
}

#define READ(type) sizeof(type), 0
#define WRITE(type) 0, sizeof(type)
#define READ_WRITE(type) sizeof(type), sizeof(type)
#define ACTION 0, 0

/* Counting the blocks of each size would need a walk of the heap, and Redis asks ten times a
 * second. So "arenas.nbins" is 0, and all allocated bytes are reported as large. */
const struct mtp_control mtp_controls[] = {
    {{"version"}, READ(const char *), read_version},
    {{"epoch"}, READ_WRITE(uint64_t), use_epoch},
    {{"background_thread"}, READ_WRITE(bool), use_background_thread},
    {{"thread", "tcache", "flush"}, ACTION, flush_caches},
    {{"tcache", "create"}, READ(unsigned), create_cache},
    {{"tcache", "flush"}, WRITE(unsigned), zero},
    {{"tcache", "destroy"}, WRITE(unsigned), destroy_cache},
    {{"arena", "<arena>", "purge"}, ACTION, purge},
    {{"arena", "<arena>", "decay"}, ACTION, purge},
    {{"arena", "<arena>", "destroy"}, ACTION, destroy_arena},
    {{"arena", "<arena>", "dirty_decay_ms"}, READ_WRITE(ssize_t), read_decay},
    {{"arena", "<arena>", "muzzy_decay_ms"}, READ_WRITE(ssize_t), zero},
    {{"arena", "<arena>", "extent_hooks"}, READ_WRITE(void *), extent_hooks},
    {{"arenas", "create"}, sizeof(unsigned), sizeof(void *), create_arena},
    {{"arenas", "narenas"}, READ(unsigned), read_arena_count},
    {{"arenas", "page"}, READ(size_t), read_page_size},
    {{"arenas", "dirty_decay_ms"}, READ_WRITE(ssize_t), read_decay},
    {{"arenas", "muzzy_decay_ms"}, READ_WRITE(ssize_t), zero},
    {{"arenas", "nbins"}, READ(unsigned), zero},
    {{"arenas", "bin", "<bin>", "size"}, READ(size_t), read_bin_size},
    {{"arenas", "bin", "<bin>", "nregs"}, READ(uint32_t), read_bin_blocks},
    {{"stats", "allocated"}, READ(size_t), read_allocated},
    {{"stats", "active"}, READ(size_t), read_active},
    {{"stats", "metadata"}, READ(size_t), read_metadata},
    {{"stats", "resident"}, READ(size_t), read_resident},
    {{"stats", "mapped"}, READ(size_t), read_resident},
    {{"stats", "retained"}, READ(size_t), zero},
    {{"stats", "arenas", "<arena>", "pactive"}, READ(size_t), read_active_pages},
    {{"stats", "arenas", "<arena>", "pdirty"}, READ(size_t), read_dirty_pages},
    {{"stats", "arenas", "<arena>", "pmuzzy"}, READ(size_t), zero},
    {{"stats", "arenas", "<arena>", "resident"}, READ(size_t), read_arena_resident},
    {{"stats", "arenas", "<arena>", "small", "allocated"}, READ(size_t), zero},
    {{"stats", "arenas", "<arena>", "large", "allocated"}, READ(size_t), read_arena_allocated},
    {{"stats", "arenas", "<arena>", "bins", "<bin>", "curregs"}, READ(size_t), zero},
    {{"stats", "arenas", "<arena>", "bins", "<bin>", "curslabs"}, READ(size_t), zero},
    {{"config", "prof"}, READ(bool), yes},
    {{"opt", "prof"}, READ(bool), mtp_prof_read_enabled},
    {{"opt", "prof_active"}, READ(bool), mtp_prof_use_active},
    {{"opt", "prof_prefix"}, READ(const char *), mtp_prof_read_prefix},
    {{"opt", "lg_prof_sample"}, READ(size_t), mtp_prof_read_lg_sample},
    {{"prof", "lg_sample"}, READ(size_t), mtp_prof_read_lg_sample},
    {{"prof", "active"}, READ_WRITE(bool), mtp_prof_use_active},
    {{"prof", "dump"}, WRITE(const char *), mtp_prof_dump},
    {{"prof", "reset"}, WRITE(size_t), mtp_prof_reset},
    {{NULL}, ACTION, NULL},
};
