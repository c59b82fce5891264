/* Starts one thread, and prints how many the process then has. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void *sleep_for_ever(void *unused)
{
    while (!unused)
        pause();
    return unused;
}

int main(void)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, sleep_for_ever, NULL) != 0)
        return 1;
    FILE *status = fopen("/proc/self/status", "r");
    char line[256];
    while (status && fgets(line, sizeof line, status))
        if (strncmp(line, "Threads:\t", strlen("Threads:\t")) == 0)
            printf("threads: %s", line + strlen("Threads:\t"));
    return !status || fclose(status) != 0;
}
