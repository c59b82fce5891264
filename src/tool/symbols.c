#include "tool/symbols.h"

#include "tool/command.h"

#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* ---- One file, which may hold anything ---- */

struct image {
    const char *bytes;
    size_t size;
};

/* NULL unless the file has all of the table. */
static const void *table_at(struct image image, uint64_t offset, uint64_t count, size_t entry_size)
{
    size_t alignment = entry_size == 1 ? 1 : sizeof(uint64_t);
    return offset % alignment == 0 && offset <= image.size &&
                   count <= (image.size - offset) / entry_size
               ? image.bytes + offset
               : NULL;
}

/* The address that the linker gave to an offset in the file. */
static uint64_t linked_address(struct image image, const Elf64_Ehdr *header, uint64_t offset)
{
    const Elf64_Phdr *segments =
        table_at(image, header->e_phoff, header->e_phnum, sizeof *segments);
    for (size_t i = 0; segments && i < header->e_phnum; i++)
        if (segments[i].p_type == PT_LOAD && offset - segments[i].p_offset < segments[i].p_filesz)
            return offset - segments[i].p_offset + segments[i].p_vaddr;
    return offset;
}

static char *search_symbols(struct image image, const Elf64_Shdr *section,
                            const Elf64_Shdr *strings, uint64_t address)
{
    size_t count = section->sh_size / sizeof(Elf64_Sym);
    const Elf64_Sym *symbols = table_at(image, section->sh_offset, count, sizeof *symbols);
    const char *names = table_at(image, strings->sh_offset, strings->sh_size, 1);
    for (size_t i = 0; symbols && names && i < count; i++)
        if (ELF64_ST_TYPE(symbols[i].st_info) == STT_FUNC &&
            address - symbols[i].st_value < symbols[i].st_size &&
            symbols[i].st_name < strings->sh_size)
            return strndup(names + symbols[i].st_name, strings->sh_size - symbols[i].st_name);
    return NULL;
}

static char *search_image(struct image image, uint64_t offset)
{
    const Elf64_Ehdr *header = table_at(image, 0, 1, sizeof *header);
    if (!header || memcmp(header->e_ident, ELFMAG, SELFMAG) != 0)
        return NULL;
    uint64_t address = linked_address(image, header, offset);
    const Elf64_Shdr *sections =
        table_at(image, header->e_shoff, header->e_shnum, sizeof *sections);
    char *name = NULL;
    for (size_t i = 0; sections && !name && i < header->e_shnum; i++)
        if ((sections[i].sh_type == SHT_SYMTAB || sections[i].sh_type == SHT_DYNSYM) &&
            sections[i].sh_link < header->e_shnum)
            name = search_symbols(image, &sections[i], &sections[sections[i].sh_link], address);
    return name;
}

/* Under the process's own root, which may be a container's. */
static char *search_file(pid_t process, const char *path, uint64_t offset)
{
    char *rooted = new_text("/proc/%d/root%s", process, path);
    int file = open(rooted, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    free(rooted);
    if (file < 0 && (file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)) < 0)
        return NULL;
    struct stat status = {0};
    fstat(file, &status);
    size_t size = (size_t)status.st_size;
    void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    if (bytes == MAP_FAILED)
        return NULL;
    char *name = search_image((struct image){bytes, size}, offset);
    munmap(bytes, size);
    return name;
}

/* ---- The process ---- */

/* Takes the name over. A machine that runs C++ programs has their runtime. */
static char *demangled(char *name)
{
    typedef char *demangler(const char *name, char *room, size_t *size, int *status);
    void *runtime = strncmp(name, "_Z", 2) == 0 ? dlopen("libstdc++.so.6", RTLD_LAZY) : NULL;
    demangler *demangle = runtime ? (demangler *)dlsym(runtime, "__cxa_demangle") : NULL;
    char *plain = demangle ? demangle(name, NULL, NULL, NULL) : NULL;
    if (!plain)
        return name;
    free(name);
    return plain;
}

static char *look_up(pid_t process, const char *maps, uint64_t address)
{
    /* A line is "START-END PERMISSIONS OFFSET DEVICE INODE PATH". */
    for (const char *line = maps, *end; (end = strchr(line, '\n')); line = end + 1) {
        char *next;
        uint64_t start = strtoull(line, &next, 16);
        const char *slash = memchr(line, '/', (size_t)(end - line));
        if (*next != '-' || address < start || address >= strtoull(next + 1, &next, 16) || !slash)
            continue;
        uint64_t offset = address - start + strtoull(next + strcspn(next + 1, " ") + 1, NULL, 16);
        char *path = new_text("%.*s", (int)(end - slash), slash);
        char *name = search_file(process, path, offset);
        name = name ? demangled(name) : new_text("%s+%#zx", basename(path), (size_t)offset);
        free(path);
        return name;
    }
    return new_text("%#zx", (size_t)address);
}

const char *name_of_caller(pid_t process, const char *maps, uint64_t return_address)
{
    static struct known {
        uint64_t address;
        char *name;
    } * known;
    static size_t count;
    static size_t capacity;
    for (size_t i = 0; i < count; i++)
        if (known[i].address == return_address)
            return known[i].name;
    known = grow_array(known, &capacity, count + 1, sizeof *known);
    /* A call may be the last instruction of its function. */
    known[count] = (struct known){return_address, look_up(process, maps, return_address - 1)};
    return known[count++].name;
}
