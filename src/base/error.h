/* The calling thread's latest failure.
 *
 * A public call that succeeds must leave that failure alone, even if a step failed on the way. So
 * lower parts only note a cause, and the public call that gives up turns it into the failure. */
#ifndef MTP_BASE_ERROR_H
#define MTP_BASE_ERROR_H

#include <mtpool/mtpool.h>

struct mtpool_account;

enum {
    MTP_CAUSE_SIZE = 384,
    MTP_MESSAGE_SIZE = 1024
};

/* Sets mtpool_last_status() and mtpool_last_error(), forgets the cause, and returns `status`. */
__attribute__((cold, format(printf, 2, 3))) mtpool_status mtp_fail(mtpool_status status,
                                                                   const char *format, ...);

/* Marks the latest failure as a refusal by this account's limit. The next failure clears that. */
void mtp_blame_account(struct mtpool_account *account);

/* Notes why a step failed, such as "cuMemAlloc: CUDA_ERROR_OUT_OF_MEMORY", and returns `status`. */
__attribute__((cold, format(printf, 2, 3))) mtpool_status mtp_note_cause(mtpool_status status,
                                                                         const char *format, ...);

/* The noted cause, or "" for none. */
const char *mtp_cause(void);
void mtp_forget_cause(void);

/* The program's back ends and hooks may return any number. This turns one that is not a valid
 * status into MTPOOL_DRIVER_ERROR. */
static inline mtpool_status mtp_valid_status(mtpool_status status)
{
    return (unsigned)status <= MTPOOL_NOT_READY ? status : MTPOOL_DRIVER_ERROR;
}

/* For around a back end, whose own calls to other pools may fail. */
struct mtp_last_error {
    mtpool_status status;
    struct mtpool_account *refusing_account;
    char message[MTP_MESSAGE_SIZE];
};

void mtp_save_last_error(struct mtp_last_error *saved);
void mtp_restore_last_error(const struct mtp_last_error *saved);

/* For going on past a failure, when later calls would wipe its cause. All zeroes is none. */
struct mtp_first_failure {
    mtpool_status status;
    char cause[MTP_CAUSE_SIZE];
};

/* Takes the noted cause too. MTPOOL_OK changes nothing. */
void mtp_keep_first_failure(struct mtp_first_failure *failure, mtpool_status status);
/* Notes its cause again, and returns its status. */
mtpool_status mtp_recall_failure(const struct mtp_first_failure *failure);

#endif
