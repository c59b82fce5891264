/* An address is looked for in the file's symbol table and its exported symbols, with nm, and then
 * in its debugging information, with addr2line, which follows debug links and build ids.
 *
 * addr2line alone would not do. Without debugging information it names the nearest symbol below the
 * address, whatever that symbol's size, and in a stripped file that is often another function. */
#include "tool/symbols.h"

#include "base/assert.h"
#include "base/compiler.h"
#include "tool/command.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <link.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

struct caller {
    uint64_t address; /* inside the call instruction, in the process */
    char *name;       /* NULL until it is looked up */
};

/* A line of /proc/PID/maps. */
struct mapping {
    uint64_t start;
    uint64_t end;
    uint64_t offset;
    char *path; /* ends in DELETED once the file has been replaced */
};

#define DELETED " (deleted)"

/* ---- Finding the file ---- */

static bool is_readable_file(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, R_OK) == 0;
}

/* Takes ownership of the path. */
static char *if_readable(char *path)
{
    if (is_readable_file(path))
        return path;
    free(path);
    return NULL;
}

/* The kernel keeps a replaced file while it is mapped. Only root may open it through map_files, but
 * the process's user may if it is the program itself. */
static char *find_replaced_file(pid_t process, const struct mapping *mapping)
{
    char *program = new_text("/proc/%d/exe", process);
    char target[PATH_MAX] = "";
    if (readlink(program, target, sizeof target - 1) > 0 && strcmp(target, mapping->path) == 0)
        return if_readable(program);
    free(program);
    return if_readable(
        new_text("/proc/%d/map_files/%" PRIx64 "-%" PRIx64, process, mapping->start, mapping->end));
}

/* Returns a path that opens exactly the file which is mapped, or NULL. The process may be in a
 * container, with another root folder. */
static char *find_file(pid_t process, const struct mapping *mapping)
{
    char *path = if_readable(new_text("/proc/%d/root%s", process, mapping->path));
    if (!path && strstr(mapping->path, DELETED))
        return find_replaced_file(process, mapping);
    return path ? path : if_readable(new_text("%s", mapping->path));
}

/* binutils expects the addresses that the linker chose, and the process's addresses differ from
 * those by the load bias, which this finds. False if the mapping is not code from an ELF file. */
static bool find_load_bias(const char *path, const struct mapping *mapping, uint64_t *bias)
{
    int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return false;
    ElfW(Ehdr) header;
    ElfW(Phdr) segment;
    bool is_elf = read(file, &header, sizeof header) == sizeof header &&
                  memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
                  lseek(file, (off_t)header.e_phoff, SEEK_SET) > 0;
    bool found = false;
    for (size_t i = 0; is_elf && !found && i < header.e_phnum &&
                       read(file, &segment, sizeof segment) == sizeof segment;
         i++)
        found = segment.p_type == PT_LOAD && segment.p_flags & PF_X &&
                mapping->offset < segment.p_offset + segment.p_filesz;
    close(file);
    if (found)
        *bias = mapping->start - mapping->offset + segment.p_offset - segment.p_vaddr;
    return found;
}

/* ---- Asking binutils ---- */

/* The callers in one mapping that have no name yet. */
struct search {
    struct symbols *symbols;
    char *path;
    uint64_t bias;
    struct caller **callers;
    size_t count;
};

static void drop_named_callers(struct search *search)
{
    size_t kept = 0;
    for (size_t i = 0; i < search->count; i++)
        if (!search->callers[i]->name)
            search->callers[kept++] = search->callers[i];
    search->count = kept;
}

/* Runs a program, and has `read_output` name the callers from what it prints. */
static void ask(struct search *search, char *const *arguments,
                void (*read_output)(const struct search *search, FILE *output))
{
    if (search->count == 0)
        return;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        give_up("cannot make a pipe: %s", strerror(errno));
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    pid_t child;
    int error = posix_spawnp(&child, arguments[0], &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);

    FILE *output = or_give_up(fdopen(ends[0], "r"));
    read_output(search, output);
    fclose(output);
    if (!error)
        waitpid(child, NULL, 0);
    search->symbols->lacks_binutils |= error == ENOENT;
    drop_named_callers(search);
}

/* A function's line is "ADDRESS SIZE TYPE NAME@VERSION". Both numbers have all their digits. */
static void read_nm(const struct search *search, FILE *output)
{
    char *line = NULL;
    for (size_t room = 0; getline(&line, &room, output) > 0;) {
        char *size_text, *type;
        uint64_t start = strtoull(line, &size_text, 16);
        uint64_t size = strtoull(size_text, &type, 16);
        bool has_size = type - size_text == size_text - line + 1;
        if (!has_size || strlen(type) <= strlen(" T ") || !strchr("tTwWi", type[1]))
            continue;
        const char *name = type + strlen(" T ");
        for (size_t i = 0; i < search->count; i++) {
            struct caller *caller = search->callers[i];
            if (!caller->name && caller->address - search->bias - start < size)
                caller->name = new_text("%.*s", (int)strcspn(name, "@\n"), name);
        }
    }
    free(line);
}

