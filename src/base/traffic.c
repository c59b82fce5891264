#include "base/traffic.h"

MTP_THREAD_LOCAL struct mtp_own_traffic mtp_own_traffic;
