#include "adapters/python/shared.h"

#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static pthread_mutex_t pools_lock = PTHREAD_MUTEX_INITIALIZER;
static char *options;
static mtpool *pools[MTP_PYTHON_MOST_DEVICES];

static pthread_mutex_t streams_lock = PTHREAD_MUTEX_INITIALIZER;
static void *lasting_streams; /* a tsearch() tree of handles */

mtpool_status mtp_python_set_options(const char *all, const char *changed)
{
    char *copy = strdup(all);
    mtpool_status status = copy ? MTPOOL_OK : MTPOOL_OUT_OF_MEMORY;
    pthread_mutex_lock(&pools_lock);
    for (int device = 0; device < MTP_PYTHON_MOST_DEVICES && status == MTPOOL_OK; device++)
        if (pools[device])
            status = mtpool_configure(pools[device], changed);
    free(status == MTPOOL_OK ? options : copy);
    if (status == MTPOOL_OK)
        options = copy;
    pthread_mutex_unlock(&pools_lock);
    return status;
}

mtpool *mtp_python_pool(int device)
{
    char place[sizeof "cuda:-2147483648"];
    snprintf(place, sizeof place, "cuda:%d", device);
    pthread_mutex_lock(&pools_lock);
    /* Out of range, mtpool_create() fails on the same bound, and sets a useful error message. */
    bool is_in_range = device >= 0 && device < MTP_PYTHON_MOST_DEVICES;
    mtpool *pool = is_in_range && pools[device] ? pools[device] : mtpool_create(place, options);
    if (is_in_range)
        pools[device] = pool;
    pthread_mutex_unlock(&pools_lock);
    return pool;
}

static int compare_handles(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

void mtp_python_note_lasting_stream(void *stream)
{
    pthread_mutex_lock(&streams_lock);
    /* If this fails, the two frameworks only lose the reuse of each other's blocks on this stream.
     */
    (void)tsearch(stream, &lasting_streams, compare_handles);
    pthread_mutex_unlock(&streams_lock);
}

bool mtp_python_stream_lasts(void *stream)
{
    pthread_mutex_lock(&streams_lock);
    bool lasts = !stream || tfind(stream, &lasting_streams, compare_handles);
    pthread_mutex_unlock(&streams_lock);
    return lasts;
}
