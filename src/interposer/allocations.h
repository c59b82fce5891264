/* The records of the allocations that the pools have made from the driver.
 *
 * An allocation holds one block at a time. Its record says what the driver would know about that
 * block if the program had allocated it directly: its exact size, its buffer id and its flags. One
 * mutex guards all of the records. */
#ifndef MTP_INTERPOSER_ALLOCATIONS_H
#define MTP_INTERPOSER_ALLOCATIONS_H

#include "interposer/contexts.h"

#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

/* The idle allocations of one pool. Only allocations.c uses the members. */
struct mtp_idle_allocations {
    void *by_size;                       /* a search tree of those that can be reused */
    TAILQ_HEAD(, mtp_allocation) by_age; /* all of them, in the order in which to release them */
};

struct mtp_allocation {
    uintptr_t start;
    size_t size; /* as taken from the driver */
    struct mtp_context *context;
    enum mtp_memory_kind kind;
    struct mtp_idle_allocations *idle; /* the set that this is in, or NULL */
    TAILQ_ENTRY(mtp_allocation) idle_link;

    bool is_live;      /* The program has the block, and has not begun to free it. */
    bool is_reusable;  /* See mtp_allocations_forbid_reuse(). */
    size_t block_size; /* as the program asked for it */
    uint64_t buffer_id;
    unsigned host_flags;
};

enum mtp_ownership {
    MTP_NOT_OURS,
    MTP_UNALLOCATED, /* in one of our allocations, but not in a live block */
    MTP_ALLOCATED
};

/* Records a new allocation. Returns false if the host is out of memory. */
bool mtp_allocations_add(uintptr_t start, size_t size, struct mtp_context *context,
                         enum mtp_memory_kind kind);
/* Deletes the record of an allocation, whether or not its block is live. */
void mtp_allocations_remove(uintptr_t start);

/* Says whose the address is. For MTP_ALLOCATED, it also copies the record. */
enum mtp_ownership mtp_allocations_find(uintptr_t address, struct mtp_allocation *copy);

void mtp_idle_allocations_init(struct mtp_idle_allocations *idle);

/* These two take an allocation out of the idle set: a reusable one of exactly this size, or the
 * next one to release. They return its address, or 0 if there is none. The address is only a hint,
 * since the core may release an idle allocation at any time. */
uintptr_t mtp_idle_allocations_take_sized(struct mtp_idle_allocations *idle, size_t size);
uintptr_t mtp_idle_allocations_take_oldest(struct mtp_idle_allocations *idle, size_t *size);

/* Makes the block that the caller has got from the pool live, under a new buffer id. Returns the
 * allocation's size, or 0 if the allocation must not be reused. */
size_t mtp_allocations_hand_out(uintptr_t start, size_t block_size, unsigned host_flags);

/* Ends the life of the block that starts at the address, and copies its record. Returns false if
 * there is no such live block of this kind. */
bool mtp_allocations_begin_free(uintptr_t start, enum mtp_memory_kind kind,
                                struct mtp_allocation *copy);
/* Makes the block live again, after a free that failed. */
void mtp_allocations_cancel_free(uintptr_t start);
/* Adds a freed allocation to its pool's idle set. Call it once the pool has the block back. */
void mtp_allocations_end_free(const struct mtp_allocation *freed,
                              struct mtp_idle_allocations *idle);

/* Keeps the allocation around the address from ever holding another block. This is for one that the
 * device may still be using, or for which the driver has state that a new block must not inherit.
 * Once its block is freed, it is the first to be released. */
void mtp_allocations_forbid_reuse(uintptr_t address);

#endif
