/* Any text is either a place whose name leads back to it, or is refused with a cause. */
#include "backend/place.h"
#include "base/error.h"
#include "fuzz/fuzz.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    REQUIRE(text);
    struct mtp_place_id id;
    struct mtp_place_id again;
    mtp_forget_cause();
    if (mtp_place_resolve(text, &id) == MTPOOL_OK) {
        REQUIRE(mtp_place_resolve(id.name, &again) == MTPOOL_OK);
        REQUIRE(again.kind == id.kind && again.device == id.device);
    } else {
        REQUIRE(mtp_cause()[0]);
    }
    free(text);
    return 0;
}
