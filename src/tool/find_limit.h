/* The search behind --find-limit. */
#ifndef TOOL_FIND_LIMIT_H
#define TOOL_FIND_LIMIT_H

#include "tool/pass.h"

/* Returns a limit under which the trace completes, while under one byte less it does not. The two
 * peaks come from an earlier pass that completed. */
size_t find_limit(const struct trace_source *source, const struct subject_settings *settings,
                  size_t peak_live, size_t peak_reserved);

#endif
