#include "base/error.h"

#include "base/meta.h"
#include "base/os.h"

#include <mtpool/resource.h>

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* These buffers are too large for initial-exec TLS, so a thread allocates them at its first
 * failure. */
struct texts {
    char message[MTP_MESSAGE_SIZE];
    char cause[MTP_CAUSE_SIZE];
};

static MTP_THREAD_LOCAL struct texts *own_texts;
static MTP_THREAD_LOCAL mtpool_status last_status;
static MTP_THREAD_LOCAL mtpool_account *refusing_account;

static void drop_texts(void *texts)
{
    own_texts = NULL;
    mtp_meta_free(&mtp_process_meta, texts, sizeof(struct texts));
}

static struct texts *get_texts(void)
{
    if (own_texts)
        return own_texts;
    /* `own_texts` is set first, because registering the destructor may call calloc, which may fail
     * and come back here. */
    own_texts = mtp_meta_try_alloc(&mtp_process_meta, sizeof *own_texts, true);
    static mtp_exit_key key;
    if (own_texts)
        mtp_os_at_thread_exit(&key, drop_texts, own_texts);
    return own_texts;
}

/* Formats into a temporary buffer first, because the arguments may point into `text`. */
__attribute__((format(printf, 3, 0))) static void format_into(char *text, size_t size,
                                                              const char *format, va_list arguments)
{
    char buffer[MTP_MESSAGE_SIZE];
    vsnprintf(buffer, size, format, arguments);
    memcpy(text, buffer, strlen(buffer) + 1);
}

mtpool_status mtp_fail(mtpool_status status, const char *format, ...)
{
    struct texts *texts = get_texts();
    last_status = status;
    refusing_account = NULL;
    if (texts) {
        va_list arguments;
        va_start(arguments, format);
        format_into(texts->message, sizeof texts->message, format, arguments);
        va_end(arguments);
    }
    mtp_forget_cause();
    return status;
}

void mtp_blame_account(mtpool_account *account)
{
    refusing_account = account;
}

mtpool_status mtp_note_cause(mtpool_status status, const char *format, ...)
{
    struct texts *texts = get_texts();
    if (texts) {
        va_list arguments;
        va_start(arguments, format);
        format_into(texts->cause, sizeof texts->cause, format, arguments);
        va_end(arguments);
    }
    return status;
}

const char *mtp_cause(void)
{
    return own_texts ? own_texts->cause : "";
}

void mtp_forget_cause(void)
{
    if (own_texts)
        own_texts->cause[0] = '\0';
}

void mtp_save_last_error(struct mtp_last_error *saved)
{
    const char *message = own_texts ? own_texts->message : "";
    saved->status = last_status;
    saved->refusing_account = refusing_account;
    memcpy(saved->message, message, strlen(message) + 1);
}

void mtp_restore_last_error(const struct mtp_last_error *saved)
{
    last_status = saved->status;
    refusing_account = saved->refusing_account;
    if (own_texts)
        memcpy(own_texts->message, saved->message, strlen(saved->message) + 1);
}

void mtp_keep_first_failure(struct mtp_first_failure *failure, mtpool_status status)
{
    if (status == MTPOOL_OK || failure->status != MTPOOL_OK)
        return;
    failure->status = status;
    snprintf(failure->cause, sizeof failure->cause, "%s", mtp_cause());
}

mtpool_status mtp_recall_failure(const struct mtp_first_failure *failure)
{
    return failure->status == MTPOOL_OK ? MTPOOL_OK
                                        : mtp_note_cause(failure->status, "%s", failure->cause);
}

mtpool_status mtpool_last_status(void)
{
    return last_status;
}

mtpool_account *mtpool_last_refusing_account(void)
{
    return refusing_account;
}

const char *mtpool_last_error(void)
{
    if (last_status == MTPOOL_OK)
        return "";
    return own_texts && own_texts->message[0] ? own_texts->message
                                              : mtpool_status_name(last_status);
}

const char *mtpool_status_name(mtpool_status status)
{
    static const char *const names[] = {
        [MTPOOL_OK] = "MTPOOL_OK",
        [MTPOOL_INVALID_ARGUMENT] = "MTPOOL_INVALID_ARGUMENT",
        [MTPOOL_OUT_OF_MEMORY] = "MTPOOL_OUT_OF_MEMORY",
        [MTPOOL_LIMIT_EXCEEDED] = "MTPOOL_LIMIT_EXCEEDED",
        [MTPOOL_BAD_POINTER] = "MTPOOL_BAD_POINTER",
        [MTPOOL_UNAVAILABLE] = "MTPOOL_UNAVAILABLE",
        [MTPOOL_DRIVER_ERROR] = "MTPOOL_DRIVER_ERROR",
        [MTPOOL_NOT_READY] = "MTPOOL_NOT_READY",
    };
    return (unsigned)status < countof(names) ? names[status] : "unknown status";
}
