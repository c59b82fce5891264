/* Streams of a place's own, for a driver whose events must not stay on the program's streams. */
#ifndef MTP_BACKEND_RELAY_H
#define MTP_BACKEND_RELAY_H

#include "backend/device.h"

/* Records `event` on a relay that first waits for `handover`, which the caller has just recorded on
 * `source`. All three belong to the visited device. */
mtpool_status mtp_relay_record(const struct mtp_visit *visit, struct mtp_device *device,
                               void *source, void *handover, void *event);

/* May wait for the relays' work. No event that was recorded on them may be queried afterwards. */
void mtp_relay_destroy_all(struct mtp_device_place *place);

#endif
