/* A growable array for reports. Reports may run inside the drop-in malloc, so the array maps its
 * memory from the kernel. Records that are sorted or searched must start with a uint64_t key. */
#ifndef MTP_REPORT_RECORDS_H
#define MTP_REPORT_RECORDS_H

#include "base/compiler.h"

/* Set `record_size` and zero the rest. To start with the caller's own storage, also set `items` and
 * `capacity`. */
struct mtp_records {
    size_t record_size;
    void *items;
    size_t count;
    size_t capacity;
    bool is_mapped;
    bool is_incomplete; /* a record was dropped for lack of memory */
};

/* Appends a copy of a record, which may move the existing records. If memory runs out, it sets
 * `is_incomplete` instead. */
void mtp_records_add(struct mtp_records *records, const void *record);
/* An mtpool_write_fn that appends text to an array of one-byte records. */
void mtp_records_add_text(void *records, const char *text, size_t length);
void mtp_records_destroy(struct mtp_records *records);

/* Sorts the records from index `first` on by their keys. */
void mtp_records_sort(struct mtp_records *records, size_t first);
/* Searches the sorted records from index `first` on. Returns the last record whose key is at most
 * `key`, or NULL. */
void *mtp_records_floor(const struct mtp_records *records, size_t first, uint64_t key);

#endif
