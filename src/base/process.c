#include "base/process.h"

#include "base/os.h"

#include <unistd.h>

/* Until there is a page. If there never is, only the fork handler notices a child. */
static _Atomic uint64_t static_mark;
_Atomic(_Atomic uint64_t *) mtp_process_mark = &static_mark;

static _Atomic uint32_t generation;

/* False once another thread has done the work. */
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
    /* Before the mark says busy, since a tracer's mmap() may allocate and so come back here. */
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
