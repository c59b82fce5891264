/* Every record is in one search tree, which is ordered by address. */
#include "interposer/allocations.h"

#include "base/assert.h"
#include "interposer/lock.h"

#include <search.h>
#include <stdlib.h>

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *by_address;

/* The driver counts its own buffer ids from 1, so ours begin far above them. */
static uint64_t latest_buffer_id = (uint64_t)1 << 62;

/* Ranges that overlap compare as equal. */
static int compare_ranges(const void *left, const void *right)
{
    const struct mtp_allocation *a = left;
    const struct mtp_allocation *b = right;
    return (a->start > b->start + (b->size - 1)) - (a->start + (a->size - 1) < b->start);
}

/* A key whose start is 0 matches any allocation of its size. */
static int compare_sizes(const void *left, const void *right)
{
    const struct mtp_allocation *a = left;
    const struct mtp_allocation *b = right;
    if (a->size != b->size)
        return COMPARE(a->size, b->size);
    return a->start && b->start ? COMPARE(a->start, b->start) : 0;
}

static struct mtp_allocation *find_overlap(uintptr_t start, size_t size)
{
    const struct mtp_allocation key = {.start = start, .size = size};
    void **node = tfind(&key, &by_address, compare_ranges);
    return node ? *node : NULL;
}

static struct mtp_allocation *find(uintptr_t address)
{
    return find_overlap(address, 1);
}

/* When a context ends, the driver may give its addresses to another thread before its records have
 * been removed. So this waits for any thread that may be ending the context of a record here. */
static void await_stale_records(uintptr_t start, size_t size)
{
    const struct mtp_allocation *record;
    do
        record = find_overlap(start, size);
    while (record && mtp_await_writer(&record->context->lock, &lock));
}

static void leave_idle_set(struct mtp_allocation *record)
{
    if (!record->idle)
        return;
    tdelete(record, &record->idle->by_size, compare_sizes);
    TAILQ_REMOVE(&record->idle->by_age, record, idle_link);
    record->idle = NULL;
}

bool mtp_allocations_add(uintptr_t start, size_t size, struct mtp_context *context,
                         enum mtp_memory_kind kind)
{
    struct mtp_allocation *record = malloc(sizeof *record);
    if (!record)
        return false;
    *record = (struct mtp_allocation){
        .start = start, .size = size, .context = context, .kind = kind, .is_reusable = true};
    MTP_HOLD(&lock);
    await_stale_records(start, size);
    void **node = tsearch(record, &by_address, compare_ranges);
    MTP_ASSERT(!node || *node == record);
    if (!node)
        free(record);
    return node != NULL;
}

void mtp_allocations_remove(uintptr_t start)
{
    MTP_HOLD(&lock);
    struct mtp_allocation *record = find(start);
    MTP_ASSERT(record && record->start == start);
    leave_idle_set(record);
    tdelete(record, &by_address, compare_ranges);
    free(record);
}

enum mtp_ownership mtp_allocations_find(uintptr_t address, struct mtp_allocation *copy)
{
    if (mtp_is_forked_child())
        return MTP_NOT_OURS;
    MTP_HOLD(&lock);
    await_stale_records(address, 1);
    const struct mtp_allocation *record = find(address);
    if (!record)
        return MTP_NOT_OURS;
    if (!record->is_live || address - record->start >= record->block_size)
        return MTP_UNALLOCATED;
    *copy = *record;
    return MTP_ALLOCATED;
}

void mtp_idle_allocations_init(struct mtp_idle_allocations *idle)
{
    idle->by_size = NULL;
    TAILQ_INIT(&idle->by_age);
}

uintptr_t mtp_idle_allocations_take_sized(struct mtp_idle_allocations *idle, size_t size)
{
    const struct mtp_allocation key = {.size = size};
    MTP_HOLD(&lock);
    void **node = tfind(&key, &idle->by_size, compare_sizes);
    if (!node)
        return 0;
    struct mtp_allocation *record = *node;
    leave_idle_set(record);
    return record->start;
}

uintptr_t mtp_idle_allocations_take_oldest(struct mtp_idle_allocations *idle, size_t *size)
{
    MTP_HOLD(&lock);
    struct mtp_allocation *record = TAILQ_FIRST(&idle->by_age);
    if (!record)
        return 0;
    leave_idle_set(record);
    *size = record->size;
    return record->start;
}

size_t mtp_allocations_hand_out(uintptr_t start, size_t block_size, unsigned host_flags)
{
    MTP_HOLD(&lock);
    struct mtp_allocation *record = find(start);
    MTP_ASSERT(record && record->start == start && record->size >= block_size && !record->is_live);
    if (!record->is_reusable)
        return 0;
    /* If the caller's hint was out of date, this is a newer allocation that may be in the idle set.
     */
    leave_idle_set(record);
    record->is_live = true;
    record->block_size = block_size;
    record->buffer_id = ++latest_buffer_id;
    record->host_flags = host_flags;
    return record->size;
}

bool mtp_allocations_begin_free(uintptr_t start, enum mtp_memory_kind kind,
                                struct mtp_allocation *copy)
{
    MTP_HOLD(&lock);
    struct mtp_allocation *record = find(start);
    if (!record || !record->is_live || record->start != start || record->kind != kind)
        return false;
    record->is_live = false;
    *copy = *record;
    return true;
}

void mtp_allocations_cancel_free(uintptr_t start)
{
    MTP_HOLD(&lock);
    struct mtp_allocation *record = find(start);
    if (record)
        record->is_live = true;
}

/* The pool may have released the allocation already, and another may have its address. The buffer
 * id tells the two apart. If the tree cannot grow, the allocation is simply not reused. */
void mtp_allocations_end_free(const struct mtp_allocation *freed, struct mtp_idle_allocations *idle)
{
    MTP_HOLD(&lock);
    struct mtp_allocation *record = find(freed->start);
    if (!record || record->buffer_id != freed->buffer_id)
        return;
    MTP_ASSERT(!record->is_live && !record->idle);
    record->idle = idle;
    if (record->is_reusable && tsearch(record, &idle->by_size, compare_sizes))
        TAILQ_INSERT_TAIL(&idle->by_age, record, idle_link);
    else
        TAILQ_INSERT_HEAD(&idle->by_age, record, idle_link);
}

void mtp_allocations_forbid_reuse(uintptr_t address)
{
    MTP_HOLD(&lock);
    struct mtp_allocation *record = find(address);
    if (record)
        record->is_reusable = false;
}
