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

/* ---- driver.c ---- */

/* Of the thread's context; -1 if it has none. Unlike cudaGetDevice(), it takes no lock. */
int mtp_python_current_device(void);
/* The id of the graph capture that involves a stream, whoever began it; 0 for none. */
uint64_t mtp_python_capture_id(void *stream);

/* Tells when the graph that a stream is capturing has been destroyed, with every executable made
 * from it. NULL, for a driver that cannot tell, stands for a graph that has ended. */
typedef struct mtp_graph_watch mtp_graph_watch;
mtp_graph_watch *mtp_python_watch_graph(void *stream);
/* The first time that it is true, it frees the watch and sets `*watch` to NULL. */
bool mtp_python_graph_has_ended(mtp_graph_watch **watch);

#ifdef __cplusplus
}
#endif
#endif
