/* Threads push events onto one lock-free stack, which one thread at a time empties. The order of
 * the pushes is the order of the trace. A block's id is its address. An allocation is pushed before
 * any thread can free the block, and a free is pushed before any thread can get the address again,
 * so the trace can be replayed in that order.
 *
 * Events are allocated from pages, each a mapping with room for PAGE_EVENTS of them. The thread
 * that takes the last event of a page becomes the writer, unless there already is one: it empties
 * the stack and writes the events out. If the writer stalls, the other threads' events accumulate
 * in further pages. Beyond MAX_UNWRITTEN_PAGES those threads nap after each event, and once exit
 * has begun they wait for the writer.
 *
 * Each event becomes one line of text, in the format of docs/inspecting.md. format_line() writes
 * it and tool/trace_line.c parses it, so a new kind of event needs a change to both. The parser
 * refuses unknown kinds, and versions later than its own in the heading that mtp_trace_open()
 * writes. */
#include "record/trace.h"

#include "base/assert.h"
#include "base/error.h"
#include "base/os.h"
#include "base/stack.h"
#include "record/trace_file.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>

enum {
    PAGE_EVENTS = 2047, /* must be less than MTP_SMALLEST_PAGE: see `cursor` */
    MAX_UNWRITTEN_PAGES = 64,
    NAP_NANOSECONDS = 100 * 1000,
    LONGEST_LINE = 96,
    TEXT_SIZE = 32 * 1024
};

struct event {
    struct mtp_link link;
    struct event_page *page;
    uint64_t id;
    uint64_t size;
    uint64_t stream;
    uint32_t thread;
    char kind; /* 'a' for an allocation, 'f' for a free */
};

struct event_page {
    /* The number of events that have been written out. Only the writer uses it, and unmaps the page
     * after the last. */
    size_t written;
    struct event events[PAGE_EVENTS];
};

struct mtp_trace {
    /* The address of the current page, plus the number of its events that have been taken. The
     * address is a multiple of MTP_SMALLEST_PAGE, so the number fits in its low bits. */
    _Atomic uintptr_t cursor;
    struct mtp_mpsc_stack events;
    atomic_size_t pages;
    _Atomic uint32_t writer; /* the number of the thread that is writing, or 0 */
    atomic_bool stopped;
    atomic_bool exiting;

    /* Only the current writer uses these. */
    struct mtp_trace_file file;
    size_t text_length;
    char text[TEXT_SIZE];
};

static uint32_t this_thread(void)
{
    static _Atomic uint32_t threads_seen;
    static MTP_THREAD_LOCAL uint32_t number;
    while (number == 0)
        number = add_relaxed(&threads_seen, 1) + 1;
    return number;
}

/* The errno and cancellation state of the program's thread, which our system calls must not
 * change. */
struct caller_state {
    int error;
    int cancellation;
};

static struct caller_state save_caller(void)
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
    void *memory = mtp_os_map(size);
    errno = error;
    return memory;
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
    MTP_ASSERT(trace->text_length <= TEXT_SIZE);
    if (trace->text_length && !mtp_trace_file_append(&trace->file, trace->text, trace->text_length))
        store_relaxed(&trace->stopped, true);
    trace->text_length = 0;
}

/* When the process ends, the kernel may cut another thread's write short, but only at a page
 * boundary of the file. Once exit has begun, a line that would cross such a boundary is therefore
 * moved past it by a blank line, so that the file never ends in half a line. */
