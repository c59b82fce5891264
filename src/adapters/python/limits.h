/* PyTorch and CuPy share a pool, but each framework's limit applies only to its own blocks. CuPy's
 * limit is checked against a count of its arrays' bytes. PyTorch's limit is enforced as the pool's
 * limit, which is raised by a share for CuPy's arrays. */
#ifndef MTP_PYTHON_LIMITS_H
#define MTP_PYTHON_LIMITS_H

#include "adapters/python/shared.h"

#include <stdatomic.h>

/* The first two members must match _Account in mtpool/cupy.py. */
struct mtp_array_account {
    atomic_size_t used;
    atomic_size_t limit;     /* 0 for none */
    atomic_size_t share;     /* what has been added to PyTorch's limit */
    atomic_bool needs_share; /* whether PyTorch has set a limit */
};

struct mtp_array_account *mtp_python_array_account(int device);

/* Raises the pool's limit if CuPy's share has grown. Call this after adding an array to `used` and
 * before allocating it. It may wait for another thread. */
void mtp_python_make_room_for_arrays(int device);

#endif
