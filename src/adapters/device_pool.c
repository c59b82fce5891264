#include "adapters/device_pool.h"

#include <stdio.h>

static mtpool *_Atomic pools[MTP_REMEMBERED_DEVICES];

static mtpool *look_up(int device)
{
    char place[32];
    snprintf(place, sizeof place, "cuda:%d", device);
    return mtpool_get(place);
}

mtpool *mtp_device_pool(int device)
{
    if (device < 0 || device >= MTP_REMEMBERED_DEVICES)
        return look_up(device);
    mtpool *pool = pools[device];
    if (!pool && (pool = look_up(device)))
        pools[device] = pool;
    return pool;
}
