#include "base/frame.h"

#include "base/atomic.h"

#include <dlfcn.h>
#include <unwind.h>

/* libgcc's unwinder, which is loaded on demand. Linking with it would make every process that uses
 * the drop-in malloc load it. */
static _Atomic(__typeof__(_Unwind_Backtrace) *) walk_stack;
static _Atomic(__typeof__(_Unwind_GetIP) *) return_address_of;
static _Atomic(__typeof__(_Unwind_GetCFA) *) address_of;

void mtp_frames_prepare(void)
{
#ifdef MTP_LINKS_UNWINDER
    atomic_store(&return_address_of, _Unwind_GetIP);
    atomic_store(&address_of, _Unwind_GetCFA);
    atomic_store(&walk_stack, _Unwind_Backtrace);
#else
    void *library = atomic_load(&walk_stack) ? NULL : dlopen("libgcc_s.so.1", RTLD_NOW);
    if (!library)
        return;
    atomic_store(&return_address_of, dlsym(library, "_Unwind_GetIP"));
    atomic_store(&address_of, dlsym(library, "_Unwind_GetCFA"));
    atomic_store(&walk_stack, dlsym(library, "_Unwind_Backtrace"));
#endif
}

struct search {
    struct mtp_frame wanted;
    bool is_gone;
};

/* Stacks grow downwards, so the walk goes to ever higher addresses. The wanted frame is gone if the
 * walk passes its address without having met it. */
static _Unwind_Reason_Code visit(struct _Unwind_Context *frame, void *context)
{
    struct search *search = context;
    if (atomic_load(&return_address_of)(frame) == search->wanted.return_address)
        return _URC_NORMAL_STOP;
    search->is_gone = atomic_load(&address_of)(frame) > search->wanted.address;
    return search->is_gone ? _URC_NORMAL_STOP : _URC_NO_REASON;
}

/* The walk stops early at code without unwind tables. The frame then counts as possibly live. */
bool mtp_frame_may_be_live(struct mtp_frame frame)
{
    struct search search = {frame, !frame.address || MTP_THIS_FRAME().address >= frame.address};
    if (!search.is_gone && atomic_load(&walk_stack))
        atomic_load (&walk_stack)(visit, &search);
    return !search.is_gone;
}
