/* What the driver would know about each allocation, had it made it: its exact size, its identity
 * and its flags. The driver itself knows only the chunks. One lock guards all of this. */
#ifndef MTP_INTERPOSER_ALLOCATIONS_H
#define MTP_INTERPOSER_ALLOCATIONS_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

struct mtp_context_pool;

struct mtp_bounds {
    uintptr_t start;
    size_t size;
};

/* One pool's chunks. An idle one holds no allocation. */
struct mtp_holdings {
    pthread_rwlock_t *context_lock;
    _Atomic size_t held; /* bytes */
    _Atomic size_t idle;
    LIST_HEAD(, mtp_chunk_record) idle_chunks; /* the latest first */
};

struct mtp_allocation {
    struct mtp_bounds bounds; /* as the program asked for it */
    uintptr_t chunk_start;
    struct mtp_context_pool *pool; /* NULL for another process's */
    uint64_t id;
    unsigned host_flags;
    bool synchronizes_memory_operations;
    struct mtp_allocation *next; /* for whoever has taken it out */
};

enum mtp_ownership {
    MTP_NOT_OURS,
    MTP_UNALLOCATED, /* in one of our chunks, but in no allocation */
    MTP_ALLOCATED
};

/* Returns false if the host is out of memory. */
bool mtp_chunks_add(struct mtp_bounds bounds, struct mtp_holdings *holdings);
/* Any allocations in the chunk go with it. */
void mtp_chunks_remove(uintptr_t start);

/* The sizes of the idle chunks that are nearest to a size, or 0 where there is none. Only those
 * that have become idle most recently are looked at. */
struct mtp_nearest_sizes {
    size_t smaller;
    size_t sufficient;
};
struct mtp_nearest_sizes mtp_chunks_nearest_idle(const struct mtp_holdings *holdings, size_t size);

/* An identity that no allocation has had, neither ours nor the driver's. */
uint64_t mtp_new_buffer_id(void);

/* Takes over a record from malloc(), and fills in its chunk. It fails like mtp_chunks_add(). */
bool mtp_allocations_add(struct mtp_allocation *allocation);
/* Takes out the allocation that starts at the address. Returns NULL if there is none. */
struct mtp_allocation *mtp_allocations_take(uintptr_t start);
/* Copies the record of the allocation around the address, if there is one. */
enum mtp_ownership mtp_allocations_find(uintptr_t address, struct mtp_allocation *copy);
void mtp_allocations_set_synchronous(uintptr_t address, bool is_synchronous);

#endif
