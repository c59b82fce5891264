#include "team.h"

#include "common.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct member {
    pthread_t handle;
    team_fn *work;
    void *context;
    unsigned thread;
};

static void *run_member(void *argument)
{
    struct member *member = argument;
    member->work(member->context, member->thread);
    return NULL;
}

void run_team(unsigned threads, team_fn *work, void *context)
{
    struct member *members = zeroed_array(threads, sizeof *members);
    for (unsigned i = 0; i < threads; i++) {
        members[i] = (struct member){.work = work, .context = context, .thread = i};
        int error = pthread_create(&members[i].handle, NULL, run_member, &members[i]);
        if (error)
            give_up("cannot start thread %u: %s", i + 1, strerror(error));
    }
    for (unsigned i = 0; i < threads; i++)
        pthread_join(members[i].handle, NULL);
    free(members);
}
