/* Plays events on a pool. Each of the trace's threads is played by a real thread, with its own
 * cache. The threads take turns in the order of the trace, so the live bytes are exactly the
 * trace's. */
#ifndef TOOL_PLAYER_H
#define TOOL_PLAYER_H

#include "tool/subject.h"
#include "tool/trace_reader.h"

struct player;

struct player *player_create(struct subject *subject);
/* Ends the player's threads. Its blocks and streams are left for the pool's destruction. */
void player_destroy(struct player *player);

/* Plays events, and returns how many: all of them, unless one failed. `slots` must be greater than
 * the slot of every event. */
size_t player_play(struct player *player, const struct event *events, size_t count, size_t slots);

/* The pool's message for the event that failed. */
const char *player_failure(const struct player *player);

/* The time spent playing, without that of reading events and changing turns. */
uint64_t player_nanoseconds(const struct player *player);

#endif
