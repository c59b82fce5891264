/* Threads push events on one lock-free stack, and the order of the pushes is the order of the
 * trace. A block's address is its id. Since an allocation is pushed before anyone can free the
 * block, and a free before anyone can get the address again, that order replays.
 *
 * Whoever uses up a page of events takes the whole stack and writes it out, unless another
 * thread is doing so. A writer that stalls holds nobody up: events gather in further pages. */
#include "record/trace.h"

#include "base/error.h"
#include "record/trace_file.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum {
    SMALLEST_PAGE = 4096,
    PAGE_EVENTS = 2047, /* less than SMALLEST_PAGE: see `cursor` */
    CROWDED_PAGES = 64,
    NAP_NANOSECONDS = 100 * 1000,
    LONGEST_LINE = 96,
    TEXT_SIZE = 32 * 1024
};

struct event {
    struct event *next;
    struct event_page *page;
    uint64_t id;
    uint64_t size;
    uint64_t stream;
    uint32_t thread;
    char kind; /* 'a' or 'f' */
};

struct event_page {
    size_t written; /* the writer's; it unmaps the page after the last event */
    struct event events[PAGE_EVENTS];
};

struct mtp_trace {
    _Atomic uintptr_t cursor;       /* the open page's address plus its count of used events */
    _Atomic(struct event *) newest; /* the stack */
    atomic_size_t pages;
    _Atomic uint32_t writer; /* the number of the thread that is writing, or 0 */
    atomic_bool stopped;
    atomic_bool exiting;

    /* The writer's. */
    struct mtp_trace_file file;
    size_t text_length;
    char text[TEXT_SIZE];
};

static uint32_t this_thread(void)
{
    static _Atomic uint32_t threads_seen;
    static _Thread_local uint32_t number __attribute__((tls_model("initial-exec")));
    while (number == 0)
        number = atomic_fetch_add_explicit(&threads_seen, 1, memory_order_relaxed) + 1;
    return number;
}

/* What system calls must not disturb in the thread that makes them. */
struct caller_state {
    int error;
    int cancellation;
};

static struct caller_state shield_caller(void)
{
    struct caller_state caller = {.error = errno};
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &caller.cancellation);
    return caller;
}

static void restore_caller(struct caller_state caller)
{
    pthread_setcancelstate(caller.cancellation, NULL);
    errno = caller.error;
}

static void *map_zeroed(size_t size)
{
    int error = errno;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    errno = error;
    return memory == MAP_FAILED ? NULL : memory;
}

static void nap(void)
{
    struct caller_state caller = shield_caller();
    nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
    restore_caller(caller);
}

/* ---- Writing ---- */

static char *put_field(char *out, const char *prefix, uint64_t number)
{
    char digits[20];
    size_t count = 0;
    do
        digits[count++] = (char)('0' + number % 10);
    while ((number /= 10) != 0);
    out = stpcpy(out, prefix);
    while (count > 0)
        *out++ = digits[--count];
    return out;
}

static size_t format_line(char line[LONGEST_LINE], const struct event *event)
{
    char *out = put_field(line, event->kind == 'a' ? "a " : "f ", event->id);
    if (event->kind == 'a')
        out = put_field(out, " ", event->size);
    out = put_field(out, " t=", event->thread);
    if (event->stream != 0)
        out = put_field(out, " s=", event->stream);
    *out++ = '\n';
    return (size_t)(out - line);
}

static void flush_text(struct mtp_trace *trace)
{
    if (trace->text_length && !mtp_trace_file_append(&trace->file, trace->text, trace->text_length))
        atomic_store_explicit(&trace->stopped, true, memory_order_relaxed);
    trace->text_length = 0;
}

/* The end of the process can cut another thread's write short, but only between two pages of the
 * file. So from then on a blank line takes up the room in which a line would span two. */
static void keep_within_page(struct mtp_trace *trace, size_t line_length)
{
    size_t room = SMALLEST_PAGE - ((size_t)trace->file.length + trace->text_length) % SMALLEST_PAGE;
    if (room >= line_length)
        return;
    memset(trace->text + trace->text_length, ' ', room - 1);
    trace->text_length += room;
    trace->text[trace->text_length - 1] = '\n';
}

static void write_event(struct mtp_trace *trace, const struct event *event, bool may_be_cut)
{
    char line[LONGEST_LINE];
    size_t length = format_line(line, event);
    if (trace->text_length + 2 * length > TEXT_SIZE)
        flush_text(trace);
    if (may_be_cut)
        keep_within_page(trace, length);
    memcpy(trace->text + trace->text_length, line, length);
    trace->text_length += length;
}

static struct event *take_oldest_first(struct mtp_trace *trace)
{
    struct event *oldest = NULL;
    struct event *event = atomic_exchange(&trace->newest, NULL);
    while (event) {
        struct event *older = event->next;
        event->next = oldest;
        oldest = event;
        event = older;
    }
    return oldest;
}

static void retire_event(struct mtp_trace *trace, struct event *event)
{
    struct event_page *page = event->page;
    if (++page->written == PAGE_EVENTS) {
        munmap(page, sizeof *page);
        atomic_fetch_sub_explicit(&trace->pages, 1, memory_order_relaxed);
    }
}

