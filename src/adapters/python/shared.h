/* The state that the PyTorch and CuPy adapters share, which is one pool for each device, and their
 * queries to the CUDA driver. Any thread may call these functions, with or without the GIL. */
#ifndef MTP_PYTHON_SHARED_H
#define MTP_PYTHON_SHARED_H

#include <mtpool/mtpool.h>

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    MTP_PYTHON_MOST_DEVICES = 64
};

/* ---- pools.c ---- */

/* Stores `all` as the options of future pools, and applies `changed` to the existing pools. */
mtpool_status mtp_python_set_options(const char *all, const char *changed);
/* Returns the device's pool. The first call creates it, which initializes the device. A failure
 * returns NULL and sets the last error. */
mtpool *mtp_python_pool(int device);

/* Record and look up streams that are never destroyed, such as PyTorch's own. These can be attached
 * by their handle, so both frameworks get the same attachment and reuse each other's blocks. */
void mtp_python_note_lasting_stream(void *stream);
bool mtp_python_stream_lasts(void *stream);

/* ---- limits.c. The device's pool must already exist. ---- */

/* Sets PyTorch's limit, which does not count CuPy's arrays. If the live blocks already exceed it,
 * the pool stops growing until mtp_python_refit_limit() finds that they fit. */
mtpool_status mtp_python_limit_tensors(int device, size_t bytes);
/* Returns PyTorch's limit or, if it has set none, the pool's `limit` option. */
size_t mtp_python_tensor_limit(int device);
/* Lowers the pool's limit by the share that CuPy no longer uses. Call this after a trim. */
mtpool_status mtp_python_refit_limit(int device);

/* ---- driver.c ---- */

/* Returns the device of the thread's current context, or -1 if it has none. Unlike cudaGetDevice(),
 * this takes no lock. */
int mtp_python_current_device(void);
/* Returns the id of the capture that involves a stream, whichever library began it, or 0. */
uint64_t mtp_python_capture_id(void *stream);

/* A watch detects when the graph that a stream is capturing, and every executable made from it,
 * have been destroyed. The watch is NULL if the driver cannot tell, and NULL counts as a graph that
 * has ended. */
typedef struct mtp_graph_watch mtp_graph_watch;
mtp_graph_watch *mtp_python_watch_graph(void *stream);
/* Returns whether the graph has been destroyed, and if so frees the watch. */
bool mtp_python_graph_has_ended(mtp_graph_watch *watch);

#ifdef __cplusplus
}
#endif
#endif
