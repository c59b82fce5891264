/* What the kernel says of this process, read without allocating, and blocks that prove themselves.
 */
#include "suite.h"

#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

uint64_t proc_field(const char *path, const char *name, int base)
{
    char text[8192] = "";
    int file = open(path, O_RDONLY | O_CLOEXEC);
    CHECK(file >= 0 && read(file, text, sizeof text - 1) > 0);
    close(file);
    CHECK_CONTAINS(text, name);
    return strtoull(strstr(text, name) + strlen(name), NULL, base);
}

size_t resident_bytes(void)
{
    return proc_field("/proc/self/status", "VmRSS:", 10) * KIB;
}

size_t thread_count(void)
{
    return proc_field("/proc/self/status", "Threads:", 10);
}

size_t mapping_count(void)
{
    int file = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    CHECK(file >= 0);
    size_t lines = 0;
    char text[4096];
    for (ssize_t length; (length = read(file, text, sizeof text)) > 0;)
        for (ssize_t i = 0; i < length; i++)
            lines += text[i] == '\n';
    close(file);
    return lines;
}

size_t page_faults(void)
{
    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
    return (size_t)(usage.ru_minflt + usage.ru_majflt);
}

void *filled_block(size_t size, int byte)
{
    void *block = malloc(size);
    CHECK(block);
    return memset(block, byte, size);
}

bool holds_only(const void *block, size_t size, int byte)
{
    const unsigned char *bytes = block;
    return size == 0 || (bytes[0] == (unsigned char)byte && !memcmp(bytes, bytes + 1, size - 1));
}

struct slot {
    void *block;
    size_t size;
    int byte;
};

static void check_and_free(const struct slot *slot)
{
    CHECK(holds_only(slot->block, slot->size, slot->byte));
    free(slot->block);
}

void churn(uint64_t seed, size_t steps, size_t largest)
{
    struct slot slots[64] = {{0}};
    uint64_t random = random_seed(seed);
    for (size_t step = 0; step < steps; step++) {
        struct slot *slot = &slots[random_below(&random, COUNT_OF(slots))];
        check_and_free(slot);
        slot->size = random_size(&random, 1, largest);
        slot->byte = (int)random_below(&random, 256);
        slot->block = filled_block(slot->size, slot->byte);
    }
    for (size_t i = 0; i < COUNT_OF(slots); i++)
        check_and_free(&slots[i]);
}
