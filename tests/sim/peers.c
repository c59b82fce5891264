/* Which devices have been given access to which others. */
#include "sim/model.h"

/* For each owner, a bit for each other device. */
static unsigned peers[SIM_MAX_DEVICES];
static unsigned enabled[SIM_MAX_DEVICES]; /* for plain memory */

enum sim_result model_add_peers(int owner, unsigned device_mask)
{
    unsigned others = device_mask & ~(1U << owner);
    if (!others)
        return SIM_OK;
    REQUIRE(sim_machine()->peer_access, "access for a device that is no peer");
    unsigned wanted = peers[owner] | others;
    if (__builtin_popcount(wanted) > sim_machine()->max_peers)
        return SIM_TOO_MANY_PEERS;
    peers[owner] = wanted;
    return SIM_OK;
}

enum sim_result model_enable_peer(int owner)
{
    DRIVER_CALL(SIM_SET_ACCESS);
    const struct sim_machine *machine = sim_machine();
    int device = model_device();
    if (owner < 0 || owner >= machine->devices || owner == device || !machine->peer_access)
        return SIM_INVALID_DEVICE;
    if (enabled[owner] >> device & 1)
        return SIM_PEER_ALREADY_ENABLED;
    TRY(model_add_peers(owner, 1U << device));
    enabled[owner] |= 1U << device;
    return SIM_OK;
}
