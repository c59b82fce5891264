/* Relays are streams that a place creates for itself, for a driver whose events are unsafe to query
 * on the program's streams. relay.c explains why. */
#ifndef MTP_BACKEND_RELAY_H
#define MTP_BACKEND_RELAY_H

#include "backend/device.h"

/* Makes a relay wait for `handover`, and then records `event` on that relay. The caller has just
 * recorded `handover` on the stream `source`. All three belong to the device being visited. */
mtpool_status mtp_relay_record(const struct mtp_visit *visit, struct mtp_device *device,
                               void *source, void *handover, void *event);

/* Destroys the place's relays, which may wait for their work. No event that was recorded on them
 * may be queried afterwards. */
void mtp_relay_destroy_all(struct mtp_device_place *place);

#endif
