/* Instrumented code calls out of the arena's section: see src/arena/check.sh. */
#include "arena/enter.h"

const bool mtp_section_is_closed = false;
