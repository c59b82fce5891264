/* The core interface: pools, blocks, streams and figures.
 *
 * Every function may be called from any thread, with no registration.
 * A failure returns NULL or a status, changes no live block, and leaves its
 * cause in mtpool_last_status() and mtpool_last_error(). The library never
 * aborts and never prints, unless it was configured with --enable-debug.
 *
 * Structs grow only at the end, and the caller says how large its copy is.
 * Nonzero input beyond what the library knows is invalid; such output is zeroed. */
#ifndef MTPOOL_MTPOOL_H
#define MTPOOL_MTPOOL_H

#include <stddef.h>
#include <stdint.h>

/* Of these headers; the first release's have none. A later library will do. */
#define MTPOOL_VERSION_MAJOR 0
#define MTPOOL_VERSION_MINOR 2
#define MTPOOL_VERSION_PATCH 0
#define MTPOOL_VERSION                                                                             \
    (MTPOOL_VERSION_MAJOR * 10000 + MTPOOL_VERSION_MINOR * 100 + MTPOOL_VERSION_PATCH)

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mtpool mtpool;
typedef struct mtpool_stream mtpool_stream;

typedef enum mtpool_status {
    MTPOOL_OK = 0,
    MTPOOL_INVALID_ARGUMENT = 1,
    MTPOOL_OUT_OF_MEMORY = 2,  /* the back end has no more */
    MTPOOL_LIMIT_EXCEEDED = 3, /* the pool's `limit` or `max_alloc`, or an account's */
    MTPOOL_BAD_POINTER = 4,    /* foreign, interior or already freed */
    MTPOOL_UNAVAILABLE = 5,    /* no such driver or device in this process */
    MTPOOL_DRIVER_ERROR = 6,
    MTPOOL_NOT_READY = 7 /* device work or a graph capture is in the way */
} mtpool_status;

/* Of the library that is running, such as "0.2.0". */
const char *mtpool_version(void);
const char *mtpool_status_name(mtpool_status status);

/* The calling thread's latest failure. Like errno, success leaves it alone. */
mtpool_status mtpool_last_status(void);
const char *mtpool_last_error(void);

/* ---- Pools ----
 * A place is "host", "host-locked", or a kind of device: "cuda:1", or "cuda"
 * for the calling thread's current one; "cuda-pinned" is host memory that all
 * of them can copy from. Likewise "hip", "ascend" and "mlu".
 * Options are "name=value,name=value", or NULL for the defaults. */

/* The process-wide pool of a place, made on first use. It cannot be destroyed.
 * "malloc" gives the drop-in malloc's, or MTPOOL_UNAVAILABLE. */
mtpool *mtpool_get(const char *place);
mtpool *mtpool_create(const char *place, const char *options);
/* Applies all of the options or none. */
mtpool_status mtpool_configure(mtpool *pool, const char *options);
/* Waits for the device and returns every chunk, live blocks included. The pool's
 * streams, graph pools, workspaces, accounts and regions end with it. Threads that
 * used the pool may be running or exiting, but not inside a call on it. */
mtpool_status mtpool_destroy(mtpool *pool);

/* ---- Blocks ---- */

/* A block that no earlier device work can still touch. NULL always means
 * failure: size 0 gives the smallest block. */
void *mtpool_alloc(mtpool *pool, size_t size);

enum {
    MTPOOL_NO_WAIT = 1, /* MTPOOL_NOT_READY rather than wait for the device */
    MTPOOL_NO_GROW = 2  /* MTPOOL_OUT_OF_MEMORY rather than ask the back end */
};

typedef struct mtpool_request {
    size_t struct_size;
    uint64_t flags;
    size_t alignment;      /* a power of two; 0 means the pool's */
    size_t padding;        /* as the option of that name; 0 means the pool's */
    void *preferred;       /* a hint: a block that the caller recently freed */
    mtpool_stream *stream; /* allocate in this stream's order; NULL for none */
} mtpool_request;

void *mtpool_alloc_with(mtpool *pool, size_t size, const mtpool_request *request);

/* Padding included; 0 for a pointer that is not a live block. */
size_t mtpool_usable_size(mtpool *pool, const void *block);

/* Makes a block at least this large without moving it, or fails and leaves it.
 * Shrinking always succeeds, and may keep the room. */
mtpool_status mtpool_resize(mtpool *pool, void *block, size_t size);

/* No free waits for the device, and each ignores NULL. They differ in what the
 * block's next owner waits for:
 *
 *   mtpool_free           work queued so far on the stream it was allocated on,
 *                         if any, and on those given to mtpool_record_use()
 *   mtpool_free_async     the same, with the given stream in place of the
 *                         allocating one: as with cudaFreeAsync, the caller has
 *                         ordered it after the allocation
 *   mtpool_free_deferred  all work queued so far on the device
 *   mtpool_free_idle      nothing: the caller saw all that work finish. It makes
 *                         no driver call, so a stream callback may use it. */
