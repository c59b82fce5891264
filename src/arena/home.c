/* Moving a thread to another home when it keeps colliding with other threads. */
#include "arena/home.h"

#include "base/tuning.h"

MTP_THREAD_LOCAL uint8_t mtp_chosen_group;

/* After several collisions at home in quick succession, a thread switches to the home of the
 * processor that it is running on. The kernel spreads threads over processors, and so over arenas.
 * Occasional collisions are forgotten. Repeated collisions with
 * one stalled holder have the same version, and count once. */
void mtp_home_note_collision(const struct mtp_arena *arena, uint64_t version)
{
    static MTP_THREAD_LOCAL uint8_t collisions;
    static MTP_THREAD_LOCAL uint32_t last_version;
    /* A report holds the arena thousands of times in a row, but soon ends. Moving because of it
     * would split the free memory between two arenas, and so make the pool grow. */
    if (load_relaxed(&arena->visitors))
        return;
    uint32_t since = (uint32_t)version - last_version;
    if (load_relaxed(&arena->group) != mtp_home_group(&arena->settings) || !since)
        return;
    collisions = since < MTP_OPERATIONS_TO_FORGET_COLLISIONS ? (uint8_t)(collisions + 1) : 1;
    last_version = (uint32_t)version;
    if (collisions == MTP_COLLISIONS_TO_MOVE) {
        collisions = 0;
        mtp_chosen_group = (uint8_t)mtp_current_group();
    }
}
