/* Each framework's limit is for its own blocks, though they share a pool. CuPy's is a count of its
 * arrays. PyTorch's is the pool's limit, which is raised by a share for those arrays. */
#ifndef MTP_PYTHON_LIMITS_H
#define MTP_PYTHON_LIMITS_H

#include "adapters/python/shared.h"

#include <stdatomic.h>

/* mtpool/cupy.py knows the layout of the first two. */
struct mtp_array_account {
    atomic_size_t used;
    atomic_size_t limit; /* 0 for none */
    atomic_size_t share; /* what has been added to PyTorch's limit */
    atomic_bool needs_share;
};

struct mtp_array_account *mtp_python_array_account(int device);

/* For before an array is allocated, once `used` counts it. It may wait for another thread. */
void mtp_python_make_room_for_arrays(int device);

#endif
