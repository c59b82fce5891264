#ifndef BENCH_TEAM_H
#define BENCH_TEAM_H

typedef void team_fn(void *context, unsigned thread);

/* Runs `work` on this many new threads, and waits for them. */
void run_team(unsigned threads, team_fn *work, void *context);

#endif
