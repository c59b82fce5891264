/* Plays events on a pool. Each of the trace's threads is a real one, with its own cache, but they
 * take turns in the trace's order, so that the live bytes are exactly the trace's. */
#ifndef TOOL_PLAYER_H
#define TOOL_PLAYER_H

#include "tool/subject.h"
#include "tool/trace_reader.h"

struct player;

struct player *player_create(struct subject *subject);
/* Ends its threads. Blocks and streams end with the pool. */
void player_destroy(struct player *player);

/* `slots` is greater than any event's. Returns how many were played: all, unless one failed. */
size_t player_play(struct player *player, const struct event *events, size_t count, size_t slots);

/* The pool's message for the event that failed. */
const char *player_failure(const struct player *player);

/* The time spent playing, without that of reading events and changing turns. */
uint64_t player_nanoseconds(const struct player *player);

#endif
