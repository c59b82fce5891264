/* Turns a trace into events that can be played without any look-up. A block's id becomes a slot in
 * an array, and the name of a thread or a stream becomes a small number. Slots and numbers are
 * reused, so the memory needed depends only on what is live at one time. */
#ifndef TOOL_TRACE_READER_H
#define TOOL_TRACE_READER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The numbers of threads and streams count from 1, and 0 means none. A trace does not say when a
 * thread or a stream ends. So when all numbers are taken, a new name gets the least recently used.
 */
enum {
    MOST_NAMES = 256
};

struct event {
    uint64_t line;
    size_t size; /* is set for a free too */
    uint32_t slot;
    uint16_t thread;
    uint16_t stream;
    bool is_free;
    bool new_thread; /* the number now stands for another thread */
    bool new_stream;
};

struct trace_reader;

/* With `one_stream`, events that name no stream get stream 0. The descriptor stays open. */
struct trace_reader *trace_reader_open(int descriptor, bool one_stream);
void trace_reader_close(struct trace_reader *reader);

/* Reads up to `most` events. It returns fewer only at the end of the trace, or if the line after
 * them is malformed. */
size_t trace_reader_read(struct trace_reader *reader, struct event *events, size_t most);

/* Describes the malformed line, as in "line 7: ...", or returns NULL. */
const char *trace_reader_problem(const struct trace_reader *reader);

/* Returns a number that is greater than the slot of every event so far. */
size_t trace_reader_slots(const struct trace_reader *reader);

#endif
