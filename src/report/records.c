#include "report/records.h"

#include "base/assert.h"
#include "base/os.h"

#include <string.h>

enum {
    FIRST_CAPACITY = 256
};

static uint64_t *record_at(const struct mtp_records *records, size_t index)
{
    return (uint64_t *)records->items + index * (records->record_size / sizeof(uint64_t));
}

void mtp_records_destroy(struct mtp_records *records)
{
    if (records->is_mapped)
        mtp_os_unmap(records->items, records->capacity * records->record_size);
}

static bool grow(struct mtp_records *records)
{
    size_t capacity = max_size(2 * records->capacity, FIRST_CAPACITY);
    void *items = mtp_os_map(capacity * records->record_size);
    if (!items)
        return false;
    if (records->count > 0)
        memcpy(items, records->items, records->count * records->record_size);
    mtp_records_destroy(records);
    records->items = items;
    records->capacity = capacity;
    records->is_mapped = true;
    return true;
}

static void add_many(struct mtp_records *records, const void *first, size_t count)
{
    while (!records->is_incomplete && records->capacity - records->count < count)
        records->is_incomplete = !grow(records);
    if (records->is_incomplete)
        return;
    memcpy((char *)records->items + records->count * records->record_size, first,
           count * records->record_size);
    records->count += count;
}

void mtp_records_add(struct mtp_records *records, const void *record)
{
    add_many(records, record, 1);
}

void mtp_records_add_text(void *records, const char *text, size_t length)
{
    add_many(records, text, length);
}

static uint64_t key_at(const struct mtp_records *records, size_t index)
{
    uint64_t key;
    memcpy(&key, record_at(records, index), sizeof key);
    return key;
}

static void swap(const struct mtp_records *records, size_t left, size_t right)
{
    uint64_t *a = record_at(records, left);
    uint64_t *b = record_at(records, right);
    for (size_t i = 0; i < records->record_size / sizeof(uint64_t); i++) {
        uint64_t word;
        memcpy(&word, a + i, sizeof word);
        memcpy(a + i, b + i, sizeof word);
        memcpy(b + i, &word, sizeof word);
    }
}

static void sift_down(const struct mtp_records *heap, size_t parent)
{
    for (size_t child; (child = 2 * parent + 1) < heap->count; parent = child) {
        if (child + 1 < heap->count && key_at(heap, child + 1) > key_at(heap, child))
            child++;
        if (key_at(heap, parent) >= key_at(heap, child))
            return;
        swap(heap, parent, child);
    }
}

/* A heapsort, since qsort() calls malloc(). */
void mtp_records_sort(struct mtp_records *records, size_t first)
{
    MTP_ASSERT(first <= records->count && records->record_size % sizeof(uint64_t) == 0);
    if (records->count - first < 2)
        return;
    struct mtp_records heap = {.record_size = records->record_size,
                               .items = record_at(records, first),
                               .count = records->count - first};
    for (size_t parent = heap.count / 2; parent-- > 0;)
        sift_down(&heap, parent);
    while (--heap.count > 0) {
        swap(&heap, 0, heap.count);
        sift_down(&heap, 0);
    }
}

void *mtp_records_floor(const struct mtp_records *records, size_t first, uint64_t key)
{
    size_t low = first;
    size_t high = records->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (key_at(records, middle) <= key)
            low = middle + 1;
        else
            high = middle;
    }
    return low > first ? record_at(records, low - 1) : NULL;
}
