/* The machine, from the environment. It is read at the process's first call, so a child that was
 * forked before then may set its own. Sizes may end in K, M or G, and switches are 0 or 1.
 *
 *     SIM_DEVICES          2      SIM_PEER_ACCESS        1     SIM_COPY_LIMIT         64M
 *     SIM_DEVICE_MEMORY    80G    SIM_MAX_PEERS          8     SIM_RACES_ARE_MISUSE   1
 *     SIM_PINNED_MEMORY    none   SIM_VIRTUAL_MEMORY     1     SIM_MISUSE_ABORTS      0
 *     SIM_EVENT_LATENCY    0      SIM_EXPORTABLE_MEMORY  1
 *
 * sim.h says what each means. */
#include "sim/model.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static size_t setting(const char *name, size_t otherwise, size_t most)
{
    static const char units[] = "KMG";
    const char *text = getenv(name);
    if (!text || !*text)
        return otherwise;
    char *end;
    errno = 0;
    size_t value = strtoull(text, &end, 10);
    const char *unit = *end ? strchr(units, *end) : NULL;
    int shift = unit ? 10 * (int)(unit - units + 1) : 0;
    REQUIRE(isdigit((unsigned char)*text) && !errno && !end[unit != NULL] && value <= most >> shift,
            "%s=%s is no number up to %zu", name, text, most);
    return value << shift;
}

static void read_environment(void)
{
    struct sim_machine *it = sim_machine();
    it->devices = (int)setting("SIM_DEVICES", (size_t)it->devices, SIM_MAX_DEVICES);
    it->device_memory = setting("SIM_DEVICE_MEMORY", it->device_memory, SIZE_MAX);
    it->pinned_memory = setting("SIM_PINNED_MEMORY", it->pinned_memory, SIZE_MAX);
    it->event_latency = (unsigned)setting("SIM_EVENT_LATENCY", it->event_latency, UINT_MAX);
    it->peer_access = setting("SIM_PEER_ACCESS", it->peer_access, 1);
    it->max_peers = (int)setting("SIM_MAX_PEERS", (size_t)it->max_peers, INT_MAX);
    it->virtual_memory = setting("SIM_VIRTUAL_MEMORY", it->virtual_memory, 1);
    it->exportable_memory = setting("SIM_EXPORTABLE_MEMORY", it->exportable_memory, 1);
    it->copy_limit = setting("SIM_COPY_LIMIT", it->copy_limit, SIZE_MAX);
    it->races_are_misuse = setting("SIM_RACES_ARE_MISUSE", it->races_are_misuse, 1);
    it->misuse_aborts = setting("SIM_MISUSE_ABORTS", it->misuse_aborts, 1);
}

__attribute__((constructor)) static void set_defaults(void)
{
    sim_machine()->device_memory = (size_t)80 << 30;
    sim_machine()->counts_cheap_queries = false;
    model_configure = read_environment;
}
