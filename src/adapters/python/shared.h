/* What the PyTorch and CuPy adapters share: one pool for each device, and the few questions that
 * they put to the CUDA driver. Any thread may call these, with or without Python's lock. */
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

/* `all` is for the pools that are yet to be made, and `changed` for those that exist. */
mtpool_status mtp_python_set_options(const char *all, const char *changed);
/* Makes the pool at first use, which starts the device. NULL leaves the cause as the last error. */
mtpool *mtp_python_pool(int device);

/* Streams that are never destroyed, such as PyTorch's own, can be attached by name. Both frameworks
 * then get the same attachment, and so reuse each other's blocks. */
void mtp_python_note_lasting_stream(void *stream);
bool mtp_python_stream_lasts(void *stream);

/* ---- limits.c; the device's pool has been made ---- */

/* Sets PyTorch's limit, which leaves CuPy's arrays out. One that the live blocks are over stops
 * growth, until a refit finds that they are under it. */
mtpool_status mtp_python_limit_tensors(int device, size_t bytes);
/* The same, or else the pool's `limit` option. */
size_t mtp_python_tensor_limit(int device);
/* For after a trim: takes back the room that CuPy no longer uses. */
mtpool_status mtp_python_refit_limit(int device);

/* ---- driver.c ---- */

/* Of the thread's context; -1 if it has none. Unlike cudaGetDevice(), it takes no lock. */
int mtp_python_current_device(void);
/* The id of the graph capture that involves a stream, whoever began it; 0 for none. */
uint64_t mtp_python_capture_id(void *stream);

/* Tells when the graph that a stream is capturing has been destroyed, with every executable made
 * from it. NULL, for a driver that cannot tell, stands for a graph that has ended. */
typedef struct mtp_graph_watch mtp_graph_watch;
mtp_graph_watch *mtp_python_watch_graph(void *stream);
/* If it is true, the watch has been freed. */
bool mtp_python_graph_has_ended(mtp_graph_watch *watch);

#ifdef __cplusplus
}
#endif
#endif