/* False if another thread is writing. */
static bool try_write_out(struct mtp_trace *trace, bool may_be_cut)
{
    uint32_t writer = 0;
    /* Acquire: pairs with the last writer's release below. */
    if (!atomic_compare_exchange_strong_explicit(&trace->writer, &writer, this_thread(),
                                                 memory_order_acquire, memory_order_relaxed))
        return writer == this_thread(); /* a signal handler cannot wait for its own thread */

    struct caller_state caller = shield_caller();
    for (struct event *event = take_oldest_first(trace), *next; event; event = next) {
        next = event->next;
        write_event(trace, event, may_be_cut);
        retire_event(trace, event);
    }
    flush_text(trace);
    atomic_store_explicit(&trace->writer, 0, memory_order_release);
    restore_caller(caller);
    return true;
}

static void write_out(struct mtp_trace *trace, bool may_be_cut)
{
    while (!try_write_out(trace, may_be_cut))
        nap();
}

/* ---- Recording ---- */

static size_t events_used(uintptr_t cursor)
{
    return cursor % SMALLEST_PAGE;
}

static struct event_page *page_at(uintptr_t cursor)
{
    return (struct event_page *)(cursor -
                                 events_used(cursor)); /* NOLINT(performance-no-int-to-ptr) */
}

/* The cursor says all there is to know, so it does no harm if a value of it comes back. Returns
 * the cursor as it was before, or 0 if the kernel has no memory. */
static uintptr_t take_event(struct mtp_trace *trace)
{
    uintptr_t cursor = atomic_load(&trace->cursor);
    for (;;) {
        if (events_used(cursor) < PAGE_EVENTS) {
            if (atomic_compare_exchange_weak(&trace->cursor, &cursor, cursor + 1))
                return cursor;
            continue;
        }
        struct event_page *fresh = map_zeroed(sizeof *fresh);
        if (!fresh)
            return 0;
        if (atomic_compare_exchange_strong(&trace->cursor, &cursor, (uintptr_t)fresh + 1)) {
            atomic_fetch_add_explicit(&trace->pages, 1, memory_order_relaxed);
            return (uintptr_t)fresh;
        }
        munmap(fresh, sizeof *fresh);
    }
}

static void record(struct mtp_trace *trace, struct event what)
{
    if (atomic_load_explicit(&trace->stopped, memory_order_relaxed))
        return;
    uintptr_t cursor = take_event(trace);
    if (!cursor) {
        /* A trace with a gap would not replay. */
        atomic_store_explicit(&trace->stopped, true, memory_order_relaxed);
        return;
    }
    struct event *event = &page_at(cursor)->events[events_used(cursor)];
    *event = what;
    event->page = page_at(cursor);
    event->thread = this_thread();

    /* Sequentially consistent, like mtp_trace_finish(): it takes this event, or we see its flag. */
    struct event *older = atomic_load_explicit(&trace->newest, memory_order_relaxed);
    do
        event->next = older;
    while (!atomic_compare_exchange_weak(&trace->newest, &older, event));

    if (atomic_load(&trace->exiting))
        write_out(trace, true);
    else if (events_used(cursor) == PAGE_EVENTS - 1)
        try_write_out(trace, false);
    else if (atomic_load_explicit(&trace->pages, memory_order_relaxed) > CROWDED_PAGES &&
             !try_write_out(trace, false))
        nap(); /* the file is slower than the program */
}

void mtp_trace_alloc(struct mtp_trace *trace, const void *block, size_t size, uint64_t stream)
{
    record(trace,
           (struct event){.kind = 'a', .id = (uintptr_t)block, .size = size, .stream = stream});
}

void mtp_trace_free(struct mtp_trace *trace, const void *block, uint64_t stream)
{
    record(trace, (struct event){.kind = 'f', .id = (uintptr_t)block, .stream = stream});
}

/* ---- A trace's life ---- */

mtpool_status mtp_trace_open(const char *path, struct mtp_trace **trace)
{
    static const char heading[] = "# mtpool trace, version 1\n";

    struct mtp_trace *opened = map_zeroed(sizeof *opened);
    if (!opened)
        return mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "no host memory for the trace");
    atomic_init(&opened->cursor, PAGE_EVENTS); /* as if a page had just filled */

    struct caller_state caller = shield_caller();
    mtpool_status status = mtp_trace_file_open(&opened->file, path);
    if (status == MTPOOL_OK) {
        atomic_init(&opened->stopped,
                    !mtp_trace_file_append(&opened->file, heading, sizeof heading - 1));
        *trace = opened;
    } else {
        munmap(opened, sizeof *opened);
    }
    restore_caller(caller);
    return status;
}

void mtp_trace_close(struct mtp_trace *trace)
{
    struct caller_state caller = shield_caller();
    write_out(trace, false);
    mtp_trace_file_close(&trace->file);
    uintptr_t cursor = atomic_load(&trace->cursor);
    if (events_used(cursor) < PAGE_EVENTS)
        munmap(page_at(cursor), sizeof(struct event_page));
    munmap(trace, sizeof *trace);
    restore_caller(caller);
}

void mtp_trace_finish(struct mtp_trace *trace)
{
    atomic_store(&trace->exiting, true);
    write_out(trace, false);
}

void mtp_trace_forget(struct mtp_trace *trace)
{
    struct caller_state caller = shield_caller();
    atomic_store(&trace->stopped, true);
    /* Threads that vanished in the fork may have been anywhere, so their events are abandoned. */
    atomic_store(&trace->newest, NULL);
    atomic_store(&trace->writer, 0);
    mtp_trace_file_disown(&trace->file);
    restore_caller(caller);
}
