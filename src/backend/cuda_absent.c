/* Stands in for cuda.c in a build without the CUDA Toolkit. The names of the CUDA places are still
 * recognized, and opening one fails with an explanation. */
#include "backend/vendors.h"
#include "base/error.h"

static mtpool_status refuse(int *number)
{
    *number = 0;
    return mtp_note_cause(MTPOOL_UNAVAILABLE,
                          "no CUDA device: libmtpool was built without the CUDA Toolkit; "
                          "configure it with --with-cuda=DIR");
}

static mtpool_status refuse_open(int device, const struct mtp_place_options *options,
                                 struct mtp_place *place)
{
    (void)options;
    (void)place;
    return refuse(&device);
}

const struct mtp_place_kind mtp_cuda_kind = {
    .name = "cuda",
    .count_devices = refuse,
    .current_device = refuse,
    .open = refuse_open,
};

const struct mtp_place_kind mtp_cuda_pinned_kind = {
    .name = "cuda-pinned",
    .open = refuse_open,
};
