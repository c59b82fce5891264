#include "tool/pass.h"

#include "tool/command.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    BATCH_EVENTS = 2048 /* enough to make the cost of reading the clock negligible */
};

static int copy_to_temporary_file(const struct trace_source *source)
{
    FILE *copy = tmpfile();
    char buffer[BUFSIZ];
    ssize_t got = -1;
    while (copy && (got = read(source->descriptor, buffer, sizeof buffer)) > 0)
        if (fwrite(buffer, (size_t)got, 1, copy) != 1)
            break;
    if (got != 0 || fflush(copy) != 0)
        give_up("cannot copy %s to a temporary file: %s", source->name, strerror(errno));
    int descriptor = dup(fileno(copy));
    fclose(copy);
    return descriptor;
}

struct trace_source trace_source_open(const char *path, bool rereadable, bool one_stream)
{
    bool is_input = strcmp(path, "-") == 0;
    struct trace_source source = {
        .name = is_input ? "standard input" : path,
        .descriptor = is_input ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC),
        .rereadable = rereadable,
        .one_stream = one_stream,
    };
    if (source.descriptor < 0)
        give_up("cannot open %s: %s", path, strerror(errno));
    if (rereadable && lseek(source.descriptor, 0, SEEK_CUR) != 0)
        source.descriptor = copy_to_temporary_file(&source);
    return source;
}

bool pass_try_begin(struct pass *pass, const struct trace_source *source,
                    const struct subject_settings *settings, const char *activity)
{
    *pass = (struct pass){.source = source, .activity = activity};
    if (!subject_try_open(&pass->subject, settings))
        return false;
    if (source->rereadable)
        lseek(source->descriptor, 0, SEEK_SET);
    pass->reader = trace_reader_open(source->descriptor, source->one_stream);
    pass->player = player_create(&pass->subject);
    return true;
}

void pass_begin(struct pass *pass, const struct trace_source *source,
                const struct subject_settings *settings, const char *activity)
{
    if (!pass_try_begin(pass, source, settings, activity))
        subject_give_up(settings);
}

static void count_events(struct pass *pass, const struct event *events, size_t count)
{
    for (const struct event *event = events; event < events + count; event++) {
        pass->live = event->is_free ? pass->live - event->size : pass->live + event->size;
        if (pass->live > pass->recent_peak_live)
            pass->recent_peak_live = pass->live;
    }
    if (pass->recent_peak_live > pass->peak_live)
        pass->peak_live = pass->recent_peak_live;
    pass->events += count;
}

static bool play_batch(struct pass *pass, size_t most)
{
    struct event events[BATCH_EVENTS];
    size_t count = trace_reader_read(pass->reader, events, most);
    const char *problem = trace_reader_problem(pass->reader);
    size_t played = player_play(pass->player, events, count, trace_reader_slots(pass->reader));
    count_events(pass, events, played);
    if (played < count)
        pass->failed_line = events[played].line;
    else if (problem)
        give_up("%s: %s", pass->source->name, problem);
    return played == most;
}

bool pass_advance(struct pass *pass, uint64_t count)
{
    pass->recent_peak_live = pass->live;
    while (count > 0) {
        size_t batch = count < BATCH_EVENTS ? count : BATCH_EVENTS;
        if (!play_batch(pass, batch))
            return false;
        count -= batch;
        show_progress("%s: %" PRIu64 " events", pass->activity, pass->events);
    }
    return true;
}

void pass_end(struct pass *pass)
{
    player_destroy(pass->player);
    trace_reader_close(pass->reader);
    subject_close(&pass->subject);
}
