#include "adapters/python/limits.h"

#include <pthread.h>
#include <stdio.h>

enum {
    /* The share exceeds the arrays' bytes, to allow for holes and a partly used last piece. */
    SPARE_DIVISOR = 8,
    SPARE_BYTES = 64 << 20
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct mtp_array_account accounts[MTP_PYTHON_MOST_DEVICES];
static atomic_size_t tensor_limits[MTP_PYTHON_MOST_DEVICES]; /* valid once `needs_share` is set */

struct mtp_array_account *mtp_python_array_account(int device)
{
    return &accounts[device];
}

static mtpool_stats stats_of(int device)
{
    mtpool_stats stats = {0};
    mtpool_get_stats(mtp_python_pool(device), &stats, sizeof stats);
    return stats;
}

static mtpool_status set_pools_limit(int device, size_t bytes)
{
    char option[sizeof "limit=18446744073709551615"];
    snprintf(option, sizeof option, "limit=%zu", bytes);
    return mtpool_configure(mtp_python_pool(device), option);
}

static size_t share_for(const struct mtp_array_account *account)
{
    size_t used = atomic_load(&account->used);
    return used ? used + used / SPARE_DIVISOR + SPARE_BYTES : 0;
}

/* Sets the pool's limit to PyTorch's limit plus CuPy's current share. If the pool cannot shrink
 * that far, it is capped at its current size. Needs the lock. */
static mtpool_status refit(int device)
{
    struct mtp_array_account *account = &accounts[device];
    size_t share = share_for(account);
    atomic_store(&account->share, share);
    mtpool_status status = set_pools_limit(device, atomic_load(&tensor_limits[device]) + share);
    if (status == MTPOOL_LIMIT_EXCEEDED || status == MTPOOL_NOT_READY)
        status = set_pools_limit(device, stats_of(device).reserved);
    return status;
}

mtpool_status mtp_python_limit_tensors(int device, size_t bytes)
{
    pthread_mutex_lock(&lock);
    atomic_store(&tensor_limits[device], bytes);
    atomic_store(&accounts[device].needs_share, true);
    mtpool_status status = refit(device);
    pthread_mutex_unlock(&lock);
    return status;
}

size_t mtp_python_tensor_limit(int device)
{
    return atomic_load(&accounts[device].needs_share) ? atomic_load(&tensor_limits[device])
                                                      : stats_of(device).limit;
}

mtpool_status mtp_python_refit_limit(int device)
{
    pthread_mutex_lock(&lock);
    mtpool_status status = atomic_load(&accounts[device].needs_share) ? refit(device) : MTPOOL_OK;
    pthread_mutex_unlock(&lock);
    return status;
}

void mtp_python_make_room_for_arrays(int device)
{
    struct mtp_array_account *account = &accounts[device];
    if (!atomic_load(&account->needs_share) || share_for(account) <= atomic_load(&account->share))
        return;
    pthread_mutex_lock(&lock);
    size_t wanted = share_for(account);
    size_t share = atomic_load(&account->share);
    size_t limit;
    if (wanted > share && !__builtin_add_overflow(stats_of(device).limit, wanted - share, &limit) &&
        set_pools_limit(device, limit) == MTPOOL_OK)
        atomic_store(&account->share, wanted);
    pthread_mutex_unlock(&lock);
}
