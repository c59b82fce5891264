/* Creating and releasing thread records, and each thread's hash table of caches. */
#include "cache/thread.h"

#include "base/os.h"
#include "base/process.h"
#include "cache/fork.h"

#include <string.h>

enum {
    FIRST_BUCKET_BITS = 4,
    PROBES_PER_NEW_THREAD = 4
};

struct mtp_thread {
    struct mtp_link link; /* in the list of all records */
    struct mtp_link spare_link;
    _Atomic pid_t id; /* 0 in a spare; the thread that swaps it for 0 releases the record */
    _Atomic uint32_t generation; /* of the process in which `id` is valid */
    struct mtp_cache *caches;    /* all the thread's caches, linked by `next_of_thread` */

    /* A hash table of those caches, keyed by queue. A cache that is known to be unbound is on the
     * list `unbound` instead. */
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
static _Atomic size_t thread_count MTP_OWN_LINE;
static _Atomic(mtp_thread_end_hook *) end_hook;

struct mtp_thread *mtp_thread_self(void)
{
    return self;
}

size_t mtp_threads_count(void)
{
    return atomic_load(&thread_count);
}

void mtp_threads_adjust_count(int change)
{
    atomic_fetch_add(&thread_count, (size_t)change);
}

void mtp_threads_set_end_hook(mtp_thread_end_hook *hook)
{
    atomic_store(&end_hook, hook);
}

/* Whether the record was made by a parent process, before a fork. */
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

static void release_record(struct mtp_thread *thread)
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

/* The destructor that runs when a thread with a record exits. */
static void end_thread(void *record)
{
    struct mtp_thread *thread = record;
    has_ended = true;
    self = NULL;
    for (size_t slot = 0; slot < MTP_SLOTS; slot++)
        mtpool_private_recent[slot] = &mtp_no_cache;
    atomic_store(&thread->id, 0);
    release_record(thread);
    mtp_thread_end_hook *hook = atomic_load(&end_hook);
    if (hook)
        hook();
}

enum probe_result {
    UNUSED,
    ALIVE,
    RELEASED
};

/* Releases a record if its thread no longer exists. Inherited records are skipped: their ids mean
 * nothing in this process, and one of them may belong to the thread that forked. */
static enum probe_result probe(struct mtp_link *link)
{
    struct mtp_thread *thread = container_of(link, struct mtp_thread, link);
    /* Pairs with the thread's own stores of its id. */
    pid_t id = is_inherited(thread) ? 0 : load_acquire(&thread->id);
    if (id && !mtp_os_thread_has_ended(id))
        return ALIVE;
    if (!id || !compare_swap(&thread->id, &id, 0))
        return UNUSED;
    release_record(thread);
    return RELEASED;
}

bool mtp_threads_verify_count(void)
{
    size_t alive = 0;
    size_t ended = 0;
    for (struct mtp_link *link = mtp_append_list_first(&all_threads); link && alive < 2;
         link = link->next) {
        enum probe_result probe_result = probe(link);
        alive += probe_result == ALIVE;
        ended += probe_result == RELEASED;
    }
    return ended != 0;
}

/* Probes a few records, and continues where the previous call stopped. */
static void release_leaked_records(void)
{
    struct mtp_link *link = load_acquire(&next_to_probe); /* pairs with the store below */
    for (unsigned probes = 0; probes < PROBES_PER_NEW_THREAD; probes++, link = link->next) {
        if (!link && !(link = mtp_append_list_first(&all_threads)))
            return;
        probe(link);
    }
    store_release(&next_to_probe, link);
}

/* ---- Starting ---- */

static struct mtp_thread *new_record(void)
{
    struct mtp_link *spare = mtp_stack_pop(&spare_threads);
    if (!spare) {
        release_leaked_records();
        spare = mtp_stack_pop(&spare_threads);
    }
    if (spare)
        return container_of(spare, struct mtp_thread, spare_link);
    struct mtp_thread *thread = mtp_meta_alloc(&mtp_process_meta, sizeof *thread);
    if (thread)
        mtp_append_list_add(&all_threads, &thread->link);
    return thread;
}

/* Gives the calling thread a record. Returns false if it cannot have one. */
static bool create_own_record(void)
{
    /* The child of a vfork shares its parent's records, but the kernel would tell it that all their
     * threads have ended. It therefore gets no record, and probes none. */
    if (has_ended || !mtp_process_owns_its_memory() || !(self = new_record()))
        return false;
    self->caches = self->unbound = NULL;
    self->buckets = memset(self->first_buckets, 0, sizeof self->first_buckets);
    self->bucket_bits = FIRST_BUCKET_BITS;
    self->in_buckets = 0;
    store_relaxed(&self->generation, mtp_process_generation());
    mtp_threads_adjust_count(1);
    mtp_current_group();                          /* registers the thread's NUMA node, if new */
    store_release(&self->id, mtp_os_thread_id()); /* pairs with the load in probe() */

    /* This comes last, because it may call calloc and so reenter the library. */
    static mtp_exit_key key;
    mtp_os_at_thread_exit(&key, end_thread, self);
    return true;
}

void mtp_thread_register(void)
{
    if (!self)
        create_own_record();
}

void mtp_thread_never_register(void)
{
    has_ended = true;
}

/* ---- Finding caches ---- */

static struct mtp_cache **bucket_of(const struct mtp_queue *queue)
{
    /* Queues are allocated at a regular stride, and for some strides a single multiplicative hash
     * uses only a few buckets. So the address is mixed twice. */
    uint64_t mixed = (uintptr_t)queue * UINT64_C(0x9e3779b97f4a7c15);
    return &self->buckets[(mixed ^ mixed >> 32) * UINT64_C(0x9e3779b97f4a7c15) >>
                          (64 - self->bucket_bits)];
}

/* Puts a cache in the bucket of its queue, or on the list of unbound caches. */
static void insert_cache(struct mtp_cache *cache)
{
    /* Pairs with the store in mtp_caches_unbind(), after which this thread may bind the cache
     * again. */
    struct mtp_queue *queue = load_acquire(&cache->queue);
    struct mtp_cache **list = queue ? bucket_of(queue) : &self->unbound;
    cache->next_in_bucket = *list;
    *list = cache;
    self->in_buckets += queue != NULL;
}

static void rebuild_table(void)
{
    memset(self->buckets, 0, table_size(self->bucket_bits));
    self->unbound = NULL;
    self->in_buckets = 0;
    for (struct mtp_cache *cache = self->caches; cache; cache = cache->next_of_thread)
        insert_cache(cache);
}

/* Makes space in the table for one more cache. Destroying a pool unbinds its caches without telling
 * their owners, so a full table is first rebuilt to drop those. The table doubles if it is still
 * more than half full. */
static void make_room(void)
{
    size_t full = (size_t)1 << self->bucket_bits;
    if (self->in_buckets < full)
        return;
    rebuild_table();
    struct mtp_cache **larger =
        self->in_buckets > full / 2
            ? mtp_meta_alloc_dirty(&mtp_process_meta, table_size(self->bucket_bits + 1))
            : NULL;
    if (!larger)
        return;
    free_table(self);
    self->buckets = larger;
    self->bucket_bits++;
    rebuild_table();
}

static struct mtp_cache *search(const struct mtp_queue *queue)
{
    struct mtp_cache *cache = *bucket_of(queue);
    while (cache && load_acquire(&cache->queue) != queue) /* as in insert_cache() */
        cache = cache->next_in_bucket;
    return cache;
}

/* Binds an unbound or new cache to `queue`. Returns NULL if metadata runs out. */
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
    insert_cache(cache);
    /* If this thread's record is leaked, the thread that releases it must see the new cache.
     * Storing the same id again publishes the cache, and pairs with the swap in probe(). */
    store_release(&self->id, load_relaxed(&self->id));
    return is_bound ? cache : NULL;
}

