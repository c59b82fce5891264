/* The callback is not called again from within itself, and it may leave by longjmp(), an exception
 * or cancellation. A flag that it is running would survive those. So the thread notes where on its
 * stack the callback runs, and looks whether that frame is still there. */
#include "supply/pressure.h"

#include "base/frame.h"
#include "supply/state.h"

enum {
    MOST_CALLS = 16 /* mtpool.h promises this */
};

static MTP_THREAD_LOCAL struct mtp_frame running;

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
    running = MTP_THIS_FRAME();
    bool tries_again = function(context, pressure) != 0;
    running = (struct mtp_frame){0};
    return tries_again;
}

static bool ask(mtpool *pool, size_t size, mtpool_status cause, unsigned attempt)
{
    struct mtp_pressure_callback *callback = &mtp_supply_of(pool)->pressure;
    mtp_lock_until(&callback->lock, MTP_NEVER);
    mtpool_pressure_fn *function = callback->function;
    void *context = callback->context;
    mtp_unlock(&callback->lock);
    const mtpool_pressure pressure = {sizeof pressure, pool, size, cause, attempt};
    return function && !mtp_frame_may_be_live(running) && run(function, context, &pressure);
}

/* A private pool's chunks are blocks of its parent, so freeing there may help too. */
bool mtp_report_pressure(const struct mtp_request *request, mtpool_status cause, unsigned attempt)
{
    if (request->flags || attempt == MOST_CALLS || cause == MTPOOL_DRIVER_ERROR)
        return false;
    for (mtpool *pool = request->pool; pool; pool = pool->lender)
        if (ask(pool, request->asked, cause, attempt))
            return true;
    return false;
}
