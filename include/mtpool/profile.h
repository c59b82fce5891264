/* Heap profiles, which show the call stacks that hold a pool's memory. The option "profile" turns
 * sampling on. */
#ifndef MTPOOL_PROFILE_H
#define MTPOOL_PROFILE_H

#include <mtpool/mtpool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Writes a profile of the live sampled blocks of one pool, or of all pools if `pool` is NULL. The
 * format is text that google-pprof, jeprof and Go's pprof can read. The call fails with
 * MTPOOL_INVALID_ARGUMENT if sampling has never been on. `write` may allocate and free, but must
 * not destroy a pool. */
mtpool_status mtpool_write_profile(mtpool *pool, mtpool_write_fn *write, void *context);

/* Flags for mtpool_write_profile_with(). At most one of the two formats may be given. */
enum {
    MTPOOL_PROFILE_PROTOBUF = 1, /* pprof's binary format, with build ids */
    MTPOOL_PROFILE_JEMALLOC = 2, /* the text that jemalloc's prof.dump writes */
    MTPOOL_PROFILE_PEAK = 4      /* the blocks that were live at each pool's peak */
};

/* Like mtpool_write_profile(), with flags. `write` is called once, with the whole profile. */
mtpool_status mtpool_write_profile_with(mtpool *pool, uint64_t flags, mtpool_write_fn *write,
                                        void *context);

#ifdef __cplusplus
}
#endif
#endif