static void keep_within_page(struct mtp_trace *trace, size_t line_length)
{
    size_t room =
        MTP_SMALLEST_PAGE - ((size_t)trace->file.length + trace->text_length) % MTP_SMALLEST_PAGE;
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

static struct mtp_link *take_oldest_first(struct mtp_trace *trace)
{
    struct mtp_link *newest = mtp_mpsc_stack_take_all(&trace->events);
    struct mtp_link *oldest = NULL;
    for (struct mtp_link *link; (link = mtp_list_pop(&newest));)
        mtp_list_push(&oldest, link);
    return oldest;
}

static void release_event(struct mtp_trace *trace, struct event *event)
{
    MTP_ASSERT(event->page->written < PAGE_EVENTS);
    struct event_page *page = event->page;
    if (++page->written == PAGE_EVENTS) {
        mtp_os_unmap(page, sizeof *page);
        sub_relaxed(&trace->pages, 1);
    }
}

/* Writes out all the pushed events. Returns false if another thread is writing. `may_be_cut`
 * means that the process may end during the write: see keep_within_page(). */
static bool try_write_out(struct mtp_trace *trace, bool may_be_cut)
{
    uint32_t writer = 0;
    /* The acquire pairs with the previous writer's release below. */
    if (!atomic_compare_exchange_strong_explicit(&trace->writer, &writer, this_thread(),
                                                 memory_order_acquire, memory_order_relaxed))
        return writer == this_thread(); /* a signal handler cannot wait for its own thread */

    struct caller_state caller = save_caller();
    struct mtp_link *events = take_oldest_first(trace);
    for (struct mtp_link *link; (link = mtp_list_pop(&events));) {
        struct event *event = container_of(link, struct event, link);
        write_event(trace, event, may_be_cut);
        release_event(trace, event);
    }
    flush_text(trace);
    store_release(&trace->writer, 0); /* pairs with the next writer's acquire above */
    restore_caller(caller);
    return true;
}

static void write_out(struct mtp_trace *trace, bool may_be_cut)
{
    while (!try_write_out(trace, may_be_cut))
        mtp_os_nap(NAP_NANOSECONDS);
}

/* ---- Recording ---- */

static size_t events_used(uintptr_t cursor)
{
    return cursor % MTP_SMALLEST_PAGE;
}

static struct event_page *page_at(uintptr_t cursor)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (struct event_page *)(cursor - events_used(cursor));
}

/* Allocates an event. Returns a cursor that points at it, or 0 if the kernel has no memory. ABA is
 * harmless here: the cursor is the whole state, so a value that recurs is still correct. */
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
            add_relaxed(&trace->pages, 1);
            return (uintptr_t)fresh;
        }
        mtp_os_unmap(fresh, sizeof *fresh);
    }
}

static void record(struct mtp_trace *trace, struct event what)
{
    if (load_relaxed(&trace->stopped))
        return;
    uintptr_t cursor = take_event(trace);
    if (!cursor) {
        /* A trace with a missing event could not be replayed, so it ends here. */
        store_relaxed(&trace->stopped, true);
        return;
    }
    struct event *event = &page_at(cursor)->events[events_used(cursor)];
    *event = what;
    event->page = page_at(cursor);
    event->thread = this_thread();

    /* The push and the load after it are sequentially consistent, as are the accesses in
     * mtp_trace_finish(). So either that function takes this event, or this thread sees
     * `exiting`. */
    mtp_mpsc_stack_push(&trace->events, &event->link);

    if (atomic_load(&trace->exiting))
        write_out(trace, true);
    else if (events_used(cursor) == PAGE_EVENTS - 1)
        try_write_out(trace, false);
    else if (load_relaxed(&trace->pages) > MAX_UNWRITTEN_PAGES && !try_write_out(trace, false))
        mtp_os_nap(NAP_NANOSECONDS); /* lets the writer catch up */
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

/* ---- Opening and closing ---- */

mtpool_status mtp_trace_open(const char *path, struct mtp_trace **trace)
{
    static const char heading[] = "# mtpool trace, version 1\n";

    struct mtp_trace *opened = map_zeroed(sizeof *opened);
    if (!opened)
        return mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "no host memory for the trace");
    atomic_init(&opened->cursor, PAGE_EVENTS); /* as if a page had just filled */

    struct caller_state caller = save_caller();
    mtpool_status status = mtp_trace_file_open(&opened->file, path);
    if (status == MTPOOL_OK) {
        atomic_init(&opened->stopped,
                    !mtp_trace_file_append(&opened->file, heading, sizeof heading - 1));
        *trace = opened;
    } else {
        mtp_os_unmap(opened, sizeof *opened);
    }
    restore_caller(caller);
    return status;
}

void mtp_trace_close(struct mtp_trace *trace)
{
    struct caller_state caller = save_caller();
    write_out(trace, false);
    mtp_trace_file_close(&trace->file);
    uintptr_t cursor = atomic_load(&trace->cursor);
    if (events_used(cursor) < PAGE_EVENTS)
        mtp_os_unmap(page_at(cursor), sizeof(struct event_page));
    mtp_os_unmap(trace, sizeof *trace);
    restore_caller(caller);
}

void mtp_trace_finish(struct mtp_trace *trace)
{
    atomic_store(&trace->exiting, true);
    write_out(trace, false);
}

void mtp_trace_forget(struct mtp_trace *trace)
{
    struct caller_state caller = save_caller();
    atomic_store(&trace->stopped, true);
    /* The parent's other threads may have been in the middle of any step, so the pending events are
     * dropped. */
    mtp_mpsc_stack_take_all(&trace->events);
    atomic_store(&trace->writer, 0);
    mtp_trace_file_disown(&trace->file);
    restore_caller(caller);
}
