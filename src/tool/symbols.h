/* Names for the code of another process, from the symbol tables of its files. */
#ifndef TOOL_SYMBOLS_H
#define TOOL_SYMBOLS_H

#include <stdint.h>
#include <sys/types.h>

/* The function that a return address lies in; without a symbol, its file and offset. `maps` is the
 * text of the process's /proc/PID/maps. The name lasts, and may hold any bytes. */
const char *name_of_caller(pid_t process, const char *maps, uint64_t return_address);

#endif
