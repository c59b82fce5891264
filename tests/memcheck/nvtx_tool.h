/* A stand-in for Compute Sanitizer, which NVTX loads through NVTX_INJECTION64_PATH. It keeps the
 * heaps and regions that it is told of, and aborts at a call that breaks a rule of nvToolsExtMem.h.
 */
#ifndef TESTS_NVTX_TOOL_H
#define TESTS_NVTX_TOOL_H

#include <stdbool.h>
#include <stddef.h>

/* True for an address that is in a heap but in none of its regions. */
bool nvtx_tool_would_report(const void *address);

size_t nvtx_tool_heaps(void);
size_t nvtx_tool_regions(void);

#endif
