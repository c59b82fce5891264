/* Only the thread whose turn it is may touch the player's state. Semaphores pass the turn on. */
#include "tool/player.h"

#include "tool/command.h"

#include <sched.h>
#include <semaphore.h>
#include <stdlib.h>

enum {
    YIELDS_BEFORE_SLEEP = 32 /* turns are often short, and waking a thread costs far more */
};

struct player_thread {
    struct player *player;
    pthread_t id;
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
    mtpool_stream *streams[MOST_NAMES + 1];
    struct player_thread threads[MOST_NAMES + 1]; /* thread 0 is the caller of player_play() */
};

static void replace_stream(struct player *player, uint16_t number)
{
    if (player->streams[number] && mtpool_stream_detach(player->streams[number]) != MTPOOL_OK)
        give_up("%s", mtpool_last_error());
    player->streams[number] = subject_attach(player->subject, number);
}

static bool play_event(struct player *player, mtpool *pool, const struct event *event)
{
    if (event->new_stream)
        replace_stream(player, event->stream);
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
    uint16_t number = event->thread;
    uint64_t start = now_nanoseconds();
    do {
        atomic_store_explicit(&subject->device.now, ++player->clock, memory_order_relaxed);
        if (!play_event(player, subject->pool, event)) {
            player->failure = new_text("%s", mtpool_last_error());
            break;
        }
        event++;
    } while (event < player->end && event->thread == number && !event->new_thread);
    player->nanoseconds += now_nanoseconds() - start;
    player->next = event;
}

static void await_turn(struct player_thread *thread)
{
    for (int i = 0; i < YIELDS_BEFORE_SLEEP; i++) {
        if (sem_trywait(&thread->turn) == 0)
            return;
        sched_yield();
    }
    while (sem_wait(&thread->turn) != 0)
        continue;
}

static bool is_over(const struct player *player)
{
    return player->next == player->end || player->failure;
}

static void *run_thread(void *argument)
{
    struct player_thread *thread = argument;
    struct player *player = thread->player;
    for (await_turn(thread); thread->running; await_turn(thread)) {
        play_turn(player);
        bool needs_caller = is_over(player) || player->next->new_thread;
        sem_post(&player->threads[needs_caller ? 0 : player->next->thread].turn);
    }
    return NULL;
}

static void end_thread(struct player_thread *thread)
{
    if (!thread->running)
        return;
    thread->running = false;
    sem_post(&thread->turn);
    pthread_join(thread->id, NULL);
}

static void replace_thread(struct player_thread *thread)
{
    end_thread(thread);
    thread->running = true;
    thread->id = start_thread(run_thread, thread);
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
        struct player_thread *thread = &player->threads[player->next->thread];
        if (player->next->new_thread)
            replace_thread(thread);
        sem_post(&thread->turn);
        await_turn(&player->threads[0]);
    }
    return (size_t)(player->next - events);
}

struct player *player_create(struct subject *subject)
{
    struct player *player = new_array(1, sizeof *player);
    player->subject = subject;
    for (size_t number = 0; number <= MOST_NAMES; number++) {
        player->threads[number].player = player;
        sem_init(&player->threads[number].turn, 0, 0);
    }
    return player;
}

void player_destroy(struct player *player)
{
    for (size_t number = 0; number <= MOST_NAMES; number++) {
        end_thread(&player->threads[number]);
        sem_destroy(&player->threads[number].turn);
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
