/* Runs a program under a drop-in allocator. The command replaces itself with the program, which so
 * gets its process id and its signals, and gives its exit status. */
#include "base/error.h"
#include "pool/options.h"
#include "record/destination.h"
#include "tool/command.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The statuses that a shell gives when it cannot run a command. */
enum {
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127
};

struct drop_in {
    const char *library;
    const char *variable;
};

static const struct drop_in for_malloc = {"libmtpool-malloc.so", "MTPOOL_MALLOC"};
static const struct drop_in for_cuda = {"libmtpool-cuda.so", "MTPOOL_CUDA"};

static void set_variable(const char *name, const char *value)
{
    if (setenv(name, value, true) != 0)
        give_up("cannot set %s: %s", name, strerror(errno));
}

/* ---- The options ---- */

static void require(mtpool_status status)
{
    if (status != MTPOOL_OK)
        give_up("%s", mtp_cause());
}

static void check_file(const char *option, const char *path)
{
    const struct mtp_destination *unused;
    if (*path)
        require(mtp_destination_create(&mtp_process_meta, option, path, &unused));
}

/* The drop-in malloc would only complain of bad options, and run on with its defaults. No pool is
 * made to try them, since that would already write the files that they name. */
static void check_options(const struct mtp_options *options)
{
    if (!(options->shares & mtp_option_bit(MTP_LIMIT)))
        require(mtp_options_check_limit(options->values[MTP_LIMIT], options->values[MTP_RESERVE]));
    require(mtp_options_check_profile_interval(options, *options->profile != '\0'));
    check_file("profile", options->profile);
    check_file("report", options->report);
    /* A trace is written in place, so the folder of one that exists need not be writable. */
    if (access(options->trace, W_OK) != 0)
        check_file("trace", options->trace);
}

/* Options may be in quotes as a whole, but then they cannot be joined to others. */
static char *without_quotes(const char *text)
{
    text += strspn(text, " \t\n");
    const char *closing = *text == '"' || *text == '\'' ? strchr(text + 1, *text) : NULL;
    return closing ? new_text("%.*s", (int)(closing - text - 1), text + 1) : new_text("%s", text);
}

/* The given options follow those in the environment, and so win. `given` may be NULL. */
static void pass_options(const char *variable, const char *given)
{
    const char *inherited = getenv(variable);
    struct mtp_options options = mtp_default_options;
    if (mtp_options_parse(inherited, MTP_AT_CREATION, &options) != MTPOOL_OK)
        give_up("%s: %s", variable, mtp_cause());
    if (mtp_options_parse(given, MTP_AT_CREATION, &options) != MTPOOL_OK)
        give_up("--options: %s", mtp_cause());
    check_options(&options);
    if (!given)
        return;
    char *first = without_quotes(inherited ? inherited : "");
    char *second = without_quotes(given);
    char *both = new_text("%s%s%s", first, *first ? "," : "", second);
    set_variable(variable, both);
    free(both);
    free(second);
    free(first);
}

/* ---- The library ---- */

/* Returns the relative path from BINDIR to LIBDIR, such as "../lib". It stays right if the whole
 * installation is moved. */
static char *libdir_from_bindir(void)
{
    const char *from = BINDIR "/", *to = LIBDIR "/";
    size_t shared = 0;
    for (size_t i = 0; from[i] && from[i] == to[i]; i++)
        if (from[i] == '/')
            shared = i + 1;
    char *way = new_text("%s", to + shared);
    for (const char *slash = from + shared; (slash = strchr(slash, '/'));
         slash += strspn(slash, "/")) {
        char *longer = new_text("../%s", way);
        free(way);
        way = longer;
    }
    return way;
}

/* Finds the folder with the library that was built together with this command. */
static char *find_folder_of(const char *library)
{
    char *home = realpath("/proc/self/exe", NULL);
    if (!home)
        give_up("cannot find the command's own file through /proc/self/exe: %s", strerror(errno));
    *strrchr(home, '/') = '\0';
    char *installed = libdir_from_bindir();
    char *candidates[] = {
        new_text("%s/.libs", home),         /* the build tree */
        new_text("%s/..", home),            /* the Python package */
        new_text("%s/%s", home, installed), /* any prefix */
        new_text("%s", LIBDIR),             /* a BINDIR that is a symbolic link */
    };
    char *folder = NULL;
    for (size_t i = 0; i < countof(candidates); i++) {
        char *path = new_text("%s/%s", candidates[i], library);
        if (!folder && access(path, R_OK) == 0)
            folder = realpath(candidates[i], NULL);
        free(path);
        free(candidates[i]);
    }
    if (!folder)
        give_up("%s was not built or installed with this command: it is not in %s/%s or %s",
                library, home, installed, LIBDIR);
    free(installed);
    free(home);
    return folder;
}

static void prepend(const char *variable, const char *item)
{
    const char *others = getenv(variable);
    char *list = others && *others ? new_text("%s:%s", item, others) : new_text("%s", item);
    set_variable(variable, list);
    free(list);
}

/* The library goes first in LD_PRELOAD, so that it wins over any other allocator. The loader splits
 * LD_PRELOAD at spaces and colons, but LD_LIBRARY_PATH only at colons and semicolons. */
static void preload(const char *library)
{
    char *folder = find_folder_of(library);
    if (!strpbrk(folder, " :")) {
        char *path = new_text("%s/%s", folder, library);
        prepend("LD_PRELOAD", path);
        free(path);
    } else if (!strpbrk(folder, ":;")) {
        prepend("LD_LIBRARY_PATH", folder);
        prepend("LD_PRELOAD", library);
    } else {
        give_up("cannot preload a library from %s: the loader takes a colon or a semicolon in the "
                "path for a separator",
                folder);
    }
    free(folder);
}

static int run_program(int argc, char **argv)
{
    const char *options = NULL;
    bool cuda = false;
    const struct flag flags[] = {
        {"options", "LIST", "the pool's options, such as control=on,profile=on", .text = &options},
        {"cuda", NULL, "replace cudaMalloc, and not malloc", .on = &cuda},
        {0},
    };
    char **program = parse_up_to_operand(&run_command, flags, argc, argv);
    if (!*program)
        give_up("run needs a COMMAND; see mtpool run --help");
    const struct drop_in *drop_in = cuda ? &for_cuda : &for_malloc;
    pass_options(drop_in->variable, options);
    preload(drop_in->library);

    execvp(*program, program);
    int error = errno;
    complain("cannot run %s: %s", *program, strerror(error));
    return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

const struct command run_command = {
    .name = "run",
    .summary = "run a program under the drop-in malloc or cudaMalloc",
    .usage = "[FLAGS] -- COMMAND [ARGUMENTS]",
    .description =
        "Runs an unchanged program, and those that it starts, under the drop-in malloc. The\n"
        "options are added to those in MTPOOL_MALLOC, or with --cuda to those in MTPOOL_CUDA.\n"
        "The process id and the exit status are the program's own.\n",
    .run = run_program,
};
