#include "base/changes.h"

MTP_THREAD_LOCAL struct mtp_own_changes mtp_own_changes;
