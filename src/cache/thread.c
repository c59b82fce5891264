#include "cache/thread.h"

#include "base/os.h"
#include "base/process.h"
#include "cache/fork.h"

#include <string.h>

enum {
    FIRST_BUCKET_BITS = 4,
    PROBES_PER_BIRTH = 4
};

struct mtp_thread {
    struct mtp_link link; /* in the list of all records */
    struct mtp_link spare_link;
    _Atomic pid_t id;            /* 0 while spare; whoever swaps it for 0 ends the record */
    _Atomic uint32_t generation; /* of the process in which `id` is that thread's */
    struct mtp_cache *caches;

    /* Each of those is in a bucket, by its queue, or else is known to be unbound. */
    struct mtp_cache **buckets;
    unsigned bucket_bits;
    size_t in_buckets;
    struct mtp_cache *unbound;
    struct mtp_cache *first_buckets[1 << FIRST_BUCKET_BITS];
};

MTP_THREAD_LOCAL struct mtp_cache *mtpool_private_recent[MTP_SLOTS] = {&mtp_no_cache, &mtp_no_cache,
                                                                       &mtp_no_cache};
static MTP_THREAD_LOCAL struct mtp_thread *self;
static MTP_THREAD_LOCAL bool has_ended;

static struct mtp_append_list all_threads;
static struct mtp_stack spare_threads;
static _Atomic(struct mtp_link *) next_to_probe;
static _Atomic size_t living MTP_OWN_LINE;
static _Atomic(mtp_thread_end_hook *) end_hook;

struct mtp_thread *mtp_thread_self(void)
{
    return self;
}

size_t mtp_threads_count(void)
{
    return atomic_load(&living);
}

void mtp_threads_adjust_count(int change)
{
    atomic_fetch_add(&living, (size_t)change);
}

void mtp_threads_set_end_hook(mtp_thread_end_hook *hook)
{
    atomic_store(&end_hook, hook);
}

static bool is_inherited(const struct mtp_thread *thread)
{
    /* Pairs with the store in mtp_threads_keep_only_self(), which renews the id first. */
    return load_acquire(&thread->generation) != mtp_process_generation();
}

static size_t table_size(unsigned bits)
{
    return sizeof(struct mtp_cache *) << bits;
}

/* ---- Ending ---- */

static void recycle(struct mtp_thread *thread)
{
    mtp_stack_push(&spare_threads, &thread->spare_link);
}

static void free_table(struct mtp_thread *thread)
{
    if (thread->buckets != thread->first_buckets)
        mtp_meta_free(&mtp_process_meta, thread->buckets, table_size(thread->bucket_bits));
}

static void end_record(struct mtp_thread *thread)
{
    for (struct mtp_cache *cache = thread->caches, *next; cache; cache = next) {
        next = cache->next_of_thread;
        mtp_cache_disown(cache);
    }
    free_table(thread);
    if (!is_inherited(thread))
        mtp_threads_adjust_count(-1);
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
    mtp_thread_end_hook *hook = atomic_load(&end_hook);
    if (hook)
        hook();
}

enum finding {
    UNUSED,
    ALIVE,
    ENDED_NOW
};

/* Ends the record if its thread is gone. An inherited record's id means nothing here, and it may be
 * that of the thread which forked. */
static enum finding probe(struct mtp_link *link)
{
    struct mtp_thread *thread = container_of(link, struct mtp_thread, link);
    /* Pairs with the thread's own stores of its id. */
    pid_t id = is_inherited(thread) ? 0 : load_acquire(&thread->id);
    if (id && !mtp_os_thread_has_ended(id))
        return ALIVE;
    if (!id || !compare_swap(&thread->id, &id, 0))
        return UNUSED;
    end_record(thread);
    return ENDED_NOW;
}

bool mtp_threads_verify_count(void)
{
    size_t alive = 0;
    size_t ended = 0;
    for (struct mtp_link *link = mtp_append_list_first(&all_threads); link && alive < 2;
         link = link->next) {
        enum finding finding = probe(link);
        alive += finding == ALIVE;
        ended += finding == ENDED_NOW;
    }
    return ended != 0;
}

static void end_records_left_behind(void)
{
    struct mtp_link *link = load_acquire(&next_to_probe); /* pairs with the store below */
    for (unsigned probes = 0; probes < PROBES_PER_BIRTH; probes++, link = link->next) {
        if (!link && !(link = mtp_append_list_first(&all_threads)))
            return;
        probe(link);
    }
    store_release(&next_to_probe, link);
}

/* ---- Being born ---- */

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
        mtp_append_list_add(&all_threads, &thread->link);
    return thread;
}

static bool be_born(void)
{
    /* The child of a vfork would take every thread of its parent for ended. */
    if (has_ended || !mtp_process_owns_its_memory() || !(self = new_record()))
        return false;
    self->caches = self->unbound = NULL;
    self->buckets = memset(self->first_buckets, 0, sizeof self->first_buckets);
    self->bucket_bits = FIRST_BUCKET_BITS;
    self->in_buckets = 0;
    store_relaxed(&self->generation, mtp_process_generation());
    mtp_threads_adjust_count(1);
    mtp_current_group();                          /* it may be the first on its node */
    store_release(&self->id, mtp_os_thread_id()); /* pairs with the load in probe() */

    /* Last, since it may call calloc. */
    static mtp_exit_key key;
    mtp_os_at_thread_exit(&key, end_thread, self);
    return true;
}

