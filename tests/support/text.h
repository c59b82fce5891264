/* Reports, profiles and files as strings, which the caller frees. */
#ifndef TESTS_TEXT_H
#define TESTS_TEXT_H

#include <mtpool/mtpool.h>

char *report_text(mtpool *pool, mtpool_format format);
char *profile_text(mtpool *pool);
/* NULL if there is no such file. */
char *file_text(const char *path);

void check_report_contains(mtpool *pool, mtpool_format format, const char *wanted);

/* Enters a new folder, which goes with all that is in it when the process exits. */
void enter_scratch_folder(void);

void write_file(const char *path, const char *text);

#endif
