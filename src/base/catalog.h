/* A lock-free set of records, which threads add and remove while a report copies them.
 *
 * A removed record stays in an append-only list, and is reused only by the same catalog. Its
 * version works like a seqlock's: it is odd while the record is in the catalog. A reader that sees
 * the same odd version before and after its copy therefore has a consistent copy. */
#ifndef MTP_BASE_CATALOG_H
#define MTP_BASE_CATALOG_H

#include "base/meta.h"

/* The first member of a record. All the records of a catalog have the same size, which is a
 * multiple of 8 bytes. */
struct mtp_catalog_entry {
    struct mtp_link link;
    struct mtp_link spare_link;
    _Atomic uint64_t version;
};

/* A zeroed catalog is empty. */
struct mtp_catalog {
    struct mtp_stack spares;
    struct mtp_append_list records;
};

/* Adds a copy of `contents`. Returns the new record, or NULL for lack of metadata. */
void *mtp_catalog_add(struct mtp_catalog *catalog, struct mtp_meta *meta, const void *contents,
                      size_t size);
void mtp_catalog_remove(struct mtp_catalog *catalog, struct mtp_catalog_entry *record);

/* Copies the next record into `copy`, or returns false at the end. `*cursor` must start as NULL. A
 * record that is added or removed during the walk may be skipped. */
bool mtp_catalog_next(struct mtp_catalog *catalog, struct mtp_link **cursor, void *copy,
                      size_t size);

#endif