void mtp_thread_enrol(void)
{
    if (!self)
        be_born();
}

void mtp_thread_never_enrol(void)
{
    has_ended = true;
}

/* ---- Finding caches ---- */

static struct mtp_cache **bucket_of(const struct mtp_queue *queue)
{
    /* Queues lie at equal strides, some of which one multiplication sends to few buckets. */
    uint64_t mixed = (uintptr_t)queue * UINT64_C(0x9e3779b97f4a7c15);
    return &self->buckets[(mixed ^ mixed >> 32) * UINT64_C(0x9e3779b97f4a7c15) >>
                          (64 - self->bucket_bits)];
}

static void file(struct mtp_cache *cache)
{
    /* Pairs with the store in mtp_caches_unbind(), after which the cache is ours to bind again. */
    struct mtp_queue *queue = load_acquire(&cache->queue);
    struct mtp_cache **list = queue ? bucket_of(queue) : &self->unbound;
    cache->next_in_bucket = *list;
    *list = cache;
    self->in_buckets += queue != NULL;
}

static void file_all(void)
{
    memset(self->buckets, 0, table_size(self->bucket_bits));
    self->unbound = NULL;
    self->in_buckets = 0;
    for (struct mtp_cache *cache = self->caches; cache; cache = cache->next_of_thread)
        file(cache);
}

/* Destroying a pool unbinds its caches behind their owners' backs, so a full table is swept for
 * those first. It doubles if that leaves it more than half full. */
static void make_room(void)
{
    size_t full = (size_t)1 << self->bucket_bits;
    if (self->in_buckets < full)
        return;
    file_all();
    struct mtp_cache **larger =
        self->in_buckets > full / 2
            ? mtp_meta_alloc_dirty(&mtp_process_meta, table_size(self->bucket_bits + 1))
            : NULL;
    if (!larger)
        return;
    free_table(self);
    self->buckets = larger;
    self->bucket_bits++;
    file_all();
}

static struct mtp_cache *search(const struct mtp_queue *queue)
{
    struct mtp_cache *cache = *bucket_of(queue);
    while (cache && load_acquire(&cache->queue) != queue) /* as in file() */
        cache = cache->next_in_bucket;
    return cache;
}

static struct mtp_cache *add_cache(struct mtp_caches *caches, struct mtp_queue *queue,
                                   const struct mtp_cache *sibling)
{
    make_room();
    struct mtp_cache *cache = self->unbound;
    if (cache && !load_relaxed(&cache->caches)) {
        self->unbound = cache->next_in_bucket;
    } else if ((cache = mtp_cache_create(caches, self))) {
        cache->next_of_thread = self->caches;
        self->caches = cache;
    } else {
        return NULL;
    }
    bool is_bound = mtp_cache_bind(cache, caches, queue, sibling, self);
    file(cache);
    /* If this thread leaves its record behind, whoever ends that must see the new cache. Pairs with
     * the swap in probe(). */
    store_release(&self->id, load_relaxed(&self->id));
    return is_bound ? cache : NULL;
}

/* A thread's first cache for a pool is the plain queue's, through which the others find its
 * spending.
 */
static struct mtp_cache *add_with_spending(struct mtp_caches *caches, struct mtp_queue *queue)
{
    struct mtp_queue *plain = &queue->queues->plain;
    struct mtp_cache *first = search(plain);
    if (!first)
        first = add_cache(caches, plain, NULL);
    return first && queue != plain ? add_cache(caches, queue, first) : first;
}

struct mtp_cache *mtp_thread_find_cache(struct mtp_caches *caches, struct mtp_queue *queue,
                                        enum mtp_slot slot)
{
    if (!load_relaxed(&queue->cacheable) || (!self && !be_born()))
        return &mtp_no_cache;
    struct mtp_cache *cache = search(queue);
    if (!cache && !(cache = add_with_spending(caches, queue)))
        return &mtp_no_cache;
    /* Every fast path writes to the cache in its slot, even to miss, and all threads share
     * mtp_no_cache. So any cache of our own is better there, except in the slot of malloc, whose
     * fast paths do not check whose cache it is. */
    for (size_t other = 0; other < MTP_SLOT_MALLOC; other++)
        if (mtpool_private_recent[other] == &mtp_no_cache)
            mtpool_private_recent[other] = cache;
    return mtpool_private_recent[slot] = cache;
}

/* ---- Fork ---- */

void mtp_threads_after_fork(void)
{
    store_relaxed(&living, 0);
}

void mtp_threads_keep_only_self(void)
{
    mtp_caches_keep_only(self);
    if (self && is_inherited(self)) {
        mtp_threads_adjust_count(1);
        /* These pair with the loads in probe() and is_inherited(). */
        store_release(&self->id, mtp_os_thread_id());
        store_release(&self->generation, mtp_process_generation());
    }
    for (struct mtp_link *link = mtp_append_list_first(&all_threads); link; link = link->next) {
        struct mtp_thread *thread = container_of(link, struct mtp_thread, link);
        /* Pairs with the store in be_born(), so that a thread born here does not pass for
         * inherited. */
        if (load_acquire(&thread->id) && is_inherited(thread) && atomic_exchange(&thread->id, 0))
            recycle(thread);
    }
}
