/* Allocates a little, and prints its resident kibibytes. Given a plug-in, runs its main() instead.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static int run_plugin(int argc, char **argv)
{
    void *plugin = dlopen(argv[0], RTLD_NOW | RTLD_LOCAL);
    int (*its_main)(int, char **) = plugin ? dlsym(plugin, "main") : NULL;
    if (its_main)
        return its_main(argc, argv);
    fprintf(stderr, "%s\n", dlerror());
    return EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return run_plugin(argc - 1, argv + 1);
    /* Unlike "status", this file counts the pages exactly. */
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    char *line = NULL;
    size_t room = 0;
    char kibibytes[32] = "";
    while (file && !*kibibytes && getline(&line, &room, file) > 0)
        sscanf(line, "Rss: %31s", kibibytes);
    free(line);
    if (file)
        fclose(file);
    puts(kibibytes);
    return *kibibytes ? EXIT_SUCCESS : EXIT_FAILURE;
}
