#include "base/process.h"

#include "base/os.h"

#include <unistd.h>

/* The mark is kept here until the wipe-on-fork page has been mapped. If that mapping fails, only
 * the fork handler can detect a child. */
static _Atomic uint64_t static_mark;
_Atomic(_Atomic uint64_t *) mtp_process_mark = &static_mark;

static _Atomic uint32_t generation;

/* Sets the mark to `busy` and returns true, or waits for the thread that did so and returns false
 * once the process is ready. */
static bool lock_mark(uint64_t busy)
{
    for (unsigned round = 0;; mtp_os_back_off(&round)) {
        /* Both pair with the stores in mtp_process_get_ready(). */
        _Atomic uint64_t *mark = load_acquire(&mtp_process_mark);
        uint64_t seen = load_acquire(mark);
        if (seen == busy + MTP_PROCESS_IS_READY)
            return false;
        if (seen != busy && compare_swap(mark, &seen, busy))
            return true;
    }
}

void mtp_process_get_ready(void (*prepare)(void), void (*recover)(void))
{
    const uint64_t busy = (uint64_t)getpid() * 2;
    /* The page is mapped before the mark is locked, because a tracing tool's mmap() may call malloc
     * and so re-enter this function. */
    _Atomic uint64_t *page =
        load_relaxed(&generation) ? NULL : mtp_os_map_wiped_on_fork(sizeof *page);
    if (!lock_mark(busy)) {
        if (page)
            mtp_os_unmap((void *)page, sizeof *page);
        return;
    }
    bool is_child = add_relaxed(&generation, 1) > 0;
    (is_child ? recover : prepare)();
    if (page && !is_child) {
        store_relaxed(page, busy);
        store_release(&mtp_process_mark, page);
    }
    store_release(load_relaxed(&mtp_process_mark), busy + MTP_PROCESS_IS_READY);
}

uint32_t mtp_process_generation(void)
{
    return load_relaxed(&generation);
}

bool mtp_process_owns_its_memory(void)
{
    /* Pairs with the store of the page in mtp_process_get_ready(). */
    return load_relaxed(load_acquire(&mtp_process_mark)) / 2 == (uint64_t)getpid();
}
