/* Error reporting: the calling thread's last error, and the cause of a failed step.
 *
 * A public call that succeeds must leave the last error unchanged, even if one of its steps failed.
 * Lower layers therefore only note a cause. The public call that finally gives up passes the cause
 * to mtp_fail(), which sets the last error. */
#ifndef MTP_BASE_ERROR_H
#define MTP_BASE_ERROR_H

#include <mtpool/mtpool.h>

struct mtpool_account;

enum {
    MTP_CAUSE_SIZE =
        320, /* an allocation may have two causes on its stack, which may be a fiber's */
    MTP_MESSAGE_SIZE = 1024
};

/* Sets mtpool_last_status() and mtpool_last_error(), clears the cause, and returns `status`. */
__attribute__((cold, format(printf, 2, 3))) mtpool_status mtp_fail(mtpool_status status,
                                                                   const char *format, ...);

/* Records that the last error was caused by this account's limit. The next mtp_fail() clears
 * that. */
void mtp_blame_account(struct mtpool_account *account);

/* Notes why a step failed, such as "cuMemAlloc: CUDA_ERROR_OUT_OF_MEMORY", and returns `status`. */
__attribute__((cold, format(printf, 2, 3))) mtpool_status mtp_note_cause(mtpool_status status,
                                                                         const char *format, ...);

/* Returns the noted cause, or "" if there is none. */
const char *mtp_cause(void);
void mtp_forget_cause(void);

/* The program's back ends and hooks may return any number. This turns one that is not a valid
 * status into MTPOOL_DRIVER_ERROR. */
static inline mtpool_status mtp_valid_status(mtpool_status status)
{
    return (unsigned)status <= MTPOOL_NOT_READY ? status : MTPOOL_DRIVER_ERROR;
}

/* A copy of the last error. It is saved and restored around a back end that calls another pool,
 * since a failure there would overwrite it. */
struct mtp_last_error {
    mtpool_status status;
    struct mtpool_account *refusing_account;
    char message[MTP_MESSAGE_SIZE];
};

void mtp_save_last_error(struct mtp_last_error *saved);
void mtp_restore_last_error(const struct mtp_last_error *saved);

/* The first failure of a loop that continues after failures, where later calls would overwrite the
 * noted cause. A zeroed struct means that nothing has failed. */
struct mtp_first_failure {
    mtpool_status status;
    char cause[MTP_CAUSE_SIZE];
};

/* Stores `status` and the noted cause, unless `status` is MTPOOL_OK or a failure is already
 * stored. */
void mtp_keep_first_failure(struct mtp_first_failure *failure, mtpool_status status);
/* Notes the stored cause again and returns the stored status, which is MTPOOL_OK if nothing
 * failed. */
mtpool_status mtp_recall_failure(const struct mtp_first_failure *failure);

#endif