/* Each address is echoed, and followed by pairs of a function and its "FILE:LINE". The last pair is
 * the function into which the others were inlined. With no line, the function is only a guess. */
static void read_addr2line(const struct search *search, FILE *output)
{
    char *function = NULL, *place = NULL;
    size_t function_room = 0, place_room = 0, echoed = 0;
    while (getline(&function, &function_room, output) > 0) {
        if (strncmp(function, "0x", 2) == 0) {
            echoed++;
            continue;
        }
        if (getline(&place, &place_room, output) <= 0 || echoed == 0 || echoed > search->count)
            break;
        const char *colon = strrchr(place, ':');
        if (colon && strtoull(colon + 1, NULL, 10) > 0 && *function != '?') {
            struct caller *caller = search->callers[echoed - 1];
            free(caller->name);
            caller->name = new_text("%.*s", (int)strcspn(function, "\n"), function);
        }
    }
    free(function);
    free(place);
}

static void ask_addr2line(struct search *search)
{
    char *const start[] = {"addr2line",  "--addresses", "--functions", "--inlines",
                           "--demangle", "--exe",       search->path};
    char **arguments = new_array(countof(start) + search->count + 1, sizeof *arguments);
    memcpy(arguments, start, sizeof start);
    char **addresses = arguments + countof(start);
    for (size_t i = 0; i < search->count; i++)
        addresses[i] = new_text("%" PRIx64, search->callers[i]->address - search->bias);
    ask(search, arguments, read_addr2line);
    for (size_t i = 0; addresses[i]; i++)
        free(addresses[i]);
    free(arguments);
}

static void name_callers_in(struct symbols *symbols, const struct mapping *mapping)
{
    struct search search = {.symbols = symbols,
                            .callers = new_array(symbols->count, sizeof(struct caller *))};
    for (struct caller *caller = symbols->callers; caller < symbols->callers + symbols->count;
         caller++)
        if (!caller->name && caller->address >= mapping->start && caller->address < mapping->end)
            search.callers[search.count++] = caller;

    search.path = search.count ? find_file(symbols->process, mapping) : NULL;
    if (search.path && find_load_bias(search.path, mapping, &search.bias)) {
        ask(&search, (char *[]){"nm", "-CSp", search.path, NULL}, read_nm);
        ask(&search, (char *[]){"nm", "-CSp", "--dynamic", search.path, NULL}, read_nm);
        ask_addr2line(&search);
    }
    for (size_t i = 0; i < search.count; i++)
        search.callers[i]->name =
            new_text("%s+%#" PRIx64, strrchr(mapping->path, '/') + 1,
                     search.callers[i]->address - mapping->start + mapping->offset);
    free(search.path);
    free(search.callers);
}

/* ---- The process ---- */

/* A line is "START-END PERMISSIONS OFFSET DEVICE INODE PATH". False unless it maps a file. */
static bool read_mapping(const char *line, const char *end, struct mapping *mapping)
{
    const char *slash = memchr(line, '/', (size_t)(end - line));
    char *next;
    mapping->start = strtoull(line, &next, 16);
    if (!slash || *next != '-')
        return false;
    mapping->end = strtoull(next + 1, &next, 16);
    mapping->offset = strtoull(strchrnul(next + 1, ' '), NULL, 16);
    mapping->path = new_text("%.*s", (int)(end - slash), slash);
    return true;
}

void symbols_want(struct symbols *symbols, uint64_t return_address)
{
    if (id_map_find(&symbols->number_by_address, return_address))
        return;
    symbols->callers =
        grow_array(symbols->callers, &symbols->capacity, symbols->count + 1, sizeof(struct caller));
    /* A call may be the last instruction of its function. */
    symbols->callers[symbols->count++].address = return_address - 1;
    id_map_add(&symbols->number_by_address, return_address, (uint32_t)symbols->count);
}

void symbols_look_up(struct symbols *symbols, const char *maps)
{
    /* The callers that are still wanted are the newest. */
    if (symbols->count == 0 || symbols->callers[symbols->count - 1].name)
        return;
    for (const char *line = maps, *end; (end = strchr(line, '\n')); line = end + 1) {
        struct mapping mapping;
        if (read_mapping(line, end, &mapping)) {
            name_callers_in(symbols, &mapping);
            free(mapping.path);
        }
    }
    for (size_t i = 0; i < symbols->count; i++)
        if (!symbols->callers[i].name)
            symbols->callers[i].name = new_text("%#" PRIx64, symbols->callers[i].address);
}

const char *symbols_name(const struct symbols *symbols, uint64_t return_address)
{
    uint32_t number = id_map_find(&symbols->number_by_address, return_address);
    MTP_ASSERT(number && symbols->callers[number - 1].name);
    return symbols->callers[number - 1].name;
}

void symbols_clear(struct symbols *symbols)
{
    for (size_t i = 0; i < symbols->count; i++)
        free(symbols->callers[i].name);
    free(symbols->callers);
    id_map_clear(&symbols->number_by_address);
}
