#include "arena/home.h"

#include "base/tuning.h"

MTP_THREAD_LOCAL uint8_t mtp_chosen_group;

/* A thread that keeps colliding makes its group's arena its home, and the kernel's balancing of
 * threads then balances the arenas. A collision now and then, as with a monitor, is forgotten, and
 * all those with one stalled holder count as one. */
void mtp_home_note_collision(const struct mtp_arena *arena, uint64_t version)
{
    static MTP_THREAD_LOCAL uint8_t collisions;
    static MTP_THREAD_LOCAL uint32_t last_version;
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
