/* Control of the hooks in a core compiled with MTP_TESTING. Its race points yield by themselves,
 * at moments that follow from TEST_SEED. */
#ifndef TESTS_HOOKS_H
#define TESTS_HOOKS_H

#include <stdbool.h>
#include <stdint.h>

/* Lets `skip` more allocations of metadata pass, then fails `count` of them. For one thread. */
void metadata_inject(uint64_t skip, uint64_t count);
/* Ends the fault, and returns how many allocations it failed. */
uint64_t metadata_heal(void);

void race_points_stop_yielding(void);

/* The calling thread stops at its next race point but `skip`, until it is resumed. UINT64_MAX
 * is never. */
void race_points_stop_self_after(uint64_t skip);
bool race_points_have_stopped_a_thread(void);
void race_points_resume(void);

#endif
