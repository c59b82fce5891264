#include "tool/trace_reader.h"

#include "tool/command.h"
#include "tool/id_map.h"
#include "tool/lines.h"
#include "tool/trace_line.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

struct numbering {
    struct id_map by_name;
    struct {
        uint64_t name;
        uint64_t last_line; /* 0 if this number has never been used */
    } numbers[MOST_NAMES + 1];
};

struct slot {
    size_t size;
    uint64_t line;
    uint32_t next_free;
};

struct trace_reader {
    struct lines lines;
    bool one_stream;
    bool ended;
    char *problem;
    struct numbering threads;
    struct numbering streams;

    struct id_map slot_by_id;
    struct slot *slots;
    size_t capacity;
    uint32_t last_slot; /* they count from 1 */
    uint32_t first_free;
};

struct trace_reader *trace_reader_open(int descriptor, bool one_stream)
{
    struct trace_reader *reader = new_array(1, sizeof *reader);
    lines_open(&reader->lines, descriptor);
    reader->one_stream = one_stream;
    return reader;
}

void trace_reader_close(struct trace_reader *reader)
{
    lines_close(&reader->lines);
    id_map_clear(&reader->threads.by_name);
    id_map_clear(&reader->streams.by_name);
    id_map_clear(&reader->slot_by_id);
    free(reader->slots);
    free(reader->problem);
    free(reader);
}

static uint16_t longest_idle(const struct numbering *numbering)
{
    uint16_t idlest = 1;
    for (unsigned number = 2; number <= MOST_NAMES; number++)
        if (numbering->numbers[number].last_line < numbering->numbers[idlest].last_line)
            idlest = (uint16_t)number;
    return idlest;
}

static uint16_t number_of(struct numbering *numbering, uint64_t name, uint64_t line, bool *is_new)
{
    uint16_t number = (uint16_t)id_map_find(&numbering->by_name, name);
    *is_new = number == 0;
    if (*is_new) {
        number = longest_idle(numbering);
        if (numbering->numbers[number].last_line != 0)
            id_map_remove(&numbering->by_name, numbering->numbers[number].name);
        id_map_add(&numbering->by_name, name, number);
        numbering->numbers[number].name = name;
    }
    numbering->numbers[number].last_line = line;
    return number;
}

static uint32_t take_slot(struct trace_reader *reader)
{
    uint32_t slot = reader->first_free;
    if (slot) {
        reader->first_free = reader->slots[slot].next_free;
        return slot;
    }
    if (reader->last_slot == UINT32_MAX)
        give_up("the trace has too many live blocks");
    reader->last_slot++;
    reader->slots = grow_array(reader->slots, &reader->capacity, trace_reader_slots(reader),
                               sizeof *reader->slots);
    return reader->last_slot;
}

static bool open_block(struct trace_reader *reader, const struct trace_line *line,
                       struct event *event, char problem[PROBLEM_SIZE])
{
    uint32_t live = id_map_find(&reader->slot_by_id, line->id);
    if (live) {
        snprintf(problem, PROBLEM_SIZE, "id %.40s is still live, from line %" PRIu64, line->id_text,
                 reader->slots[live].line);
        return false;
    }
    event->size = line->size;
    event->slot = take_slot(reader);
    reader->slots[event->slot] = (struct slot){.size = event->size, .line = event->line};
    id_map_add(&reader->slot_by_id, line->id, event->slot);
    return true;
}

static bool close_block(struct trace_reader *reader, const struct trace_line *line,
                        struct event *event, char problem[PROBLEM_SIZE])
{
    event->slot = id_map_remove(&reader->slot_by_id, line->id);
    if (!event->slot) {
        snprintf(problem, PROBLEM_SIZE,
                 "unknown id %.40s: it was never allocated, or already freed", line->id_text);
        return false;
    }
    event->size = reader->slots[event->slot].size;
    reader->slots[event->slot].next_free = reader->first_free;
    reader->first_free = event->slot;
    return true;
}

static bool make_event(struct trace_reader *reader, const struct trace_line *line,
                       struct event *event, char problem[PROBLEM_SIZE])
{
    *event = (struct event){.line = reader->lines.number, .is_free = line->kind == LINE_FREE};
    if (line->thread.given)
        event->thread =
            number_of(&reader->threads, line->thread.value, event->line, &event->new_thread);
    if (line->stream.given || reader->one_stream)
        event->stream =
            number_of(&reader->streams, line->stream.value, event->line, &event->new_stream);
    return (event->is_free ? close_block : open_block)(reader, line, event, problem);
}

static void end_trace(struct trace_reader *reader, const char *problem)
{
    reader->ended = true;
    if (problem[0])
        reader->problem = new_text("line %" PRIu64 ": %s", reader->lines.number, problem);
}

size_t trace_reader_read(struct trace_reader *reader, struct event *events, size_t most)
{
    size_t count = 0;
    while (count < most && !reader->ended) {
        char problem[PROBLEM_SIZE];
        struct trace_line line;
        char *text = lines_next(&reader->lines);
        if (!text)
            end_trace(reader, reader->lines.problem);
        else if (!parse_trace_line(text, &line, problem) ||
                 (line.kind != LINE_EMPTY && !make_event(reader, &line, &events[count], problem)))
            end_trace(reader, problem);
        else
            count += line.kind != LINE_EMPTY;
    }
    return count;
}

const char *trace_reader_problem(const struct trace_reader *reader)
{
    return reader->problem;
}

size_t trace_reader_slots(const struct trace_reader *reader)
{
    return (size_t)reader->last_slot + 1;
}
