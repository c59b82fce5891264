/* The drop-in malloc's pthread_create(). It counts each of the program's threads from the moment of
 * its creation. It also starts the background thread, which is safe here, unlike in malloc(),
 * because the caller is creating a thread anyway. */
#include "api/private.h"
#include "api/process.h"
#include "base/daemon.h"
#include "supply/background.h"
#include "supply/decay.h"

#include <errno.h>

struct start {
    void *(*run)(void *);
    void *argument;
};

/* Registers the new thread, so that its exit is noticed even if it never allocates. Registering
 * counts the thread, which replaces the provisional count that its creator added. */
static void *register_and_run(void *record)
{
    struct start start = *(struct start *)record;
    mtp_meta_free(&mtp_process_meta, record, sizeof start);
    mtp_thread_register();
    mtp_threads_adjust_count(-1);
    return start.run(start.argument);
}

int mtpool_private_create_thread(mtp_thread_creator *create, pthread_t *thread,
                                 const pthread_attr_t *attributes, void *(*run)(void *),
                                 void *argument)
{
    if (mtp_is_starting_daemon())
        return create(thread, attributes, run, argument);
    mtp_notice_fork();
    struct start *start = mtp_meta_alloc(&mtp_process_meta, sizeof *start);
    if (!start)
        return create(thread, attributes, run, argument);
    *start = (struct start){run, argument};
    mtp_thread_register();
    mtp_threads_adjust_count(1);
    int error = create(thread, attributes, register_and_run, start);
    /* If the limit on threads has been reached, end the background thread to make room. */
    if (error == EAGAIN && mtp_background_end())
        error = create(thread, attributes, register_and_run, start);
    if (error) {
        mtp_threads_adjust_count(-1);
        mtp_meta_free(&mtp_process_meta, start, sizeof *start);
    }
    mtp_decay_update_thread();
    return error;
}

void mtpool_private_await_own_threads(void)
{
    mtp_notice_fork();
    if (mtp_process_owns_its_memory())
        mtp_background_stop_lingering();
}

bool mtpool_private_decays_in_background(mtpool *pool)
{
    mtp_notice_fork();
    return mtp_decay_is_in_background(pool);
}
