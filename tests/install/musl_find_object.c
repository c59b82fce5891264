/* Debian's libgcc is built for glibc, and its unwinder calls glibc's _dl_find_object() to find the
 * unwind table for an address. This stand-in lets musl.sh link that unwinder into musl programs.
 * It uses dl_iterate_phdr(), as a libgcc that is built for musl does. */
#define _GNU_SOURCE 1
#include <elf.h>
#include <stddef.h>
#include <stdint.h>

/* These are declared here because glibc's <link.h>, which the linters read, has the real thing. */
struct object {
    uintptr_t base;
    const char *name;
    const Elf64_Phdr *segments;
    Elf64_Half segment_count;
};
int dl_iterate_phdr(int (*visit)(struct object *, size_t, void *), void *context);

/* The start of glibc's struct dl_find_object. libgcc reads only the last member. */
struct result {
    unsigned long long flags;
    void *map_start, *map_end, *link_map;
    void *unwind_table;
};

struct search {
    uintptr_t address;
    struct result *result;
};

static int visit(struct object *object, size_t size, void *context)
{
    (void)size;
    struct search *search = context;
    int has_address = 0;
    search->result->unwind_table = NULL;
    for (size_t i = 0; i < object->segment_count; i++) {
        const Elf64_Phdr *segment = &object->segments[i];
        uintptr_t start = object->base + segment->p_vaddr;
        if (segment->p_type == PT_LOAD && search->address - start < segment->p_memsz)
            has_address = 1;
        if (segment->p_type == PT_GNU_EH_FRAME)
            search->result->unwind_table = (void *)start;
    }
    return has_address;
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier) */
int _dl_find_object(void *address, struct result *result)
{
    return dl_iterate_phdr(visit, &(struct search){(uintptr_t)address, result}) ? 0 : -1;
}
