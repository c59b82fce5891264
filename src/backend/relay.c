/* Querying a HIP event reads the stream that the event was recorded on. That is a use after free if
 * the program has destroyed the stream, and it invalidates any capture that the stream has begun
 * since. The event that a fence polls is therefore recorded on a *relay*: a stream of our own that
 * only waits for the program's stream, never captures, and lives as long as the place.
 *
 * A relay runs its waits in order, so sharing it would let a stalled stream delay another stream's
 * fences. A relay therefore serves one source stream until it is idle, and a device has about as
 * many relays as the most streams that have had unfinished fences at once. This affects only
 * latency: any choice of relay is correct, because each event is recorded after its own wait. */
#include "backend/relay.h"

#include "base/assert.h"
#include "base/error.h"
#include "base/meta.h"

struct mtp_relay {
    struct mtp_relay *next; /* constant once the relay is in the list, which only grows */
    void *stream;
    atomic_bool taken;      /* held by one thread while it records */
    _Atomic(void *) source; /* the stream last served; only compared, and written under `taken` */
};

static bool try_take(struct mtp_relay *relay)
{
    return !atomic_exchange(&relay->taken, true);
}

static struct mtp_relay *take_serving(struct mtp_device *device, const void *source)
{
    for (struct mtp_relay *relay = device->relays; relay; relay = relay->next) {
        if (relay->source != source || !try_take(relay))
            continue;
        if (relay->source == source)
            return relay;
        relay->taken = false;
    }
    return NULL;
}

/* Takes a relay that has no unfinished work. Returns MTPOOL_NOT_READY if there is none. */
static mtpool_status take_idle(const struct mtp_driver *driver, struct mtp_device *device,
                               struct mtp_relay **idle)
{
    mtpool_status status = MTPOOL_NOT_READY;
    for (struct mtp_relay *relay = device->relays; relay && status == MTPOOL_NOT_READY;
         relay = relay->next) {
        if (!try_take(relay))
            continue;
        status = driver->stream_query(relay->stream);
        if (status == MTPOOL_OK)
            *idle = relay;
        else
            relay->taken = false;
    }
    return status;
}

static mtpool_status take_new(const struct mtp_driver *driver, struct mtp_device *device,
                              struct mtp_relay **created)
{
    struct mtp_relay *relay = mtp_meta_alloc(&mtp_process_meta, sizeof *relay);
    if (!relay)
        return mtp_note_cause(MTPOOL_DRIVER_ERROR, "no host memory for a fence's stream");
    mtpool_status status = driver->stream_create(&relay->stream);
    if (status != MTPOOL_OK) {
        mtp_meta_free(&mtp_process_meta, relay, sizeof *relay);
        return status;
    }
    relay->taken = true;
    relay->next = device->relays;
    while (!atomic_compare_exchange_weak(&device->relays, &relay->next, relay)) {
    }
    *created = relay;
    return MTPOOL_OK;
}

mtpool_status mtp_relay_record(const struct mtp_visit *visit, struct mtp_device *device,
                               void *source, void *handover, void *event)
{
    MTP_ASSERT(visit->driver->stream_create && handover != event);
    const struct mtp_driver *driver = visit->driver;
    struct mtp_relay *relay = take_serving(device, source);
    mtpool_status status = relay ? MTPOOL_OK : take_idle(driver, device, &relay);
    if (status == MTPOOL_NOT_READY)
        status = take_new(driver, device, &relay);
    if (!relay)
        return status;
    relay->source = source;
    status = driver->stream_wait(relay->stream, handover);
    if (status == MTPOOL_OK)
        status = driver->event_record(event, relay->stream);
    relay->taken = false;
    return status;
}

void mtp_relay_destroy_all(struct mtp_device_place *place)
{
    for (int device = 0; device < place->device_count; device++)
        for (struct mtp_relay *relay = place->devices[device].relays, *next; relay; relay = next) {
            next = relay->next;
            struct mtp_visit visit;
            if (mtp_device_enter(place, device, &visit) == MTPOOL_OK) {
                place->driver->stream_destroy(relay->stream);
                mtp_device_leave(&visit, MTPOOL_OK);
            }
            mtp_meta_free(&mtp_process_meta, relay, sizeof *relay);
        }
}