mtpool_status mtpool_free(mtpool *pool, void *block);
mtpool_status mtpool_free_async(mtpool_stream *stream, void *block);
mtpool_status mtpool_free_deferred(mtpool *pool, void *block);
mtpool_status mtpool_free_idle(mtpool *pool, void *block);

/* ---- Streams ---- */

/* One pool's view of a native stream; attaching it again gives the same object,
 * counted. Detach before destroying the native stream: the last detach fences
 * it, never uses it again, and leaves its live blocks valid. On a back end with
 * neither fences nor synchronize, attaching is invalid. The per-thread default
 * stream's handle gives the calling thread's, as an unnamed stream. */
mtpool_stream *mtpool_stream_attach(mtpool *pool, void *native_stream);
/* For a stream that may be destroyed without notice. The pool never touches it,
 * and its blocks pass to others behind all work on the device. Each call gives
 * another object. */
mtpool_stream *mtpool_stream_attach_unnamed(mtpool *pool);
mtpool_status mtpool_stream_detach(mtpool_stream *stream);

/* A block for work queued on this stream from now on; earlier work on the stream
 * may still be using it. Memory that the CPU can write is never reused that
 * early: there it is as idle as a block from mtpool_alloc(). */
void *mtpool_alloc_async(mtpool_stream *stream, size_t size);

/* Says that this stream too uses the block around this address. */
mtpool_status mtpool_record_use(mtpool_stream *stream, const void *address);

/* ---- Graph capture ----
 * A graph replays the addresses it captured, so a block allocated, freed or
 * recorded on a capturing stream belongs to that capture's graph pool for good:
 * once freed, whenever and wherever, it serves only that graph pool's captures.
 * Graphs that share one must not replay at the same time, and one replay may
 * overwrite another's outputs.
 *
 * Call begin before the native begin and end after the native end, for every
 * stream that joins. While a capture is open no pool synchronizes or fences the
 * whole of its device: deferred frees are postponed, and any other call that
 * would have to returns MTPOOL_NOT_READY. */
typedef struct mtpool_graph_pool mtpool_graph_pool;

mtpool_graph_pool *mtpool_graph_pool_create(mtpool *pool);
mtpool_status mtpool_capture_begin(mtpool_stream *stream, mtpool_graph_pool *graph_pool);
mtpool_status mtpool_capture_end(mtpool_stream *stream);
/* Its blocks go back as by mtpool_free_deferred(): the live ones when freed. */
mtpool_status mtpool_graph_pool_destroy(mtpool_graph_pool *graph_pool);

/* For a capture whose blocks are kept in another way, such as a private pool.
 * Between the two, pools leave this one's device alone, as above. They nest. */
mtpool_status mtpool_capture_gate_close(mtpool *pool);
mtpool_status mtpool_capture_gate_open(mtpool *pool);

/* ---- Private pools ---- */

typedef struct mtpool_source {
    size_t struct_size;
    mtpool_status (*alloc)(void *context, size_t size, void **base);
    mtpool_status (*free)(void *context, void *base, size_t size);
} mtpool_source;

/* A pool on the parent's device whose pages no other pool shares. It keeps them
 * until it is itself trimmed or destroyed, so graphs may go on using its freed
 * blocks. Its chunks come from `source` or, with NULL, count as blocks of the
 * parent, under that one's limit. Destroy it before the parent. */
mtpool *mtpool_create_private(mtpool *parent, const mtpool_source *source, void *context,
                              const char *options);

/* ---- Sharing virtual memory with other processes ----
 * Both pools need "virtual=on". Memory is shared in whole pieces, so the other
 * process can also reach the blocks beside the one that is meant. */

typedef struct mtpool_piece {
    int descriptor;
    size_t size;
} mtpool_piece;

/* Gives the pieces under a part of a live block, and the offset of `address` in
 * the first. `count` says how many there is room for, and gets how many there
 * are; with NULL for `pieces` that is all it does. Close each descriptor when it
 * has been imported, and keep the block until the other process is done. */
mtpool_status mtpool_export(mtpool *pool, const void *address, size_t size, mtpool_piece *pieces,
                            size_t *count, size_t *offset);
/* Maps the pieces one after another. The descriptors stay the caller's. */
void *mtpool_import(mtpool *pool, const mtpool_piece *pieces, size_t count);
/* Waits for the device, and unmaps them. It reads only the pieces' sizes. */
mtpool_status mtpool_end_import(mtpool *pool, void *base, const mtpool_piece *pieces, size_t count);

/* ---- Giving memory back ---- */

/* Empties every thread's cache, waits for the device, and returns unused memory
 * to the back end until at most `keep` unused bytes, or the `reserve`, remain. */
mtpool_status mtpool_trim(mtpool *pool, size_t keep);

