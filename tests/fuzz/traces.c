/* Any bytes are either refused at some line, or are events that a pool can play. */
#include "fuzz/fuzz.h"
#include "tool/player.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    MOST_EVENTS = 200
};

static void play(const struct event *events, size_t count, size_t slots, bool virtual_memory)
{
    struct subject subject;
    subject_open(&subject, &(struct subject_settings){.place = SIMULATED_PLACE,
                                                      .defaults = "background=off,limit=16G",
                                                      .options = virtual_memory ? "virtual=on" : "",
                                                      .lag = 3});
    struct player *player = player_create(&subject);
    size_t played = player_play(player, events, count, slots);
    REQUIRE(played == count || !events[played].is_free);
    player_destroy(player);

    size_t live = 0;
    for (size_t i = 0; i < played; i++)
        live = events[i].is_free ? live - events[i].size : live + events[i].size;
    mtpool_stats stats = subject_stats(&subject);
    REQUIRE(stats.allocated >= live && stats.bad_frees == 0);
    REQUIRE(stats.reserved ==
            stats.allocated + stats.cached + stats.pending + stats.free + stats.unusable);
    subject_close(&subject);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int file = memfd_create("trace", 0);
    REQUIRE(file >= 0 && pwrite(file, data, size, 0) == (ssize_t)size);
    struct trace_reader *reader = trace_reader_open(file, false);
    struct event events[MOST_EVENTS];
    size_t count = trace_reader_read(reader, events, MOST_EVENTS);
    const char *problem = trace_reader_problem(reader);
    REQUIRE(!problem || strncmp(problem, "line ", 5) == 0);
    if (count > 0)
        play(events, count, trace_reader_slots(reader), size % 2);
    trace_reader_close(reader);
    close(file);
    return 0;
}
