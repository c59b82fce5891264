/* The process-wide pools: one for each place, and the drop-in malloc's. */
#include "api/arguments.h"
#include "api/private.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

struct entry {
    struct mtp_link link;
    mtpool *pool;
};

static struct mtp_append_list entries;
static _Atomic(mtpool *) malloc_pool;

static mtpool *find(const char *place)
{
    for (struct mtp_link *link = mtp_append_list_first(&entries); link; link = link->next) {
        mtpool *pool = container_of(link, struct entry, link)->pool;
        if (strcmp(pool->place, place) == 0)
            return pool;
    }
    return NULL;
}

/* Creates a permanent pool with the options in an environment variable. Options can name a file to
 * write, so a program with raised privileges ignores the variable. */
static mtpool_status create_from_environment(const struct mtp_place_id *id, const char *variable,
                                             struct mtp_options *options,
                                             const struct mtp_pool_role *role, mtpool **pool)
{
    const char *text = variable ? secure_getenv(variable) : NULL;
    mtpool_status status = mtp_options_parse(text, MTP_AT_CREATION, options);
    if (status == MTPOOL_OK)
        status = mtp_pool_create_at(id, options, role, pool);
    if (status == MTPOOL_OK)
        (*pool)->is_permanent = true;
    else if (text)
        mtp_note_cause(status, "with %s set: %s", variable, mtp_cause());
    return status;
}

/* Needs mtp_first_use_lock. The variable for "cuda-pinned", for example, is MTPOOL_CUDA_PINNED. */
static mtpool_status create_for_place(const struct mtp_place_id *id, mtpool **pool)
{
    char variable[sizeof "MTPOOL_" + MTP_PLACE_NAME_SIZE];
    snprintf(variable, sizeof variable, "MTPOOL_%s", id->kind->name);
    for (char *c = variable; *c; c++)
        *c = (char)(*c == '-' ? '_' : *c >= 'a' ? *c - 'a' + 'A' : *c);

    struct entry *entry = mtp_meta_alloc(&mtp_process_meta, sizeof *entry);
    if (!entry)
        return mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "no host memory for metadata");
    struct mtp_options options = mtp_options_of_place(id);
    snprintf(options.name, sizeof options.name, "%s", id->name);
    mtpool_status status =
        create_from_environment(id, variable, &options, &mtp_ordinary_role, pool);
    entry->pool = *pool;
    if (status == MTPOOL_OK)
        mtp_append_list_add(&entries, &entry->link);
    else
        mtp_meta_free(&mtp_process_meta, entry, sizeof *entry);
    return status;
}

/* The drop-in malloc creates its pool in its first allocation, so make one if there is no pool
 * yet. */
static mtpool *get_malloc_pool(void)
{
    if (!load_relaxed(&malloc_pool)) {
        void *volatile block = malloc(1);
        free(block);
    }
    mtpool *pool = load_acquire(&malloc_pool);
    if (!pool)
        mtp_fail(MTPOOL_UNAVAILABLE, "mtpool_get: this process's malloc is not libmtpool-malloc; "
                                     "preload it or link with it");
    return pool;
}

mtpool *mtpool_get(const char *place)
{
    mtp_notice_fork();
    if (place && strcasecmp(place, "malloc") == 0)
        return get_malloc_pool();
    struct mtp_place_id id;
    mtpool_status status = mtp_place_resolve(place, &id);
    mtpool *pool = status == MTPOOL_OK ? find(id.name) : NULL;
    if (status == MTPOOL_OK && !pool) {
        mtp_lock_until(&mtp_first_use_lock, MTP_NEVER);
        if (!(pool = find(id.name)))
            status = create_for_place(&id, &pool);
        mtp_unlock(&mtp_first_use_lock);
    }
    if (status != MTPOOL_OK) {
        mtp_fail(status, "%s: %s", __func__, mtp_cause());
        return NULL;
    }
    return mtp_check_pool(pool, __func__) == MTPOOL_OK ? pool : NULL;
}

mtpool *mtpool_private_create_malloc_pool(const struct mtp_pool_role *role, const char *defaults,
                                          const char *variable)
{
    mtpool *pool = NULL;
    struct mtp_place_id id;
    mtp_place_resolve("host", &id);
    struct mtp_options options = mtp_options_of_place(&id);
    mtp_options_parse(defaults, MTP_AT_CREATION, &options);
    mtpool_status status = create_from_environment(&id, variable, &options, role, &pool);
    if (status != MTPOOL_OK)
        mtp_fail(status, "%s", mtp_cause());
    store_release(&malloc_pool, pool); /* pairs with the load in get_malloc_pool() */
    return pool;
}
