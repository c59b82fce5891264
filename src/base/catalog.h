/* Records that come and go while a report copies them, with no lock on either side.
 *
 * A record is never put to another use, and stays in the append-only list once it has been there.
 * Its version is odd while it is in the catalog, so a reader that finds the same odd version before
 * and after its copy has not mixed two lives of the record. */
#ifndef MTP_BASE_CATALOG_H
#define MTP_BASE_CATALOG_H

#include "base/meta.h"

/* The first member of a record. All the records of a catalog have one size, in whole words. */
struct mtp_catalog_entry {
    struct mtp_link link;
    struct mtp_link spare_link;
    _Atomic uint64_t version;
};

/* All zeroes is an empty one. */
struct mtp_catalog {
    struct mtp_stack spares;
    struct mtp_append_list records;
};

/* Returns the catalog's copy of `draft`, or NULL for lack of metadata. */
void *mtp_catalog_add(struct mtp_catalog *catalog, struct mtp_meta *meta, const void *contents,
                      size_t size);
void mtp_catalog_remove(struct mtp_catalog *catalog, struct mtp_catalog_entry *record);

/* Copies the next record, from the newest to the oldest. `*cursor` starts as NULL. */
bool mtp_catalog_next(struct mtp_catalog *catalog, struct mtp_link **cursor, void *copy,
                      size_t size);

#endif
