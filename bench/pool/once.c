/* One trial of a fixed length, for scripts, profilers and callgrind. Prints ns a pair. */
#include "trial.h"

#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    if (argc != 5 && argc != 6)
        give_up("expected WORKLOAD ALLOCATOR THREADS PAIRS [POOL-OPTIONS]");
    struct allocator *allocator = find_allocator(argv[2]);
    struct trial trial = {
        .workload = find_workload(argv[1]),
        .allocator = allocator,
        .threads = (unsigned)parse_count(argv[3], "threads", MAX_THREADS),
        .options = argv[5],
    };
    if (!trial.workload)
        give_up("there is no workload named \"%s\"", argv[1]);
    if (!allocator)
        give_up("there is no allocator named \"%s\"", argv[2]);
    if (allocator->library)
        make_room_for_peers(argv);
    if (!load_allocator(allocator))
        return EXIT_FAILURE;

    struct outcome outcome = run_trial(&trial, parse_count(argv[4], "pairs", INT64_MAX));
    printf("%.2f\n", outcome.figures[NS_PER_PAIR]);
    return EXIT_SUCCESS;
}
