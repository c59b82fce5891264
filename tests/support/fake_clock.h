/* A clock for the library that the scheduler has no say in, for a program linked with
 * $(FAKE_CLOCK_LINK). Time passes only while the main thread waits inside the library, and only
 * once every worker has had a turn. So a thread that is kept off its processor misses no deadline,
 * and is never taken for idle. The threads still run at once. */
#ifndef TESTS_FAKE_CLOCK_H
#define TESTS_FAKE_CLOCK_H

/* A thread is a worker from its first step until it leaves. */
void fake_clock_note_step(void);
void fake_clock_leave(void);

/* For the main thread. Both wait for every worker to have a turn, and the second lets time pass. */
void fake_clock_give_turn(void);
void fake_clock_tick(void);

#endif
