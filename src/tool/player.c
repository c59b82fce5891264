/* All of a player's state belongs to the one thread whose turn it is; semaphores pass it on. */
#include "tool/player.h"

#include "tool/command.h"

#include <sched.h>
#include <semaphore.h>
#include <stdlib.h>

enum {
    YIELDS_BEFORE_SLEEP = 32 /* turns are often a few events long, and waking costs far more */
};

struct actor {
    struct player *player;
    pthread_t thread;
    sem_t turn;
    bool running;
};

struct player {
    struct subject *subject;
    const struct event *next;
    const struct event *end;
    char *failure;
    uint64_t nanoseconds;
    uint64_t clock; /* events played */
    void **blocks;  /* by slot */
    size_t block_capacity;
    mtpool_stream *streams[SEATS + 1];
    struct actor actors[SEATS + 1]; /* the caller of player_play() is in seat 0 */
};

static void reseat_stream(struct player *player, uint16_t seat)
{
    if (player->streams[seat] && mtpool_stream_detach(player->streams[seat]) != MTPOOL_OK)
        give_up("%s", mtpool_last_error());
    player->streams[seat] = subject_attach(player->subject, seat);
}

static bool play_event(struct player *player, mtpool *pool, const struct event *event)
{
    if (event->new_stream)
        reseat_stream(player, event->stream);
    mtpool_stream *stream = player->streams[event->stream];
    void **block = &player->blocks[event->slot];
    if (event->is_free)
        return (stream ? mtpool_free_async(stream, *block) : mtpool_free(pool, *block)) ==
               MTPOOL_OK;
    *block = stream ? mtpool_alloc_async(stream, event->size) : mtpool_alloc(pool, event->size);
    return *block != NULL;
}

static void play_turn(struct player *player)
{
    struct subject *subject = player->subject;
    const struct event *event = player->next;
    uint16_t seat = event->thread;
    uint64_t start = now_nanoseconds();
    do {
        atomic_store_explicit(&subject->device.now, ++player->clock, memory_order_relaxed);
        if (!play_event(player, subject->pool, event)) {
            player->failure = new_text("%s", mtpool_last_error());
            break;
        }
        event++;
    } while (event < player->end && event->thread == seat && !event->new_thread);
    player->nanoseconds += now_nanoseconds() - start;
    player->next = event;
}

static void await_turn(struct actor *actor)
{
    for (int i = 0; i < YIELDS_BEFORE_SLEEP; i++) {
        if (sem_trywait(&actor->turn) == 0)
            return;
        sched_yield();
    }
    while (sem_wait(&actor->turn) != 0)
        continue;
}

static bool is_over(const struct player *player)
{
    return player->next == player->end || player->failure;
}

static void *act(void *argument)
{
    struct actor *actor = argument;
    struct player *player = actor->player;
    for (await_turn(actor); actor->running; await_turn(actor)) {
        play_turn(player);
        bool needs_caller = is_over(player) || player->next->new_thread;
        sem_post(&player->actors[needs_caller ? 0 : player->next->thread].turn);
    }
    return NULL;
}

static void dismiss(struct actor *actor)
{
    if (!actor->running)
        return;
    actor->running = false;
    sem_post(&actor->turn);
    pthread_join(actor->thread, NULL);
}

static void recast(struct actor *actor)
{
    dismiss(actor);
    actor->running = true;
    actor->thread = start_thread(act, actor);
}

size_t player_play(struct player *player, const struct event *events, size_t count, size_t slots)
{
    player->blocks = grow_array(player->blocks, &player->block_capacity, slots, sizeof(void *));
    player->next = events;
    player->end = events + count;
    while (!is_over(player)) {
        if (player->next->thread == 0) {
            play_turn(player);
            continue;
        }
        struct actor *actor = &player->actors[player->next->thread];
        if (player->next->new_thread)
            recast(actor);
        sem_post(&actor->turn);
        await_turn(&player->actors[0]);
    }
    return (size_t)(player->next - events);
}

struct player *player_create(struct subject *subject)
{
    struct player *player = new_array(1, sizeof *player);
    player->subject = subject;
    for (size_t seat = 0; seat <= SEATS; seat++) {
        player->actors[seat].player = player;
        sem_init(&player->actors[seat].turn, 0, 0);
    }
    return player;
}

void player_destroy(struct player *player)
{
    for (size_t seat = 0; seat <= SEATS; seat++) {
        dismiss(&player->actors[seat]);
        sem_destroy(&player->actors[seat].turn);
    }
    free(player->blocks);
    free(player->failure);
    free(player);
}

const char *player_failure(const struct player *player)
{
    return player->failure;
}

uint64_t player_nanoseconds(const struct player *player)
{
    return player->nanoseconds;
}
