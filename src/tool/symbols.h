/* Names for the code of another process. They come from binutils, which every machine that builds
 * the command has, and which demangles both C++ and Rust. */
#ifndef TOOL_SYMBOLS_H
#define TOOL_SYMBOLS_H

#include "tool/id_map.h"

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* The names found so far. Apart from `process`, it starts zeroed. */
struct symbols {
    pid_t process;
    bool lacks_binutils;
    struct id_map number_by_address; /* the numbers count from 1 */
    struct caller *callers;
    size_t count;
    size_t capacity;
};

/* Starting a program takes long, so the return addresses are collected first and then looked up
 * together. `maps` is the text of the process's /proc/PID/maps. */
void symbols_want(struct symbols *symbols, uint64_t return_address);
void symbols_look_up(struct symbols *symbols, const char *maps);

/* The function that a return address lies in, or else its file and offset. The address has been
 * looked up. The name may hold any bytes. */
const char *symbols_name(const struct symbols *symbols, uint64_t return_address);

void symbols_clear(struct symbols *symbols);

#endif
