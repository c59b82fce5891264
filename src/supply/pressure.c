/* The callback must not be called again from inside itself. A simple flag cannot enforce that,
 * because it would stay set if the callback left by longjmp(), an exception or cancellation. So the
 * thread records the stack frame that calls the callback, and checks whether that frame still
 * exists. */
#include "supply/pressure.h"

#include "base/assert.h"
#include "base/frame.h"
#include "supply/state.h"

enum {
    MOST_CALLS = 16 /* mtpool.h promises this */
};

static MTP_THREAD_LOCAL struct mtp_frame callback_frame;

void mtp_set_pressure_callback(mtpool *pool, mtpool_pressure_fn *function, void *context)
{
    struct mtp_pressure_callback *callback = &mtp_supply_of(pool)->pressure;
    mtp_frames_prepare();
    mtp_lock_until(&callback->lock, MTP_NEVER);
    callback->function = function;
    callback->context = context;
    mtp_unlock(&callback->lock);
}

static MTP_NOINLINE bool run(mtpool_pressure_fn *function, void *context,
                             const mtpool_pressure *pressure)
{
    callback_frame = MTP_THIS_FRAME();
    bool tries_again = function(context, pressure) != 0;
    callback_frame = (struct mtp_frame){0};
    return tries_again;
}

static bool call_if_set(mtpool *pool, size_t size, mtpool_status cause, unsigned attempt)
{
    struct mtp_pressure_callback *callback = &mtp_supply_of(pool)->pressure;
    mtp_lock_until(&callback->lock, MTP_NEVER);
    mtpool_pressure_fn *function = callback->function;
    void *context = callback->context;
    mtp_unlock(&callback->lock);
    const mtpool_pressure pressure = {sizeof pressure, pool, size, cause, attempt};
    return function && !mtp_frame_may_be_live(callback_frame) && run(function, context, &pressure);
}

/* A private pool gets its memory from its parent, so the parent's callback may help too. */
bool mtp_report_pressure(const struct mtp_request *request, mtpool_status cause, unsigned attempt)
{
    MTP_ASSERT(attempt <= MOST_CALLS);
    if (request->flags || attempt == MOST_CALLS || cause == MTPOOL_DRIVER_ERROR)
        return false;
    for (mtpool *pool = request->pool; pool; pool = pool->lender)
        if (call_if_set(pool, request->asked, cause, attempt))
            return true;
    return false;
}
