/* Turns a trace into events that can be played with no look-up: a block's id becomes a slot, and a
 * thread's or stream's name a seat. Both are reused, so memory follows the live blocks alone. */
#ifndef TOOL_TRACE_READER_H
#define TOOL_TRACE_READER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Seats count from 1, and 0 means none. A newcomer to a full house gets the seat that has been
 * idle longest: traces do not say when a thread or a stream ends. */
enum {
    SEATS = 256
};

struct event {
    uint64_t line;
    size_t size; /* of a free too */
    uint32_t slot;
    uint16_t thread;
    uint16_t stream;
    bool is_free;
    bool new_thread; /* the seat has changed hands */
    bool new_stream;
};

struct trace_reader;

/* With `one_stream`, events that name no stream get stream 0. The descriptor stays open. */
struct trace_reader *trace_reader_open(int descriptor, bool one_stream);
void trace_reader_close(struct trace_reader *reader);

/* Fewer than `most` means the end of the trace, or a problem after these events. */
size_t trace_reader_read(struct trace_reader *reader, struct event *events, size_t most);

/* "line 7: ...", or NULL. */
const char *trace_reader_problem(const struct trace_reader *reader);

/* Greater than the slot of every event so far. */
size_t trace_reader_slots(const struct trace_reader *reader);

#endif
