/* Thin layers on a pool: scratch space and random streams for a device's
 * operators, and accounts and regions for a server's tenants and requests. */
#ifndef MTPOOL_RESOURCE_H
#define MTPOOL_RESOURCE_H

#include <mtpool/mtpool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A ring of grow-only scratch buffers, handed out in turn, each to one holder
 * at a time and in the order of its stream, which may be NULL. When none is
 * ready, or the stream is capturing, acquire takes an ordinary block instead. */
typedef struct mtpool_workspace mtpool_workspace;

mtpool_workspace *mtpool_workspace_create(mtpool *pool, unsigned copies);
void *mtpool_workspace_acquire(mtpool_workspace *workspace, mtpool_stream *stream, size_t size);
mtpool_status mtpool_workspace_release(mtpool_workspace *workspace, void *buffer);
mtpool_status mtpool_workspace_destroy(mtpool_workspace *workspace);

/* A slice of a place's random sequence, for a counter-based generator such as
 * Philox: curand_init(seed, thread, offset, &state), then up to `count` 32-bit
 * draws a thread. Slices never overlap. Each place derives its own seed from
 * the global one and its name, the same way in every release. */
typedef struct mtpool_random_slice {
    uint64_t seed;
    uint64_t offset;
} mtpool_random_slice;

/* Restarts the sequence of every place, those not yet used included. */
void mtpool_random_seed(uint64_t seed);
mtpool_status mtpool_random_reserve(mtpool *pool, uint64_t count, mtpool_random_slice *slice);

/* One tenant's share of a pool. It counts the usable bytes of its live blocks,
 * and refuses with MTPOOL_LIMIT_EXCEEDED just the requests that would take those
 * above its limit. Any thread may use it. The options, which may be NULL, are
 * "name" and "limit"; the pool's reports list the accounts that have a name. */
typedef struct mtpool_account mtpool_account;

mtpool_account *mtpool_account_create(mtpool *pool, const char *options);
/* As mtpool_alloc() and mtpool_free(). A block must go back to its own account,
 * with the size that it came with. */
void *mtpool_account_alloc(mtpool_account *account, size_t size);
mtpool_status mtpool_account_free(mtpool_account *account, void *block);
size_t mtpool_account_live(const mtpool_account *account);
size_t mtpool_account_peak(const mtpool_account *account);
/* Refused while it has live blocks. It also ends with its pool. */
mtpool_status mtpool_account_destroy(mtpool_account *account);

/* One request's blocks, which are freed together and never one by one. One
 * thread at a time may use it. It also ends with its pool. */
typedef struct mtpool_region mtpool_region;

mtpool_region *mtpool_region_create(mtpool *pool);
/* `alignment` is a power of two, or 0; a block has at least the pool's. */
void *mtpool_region_alloc(mtpool_region *region, size_t size, size_t alignment);
/* Both free all of its blocks, as by mtpool_free(). */
mtpool_status mtpool_region_reset(mtpool_region *region);
mtpool_status mtpool_region_destroy(mtpool_region *region);

#ifdef __cplusplus
}
#endif
#endif
