/* Plugging in a source of memory. The built-in places use this interface too. */
#ifndef MTPOOL_BACKEND_H
#define MTPOOL_BACKEND_H

#include <mtpool/mtpool.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    MTPOOL_BACKEND_CPU_ACCESS = 1 /* the CPU writes this memory, outside stream order */
};

/* The pool never reads or writes a back end's memory. It calls these from any
 * thread, several at once; they may use other pools, never their own. Only the
 * first group is required; each later group is given whole or left zero.
 *
 * A free, decommit or unreserve that fails is made again later, so one that has
 * released the memory must answer MTPOOL_OK. A child forked inside one of these
 * calls must exec or exit without returning from it. */
typedef struct mtpool_backend {
    size_t struct_size;
    const char *name; /* the pool's place */
    uint64_t flags;
    size_t alignment; /* what alloc guarantees, and the pool's default */
    mtpool_status (*alloc)(void *context, size_t size, void **base);
    mtpool_status (*free)(void *context, void *base, size_t size);

    /* For limits given in percent, and for out-of-memory messages. */
    mtpool_status (*memory_info)(void *context, size_t *available, size_t *total);

    /* Waits for all work that can touch this memory. It comes between a block's
     * last free and the free or decommit of the memory under it. */
    mtpool_status (*synchronize)(void *context);

    /* A fence marks the work queued so far on a stream. fence_record may answer
     * MTPOOL_NOT_READY, and the pool asks again later. fence_query answers at
     * once: MTPOOL_OK, MTPOOL_NOT_READY or an error. Without fences, blocks
     * leave their stream only after a synchronize. */
    mtpool_status (*fence_record)(void *context, void *native_stream, void **fence);
    mtpool_status (*fence_query)(void *context, void *fence);
    void (*fence_destroy)(void *context, void *fence);

    /* Refuses, at attach, a handle that cannot be fenced. */
    mtpool_status (*stream_check)(void *context, void *native_stream);

    /* A fence for all streams. Without it, deferred frees wait in bounded
     * batches for a synchronize, which an allocation makes before growing. */
    mtpool_status (*fence_record_device)(void *context, void **fence);

    /* Virtual memory: address space and the pages behind it, apart. Addresses
     * and sizes are multiples of granularity. Any committed pages may be
     * decommitted, whichever calls committed them; none is committed twice, and
     * all are decommitted before unreserve. A failed commit changes nothing. */
    size_t granularity;
    mtpool_status (*reserve)(void *context, size_t size, void **base);
    mtpool_status (*commit)(void *context, void *address, size_t size);
    mtpool_status (*decommit)(void *context, void *address, size_t size);
    mtpool_status (*unreserve)(void *context, void *base, size_t size);

    /* Whether a handle means another stream on each thread. Such a one is never
     * checked or fenced: see mtpool_stream_attach_unnamed(). */
    int (*stream_is_per_thread)(void *context, void *native_stream);

    /* Says that a commit makes pieces of this size from its start, the last one
     * shorter, and that a decommit must be of exactly one piece. */
    size_t piece_size;

    /* For mtpool_export() and mtpool_import(). Without piece_size, each page is
     * a piece. An import is into reserved addresses, and ends by a decommit. */
    mtpool_status (*export_piece)(void *context, void *address, int *descriptor);
    mtpool_status (*import_piece)(void *context, void *address, size_t size, int descriptor);
} mtpool_backend;

/* The table is copied; the context must outlive the pool. */
mtpool *mtpool_create_custom(const mtpool_backend *backend, void *context, const char *options);

/* Registers chunks with a NIC, io_uring and the like, in a pool made with
 * "virtual=off" (invalid otherwise). `add` runs for the chunks already held (all
 * or none), then on the allocating thread before a new one is used;
 * mtpool_query() returns its cookie. A registered chunk's pages stay in place
 * until `remove` has run. */
typedef struct mtpool_chunk_hooks {
    size_t struct_size;
    mtpool_status (*add)(void *context, void *base, size_t size, void **cookie);
    void (*remove)(void *context, void *base, size_t size, void *cookie);
} mtpool_chunk_hooks;

mtpool_status mtpool_set_chunk_hooks(mtpool *pool, const mtpool_chunk_hooks *hooks, void *context);

#ifdef __cplusplus
}
#endif
#endif
