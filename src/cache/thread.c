#include "cache/thread.h"

#include "base/os.h"
#include "base/process.h"

#include <pthread.h>
#include <string.h>

enum {
    BUCKET_BITS = 6,
    PROBES_A_BIRTH = 4
};

struct mtp_thread {
    struct mtp_link link; /* in the list of all records */
    struct mtp_link spare_link;
    _Atomic pid_t id;            /* 0 while spare; whoever swaps it for 0 ends the record */
    _Atomic uint32_t generation; /* of the process in which `id` is that thread's */
    struct mtp_cache *caches;
    struct mtp_cache *buckets[1 << BUCKET_BITS];
};

MTP_THREAD_LOCAL struct mtp_cache *mtpool_private_recent[MTP_SLOTS] = {&mtp_no_cache, &mtp_no_cache,
                                                                       &mtp_no_cache};
static MTP_THREAD_LOCAL struct mtp_thread *self;
static MTP_THREAD_LOCAL bool has_ended;

static struct mtp_roster all_threads;
static struct mtp_stack spare_threads;
static _Atomic(struct mtp_link *) next_to_probe;

static pthread_once_t key_once = PTHREAD_ONCE_INIT;
static pthread_key_t exit_key;
static bool has_key;

struct mtp_thread *mtp_thread_self(void)
{
    return self;
}

/* ---- Ending ---- */

static void recycle(struct mtp_thread *thread)
{
    thread->caches = NULL;
    memset(thread->buckets, 0, sizeof thread->buckets);
    mtp_stack_push(&spare_threads, &thread->spare_link);
}

static void end_record(struct mtp_thread *thread)
{
    for (struct mtp_cache *cache = thread->caches, *next; cache; cache = next) {
        next = cache->next_of_thread;
        mtp_cache_disown(cache);
    }
    recycle(thread);
}

static void end_thread(void *record)
{
    struct mtp_thread *thread = record;
    has_ended = true;
    self = NULL;
    for (size_t slot = 0; slot < MTP_SLOTS; slot++)
        mtpool_private_recent[slot] = &mtp_no_cache;
    atomic_store(&thread->id, 0);
    end_record(thread);
}

static bool is_inherited(const struct mtp_thread *thread)
{
    return load_acquire(&thread->generation) != mtp_process_generation();
}

/* An inherited record's id means nothing here, and it may be that of the thread which forked. */
static void end_records_left_behind(void)
{
    struct mtp_link *link = load_acquire(&next_to_probe);
    for (unsigned probes = 0; probes < PROBES_A_BIRTH; probes++, link = link->next) {
        if (!link && !(link = mtp_roster_first(&all_threads)))
            return;
        struct mtp_thread *thread = container_of(link, struct mtp_thread, link);
        pid_t id = is_inherited(thread) ? 0 : load_acquire(&thread->id);
        if (id && mtp_os_thread_has_ended(id) && compare_swap(&thread->id, &id, 0))
            end_record(thread);
    }
    store_release(&next_to_probe, link);
}

/* ---- Being born ---- */

static void create_key(void)
{
    has_key = pthread_key_create(&exit_key, end_thread) == 0;
}

static struct mtp_thread *new_record(void)
{
    struct mtp_link *spare = mtp_stack_pop(&spare_threads);
    if (!spare) {
        end_records_left_behind();
        spare = mtp_stack_pop(&spare_threads);
    }
    if (spare)
        return container_of(spare, struct mtp_thread, spare_link);
    struct mtp_thread *thread = mtp_meta_alloc(&mtp_process_meta, sizeof *thread);
    if (thread)
        mtp_roster_add(&all_threads, &thread->link);
    return thread;
}

static bool be_born(void)
{
    /* The child of a vfork would take every thread of its parent for ended. */
    if (has_ended || !mtp_process_owns_its_memory() || !(self = new_record()))
        return false;
    store_relaxed(&self->generation, mtp_process_generation());
    store_release(&self->id, mtp_os_thread_id());
    /* Last, since pthread_setspecific may call calloc. */
    pthread_once(&key_once, create_key);
    if (has_key)
        pthread_setspecific(exit_key, self);
    return true;
}

/* ---- Finding caches ---- */

static struct mtp_cache **bucket_of(const struct mtp_lane *lane)
{
    return &self->buckets[(uintptr_t)lane * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BUCKET_BITS)];
}

static struct mtp_cache *search(struct mtp_cache *cache, const struct mtp_lane *lane)
{
    while (cache && load_acquire(&cache->lane) != lane)
        cache = cache->next_in_bucket;
    return cache;
}

static struct mtp_cache *add_cache(struct mtp_cache **bucket)
{
    struct mtp_cache *cache = mtp_cache_create(self);
    if (cache) {
        cache->next_in_bucket = *bucket;
        cache->next_of_thread = self->caches;
        *bucket = self->caches = cache;
    }
    return cache;
}

struct mtp_cache *mtp_thread_find_cache(struct mtp_caches *caches, struct mtp_lane *lane,
                                        enum mtp_slot slot)
{
    if (!load_relaxed(&lane->cacheable) || (!self && !be_born()))
        return &mtp_no_cache;
    struct mtp_cache **bucket = bucket_of(lane);
    struct mtp_cache *cache = search(*bucket, lane);
    if (!cache) {
        /* One whose pool has been destroyed will do. */
        if (!(cache = search(*bucket, NULL)) && !(cache = add_cache(bucket)))
            return &mtp_no_cache;
        mtp_cache_bind(cache, caches, lane);
        /* Pairs with the swap in end_records_left_behind(). */
        store_release(&self->id, load_relaxed(&self->id));
    }
    /* Every fast path writes to the cache in its slot, even to miss, and all threads share
     * mtp_no_cache. So any cache of our own is better there, except in the slot of malloc, whose
     * fast paths do not check whose cache it is. */
    for (size_t other = 0; other < MTP_SLOT_MALLOC; other++)
        if (mtpool_private_recent[other] == &mtp_no_cache)
            mtpool_private_recent[other] = cache;
    return mtpool_private_recent[slot] = cache;
}

size_t mtp_thread_capacity_bytes(const struct mtp_caches *caches)
{
    size_t bytes = 0;
    for (struct mtp_cache *cache = self->caches; cache; cache = cache->next_of_thread)
        if (load_relaxed(&cache->caches) == caches)
            bytes += load_relaxed(&cache->capacity_bytes);
    return bytes;
}

void mtp_threads_keep_only_self(void)
{
    mtp_caches_keep_only(self);
    if (self) {
        store_release(&self->id, mtp_os_thread_id());
        store_release(&self->generation, mtp_process_generation());
    }
    for (struct mtp_link *link = mtp_roster_first(&all_threads); link; link = link->next) {
        struct mtp_thread *thread = container_of(link, struct mtp_thread, link);
        if (load_acquire(&thread->id) && is_inherited(thread) && atomic_exchange(&thread->id, 0))
            recycle(thread);
    }
}