typedef struct mtpool_pressure {
    size_t struct_size;
    mtpool *pool;
    size_t size;
    mtpool_status cause;
    unsigned attempt; /* 0 to 15; then the request fails */
} mtpool_pressure;

/* Called when all else has failed, with nothing held, so it may free blocks; it
 * is not called again from within itself. Nonzero retries the request. */
typedef int mtpool_pressure_fn(void *context, const mtpool_pressure *pressure);
mtpool_status mtpool_on_pressure(mtpool *pool, mtpool_pressure_fn *callback, void *context);

/* ---- Looking inside ---- */

typedef struct mtpool_block_info {
    void *base;
    size_t size; /* usable bytes */
    void *chunk_base;
    size_t chunk_size;
    void *chunk_cookie; /* see mtpool_chunk_hooks */
} mtpool_block_info;

/* Finds the live block around any address, or returns MTPOOL_BAD_POINTER. Safe
 * while other threads free blocks and release chunks. With "check=off" a small
 * free block may pass for a live one. */
mtpool_status mtpool_query(mtpool *pool, const void *address, mtpool_block_info *info,
                           size_t info_size);

/* The one pool whose chunks hold this address; NULL for none, or for several. */
mtpool *mtpool_owner(const void *address);

/* The free bytes that freeing this block would merge it with. */
mtpool_status mtpool_adjacent_free(mtpool *pool, const void *block, size_t *before, size_t *after);

typedef enum mtpool_extent_state {
    MTPOOL_EXTENT_ALLOCATED = 0, /* one live block */
    MTPOOL_EXTENT_CACHED = 1,    /* free in a slab, or kept by a thread */
    MTPOOL_EXTENT_PENDING = 2,
    MTPOOL_EXTENT_FREE = 3
} mtpool_extent_state;

typedef struct mtpool_extent {
    size_t struct_size;
    void *base;
    size_t size;
    void *chunk_base;
    size_t chunk_size;
    mtpool_extent_state state;
} mtpool_extent;

/* Visits the pool's memory in order of address, with nothing held. Extents never
 * overlap. While other threads work some may be missing, or out of date. */
typedef void mtpool_extent_fn(void *context, const mtpool_extent *extent);
mtpool_status mtpool_walk(mtpool *pool, mtpool_extent_fn *visit, void *context);

/* Called from now on when a chunk or pages have come from the back end, and
 * before they go back. It may not use the pool. A pool has one, for good. */
typedef void mtpool_backing_fn(void *context, void *base, size_t size, int is_backed);
mtpool_status mtpool_on_backing(mtpool *pool, mtpool_backing_fn *callback, void *context);

/* Bytes with memory behind them; bare address space is never counted. While no
 * call, thread exit or background pass is running, the figures are exact and
 * reserved == allocated + cached + pending + free + unusable. */
typedef struct mtpool_stats {
    size_t reserved; /* held from the back end */
    size_t peak_reserved;
    size_t allocated; /* usable bytes of live blocks */
    size_t cached;    /* free, and kept for a size class or a thread */
    size_t pending;   /* free, and tied to a stream or graph pool, or awaiting release */
    size_t free;      /* in the shared pool */
    size_t unusable;  /* alignment slack, and what the back end failed to take back */
    size_t metadata;  /* host memory, outside `reserved` */
    size_t limit;     /* SIZE_MAX for none */
    size_t chunks;
    size_t free_blocks; /* of `free`; the next two are 0 when there is none */
    size_t smallest_free;
    size_t largest_free;
    uint64_t backend_allocs; /* commits too */
    uint64_t backend_frees;  /* decommits too */
    uint64_t synchronizations;
    uint64_t failed_allocs;
    uint64_t bad_frees;
    size_t peak_allocated; /* may count some of what was `cached`, or miss a brief peak */
    size_t page_size;      /* in which it commits virtual memory; 0 if it takes plain chunks */
} mtpool_stats;

/* Reading figures and reports drains no cache and calls no driver. */
mtpool_status mtpool_get_stats(mtpool *pool, mtpool_stats *stats, size_t stats_size);
/* Starts peak_reserved and peak_allocated again from their present values. */
mtpool_status mtpool_reset_peaks(mtpool *pool);

typedef enum mtpool_format {
    MTPOOL_FORMAT_TEXT = 0,
    MTPOOL_FORMAT_JSON = 1,      /* with each stream's figures and the map of blocks */
    MTPOOL_FORMAT_PROMETHEUS = 2 /* labels: pool, place */
} mtpool_format;

/* Reports on one pool, or on all when `pool` is NULL. `write` gets the text in
 * pieces, with nothing held. */
typedef void mtpool_write_fn(void *context, const char *text, size_t length);
mtpool_status mtpool_report(mtpool *pool, mtpool_format format, mtpool_write_fn *write,
                            void *context);

#ifdef __cplusplus
}
#endif
#endif
