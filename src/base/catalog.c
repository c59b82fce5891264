#include "base/catalog.h"

#include "base/assert.h"

typedef uint64_t __attribute__((may_alias)) word;

/* Copies all of a record but its header. A reader's acquire loads here pair with a writer's release
 * stores, so a reader that gets a word from a later use of the record also sees the changed
 * version. */
static void copy_contents(void *to, const void *from, size_t size)
{
    MTP_ASSERT(size % sizeof(word) == 0);
    for (size_t i = sizeof(struct mtp_catalog_entry) / sizeof(word); i < size / sizeof(word); i++) {
        mtp_race_point();
        __atomic_store_n((word *)to + i, __atomic_load_n((const word *)from + i, __ATOMIC_ACQUIRE),
                         __ATOMIC_RELEASE);
    }
}

void *mtp_catalog_add(struct mtp_catalog *catalog, struct mtp_meta *meta, const void *contents,
                      size_t size)
{
    struct mtp_link *spare = mtp_stack_pop(&catalog->spares);
    struct mtp_catalog_entry *record =
        spare ? container_of(spare, struct mtp_catalog_entry, spare_link)
              : mtp_meta_alloc(meta, size);
    if (!record)
        return NULL;
    copy_contents(record, contents, size);
    /* Pairs with the first load of the version in mtp_catalog_next(). */
    store_release(&record->version, load_relaxed(&record->version) + 1);
    if (!spare)
        mtp_append_list_add(&catalog->records, &record->link);
    return record;
}

void mtp_catalog_remove(struct mtp_catalog *catalog, struct mtp_catalog_entry *record)
{
    MTP_ASSERT(load_relaxed(&record->version) % 2);
    store_relaxed(&record->version, load_relaxed(&record->version) + 1);
    mtp_stack_push(&catalog->spares, &record->spare_link);
}

bool mtp_catalog_next(struct mtp_catalog *catalog, struct mtp_link **cursor, void *copy,
                      size_t size)
{
    while ((*cursor = *cursor ? (*cursor)->next : mtp_append_list_first(&catalog->records))) {
        struct mtp_catalog_entry *record = container_of(*cursor, struct mtp_catalog_entry, link);
        uint64_t version = load_acquire(&record->version);
        if (version % 2 == 0)
            continue;
        copy_contents(copy, record, size);
        if (load_relaxed(&record->version) == version)
            return true;
    }
    return false;
}
