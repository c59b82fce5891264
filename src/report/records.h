/* A growing array for reports, which may run inside the drop-in malloc and so take their memory
 * from the kernel. A record that is to be sorted starts with a uint64_t, its key. */
#ifndef MTP_REPORT_RECORDS_H
#define MTP_REPORT_RECORDS_H

#include "base/compiler.h"

/* It may start with room of its owner's: set `items` and `capacity`. */
struct mtp_records {
    size_t record_size;
    void *items;
    size_t count;
    size_t capacity;
    bool is_mapped;
    bool is_incomplete; /* a record was dropped for lack of memory */
};

/* Copies one record in. The others may move. */
void mtp_records_add(struct mtp_records *records, const void *record);
void mtp_records_add_many(struct mtp_records *records, const void *first, size_t count);
/* An mtpool_write_fn, for records of one byte. */
void mtp_records_add_text(void *records, const char *text, size_t length);
void mtp_records_destroy(struct mtp_records *records);

/* Both work on the records from index `first` on. */
void mtp_records_sort(struct mtp_records *records, size_t first);
/* Of sorted records, the last whose key is at most `key`, or NULL. */
void *mtp_records_floor(const struct mtp_records *records, size_t first, uint64_t key);

#endif