/* Adds a cache for `queue`. A thread's caches for one pool share a record of their budget usage,
 * which they find through the plain queue's cache. That cache is therefore always created first. */
static struct mtp_cache *add_cache_for_queue(struct mtp_caches *caches, struct mtp_queue *queue)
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
    if (!load_relaxed(&queue->cacheable) || (!self && !create_own_record()))
        return &mtp_no_cache;
    struct mtp_cache *cache = search(queue);
    if (!cache && !(cache = add_cache_for_queue(caches, queue)))
        return &mtp_no_cache;
    /* A fast path writes to the cache in its slot even when it misses, and all threads share
     * mtp_no_cache. To avoid contention on it, fill the empty slots with this thread's own cache.
     * The slot of malloc is left alone, because its fast paths do not check which pool the cache
     * serves. */
    for (size_t other = 0; other < MTP_SLOT_MALLOC; other++)
        if (mtpool_private_recent[other] == &mtp_no_cache)
            mtpool_private_recent[other] = cache;
    return mtpool_private_recent[slot] = cache;
}

/* ---- Fork ---- */

void mtp_threads_after_fork(void)
{
    store_relaxed(&thread_count, 0);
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
        /* Pairs with the store in create_own_record(), so that a thread which started in this
         * process is not mistaken for an inherited one. */
        if (load_acquire(&thread->id) && is_inherited(thread) && atomic_exchange(&thread->id, 0))
            recycle(thread);
    }
}
